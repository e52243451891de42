//! Many plain strings, matched behind a vector prefilter.
//!
//! A sieve finds the places where a string may start, a second filter tests up to eight bytes, and a walk
//! down a trie decides. The trie has Aho-Corasick's failure links too. They serve for strings that began
//! in an earlier chunk, so a stream's state is one node, and for text so full of near-matches that the
//! walks would cost more than one pass.

mod trie;

use flowmill_packet::simd::{Places, Sieve};

use crate::State;
use crate::compile::literal::Literal;
pub(crate) use trie::ROOT;
use trie::Trie;

/// The shortest string that the sieve can find.
pub(crate) const SHORTEST: usize = 4;
/// The most bytes of strings in a set, so that the trie's keys have room for a node's number and a byte.
pub(crate) const MAX_TEXT: usize = (1 << 24) - 1;
/// The bytes that the second filter tests, of strings that have as many.
const LONG: usize = 8;
/// It knows each string by as many of its first bytes as the last of these that it has.
const STARTS: [usize; 3] = [SHORTEST, 5, LONG];
/// The steps down the trie that a chunk may take for each of its bytes, before it is walked once instead.
const STEPS_PER_BYTE: usize = 2;

/// A set of strings of at least four bytes, which all mind letter case or all ignore it.
pub(crate) struct Strings {
    sieve: Sieve,
    /// The second filter, a Bloom filter of the strings' starts. Its length is a power of two.
    starts: Vec<u64>,
    trie: Trie,
}

impl Strings {
    pub(crate) fn new(literals: &[Literal], is_caseless: bool) -> Self {
        let sieve = Sieve::new(literals.iter().filter_map(|literal| literal.bytes.first_chunk().copied()));
        let starts = vec![0; (literals.len() / 2).next_power_of_two()];
        let mut this = Self { sieve, starts, trie: Trie::new(literals, is_caseless) };
        for Literal { bytes, .. } in literals {
            let (mut start, len) =
                ([0; LONG], STARTS.into_iter().rfind(|&len| len <= bytes.len()).unwrap_or(0));
            start[..len].copy_from_slice(&bytes[..len]);
            let (word, bits) = this.word_and_bits(u64::from_le_bytes(start), len);
            this.starts[word] |= bits;
        }
        this
    }

    #[inline(always)]
    fn word_and_bits(&self, start: u64, len: usize) -> (usize, u64) {
        let start = (start | 0x2020_2020_2020_2020) & u64::MAX >> (64 - 8 * len);
        let product = u128::from(start) * 0x9E37_79B9_7F4A_7C15;
        let hash = (product >> 64) as u64 ^ product as u64;
        ((hash >> 32) as usize & (self.starts.len() - 1), 1 << (hash & 63) | 1 << (hash >> 6 & 63))
    }

    /// Whether a string, or as much of one as there is room for, may start `text`.
    #[inline(always)]
    fn may_start(&self, text: &[u8]) -> bool {
        let Some(&start) = text.first_chunk::<LONG>() else { return true };
        let has = |len: usize| {
            let (word, bits) = self.word_and_bits(u64::from_le_bytes(start), len);
            self.starts[word] & bits == bits
        };
        STARTS.into_iter().fold(false, |found, len| found | has(len))
    }

    /// Reports each string that ends in `bytes`, with the offset after it, and returns the stream's next
    /// state. A stream starts at the root.
    pub(crate) fn scan(
        &self,
        state: State,
        (bytes, is_last): (&[u8], bool),
        places: &mut Places,
        mut report: impl FnMut(u32, usize),
    ) -> State {
        // Of the strings under way at the end, the one that began first is the state.
        let mut open = self.trie.finish(state, bytes, &mut report);
        let mut steps = STEPS_PER_BYTE * bytes.len() + 64;
        for (first, stretch) in (0..bytes.len()).step_by(Sieve::STRETCH).map(|first| (first, &bytes[first..]))
        {
            let (places, mut count) = (self.sieve.sift(stretch, places), 0);
            // Without a branch for each place, their loads overlap.
            for index in 0..places.len() {
                places[count] = places[index];
                count += usize::from(self.may_start(&stretch[places[index].into()..]));
            }
            for start in places[..count].iter().map(|&place| first + usize::from(place)) {
                let (node, end) = self.trie.descend(bytes, start, &mut report);
                if end == bytes.len() {
                    open = open.or(Some(node));
                }
                let Some(left) = steps.checked_sub(end - start) else {
                    let last = self.trie.walk(bytes, start + 1, &mut report);
                    return open.unwrap_or(last);
                };
                steps = left;
            }
        }
        // No whole string fits in what the sieve could not look at, so only the state needs it.
        let open = open.or(is_last.then_some(ROOT));
        open.unwrap_or_else(|| self.trie.walk(bytes, bytes.len().saturating_sub(SHORTEST - 1), &mut report))
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.starts[..]) + self.trie.bytes()
    }
}
