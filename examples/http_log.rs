//! Prints a line for each HTTP exchange.
//!
//! `cargo run --example http_log -- examples/captures/sample.pcap`

use anyhow::{Context, Result};
use flowmill::http::HttpExchange;
use flowmill::{Engine, Flow, PcapFile};

fn main() -> Result<()> {
    let capture = std::env::args_os().nth(1).context("usage: http_log CAPTURE")?;
    Engine::builder()
        .on(|flow: &Flow, http: &HttpExchange| println!("{} {http}", flow.client()))
        .run(PcapFile::open(capture)?)?;
    Ok(())
}
