//! TLS with its keys: TLS 1.3, and TLS 1.2 with an AEAD cipher.
//!
//! The stream is cut into `records`, which a `session` follows. Each `sender` finds its secrets among the `keys`, and
//! decrypts with the `suite` that the hellos have chosen. The application data is carried to the other parsers.

mod keys;
mod records;
mod sender;
mod session;
mod suite;

use flowmill_core::{Field, Flow, Parse, Parser, Probe, Sample, SegmentKind, Shorthand, Signature, Yields};

use super::{Tls, TlsHandshake, TlsParser, TlsState};
pub use keys::TlsKeys;
use records::Records;
use session::{Session, Tools, conclude_handshake};

/// A parser that takes the place of the built-in one for TLS, and decrypts the sessions whose secrets it has.
///
/// What they carry is identified, parsed and shown to rules as if it had been sent in the clear.
#[derive(Clone)]
pub struct DecryptingTls {
    keys: TlsKeys,
    /// The content of the latest record.
    plain: Vec<u8>,
}

impl DecryptingTls {
    /// A parser for `Builder::parser`.
    pub fn new(keys: &TlsKeys) -> Self {
        Self { keys: keys.clone(), plain: Vec::new() }
    }
}

impl std::fmt::Debug for DecryptingTls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("DecryptingTls").field(&self.keys).finish()
    }
}

/// What [`DecryptingTls`] keeps for a flow.
pub struct DecryptingState {
    /// It reads the clear part of the handshake, and is gone once that has been emitted.
    clear: Option<TlsState>,
    records: [Records; 2],
    session: Session,
}

impl Default for DecryptingState {
    fn default() -> Self {
        let clear = TlsState { awaits_decryption: true, ..TlsState::default() };
        Self { clear: Some(clear), records: Default::default(), session: Session::default() }
    }
}

impl TlsParser for DecryptingTls {}

#[doc(hidden)]
impl Parser for DecryptingTls {
    const PROTOCOL: &'static str = Tls::PROTOCOL;
    const RULE_NAMES: &'static [&'static str] = Tls::RULE_NAMES;
    const FIELDS: &'static [Field] = Tls::FIELDS;
    const SHORTHANDS: &'static [Shorthand] = Tls::SHORTHANDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = Tls::ANOMALIES;
    const YIELDS: Yields = Tls::YIELDS;
    const CARRIES: bool = true;
    type Message = TlsHandshake;
    type State = DecryptingState;

    fn signatures(&self) -> Vec<Signature> {
        Tls.signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        Tls.probe(sample)
    }

    fn parse(&mut self, state: &mut DecryptingState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let DecryptingState { clear, records, session } = state;
        let direction = cx.direction();
        if let Some(clear) = clear {
            clear.read(bytes, cx);
            session.is_abandoned |= clear.tds.is_some();
        }
        let mut tools = Tools { keys: &self.keys, plain: &mut self.plain, clear, cx };
        if !session.is_abandoned {
            records[direction].read(bytes, |record| session.add(direction, record, &mut tools));
            session.resume(&mut tools);
        }
        if session.is_abandoned && clear.as_ref().is_none_or(TlsState::is_over) {
            cx.stop();
        }
    }

    fn gap(&mut self, state: &mut DecryptingState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        if let Some(clear) = &mut state.clear {
            clear.pass_gap(len, cx);
        }
        if let Some(len) = len {
            state.session.lose(cx.direction(), state.records[cx.direction()].pass_gap(len));
        }
    }

    fn finish(&mut self, state: &mut DecryptingState, cx: &mut Parse<'_, Self>) {
        let mut tools = Tools { keys: &self.keys, plain: &mut self.plain, clear: &mut state.clear, cx };
        state.session.finish(&mut tools);
        conclude_handshake(&mut tools);
    }

    fn memory(&self, state: &DecryptingState) -> usize {
        let handshake = state.clear.as_ref().map_or(0, |clear| clear.handshake.memory());
        handshake + state.session.memory() + state.records.iter().map(Records::memory).sum::<usize>()
    }

    fn segment_kind(flow: &Flow, segment: &[u8]) -> SegmentKind {
        Tls::segment_kind(flow, segment)
    }
}
