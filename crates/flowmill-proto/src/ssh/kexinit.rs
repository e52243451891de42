//! The algorithms that each end offers in its first packet (RFC 4253, 6 and 7.1), from which HASSH is made.

use flowmill_core::Direction;

use crate::common::wire::{Reader, Short};

const IGNORE: u8 = 2;
const DEBUG: u8 = 4;
const KEXINIT: u8 = 20;
/// A packet's length, that of its padding, and its type.
const HEADER: usize = 6;
const COOKIE: usize = 16;
/// The longest packet that an implementation must accept.
const MAX_PACKET: usize = 35_000;

/// What the start of a stream after its banner holds.
pub(super) enum Start<'a> {
    /// It takes so many bytes to tell.
    Short(usize),
    /// A packet that means nothing has these bytes after it.
    Skipped(&'a [u8]),
    /// HASSH's text for the key exchange.
    Offer(Vec<u8>),
    TooLong,
    /// It is no packet of SSH 2, or no offer.
    Other,
}

pub(super) fn read(bytes: &[u8], direction: Direction) -> Start<'_> {
    let Some(&[a, b, c, d, _, kind]) = bytes.first_chunk::<HEADER>() else { return Start::Short(HEADER) };
    let len = (u32::from_be_bytes([a, b, c, d]) as usize).saturating_add(4);
    if !matches!(kind, IGNORE | DEBUG | KEXINIT) || len < HEADER {
        return Start::Other;
    } else if len > MAX_PACKET {
        return Start::TooLong;
    }
    match bytes.split_at_checked(len) {
        None => Start::Short(len),
        Some((packet, _)) if kind == KEXINIT => {
            hassh_text(&packet[HEADER..], direction).map_or(Start::Other, Start::Offer)
        }
        Some((_, rest)) => Start::Skipped(rest),
    }
}

/// The methods of key exchange, and the ciphers, MACs and compressions for the sender's own direction.
fn hassh_text(message: &[u8], direction: Direction) -> Result<Vec<u8>, Short> {
    let mut reader = Reader(message);
    reader.take(COOKIE)?;
    let mut lists: [&[u8]; 8] = [&[]; 8];
    for list in &mut lists {
        *list = reader.counted(4)?;
    }
    let own = direction as usize;
    Ok([lists[0], lists[2 + own], lists[4 + own], lists[6 + own]].join(&b';'))
}
