//! A SIP request or response, as subscribers get it.

use std::borrow::Cow;
use std::fmt;

use memchr::{memchr, memmem};

use crate::common::mime::{Head, media_type};
use crate::common::text::{decimal, strip_caseless};

/// The headers that have a name of one letter too (RFC 3261, 7.3.3).
const COMPACT: [(&str, &str); 8] = [
    ("call-id", "i"),
    ("contact", "m"),
    ("content-length", "l"),
    ("content-type", "c"),
    ("from", "f"),
    ("subject", "s"),
    ("to", "t"),
    ("via", "v"),
];

/// The length of a message's start line and headers, with the blank line after them.
pub(super) fn head_len(bytes: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'\n', bytes).find_map(|end| match bytes[end + 1..] {
        [b'\n', ..] => Some(end + 2),
        [b'\r', b'\n', ..] => Some(end + 3),
        _ => None,
    })
}

/// The values of the headers with this name, or with its compact form.
pub(super) fn values<'a>(head: &'a [u8], name: &str) -> impl Iterator<Item = Cow<'a, [u8]>> {
    let compact =
        COMPACT.iter().find(|known| known.0.eq_ignore_ascii_case(name)).map_or(name, |known| known.1);
    let lines = Head(&head[memchr(b'\n', head).map_or(head.len(), |end| end + 1)..]);
    let is_meant =
        move |own: &[u8]| [name, compact].iter().any(|name| own.eq_ignore_ascii_case(name.as_bytes()));
    lines.iter().filter(move |header| is_meant(header.0)).map(|header| header.1)
}

/// A request or a response. Texts are the bytes that were sent.
#[derive(Clone, Default)]
pub struct SipMessage {
    bytes: Vec<u8>,
    head_len: usize,
}

impl SipMessage {
    /// Returns whether `bytes` start like a message.
    pub(super) fn load(&mut self, bytes: &[u8]) -> bool {
        bytes.clone_into(&mut self.bytes);
        self.head_len = head_len(bytes).unwrap_or(bytes.len());
        strip_caseless(self.version(), b"SIP/").is_some()
    }

    pub(super) fn memory(&self) -> usize {
        self.bytes.capacity()
    }

    /// The request line or the status line.
    pub fn start_line(&self) -> &[u8] {
        self.bytes[..memchr(b'\n', &self.bytes).unwrap_or(self.bytes.len())].trim_ascii_end()
    }

    /// One of its three parts.
    pub(super) fn part(&self, index: usize) -> &[u8] {
        self.start_line().splitn(3, |&byte| byte == b' ').nth(index).unwrap_or_default()
    }

    /// Whether it is a request.
    pub fn is_request(&self) -> bool {
        strip_caseless(&self.bytes, b"SIP/").is_none()
    }

    /// A request's method, such as `INVITE`.
    pub fn method(&self) -> Option<&[u8]> {
        self.is_request().then(|| self.part(0))
    }

    /// A request's target.
    pub fn uri(&self) -> Option<&[u8]> {
        self.is_request().then(|| self.part(1))
    }

    /// A response's status code.
    pub fn status(&self) -> Option<u16> {
        decimal(self.part(1)).filter(|_| !self.is_request())?.try_into().ok()
    }

    pub(super) fn version(&self) -> &[u8] {
        self.part(if self.is_request() { 2 } else { 0 })
    }

    /// The values of the headers with this name, in any letter case and in its compact form too.
    pub fn headers(&self, name: &str) -> impl Iterator<Item = Cow<'_, [u8]>> {
        values(&self.bytes[..self.head_len], name)
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        &self.bytes[self.head_len..]
    }

    /// The description of a session (RFC 8866) that is the body, or a part of it.
    pub fn sdp(&self) -> Option<&[u8]> {
        let declared = self.headers("content-type").next()?;
        if media_type(&declared).eq_ignore_ascii_case(b"application/sdp") {
            return Some(self.body()).filter(|body| !body.is_empty());
        }
        strip_caseless(&declared, b"multipart/")?;
        let part = &self.body()[memmem::find(self.body(), b"\nv=0")? + 1..];
        Some(&part[..memmem::find(part, b"\n--").unwrap_or(part.len())])
    }
}

impl fmt::Debug for SipMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SipMessage({})", self.start_line().escape_ascii())
    }
}
