//! HTTP described by lexer rules, in place of the built-in parser. The rules and the parser are in `lexers/`.
//!
//! `cargo run --example lexer_http -- examples/captures/sample.pcap`

#[path = "lexers/http.rs"]
mod http;

use anyhow::{Context, Result};
use flowmill::modules::EveLog;
use flowmill::{Engine, PcapFile};

fn main() -> Result<()> {
    let capture = std::env::args_os().nth(1).context("usage: lexer_http CAPTURE")?;
    let parser = http::LexedHttp::new()?;
    Engine::builder()
        .parser(move || parser.clone())
        .module(|_pipeline| EveLog::new().only(["http"]))
        .output(std::io::stdout())
        .run(PcapFile::open(capture)?)?;
    Ok(())
}
