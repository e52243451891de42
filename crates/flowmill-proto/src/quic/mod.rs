//! QUIC, up to each connection's hellos. Initial packets are encrypted with keys that anyone can derive.
//!
//! A client may open any number of connections from one port, one after another or at the same time. Their
//! connection ids tell them apart.

mod crypto;
mod extensions;
mod fields;
mod message;
mod packet;
mod probe;

use std::hash::{BuildHasher, RandomState};

use arrayvec::ArrayVec;
use flowmill_core::Direction::{ToClient, ToServer};
use flowmill_core::{Field, Parse, Parser, Probe, Sample, Signature, Yields};

use crate::common::wire::Reader;
use crate::detect::settle;
use crypto::CryptoStream;
pub use message::QuicHello;
use packet::{MAX_ID, Packet, client_told_to_restart, is_google, version};

/// The datagrams with long headers within which a hello must be whole.
const MAX_DATAGRAMS: u8 = 32;
/// The most unfinished hellos on one flow. Beyond it the oldest is emitted as it stands.
const MAX_OPENING: usize = 8;
/// The connections of a flow that are remembered, so that a hello which is sent again is not emitted again.
const MAX_REMEMBERED: usize = 16;
/// The last version of Google's whose hello is not encrypted.
const LAST_PLAIN: u32 = u32::from_be_bytes(*b"Q049");

type ConnectionId = ArrayVec<u8, MAX_ID>;

/// The QUIC parser.
#[derive(Default)]
pub struct Quic {
    plain: Vec<u8>,
    hello: QuicHello,
    hasher: RandomState,
}

/// What the QUIC parser keeps for a flow.
#[derive(Default)]
pub struct QuicState {
    /// The datagrams so far, counted up to `MAX_DATAGRAMS`.
    datagrams: u8,
    /// The latest version in a header, for a flow in which no Initial can be read.
    version: u32,
    opening: Vec<Opening>,
    emitted: Vec<Emitted>,
    /// Whether the flow has been logged or counted, with or without a hello.
    is_reported: bool,
}

/// What a client's Initial packets have in common.
#[derive(Clone, PartialEq)]
struct Attempt {
    version: u32,
    /// The connection id that the keys come from. The client's later packets may bear another.
    keyed_by: ConnectionId,
    source: ConnectionId,
}

/// A connection whose hello is not whole yet.
struct Opening {
    attempt: Attempt,
    has_token: bool,
    stream: CryptoStream,
    datagrams: u8,
}

/// A connection whose hello has been emitted.
struct Emitted {
    attempt: Attempt,
    hello_hash: u64,
    name_hash: u64,
    /// Whether the server has told the client to start again, and the client has yet to do so.
    is_restarted: bool,
    transaction: u32,
    /// It is there for as long as a module waits for the server's hello.
    answer: Option<Answer>,
}

/// The server's hello so far, and the client's that it answers.
struct Answer {
    client_hello: Vec<u8>,
    stream: CryptoStream,
}

impl Quic {
    fn load(&mut self, version: u32, hello: &[u8]) {
        self.hello.version = version;
        hello.clone_into(&mut self.hello.bytes);
        self.hello.answer.clear();
    }

    fn emit(&mut self, cx: &mut Parse<'_, Self>) {
        self.hello.transaction = cx.new_transaction();
        cx.emit_head_of(&self.hello, ToServer, || false);
        cx.emit(&self.hello);
    }

    /// Reads an Initial if it is a server's whose hello is awaited, and returns whether it is. That hello is only a head,
    /// because the connection's message must not wait for it.
    fn read_answer(&mut self, state: &mut QuicState, packet: &Packet<'_>, cx: &mut Parse<'_, Self>) -> bool {
        for Emitted { attempt, transaction, answer, .. } in state.emitted.iter_mut().rev() {
            if let Some(Answer { client_hello, stream }) =
                answer.as_mut().filter(|_| *attempt.source == *packet.destination)
                && let Some(frames) = packet.open(ToClient, &attempt.keyed_by, &mut self.plain)
            {
                if stream.add_frames(&self.plain[frames], is_google(packet.version)).is_err() {
                    cx.count_limit("quic.bad_frames");
                }
                if QuicHello::is_enough(stream.start()) {
                    self.load(packet.version, client_hello);
                    self.hello.answer.extend_from_slice(stream.start());
                    self.hello.transaction = *transaction;
                    cx.emit_head_of(&self.hello, ToClient, || false);
                    *answer = None;
                }
                return true;
            }
        }
        false
    }

