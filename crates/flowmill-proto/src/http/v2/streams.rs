//! The open streams of an HTTP/2 connection, each of which is an exchange.

use std::collections::BTreeMap;

use flowmill_core::Direction::{self, ToClient, ToServer};
use flowmill_core::Parse;

use super::Http2;
use super::bodies::{Body, Common};
use crate::http::HttpExchange;
use crate::http::files::Paused;
use crate::http::frames::Frames;
use crate::http::head::{Head, Known, Progress};
use crate::http::message::Http2Stream;

/// The most that is kept of a block's headers. One byte can stand for a whole entry of the table.
const MAX_LIST: usize = 128 << 10;
const MAX_PSEUDO: usize = 16 << 10;
/// Beyond either of these, the oldest stream is emitted as it stands.
const MAX_STREAMS: usize = 1024;
const MAX_HELD: usize = 4 << 20;

/// A decoded block of headers.
#[derive(Default)]
pub(super) struct Block {
    method: Vec<u8>,
    path: Vec<u8>,
    status: Vec<u8>,
    /// All pseudo-headers, as an exchange keeps them.
    pseudo: Vec<u8>,
    /// The others as HTTP/1 would send them.
    lines: Vec<u8>,
    /// Whether headers were left out for want of room.
    pub is_cut: bool,
}

impl Block {
    pub(super) fn clear(&mut self) {
        [&mut self.method, &mut self.path, &mut self.status, &mut self.pseudo, &mut self.lines]
            .into_iter()
            .for_each(Vec::clear);
        self.is_cut = false;
    }

    /// The most that it can add to a decoder's table, if it was sent in `len` bytes.
    pub(super) fn new_bytes(&self, len: usize) -> usize {
        self.method.len() + self.path.len() + self.lines.len() + 4 * len
    }

    pub(super) fn add(&mut self, name: &[u8], value: &[u8]) {
        // RFC 9113, 8.2.1 forbids line breaks, which would make further headers here.
        let put = |out: &mut Vec<u8>, text: &[u8]| {
            out.extend(text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }))
        };
        if name.starts_with(b":") && self.pseudo.len() + name.len() + value.len() <= MAX_PSEUDO {
            put(&mut self.pseudo, &[name, b" ", value].concat());
            self.pseudo.push(b'\n');
        }
        match name {
            b":method" if self.method.is_empty() => put(&mut self.method, value),
            b":path" if self.path.is_empty() => put(&mut self.path, value),
            b":status" if self.status.is_empty() => put(&mut self.status, value),
            _ if self.lines.len() + name.len() + value.len() > MAX_LIST => self.is_cut = true,
            // A header without a name refers to an entry that a gap has taken away.
            [] => {}
            [b':', ..] if name != b":authority" => {}
            _ => {
                put(&mut self.lines, if name == b":authority" { b"host" } else { name.trim_ascii() });
                self.lines.extend_from_slice(b": ");
                put(&mut self.lines, value);
                self.lines.extend_from_slice(b"\r\n");
            }
        }
    }
}

#[derive(Default)]
struct Stream {
    exchange: HttpExchange,
    has_ended: [bool; 2],
    cost: usize,
    bodies: [Option<Box<Body>>; 2],
}

impl Stream {
    fn new(id: u32, cx: &mut Parse<'_, Http2>) -> Self {
        let stream = Some(Http2Stream { id, ..Http2Stream::default() }.into());
        let exchange = HttpExchange { transaction: cx.new_transaction(), stream, ..HttpExchange::default() };
        Self { exchange, ..Self::default() }
    }

    fn set_pseudo_headers(&mut self, direction: Direction, lines: &[u8]) {
        lines.clone_into(&mut self.exchange.stream.get_or_insert_default().pseudo_headers[direction]);
    }

    fn frames(&mut self) -> &mut [Frames; 2] {
        self.exchange.stream.get_or_insert_default().frames.get_or_insert_default()
    }

    /// Notes that `len` bytes of a body are lost. With 0, it is not known how many.
    fn lose(&mut self, len: u64, common: &mut Common, cx: &mut Parse<'_, Http2>) {
        let direction = cx.direction();
        self.exchange.is_damaged[direction] = true;
        if cx.wants_files() {
            let body = self.bodies[direction].get_or_insert_with(|| Body::new(&self.exchange, direction, cx));
            body.gap(len, &mut self.exchange, common, cx);
        }
    }

