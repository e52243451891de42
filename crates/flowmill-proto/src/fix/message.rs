//! A FIX message and the index of its fields.

use std::fmt;

use flowmill_packet::simd::wide_positions;

use super::frame::{SOH, TRAILER};
use crate::common::text::{Span, decimal};

/// The bytes that a vector scan takes at once.
const BLOCK: usize = 64;

/// One `tag=value` pair, lent from its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FixField<'a> {
    /// The tag.
    pub tag: u32,
    /// The value. That of a data field may hold any byte.
    pub value: &'a [u8],
}

/// A whole FIX message, from BeginString to CheckSum.
#[derive(Clone, Default)]
pub struct FixMessage {
    /// The message, and then zeros, so that blocks and words can be read past its end.
    padded: Vec<u8>,
    len: usize,
    fields: Vec<(u32, Span)>,
    checksum_ok: bool,
}

/// The data field whose length `tag` gives, in FIX 4.0 to 5.0 SP2.
#[inline(always)]
fn data_tag(tag: u32) -> Option<u32> {
    match tag {
        ..90 => None,
        93 => Some(89),
        90 | 95 | 212 | 348 | 350 | 352 | 354 | 356 | 358 | 360 | 362 | 364 | 445 | 618 | 621 => {
            Some(tag + 1)
        }
        1184 | 1277 | 1280 | 1282 | 1359 | 1397 | 1401 | 1403 | 1468 | 1618 | 1620 => Some(tag + 1),
        _ => None,
    }
}

/// The tag that `field` starts with, and where its value starts. Tags have up to seven digits, so
/// one and its `=` are read as a word, without a branch for each byte.
#[inline(always)]
fn read_tag(field: &[u8]) -> Option<(u32, usize)> {
    const EACH: u64 = u64::MAX / 0xFF;
    let word = u64::from_le_bytes(*field.first_chunk()?) ^ (EACH * 0x30);
    let not_digits = (word | ((word & (EACH * 0x7F)) + EACH * 0x76)) & (EACH * 0x80);
    let digits = not_digits.trailing_zeros() / 8;
    if !(1..8).contains(&digits) || (word >> (8 * digits)) as u8 != b'=' ^ 0x30 {
        return None;
    }
    // Neighbouring digits join into pairs, then fours, then the whole.
    let word = word << (64 - 8 * digits);
    let pairs = (word * 10 + (word >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    Some(((fours as u32) * 10_000 + (fours >> 32) as u32, digits as usize + 1))
}

impl FixMessage {
    /// Indexes a message that framing has accepted.
    #[inline(never)]
    pub(super) fn load(&mut self, message: &[u8]) {
        let Self { padded, fields, .. } = self;
        padded.clear();
        padded.extend_from_slice(message);
        padded.extend_from_slice(&[0; BLOCK + 8]);
        fields.clear();
        let (padded, body_len) = (&padded[..], message.len() - TRAILER);
        let blocks = padded[..message.len().next_multiple_of(BLOCK)].as_chunks::<BLOCK>().0;

        // A delimiter before `skip_to` lies inside a data field.
        let (mut start, mut skip_to, mut sum) = (0, 0, 0u8);
        for (index, block) in blocks.iter().enumerate() {
            sum = block.iter().fold(sum, |sum, &byte| sum.wrapping_add(byte));
            let mut delimiters = wide_positions(block, SOH);
            while delimiters != 0 {
                let end = index * BLOCK + delimiters.trailing_zeros() as usize;
                delimiters &= delimiters - 1;
                if end < skip_to {
                    continue;
                } else if let Some((tag, value)) = read_tag(&padded[start..]) {
                    fields.push((tag, Span::new(start + value, end)));
                    if let Some(data) = data_tag(tag) {
                        skip_to = data_end(padded, data, end + 1, &padded[start + value..end])
                            .filter(|&end| end < body_len)
                            .unwrap_or(0);
                    }
                } else if let Some((_, span)) = fields.last_mut() {
                    // No field starts so: the last one is a data field that only its venue defines.
                    span.end = end as u32;
                }
                start = end + 1;
            }
        }
        let trailer = &message[body_len..][..TRAILER];
        let sum = trailer.iter().fold(sum, |sum, &byte| sum.wrapping_sub(byte));
        (self.len, self.checksum_ok) = (message.len(), decimal(&trailer[3..6]) == Some(sum.into()));
    }

    /// The message as it was sent.
    pub fn as_bytes(&self) -> &[u8] {
        &self.padded[..self.len]
    }

    /// Every field in the order sent, so repeating groups keep their shape.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = FixField<'_>> {
        self.fields.iter().map(|&(tag, span)| FixField { tag, value: span.of(&self.padded) })
    }

    /// The value of the first field with `tag`.
    #[inline]
    pub fn get(&self, tag: u32) -> Option<&[u8]> {
        self.fields.iter().find(|field| field.0 == tag).map(|field| field.1.of(&self.padded))
    }

    /// The same as text, if it is UTF-8.
    pub fn text(&self, tag: u32) -> Option<&str> {
        str::from_utf8(self.get(tag)?).ok()
    }

    /// BeginString, such as `FIX.4.4`.
    pub fn version(&self) -> &[u8] {
        self.get(8).unwrap_or_default()
    }

    /// MsgType, such as `D` for a new order. It is empty if the message has none.
    pub fn msg_type(&self) -> &[u8] {
        self.get(35).unwrap_or_default()
    }

    /// SenderCompID.
    pub fn sender(&self) -> Option<&[u8]> {
        self.get(49)
    }

    /// TargetCompID.
    pub fn target(&self) -> Option<&[u8]> {
        self.get(56)
    }

    /// MsgSeqNum.
    pub fn seq_num(&self) -> Option<u64> {
        decimal(self.get(34)?)
    }

    /// Whether CheckSum is the sum of the bytes before it.
    pub fn checksum_ok(&self) -> bool {
        self.checksum_ok
    }
}

/// Where the data field with `tag` ends, if it starts at `start` and `len` leads to a delimiter.
#[cold]
fn data_end(message: &[u8], tag: u32, start: usize, len: &[u8]) -> Option<usize> {
    let (_, value) = read_tag(message.get(start..)?).filter(|found| found.0 == tag)?;
    let end = (start + value).checked_add(decimal(len)?.try_into().ok()?)?;
    (message.get(end) == Some(&SOH)).then_some(end)
}

/// The message with `|` for each delimiter, and other bytes that do not print escaped.
impl fmt::Display for FixMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|field| write!(f, "{}={}|", field.tag, field.value.escape_ascii()))
    }
}

impl fmt::Debug for FixMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FixMessage({self})")
    }
}
