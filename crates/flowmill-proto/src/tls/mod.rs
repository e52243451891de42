//! SSL 3 and TLS: the handshake messages in the records, until the clear part is over.

mod certificate;
#[cfg(feature = "tls-keys")]
mod decrypt;
#[cfg(any(feature = "quic", feature = "tls-keys"))]
pub(crate) mod derive;
pub(crate) mod fields;
pub(crate) mod fingerprint;
pub(crate) mod hello;
mod message;
mod probe;
mod record;
mod tds;

use flowmill_core::Direction::{self, ToClient, ToServer};
use flowmill_core::{Field, Flow, Parse, Parser, Probe, Sample, SegmentKind, Shorthand, Signature, Yields};

use crate::common::wire::{Partial, split_up_to};
use crate::detect::settle;
#[cfg(feature = "tls-keys")]
pub use decrypt::{DecryptingTls, TlsKeys};
pub use message::TlsHandshake;
use record::{ALERT, CHANGE_CIPHER, HANDSHAKE, HEARTBEAT};

const CLIENT_HELLO: u8 = 1;
const SERVER_HELLO: u8 = 2;
const CERTIFICATE: u8 = 11;
const SERVER_KEY_EXCHANGE: u8 = 12;
const CERTIFICATE_REQUEST: u8 = 13;
const SERVER_HELLO_DONE: u8 = 14;
const CLIENT_KEY_EXCHANGE: u8 = 16;

/// The most that is kept of a message. The longest real chains of certificates are a quarter of this.
const MAX_MESSAGE: usize = 128 << 10;
/// The most bytes that are not records, before a direction is given up.
const MAX_STRAY: u16 = 4096;

/// The TLS parser.
pub struct Tls;

/// This parser, or the one that also decrypts.
trait TlsParser: Parser<Message = TlsHandshake> {}

impl TlsParser for Tls {}

/// What the TLS parser keeps for a flow.
#[derive(Default)]
pub struct TlsState {
    halves: [Half; 2],
    handshake: TlsHandshake,
    has_emitted_head: [bool; 2],
    /// Whether the client's next flight is of use. That is so if the server has asked for its certificate, or may have done so
    /// in a gap, and if rules ask about its key exchange.
    awaits_client: bool,
    /// Whether the server's head is to wait for the certificates that TLS 1.3 encrypts.
    awaits_decryption: bool,
    /// Present if the handshake is wrapped in TDS.
    tds: Option<[tds::Packets; 2]>,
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
    /// Shows the modules a direction's hello, with the server's certificates, unless that has been done.
    fn emit_head(&mut self, direction: Direction, cx: &mut Parse<'_, impl TlsParser>) {
        let hello = [&self.handshake.client_hello, &self.handshake.server_hello][direction];
        let has_chain = direction == ToClient && !self.handshake.chains[ToClient].is_empty();
        if (!hello.is_empty() || has_chain) && !std::mem::replace(&mut self.has_emitted_head[direction], true)
        {
            self.handshake.note_flow(cx.flow());
            cx.emit_head_of(&self.handshake, direction, || false);
        }
    }

    /// Notes that nothing more is to be learnt from a direction, and shows the modules what they have not seen.
    fn end_half(&mut self, direction: Direction, cx: &mut Parse<'_, impl TlsParser>) {
        if !std::mem::replace(&mut self.halves[direction].is_over, true) {
            self.emit_head(direction, cx);
            if direction == ToServer {
                self.emit_client_chain(cx);
            }
        }
    }

    /// Shows the modules the client's head again, if it now has a certificate.
    fn emit_client_chain(&mut self, cx: &mut Parse<'_, impl TlsParser>) {
        if self.handshake.client_certificates().next().is_some() {
            self.handshake.note_flow(cx.flow());
            cx.emit_head_of(&self.handshake, ToServer, || false);
        }
    }

    fn read_records(&mut self, direction: Direction, mut bytes: &[u8], cx: &mut Parse<'_, impl TlsParser>) {
        while !bytes.is_empty() && !self.halves[direction].is_over {
            let half = &mut self.halves[direction];
            if half.record_left > 0 {
                let fragment = split_up_to(&mut bytes, half.record_left);
                half.record_left -= fragment.len();
                if half.is_handshake {
                    self.read_messages(direction, fragment, cx);
                }
            } else if let Some(header) = half.record_header.fill(&mut bytes)
                && !self.start_record(direction, header)
            {
                self.end_half(direction, cx);
            }
        }
    }