    fn end_body(&mut self, direction: Direction, common: &mut Common, cx: &mut Parse<'_, Http2>) {
        if let Some(body) = self.bodies[direction].take() {
            body.end(&mut self.exchange, common, cx);
        }
    }

    fn is_unfinished(&self, direction: Direction) -> bool {
        (self.exchange.heads[direction].is_some() || self.bodies[direction].is_some())
            && !self.has_ended[direction]
    }
}

#[derive(Default)]
pub(super) struct Streams {
    open: BTreeMap<u32, Stream>,
    held: usize,
    /// The highest id that has had headers.
    highest: u32,
    pub common: Common,
}

impl Streams {
    pub(super) fn memory(&self) -> usize {
        let bodies =
            self.open.values().flat_map(|stream| stream.bodies.iter().flatten()).map(|body| body.memory());
        self.held
            + self.open.len() * 2 * Head::OVERHEAD
            + bodies.chain(self.common.paused.iter().map(Paused::memory)).sum::<usize>()
    }

    pub(super) fn is_open(&self, id: u32) -> bool {
        self.open.contains_key(&id)
    }

    /// Whether a stream is open, or a client may have opened it in a gap.
    pub(super) fn may_be_in_use(&self, id: u32) -> bool {
        self.is_open(id) || id % 2 == 1 && id.abs_diff(self.highest) <= 2 * MAX_STREAMS as u32
    }

    /// Opens stream 1 with the HTTP/1 request that asked for the upgrade, which is answered on that stream
    /// (RFC 7540, 3.2). Returns `false` if `bytes` are not the head of such a request.
    pub(super) fn adopt_upgraded_request(&mut self, mut bytes: &[u8], cx: &mut Parse<'_, Http2>) -> bool {
        let cost = bytes.len();
        let mut head = Head::default();
        let is_request = !bytes.starts_with(b"PRI ")
            && matches!(head.read_start(&mut bytes, ToServer, false, |_| {}), Progress::Started { .. })
            && head.read_headers(&mut bytes) == Progress::Complete;
        if !is_request || self.highest > 0 {
            return false;
        }
        let mut stream = Stream { has_ended: [true, false], cost, ..Stream::new(1, cx) };
        let host = head.known(Known::Host).unwrap_or_default();
        let pseudo = [b":method ", head.part(0), b"\n:path ", head.part(1), b"\n:authority ", host].concat();
        stream.set_pseudo_headers(ToServer, &pseudo);
        stream.exchange.heads[ToServer] = Some(head.into());
        self.open.insert(1, stream);
        self.held += cost;
        self.highest = 1;
        cx.grew(Head::OVERHEAD as isize);
        true
    }

    pub(super) fn add_headers(
        &mut self,
        id: u32,
        direction: Direction,
        (block, frames): (&Block, Option<&Frames>),
        is_last: bool,
        cx: &mut Parse<'_, Http2>,
    ) {
        let parts: Option<[&[u8]; 3]> = match (direction, &block.status[..]) {
            (ToServer, _) => (!block.method.is_empty()).then_some([&block.method, &block.path, b"HTTP/2"]),
            (ToClient, status) => {
                matches!(status, [b'2'..=b'9', b'0'..=b'9', b'0'..=b'9']).then_some([b"HTTP/2", status, b""])
            }
        };
        let is_interim = direction == ToClient && block.status.starts_with(b"1");
        if is_interim || parts.is_none() && !self.open.contains_key(&id) {
            if let Some(frames) = frames {
                self.show_frames(id, frames.clone(), cx);
            }
            return;
        }
        self.highest = self.highest.max(id);
        let stream = self.open.entry(id).or_insert_with(|| Stream::new(id, cx));
        if let Some(frames) = frames {
            stream.frames()[direction].merge(frames);
        }
        match (&mut stream.exchange.heads[direction], parts) {
            (Some(head), _) => head.add_trailers(&block.lines),
            (head, Some(parts)) => {
                *head = Some(Head::from_parts(parts, &block.lines).into());
                stream.set_pseudo_headers(direction, &block.pseudo);
                cx.emit_head_of(&stream.exchange, direction, || !is_last);
            }
            (None, None) => {}
        }
        if frames.is_some() {
            cx.emit_update(&stream.exchange, direction);
        }
        let cost = block.method.len() + block.path.len() + block.pseudo.len() + block.lines.len();
        (stream.cost, self.held) = (stream.cost + cost, self.held + cost);
        cx.grew((cost + Head::OVERHEAD) as isize);
        self.end_if(is_last, id, direction, cx);
        while (self.open.len() > MAX_STREAMS || self.held > MAX_HELD)
            && let Some(&oldest) = self.open.keys().next()
        {
            cx.count_limit("http2.too_many_streams");
            self.reset(oldest, cx);
        }
    }

