//! A flow's application layer: undecided at first, then in a parser's hands, and in the end left alone.

use flowmill_flow::{Slab, Slot};
use flowmill_packet::{Side, Transport};

use super::chain::Chain;
use super::identify::{Identifier, Search};
use super::lookahead::Expected;
use super::parsers::{AnyParser, Call, Handle, Next, Replay, Session};
use crate::{Direction, Error, Flow, Probe, Report, Upcoming};

/// How far into a stream that was seen from its start a message is looked for. That passes a PROXY
/// protocol header or a SOCKS handshake.
const PREAMBLE: u16 = 256;
/// The same after a midstream pickup or a gap.
const HUNT: u16 = u16::MAX;
/// The datagrams tried in each direction.
const DATAGRAMS: u16 = 4;
const MAX_HANDOVERS: u8 = 4;

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    New,
    Identifying,
    Parsing,
    Done,
}

/// Facts about a stream, as bits. The high side's are four places up.
mod fact {
    /// The next bytes may lie inside a message.
    pub const ADRIFT: u8 = 0x1;
    /// The held or next bytes follow others that were seen and discarded.
    pub const PAST_START: u8 = 0x2;
    /// The stream has had its `HUNT`.
    pub const HUNTED: u8 = 0x4;
    pub const ENDED: u8 = 0x8;
}

/// A flow's part of the application layer.
#[derive(Default)]
pub(crate) struct App {
    /// Of the parser's state, or while identifying of the bytes held back.
    handle: Handle,
    /// For each side, the bytes or datagrams that identification may still try.
    budget: [u16; 2],
    mode: Mode,
    parser: u8,
    facts: u8,
    /// Twice the number of handovers, plus one if the protocol's client is the flow's server.
    history: u8,
}

impl App {
    #[inline]
    fn is(&self, side: Side, fact: u8) -> bool {
        self.facts >> (4 * side as u8) & fact != 0
    }

    #[inline]
    fn set(&mut self, side: Side, facts: u8, value: bool) {
        let facts = facts << (4 * side as u8);
        self.facts = if value { self.facts | facts } else { self.facts & !facts };
    }

    #[inline(always)]
    pub(crate) fn is_undecided(&self) -> bool {
        matches!(self.mode, Mode::New | Mode::Identifying)
    }

    #[inline(always)]
    pub(crate) fn is_parsing(&self) -> bool {
        self.mode == Mode::Parsing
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
    identifier: Identifier,
    /// For each side, bytes that may be the start of a message.
    held: Slab<[Vec<u8>; 2]>,
    replay: Replay,
    /// Buffers that were replayed.
    spare: Vec<Vec<u8>>,
    /// Ended flows by parser, and those that no parser took.
    flows: Vec<u64>,
    unidentified: u64,
}

impl AppLayer {
    pub(crate) fn new(parsers: Vec<Box<dyn AnyParser>>) -> Result<Self, Error> {
        let (identifier, flows) = (Identifier::new(&parsers)?, vec![0; parsers.len()]);
        Ok(Self {
            parsers,
            identifier,
            held: Slab::default(),
            replay: Replay::new(),
            spare: Vec::new(),
            flows,
            unidentified: 0,
        })
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, expected: &Expected, upcoming: Option<Upcoming>) -> bool {
        self.parsers[usize::from(expected.parser)].prefetch(expected.handle, upcoming)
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
        let (app, side) = (&mut *subject.app, sender as usize);
        if app.budget[side] == 0 {
            return None;
        }
        let (parser, probe, rest) = if subject.flow.transport() == Transport::TCP {
            self.search_stream(app, sender, bytes)?
        } else {
            app.budget[side] -= 1;
            app.mode = if app.budget == [0, 0] { Mode::Done } else { app.mode };
            self.identifier.datagram(bytes, &self.parsers).map(|(parser, probe)| (parser, probe, bytes))?
        };
        let flow = &mut *subject.flow;
        let is_reversed = match probe {
            Probe::FromClient => sender != flow.client,
            Probe::FromServer => sender == flow.client,
            _ => false,
        };
        // Modules that have seen payload may keep state by direction, so then the roles must stay.
        let can_swap = !flow.has_payload() && (flow.is_midstream() || flow.transport() != Transport::TCP);
        if is_reversed && can_swap {
            flow.client = flow.client.other();
        }
        app.history |= u8::from(is_reversed && !can_swap);
        self.assign(subject, parser);
        Some(rest)
    }

