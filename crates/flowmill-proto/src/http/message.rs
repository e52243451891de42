//! A request and its response, as subscribers get them.

use std::fmt;

use flowmill_core::Direction;
use memchr::{memchr, memchr3};

use super::files::ContentRange;
use super::frames::Frames;
use super::head::{Head, Headers, Known};
use crate::common::text::{decimal, strip_caseless};

/// An HTTP/1 or HTTP/2 request and its final response. Where only one was seen, the other is absent.
///
/// Text is given as the bytes that were sent, which need not be UTF-8; `escape_ascii` makes it safe to print.
#[derive(Clone, Default)]
pub struct HttpExchange {
    pub(super) heads: [Option<Box<Head>>; 2],
    pub(super) body_lens: [u64; 2],
    /// For each direction, whether the message lost bytes or was cut short.
    pub(super) is_damaged: [bool; 2],
    /// For each direction, whether decompression stopped before the body's end.
    pub(super) is_undecoded: [bool; 2],
    /// Whether the response ended while the request was still being sent.
    pub(super) is_answered: bool,
    pub(super) transaction: u32,
    pub(super) stream: Option<Box<Http2Stream>>,
}

/// What only an exchange of HTTP/2 has.
#[derive(Clone, Default)]
pub(super) struct Http2Stream {
    pub id: u32,
    /// By direction, the pseudo-headers as they were sent. Each is a line of its name, a space and its value.
    pub pseudo_headers: [Vec<u8>; 2],
    /// By direction, if rules ask about them.
    pub frames: Option<Box<[Frames; 2]>>,
}

/// One side of an [`HttpExchange`].
#[derive(Clone, Copy)]
pub struct HttpHalf<'a> {
    head: &'a Head,
    direction: Direction,
    body_len: u64,
    is_partial: bool,
}

impl<'a> HttpHalf<'a> {
    /// Such as `HTTP/1.1`. It is empty for an HTTP/0.9 request.
    pub fn version(self) -> &'a [u8] {
        self.head.part(if self.direction == Direction::ToServer { 2 } else { 0 })
    }

    /// The value of the first header with this name, whatever its letter case.
    pub fn header(self, name: &str) -> Option<&'a [u8]> {
        self.headers().get(name)
    }

    /// All headers.
    pub fn headers(self) -> Headers<'a> {
        self.head.headers()
    }

    /// The fields after a chunked body.
    pub fn trailers(self) -> Headers<'a> {
        self.head.trailers()
    }

    /// The start line and the headers as they were sent. Those of HTTP/2 are given in the form of HTTP/1,
    /// with `:authority` as `host`.
    pub fn raw_head(self) -> &'a [u8] {
        self.head.raw()
    }

    /// The length of the body once it has ended, without chunk framing and before decompression.
    pub fn body_len(self) -> u64 {
        self.body_len
    }

    /// Whether the message is not whole: bytes were lost, it was cut short, or its body was read and could
    /// not be decompressed.
    pub fn is_partial(self) -> bool {
        self.is_partial
    }
}

impl HttpExchange {
    #[inline]
    pub(super) fn head(&self, direction: Direction) -> Option<&Head> {
        self.heads[direction].as_deref()
    }

    fn half(&self, direction: Direction) -> Option<HttpHalf<'_>> {
        Some(HttpHalf {
            head: self.head(direction)?,
            direction,
            body_len: self.body_lens[direction],
            is_partial: self.is_partial(direction),
        })
    }

    pub(super) fn is_partial(&self, direction: Direction) -> bool {
        self.is_damaged[direction] || self.is_undecoded[direction]
    }

    fn known(&self, direction: Direction, known: Known) -> Option<&[u8]> {
        self.head(direction)?.known(known)
    }

    /// The request.
    pub fn request(&self) -> Option<HttpHalf<'_>> {
        self.half(Direction::ToServer)
    }

    /// The final response. Interim ones, such as 100 Continue, are passed over.
    pub fn response(&self) -> Option<HttpHalf<'_>> {
        self.half(Direction::ToClient)
    }

    /// The request's method, or nothing without a request.
    #[inline]
    pub fn method(&self) -> &str {
        self.head(Direction::ToServer).and_then(|head| str::from_utf8(head.part(0)).ok()).unwrap_or_default()
    }

    /// The request's target as it was sent, or nothing without a request.
    pub fn uri(&self) -> &[u8] {
        self.head(Direction::ToServer).map_or(&[], |head| head.part(1))
    }

    /// The server's name without a port: that in the target if it has one, or else the `Host` header's.
    pub fn host(&self) -> Option<&[u8]> {
        self.authority().map(|(host, _)| host)
    }

    /// The response's status code. Letters, as in `2XX`, count as zeros.
    #[inline]
    pub fn status(&self) -> Option<u16> {
        self.head(Direction::ToClient).map(Head::status)
    }

    /// The response's media type, without parameters.
    pub fn content_type(&self) -> Option<&[u8]> {
        let value = self.known(Direction::ToClient, Known::ContentType)?;
        Some(value[..memchr(b';', value).unwrap_or(value.len())].trim_ascii_end())
    }

    /// Whether both halves were seen to their ends, with no byte lost.
    pub fn is_complete(&self) -> bool {
        self.is_damaged == [false; 2] && self.heads.iter().all(Option::is_some)
    }

    /// The response's `Content-Range`, and what that says.
    pub(super) fn content_range(&self) -> Option<(&[u8], Option<ContentRange>)> {
        let value =
            self.response().filter(|_| matches!(self.status(), Some(206 | 416)))?.header("content-range")?;
        Some((value, ContentRange::parse(value)))
    }

    pub(super) fn memory(&self) -> usize {
        self.heads.iter().flatten().map(|head| head.memory()).sum()
    }

    /// Host and port (RFC 9112, 3.2).
    pub(super) fn authority(&self) -> Option<(&[u8], Option<u64>)> {
        let uri = self.uri();
        let authority = match strip_caseless(uri, b"http://").or_else(|| strip_caseless(uri, b"https://")) {
            Some(rest) => rest[..memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len())]
                .rsplit(|&byte| byte == b'@')
                .next()?,
            None if self.head(Direction::ToServer)?.part(0) == b"CONNECT"
                && matches!(uri, [first, ..] if *first != b'/') =>
            {
                uri
            }
            None => self.known(Direction::ToServer, Known::Host)?,
        };
        let digits = authority.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        Some(match authority.split_at(authority.len() - digits) {
            ([host @ .., b':'], port) if host.ends_with(b"]") || !host.contains(&b':') => {
                (host, decimal(port))
            }
            _ => (authority, None),
        })
    }
}

/// Such as `GET example.org /index.html 200`, with `-` for what is absent. It is safe for a terminal.
impl fmt::Display for HttpExchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for text in [self.method().as_bytes(), self.host().unwrap_or_default(), self.uri()] {
            write!(f, "{} ", if text.is_empty() { b"-" } else { text }.escape_ascii())?;
        }
        match self.status() {
            Some(status) => write!(f, "{status}"),
            None => f.write_str("-"),
        }
    }
}

impl fmt::Debug for HttpExchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HttpExchange({self})")
    }
}

impl fmt::Debug for HttpHalf<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HttpHalf({})", self.raw_head().escape_ascii())
    }
}
