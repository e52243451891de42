//! Prints a line for each DNS response.
//!
//! `cargo run --example dns_log -- tests/captures/dns.pcap`

use anyhow::{Context, Result};
use flowmill::dns::DnsMessage;
use flowmill::{Engine, Flow, PcapFile};

fn main() -> Result<()> {
    let capture = std::env::args_os().nth(1).context("usage: dns_log CAPTURE")?;
    Engine::builder()
        .on_where("dns.type = response", |flow: &Flow, dns: &DnsMessage| {
            println!("{} {dns}", flow.client().ip())
        })
        .run(PcapFile::open(capture)?)?;
    Ok(())
}
