//! Finding the places where any of many four-byte strings may start, whatever their letter case.
//!
//! It is a Bloom filter that stays in the first-level cache. Both bits of a string lie in one word, so a
//! place costs one load, and a vector does eight at a time.

const INDEX_BITS: u32 = 13;
const WORDS: usize = 1 << INDEX_BITS;
/// Setting this bit in each byte joins the letter cases, and some other pairs too.
const FOLD: u32 = 0x2020_2020;
const MULTIPLIER: u32 = 0x9E37_79B1;
/// Where in a hash the numbers of the two bits lie.
const SHIFTS: [u32; 2] = [27 - INDEX_BITS, 22 - INDEX_BITS];

/// The vectors that go through each step together.
#[cfg(target_arch = "x86_64")]
const ROUND: usize = 16;

/// A set of four-byte strings that may seem to hold others too.
pub struct Sieve(Box<[u32; WORDS]>);

/// Room for the places in one stretch, and for a vector's worth beyond them.
pub type Places = [u16; Sieve::STRETCH + 8];

#[inline(always)]
fn word_and_bits(gram: [u8; 4]) -> (usize, u32) {
    let hash = (u32::from_le_bytes(gram) | FOLD).wrapping_mul(MULTIPLIER);
    (
        (hash >> (32 - INDEX_BITS)) as usize,
        1u32.rotate_left(hash >> SHIFTS[0]) | 1u32.rotate_left(hash >> SHIFTS[1]),
    )
}

impl Sieve {
    /// The most places that one call looks at.
    pub const STRETCH: usize = 2048;

    /// The set of `grams`.
    pub fn new(grams: impl IntoIterator<Item = [u8; 4]>) -> Self {
        let mut words = Box::new([0; WORDS]);
        grams.into_iter().map(word_and_bits).for_each(|(word, bits)| words[word] |= bits);
        Self(words)
    }

