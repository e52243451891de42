//! The modules of a pipeline: who is called for what, and what their verdicts do.

use std::any::TypeId;
use std::ops::Range;

use flowmill_flow::Slot;
use flowmill_match::device::{Usage, Walker};
use flowmill_packet::{Editor, Timestamp};

use super::device::Venue;
use super::frames::Transit;
use super::front::Job;
use super::link::{Event, Link, Moment, Shared};
use super::matching::{Delivery, Matching, Recipient};
use super::parsers::Description;
use crate::api::detector::Sequel;
use crate::api::flow::mark;
use crate::filter::Outlook;
use crate::label::Label;
use crate::policy::{Cause, Policy};
use crate::staged::Scanned;
use crate::{Error, Flow, Forwarded, Interest, Limit, Module, Report, Verdict};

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
    /// Whether a verdict may rest on them, or on the protocol that the parser hands a flow over to.
    pub decide: bool,
    pub transactions: u64,
    pub event: Label,
}

impl Readers {
    pub(crate) fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.previews.is_empty() && self.bodies.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Chain {
    links: Vec<Box<dyn Link>>,
    /// Indices of `links`.
    listeners: Vec<u8>,
    /// The modules that keep something for each flow, and see its traffic.
    stateful: Audience,
    pub packets: Audience,
    pub arrivals: Audience,
    pub departures: Audience,
    pub packet_ends: Audience,
    pub streams: Audience,
    pub datagrams: Audience,
    /// By parser.
    pub readers: Vec<Readers>,
    pub identifies: bool,
    /// Whether a verdict may rest on identification.
    pub protocols_decide: bool,
    /// The last module that may see the present packet.
    pub last_link: u8,
    pub shared: Shared,
    parsers: Vec<Description>,
    venue: Venue,
    /// Of the matchers before the present one.
    earlier_usage: Usage,
}

impl Chain {
    pub(crate) fn new(
        links: Vec<Box<dyn Link>>,
        parsers: &[Description],
        venue: Venue,
        policy: Policy,
    ) -> Result<Self, Error> {
        let parsers = parsers.to_vec();
        let shared = Shared { policy, ..Shared::default() };
        let mut chain = Self { links, parsers, venue, shared, last_link: u8::MAX, ..Self::default() };
        chain.wire().map(|_| chain)
    }

    /// Asks the modules what they want. Returns whether the matcher still knows where its streams stand.
    fn wire(&mut self) -> Result<bool, Error> {
        let (links, policy) = (&self.links, self.shared.policy);
        let interests: Vec<Interest> = links.iter().map(|link| link.interest()).collect();
        let mut wanted =
            interests.iter().flat_map(|interest| interest.messages.iter().chain(&interest.bodies));
        if wanted.any(|&message| self.parsers.iter().all(|parser| parser.message != Some(message))) {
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
        self.stateful = Audience { start: 0, end: listeners.len() as u32 };
        let mut audience = |wants: &dyn Fn(&Interest) -> bool| {
            let start = listeners.len() as u32;
            listeners.extend(
                (0..=u8::MAX).zip(&interests).filter(|(_, interest)| wants(interest)).map(|(link, _)| link),
            );
            Audience { start, end: listeners.len() as u32 }
        };
        let stakes = || interests.iter().map(Interest::stake);
        self.protocols_decide = stakes().any(|stake| stake.protocols);
        let readers = self.parsers.iter().enumerate().map(|(parser, described)| {
            let &Description { message, event, sequel, .. } = described;
            let is_among =
                |all: bool, types: &[TypeId]| message.is_some_and(|message| all || types.contains(&message));
            Readers {
                messages: audience(&|interest| is_among(interest.all_messages, &interest.messages)),
                bodies: audience(&|interest| is_among(interest.all_bodies, &interest.bodies)),
                previews: audience(&|interest| is_among(false, &interest.previews)),
                decide: message.is_some_and(|message| stakes().any(|stake| stake.reads(message)))
                    || sequel == Sequel::Parsed && self.protocols_decide,
                transactions: self.readers.get(parser).map_or(0, |earlier| earlier.transactions),
                event,
            }
        });
        self.readers = readers.collect();
        self.packets = audience(&|interest| interest.packets);
        self.arrivals = audience(&|interest| interest.arrivals && policy.rewrites());
        self.departures = audience(&|interest| interest.forwarded && policy.rewrites());
        self.packet_ends = audience(&|interest| interest.scans.is_some());
        self.streams = audience(&|interest| interest.streams);
        self.datagrams = audience(&|interest| interest.datagrams);
        (self.identifies, self.listeners) = (interests.iter().any(|interest| interest.protocols), listeners);
        let matching = Matching::new(&interests, self.venue, policy.drops_at(Limit::Rules))?;
        self.earlier_usage = self.usage();
        let earlier = std::mem::replace(&mut self.shared.matching, matching.map(Box::new));
        Ok(self
            .shared
            .matching
            .as_mut()
            .zip(earlier)
            .is_some_and(|(new, mut earlier)| new.succeed(&mut earlier)))
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.links.iter().any(|link| link.is_stale())
    }

    /// Lets the modules take on new settings. The matcher must have no work. Returns whether that still knows
    /// where its streams stand.
    pub(crate) fn refresh(&mut self) -> bool {
        self.links.iter_mut().filter(|link| link.is_stale()).for_each(|link| link.refresh());
        self.wire().unwrap_or_else(|error| {
            self.shared.failure.get_or_insert(error);
            false
        })
    }

    pub(crate) fn name(&self, cause: Cause) -> &'static str {
        cause.name(|link| self.links[link].name())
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
            self.shared.apply(verdict, link, flow, matches!(event, Event::FlowStart | Event::Packet(_)));
        }
    }

