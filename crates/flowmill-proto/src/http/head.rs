//! The head of a request or response: its bytes, and where its parts lie in them.

use flowmill_core::Direction;
use flowmill_packet::simd::{Finder, prefetch_range};
use memchr::{memchr, memchr_iter};

use super::start_line::{self, Parts};
use crate::common::text::{Span, decimal, strip_caseless};

/// The most bytes in a head, with its trailers. Servers commonly refuse an eighth of this.
pub(super) const MAX_HEAD: usize = 512 << 10;

/// The room that a head starts with.
const USUAL_HEAD: usize = 256;

/// The headers that framing and the event log need, which are found as the head is read.
#[derive(Clone, Copy)]
pub(super) enum Known {
    Host,
    UserAgent,
    Referer,
    ContentType,
    ContentLength,
    TransferEncoding,
    Upgrade,
    Expect,
}

#[derive(Clone, Default)]
struct Index {
    /// An absent header has an empty span at 0.
    known: [Span; 8],
    /// The header on the last line, which a folded line continues.
    last: Option<Known>,
    has_several_lengths: bool,
    /// Whether a header starts like `X-Forwarded-For`, which few requests have.
    may_be_forwarded: bool,
}

impl Index {
    /// Takes a header line that lies at `offset`.
    #[inline(always)]
    fn add(&mut self, line: &[u8], offset: usize) {
        let found = match line[0] | 0x20 {
            b'h' => named(line, b"host", Known::Host),
            b'u' => named(line, b"user-agent", Known::UserAgent)
                .or_else(|| named(line, b"upgrade", Known::Upgrade)),
            b'r' => named(line, b"referer", Known::Referer),
            b'c' => named(line, b"content-length", Known::ContentLength)
                .or_else(|| named(line, b"content-type", Known::ContentType)),
            b't' => named(line, b"transfer-encoding", Known::TransferEncoding),
            b'e' => named(line, b"expect", Known::Expect),
            b'x' => {
                self.may_be_forwarded |= strip_caseless(line, b"x-forwarded-for").is_some();
                None
            }
            _ if matches!(line[0], b' ' | b'\t') => {
                self.last.inspect(|&known| self.known[known as usize].end = (offset + line.len()) as u32);
                return;
            }
            _ => None,
        };
        self.last = None;
        let Some((known, value)) = found else { return };
        let span = &mut self.known[known as usize];
        self.has_several_lengths |= matches!(known, Known::ContentLength) && span.end != 0;
        // The first of several counts, except that the last transfer coding decides the framing.
        if span.end == 0 || matches!(known, Known::TransferEncoding) {
            *span = Span::new(offset + line.len() - value.len(), offset + line.len());
            self.last = Some(known);
        }
    }
}

/// The value in a header `line`, if its name is `name`.
#[inline(always)]
fn named<'a>(line: &'a [u8], name: &[u8], known: Known) -> Option<(Known, &'a [u8])> {
    Some((known, strip_caseless(line, name)?.trim_ascii_start().strip_prefix(b":")?))
}

/// What a read has come to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    /// More bytes are needed.
    Hungry,
    /// A line was skipped that starts no message.
    Junk,
    /// The start line is in, after some junk or not.
    Started {
        after_junk: bool,
    },
    Complete,
    TooLong,
}

#[derive(Clone, Default)]
#[repr(align(64))]
pub(super) struct Head {
    /// The head as sent, and then any trailers.
    pub bytes: Vec<u8>,
    parts: Parts,
    /// Where the header lines start.
    headers: u32,
    /// Where the line starts that is being read, or once the head is complete, the trailers.
    line: u32,
    index: Index,
}

/// RFC 9110, 8.6: a list of equal lengths stands for one.
#[inline]
fn length(value: &[u8]) -> Option<u64> {
    decimal(value).or_else(|| decimal(value.split(|&byte| byte == b',').next()?.trim_ascii()))
}