    /// Returns whether the direction is still worth reading.
    fn start_record(&mut self, direction: Direction, header: [u8; 5]) -> bool {
        let (half, handshake) = (&mut self.halves[direction], &mut self.handshake);
        let is_first = !std::mem::replace(&mut half.has_begun, true);
        let record =
            record::read_header(header).filter(|_| half.stray == 0 || record::has_usual_version(header));
        match (record, header) {
            (Some((kind @ (HANDSHAKE | ALERT | HEARTBEAT), len)), _) => {
                (half.record_left, half.is_handshake) = (len, kind == HANDSHAKE);
                true
            }
            (Some((kind, _)), _) => {
                let is_whole = direction == ToClient && half.stray == 0 && !handshake.server_hello.is_empty();
                handshake.was_abbreviated |=
                    kind == CHANGE_CIPHER && is_whole && handshake.chains[ToClient].is_empty();
                false
            }
            (None, [0x80..=0xFF, _, CLIENT_HELLO, 0 | 3, _]) if is_first => {
                handshake.has_ssl2_hello = true;
                false
            }
            // The hello of a server of SSL 2, which has only its version to tell.
            (None, [0x80..=0xFF, _, 4, ..]) if is_first && handshake.has_ssl2_hello => {
                handshake.server_hello.extend([0, 2].into_iter().chain([0; 36]));
                false
            }
            (None, _) => {
                half.record_header.slide(header);
                half.stray += 1;
                half.stray < MAX_STRAY
            }
        }
    }

    fn read_messages(&mut self, direction: Direction, mut bytes: &[u8], cx: &mut Parse<'_, impl TlsParser>) {
        while !bytes.is_empty() && !self.halves[direction].is_over {
            let (half, handshake) = (&mut self.halves[direction], &mut self.handshake);
            if half.message_left == 0 {
                let Some([kind, high, middle, low]) = half.message_header.fill(&mut bytes) else { return };
                half.message_left = u32::from_be_bytes([0, high, middle, low]) as usize;
                if kind == [CLIENT_KEY_EXCHANGE, SERVER_KEY_EXCHANGE][direction] && cx.wants_updates() {
                    handshake.has_key_exchange[direction] = true;
                    cx.emit_update(handshake, direction);
                }
                half.message = match (direction, kind) {
                    (ToServer, CLIENT_HELLO) if handshake.client_hello.is_empty() => kind,
                    (ToClient, SERVER_HELLO) if handshake.server_hello.is_empty() => kind,
                    (_, CERTIFICATE) if handshake.chains[direction].is_empty() => kind,
                    (_, CERTIFICATE_REQUEST | SERVER_HELLO_DONE | CLIENT_KEY_EXCHANGE) => {
                        self.awaits_client |=
                            kind == CERTIFICATE_REQUEST || kind == SERVER_HELLO_DONE && cx.wants_updates();
                        return self.end_half(direction, cx);
                    }
                    _ => 0,
                };
                if half.message != 0 && half.message_left > MAX_MESSAGE && half.stray == 0 {
                    cx.count_limit("tls.message_too_long");
                }
            }
            let piece = split_up_to(&mut bytes, half.message_left);
            half.message_left -= piece.len();
            let body = match half.message {
                CLIENT_HELLO => &mut handshake.client_hello,
                SERVER_HELLO => &mut handshake.server_hello,
                CERTIFICATE => &mut handshake.chains[direction],
                _ => continue,
            };
            body.extend_from_slice(&piece[..piece.len().min(MAX_MESSAGE - body.len())]);
            match (direction, half.message) {
                _ if half.message_left > 0 => {}
                (ToServer, CLIENT_HELLO) | (ToClient, CERTIFICATE) => self.emit_head(direction, cx),
                (ToServer, _) => self.end_half(direction, cx),
                (ToClient, _) if handshake.version() <= Some(0x0303) => {}
                // From TLS 1.3 on, all after the hello is encrypted.
                (ToClient, _) if self.awaits_decryption => half.is_over = true,
                (ToClient, _) => self.end_half(direction, cx),
            }
        }
    }

