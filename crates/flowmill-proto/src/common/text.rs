//! Small pieces that protocols share for reading and writing text.

/// A place in a message's buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    #[inline(always)]
    pub(crate) fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    #[inline(always)]
    pub(crate) fn of(self, buffer: &[u8]) -> &[u8] {
        buffer.get(self.start as usize..self.end as usize).unwrap_or_default()
    }
}

/// The value of a run of decimal digits, if that is all that `digits` is and it fits.
#[inline]
pub(crate) fn decimal(digits: &[u8]) -> Option<u64> {
    let add =
        |value: u64, digit: &u8| value.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into());
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}

/// `text` without `prefix`, whatever the letter case.
#[inline(always)]
pub(crate) fn strip_caseless<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    // For a constant prefix this folds to a few wide comparisons.
    let difference = |(a, b): (&u8, &u8)| (a ^ b) & if b.is_ascii_alphabetic() { !0x20 } else { 0xFF };
    (start.iter().zip(prefix).map(difference).fold(0, |all, one| all | one) == 0).then_some(rest)
}

/// Four hexadecimal digits in lower case.
#[inline]
pub(crate) fn hex16(value: u16) -> [u8; 4] {
    [12, 8, 4, 0].map(|shift| b"0123456789abcdef"[usize::from(value >> shift & 15)])
}

/// UTF-16 text in the byte order of Windows as UTF-8, up to any terminator.
pub(crate) fn from_utf16(bytes: &[u8]) -> Vec<u8> {
    let units =
        bytes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair)).take_while(|&unit| unit != 0);
    String::from_utf16_lossy(&units.collect::<Vec<u16>>()).into_bytes()
}

/// `text` up to any terminator.
pub(crate) fn before_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

/// `text`, unless it is empty.
pub(crate) fn unless_empty(text: &[u8]) -> Option<&[u8]> {
    Some(text).filter(|text| !text.is_empty())
}

/// Sixteen bytes in the form of a UUID.
pub(crate) fn uuid(bytes: [u8; 16]) -> String {
    [&bytes[..4], &bytes[4..6], &bytes[6..8], &bytes[8..10], &bytes[10..]].map(const_hex::encode).join("-")
}

/// Writes bytes as MAC addresses and fingerprints are written, such as `00:1b:ff`.
pub(crate) fn hex_with_colons(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(3 * bytes.len());
    for &byte in bytes {
        text.push_str(const_hex::Buffer::<1>::new().format(&[byte]));
        text.push(':');
    }
    text.pop();
    text
}
