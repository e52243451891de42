//! FIX described by lexer rules, in place of the built-in parser. The rules and the parser are in `lexers/`.
//!
//! `cargo run --example lexer_fix -- examples/captures/sample.pcap`

#[path = "lexers/fix.rs"]
mod fix;

use anyhow::{Context, Result};
use flowmill::{Engine, Flow, PcapFile};

fn main() -> Result<()> {
    let capture = std::env::args_os().nth(1).context("usage: lexer_fix CAPTURE")?;
    let parser = fix::LexedFix::new()?;
    Engine::builder()
        .parser(move || parser.clone())
        .on(|_: &Flow, message: &fix::Pairs| {
            let pairs = message.0.iter().map(|(tag, value)| format!("{tag}={}|", value.escape_ascii()));
            println!("{}", pairs.collect::<String>());
        })
        .run(PcapFile::open(capture)?)?;
    Ok(())
}
