//! Counts flows and bytes by protocol. L7-filter patterns may follow the capture, for what is not built in.
//!
//! `cargo run --example classify -- examples/captures/sample.pcap examples/patterns`

use std::collections::BTreeMap;
use std::sync::mpsc::channel;

use anyhow::{Context, Result};
use flowmill::{Direction, Engine, L7Patterns, PcapFile};

fn main() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let capture = PcapFile::open(arguments.next().context("usage: classify CAPTURE [PATTERNS...]")?)?;
    let (sender, flows) = channel();
    Engine::builder()
        .l7_patterns(&L7Patterns::from_paths(arguments)?)
        .on_flow_end(move |flow| {
            let bytes = flow.bytes(Direction::ToServer) + flow.bytes(Direction::ToClient);
            let _ = sender.send((flow.protocol().unwrap_or("unknown"), bytes));
        })
        .run(capture)?;

    let mut totals: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
    for (protocol, bytes) in flows {
        let total = totals.entry(protocol).or_default();
        *total = (total.0 + 1, total.1 + bytes);
    }
    totals
        .iter()
        .for_each(|(protocol, (flows, bytes))| println!("{protocol:<12} {flows:>8} flows {bytes:>12} bytes"));
    Ok(())
}
