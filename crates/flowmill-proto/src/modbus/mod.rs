//! Modbus over TCP and UDP (Modbus Application Protocol 1.1b3).

mod fields;
mod keyword;
mod message;
mod probe;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Shorthand, Signature, Yields};

use crate::common::framing::{Framed, Framer, Resync};
use crate::common::pending::Pending;
use crate::common::wire::Reader;
use crate::detect::{require, settle};
use message::HEADER_LEN;
pub use message::{ModbusAccess, ModbusExchange, ModbusPdu, ModbusTable};

/// The Modbus parser.
#[derive(Default)]
pub struct Modbus;

/// What the Modbus parser keeps for a flow.
#[derive(Default)]
pub struct ModbusState {
    framers: [Framer; 2],
    exchanges: Pending<ModbusExchange>,
}

impl Framed<Modbus> for ModbusState {
    /// The specification allows 260 bytes, and some vendors send more.
    const MOST: usize = 4096;
    const TOO_LONG: Option<&'static str> = Some("modbus.too_long");
    const MALFORMED: &'static str = "modbus.malformed";
    const RESYNC: Resync = Resync::AtSegments;

    fn framers(&mut self) -> &mut [Framer; 2] {
        &mut self.framers
    }

    fn length(&self, bytes: &[u8], _: Direction) -> Result<usize, Probe> {
        let len = Reader(bytes).at(4).len(2)?;
        require(len >= 2).map(|()| len + HEADER_LEN - 1)
    }

    fn is_start(&self, bytes: &[u8], _: Direction) -> Result<(), Probe> {
        require(matches!(Reader(bytes).array()?, [_, _, 0, 0, 0, 2..=254, _, 1..=255]))
    }

    fn take(&mut self, pdu: &[u8], cx: &mut Parse<'_, Modbus>) {
        let key = u64::from(u16::from_be_bytes([pdu[0], pdu[1]]));
        let pdu = Some(ModbusPdu(pdu.into()));
        if cx.direction() == Direction::ToServer {
            let exchange = ModbusExchange { request: pdu, response: None, transaction: cx.new_transaction() };
            cx.emit_head(&exchange);
            self.exchanges.wait(key, exchange, cx);
        } else {
            let unasked =
                || ModbusExchange { transaction: cx.new_transaction(), ..ModbusExchange::default() };
            let exchange =
                ModbusExchange { response: pdu, ..self.exchanges.take(key).unwrap_or_else(unasked) };
            cx.emit_head(&exchange);
            cx.emit(&exchange);
        }
    }
}

#[doc(hidden)]
impl Parser for Modbus {
    const PROTOCOL: &'static str = "modbus";
    const FIELDS: &'static [Field] = ModbusExchange::FIELDS;
    const SHORTHANDS: &'static [Shorthand] = &[("modbus", keyword::expand)];
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("modbus.malformed", &["modbus.invalid_length"]), ("modbus.too_long", &[])];
    const YIELDS: Yields = Yields::Heads;
    type Message = ModbusExchange;
    type State = ModbusState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut ModbusState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
    }

    fn unfinished(&mut self, state: &mut ModbusState, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        state.read_unfinished(bytes, cx);
    }

    fn gap(&mut self, state: &mut ModbusState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.pass_gap(len, cx);
    }

    fn finish(&mut self, state: &mut ModbusState, cx: &mut Parse<'_, Self>) {
        state.exchanges.emit_all(cx);
    }

    fn is_idle(&self, state: &ModbusState) -> bool {
        state.exchanges.is_empty() && state.framers.iter().all(Framer::is_idle)
    }

    fn memory(&self, state: &ModbusState) -> usize {
        state.exchanges.memory(|exchange| exchange.request.as_ref().map_or(0, |pdu| pdu.0.len()))
    }
}
