//! The arguments of a call to a module: which hook it is, and for which flow and when.

use flowmill_core::internal::{MessageInfo, Moment};
use flowmill_core::{Body, Data, Direction, FilePiece, Flow, Gap, Match, Message, Packet, StepEnd};
use flowmill_flow::Slot;

/// One of the methods of `Module`, with what it is given.
#[derive(Clone, Copy)]
pub(crate) enum Hook<'a> {
    FlowStart,
    Packet(&'a Packet<'a>),
    Protocol,
    Stream(&'a Data<'a>),
    Carried(&'a Data<'a>),
    Gap(&'a Gap),
    StreamEnd(Direction),
    Datagram(&'a Data<'a>),
    Head(&'a MessageInfo, &'a dyn Message),
    Body(&'a MessageInfo, &'a Body<'a>),
    Message(&'a MessageInfo, &'a dyn Message),
    File(&'a MessageInfo, &'a FilePiece<'a>),
    /// It has the message that it is in, if that has had its head.
    Anomaly(&'static str, Direction, Option<&'a MessageInfo>),
    Match(&'a Match),
    StepEnd(StepEnd),
    Timer,
    FlowUpdate,
    FlowEnd,
}

/// A hook that may change a packet.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EditHook {
    /// It is called before the packet is inspected.
    Arrival,
    /// It is called when the packet has passed.
    Departure,
}

/// The flow that a pipeline is working on, during one step. A step is all that one packet or timeout does to it.
pub(crate) struct FlowCursor<'a> {
    pub flow: &'a mut Flow,
    pub slot: Slot,
    pub moment: Moment,
    /// The packet whose payload is being inspected.
    pub packet: Option<Packet<'a>>,
    /// The last module that may see the rest of the step. `Verdict::SkipRest` lowers it.
    pub last_module: u8,
}

impl<'a> FlowCursor<'a> {
    #[inline(always)]
    pub(crate) fn new(flow: &'a mut Flow, slot: Slot, moment: Moment) -> Self {
        Self { flow, slot, moment, packet: None, last_module: u8::MAX }
    }

    /// The same for a while, with another packet. The caller takes back its `last_module`.
    #[inline(always)]
    pub(crate) fn showing<'b>(&'b mut self, packet: impl Into<Option<Packet<'b>>>) -> FlowCursor<'b> {
        FlowCursor {
            flow: self.flow,
            slot: self.slot,
            moment: self.moment,
            packet: packet.into(),
            last_module: self.last_module,
        }
    }

    #[inline(always)]
    pub(crate) fn view(&self) -> FlowView<'_> {
        FlowView { flow: self.flow, slot: self.slot, moment: &self.moment, packet: self.packet.as_ref() }
    }
}

/// The same for a module, which only reads it.
#[derive(Clone, Copy)]
pub(crate) struct FlowView<'a> {
    pub flow: &'a Flow,
    pub slot: Slot,
    pub moment: &'a Moment,
    pub packet: Option<&'a Packet<'a>>,
}
