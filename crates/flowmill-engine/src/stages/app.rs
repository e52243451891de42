//! A flow's application layer: undecided at first, then in a parser's hands, and in the end left alone.

use std::borrow::Cow;

use flowmill_flow::Slot;
use flowmill_match::device::Foresight;
use flowmill_packet::Side;

use super::budget::{Budget, Keeper};
use super::chain::Chain;
use super::classify::Classifier;
use super::identify::{self, Identifier, Inquiry};
use super::lookahead::Expected;
use super::parsers::{AnyParser, Call, Description, Handle, Next, Replay, Session};
use super::proxy_header::CutHeaders;
use super::signatures::Scope;
use crate::api::detector::Sequel;
use crate::filter::Outlook;
use crate::label::Label;
use crate::{Direction, Error, Flow, Limit, Probe, Report, Upcoming};

const MAX_HANDOVERS: u8 = 4;
/// The bytes for which a parser that nobody reads still runs, to see whether it hands its flow over.
const FOLLOWED_BYTES: u16 = 16 << 10;

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Mode {
    #[default]
    New,
    /// Looking for the flow's protocol, or if it has one, for that protocol's sequel.
    Identifying,
    Done,
    Parsing,
    /// Parsing only for a handover.
    Following,
}

/// Facts about a stream, as bits. The high side's are four places up.
pub(super) mod fact {
    /// The next bytes may lie inside a message.
    pub const ADRIFT: u8 = 0x1;
    /// The held or next bytes follow others that were seen and discarded.
    pub const PAST_START: u8 = 0x2;
    /// The stream has had its long search.
    pub const HUNTED: u8 = 0x4;
    pub const ENDED: u8 = 0x8;
}

/// What has happened to a flow across its protocols, in one byte.
#[derive(Clone, Copy, Default)]
pub(super) struct History(u8);

impl History {
    const HANDOVERS: u8 = 0x0F;
    const REVERSED: u8 = 0x10;
    /// The next bit is the high side's.
    const IN_PROXY_HEADER: u8 = 0x20;

    fn handovers(self) -> u8 {
        self.0 & Self::HANDOVERS
    }

    fn add_handover(&mut self) {
        self.0 += 1;
    }

    /// Whether the protocol's client is the flow's server.
    #[inline(always)]
    fn is_reversed(self) -> bool {
        self.0 & Self::REVERSED != 0
    }

    fn set_reversed(&mut self, is_reversed: bool) {
        self.set(Self::REVERSED, is_reversed);
    }

    /// Whether the stream from `side` was cut within what may be a PROXY header.
    #[inline(always)]
    pub(super) fn is_in_proxy_header(self, side: Side) -> bool {
        self.0 & Self::IN_PROXY_HEADER << side as u8 != 0
    }

    fn set_in_proxy_header(&mut self, side: Side, is_inside: bool) {
        self.set(Self::IN_PROXY_HEADER << side as u8, is_inside);
    }

    fn set(&mut self, bit: u8, value: bool) {
        self.0 = if value { self.0 | bit } else { self.0 & !bit };
    }
}

/// A flow's part of the application layer.
#[derive(Default)]
pub(crate) struct App {
    /// Of the parser's state, or while identifying of the bytes held back.
    pub(super) handle: Handle,
    /// For each side, the bytes or datagrams that identification may still try.
    pub(super) budget: [u16; 2],
    /// For each side, the segments whose starts it may still try.
    pub(super) tries: [u8; 2],
    mode: Mode,
    parser: u8,
    facts: u8,
    pub(super) history: History,
    /// The matcher's epoch when the flow last gave it work.
    pub(super) match_epoch: u16,
}

impl App {
    #[inline]
    pub(super) fn is(&self, side: Side, fact: u8) -> bool {
        self.facts >> (4 * side as u8) & fact != 0
    }

    #[inline]
    pub(super) fn set(&mut self, side: Side, facts: u8, value: bool) {
        let facts = facts << (4 * side as u8);
        self.facts = if value { self.facts | facts } else { self.facts & !facts };
    }

    #[inline(always)]
    pub(crate) fn is_undecided(&self) -> bool {
        self.mode <= Mode::Identifying
    }

    #[inline(always)]
    pub(crate) fn is_parsing(&self) -> bool {
        self.mode >= Mode::Parsing
    }

    /// The parser, and the handle of what that keeps for the flow.
    #[inline(always)]
    pub(crate) fn state(&self) -> (u8, Handle) {
        (self.parser, self.handle * u32::from(self.is_parsing()))
    }
}

