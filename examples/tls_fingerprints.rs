//! Prints the fingerprints of TLS and QUIC clients. A filter on the TLS handshakes may follow the capture.
//!
//! `cargo run --example tls_fingerprints -- tests/captures/tls.pcap "tls.sni ~ '\.example$'"`

use anyhow::{Context, Result};
use flowmill::{Engine, Flow, PcapFile, quic::QuicHello, tls::TlsHandshake};

fn main() -> Result<()> {
    let capture = std::env::args_os().nth(1).context("usage: tls_fingerprints CAPTURE [FILTER]")?;
    let filter = std::env::args().nth(2).unwrap_or("tls.ja4".into());
    Engine::builder()
        .on_where(&filter, |flow: &Flow, tls: &TlsHandshake| {
            let [ja4, ja3] = [tls.ja4(), tls.ja3()].map(Option::unwrap_or_default);
            println!("{} {ja4} {ja3} {tls}", flow.client().ip());
        })
        .on_where("quic.ja4", |flow: &Flow, quic: &QuicHello| {
            let [ja4, ja3] = [quic.ja4(), quic.ja3()].map(Option::unwrap_or_default);
            println!("{} {ja4} {ja3} {quic}", flow.client().ip());
        })
        .run(PcapFile::open(capture)?)?;
    Ok(())
}
