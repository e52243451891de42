//! Many plain strings, matched behind a vector prefilter.
//!
//! A sieve finds the places where a string may start, a second filter tests up to eight bytes, and a walk
//! down a trie decides. The trie has Aho-Corasick's failure links too. They serve for strings that began
//! in an earlier chunk, so a stream's state is one node, and for text so full of near-matches that the
//! walks would cost more than one pass.

#[allow(unsafe_code)]
mod sieve;
mod trie;

use crate::State;
use crate::compile::literal::Literal;
pub(crate) use sieve::Sieve;
use sieve::{Path, Sifted};
use trie::{Entry, first_bytes};
pub(crate) use trie::{ROOT, Trie};

/// Only a few strings in a set can have fewer bytes than this.
pub(crate) const SHORTEST: usize = Sieve::shortest(1);
/// The most bytes of strings in a set, so that the trie's keys have room for a node's number and a byte.
pub(crate) const MAX_TEXT: usize = (1 << 24) - 1;
/// The most grams that a stride may put in the sieve. With more, too many places would pass.
const MOST_GRAMS: usize = 16 << 10;
/// The steps down the trie that a chunk may take for each of its bytes, before it is walked once instead.
const STEPS_PER_BYTE: usize = 2;

/// The second filter knows each long string by as many of its first bytes as the last of these that it has.
const fn starts(stride: usize) -> &'static [usize] {
    match stride {
        1 => &[4, 5, 8],
        2 => &[5, 8],
        _ => &[7],
    }
}

/// Working memory for one stretch of a scan.
pub struct ScanScratch {
    sifted: Sifted,
    /// Each place that passes both filters, with its [`Entry`] in two bits below it.
    places: [u16; 2 * Sieve::STRETCH],
}

impl Default for ScanScratch {
    fn default() -> Self {
        Self { sifted: Sifted::default(), places: [0; _] }
    }
}

/// A set of strings that all mind letter case or all ignore it.
pub(crate) struct Strings {
    sieve: Sieve,
    stride: usize,
    /// The second filter, a Bloom filter of the strings' starts. Its length is a power of two.
    starts: Vec<u64>,
    /// It knows a short string by as many bytes as the shortest has, or by four.
    short_start: usize,
    pub trie: Trie,
}

impl Strings {
    pub(crate) fn new(literals: &[Literal], is_caseless: bool) -> Self {
        let short = |stride: usize| {
            literals
                .iter()
                .map(|literal| &literal.bytes)
                .filter(move |bytes| bytes.len() < Sieve::shortest(stride))
        };
        let suits = |&stride: &usize| {
            stride * literals.len() <= MOST_GRAMS && short(stride).count() <= Sieve::MOST_SHORT
        };
        Self::with(literals, is_caseless, [4, 2].into_iter().find(suits).unwrap_or(1), Path::best())
    }

    fn with(literals: &[Literal], is_caseless: bool, stride: usize, path: Path) -> Self {
        let sieve = Sieve::new(literals.iter().map(|literal| &literal.bytes[..]), stride, path);
        let filter = vec![0; (literals.len() / 2).max(32).next_power_of_two()];
        let short_start = literals.iter().map(|literal| literal.bytes.len()).fold(SHORTEST, usize::min);
        let trie = Trie::new(literals, is_caseless, starts(stride)[starts(stride).len() - 1]);
        let mut this = Self { sieve, stride, starts: filter, short_start, trie };
        for Literal { bytes, .. } in literals {
            let short = if bytes.len() < SHORTEST { short_start } else { SHORTEST };
            let len = starts(stride).iter().copied().rfind(|&len| len <= bytes.len()).unwrap_or(short);
            let mut start = [0; 8];
            start[..len].copy_from_slice(&bytes[..len]);
            let (word, bits) = this.word_and_bits(u64::from_le_bytes(start), len);
            this.starts[word] |= bits;
        }
        this
    }

