//! Finding the places where any of many strings may start, whatever their letter case.
//!
//! Long strings are in a split-block Bloom filter of four-byte grams, which stays in the first-level cache. A hash of
//! the gram chooses a word, and each of its bytes chooses a bit in one byte of that word. So a test costs one load and
//! one byte shuffle. If all strings have five bytes or seven, each puts in two grams or four, and only every second
//! or fourth place is tested.
//!
//! A few short strings would spoil that, so they are in tables of half bytes instead, as in Teddy. A byte
//! shuffle looks a whole vector up in those, and gives each place a bit for each of eight buckets.

#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod neon;
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little")))]
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

/// The most words in the filter.
const MOST_WORDS: usize = 1 << 13;
/// Setting this bit in each byte joins the letter cases, and some other pairs too.
const FOLD: u32 = 0x2020_2020;
const MULTIPLIER: u32 = 0x9E37_79B1;
/// By the low half of a gram's byte, its bit. Halves that share one are seldom both common in text.
const BITS: [u8; 16] = [1, 2, 4, 8, 16, 32, 64, 128, 4, 64, 32, 2, 128, 1, 16, 8];
/// The bytes that a test reads, of a gram or of a short string.
const GRAM: usize = 4;

/// The instructions that a sieve uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path(Instructions);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Instructions {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
    Neon,
}

impl Path {
    /// The number of paths on the best processors of this architecture.
    #[cfg(test)]
    pub const MOST: usize =
        if cfg!(target_arch = "x86_64") { 3 } else { 1 + cfg!(target_arch = "aarch64") as usize };

    /// Those that this processor has, the fastest last.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let has_bit_counts = is_x86_feature_detected!("popcnt") && is_x86_feature_detected!("bmi1");
        let paths = [
            (Instructions::Portable, true),
            #[cfg(target_arch = "x86_64")]
            (Instructions::Avx2, has_bit_counts && is_x86_feature_detected!("avx2")),
            #[cfg(target_arch = "x86_64")]
            (
                Instructions::Avx512,
                has_bit_counts && is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw"),
            ),
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            (Instructions::Neon, std::arch::is_aarch64_feature_detected!("neon")),
        ];
        paths.into_iter().filter(|path| path.1).map(|path| Self(path.0))
    }

    /// The fastest that this processor has.
    pub fn best() -> Self {
        Self::available().last().unwrap_or(Self(Instructions::Portable))
    }
}

/// For each of a string's first bytes, by its low half and by its high half, the buckets that allow it.
type Nibbles = [[[u8; 16]; 2]; GRAM];

struct GramFilter {
    /// There is one for each hash that has been shifted right by `shift`.
    words: Box<[u32]>,
    shift: u32,
}

impl GramFilter {
    fn new(grams: &[[u8; GRAM]]) -> Self {
        let len = grams.len().next_power_of_two().clamp(16, MOST_WORDS);
        let mut filter = Self { words: vec![0; len].into(), shift: u32::BITS - len.ilog2() };
        for &gram in grams {
            let (word, bits) = filter.word_and_bits(gram);
            filter.words[word] |= bits;
        }
        filter
    }

    #[inline(always)]
    fn word_and_bits(&self, gram: [u8; GRAM]) -> (usize, u32) {
        let hash = (u32::from_le_bytes(gram) | FOLD).wrapping_mul(MULTIPLIER);
        ((hash >> self.shift) as usize, u32::from_le_bytes(gram.map(|byte| BITS[usize::from(byte & 15)])))
    }
}

/// A set of strings that may seem to hold others too.
pub struct Sieve {
    path: Path,
    stride: usize,
    filter: Option<GramFilter>,
    nibbles: Option<Nibbles>,
}

/// A bit for each place in a stretch, the first lowest.
type Marks = [[u8; 8]; Sieve::STRETCH / 64];
/// Room for the places in a stretch, and for a few that are written beyond them.
type Places = [u16; Sieve::STRETCH + AT_ONCE];
/// So many places of a word are listed whether it has them or not, which spares a branch.
const AT_ONCE: usize = 3;
/// Room for sifting a stretch.
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code))]
#[repr(C, align(64))]
pub struct Sifted {
    /// The word of the filter for each gram that has been hashed and not yet looked up.
    indices: [u32; Sieve::STRETCH / GRAM],
    marks: Marks,
    places: [Places; 2],
}

impl Default for Sifted {
    fn default() -> Self {
        Self { marks: [[0; 8]; _], places: [[0; _]; 2], indices: [0; _] }
    }
}

/// The buckets of the short strings, each of which is kept as unlikely to pass text as can be.
fn nibbles(strings: &[&[u8]]) -> Nibbles {
    /// For each byte and each of its halves, the values that a bucket allows.
    type Bucket = [[u16; 2]; GRAM];
    let with = |bucket: Bucket, string: &[u8]| -> Bucket {
        std::array::from_fn(|at| match (bucket[at], string.get(at)) {
            ([low, high], Some(byte)) => [
                low | 1 << (byte & 15),
                high | 1 << (byte.to_ascii_lowercase() >> 4) | 1 << (byte.to_ascii_uppercase() >> 4),
            ],
            _ => [u16::MAX; 2],
        })
    };
    // Small letters are the commonest bytes, and then the other printable ones and the smallest numbers.
    let weight =
        |high: u16| (high.count_ones() + (high & 0x0D).count_ones() + 4 * (high & 0xC0).count_ones()) as u64;
    let chance = |bucket: Bucket| {
        bucket.iter().map(|[low, high]| u64::from(low.count_ones()) * weight(*high)).product::<u64>()
    };
    let (mut buckets, mut strings) = ([Bucket::default(); 8], strings.to_vec());
    strings.sort_by_key(|string| string.len().min(GRAM));
    for string in strings {
        if let Some(bucket) =
            buckets.iter_mut().min_by_key(|bucket| chance(with(**bucket, string)) - chance(**bucket))
        {
            *bucket = with(*bucket, string);
        }
    }
    let allowing = |at: usize, half: usize, value: usize| {
        (0..8).fold(0, |bits, bucket| bits | ((buckets[bucket][at][half] >> value & 1) as u8) << bucket)
    };
    std::array::from_fn(|at| {
        std::array::from_fn(|half| std::array::from_fn(|value| allowing(at, half, value)))
    })
}

