//! The start of an RDP connection. All that follows is encrypted, by TLS or by RDP itself.

mod fields;
mod message;
mod probe;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Signature, Yields};

use crate::common::framing::{Framed, Framer, Resync};
use crate::common::wire::Reader;
use crate::detect::{require, settle};
pub use message::{RdpClient, RdpMessage};

/// The RDP parser.
#[derive(Default)]
pub struct Rdp;

/// What the RDP parser keeps for a flow.
#[derive(Default)]
pub struct RdpState {
    framers: [Framer; 2],
    /// By direction, whether its settings have been sent.
    is_connected: [bool; 2],
}

impl Framed<Rdp> for RdpState {
    const MOST: usize = 1 << 16;
    const TOO_LONG: Option<&'static str> = None;
    const MALFORMED: &'static str = "rdp.malformed";
    const RESYNC: Resync = Resync::AtSegments;
    const MAY_START_TLS: bool = true;

    fn framers(&mut self) -> &mut [Framer; 2] {
        &mut self.framers
    }

    /// A TPKT (RFC 1006, 6). The other kind of PDU, which a connection has later, is passed over.
    fn length(&self, bytes: &[u8], direction: Direction) -> Result<usize, Probe> {
        if self.is_connected[direction] {
            return Ok(bytes.len());
        }
        require(bytes[0] == 3)?;
        let len = Reader(bytes).at(2).len(2)?;
        require(len >= 7).map(|()| len)
    }

    fn is_start(&self, bytes: &[u8], _: Direction) -> Result<(), Probe> {
        require(matches!(Reader(bytes).array()?, [3, 0, _, _, _, 0xD0 | 0xE0 | 0xF0]))
    }

    fn take(&mut self, pdu: &[u8], cx: &mut Parse<'_, Rdp>) {
        let is_connected = &mut self.is_connected[cx.direction()];
        if let Some(message) = RdpMessage::parse(pdu).filter(|_| !*is_connected) {
            *is_connected = matches!(message, RdpMessage::Connect(_) | RdpMessage::Connected);
            cx.emit(&message);
        }
    }

    fn take_datagram(&mut self, _: &[u8], cx: &mut Parse<'_, Rdp>) {
        cx.stop();
    }

    fn is_over(&self) -> bool {
        self.is_connected[Direction::ToClient]
    }
}

#[doc(hidden)]
impl Parser for Rdp {
    const PROTOCOL: &'static str = "rdp";
    const FIELDS: &'static [Field] = RdpMessage::FIELDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[("rdp.malformed", &[])];
    const YIELDS: Yields = Yields::Messages;
    const HANDS_OVER: bool = true;
    type Message = RdpMessage;
    type State = RdpState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut RdpState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
    }

    fn unfinished(&mut self, state: &mut RdpState, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        state.read_unfinished(bytes, cx);
    }

    fn gap(&mut self, state: &mut RdpState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.pass_gap(len, cx);
    }
}
