//! The sieve on vectors. All instruction sets have one body, over the few operations that each names its own way.

use super::{AT_ONCE, INDEX_BITS, Marks, Places, ROUND, Sieve, WORDS};

/// The tests of a vector's places read this far beyond them, at most.
pub(super) const SLACK: usize = 8;

/// A vector's gather is microcode on many processors, and plain loads are faster. Out of line, the
/// compiler leaves them so.
#[inline(never)]
pub(super) fn look_up(table: &[u32; WORDS], hashes: &[u32], words: &mut [u32; ROUND]) {
    for (words, hashes) in words.as_chunks_mut::<8>().0.iter_mut().zip(hashes.as_chunks::<8>().0) {
        for (word, hash) in words.iter_mut().zip(hashes) {
            *word = table[(hash >> (32 - INDEX_BITS)) as usize];
        }
    }
}

/// Lists the marks below `len`, times `SCALE`, and returns their number.
#[inline(always)]
pub(super) fn list<const SCALE: u16>(marks: &mut Marks, len: usize, places: &mut Places) -> usize {
    let mut count = 0;
    if let Some(last) = marks.get_mut(len / 64) {
        *last = (u64::from_le_bytes(*last) & ((1 << (len % 64)) - 1)).to_le_bytes();
    }
    for (index, &word) in marks[..len.div_ceil(64)].iter().enumerate() {
        let (first, mut rest) = (64 * index as u16, u64::from_le_bytes(word));
        let end = count + rest.count_ones() as usize;
        loop {
            for place in &mut places[count.min(Sieve::STRETCH)..][..AT_ONCE] {
                (*place, rest) =
                    ((first + rest.trailing_zeros() as u16) * SCALE, rest & rest.wrapping_sub(1));
            }
            count += AT_ONCE;
            if rest == 0 {
                break;
            }
        }
        count = end;
    }
    count
}

