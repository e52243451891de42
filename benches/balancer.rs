//! The packets a second of one inline pipeline that translates each connection, with ten and with a million of them.
//!
//! The packets have 60 bytes, go both ways in equal numbers, and are for connections that are chosen at random.
//! They are fed in batches from memory, so no driver's time is in the figure.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use flowmill::{Context, Engine, Frame, Interest, Module, Pipeline, Timestamp, Verdict};
use flowmill_traffic::wire::{self, ACK, SYN};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const BATCH: usize = 128;
const PACKETS: usize = 4 << 20;

fn client(connection: u32) -> SocketAddr {
    (Ipv4Addr::from(0x0A00_0000 + connection), 40_000).into()
}

fn virtual_address() -> SocketAddr {
    ([192, 0, 2, 1], 80).into()
}

fn server_of(client: SocketAddr) -> SocketAddr {
    ([172, 16, 0, 1 + u8::from(client.ip() > Ipv4Addr::new(10, 0, 0, 4))], 8080).into()
}

struct Balancer;

impl Module for Balancer {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows()
    }

    fn on_flow_start(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        cx.translate(cx.flow.client(), server_of(cx.flow.client()));
        Verdict::Pass
    }
}

fn packet(connection: u32, is_reply: bool, flags: u8) -> Vec<u8> {
    let client = client(connection);
    let ends = if is_reply { [server_of(client), client] } else { [client, virtual_address()] };
    let payload: &[u8] = if flags & SYN == 0 { b"packet" } else { b"" };
    wire::ethernet(&wire::tcp(ends, u32::from(flags & SYN == 0), 1, flags, payload))
}

/// Returns the time that the pipeline has taken.
fn feed(pipeline: &mut Pipeline, mut packets: impl Iterator<Item = Vec<u8>>) -> Duration {
    let mut taken = Duration::ZERO;
    loop {
        let mut batch: Vec<Vec<u8>> = packets.by_ref().take(BATCH).collect();
        if batch.is_empty() {
            return taken;
        }
        let start = Instant::now();
        let mut frames: Vec<Frame<'_>> =
            batch.iter_mut().map(|bytes| Frame::new(&mut bytes[..], Timestamp::from_secs(1))).collect();
        pipeline.forward_batch(&mut frames);
        taken += start.elapsed();
        assert!(frames.iter().all(|frame| frame.is_changed && !frame.is_dropped));
    }
}

fn main() {
    let rng = &mut SmallRng::seed_from_u64(1);
    for connections in [10, 1_000_000] {
        let engine = Engine::builder().inline(true).limits(|limits| limits.flows = 1 << 20);
        let mut pipeline = engine.module(|_| Balancer).into_pipeline().expect("a pipeline");
        let opening = feed(&mut pipeline, (0..connections).map(|connection| packet(connection, false, SYN)));
        feed(&mut pipeline, (0..connections).map(|connection| packet(connection, true, SYN | ACK)));
        let taken = feed(
            &mut pipeline,
            (0..PACKETS).map(|_| packet(rng.random_range(0..connections), rng.random(), ACK)),
        );
        assert_eq!(pipeline.report().flows, u64::from(connections));
        println!(
            "balancer, {connections} connections: {:.1} Mpps, and {:.2} µs to open each",
            PACKETS as f64 / taken.as_secs_f64() / 1e6,
            opening.as_secs_f64() * 1e6 / f64::from(connections)
        );
    }
}