    /// Shows rules the latest frames in the call's direction. Those of the connection, or of a stream that is not open, are a
    /// transaction of their own, which has no event.
    pub(super) fn show_frames(&mut self, id: u32, frames: Frames, cx: &mut Parse<'_, Http2>) {
        let direction = cx.direction();
        if let Some(stream) = self.open.get_mut(&id) {
            stream.frames()[direction].merge(&frames);
            cx.emit_update(&stream.exchange, direction);
        } else {
            let mut stream = Stream::new(id, cx);
            stream.frames()[direction] = frames;
            cx.emit_update(&stream.exchange, direction);
        }
    }

    pub(super) fn add_data(&mut self, id: u32, len: usize, is_last: bool, cx: &mut Parse<'_, Http2>) {
        if let Some(stream) = self.open.get_mut(&id) {
            stream.exchange.body_lens[cx.direction()] += len as u64;
            self.end_if(is_last, id, cx.direction(), cx);
        }
    }

    /// Takes bytes of a DATA frame, without its padding.
    pub(super) fn read_body(&mut self, id: u32, bytes: &[u8], cx: &mut Parse<'_, Http2>) {
        let direction = cx.direction();
        if cx.wants_files()
            && let Some(Stream { exchange, bodies, .. }) = self.open.get_mut(&id)
        {
            let body = bodies[direction].get_or_insert_with(|| Body::new(exchange, direction, cx));
            body.read(Some(bytes), exchange, &mut self.common, cx);
        }
    }

    fn end_if(&mut self, is_last: bool, id: u32, direction: Direction, cx: &mut Parse<'_, Http2>) {
        let Some(stream) = self.open.get_mut(&id).filter(|_| is_last) else { return };
        stream.has_ended[direction] = true;
        stream.end_body(direction, &mut self.common, cx);
        if stream.has_ended[ToClient] && !stream.is_unfinished(ToServer) {
            self.emit(id, cx);
        }
    }

    /// Notes that `len` bytes of a DATA frame are lost.
    pub(super) fn mark_damaged(&mut self, id: u32, len: u64, cx: &mut Parse<'_, Http2>) {
        if let Some(stream) = self.open.get_mut(&id) {
            stream.lose(len, &mut self.common, cx);
        }
    }

    /// Marks every message in the call's direction that has begun and not ended.
    pub(super) fn mark_unfinished_damaged(&mut self, cx: &mut Parse<'_, Http2>) {
        let direction = cx.direction();
        for stream in self.open.values_mut().filter(|stream| stream.is_unfinished(direction)) {
            stream.lose(0, &mut self.common, cx);
        }
    }

    /// Emits a stream before its end.
    pub(super) fn reset(&mut self, id: u32, cx: &mut Parse<'_, Http2>) {
        let Some(stream) = self.open.get_mut(&id) else { return };
        for direction in Direction::BOTH {
            stream.exchange.is_damaged[direction] |= stream.is_unfinished(direction);
        }
        self.emit(id, cx);
    }

    fn emit(&mut self, id: u32, cx: &mut Parse<'_, Http2>) {
        if let Some(mut stream) = self.open.remove(&id) {
            Direction::BOTH
                .into_iter()
                .for_each(|direction| stream.end_body(direction, &mut self.common, cx));
            self.held -= stream.cost;
            cx.emit(&stream.exchange);
        }
    }

    pub(super) fn finish(&mut self, cx: &mut Parse<'_, Http2>) {
        while let Some(&oldest) = self.open.keys().next() {
            self.reset(oldest, cx);
        }
        Paused::close(self.common.paused.take(), cx);
    }
}
