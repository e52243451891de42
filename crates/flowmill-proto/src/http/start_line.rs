//! Request lines and status lines (RFC 9112, 3 and 4): splitting and finding them.

use flowmill_core::Direction;
use memchr::{memchr, memmem};

use crate::common::text::{Span, strip_caseless};

/// Methods that are looked for inside other bytes. At a message's start any token will do.
pub(super) const METHODS: [&str; 9] =
    ["GET", "POST", "HEAD", "PUT", "DELETE", "OPTIONS", "PATCH", "CONNECT", "PROPFIND"];
pub(super) const MAX_METHOD: usize = 32;

/// Method, target and version; or version, status and reason.
pub(super) type Parts = [Span; 3];

pub(super) fn is_http_target(target: &[u8]) -> bool {
    target.starts_with(b"/") || strip_caseless(target, b"http").is_some()
}

#[inline]
pub(super) fn method_len(line: &[u8]) -> usize {
    /// RFC 9110, 5.6.2.
    const IS_TOKEN: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], b'!');
        while byte <= b'~' {
            table[byte as usize] =
                !matches!(byte, b'"' | b'(' | b')' | b',' | b'/' | b':'..=b'@' | b'['..=b']' | b'{' | b'}');
            byte += 1;
        }
        table
    };
    line.iter().take(MAX_METHOD).take_while(|&&byte| IS_TOKEN[usize::from(byte)]).count()
}

/// Whether `bytes` start with a name and a colon. Only a name that is no longer than a method is looked for.
pub(super) fn starts_with_header(bytes: &[u8]) -> bool {
    bytes.get(method_len(bytes)) == Some(&b':')
}

/// Whether the start of a line, which is all that there will be, is enough to tell a request.
pub(super) fn starts_request_line(bytes: &[u8]) -> bool {
    let (method, rest) = bytes.split_at(method_len(bytes));
    METHODS.iter().any(|known| known.as_bytes() == method)
        && rest.strip_prefix(b" ").is_some_and(is_http_target)
}

#[inline]
fn is_version(text: &[u8]) -> bool {
    matches!(strip_caseless(text, b"HTTP/"), Some([b'0'..=b'9', b'.', b'0'..=b'9']))
}

/// A target may hold spaces, so the version is taken from the end. HTTP/0.9 has none.
#[inline]
pub(super) fn request_line(line: &[u8]) -> Option<Parts> {
    let (method, rest) = line.split_at(method_len(line));
    let rest = rest.strip_prefix(b" ").filter(|_| !method.is_empty())?.trim_ascii_start();
    let start = line.len() - rest.len();
    let (target, version) = match rest.split_last_chunk::<8>() {
        Some((target @ [.., b' ' | b'\t'], version)) if is_version(version) => (target.trim_ascii_end(), 8),
        _ => irregular_target(method, rest)?,
    };
    // That of a CONNECT is only a host and port (RFC 9112, 3.2.3).
    let len = if method == b"CONNECT" { memchr(b' ', target) } else { None }.unwrap_or(target.len());
    Some([
        Span::new(0, method.len()),
        Span::new(start, start + len),
        Span::new(line.len() - version, line.len()),
    ])
}

/// The target and the length of the version, where that is absent or misspelt. Servers answer these too.
#[cold]
fn irregular_target<'a>(method: &[u8], rest: &'a [u8]) -> Option<(&'a [u8], usize)> {
    match memchr::memrchr(b' ', rest).map(|space| (&rest[..space], &rest[space + 1..])) {
        Some((target, version)) => {
            strip_caseless(version, b"HTTP/").map(|_| (target.trim_ascii_end(), version.len()))
        }
        None => (is_http_target(rest) && !method.iter().any(u8::is_ascii_lowercase)).then_some((rest, 0)),
    }
}

#[inline]
pub(super) fn status_line(line: &[u8]) -> Option<Parts> {
    let (_, rest) = line.split_first_chunk::<8>().filter(|(version, _)| is_version(*version))?;
    let rest = rest.strip_prefix(b" ")?.trim_ascii_start();
    // Browsers also take a status such as `2XX`.
    let (_, reason) = rest
        .split_first_chunk::<3>()
        .filter(|(code, _)| code[0].is_ascii_digit() && code.iter().all(u8::is_ascii_alphanumeric))?;
    let (code, reason) = (line.len() - rest.len(), line.len() - reason.trim_ascii_start().len());
    Some([Span::new(0, 8), Span::new(code, code + 3), Span::new(reason, line.len())])
}

/// Finds a start line at the end of `line`, which has no line ending. Returns where it starts, and its
/// parts from there. Once the parser `is_lost`, the line may begin with the tail of a body.
#[inline]
pub(super) fn find(line: &[u8], direction: Direction, is_lost: bool) -> Option<(usize, Parts)> {
    let whole = match direction {
        Direction::ToServer => request_line(line),
        Direction::ToClient => status_line(line),
    };
    match whole {
        Some(parts) if !is_lost => Some((0, parts)),
        _ if direction == Direction::ToServer => resync_request(line),
        _ => memmem::rfind_iter(line, b"HTTP/1.").find_map(|at| Some((at, status_line(&line[at..])?))),
    }
}

#[cold]
pub(super) fn resync_request(line: &[u8]) -> Option<(usize, Parts)> {
    let (rest, _) = line.split_last_chunk::<8>().filter(|(_, version)| is_version(*version))?;
    let rest = rest.strip_suffix(b" ")?;
    let before_target = &rest[..memchr::memrchr(b' ', rest)?];
    let capitals = before_target
        .iter()
        .rev()
        .take(MAX_METHOD)
        .take_while(|&&b| b.is_ascii_uppercase() || b == b'-')
        .count();
    let method = match METHODS.iter().find(|method| before_target.ends_with(method.as_bytes())) {
        // A known method sheds the capitals of a body before it. One method ends in another.
        Some(method) if !before_target.ends_with(b"PROPPATCH") => method.len(),
        _ => capitals,
    };
    let start = before_target.len() - method;
    Some((start, request_line(&line[start..])?))
}
