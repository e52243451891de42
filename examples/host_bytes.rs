//! Counts the bytes that each host sent and received, and prints the top ten.
//!
//! `cargo run --example host_bytes -- examples/captures/sample.pcap 2`

use std::{cmp::Reverse, collections::HashMap, env, net::IpAddr};

use anyhow::Context as _;
use flowmill::{Context, Direction, Engine, Interest, Module, PcapFile};

#[derive(Default)]
struct HostBytes(HashMap<IpAddr, u64>);

impl Module for HostBytes {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows()
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        let bytes: u64 = cx.flow.bytes(Direction::ToServer) + cx.flow.bytes(Direction::ToClient);
        for end in [cx.flow.client(), cx.flow.server()] {
            *self.0.entry(end.ip()).or_default() += bytes;
        }
    }
}

fn main() -> anyhow::Result<()> {
    let path: String = env::args().nth(1).context("usage: host_bytes CAPTURE [PIPELINES]")?;
    let mut builder = Engine::builder().module(|_| HostBytes::default());
    if let Some(count) = env::args().nth(2) {
        builder = builder.pipelines(count.parse()?);
    }
    let report = builder.run(PcapFile::open(path)?)?;

    let mut totals: HashMap<IpAddr, u64> = HashMap::new();
    for (host, bytes) in report.modules::<HostBytes>().flat_map(|module| &module.0) {
        *totals.entry(*host).or_default() += bytes;
    }
    let mut hosts: Vec<(IpAddr, u64)> = totals.into_iter().collect();
    hosts.sort_by_key(|&(host, bytes)| (Reverse(bytes), host));
    for (host, bytes) in hosts.iter().take(10) {
        println!("{bytes:>12} {host}");
    }
    Ok(())
}