    #[inline(always)]
    fn word_and_bits(&self, start: u64, len: usize) -> (usize, u64) {
        let hash = first_bytes(start | 0x2020_2020_2020_2020, len).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((hash >> 32) as usize & (self.starts.len() - 1), 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
    }

    /// Whether a string that is known by one of these lengths may have this start.
    #[inline(always)]
    fn may_start(&self, start: &[u8; 8], lens: &[usize]) -> bool {
        let has = |len: usize| {
            let (word, bits) = self.word_and_bits(u64::from_le_bytes(*start), len);
            self.starts[word] & bits == bits
        };
        lens.iter().fold(false, |found, &len| found | has(len))
    }

    /// The places in the first stretch of `len` bytes that pass both filters, in order. From `sure` on, the
    /// second filter has too few bytes of a string that goes on in the next chunk.
    #[inline(always)]
    fn places<'a, const STRIDE: usize>(
        &self,
        bytes: &[u8],
        [len, sure]: [usize; 2],
        ScanScratch { sifted, places }: &'a mut ScanScratch,
    ) -> &'a [u16] {
        let ([long, short], mut count) = (self.sieve.sift(bytes, len, sifted), 0);
        // Without a branch for each place, their loads overlap.
        for first in long.iter().map(|&first| usize::from(first)) {
            let Some(text) = bytes.get(first..first + STRIDE + 7) else { break };
            for (place, start) in (first..first + STRIDE).zip(text.array_windows()) {
                let (shorter, longest) = starts(STRIDE).split_at(starts(STRIDE).len() - 1);
                let is_shallow = self.may_start(start, shorter) | (place >= sure);
                places[count % places.len()] = 4 * place as u16 + Entry::Deep as u16 - u16::from(is_shallow);
                count += usize::from(is_shallow | self.may_start(start, longest));
            }
        }
        let longs = count;
        for &mut place in short {
            let Some(start) = bytes.get(place.into()..).and_then(<[u8]>::first_chunk) else { break };
            places[count % places.len()] = 4 * place + Entry::Root as u16;
            count += usize::from(self.may_start(start, &[self.short_start, SHORTEST]));
        }
        if count > longs && longs > 0 {
            places[..count].sort_unstable();
        }
        &places[..count]
    }

    /// Reports each string that ends in a chunk, with the offset after it, and returns the stream's next
    /// state. A stream starts at the root. The chunk is the first `len` bytes, and the sieve's slack must follow.
    pub(crate) fn scan(
        &self,
        state: State,
        (padded, len, is_last): (&[u8], usize, bool),
        scratch: &mut ScanScratch,
        mut report: impl FnMut(u32, usize),
    ) -> State {
        let bytes = &padded[..len];
        // Of the strings under way at the end, the one that began first is the state.
        let mut open = self.trie.finish(state, bytes, &mut report);
        let mut steps = STEPS_PER_BYTE * bytes.len() + 64;
        // From here on, the sieve may miss a string that is not whole.
        let unsure = bytes.len().saturating_sub(Sieve::shortest(self.stride) - 1);
        'stretches: for first in (0..bytes.len()).step_by(Sieve::STRETCH) {
            let (rest, lens) = (
                &padded[first..],
                [len - first, if is_last { usize::MAX } else { (len - first).saturating_sub(7) }],
            );
            let places = match self.stride {
                1 => self.places::<1>(rest, lens, scratch),
                2 => self.places::<2>(rest, lens, scratch),
                _ => self.places::<4>(rest, lens, scratch),
            };
            // A walk for short strings finds the long ones too.
            for place in places.chunk_by(|a, b| a / 4 == b / 4).map(|same| usize::from(same[0])) {
                let start = len.min(first + place / 4);
                let entry = [Entry::Root, Entry::Shallow, Entry::Deep, Entry::Deep][place % 4];
                let (node, end) = self.trie.descend((padded, len), start, entry, &mut report);
                if end == bytes.len() && start < unsure {
                    open = open.or(Some(node));
                }
                let Some(left) = steps.checked_sub(end - start) else {
                    let last = self.trie.walk(bytes, start + 1, &mut report);
                    open = open.or((start < unsure).then_some(last));
                    break 'stretches;
                };
                steps = left;
            }
        }
        open.or(is_last.then_some(ROOT)).unwrap_or_else(|| self.trie.state_after(&bytes[unsure..]))
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.starts[..]) + self.trie.bytes()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use aho_corasick::AhoCorasickKind::NoncontiguousNFA;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn says_which_paths_this_processor_cannot_test() {
        let paths: Vec<Path> = Path::available().collect();
        assert_eq!(paths.last(), Some(&Path::best()));
        if paths.len() < Path::MOST {
            // Past the harness, which hides what a passing test prints.
            let _ = writeln!(
                std::io::stderr(),
                "\n*** NOT RUN: the sieve's paths beyond {paths:?}; see `cargo xtask avx512-test` ***"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: if cfg!(miri) { 6 } else { 300 },
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]
        #[test]
        fn every_path_and_stride_matches_as_the_aho_corasick_crate_does(
            strings in vec(vec(prop::sample::select(&b"aaaaaabA!\x01\0"[..]), 1..14), 1..30),
            runs in vec((any::<prop::sample::Index>(), 0..16usize, 1..4usize, 0..40usize), 1..if cfg!(miri) { 12 } else { 150 }),
            cut in prop::sample::select(&[1, 2, 3, 5, 11, 40, 100, 1460, 9000][if cfg!(miri) { 6 } else { 0 }..]),
            is_caseless: bool,
        ) {
            let text: Vec<u8> = runs.iter().flat_map(|(index, len, times, filler)| {
                let string = index.get(&strings);
                [string[..string.len().min(*len)].repeat(*times), vec![b"aA-"[len % 3]; filler * (times - 1)]].concat()
            }).collect();
            let oracle = aho_corasick::AhoCorasick::builder().ascii_case_insensitive(is_caseless).prefilter(false).kind(Some(NoncontiguousNFA)).build(&strings).unwrap();
            let mut expected: Vec<(u32, usize)> = oracle.find_overlapping_iter(&text).map(|found| (found.pattern().as_u32(), found.end())).collect();
            expected.sort();
            expected.dedup();
            let fold = |bytes: &Vec<u8>| if is_caseless { bytes.to_ascii_lowercase() } else { bytes.clone() };
            let literals: Vec<Literal> = (0..).zip(&strings).map(|(id, bytes)| Literal { id, bytes: fold(bytes) }).collect();
            for (path, stride) in Path::available().flat_map(|path| [1, 2, 4].map(|stride| (path, stride))) {
                let (set, mut scratch, mut state, mut found) = (Strings::with(&literals, is_caseless, stride, path), ScanScratch::default(), ROOT, Vec::new());
                for (index, chunk) in text.chunks(cut).enumerate() {
                    state = set.scan(state, (&[chunk, &[b'a'; Sieve::SLACK]].concat(), chunk.len(), false), &mut scratch, |id, end| found.push((id, index * cut + end)));
                }
                found.sort();
                prop_assert_eq!(&found, &expected, "{:?} at a stride of {}", path, stride);
            }
        }
    }
}
