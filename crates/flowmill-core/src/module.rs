//! The trait for code that runs in a pipeline.

use flowmill_packet::Timestamp;
use flowmill_packet::simd::prefetch;

use crate::context::Context;
use crate::event::{Body, Data, Gap, Match, Packet, StepEnd};
use crate::file::FilePiece;
use crate::flow::Direction;
use crate::forwarded::Forwarded;
use crate::interest::Interest;
use crate::message::Message;
use crate::output::Output;
use crate::parser::Upcoming;
use crate::setup::Setup;

/// What a module decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Carry on.
    #[default]
    Pass,
    /// Drop this packet, and inspect it no further.
    ///
    /// Once its TCP data has been reassembled, this drops the flow. The stream cannot go on without those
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

    /// The flow has [a protocol](crate::Flow::protocol), or is taken to have none. The call comes before the payload that has
    /// shown it is parsed or passes, so a verdict here can refuse all but some protocols.
    ///
    /// A flow has none if the client's first bytes fit no protocol, if one end has sent as much as is searched, if it is
    /// neither TCP nor UDP, or if it ends first. The call is repeated if later bytes show a protocol after all, and if the
    /// flow goes on in another.
    fn on_protocol(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        Verdict::Pass
    }

    /// The next bytes of a TCP stream.
    fn on_stream(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        Verdict::Pass
    }

    /// The next bytes that are [carried](crate::Interest::carried) in a TCP stream. The flow has their protocol.
    /// Their offsets count only such bytes, and skip one where some are lost.
    fn on_carried(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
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
    /// A verdict stops the packet that completes it. A head comes again if more of it becomes known, as with the
    /// port that answers FTP's `PASV`.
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

    /// A piece of a file, in any protocol. A verdict stops the packet that has brought it, and the last piece has
    /// the file's hashes and says whether it is whole. There is no last piece once the flow is dropped or bypassed.
    fn on_file(&mut self, cx: &mut Context<'_, Self>, piece: &FilePiece<'_>) -> Verdict {
        Verdict::Pass
    }

    /// A parser has counted one of its [anomalies](crate::Parser::ANOMALIES), such as `dns.malformed`. Or the two
    /// directions of a connection have opened in different protocols, which is `flow.protocol_mismatch`.
    fn on_anomaly(&mut self, cx: &mut Context<'_, Self>, name: &'static str) -> Verdict {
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

    /// The flow's [timer](Context::wake_after) has run out. The verdict falls on the flow's next packet.
    fn on_timer(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        Verdict::Pass
    }

    /// A long flow is still active, as `Builder::flow_updates` describes.
    fn on_flow_update(&mut self, cx: &mut Context<'_, Self>) {}

    /// The last call for a flow, even one that was dropped or bypassed. Its state is dropped next.
    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {}

    /// A new second has begun. On the wire each one is told. Elsewhere time is that of the packets, and seconds
    /// without any are left out.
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