    /// On success, what was held back goes to the replay queue, and the rest of `bytes` is returned.
    fn search_stream<'b>(
        &mut self,
        app: &mut App,
        sender: Side,
        bytes: &'b [u8],
    ) -> Option<(u8, Probe, &'b [u8])> {
        let side = sender as usize;
        let mut held = app
            .handle
            .checked_sub(1)
            .map(|index| &mut self.held[index][side])
            .filter(|held| !held.is_empty());
        if let Some(held) = &mut held {
            held.extend_from_slice(bytes);
        }
        let text = held.as_ref().map_or(bytes, |held| held);
        let is_start = !app.is(sender, fact::PAST_START);
        let search = self.identifier.stream(text, is_start, app.budget[side].into(), &self.parsers);
        let (Search::Found { at, .. } | Search::Undecided { at }) = search;
        let rest = match held {
            Some(held) => {
                held.drain(..at);
                &[][..]
            }
            None => &bytes[at..],
        };
        if let Search::Found { parser, probe, .. } = search {
            app.set(sender, fact::ADRIFT, false);
            for side in [sender.other(), sender] {
                if let Some(index) =
                    app.handle.checked_sub(1).filter(|&index| !self.held[index][side as usize].is_empty())
                {
                    let spare = self.spare.pop().unwrap_or_default();
                    self.replay
                        .push_back((side, std::mem::replace(&mut self.held[index][side as usize], spare)));
                }
            }
            self.release_held(app);
            return Some((parser, probe, rest));
        }
        if at > 0 {
            app.set(sender, fact::ADRIFT | fact::PAST_START, true);
            app.budget[side] -= at.min(app.budget[side].into()) as u16;
        }
        if !rest.is_empty() {
            let index = app.handle.checked_sub(1).unwrap_or_else(|| self.held.acquire());
            self.held[index][side].extend_from_slice(rest);
            app.handle = index + 1;
        }
        self.release_held(app);
        app.mode = if app.budget == [0, 0] && app.handle == 0 { Mode::Done } else { app.mode };
        None
    }

    /// Gives the flow's holding buffers back if both are empty.
    fn release_held(&mut self, app: &mut App) {
        if let Some(index) =
            app.handle.checked_sub(1).filter(|&index| self.held[index].iter().all(Vec::is_empty))
        {
            self.held.release(index);
            app.handle = 0;
        }
    }

    fn forget_held(&mut self, app: &mut App, side: Side) {
        if let Some(index) = app.handle.checked_sub(1) {
            self.held[index][side as usize].clear();
            self.release_held(app);
        }
    }

    fn assign(&mut self, subject: &mut Subject<'_>, parser: u8) {
        let readers = subject.chain.readers[usize::from(parser)];
        subject.flow.protocol = Some(self.parsers[usize::from(parser)].protocol());
        subject.app.parser = parser;
        subject.app.mode =
            if readers.messages.is_empty() && readers.bodies.is_empty() { Mode::Done } else { Mode::Parsing };
    }

    /// Starts the parser of a flow that was just identified, on what was held back and then on `rest`.
    pub(crate) fn begin(&mut self, subject: &mut Subject<'_>, sender: Side, rest: &[u8]) {
        if subject.app.is(sender.other(), fact::ADRIFT) && subject.app.is_parsing() {
            self.call(subject, sender.other(), Call::Gap(None));
        }
        self.replay(subject);
        if !rest.is_empty() {
            self.feed(subject, sender, rest);
        }
    }

    fn feed(&mut self, subject: &mut Subject<'_>, sender: Side, bytes: &[u8]) {
        if subject.app.is_parsing() {
            self.parse(subject, sender, Call::Data(bytes));
        } else if subject.app.is_undecided()
            && let Some(rest) = self.identify(subject, sender, bytes)
        {
            self.begin(subject, sender, rest);
        }
    }

    #[inline]
    fn replay(&mut self, subject: &mut Subject<'_>) {
        while let Some((sender, mut bytes)) = self.replay.pop_front() {
            self.feed(subject, sender, &bytes);
            if self.spare.len() < 16 {
                bytes.clear();
                self.spare.push(bytes);
            }
        }
    }

