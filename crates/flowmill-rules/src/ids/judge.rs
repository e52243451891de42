//! Trying one rule in full, and what follows from the matches of a step.

use std::ops::Range;
use std::sync::Arc;

use flowmill_core::staged::Turn;
use flowmill_core::{Context, Direction, Flow, Verdict};
use flowmill_packet::{Timestamp, Transport};

use super::Ids;
use super::alert::{AlertWriter, Code, LOGGED};
use super::bits::{FlowBits, Occasion, Shared};
use crate::buffer::{Buffer, Packed};
use crate::condition::PacketHeaders;
use crate::extract::files;
use crate::groups::{Index, RuleId};
use crate::regex::Exhausted;
use crate::rule::{Action, Route, Rule, Scope, Section};
use crate::search::{Searcher, Text};
use crate::transform::Transformer;

/// What a rule is tried on.
#[derive(Clone, Copy)]
pub(super) struct Scene<'a> {
    /// On the wire, and by the protocol's roles.
    pub direction: Direction,
    pub role: Direction,
    pub route: Route,
    pub packet: Option<&'a PacketHeaders<'a>>,
    pub payload: &'a [u8],
    pub buffers: Packed<'a>,
    pub body: Text<'a>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Admission {
    Yes,
    No,
    /// The rule is for a protocol, and the flow's is not known.
    NotYet,
}

struct Fired {
    code: Code,
    /// Where its logged buffers are.
    detail: Range<usize>,
}

/// What judging needs from step to step.
#[derive(Default)]
pub(super) struct Room {
    pub is_enforcing: bool,
    shared: Arc<Shared>,
    writer: AlertWriter,
    pub searcher: Searcher,
    transformer: Transformer,
    /// The matches of the present step, and the limits that it has reached, each with whether a drop hung on it.
    fired: Vec<Fired>,
    details: Vec<u8>,
    limits: Vec<(&'static str, bool)>,
}

impl Room {
    pub(super) fn new(is_enforcing: bool, shared: Arc<Shared>, writer: AlertWriter) -> Self {
        Self { is_enforcing, shared, writer, ..Self::default() }
    }

    /// Ends a step: a `pass` outweighs all else in it.
    #[inline]
    pub(super) fn conclude(&mut self, index: &Arc<Index>, cx: &mut Context<'_, Ids>) -> Verdict {
        if self.fired.is_empty() && self.limits.is_empty() {
            return Verdict::Pass;
        }
        for (name, matters) in self.limits.drain(..) {
            cx.count_limit(name, matters);
        }
        let rules = || self.fired.iter().map(|fired| index.rule(fired.code.rule));
        let is_passed = rules().any(|rule| rule.action == Action::Pass);
        let drops = || rules().filter(|rule| rule.action == Action::Drop && self.is_enforcing && !is_passed);
        let verdict = match drops().map(|rule| acts_on_flow(rule, cx.flow)).max() {
            None => Verdict::Pass,
            Some(false) => Verdict::DropPacket,
            Some(true) => Verdict::DropFlow,
        };
        for Fired { code, .. } in self.fired.iter().filter(|_| verdict != Verdict::Pass) {
            let senders = [code.direction, code.direction.reverse()];
            for (sender, is_told) in senders.into_iter().zip(index.rule(code.rule).rejects) {
                if is_told {
                    cx.reject(sender);
                }
            }
        }
        for Fired { code, detail } in
            self.fired.drain(..).filter(|fired| !is_passed && !index.rule(fired.code.rule).is_silent)
        {
            let is_blocked = self.is_enforcing && index.rule(code.rule).action == Action::Drop;
            self.writer.raise(Code { is_blocked, ..code }, index, Packed(&self.details[detail]), cx);
        }
        self.details.clear();
        verdict
    }

    fn search(&mut self, section: &Section, text: Text<'_>) -> bool {
        let bytes = self.transformer.apply(&section.transforms, text.bytes);
        self.searcher.matches(&section.ops, Text { bytes, ..text }).unwrap_or_else(|exhausted| {
            let name =
                if exhausted == Exhausted::Search { "rules.search_limit" } else { "rules.backtrack_limit" };
            self.limits.push((name, self.is_enforcing && section.decides));
            false
        })
    }
}

/// Whether an action holds for the rest of the flow, and not for just one packet.
fn acts_on_flow(rule: &Rule, flow: &Flow) -> bool {
    match rule.scope {
        Scope::Packet => !rule.protocols.is_empty(),
        Scope::Stream => !rule.protocols.is_empty() || flow.transport() == Transport::TCP,
        _ => true,
    }
}

pub(super) struct Judge<'a> {
    pub index: &'a Index,
    pub flow: &'a Flow,
    pub time: Timestamp,
    pub turn: Turn<'a>,
    pub bits: &'a mut FlowBits,
    pub room: &'a mut Room,
}

