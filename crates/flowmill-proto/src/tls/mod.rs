//! SSL 3 and TLS: records, and the handshake messages in them, until the clear part is over.

mod certificate;
pub(crate) mod fingerprint;
pub(crate) mod handshake;
pub(crate) mod hello;

use flowmill_engine::Direction::{self, ToClient, ToServer};
use flowmill_engine::{Field, Parse, Parser, Probe, Sample, Signature};

use crate::detect::{Judged, at, only_if, require, role, settle};
use crate::wire::{Partial, split_up_to};
pub use handshake::TlsHandshake;

const CHANGE_CIPHER: u8 = 20;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
const HEARTBEAT: u8 = 24;

const CLIENT_HELLO: u8 = 1;
const SERVER_HELLO: u8 = 2;
const CERTIFICATE: u8 = 11;

/// RFC 5246, 6.2.3.
const MAX_RECORD: usize = (1 << 14) + 2048;
/// The most that is kept of a message. The longest real chains of certificates are a quarter of this.
const MAX_MESSAGE: usize = 128 << 10;
/// The most bytes that are not records, before a direction is given up.
const MAX_STRAY: u16 = 4096;

/// The type and length in a record's header, if it is one.
fn record([kind, major, minor, high, low]: [u8; 5]) -> Option<(u8, usize)> {
    let len = usize::from(u16::from_be_bytes([high, low]));
    ((CHANGE_CIPHER..=HEARTBEAT).contains(&kind) && major == 3 && minor <= 4 && len <= MAX_RECORD)
        .then_some((kind, len))
}

fn judge(sample: &Sample<'_>) -> Judged {
    if sample.bytes()[0] >= 0x80 {
        // A hello of SSL 2, whose three lengths add up (RFC 5246, E.2).
        let mut lengths = at(sample, 5);
        let len = 9 + lengths.len(2)? + lengths.len(2)? + lengths.len(2)?;
        return only_if(at(sample, 0).len(2)? == 0x8000 + len, Probe::FromClient);
    }
    let (kind, len) = record(at(sample, 0).array()?).ok_or(Probe::No)?;
    let next = at(sample, 5 + len).array().map(record);
    if kind != HANDSHAKE {
        require(len > 0 && !matches!(next, Ok(None)))?;
        return only_if(kind == APPLICATION_DATA && len >= 16 || kind != HEARTBEAT && len <= 128, Probe::Yes);
    }
    // A handshake record is also searched for within other bytes, so it needs more evidence.
    let mut message = at(sample, 5);
    match (len, message.u8()?) {
        (..6, first) => only_if(
            matches!(next?, Some((HANDSHAKE, _))),
            if first == CLIENT_HELLO { Probe::FromClient } else { Probe::Yes },
        ),
        (_, first @ (CLIENT_HELLO | SERVER_HELLO)) => only_if(
            matches!((message.len(3)?, message.u16()?), (38..0x1_0000, 0x0300..=0x0304 | 0x7F00..=0x7F1C)),
            role(first == CLIENT_HELLO),
        ),
        (_, CERTIFICATE) => only_if(message.len(3)? == message.len(3)? + 3, Probe::Yes),
        (_, 4 | 12..=16 | 22) => only_if(message.len(3)? + 4 == len, Probe::Yes),
        _ => Err(Probe::No),
    }
}

/// The TLS parser.
pub struct Tls;

/// What the TLS parser keeps for a flow.
#[derive(Default)]
pub struct TlsState {
    halves: [Half; 2],
    handshake: TlsHandshake,
    was_previewed: [bool; 2],
}

#[derive(Clone, Copy, Default)]
struct Half {
    record_header: Partial<5>,
    record_left: usize,
    is_handshake: bool,
    message_header: Partial<4>,
    message_left: usize,
    /// The type of the message under way, or zero if it is not kept.
    message: u8,
    stray: u16,
    has_begun: bool,
    /// Whether nothing more is to be learnt from this direction.
    is_over: bool,
}

impl TlsState {
    fn preview(&mut self, direction: Direction, cx: &mut Parse<'_, Tls>) {
        let hello = [&self.handshake.client_hello, &self.handshake.server_hello][direction];
        let has_chain = direction == ToClient && !self.handshake.chain.is_empty();
        if (!hello.is_empty() || has_chain) && !std::mem::replace(&mut self.was_previewed[direction], true) {
            cx.preview(&self.handshake, direction, || false);
        }
    }

    fn read(&mut self, direction: Direction, mut bytes: &[u8]) {
        while !bytes.is_empty() && !self.halves[direction].is_over {
            let half = &mut self.halves[direction];
            if half.record_left > 0 {
                let fragment = split_up_to(&mut bytes, half.record_left);
                half.record_left -= fragment.len();
                if half.is_handshake {
                    self.read_messages(direction, fragment);
                }
            } else if let Some(header) = half.record_header.fill(&mut bytes) {
                self.start_record(direction, header);
            }
        }
    }