/// The flow that the application layer is working on.
pub(crate) struct Subject<'a> {
    pub flow: &'a mut Flow,
    pub app: &'a mut App,
    pub slot: Slot,
    pub chain: &'a mut Chain,
}

pub(crate) struct AppLayer {
    parsers: Vec<Box<dyn AnyParser>>,
    descriptions: Vec<Description>,
    identifier: Identifier,
    pub(super) classifier: Option<Classifier>,
    cut_headers: CutHeaders,
    replay: Replay,
    budget: Budget,
    /// Ended flows with payload, by the index of their label.
    flows: Vec<(Label, u64)>,
}

impl AppLayer {
    pub(crate) fn new(
        parsers: Vec<Box<dyn AnyParser>>,
        descriptions: Vec<Description>,
        classifier: Option<Classifier>,
        budget: Budget,
    ) -> Result<Self, Error> {
        let identifier = Identifier::new(&parsers)?;
        Ok(Self {
            parsers,
            descriptions,
            identifier,
            classifier,
            cut_headers: CutHeaders::default(),
            replay: Replay::new(),
            budget,
            flows: Vec::new(),
        })
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, expected: &Expected, upcoming: Option<Upcoming>) -> bool {
        self.parsers[usize::from(expected.parser)].prefetch(expected.handle, upcoming)
    }

    #[inline]
    pub(crate) fn foresight(&self) -> Option<&Foresight> {
        self.classifier.as_ref()?.foresight.as_ref()
    }

    fn parser_named(&self, name: &str) -> Option<u8> {
        self.descriptions.iter().position(|described| described.name == name).map(|index| index as u8)
    }

