//! What a parser can do during a call, and the engine's side of that.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use flowmill_packet::Transport;

use crate::effects::Announcement;
use crate::file::{FilePiece, OpenFile};
use crate::flow::{Direction, Flow};
use crate::message::Message;
use crate::parser::Parser;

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
    /// The bytes that the parser wants to see again, and how many there must be by then.
    pub unread: Option<(Unread, usize)>,
    /// The transaction of what the parser emits next.
    pub transaction: Option<u32>,
}

/// Bytes that a parser could not use yet.
#[doc(hidden)]
pub enum Unread {
    /// So many at the end of those that it was given.
    Last(usize),
    Other(Vec<u8>),
}

/// Where a message, or its head or body, belongs.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Part {
    /// Which way it goes by the roles that the probe found, and by its own word.
    pub direction: Direction,
    pub role: Direction,
    /// Without one, it is in the flow's next transaction.
    pub transaction: Option<u32>,
}

/// The engine's side of a [`Parse`]. Directions are those of the protocol's roles.
#[doc(hidden)]
pub trait ParserHost: Send {
    fn flow(&self) -> &Flow;
    fn emit(&mut self, message: &dyn Message, part: Part);
    fn emit_head(&mut self, message: &dyn Message, part: Part, has_body: bool);
    fn wants_updates(&self) -> bool;
    fn emit_update(&mut self, message: &dyn Message, part: Part);
    /// No bytes mean the end of the body.
    fn emit_body(&mut self, message: &dyn Message, part: Part, bytes: &[u8], is_partial: bool);
    fn open_file(&mut self, direction: Direction) -> OpenFile;
    fn emit_file(&mut self, piece: &FilePiece<'_>, part: Part, awaits_answer: bool);
    fn recycle_file(&mut self, file: OpenFile);
    fn new_transaction(&mut self) -> u32;
    fn count(&mut self, name: &'static str, direction: Direction, is_limit: bool);
    fn count_for(&mut self, name: &'static str, part: Part);
    fn pass_on(&mut self, direction: Direction, bytes: &[u8]);
    /// No bytes mean a gap.
    fn carry(&mut self, direction: Direction, bytes: &[u8]);
    fn expect_flow(
        &mut self,
        protocol: &'static str,
        opening: (Transport, Direction, u16),
        note: Announcement,
    );
    fn announcement(&self) -> Announcement;
}

/// The surroundings of a parser's call, and where its results go.
pub struct Parse<'a, P: Parser + ?Sized> {
    #[doc(hidden)]
    pub host: &'a mut dyn ParserHost,
    #[doc(hidden)]
    pub outcome: &'a mut ParserOutcome,
    #[doc(hidden)]
    pub input: &'a [u8],
    /// The key and the transaction of each request that has had no response, oldest first.
    #[doc(hidden)]
    pub requests: &'a mut Vec<(u64, u32)>,
    #[doc(hidden)]
    pub direction: Direction,
    #[doc(hidden)]
    pub wants_heads: bool,
    #[doc(hidden)]
    pub wants_bodies: bool,
    #[doc(hidden)]
    pub wants_files: bool,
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

    /// Says that `unread` is the start of something that takes at least `needed` bytes in all. The engine keeps it, and
    /// counts its memory. The next call in this direction starts with it, and has that many bytes or more.
    ///
    /// Only what follows the last whole message may be unread. It has no effect on a datagram. More than 32 MiB end
    /// the parsing of the flow, as [a limit](Self::count_limit).
    #[inline]
    pub fn need_more(&mut self, unread: &[u8], needed: usize) {
        let is_last =
            unread.len() <= self.input.len() && unread.as_ptr_range().end == self.input.as_ptr_range().end;
        self.outcome.unread = match unread.len() {
            0 => None,
            len if is_last => Some((Unread::Last(len), needed)),
            _ => Some((Unread::Other(unread.into()), needed)),
        };
    }

    /// Says that the next message is a request, whose response will have the same `key`, such as a message id.
    /// The two share a transaction, in whichever order the responses come. The latest 256 requests are remembered.
    pub fn request(&mut self, key: u64) {
        const MOST_REQUESTS: usize = 256;
        let repeated = self.requests.iter().find(|request| request.0 == key).map(|request| request.1);
        let transaction = repeated.unwrap_or_else(|| self.host.new_transaction());
        if repeated.is_none() {
            if self.requests.len() == MOST_REQUESTS {
                self.requests.remove(0);
            }
            self.requests.push((key, transaction));
            self.grew(2 * size_of::<(u64, u32)>() as isize);
        }
        self.outcome.transaction = Some(transaction);
    }

    /// Says that the next message is the response to the [request](Self::request) with this `key`.
    pub fn response(&mut self, key: u64) {
        let place = self.requests.iter().position(|request| request.0 == key);
        self.outcome.transaction = place.map(|place| self.requests.remove(place).1);
    }

    /// The id of a new transaction, for [a message that keeps it](Message::transaction) while others are under way.
    /// Without this or a [request](Self::request), each message is a transaction, together with its heads and bodies.
    #[inline]
    pub fn new_transaction(&mut self) -> u32 {
        self.host.new_transaction()
    }

    #[inline]
    pub(crate) fn part(&self, message: &P::Message, direction: Direction) -> Part {
        let transaction = message.transaction().or(self.outcome.transaction);
        Part { direction, role: message.role().unwrap_or(direction), transaction }
    }

    /// Hands a message to the modules.
    #[inline]
    pub fn emit(&mut self, message: &P::Message) {
        self.host.emit(message, self.part(message, self.direction));
        self.outcome.transaction = None;
    }

    /// Shows [the modules that want it](crate::Module::on_head) a message of which the present direction's part is known.
    #[inline]
    pub fn emit_head(&mut self, message: &P::Message) {
        self.emit_head_of(message, self.direction, || false);
    }

    /// The same for the part that goes in `direction`, which [a body](Self::body) may follow if `has_body` says so.
    #[inline]
    pub fn emit_head_of(
        &mut self,
        message: &P::Message,
        direction: Direction,
        has_body: impl FnOnce() -> bool,
    ) {
        if self.wants_heads {
            self.host.emit_head(message, self.part(message, direction), has_body());
        }
    }

    /// Whether any module reads [heads](Self::emit_head).
    #[inline]
    pub fn wants_heads(&self) -> bool {
        self.wants_heads
    }

    /// Whether any rule names a field that comes [in updates](crate::Field::in_updates).
    pub fn wants_updates(&self) -> bool {
        self.host.wants_updates()
    }

    /// Shows those rules a message again, because the part that goes in `direction` has got such a field.
    pub fn emit_update(&mut self, message: &P::Message, direction: Direction) {
        self.host.emit_update(message, self.part(message, direction));
    }

    /// Whether any module reads bodies. If none does, skip them by their length.
    #[inline]
    pub fn wants_bodies(&self) -> bool {
        self.wants_bodies
    }

    /// Hands the next bytes of a body to the modules.
    pub fn body(&mut self, message: &P::Message, direction: Direction, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.host.emit_body(message, self.part(message, direction), bytes, false);
        }
    }

    /// Ends a body of which some bytes were handed on.
    pub fn end_body(&mut self, message: &P::Message, direction: Direction) {
        self.host.emit_body(message, self.part(message, direction), &[], false);
    }

    /// The same for a body that is [not whole](crate::Body::is_partial).
    pub fn end_partial_body(&mut self, message: &P::Message, direction: Direction) {
        self.host.emit_body(message, self.part(message, direction), &[], true);
    }

    /// Counts something unusual, under a name such as `http.bad_chunk`.
    pub fn count(&mut self, name: &'static str) {
        self.host.count(name, self.direction(), false);
    }

    /// The same for a fault in a message whose head has been emitted. Otherwise rules take a fault to be one of the next
    /// message in the call's direction.
    pub fn count_for(&mut self, name: &'static str, message: &P::Message, direction: Direction) {
        self.host.count_for(name, self.part(message, direction));
    }

    /// Counts that something is too large to parse in full. That is [`Limit::Parsers`](crate::Limit::Parsers), at which an
    /// inline engine drops the flow if a verdict may rest on this parser.
    pub fn count_limit(&mut self, name: &'static str) {
        self.host.count(name, self.direction(), true);
    }

    /// The memory budget assumes that a state grows by at most twice the bytes of a call. This adds `bytes` to that
    /// estimate, and a negative number takes from it.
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
        self.host.expect_flow(protocol, (transport, direction, port), None);
    }

