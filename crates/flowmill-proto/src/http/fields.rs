//! What events, filters and rules see of an exchange.

use flowmill_core::Keyword::{self, Content, Length, Modifier, Name, PcreFlag};
use flowmill_core::{Buffers, Direction, Field, Fields, FilePart, Message};

use super::files::ContentRange;
use super::head::{Head, Known};
use super::message::Http2Stream;
use super::{HttpExchange, HttpHalf, buffers, form, frames};
use crate::detect::contains;

/// A buffer of Suricata's, which `buffers` writes.
const fn buffer(path: &'static str, keywords: &'static [Keyword]) -> Field {
    Field::text(path).for_rules().keywords(keywords)
}

pub(super) const METHOD: Field =
    buffer("method", &[Name("http.method"), Modifier("http_method"), PcreFlag('M')])
        .to_server()
        .within(START)
        .common();
pub(super) const URI: Field = buffer(
    "uri",
    &[Name("http.uri"), Modifier("http_uri"), Content("uricontent"), Length("urilen", "norm"), PcreFlag('U')],
)
.to_server();
pub(super) const RAW_URI: Field = buffer(
    "uri.raw",
    &[Name("http.uri.raw"), Modifier("http_raw_uri"), Length("urilen", "raw"), PcreFlag('I')],
)
.to_server()
.within(START);
pub(super) const REQUEST_LINE: Field =
    buffer("request_line", &[Name("http.request_line"), Name("http_request_line")]).to_server().within(START);
pub(super) const HOST: Field =
    buffer("host", &[Name("http.host"), Modifier("http_host"), PcreFlag('W')]).to_server().domain_name();
pub(super) const RAW_HOST: Field =
    buffer("host.raw", &[Name("http.host.raw"), Modifier("http_raw_host"), PcreFlag('Z')])
        .to_server()
        .within(START);
pub(super) const USER_AGENT: Field =
    buffer("user_agent", &[Name("http.user_agent"), Modifier("http_user_agent"), PcreFlag('V')]).to_server();
pub(super) const REFERER: Field =
    buffer("referer", &[Name("http.referer"), Name("http_referer")]).to_server().within(START);
pub(super) const ACCEPT: Field =
    buffer("accept", &[Name("http.accept"), Name("http_accept")]).to_server().within(START).common();
pub(super) const ACCEPT_ENCODING: Field =
    buffer("accept_enc", &[Name("http.accept_enc"), Name("http_accept_enc")])
        .to_server()
        .within(START)
        .common();
pub(super) const ACCEPT_LANGUAGE: Field =
    buffer("accept_lang", &[Name("http.accept_lang"), Name("http_accept_lang")])
        .to_server()
        .within(START)
        .common();
pub(super) const REQUEST_HEADER: Field =
    buffer("request_header", &[Name("http.request_header")]).to_server().within(START).repeated();
pub(super) const STATUS: Field =
    buffer("stat_code", &[Name("http.stat_code"), Modifier("http_stat_code"), PcreFlag('S')])
        .to_client()
        .within(START)
        .common();
pub(super) const REASON: Field =
    buffer("stat_msg", &[Name("http.stat_msg"), Modifier("http_stat_msg"), PcreFlag('Y')])
        .to_client()
        .within(START)
        .common();
pub(super) const RESPONSE_LINE: Field =
    buffer("response_line", &[Name("http.response_line"), Name("http_response_line")])
        .to_client()
        .within(START);
pub(super) const SERVER: Field = buffer("server", &[Name("http.server")]).to_client().within(START);
pub(super) const LOCATION: Field = buffer("location", &[Name("http.location")]).to_client().within(START);
pub(super) const RESPONSE_HEADER: Field =
    buffer("response_header", &[Name("http.response_header")]).to_client().within(START).repeated();
pub(super) const VERSION: Field =
    buffer("protocol_version", &[Name("http.protocol"), Name("http_protocol")]).within(START).common();
pub(super) const START: Field = buffer("start", &[Name("http.start"), Name("http_start")]);
pub(super) const HEADERS: Field =
    buffer("header", &[Name("http.header"), Modifier("http_header"), PcreFlag('H')]);
pub(super) const RAW_HEADERS: Field =
    buffer("header.raw", &[Name("http.header.raw"), Modifier("http_raw_header"), PcreFlag('D')]);
