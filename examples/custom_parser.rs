//! Adds a protocol: the monitoring lines of Graphite, `name value time`. Its messages reach the event
//! log like those of a built-in parser.
//!
//! `cargo run --example custom_parser -- examples/captures/sample.pcap`

use anyhow::{Context, Result};
use flowmill::modules::EveLog;
use flowmill::{Engine, Fields, Message, Parse, Parser, PcapFile, Probe, Sample, Signature};

const MAX_LINE: usize = 1024;

struct Metric {
    name: String,
    value: String,
    time: u64,
}

impl Metric {
    fn read(line: &[u8]) -> Option<Self> {
        let words: Vec<&str> = str::from_utf8(line).ok()?.split_ascii_whitespace().collect();
        let [name, value, time] = words[..] else { return None };
        let is_metric = name.contains('.') && value.parse::<f64>().is_ok();
        is_metric.then_some(Self { name: name.into(), value: value.into(), time: time.parse().ok()? })
    }
}

impl Message for Metric {
    fn fields(&self, out: &mut dyn Fields) {
        out.bytes("name", self.name.as_bytes());
        out.bytes("value", self.value.as_bytes());
        out.number("time", self.time);
    }
}

#[derive(Default)]
struct Graphite;

impl Parser for Graphite {
    const PROTOCOL: &'static str = "graphite";
    type Message = Metric;
    /// The unfinished line of each direction, since a stream may be cut anywhere.
    type State = [Vec<u8>; 2];

    fn signatures(&self) -> Vec<Signature> {
        vec![Signature::stream([]).byte(0, |first| first.is_ascii_lowercase())]
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        let bytes = sample.bytes();
        match bytes.iter().position(|&byte| !byte.is_ascii_graphic() && byte != b' ') {
            None => Probe::NeedMore,
            Some(end) if Metric::read(&bytes[..end]).is_some() => Probe::FromClient,
            Some(_) => Probe::No,
        }
    }

    fn parse(&mut self, state: &mut Self::State, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let line = &mut state[cx.direction()];
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(piece);
            if line.len() > MAX_LINE {
                return cx.stop();
            } else if line.ends_with(b"\n") {
                Metric::read(line).inspect(|metric| cx.emit(metric));
                line.clear();
            }
        }
    }
}

fn main() -> Result<()> {
    let capture = std::env::args_os().nth(1).context("usage: custom_parser CAPTURE")?;
    Engine::builder()
        .parser(Graphite::default)
        .module(|_pipeline| EveLog::new().only(["graphite"]))
        .output(std::io::stdout())
        .run(PcapFile::open(capture)?)?;
    Ok(())
}
