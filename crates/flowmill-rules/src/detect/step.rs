//! What the matches of a step leave, and how that becomes alerts and a verdict at its end.

use std::ops::Range;
use std::sync::Arc;

use flowmill_core::internal::MessageInfo;
use flowmill_core::{Context, File, Flow, Message, Verdict};
use flowmill_packet::Transport;
use foldhash::HashMap;

use super::Ids;
use super::elephants::Elephants;
use super::file::WantedFiles;
use super::findings::Variables;
use super::requests::Requests;
use super::search::{SHORT_TEXT, Searcher};
use super::shared::Shared;
use super::tags::Allowance;
use super::texts::{Text, TextCache};
use crate::alert::{AlertWriter, Code, Details, Outcome, Transaction, write_evidence, write_memory};
use crate::compile::Index;
use crate::regex::Exhausted;
use crate::rule::{Action, Route, Rule, Scope, Section};

/// So many of a step's latest matches can still be shown a later part of their transaction from that same step.
const RECENT_MATCHES: usize = 256;

pub(super) struct Fired {
    pub code: Code,
    /// The rule's own, unless its rate has changed them.
    pub action: Action,
    pub rejects: [bool; 2],
    pub is_silent: bool,
    /// Where the evidence of its message is, and the context that its search has found.
    pub evidence: Range<usize>,
    pub context: Range<usize>,
    /// The transaction of its message, until that is whole.
    pub awaited: Option<Transaction>,
    /// The tunnel around the flow, if the match is on that.
    pub tunnel: Option<Box<Flow>>,
}