pub(super) const HEADER_NAMES: Field =
    buffer("header_names", &[Name("http.header_names"), Name("http_header_names")]).common();
pub(super) const COOKIE: Field = buffer(
    "cookie",
    &[
        Name("http.cookie"),
        Modifier("http_cookie"),
        Modifier("http_raw_cookie"),
        PcreFlag('C'),
        PcreFlag('K'),
    ],
)
.within(START);
pub(super) const CONNECTION: Field =
    buffer("connection", &[Name("http.connection"), Name("http_connection")]).within(START).common();
pub(super) const CONTENT_TYPE: Field =
    buffer("content_type", &[Name("http.content_type"), Name("http_content_type")]).within(START).common();
pub(super) const CONTENT_LENGTH: Field =
    buffer("content_len", &[Name("http.content_len"), Name("http_content_len")]).within(START).common();

pub(super) const DECLARED: &[Field] = &[
    Field::text("hostname").to_server(),
    Field::number("http_port").to_server(),
    Field::text("url").to_server(),
    Field::text("http_method").to_server(),
    Field::text("http_user_agent").to_server(),
    Field::text("http_refer").to_server(),
    Field::text("xff").to_server(),
    Field::text("http_content_type").to_client(),
    Field::text("protocol").keywords(&[]),
    Field::number("status").to_client(),
    Field::text("status_string").to_client(),
    Field::text("redirect").to_client(),
    Field::text("content_range.raw").to_client(),
    Field::number("content_range.start").to_client(),
    Field::number("content_range.end").to_client(),
    Field::number("content_range.size").to_client(),
    Field::text("version").keywords(&[]),
    Field::number("http2.stream_id"),
    Field::text("request_headers.name").keywords(&[]).to_server().repeated(),
    Field::text("request_headers.value").keywords(&[]).to_server().repeated(),
    Field::text("response_headers.name").keywords(&[]).to_client().repeated(),
    Field::text("response_headers.value").keywords(&[]).to_client().repeated(),
    // Rules see heads, and these are known only after the bodies.
    Field::number("length").keywords(&[]),
    Field::flag("partial").keywords(&[]),
    Field::flag("request_partial").keywords(&[]),
    Field::body("request_body")
        .keywords(&[Name("http.request_body"), Modifier("http_client_body"), PcreFlag('P')])
        .to_server(),
    Field::body("response_body")
        .keywords(&[Name("http.response_body"), Modifier("http_server_body"), PcreFlag('Q')])
        .to_client(),
    METHOD,
    URI,
    RAW_URI,
    REQUEST_LINE,
    HOST,
    RAW_HOST,
    USER_AGENT,
    REFERER,
    ACCEPT,
    ACCEPT_ENCODING,
    ACCEPT_LANGUAGE,
    REQUEST_HEADER,
    STATUS,
    REASON,
    RESPONSE_LINE,
    SERVER,
    LOCATION,
    RESPONSE_HEADER,
    VERSION,
    START,
    HEADERS,
    RAW_HEADERS,
    HEADER_NAMES,
    COOKIE,
    CONNECTION,
    CONTENT_TYPE,
    CONTENT_LENGTH,
];

/// HTTP/2 also has the fields of its frames.
pub(super) const DECLARED_FOR_HTTP2: &[Field] = &{
    let mut all = [METHOD; DECLARED.len() + frames::DECLARED.len()];
    let (shared, own) = all.split_at_mut(DECLARED.len());
    shared.copy_from_slice(DECLARED);
    own.copy_from_slice(&frames::DECLARED);
    all
};

/// A header whose name has one of these words most likely holds something that lets its reader log in.
const SECRET_WORDS: [&str; 7] = ["auth", "cookie", "key", "pass", "secret", "session", "token"];

fn write_range(raw: &[u8], range: Option<ContentRange>, out: &mut dyn Fields) {
    out.open_group("content_range");
    out.bytes("raw", raw);
    if let Some(ContentRange { first, last, total }) = range {
        out.number("start", first);
        out.number("end", last);
        if let Some(total) = total {
            out.number("size", total);
        }
    }
    out.close();
}

