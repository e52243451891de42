//! From matches to alerts, in the output stage.

use std::sync::Arc;

use flowmill_engine::staged::{Collector, Note};
use flowmill_engine::{Direction, Fields, Flow, Report, Value};
use flowmill_modules::{Json, Recorder};
use flowmill_packet::Timestamp;

use super::threshold::Thresholds;
use crate::buffer::{Buffer, Packed};
use crate::groups::{Index, RuleId};
use crate::rule::{Route, Rule};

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

pub(super) struct Reporter {
    is_dry_run: bool,
    writes_events: bool,
    callback: Option<Callback>,
    thresholds: Thresholds,
    recorder: Recorder,
    alerts: u64,
}

impl Reporter {
    pub(super) fn new(is_dry_run: bool, writes_events: bool, callback: Option<Callback>) -> Self {
        Self {
            is_dry_run,
            writes_events,
            callback,
            thresholds: Thresholds::default(),
            recorder: Recorder::default(),
            alerts: 0,
        }
    }
}

impl Collector for Reporter {
    fn take(&mut self, note: &Note, detail: &[u8], out: &mut Vec<u8>) {
        let Code { rule: id, direction, is_counted, is_blocked } = note.code.into();
        let Some(index) = note.subject.as_ref().and_then(|subject| subject.downcast_ref::<Index>()) else {
            return;
        };
        let (rule, flow, time) = (index.rule(id), &note.flow, note.time);
        let threshold = rule.threshold.as_ref().filter(|_| !is_counted);
        if threshold.is_some_and(|threshold| {
            !self.thresholds.admit((rule, threshold), flow, &Route::of(flow, direction), time)
        }) {
            return;
        }
        self.alerts += 1;
        let (is_blocked, would_block) = (is_blocked && !self.is_dry_run, is_blocked && self.is_dry_run);
        let alert = Alert { rule, flow, direction, time, is_blocked, would_block };
        self.callback.iter().for_each(|callback| callback(&alert));
        if self.writes_events {
            write(&alert, Packed(detail), self.recorder.start((flow, direction), time, "alert", out));
        }
    }

    fn report(&self, report: &mut Report) {
        report.alerts += self.alerts;
        report.counters.note("rules.table_full", self.thresholds.lost());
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
