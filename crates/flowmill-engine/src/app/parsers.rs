//! Parsers of any type, with their per-flow states in a pool.

use std::collections::HashSet;
use std::marker::PhantomData;
use std::sync::Arc;

use flowmill_core::internal::{ParserHost, ParserOutcome};
use flowmill_core::{Detector, Direction, Parse, Parser, Probe, Sample, Signature, Upcoming};
use flowmill_flow::Slab;
use flowmill_packet::simd::prefetch;

use super::budget::MemoryHolder;
use super::state::Handle;

/// Which method of a parser is called.
#[derive(Clone, Copy)]
pub(crate) enum ParserInput<'a> {
    Data(&'a [u8]),
    Gap(Option<u64>),
    End,
    Finish,
}

/// The arguments of a parser's call.
pub(crate) struct ParserCall<'a> {
    pub input: ParserInput<'a>,
    /// Which way the input goes, by the protocol's roles.
    pub direction: Direction,
    /// For each direction, the bytes that the parser has skipped and that have not come.
    pub unskipped: [u16; 2],
    pub wants_heads: bool,
    pub wants_bodies: bool,
    pub may_skip: bool,
    pub host: &'a mut dyn ParserHost,
    pub outcome: ParserOutcome,
}

/// A parser without its type, or a detector.
pub(crate) trait DynParser: MemoryHolder + Send {
    fn signatures(&self) -> Vec<Signature>;
    fn probe(&self, sample: &Sample<'_>) -> Probe;

    /// Starts loading a state, or with `upcoming` what that points to. Returns whether there is more to load.
    fn prefetch(&self, _: Handle, _upcoming: Option<Upcoming>) -> bool {
        false
    }

    /// Returns the flow's state after the call, unless that is idle or the flow is finished.
    fn call(&mut self, _: &mut ParserCall<'_>, _: Option<Handle>) -> Option<Handle> {
        None
    }
}

impl MemoryHolder for Arc<Detector> {
    fn measure(&self, _: &mut dyn FnMut(u32, usize)) {}
    fn evict(&mut self, _: u32) {}
}

impl DynParser for Arc<Detector> {
    fn signatures(&self) -> Vec<Signature> {
        self.signatures.clone()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        (self.probe)(sample)
    }
}

pub(crate) struct WithStatePool<P: Parser> {
    parser: P,
    states: Slab<P::State>,
    /// The states that were freed while their flows still had them.
    evicted: HashSet<u32>,
}

impl<P: Parser> WithStatePool<P> {
    pub(crate) fn new(parser: P) -> Self {
        Self { parser, states: Slab::default(), evicted: HashSet::new() }
    }
}

impl<P: Parser> MemoryHolder for WithStatePool<P> {
    fn measure(&self, note: &mut dyn FnMut(u32, usize)) {
        let sizes = self.states.iter().map(|(index, state)| (index, self.parser.memory(state)));
        sizes.filter(|&(_, bytes)| bytes > 0).for_each(|(index, bytes)| note(index, bytes));
    }

    fn evict(&mut self, index: u32) {
        // A state that is idle, or as small as a new one, has no flow and only keeps its buffers.
        let state = std::mem::take(&mut self.states[index]);
        if !self.parser.is_idle(&state)
            && self.parser.memory(&state) > self.parser.memory(&self.states[index])
        {
            self.evicted.insert(index);
        }
    }
}

impl<P: Parser> DynParser for WithStatePool<P> {
    fn signatures(&self) -> Vec<Signature> {
        self.parser.signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        self.parser.probe(sample)
    }

    fn prefetch(&self, handle: Handle, upcoming: Option<Upcoming>) -> bool {
        let state = &self.states[handle.index()];
        let Some(upcoming) = upcoming else {
            prefetch(state);
            return true;
        };
        self.parser.prefetch(state, upcoming)
    }

    fn call(&mut self, call: &mut ParserCall<'_>, handle: Option<Handle>) -> Option<Handle> {
        let index = handle.map_or_else(|| self.states.acquire(), Handle::index);
        let state = &mut self.states[index];
        let cx = &mut Parse {
            host: call.host,
            outcome: &mut call.outcome,
            direction: call.direction,
            wants_heads: call.wants_heads,
            wants_bodies: call.wants_bodies,
            may_skip: call.may_skip,
            parser: PhantomData,
        };
        if !self.evicted.is_empty() && handle.is_some() && self.evicted.remove(&index) {
            cx.count_limit("parser.memory_limit");
            cx.stop();
            self.states.release(index);
            return None;
        }
        for direction in Direction::BOTH {
            if call.unskipped[direction] > 0 {
                self.parser.unskip(state, direction, call.unskipped[direction].into());
            }
        }
        match call.input {
            ParserInput::Data(bytes) => {
                cx.grew(2 * bytes.len() as isize);
                self.parser.parse(state, bytes, cx)
            }
            ParserInput::Gap(len) => self.parser.gap(state, len, cx),
            ParserInput::End => self.parser.end(state, cx),
            ParserInput::Finish => self.parser.finish(state, cx),
        }
        if call.outcome.skip > 0 || !self.parser.is_idle(state) {
            if !matches!(call.input, ParserInput::Finish) {
                return Some(Handle::new(index));
            }
            *state = P::State::default();
        }
        self.states.release(index);
        None
    }
}
