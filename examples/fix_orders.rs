//! Prints each new order of the FIX sessions in a capture.
//!
//! `cargo run --example fix_orders -- examples/captures/sample.pcap`

use anyhow::{Context, Result};
use flowmill::fix::FixMessage;
use flowmill::{Engine, Flow, PcapFile};

fn main() -> Result<()> {
    let capture = std::env::args_os().nth(1).context("usage: fix_orders CAPTURE")?;
    let report = Engine::builder().on(print_order).run(PcapFile::open(capture)?)?;
    println!("{} FIX messages in all", report.transactions.get("fix"));
    Ok(())
}

fn print_order(_: &Flow, fix: &FixMessage) {
    if fix.msg_type() == b"D" {
        let field = |tag: u32| fix.get(tag).unwrap_or(b"?").escape_ascii();
        let side = if fix.get(54) == Some(b"1") { "buys" } else { "sells" };
        println!("{} {side} {} {} at {}", field(49), field(38), field(55), field(44));
    }
}
