//! HTTP/0.9, 1.0 and 1.1, and in `v2` HTTP/2.

mod buffers;
mod codec;
mod connection;
mod decoder;
mod fields;
mod files;
mod form;
mod frames;
mod framing;
mod head;
mod message;
mod probe;
mod queue;
mod start_line;
mod state;
mod uri;
mod v2;

use std::fmt;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Signature, Upcoming, Yields};

use connection::Connection;
use decoder::Reserve;
pub use head::Headers;
pub use message::{HttpExchange, HttpHalf};
pub use state::HttpState;
use state::{HeadPool, Phase};
pub use v2::{Http2, Http2State};

/// The HTTP/1 parser.
#[derive(Default)]
pub struct Http {
    heads: HeadPool,
    reserve: Reserve,
}

impl Http {
    #[inline(always)]
    fn connection<'a, 'b>(
        &'a mut self,
        state: &'a mut HttpState,
        cx: &'a mut Parse<'b, Self>,
    ) -> Connection<'a, 'b> {
        Connection { state, heads: &mut self.heads, reserve: &mut self.reserve, cx }
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}

#[doc(hidden)]
impl Parser for Http {
    const PROTOCOL: &'static str = "http";
    const RULE_NAMES: &'static [&'static str] = &["http1"];
    const FIELDS: &'static [Field] = fields::DECLARED;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[
        ("http.bad_chunk", &["http.invalid_request_chunk_len", "http.invalid_response_chunk_len"]),
        (
            "http.bad_content_length",
            &[
                "http.invalid_content_length_field_in_request",
                "http.invalid_content_length_field_in_response",
            ],
        ),
        ("http.bad_encoding", &["http.gzip_decompression_failed"]),
        (
            "http.bad_transfer_encoding",
            &[
                "http.invalid_transfer_encoding_value_in_request",
                "http.invalid_transfer_encoding_value_in_response",
            ],
        ),
        (
            "http.conflicting_lengths",
            &[
                "http.duplicate_content_length_field_in_request",
                "http.duplicate_content_length_field_in_response",
            ],
        ),
        ("http.decoded_too_large", &["http.compression_bomb"]),
        ("http.form_too_complex", &[]),
        ("http.head_too_long", &["http.request_field_too_long", "http.response_field_too_long"]),
        ("http.malformed", &[]),
        ("http.too_many_codings", &["http.too_many_encoding_layers"]),
        ("http.too_many_requests", &[]),
    ];
    const YIELDS: Yields = Yields::HeadsAndBodies;
    const HAS_FILES: bool = true;
    const HANDS_OVER: bool = true;
    type Message = HttpExchange;
    type State = HttpState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        if sample.is_cut_short() && start_line::starts_request_line(sample.bytes()) {
            return Probe::FromClient;
        }
        probe::probe(sample.bytes())
    }

    #[inline]
    fn parse(&mut self, state: &mut HttpState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let direction = cx.direction();
        let mut connection = self.connection(state, cx);
        connection.read(direction, bytes);
        connection.skip_body(direction);
    }

    #[inline]
    fn unskip(&mut self, state: &mut HttpState, direction: Direction, len: u64) {
        let half = &mut state.halves[direction];
        if let Phase::Body(framing) = &mut half.phase {
            framing.unskip(len);
            half.body_len -= len;
        }
    }

    fn gap(&mut self, state: &mut HttpState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        let direction = cx.direction();
        self.connection(state, cx).gap(direction, len);
    }

    fn end(&mut self, state: &mut HttpState, cx: &mut Parse<'_, Self>) {
        let direction = cx.direction();
        self.connection(state, cx).end(direction);
    }

    fn memory(&self, state: &HttpState) -> usize {
        state.memory()
    }

    fn finish(&mut self, state: &mut HttpState, cx: &mut Parse<'_, Self>) {
        self.connection(state, cx).finish();
    }

    #[inline]
    fn is_idle(&self, state: &HttpState) -> bool {
        state.is_idle()
    }

    #[inline]
    fn prefetch(&self, state: &HttpState, upcoming: Upcoming) -> bool {
        state.prefetch(upcoming)
    }
}
