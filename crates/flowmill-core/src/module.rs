//! The trait for code that runs in a pipeline.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use flowmill_packet::Timestamp;
use flowmill_packet::simd::prefetch;

use crate::capture_ref::Captures;
use crate::effects::HookEffects;
use crate::error::Error;
use crate::event::{Body, Data, Gap, Match, Packet, StepEnd};
use crate::flow::{Direction, Flow};
use crate::forwarded::Forwarded;
use crate::interest::Interest;
use crate::message::{Message, MessageInfo};
use crate::order::OrderKey;
use crate::output::{Note, Output};
use crate::parser::Upcoming;
use crate::setup::{Setup, Turn};

/// What a module decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Carry on.
    #[default]
    Pass,
    /// Drop this packet, and inspect it no further.
    ///
    /// Once TCP data has been reassembled, this drops the flow. The stream cannot go on without those
    /// bytes, and their retransmission would pass as old.
    DropPacket,
    /// Drop this packet and all later ones of the flow. The receiver of a TCP packet gets a reset in its place,
    /// so that the connection cannot go on once the engine has forgotten it.
    DropFlow,
    /// Hide the rest of this packet, and all that it yields, from the modules after this one.
    SkipRest,
    /// Pass this packet and all later ones of the flow without inspection.
    Bypass,
    /// Write this packet and all later ones of the flow to the dump (`Builder::dump`), and carry on.
    Dump,
    /// Drop the flow, and tell this packet's sender so: with a reset in TCP, and otherwise with an ICMP error.
    /// [`Context::reject`] chooses who is told.
    Reject,
}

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
}

impl<M: Module + ?Sized> fmt::Debug for Context<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("flow", self.flow).field("time", &self.time).finish_non_exhaustive()
    }
}

impl<'a, M: Module + ?Sized> Context<'a, M> {
    /// The packet that is being inspected, in the hooks for payload, for messages and for the end of a step.
    /// There is none when a timeout or the flow's end causes the call.
    #[inline]
    pub fn packet(&self) -> Option<Packet<'a>> {
        // Identification may have swapped the client and the server since the packet came.
        self.packet.map(|packet| Packet { direction: self.flow.direction(packet.headers.sender), ..*packet })
    }

    /// The matches of the module's [prefilter](Interest::prefilter) in that packet's payload, if a device has searched
    /// it: each pattern's id, and the offset after it.
    #[inline]
    pub fn prefiltered(&self) -> Option<&[(u32, u32)]> {
        self.packet.and_then(|_| self.effects.prefiltered.of(self.key.number(), self.module))
    }

    /// In the hooks for heads, bodies and messages, the id that a request shares with its response.
    /// Each protocol of a flow counts its transactions from 0.
    #[inline]
    pub fn transaction(&self) -> Option<u32> {
        self.message.map(|message| message.transaction)
    }

    /// In the hooks for messages and bodies, the message's [type of event](crate::Parser::EVENT).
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
        self.effects.parents.get(&self.flow.serial)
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
    /// `matters` to its verdicts.
    #[doc(hidden)]
    pub fn count_limit(&mut self, name: &'static str, matters: bool) {
        self.count(name);
        self.effects.past_limit = self.effects.past_limit.max(Some(matters));
    }

    /// Leaves a note for the module's collector. Its detail is what `write` appends.
    #[doc(hidden)]
    pub fn note(
        &mut self,
        code: u64,
        subject: Option<Arc<dyn Any + Send + Sync>>,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        let note = Note { module: self.module, flow: self.flow.clone(), time: self.time, code, subject };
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
    pub prefiltered: Option<&'a [(u32, u32)]>,
}