impl Judge<'_> {
    pub(super) fn is_enforcing(&self) -> bool {
        self.room.is_enforcing
    }

    /// A scene with nothing in it.
    #[inline]
    pub(super) fn scene(&self, direction: Direction) -> Scene<'static> {
        let (route, (payload, buffers, body)) = (Route::of(self.flow, direction), Default::default());
        Scene { direction, role: direction, route, packet: None, payload, buffers, body }
    }

    /// Whether a rule is for this flow and this packet.
    #[inline]
    pub(super) fn admits(&self, rule: &Rule, scene: &Scene<'_>) -> Admission {
        let flow = self.flow;
        let is_carried = rule.transports.is_empty() || rule.transports.contains(&flow.transport().number());
        if self.bits.is_passed
            || !is_carried
            || !rule.ends.allow(&scene.route)
            || !rule.conditions.iter().all(|condition| condition.holds(flow, scene.packet))
        {
            return Admission::No;
        }
        // A message may have handed its flow over to another protocol by the end of its step.
        let earlier =
            || flow.original_protocol().filter(|_| matches!(rule.scope, Scope::Message | Scope::Body));
        let is_among =
            |protocol: Option<&str>| protocol.is_some_and(|protocol| rule.protocols.contains(&protocol));
        match flow.protocol() {
            protocol if rule.protocols.is_empty() || is_among(protocol) || is_among(earlier()) => {
                Admission::Yes
            }
            None => Admission::NotYet,
            Some(_) => Admission::No,
        }
    }

    /// Whether the flow's own bits are as a rule wants them.
    #[inline]
    pub(super) fn remembers(&self, rule: &Rule, scene: &Scene<'_>) -> bool {
        let at =
            Occasion { route: &scene.route, time: self.time, shared: &self.room.shared, turn: self.turn };
        rule.bits.iter().all(|bit| bit.is_shared() || self.bits.holds(bit, at))
    }

    /// Whether each of a rule's buffers is there and has what it looks for.
    pub(super) fn finds(&mut self, rule: &Rule, scene: &Scene<'_>) -> bool {
        rule.sections.iter().all(|section| self.finds_in(section, scene))
    }

    /// The same for those that it has before the payload and the body, which take work to put together.
    pub(super) fn may_find(&mut self, rule: &Rule, scene: &Scene<'_>) -> bool {
        rule.sections
            .iter()
            .take_while(|section| !section.buffer.is_bulk())
            .all(|section| self.finds_in(section, scene))
    }

    fn finds_in(&mut self, section: &Section, scene: &Scene<'_>) -> bool {
        match section.buffer {
            Buffer::Payload => !scene.payload.is_empty() && self.room.search(section, scene.payload.into()),
            Buffer::File if scene.role == Direction::ToServer => self.finds_upload(section, scene),
            buffer if buffer.is_body() => self.room.search(section, scene.body),
            buffer => match scene.packet.and_then(|packet| packet.header(buffer)) {
                Some(header) => self.room.search(section, header.into()),
                None => scene.buffers.texts(buffer).any(|text| self.room.search(section, text.into())),
            },
        }
    }

    /// A request's files are those of its form, or else its whole body.
    fn finds_upload(&mut self, section: &Section, scene: &Scene<'_>) -> bool {
        let (body, delimiter) =
            (scene.body, scene.buffers.texts(Buffer::ContentType).find_map(files::delimiter));
        let Some(delimiter) = delimiter else { return self.room.search(section, body) };
        files::in_form(body.bytes, body.skipped == 0, &delimiter).any(|file| {
            let skipped = if file.has_start { 0 } else { body.skipped };
            self.room
                .search(section, Text { bytes: file.bytes, skipped, is_open: body.is_open && !file.has_end })
        })
    }

    /// Carries out a match, and returns whether it is one. The bits of hosts are tested only here, after all else,
    /// because a pipeline must wait for the others before it can read them.
    pub(super) fn fire(&mut self, id: RuleId, scene: &Scene<'_>) -> bool {
        let (rule, room) = (self.index.rule(id), &mut *self.room);
        let at = Occasion { route: &scene.route, time: self.time, shared: &room.shared, turn: self.turn };
        if !rule.bits.iter().all(|bit| !bit.is_shared() || self.bits.holds(bit, at)) {
            return false;
        }
        rule.effects.iter().for_each(|effect| self.bits.apply(effect, at));
        let gate = rule
            .threshold
            .as_ref()
            .filter(|_| rule.has_gated_action() && (room.is_enforcing || rule.action == Action::Pass));
        if gate.is_some() || rule.sets_host_bits() {
            let mut tables = room.shared.lock(self.turn);
            let is_admitted = gate.is_none_or(|threshold| {
                tables.thresholds.admit((rule, threshold), self.flow, &scene.route, self.time)
            });
            room.limits.extend((0..tables.take_lost()).map(|_| ("rules.table_full", false)));
            if !is_admitted {
                return true;
            }
        }
        self.bits.is_passed |= rule.action == Action::Pass && acts_on_flow(rule, self.flow);
        let start = room.details.len();
        for (buffer, text) in scene
            .buffers
            .filter(|(buffer, _)| !rule.is_silent && LOGGED.iter().any(|logged| logged.0 == *buffer))
        {
            Packed::append(&mut room.details, buffer, |out| out.extend_from_slice(text));
        }
        let code =
            Code { rule: id, direction: scene.direction, is_counted: gate.is_some(), is_blocked: false };
        room.fired.push(Fired { code, detail: start..room.details.len() });
        true
    }

    /// Does all of that, and returns whether the rule matched.
    #[inline]
    pub(super) fn try_rule(&mut self, id: RuleId, scene: &Scene<'_>) -> bool {
        let rule = self.index.rule(id);
        self.admits(rule, scene) == Admission::Yes
            && self.remembers(rule, scene)
            && self.finds(rule, scene)
            && self.fire(id, scene)
    }
}