    fn start_record(&mut self, direction: Direction, header: [u8; 5]) {
        let (half, handshake) = (&mut self.halves[direction], &mut self.handshake);
        match (record(header), header) {
            (Some((kind @ (HANDSHAKE | ALERT | HEARTBEAT), len)), _) => {
                (half.record_left, half.is_handshake) = (len, kind == HANDSHAKE)
            }
            (Some((kind, _)), _) => {
                let is_whole = direction == ToClient && half.stray == 0 && !handshake.server_hello.is_empty();
                handshake.was_abbreviated |= kind == CHANGE_CIPHER && is_whole;
                half.is_over = true;
            }
            (None, [0x80..=0xFF, _, CLIENT_HELLO, 0 | 3, _]) if !half.has_begun => {
                (handshake.has_ssl2_hello, half.is_over) = (true, true)
            }
            // The hello of a server of SSL 2, which has only its version to tell.
            (None, [0x80..=0xFF, _, 4, ..]) if !half.has_begun && handshake.has_ssl2_hello => {
                handshake.server_hello.extend([0, 2].into_iter().chain([0; 36]));
                half.is_over = true;
            }
            (None, _) => {
                half.record_header.slide(header);
                half.stray += 1;
                half.is_over = half.stray >= MAX_STRAY;
            }
        }
        half.has_begun = true;
    }

    fn read_messages(&mut self, direction: Direction, mut bytes: &[u8]) {
        let (half, handshake) = (&mut self.halves[direction], &mut self.handshake);
        while !bytes.is_empty() && !half.is_over {
            if half.message_left == 0 {
                let Some([kind, high, middle, low]) = half.message_header.fill(&mut bytes) else { return };
                half.message_left = u32::from_be_bytes([0, high, middle, low]) as usize;
                half.message = match (direction, kind) {
                    (ToServer, CLIENT_HELLO) => kind,
                    (ToClient, SERVER_HELLO) if handshake.server_hello.is_empty() => kind,
                    (ToClient, CERTIFICATE) => kind,
                    // The key exchange, a request for a certificate, or the end of the server's flight.
                    (_, 12..=14 | 16) => return half.is_over = true,
                    _ => 0,
                };
            }
            let piece = split_up_to(&mut bytes, half.message_left);
            half.message_left -= piece.len();
            let body = match half.message {
                CLIENT_HELLO => &mut handshake.client_hello,
                SERVER_HELLO => &mut handshake.server_hello,
                CERTIFICATE => &mut handshake.chain,
                _ => continue,
            };
            body.extend_from_slice(&piece[..piece.len().min(MAX_MESSAGE - body.len())]);
            // From TLS 1.3 on, all after the hello is encrypted.
            half.is_over = half.message_left == 0
                && (half.message != SERVER_HELLO || handshake.version() > Some(0x0303));
        }
    }
}

#[doc(hidden)]
impl Parser for Tls {
    const PROTOCOL: &'static str = "tls";
    const FIELDS: &'static [Field] = handshake::DECLARED;
    type Message = TlsHandshake;
    type State = TlsState;

    fn signatures(&self) -> Vec<Signature> {
        let any = || Signature::stream([]);
        vec![
            Signature::message([HANDSHAKE, 3]),
            any()
                .byte(0, |kind| matches!(kind, CHANGE_CIPHER | ALERT | APPLICATION_DATA))
                .at(1, [3])
                .byte(2, |minor| minor <= 3),
            any()
                .byte(0, |high| high >= 0x80)
                .at(2, [CLIENT_HELLO])
                .byte(3, |major| major == 0 || major == 3),
        ]
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(judge(sample))
    }

    fn parse(&mut self, state: &mut TlsState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(cx.direction(), bytes);
        if state.halves[cx.direction()].is_over {
            state.preview(cx.direction(), cx);
        }
        let [client, server] = &state.halves;
        if server.is_over && (client.is_over || client.message_left == 0) {
            cx.stop();
        }
    }

    fn gap(&mut self, state: &mut TlsState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        let (half, Some(len)) = (&mut state.halves[cx.direction()], len) else { return };
        if half.is_over || half.message_left > 0 && half.message != 0 && half.message != SERVER_HELLO {
            // What there is of a hello may still have the name, and of a chain the first certificate.
            half.is_over = true;
        } else {
            let record_left = half.record_left.saturating_sub(len.try_into().unwrap_or(usize::MAX));
            *half = Half {
                record_left,
                stray: half.stray + 1,
                has_begun: true,
                is_over: half.stray >= MAX_STRAY,
                ..Half::default()
            };
        }
    }

    fn memory(&self, TlsState { handshake, .. }: &TlsState) -> usize {
        handshake.client_hello.capacity() + handshake.server_hello.capacity() + handshake.chain.capacity()
    }

    fn finish(&mut self, state: &mut TlsState, cx: &mut Parse<'_, Self>) {
        Direction::BOTH.into_iter().for_each(|direction| state.preview(direction, cx));
        if !state.handshake.is_empty() {
            cx.emit(&state.handshake);
        }
        state.handshake.clear();
        (state.halves, state.was_previewed) = Default::default();
    }

    fn is_idle(&self, state: &TlsState) -> bool {
        state.halves.iter().all(|half| !half.has_begun && half.record_header.is_empty())
    }
}
