//! The buffers of an HTTP request's or response's head.

use std::cell::RefCell;
use std::ops::Range;

use flowmill_core::{Buffers, Direction, Field};
use memchr::memchr;

use super::{HttpExchange, HttpHalf, fields, uri};

/// The buffer that holds a header's value. Cookies have theirs in place of a line in `http.header`.
#[inline]
fn buffer_of(name: &[u8], role: Direction) -> Option<&'static Field> {
    let candidates: &[(&str, &'static Field)] = match name.len() {
        6 if role == Direction::ToServer => &[("cookie", &fields::COOKIE), ("accept", &fields::ACCEPT)],
        6 => &[("server", &fields::SERVER)],
        7 => &[("referer", &fields::REFERER)],
        8 => &[("location", &fields::LOCATION)],
        10 if role == Direction::ToServer => {
            &[("user-agent", &fields::USER_AGENT), ("connection", &fields::CONNECTION)]
        }
        10 => &[("set-cookie", &fields::COOKIE), ("connection", &fields::CONNECTION)],
        12 => &[("content-type", &fields::CONTENT_TYPE)],
        14 => &[("content-length", &fields::CONTENT_LENGTH)],
        15 => &[("accept-encoding", &fields::ACCEPT_ENCODING), ("accept-language", &fields::ACCEPT_LANGUAGE)],
        _ => return None,
    };
    candidates.iter().find(|known| name.eq_ignore_ascii_case(known.0.as_bytes())).map(|known| known.1)
}

/// Headers in their normal form: `Name: value` and CRLF, with repeats joined to the first by commas.
#[derive(Default)]
struct Headers {
    text: Vec<u8>,
    /// Each line with its ending, the length of its name, and the buffer for its value.
    lines: Vec<(Range<usize>, usize, Option<&'static Field>)>,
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
    fn iter(&self) -> impl Iterator<Item = ([&[u8]; 3], Option<&'static Field>)> {
        self.lines.iter().map(|(line, name, buffer)| {
            let line = &self.text[line.clone()];
            ([line, &line[..*name], &line[name + 2..line.len() - 2]], *buffer)
        })
    }
}

/// Gives rules the head that goes in `direction`.
pub(super) fn write(exchange: &HttpExchange, direction: Direction, buffers: &mut Buffers<'_>) {
    thread_local!(static HEADERS: RefCell<Headers> = RefCell::default());
    HEADERS.with_borrow_mut(|headers| write_head(exchange, direction, headers, buffers));
}

fn write_head(exchange: &HttpExchange, role: Direction, headers: &mut Headers, buffers: &mut Buffers<'_>) {
    let Some(half) = [exchange.request(), exchange.response()][role] else { return };
    let head = half.raw_head();
    let (line, raw_headers) = head.split_at(memchr(b'\n', head).map_or(head.len(), |end| end + 1));
    let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
    match role {
        Direction::ToServer => request_line(exchange, half, line, buffers),
        Direction::ToClient => status_line(half, line, buffers),
    }
    buffers.put(&fields::VERSION, half.version());
    buffers.put(&fields::RAW_HEADERS, raw_headers);

    headers.load(half, role);
    buffers.write(&fields::START, |out| {
        [line, b"\r\n", &headers.text, b"\r\n"].into_iter().for_each(|part| out.extend_from_slice(part))
    });
    buffers.write(&fields::HEADER_NAMES, |out| {
        for name in headers.iter().map(|([_, name, _], _)| name).chain([&b"\r\n"[..]]) {
            out.extend_from_slice(b"\r\n");
            out.extend_from_slice(name);
        }
    });
    buffers.write(&fields::HEADERS, |out| {
        let shown =
            headers.iter().filter(|header| header.1.is_none_or(|field| field.key != fields::COOKIE.key));
        shown.for_each(|([line, ..], _)| out.extend_from_slice(line));
    });
    for ([line, _, value], buffer) in headers.iter() {
        buffers.put([&fields::REQUEST_HEADER, &fields::RESPONSE_HEADER][role], &line[..line.len() - 2]);
        if let Some(buffer) = buffer {
            buffers.put(buffer, value);
        }
    }
}

fn request_line(exchange: &HttpExchange, half: HttpHalf<'_>, line: &[u8], buffers: &mut Buffers<'_>) {
    buffers.put(&fields::REQUEST_LINE, line);
    buffers.put(&fields::METHOD, exchange.method().as_bytes());
    buffers.put(&fields::RAW_URI, exchange.uri());
    buffers.write(&fields::URI, |out| uri::normalise(exchange.uri(), out));
    if let Some(host) = exchange.host() {
        let name = host.strip_suffix(b".").unwrap_or(host);
        buffers.write(&fields::HOST, |out| out.extend(name.iter().map(u8::to_ascii_lowercase)));
        let is_in_target = !exchange.uri().starts_with(b"/");
        buffers.put(&fields::RAW_HOST, if is_in_target { host } else { half.header("host").unwrap_or(host) });
    }
}

fn status_line(half: HttpHalf<'_>, line: &[u8], buffers: &mut Buffers<'_>) {
    buffers.put(&fields::RESPONSE_LINE, line);
    let rest = line.get(half.version().len()..).unwrap_or_default().trim_ascii_start();
    let (status, reason) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len()));
    buffers.put(&fields::STATUS, status);
    buffers.put(&fields::REASON, reason.trim_ascii_start());
}
