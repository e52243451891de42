//! Parsers of any type, with their per-flow states in a pool.

use std::collections::HashSet;
use std::marker::PhantomData;
use std::sync::Arc;

use flowmill_core::internal::{ParserHost, ParserOutcome};
use flowmill_core::{Detector, Direction, Parse, Parser, Probe, Sample, Signature, Upcoming};
use flowmill_flow::Slab;
use flowmill_packet::simd::prefetch;

use super::budget::MemoryHolder;
use super::framing::{Frame, MOST_NEEDED};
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
    /// The bytes that the parser has skipped and that have not come, and their direction.
    pub unskipped: (Direction, u16),
    pub wants_heads: bool,
    pub wants_bodies: bool,
    pub wants_files: bool,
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

/// A parser's state for a flow, and what the engine keeps beside it.
#[derive(Default)]
#[repr(C)]
struct Pooled<S> {
    state: S,
    /// The key and the transaction of each request that has had no response.
    requests: Vec<(u64, u32)>,
    /// By direction. Only a parser that has needed more has them.
    frames: Option<Box<[Frame; 2]>>,
}

impl<S> Pooled<S> {
    /// Whether the engine keeps anything for the flow.
    #[inline(always)]
    fn holds_any(&self) -> bool {
        !self.requests.is_empty()
            || self.frames.as_ref().is_some_and(|frames| !frames.iter().all(Frame::is_empty))
    }

    fn memory(&self) -> usize {
        let frames = self.frames.iter().flat_map(|frames| frames.iter());
        self.requests.capacity() * size_of::<(u64, u32)>() + frames.map(Frame::memory).sum::<usize>()
    }
}

pub(crate) struct WithStatePool<P: Parser> {
    parser: P,
    states: Slab<Pooled<P::State>>,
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
        let sizes = self
            .states
            .iter()
            .map(|(index, pooled)| (index, self.parser.memory(&pooled.state) + pooled.memory()));
        sizes.filter(|&(_, bytes)| bytes > 0).for_each(|(index, bytes)| note(index, bytes));
    }

    fn evict(&mut self, index: u32) {
        // A state that is idle, or as small as a new one, has no flow and only keeps its buffers.
        let pooled = std::mem::take(&mut self.states[index]);
        let has_grown = self.parser.memory(&pooled.state) > self.parser.memory(&self.states[index].state);
        if pooled.holds_any() || !self.parser.is_idle(&pooled.state) && has_grown {
            self.evicted.insert(index);
        }
    }
}

impl ParserCall<'_> {
    /// What the parser gets with its `input`.
    #[inline(always)]
    fn context<'a, P: Parser>(
        &'a mut self,
        input: &'a [u8],
        requests: &'a mut Vec<(u64, u32)>,
    ) -> Parse<'a, P> {
        Parse {
            host: self.host,
            outcome: &mut self.outcome,
            input,
            requests,
            direction: self.direction,
            wants_heads: self.wants_heads,
            wants_bodies: self.wants_bodies,
            wants_files: self.wants_files,
            may_skip: self.may_skip,
            parser: PhantomData,
        }
    }
}

/// Gives a parser the next bytes behind those that it has left, once there are as many as it needs.
#[inline(always)]
fn parse<P: Parser>(parser: &mut P, pooled: &mut Pooled<P::State>, bytes: &[u8], call: &mut ParserCall<'_>) {
    let Pooled { state, requests, frames } = pooled;
    call.outcome.growth += 2 * bytes.len() as isize;
    let mut frame =
        frames.as_mut().map(|frames| &mut frames[call.direction]).filter(|frame| !frame.is_empty());
    if frame.as_mut().is_some_and(|frame| !frame.extend(bytes)) {
        return;
    }
    let input = frame.as_ref().map_or(bytes, |frame| frame.unread());
    let len = input.len();
    parser.parse(state, input, &mut call.context(input, requests));
    match call.outcome.unread.take() {
        Some((_, needed)) if needed.max(len) > MOST_NEEDED => {
            let mut cx = call.context::<P>(&[], requests);
            cx.count_limit("parser.message_limit");
            cx.stop();
        }
        Some((unread, needed)) if call.host.flow().is_tcp() => {
            return frames.get_or_insert_default()[call.direction].keep(unread, needed, bytes);
        }
        _ => {}
    }
    if let Some(frame) = frame {
        frame.clear();
    }
}

/// Gives a parser what it has left in the call's direction, now that no more will come.
fn give_up_frame<P: Parser>(
    parser: &mut P,
    pooled: &mut Pooled<P::State>,
    is_gap: bool,
    call: &mut ParserCall<'_>,
) {
    let Pooled { state, requests, frames } = pooled;
    if let Some(frame) =
        frames.as_mut().map(|frames| &mut frames[call.direction]).filter(|frame| !frame.is_empty())
    {
        parser.unfinished(state, frame.unread(), is_gap, &mut call.context(&[], requests));
        frame.clear();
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
        let pooled = &self.states[handle.index()];
        let Some(upcoming) = upcoming else {
            prefetch(pooled);
            return true;
        };
        if let Some(request) = pooled.requests.first() {
            prefetch(request);
        }
        if let Some(frames) = &pooled.frames {
            prefetch(&frames[upcoming.direction]);
        }
        self.parser.prefetch(&pooled.state, upcoming)
    }

    fn call(&mut self, call: &mut ParserCall<'_>, handle: Option<Handle>) -> Option<Handle> {
        let index = handle.map_or_else(|| self.states.acquire(), Handle::index);
        let parser = &mut self.parser;
        let pooled = &mut self.states[index];
        if !self.evicted.is_empty() && handle.is_some() && self.evicted.remove(&index) {
            let mut cx = call.context::<P>(&[], &mut pooled.requests);
            cx.count_limit("parser.memory_limit");
            cx.stop();
            self.states.release(index);
            return None;
        }
        if let (direction, len @ 1..) = call.unskipped {
            parser.unskip(&mut pooled.state, direction, len.into());
        }
        match call.input {
            ParserInput::Data(bytes) => parse(parser, pooled, bytes, call),
            ParserInput::Gap(len) => {
                give_up_frame(parser, pooled, true, call);
                parser.gap(&mut pooled.state, len, &mut call.context(&[], &mut pooled.requests));
            }
            ParserInput::End => parser.end(&mut pooled.state, &mut call.context(&[], &mut pooled.requests)),
            ParserInput::Finish => {
                for _ in Direction::BOTH {
                    give_up_frame(parser, pooled, false, call);
                    call.direction = call.direction.reverse();
                }
                if !parser.is_idle(&pooled.state) {
                    parser.finish(&mut pooled.state, &mut call.context(&[], &mut pooled.requests));
                }
                pooled.requests.clear();
            }
        }
        if call.outcome.skip > 0 || !parser.is_idle(&pooled.state) || pooled.holds_any() {
            if !matches!(call.input, ParserInput::Finish) {
                return Some(Handle::new(index));
            }
            pooled.state = P::State::default();
        }
        self.states.release(index);
        None
    }
}
