//! SIP over UDP and TCP (RFC 3261), with the SDP in it.

mod fields;
mod message;
mod probe;
mod sdp;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Signature, Yields};

use crate::common::framing::{Framed, Framer, Resync};
use crate::common::text::decimal;
use crate::detect::{line, require, settle};
pub use message::SipMessage;

/// The most bytes of a message's headers in a stream.
const MAX_HEAD: usize = 16 << 10;

/// The SIP parser.
#[derive(Default)]
pub struct Sip;

/// What the SIP parser keeps for a flow.
#[derive(Default)]
pub struct SipState {
    framers: [Framer; 2],
    message: SipMessage,
}

impl Framed<Sip> for SipState {
    const MOST: usize = 256 << 10;
    const TOO_LONG: Option<&'static str> = Some("sip.too_long");
    const MALFORMED: &'static str = "sip.malformed";
    const RESYNC: Resync = Resync::AtSegments;

    fn framers(&mut self) -> &mut [Framer; 2] {
        &mut self.framers
    }

    /// Empty lines between messages keep a connection alive (RFC 5626, 3.5.1).
    fn length(&self, bytes: &[u8], _: Direction) -> Result<usize, Probe> {
        if matches!(bytes[0], b'\r' | b'\n') {
            return Ok(1);
        }
        let Some(head_len) = message::head_len(&bytes[..bytes.len().min(MAX_HEAD)]) else {
            return Err(if bytes.len() < MAX_HEAD { Probe::NeedMore } else { Probe::No });
        };
        let body_len = message::values(&bytes[..head_len], "content-length")
            .next()
            .map_or(Some(0), |text| decimal(&text));
        body_len.and_then(|len| usize::try_from(len).ok()?.checked_add(head_len)).ok_or(Probe::No)
    }

    fn is_start(&self, bytes: &[u8], _: Direction) -> Result<(), Probe> {
        require(bytes.len() < MAX_HEAD || bytes.contains(&b'\n'))?;
        let first = line(bytes)?;
        require(first.starts_with(b"SIP/2.0 ") || first.ends_with(b" SIP/2.0"))
    }

    fn take(&mut self, pdu: &[u8], cx: &mut Parse<'_, Sip>) {
        // Some phones keep their way through a NAT open with zeros or spaces.
        let pdu = pdu.trim_ascii_start();
        if self.message.load(pdu) {
            cx.emit(&self.message);
        } else if pdu.len() > 4 {
            cx.count_limit(Self::MALFORMED);
        }
    }

    fn take_start(&mut self, start: &[u8], _: usize, cx: &mut Parse<'_, Sip>) {
        self.take(start, cx);
    }

    fn take_datagram(&mut self, datagram: &[u8], cx: &mut Parse<'_, Sip>) {
        self.take(datagram, cx);
    }
}

#[doc(hidden)]
impl Parser for Sip {
    const PROTOCOL: &'static str = "sip";
    const HOME_PORT: Option<u16> = Some(5060);
    const FIELDS: &'static [Field] = SipMessage::FIELDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("sip.malformed", &["sip.invalid_data"]), ("sip.too_long", &[])];
    const YIELDS: Yields = Yields::Messages;
    type Message = SipMessage;
    type State = SipState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut SipState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
    }

    fn unfinished(&mut self, state: &mut SipState, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        state.read_unfinished(bytes, cx);
    }

    fn gap(&mut self, state: &mut SipState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.pass_gap(len, cx);
    }

    fn is_idle(&self, state: &SipState) -> bool {
        state.framers.iter().all(Framer::is_idle)
    }

    fn memory(&self, state: &SipState) -> usize {
        state.message.memory()
    }
}