    /// What lies behind a PROXY header in bytes that start a stream, or that go on within such a header.
    pub(super) fn behind_proxy_header<'b>(
        &mut self,
        subject: &mut Subject<'_>,
        sender: Side,
        bytes: &'b [u8],
    ) -> Cow<'b, [u8]> {
        let behind = self.cut_headers.strip(subject.slot, sender, bytes);
        subject.app.history.set_in_proxy_header(sender, behind.is_none());
        behind.unwrap_or_default()
    }

    /// Gives up on a PROXY header that the stream from `sender` may stand in.
    #[inline]
    pub(super) fn leave_proxy_header(&mut self, subject: &mut Subject<'_>, sender: Side) {
        if subject.app.history.is_in_proxy_header(sender) {
            subject.app.history.set_in_proxy_header(sender, false);
            self.cut_headers.forget(subject.slot, sender);
        }
    }

    /// Tries to identify an undecided flow, which may correct its client. If that succeeds, the result
    /// must be given to [`begin`](Self::begin).
    pub(crate) fn identify<'b>(
        &mut self,
        subject: &mut Subject<'_>,
        sender: Side,
        bytes: &'b [u8],
    ) -> Option<&'b [u8]> {
        start(subject);
        let (flow, app) = (&mut *subject.flow, &mut *subject.app);
        if app.budget[sender as usize] == 0 {
            return None;
        }
        let scope = match flow.protocol {
            Label::NONE => Scope::All,
            _ => {
                self.descriptions[usize::from(app.parser)].only.map_or(Scope::AllBut(app.parser), Scope::Only)
            }
        };
        let inquiry = Inquiry { flow, sender, scope, parsers: &self.parsers };
        let found = match flow.is_tcp() {
            true => self.identifier.stream(app, inquiry, bytes, &mut self.replay),
            false => {
                self.identifier.datagram(app, inquiry, bytes).map(|(parser, probe)| (parser, probe, bytes))
            }
        };
        let Some((parser, probe, rest)) = found else {
            if app.budget == [0, 0] {
                self.finish(subject);
            }
            self.budget.headroom -= 2 * bytes.len() as isize;
            self.keep_budget();
            return None;
        };
        if let Probe::FromClient | Probe::FromServer = probe {
            let is_reversed = (sender == flow.client) != (probe == Probe::FromClient);
            // Modules that have seen payload may keep state by direction, so then the roles must stay.
            let swaps = is_reversed && flow.may_swap_roles();
            flow.client = if swaps { flow.client.other() } else { flow.client };
            app.history.set_reversed(is_reversed && !swaps);
        }
        if flow.protocol != Label::NONE && !leave_protocol(subject) {
            return None;
        }
        self.assign(subject, parser);
        // A datagram holds one protocol, so the search for a sequel starts with the next.
        Some(if subject.flow.is_tcp() || subject.app.is_parsing() { rest } else { &[] })
    }

    fn assign(&mut self, subject: &mut Subject<'_>, parser: u8) {
        let (Subject { flow, app, slot, chain }, described) =
            (subject, &self.descriptions[usize::from(parser)]);
        (flow.protocol, app.parser) = (described.protocol, parser);
        let outlook = if described.sequel == Sequel::Nothing {
            Outlook::Settled(described.event)
        } else {
            Outlook::Open
        };
        chain.review(flow, *slot, outlook);
        app.mode = match described.sequel {
            _ if !flow.is_inspected() => Mode::Done,
            _ if chain.is_read(parser, flow, *slot, outlook) => Mode::Parsing,
            Sequel::Nothing => Mode::Done,
            // A handover must not be missed for coming late.
            Sequel::Parsed if chain.shared.policy.is_inline && chain.protocols_decide => Mode::Parsing,
            Sequel::Parsed => {
                app.budget[0] = FOLLOWED_BYTES;
                Mode::Following
            }
            Sequel::Only(_) | Sequel::Anything => {
                identify::begin(app, flow, true);
                Mode::Identifying
            }
        };
    }

    /// Starts the parser of a flow that was just identified, on what was held back and then on `rest`.
    pub(crate) fn begin(&mut self, subject: &mut Subject<'_>, sender: Side, rest: &[u8]) {
        if subject.app.is(sender.other(), fact::ADRIFT) && subject.app.is_parsing() && subject.flow.is_tcp() {
            self.call(subject, sender.other(), Call::Gap(None));
        }
        self.replay(subject);
        if !rest.is_empty() {
            self.feed(subject, sender, rest);
        }
    }

    fn feed(&mut self, subject: &mut Subject<'_>, sender: Side, bytes: &[u8]) {
        if subject.app.is_parsing() {
            self.parse(subject, sender, bytes);
        } else if subject.app.is_undecided()
            && let Some(rest) = self.identify(subject, sender, bytes)
        {
            self.begin(subject, sender, rest);
        }
    }

    #[inline]
    fn replay(&mut self, subject: &mut Subject<'_>) {
        while let Some((sender, bytes)) = self.replay.pop_front() {
            self.feed(subject, sender, &bytes);
            self.identifier.recycle(bytes);
        }
    }

    /// Gives bytes to the parser of a flow that has one.
    #[inline(always)]
    pub(crate) fn parse(&mut self, subject: &mut Subject<'_>, sender: Side, bytes: &[u8]) {
        if subject.app.mode == Mode::Following && !self.keeps_following(subject, bytes.len()) {
            return;
        }
        self.tell(subject, sender, Call::Data(bytes));
    }

    #[inline(never)]
    fn keeps_following(&mut self, subject: &mut Subject<'_>, len: usize) -> bool {
        let left = subject.app.budget[0];
        subject.app.budget[0] -= len.min(left.into()) as u16;
        if left == 0 {
            self.let_go(subject, Next::Stop);
        }
        left > 0
    }

    /// Calls the parser, and whatever it hands the flow over to.
    #[inline(always)]
    fn tell(&mut self, subject: &mut Subject<'_>, sender: Side, call: Call<'_>) {
        if self.call(subject, sender, call) {
            self.replay(subject);
        }
    }

    /// Returns whether the parser let go of the flow.
    #[inline(always)]
    fn call(&mut self, subject: &mut Subject<'_>, sender: Side, call: Call<'_>) -> bool {
        let next = self.invoke(subject, sender, call);
        if !matches!(next, Next::Continue) {
            self.let_go(subject, next);
        }
        !matches!(next, Next::Continue)
    }

    #[inline(always)]
    fn invoke(&mut self, subject: &mut Subject<'_>, sender: Side, call: Call<'_>) -> Next {
        let Subject { flow, app, slot, chain } = subject;
        let (mut next, parser, is_reversed) = (Next::Continue, app.parser, app.history.is_reversed());
        let direction =
            if (sender == flow.client) != is_reversed { Direction::ToServer } else { Direction::ToClient };
        let (replay, headroom) = (&mut self.replay, &mut self.budget.headroom);
        let session = Session {
            flow,
            slot: *slot,
            chain,
            parser,
            direction,
            is_reversed,
            next: &mut next,
            replay,
            headroom,
        };
        self.parsers[usize::from(parser)].call(call, &mut app.handle, session);
        self.keep_budget();
        next
    }

    #[inline(always)]
    fn keep_budget(&mut self) {
        if self.budget.headroom < 0 {
            self.audit();
        }
    }

    #[cold]
    fn audit(&mut self) {
        let parsers = self.parsers.iter_mut().map(|parser| &mut **parser as &mut dyn Keeper);
        self.budget.audit(&mut parsers.chain([&mut self.identifier as &mut dyn Keeper]).collect::<Vec<_>>());
    }

    #[inline(never)]
    fn let_go(&mut self, subject: &mut Subject<'_>, next: Next) {
        self.finish(subject);
        match next {
            Next::HandOver(protocol) if leave_protocol(subject) => {
                identify::begin(subject.app, subject.flow, false);
                match protocol.map(|name| self.parser_named(name)) {
                    None => subject.app.mode = Mode::Identifying,
                    Some(Some(parser)) => self.assign(subject, parser),
                    Some(None) => {}
                }
            }
            _ => subject.chain.review(subject.flow, subject.slot, Outlook::Settled(Label::NONE)),
        }
    }

    pub(crate) fn gap(&mut self, subject: &mut Subject<'_>, sender: Side, len: u64) {
        self.leave_proxy_header(subject, sender);
        if subject.app.is_parsing() {
            self.tell(subject, sender, Call::Gap(Some(len)));
        } else if subject.app.is_undecided() {
            start(subject);
            self.identifier.forget(subject.app, sender);
            if subject.app.budget[sender as usize] > 0 {
                identify::hunt(subject.app, sender);
            }
        }
    }

    #[inline]
    pub(crate) fn end_stream(&mut self, subject: &mut Subject<'_>, sender: Side) {
        subject.app.set(sender, fact::ENDED, true);
        if subject.app.is_parsing() {
            self.tell(subject, sender, Call::End);
        }
        if subject.app.is(sender.other(), fact::ENDED) {
            self.finish(subject);
        }
    }

    /// Lets the parser emit what is unfinished, and frees what the flow holds.
    #[inline]
    pub(crate) fn finish(&mut self, subject: &mut Subject<'_>) {
        if subject.app.handle != 0 && subject.app.is_parsing() {
            self.invoke(subject, subject.flow.client, Call::Finish);
        } else if subject.app.handle != 0 && subject.flow.is_tcp() {
            self.identifier.forget(subject.app, Side::Low);
            self.identifier.forget(subject.app, Side::High);
        }
        (subject.app.mode, subject.app.handle) = (Mode::Done, 0);
    }

    /// Counts a flow that has ended.
    #[inline]
    pub(crate) fn count(&mut self, flow: &Flow) {
        // What a parser passed on in its last call must not reach another flow.
        self.replay.clear();
        let label = flow.label();
        if self.flows.len() <= label.index() {
            self.flows.resize(label.index() + 1, Default::default());
        }
        let count = &mut self.flows[label.index()];
        *count = (label, count.1 + u64::from(flow.has_payload()));
    }

    pub(crate) fn report(&self, chain: &Chain, report: &mut Report) {
        for (described, readers) in self.descriptions.iter().zip(&chain.readers) {
            if described.message.is_some() {
                report
                    .transactions
                    .add(described.name, if readers.is_empty() { 0 } else { readers.transactions });
            }
        }
        for &(label, flows) in self.flows.iter().filter(|_| chain.identifies) {
            report.protocols.note(label.name().unwrap_or("failed"), flows);
        }
    }
}

/// Takes the label off a flow that goes on in another protocol, unless it has done so too often.
fn leave_protocol(Subject { flow, app, chain, .. }: &mut Subject<'_>) -> bool {
    if app.history.handovers() == MAX_HANDOVERS {
        chain.shared.counters.add("flow.too_many_handovers", 1);
        chain.shared.reach(Limit::Parsers, chain.protocols_decide, flow);
        app.mode = Mode::Done;
        return false;
    }
    (flow.original_protocol, flow.protocol) = (flow.original_protocol.or(flow.protocol), Label::NONE);
    app.history.add_handover();
    true
}

/// Sets a new flow up for identification.
#[inline]
fn start(Subject { flow, app, .. }: &mut Subject<'_>) {
    if app.mode == Mode::New {
        app.mode = Mode::Identifying;
        identify::begin(app, flow, false);
        if flow.is_midstream() {
            identify::hunt(app, Side::Low);
            identify::hunt(app, Side::High);
        }
    }
}
