//! What a flow costs while it is silent: the growth of the process's resident memory, and of its heap
//! outside the reserved flow table, over many connections that have each finished an HTTP exchange.

use std::alloc::System;

use flowmill::http::HttpExchange;
use flowmill::{Engine, Flow, Timestamp};
use flowmill_traffic::workload;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const FLOWS: u32 = 600_000;

fn resident_bytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<f64>().ok()? * 1024.0)
}

fn main() {
    let mut pipeline =
        Engine::builder().on(|_: &Flow, _: &HttpExchange| {}).into_pipeline().expect("a pipeline");
    let (resident, heap) = (resident_bytes(), Region::new(HEAP));
    for number in 0..FLOWS {
        let mut tcp = workload::connection(number, 80);
        tcp.client("GET / HTTP/1.1\r\nHost: a.example\r\n\r\n").server("HTTP/1.1 204 No Content\r\n\r\n");
        for mut frame in tcp.take() {
            pipeline.feed(Timestamp::from_secs(1), &mut frame);
        }
    }
    let change = heap.change();
    let kept = change.bytes_allocated as f64 - change.bytes_deallocated as f64;
    println!("idle flow: {:.1} bytes of heap outside the table", kept / f64::from(FLOWS));
    match resident.zip(resident_bytes()) {
        Some((before, after)) => {
            println!("idle flow: {:.0} resident bytes", (after - before) / f64::from(FLOWS))
        }
        None => println!("idle flow: resident memory NOT MEASURED, since this system has no /proc"),
    }
}