/// The headers of a `head` of HTTP/2 as they were sent, with the pseudo-headers first.
fn sent_headers<'a>(head: &'a Head, pseudo_headers: &'a [u8]) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let lines = pseudo_headers.split(|&byte| byte == b'\n');
    let pseudo = lines.filter_map(|line| Some(line.split_at(memchr::memchr(b' ', line)?)));
    pseudo.chain(head.headers().filter(|(name, _)| !name.eq_ignore_ascii_case(b"host")))
}

fn stream_buffers(
    exchange: &HttpExchange,
    stream: &Http2Stream,
    direction: Direction,
    out: &mut Buffers<'_>,
) {
    if let Some(frames) = &stream.frames {
        frames[direction].buffers(out);
    }
    if let Some(head) = exchange.head(direction).filter(|_| out.wants(&frames::HEADER_NAME)) {
        for (name, _) in sent_headers(head, &stream.pseudo_headers[direction]).chain(head.trailers()) {
            out.put(&frames::HEADER_NAME, name);
        }
    }
}

fn write_stream(exchange: &HttpExchange, stream: &Http2Stream, out: &mut dyn Fields) {
    out.bytes("version", b"2");
    out.open_group("http2");
    out.number("stream_id", stream.id.into());
    out.close();
    for (direction, list) in Direction::BOTH.into_iter().zip(["request_headers", "response_headers"]) {
        let Some(head) = exchange.head(direction) else { continue };
        out.open_list(list);
        for (name, value) in sent_headers(head, &stream.pseudo_headers[direction]) {
            out.open_group("header");
            out.bytes("name", name);
            match name != b":authority" && SECRET_WORDS.iter().any(|word| contains(name, word)) {
                true => out.password("value", value),
                false => out.url("value", value.trim_ascii_start()),
            }
            out.close();
        }
        out.close();
    }
}

/// The names are those of Suricata's EVE records.
impl Message for HttpExchange {
    fn fields(&self, out: &mut dyn Fields) {
        if let Some((host, port)) = self.authority() {
            out.bytes("hostname", host);
            if let Some(port) = port {
                out.number("http_port", port);
            }
        }
        if let Some(request) = self.head(Direction::ToServer) {
            out.url("url", request.part(1));
            out.bytes("http_method", request.part(0));
            if let Some(agent) = request.known(Known::UserAgent) {
                out.bytes("http_user_agent", agent);
            }
            if let Some(referer) = request.known(Known::Referer) {
                out.url("http_refer", referer);
            }
            if let Some(clients) = request.forwarded_for() {
                out.bytes("xff", clients);
            }
        }
        if let Some(media_type) = self.content_type() {
            out.bytes("http_content_type", media_type);
        }
        match self.request().or(self.response()).map(HttpHalf::version) {
            Some([]) if self.is_damaged[Direction::ToServer] => {}
            Some([]) => out.bytes("protocol", b"HTTP/0.9"),
            Some(version) => out.bytes("protocol", version),
            None => {}
        }
        if let Some(status) = self.status() {
            match self.head(Direction::ToClient).map(|head| head.part(1)) {
                Some(text) if !text.iter().all(u8::is_ascii_digit) => out.bytes("status_string", text),
                _ => out.number("status", status.into()),
            }
            let location = self
                .response()
                .filter(|_| status / 100 == 3)
                .and_then(|response| response.header("location"));
            if let Some(location) = location {
                out.url("redirect", location);
            }
        }
        if let Some((raw, range)) = self.content_range() {
            write_range(raw, range, out);
        }
        if let Some(stream) = &self.stream {
            write_stream(self, stream, out);
        }
        out.number("length", self.body_lens[Direction::ToClient]);
        if self.is_partial(Direction::ToClient) {
            out.flag("partial", true);
        }
        if self.is_partial(Direction::ToServer) {
            out.flag("request_partial", true);
        }
    }

    fn buffers(&self, direction: Direction, out: &mut Buffers<'_>) {
        buffers::write(self, direction, out);
        if let Some(stream) = &self.stream {
            stream_buffers(self, stream, direction, out);
        }
        if out.wants_event_fields() {
            self.fields(out);
        }
    }

    #[inline]
    fn transaction(&self) -> Option<u32> {
        Some(self.transaction)
    }

    fn uploads<'a>(&self, window: &'a [u8], is_at_start: bool) -> Option<Vec<FilePart<'a>>> {
        let delimiter = form::delimiter(self.request()?.header("content-type")?)?;
        Some(form::files(window, is_at_start, &delimiter).collect())
    }
}