macro_rules! sieve {
    ($features:literal) => {
        use $crate::strings::sieve::vector::{SLACK, list, look_up};
        use $crate::strings::sieve::{
            FOLD, GRAM, MULTIPLIER, Marks, Nibbles, ROUND, SHIFTS, Sieve, Sifted, WORDS,
        };

        const BYTES: usize = size_of::<Vector>();
        const LANES: usize = BYTES / 4;
        /// The bytes that the tests of one vector's places read.
        type Block = [u8; BYTES + SLACK];

        #[inline]
        #[target_feature(enable = $features)]
        fn load<T: Into<u32>>(values: &[T]) -> Vector {
            assert!(size_of_val(values) >= BYTES);
            // SAFETY: the values are integers, there are enough of them, and the load may be unaligned.
            unsafe { values.as_ptr().cast::<Vector>().read_unaligned() }
        }

        #[inline]
        #[target_feature(enable = $features)]
        fn store(vector: Vector, out: &mut [u32; LANES]) {
            // SAFETY: the store writes exactly the array, and may be unaligned.
            unsafe { out.as_mut_ptr().cast::<Vector>().write_unaligned(vector) }
        }

        /// The sixteen bytes in each part of a vector.
        #[inline]
        #[target_feature(enable = $features)]
        fn table(bytes: &[u8; 16]) -> Vector {
            load([*bytes; BYTES / 16].as_flattened())
        }

        /// The bytes have slack after `len`.
        #[target_feature(enable = $features)]
        pub(in crate::strings::sieve) fn sift(
            sieve: &Sieve,
            bytes: &[u8],
            len: usize,
            room: &mut Sifted,
        ) -> [usize; 2] {
            let (Sifted { places: [long, short], marks, rounds }, mut counts) = (room, [0; 2]);
            let bytes = &bytes[..len.next_multiple_of(BYTES) + SLACK];
            if let Some(words) = &sieve.words {
                match sieve.stride {
                    1 => sift_long::<1>(words, sieve.hash_mask, bytes, rounds, marks),
                    2 => sift_long::<2>(words, sieve.hash_mask, bytes, rounds, marks),
                    _ => sift_long::<4>(words, sieve.hash_mask, bytes, rounds, marks),
                }
                counts[0] = if sieve.stride == 4 {
                    list::<4>(marks, len.div_ceil(4), long)
                } else {
                    list::<1>(marks, len, long)
                };
            }
            if let Some(nibbles) = &sieve.nibbles {
                sift_short(nibbles, bytes, marks);
                counts[1] = list::<1>(marks, len, short);
            }
            counts
        }

        /// The block whose first place is `at`.
        #[inline(always)]
        fn block(bytes: &[u8], at: usize) -> Option<&Block> {
            bytes.get(at..at + size_of::<Block>())?.try_into().ok()
        }

        /// One load has a gram for every fourth place, so a block takes a load for each phase of the stride.
        /// With one phase there is a mark for each gram, and otherwise for each place.
        #[inline]
        #[target_feature(enable = $features)]
        fn sift_long<const STRIDE: usize>(
            table: &[u32; WORDS],
            hash_mask: u32,
            bytes: &[u8],
            [hashes, words]: &mut [[u32; ROUND]; 2],
            marks: &mut Marks,
        ) {
            let (phases, splat) = (GRAM / STRIDE, |value: u32| splat(value as i32));
            let (row_len, width) = (phases * LANES, if phases == 1 { LANES / 8 } else { BYTES / 8 });
            let (mut marks, mut at) = (marks.as_flattened_mut().chunks_exact_mut(width), 0);
            while at + SLACK < bytes.len() {
                let mut len = 0;
                for row in hashes.chunks_exact_mut(row_len) {
                    let Some(block) = block(bytes, at) else { break };
                    for (phase, lanes) in row.as_chunks_mut().0.iter_mut().enumerate() {
                        let grams = or(load(&block[phase * STRIDE + STRIDE - 1..]), splat(FOLD));
                        store(and(multiply(grams, splat(MULTIPLIER)), splat(hash_mask)), lanes);
                    }
                    (at, len) = (at + BYTES, len + row_len);
                }
                look_up(table, &hashes[..len], words);
                for ((hashes, words), marks) in
                    hashes[..len].chunks_exact(row_len).zip(words.chunks_exact(row_len)).zip(&mut marks)
                {
                    let mut tops = splat(0);
                    for phase in 0..phases {
                        let (hashes, words) = (load(&hashes[phase * LANES..]), load(&words[phase * LANES..]));
                        let bit = |shift: u32| {
                            shift_right(words, and(shift_right(hashes, splat(shift)), splat(31)))
                        };
                        let both = shift_left(and(bit(SHIFTS[0]), bit(SHIFTS[1])), splat(31));
                        tops = if phases == 1 {
                            both
                        } else {
                            or(tops, shift_right(both, splat((24 - 8 * phase * STRIDE) as u32)))
                        };
                    }
                    let bits = if phases == 1 { top_bits_of_lanes(tops) } else { top_bits(tops) };
                    marks.copy_from_slice(&bits.to_le_bytes()[..width]);
                }
            }
        }

        #[inline]
        #[target_feature(enable = $features)]
        fn sift_short(nibbles: &Nibbles, bytes: &[u8], marks: &mut Marks) {
            let (mut tables, half) = ([[splat(0); 2]; GRAM], splat(0x0F0F_0F0F));
            for (tables, [low, high]) in tables.iter_mut().zip(nibbles) {
                *tables = [table(low), table(high)];
            }
            for (index, marks) in marks.as_flattened_mut().chunks_exact_mut(BYTES / 8).enumerate() {
                let (Some(block), mut buckets) = (block(bytes, index * BYTES), splat(-1)) else { break };
                for (at, [low, high]) in tables.into_iter().enumerate() {
                    let text = load(&block[at..]);
                    let allowed = and(
                        shuffle(low, and(text, half)),
                        shuffle(high, and(shift_right(text, splat(4)), half)),
                    );
                    buckets = and(buckets, allowed);
                }
                marks.copy_from_slice(&nonzero_bytes(buckets).to_le_bytes()[..BYTES / 8]);
            }
        }
    };
}

pub(super) use sieve;
