//! The trait for application protocols.

use std::fmt;
use std::marker::PhantomData;

use crate::stages::parsers::{Next, Session};
use crate::{Direction, Field, Flow, Limit, Message, Probe, Sample, Signature};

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

/// The surroundings of a parser's call, and where its results go.
pub struct Parse<'a, P: Parser + ?Sized> {
    pub(crate) session: Session<'a>,
    pub(crate) parser: PhantomData<fn(&P)>,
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
        self.session.flow
    }

    /// Which way the bytes go, by the roles that the probe found.
    #[inline]
    pub fn direction(&self) -> Direction {
        self.session.direction
    }

    /// Hands a message to the modules.
    #[inline]
    pub fn emit(&mut self, message: &P::Message) {
        self.session.emit(message);
    }

    /// Shows [the modules that want it](crate::Module::on_head) a message of which the present direction's part is known.
    pub fn emit_head(&mut self, message: &P::Message) {
        self.preview(message, self.direction(), || false);
    }

    /// Shows the modules that want it the part of `message` that goes in `direction`.
    #[doc(hidden)]
    #[inline]
    pub fn preview(&mut self, message: &P::Message, direction: Direction, has_body: impl FnOnce() -> bool) {
        if self.session.wants_previews() {
            self.session.preview(message, direction, has_body());
        }
    }

    /// Whether any module reads bodies. If none does, skip them by their length.
    #[inline]
    pub fn wants_bodies(&self) -> bool {
        self.session.wants_bodies()
    }

    /// Hands the next bytes of a body to the modules.
    pub fn body(&mut self, message: &P::Message, direction: Direction, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.session.body(message, direction, bytes, false);
        }
    }

    /// Ends a body of which some bytes were handed on.
    pub fn end_body(&mut self, message: &P::Message, direction: Direction) {
        self.session.body(message, direction, &[], false);
    }

    /// The same for a body that is [not whole](crate::Body::is_partial).
    pub fn end_partial_body(&mut self, message: &P::Message, direction: Direction) {
        self.session.body(message, direction, &[], true);
    }

    /// Counts something unusual, under a name such as `http.bad_chunk`.
    pub fn count(&mut self, name: &'static str) {
        self.session.chain.shared.counters.add(name, 1);
    }

    /// Counts that something is too large to parse in full. That is [`Limit::Parsers`], at which an
    /// inline engine drops the flow if a verdict may rest on this parser.
    pub fn count_limit(&mut self, name: &'static str) {
        self.count(name);
        let Session { chain, flow, parser, .. } = &mut self.session;
        chain.shared.reach(Limit::Parsers, chain.readers[usize::from(*parser)].decide, flow);
    }

    /// Owns up that a state has grown by `bytes`, beyond twice those of this call, or with less than none that it has kept fewer.
    #[doc(hidden)]
    #[inline(always)]
    pub fn grew(&mut self, bytes: isize) {
        *self.session.headroom -= bytes;
    }

    /// Gives up on the flow after this call. It keeps its label.
    pub fn stop(&mut self) {
        *self.session.next = Next::Stop;
    }

    /// Says that after this call the flow goes on in another protocol: the named one, or else whichever
    /// its content shows. If no protocol has that name, the rest is left alone.
    /// A parser that calls this must set [`HANDS_OVER`](Parser::HANDS_OVER).
    pub fn hand_over(&mut self, protocol: Option<&'static str>) {
        *self.session.next = Next::HandOver(protocol);
    }

    /// Gives the next protocol bytes that this parser has received, with a [`hand_over`](Self::hand_over).
    pub fn pass_on(&mut self, direction: Direction, bytes: &[u8]) {
        self.session.pass_on(direction, bytes);
    }
}
