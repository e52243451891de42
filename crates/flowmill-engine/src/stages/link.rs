//! A module of any type, with its state for each flow.

use std::any::Any;

use flowmill_capture::prefer_huge_pages;
use flowmill_flow::Slot;
use flowmill_match::device::Walker;
use flowmill_packet::Timestamp;
use flowmill_packet::simd::prefetch;

use super::matching::Matching;
use super::output::Output;
use crate::api::flow::mark;
use crate::filter::Outlook;
use crate::label::Label;
use crate::policy::{Cause, Policy};
use crate::staged::{Preview, Scanned, Scanner, Setup};
use crate::{Body, Context, Counts, Data, Direction, Error, Flow, Forwarded, Gap, Interest, Limit, Match};
use crate::{Message, Module, Packet, Verdict};

/// A call of one hook.
#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    FlowStart,
    Packet(&'a Packet<'a>),
    Stream(&'a Data<'a>),
    Gap(&'a Gap),
    StreamEnd(Direction),
    Datagram(&'a Data<'a>),
    Message(&'a dyn Message),
    Body(&'a Body<'a>),
    Match(&'a Match),
    Preview(&'a Preview<'a>),
    PacketEnd(&'a Packet<'a>),
    Scanned(&'a Scanned<'a>),
    FlowUpdate,
    FlowEnd,
}

/// When a packet is lent to be changed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Moment {
    Arrival,
    Departure,
}

/// What all hooks share.
#[derive(Default)]
pub(crate) struct Shared {
    pub time: Timestamp,
    pub output: Output,
    pub failure: Option<Error>,
    pub counters: Counts,
    /// Absent without patterns, and while matches are delivered.
    pub matching: Option<Box<Matching>>,
    /// The type of the present message.
    pub event: Label,
    pub policy: Policy,
    /// Whether the present step is a packet's.
    pub has_packet: bool,
    /// If a scanning module has reached a limit in it, whether that matters to its verdicts.
    pub past_limit: Option<bool>,
    pub rejection: Rejection,
}

/// The ends of a flow that a module wants told of a drop.
#[derive(Default)]
pub(crate) struct Rejection {
    serial: u64,
    marks: u16,
}

impl Rejection {
    pub(crate) fn add(&mut self, flow: &Flow, direction: Direction) {
        let marks = self.take(flow) | mark::REJECTED << flow.side(direction) as u8;
        *self = Self { serial: flow.serial, marks };
    }

    fn take(&mut self, flow: &Flow) -> u16 {
        let Self { serial, marks } = std::mem::take(self);
        if serial == flow.serial { marks } else { 0 }
    }
}

impl Shared {
    /// Drops the flow, or its present packet. The first cause stands.
    #[cold]
    pub(crate) fn refuse(&self, flow: &mut Flow, scope: Refusal, cause: Cause) {
        if flow.marks & mark::REFUSED == 0 {
            flow.cause = cause;
        }
        flow.marks |= match (scope, self.policy.is_dry_run) {
            (Refusal::Packet, false) => mark::DROP_PACKET,
            (Refusal::Packet, true) => mark::WOULD_DROP_PACKET,
            (Refusal::Flow, false) => mark::DROPPED,
            (Refusal::Flow, true) => mark::WOULD_DROP,
        };
    }

    /// Carries out the verdict of the module at `link`.
    #[cold]
    pub(crate) fn apply(&mut self, verdict: Verdict, link: u8, flow: &mut Flow, before_reassembly: bool) {
        let rejected = self.rejection.take(flow);
        let (scope, rejected) = match verdict {
            Verdict::Pass | Verdict::SkipRest => return,
            Verdict::Bypass => return flow.marks |= mark::BYPASSED,
            Verdict::Dump => return flow.marks |= mark::DUMPED,
            Verdict::DropPacket if before_reassembly || !flow.is_tcp() => (Refusal::Packet, rejected),
            Verdict::DropPacket | Verdict::DropFlow => (Refusal::Flow, rejected),
            Verdict::Reject => (Refusal::Flow, rejected | mark::REJECT_SENDER),
        };
        flow.marks |= rejected;
        self.refuse(flow, scope, Cause::module(link));
    }

    /// Drops a flow that has reached `limit`, if that is the policy where it `matters` to a verdict or does not.
    #[cold]
    pub(crate) fn reach(&self, limit: Limit, matters: bool, flow: &mut Flow) {
        if self.policy.drops_at_if(limit, matters) {
            self.refuse(flow, Refusal::Flow, Cause::limit(limit));
        }
    }

    #[inline(always)]
    pub(crate) fn check_rules_limit(&mut self, flow: &mut Flow) {
        if let Some(matters) = self.past_limit {
            self.past_limit = None;
            self.reach(Limit::Rules, matters, flow);
        }
    }
}

/// How much is dropped.
#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    Packet,
    Flow,
}

