//! Searches reassembled streams and datagrams, so a match may span packets.
//!
//! `cargo run --example stream_grep -- examples/captures/sample.pcap '(?i)password=\w+&' '55=ACME'`

use anyhow::{Result, bail};
use flowmill::{Engine, Patterns, PcapFile};

fn main() -> Result<()> {
    let mut expressions: Vec<String> = std::env::args().skip(1).collect();
    if expressions.len() < 2 {
        bail!("usage: stream_grep CAPTURE REGEX...");
    }
    let capture = PcapFile::open(expressions.remove(0))?;
    Engine::builder()
        .on_match(&Patterns::new(&expressions)?, move |flow, found| {
            println!("{flow} {} up to byte {}: {}", found.direction, found.end, expressions[found.pattern]);
        })
        .run(capture)?;
    Ok(())
}
