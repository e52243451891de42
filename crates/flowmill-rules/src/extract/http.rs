//! The buffers of an HTTP request's or response's head.

use std::ops::Range;

use flowmill_core::Direction;
use flowmill_proto::http::{HttpExchange, HttpHalf};
use memchr::memchr;

use super::{Packer, uri};
use crate::buffer::Buffer;

/// The buffer that holds a header's value. Cookies have theirs in place of a line in `http.header`.
#[inline]
fn buffer_of(name: &[u8], role: Direction) -> Option<Buffer> {
    let candidates: &[(&str, Buffer)] = match name.len() {
        6 if role == Direction::ToServer => &[("cookie", Buffer::Cookie), ("accept", Buffer::Accept)],
        6 => &[("server", Buffer::Server)],
        7 => &[("referer", Buffer::Referer)],
        8 => &[("location", Buffer::Location)],
        10 if role == Direction::ToServer => {
            &[("user-agent", Buffer::UserAgent), ("connection", Buffer::Connection)]
        }
        10 => &[("set-cookie", Buffer::Cookie), ("connection", Buffer::Connection)],
        12 => &[("content-type", Buffer::ContentType)],
        14 => &[("content-length", Buffer::ContentLength)],
        15 => &[("accept-encoding", Buffer::AcceptEncoding), ("accept-language", Buffer::AcceptLanguage)],
        _ => return None,
    };
    candidates.iter().find(|known| name.eq_ignore_ascii_case(known.0.as_bytes())).map(|known| known.1)
}

/// Headers in their normal form: `Name: value` and CRLF, with repeats joined to the first by commas.
#[derive(Default)]
pub(super) struct Headers {
    text: Vec<u8>,
    /// Each line with its ending, the length of its name, and the buffer for its value.
    lines: Vec<(Range<usize>, usize, Option<Buffer>)>,
}

impl Headers {
    fn push<'a>(&mut self, name: &[u8], role: Direction, values: impl Iterator<Item = &'a [u8]>) {
        let start = self.text.len();
        self.text.extend_from_slice(name);
        for (index, value) in values.enumerate() {
            self.text.extend_from_slice(if index == 0 { b": " } else { b", " });
            match memchr(b'\n', value) {
                None => self.text.extend_from_slice(value),
                // A folded value loses its line breaks.
                Some(_) => self.text.extend(value.iter().filter(|byte| !matches!(byte, b'\r' | b'\n'))),
            }
        }
        self.text.extend_from_slice(b"\r\n");
        self.lines.push((start..self.text.len(), name.len(), buffer_of(name, role)));
    }

    fn load(&mut self, half: HttpHalf<'_>, role: Direction) {
        self.text.clear();
        self.lines.clear();
        let mut seen = [0u64; 64];
        for (name, value) in half.headers() {
            let hash = name
                .iter()
                .fold(0usize, |hash, &byte| hash.wrapping_mul(31).wrapping_add(usize::from(byte | 0x20)));
            let (word, bit) = (&mut seen[hash / 64 % 64], 1 << (hash % 64));
            if *word & bit != 0 {
                return self.load_with_repeats(half, role);
            }
            *word |= bit;
            self.push(name, role, [value].into_iter());
        }
    }

    #[cold]
    fn load_with_repeats(&mut self, half: HttpHalf<'_>, role: Direction) {
        self.text.clear();
        self.lines.clear();
        let mut headers: Vec<_> = half.headers().enumerate().collect();
        headers.sort_by_cached_key(|(_, (name, _))| name.to_ascii_lowercase());
        let mut runs: Vec<_> = headers.chunk_by(|a, b| a.1.0.eq_ignore_ascii_case(b.1.0)).collect();
        runs.sort_by_key(|run| run[0].0);
        for run in runs {
            let name = run[0].1.0;
            // Only the first length counts, since lengths make no list.
            let count = if name.eq_ignore_ascii_case(b"content-length") { 1 } else { run.len() };
            self.push(name, role, run[..count].iter().map(|header| header.1.1));
        }
    }

    /// Each line with its name and its value, and the buffer for that.
    fn iter(&self) -> impl Iterator<Item = ([&[u8]; 3], Option<Buffer>)> {
        self.lines.iter().map(|(line, name, buffer)| {
            let line = &self.text[line.clone()];
            ([line, &line[..*name], &line[name + 2..line.len() - 2]], *buffer)
        })
    }
}

impl Packer<'_> {
    pub(super) fn http(&mut self, exchange: &HttpExchange, role: Direction, headers: &mut Headers) {
        let Some(half) = [exchange.request(), exchange.response()][role] else { return };
        let head = half.raw_head();
        let (line, raw_headers) = head.split_at(memchr(b'\n', head).map_or(head.len(), |end| end + 1));
        let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
        match role {
            Direction::ToServer => self.request_line(exchange, half, line),
            Direction::ToClient => self.status_line(half, line),
        }
        self.put(Buffer::Version, half.version());
        self.put(Buffer::RawHeaders, raw_headers);

        headers.load(half, role);
        self.write(Buffer::Start, |out| {
            [line, b"\r\n", &headers.text, b"\r\n"].into_iter().for_each(|part| out.extend_from_slice(part))
        });
        self.write(Buffer::HeaderNames, |out| {
            for name in headers.iter().map(|([_, name, _], _)| name).chain([&b"\r\n"[..]]) {
                out.extend_from_slice(b"\r\n");
                out.extend_from_slice(name);
            }
        });
        self.write(Buffer::Headers, |out| {
            let shown = headers.iter().filter(|header| header.1 != Some(Buffer::Cookie));
            shown.for_each(|([line, ..], _)| out.extend_from_slice(line));
        });
        for ([line, _, value], buffer) in headers.iter() {
            self.put([Buffer::RequestHeader, Buffer::ResponseHeader][role], &line[..line.len() - 2]);
            buffer.inspect(|&buffer| self.put(buffer, value));
        }
    }

    fn request_line(&mut self, exchange: &HttpExchange, half: HttpHalf<'_>, line: &[u8]) {
        self.put(Buffer::RequestLine, line);
        self.put(Buffer::Method, exchange.method().as_bytes());
        self.put(Buffer::RawUri, exchange.uri());
        self.write(Buffer::Uri, |out| uri::normalise(exchange.uri(), out));
        if let Some(host) = exchange.host() {
            let name = host.strip_suffix(b".").unwrap_or(host);
            self.write(Buffer::Host, |out| out.extend(name.iter().map(u8::to_ascii_lowercase)));
            let is_in_target = !exchange.uri().starts_with(b"/");
            self.put(Buffer::RawHost, if is_in_target { host } else { half.header("host").unwrap_or(host) });
        }
    }

    fn status_line(&mut self, half: HttpHalf<'_>, line: &[u8]) {
        self.put(Buffer::ResponseLine, line);
        let rest = line.get(half.version().len()..).unwrap_or_default().trim_ascii_start();
        let (status, reason) =
            rest.split_at(rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len()));
        self.put(Buffer::Status, status);
        self.put(Buffer::Reason, reason.trim_ascii_start());
    }
}
