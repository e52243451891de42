//! A bridge with a stateful firewall. Given a capture in place of two interfaces, it shows what it would drop.
//!
//! `cargo run --example firewall -- examples/firewall.rules examples/captures/sample.pcap`

use anyhow::{Result, bail};
use flowmill::modules::{Firewall, FirewallRules};
use flowmill::{Engine, PcapFile};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [rules, source @ ..] = &arguments[..] else { bail!("usage: firewall RULES (IFACE IFACE | CAPTURE)") };
    let firewall = Firewall::new(&FirewallRules::from_file(rules)?);
    let engine = Engine::builder().module(move |_| firewall.clone()).on_flow_end(|flow| {
        if flow.is_dropped() {
            println!("cut off {flow}, which is {}", flow.protocol().unwrap_or("unknown"));
        }
    });
    let report = match source {
        [capture] => engine.run(PcapFile::open(capture)?)?,
        #[cfg(target_os = "linux")]
        [first, second] => engine.run(flowmill::live::Xdp::bridge(first, second)?)?,
        _ => bail!("give two interfaces, or a capture"),
    };
    println!("dropped {} of {} packets", report.dropped.total(), report.packets);
    Ok(())
}