/// Code that sees flows and decides on them. Each pipeline has its own instance, and sees all of a flow.
///
/// Hooks are called for what [`interest`](Self::interest) names, and modules are called in the order in
/// which they were added. After the run, the [`Report`](crate::Report) hands the instances back.
#[allow(unused_variables)]
pub trait Module: Send + 'static {
    /// What the module keeps for each flow. `()` costs nothing.
    type FlowState: Default + Send;

    /// What the packets that it drops are [counted under](crate::Report::dropped).
    const NAME: &'static str = "module";

    /// Which hooks to call. It is asked at the start, and after each [refresh](Self::refresh).
    fn interest(&self) -> Interest;

    /// The first call for a flow, whatever the modules before have decided.
    fn on_flow_start(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        Verdict::Pass
    }

    /// A packet, before reassembly.
    fn on_packet(&mut self, cx: &mut Context<'_, Self>, packet: &Packet<'_>) -> Verdict {
        Verdict::Pass
    }

    /// The next bytes of a TCP stream.
    fn on_stream(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        Verdict::Pass
    }

    /// A stream goes on after bytes that were lost.
    fn on_gap(&mut self, cx: &mut Context<'_, Self>, gap: &Gap) -> Verdict {
        Verdict::Pass
    }

    /// A stream has been delivered up to its FIN.
    fn on_stream_end(&mut self, cx: &mut Context<'_, Self>, direction: Direction) -> Verdict {
        Verdict::Pass
    }

    /// The payload of a UDP datagram.
    fn on_datagram(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        Verdict::Pass
    }

    /// A message of which only the part that goes in `direction` need be known: the head of an HTTP request or
    /// response, a TLS or QUIC hello, an SSH banner, a DNS message, or an FTP command or its replies.
    /// A verdict stops the packet that completes it.
    fn on_head(
        &mut self,
        cx: &mut Context<'_, Self>,
        message: &dyn Message,
        direction: Direction,
    ) -> Verdict {
        Verdict::Pass
    }

    /// A whole message. `message.downcast_ref()` gives its type back. An HTTP exchange or a TLS handshake is whole
    /// only after its answer, so to keep a request from its server, use [`on_head`](Self::on_head).
    fn on_message(&mut self, cx: &mut Context<'_, Self>, message: &dyn Message) -> Verdict {
        Verdict::Pass
    }

    /// A piece of a message's body, before the message itself.
    fn on_body(&mut self, cx: &mut Context<'_, Self>, body: &Body<'_>) -> Verdict {
        Verdict::Pass
    }

    /// One of the module's patterns has matched.
    fn on_match(&mut self, cx: &mut Context<'_, Self>, found: &Match) -> Verdict {
        Verdict::Pass
    }

    /// A packet that has passed all modules, even of a bypassed flow. It is not called for a source that
    /// only watches, or in a dry run.
    fn on_forward(&mut self, cx: &mut Context<'_, Self>, packet: &mut Forwarded<'_>) -> Verdict {
        Verdict::Pass
    }

    /// A long flow is still active, as `Builder::flow_updates` describes.
    fn on_flow_update(&mut self, cx: &mut Context<'_, Self>) {}

    /// The last call for a flow, even one that was dropped or bypassed. Its state is dropped next.
    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {}

    /// Packet time has entered a new second. Seconds without packets are left out.
    fn on_tick(&mut self, now: Timestamp, output: &mut Output) {}

    /// The last call of a step, after all that its packet or timeout has yielded, and whatever the verdicts so far.
    fn on_step_end(&mut self, cx: &mut Context<'_, Self>, end: &StepEnd) -> Verdict {
        Verdict::Pass
    }

    /// A packet that may be sent on, before any module has inspected it.
    fn on_arrival(&mut self, cx: &mut Context<'_, Self>, packet: &mut Forwarded<'_>) -> Verdict {
        Verdict::Pass
    }

    /// The first call of all, before its interest is asked for.
    fn prepare(&mut self, setup: &mut Setup<'_>) {}

    /// Whether it wants a call of [`refresh`](Self::refresh). It is asked before each tick.
    fn is_stale(&self) -> bool {
        false
    }

    /// Takes on new settings between two packets, with the states of all flows at hand. Its interest is asked for again.
    fn refresh(&mut self, states: &mut [Self::FlowState]) {}

    /// Starts loading what an `upcoming` packet needs of a flow's state. The default loads all of it.
    #[inline]
    fn prefetch(&self, state: &Self::FlowState, upcoming: Upcoming) {
        prefetch(state);
    }
}
