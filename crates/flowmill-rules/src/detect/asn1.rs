//! The test of `asn1`, which looks for the encodings of X.690 that have overflowed decoders.

use crate::packet_headers::big_endian;
use crate::program::Asn1Faults;

/// The most elements that are looked at.
pub(super) const MOST_ELEMENTS: usize = 256;
/// The buffer for the digits of a real number in the decoder that `double_overflow` is about.
const LONGEST_REAL: usize = 256;

const CONSTRUCTED: u8 = 0x20;
const BIT_STRING: u8 = 0x03;
const REAL: u8 = 0x09;

/// Takes an element's header from `bytes`, and returns its first byte and its length. An indefinite length is 0.
fn header(bytes: &mut &[u8]) -> Option<(u8, u64)> {
    let identifier = *bytes.split_off_first()?;
    if identifier & 0x1F == 0x1F {
        bytes.split_off(..=bytes.iter().take(8).position(|byte| byte & 0x80 == 0)?)?;
    }
    match *bytes.split_off_first()? {
        short @ ..0x80 => Some((identifier, short.into())),
        long @ ..=0x88 => Some((identifier, big_endian(bytes.split_off(..usize::from(long & 0x7F))?))),
        _ => None,
    }
}

/// Whether one of the elements that `bytes` start with has such a fault. As in Suricata, the search ends at an element
/// that is not all there, since any other bytes would read as a huge one.
pub(super) fn has_fault(mut bytes: &[u8], faults: Asn1Faults) -> bool {
    for _ in 0..MOST_ELEMENTS {
        let Some((identifier, len)) = header(&mut bytes) else { return false };
        let Some(content) = usize::try_from(len).ok().and_then(|len| bytes.get(..len)) else { return false };
        let overflows = match (identifier, content) {
            (BIT_STRING, [unused_bits, ..]) => faults.in_bit_string && u64::from(*unused_bits) > 8 * len,
            // The highest two bits are zero where the number is in decimal digits.
            (REAL, [..0x40, ..]) => faults.in_real && content.len() > LONGEST_REAL,
            _ => false,
        };
        if overflows || faults.longest.is_some_and(|longest| len > longest.into()) {
            return true;
        } else if identifier & CONSTRUCTED == 0 {
            bytes = &bytes[content.len()..];
        }
    }
    false
}
