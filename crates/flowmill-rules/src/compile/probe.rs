//! Short fast patterns at known places.
//!
//! The matcher would find such a pattern, like a zero at the start, all over the traffic. Looking at its
//! place costs a comparison of one word.

use std::ops::RangeInclusive;

use super::fast_pattern::SHORTEST;

/// The most bytes of a probe, and the most places at which it may start.
const LONGEST: usize = 6;
const MOST_PLACES: u32 = 16;
/// The matcher seldom finds a pattern of four bytes in vain, so one of those must have fewer places.
const FEW_PLACES: u32 = 2;

struct Probe {
    word: u64,
    mask: u64,
    entry: u32,
}

/// The probes that may start at one offset.
struct Place {
    offset: u32,
    /// A bit for each of their first bytes, and one for each of their second bytes, in both letter cases.
    allowed: [[u64; 4]; 2],
    /// In the order of their keys.
    probes: Vec<Probe>,
    /// For each key, the first of its probes.
    starts: Box<[u32; 256]>,
}

#[derive(Default)]
pub(crate) struct Probes {
    /// In order.
    places: Vec<Place>,
    /// The offset after the last place.
    reach: i64,
}

/// The first eight bytes, or fewer.
#[inline]
fn word(bytes: &[u8]) -> u64 {
    let short = || bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    bytes.first_chunk().map_or_else(short, |&first| u64::from_le_bytes(first))
}

/// The first byte, whatever its case.
#[inline]
fn key(word: u64) -> u8 {
    word as u8 | 0x20
}

impl Probes {
    pub(super) fn suit(bytes: &[u8], starts: &RangeInclusive<u32>) -> bool {
        bytes.len() <= LONGEST
            && starts.end() - starts.start() < if bytes.len() < SHORTEST { MOST_PLACES } else { FEW_PLACES }
    }

    pub(super) fn add(&mut self, bytes: &[u8], starts: RangeInclusive<u32>, entry: u32) {
        // The bit that tells the letter cases apart is left out.
        let mask = bytes
            .iter()
            .rev()
            .fold(0, |mask, byte| mask << 8 | if byte.is_ascii_alphabetic() { 0xDF } else { 0xFF });
        self.reach = self.reach.max(i64::from(*starts.end()) + 1);
        for offset in starts {
            let index = self.places.partition_point(|place| place.offset < offset);
            if self.places.get(index).is_none_or(|place| place.offset != offset) {
                let starts = Box::new([0; _]);
                self.places.insert(index, Place { offset, allowed: [[0; 4]; 2], probes: Vec::new(), starts });
            }
            let place = &mut self.places[index];
            for (at, allowed) in place.allowed.iter_mut().enumerate() {
                let Some(byte) = bytes.get(at) else {
                    *allowed = [u64::MAX; 4];
                    break;
                };
                for byte in [byte.to_ascii_lowercase(), byte.to_ascii_uppercase()] {
                    allowed[usize::from(byte / 64)] |= 1 << (byte % 64);
                }
            }
            let probe = Probe { word: word(bytes) & mask, mask, entry };
            let own = usize::from(key(probe.word));
            place.probes.insert(place.starts[own] as usize, probe);
            place.starts[own + 1..].iter_mut().for_each(|start| *start += 1);
        }
    }

    /// Reports the entries that may be in `bytes`, whose first has this `offset`.
    #[inline]
    pub(crate) fn find(&self, bytes: &[u8], offset: i64, mut report: impl FnMut(u32)) {
        if offset >= self.reach {
            return;
        }
        for place in &self.places {
            let Ok(at) = usize::try_from(i64::from(place.offset) - offset) else { continue };
            let Some(text @ &[first, ..]) = bytes.get(at..) else { return };
            let allows = |at: usize, byte: u8| place.allowed[at][usize::from(byte / 64)] >> (byte % 64) & 1;
            if allows(0, first) & allows(1, text.get(1).copied().unwrap_or(0)) != 0 {
                let word = word(text);
                let alike = &place.probes[place.starts[usize::from(key(word))] as usize..];
                for probe in alike.iter().take_while(|probe| key(probe.word) == key(word)) {
                    if word & probe.mask == probe.word {
                        report(probe.entry);
                    }
                }
            }
        }
    }
}