    /// The same with a `note` for the related flow's parser, such as the name of the file that it will carry.
    pub fn expect_flow_with(
        &mut self,
        protocol: &'static str,
        transport: Transport,
        direction: Direction,
        port: u16,
        note: Arc<dyn Any + Send + Sync>,
    ) {
        self.host.expect_flow(protocol, (transport, direction, port), Some(note));
    }

    /// The note with which this flow [was announced](Self::expect_flow_with), if that is a `T`.
    pub fn announcement<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.host.announcement()?.downcast().ok()
    }

    /// Gives the next bytes of a protocol that this one carries, such as decrypted or unframed ones, to identification
    /// and the other parsers. This parser keeps the flow. In UDP, each call is one datagram.
    ///
    /// While they are parsed, the flow has [their protocol](Flow::protocol), and this one as its
    /// [original](Flow::original_protocol). Gaps and ends of the flow's streams reach them too. Up to three protocols may
    /// be carried within each other. A parser that calls this must set [`CARRIES`](Parser::CARRIES).
    pub fn carry(&mut self, direction: Direction, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.host.carry(direction, bytes);
        }
    }

    /// Says that [carried](Self::carry) bytes are missing although the flow has no gap, as when a record cannot be read.
    pub fn carry_gap(&mut self, direction: Direction) {
        self.host.carry(direction, &[]);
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
