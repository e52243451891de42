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

/// Where `byte` first occurs. Over a line of text this beats a library's search, which must be called.
#[inline(always)]
pub fn find(bytes: &[u8], byte: u8) -> Option<usize> {
    let (blocks, tail) = bytes.as_chunks::<32>();
    let in_block = |start: usize, mask: u64| (mask != 0).then(|| start + mask.trailing_zeros() as usize);
    let mut masks = blocks.iter().map(|block| wide_positions(block, byte)).enumerate();
    masks.find_map(|(index, mask)| in_block(index * 32, mask)).or_else(|| match bytes.last_chunk::<32>() {
        Some(last) => in_block(bytes.len() - 32, wide_positions(last, byte)),
        None => tail.iter().position(|&other| other == byte),
    })
}

#[cfg(any(test, not(target_arch = "x86_64")))]
fn portable_positions(block: &[u8; 16], byte: u8) -> u32 {
    block.iter().enumerate().fold(0, |mask, (i, &b)| mask | u32::from(b == byte) << i)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_occurrence_is_found_at_every_place_and_length() {
        for len in 0..100 {
            assert_eq!(find(&vec![0; len], 1), None);
            for first in 0..len {
                assert_eq!(find(&[vec![0; first], vec![1; len - first]].concat(), 1), Some(first));
            }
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
