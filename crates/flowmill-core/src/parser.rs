//! The trait for application protocols.

use crate::detector::{Probe, Sample, Signature};
use crate::field::{Field, Shorthand};
use crate::flow::{Direction, Flow};
use crate::message::Message;
use crate::parse::Parse;

/// Turns a flow's payload into messages. Each pipeline has its own instance.
///
/// A TCP stream may be cut anywhere, so a parser [asks for more](Parse::need_more), or keeps what it cannot
/// finish in its state.
/// The project's `docs/extending.md` has a whole one.
#[allow(unused_variables)]
pub trait Parser: Send + 'static {
    /// The protocol's name, in lower case. It labels flows and events.
    const PROTOCOL: &'static str;
    /// The type of its events, if that is another protocol's, whose messages it shares.
    const EVENT: &'static str = Self::PROTOCOL;

    /// Further names by which a rule's header means it. Several protocols may share one.
    const RULE_NAMES: &'static [&'static str] = &[];

    /// The fields of its messages, for filters and rules. They must have the names and types that
    /// [`Message::fields`] gives, which [`fields!`](crate::fields) ensures and a [`FieldAudit`](crate::FieldAudit) checks.
    const FIELDS: &'static [Field] = &[];

    /// Further keywords for rules, which stand for those of its fields.
    const SHORTHANDS: &'static [Shorthand] = &[];

    /// Which of [its counters](Parse::count) show a fault of the traffic. Each makes an `anomaly` event, and rules name it
    /// in `app-layer-event`, by its own name or by one of the others that stand with it.
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[];

    /// What it emits. A module that subscribes to anything else keeps the engine from starting.
    const YIELDS: Yields = Yields::Unstated;

    /// Whether it may [open files](Parse::open_file). If so, rules can use the `file.*` keywords with it.
    const HAS_FILES: bool = false;

    /// Whether it may [hand a flow over](Parse::hand_over). If so, it runs on a flow's first 16 KiB even
    /// when no module wants its messages.
    const HANDS_OVER: bool = false;

    /// Whether it may [carry another protocol](Parse::carry). If so, it runs even when no module wants its messages.
    const CARRIES: bool = false;

    /// Whether it may [expect other flows](Parse::expect_flow). If so, it runs even when no module wants its messages.
    const EXPECTS_FLOWS: bool = false;

    /// The UDP port on which its servers listen. There, a datagram of this protocol takes over a flow that earlier
    /// ones have left unidentified or given another label, since such a server ignores those and answers this one.
    const HOME_PORT: Option<u16> = None;

    /// What it produces. Use an enum for several kinds.
    type Message: Message;
    /// What it keeps for each flow, for both directions.
    type State: Default + Send;

    /// What makes a flow a candidate. It is asked once.
    fn signatures(&self) -> Vec<Signature>;

    /// Judges bytes that fit one of the signatures. It is asked again as more of them come. The default accepts them.
    fn probe(&self, sample: &Sample<'_>) -> Probe {
        Probe::Yes
    }

    /// Takes the next bytes of a stream, or a datagram.
    fn parse(&mut self, state: &mut Self::State, bytes: &[u8], cx: &mut Parse<'_, Self>);

    /// Takes the `bytes` for which it [needed more](Parse::need_more), when no more will come. With `is_gap`, a call of
    /// [`gap`](Self::gap) follows, and otherwise the flow ends.
    fn unfinished(&mut self, state: &mut Self::State, bytes: &[u8], is_gap: bool, cx: &mut Parse<'_, Self>) {}

    /// Learns that `len` bytes of a stream are lost, or with `None` that the stream may start inside a
    /// message. A parser that cannot find its place again stops, as the default does for lost bytes.
    fn gap(&mut self, state: &mut Self::State, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        if len.is_some() {
            cx.stop();
        }
    }

    /// Learns that the last `len` of the bytes that it [has skipped](Parse::skip) in `direction` have not come.
    /// This is called just before another method, for which those bytes are still ahead.
    fn unskip(&mut self, state: &mut Self::State, direction: Direction, len: u64) {}

    /// Learns that a stream has ended with a FIN.
    fn end(&mut self, state: &mut Self::State, cx: &mut Parse<'_, Self>) {}

    /// The last call for a flow whose state is not idle, to emit what is unfinished.
    fn finish(&mut self, state: &mut Self::State, cx: &mut Parse<'_, Self>) {}

    /// Whether `state` is as good as new, as between messages. An idle state goes back to a pool with
    /// its buffers, so that a silent flow holds no memory.
    fn is_idle(&self, state: &Self::State) -> bool {
        false
    }

    /// About how much memory `state` points to, which counts against [`parser_bytes`](crate::Limits::parser_bytes).
    /// It is asked rarely. If a state has to be freed, its flow is no longer parsed.
    fn memory(&self, state: &Self::State) -> usize {
        0
    }

    /// May start loading what `state` points to. Returns whether it wants the second announcement.
    fn prefetch(&self, state: &Self::State, upcoming: Upcoming) -> bool {
        false
    }

    /// Tells by a TCP segment's first bytes whether it is ciphertext, which rules do not search.
    fn segment_kind(flow: &Flow, segment: &[u8]) -> SegmentKind {
        SegmentKind::Clear
    }
}

/// What a parser emits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Yields {
    /// Perhaps anything. Rules see its whole messages.
    Unstated,
    /// Only whole messages, which rules see.
    Messages,
    /// Also [heads](Parse::emit_head). Rules see those in place of the messages.
    Heads,
    /// Also [bodies](Parse::body).
    HeadsAndBodies,
}

/// What the start of a TCP segment shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SegmentKind {
    /// It is worth searching, whatever came before it.
    Clear,
    /// It is ciphertext. Of a stream's segments of this kind, only the first is searched.
    Ciphertext,
    /// It is ciphertext if its stream has had any.
    Unmarked,
}

/// A packet that a parser or a module will most likely get soon. A parser's is announced twice.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Upcoming {
    /// Which way it goes.
    pub direction: Direction,
    /// The length of its payload.
    pub len: usize,
    /// Whether this is the second time, when what the first asked for has arrived.
    pub is_near: bool,
}

#[doc(hidden)]
impl Upcoming {
    #[inline(always)]
    pub fn new(direction: Direction, len: usize, is_near: bool) -> Self {
        Self { direction, len, is_near }
    }
}
