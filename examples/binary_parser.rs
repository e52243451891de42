//! A binary protocol, Modbus/TCP, with events, a filter and rule keywords.
//!
//! `cargo run --example binary_parser -- tests/captures/modbus.pcap`

use flowmill::modules::EveLog;
use flowmill::rules::{Ids, Rules};
use flowmill::{Direction, Engine, Field, Parse, Parser, PcapFile, Probe, Sample, Signature, Yields};

const RULES: &str =
    r#"alert modbus any any -> any any (msg:"Read"; flow:to_server; modbus.function:<5; sid:1;)"#;

struct ModbusMessage {
    unit: u8,
    function: u8,
    data: Vec<u8>,
}

flowmill::fields! {
    ModbusMessage as message {
        unit: number = message.unit,
        function: number = message.function & 0x7F,
        exception: flag.to_client() = message.function >= 0x80,
        data: text = message.data,
    }
}

struct Modbus;

impl Parser for Modbus {
    const PROTOCOL: &'static str = "modbus";
    const FIELDS: &'static [Field] = ModbusMessage::FIELDS;
    const YIELDS: Yields = Yields::Messages;
    type Message = ModbusMessage;
    type State = ();

    fn signatures(&self) -> Vec<Signature> {
        vec![Signature::stream("").at(2, [0, 0, 0])]
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        match *sample.bytes {
            [_, _, _, _, _, 2..=254, _, 1..=24, ..] => Probe::Yes,
            _ if sample.bytes.len() < 8 => Probe::NeedMore,
            _ => Probe::No,
        }
    }

    fn parse(&mut self, _: &mut (), mut bytes: &[u8], cx: &mut Parse<'_, Self>) {
        while let Some(&header) = bytes.first_chunk::<8>() {
            let [high, low, 0, 0, 0, length @ 2..=254, unit, function] = header else { return cx.stop() };
            let len: usize = 6 + usize::from(length);
            let Some(data) = bytes.get(8..len) else { return cx.need_more(bytes, len) };
            match cx.direction() {
                Direction::ToServer => cx.request(u16::from_be_bytes([high, low]).into()),
                Direction::ToClient => cx.response(u16::from_be_bytes([high, low]).into()),
            }
            cx.emit(&ModbusMessage { unit, function, data: data.into() });
            bytes = &bytes[len..];
        }
        cx.need_more(bytes, 8);
    }

    fn is_idle(&self, _: &()) -> bool {
        true
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path: String = std::env::args().nth(1).ok_or("usage: binary_parser CAPTURE")?;
    let ids = Ids::new(&Rules::loader().parser::<Modbus>().text(RULES).strict(true).load()?);
    Engine::builder()
        .parser(|| Modbus)
        .on_where("modbus.exception", |flow, _: &ModbusMessage| eprintln!("{flow} has failed a request"))
        .module(|_| EveLog::new().only(["modbus"]))
        .module(move |_| ids.clone())
        .output(std::io::stdout())
        .run(PcapFile::open(path)?)?;
    Ok(())
}
