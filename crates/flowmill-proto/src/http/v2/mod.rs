//! HTTP/2 without TLS (RFC 9113): its frames. Its exchanges are those of HTTP/1, and its bodies are given as files.

mod bodies;
mod probe;
mod resync;
mod streams;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Shorthand, Signature, Yields};
use loona_hpack::Decoder;

use super::decoder::Reserve;
use super::frames::{self, CONTINUATION, DATA, Frames, HEADERS, PUSH_PROMISE, RST_STREAM, SETTINGS};
use super::{Http, HttpExchange};
use crate::common::wire::{Partial, Reader, Short, split_up_to};
use streams::{Block, Streams};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// The highest type that is registered (RFC 9218, 7.1).
const PRIORITY_UPDATE: u8 = 16;

const END_STREAM: u8 = 0x01;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

/// The most bytes of a compressed block of headers, and of a decoder's table.
const MAX_BLOCK: usize = 256 << 10;
const MAX_TABLE: usize = 256 << 10;

/// The HTTP/2 parser.
#[derive(Default)]
pub struct Http2 {
    block: Block,
    reserve: Reserve,
}

/// What the HTTP/2 parser keeps for a flow.
#[derive(Default)]
pub struct Http2State {
    halves: [Half; 2],
    streams: Streams,
}

#[derive(Clone, Copy, Default)]
struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
    len: usize,
}

#[derive(Default)]
struct Half {
    /// The bytes of the preface so far.
    greeted: usize,
    header: Partial<9>,
    frame: Frame,
    left: usize,
    /// The first byte of a padded DATA frame.
    padding: u8,
    /// The block under way: the frame that began it, the stream that it is about, and its bytes.
    opener: Option<(Frame, u32)>,
    block: Vec<u8>,
    /// What the frames of that block have said, if rules ask about frames.
    frames: Option<Box<Frames>>,
    decoder: Option<Box<Decoder<'static>>>,
    /// The most that its table can have come to.
    table_bytes: usize,
    /// Whether a gap may have taken headers away, so that the decoder's table is partly unknown.
    has_gap: bool,
    /// Whether the next frame is being searched for.
    is_searching: bool,
    /// Whether the direction has broken the protocol, and is no longer read.
    is_lost: bool,
}

impl Half {
    /// A direction that goes on at an unknown place.
    fn after_gap() -> Self {
        Self { greeted: PREFACE.len(), has_gap: true, is_searching: true, ..Self::default() }
    }
}

impl Frame {
    fn read(header: [u8; 9]) -> Self {
        let [len_high, len_middle, len_low, kind, flags, stream @ ..] = header;
        let len = u32::from_be_bytes([0, len_high, len_middle, len_low]) as usize;
        Self { kind, flags, stream: u32::from_be_bytes(stream) & 0x7FFF_FFFF, len }
    }
}

impl Http2 {
    fn read(
        &mut self,
        state: &mut Http2State,
        mut bytes: &[u8],
        cx: &mut Parse<'_, Self>,
    ) -> Result<(), Short> {
        let direction = cx.direction();
        let (half, streams) = (&mut state.halves[direction], &mut state.streams);
        if direction == Direction::ToServer {
            let piece = split_up_to(&mut bytes, PREFACE.len() - half.greeted);
            PREFACE[half.greeted..].starts_with(piece).then_some(()).ok_or(Short)?;
            half.greeted += piece.len();
        }
        while !bytes.is_empty() {
            if half.left == 0 {
                let Some(header) = half.header.fill(&mut bytes) else { break };
                let frame = Frame::read(header);
                if half.is_searching && !resync::is_likely(frame, streams) {
                    half.header.slide(header);
                    continue;
                }
                half.is_searching = false;
                (half.frame, half.left, half.padding) = (frame, frame.len, 0);
                // An unknown type after a gap is more likely a false start than an extension.
                let is_astray = half.has_gap && frame.kind > PRIORITY_UPDATE;
                (!is_astray && half.opener.is_some() == (frame.kind == CONTINUATION))
                    .then_some(())
                    .ok_or(Short)?;
            }
            let is_first = half.left == half.frame.len;
            let piece = split_up_to(&mut bytes, half.left);
            half.left -= piece.len();
            match half.frame.kind {
                DATA => {
                    let mut data = piece;
                    if is_first && half.frame.flags & PADDED != 0 {
                        half.padding = data.split_off_first().copied().unwrap_or(0);
                    }
                    let padding = usize::from(half.padding).saturating_sub(half.left);
                    streams.read_body(half.frame.stream, &data[..data.len().saturating_sub(padding)], cx);
                }
                HEADERS | PUSH_PROMISE | CONTINUATION if half.block.len() + piece.len() > MAX_BLOCK => {
                    return Err(Short);
                }
                HEADERS | PUSH_PROMISE | CONTINUATION => half.block.extend_from_slice(piece),
                // No other frame can come within a block of headers, so its room is free.
                _ if cx.wants_updates() => half.block.extend(piece.iter().take(MAX_BLOCK - half.block.len())),
                _ => {}
            }
            if half.left == 0 {
                self.end_frame(half, streams, cx)?;
            }
        }
        Ok(())
    }

