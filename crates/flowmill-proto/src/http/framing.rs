//! Where a body ends (RFC 9112, 6.3 and 7.1).

use flowmill_core::{Direction, Parse};
use memchr::memchr;

use super::head::{Head, Known};
use super::{Http, HttpExchange};

/// The transfer codings in the IANA registry.
const CODINGS: [&str; 7] = ["chunked", "compress", "deflate", "gzip", "identity", "x-compress", "x-gzip"];

/// Counts what leaves the end of a body in doubt. Requests are smuggled past a proxy in these ways (RFC 9112, 11.2).
#[inline]
pub(super) fn count_faults(head: &Head, direction: Direction, cx: &mut Parse<'_, Http>) {
    if head.has_conflicting_lengths() {
        cx.count("http.conflicting_lengths");
    } else if head.known(Known::ContentLength).is_some() && head.content_length().is_none() {
        cx.count("http.bad_content_length");
    }
    if head.known(Known::TransferEncoding).is_some_and(|codings| !are_valid(codings, direction)) {
        cx.count("http.bad_transfer_encoding");
    }
}

/// Each coding must be known. `chunked` may only be the last, and in a request it must be (RFC 9112, 6.1).
fn are_valid(codings: &[u8], direction: Direction) -> bool {
    let mut codings = codings.rsplit(|&byte| byte == b',').map(<[u8]>::trim_ascii);
    let is_among =
        |names: &[&str], coding: &[u8]| names.iter().any(|name| coding.eq_ignore_ascii_case(name.as_bytes()));
    let last_names = if direction == Direction::ToServer { &CODINGS[..1] } else { &CODINGS };
    codings.next().is_some_and(|last| is_among(last_names, last))
        && codings.all(|coding| is_among(&CODINGS[1..], coding))
}

/// A position in a body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Framing {
    /// This many bytes are left.
    Length(u64),
    ToClose,
    /// In a chunk's size, with its value once there is a digit.
    Size(Option<u64>),
    /// Between a chunk's size and the end of that line.
    Extension(u64),
    /// This many bytes of a chunk are left.
    Chunk(u64),
    Trailers {
        line_has_text: bool,
    },
}

/// What a step through a body has found.
pub(super) enum Piece<'a> {
    Data(&'a [u8]),
    Trailers(&'a [u8]),
    /// Only framing.
    Nothing,
    Malformed,
}

impl Framing {
    pub(super) const DONE: Self = Self::Length(0);

    /// The framing that a head's headers give, where the method and status allow a body.
    #[inline]
    pub(super) fn of(head: &Head, direction: Direction) -> Self {
        let last_coding = head
            .known(Known::TransferEncoding)
            .and_then(|codings| codings.rsplit(|&byte| byte == b',').next());
        match (last_coding, head.content_length()) {
            (Some(coding), _) if coding.trim_ascii().eq_ignore_ascii_case(b"chunked") => Self::Size(None),
            (_, Some(len)) => Self::Length(len),
            _ if direction == Direction::ToServer => Self::DONE,
            _ => Self::ToClose,
        }
    }

    /// Whether a body may follow the head that goes in `direction`.
    pub(super) fn has_body(exchange: &HttpExchange, direction: Direction) -> bool {
        let is_ruled_out = direction == Direction::ToClient
            && (exchange.method() == "HEAD" || matches!(exchange.status(), Some(204 | 304)));
        !is_ruled_out && exchange.head(direction).is_some_and(|head| Self::of(head, direction) != Self::DONE)
    }

    /// Takes at least one of `bytes`, unless they are malformed.
    #[inline(always)]
    pub(super) fn step<'a>(&mut self, bytes: &mut &'a [u8]) -> Piece<'a> {
        match *self {
            Self::Length(_) | Self::ToClose | Self::Chunk(_) => {
                let len = self.skip(bytes.len() as u64) as usize;
                return Piece::Data(bytes.split_off(..len).unwrap_or_default());
            }
            Self::Size(mut size) => loop {
                let Some(&byte) = bytes.first() else {
                    *self = Self::Size(size);
                    break;
                };
                match (char::from(byte).to_digit(16), size) {
                    (Some(digit), None | Some(..0x1000_0000_0000_0000)) => {
                        size = Some(size.unwrap_or(0) << 4 | u64::from(digit))
                    }
                    // The line ending after the last chunk's data.
                    (None, None) if byte.is_ascii_whitespace() => {}
                    (None, Some(size)) if byte == b';' || byte.is_ascii_whitespace() => {
                        *self = Self::Extension(size);
                        break;
                    }
                    _ => return Piece::Malformed,
                }
                *bytes = &bytes[1..];
            },
            Self::Extension(size) => {
                let end = if bytes.starts_with(b"\r\n") { Some(1) } else { memchr(b'\n', bytes) };
                *bytes = end.map_or(&[], |end| &bytes[end + 1..]);
                if end.is_some() {
                    *self =
                        if size == 0 { Self::Trailers { line_has_text: false } } else { Self::Chunk(size) };
                }
            }
            Self::Trailers { line_has_text } => {
                let end = memchr(b'\n', bytes);
                let text = bytes.split_off(..end.map_or(bytes.len(), |end| end + 1)).unwrap_or_default();
                let line_has_text = line_has_text || !text.trim_ascii().is_empty();
                *self = match end {
                    Some(_) if !line_has_text => Self::DONE,
                    Some(_) => Self::Trailers { line_has_text: false },
                    None => Self::Trailers { line_has_text },
                };
                if line_has_text {
                    return Piece::Trailers(text);
                }
            }
        }
        Piece::Nothing
    }

    /// How many of the next bytes are known to be data.
    #[inline]
    pub(super) fn data_ahead(self) -> u64 {
        match self {
            Self::Length(left) | Self::Chunk(left) => left,
            Self::ToClose => u64::MAX,
            _ => 0,
        }
    }

    /// Goes back over `len` bytes of data that were skipped.
    #[inline]
    pub(super) fn unskip(&mut self, len: u64) {
        if let Self::Length(left) | Self::Chunk(left) = self {
            *left += len;
        }
    }

    /// Passes over up to `len` bytes that are known to be data, and returns how many there were.
    #[inline(always)]
    pub(super) fn skip(&mut self, len: u64) -> u64 {
        match *self {
            Self::ToClose => len,
            Self::Length(left) => {
                *self = Self::Length(left.saturating_sub(len));
                left.min(len)
            }
            Self::Chunk(left) => {
                *self = if left > len { Self::Chunk(left - len) } else { Self::Size(None) };
                left.min(len)
            }
            _ => 0,
        }
    }
}