/// What an evaluator needs from step to step.
#[derive(Default)]
pub(super) struct Scratch {
    pub is_enforcing: bool,
    pub shared: Arc<Shared>,
    pub writer: AlertWriter,
    pub searcher: Searcher,
    pub texts: TextCache,
    pub variables: Variables,
    pub wanted_files: WantedFiles,
    pub elephants: Elephants,
    pub requests: Requests,
    /// By the flows' serials.
    pub tagged_flows: HashMap<u64, Allowance>,
    /// The matches of the present step, and the JSON that their alerts will show.
    pub fired: Vec<Fired>,
    pub evidence: Vec<u8>,
    /// Where that of the present message is, once a rule has matched it.
    pub present_evidence: Option<Range<usize>>,
    /// The limits that the step has reached, each with whether a drop hung on it.
    pub limits: Vec<(&'static str, bool)>,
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

    /// Where the evidence of the present message is. It is written when it is first needed, unless alerts have no events.
    pub(super) fn evidence_of(
        &mut self,
        message: &dyn Message,
        file: Option<&File>,
        info: &MessageInfo,
    ) -> Range<usize> {
        let write = || {
            let start = self.evidence.len();
            if self.writer.events.alerts {
                write_evidence(message, file, info, &mut self.evidence);
            }
            start..self.evidence.len()
        };
        self.present_evidence.get_or_insert_with(write).clone()
    }

    /// Whether an alert on the start of a transaction waits for the rest. Where rules drop, it is written with its verdict.
    pub(super) fn awaits_responses(&self) -> bool {
        self.writer.events.alerts && !self.is_enforcing
    }

    /// Shows the present message in the alerts on earlier parts of its transaction. They wait no longer if it `is_whole`.
    #[inline]
    pub(super) fn update_alerts(
        &mut self,
        message: &dyn Message,
        info: &MessageInfo,
        is_whole: bool,
        cx: &mut Context<'_, Ids>,
    ) {
        let transaction = Transaction::of(info);
        // A segment that fills a hole can bring a million messages in one step, so not all of its matches are looked at.
        for place in self.fired.len().saturating_sub(RECENT_MATCHES)..self.fired.len() {
            if self.fired[place].awaited == Some(transaction) {
                self.fired[place].evidence = self.evidence_of(message, None, info);
                self.fired[place].awaited = (!is_whole).then_some(transaction);
            }
        }
        if self.writer.waiting.awaits(cx.flow.serial, transaction) {
            let mut evidence: Vec<u8> = Vec::new();
            write_evidence(message, None, info, &mut evidence);
            self.writer.waiting.update(transaction, &evidence, is_whole, cx);
        }
    }

    /// Ends a step: a `pass` outweighs all else in it.
    #[inline]
    pub(super) fn conclude(&mut self, index: &Arc<Index>, cx: &mut Context<'_, Ids>) -> Verdict {
        if index.has_host_tags || !self.tagged_flows.is_empty() {
            self.log_if_tagged(index, cx);
        }
        if self.fired.is_empty() && self.limits.is_empty() {
            return Verdict::Pass;
        }
        self.report(index, cx)
    }

    /// Forgets a flow that has ended.
    #[inline]
    pub(super) fn end_flow(&mut self, flow: &Flow) {
        self.variables.end_flow(flow.serial);
        self.wanted_files.end_flow(flow.serial);
        self.elephants.end_flow(flow.serial);
        if !self.tagged_flows.is_empty() {
            self.tagged_flows.remove(&flow.serial);
        }
    }

    #[inline(never)]
    fn report(&mut self, index: &Arc<Index>, cx: &mut Context<'_, Ids>) -> Verdict {
        for (name, matters) in self.limits.drain(..) {
            cx.count_limit(name, matters);
        }
        let mut fired = std::mem::take(&mut self.fired);
        let is_passed = fired.iter().any(|fired| fired.action == Action::Pass);
        fired.retain(|fired| !is_passed || fired.action == Action::Pass);
        let verdict = self.decide(&fired, index, cx);
        let outcome = match verdict {
            Verdict::DropPacket | Verdict::DropFlow if !cx.is_dry_run() => {
                Outcome::Drop([0, 1].map(|end| fired.iter().any(|fired| fired.rejects[end])))
            }
            _ if is_passed => Outcome::Pass,
            _ => Outcome::Alert,
        };
        if is_passed && cx.state.common.bits.is_passed {
            cx.effects.findings.entry(cx.flow.serial).or_default().is_passed = true;
        }
        for Fired { code, tunnel, .. } in &fired {
            for tag in index.rule(code.rule).tags() {
                self.tag(tag, &Route::of(tunnel.as_deref().unwrap_or(cx.flow), code.direction), cx);
            }
        }
        self.raise(&fired, outcome, index, cx);
        fired.clear();
        self.fired = fired;
        self.evidence.clear();
        self.variables.of_packet.clear();
        verdict
    }

    /// The verdict of these matches. It tells the ends that they reject.
    fn decide(&self, fired: &[Fired], index: &Index, cx: &mut Context<'_, Ids>) -> Verdict {
        let drops = || fired.iter().filter(|fired| fired.action == Action::Drop && self.is_enforcing);
        for Fired { code, rejects, .. } in drops() {
            for (sender, is_told) in [code.direction, code.direction.reverse()].into_iter().zip(rejects) {
                if *is_told {
                    cx.reject(sender);
                }
            }
        }
        let bypasses =
            |fired: &Fired| index.rule(fired.code.rule).extras.as_ref().is_some_and(|extras| extras.bypasses);
        // A reset ends the connection for whoever gets it.
        let ends_flow = |fired: &Fired| {
            acts_on_flow(index.rule(fired.code.rule), cx.flow)
                || cx.flow.is_tcp() && fired.rejects != [false; 2]
        };
        match drops().map(ends_flow).max() {
            Some(false) => Verdict::DropPacket,
            Some(true) => Verdict::DropFlow,
            None if fired.iter().any(bypasses) => Verdict::Bypass,
            None => Verdict::Pass,
        }
    }

    /// Raises the alerts of these matches, and logs the packet's drop.
    fn raise(&mut self, fired: &[Fired], outcome: Outcome, index: &Arc<Index>, cx: &mut Context<'_, Ids>) {
        // Each datagram is judged as it comes, whereas a stream may need more bytes.
        let is_judged = cx.state.common.bits.is_unidentified || cx.flow.transport() == Transport::UDP;
        let is_unidentified = is_judged && cx.flow.has_payload() && cx.flow.protocol().is_none();
        let memory_start = self.evidence.len();
        if self.writer.events.alerts && fired.iter().any(|fired| !fired.is_silent) {
            let variables = [self.variables.of_flow(cx.flow.serial), &self.variables.of_packet];
            write_memory(index, &cx.state.common.bits.values, variables, &mut self.evidence);
        }
        for Fired { code, action, evidence, context, awaited, tunnel, .. } in
            fired.iter().filter(|fired| !fired.is_silent)
        {
            let details = Details {
                outcome,
                tunnel: tunnel.as_deref(),
                mismatch: cx.effects.mismatch_of(cx.flow).filter(|_| tunnel.is_none()),
                is_unidentified: is_unidentified && tunnel.is_none(),
                evidence: &self.evidence[evidence.clone()],
                awaited: *awaited,
                context: &self.evidence[context.clone()],
                memory: &self.evidence[memory_start..],
            };
            let is_blocked = self.is_enforcing && *action == Action::Drop;
            self.writer.raise(Code { is_blocked, ..*code }, index, details, cx);
        }
        if let Outcome::Drop(_) = outcome
            && let Some(Fired { code, .. }) = fired.iter().find(|fired| fired.action == Action::Drop)
        {
            self.writer.log_drop(index.rule(code.rule), outcome, cx);
        }
    }

    pub(super) fn search(&mut self, section: &Section, text: Text<'_>) -> bool {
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
pub(super) fn acts_on_flow(rule: &Rule, flow: &Flow) -> bool {
    match rule.scope {
        Scope::Packet => !rule.protocols.is_empty() || rule.once().is_some(),
        Scope::Stream => !rule.protocols.is_empty() || flow.transport() == Transport::TCP,
        _ => true,
    }
}
