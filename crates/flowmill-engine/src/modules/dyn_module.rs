//! A module of any type, with its state for each flow.

use std::any::Any;

use flowmill_capture::prefer_huge_pages;
use flowmill_core::internal::Label;
use flowmill_core::{
    Context, Direction, Flow, Forwarded, Interest, Module, Output, Setup, Upcoming, Verdict,
};
use flowmill_flow::Slot;
use flowmill_packet::Timestamp;
use flowmill_packet::simd::prefetch;

use super::hook::{EditHook, FlowView, Hook};
use super::services::Services;

/// What may still become of a flow.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outlook {
    /// It may turn out to be in any protocol.
    Open,
    /// It keeps its protocol, and yields at most messages of this event type.
    Settled(Label),
}

/// A module without its type, or something that stands in the chain like one.
pub(crate) trait DynModule: Send {
    fn name(&self) -> &'static str;
    fn interest(&self) -> Interest;
    fn call(&mut self, hook: Hook<'_>, at: FlowView<'_>, services: &mut Services) -> Verdict;

    fn edit(&mut self, _: EditHook, _: &mut Forwarded<'_>, _: FlowView<'_>, _: &mut Services) -> Verdict {
        Verdict::Pass
    }

    /// Whether anything that may come of the flow can pass the module's filter.
    fn may_want(&self, _: &Flow, _: Slot, _: Outlook) -> bool {
        true
    }

    /// Starts loading what the module keeps for a flow, or what a packet needs of that. Returns whether it keeps anything.
    fn prefetch(&self, _: Slot, _: Option<Upcoming>) -> bool {
        false
    }

    fn tick(&mut self, _now: Timestamp, _: &mut Output) {}

    /// Whether it has new settings to take on.
    fn is_stale(&self) -> bool {
        false
    }

    fn refresh(&mut self) {}

    fn module(&mut self) -> &mut dyn Any;
    fn into_module(self: Box<Self>) -> Box<dyn Any + Send>;
}

/// A module and its state for each slot of the flow table.
pub(crate) struct WithFlowStates<M: Module> {
    module: M,
    /// Its place in the chain.
    index: u8,
    states: Vec<M::FlowState>,
    most_states: usize,
}

impl<M: Module> WithFlowStates<M> {
    pub(crate) fn new(mut module: M, setup: &mut Setup<'_>) -> Self {
        module.prepare(setup);
        Self { module, index: setup.module, states: Vec::new(), most_states: setup.limits.flows }
    }

    #[inline(never)]
    fn grow(&mut self, len: usize) {
        if len > self.states.capacity() {
            // Room costs no memory until it is used, but each move has all states twice for a moment.
            let room = len.saturating_mul(8).min(self.most_states).max(len);
            let mut states: Vec<M::FlowState> = Vec::with_capacity(room);
            prefer_huge_pages(states.as_ptr().cast()..states.as_ptr().wrapping_add(room).cast());
            states.append(&mut self.states);
            self.states = states;
        }
        self.states.resize_with(len, Default::default);
    }

    #[inline(always)]
    fn open<'a>(&'a mut self, at: FlowView<'a>, services: &'a mut Services) -> (&'a mut M, Context<'a, M>) {
        let slot = at.slot as usize;
        if self.states.len() <= slot {
            self.grow(slot + 1);
        }
        let cx = Context {
            flow: at.flow,
            state: &mut self.states[slot],
            time: at.moment.time,
            output: &mut services.output,
            module: self.index,
            packet: at.packet,
            effects: &mut services.effects,
            key: at.moment.key,
            message: None,
            slot: at.slot,
            direction: None,
            least_verdict: Verdict::Pass,
        };
        (&mut self.module, cx)
    }
}

#[inline(always)]
fn toward<'a, 'b, M: Module>(cx: &'a mut Context<'b, M>, direction: Direction) -> &'a mut Context<'b, M> {
    cx.direction = Some(direction);
    cx
}

/// A hook that has replied drops its packet, whatever it returns.
#[inline(always)]
fn outweigh<M: Module>(verdict: Verdict, cx: &Context<'_, M>) -> Verdict {
    if cx.least_verdict == Verdict::Pass || verdict == Verdict::DropFlow { verdict } else { cx.least_verdict }
}

impl<M: Module> DynModule for WithFlowStates<M> {
    fn name(&self) -> &'static str {
        M::NAME
    }

    fn interest(&self) -> Interest {
        self.module.interest()
    }

    fn call(&mut self, hook: Hook<'_>, at: FlowView<'_>, services: &mut Services) -> Verdict {
        let (module, cx) = &mut self.open(at, services);
        let verdict = match hook {
            Hook::FlowStart => module.on_flow_start(cx),
            Hook::Packet(packet) => module.on_packet(cx, packet),
            Hook::Protocol => module.on_protocol(cx),
            Hook::Stream(data) => module.on_stream(toward(cx, data.direction), data),
            Hook::Gap(gap) => module.on_gap(toward(cx, gap.direction), gap),
            Hook::Carried(data) => module.on_carried(toward(cx, data.direction), data),
            Hook::StreamEnd(direction) => module.on_stream_end(toward(cx, direction), direction),
            Hook::Datagram(data) => module.on_datagram(toward(cx, data.direction), data),
            Hook::Head(info, message) => {
                cx.message = Some(info);
                module.on_head(cx, message, info.direction)
            }
            Hook::Body(info, body) => {
                cx.message = Some(info);
                module.on_body(cx, body)
            }
            Hook::Message(info, message) => {
                cx.message = Some(info);
                module.on_message(cx, message)
            }
            Hook::File(info, piece) => {
                cx.message = Some(info);
                module.on_file(cx, piece)
            }
            Hook::Anomaly(name, direction, info) => {
                cx.message = info;
                module.on_anomaly(toward(cx, direction), name)
            }
            Hook::Match(found) => module.on_match(toward(cx, found.direction), found),
            Hook::Timer => module.on_timer(cx),
            Hook::StepEnd(end) => module.on_step_end(cx, &end),
            Hook::FlowUpdate => {
                module.on_flow_update(cx);
                Verdict::Pass
            }
            Hook::FlowEnd => {
                module.on_flow_end(cx);
                *cx.state = Default::default();
                Verdict::Pass
            }
        };
        outweigh(verdict, cx)
    }

    fn edit(
        &mut self,
        hook: EditHook,
        packet: &mut Forwarded<'_>,
        at: FlowView<'_>,
        services: &mut Services,
    ) -> Verdict {
        let (module, cx) = &mut self.open(at, services);
        cx.direction = Some(packet.direction());
        let verdict = match hook {
            EditHook::Arrival => module.on_arrival(cx, packet),
            EditHook::Departure => module.on_forward(cx, packet),
        };
        outweigh(verdict, cx)
    }

    fn prefetch(&self, slot: Slot, upcoming: Option<Upcoming>) -> bool {
        match (self.states.get(slot as usize), upcoming) {
            (Some(state), Some(upcoming)) => self.module.prefetch(state, upcoming),
            (Some(state), None) => prefetch(state),
            (None, _) => {}
        }
        size_of::<M::FlowState>() > 0
    }

    fn tick(&mut self, now: Timestamp, output: &mut Output) {
        self.module.on_tick(now, output);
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
