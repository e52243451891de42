//! Reading binary fields, and gathering pieces that a stream has cut.

use flowmill_core::Probe;

/// The bytes ran out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Short;

#[doc(hidden)]
impl From<Short> for Probe {
    fn from(_: Short) -> Self {
        Self::NeedMore
    }
}

/// The bytes that are left. Numbers are big-endian unless their method says otherwise.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Result<&'a [u8], Short> {
        self.0.split_off(..len).ok_or(Short)
    }

    /// A reader of what lies after the next `len` bytes.
    #[inline]
    pub(crate) fn at(mut self, len: usize) -> Self {
        self.0 = self.0.get(len..).unwrap_or_default();
        self
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Short> {
        let array;
        (array, self.0) = self.0.split_first_chunk().ok_or(Short)?;
        Ok(*array)
    }

    #[inline]
    pub(crate) fn u8(&mut self) -> Result<u8, Short> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u16(&mut self) -> Result<u16, Short> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Result<u32, Short> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u64(&mut self) -> Result<u64, Short> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u16_le(&mut self) -> Result<u16, Short> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub(crate) fn u32_le(&mut self) -> Result<u32, Short> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub(crate) fn u64_le(&mut self) -> Result<u64, Short> {
        self.array().map(u64::from_le_bytes)
    }

    /// The next `len` bytes, or all that there are.
    #[inline]
    pub(crate) fn up_to(&mut self, len: usize) -> &'a [u8] {
        split_up_to(&mut self.0, len)
    }

    /// A length in `width` bytes, up to four.
    #[inline]
    pub(crate) fn len(&mut self, width: usize) -> Result<usize, Short> {
        Ok(self.take(width)?.iter().fold(0, |len, &byte| len << 8 | usize::from(byte)))
    }

    /// The same, little-endian.
    #[inline]
    pub(crate) fn len_le(&mut self, width: usize) -> Result<usize, Short> {
        Ok(self.take(width)?.iter().rfold(0, |len, &byte| len << 8 | usize::from(byte)))
    }

    /// Bytes behind their length, which takes `width` bytes.
    #[inline]
    pub(crate) fn counted(&mut self, width: usize) -> Result<&'a [u8], Short> {
        let len = self.len(width)?;
        self.take(len)
    }

    /// The bytes before the next `end`, which is taken too.
    #[inline]
    pub(crate) fn until(&mut self, end: u8) -> Result<&'a [u8], Short> {
        let bytes = self.take(memchr::memchr(end, self.0).ok_or(Short)?)?;
        self.0 = &self.0[1..];
        Ok(bytes)
    }
}

/// A header of `N` bytes that may come in pieces.
#[derive(Clone, Copy)]
pub(crate) struct Partial<const N: usize> {
    bytes: [u8; N],
    len: u8,
}

impl<const N: usize> Default for Partial<N> {
    fn default() -> Self {
        Self { bytes: [0; N], len: 0 }
    }
}

impl<const N: usize> Partial<N> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Takes from `bytes`, and gives the header once it is whole.
    #[inline]
    pub(crate) fn fill(&mut self, bytes: &mut &[u8]) -> Option<[u8; N]> {
        if self.is_empty()
            && let Some((whole, rest)) = bytes.split_first_chunk()
        {
            *bytes = rest;
            return Some(*whole);
        }
        let piece = split_up_to(bytes, N - usize::from(self.len));
        self.bytes[self.len.into()..][..piece.len()].copy_from_slice(piece);
        self.len = (self.len + piece.len() as u8) % N as u8;
        (self.is_empty() && !piece.is_empty()).then_some(self.bytes)
    }

    /// Keeps all but the first byte of a `header` that was none, to try the next offset.
    pub(crate) fn slide(&mut self, mut header: [u8; N]) {
        header.rotate_left(1);
        *self = Self { bytes: header, len: N as u8 - 1 };
    }
}

/// Takes `most` bytes off the front, or all that there are.
#[inline]
pub(crate) fn split_up_to<'a>(bytes: &mut &'a [u8], most: usize) -> &'a [u8] {
    let front;
    (front, *bytes) = bytes.split_at(most.min(bytes.len()));
    front
}
