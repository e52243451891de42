//! The surroundings of a hook. What it can do to its flow is in `actions`.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use flowmill_packet::Timestamp;

use crate::capture_ref::Captures;
use crate::effects::{HookEffects, Mismatches};
use crate::error::Error;
use crate::event::Packet;
use crate::flow::{Direction, Flow};
use crate::message::MessageInfo;
use crate::metrics::TcpMetrics;
use crate::module::{Module, Verdict};
use crate::order::OrderKey;
use crate::output::{Note, Output};
use crate::setup::Turn;

/// The surroundings of a hook.
pub struct Context<'a, M: Module + ?Sized> {
    /// The flow.
    pub flow: &'a Flow,
    /// The module's own state for this flow.
    pub state: &'a mut M::FlowState,
    /// The time of the packet that caused the call, or else of the flow's latest.
    pub time: Timestamp,
    /// The run's output (`Builder::output`), in which all pipelines' writes appear in packet order.
    pub output: &'a mut Output,
    /// The module's place in the chain.
    #[doc(hidden)]
    pub module: u8,
    #[doc(hidden)]
    pub packet: Option<&'a Packet<'a>>,
    #[doc(hidden)]
    pub effects: &'a mut HookEffects,
    #[doc(hidden)]
    pub key: OrderKey,
    #[doc(hidden)]
    pub message: Option<&'a MessageInfo>,
    /// The flow's place in the table.
    #[doc(hidden)]
    pub slot: u32,
    /// That of what the hook is given, which need not be the packet's.
    #[doc(hidden)]
    pub direction: Option<Direction>,
    /// It takes the place of the hook's own, unless it is `Pass`.
    #[doc(hidden)]
    pub least_verdict: Verdict,
}

impl<M: Module + ?Sized> fmt::Debug for Context<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("flow", self.flow).field("time", &self.time).finish_non_exhaustive()
    }
}

impl<'a, M: Module + ?Sized> Context<'a, M> {
    /// The packet that has caused the call. There is none if time or the flow's end has.
    /// The hooks that change a packet have it as their argument alone.
    #[inline]
    pub fn packet(&self) -> Option<Packet<'a>> {
        // Identification may have swapped the client and the server since the packet came.
        self.packet.map(|packet| Packet { direction: self.flow.direction(packet.headers.sender), ..*packet })
    }

    /// The direction of the bytes, the message or the match that the hook is given, or else of the packet.
    /// There is none if time or the flow's end has caused a call for the whole flow.
    #[inline]
    pub fn direction(&self) -> Option<Direction> {
        let of_packet = || self.packet.map(|packet| self.flow.direction(packet.headers.sender));
        self.direction.or(self.message.map(|message| message.direction)).or_else(of_packet)
    }

    /// The round-trip time and the losses of a TCP flow so far, if a module [has asked](crate::Interest::tcp_metrics).
    pub fn tcp_metrics(&self) -> Option<TcpMetrics> {
        let streams = self.effects.tcp_metrics.get(self.slot as usize).filter(|_| self.flow.is_tcp())?;
        Some(TcpMetrics::new(Direction::BOTH.map(|direction| streams[self.flow.side(direction) as usize])))
    }

    /// The matches of the module's [prefilter](crate::Interest::prefilter) in that packet's payload, if a device has searched
    /// it: each pattern's id, and the offset after it.
    #[inline]
    pub fn prefiltered(&self) -> Option<&[(u32, u32)]> {
        self.packet.and_then(|_| self.effects.prefiltered.of(self.key.number(), self.module))
    }

    /// In the hooks for heads, bodies, files and messages, the id that a request shares with its response.
    /// Each protocol of a flow counts its transactions from 0.
    #[inline]
    pub fn transaction(&self) -> Option<u32> {
        self.message.map(|message| message.transaction)
    }

    /// In the hooks for messages, bodies and files, the message's [type of event](crate::Parser::EVENT).
    #[inline]
    pub fn event_type(&self) -> &'static str {
        self.message.and_then(|message| message.event.name()).unwrap_or_default()
    }

    /// Counts something unusual among [the report's counters](crate::Report::counters).
    pub fn count(&mut self, name: &'static str) {
        self.effects.counters.add(name, 1);
    }

    /// For a [related flow](crate::Parse::expect_flow), such as a data connection of FTP, the flow that
    /// announced it, as that was then.
    pub fn parent(&self) -> Option<&Flow> {
        self.effects.parents.get(&self.flow.serial).map(|parent| &parent.flow)
    }

    /// Whether verdicts are only counted (`Builder::dry_run`).
    pub fn is_dry_run(&self) -> bool {
        self.effects.is_dry_run
    }

    /// If this hook's verdict drops the packet or the flow, tells the end that sends in `direction` so, as
    /// [`Verdict::Reject`] tells the packet's sender.
    pub fn reject(&mut self, direction: Direction) {
        self.effects.reject(self.flow, direction);
    }

    /// Counts that the module has reached [`Limit::Rules`](crate::Limit::Rules), and says whether that
    /// `matters` to its verdicts. If it does, an inline engine drops the flow by default.
    pub fn count_limit(&mut self, name: &'static str, matters: bool) {
        self.count(name);
        self.effects.past_limit = self.effects.past_limit.max(Some(matters));
    }

    /// Waits until all other pipelines have passed this hook's packet, so that a [shared value](crate::Setup::shared) is
    /// used in packet order. It needs [`Interest::in_packet_order`](crate::Interest::in_packet_order), and on the wire
    /// it returns at once.
    pub fn wait_for_turn(&mut self) {
        self.split().turn.wait();
    }

    /// Leaves a [`Note`] for the module's [`Collector`](crate::Collector). Its detail is what `write` appends.
    pub fn note(
        &mut self,
        code: u64,
        subject: Option<Arc<dyn Any + Send + Sync>>,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        self.note_about(self.flow, code, subject, write);
    }

    /// The same for another flow than the hook's.
    #[doc(hidden)]
    pub fn note_about(
        &mut self,
        flow: &Flow,
        code: u64,
        subject: Option<Arc<dyn Any + Send + Sync>>,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        let note = Note { module: self.module, flow: flow.clone(), time: self.time, code, subject };
        self.output.note(note, write);
    }

    /// The module's state, together with what would otherwise keep that from being changed.
    #[doc(hidden)]
    #[inline(always)]
    pub fn split(&mut self) -> ContextParts<'_, M::FlowState> {
        ContextParts {
            state: self.state,
            turn: Turn { wait: self.effects.wait_for_turn.as_deref(), key: self.key },
            captures: &self.effects.captures,
            mismatches: &self.effects.mismatches,
            prefiltered: self
                .packet
                .and_then(|_| self.effects.prefiltered.of(self.key.number(), self.module)),
        }
    }

    /// Ends the run with [`Error::Module`].
    pub fn fail(&mut self, error: impl Into<Box<dyn std::error::Error + Send + Sync>>) {
        self.effects.failure.get_or_insert_with(|| Error::Module(error.into()));
    }
}

/// The parts of a [`Context`], each borrowed on its own.
#[doc(hidden)]
pub struct ContextParts<'a, S> {
    pub state: &'a mut S,
    /// It lets the module use state that all pipelines share in packet order.
    pub turn: Turn<'a>,
    pub captures: &'a Captures,
    pub mismatches: &'a Mismatches,
    pub prefiltered: Option<&'a [(u32, u32)]>,
}
