//! Taking a MIME entity apart as its bytes come (RFC 2045 and 2046): a mail, a form, or a response with several ranges.

mod encoding;
mod head;

use memchr::{memchr, memchr_iter};

use super::wire::split_up_to;
use encoding::Decoder;
pub(crate) use head::{Head, file_name, media_type, split_unquoted};

/// The most bytes that are kept of one part's headers.
const MAX_HEAD: usize = 256 << 10;
/// The most multiparts within each other, and the most parts with content in one entity.
const MAX_DEPTH: usize = 32;
const MAX_PARTS: u32 = 4096;
/// A longer line is no delimiter. RFC 2046 allows 70 bytes for a boundary.
const MAX_DELIMITER: usize = 1024;

pub(crate) enum Event<'a> {
    /// The headers of a whole mail.
    Message(Head<'a>),
    /// A part that holds no others begins. Its content follows, decoded.
    Start(Head<'a>),
    Content(&'a [u8]),
    /// It says whether the part has come to its proper end.
    End(bool),
    /// One of the limits above is reached, so that some part is not read as it should be.
    TooComplex,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    /// The headers of a whole mail, and of any later part.
    #[default]
    FirstHead,
    Head,
    Content,
    /// A preamble, an epilogue, or a part that is not read.
    Between,
}

/// The default reads a mail from its first header on.
#[derive(Default)]
pub(crate) struct MimeReader {
    stage: Stage,
    /// Those of the open multiparts, the innermost last.
    boundaries: Vec<Vec<u8>>,
    head: Vec<u8>,
    /// The line under way: any of a head, and else one that may be a delimiter.
    line: Vec<u8>,
    is_within_line: bool,
    /// What has come of a line break that belongs to a delimiter, if one follows.
    line_break: &'static [u8],
    decoder: Decoder,
    decoded: Vec<u8>,
    parts: u32,
}

type Sink<'a> = &'a mut dyn FnMut(Event<'_>);

impl MimeReader {
    /// A reader of the body whose `Content-Type` is this, if that is a multipart.
    pub(crate) fn of_multipart(content_type: &[u8]) -> Option<Self> {
        let boundaries = vec![head::boundary(content_type)?];
        Some(Self { stage: Stage::Between, boundaries, ..Self::default() })
    }

    pub(crate) fn memory(&self) -> usize {
        let buffers = self.boundaries.iter().chain([&self.head, &self.line, &self.decoded]);
        size_of::<Self>() + buffers.map(Vec::capacity).sum::<usize>()
    }

    pub(crate) fn read(&mut self, mut bytes: &[u8], sink: Sink<'_>) {
        while !bytes.is_empty() {
            match self.stage {
                Stage::FirstHead | Stage::Head => self.read_header_line(&mut bytes, sink),
                _ if self.boundaries.is_empty() => self.content(std::mem::take(&mut bytes), sink),
                _ if self.is_within_line => self.read_to_dashes(&mut bytes, sink),
                _ => self.read_possible_delimiter(&mut bytes, sink),
            }
        }
    }

    /// Goes on after lost bytes, in the part that was under way.
    pub(crate) fn gap(&mut self, sink: Sink<'_>) {
        if matches!(self.stage, Stage::FirstHead | Stage::Head) {
            self.line.clear();
            self.end_head(sink);
        }
        self.release_line(sink);
        self.decoder.gap();
    }

    /// Ends the entity, which `has_ended_well` unless it was cut short.
    pub(crate) fn finish(&mut self, has_ended_well: bool, sink: Sink<'_>) {
        if matches!(self.stage, Stage::FirstHead | Stage::Head) {
            self.head.append(&mut self.line);
            self.end_head(sink);
        } else if !self.take_delimiter(sink) {
            self.release_line(sink);
        }
        // Mail programs show a last part whose closing delimiter is missing, so it counts as whole.
        self.end_part(has_ended_well, sink);
    }

    fn read_header_line(&mut self, bytes: &mut &[u8], sink: Sink<'_>) {
        let end = memchr(b'\n', bytes);
        let piece = split_up_to(bytes, end.map_or(bytes.len(), |end| end + 1));
        self.line.extend_from_slice(&piece[..piece.len().min(MAX_HEAD - self.line.len())]);
        if end.is_none() || self.take_delimiter(sink) {
            return;
        }
        let is_header = self.line.contains(&b':') || self.line.starts_with(b"From ");
        match &self.line[..] {
            b"\n" | b"\r\n" => {
                self.line.clear();
                self.end_head(sink);
            }
            // The blank line is missing.
            [first, ..] if !is_header && !matches!(first, b' ' | b'\t') => {
                let line = std::mem::take(&mut self.line);
                self.end_head(sink);
                self.read(&line, sink);
            }
            line if self.head.len() + line.len() >= MAX_HEAD => {
                self.line.clear();
                sink(Event::TooComplex);
            }
            _ => self.head.append(&mut self.line),
        }
    }

    fn end_head(&mut self, sink: Sink<'_>) {
        let head = Head(&self.head);
        if self.stage == Stage::FirstHead {
            sink(Event::Message(head));
        }
        let content_type = head.get("content-type").unwrap_or_default();
        self.decoder = Decoder::named(&head.get("content-transfer-encoding").unwrap_or_default());
        self.is_within_line = false;
        self.line_break = b"";
        let is_mail = [&b"message/rfc822"[..], b"message/global"]
            .iter()
            .any(|own| media_type(&content_type).eq_ignore_ascii_case(own));
        self.stage = match head::boundary(&content_type) {
            Some(boundary) if self.boundaries.len() < MAX_DEPTH => {
                self.boundaries.push(boundary);
                Stage::Between
            }
            None if is_mail && matches!(self.decoder, Decoder::Identity) && self.parts < MAX_PARTS => {
                self.parts += 1;
                Stage::Head
            }
            None if self.parts < MAX_PARTS => {
                self.parts += 1;
                sink(Event::Start(head));
                Stage::Content
            }
            _ => {
                sink(Event::TooComplex);
                Stage::Between
            }
        };
        self.head.clear();
    }

    /// Takes content up to the next line that may start with two dashes.
    fn read_to_dashes(&mut self, bytes: &mut &[u8], sink: Sink<'_>) {
        if self.line_break == b"\r" && bytes[0] == b'\n' {
            split_up_to(bytes, 1);
            self.line_break = b"\r\n";
            self.is_within_line = false;
            return;
        }
        let held = std::mem::take(&mut self.line_break);
        self.content(held, sink);
        let is_before_dashes = |&at: &usize| bytes[at + 1..].iter().take(2).all(|&byte| byte == b'-');
        let line_feed = memchr_iter(b'\n', bytes).find(is_before_dashes);
        let text = split_up_to(bytes, line_feed.unwrap_or(bytes.len()));
        split_up_to(bytes, 1);
        self.content(text.strip_suffix(b"\r").unwrap_or(text), sink);
        self.is_within_line = line_feed.is_none();
        self.line_break = match (text.ends_with(b"\r"), line_feed) {
            (true, Some(_)) => b"\r\n",
            (true, None) => b"\r",
            (false, Some(_)) => b"\n",
            (false, None) => b"",
        };
    }

    fn read_possible_delimiter(&mut self, bytes: &mut &[u8], sink: Sink<'_>) {
        let room = &bytes[..bytes.len().min(MAX_DELIMITER - self.line.len())];
        let line_feed = memchr(b'\n', room);
        self.line.extend_from_slice(split_up_to(bytes, line_feed.unwrap_or(room.len())));
        let may_be_delimiter =
            self.line.iter().take(2).all(|&byte| byte == b'-') && self.line.len() < MAX_DELIMITER;
        if line_feed.is_some() && self.take_delimiter(sink) {
            split_up_to(bytes, 1);
        } else if line_feed.is_some() || !may_be_delimiter {
            let has_return = self.line.pop_if(|last| *last == b'\r').is_some();
            self.release_line(sink);
            self.line_break = if has_return { b"\r" } else { b"" };
        }
    }

    /// Gives what was held back as content.
    fn release_line(&mut self, sink: Sink<'_>) {
        let mut line = std::mem::take(&mut self.line);
        let line_break = std::mem::take(&mut self.line_break);
        self.content(line_break, sink);
        self.content(&line, sink);
        line.clear();
        self.line = line;
        self.is_within_line = true;
    }

    /// Acts on the line under way if it is a delimiter, and returns whether it is.
    fn take_delimiter(&mut self, sink: Sink<'_>) -> bool {
        let Some(text) = self.line.trim_ascii_end().strip_prefix(b"--") else { return false };
        // RFC 2046, 5.1.1 compares only the start of the line, but one boundary may start with another.
        let is_exact = |boundary: &Vec<u8>| matches!(text.strip_prefix(&boundary[..]), Some(b"" | b"--"));
        let exact = self.boundaries.iter().rposition(is_exact);
        let Some(depth) =
            exact.or_else(|| self.boundaries.iter().rposition(|boundary| text.starts_with(boundary)))
        else {
            return false;
        };
        let is_closing = text[self.boundaries[depth].len()..].starts_with(b"--");
        self.end_part(true, sink);
        self.boundaries.truncate(if is_closing { depth } else { depth + 1 });
        self.stage = if is_closing { Stage::Between } else { Stage::Head };
        self.line.clear();
        self.head.clear();
        self.line_break = b"";
        true
    }

    fn content(&mut self, bytes: &[u8], sink: Sink<'_>) {
        if self.stage == Stage::Content {
            let decoded = self.decoder.decode(bytes, &mut self.decoded);
            if !decoded.is_empty() {
                sink(Event::Content(decoded));
            }
        }
    }

    fn end_part(&mut self, has_ended_well: bool, sink: Sink<'_>) {
        if std::mem::replace(&mut self.stage, Stage::Between) == Stage::Content {
            sink(Event::Content(self.decoder.finish(&mut self.decoded)));
            sink(Event::End(has_ended_well));
        }
    }
}
