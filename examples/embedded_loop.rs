//! A middlebox with its own I/O loop: it copies a pcap file of Ethernet frames, and cuts off each flow
//! that sends a password in the clear. No thread is started.
//!
//! `cargo run --example embedded_loop -- examples/captures/sample.pcap target/clean.pcap`

use std::collections::HashMap;
use std::fs::File;
use std::io::BufWriter;

use anyhow::{Result, bail};
use flowmill::{Context, Engine, Interest, LinkType, Match, Module, Outcome, Patterns, PcapWriter};
use flowmill::{Ticket, Timestamp, Verdict};
use pcap_file::pcap::PcapReader;

#[derive(Clone)]
struct Firewall(Patterns);

impl Module for Firewall {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().matches(&self.0)
    }

    fn on_match(&mut self, cx: &mut Context<'_, Self>, _: &Match) -> Verdict {
        println!("cutting off {}", cx.flow);
        Verdict::DropFlow
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [input, output] = &arguments[..] else { bail!("usage: embedded_loop IN.pcap OUT.pcap") };
    let mut input = PcapReader::new(File::open(input)?)?;
    let mut output = PcapWriter::new(BufWriter::new(File::create(output)?), LinkType::ETHERNET)?;

    let firewall = Firewall(Patterns::new(["(?i)password="])?);
    let mut pipeline = Engine::builder().inline(true).module(move |_| firewall.clone()).into_pipeline()?;
    let mut held: HashMap<Ticket, Vec<Vec<u8>>> = HashMap::new();

    while let Some(packet) = input.next_packet().transpose()? {
        let time = Timestamp::from_nanos(packet.timestamp.as_nanos() as u64);
        let mut frame = packet.data.into_owned();
        let outcome = pipeline.feed(time, &mut frame);
        // Fragments wait for the verdict on their whole datagram.
        for (ticket, outcome) in pipeline.released() {
            for fragment in held.remove(ticket).iter_mut().flatten().filter(|_| *outcome == Outcome::Pass) {
                pipeline.amend(fragment);
                output.write(time, fragment)?;
            }
        }
        match outcome {
            Outcome::Pass => output.write(time, &frame)?,
            Outcome::Held(ticket) => held.entry(ticket).or_default().push(frame),
            _ => {}
        }
    }
    output.flush()?;
    let report = pipeline.finish()?;
    println!("dropped {} of {} packets", report.dropped.total(), report.packets);
    Ok(())
}