fn without_cr(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

impl Head {
    /// What even the shortest takes, with its place in a queue.
    pub(super) const OVERHEAD: usize = size_of::<Self>() + USUAL_HEAD + 64;

    #[inline]
    pub(super) fn memory(&self) -> usize {
        size_of::<Self>() + self.bytes.capacity()
    }

    /// A head with these parts in its start line, and these whole header lines.
    pub(super) fn from_parts(parts: [&[u8]; 3], mut lines: &[u8]) -> Self {
        let mut head = Self::default();
        head.parts = parts.map(|part| {
            head.bytes.extend(part.iter().chain(b" "));
            Span::new(head.bytes.len() - 1 - part.len(), head.bytes.len() - 1)
        });
        head.bytes.pop();
        head.bytes.extend_from_slice(b"\r\n");
        (head.headers, head.line) = (head.bytes.len() as u32, head.bytes.len() as u32);
        head.read_headers(&mut lines);
        head.read_headers(&mut &b"\r\n"[..]);
        head
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(16 << 10);
        (self.headers, self.line, self.index) = Default::default();
    }

    /// Starts loading the start line and the first headers, which are the most read.
    #[inline]
    pub(super) fn prefetch_start(&self) {
        prefetch_range(&self.bytes, 0..256);
    }

    /// Starts loading the unfinished line, and the room for `len` more bytes.
    #[inline]
    pub(super) fn prefetch_end(&self, len: usize) {
        let end = (self.bytes.len() + len.min(1024)).min(self.bytes.capacity());
        prefetch_range(&self.bytes, self.bytes.len().saturating_sub(64)..end);
    }

    /// Takes up to one line from `bytes`, in search of a start line. What starts none goes to `stray`.
    #[inline]
    pub(super) fn read_start(
        &mut self,
        bytes: &mut &[u8],
        direction: Direction,
        is_lost: bool,
        mut stray: impl FnMut(&[u8]),
    ) -> Progress {
        let mut discard = |bytes: &mut Vec<u8>, len: usize| {
            if len > 0 {
                stray(bytes.drain(..len).as_slice());
            }
        };
        let end = Finder::new(bytes, b'\n').next().map(|end| end + 1);
        self.bytes.reserve(USUAL_HEAD.saturating_sub(self.bytes.len()));
        let piece = bytes.split_off(..end.unwrap_or(bytes.len())).unwrap_or_default();
        self.bytes.extend_from_slice(piece);
        // Only the end of an endless line is kept. It is trimmed rarely, to keep the work linear.
        let (len, is_too_long) = (self.bytes.len(), self.bytes.len() > MAX_HEAD);
        if len > 2 * MAX_HEAD || is_too_long && end.is_some() {
            discard(&mut self.bytes, len - MAX_HEAD - 1);
        }
        if end.is_none() {
            return Progress::Hungry;
        }
        // Reading the fresh copy would wait for the stores that make it.
        let len = self.bytes.len();
        let line = if len == piece.len() { piece } else { &self.bytes }.trim_ascii_end();
        let Some((start, parts)) = start_line::find(line, direction, is_lost || is_too_long) else {
            // RFC 9112, 2.2: empty lines before a message are no fault.
            let progress = if line.is_empty() { Progress::Hungry } else { Progress::Junk };
            discard(&mut self.bytes, len);
            return progress;
        };
        discard(&mut self.bytes, start);
        (self.parts, self.headers, self.line) = (parts, self.bytes.len() as u32, self.bytes.len() as u32);
        Progress::Started { after_junk: start > 0 }
    }

    /// Takes header lines from `bytes`, up to the empty one. They are copied in one piece.
    #[inline(never)]
    pub(super) fn read_headers(&mut self, bytes: &mut &[u8]) -> Progress {
        let base = self.bytes.len();
        let allowed = &bytes[..bytes.len().min(MAX_HEAD.saturating_sub(base))];
        let (mut taken, mut copied, mut progress) = (allowed.len(), 0, Progress::Hungry);
        for end in Finder::new(allowed, b'\n') {
            let start = std::mem::replace(&mut self.line, (base + end + 1) as u32) as usize;
            let line = match start.checked_sub(base) {
                Some(start) => &allowed[start..end],
                None => {
                    self.bytes.extend_from_slice(&allowed[..end]);
                    copied = end;
                    &self.bytes[start..]
                }
            };
            match without_cr(line) {
                [] => {
                    (taken, progress) = (end + 1, Progress::Complete);
                    break;
                }
                line => self.index.add(line, start),
            }
        }
        self.bytes.extend_from_slice(&allowed[copied..taken]);
        *bytes = &bytes[taken..];
        if progress == Progress::Hungry && !bytes.is_empty() { Progress::TooLong } else { progress }
    }

    /// Takes what there is of a request line for all of it, less a part of its version. Returns whether it is one.
    pub(super) fn end_request_line(&mut self) -> bool {
        if !start_line::starts_request_line(&self.bytes) {
            return false;
        }
        if start_line::find(self.bytes.trim_ascii_end(), Direction::ToServer, false).is_none() {
            let target_end = memchr_iter(b' ', &self.bytes).nth(1);
            self.bytes.truncate(target_end.unwrap_or(self.bytes.len()));
        }
        matches!(
            self.read_start(&mut &b"\n"[..], Direction::ToServer, false, |_| {}),
            Progress::Started { .. }
        )
    }

    /// Forgets a line that will never be finished.
    pub(super) fn cut_short(&mut self) {
        self.bytes.truncate(self.line as usize);
    }

    pub(super) fn add_trailers(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(&bytes[..bytes.len().min(MAX_HEAD.saturating_sub(self.bytes.len()))]);
    }

    #[inline]
    pub(super) fn part(&self, index: usize) -> &[u8] {
        self.parts[index].of(&self.bytes)
    }

    #[inline]
    pub(super) fn status(&self) -> u16 {
        let digit = |digit: u8| if digit <= b'9' { u16::from(digit & 0x0F) } else { 0 };
        if let &[a, b, c] = self.part(1) { digit(a) * 100 + digit(b) * 10 + digit(c) } else { 0 }
    }

    #[inline]
    pub(super) fn known(&self, known: Known) -> Option<&[u8]> {
        let span = self.index.known[known as usize];
        (span.end != 0).then(|| span.of(&self.bytes).trim_ascii())
    }

    #[inline]
    pub(super) fn forwarded_for(&self) -> Option<&[u8]> {
        self.index.may_be_forwarded.then(|| self.headers().get("x-forwarded-for"))?
    }

    #[inline]
    pub(super) fn content_length(&self) -> Option<u64> {
        length(self.known(Known::ContentLength)?).or_else(|| self.lengths().flatten().next())
    }

    #[inline]
    pub(super) fn has_conflicting_lengths(&self) -> bool {
        self.index.has_several_lengths && self.lengths().zip(self.lengths().skip(1)).any(|(a, b)| a != b)
    }

    fn lengths(&self) -> impl Iterator<Item = Option<u64>> {
        self.headers()
            .filter(|(name, _)| name.eq_ignore_ascii_case(b"content-length"))
            .map(|(_, value)| length(value))
    }

    /// The start line and headers as sent.
    pub(super) fn raw(&self) -> &[u8] {
        &self.bytes[..self.line as usize]
    }

    pub(super) fn headers(&self) -> Headers<'_> {
        Headers(&self.raw()[self.headers as usize..])
    }

    pub(super) fn trailers(&self) -> Headers<'_> {
        Headers(&self.bytes[self.line as usize..])
    }
}

/// Names and values in the order sent. A folded value keeps its line breaks, and a line without a
/// colon is a name with an empty value.
#[derive(Clone, Debug)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let end =
            memchr_iter(b'\n', self.0).find(|&end| !matches!(self.0.get(end + 1), Some(b' ' | b'\t')))?;
        let line = self.0.split_off(..=end)?.trim_ascii();
        let (name, value) = line.split_at(memchr(b':', line).unwrap_or(line.len()));
        (!line.is_empty() || !self.0.is_empty())
            .then(|| (name.trim_ascii(), value.get(1..).unwrap_or_default().trim_ascii()))
    }
}

impl<'a> Headers<'a> {
    /// The value of the first header with this name, whatever its letter case.
    pub fn get(mut self, name: &str) -> Option<&'a [u8]> {
        self.find(|header| header.0.eq_ignore_ascii_case(name.as_bytes())).map(|header| header.1)
    }
}
