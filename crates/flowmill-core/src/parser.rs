//! The trait for application protocols.

use std::fmt;
use std::marker::PhantomData;

use flowmill_packet::Transport;

use crate::detector::{Probe, Sample, Signature};
use crate::flow::{Direction, Flow};
use crate::message::{Field, Message};

/// Turns a flow's payload into messages. Each pipeline has its own instance.
///
/// A TCP stream may be cut anywhere, so a parser keeps what it cannot finish in its state.
/// The project's `docs/extending.md` has a whole one.
#[allow(unused_variables)]
pub trait Parser: Send + 'static {
    /// The protocol's name, in lower case. It labels flows and events.
    const PROTOCOL: &'static str;
    /// The type of its events, if that is another protocol's, whose messages it shares.
    const EVENT: &'static str = Self::PROTOCOL;

    /// The fields of its messages that filters may test, as `protocol.field`. They must have the names and
    /// types that [`Message::fields`] gives, or such a test never holds.
    const FIELDS: &'static [Field] = &[];

    /// Whether it may [hand a flow over](Parse::hand_over). If so, it runs on a flow's first 16 KiB even
    /// when no module wants its messages.
    const HANDS_OVER: bool = false;

    /// Whether it may [expect other flows](Parse::expect_flow). If so, it runs even when no module wants its messages.
    const EXPECTS_FLOWS: bool = false;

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
    #[doc(hidden)]
    fn prefetch(&self, state: &Self::State, upcoming: Upcoming) -> bool {
        false
    }
}

/// Payload that a parser will most likely get within a few packets. It is announced twice.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Upcoming {
    pub direction: Direction,
    pub len: usize,
    /// Whether this is the second time, when what the first asked for has arrived.
    pub is_near: bool,
}

/// What is to become of a flow after a call of its parser.
#[derive(Clone, Copy, Default, PartialEq)]
#[doc(hidden)]
pub enum Continuation {
    #[default]
    Continue,
    Stop,
    /// It goes on in the named protocol, or in whichever its content shows.
    HandOver(Option<&'static str>),
}

/// What a parser asks for in one call.
#[derive(Default)]
#[doc(hidden)]
pub struct ParserOutcome {
    pub continuation: Continuation,
    /// The bytes by which the flow's state may have grown.
    pub growth: isize,
    /// The next bytes in the call's direction that the parser does not want to see.
    pub skip: u16,
}

/// The engine's side of a [`Parse`]. Directions are those of the protocol's roles.
#[doc(hidden)]
pub trait ParserHost: Send {
    fn flow(&self) -> &Flow;
    fn emit(&mut self, message: &dyn Message);
    fn emit_head(&mut self, message: &dyn Message, direction: Direction, has_body: bool);
    /// No bytes mean the end of the body.
    fn emit_body(&mut self, message: &dyn Message, direction: Direction, bytes: &[u8], is_partial: bool);
    fn count(&mut self, name: &'static str, is_limit: bool);
    fn pass_on(&mut self, direction: Direction, bytes: &[u8]);
    fn expect_flow(&mut self, protocol: &'static str, transport: Transport, direction: Direction, port: u16);
}

/// The surroundings of a parser's call, and where its results go.
pub struct Parse<'a, P: Parser + ?Sized> {
    #[doc(hidden)]
    pub host: &'a mut dyn ParserHost,
    #[doc(hidden)]
    pub outcome: &'a mut ParserOutcome,
    #[doc(hidden)]
    pub direction: Direction,
    #[doc(hidden)]
    pub wants_heads: bool,
    #[doc(hidden)]
    pub wants_bodies: bool,
    #[doc(hidden)]
    pub may_skip: bool,
    #[doc(hidden)]
    pub parser: PhantomData<fn(&P)>,
}

impl<P: Parser + ?Sized> fmt::Debug for Parse<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parse")
            .field("flow", self.flow())
            .field("direction", &self.direction())
            .finish_non_exhaustive()
    }
}

