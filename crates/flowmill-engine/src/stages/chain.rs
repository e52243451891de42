//! The modules of a pipeline: who is called for what, and what their verdicts do.

use std::any::{Any, TypeId};
use std::ops::Range;

use flowmill_capture::prefer_huge_pages;
use flowmill_flow::Slot;
use flowmill_packet::simd::prefetch;
use flowmill_packet::{Timestamp, Transport};

use super::matching::{Delivery, Matching};
use super::output::Output;
use super::parsers::Description;
use crate::api::flow::mark;
use crate::filter::Outlook;
use crate::label::Label;
use crate::staged::{Preview, Scanned, Scanner, Setup};
use crate::{
    Body, Context, Counts, Data, Direction, Error, Flow, Gap, Interest, Match, MatchOn, Message, Module,
};
use crate::{Packet, Report, Verdict};

/// A call of one hook.
#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    FlowStart,
    Packet(&'a Packet<'a>),
    Stream(&'a Data<'a>),
    Gap(&'a Gap),
    StreamEnd(Direction),
    Datagram(&'a Data<'a>),
    Message(&'a dyn Message),
    Body(&'a Body<'a>),
    Match(&'a Match),
    Preview(&'a Preview<'a>),
    PacketEnd(&'a Packet<'a>),
    Scanned(&'a Scanned<'a>),
    FlowEnd,
}

/// What all hooks share.
#[derive(Default)]
pub(crate) struct Shared {
    pub time: Timestamp,
    pub output: Output,
    pub failure: Option<Error>,
    pub counters: Counts,
    /// Absent without patterns, and while matches are delivered.
    pub matching: Option<Box<Matching>>,
    /// The type of the present message.
    pub event: Label,
}

/// A module of any type.
pub(crate) trait Link: Send {
    fn interest(&self) -> Interest;
    fn call(&mut self, event: Event<'_>, flow: &Flow, slot: Slot, shared: &mut Shared) -> Verdict;
    /// Whether anything that may come of the flow can pass the module's filter.
    fn may_want(&self, _: &Flow, _: Slot, _: Outlook) -> bool {
        true
    }
    /// Starts loading what the module keeps for a flow, if it keeps anything, and returns whether it does.
    fn prefetch(&self, slot: Slot) -> bool;
    fn tick(&mut self, shared: &mut Shared);
    fn module(&mut self) -> &mut dyn Any;
    fn into_module(self: Box<Self>) -> Box<dyn Any + Send>;
}

/// A module and its state for each slot of the flow table.
pub(crate) struct Linked<M: Module> {
    module: M,
    link: u8,
    states: Vec<M::FlowState>,
}

impl<M: Module> Linked<M> {
    pub(crate) fn new(mut module: M, setup: &mut Setup<'_>) -> Self {
        module.prepare(setup);
        Self { module, link: setup.link, states: Vec::new() }
    }

    #[inline(never)]
    fn grow(&mut self, len: usize) {
        if len > self.states.capacity() {
            let mut states: Vec<M::FlowState> = Vec::with_capacity(2 * len);
            prefer_huge_pages(states.as_ptr().cast()..states.as_ptr().wrapping_add(2 * len).cast());
            states.append(&mut self.states);
            self.states = states;
        }
        self.states.resize_with(len, Default::default);
    }
}

impl<M: Module> Link for Linked<M> {
    fn interest(&self) -> Interest {
        self.module.interest()
    }

    fn call(&mut self, event: Event<'_>, flow: &Flow, slot: Slot, shared: &mut Shared) -> Verdict {
        if self.states.len() <= slot as usize {
            self.grow(slot as usize + 1);
        }
        let Shared { time, output, failure, counters, matching, event: kind } = shared;
        let cx = &mut Context {
            flow,
            state: &mut self.states[slot as usize],
            time: *time,
            output,
            scanner: Scanner { matching: matching.as_deref_mut(), link: self.link },
            counters,
            failure,
            event: *kind,
        };
        match event {
            Event::FlowStart => self.module.on_flow_start(cx),
            Event::Packet(packet) => self.module.on_packet(cx, packet),
            Event::Stream(data) => self.module.on_stream(cx, data),
            Event::Gap(gap) => self.module.on_gap(cx, gap),
            Event::StreamEnd(direction) => self.module.on_stream_end(cx, direction),
            Event::Datagram(data) => self.module.on_datagram(cx, data),
            Event::Message(message) => self.module.on_message(cx, message),
            Event::Body(body) => self.module.on_body(cx, body),
            Event::Match(found) => self.module.on_match(cx, found),
            Event::Scanned(scanned) => self.module.on_scanned(cx, scanned.clone()),
            Event::Preview(preview) => {
                self.module.on_preview(cx, preview);
                Verdict::Pass
            }
            Event::PacketEnd(packet) => {
                self.module.on_packet_end(cx, packet);
                Verdict::Pass
            }
            Event::FlowEnd => {
                self.module.on_flow_end(cx);
                *cx.state = Default::default();
                Verdict::Pass
            }
        }
    }

    fn prefetch(&self, slot: Slot) -> bool {
        self.states.get(slot as usize).inspect(|&state| prefetch(state));
        size_of::<M::FlowState>() > 0
    }

    fn tick(&mut self, shared: &mut Shared) {
        self.module.on_tick(shared.time, &mut shared.output);
    }

    fn module(&mut self) -> &mut dyn Any {
        &mut self.module
    }

    fn into_module(self: Box<Self>) -> Box<dyn Any + Send> {
        Box::new(self.module)
    }
}

/// The modules that want one kind of event, as a range of [`Chain::listeners`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Audience {
    start: u32,
    end: u32,
}

impl Audience {
    #[inline(always)]
    pub(crate) fn is_empty(self) -> bool {
        self.start == self.end
    }

    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// Who wants one parser's results, and how many messages it has made.
#[derive(Clone, Copy)]
pub(crate) struct Readers {
    pub messages: Audience,
    pub previews: Audience,
    pub bodies: Audience,
    pub transactions: u64,
    pub event: Label,
}

impl Readers {
    pub(crate) fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.previews.is_empty() && self.bodies.is_empty()
    }
}

pub(crate) struct Chain {
    links: Vec<Box<dyn Link>>,
    /// Indices of `links`.
    listeners: Vec<u8>,
    /// The modules that keep something for each flow, and see its traffic.
    stateful: Audience,
    pub packets: Audience,
    pub packet_ends: Audience,
    pub streams: Audience,
    pub datagrams: Audience,
    /// By parser.
    pub readers: Vec<Readers>,
    pub identifies: bool,
    /// The last module that may see the present packet.
    pub last_link: u8,
    pub shared: Shared,
}

impl Chain {
    pub(crate) fn new(
        links: Vec<Box<dyn Link>>,
        parsers: &[Description],
        match_on: MatchOn,
    ) -> Result<Self, Error> {
        let interests: Vec<Interest> = links.iter().map(|link| link.interest()).collect();
        let mut wanted =
            interests.iter().flat_map(|interest| interest.messages.iter().chain(&interest.bodies));
        if wanted.any(|&message| parsers.iter().all(|parser| parser.message != Some(message))) {
            return Err(Error::Config(
                "a subscription is for a message that no parser makes; add its parser".into(),
            ));
        }
        let mut listeners = Vec::new();
        let sees_traffic =
            |interest: &Interest| interest.packets || interest.streams || interest.scans.is_some();
        listeners.extend(
            (0..=u8::MAX)
                .zip(links.iter().zip(&interests))
                .filter(|(_, (link, interest))| sees_traffic(interest) && link.prefetch(0))
                .map(|(link, _)| link),
        );
        let stateful = Audience { start: 0, end: listeners.len() as u32 };
        let mut audience = |wants: &dyn Fn(&Interest) -> bool| {
            let start = listeners.len() as u32;
            listeners.extend(
                (0..=u8::MAX).zip(&interests).filter(|(_, interest)| wants(interest)).map(|(link, _)| link),
            );
            Audience { start, end: listeners.len() as u32 }
        };
        let readers = parsers.iter().map(|parser| {
            let is_among = |all: bool, types: &[TypeId]| {
                parser.message.is_some_and(|message| all || types.contains(&message))
            };
            Readers {
                messages: audience(&|interest| is_among(interest.all_messages, &interest.messages)),
                bodies: audience(&|interest| is_among(interest.all_bodies, &interest.bodies)),
                previews: audience(&|interest| is_among(false, &interest.previews)),
                transactions: 0,
                event: parser.event,
            }
        });
        Ok(Self {
            readers: readers.collect(),
            stateful,
            packets: audience(&|interest| interest.packets),
            packet_ends: audience(&|interest| interest.scans.is_some()),
            streams: audience(&|interest| interest.streams),
            datagrams: audience(&|interest| interest.datagrams),
            identifies: interests.iter().any(|interest| interest.protocols),
            last_link: u8::MAX,
            shared: Shared {
                matching: Matching::new(&interests, match_on)?.map(Box::new),
                ..Shared::default()
            },
            links,
            listeners,
        })
    }

    pub(crate) fn needs_payload(&self) -> bool {
        self.identifies
            || self.shared.matching.is_some()
            || !self.streams.is_empty()
            || !self.datagrams.is_empty()
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, slot: Slot) {
        for listener in self.stateful.range() {
            self.links[usize::from(self.listeners[listener])].prefetch(slot);
        }
    }

    /// Ends the inspection of a flow that no module's filter can pass any more.
    #[inline]
    pub(crate) fn review(&self, flow: &mut Flow, slot: Slot, outlook: Outlook) {
        if !self.links.iter().any(|link| link.may_want(flow, slot, outlook)) {
            flow.marks |= mark::IGNORED;
        }
    }

    /// Whether any module may want what `parser` makes of the flow.
    #[inline]
    pub(crate) fn is_read(&self, parser: u8, flow: &Flow, slot: Slot, outlook: Outlook) -> bool {
        let readers = &self.readers[usize::from(parser)];
        let mut listeners =
            readers.messages.range().chain(readers.previews.range()).chain(readers.bodies.range());
        listeners
            .any(|listener| self.links[usize::from(self.listeners[listener])].may_want(flow, slot, outlook))
    }

    /// Calls the modules of `audience` in order, until a verdict ends the packet's inspection.
    #[inline(always)]
    pub(crate) fn call(&mut self, audience: Audience, event: Event<'_>, flow: &mut Flow, slot: Slot) {
        for listener in audience.range() {
            let link = self.listeners[listener];
            if link > self.last_link || flow.marks & (mark::UNINSPECTED | mark::DROP_PACKET) != 0 {
                return;
            }
            self.call_link(link, event, flow, slot);
        }
    }

    #[inline(always)]
    fn call_link(&mut self, link: u8, event: Event<'_>, flow: &mut Flow, slot: Slot) {
        let verdict = self.links[usize::from(link)].call(event, flow, slot, &mut self.shared);
        if verdict == Verdict::SkipRest {
            self.last_link = self.last_link.min(link);
        } else if verdict != Verdict::Pass {
            apply(verdict, flow, matches!(event, Event::FlowStart | Event::Packet(_)));
        }
    }

    /// Every module hears of a flow's start and end, whatever the verdicts.
    pub(crate) fn start_flow(&mut self, flow: &mut Flow, slot: Slot) {
        (0..self.links.len() as u8).for_each(|link| self.call_link(link, Event::FlowStart, flow, slot));
        self.review(flow, slot, Outlook::Open);
    }

    pub(crate) fn end_flow(&mut self, flow: &Flow, slot: Slot) {
        for link in &mut self.links {
            link.call(Event::FlowEnd, flow, slot, &mut self.shared);
        }
    }

    pub(crate) fn tick(&mut self, now: Timestamp) {
        self.shared.time = now;
        self.links.iter_mut().for_each(|link| link.tick(&mut self.shared));
    }

    /// Submits the open batch of matching work, or with `wait` finishes all of it.
    pub(crate) fn collect_matches<F: AsMut<Flow>>(
        &mut self,
        flows: &mut impl std::ops::IndexMut<Slot, Output = F>,
        wait: bool,
    ) {
        let Self { links, shared, .. } = self;
        let Some(mut matching) = shared.matching.take() else { return };
        let result = matching.collect(wait, |Delivery { to, event, then }| {
            let flow = flows[to.slot].as_mut();
            shared.time = to.time;
            let verdict = links[usize::from(to.link)].call(event, then.unwrap_or(flow), to.slot, shared);
            shared.output.cut(to.key);
            if to.decides {
                apply(verdict, flow, false);
            }
        });
        shared.matching = Some(matching);
        if let Err(error) = result {
            shared.failure.get_or_insert(error);
        }
    }

    pub(crate) fn module<M: Module>(&mut self) -> Option<&mut M> {
        self.links.iter_mut().find_map(|link| link.module().downcast_mut())
    }

    pub(crate) fn finish(self, report: &mut Report) -> Result<(), Error> {
        report.counters = self.shared.counters;
        report.matches = self.shared.matching.map_or(0, |matching| matching.matches);
        report.modules.0.extend(self.links.into_iter().map(Link::into_module));
        self.shared.failure.map_or(Ok(()), Err)
    }
}

#[cold]
fn apply(verdict: Verdict, flow: &mut Flow, before_reassembly: bool) {
    flow.marks |= match verdict {
        Verdict::Pass | Verdict::SkipRest => 0,
        Verdict::DropPacket if before_reassembly || flow.transport() != Transport::TCP => mark::DROP_PACKET,
        Verdict::DropPacket | Verdict::DropFlow => mark::DROPPED,
        Verdict::Bypass => mark::BYPASSED,
        Verdict::Dump => mark::DUMPED,
    };
}
