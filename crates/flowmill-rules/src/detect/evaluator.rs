//! Trying one rule in full, and carrying out its match.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use flowmill_core::internal::{BufferStore, Label, MessageInfo, Mismatches, Turn};
use flowmill_core::{Direction, File, Flow, Message};
use flowmill_packet::Timestamp;
use memchr::memmem;

use super::bits::{BitScope, FlowBits};
use super::findings::{Finding, Variable, assign};
use super::shared::Full;
use super::step::{Fired, Scratch, acts_on_flow};
use super::texts::{Text, TextId};
use crate::alert::{Code, Transaction, write_context};
use crate::buffer::{Buffer, BufferId};
use crate::compile::{Index, RuleId};
use crate::condition::{Circumstances, Occurrence, is_established};
use crate::feeds::{Lookup, Operation};
use crate::memory::Bit;
use crate::packet_headers::PacketHeaders;
use crate::program::CaptureKind;
use crate::rule::{Absence, Action, Route, Rule, Section};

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
    /// Whether the message has said that it has no body.
    pub lacks_body: bool,
    /// The file whose content that is.
    pub file: Option<&'a File>,
}

impl<'a> MatchInput<'a> {
    /// An input with nothing in it.
    #[inline]
    pub(super) fn new(direction: Direction, route: &'a Route) -> Self {
        let empty = Text::default();
        Self {
            direction,
            route,
            packet: None,
            payload: empty,
            message: None,
            buffers: None,
            body: empty,
            lacks_body: false,
            file: None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Admission {
    Yes,
    No,
    /// The rule is for a protocol, and the flow's is not known.
    NotYet,
}

pub(super) struct Evaluator<'a> {
    pub index: &'a Index,
    pub flow: &'a Flow,
    pub time: Timestamp,
    pub turn: Turn<'a>,
    pub mismatches: &'a Mismatches,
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
        let protocol = match flow.label() {
            label if rule.protocols.is_empty() || rule.protocols.contains(&label) => Admission::Yes,
            Label::NONE => Admission::NotYet,
            _ => return Admission::No,
        };
        let is_admitted = !self.bits.is_passed
            && (rule.transports.is_empty() || rule.transports.contains(&flow.transport().number()))
            && (!rule.needs_established || is_established(flow))
            && rule.ends.allow(input.route)
            && (rule.conditions.is_empty() || self.meets_conditions(rule, input));
        if is_admitted { protocol } else { Admission::No }
    }

    fn meets_conditions(&self, rule: &Rule, input: &MatchInput<'_>) -> bool {
        let circumstances = Circumstances {
            flow: self.flow,
            direction: input.direction,
            addresses: &input.route.addresses,
            packet: input.packet,
            mismatches: self.mismatches,
            is_unidentified: self.bits.is_unidentified,
        };
        rule.conditions.iter().all(|condition| condition.holds(&circumstances))
    }

    #[inline]
    fn scope<'b>(&'b self, input: &MatchInput<'b>) -> BitScope<'b> {
        let transaction = input.message.map(|(_, info)| info.transaction);
        BitScope {
            route: input.route,
            time: self.time,
            transaction,
            shared: &self.scratch.shared,
            turn: self.turn,
        }
    }

    /// Whether the flow's own bits and variables are as a rule wants them.
    #[inline]
    pub(super) fn remembers(&self, rule: &Rule, input: &MatchInput<'_>) -> bool {
        rule.bits.iter().all(|bit| match bit {
            Bit::Variable { is_of_flow, name, content } => {
                let variables = &self.scratch.variables;
                let all =
                    if *is_of_flow { variables.of_flow(self.flow.serial) } else { &variables.of_packet };
                all.iter().any(|(own, text)| own == name && memmem::find(text, content).is_some())
            }
            bit => bit.is_shared() || self.bits.holds(bit, self.scope(input)),
        })
    }

    /// Whether each of a rule's buffers is there and has what it looks for.
    pub(super) fn finds(&mut self, rule: &Rule, input: &MatchInput<'_>) -> bool {
        self.scratch.searcher.findings.clear();
        rule.sections.iter().all(|section| self.finds_in(section, input))
    }

    /// The same for those that it has before the payload and the body, which take work to put together.
    pub(super) fn may_find(&mut self, rule: &Rule, input: &MatchInput<'_>) -> bool {
        self.scratch.searcher.findings.clear();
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
            Buffer::Address(end) => {
                let address = if end == 0 { input.direction } else { input.direction.reverse() };
                match self.flow.sender(address).ip() {
                    IpAddr::V4(ip) => {
                        self.scratch.search(section, Text::new(TextId::Address(end), &ip.octets()))
                    }
                    IpAddr::V6(ip) => {
                        self.scratch.search(section, Text::new(TextId::Address(end), &ip.octets()))
                    }
                }
            }
            Buffer::Field(wanted) | Buffer::FileField(wanted) => self.finds_in_field(section, wanted, input),
            Buffer::Body(_) | Buffer::Files(_) if input.lacks_body => section.absence != Absence::Fails,
            Buffer::Body(_) | Buffer::Files(_) if section.absence == Absence::Needed => false,
            Buffer::Body(_) => self.scratch.search(section, input.body),
            Buffer::Files(_) => self.finds_in_files(section, input),
        }
    }

