//! Trying one rule in full, and what follows from the matches of a step.

use std::ops::Range;
use std::sync::Arc;

use flowmill_core::internal::{BufferStore, Label, MessageInfo, Turn};
use flowmill_core::{Context, Direction, Flow, Message, Verdict};
use flowmill_packet::{Timestamp, Transport};

use super::Ids;
use super::bits::{BitScope, FlowBits, Shared};
use super::search::{SHORT_TEXT, Searcher};
use super::texts::{Text, TextCache, TextId};
use crate::alert::{AlertWriter, Code, write_evidence};
use crate::buffer::Buffer;
use crate::compile::{Index, RuleId};
use crate::condition::PacketHeaders;
use crate::regex::Exhausted;
use crate::rule::{Action, Route, Rule, Scope, Section};

/// What a rule is tried on.
#[derive(Clone, Copy)]
pub(super) struct MatchInput<'a> {
    /// Which way it goes on the wire.
    pub direction: Direction,
    pub route: &'a Route,
    pub packet: Option<&'a PacketHeaders<'a>>,
    pub payload: Text<'a>,
    pub message: Option<(&'a dyn Message, &'a MessageInfo)>,
    pub buffers: Option<&'a BufferStore>,
    pub body: Text<'a>,
}

impl<'a> MatchInput<'a> {
    /// An input with nothing in it.
    #[inline]
    pub(super) fn new(direction: Direction, route: &'a Route) -> Self {
        let empty = Text::default();
        Self { direction, route, packet: None, payload: empty, message: None, buffers: None, body: empty }
    }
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
    /// Where the evidence of its message is.
    evidence: Range<usize>,
}

/// What an evaluator needs from step to step.
#[derive(Default)]
pub(super) struct Scratch {
    pub is_enforcing: bool,
    shared: Arc<Shared>,
    writer: AlertWriter,
    searcher: Searcher,
    pub texts: TextCache,
    /// The matches of the present step, and the limits that it has reached, each with whether a drop hung on it.
    fired: Vec<Fired>,
    evidence: Vec<u8>,
    /// Where that of the present message is, once a rule has matched it.
    present_evidence: Option<Range<usize>>,
    limits: Vec<(&'static str, bool)>,
}

impl Scratch {
    pub(super) fn new(is_enforcing: bool, shared: Arc<Shared>, writer: AlertWriter) -> Self {
        Self { is_enforcing, shared, writer, ..Self::default() }
    }

    /// Forgets what it has made of earlier bytes and messages, before rules are tried on others.
    #[inline]
    pub(super) fn begin_input(&mut self) {
        self.texts.clear();
        self.present_evidence = None;
    }

    /// Ends a step: a `pass` outweighs all else in it.
    #[inline]
    pub(super) fn conclude(&mut self, index: &Arc<Index>, cx: &mut Context<'_, Ids>) -> Verdict {
        if self.fired.is_empty() && self.limits.is_empty() {
            return Verdict::Pass;
        }
        self.report(index, cx)
    }

    #[inline(never)]
    fn report(&mut self, index: &Arc<Index>, cx: &mut Context<'_, Ids>) -> Verdict {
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
        for Fired { code, evidence } in
            self.fired.drain(..).filter(|fired| !is_passed && !index.rule(fired.code.rule).is_silent)
        {
            let is_blocked = self.is_enforcing && index.rule(code.rule).action == Action::Drop;
            self.writer.raise(Code { is_blocked, ..code }, index, &self.evidence[evidence], cx);
        }
        self.evidence.clear();
        verdict
    }

