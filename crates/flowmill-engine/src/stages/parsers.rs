//! Parsers of any type, with their per-flow states in a pool.

use std::any::TypeId;
use std::collections::{HashSet, VecDeque};
use std::marker::PhantomData;
use std::sync::Arc;

use flowmill_flow::{Slab, Slot};
use flowmill_packet::Side;
use flowmill_packet::simd::prefetch;

use super::budget::Keeper;
use super::chain::{Chain, Readers};
use super::link::Event;
use crate::api::detector::Sequel;
use crate::label::Label;
use crate::staged::Preview;
use crate::{
    Body, Detector, Direction, Field, Flow, Message, Parse, Parser, Probe, Sample, Signature, Upcoming,
};

/// What a parser is called for.
#[derive(Clone, Copy)]
pub(crate) enum Call<'a> {
    Data(&'a [u8]),
    Gap(Option<u64>),
    End,
    Finish,
}

/// What a parser wants to happen to its flow.
#[derive(Clone, Copy)]
pub(crate) enum Next {
    Continue,
    Stop,
    HandOver(Option<&'static str>),
}

/// Bytes that wait to go through identification or a parser again.
pub(crate) type Replay = VecDeque<(Side, Vec<u8>)>;

/// The engine's side of a [`Parse`].
pub(crate) struct Session<'a> {
    pub flow: &'a mut Flow,
    pub slot: Slot,
    pub chain: &'a mut Chain,
    pub parser: u8,
    /// As the parser sees it.
    pub direction: Direction,
    /// Whether the protocol's client is the flow's server.
    pub is_reversed: bool,
    pub next: &'a mut Next,
    pub replay: &'a mut Replay,
    /// The [budget](super::budget)'s.
    pub headroom: &'a mut isize,
}

impl Session<'_> {
    fn on_the_wire(&self, direction: Direction) -> Direction {
        if self.is_reversed { direction.reverse() } else { direction }
    }

    #[inline]
    pub(crate) fn emit(&mut self, message: &dyn Message) {
        let readers = &mut self.chain.readers[usize::from(self.parser)];
        readers.transactions += u64::from(self.flow.is_inspected());
        let audience = readers.messages;
        self.chain.shared.event = readers.event;
        self.chain.call(audience, Event::Message(message), self.flow, self.slot);
    }

    #[inline]
    pub(crate) fn wants_bodies(&self) -> bool {
        !self.chain.readers[usize::from(self.parser)].bodies.is_empty()
    }

    #[inline]
    pub(crate) fn wants_previews(&self) -> bool {
        !self.chain.readers[usize::from(self.parser)].previews.is_empty()
    }

    #[inline(never)]
    pub(crate) fn preview(&mut self, message: &dyn Message, role: Direction, has_body: bool) {
        let preview = Preview { message, direction: self.on_the_wire(role), role, has_body };
        let Readers { previews: audience, event, .. } = self.chain.readers[usize::from(self.parser)];
        self.chain.shared.event = event;
        self.chain.call(audience, Event::Preview(&preview), self.flow, self.slot);
    }

    pub(crate) fn body(
        &mut self,
        message: &dyn Message,
        direction: Direction,
        bytes: &[u8],
        is_partial: bool,
    ) {
        let body = Body {
            message,
            direction: self.on_the_wire(direction),
            bytes,
            is_last: bytes.is_empty(),
            is_partial,
        };
        self.chain.shared.event = self.chain.readers[usize::from(self.parser)].event;
        self.chain.call(
            self.chain.readers[usize::from(self.parser)].bodies,
            Event::Body(&body),
            self.flow,
            self.slot,
        );
    }

    pub(crate) fn pass_on(&mut self, direction: Direction, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.replay.push_back((self.flow.side(self.on_the_wire(direction)), bytes.to_vec()));
        }
    }
}

/// The index of a flow's state in a pool plus one, or zero while it has none.
pub(crate) type Handle = u32;

/// What is known of a protocol without an instance of its parser.
#[derive(Clone)]
pub(crate) struct Description {
    pub name: &'static str,
    pub event_name: &'static str,
    /// Absent for a protocol that is only recognised.
    pub message: Option<TypeId>,
    pub fields: &'static [Field],
    pub sequel: Sequel,
    /// The rest is filled in when the engine starts: the names as labels, and the only sequel's parser.
    pub protocol: Label,
    pub event: Label,
    pub only: Option<u8>,
}

