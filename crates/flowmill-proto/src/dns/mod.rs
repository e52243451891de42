//! DNS over UDP and TCP (RFC 1035), and its local relatives mDNS (RFC 6762) and LLMNR (RFC 4795).

mod fields;
mod message;
mod probe;
mod read;
mod resync;

use flowmill_core::{Field, Parse, Parser, Probe, Sample, Signature, Yields};

use crate::common::wire::split_up_to;
pub use message::{DnsData, DnsMessage, DnsQuestion, DnsRecord};
use resync::Resync;

/// DNS itself, as an index of `FLAVOURS`.
pub const UNICAST: usize = 0;
/// Multicast DNS.
pub const MDNS: usize = 1;
/// Link-local multicast name resolution.
pub const LLMNR: usize = 2;
/// They share one format, so their ports tell them apart.
const FLAVOURS: [(&str, u16); 3] = [("dns", 53), ("mdns", 5353), ("llmnr", 5355)];

/// The parser for one of the three.
#[derive(Default)]
pub struct Dns<const FLAVOUR: usize> {
    message: DnsMessage,
}

/// What the DNS parser keeps for a TCP flow.
#[derive(Default)]
pub struct DnsState([Half; 2]);

#[derive(Default)]
struct Half {
    /// What is still to come of a message that a gap has ruined.
    left: usize,
    /// Present while the next message is searched for.
    resync: Option<Box<Resync>>,
}

impl<const FLAVOUR: usize> Dns<FLAVOUR> {
    fn emit(&mut self, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let is_whole = self.message.load(bytes);
        if !is_whole {
            cx.count("dns.malformed");
        }
        if is_whole || self.message.questions().len() > 0 {
            let id = self.message.id().into();
            match self.message.is_response() {
                true => cx.response(id),
                // Multicast queries are answered in other flows.
                false if FLAVOUR == UNICAST => cx.request(id),
                false => {}
            }
            cx.emit_head(&self.message);
            cx.emit(&self.message);
        }
    }

    fn read_stream(&mut self, half: &mut Half, mut bytes: &[u8], cx: &mut Parse<'_, Self>) {
        if let Some(mut resync) = half.resync.take() {
            match resync.search(bytes) {
                Some(found) => self.read_stream(half, found, cx),
                None => half.resync = Some(resync),
            }
            return;
        }
        half.left -= split_up_to(&mut bytes, half.left).len();
        while let Some((message, rest)) = bytes.split_at_checked(framed_len(bytes)) {
            if let [_, _, message @ ..] = message
                && !message.is_empty()
            {
                self.emit(message, cx);
            }
            bytes = rest;
        }
        cx.need_more(bytes, framed_len(bytes));
    }
}

/// The bytes that the message at the start of a stream takes with its length, or at least takes.
fn framed_len(bytes: &[u8]) -> usize {
    2 + bytes.first_chunk().map_or(0, |&len| usize::from(u16::from_be_bytes(len)))
}

#[doc(hidden)]
impl<const FLAVOUR: usize> Parser for Dns<FLAVOUR> {
    const PROTOCOL: &'static str = FLAVOURS[FLAVOUR].0;
    const HOME_PORT: Option<u16> = Some(FLAVOURS[FLAVOUR].1);
    const FIELDS: &'static [Field] = fields::DECLARED;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("dns.malformed", &["dns.malformed_data"])];
    const YIELDS: Yields = Yields::Heads;
    type Message = DnsMessage;
    type State = DnsState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        probe::probe(sample, FLAVOUR)
    }

    fn parse(&mut self, state: &mut DnsState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        match cx.flow().transport() {
            flowmill_packet::Transport::TCP => self.read_stream(&mut state.0[cx.direction()], bytes, cx),
            _ => self.emit(bytes, cx),
        }
    }

    fn unfinished(&mut self, state: &mut DnsState, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        if let [_, _, message @ ..] = bytes {
            state.0[cx.direction()].left = framed_len(bytes) - bytes.len();
            if message.len() > 12 {
                self.emit(message, cx);
            }
        }
    }

    fn gap(&mut self, state: &mut DnsState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        let half = &mut state.0[cx.direction()];
        *half = match len.and_then(|len| (half.left as u64).checked_sub(len)) {
            Some(left) => Half { left: left as usize, resync: None },
            None => Half { left: 0, resync: Some(Box::default()) },
        };
    }

    fn memory(&self, state: &DnsState) -> usize {
        state.0.iter().map(|half| half.resync.as_deref().map_or(0, Resync::memory)).sum()
    }

    #[inline]
    fn is_idle(&self, state: &DnsState) -> bool {
        state.0.iter().all(|half| half.left == 0 && half.resync.is_none())
    }
}
