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
    /// A bit for each of their first bytes, in both letter cases.
    firsts: [u64; 4],
    /// In the order of their keys.
    probes: Vec<Probe>,
    /// For each key, the first of its probes.
    starts: Box<[u32; 256]>,
}

#[derive(Default)]
pub(crate) struct Probes {
    /// In order.
    places: Vec<Place>,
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
        for offset in starts {
            let index = self.places.partition_point(|place| place.offset < offset);
            if self.places.get(index).is_none_or(|place| place.offset != offset) {
                let starts = Box::new([0; _]);
                self.places.insert(index, Place { offset, firsts: [0; 4], probes: Vec::new(), starts });
            }
            let place = &mut self.places[index];
            for first in [bytes[0].to_ascii_lowercase(), bytes[0].to_ascii_uppercase()] {
                place.firsts[usize::from(first / 64)] |= 1 << (first % 64);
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
        if self.places.last().is_none_or(|last| i64::from(last.offset) < offset) {
            return;
        }
        for place in &self.places {
            let Ok(at) = usize::try_from(i64::from(place.offset) - offset) else { continue };
            let Some(text @ &[first, ..]) = bytes.get(at..) else { return };
            if place.firsts[usize::from(first / 64)] >> (first % 64) & 1 != 0 {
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
