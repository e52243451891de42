//! Passing over the header of HAProxy's PROXY protocol.
//!
//! A load balancer puts it before the client's first bytes, whatever protocol those are in and whichever end
//! speaks first. Identification and parsers start behind it. Modules and patterns see the stream as it was sent.

use std::borrow::Cow;
use std::collections::HashMap;

use flowmill_flow::Slot;
use flowmill_packet::Side;

const VERSION_2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const VERSION_1_STARTS: [&[u8]; 3] = [b"PROXY TCP4 ", b"PROXY TCP6 ", b"PROXY UNKNOWN"];
/// The longest line of version 1, with its ending.
const MAX_LINE: usize = 107;

/// What the start of a stream is.
enum Opening {
    /// A header of this length, which may go on beyond the bytes at hand.
    Header(usize),
    TooShortToTell,
    Other,
}

fn agree(bytes: &[u8], expected: &[u8]) -> bool {
    bytes.iter().zip(expected).all(|(byte, expected)| byte == expected)
}

/// A quick test that rules a header out for nearly all first bytes.
#[inline(always)]
pub(crate) fn may_start(bytes: &[u8]) -> bool {
    matches!(bytes, [b'\r', ..] | [b'P'] | [b'P', b'R', ..])
}

fn measure(bytes: &[u8]) -> Opening {
    if agree(bytes, VERSION_2_SIGNATURE) {
        // The version and command, the address family, and the length of the rest.
        return match *bytes.get(VERSION_2_SIGNATURE.len()..).unwrap_or_default() {
            [0x20 | 0x21, _, high, low, ..] => {
                Opening::Header(16 + usize::from(u16::from_be_bytes([high, low])))
            }
            [] | [0x20 | 0x21, ..] => Opening::TooShortToTell,
            _ => Opening::Other,
        };
    } else if !VERSION_1_STARTS.iter().any(|start| agree(bytes, start)) {
        return Opening::Other;
    }
    match bytes.iter().take(MAX_LINE).position(|&byte| byte == b'\n') {
        Some(end) => Opening::Header(end + 1),
        None if bytes.len() < MAX_LINE => Opening::TooShortToTell,
        None => Opening::Other,
    }
}

/// A datagram without the header that it may start with.
pub(crate) fn strip_from_datagram(datagram: &[u8]) -> &[u8] {
    match measure(datagram) {
        Opening::Header(len) => datagram.get(len..).unwrap_or(datagram),
        _ => datagram,
    }
}

/// How far a stream has come that was cut within its header.
enum Progress {
    /// These bytes may be a header's start.
    Held(Vec<u8>),
    /// This many bytes of the header are still to come.
    Left(usize),
}

/// The streams of a pipeline that stand within a header.
#[derive(Default)]
pub(super) struct CutHeaders(HashMap<(Slot, bool), Progress>);

fn key(slot: Slot, sender: Side) -> (Slot, bool) {
    (slot, sender == Side::High)
}

impl CutHeaders {
    /// Takes the first bytes of a stream, or the next ones of a stream that stands within its header. Returns
    /// what lies behind the header, or `None` while that has not been reached.
    pub(super) fn strip<'a>(&mut self, slot: Slot, sender: Side, bytes: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        let (header_left, start): (usize, Cow<'a, [u8]>) = match self.0.remove(&key(slot, sender)) {
            Some(Progress::Left(left)) => (left, bytes.into()),
            progress => {
                let start: Cow<'a, [u8]> = match progress {
                    Some(Progress::Held(held)) => [&held, bytes].concat().into(),
                    _ => bytes.into(),
                };
                match measure(&start) {
                    Opening::Header(len) => (len, start),
                    Opening::Other => return Some(start),
                    Opening::TooShortToTell => {
                        self.0.insert(key(slot, sender), Progress::Held(start.into_owned()));
                        return None;
                    }
                }
            }
        };
        if header_left > start.len() {
            self.0.insert(key(slot, sender), Progress::Left(header_left - start.len()));
            return None;
        }
        Some(match start {
            Cow::Borrowed(start) => start[header_left..].into(),
            Cow::Owned(mut start) => start.split_off(header_left).into(),
        })
    }

    /// Forgets a stream that has a gap, or whose flow has ended.
    pub(super) fn forget(&mut self, slot: Slot, sender: Side) {
        self.0.remove(&key(slot, sender));
    }
}
