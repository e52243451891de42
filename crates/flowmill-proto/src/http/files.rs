//! The files in the bodies of HTTP/1 and HTTP/2: a whole body, the parts of a form, or ranges (RFC 9110, 14).

use flowmill_core::{Direction, OpenFile, Parse, Parser};

use super::{HttpExchange, HttpHalf, uri};
use crate::common::mime::{Event, Head, MimeReader, file_name, media_type};
use crate::common::text::{decimal, strip_caseless};

/// What a `Content-Range` says.
#[derive(Clone, Copy)]
pub(super) struct ContentRange {
    pub first: u64,
    pub last: u64,
    pub total: Option<u64>,
}

impl ContentRange {
    pub(super) fn parse(value: &[u8]) -> Option<Self> {
        let mut numbers = strip_caseless(value, b"bytes")?.splitn(3, |byte| matches!(byte, b'-' | b'/'));
        let mut next = || decimal(numbers.next()?.trim_ascii());
        Some(Self { first: next()?, last: next()?, total: next() })
    }
}

/// A download that has stopped at the end of a range. The connection's next range may go on with it.
pub(super) struct Paused {
    file: OpenFile,
    exchange: HttpExchange,
}

impl Paused {
    pub(super) fn memory(&self) -> usize {
        self.file.memory() + self.exchange.memory()
    }

    pub(super) fn close<P: Parser<Message = HttpExchange>>(paused: Option<Self>, cx: &mut Parse<'_, P>) {
        if let Some(Self { file, exchange }) = paused {
            cx.close_file(file, &exchange, true);
        }
    }

    fn is_continued_by(&self, exchange: &HttpExchange, range: ContentRange) -> bool {
        let [earlier, later] = [&self.exchange, exchange].map(|exchange| {
            let response = exchange.response();
            let total = exchange.content_range().and_then(|(_, range)| range?.total);
            (exchange.host(), exchange.uri(), response.and_then(|response| response.header("etag")), total)
        });
        range.first == self.file.end() && earlier == later
    }
}

/// A body, with what it belongs to.
pub(super) struct Source<'a> {
    pub exchange: &'a HttpExchange,
    pub direction: Direction,
    pub paused: &'a mut Option<Paused>,
}

impl<'a> Source<'a> {
    fn half(&self) -> Option<HttpHalf<'a>> {
        [self.exchange.request(), self.exchange.response()][self.direction]
    }

    fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.half()?.header(name)
    }

    /// The range that the body is. That of a compressed one is not one of the file.
    fn range(&self) -> Option<ContentRange> {
        let is_range = self.direction == Direction::ToServer || self.exchange.status() == Some(206);
        let range =
            self.header("content-range").filter(|_| is_range && self.header("content-encoding").is_none());
        ContentRange::parse(range?)
    }

    /// Appends the name that the body gives itself, or else the path of the request's target.
    fn write_name(&self, out: &mut Vec<u8>) {
        match self.header("content-disposition").and_then(file_name) {
            Some(name) => out.extend(name),
            None => uri::normalise(
                self.exchange.uri().split(|&byte| byte == b'?').next().unwrap_or_default(),
                out,
            ),
        }
    }
}

/// Makes files of one body at a time.
#[derive(Default)]
pub(super) struct BodyFiles {
    has_begun: bool,
    parts: Option<Box<MimeReader>>,
    file: Option<OpenFile>,
    /// The bytes that were lost since the last piece. They count only if another follows.
    lost: Option<u64>,
    name: Vec<u8>,
}

impl BodyFiles {
    pub(super) fn memory(&self) -> usize {
        self.file.as_ref().map_or(0, OpenFile::memory)
            + self.parts.as_ref().map_or(0, |parts| parts.memory())
            + self.name.capacity()
    }

    pub(super) fn read<P: Parser<Message = HttpExchange>>(
        &mut self,
        bytes: &[u8],
        source: &mut Source<'_>,
        cx: &mut Parse<'_, P>,
    ) {
        if bytes.is_empty() {
            return;
        } else if !std::mem::replace(&mut self.has_begun, true) {
            self.begin(source, cx);
        }
        let Self { parts, file, lost, .. } = self;
        if let Some(len) = lost.take() {
            if let Some(parts) = parts {
                parts.gap(&mut |event| take_part(file, event, source, cx));
            }
            if let Some(file) = file {
                file.skip(len);
            }
        }
        if let Some(parts) = parts {
            parts.read(bytes, &mut |event| take_part(file, event, source, cx));
        } else if let Some(file) = file {
            cx.file_data(file, source.exchange, bytes);
        }
    }

