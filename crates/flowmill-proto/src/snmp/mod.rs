//! SNMP 1, 2c and 3, over UDP and TCP (RFC 3416, 3412 and 3430).

mod fields;
mod message;
mod probe;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Signature, Yields};

use crate::common::framing::{Framed, Framer, Resync};
use crate::common::wire::Reader;
use crate::detect::{ber, require, settle};
pub use message::SnmpMessage;

const SEQUENCE: u8 = 0x30;

/// The SNMP parser.
#[derive(Default)]
pub struct Snmp;

/// What the SNMP parser keeps for a flow.
#[derive(Default)]
pub struct SnmpState {
    framers: [Framer; 2],
}

impl Framed<Snmp> for SnmpState {
    const MOST: usize = 1 << 16;
    const TOO_LONG: Option<&'static str> = Some("snmp.too_long");
    const MALFORMED: &'static str = "snmp.malformed";
    const RESYNC: Resync = Resync::AtEachByte;

    fn framers(&mut self) -> &mut [Framer; 2] {
        &mut self.framers
    }

    fn length(&self, bytes: &[u8], _: Direction) -> Result<usize, Probe> {
        require(bytes[0] == SEQUENCE)?;
        let mut reader = Reader(bytes);
        Ok(ber(&mut reader)?.1.saturating_add(bytes.len() - reader.0.len()))
    }

    fn is_start(&self, bytes: &[u8], _: Direction) -> Result<(), Probe> {
        require(bytes[0] == SEQUENCE)?;
        let mut reader = Reader(bytes);
        require(
            ber(&mut reader)?.1 <= Self::MOST
                && matches!(reader.array()?, [2, 1, 0 | 1, 4] | [2, 1, 3, SEQUENCE]),
        )
    }

    fn take(&mut self, pdu: &[u8], cx: &mut Parse<'_, Snmp>) {
        let Some(message) = SnmpMessage::parse(pdu) else { return cx.count_limit(Self::MALFORMED) };
        // A trap gets no response.
        match message.request_id.filter(|_| message.kind != Some(7)) {
            Some(id) if message.is_response() => cx.response(id.into()),
            Some(id) => cx.request(id.into()),
            None => {}
        }
        cx.emit(&message);
    }

    fn take_datagram(&mut self, datagram: &[u8], cx: &mut Parse<'_, Snmp>) {
        self.take(datagram, cx);
    }
}

#[doc(hidden)]
impl Parser for Snmp {
    const PROTOCOL: &'static str = "snmp";
    const HOME_PORT: Option<u16> = Some(161);
    const FIELDS: &'static [Field] = SnmpMessage::FIELDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("snmp.malformed", &["snmp.malformed_data"]), ("snmp.too_long", &[])];
    const YIELDS: Yields = Yields::Messages;
    type Message = SnmpMessage;
    type State = SnmpState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut SnmpState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
    }

    fn unfinished(&mut self, state: &mut SnmpState, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        state.read_unfinished(bytes, cx);
    }

    fn gap(&mut self, state: &mut SnmpState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.pass_gap(len, cx);
    }

    fn is_idle(&self, state: &SnmpState) -> bool {
        state.framers.iter().all(Framer::is_idle)
    }
}