/// A module of any type.
pub(crate) trait Link: Send {
    fn name(&self) -> &'static str;
    fn interest(&self) -> Interest;
    fn call(&mut self, event: Event<'_>, flow: &Flow, slot: Slot, shared: &mut Shared) -> Verdict;
    fn lend(
        &mut self,
        moment: Moment,
        packet: &mut Forwarded<'_>,
        flow: &Flow,
        slot: Slot,
        shared: &mut Shared,
    ) -> Verdict;
    /// Whether anything that may come of the flow can pass the module's filter.
    fn may_want(&self, _: &Flow, _: Slot, _: Outlook) -> bool {
        true
    }
    /// Starts loading what the module keeps for a flow, if it keeps anything, and returns whether it does.
    fn prefetch(&self, slot: Slot) -> bool;
    fn tick(&mut self, shared: &mut Shared);
    fn screen(&mut self, _: Scanned<'_>, _: &mut Walker) {}
    fn is_stale(&self) -> bool;
    fn refresh(&mut self);
    fn module(&mut self) -> &mut dyn Any;
    fn into_module(self: Box<Self>) -> Box<dyn Any + Send>;
}

/// A module and its state for each slot of the flow table.
pub(crate) struct Linked<M: Module> {
    module: M,
    link: u8,
    states: Vec<M::FlowState>,
    most_states: usize,
}

impl<M: Module> Linked<M> {
    pub(crate) fn new(mut module: M, setup: &mut Setup<'_>) -> Self {
        module.prepare(setup);
        Self { module, link: setup.link, states: Vec::new(), most_states: setup.limits.flows }
    }

    #[inline(never)]
    fn grow(&mut self, len: usize) {
        if len > self.states.capacity() {
            let room = len.next_power_of_two().min(self.most_states).max(len);
            let mut states: Vec<M::FlowState> = Vec::with_capacity(room);
            prefer_huge_pages(states.as_ptr().cast()..states.as_ptr().wrapping_add(room).cast());
            states.append(&mut self.states);
            self.states = states;
        }
        self.states.resize_with(len, Default::default);
    }

    #[inline(always)]
    fn open<'a>(
        &'a mut self,
        flow: &'a Flow,
        slot: Slot,
        shared: &'a mut Shared,
    ) -> (&'a mut M, Context<'a, M>) {
        if self.states.len() <= slot as usize {
            self.grow(slot as usize + 1);
        }
        let Shared {
            time, output, failure, counters, matching, event, policy, past_limit, rejection, ..
        } = shared;
        let cx = Context {
            flow,
            state: &mut self.states[slot as usize],
            time: *time,
            output,
            scanner: Scanner { matching: matching.as_deref_mut(), link: self.link },
            counters,
            past_limit,
            rejection,
            is_dry_run: policy.is_dry_run,
            failure,
            event: *event,
        };
        (&mut self.module, cx)
    }
}

impl<M: Module> Link for Linked<M> {
    fn name(&self) -> &'static str {
        M::NAME
    }

    fn interest(&self) -> Interest {
        self.module.interest()
    }

    fn lend(
        &mut self,
        moment: Moment,
        packet: &mut Forwarded<'_>,
        flow: &Flow,
        slot: Slot,
        shared: &mut Shared,
    ) -> Verdict {
        let (module, cx) = &mut self.open(flow, slot, shared);
        match moment {
            Moment::Arrival => module.on_arrival(cx, packet),
            Moment::Departure => module.on_forward(cx, packet),
        }
    }

    fn call(&mut self, event: Event<'_>, flow: &Flow, slot: Slot, shared: &mut Shared) -> Verdict {
        let (module, cx) = &mut self.open(flow, slot, shared);
        match event {
            Event::FlowStart => module.on_flow_start(cx),
            Event::Packet(packet) => module.on_packet(cx, packet),
            Event::Stream(data) => module.on_stream(cx, data),
            Event::Gap(gap) => module.on_gap(cx, gap),
            Event::StreamEnd(direction) => module.on_stream_end(cx, direction),
            Event::Datagram(data) => module.on_datagram(cx, data),
            Event::Message(message) => module.on_message(cx, message),
            Event::Body(body) => module.on_body(cx, body),
            Event::Match(found) => module.on_match(cx, found),
            Event::Scanned(scanned) => module.on_scanned(cx, scanned.clone()),
            Event::Preview(preview) => module.on_preview(cx, preview),
            Event::PacketEnd(packet) => {
                module.on_packet_end(cx, packet);
                Verdict::Pass
            }
            Event::FlowUpdate => {
                module.on_flow_update(cx);
                Verdict::Pass
            }
            Event::FlowEnd => {
                module.on_flow_end(cx);
                *cx.state = Default::default();
                Verdict::Pass
            }
        }
    }

    fn prefetch(&self, slot: Slot) -> bool {
        self.states.get(slot as usize).inspect(|&state| prefetch(state));
        size_of::<M::FlowState>() > 0
    }

    fn tick(&mut self, shared: &mut Shared) {
        self.module.on_tick(shared.time, &mut shared.output);
    }

    fn screen(&mut self, scanned: Scanned<'_>, walker: &mut Walker) {
        self.module.on_batch(scanned, walker);
    }

    fn is_stale(&self) -> bool {
        self.module.is_stale()
    }

    fn refresh(&mut self) {
        self.module.refresh(&mut self.states);
    }

    fn module(&mut self) -> &mut dyn Any {
        &mut self.module
    }

    fn into_module(self: Box<Self>) -> Box<dyn Any + Send> {
        Box::new(self.module)
    }
}
