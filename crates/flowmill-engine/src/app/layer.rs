//! Moving a flow from its search for a protocol to that protocol's parser, and on to any that follows it.

use std::borrow::Cow;

use flowmill_core::internal::{Continuation, Label, ParserOutcome, Sequel};
use flowmill_core::{Data, Direction, Error, Flow, Limit, Probe, Report, Upcoming};
use flowmill_flow::{Slot, Tick};
use flowmill_packet::{Side, Transport};
use foldhash::HashMap;

use super::budget::{Budget, MemoryHolder};
use super::carried::{Cargo, CarriedLayer, MOST_LAYERS};
use super::classify::Classifier;
use super::expected::Expectations;
use super::host::{Host, ParserRequests, Replay};
use super::identify::{self, Candidates, Identified, Identifier};
use super::parsers::{DynParser, ParserCall, ParserInput};
use super::proxy_header::CutHeaders;
use super::signatures::Scope;
use super::state::{AppCursor, Handle, Stage, StreamFlags};
use crate::ingress::Steering;
use crate::modules::{Chain, Hook, Outlook};
use crate::protocol::{Protocol, ProtocolId};

const MAX_HANDOVERS: u8 = 4;
/// The bytes for which a parser that nobody reads still runs, to see whether it hands its flow over.
const FOLLOWED_BYTES: u16 = 16 << 10;

/// Something to do on a carried layer, which is given that layer's offsets too.
type LayerWork<'a> = dyn FnMut(&mut AppLayer, &mut AppCursor<'_>, &mut [u64; 2]) + 'a;

pub(crate) struct AppLayer {
    pub(super) parsers: Vec<Box<dyn DynParser>>,
    pub(super) requests: ParserRequests,
    pub(super) identifier: Identifier,
    /// The protocols that have a UDP port of their own.
    homes: Vec<(u16, ProtocolId)>,
    pub classifier: Option<Classifier>,
    cut_headers: CutHeaders,
    budget: Budget,
    /// By the flow and the depth of their carrier, the layers of carried protocols.
    carried: HashMap<(Slot, u8), CarriedLayer>,
    /// How many carriers are around the layer that is at work.
    depth: u8,
    /// The ended flows with payload, by the index of their label.
    flows: Vec<(Label, u64)>,
}

impl AppLayer {
    /// The parsers may keep `memory` bytes.
    pub(crate) fn new(
        parsers: Vec<Box<dyn DynParser>>,
        protocols: Vec<Protocol>,
        classifier: Option<Classifier>,
        steering: Steering,
        memory: usize,
    ) -> Result<Self, Error> {
        Ok(Self {
            identifier: Identifier::new(&parsers)?,
            homes: (0..)
                .zip(&protocols)
                .filter_map(|(id, protocol)| Some((protocol.home_port?, id)))
                .collect(),
            parsers,
            requests: ParserRequests {
                protocols,
                replay: Replay::new(),
                expectations: Expectations::new(steering),
                cargo: Cargo::default(),
            },
            classifier,
            cut_headers: CutHeaders::default(),
            budget: Budget::new(memory),
            carried: HashMap::default(),
            depth: 0,
            flows: Vec::new(),
        })
    }

    /// Starts loading a parser's state, or with `upcoming` what that points to. Returns whether there is more to load.
    #[inline(always)]
    pub(crate) fn prefetch(
        &self,
        (protocol, state): (ProtocolId, Handle),
        upcoming: Option<Upcoming>,
    ) -> bool {
        self.parsers[usize::from(protocol)].prefetch(state, upcoming)
    }

    /// Whether a flow can announce related flows.
    #[inline]
    pub(crate) fn may_announce(&self, flow: &Flow) -> bool {
        self.requests.expectations.steering.goes_by_hosts(&flow.key)
    }

    pub(crate) fn advance(&mut self, now: Tick) {
        self.requests.expectations.advance(now);
    }

