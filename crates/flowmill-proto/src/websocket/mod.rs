//! WebSocket (RFC 6455), with the compression of RFC 7692.

mod fields;
mod message;
mod probe;

use flate2::{Decompress, FlushDecompress};
use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Shorthand, Signature, Yields};

use crate::common::framing::{Framed, Framer, Resync};
use crate::common::wire::{Reader, Short};
use crate::detect::{require, settle};
pub use message::WebSocketFrame;

const IS_COMPRESSED: u8 = 0x40;
const IS_MASKED: u8 = 0x80;
const FIRST_CONTROL: u8 = 8;
/// The most bytes that are kept of a message, before and after it is decompressed.
const MAX_MESSAGE: usize = 1 << 20;
const INFLATER_BYTES: usize = 48 << 10;

/// The WebSocket parser.
#[derive(Default)]
pub struct WebSocket;

/// What the WebSocket parser keeps for a flow.
#[derive(Default)]
pub struct WebSocketState {
    framers: [Framer; 2],
    halves: [Half; 2],
}

#[derive(Default)]
struct Half {
    /// The fragments so far of the message under way.
    message: Vec<u8>,
    is_compressed: bool,
    /// A message may refer to those before it.
    inflater: Option<Box<Decompress>>,
}

/// Reads a frame's header, and returns the length of its payload and its mask.
fn read_header(reader: &mut Reader<'_>) -> Result<(u64, Option<[u8; 4]>), Short> {
    let [_, second] = reader.array()?;
    let len = match second & !IS_MASKED {
        126 => reader.u16()?.into(),
        127 => reader.u64()?,
        len => len.into(),
    };
    Ok((len, (second & IS_MASKED != 0).then(|| reader.array()).transpose()?))
}

impl Half {
    fn end_message(&mut self, cx: &mut Parse<'_, WebSocket>) -> Option<Vec<u8>> {
        let mut message = std::mem::take(&mut self.message);
        if !std::mem::take(&mut self.is_compressed) {
            return Some(message);
        }
        // RFC 7692, 7.2.2.
        message.extend([0, 0, 0xFF, 0xFF]);
        let inflater = self.inflater.get_or_insert_with(|| {
            cx.grew(INFLATER_BYTES as isize);
            Decompress::new(false).into()
        });
        let start = inflater.total_in();
        let mut plain: Vec<u8> = Vec::new();
        let mut is_sound = true;
        while is_sound && plain.len() == plain.capacity() && plain.len() < MAX_MESSAGE {
            plain.reserve_exact((4 * message.len()).max(plain.len()).min(MAX_MESSAGE - plain.len()));
            let unread = &message[(inflater.total_in() - start) as usize..];
            match inflater.decompress_vec(unread, &mut plain, FlushDecompress::Sync) {
                Ok(flate2::Status::StreamEnd) => {
                    inflater.reset(false);
                    break;
                }
                result => is_sound = result.is_ok(),
            }
        }
        if !is_sound || plain.len() >= MAX_MESSAGE {
            cx.count_limit(if is_sound { "websocket.too_long" } else { "websocket.bad_compression" });
            inflater.reset(false);
        }
        Some(plain).filter(|plain| is_sound || !plain.is_empty())
    }
}

impl Framed<WebSocket> for WebSocketState {
    const MOST: usize = MAX_MESSAGE;
    const TOO_LONG: Option<&'static str> = Some("websocket.too_long");
    const MALFORMED: &'static str = "websocket.malformed";
    const RESYNC: Resync = Resync::AtSegments;

    fn framers(&mut self) -> &mut [Framer; 2] {
        &mut self.framers
    }

    fn length(&self, bytes: &[u8], _: Direction) -> Result<usize, Probe> {
        let mut reader = Reader(bytes);
        let (len, _) = read_header(&mut reader)?;
        let len = usize::try_from(len).ok().filter(|&len| len < usize::MAX / 2).ok_or(Probe::No)?;
        Ok(len + bytes.len() - reader.0.len())
    }

    /// Only a client masks its frames.
    fn is_start(&self, bytes: &[u8], direction: Direction) -> Result<(), Probe> {
        require(matches!(bytes[0], 0x81 | 0x82 | 0xC1 | 0xC2 | 0x88..=0x8A))?;
        let (len, mask) = read_header(&mut Reader(bytes))?;
        require(mask.is_some() == (direction == Direction::ToServer) && len <= MAX_MESSAGE as u64)
    }

    fn take(&mut self, pdu: &[u8], cx: &mut Parse<'_, WebSocket>) {
        let mut reader = Reader(pdu);
        let Ok((_, mask)) = read_header(&mut reader) else { return };
        let unmasked =
            reader.0.iter().zip(mask.unwrap_or_default().into_iter().cycle()).map(|(byte, mask)| byte ^ mask);
        let mut frame =
            WebSocketFrame { first_byte: pdu[0], mask: mask.map(u32::from_be_bytes), payload: None };
        let half = &mut self.halves[cx.direction()];
        // A control frame may come between the fragments of a message.
        if frame.opcode() >= FIRST_CONTROL {
            frame.payload = Some(unmasked.collect());
            return cx.emit(&frame);
        } else if frame.opcode() != 0 {
            half.message.clear();
            half.is_compressed = pdu[0] & IS_COMPRESSED != 0;
        }
        let room = MAX_MESSAGE - half.message.len();
        if reader.0.len() > room {
            cx.count_limit("websocket.too_long");
        }
        half.message.extend(unmasked.take(room));
        if frame.is_final() {
            frame.payload = half.end_message(cx);
        }
        cx.emit(&frame);
    }

    fn take_start(&mut self, start: &[u8], _: usize, cx: &mut Parse<'_, WebSocket>) {
        self.take(start, cx);
        self.lose(cx);
    }

    fn lose(&mut self, cx: &mut Parse<'_, WebSocket>) {
        self.halves[cx.direction()] = Half::default();
    }
}

#[doc(hidden)]
impl Parser for WebSocket {
    const PROTOCOL: &'static str = "websocket";
    const FIELDS: &'static [Field] = WebSocketFrame::FIELDS;
    const SHORTHANDS: &'static [Shorthand] = fields::SHORTHANDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[
        ("websocket.bad_compression", &[]),
        ("websocket.malformed", &[]),
        ("websocket.too_long", &["websocket.skip_end_of_payload", "websocket.reassembly_limit_reached"]),
    ];
    const YIELDS: Yields = Yields::Messages;
    type Message = WebSocketFrame;
    type State = WebSocketState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut WebSocketState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
    }

    fn unfinished(&mut self, state: &mut WebSocketState, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        state.read_unfinished(bytes, cx);
    }

    fn gap(&mut self, state: &mut WebSocketState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.pass_gap(len, cx);
    }

    fn is_idle(&self, state: &WebSocketState) -> bool {
        state.framers.iter().all(Framer::is_idle)
            && state
                .halves
                .iter()
                .all(|half| half.message.is_empty() && !half.is_compressed && half.inflater.is_none())
    }

    fn memory(&self, state: &WebSocketState) -> usize {
        state
            .halves
            .iter()
            .map(|half| half.message.capacity() + half.inflater.as_ref().map_or(0, |_| INFLATER_BYTES))
            .sum()
    }
}