    /// The offsets below [`STRETCH`](Self::STRETCH) at which four of `bytes` may be in the set, in order.
    #[inline]
    pub fn sift<'a>(&self, bytes: &[u8], places: &'a mut Places) -> &'a mut [u16] {
        let bytes = &bytes[..bytes.len().min(Self::STRETCH + 3)];
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
            // SAFETY: the processor has both features.
            let (done, count) = unsafe { self.sift_avx2(bytes, places) };
            return self.sift_portably(bytes, done, places, count);
        }
        self.sift_portably(bytes, 0, places, 0)
    }

    /// Goes on from the offset `start`, with `count` places found.
    #[inline]
    fn sift_portably<'a>(
        &self,
        bytes: &[u8],
        start: usize,
        places: &'a mut Places,
        mut count: usize,
    ) -> &'a mut [u16] {
        for (at, gram) in (start as u16..).zip(bytes[start..].array_windows()) {
            let (word, bits) = word_and_bits(*gram);
            places[count % Self::STRETCH] = at;
            count += usize::from(self.0[word] & bits == bits);
        }
        &mut places[..count]
    }

    /// Looks at eight offsets at a time while sixteen bytes are left. Returns the next offset and the count.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,popcnt")]
    fn sift_avx2(&self, bytes: &[u8], places: &mut Places) -> (usize, usize) {
        use std::arch::x86_64::*;

        /// For each mask, the numbers of its bits.
        static SET_BITS: [[u16; 8]; 256] = {
            let (mut table, mut mask) = ([[0; 8]; 256], 0usize);
            while mask < 256 {
                let (mut rest, mut index) = (mask, 0);
                while rest != 0 {
                    table[mask][index] = rest.trailing_zeros() as u16;
                    (rest, index) = (rest & (rest - 1), index + 1);
                }
                mask += 1;
            }
            table
        };
        let splat = |value: u32| _mm256_set1_epi32(value as i32);
        let windows = _mm256_add_epi32(
            splat(0x0302_0100),
            _mm256_mullo_epi32(splat(0x0101_0101), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)),
        );
        let load = |values: &[u32; 8]| {
            // SAFETY: the load reads exactly the eight values.
            unsafe { _mm256_loadu_si256(values.as_ptr().cast()) }
        };
        let (mut at, mut count, mut base) = (0, 0, _mm_setzero_si128());
        let (mut hashes, mut words) = ([[0u32; 8]; ROUND], [[0u32; 8]; ROUND]);
        while let rows @ 1.. = ((bytes.len() - at).saturating_sub(8) / 8).min(ROUND) {
            for (row, block) in hashes[..rows].iter_mut().zip(bytes[at..].array_windows::<16>().step_by(8)) {
                // SAFETY: the load reads exactly the block, and the store writes exactly the row.
                unsafe {
                    let block = _mm256_broadcastsi128_si256(_mm_loadu_si128(block.as_ptr().cast()));
                    let grams = _mm256_or_si256(_mm256_shuffle_epi8(block, windows), splat(FOLD));
                    _mm256_storeu_si256(
                        row.as_mut_ptr().cast(),
                        _mm256_mullo_epi32(grams, splat(MULTIPLIER)),
                    );
                }
            }
            self.look_up(&hashes[..rows], &mut words);
            for (hashes, words) in hashes[..rows].iter().map(load).zip(words.iter().map(load)) {
                let bit = |shift: u32| {
                    _mm256_srlv_epi32(
                        words,
                        _mm256_and_si256(_mm256_srlv_epi32(hashes, splat(shift)), splat(31)),
                    )
                };
                let both = _mm256_slli_epi32::<31>(_mm256_and_si256(bit(SHIFTS[0]), bit(SHIFTS[1])));
                let mask = _mm256_movemask_ps(_mm256_castsi256_ps(both)) as u8;
                let room = &mut places[count % Self::STRETCH..][..8];
                // SAFETY: the load reads a row of eight values, and the store writes the eight of `room`.
                unsafe {
                    let numbers = _mm_loadu_si128(SET_BITS[usize::from(mask)].as_ptr().cast());
                    _mm_storeu_si128(room.as_mut_ptr().cast(), _mm_add_epi16(numbers, base));
                }
                (count, base) = (count + mask.count_ones() as usize, _mm_add_epi16(base, _mm_set1_epi16(8)));
            }
            at += 8 * rows;
        }
        (at, count)
    }

    /// On Zen 3, where a vector's gather is microcode, plain loads are faster. Out of line, the compiler
    /// leaves them so.
    #[cfg(target_arch = "x86_64")]
    #[inline(never)]
    fn look_up(&self, hashes: &[[u32; 8]], words: &mut [[u32; 8]; ROUND]) {
        for (words, hashes) in words.iter_mut().zip(hashes) {
            for (word, hash) in words.iter_mut().zip(hashes) {
                *word = self.0[(hash >> (32 - INDEX_BITS)) as usize];
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_finds_the_same_places_and_misses_none() {
        let text: Vec<u8> = (0..3000u32)
            .map(|at| b"abAB\0\xff"[(at.wrapping_mul(at).wrapping_mul(MULTIPLIER) >> 20) as usize % 6])
            .collect();
        for step in [1, 7, 400] {
            let sieve = Sieve::new(text.to_ascii_lowercase().array_windows().step_by(step).copied());
            for len in (0..70).chain(2040..2060) {
                let (mut first, mut second) = ([0; _], [0; _]);
                let places = sieve.sift(&text[..len], &mut first);
                assert_eq!(
                    places,
                    sieve.sift_portably(&text[..len.min(Sieve::STRETCH + 3)], 0, &mut second, 0)
                );
                assert!(
                    (0..len.saturating_sub(3).min(Sieve::STRETCH))
                        .step_by(step)
                        .all(|at| places.contains(&(at as u16)))
                );
            }
        }
    }
}