impl<P: Parser + ?Sized> Parse<'_, P> {
    /// The flow.
    #[inline]
    pub fn flow(&self) -> &Flow {
        self.host.flow()
    }

    /// Which way the bytes go, by the roles that the probe found.
    #[inline]
    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// Hands a message to the modules.
    #[inline]
    pub fn emit(&mut self, message: &P::Message) {
        self.host.emit(message);
    }

    /// Shows [the modules that want it](crate::Module::on_head) a message of which the present direction's part is known.
    pub fn emit_head(&mut self, message: &P::Message) {
        self.preview(message, self.direction(), || false);
    }

    /// Shows the modules that want it the part of `message` that goes in `direction`.
    #[doc(hidden)]
    #[inline]
    pub fn preview(&mut self, message: &P::Message, direction: Direction, has_body: impl FnOnce() -> bool) {
        if self.wants_heads {
            self.host.emit_head(message, direction, has_body());
        }
    }

    /// Whether any module reads bodies. If none does, skip them by their length.
    #[inline]
    pub fn wants_bodies(&self) -> bool {
        self.wants_bodies
    }

    /// Hands the next bytes of a body to the modules.
    pub fn body(&mut self, message: &P::Message, direction: Direction, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.host.emit_body(message, direction, bytes, false);
        }
    }

    /// Ends a body of which some bytes were handed on.
    pub fn end_body(&mut self, message: &P::Message, direction: Direction) {
        self.host.emit_body(message, direction, &[], false);
    }

    /// The same for a body that is [not whole](crate::Body::is_partial).
    pub fn end_partial_body(&mut self, message: &P::Message, direction: Direction) {
        self.host.emit_body(message, direction, &[], true);
    }

    /// Counts something unusual, under a name such as `http.bad_chunk`.
    pub fn count(&mut self, name: &'static str) {
        self.host.count(name, false);
    }

    /// Counts that something is too large to parse in full. That is [`Limit::Parsers`](crate::Limit::Parsers), at which an
    /// inline engine drops the flow if a verdict may rest on this parser.
    pub fn count_limit(&mut self, name: &'static str) {
        self.host.count(name, true);
    }

    /// The memory budget assumes that a state grows by at most twice the bytes of a call. This adds `bytes` to that
    /// estimate, and a negative number takes from it.
    #[doc(hidden)]
    #[inline(always)]
    pub fn grew(&mut self, bytes: isize) {
        self.outcome.growth += bytes;
    }

    /// Asks not to be shown up to `len` bytes that follow those of this call in its stream, such as a body of known
    /// length. Returns how many that is granted for, which the parser takes as read. Segments within them then
    /// cost no call. A parser that uses this must implement [`unskip`](Parser::unskip).
    #[inline]
    pub fn skip(&mut self, len: u64) -> u64 {
        self.outcome.skip = if self.may_skip { len.try_into().unwrap_or(u16::MAX) } else { 0 };
        self.outcome.skip.into()
    }

    /// Announces a related flow between the same two hosts, such as a data connection of FTP: the end that sends in
    /// `direction` will open it, to `port` of the other, within a minute. It is labelled `protocol`, which must be
    /// that of a parser or a detector, and modules see this flow as its [parent](crate::Context::parent).
    ///
    /// Both flows must reach one pipeline, so neither may have a port that is spread (`Builder::spread_port`).
    /// A parser that calls this must set [`EXPECTS_FLOWS`](Parser::EXPECTS_FLOWS).
    pub fn expect_flow(
        &mut self,
        protocol: &'static str,
        transport: Transport,
        direction: Direction,
        port: u16,
    ) {
        self.host.expect_flow(protocol, transport, direction, port);
    }

    /// Gives up on the flow after this call. It keeps its label.
    pub fn stop(&mut self) {
        self.outcome.continuation = Continuation::Stop;
    }

    /// Says that after this call the flow goes on in another protocol: the named one, or else whichever
    /// its content shows. If no protocol has that name, the rest is left alone.
    /// A parser that calls this must set [`HANDS_OVER`](Parser::HANDS_OVER).
    pub fn hand_over(&mut self, protocol: Option<&'static str>) {
        self.outcome.continuation = Continuation::HandOver(protocol);
    }

    /// Gives the next protocol bytes that this parser has received, with a [`hand_over`](Self::hand_over).
    pub fn pass_on(&mut self, direction: Direction, bytes: &[u8]) {
        self.host.pass_on(direction, bytes);
    }
}
