//! The transfer encodings (RFC 2045, 6), undone at any cut and as leniently as mail programs do.

use arrayvec::ArrayVec;

/// The most white space between the `=` of a soft line break and the line's end.
const MOST_PADDING: usize = 14;

#[derive(Default)]
pub(super) enum Decoder {
    #[default]
    Identity,
    /// The bits that make no whole byte yet, and their number.
    Base64 { bits: u32, count: u32 },
    /// After a gap, groups of four line up again only in the next line.
    Base64AfterGap,
    /// The bytes from an `=` on, until it is known what they are.
    QuotedPrintable(ArrayVec<u8, { MOST_PADDING + 2 }>),
}

fn base64_value(byte: u8) -> Option<u8> {
    match byte {
        b'A'..=b'Z' => Some(byte - b'A'),
        b'a'..=b'z' => Some(byte - b'a' + 26),
        b'0'..=b'9' => Some(byte - b'0' + 52),
        b'+' => Some(62),
        b'/' => Some(63),
        _ => None,
    }
}

/// The byte that two hexadecimal digits stand for.
pub(super) fn hex_byte(high: u8, low: u8) -> Option<u8> {
    Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
}

impl Decoder {
    pub(super) const BASE64: Self = Self::Base64 { bits: 0, count: 0 };

    pub(super) fn named(name: &[u8]) -> Self {
        match &name.trim_ascii().to_ascii_lowercase()[..] {
            [b'b', b'a', b's', b'e', b'6', b'4', ..] => Self::BASE64,
            name if name.starts_with(b"quoted-printable") => Self::QuotedPrintable(ArrayVec::new()),
            _ => Self::Identity,
        }
    }

    /// What `bytes` stand for, which may be put in `out`.
    pub(super) fn decode<'a>(&mut self, bytes: &'a [u8], out: &'a mut Vec<u8>) -> &'a [u8] {
        out.clear();
        match self {
            Self::Identity => return bytes,
            Self::Base64AfterGap => {
                if let Some(end) = memchr::memchr(b'\n', bytes) {
                    *self = Self::BASE64;
                    return self.decode(&bytes[end..], out);
                }
            }
            Self::Base64 { bits, count } => {
                for &byte in bytes {
                    if let Some(value) = base64_value(byte) {
                        *bits = *bits << 6 | u32::from(value);
                        *count += 6;
                    } else if byte == b'=' {
                        *count = 0;
                    }
                    if *count >= 8 {
                        *count -= 8;
                        out.push((*bits >> *count) as u8);
                    }
                }
            }
            Self::QuotedPrintable(escape) => bytes.iter().for_each(|&byte| unquote(escape, byte, out)),
        }
        out
    }

    /// What is left at the end. A last `=` is a soft line break, whose line ending belongs to the delimiter.
    pub(super) fn finish<'a>(&mut self, out: &'a mut Vec<u8>) -> &'a [u8] {
        out.clear();
        if let Self::QuotedPrintable(escape) = self
            && escape.trim_ascii_end().len() > 1
        {
            out.extend(escape.drain(..));
        }
        out
    }

    pub(super) fn gap(&mut self) {
        match self {
            Self::Base64 { .. } => *self = Self::Base64AfterGap,
            Self::QuotedPrintable(escape) => escape.clear(),
            _ => {}
        }
    }
}

/// Takes one byte of quoted-printable text. An `=` that starts no escape stands for itself.
fn unquote(escape: &mut ArrayVec<u8, { MOST_PADDING + 2 }>, byte: u8, out: &mut Vec<u8>) {
    let is_padded = escape.trim_ascii_end() == b"=";
    match (&escape[..], byte) {
        ([b'=', high], _) if let Some(value) = hex_byte(*high, byte) => {
            out.push(value);
            escape.clear();
        }
        (b"=", _) if byte.is_ascii_hexdigit() => escape.push(byte),
        (_, b'\n') if is_padded => escape.clear(),
        (_, b' ' | b'\t' | b'\r') if is_padded && !escape.is_full() => escape.push(byte),
        _ => {
            out.extend(escape.drain(..));
            if byte == b'=' { escape.push(byte) } else { out.push(byte) }
        }
    }
}
