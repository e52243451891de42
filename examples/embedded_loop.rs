//! A filter in its own I/O loop: it copies a capture of Ethernet frames, without the flows that ask for one of
//! the named hosts over HTTP or TLS. No thread is started.
//!
//! `cargo run --example embedded_loop -- examples/captures/sample.pcap target/clean.pcap shop.example.com`

use std::fs::File;
use std::io::BufWriter;

use anyhow::{Result, bail};
use flowmill::http::HttpExchange;
use flowmill::tls::TlsHandshake;
use flowmill::{
    Context, Direction, Engine, Interest, LinkType, Message, Module, PcapFile, PcapWriter, Verdict,
};

#[derive(Clone)]
struct Blocklist(Vec<String>);

impl Module for Blocklist {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().heads::<HttpExchange>().heads::<TlsHandshake>()
    }

    fn on_head(&mut self, cx: &mut Context<'_, Self>, message: &dyn Message, _: Direction) -> Verdict {
        let host = message
            .downcast_ref()
            .and_then(HttpExchange::host)
            .or(message.downcast_ref().and_then(TlsHandshake::sni));
        if !self
            .0
            .iter()
            .any(|blocked| host.is_some_and(|host| host.eq_ignore_ascii_case(blocked.as_bytes())))
        {
            return Verdict::Pass;
        }
        println!("cutting off {}", cx.flow);
        Verdict::DropFlow
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [input, output, hosts @ ..] = &arguments[..] else {
        bail!("usage: embedded_loop IN.pcap OUT.pcap HOST...")
    };
    let (input, blocklist) = (PcapFile::open(input)?, Blocklist(hosts.to_vec()));
    let mut output = PcapWriter::new(BufWriter::new(File::create(output)?), LinkType::ETHERNET)?;
    let mut pipeline = Engine::builder().inline(true).module(move |_| blocklist.clone()).into_pipeline()?;
    input.for_each(|frame| -> Result<()> {
        let mut written = Ok(());
        pipeline.forward(frame.time, frame.bytes, |bytes| {
            if written.is_ok() {
                written = output.write(frame.time, bytes);
            }
        });
        Ok(written?)
    })?;
    output.flush()?;
    let report = pipeline.finish()?;
    println!("dropped {} of {} packets", report.dropped.total(), report.packets);
    Ok(())
}