    /// Tells the modules of a new flow. If it was announced, it has its protocol and its parent from the start.
    #[inline]
    pub(crate) fn start_flow(&mut self, cursor: &mut AppCursor<'_>) {
        let Some(expectation) = self.requests.expectations.take(cursor.at.flow) else {
            cursor.chain.start_flow(&mut cursor.at);
            if !matches!(cursor.at.flow.transport(), Transport::TCP | Transport::UDP) {
                tell_unknown(cursor);
            }
            return;
        };
        cursor.at.flow.protocol = self.requests.protocols[usize::from(expectation.protocol)].label;
        cursor.chain.services.effects.parents.insert(cursor.at.flow.serial, expectation.parent);
        cursor.chain.start_flow(&mut cursor.at);
        self.assign(cursor, expectation.protocol);
    }

    /// What lies behind a PROXY header in bytes that start a stream, or that go on within such a header.
    pub(crate) fn behind_proxy_header<'b>(
        &mut self,
        cursor: &mut AppCursor<'_>,
        sender: Side,
        bytes: &'b [u8],
    ) -> Cow<'b, [u8]> {
        let behind = self.cut_headers.strip(cursor.at.slot, sender, bytes);
        cursor.app.set(sender, StreamFlags::IN_PROXY_HEADER, behind.is_none());
        behind.unwrap_or_default()
    }

    /// Gives up on a PROXY header that the stream from `sender` may stand in.
    #[inline]
    pub(crate) fn leave_proxy_header(&mut self, cursor: &mut AppCursor<'_>, sender: Side) {
        if cursor.app.is_in_proxy_header(sender) {
            cursor.app.set(sender, StreamFlags::IN_PROXY_HEADER, false);
            self.cut_headers.forget(cursor.at.slot, sender);
        }
    }

    /// The protocol whose servers listen on the port that the datagrams from `sender` go to.
    #[inline]
    pub(crate) fn home_of(&self, flow: &Flow, sender: Side) -> Option<ProtocolId> {
        let port = flow.key.port(sender.other());
        self.homes.iter().find(|home| home.0 == port).map(|home| home.1)
    }

    /// Starts a decided flow's search again if this datagram is one of the protocol whose port it is sent to.
    #[inline]
    pub(crate) fn reconsider(&mut self, cursor: &mut AppCursor<'_>, sender: Side, datagram: &[u8]) {
        let flow = &*cursor.at.flow;
        let Some(home) = self.home_of(flow, sender) else { return };
        let is_searched = cursor.app.is_undecided() && flow.protocol == Label::NONE;
        let candidates = Candidates { flow, sender, scope: Scope::Only(home), parsers: &self.parsers };
        if flow.protocol != self.requests.protocols[usize::from(home)].label
            && !(is_searched
                && (matches!(cursor.app.stage, Stage::New) || identify::may_try(cursor.app, sender)))
            && self.identifier.is_sure_of(candidates, datagram)
        {
            self.finish(cursor);
            if cursor.at.flow.protocol == Label::NONE || leave_protocol(cursor) {
                identify::start_search(cursor.app, cursor.at.flow, false);
            }
        }
    }

    /// Tries to identify an undecided flow, which may correct its client. If that succeeds, the result
    /// must be given to [`start_parsing`](Self::start_parsing).
    pub(crate) fn identify<'b>(
        &mut self,
        cursor: &mut AppCursor<'_>,
        sender: Side,
        bytes: &'b [u8],
    ) -> Option<&'b [u8]> {
        start_first_search(cursor);
        let flow = &mut *cursor.at.flow;
        let app = &mut *cursor.app;
        if !identify::may_try(app, sender) {
            return None;
        }
        let scope = match flow.protocol {
            Label::NONE => Scope::All,
            _ => {
                let present = &self.requests.protocols[usize::from(app.protocol)];
                present.only_sequel.map_or(Scope::AllBut(app.protocol), Scope::Only)
            }
        };
        let candidates = Candidates { flow, sender, scope, parsers: &self.parsers };
        let Some(Identified { protocol, probe, rest }) =
            self.identifier.search(app, candidates, bytes, &mut self.requests.replay)
        else {
            if !identify::may_try(app, sender) && !identify::may_try(app, sender.other()) {
                self.finish(cursor);
            } else if !identify::may_try(app, sender)
                || sender == flow.client && identify::has_missed_opening(app, sender)
            {
                tell_unknown(cursor);
            }
            self.charge(2 * bytes.len() as isize);
            return None;
        };
        if let Probe::FromClient | Probe::FromServer = probe {
            let is_reversed = (sender == flow.client) != (probe == Probe::FromClient);
            // Modules that have seen payload may keep state by direction, so then the roles must stay.
            let swaps = is_reversed && flow.may_swap_roles();
            if swaps {
                flow.client = flow.client.other();
            }
            app.streams
                .iter_mut()
                .for_each(|stream| stream.set(StreamFlags::REVERSED, is_reversed && !swaps));
        }
        if flow.protocol != Label::NONE && !leave_protocol(cursor) {
            return None;
        }
        self.assign(cursor, protocol);
        // A datagram holds one protocol, so the search for a sequel starts with the next.
        Some(if cursor.at.flow.is_tcp() || cursor.app.has_parser() { rest } else { &[] })
    }

    /// Identifies a flow by the first bytes of its client if that can be done, now that a gap or the end has cut them short.
    #[inline]
    fn identify_cut_short(&mut self, cursor: &mut AppCursor<'_>) {
        let flow = &*cursor.at.flow;
        let candidates = Candidates { flow, sender: flow.client, scope: Scope::All, parsers: &self.parsers };
        if let Some(protocol) =
            self.identifier.search_cut_short(cursor.app, candidates, &mut self.requests.replay)
        {
            self.assign(cursor, protocol);
            self.replay(cursor);
        }
    }

    /// Labels a flow, and decides what is done with its payload from now on.
    fn assign(&mut self, AppCursor { at, app, chain }: &mut AppCursor<'_>, id: ProtocolId) {
        let protocol = &self.requests.protocols[usize::from(id)];
        at.flow.protocol = protocol.label;
        app.protocol = id;
        chain.call(chain.labels, Hook::Protocol, at);
        let outlook =
            if protocol.sequel == Sequel::Nothing { Outlook::Settled(protocol.event) } else { Outlook::Open };
        // A filter that rules this protocol out may still want the flows that it announces, or another layer.
        let is_always_parsed = protocol.expects_flows || protocol.carries;
        if !is_always_parsed && self.depth == 0 {
            chain.ignore_if_unwanted(at, outlook);
        }
        let parsing = Stage::Parsing { state: None, skip: 0, skipping: Side::Low, transaction: 0 };
        app.stage = match protocol.sequel {
            _ if !at.flow.is_inspected() => Stage::Done { transactions: 0 },
            _ if is_always_parsed || chain.wants_messages(id, at, outlook) => parsing,
            Sequel::Nothing => Stage::Done { transactions: 0 },
            // A handover must not be missed for coming late.
            Sequel::Parsed if chain.services.policy.is_inline && chain.protocols_decide => parsing,
            Sequel::Parsed => Stage::Following { state: None, bytes_left: FOLLOWED_BYTES },
            Sequel::Only(_) | Sequel::Anything => return identify::start_search(app, at.flow, true),
        };
    }

    /// Starts the parser of a flow that was just identified, on what was held back and then on `rest`.
    pub(crate) fn start_parsing(&mut self, cursor: &mut AppCursor<'_>, sender: Side, rest: &[u8]) {
        let peer = sender.other();
        if cursor.app.is(peer, StreamFlags::OUT_OF_SYNC) && cursor.app.has_parser() && cursor.at.flow.is_tcp()
        {
            self.call_parser(cursor, peer, ParserInput::Gap(None));
        }
        self.replay(cursor);
        if !rest.is_empty() {
            self.feed(cursor, sender, rest);
        }
    }

    /// Gives bytes that modules have already seen to the flow's parser, or to its search for one.
    fn feed(&mut self, cursor: &mut AppCursor<'_>, sender: Side, bytes: &[u8]) {
        if cursor.app.has_parser() {
            self.parse(cursor, sender, bytes);
        } else if cursor.app.is_undecided()
            && let Some(rest) = self.identify(cursor, sender, bytes)
        {
            self.start_parsing(cursor, sender, rest);
        }
    }

    #[inline]
    fn replay(&mut self, cursor: &mut AppCursor<'_>) {
        while let Some((sender, bytes)) = self.requests.replay.pop_front() {
            self.feed(cursor, sender, &bytes);
            self.identifier.recycle(bytes);
        }
    }

    /// Gives bytes to the parser of a flow that has one.
    #[inline(always)]
    pub(crate) fn parse(&mut self, cursor: &mut AppCursor<'_>, sender: Side, bytes: &[u8]) {
        if let Stage::Following { bytes_left, .. } = &mut cursor.app.stage {
            if *bytes_left == 0 {
                return self.leave_parser(cursor, Continuation::Stop);
            }
            *bytes_left -= bytes.len().min((*bytes_left).into()) as u16;
        } else if cursor.app.skip(sender, bytes.len()) {
            return;
        }
        self.call_parser_and_sequel(cursor, sender, ParserInput::Data(bytes));
    }

    /// Calls the parser, and whatever it hands the flow over to.
    #[inline(always)]
    fn call_parser_and_sequel(&mut self, cursor: &mut AppCursor<'_>, sender: Side, input: ParserInput<'_>) {
        if self.call_parser(cursor, sender, input) != Continuation::Continue {
            self.replay(cursor);
        }
    }

    /// Calls the parser, and takes the flow from it if it says so.
    #[inline(always)]
    fn call_parser(
        &mut self,
        cursor: &mut AppCursor<'_>,
        sender: Side,
        input: ParserInput<'_>,
    ) -> Continuation {
        let continuation = self.invoke(cursor, sender, input);
        if !self.requests.cargo.is_empty() {
            self.deliver_cargo(cursor);
        }
        if !matches!(continuation, Continuation::Continue) {
            self.leave_parser(cursor, continuation);
        }
        continuation
    }

    #[inline(always)]
    fn invoke(
        &mut self,
        AppCursor { at, app, chain }: &mut AppCursor<'_>,
        sender: Side,
        input: ParserInput<'_>,
    ) -> Continuation {
        let is_reversed = app.is(sender, StreamFlags::REVERSED);
        // This is the side of the protocol's client.
        let client = if is_reversed { at.flow.client.other() } else { at.flow.client };
        let role = |side: Side| if side == client { Direction::ToServer } else { Direction::ToClient };
        let (state, skip, transaction) = match &mut app.stage {
            Stage::Parsing { state, skip, skipping, transaction } => {
                (state, Some((skip, skipping)), transaction)
            }
            Stage::Following { state, .. } => (state, None, &mut 0),
            _ => return Continuation::Continue,
        };
        let subscribers = &chain.subscribers[usize::from(app.protocol)];
        let mut call = ParserCall {
            input,
            direction: role(sender),
            unskipped: skip.as_ref().map_or((Direction::ToServer, 0), |(skip, side)| (role(**side), **skip)),
            wants_heads: !subscribers.heads.is_empty(),
            wants_bodies: !subscribers.bodies.is_empty(),
            wants_files: !subscribers.files.is_empty(),
            may_skip: skip.is_some() && matches!(input, ParserInput::Data(_)) && at.flow.is_tcp(),
            host: &mut Host {
                at,
                chain,
                requests: &mut self.requests,
                protocol: app.protocol,
                is_reversed,
                transaction,
            },
            outcome: ParserOutcome::default(),
        };
        *state = self.parsers[usize::from(app.protocol)].call(&mut call, *state);
        let ParserOutcome { continuation, growth, skip: skipped, .. } = call.outcome;
        if let Some((skip, skipping)) = skip {
            *skip = skipped;
            *skipping = sender;
        }
        self.charge(growth);
        continuation
    }

    /// Notes that parsers or searches may keep so many more bytes.
    #[inline(always)]
    fn charge(&mut self, bytes: isize) {
        self.budget.headroom -= bytes;
        if self.budget.headroom < 0 {
            self.audit();
        }
    }

    #[cold]
    fn audit(&mut self) {
        let parsers = self.parsers.iter_mut().map(|parser| &mut **parser as &mut dyn MemoryHolder);
        self.budget
            .audit(&mut parsers.chain([&mut self.identifier as &mut dyn MemoryHolder]).collect::<Vec<_>>());
    }

    #[inline(never)]
    fn leave_parser(&mut self, cursor: &mut AppCursor<'_>, continuation: Continuation) {
        self.finish(cursor);
        match continuation {
            Continuation::HandOver(name) if leave_protocol(cursor) => {
                identify::start_search(cursor.app, cursor.at.flow, false);
                match name.map(|name| self.requests.protocol_named(name)) {
                    None => {}
                    Some(Some(protocol)) => self.assign(cursor, protocol),
                    Some(None) => self.finish(cursor),
                }
            }
            _ if self.depth > 0 => {}
            _ => cursor.chain.ignore_if_unwanted(&mut cursor.at, Outlook::Settled(Label::NONE)),
        }
    }

    /// Takes what a parser has carried to the layer within it.
    #[inline(never)]
    fn deliver_cargo(&mut self, cursor: &mut AppCursor<'_>) {
        let mut cargo = std::mem::take(&mut self.requests.cargo);
        if self.depth == MOST_LAYERS {
            cursor.chain.services.effects.counters.add("flow.too_many_layers", 1);
            cursor.chain.services.reach_limit(Limit::Parsers, cursor.chain.protocols_decide, cursor.at.flow);
        } else if cursor.chain.identifies {
            cursor.app.set(Side::Low, StreamFlags::HAS_CARRIED, true);
            self.enter_layer(cursor, &mut |this, inner, offsets| {
                for (sender, bytes) in cargo.pieces() {
                    let offset = &mut offsets[inner.at.flow.direction(sender)];
                    if bytes.is_empty() {
                        this.gap(inner, sender, None);
                    } else {
                        this.take_carried(inner, sender, *offset, bytes);
                    }
                    *offset += bytes.len().max(1) as u64;
                }
            });
        }
        cargo.clear();
        self.requests.cargo = cargo;
    }

    /// Gives carried bytes to identification, the modules and the parser, in the same order as those of the wire.
    fn take_carried(&mut self, cursor: &mut AppCursor<'_>, sender: Side, offset: u64, bytes: &[u8]) {
        let identified = if cursor.app.is_undecided() { self.identify(cursor, sender, bytes) } else { None };
        if cursor.at.flow.is_tcp() {
            let data = Data::new(cursor.at.flow.direction(sender), offset, bytes, false);
            cursor.chain.call(cursor.chain.carried, Hook::Carried(&data), &mut cursor.at);
        }
        match identified {
            Some(rest) => self.start_parsing(cursor, sender, rest),
            None if cursor.app.has_parser() => self.parse(cursor, sender, bytes),
            None => {}
        }
    }

    /// Does `work` on the layer within the present one, if its parser has carried anything.
    #[inline(always)]
    fn within_carrier(
        &mut self,
        cursor: &mut AppCursor<'_>,
        mut work: impl FnMut(&mut Self, &mut AppCursor<'_>, &mut [u64; 2]),
    ) {
        if cursor.app.is(Side::Low, StreamFlags::HAS_CARRIED) {
            self.enter_layer(cursor, &mut work);
        }
    }

    #[inline(never)]
    fn enter_layer(&mut self, AppCursor { at, chain, .. }: &mut AppCursor<'_>, work: &mut LayerWork<'_>) {
        let key = (at.slot, self.depth);
        let mut layer = self.carried.remove(&key).unwrap_or_else(|| CarriedLayer::within(at.flow.protocol));
        let replay = std::mem::take(&mut self.requests.replay);
        layer.swap_labels(at.flow);
        self.depth += 1;
        let mut inner = AppCursor { at: at.showing(at.packet), app: &mut layer.app, chain };
        work(self, &mut inner, &mut layer.offsets);
        at.last_module = inner.at.last_module;
        self.depth -= 1;
        layer.swap_labels(at.flow);
        self.requests.replay = replay;
        self.carried.insert(key, layer);
    }

    /// Without `len`, it is not known how much is missing.
    pub(crate) fn gap(&mut self, cursor: &mut AppCursor<'_>, sender: Side, len: Option<u64>) {
        self.leave_proxy_header(cursor, sender);
        if sender == cursor.at.flow.client {
            self.identify_cut_short(cursor);
        }
        if cursor.app.has_parser() {
            self.call_parser_and_sequel(cursor, sender, ParserInput::Gap(len));
            self.within_carrier(cursor, |this, inner, offsets| {
                offsets[inner.at.flow.direction(sender)] += 1;
                this.gap(inner, sender, None);
            });
        } else if cursor.app.is_undecided() {
            start_first_search(cursor);
            self.identifier.forget(cursor.app, sender);
            identify::resync(cursor.app, sender);
        }
    }

    #[inline]
    pub(crate) fn end_stream(&mut self, cursor: &mut AppCursor<'_>, sender: Side) {
        cursor.app.set(sender, StreamFlags::ENDED, true);
        if cursor.app.has_parser() {
            self.call_parser_and_sequel(cursor, sender, ParserInput::End);
            self.within_carrier(cursor, |this, inner, _| this.end_stream(inner, sender));
        }
        if cursor.app.is(sender.other(), StreamFlags::ENDED) {
            self.finish(cursor);
        }
    }

    /// Lets the parser emit what is unfinished, and frees what the flow holds.
    #[inline]
    pub(crate) fn finish(&mut self, cursor: &mut AppCursor<'_>) {
        self.identify_cut_short(cursor);
        if cursor.app.parser_state().is_some() {
            self.invoke(cursor, cursor.at.flow.client, ParserInput::Finish);
            if !self.requests.cargo.is_empty() {
                self.deliver_cargo(cursor);
            }
        } else if cursor.app.is_undecided() {
            tell_unknown(cursor);
            self.identifier.forget(cursor.app, Side::Low);
            self.identifier.forget(cursor.app, Side::High);
        }
        if cursor.app.is(Side::Low, StreamFlags::HAS_CARRIED) {
            self.enter_layer(cursor, &mut |this, inner, _| this.finish(inner));
            self.carried.remove(&(cursor.at.slot, self.depth));
            cursor.app.set(Side::Low, StreamFlags::HAS_CARRIED, false);
        }
        cursor.app.end();
    }

    /// Counts a flow that has ended.
    #[inline]
    pub(crate) fn count(&mut self, flow: &Flow) {
        // What a parser passed on in its last call must not reach another flow.
        self.requests.replay.clear();
        let label = flow.label();
        if self.flows.len() <= label.index() {
            self.flows.resize(label.index() + 1, Default::default());
        }
        let count = &mut self.flows[label.index()];
        *count = (label, count.1 + u64::from(flow.has_payload()));
    }

    pub(crate) fn report(&self, chain: &Chain, report: &mut Report) {
        for (protocol, subscribers) in self.requests.protocols.iter().zip(&chain.subscribers) {
            if protocol.message.is_some() {
                report
                    .transactions
                    .add(protocol.name, if subscribers.is_empty() { 0 } else { subscribers.transactions });
            }
        }
        for &(label, flows) in self.flows.iter().filter(|_| chain.identifies) {
            report.protocols.note(label.name().unwrap_or("failed"), flows);
        }
    }
}

