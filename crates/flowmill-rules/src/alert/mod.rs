//! From matches to alerts.
//!
//! A pipeline formats each alert. If it has a threshold or a callback, which span all pipelines, it goes to the
//! output stage as a note. If its event is `waiting` for a response, a second note brings that later.

mod event;
mod packet;
mod threshold;
mod waiting;
mod writer;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use flowmill_core::{Collector, Counts, Direction, Flow, Note};
use flowmill_packet::Timestamp;
use foldhash::HashSet;

use crate::compile::{Index, RuleId};
use crate::detect::Shared;
use crate::rule::{Route, Rule, Threshold};
pub(crate) use event::{Details, Outcome, write_context, write_evidence, write_memory};
pub(crate) use threshold::Thresholds;
pub(crate) use waiting::Transaction;
pub(crate) use writer::{AlertWriter, Events};

/// A rule that has matched, and has got past its threshold.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Alert<'a> {
    /// The rule.
    pub rule: &'a Rule,
    /// The flow, as it was after the packet.
    pub flow: &'a Flow,
    /// Which way the matching bytes went.
    pub direction: Direction,
    /// The time of the packet that completed the match.
    pub time: Timestamp,
    /// Whether the rule has dropped that packet.
    pub is_blocked: bool,
    /// Whether it would have, but for a dry run.
    pub would_block: bool,
}

pub(crate) type Callback = Arc<dyn Fn(&Alert<'_>) + Send + Sync>;

/// A match, as its note tells it.
#[derive(Clone, Copy)]
pub(crate) struct Code {
    pub rule: RuleId,
    pub direction: Direction,
    /// Whether it has been through its threshold.
    pub is_counted: bool,
    pub is_blocked: bool,
}

impl From<Code> for u64 {
    fn from(code: Code) -> Self {
        u64::from(code.rule) << 3
            | (code.direction as u64) << 2
            | u64::from(code.is_counted) << 1
            | u64::from(code.is_blocked)
    }
}

impl From<u64> for Code {
    fn from(bits: u64) -> Self {
        let direction = Direction::BOTH[(bits >> 2 & 1) as usize];
        Self { rule: bits as RuleId >> 3, direction, is_counted: bits & 2 != 0, is_blocked: bits & 1 != 0 }
    }
}

impl Code {
    fn alert<'a>(self, rule: &'a Rule, flow: &'a Flow, time: Timestamp, is_dry_run: bool) -> Alert<'a> {
        let is_blocked = self.is_blocked && !is_dry_run;
        let would_block = self.is_blocked && is_dry_run;
        Alert { rule, flow, direction: self.direction, time, is_blocked, would_block }
    }

    /// The threshold that the match has yet to get past.
    fn threshold(self, rule: &Rule) -> Option<&Threshold> {
        rule.threshold.as_ref().filter(|_| !self.is_counted)
    }
}

/// What the note of a match refers to.
struct Subject {
    index: Arc<Index>,
    /// It is set if the match gets past its threshold, for the event of its flow.
    is_admitted: Option<Arc<AtomicBool>>,
}

/// What pairs the note of a match with the later note of its event. It is the upper half of their codes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Ticket(NonZeroU32);

impl Default for Ticket {
    fn default() -> Self {
        Self(NonZeroU32::MIN)
    }
}

impl Ticket {
    /// Returns this ticket, and leaves the next in its place.
    fn take(&mut self) -> Self {
        std::mem::replace(self, self.0.checked_add(1).map(Self).unwrap_or_default())
    }

    fn of(code: u64) -> Option<Self> {
        NonZeroU32::new((code >> 32) as u32).map(Self)
    }

    /// The code of the event's note, which has no subject.
    fn for_event(self) -> u64 {
        u64::from(self.0.get()) << 32
    }

    fn for_match(self, code: Code) -> u64 {
        self.for_event() | u64::from(code)
    }
}

/// The output stage's part.
pub(crate) struct Reporter {
    is_dry_run: bool,
    callback: Option<Callback>,
    thresholds: Thresholds,
    /// The matches that have got past their thresholds and whose events are still to come, with their flows' serials.
    admitted: HashSet<(u64, Ticket)>,
    alerts: u64,
    shared: Arc<Shared>,
}

impl Reporter {
    pub(crate) fn new(is_dry_run: bool, callback: Option<Callback>, shared: Arc<Shared>) -> Self {
        Self {
            is_dry_run,
            callback,
            thresholds: Thresholds::default(),
            admitted: HashSet::default(),
            alerts: 0,
            shared,
        }
    }
}

impl Collector for Reporter {
    fn take(&mut self, Note { flow, time, code, subject, .. }: &Note, _: &mut Vec<u8>) -> bool {
        let ticket = Ticket::of(*code).map(|ticket| (flow.serial, ticket));
        let Some(Subject { index, is_admitted }) =
            subject.as_ref().and_then(|subject| subject.downcast_ref())
        else {
            return ticket.is_some_and(|ticket| self.admitted.remove(&ticket));
        };
        let code = Code::from(*code);
        let rule = index.rule(code.rule);
        if let Some(threshold) = code.threshold(rule)
            && !self.thresholds.admit((rule, threshold), flow, &Route::of(flow, code.direction), *time)
        {
            return false;
        }
        if let Some(flag) = is_admitted {
            flag.store(true, Relaxed);
        }
        self.admitted.extend(ticket);
        self.alerts += 1;
        if let Some(callback) = &self.callback {
            callback(&code.alert(rule, flow, *time, self.is_dry_run));
        }
        true
    }

    fn count(&self, counters: &mut Counts) {
        counters.note("rules.table_full", self.thresholds.lost());
    }

    fn alerts(&self) -> u64 {
        self.alerts
    }

    fn finish(&mut self) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        self.shared.save_datasets()
    }
}
