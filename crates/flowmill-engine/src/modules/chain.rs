//! The modules of a pipeline, and which of them are called for what.

use std::any::TypeId;
use std::ops::{IndexMut, Range};
use std::sync::Arc;

use flowmill_capture::Block;
use flowmill_core::internal::{DropCause, FlowFlags, Label, PROTOCOL_MISMATCH, Sequel};
use flowmill_core::{
    Error, FieldAudit, Flow, Forwarded, Interest, Module, Packet, Report, StepEnd, Upcoming, Verdict, Yields,
};
use flowmill_flow::Slot;
use flowmill_match::Usage;
use flowmill_packet::{Editor, Timestamp};

use super::device::MatcherConfig;
use super::dyn_module::{DynModule, Outlook};
use super::hook::{EditHook, FlowCursor, FlowView, Hook};
use super::matching::Matching;
use super::prefilter::{DevicePrefilter, Prefilters};
use super::services::Services;
use crate::ingress::{DecodedPacket, Transit};
use crate::protocol::{Protocol, ProtocolId};

/// The modules that want one hook, as a range of [`Chain::listeners`].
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
pub(crate) struct Subscribers {
    pub messages: Audience,
    pub heads: Audience,
    pub updates: Audience,
    pub bodies: Audience,
    pub files: Audience,
    pub anomalies: Audience,
    /// Whether a verdict may rest on those results, or on the protocol that the parser hands a flow over to.
    pub decide: bool,
    pub transactions: u64,
    pub event: Label,
}