    fn read_initial(&mut self, state: &mut QuicState, packet: &Packet<'_>, cx: &mut Parse<'_, Self>) {
        let is_alike =
            |attempt: &Attempt| attempt.version == packet.version && *attempt.source == *packet.source;
        let known =
            state.opening.iter().enumerate().filter(|(_, opening)| is_alike(&opening.attempt)).find_map(
                |(index, opening)| {
                    Some((index, packet.open(ToServer, &opening.attempt.keyed_by, &mut self.plain)?))
                },
            );
        let (index, frames) = match known {
            Some(known) => known,
            // A client's first packets have the id that their keys come from.
            None => {
                let Some(frames) = packet.open(ToServer, packet.destination, &mut self.plain) else { return };
                let attempt = Attempt {
                    version: packet.version,
                    keyed_by: packet.destination.iter().copied().collect(),
                    source: packet.source.iter().copied().collect(),
                };
                let stream = CryptoStream::default();
                state.opening.push(Opening { attempt, has_token: packet.has_token, stream, datagrams: 0 });
                (state.opening.len() - 1, frames)
            }
        };
        let stream = &mut state.opening[index].stream;
        if stream.add_frames(&self.plain[frames], is_google(packet.version)).is_err() {
            cx.count_limit("quic.bad_frames");
        }
        if QuicHello::is_enough(stream.start()) {
            self.end_opening(state, index, cx);
        } else if state.opening.len() > MAX_OPENING {
            cx.count_limit("quic.hello_too_long");
            self.end_opening(state, 0, cx);
        }
    }

    /// Emits a hello, whole or not, unless it repeats an earlier one.
    fn end_opening(&mut self, state: &mut QuicState, index: usize, cx: &mut Parse<'_, Self>) {
        let Opening { attempt, has_token, stream, .. } = state.opening.remove(index);
        let is_whole = QuicHello::is_enough(stream.start());
        self.load(attempt.version, stream.start());
        let hello_hash = self.hasher.hash_one(stream.start());
        let name_hash = self.hasher.hash_one(self.hello.sni());
        let is_repeated = |earlier: &&mut Emitted| {
            let is_sent_again = earlier.hello_hash == hello_hash
                && (earlier.attempt.keyed_by == attempt.keyed_by || has_token);
            // For another version, a client makes another hello.
            let is_restart = earlier.is_restarted && earlier.name_hash == name_hash;
            match is_whole {
                true => earlier.attempt.source == attempt.source && (is_sent_again || is_restart),
                false => earlier.attempt == attempt,
            }
        };
        let (transaction, answer) = match state.emitted.iter_mut().rfind(is_repeated) {
            Some(_) if !is_whole => return,
            Some(earlier) => {
                earlier.is_restarted &= earlier.attempt == attempt;
                (earlier.transaction, earlier.answer.take())
            }
            None => {
                self.emit(cx);
                if !is_whole {
                    cx.count("quic.hello_unread");
                }
                let answer =
                    || Answer { client_hello: stream.start().into(), stream: CryptoStream::default() };
                (self.hello.transaction, cx.wants_heads().then(answer))
            }
        };
        state.remember(Emitted { attempt, hello_hash, name_hash, is_restarted: false, transaction, answer });
    }

    /// Google's early versions have a connection id of eight bytes, and may send several hellos under it.
    fn read_plain(&mut self, state: &mut QuicState, version: u32, datagram: &[u8], cx: &mut Parse<'_, Self>) {
        let Some(start) = memchr::memmem::find(datagram, b"CHLO") else { return };
        let keyed_by =
            datagram.iter().skip(if datagram[0] >= 0x80 { 6 } else { 1 }).take(8).copied().collect();
        if state.emitted.iter().all(|earlier| earlier.attempt.keyed_by != keyed_by) {
            self.load(version, &datagram[start..]);
            self.emit(cx);
            let attempt = Attempt { version, keyed_by, source: ConnectionId::new() };
            let transaction = self.hello.transaction;
            state.remember(Emitted {
                attempt,
                hello_hash: 0,
                name_hash: 0,
                is_restarted: false,
                transaction,
                answer: None,
            });
        }
    }

