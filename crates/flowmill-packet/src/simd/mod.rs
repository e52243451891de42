//! Vector instructions behind safe functions, each with a portable form.

use std::ops::Range;

/// Starts loading all of `value`, given that it begins a cache line.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    for offset in (0..size_of::<T>()).step_by(64) {
        prefetch_address(std::ptr::from_ref(value).cast::<i8>().wrapping_add(offset));
    }
}

/// Starts loading the cache line `offset` bytes into `bytes`. An offset past the end is harmless.
#[inline(always)]
pub fn prefetch_at(bytes: &[u8], offset: usize) {
    prefetch_address(bytes.as_ptr().wrapping_add(offset).cast());
}

/// Starts loading a line for every 64 bytes of `range`, which may lie past the end of `bytes`.
#[inline(always)]
pub fn prefetch_range(bytes: &[u8], range: Range<usize>) {
    let mut at = range.start;
    while at < range.end {
        prefetch_at(bytes, at);
        at += 64;
    }
}

#[inline(always)]
fn prefetch_address(address: *const i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch cannot fault, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault, whatever the address, and changes no register.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// A mask with bit `i` set where `block[i]` equals `byte`.
#[inline(always)]
pub fn positions(block: &[u8; 16], byte: u8) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2, and the unaligned load reads exactly the block.
    unsafe {
        use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_set1_epi8};
        let equal = _mm_cmpeq_epi8(_mm_loadu_si128(block.as_ptr().cast()), _mm_set1_epi8(byte as i8));
        _mm_movemask_epi8(equal) as u32
    }
    #[cfg(not(target_arch = "x86_64"))]
    portable_positions(block, byte)
}

/// A mask with bit `i` set where `block[i]` equals `byte`, for up to four vectors.
#[inline(always)]
pub fn wide_positions<const N: usize>(block: &[u8; N], byte: u8) -> u64 {
    let vectors = block.as_chunks().0.iter().enumerate();
    vectors.fold(0, |mask, (index, vector)| mask | u64::from(positions(vector, byte)) << (16 * index))
}

/// The offsets of a byte, found 64 at a time. Over lines of text this beats a call of a search for each.
pub struct Finder<'a> {
    bytes: &'a [u8],
    byte: u8,
    /// The end of the block whose remaining offsets are in `mask`.
    end: usize,
    mask: u64,
}

impl<'a> Finder<'a> {
    /// Looks for `byte` in `bytes`.
    #[inline(always)]
    pub fn new(bytes: &'a [u8], byte: u8) -> Self {
        Self { bytes, byte, end: 0, mask: 0 }
    }

    /// The mask for the last `len` bytes, which are from 1 to 63.
    #[inline(never)]
    fn tail(bytes: &[u8], len: usize, byte: u8) -> u64 {
        let rest = &bytes[bytes.len() - len..];
        match (
            bytes.last_chunk::<64>(),
            rest.first_chunk::<32>().zip(rest.last_chunk::<32>()),
            rest.first_chunk().zip(rest.last_chunk()),
        ) {
            (Some(last), ..) => wide_positions(last, byte) >> (64 - len),
            (_, Some((first, last)), _) => {
                wide_positions(first, byte) | wide_positions(last, byte) << (len - 32)
            }
            (.., Some((first, last))) => {
                (positions(first, byte) | positions(last, byte) << (len - 16)).into()
            }
            _ => rest.iter().rev().fold(0, |mask, &other| mask << 1 | u64::from(other == byte)),
        }
    }
}

impl Iterator for Finder<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.mask == 0 {
            let rest = self.bytes.get(self.end..).filter(|rest| !rest.is_empty())?;
            self.mask = match rest.first_chunk::<64>() {
                Some(block) => wide_positions(block, self.byte),
                None => Self::tail(self.bytes, rest.len(), self.byte),
            };
            self.end += 64;
        }
        let found = self.end - 64 + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        Some(found)
    }
}

#[cfg(any(test, not(target_arch = "x86_64")))]
fn portable_positions(block: &[u8; 16], byte: u8) -> u32 {
    block.iter().enumerate().fold(0, |mask, (i, &b)| mask | u32::from(b == byte) << i)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_occurrence_is_found_at_every_length() {
        for (len, period) in (0..200).flat_map(|len| [1, 7, 90].map(|period| (len, period))) {
            let bytes: Vec<u8> = (0..len).map(|at| u8::from((len - at) % period == 1 % period)).collect();
            assert!(Finder::new(&bytes, 1).eq((0..len).filter(|&at| bytes[at] == 1)), "{len} {period}");
        }
    }

    #[test]
    fn both_forms_find_the_same_positions() {
        let block = *b"\xffa\x00aa......\xff...a";
        assert_eq!(positions(&block, b'a'), 0b1000_0000_0001_1010);
        for byte in 0..=255 {
            assert_eq!(positions(&block, byte), portable_positions(&block, byte));
        }
    }
}