/// Tells the modules that a flow has no protocol, unless it has one or they have been told.
#[inline]
fn tell_unknown(AppCursor { at, app, chain }: &mut AppCursor<'_>) {
    if at.flow.protocol == Label::NONE && !app.is(Side::Low, StreamFlags::TOLD_UNKNOWN) {
        app.set(Side::Low, StreamFlags::TOLD_UNKNOWN, true);
        chain.call(chain.labels, Hook::Protocol, at);
    }
}

/// Takes the label off a flow that goes on in another protocol, unless it has done so too often.
fn leave_protocol(AppCursor { at, app, chain }: &mut AppCursor<'_>) -> bool {
    if at.flow.handovers == MAX_HANDOVERS {
        chain.services.effects.counters.add("flow.too_many_handovers", 1);
        chain.services.reach_limit(Limit::Parsers, chain.protocols_decide, at.flow);
        app.end();
        return false;
    }
    at.flow.original_protocol = at.flow.original_protocol.or(at.flow.protocol);
    at.flow.protocol = Label::NONE;
    at.flow.handovers += 1;
    app.set(Side::Low, StreamFlags::TOLD_UNKNOWN, false);
    true
}

/// Sets a new flow up for identification.
#[inline]
fn start_first_search(AppCursor { at, app, .. }: &mut AppCursor<'_>) {
    if let Stage::New = app.stage {
        identify::start_search(app, at.flow, false);
        if at.flow.is_midstream() {
            identify::resync(app, Side::Low);
            identify::resync(app, Side::High);
        }
    }
}
