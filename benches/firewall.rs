//! What 10,000 firewall rules cost beside 10.
//!
//! The rules are of mixed kinds, and lie among the traffic's addresses. Each flow is accepted by the last.

use std::sync::Arc;
use std::time::{Duration, Instant};

use flowmill::modules::{Firewall, FirewallRules};
use flowmill::{Engine, PcapFile};
use flowmill_benches::print_ratio;
use flowmill_traffic::{Capture, Tcp, interleave, workload};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// So many that loading the rules into the cache, which a sensor does once, is a small part of a run.
const FLOWS: u32 = 40_000;
const OPEN: usize = 2500;

fn firewall(count: usize) -> Firewall {
    let rng = &mut SmallRng::seed_from_u64(1);
    let rule = |_| {
        let ([a, b, c], port): ([u8; 3], u16) = (rng.random(), rng.random_range(1024..30_000));
        match rng.random_range(0..5) {
            0 => format!("drop from 10.{a}.{b}.{c} port 22,23\n"),
            1 => format!("drop udp from 10.{a}.{b}.0/{}\n", 20 + c % 9),
            2 => format!("accept tcp from 10.{a}.0.0/16 to 192.0.{b}.{c} port 443\n"),
            3 => format!("drop tcp to 192.0.{b}.{c} port {port}\n"),
            _ => format!("accept udp port {port}-{}\n", port + u16::from(a % 16)),
        }
    };
    let text: String = (1..count).map(rule).collect();
    Firewall::new(
        &FirewallRules::parse(&(text + "accept tcp from 10.0.0.0/8 port 80\ndefault drop")).expect("rules"),
    )
}

fn run(firewall: &Firewall, file: &Arc<[u8]>) -> Duration {
    let (firewall, source, start) =
        (firewall.clone(), PcapFile::from_bytes(file.clone()).expect("a capture"), Instant::now());
    let builder = Engine::builder().pipelines(1).limits(|limits| limits.flows = FLOWS as usize);
    let report = builder.module(move |_| firewall.clone()).run(source).expect("a run");
    assert_eq!(report.dropped.total(), 0);
    start.elapsed()
}

fn main() {
    let (few, many) = (firewall(10), firewall(10_000));
    for (name, exchanges) in [("20", 7), ("8", 1)] {
        let flow = |number: u32| {
            let mut tcp: Tcp = workload::connection(number.wrapping_mul(0x9E37_79B9), 80);
            (0..exchanges).for_each(|_| _ = tcp.client([0; 150]).server([0; 600]));
            tcp.close().take()
        };
        let file = Capture::of(interleave((0..FLOWS).map(flow), OPEN)).pcap().into();
        let name = format!("firewall alone, flows of {name} packets, speed with 10,000 rules against 10");
        print_ratio(&name, || run(&many, &file), || run(&few, &file));
    }
}
