//! From matches to alerts.
//!
//! A pipeline formats each alert. If it has a threshold or a callback, which span all pipelines, it goes to the
//! output stage as a note.

mod event;
mod threshold;

use std::sync::Arc;

use flowmill_core::{Collector, Context, Counts, Direction, Flow, Module, Note};
use flowmill_modules::Recorder;
use flowmill_packet::Timestamp;

use crate::compile::{Index, RuleId};
use crate::rule::{Route, Rule, Threshold};
pub(crate) use event::write_evidence;
pub(crate) use threshold::Thresholds;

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
        Self { rule: (bits >> 3) as RuleId, direction, is_counted: bits & 2 != 0, is_blocked: bits & 1 != 0 }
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

/// A pipeline's part.
#[derive(Default)]
pub(crate) struct AlertWriter {
    pub writes_events: bool,
    has_callback: bool,
    recorder: Recorder,
}

impl AlertWriter {
    pub(crate) fn new(writes_events: bool, has_callback: bool) -> Self {
        Self { writes_events, has_callback, recorder: Recorder::default() }
    }

    /// Raises the alert for a match, with the `evidence` of its message.
    pub(crate) fn raise(
        &mut self,
        code: Code,
        index: &Arc<Index>,
        evidence: &[u8],
        cx: &mut Context<'_, impl Module>,
    ) {
        let alert = code.alert(index.rule(code.rule), cx.flow, cx.time, cx.is_dry_run());
        let mut format = |out: &mut Vec<u8>| {
            if self.writes_events {
                event::write(
                    &alert,
                    evidence,
                    self.recorder.start((alert.flow, alert.direction), alert.time, "alert", out),
                );
            }
        };
        if self.has_callback || code.threshold(alert.rule).is_some() {
            cx.note(code.into(), Some(index.clone()), format);
        } else {
            format(cx.output.buffer());
            cx.effects.alerts += 1;
        }
    }
}

/// The output stage's part.
pub(crate) struct Reporter {
    is_dry_run: bool,
    callback: Option<Callback>,
    thresholds: Thresholds,
    alerts: u64,
}

impl Reporter {
    pub(crate) fn new(is_dry_run: bool, callback: Option<Callback>) -> Self {
        Self { is_dry_run, callback, thresholds: Thresholds::default(), alerts: 0 }
    }
}

impl Collector for Reporter {
    fn take(&mut self, Note { flow, time, code, subject, .. }: &Note, _: &mut Vec<u8>) -> bool {
        let code = Code::from(*code);
        let Some(index) = subject.as_ref().and_then(|subject| subject.downcast_ref::<Index>()) else {
            return false;
        };
        let rule = index.rule(code.rule);
        if let Some(threshold) = code.threshold(rule)
            && !self.thresholds.admit((rule, threshold), flow, &Route::of(flow, code.direction), *time)
        {
            return false;
        }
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
}