    fn end_frame(
        &mut self,
        half: &mut Half,
        streams: &mut Streams,
        cx: &mut Parse<'_, Self>,
    ) -> Result<(), Short> {
        let Frame { kind, flags, stream, len } = half.frame;
        if cx.wants_updates() {
            half.frames.get_or_insert_default().add(kind, &half.block);
        }
        if !matches!(kind, HEADERS | PUSH_PROMISE | CONTINUATION) {
            half.block.clear();
            if let Some(frames) = half.frames.take() {
                streams.show_frames(stream, *frames, cx);
            }
        }
        match kind {
            DATA => {
                let overhead = if flags & PADDED != 0 { 1 + usize::from(half.padding) } else { 0 };
                streams.add_data(stream, len.saturating_sub(overhead), flags & END_STREAM != 0, cx);
            }
            RST_STREAM => streams.reset(stream, cx),
            HEADERS | PUSH_PROMISE => {
                let mut payload = Reader(&half.block);
                let padding = if flags & PADDED != 0 { payload.len(1)? } else { 0 };
                let subject = if kind == PUSH_PROMISE { payload.u32()? & 0x7FFF_FFFF } else { stream };
                let priority = payload.take(if kind == HEADERS && flags & PRIORITY != 0 { 5 } else { 0 })?;
                if let Some(frames) = &mut half.frames {
                    frames.weight = priority.last().copied();
                }
                let (start, len) =
                    (len - payload.0.len(), payload.0.len().checked_sub(padding).ok_or(Short)?);
                half.block.drain(..start);
                half.block.truncate(len);
                half.opener = Some((half.frame, subject));
            }
            _ => {}
        }
        if let Some((opener, subject)) = half.opener.take_if(|_| flags & END_HEADERS != 0) {
            let decoder = half.decoder.get_or_insert_with(|| {
                let mut decoder = Decoder::new();
                decoder.set_max_allowed_table_size(MAX_TABLE);
                if half.has_gap {
                    resync::fill_with_unknown(&mut decoder, MAX_TABLE);
                    half.table_bytes = 2 * resync::UNKNOWN_BYTES;
                    cx.grew(half.table_bytes as isize);
                }
                decoder.into()
            });
            self.block.clear();
            decoder
                .decode_with_cb(&half.block, |name, value| self.block.add(&name, &value))
                .or(Err(Short))?;
            if self.block.is_cut {
                cx.count_limit("http2.headers_too_long");
            }
            // Each header may have become an entry.
            half.table_bytes = (half.table_bytes + self.block.new_bytes(half.block.len())).min(2 * MAX_TABLE);
            cx.grew(self.block.new_bytes(half.block.len()) as isize);
            let mut frames = half.frames.take();
            if let Some(frames) = &mut frames {
                frames.add_table_sizes(&half.block);
            }
            half.block.clear();
            // A promise is a whole request that the server makes for the client.
            let (direction, is_last) = match opener.kind {
                PUSH_PROMISE => (Direction::ToServer, true),
                _ => (cx.direction(), opener.flags & END_STREAM != 0),
            };
            streams.add_headers(subject, direction, (&self.block, frames.as_deref()), is_last, cx);
        }
        Ok(())
    }
}

#[doc(hidden)]
impl Parser for Http2 {
    const PROTOCOL: &'static str = "http2";
    const EVENT: &'static str = "http";
    const RULE_NAMES: &'static [&'static str] = &["http"];
    const FIELDS: &'static [Field] = super::fields::DECLARED_FOR_HTTP2;
    const SHORTHANDS: &'static [Shorthand] = frames::SHORTHANDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[
        ("http2.headers_too_long", &[]),
        ("http2.malformed", &["http2.invalid_frame_data"]),
        ("http2.too_many_streams", &[]),
    ];
    const YIELDS: Yields = Yields::Heads;
    const HAS_FILES: bool = true;
    type Message = HttpExchange;
    type State = Http2State;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        probe::probe(sample)
    }

    fn parse(&mut self, state: &mut Http2State, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let direction = cx.direction();
        if direction == Direction::ToServer
            && state.halves[direction].greeted == 0
            && cx.flow().original_protocol() == Some(Http::PROTOCOL)
            && state.streams.adopt_upgraded_request(bytes, cx)
        {
            return;
        }
        std::mem::swap(&mut self.reserve, &mut state.streams.common.reserve);
        let has_failed = !state.halves[direction].is_lost && self.read(state, bytes, cx).is_err();
        std::mem::swap(&mut self.reserve, &mut state.streams.common.reserve);
        if has_failed {
            let half = &mut state.halves[direction];
            if half.has_gap {
                // The search was misled. It goes on with the next segment, which bounds the work for each.
                *half = Half::after_gap();
            } else {
                // The same holds for a block of headers or a table that is too large.
                cx.count_limit("http2.malformed");
                *half = Half { is_lost: true, ..Half::default() };
            }
        }
        if state.halves.iter().all(|half| half.is_lost) {
            cx.stop();
        }
    }

    fn gap(&mut self, state: &mut Http2State, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        let direction = cx.direction();
        let half = &mut state.halves[direction];
        let Some(len) = len.filter(|_| !half.is_lost) else { return };
        let holds_headers = matches!(half.frame.kind, HEADERS | PUSH_PROMISE | CONTINUATION);
        match (half.left as u64).checked_sub(len).filter(|_| !holds_headers) {
            Some(left) => {
                half.left = left as usize;
                state.streams.mark_damaged(half.frame.stream, len, cx);
                half.is_lost = left == 0 && self.end_frame(half, &mut state.streams, cx).is_err();
            }
            None => {
                *half = Half::after_gap();
                state.streams.mark_unfinished_damaged(cx);
            }
        }
    }

    fn memory(&self, state: &Http2State) -> usize {
        state.halves.iter().map(|half| half.block.capacity() + half.table_bytes).sum::<usize>()
            + state.streams.memory()
    }

    fn finish(&mut self, state: &mut Http2State, cx: &mut Parse<'_, Self>) {
        state.streams.finish(cx);
    }
}