    /// Logs the version of a flow that has shown no hello, and counts that flow.
    fn report_without_hello(&mut self, state: &mut QuicState, cx: &mut Parse<'_, Self>) {
        if state.opening.is_empty() && !std::mem::replace(&mut state.is_reported, true) {
            cx.count("quic.hello_unread");
            if state.version != 0 {
                self.load(state.version, &[]);
                self.emit(cx);
            }
        }
    }
}

impl QuicState {
    fn remember(&mut self, emitted: Emitted) {
        self.emitted
            .retain(|earlier| earlier.attempt != emitted.attempt || earlier.hello_hash != emitted.hello_hash);
        if self.emitted.len() == MAX_REMEMBERED {
            self.emitted.remove(0);
        }
        self.emitted.reserve_exact(1);
        self.emitted.push(emitted);
        self.is_reported = true;
    }

    /// Notes that the client with this id will send its hello again, with other keys.
    fn restart(&mut self, client: &[u8]) {
        self.opening.retain(|opening| *opening.attempt.source != *client);
        if let Some(latest) = self.emitted.iter_mut().rfind(|earlier| *earlier.attempt.source == *client) {
            latest.is_restarted = true;
        }
    }
}

#[doc(hidden)]
impl Parser for Quic {
    const PROTOCOL: &'static str = "quic";
    const FIELDS: &'static [Field] = fields::DECLARED;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[
        ("quic.bad_frames", &["quic.error_on_data"]),
        ("quic.hello_too_long", &["quic.crypto_frag_too_long"]),
    ];
    const YIELDS: Yields = Yields::Heads;
    type Message = QuicHello;
    type State = QuicState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut QuicState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.datagrams = MAX_DATAGRAMS.min(state.datagrams + 1);
        match version(bytes) {
            None => cx.grew(-2 * bytes.len() as isize),
            Some(version) if is_google(version) && version <= LAST_PLAIN => {
                state.version = version;
                self.read_plain(state, version, bytes, cx);
            }
            Some(version) => {
                if version != 0 {
                    state.version = version;
                }
                if let Some(client) = client_told_to_restart(bytes) {
                    state.restart(client);
                }
                let mut datagram = Reader(bytes);
                while let Ok(packet) = Packet::read(&mut datagram) {
                    if packet.is_initial && !self.read_answer(state, &packet, cx) {
                        self.read_initial(state, &packet, cx);
                    }
                }
                // The data of other connections says nothing about how long a hello may take.
                for opening in &mut state.opening {
                    opening.datagrams += 1;
                }
                while state.opening.first().is_some_and(|oldest| oldest.datagrams >= MAX_DATAGRAMS) {
                    cx.count_limit("quic.hello_too_long");
                    self.end_opening(state, 0, cx);
                }
            }
        }
        if state.datagrams == MAX_DATAGRAMS {
            self.report_without_hello(state, cx);
        }
    }

    fn memory(&self, state: &QuicState) -> usize {
        let answers = state.emitted.iter().flat_map(|emitted| &emitted.answer);
        let answers = answers.map(|answer| answer.client_hello.capacity() + answer.stream.bytes.capacity());
        let openings = state.opening.iter().map(|opening| opening.stream.bytes.capacity());
        let hellos: usize = openings.chain(answers).sum();
        hellos + state.opening.capacity() * size_of::<Opening>() + size_of_val(&state.emitted[..])
    }

    fn finish(&mut self, state: &mut QuicState, cx: &mut Parse<'_, Self>) {
        while !state.opening.is_empty() {
            self.end_opening(state, 0, cx);
        }
        self.report_without_hello(state, cx);
        state.emitted.clear();
        (state.datagrams, state.version, state.is_reported) = Default::default();
    }

    fn is_idle(&self, state: &QuicState) -> bool {
        state.datagrams == 0
    }
}
