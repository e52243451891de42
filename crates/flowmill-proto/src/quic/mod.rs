//! QUIC, up to the client's hello. Initial packets are encrypted with keys that anyone can derive.

mod crypto;
mod hello;
mod packet;

use arrayvec::ArrayVec;
use flowmill_engine::{Direction, Field, Parse, Parser, Probe, Sample, Signature};

use crate::detect::{Judged, at, only_if, require, settle};
use crate::wire::Reader;
use crypto::CryptoStream;
pub use hello::QuicHello;
use packet::{Packet, is_google, is_known};

/// The datagrams within which the hello must be whole.
const MAX_DATAGRAMS: u8 = 32;
/// The last version of Google's whose hello is not encrypted.
const LAST_PLAIN: u32 = u32::from_be_bytes(*b"Q049");

/// The version in a long header, or in the header that Google used up to Q043.
fn version(datagram: &[u8]) -> Option<u32> {
    match datagram.first()? {
        0x80.. => Reader(datagram).at(1).u32().ok(),
        flags if flags & 0x09 == 0x09 => {
            Reader(datagram).at(9).u32().ok().filter(|&version| is_google(version))
        }
        _ => None,
    }
}

/// A header without a version, as after the handshake.
fn judge_short(sample: &Sample<'_>) -> Judged {
    let (first, start) = (sample.bytes()[0], &sample.bytes()[..sample.bytes().len().min(48)]);
    // The first answer of one of Google's servers, a rejection, is not encrypted.
    if first < 0x10 && start.windows(8).any(|tag| matches!(tag, [b'R', b'E', b'J', 0, _, 0, 0, 0])) {
        return Ok(Probe::FromServer);
    }
    require(first & 0x48 != 0)?;
    // All that shows is a connection id, which is chosen at random and stays.
    let id: [u8; 8] = at(sample, 1).array()?;
    require(
        sample.ports()[1] == 443
            && sample.bytes().len() >= 29
            && id.iter().filter(|&&byte| byte == 0).count() <= 1,
    )?;
    Ok(Probe::Likely(at(sample, 1).u32()? ^ at(sample, 5).u32()?))
}

fn judge(sample: &Sample<'_>) -> Judged {
    let (Some(version), mut rest) = (version(sample.bytes()), at(sample, 5)) else {
        return judge_short(sample);
    };
    let probe = if sample.ports()[0] == 443 { Probe::FromServer } else { Probe::Yes };
    // Up to draft 21, the lengths of both ids shared a byte.
    if is_google(version) || matches!(version, 0xFF00_0001..=0xFF00_0015 | 0xFACE_B000) {
        return Ok(probe);
    }
    require(
        (version == 0 || is_known(version)) && rest.counted(1)?.len() <= 20 && rest.counted(1)?.len() <= 20,
    )?;
    if version == 0 {
        let (offers, spare) = rest.0.as_chunks();
        return only_if(
            spare.is_empty()
                && offers.iter().any(|&offer| is_known(u32::from_be_bytes(offer)))
                && offers.len() <= 32,
            Probe::FromServer,
        );
    }
    // A Retry has no length, and its type depends on the version.
    only_if(
        Packet::read(&mut at(sample, 0)).is_ok()
            || sample.bytes().len() >= 1200
            || rest.0.len() > 16 && sample.bytes()[0] >= 0xC0,
        probe,
    )
}

/// The QUIC parser.
#[derive(Default)]
pub struct Quic {
    plain: Vec<u8>,
    hello: QuicHello,
}

/// What the QUIC parser keeps for a flow.
#[derive(Default)]
pub struct QuicState {
    datagrams: u8,
    version: u32,
    /// The connection id that the keys come from. The client's later packets may bear another.
    keyed_by: Option<ArrayVec<u8, 20>>,
    stream: CryptoStream,
}

impl Quic {
    fn emit(&self, cx: &mut Parse<'_, Self>) {
        cx.preview(&self.hello, Direction::ToServer, || false);
        cx.emit(&self.hello);
    }

    fn read_initial(&mut self, state: &mut QuicState, packet: &Packet<'_>, cx: &mut Parse<'_, Self>) {
        let known = state.keyed_by.clone().filter(|_| packet.version == state.version);
        let mut frames = known.as_ref().and_then(|id| packet.open(id, &mut self.plain));
        if frames.is_none() && known.as_deref() != Some(packet.destination) {
            // The first packet, or the first after a Retry or a change of version, which starts anew.
            frames = packet.open(packet.destination, &mut self.plain);
            if frames.is_some() {
                (state.version, state.keyed_by) = (packet.version, packet.destination.try_into().ok());
                state.stream.clear();
            }
        }
        if frames.is_some_and(|frames| state.stream.add_frames(frames, is_google(packet.version)).is_err()) {
            cx.count("quic.bad_frames");
        }
    }
}

#[doc(hidden)]
impl Parser for Quic {
    const PROTOCOL: &'static str = "quic";
    const FIELDS: &'static [Field] = hello::DECLARED;
    type Message = QuicHello;
    type State = QuicState;

    fn signatures(&self) -> Vec<Signature> {
        let starts_version = |byte: u8| b"\0\x6B\x70\xFF\xFA\xABQT".contains(&byte) || byte & 0x0F == 0x0A;
        vec![
            Signature::datagram([]).byte(0, |first| first >= 0x80).byte(1, starts_version),
            Signature::datagram([]).byte(0, |flags| flags & 0x89 == 0x09).at(9, "Q0"),
            Signature::datagram([]).byte(0, |first| first >> 6 == 1 || first & 0xF3 == 0),
        ]
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(judge(sample))
    }

    fn parse(&mut self, state: &mut QuicState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.datagrams += 1;
        let version = version(bytes).filter(|&version| version != 0);
        if state.keyed_by.is_none() {
            state.version = version.unwrap_or(state.version);
        }
        if version.is_some_and(|version| is_google(version) && version <= LAST_PLAIN) {
            if let Some(start) = memchr::memmem::find(bytes, b"CHLO") {
                self.hello.version = state.version;
                bytes[start..].clone_into(&mut self.hello.bytes);
                self.emit(cx);
                *state = QuicState::default();
                return cx.stop();
            }
        } else {
            let mut datagram = Reader(bytes);
            while let Ok(packet) = Packet::read(&mut datagram) {
                if packet.is_initial {
                    self.read_initial(state, &packet, cx);
                }
            }
        }
        if QuicHello::is_enough(state.stream.start()) || state.datagrams == MAX_DATAGRAMS {
            cx.stop();
        }
    }

    fn memory(&self, state: &QuicState) -> usize {
        state.stream.bytes.capacity()
    }

    fn finish(&mut self, state: &mut QuicState, cx: &mut Parse<'_, Self>) {
        self.hello.version = state.version;
        state.stream.start().clone_into(&mut self.hello.bytes);
        if state.version != 0 {
            self.emit(cx);
        }
        state.stream.clear();
        (state.datagrams, state.version, state.keyed_by) = Default::default();
    }

    fn is_idle(&self, state: &QuicState) -> bool {
        state.datagrams == 0
    }
}
