//! DCE/RPC over TCP and UDP. SMB reads its pipes with the same `association`.

pub(crate) mod association;
pub(crate) mod fields;
mod message;
mod probe;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Shorthand, Signature, Yields};

use crate::common::framing::{Framed, Framer, Resync};
use crate::detect::settle;
use association::{Association, Outcome};
pub use message::{DcerpcCall, DcerpcInterface};

/// The DCE/RPC parser.
#[derive(Default)]
pub struct Dcerpc;

/// What the DCE/RPC parser keeps for a flow.
#[derive(Default)]
pub struct DcerpcState {
    framers: [Framer; 2],
    association: Association,
}

fn emit(outcome: Outcome<'_>, cx: &mut Parse<'_, Dcerpc>) {
    match outcome {
        Outcome::Head(call, direction) => cx.emit_head_of(call, direction, || false),
        Outcome::Call(call) => cx.emit(call),
    }
}

impl Framed<Dcerpc> for DcerpcState {
    const MOST: usize = 1 << 16;
    const TOO_LONG: Option<&'static str> = None;
    const MALFORMED: &'static str = "dcerpc.malformed";
    const RESYNC: Resync = Resync::AtEachByte;

    fn framers(&mut self) -> &mut [Framer; 2] {
        &mut self.framers
    }

    fn length(&self, bytes: &[u8], _: Direction) -> Result<usize, Probe> {
        association::length(bytes)
    }

    fn is_start(&self, bytes: &[u8], _: Direction) -> Result<(), Probe> {
        association::is_start(bytes)
    }

    fn take(&mut self, pdu: &[u8], cx: &mut Parse<'_, Dcerpc>) {
        if self.association.take(pdu, cx, &mut emit).is_err() {
            cx.count_limit(Self::MALFORMED);
        }
    }

    /// What there is of a stub is still worth inspecting.
    fn take_start(&mut self, start: &[u8], _: usize, cx: &mut Parse<'_, Dcerpc>) {
        let _ = self.association.take(start, cx, &mut emit);
    }

    fn take_datagram(&mut self, datagram: &[u8], cx: &mut Parse<'_, Dcerpc>) {
        if self.association.take_datagram(datagram, cx, &mut emit).is_err() {
            cx.count_limit(Self::MALFORMED);
        }
    }
}

#[doc(hidden)]
impl Parser for Dcerpc {
    const PROTOCOL: &'static str = "dcerpc";
    const FIELDS: &'static [Field] = DcerpcCall::FIELDS;
    const SHORTHANDS: &'static [Shorthand] = fields::SHORTHANDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("dcerpc.malformed", &[]), ("dcerpc.stub_too_long", &[]), ("dcerpc.too_many_interfaces", &[])];
    const YIELDS: Yields = Yields::Heads;
    type Message = DcerpcCall;
    type State = DcerpcState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut DcerpcState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
    }

    fn unfinished(&mut self, state: &mut DcerpcState, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        state.read_unfinished(bytes, cx);
    }

    fn gap(&mut self, state: &mut DcerpcState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.pass_gap(len, cx);
    }

    fn finish(&mut self, state: &mut DcerpcState, cx: &mut Parse<'_, Self>) {
        state.association.finish(cx, &mut emit);
    }

    fn memory(&self, state: &DcerpcState) -> usize {
        state.association.memory()
    }
}