    #[inline]
    fn finds_in_field(&mut self, section: &Section, wanted: BufferId, input: &MatchInput<'_>) -> bool {
        let Some(buffers) = input.buffers else { return false };
        let is_little_endian =
            section.needs_byte_order && input.message.is_some_and(|(message, _)| message.is_little_endian());
        let entries = buffers.entries.iter().enumerate().filter(|entry| entry.1.0 == wanted);
        let texts = entries.map(|(place, (_, range))| Text {
            is_little_endian,
            ..Text::new(TextId::Buffer(place), &buffers.text[range.clone()])
        });
        if section.occurrence != Occurrence::Any {
            return section.occurrence.passes(texts, |text| self.scratch.search(section, text));
        }
        let mut is_present = false;
        let mut is_found = false;
        for text in texts {
            is_present = true;
            is_found |= section.absence != Absence::Needed && self.scratch.search(section, text);
            if is_found && !section.takes_every_text() {
                break;
            }
        }
        is_found
            || section.absence != Absence::Fails
                && !is_present
                && !buffers.is_apart
                && !buffers.text.is_empty()
    }

    fn finds_in_files(&mut self, section: &Section, input: &MatchInput<'_>) -> bool {
        let body = input.body;
        let request =
            input.message.filter(|(_, info)| info.role == Direction::ToServer && input.file.is_none());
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

    /// Carries out a match, and returns whether it is one. What pipelines share is tested only here, after all else,
    /// because a pipeline must wait for the others before it can read that.
    pub(super) fn fire(&mut self, id: RuleId, input: &MatchInput<'_>) -> bool {
        let rule = self.index.rule(id);
        let holds = |bit: &Bit| match bit {
            Bit::OfTransaction(..) => input.message.is_some(),
            bit => !bit.is_shared() || self.bits.holds(bit, self.scope(input)),
        };
        if !rule.bits.iter().all(holds)
            || !self.scratch.searcher.findings.is_empty() && !self.look_up_keys(rule)
        {
            return false;
        }
        let transaction = input.message.map(|(_, info)| info.transaction);
        if rule.once().is_some_and(|once| !self.bits.is_first(once, input.direction, transaction)) {
            return false;
        }
        if rule.extras.as_ref().is_some_and(|extras| extras.stops_logging) {
            self.scratch.requests.unlogged.extend(transaction);
        }
        let at = BitScope {
            route: input.route,
            time: self.time,
            transaction,
            shared: &self.scratch.shared,
            turn: self.turn,
        };
        for effect in &rule.effects {
            self.scratch.requests.has_new_memory |= self.bits.apply(effect, at);
        }
        if let Some(scope) = rule.filestore() {
            self.scratch.wanted_files.add(scope, self.flow.serial, input);
        }
        let context = self.keep_findings();
        let mut fired = Fired {
            code: Code { rule: id, direction: input.direction, is_counted: false, is_blocked: false },
            action: rule.action,
            rejects: rule.rejects,
            is_silent: rule.is_silent_on(input.route),
            evidence: 0..0,
            awaited: None,
            tunnel: None,
            context,
        };
        if !self.apply_rates(rule, input.route, &mut fired) {
            // No step's end follows for this match, so what it has captured for the packet goes now.
            if self.scratch.fired.is_empty() {
                self.scratch.variables.of_packet.clear();
                self.scratch.evidence.clear();
                self.scratch.present_evidence = None;
            }
            return true;
        }
        self.bits.is_passed |= fired.action == Action::Pass && acts_on_flow(rule, self.flow);
        if let Some((message, info)) = input.message.filter(|_| !fired.is_silent) {
            fired.evidence = self.scratch.evidence_of(message, input.file, info);
            if input.file.is_none() && self.scratch.awaits_responses() {
                fired.awaited = Some(Transaction::of(info));
            }
        }
        self.scratch.fired.push(fired);
        true
    }

    /// Counts a match where its action depends on that, and returns whether it has got past its threshold.
    fn apply_rates(&mut self, rule: &Rule, route: &Route, fired: &mut Fired) -> bool {
        let scratch = &mut *self.scratch;
        let acts = scratch.is_enforcing || rule.action == Action::Pass;
        let gate = rule.threshold.as_ref().filter(|_| rule.has_gated_action() && acts);
        if gate.is_none() && rule.rate_filter().is_none() && !rule.sets_host_bits() {
            return true;
        }
        let mut tables = scratch.shared.lock(self.turn);
        if let Some(filter) = rule.rate_filter()
            && tables.thresholds.is_too_fast((rule, filter), self.flow, route, self.time)
        {
            fired.is_silent |= filter.action == Action::Pass;
            fired.action = filter.action;
            fired.rejects = filter.rejects;
        }
        fired.code.is_counted = gate.is_some();
        let is_admitted = gate
            .is_none_or(|threshold| tables.thresholds.admit((rule, threshold), self.flow, route, self.time));
        scratch.limits.extend((0..tables.take_lost()).map(|_| ("rules.table_full", false)));
        is_admitted
    }

    /// Carries out a rule's lookups in datasets that rules change, and returns whether each holds for one of its keys.
    /// Those that only test go first, so that nothing is changed unless they hold.
    #[cold]
    fn look_up_keys(&mut self, rule: &Rule) -> bool {
        let Scratch { shared, searcher, limits, is_enforcing, .. } = &mut *self.scratch;
        let mut lookups: Vec<&Lookup> = rule.sections.iter().flat_map(Section::changing_lookups).collect();
        lookups.sort_by_key(|lookup| matches!(lookup.operation, Operation::Set(_)));
        lookups.into_iter().all(|lookup| {
            let mut tables = shared.lock(self.turn);
            let mut results: Vec<bool> = Vec::new();
            for finding in &searcher.findings {
                if let Finding::Key(own, key) = finding
                    && std::ptr::eq(Arc::as_ptr(own), lookup)
                {
                    results.push(tables.look_up(lookup, key).unwrap_or_else(|Full| {
                        limits.push((
                            "rules.dataset_full",
                            *is_enforcing && rule.sections.iter().any(|section| section.decides),
                        ));
                        false
                    }));
                }
            }
            // There is no key where the buffer is absent, and the rule allows that.
            results.is_empty() || results.contains(&true)
        })
    }

    /// Keeps the variables that a match has captured, and returns where the context of its alert is.
    #[inline]
    fn keep_findings(&mut self) -> Range<usize> {
        let Scratch { searcher, variables, limits, evidence, requests, .. } = &mut *self.scratch;
        if searcher.findings.is_empty() {
            return 0..0;
        }
        let mut texts: Vec<Variable> = Vec::new();
        let mut objects: Vec<Variable> = Vec::new();
        for finding in searcher.findings.drain(..) {
            match finding {
                Finding::Captured(CaptureKind::Flow, variable) => {
                    requests.has_new_memory = true;
                    if !variables.assign_to_flow(self.flow.serial, variable) {
                        limits.push(("rules.variables_full", false));
                    }
                }
                Finding::Captured(CaptureKind::Packet, variable) => {
                    assign(&mut variables.of_packet, variable)
                }
                Finding::Captured(CaptureKind::Alert, variable) => assign(&mut texts, variable),
                Finding::Context(variable) => assign(&mut objects, variable),
                Finding::Stored(bytes) => requests.stored.push(bytes),
                Finding::Key(..) => {}
            }
        }
        let start = evidence.len();
        write_context(&texts, &objects, evidence);
        start..evidence.len()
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