    fn read(&mut self, mut bytes: &[u8], cx: &mut Parse<'_, impl TlsParser>) {
        let direction = cx.direction();
        if bytes.first() == Some(&tds::PRELOGIN) && self.is_new() {
            self.tds = Some(Default::default());
        }
        while !bytes.is_empty() {
            let records = match &mut self.tds {
                Some(packets) => packets[direction].unwrap(&mut bytes),
                None => std::mem::take(&mut bytes),
            };
            self.read_records(direction, records, cx);
        }
    }

    fn pass_gap(&mut self, len: Option<u64>, cx: &mut Parse<'_, impl TlsParser>) {
        let direction = cx.direction();
        let (half, Some(len)) = (&mut self.halves[direction], len) else { return };
        if half.is_over {
            return;
        }
        self.awaits_client |= direction == ToClient;
        if let Some(packets) = &mut self.tds {
            packets[direction].skip(len);
        }
        // What there is of a hello may still have the name, and of a chain the first certificate.
        let is_in_chain = half.message_left > 0 && half.message == CERTIFICATE;
        let record_left = half.record_left.saturating_sub(len.try_into().unwrap_or(usize::MAX));
        *half = Half { record_left, stray: half.stray + 1, has_begun: true, ..Half::default() };
        if is_in_chain || half.stray >= MAX_STRAY {
            self.end_half(direction, cx);
        } else if direction == ToServer {
            self.emit_head(direction, cx);
        }
    }

    fn is_new(&self) -> bool {
        self.tds.is_none() && self.halves.iter().all(|half| !half.has_begun && half.record_header.is_empty())
    }

    /// Whether the clear part of the handshake has nothing more to tell.
    fn is_over(&self) -> bool {
        let [client, server] = &self.halves;
        let awaits_client = client.message_left > 0 || self.awaits_client && client.has_begun;
        server.is_over && (client.is_over || !awaits_client)
    }

    /// Emits the handshake, and leaves the state as new.
    fn conclude(&mut self, cx: &mut Parse<'_, impl TlsParser>) {
        for direction in Direction::BOTH {
            self.end_half(direction, cx);
            self.emit_head(direction, cx);
        }
        if !self.handshake.has_whole_client_hello() {
            cx.count("tls.hello_unread");
        }
        if !self.handshake.is_empty() {
            self.handshake.note_flow(cx.flow());
            cx.emit(&self.handshake);
        }
        let mut handshake = std::mem::take(&mut self.handshake);
        handshake.clear();
        *self = Self { handshake, ..Self::default() };
    }
}

#[doc(hidden)]
impl Parser for Tls {
    const PROTOCOL: &'static str = "tls";
    const RULE_NAMES: &'static [&'static str] = &["ssl"];
    const FIELDS: &'static [Field] = fields::DECLARED;
    const SHORTHANDS: &'static [Shorthand] = fields::SHORTHANDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[("tls.message_too_long", &[])];
    const YIELDS: Yields = Yields::Heads;
    type Message = TlsHandshake;
    type State = TlsState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut TlsState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
        if state.is_over() {
            cx.stop();
        }
    }

    fn gap(&mut self, state: &mut TlsState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.pass_gap(len, cx);
    }

    fn memory(&self, state: &TlsState) -> usize {
        state.handshake.memory()
    }

    fn finish(&mut self, state: &mut TlsState, cx: &mut Parse<'_, Self>) {
        state.conclude(cx);
    }

    /// Segments that start with an alert, a heartbeat or a handshake still show their records' headers.
    fn segment_kind(flow: &Flow, segment: &[u8]) -> SegmentKind {
        match segment {
            [0x14..=0x16 | 0x18, 3, 0..=4, ..] => SegmentKind::Clear,
            // SQL Server may encrypt the login alone, and go on in the clear.
            [0x17, 3, 0..=4, ..] if flow.original_protocol() != Some("tds") => SegmentKind::Ciphertext,
            _ => SegmentKind::Unmarked,
        }
    }

    fn is_idle(&self, state: &TlsState) -> bool {
        state.is_new()
    }
}