    /// Notes that `len` bytes are lost. With 0, it is not known how many.
    pub(super) fn gap(&mut self, len: u64) {
        self.lost = Some(self.lost.unwrap_or(0).saturating_add(len));
        if let Some(file) = &mut self.file {
            file.skip(0);
        }
    }

    pub(super) fn end<P: Parser<Message = HttpExchange>>(
        &mut self,
        source: &mut Source<'_>,
        cx: &mut Parse<'_, P>,
    ) {
        let has_ended_well = !source.exchange.is_partial(source.direction);
        self.lost = None;
        self.has_begun = false;
        if let Some(mut parts) = self.parts.take() {
            parts.finish(has_ended_well, &mut |event| take_part(&mut self.file, event, source, cx));
        }
        let Some(file) = self.file.take() else { return };
        let has_rest =
            || source.range().is_some_and(|range| range.total.is_none_or(|total| file.end() < total));
        if has_ended_well && source.direction == Direction::ToClient && has_rest() {
            cx.grew(source.exchange.memory() as isize);
            Paused::close(source.paused.replace(Paused { file, exchange: source.exchange.clone() }), cx);
        } else {
            cx.close_file(file, source.exchange, has_ended_well);
        }
    }

    fn begin<P: Parser<Message = HttpExchange>>(&mut self, source: &mut Source<'_>, cx: &mut Parse<'_, P>) {
        let content_type = source.header("content-type").unwrap_or_default();
        if source.direction == Direction::ToServer || source.exchange.status() == Some(206) {
            self.parts = MimeReader::of_multipart(content_type).map(Box::new);
        }
        if self.parts.is_some() {
            return;
        }
        let range = source.range();
        if let Some(range) = range.filter(|_| source.direction == Direction::ToClient) {
            match source.paused.take() {
                Some(paused) if paused.is_continued_by(source.exchange, range) => {
                    return self.file = Some(paused.file);
                }
                other => Paused::close(other, cx),
            }
        }
        self.name.clear();
        source.write_name(&mut self.name);
        let file = self.file.insert(cx.open_file(source.direction, &self.name, media_type(content_type)));
        place(file, range);
        // The head was lost, and with it perhaps the start of the body.
        if source.half().is_none() && source.exchange.is_partial(source.direction) {
            file.skip(0);
        }
    }
}

fn place(file: &mut OpenFile, range: Option<ContentRange>) {
    if let Some(ContentRange { first, total, .. }) = range {
        file.start_at(first);
        file.set_total(total.unwrap_or(u64::MAX));
    }
}

/// Of a form, only the parts that have a file's name are files (RFC 7578, 4.2).
fn open_part<P: Parser>(head: Head<'_>, source: &Source<'_>, cx: &mut Parse<'_, P>) -> Option<OpenFile> {
    let mut name: Vec<u8> = Vec::new();
    let range = head.get("content-range").and_then(|value| ContentRange::parse(&value));
    let is_field =
        head.get("content-disposition").is_some_and(|value| strip_caseless(&value, b"form-data").is_some());
    match head.file_name() {
        Some(own) => name = own,
        None if is_field => return None,
        None => source.write_name(&mut name),
    }
    let mut file =
        cx.open_file(source.direction, &name, media_type(&head.get("content-type").unwrap_or_default()));
    place(&mut file, range);
    Some(file)
}

fn take_part<P: Parser<Message = HttpExchange>>(
    file: &mut Option<OpenFile>,
    event: Event<'_>,
    source: &Source<'_>,
    cx: &mut Parse<'_, P>,
) {
    match (event, file) {
        (Event::Start(head), file) => *file = open_part(head, source, cx),
        (Event::Content(bytes), Some(file)) => cx.file_data(file, source.exchange, bytes),
        (Event::End(has_ended_well), file) => {
            if let Some(file) = file.take() {
                cx.close_file(file, source.exchange, has_ended_well);
            }
        }
        (Event::TooComplex, _) => cx.count_limit("http.form_too_complex"),
        _ => {}
    }
}
