//! Short fast patterns at known places.
//!
//! The matcher would find such a pattern, like a zero at the start, all over the traffic. Looking at its
//! place costs a comparison of one word.

use std::ops::RangeInclusive;

/// The most bytes of a probe, and the most places at which it may start.
const LONGEST: usize = 6;
const MOST_PLACES: u32 = 16;
/// Setting this bit in each byte joins the letter cases, and some other pairs too.
const FOLD: u64 = 0x2020_2020_2020_2020;

struct Probe {
    word: u64,
    mask: u64,
    entry: u32,
}

#[derive(Default)]
pub(crate) struct Probes {
    /// Each place where some may start, in order, and those.
    places: Vec<(u32, Vec<Probe>)>,
}

/// The first eight bytes, or fewer.
#[inline]
fn word(bytes: &[u8]) -> u64 {
    let short = || bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    FOLD | bytes.first_chunk().map_or_else(short, |&first| u64::from_le_bytes(first))
}

impl Probes {
    /// Takes an entry if it suits.
    pub(super) fn offer(&mut self, bytes: &[u8], starts: RangeInclusive<u32>, entry: u32) -> bool {
        if bytes.len() > LONGEST || starts.end() - starts.start() >= MOST_PLACES {
            return false;
        }
        let mask = (1 << (8 * bytes.len())) - 1;
        for start in starts {
            let place = self.places.partition_point(|place| place.0 < start);
            if self.places.get(place).is_none_or(|place| place.0 != start) {
                self.places.insert(place, (start, Vec::new()));
            }
            self.places[place].1.push(Probe { word: word(bytes) & mask, mask, entry });
        }
        true
    }

    /// Reports the entries that may be in `bytes`, whose first has this `offset`.
    #[inline]
    pub(crate) fn find(&self, bytes: &[u8], offset: i64, mut report: impl FnMut(u32)) {
        if self.places.last().is_none_or(|last| i64::from(last.0) < offset) {
            return;
        }
        for (start, probes) in &self.places {
            let Ok(at) = usize::try_from(i64::from(*start) - offset) else { continue };
            let Some(text @ [_, ..]) = bytes.get(at..) else { return };
            let word = word(text);
            probes
                .iter()
                .filter(|probe| word & probe.mask == probe.word)
                .for_each(|probe| report(probe.entry));
        }
    }
}
