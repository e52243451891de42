//! EtherNet/IP's encapsulation over TCP and UDP, and the CIP messages in it. Implicit I/O is recognised and not read.

mod cip;
mod fields;
mod message;
mod probe;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Shorthand, Signature, Yields};

use crate::common::framing::{Framed, Framer, Resync};
use crate::common::pending::Pending;
use crate::common::wire::Reader;
use crate::detect::{require, settle};
pub use cip::{CipSegment, CipService};
use message::HEADER_LEN;
pub use message::{EnipExchange, EnipIdentity, EnipPdu};

/// The EtherNet/IP parser.
#[derive(Default)]
pub struct Enip;

/// What the EtherNet/IP parser keeps for a flow.
#[derive(Default)]
pub struct EnipState {
    framers: [Framer; 2],
    exchanges: Pending<EnipExchange>,
}

impl Framed<Enip> for EnipState {
    const MOST: usize = HEADER_LEN + u16::MAX as usize;
    const TOO_LONG: Option<&'static str> = None;
    const MALFORMED: &'static str = "enip.malformed";
    const RESYNC: Resync = Resync::AtSegments;

    fn framers(&mut self) -> &mut [Framer; 2] {
        &mut self.framers
    }

    fn length(&self, bytes: &[u8], _: Direction) -> Result<usize, Probe> {
        Ok(HEADER_LEN + Reader(bytes).at(2).len_le(2)?)
    }

    fn is_start(&self, bytes: &[u8], _: Direction) -> Result<(), Probe> {
        require(matches!(
            Reader(bytes).array::<HEADER_LEN>()?,
            [4 | 0x63..=0x66 | 0x6F | 0x70, 0, .., 0, 0, 0, 0]
        ))
    }

    fn take(&mut self, bytes: &[u8], cx: &mut Parse<'_, Enip>) {
        let mut pdu = EnipPdu::default();
        if pdu.read(bytes).is_err() {
            cx.count_limit(Self::MALFORMED);
        }
        let key = pdu.key();
        if pdu.is_response().unwrap_or(cx.direction() == Direction::ToClient) {
            let unasked = || EnipExchange { transaction: cx.new_transaction(), ..EnipExchange::default() };
            let exchange =
                EnipExchange { response: Some(pdu), ..self.exchanges.take(key).unwrap_or_else(unasked) };
            cx.emit_head(&exchange);
            cx.emit(&exchange);
        } else {
            let exchange =
                EnipExchange { request: Some(pdu), response: None, transaction: cx.new_transaction() };
            cx.emit_head(&exchange);
            self.exchanges.wait(key, exchange, cx);
        }
    }

    fn take_datagram(&mut self, datagram: &[u8], cx: &mut Parse<'_, Enip>) {
        // Implicit I/O starts with its number of items, which is no command.
        if !datagram.starts_with(&[2, 0]) {
            self.take(datagram, cx);
        }
    }
}

#[doc(hidden)]
impl Parser for Enip {
    const PROTOCOL: &'static str = "enip";
    const FIELDS: &'static [Field] = EnipExchange::FIELDS;
    const SHORTHANDS: &'static [Shorthand] = &[("cip_service", fields::expand_service)];
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("enip.malformed", &["enip.invalid_pdu"])];
    const YIELDS: Yields = Yields::Heads;
    type Message = EnipExchange;
    type State = EnipState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut EnipState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
    }

    fn unfinished(&mut self, state: &mut EnipState, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        state.read_unfinished(bytes, cx);
    }

    fn gap(&mut self, state: &mut EnipState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.pass_gap(len, cx);
    }

    fn finish(&mut self, state: &mut EnipState, cx: &mut Parse<'_, Self>) {
        state.exchanges.emit_all(cx);
    }

    fn is_idle(&self, state: &EnipState) -> bool {
        state.exchanges.is_empty() && state.framers.iter().all(Framer::is_idle)
    }

    fn memory(&self, state: &EnipState) -> usize {
        let services = |exchange: &EnipExchange| {
            exchange.request.iter().flat_map(|pdu| &pdu.cip).flat_map(CipService::all).count()
        };
        state.exchanges.memory(|exchange| services(exchange) * 2 * size_of::<CipService>())
    }
}
