//! The sieve on vectors. All instruction sets have one body, over the few operations that each names its own way.

use super::{AT_ONCE, Marks, Places, Sieve};

/// The tests of a vector's places read this far beyond them, at most.
pub(super) const SLACK: usize = 8;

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
        use $crate::strings::sieve::vector::{SLACK, list};
        use $crate::strings::sieve::{
            BITS, FOLD, GRAM, GramFilter, MULTIPLIER, Marks, Nibbles, Sieve, Sifted,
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
            let Sifted { places: [long, short], marks, indices } = room;
            let mut counts = [0; 2];
            let bytes = &bytes[..len.next_multiple_of(BYTES) + SLACK];
            if let Some(filter) = &sieve.filter {
                match sieve.stride {
                    1 => sift_long::<1>(filter, bytes, indices, marks),
                    2 => sift_long::<2>(filter, bytes, indices, marks),
                    _ => sift_long::<4>(filter, bytes, indices, marks),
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

        #[inline(always)]
        fn blocks(bytes: &[u8]) -> impl Iterator<Item = &Block> {
            let count = bytes.len().saturating_sub(SLACK) / BYTES;
            // SAFETY: the last block ends at `count * BYTES + SLACK`, which is within the bytes.
            (0..count).map(move |index| unsafe { &*bytes.as_ptr().add(index * BYTES).cast::<Block>() })
        }

        /// One load has a gram for every fourth place, so a block takes a load for each phase of the stride.
        /// With one phase there is a mark for each gram, and otherwise for each place.
        ///
        /// A vector's gather is microcode on many processors. So the indices go through memory, from where plain
        /// loads take them one by one.
        #[inline]
        #[target_feature(enable = $features)]
        fn sift_long<const STRIDE: usize>(
            filter: &GramFilter,
            bytes: &[u8],
            indices: &mut [u32; Sieve::STRETCH / GRAM],
            marks: &mut Marks,
        ) {
            let phases = GRAM / STRIDE;
            let width = if phases == 1 { LANES / 8 } else { BYTES / 8 };
            let splat = |value: u32| splat(value as i32);
            let grams = |block: &Block, phase: usize| load(&block[phase * STRIDE + STRIDE - 1..]);
            let rows = indices.as_chunks_mut::<LANES>().0;
            let hash = |block: &Block, row: &mut [[u32; LANES]]| {
                for (phase, lanes) in row.iter_mut().enumerate() {
                    let hashes = multiply(or(grams(block, phase), splat(FOLD)), splat(MULTIPLIER));
                    store(shift_right(hashes, splat(filter.shift)), lanes);
                }
            };
            // With several phases it pays to hash a few blocks ahead, so that both kinds of work overlap.
            let lead = if phases == 1 { Sieve::STRETCH / BYTES } else { 4 };
            let mut ahead = blocks(bytes);
            let rows = &mut rows[..lead * phases];
            rows.chunks_exact_mut(phases).zip(&mut ahead).for_each(|(row, block)| hash(block, row));
            let bits = table(&BITS);
            let marks = marks.as_flattened_mut().chunks_exact_mut(width);
            for (index, (block, marks)) in blocks(bytes).zip(marks).enumerate() {
                let row = &mut rows[index % lead * phases..][..phases];
                let mut tops = splat(0);
                for (phase, lanes) in row.iter().enumerate() {
                    // SAFETY: `hash` has made each of these indices by the filter's shift.
                    let words = lanes.map(|index| unsafe { *filter.words.get_unchecked(index as usize) });
                    let wanted = shuffle(bits, and(grams(block, phase), splat(0x0F0F_0F0F)));
                    let passed = equal(and(load(&words), wanted), wanted);
                    tops = if phases == 1 {
                        passed
                    } else {
                        or(tops, and(passed, splat(0xFF << (8 * phase * STRIDE))))
                    };
                }
                if phases > 1
                    && let Some(later) = ahead.next()
                {
                    hash(later, row);
                }
                let passed = if phases == 1 { top_bits_of_lanes(tops) } else { top_bits(tops) };
                marks.copy_from_slice(&passed.to_le_bytes()[..width]);
            }
        }

        #[inline]
        #[target_feature(enable = $features)]
        fn sift_short(nibbles: &Nibbles, bytes: &[u8], marks: &mut Marks) {
            let (mut tables, half) = ([[splat(0); 2]; GRAM], splat(0x0F0F_0F0F));
            for (tables, [low, high]) in tables.iter_mut().zip(nibbles) {
                *tables = [table(low), table(high)];
            }
            for (block, marks) in blocks(bytes).zip(marks.as_flattened_mut().chunks_exact_mut(BYTES / 8)) {
                let mut buckets = splat(-1);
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