    /// Calls the parser of a flow that has one, and whatever it hands the flow over to.
    #[inline(always)]
    pub(crate) fn parse(&mut self, subject: &mut Subject<'_>, sender: Side, call: Call<'_>) {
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
        let (mut next, parser, is_reversed) = (Next::Continue, app.parser, app.history & 1 != 0);
        let direction =
            if (sender == flow.client) != is_reversed { Direction::ToServer } else { Direction::ToClient };
        let session = Session {
            flow,
            slot: *slot,
            chain,
            parser,
            direction,
            is_reversed,
            next: &mut next,
            replay: &mut self.replay,
        };
        self.parsers[usize::from(parser)].call(call, &mut app.handle, session);
        next
    }

    #[cold]
    fn let_go(&mut self, subject: &mut Subject<'_>, next: Next) {
        self.finish(subject);
        let (flow, app) = (&mut *subject.flow, &mut *subject.app);
        let Next::HandOver(protocol) = next else { return };
        if app.history / 2 == MAX_HANDOVERS {
            return subject.chain.counters.add("flow.too_many_handovers", 1);
        }
        flow.original_protocol = flow.original_protocol.or(flow.protocol.take());
        flow.protocol = None;
        app.history = (app.history & !1) + 2;
        app.facts &= fact::ENDED * 0x11;
        match protocol.map(|name| self.parsers.iter().position(|parser| *parser.protocol() == name)) {
            None => (app.mode, app.budget) = (Mode::Identifying, [budget(flow); 2]),
            Some(Some(parser)) => self.assign(subject, parser as u8),
            Some(None) => {}
        }
    }

    pub(crate) fn gap(&mut self, subject: &mut Subject<'_>, sender: Side, len: u64) {
        if subject.app.is_parsing() {
            self.parse(subject, sender, Call::Gap(Some(len)));
        } else if subject.app.is_undecided() {
            start(subject);
            self.forget_held(subject.app, sender);
            if subject.app.budget[sender as usize] > 0 {
                hunt(subject.app, sender);
            }
        }
    }

    #[inline]
    pub(crate) fn end_stream(&mut self, subject: &mut Subject<'_>, sender: Side) {
        subject.app.set(sender, fact::ENDED, true);
        if subject.app.is_parsing() {
            self.parse(subject, sender, Call::End);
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
        }
        self.forget_held(subject.app, Side::Low);
        self.forget_held(subject.app, Side::High);
        subject.app.mode = Mode::Done;
    }

    /// Counts a flow that has ended.
    #[inline]
    pub(crate) fn count(&mut self, flow: &Flow, app: &App) {
        // What a parser passed on in its last call must not reach another flow.
        self.replay.clear();
        match flow.protocol {
            Some(_) => self.flows[usize::from(app.parser)] += 1,
            None => self.unidentified += u64::from(flow.has_payload()),
        }
    }

    pub(crate) fn report(&self, chain: &Chain, report: &mut Report) {
        for ((parser, readers), &flows) in self.parsers.iter().zip(&chain.readers).zip(&self.flows) {
            report.transactions.add(parser.protocol(), readers.transactions);
            report.protocols.note(parser.protocol(), flows);
        }
        report.protocols.note("failed", if chain.identifies { self.unidentified } else { 0 });
    }
}

fn budget(flow: &Flow) -> u16 {
    if flow.transport() == Transport::TCP { PREAMBLE } else { DATAGRAMS }
}

/// Sets a new flow up for identification.
#[inline]
fn start(subject: &mut Subject<'_>) {
    if subject.app.mode == Mode::New {
        (subject.app.mode, subject.app.budget) = (Mode::Identifying, [budget(subject.flow); 2]);
        if subject.flow.is_midstream() {
            hunt(subject.app, Side::Low);
            hunt(subject.app, Side::High);
        }
    }
}

/// Notes that a stream goes on at an unknown place.
fn hunt(app: &mut App, side: Side) {
    if !app.is(side, fact::HUNTED) {
        app.budget[side as usize] = HUNT;
    }
    app.set(side, fact::ADRIFT | fact::HUNTED, true);
    app.set(side, fact::PAST_START, false);
}
