//! A bridge that enforces `drop` rules. Given a capture in place of two interfaces, it shows what it would do.
//!
//! `cargo run --example inline_ips -- examples/rules/sample.rules examples/captures/sample.pcap`

use anyhow::{Result, bail};
use flowmill::rules::{Ids, Rules};
use flowmill::{Engine, Limit, PcapFile};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [rules, source @ ..] = &arguments[..] else {
        bail!("usage: inline_ips RULES (IFACE IFACE | CAPTURE)")
    };
    let ips = Ids::new(&Rules::from_path(rules)?).on_alert(|alert| {
        println!(
            "{} {}: {}",
            if alert.is_blocked { "blocked" } else { "saw" },
            alert.flow,
            alert.rule.message()
        );
    });
    // A slow network is worse here than a missed attack.
    let engine = Engine::builder().module(move |_| ips.clone()).fail_open(Limit::Overload, true);
    match source {
        [capture] => engine.run(PcapFile::open(capture)?)?,
        #[cfg(target_os = "linux")]
        [first, second] => engine.run(flowmill::live::Xdp::bridge(first, second)?)?,
        _ => bail!("give two interfaces, or a capture"),
    };
    Ok(())
}