impl Description {
    pub(crate) fn of_detector(name: &'static str, sequel: Sequel) -> Self {
        let (protocol, event, only) = Default::default();
        Self { name, event_name: name, message: None, fields: &[], sequel, protocol, event, only }
    }

    pub(crate) fn of_parser<P: Parser>() -> Self {
        let sequel = if P::HANDS_OVER { Sequel::Parsed } else { Sequel::Nothing };
        let message = Some(TypeId::of::<P::Message>());
        Self { event_name: P::EVENT, message, fields: P::FIELDS, ..Self::of_detector(P::PROTOCOL, sequel) }
    }
}

pub(crate) trait AnyParser: Keeper + Send {
    fn signatures(&self) -> Vec<Signature>;
    fn probe(&self, sample: &Sample<'_>) -> Probe;
    /// Starts loading the state, or with `upcoming` what that points to. Returns whether there is more.
    fn prefetch(&self, _: Handle, _: Option<Upcoming>) -> bool {
        false
    }
    /// After `Call::Finish` the handle is zero.
    fn call(&mut self, _: Call<'_>, _: &mut Handle, _: Session<'_>) {}
}

impl Keeper for Arc<Detector> {
    fn measure(&self, _: &mut dyn FnMut(u32, usize)) {}
    fn evict(&mut self, _: u32) {}
}

impl AnyParser for Arc<Detector> {
    fn signatures(&self) -> Vec<Signature> {
        self.signatures.clone()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        (self.probe)(sample)
    }
}

pub(crate) struct Pooled<P: Parser> {
    parser: P,
    states: Slab<P::State>,
    /// The states that were freed under their flows.
    evicted: HashSet<u32>,
}

impl<P: Parser> Pooled<P> {
    pub(crate) fn new(parser: P) -> Self {
        Self { parser, states: Slab::default(), evicted: HashSet::new() }
    }
}

impl<P: Parser> Keeper for Pooled<P> {
    fn measure(&self, note: &mut dyn FnMut(u32, usize)) {
        let sizes = self.states.iter().map(|(index, state)| (index, self.parser.memory(state)));
        sizes.filter(|&(_, bytes)| bytes > 0).for_each(|(index, bytes)| note(index, bytes));
    }

    fn evict(&mut self, index: u32) {
        // One that is idle has no flow, and only keeps its buffers. Nor has one that is as new.
        let state = std::mem::take(&mut self.states[index]);
        if !self.parser.is_idle(&state)
            && self.parser.memory(&state) > self.parser.memory(&self.states[index])
        {
            self.evicted.insert(index);
        }
    }
}

impl<P: Parser> AnyParser for Pooled<P> {
    fn signatures(&self) -> Vec<Signature> {
        self.parser.signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        self.parser.probe(sample)
    }

    fn prefetch(&self, handle: Handle, upcoming: Option<Upcoming>) -> bool {
        let state = &self.states[handle - 1];
        let Some(upcoming) = upcoming else {
            prefetch(state);
            return true;
        };
        self.parser.prefetch(state, upcoming)
    }

    fn call(&mut self, call: Call<'_>, handle: &mut Handle, session: Session<'_>) {
        let index = handle.checked_sub(1).unwrap_or_else(|| self.states.acquire());
        let (state, cx) = (&mut self.states[index], &mut Parse { session, parser: PhantomData });
        match call {
            _ if !self.evicted.is_empty() && *handle != 0 && self.evicted.remove(&index) => {
                cx.count_limit("parser.memory_limit");
                cx.stop();
                self.states.release(index);
                return *handle = 0;
            }
            Call::Data(bytes) => {
                *cx.session.headroom -= 2 * bytes.len() as isize;
                self.parser.parse(state, bytes, cx)
            }
            Call::Gap(len) => self.parser.gap(state, len, cx),
            Call::End => self.parser.end(state, cx),
            Call::Finish => self.parser.finish(state, cx),
        }
        if !self.parser.is_idle(state) {
            if !matches!(call, Call::Finish) {
                *handle = index + 1;
                return;
            }
            *state = P::State::default();
        }
        self.states.release(index);
        *handle = 0;
    }
}