impl Sieve {
    /// The most places that one call looks at.
    pub const STRETCH: usize = 2048;
    /// The most short strings that are worth having in a sieve.
    pub const MOST_SHORT: usize = 96;
    /// The vector paths need this many bytes of any value after those that they test.
    pub const SLACK: usize = 72;

    /// The fewest bytes of a long string at a stride of 1, 2 or 4.
    pub const fn shortest(stride: usize) -> usize {
        GRAM + stride - 1
    }

    /// The set of `strings`. At a `stride` of 1, 2 or 4, those below [`shortest`](Self::shortest) are short.
    pub fn new<'a>(strings: impl Iterator<Item = &'a [u8]>, stride: usize, path: Path) -> Self {
        let (long, short): (Vec<&[u8]>, Vec<&[u8]>) =
            strings.partition(|string| string.len() >= Self::shortest(stride));
        let grams: Vec<[u8; GRAM]> =
            long.iter().flat_map(|string| string.array_windows().take(stride)).copied().collect();
        let filter = (!grams.is_empty()).then(|| GramFilter::new(&grams));
        Self { path, stride, filter, nibbles: (!short.is_empty()).then(|| nibbles(&short)) }
    }

    /// The places below `len` and [`STRETCH`](Self::STRETCH) where a long string may start in `bytes`, and those
    /// where a short one may. A long one's place also stands for the others of its stride.
    #[inline]
    pub fn sift<'a>(&self, bytes: &[u8], len: usize, scratch: &'a mut Sifted) -> [&'a mut [u16]; 2] {
        let len = len.min(Self::STRETCH);
        let counts = match self.path.0 {
            _ if bytes.len() < len + Self::SLACK => self.sift_portably(bytes, len, &mut scratch.places),
            Instructions::Portable => self.sift_portably(bytes, len, &mut scratch.places),
            // SAFETY: there is such a path only where the processor has these instructions.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => unsafe { x86::avx2::sift(self, bytes, len, scratch) },
            // SAFETY: the same.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => unsafe { x86::avx512::sift(self, bytes, len, scratch) },
            // SAFETY: the same.
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            Instructions::Neon => unsafe { neon::sift(self, bytes, len, scratch) },
        };
        let [long, short] = &mut scratch.places;
        [&mut long[..counts[0]], &mut short[..counts[1]]]
    }

    fn sift_portably(&self, bytes: &[u8], len: usize, [long, short]: &mut [Places; 2]) -> [usize; 2] {
        let mut counts = [0; 2];
        let gram = |at: usize| match bytes.get(at..).and_then(<[u8]>::first_chunk) {
            Some(&gram) => gram,
            None => std::array::from_fn(|index| bytes.get(at + index).copied().unwrap_or(0)),
        };
        if let Some(filter) = &self.filter {
            // The last of some places lies within the first grams of a string that starts at any of them.
            for at in (0..len).step_by(self.stride) {
                let (word, bits) = filter.word_and_bits(gram(at + self.stride - 1));
                long[counts[0]] = at as u16;
                counts[0] += usize::from(filter.words[word] & bits == bits);
            }
        }
        if let Some(nibbles) = &self.nibbles {
            for at in 0..len {
                let allowed = nibbles
                    .iter()
                    .zip(gram(at))
                    .map(|([low, high], byte)| low[usize::from(byte & 15)] & high[usize::from(byte >> 4)]);
                short[counts[1]] = at as u16;
                counts[1] += usize::from(allowed.fold(u8::MAX, |all, buckets| all & buckets) != 0);
            }
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_marks_the_same_places_and_misses_none() {
        let text: Vec<u8> = (0..2200u32)
            .map(|at| b"abAB\0\xff-7"[(at.wrapping_mul(at).wrapping_mul(MULTIPLIER) >> 20) as usize % 8])
            .collect();
        let lower = text.to_ascii_lowercase();
        let lens: Vec<usize> =
            if cfg!(miri) { vec![0, 3, 64, 70, 71, 200, 700] } else { (0..140).chain(2040..2060).collect() };
        for (stride, step) in [(1, 7), (1, 300), (2, 50), (4, 11), (4, 170)] {
            let spans =
                (0..2100).step_by(step).enumerate().map(|(index, start)| start..start + 2 + index % 9);
            let sieve = |path: Path| Sieve::new(spans.clone().map(|span| &lower[span]), stride, path);
            let sieves: Vec<Sieve> = Path::available().map(sieve).collect();
            for &len in &lens {
                let mut scratch = Sifted::default();
                let places: Vec<[Vec<u16>; 2]> = sieves
                    .iter()
                    .map(|sieve| sieve.sift(&text, len, &mut scratch).map(|places| places.to_vec()))
                    .collect();
                assert!(places.iter().all(|other| *other == places[0]), "{stride} {step} {len}");
                for span in spans.clone().filter(|span| span.end <= len && span.start < Sieve::STRETCH) {
                    let (kind, place) = if span.len() < Sieve::shortest(stride) {
                        (1, span.start)
                    } else {
                        (0, span.start / stride * stride)
                    };
                    assert!(places[0][kind].contains(&(place as u16)));
                }
            }
        }
    }
}