impl Subscribers {
    pub(crate) fn is_empty(&self) -> bool {
        self.messages.is_empty()
            && self.heads.is_empty()
            && self.bodies.is_empty()
            && self.files.is_empty()
            && self.anomalies.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Chain {
    modules: Vec<Box<dyn DynModule>>,
    /// The members of all audiences, as indices of `modules`.
    listeners: Vec<u8>,
    /// The modules that keep something for each flow, and see its traffic.
    stateful: Audience,
    pub packets: Audience,
    /// Those that want only the packets that come through IP in IP.
    tunnelled_packets: Audience,
    pub arrivals: Audience,
    pub departures: Audience,
    pub step_ends: Audience,
    pub streams: Audience,
    pub carried: Audience,
    pub datagrams: Audience,
    /// Those that hear of a flow's protocol.
    pub labels: Audience,
    /// Those that hear when the two directions of a flow have different protocols.
    pub mismatches: Audience,
    /// Those of each protocol.
    pub subscribers: Vec<Subscribers>,
    /// For each protocol, what a sample of its messages has written.
    pub audits: Vec<FieldAudit>,
    /// Whether a module wants every flow identified.
    pub identifies: bool,
    /// Whether one wants related flows, for which only the flows that may announce them need to be identified.
    pub relates: bool,
    /// Whether one wants the round-trip times and losses of TCP.
    pub measures_tcp: bool,
    /// Whether a verdict may rest on identification.
    pub protocols_decide: bool,
    /// Whether a module uses state that spans flows, so that its hooks must be called in the order of their keys.
    pub is_in_packet_order: bool,
    pub services: Services,
    pub prefilters: Prefilters,
    protocols: Vec<Protocol>,
    matcher: MatcherConfig,
    /// What the matchers before the present one have done on a device.
    earlier_usage: Usage,
}

impl Chain {
    pub(crate) fn new(
        modules: Vec<Box<dyn DynModule>>,
        protocols: &[Protocol],
        matcher: MatcherConfig,
        services: Services,
    ) -> Result<Self, Error> {
        let audits = protocols.iter().map(|protocol| FieldAudit::new(protocol.fields)).collect();
        let mut chain =
            Self { modules, protocols: protocols.to_vec(), audits, matcher, services, ..Self::default() };
        chain.subscribe()?;
        Ok(chain)
    }

    /// Asks the modules what they want. Returns whether the matcher still knows where its streams stand.
    fn subscribe(&mut self) -> Result<bool, Error> {
        let policy = self.services.policy;
        let interests: Vec<Interest> = self.modules.iter().map(|module| module.interest()).collect();
        interests.iter().try_for_each(|interest| check_subscriptions(interest, &self.protocols))?;

        let mut listeners: Vec<u8> = Vec::new();
        for ((index, module), interest) in (0..=u8::MAX).zip(&self.modules).zip(&interests) {
            if (interest.packets || interest.streams || interest.steps) && module.prefetch(0, None) {
                listeners.push(index);
            }
        }
        self.stateful = Audience { start: 0, end: listeners.len() as u32 };
        let mut audience = |wants: &dyn Fn(&Interest) -> bool| {
            let start = listeners.len() as u32;
            let members = (0..=u8::MAX).zip(&interests).filter(|(_, interest)| wants(interest));
            listeners.extend(members.map(|(index, _)| index));
            Audience { start, end: listeners.len() as u32 }
        };
        let stakes = || interests.iter().map(Interest::stake);
        self.protocols_decide = stakes().any(|stake| stake.protocols);
        let subscribers = self.protocols.iter().enumerate().map(|(index, protocol)| {
            let &Protocol { message, event, sequel, carries, .. } = protocol;
            let is_among =
                |all: bool, types: &[TypeId]| message.is_some_and(|message| all || types.contains(&message));
            Subscribers {
                messages: audience(&|interest| interest.reads_messages(protocol)),
                bodies: audience(&|interest| is_among(interest.all_bodies, &interest.bodies)),
                heads: audience(&|interest| is_among(false, &interest.heads)),
                updates: audience(&|interest| is_among(false, &interest.updates)),
                files: audience(&|interest| interest.reads_files(protocol)),
                anomalies: audience(&|interest| {
                    protocol.anomalies.iter().any(|anomaly| interest.reads_anomaly(anomaly.0))
                }),
                decide: stakes().any(|stake| stake.reads(protocol))
                    || (sequel == Sequel::Parsed || carries) && self.protocols_decide,
                transactions: self.subscribers.get(index).map_or(0, |earlier| earlier.transactions),
                event,
            }
        });
        self.subscribers = subscribers.collect();
        self.packets = audience(&|interest| interest.packets);
        self.tunnelled_packets = audience(&|interest| interest.tunnelled_packets && !interest.packets);
        self.arrivals = audience(&|interest| interest.arrivals && policy.rewrites());
        self.departures = audience(&|interest| interest.forwarded && policy.rewrites());
        self.step_ends = audience(&|interest| interest.steps);
        self.streams = audience(&|interest| interest.streams);
        self.carried = audience(&|interest| interest.carried);
        self.datagrams = audience(&|interest| interest.datagrams);
        self.labels = audience(&|interest| interest.protocols);
        self.mismatches = audience(&|interest| interest.reads_anomaly(PROTOCOL_MISMATCH));
        self.listeners = listeners;
        self.services.effects.files.hashes =
            std::array::from_fn(|kind| interests.iter().any(|interest| interest.file_hashes[kind]));
        self.measures_tcp |= interests.iter().any(|interest| interest.tcp_metrics);
        self.identifies = interests.iter().any(|interest| interest.protocols);
        self.relates = interests.iter().any(|interest| interest.related);
        self.is_in_packet_order = interests.iter().any(|interest| interest.in_packet_order);

        let matching = Matching::new(&interests, self.matcher)?;
        self.earlier_usage = self.usage();
        // The results so far have the ids of other patterns.
        self.services.effects.prefiltered.forget_before(u64::MAX);
        self.prefilters.all.clear();
        for (module, interest) in (0..=u8::MAX).zip(&interests) {
            if let Some(patterns) = &interest.prefilter {
                self.prefilters.all.extend(DevicePrefilter::new(module, patterns, self.matcher)?);
            }
        }
        let earlier = std::mem::replace(&mut self.services.matching, matching.map(Box::new));
        Ok(self
            .services
            .matching
            .as_mut()
            .zip(earlier)
            .is_some_and(|(new, mut earlier)| new.succeed(&mut earlier)))
    }

    /// Whether a module has new settings to take on.
    pub(crate) fn is_stale(&self) -> bool {
        self.modules.iter().any(|module| module.is_stale())
    }

    /// Lets the modules take on new settings. The matcher must have no work. Returns whether that still knows
    /// where its streams stand.
    pub(crate) fn refresh(&mut self) -> bool {
        self.modules.iter_mut().filter(|module| module.is_stale()).for_each(|module| module.refresh());
        self.subscribe().unwrap_or_else(|error| {
            self.services.effects.failure.get_or_insert(error);
            false
        })
    }

    /// What drops with this cause are counted under.
    pub(crate) fn name(&self, cause: DropCause) -> &'static str {
        match cause {
            DropCause::Module(index) => self.modules[usize::from(index)].name(),
            DropCause::Limit(limit) => limit.cause(),
        }
    }

    /// Whether payload goes to any module or matcher, and not only to parsers.
    #[inline]
    pub(crate) fn reads_payload(&self) -> bool {
        self.services.matching.is_some()
            || [self.streams, self.datagrams, self.step_ends].iter().any(|audience| !audience.is_empty())
    }

    /// Whether packets wait for their matches.
    #[inline(always)]
    pub(crate) fn matches_decide(&self) -> bool {
        self.services.matching.as_ref().is_some_and(|matching| matching.decides)
    }

    #[inline(always)]
    fn listener(&self, place: usize) -> &dyn DynModule {
        &*self.modules[usize::from(self.listeners[place])]
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, slot: Slot, upcoming: Option<Upcoming>) {
        for place in self.stateful.range() {
            self.listener(place).prefetch(slot, upcoming);
        }
    }

    /// Learns which block the next packets lie in, if any.
    pub(crate) fn enter_block(&mut self, block: Option<&Arc<Block>>) {
        if !self.step_ends.is_empty() {
            self.services.effects.captures.enter(block);
        }
        if let Some((matching, block)) = self.services.matching.as_mut().zip(block) {
            matching.lend(block);
        }
    }

    /// Ends the inspection of a flow that no module's filter can pass any more.
    #[inline]
    pub(crate) fn ignore_if_unwanted(&self, cursor: &mut FlowCursor<'_>, outlook: Outlook) {
        if !self.modules.iter().any(|module| module.may_want(cursor.flow, cursor.slot, outlook)) {
            cursor.flow.flags |= FlowFlags::IGNORED;
        }
    }

    /// Whether any module may want what the parser of `protocol` makes of the flow.
    #[inline]
    pub(crate) fn wants_messages(
        &self,
        protocol: ProtocolId,
        cursor: &FlowCursor<'_>,
        outlook: Outlook,
    ) -> bool {
        let Subscribers { messages, heads, bodies, files, anomalies, .. } =
            self.subscribers[usize::from(protocol)];
        let mut places = [messages, heads, bodies, files, anomalies].into_iter().flat_map(Audience::range);
        places.any(|place| self.listener(place).may_want(cursor.flow, cursor.slot, outlook))
    }

    /// Calls the modules of `audience` in order, until a verdict ends the packet's inspection.
    #[inline(always)]
    pub(crate) fn call(&mut self, audience: Audience, hook: Hook<'_>, cursor: &mut FlowCursor<'_>) {
        for place in audience.range() {
            let index = self.listeners[place];
            if index > cursor.last_module
                || cursor.flow.flags.intersects(FlowFlags::UNINSPECTED | FlowFlags::DROP_PACKET)
            {
                return;
            }
            self.call_one(index, hook, cursor);
        }
    }

    #[inline(always)]
    pub(crate) fn call_one(&mut self, index: u8, hook: Hook<'_>, cursor: &mut FlowCursor<'_>) {
        match self.modules[usize::from(index)].call(hook, cursor.view(), &mut self.services) {
            Verdict::Pass => {}
            Verdict::SkipRest => cursor.last_module = cursor.last_module.min(index),
            verdict => {
                let has_left_no_bytes = match hook {
                    Hook::StepEnd(_) => cursor.packet.is_some_and(|packet| packet.payload().is_empty()),
                    hook => matches!(hook, Hook::FlowStart | Hook::Packet(_)),
                };
                self.services.apply(verdict, index, cursor.flow, has_left_no_bytes);
            }
        }
    }

    /// Lends a packet to the modules that change it, for as long as it is not dropped.
    #[inline(never)]
    pub(crate) fn edit(
        &mut self,
        hook: EditHook,
        packet: &DecodedPacket,
        frame: Transit<'_>,
        cursor: &mut FlowCursor<'_>,
    ) {
        let Transit { bytes, mark, is_changed, is_from_second, .. } = frame;
        let editor = Editor::new(packet.link, bytes, &packet.headers);
        let mut forwarded = Forwarded { editor, about: packet.view(cursor.flow, &[]), mark, is_from_second };
        let audience = if hook == EditHook::Arrival { self.arrivals } else { self.departures };
        for place in audience.range() {
            if cursor.flow.flags.intersects(FlowFlags::REFUSED) {
                break;
            }
            let index = self.listeners[place];
            match self.modules[usize::from(index)].edit(
                hook,
                &mut forwarded,
                cursor.view(),
                &mut self.services,
            ) {
                Verdict::Pass => {}
                Verdict::SkipRest => break,
                verdict => self.services.apply(verdict, index, cursor.flow, hook == EditHook::Arrival),
            }
        }
        *is_changed |= forwarded.editor.is_changed();
    }

    /// Every module hears of a flow's start, whatever the verdicts.
    pub(crate) fn start_flow(&mut self, cursor: &mut FlowCursor<'_>) {
        for index in 0..self.modules.len() as u8 {
            self.call_one(index, Hook::FlowStart, cursor);
        }
        self.ignore_if_unwanted(cursor, Outlook::Open);
    }

    /// Tells every module of a flow's progress or end.
    pub(crate) fn tell_all(&mut self, hook: Hook<'_>, at: FlowView<'_>) {
        for module in &mut self.modules {
            module.call(hook, at, &mut self.services);
        }
    }

    /// Shows a packet that has come through IP in IP to the modules that count those, whatever the verdicts.
    #[inline(never)]
    pub(crate) fn tell_of_tunnelled(&mut self, packet: &Packet<'_>, at: FlowView<'_>) {
        for &index in &self.listeners[self.tunnelled_packets.range()] {
            self.modules[usize::from(index)].call(Hook::Packet(packet), at, &mut self.services);
        }
    }

    pub(crate) fn tick(&mut self, now: Timestamp) {
        for module in &mut self.modules {
            module.tick(now, &mut self.services.output);
        }
    }

    /// Tells the modules that want it that a step is over, and makes a record of what all have written in it.
    #[inline(always)]
    pub(crate) fn end_step(&mut self, cursor: &mut FlowCursor<'_>, is_between_messages: bool) {
        for place in self.step_ends.range() {
            let index = self.listeners[place];
            let is_inspected = index <= cursor.last_module
                && !cursor.flow.flags.intersects(FlowFlags::UNINSPECTED | FlowFlags::DROP_PACKET);
            self.call_one(index, Hook::StepEnd(StepEnd::new(is_inspected, is_between_messages)), cursor);
            self.services.check_rules_limit(cursor.flow);
        }
        self.services.output.cut(cursor.moment.key);
    }

    /// Submits the open batch of matching work, or with `wait` finishes all of it.
    pub(crate) fn collect_matches(
        &mut self,
        flows: &mut impl IndexMut<Slot, Output: AsMut<Flow>>,
        wait: bool,
    ) {
        let Self { modules, services, .. } = self;
        let Some(mut matching) = services.matching.take() else { return };
        matching.collect(wait, |to, found, packet| {
            let flow = flows[to.slot].as_mut();
            let at = FlowView { flow, slot: to.slot, moment: &to.moment, packet };
            let verdict = modules[usize::from(to.module)].call(Hook::Match(found), at, services);
            services.output.cut(to.moment.key);
            if to.decides && verdict != Verdict::Pass {
                services.apply(verdict, to.module, flow, false);
            }
        });
        services.matching = Some(matching);
    }

    pub(crate) fn module<M: Module>(&mut self) -> Option<&mut M> {
        self.modules.iter_mut().find_map(|module| module.module().downcast_mut())
    }

    pub(crate) fn usage(&self) -> Usage {
        let mut usage = self.earlier_usage.clone();
        if let Some(matching) = &self.services.matching {
            usage.add(matching.usage());
        }
        self.prefilters.all.iter().for_each(|prefilter| usage.add(prefilter.usage()));
        usage
    }

    pub(crate) fn report(&self, report: &mut Report) {
        report.counters = self.services.effects.counters.clone();
        report.alerts = self.services.effects.alerts;
        report.matches = self.services.matching.as_ref().map_or(0, |matching| matching.matches);
        for (protocol, audit) in self.protocols.iter().zip(&self.audits) {
            report.warnings.extend(audit.undeclared().map(|path| {
                format!(
                    "the {} parser writes the field `{path}`, and does not declare it with that type",
                    protocol.name
                )
            }));
        }
    }

    /// Moves the modules to `report`, and returns the first failure of one.
    pub(crate) fn finish(self, report: &mut Report) -> Option<Error> {
        report.modules.0.extend(self.modules.into_iter().map(DynModule::into_module));
        self.services.effects.failure
    }
}

/// Refuses a subscription to something that no parser yields.
fn check_subscriptions(interest: &Interest, protocols: &[Protocol]) -> Result<(), Error> {
    let has_files = |name: &str| protocols.iter().any(|protocol| protocol.name == name && protocol.has_files);
    if let Some(name) = interest.files.iter().find(|name| !has_files(name)) {
        return Err(Error::Config(format!("a subscription is for files of {name}, which yields none")));
    }
    let kinds: [(&[TypeId], &str, &[Yields]); 3] = [
        (&interest.messages, "messages", &[]),
        (&interest.heads, "heads", &[Yields::Messages]),
        (&interest.bodies, "bodies", &[Yields::Messages, Yields::Heads]),
    ];
    for (types, kind, lacking) in kinds {
        for &message in types {
            let mut parsers = protocols.iter().filter(|protocol| protocol.message == Some(message));
            let Some(Protocol { event_name, .. }) = parsers.clone().next() else {
                return Err(Error::Config(
                    "a subscription is for a message that no parser makes; add its parser".into(),
                ));
            };
            if parsers.all(|parser| lacking.contains(&parser.yields)) {
                return Err(Error::Config(format!(
                    "a subscription is for {kind} of {event_name}, which yields none"
                )));
            }
        }
    }
    Ok(())
}
