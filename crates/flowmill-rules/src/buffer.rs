//! The buffers that rules look into: their keywords, and where each is to be had.

use flowmill_core::Direction;

const REQUEST: [bool; 2] = [true, false];
const RESPONSE: [bool; 2] = [false, true];
const BOTH: [bool; 2] = [true, true];

const PACKET: &[&str] = &[];
const HTTP: &[&str] = &["http", "http2"];
/// The bodies of HTTP/2 are not parsed, and no other protocol's files are.
const HTTP1: &[&str] = &["http"];
const DNS: &[&str] = &["dns"];
const TLS: &[&str] = &["tls"];
const QUIC: &[&str] = &["quic"];
const HELLO: &[&str] = &["tls", "quic"];
const SSH: &[&str] = &["ssh"];

macro_rules! buffers {
    ($($buffer:ident: $protocols:expr, $directions:expr, $sticky:literal, $modifiers:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Buffer { $($buffer),* }

        /// Each buffer with its protocols, its directions, its sticky keywords and its content modifiers.
        const TABLE: &[(Buffer, &[&str], [bool; 2], &str, &str)] =
            &[$((Buffer::$buffer, $protocols, $directions, $sticky, $modifiers)),*];
    };
}

buffers! {
    Payload: PACKET, BOTH, "pkt_data", "";
    Ipv4Header: PACKET, BOTH, "ipv4.hdr", "";
    Ipv6Header: PACKET, BOTH, "ipv6.hdr", "";
    TcpHeader: PACKET, BOTH, "tcp.hdr", "";
    UdpHeader: PACKET, BOTH, "udp.hdr", "";
    Icmpv4Header: PACKET, BOTH, "icmpv4.hdr", "";
    Icmpv6Header: PACKET, BOTH, "icmpv6.hdr", "";

    Method: HTTP, REQUEST, "http.method", "http_method";
    Uri: HTTP, REQUEST, "http.uri", "http_uri";
    RawUri: HTTP, REQUEST, "http.uri.raw", "http_raw_uri";
    RequestLine: HTTP, REQUEST, "http.request_line http_request_line", "";
    Host: HTTP, REQUEST, "http.host", "http_host";
    RawHost: HTTP, REQUEST, "http.host.raw", "http_raw_host";
    UserAgent: HTTP, REQUEST, "http.user_agent", "http_user_agent";
    Referer: HTTP, REQUEST, "http.referer http_referer", "";
    Accept: HTTP, REQUEST, "http.accept http_accept", "";
    AcceptEncoding: HTTP, REQUEST, "http.accept_enc http_accept_enc", "";
    AcceptLanguage: HTTP, REQUEST, "http.accept_lang http_accept_lang", "";
    RequestHeader: HTTP, REQUEST, "http.request_header", "";
    Status: HTTP, RESPONSE, "http.stat_code", "http_stat_code";
    Reason: HTTP, RESPONSE, "http.stat_msg", "http_stat_msg";
    ResponseLine: HTTP, RESPONSE, "http.response_line http_response_line", "";
    Server: HTTP, RESPONSE, "http.server", "";
    Location: HTTP, RESPONSE, "http.location", "";
    ResponseHeader: HTTP, RESPONSE, "http.response_header", "";
    Version: HTTP, BOTH, "http.protocol http_protocol", "";
    Start: HTTP, BOTH, "http.start http_start", "";
    Headers: HTTP, BOTH, "http.header", "http_header";
    RawHeaders: HTTP, BOTH, "http.header.raw", "http_raw_header";
    HeaderNames: HTTP, BOTH, "http.header_names http_header_names", "";
    Cookie: HTTP, BOTH, "http.cookie", "http_cookie http_raw_cookie";
    Connection: HTTP, BOTH, "http.connection http_connection", "";
    ContentType: HTTP, BOTH, "http.content_type http_content_type", "";
    ContentLength: HTTP, BOTH, "http.content_len http_content_len", "";
    RequestBody: HTTP1, REQUEST, "http.request_body", "http_client_body";
    ResponseBody: HTTP1, RESPONSE, "http.response_body", "http_server_body";
    File: HTTP1, BOTH, "file.data file_data", "";

    Query: DNS, REQUEST, "dns.query dns_query", "";
    QuestionName: DNS, BOTH, "dns.queries.rrname dns.query.name", "";
    AnswerName: DNS, BOTH, "dns.answers.rrname dns.answer.name", "";
    Opcode: DNS, BOTH, "", "";
    Rcode: DNS, RESPONSE, "", "";
    QuestionType: DNS, BOTH, "", "";

    Sni: TLS, REQUEST, "tls.sni tls_sni", "";
    Alpn: TLS, BOTH, "tls.alpn", "";
    TlsVersion: TLS, BOTH, "", "";
    Subject: TLS, BOTH, "tls.cert_subject tls_cert_subject", "";
    Issuer: TLS, BOTH, "tls.cert_issuer tls_cert_issuer", "";
    Serial: TLS, BOTH, "tls.cert_serial tls_cert_serial", "";
    Fingerprint: TLS, BOTH, "tls.cert_fingerprint tls_cert_fingerprint", "";
    AltName: TLS, BOTH, "tls.subjectaltname", "";
    Certificate: TLS, BOTH, "tls.certs", "";
    Ja3: HELLO, REQUEST, "ja3.hash ja3_hash", "";
    Ja3Text: HELLO, REQUEST, "ja3.string ja3_string", "";
    Ja3s: TLS, RESPONSE, "ja3s.hash", "";
    Ja3sText: TLS, RESPONSE, "ja3s.string", "";
    Ja4: HELLO, REQUEST, "ja4.hash ja4_hash", "";
    QuicSni: QUIC, REQUEST, "quic.sni", "";
    QuicAgent: QUIC, REQUEST, "quic.ua", "";

    SshVersion: SSH, BOTH, "ssh.proto ssh_proto", "";
    SshSoftware: SSH, BOTH, "ssh.software ssh_software", "";
}

impl Buffer {
    pub(crate) const COUNT: usize = TABLE.len();

    pub(crate) fn is_of_certificate(self) -> bool {
        matches!(
            self,
            Self::Subject
                | Self::Issuer
                | Self::Serial
                | Self::Fingerprint
                | Self::AltName
                | Self::Certificate
        )
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|row| row.0)
    }

    #[inline]
    pub(crate) fn numbered(number: u8) -> Self {
        TABLE[usize::from(number)].0
    }

    /// Each keyword, and whether it applies to what follows it and not to the content before it.
    pub(crate) fn keywords(self) -> impl Iterator<Item = (&'static str, bool)> {
        let (.., sticky, modifiers) = TABLE[self as usize];
        sticky
            .split_whitespace()
            .map(|name| (name, true))
            .chain(modifiers.split_whitespace().map(|name| (name, false)))
    }

    /// The protocols whose messages have it. There are none for a part of a packet.
    pub(crate) fn protocols(self) -> &'static [&'static str] {
        TABLE[self as usize].1
    }

    pub(crate) fn goes(self, direction: Direction) -> bool {
        TABLE[self as usize].2[direction]
    }

    #[inline]
    pub(crate) fn is_body(self) -> bool {
        matches!(self, Self::RequestBody | Self::ResponseBody | Self::File)
    }

    /// Whether it is most of the traffic.
    #[inline]
    pub(crate) fn is_bulk(self) -> bool {
        self == Self::Payload || self.is_body()
    }

    /// Whether a message may have several, any of which may match.
    pub(crate) fn is_multiple(self) -> bool {
        use Buffer::*;
        matches!(
            self,
            RequestHeader
                | ResponseHeader
                | Query
                | QuestionName
                | AnswerName
                | QuestionType
                | Alpn
                | AltName
                | Certificate
        )
    }

    /// Whether it is a small part of `http.start`, letter for letter.
    pub(crate) fn is_in_start(self) -> bool {
        use Buffer::*;
        let is_own = matches!(self, Uri | Host | UserAgent | Headers | RawHeaders | HeaderNames | Start);
        self.protocols() == HTTP && !is_own
    }

    /// Whether most messages have one of a few texts in it, so that it tells rules apart badly.
    pub(crate) fn is_common(self) -> bool {
        use Buffer::*;
        matches!(
            self,
            Method
                | Status
                | Reason
                | Version
                | Accept
                | AcceptEncoding
                | AcceptLanguage
                | Connection
                | ContentType
                | ContentLength
                | HeaderNames
        )
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct BufferSet(u128);

impl BufferSet {
    pub(crate) fn add(&mut self, buffer: Buffer) {
        self.0 |= 1 << buffer as u8;
    }

    #[inline]
    pub(crate) fn has(self, buffer: Buffer) -> bool {
        self.0 >> buffer as u8 & 1 != 0
    }

    pub(crate) fn has_any(self, is_meant: impl Fn(Buffer) -> bool) -> bool {
        Buffer::all().any(|buffer| self.has(buffer) && is_meant(buffer))
    }
}

/// Buffers back to back, each behind its number and its length.
#[derive(Clone, Copy, Default)]
pub(crate) struct Packed<'a>(pub &'a [u8]);

impl<'a> Packed<'a> {
    /// Appends a buffer to `out`, with the text that `write` appends.
    #[inline]
    pub(crate) fn append(out: &mut Vec<u8>, buffer: Buffer, write: impl FnOnce(&mut Vec<u8>)) {
        out.extend_from_slice(&[buffer as u8, 0, 0, 0, 0]);
        let start = out.len();
        write(out);
        let len = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&len.to_le_bytes());
    }

    #[inline]
    pub(crate) fn texts(self, wanted: Buffer) -> impl Iterator<Item = &'a [u8]> {
        self.filter(move |&(buffer, _)| buffer == wanted).map(|(_, text)| text)
    }
}

impl<'a> Iterator for Packed<'a> {
    type Item = (Buffer, &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (&[number, len @ ..], rest) = self.0.split_first_chunk::<5>()?;
        let text;
        (text, self.0) = rest.split_at_checked(u32::from_le_bytes(len) as usize)?;
        Some((Buffer::numbered(number), text))
    }
}