    fn search(&mut self, section: &Section, text: Text<'_>) -> bool {
        let result = if section.transforms.is_empty() && text.bytes().len() <= SHORT_TEXT {
            self.searcher.matches(&section.ops, text, None)
        } else {
            let (text, derived) = self.texts.get(text, &section.transforms);
            self.searcher.matches(&section.ops, text, Some(derived))
        };
        result.unwrap_or_else(|exhausted| {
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

pub(super) struct Evaluator<'a> {
    pub index: &'a Index,
    pub flow: &'a Flow,
    pub time: Timestamp,
    pub turn: Turn<'a>,
    pub bits: &'a mut FlowBits,
    pub scratch: &'a mut Scratch,
}

impl Evaluator<'_> {
    pub(super) fn is_enforcing(&self) -> bool {
        self.scratch.is_enforcing
    }

    /// Whether a rule is for this flow and this packet.
    #[inline]
    pub(super) fn admits(&self, rule: &Rule, input: &MatchInput<'_>) -> Admission {
        let flow = self.flow;
        let is_carried = rule.transports.is_empty() || rule.transports.contains(&flow.transport().number());
        if self.bits.is_passed
            || !is_carried
            || !rule.ends.allow(input.route)
            || !rule.conditions.iter().all(|condition| condition.holds(flow, input.packet))
        {
            return Admission::No;
        }
        match flow.label() {
            label if rule.protocols.is_empty() || rule.protocols.contains(&label) => Admission::Yes,
            Label::NONE => Admission::NotYet,
            _ => Admission::No,
        }
    }

    /// Whether the flow's own bits are as a rule wants them.
    #[inline]
    pub(super) fn remembers(&self, rule: &Rule, input: &MatchInput<'_>) -> bool {
        let at =
            BitScope { route: input.route, time: self.time, shared: &self.scratch.shared, turn: self.turn };
        rule.bits.iter().all(|bit| bit.is_shared() || self.bits.holds(bit, at))
    }

    /// Whether each of a rule's buffers is there and has what it looks for.
    pub(super) fn finds(&mut self, rule: &Rule, input: &MatchInput<'_>) -> bool {
        rule.sections.iter().all(|section| self.finds_in(section, input))
    }

    /// The same for those that it has before the payload and the body, which take work to put together.
    pub(super) fn may_find(&mut self, rule: &Rule, input: &MatchInput<'_>) -> bool {
        rule.sections
            .iter()
            .take_while(|section| !section.buffer.is_bulk())
            .all(|section| self.finds_in(section, input))
    }

    fn finds_in(&mut self, section: &Section, input: &MatchInput<'_>) -> bool {
        match section.buffer {
            Buffer::Payload => {
                !input.payload.bytes().is_empty() && self.scratch.search(section, input.payload)
            }
            Buffer::Header(header) => {
                let bytes = input.packet.and_then(|packet| packet.header(header));
                bytes.is_some_and(|bytes| {
                    self.scratch.search(section, Text::new(TextId::Header(header), bytes))
                })
            }
            Buffer::Field(wanted) => input.buffers.is_some_and(|BufferStore { text, entries, .. }| {
                entries.iter().enumerate().any(|(place, (id, range))| {
                    *id == wanted
                        && self
                            .scratch
                            .search(section, Text::new(TextId::Buffer(place), &text[range.clone()]))
                })
            }),
            Buffer::Body(_) => self.scratch.search(section, input.body),
            Buffer::Files(_) => self.finds_in_files(section, input),
        }
    }

    fn finds_in_files(&mut self, section: &Section, input: &MatchInput<'_>) -> bool {
        let body = input.body;
        let request = input.message.filter(|(_, info)| info.role == Direction::ToServer);
        let Some(files) = request.and_then(|(message, _)| message.uploads(body.whole, body.skipped == 0))
        else {
            return self.scratch.search(section, body);
        };
        files.iter().enumerate().any(|(place, file)| {
            let skipped = if file.has_start { 0 } else { body.skipped };
            let is_open = body.is_open && !file.has_end;
            self.scratch
                .search(section, Text { skipped, is_open, ..Text::new(TextId::File(place), file.bytes) })
        })
    }

    /// Carries out a match, and returns whether it is one. The bits of hosts are tested only here, after all else,
    /// because a pipeline must wait for the others before it can read them.
    pub(super) fn fire(&mut self, id: RuleId, input: &MatchInput<'_>) -> bool {
        let (rule, scratch) = (self.index.rule(id), &mut *self.scratch);
        let at = BitScope { route: input.route, time: self.time, shared: &scratch.shared, turn: self.turn };
        if !rule.bits.iter().all(|bit| !bit.is_shared() || self.bits.holds(bit, at)) {
            return false;
        }
        rule.effects.iter().for_each(|effect| self.bits.apply(effect, at));
        let gate = rule
            .threshold
            .as_ref()
            .filter(|_| rule.has_gated_action() && (scratch.is_enforcing || rule.action == Action::Pass));
        if gate.is_some() || rule.sets_host_bits() {
            let mut tables = scratch.shared.lock(self.turn);
            let is_admitted = gate.is_none_or(|threshold| {
                tables.thresholds.admit((rule, threshold), self.flow, input.route, self.time)
            });
            scratch.limits.extend((0..tables.take_lost()).map(|_| ("rules.table_full", false)));
            if !is_admitted {
                return true;
            }
        }
        self.bits.is_passed |= rule.action == Action::Pass && acts_on_flow(rule, self.flow);
        let shown = input.message.filter(|_| !rule.is_silent && scratch.writer.writes_events);
        let evidence = shown.map_or(0..0, |(message, info)| {
            let write = || {
                let start = scratch.evidence.len();
                write_evidence(message, info, &mut scratch.evidence);
                start..scratch.evidence.len()
            };
            scratch.present_evidence.get_or_insert_with(write).clone()
        });
        let code =
            Code { rule: id, direction: input.direction, is_counted: gate.is_some(), is_blocked: false };
        scratch.fired.push(Fired { code, evidence });
        true
    }

    /// Does all of that, and returns whether the rule matched.
    #[inline]
    pub(super) fn try_rule(&mut self, id: RuleId, input: &MatchInput<'_>) -> bool {
        let rule = self.index.rule(id);
        self.admits(rule, input) == Admission::Yes
            && self.remembers(rule, input)
            && self.finds(rule, input)
            && self.fire(id, input)
    }
}
