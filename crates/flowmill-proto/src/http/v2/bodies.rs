//! The DATA frames of one stream, decompressed and made into files.

use flowmill_core::{Direction, Parse};

use super::Http2;
use crate::http::HttpExchange;
use crate::http::codec::Fault;
use crate::http::decoder::{Decoder, Reserve};
use crate::http::files::{BodyFiles, Paused, Source};

/// One direction's body, from its first byte on.
pub(super) struct Body {
    direction: Direction,
    decoder: Option<Decoder>,
    files: BodyFiles,
}

/// What the bodies of a connection share.
#[derive(Default)]
pub(super) struct Common {
    /// It is the pipeline's, and is lent to a connection for each call.
    pub reserve: Reserve,
    pub paused: Option<Paused>,
}

impl Body {
    pub(super) fn new(exchange: &HttpExchange, direction: Direction, cx: &mut Parse<'_, Http2>) -> Box<Self> {
        let decoder = exchange.head(direction).map_or(Ok(None), Decoder::of);
        if decoder.is_err() {
            cx.count_limit("http.too_many_codings");
        }
        cx.grew(size_of::<Self>() as isize);
        Box::new(Self { direction, decoder: decoder.unwrap_or_default(), files: BodyFiles::default() })
    }

    pub(super) fn memory(&self) -> usize {
        size_of::<Self>() + self.decoder.as_ref().map_or(0, Decoder::memory) + self.files.memory()
    }

    /// Takes the next bytes, or with `None` what the decoder has held back.
    pub(super) fn read(
        &mut self,
        bytes: Option<&[u8]>,
        exchange: &mut HttpExchange,
        common: &mut Common,
        cx: &mut Parse<'_, Http2>,
    ) {
        let mut source = Source { exchange, direction: self.direction, paused: &mut common.paused };
        let mut out = |bytes: &[u8]| self.files.read(bytes, &mut source, cx);
        let Some(decoder) = &mut self.decoder else { return out(bytes.unwrap_or_default()) };
        let before = decoder.memory();
        let result = decoder.push(bytes, &mut common.reserve, &mut out);
        cx.grew(decoder.memory().saturating_sub(before) as isize);
        exchange.is_undecoded[self.direction] |= result.is_err();
        match result {
            Err(Fault::TooLarge) => cx.count_limit("http.decoded_too_large"),
            Err(Fault::Corrupt) => cx.count("http.bad_encoding"),
            _ => {}
        }
    }

    /// A decompressor cannot go on without the lost bytes.
    pub(super) fn gap(
        &mut self,
        len: u64,
        exchange: &mut HttpExchange,
        common: &mut Common,
        cx: &mut Parse<'_, Http2>,
    ) {
        self.read(None, exchange, common, cx);
        self.files.gap(if self.decoder.is_some() { 0 } else { len });
    }

    pub(super) fn end(mut self, exchange: &mut HttpExchange, common: &mut Common, cx: &mut Parse<'_, Http2>) {
        self.read(None, exchange, common, cx);
        self.files.end(&mut Source { exchange, direction: self.direction, paused: &mut common.paused }, cx);
    }
}
