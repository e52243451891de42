//! The sieve on AVX2 and on AVX-512. Both have one body, over the few operations that each names its own way.

use super::{AT_ONCE, INDEX_BITS, Marks, Places, ROUND, Sieve, WORDS};

/// The tests of a vector's places read this far beyond them, at most.
const SLACK: usize = 8;

/// A vector's gather is microcode on many processors, and plain loads are faster. Out of line, the
/// compiler leaves them so.
#[inline(never)]
fn look_up(table: &[u32; WORDS], hashes: &[u32], words: &mut [u32; ROUND]) {
    for (words, hashes) in words.as_chunks_mut::<8>().0.iter_mut().zip(hashes.as_chunks::<8>().0) {
        for (word, hash) in words.iter_mut().zip(hashes) {
            *word = table[(hash >> (32 - INDEX_BITS)) as usize];
        }
    }
}

/// Lists the marked places below `len`, and returns their number.
#[inline(always)]
fn list(marks: &Marks, len: usize, places: &mut Places) -> usize {
    let mut count = 0;
    for (first, &word) in (0..len).step_by(64).zip(marks) {
        let mut rest = u64::from_le_bytes(word) & u64::MAX >> (first + 64).saturating_sub(len);
        let end = count + rest.count_ones() as usize;
        loop {
            for place in &mut places[count.min(Sieve::STRETCH)..][..AT_ONCE] {
                (*place, rest) = (first as u16 + rest.trailing_zeros() as u16, rest & rest.wrapping_sub(1));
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
        use super::super::{FOLD, GRAM, MULTIPLIER, Marks, Nibbles, ROUND, SHIFTS, Sieve, Sifted, WORDS};
        use super::{SLACK, list, look_up};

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

        #[inline]
        #[target_feature(enable = $features)]
        fn table(bytes: &[u8; 16]) -> Vector {
            // SAFETY: the load reads exactly the array, and may be unaligned.
            broadcast(unsafe { _mm_loadu_si128(bytes.as_ptr().cast()) })
        }

        #[inline(always)]
        fn mark(marks: &mut Marks, at: usize, bits: u64) {
            marks.as_flattened_mut().as_chunks_mut::<{ BYTES / 8 }>().0
                [at / BYTES % (Sieve::STRETCH / BYTES)]
                .copy_from_slice(&bits.to_le_bytes()[..BYTES / 8]);
        }

        #[target_feature(enable = $features)]
        pub(in super::super) fn sift(
            sieve: &Sieve,
            bytes: &[u8],
            len: usize,
            room: &mut Sifted,
        ) -> [usize; 2] {
            let whole = len.min(bytes.len().saturating_sub(SLACK)) / BYTES * BYTES;
            let mut padded = [0; 2 * BYTES + SLACK];
            if whole < len {
                padded[..bytes.len() - whole].copy_from_slice(&bytes[whole..]);
            }
            // Each part's bytes, its first place, and the vectors that its places take.
            let parts = [(bytes, 0, whole / BYTES), (&padded[..], whole, (len - whole).div_ceil(BYTES))];
            let (Sifted { places, marks: [long, short], rounds }, mut counts) = (room, [0; 2]);
            if let Some(words) = &sieve.words {
                for part in parts {
                    match sieve.stride {
                        1 => sift_long::<1>(words, sieve.hash_mask, part, rounds, long),
                        2 => sift_long::<2>(words, sieve.hash_mask, part, rounds, long),
                        _ => sift_long::<4>(words, sieve.hash_mask, part, rounds, long),
                    }
                }
                counts[0] = list(long, len, &mut places[0]);
            }
            if let Some(nibbles) = &sieve.nibbles {
                parts.into_iter().for_each(|part| sift_short(nibbles, part, short));
                counts[1] = list(short, len, &mut places[1]);
            }
            counts
        }

        /// One load has a gram for every fourth place, so a block takes a load for each phase of the stride.
        #[inline]
        #[target_feature(enable = $features)]
        fn sift_long<const STRIDE: usize>(
            table: &[u32; WORDS],
            hash_mask: u32,
            (bytes, first, count): (&[u8], usize, usize),
            [hashes, words]: &mut [[u32; ROUND]; 2],
            marks: &mut Marks,
        ) {
            let phases = GRAM / STRIDE;
            let splat = |value: u32| splat(value as i32);
            let most = ROUND / LANES / phases;
            for done in (0..count).step_by(most) {
                let blocks = bytes[done * BYTES..].array_windows().step_by(BYTES);
                let len = (count - done).min(most) * phases * LANES;
                for (rows, block) in hashes[..len].chunks_exact_mut(phases * LANES).zip(blocks) {
                    let block: &Block = block;
                    for (phase, row) in rows.as_chunks_mut().0.iter_mut().enumerate() {
                        let grams = or(load(&block[phase * STRIDE + STRIDE - 1..]), splat(FOLD));
                        store(and(multiply(grams, splat(MULTIPLIER)), splat(hash_mask)), row);
                    }
                }
                look_up(table, &hashes[..len], words);
                let rows = hashes[..len].chunks_exact(phases * LANES).zip(words.chunks_exact(phases * LANES));
                for (block, (hashes, words)) in (done..).zip(rows) {
                    let mut tops = splat(0);
                    for phase in 0..phases {
                        let (hashes, words) = (load(&hashes[phase * LANES..]), load(&words[phase * LANES..]));
                        let bit = |shift: u32| {
                            shift_right(words, and(shift_right(hashes, splat(shift)), splat(31)))
                        };
                        let both = and(and(bit(SHIFTS[0]), bit(SHIFTS[1])), splat(1));
                        tops = or(tops, shift_left(both, splat((8 * phase * STRIDE + 7) as u32)));
                    }
                    mark(marks, first + block * BYTES, top_bits(tops));
                }
            }
        }

        #[inline]
        #[target_feature(enable = $features)]
        fn sift_short(nibbles: &Nibbles, (bytes, first, count): (&[u8], usize, usize), marks: &mut Marks) {
            let (tables, half) = (nibbles.map(|[low, high]| [table(&low), table(&high)]), splat(0x0F0F_0F0F));
            for (index, block) in (0..count).zip(bytes.array_windows().step_by(BYTES)) {
                let (block, mut buckets): (&Block, _) = (block, splat(-1));
                for (at, [low, high]) in tables.into_iter().enumerate() {
                    let text = load(&block[at..]);
                    let allowed = and(
                        shuffle(low, and(text, half)),
                        shuffle(high, and(shift_right(text, splat(4)), half)),
                    );
                    buckets = and(buckets, allowed);
                }
                mark(marks, first + index * BYTES, nonzero_bytes(buckets));
            }
        }
    };
}

pub(super) mod avx2 {
    use std::arch::x86_64::{
        __m256i as Vector, _mm_loadu_si128, _mm256_and_si256 as and,
        _mm256_broadcastsi128_si256 as broadcast, _mm256_cmpeq_epi8, _mm256_movemask_epi8,
        _mm256_mullo_epi32 as multiply, _mm256_or_si256 as or, _mm256_set1_epi32 as splat,
        _mm256_shuffle_epi8 as shuffle, _mm256_sllv_epi32 as shift_left, _mm256_srlv_epi32 as shift_right,
    };

    #[inline]
    #[target_feature(enable = "avx2")]
    fn top_bits(vector: Vector) -> u64 {
        (_mm256_movemask_epi8(vector) as u32).into()
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn nonzero_bytes(vector: Vector) -> u64 {
        top_bits(_mm256_cmpeq_epi8(vector, splat(0))) ^ u64::from(u32::MAX)
    }

    sieve!("avx2,popcnt,bmi1");
}

pub(super) mod avx512 {
    use std::arch::x86_64::{
        __m512i as Vector, _mm_loadu_si128, _mm512_and_si512 as and, _mm512_broadcast_i32x4 as broadcast,
        _mm512_movepi8_mask as top_bits, _mm512_mullo_epi32 as multiply, _mm512_or_si512 as or,
        _mm512_set1_epi32 as splat, _mm512_shuffle_epi8 as shuffle, _mm512_sllv_epi32 as shift_left,
        _mm512_srlv_epi32 as shift_right, _mm512_test_epi8_mask,
    };

    #[inline]
    #[target_feature(enable = "avx512f,avx512bw")]
    fn nonzero_bytes(vector: Vector) -> u64 {
        _mm512_test_epi8_mask(vector, vector)
    }

    sieve!("avx512f,avx512bw,popcnt,bmi1");
}
