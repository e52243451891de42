//! A parser for a binary protocol, Modbus/TCP. It logs the messages that pass a filter as JSON.
//!
//! `cargo run --example binary_parser -- tests/captures/modbus.pcap 'modbus.function < 0x10'`

use std::{env, io};

use anyhow::Context as _;
use flowmill::modules::EveLog;
use flowmill::{Engine, Field, Fields, Message, Parse, Parser, PcapFile, Probe, Sample, Signature};

/// The MBAP header and the function code.
const HEAD: usize = 8;

struct ModbusMessage {
    transaction: u16,
    unit: u8,
    function: u8,
    exception: bool,
}

impl Message for ModbusMessage {
    fn fields(&self, out: &mut dyn Fields) {
        out.number("transaction", self.transaction.into());
        out.number("unit", self.unit.into());
        out.number("function", self.function.into());
        out.flag("exception", self.exception);
    }
}

/// The message that starts with `head`, and its whole length, if the header is plausible.
fn decode(head: &[u8; HEAD]) -> Option<(ModbusMessage, usize)> {
    let [high, low, 0, 0, 0, length @ 2..=254, unit, code] = *head else { return None };
    let transaction = u16::from_be_bytes([high, low]);
    let message = ModbusMessage { transaction, unit, function: code & 0x7f, exception: code >= 0x80 };
    (message.function != 0).then_some((message, 6 + usize::from(length)))
}

struct Modbus;

impl Parser for Modbus {
    type Message = ModbusMessage;
    /// The unfinished message of each direction.
    type State = [Vec<u8>; 2];

    const PROTOCOL: &'static str = "modbus";
    const FIELDS: &'static [Field] = &[
        Field::number("transaction"),
        Field::number("unit"),
        Field::number("function"),
        Field::flag("exception"),
    ];

    fn signatures(&self) -> Vec<Signature> {
        vec![Signature::stream("").at(2, [0, 0, 0])]
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        let Some(head) = sample.bytes().first_chunk() else { return Probe::NeedMore };
        match decode(head) {
            // A header alone is weak evidence, so away from the usual port the whole message must be there.
            Some((_, len)) if sample.has_port(502) || len == sample.bytes().len() => Probe::Yes,
            Some((_, len)) if len > sample.bytes().len() => Probe::NeedMore,
            _ => Probe::No,
        }
    }

    fn parse(&mut self, state: &mut Self::State, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let buffer: &mut Vec<u8> = &mut state[cx.direction()];
        buffer.extend_from_slice(bytes);
        let mut rest: &[u8] = buffer;
        while let Some(head) = rest.first_chunk() {
            match decode(head) {
                Some((_, len)) if len > rest.len() => break,
                Some((message, len)) => {
                    cx.emit(&message);
                    rest = &rest[len..];
                }
                // Modbus has no marker, so look for the next plausible header.
                None => {
                    cx.count("modbus.skipped_bytes");
                    rest = &rest[1..];
                }
            }
        }
        let used = buffer.len() - rest.len();
        buffer.drain(..used);
    }

    fn gap(&mut self, state: &mut Self::State, _len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state[cx.direction()].clear();
    }

    fn is_idle(&self, state: &Self::State) -> bool {
        state.iter().all(Vec::is_empty)
    }
}

fn main() -> anyhow::Result<()> {
    let path: String = env::args().nth(1).context("usage: binary_parser CAPTURE [FILTER]")?;
    let filter: String = env::args().nth(2).unwrap_or_else(|| "modbus".into());
    let report = Engine::builder()
        .parser(|| Modbus)
        .filter(&filter)
        .module(|_| EveLog::new().only(["modbus"]))
        .output(io::stdout())
        .run(PcapFile::open(path)?)?;
    eprintln!("{} messages", report.transactions.get("modbus"));
    Ok(())
}
