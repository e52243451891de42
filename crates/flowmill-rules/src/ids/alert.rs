//! From matches to alerts.
//!
//! A pipeline formats each alert. If it has a threshold or a callback, which span all pipelines, it goes to the
//! output stage as a note.

use std::sync::Arc;

use flowmill_core::staged::{Collector, Note};
use flowmill_core::{Context, Counts, Direction, Fields, Flow, Module, Value};
use flowmill_modules::{Json, Recorder};
use flowmill_packet::Timestamp;

use super::threshold::Thresholds;
use crate::buffer::{Buffer, Packed};
use crate::groups::{Index, RuleId};
use crate::rule::{Route, Rule, Threshold};

/// The buffers that an alert on a message shows, each with its object and its name in the event.
pub(crate) const LOGGED: &[(Buffer, &str, &str)] = &[
    (Buffer::Host, "http", "hostname"),
    (Buffer::RawUri, "http", "url"),
    (Buffer::Method, "http", "http_method"),
    (Buffer::UserAgent, "http", "http_user_agent"),
    (Buffer::Status, "http", "status"),
    (Buffer::Query, "dns", "rrname"),
    (Buffer::Sni, "tls", "sni"),
    (Buffer::Subject, "tls", "subject"),
    (Buffer::QuicSni, "quic", "sni"),
];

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

pub(super) type Callback = Arc<dyn Fn(&Alert<'_>) + Send + Sync>;

/// A match, as its note tells it.
#[derive(Clone, Copy)]
pub(super) struct Code {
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
pub(super) struct AlertWriter {
    writes_events: bool,
    has_callback: bool,
    recorder: Recorder,
}

impl AlertWriter {
    pub(super) fn new(writes_events: bool, has_callback: bool) -> Self {
        Self { writes_events, has_callback, recorder: Recorder::default() }
    }

    /// Raises the alert for a match, which shows these `buffers` of its message.
    pub(super) fn raise(
        &mut self,
        code: Code,
        index: &Arc<Index>,
        buffers: Packed<'_>,
        cx: &mut Context<'_, impl Module>,
    ) {
        let alert = code.alert(index.rule(code.rule), cx.flow, cx.time, cx.is_dry_run());
        let mut format = |out: &mut Vec<u8>| {
            if self.writes_events {
                write(
                    &alert,
                    buffers,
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
pub(super) struct Reporter {
    is_dry_run: bool,
    callback: Option<Callback>,
    thresholds: Thresholds,
    alerts: u64,
}

impl Reporter {
    pub(super) fn new(is_dry_run: bool, callback: Option<Callback>) -> Self {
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

fn write(alert: &Alert<'_>, buffers: Packed<'_>, mut json: Json<'_>) {
    let (rule, flow) = (alert.rule, alert.flow);
    json.open_group("alert");
    json.bytes("action", if alert.is_blocked { b"blocked" } else { b"allowed" });
    if alert.would_block {
        json.value("would_block", Value::Flag(true));
    }
    json.number("gid", rule.gid().into());
    json.number("signature_id", rule.sid().into());
    json.number("rev", rule.rev().into());
    json.bytes("signature", rule.message().as_bytes());
    json.bytes("category", rule.category().as_bytes());
    json.number("severity", rule.severity().into());
    if let Some(is_source_target) = rule.about.is_source_target {
        let attack = if is_source_target { alert.direction.reverse() } else { alert.direction };
        for (name, end) in [("source", flow.sender(attack)), ("target", flow.sender(attack.reverse()))] {
            json.open_group(name);
            json.bytes("ip", end.ip().to_string().as_bytes());
            if flow.transport().has_ports() {
                json.number("port", end.port().into());
            }
            json.close();
        }
    }
    write_metadata(rule, &mut json);
    json.close();
    write_buffers(buffers, &mut json);
    flow.protocol().inspect(|protocol| json.bytes("app_proto", protocol.as_bytes()));
    json.bytes("direction", alert.direction.name().as_bytes());
    json.finish();
}

fn write_metadata(rule: &Rule, json: &mut Json<'_>) {
    let mut entries: Vec<(&str, &str)> = rule.metadata().collect();
    if entries.is_empty() {
        return;
    }
    entries.sort_by_key(|entry| entry.0);
    json.open_group("metadata");
    for values in entries.chunk_by(|a, b| a.0 == b.0) {
        json.open_named_list(values[0].0.as_bytes());
        values.iter().for_each(|(_, value)| json.bytes("value", value.as_bytes()));
        json.close();
    }
    json.close();
}

fn write_buffers(buffers: Packed<'_>, json: &mut Json<'_>) {
    let logged =
        buffers.filter_map(|(buffer, text)| Some((LOGGED.iter().find(|logged| logged.0 == buffer)?, text)));
    let Some((&(first, object, _), _)) = logged.clone().next() else { return };
    json.open_group(object);
    if first == Buffer::Query {
        json.open_list("queries");
    }
    for (&(buffer, _, name), text) in logged {
        match buffer {
            Buffer::Status => json.number(name, String::from_utf8_lossy(text).parse().unwrap_or(0)),
            Buffer::Query => {
                json.open_group("query");
                json.bytes(name, text);
                json.close();
            }
            Buffer::RawUri => json.url(name, text),
            _ => json.bytes(name, text),
        }
    }
    if first == Buffer::Query {
        json.close();
    }
    json.close();
}