    /// Lends a packet to the modules that change it, for as long as it is not dropped.
    #[inline(never)]
    pub(crate) fn lend(
        &mut self,
        moment: Moment,
        job: &Job,
        frame: Transit<'_>,
        flow: &mut Flow,
        slot: Slot,
    ) {
        let Transit { bytes, mark, is_changed, is_from_second, .. } = frame;
        let editor = Editor::new(job.link, bytes, &job.headers);
        let mut packet = Forwarded { editor, about: job.packet(flow, &[]), mark, is_from_second };
        self.shared.time = job.time;
        for listener in if moment == Moment::Arrival { self.arrivals } else { self.departures }.range() {
            if flow.marks & mark::REFUSED != 0 {
                break;
            }
            let link = self.listeners[listener];
            match self.links[usize::from(link)].lend(moment, &mut packet, flow, slot, &mut self.shared) {
                Verdict::Pass => {}
                Verdict::SkipRest => break,
                verdict => self.shared.apply(verdict, link, flow, moment == Moment::Arrival),
            }
        }
        *is_changed |= packet.editor.is_changed();
    }

    /// Every module hears of a flow's start and end, whatever the verdicts.
    pub(crate) fn start_flow(&mut self, flow: &mut Flow, slot: Slot) {
        (0..self.links.len() as u8).for_each(|link| self.call_link(link, Event::FlowStart, flow, slot));
        self.review(flow, slot, Outlook::Open);
    }

    /// Tells every module of a flow's progress or end.
    pub(crate) fn tell_all(&mut self, event: Event<'_>, flow: &Flow, slot: Slot) {
        for link in &mut self.links {
            link.call(event, flow, slot, &mut self.shared);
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
        matching.collect(wait, Delivering { links, shared, flows });
        shared.matching = Some(matching);
    }

    pub(crate) fn module<M: Module>(&mut self) -> Option<&mut M> {
        self.links.iter_mut().find_map(|link| link.module().downcast_mut())
    }

    pub(crate) fn usage(&self) -> Usage {
        let mut usage = self.earlier_usage.clone();
        self.shared.matching.iter().for_each(|matching| usage.add(matching.usage()));
        usage
    }

    pub(crate) fn report(&self, report: &mut Report) {
        report.counters = self.shared.counters.clone();
        report.matches = self.shared.matching.as_ref().map_or(0, |matching| matching.matches);
    }

    pub(crate) fn finish(self, report: &mut Report) -> Result<(), Error> {
        report.modules.0.extend(self.links.into_iter().map(Link::into_module));
        self.shared.failure.map_or(Ok(()), Err)
    }
}

struct Delivering<'a, T> {
    links: &'a mut [Box<dyn Link>],
    shared: &'a mut Shared,
    flows: &'a mut T,
}

impl<T: std::ops::IndexMut<Slot, Output: AsMut<Flow>>> Recipient for Delivering<'_, T> {
    fn screen(&mut self, link: u8, scanned: Scanned<'_>, walker: &mut Walker) {
        self.links[usize::from(link)].screen(scanned, walker);
    }

    #[inline]
    fn deliver(&mut self, Delivery { to, event, then }: Delivery<'_>) {
        let (flow, shared) = (self.flows[to.slot].as_mut(), &mut *self.shared);
        shared.time = to.time;
        let verdict = self.links[usize::from(to.link)].call(event, then.unwrap_or(flow), to.slot, shared);
        shared.output.cut(to.key);
        if to.decides && verdict != Verdict::Pass {
            shared.apply(verdict, to.link, flow, false);
        }
        shared.check_rules_limit(flow);
    }
}
