//! Events as JSON lines in Suricata's EVE format.

mod json;
mod record;
mod time;

use flowmill_core::Direction::{ToClient, ToServer};
use flowmill_core::{Context, EndReason, Fields, Flow, FlowPhase, Interest, Match, Message, Module, Verdict};
use flowmill_match::Patterns;
use flowmill_packet::Transport;

pub use json::Json;
pub use record::Recorder;

/// Writes events to the run's output (`Builder::output`), as EVE JSON lines.
///
/// There is a `flow` event for each flow, a `flow_update` event for each
/// update (`Builder::flow_updates`) on one, a `match` event for each match, and an event for each
/// message, whose type is its protocol's name. That includes the messages of your own parsers.
#[derive(Clone, Debug, Default)]
pub struct EveLog {
    types: Option<Vec<String>>,
    patterns: Option<Patterns>,
    recorder: Recorder,
}

impl EveLog {
    /// A log of all events.
    pub fn new() -> Self {
        Self::default()
    }

    /// Logs only these event types.
    #[must_use]
    pub fn only(self, types: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { types: Some(types.into_iter().map(Into::into).collect()), ..self }
    }

    /// Matches `patterns`, for the `match` events.
    #[must_use]
    pub fn matches(self, patterns: &Patterns) -> Self {
        Self { patterns: Some(patterns.clone()), ..self }
    }

    /// Whether events have the passwords that messages hold, such as that of FTP's `PASS`. The default is no.
    #[must_use]
    pub fn passwords(mut self, are_logged: bool) -> Self {
        self.recorder.shows_passwords = are_logged;
        self
    }

    #[inline]
    fn wants(&self, event_type: &str) -> bool {
        self.types.as_ref().is_none_or(|types| types.iter().any(|wanted| wanted == event_type))
    }

    fn record<'a>(&mut self, cx: &'a mut Context<'_, Self>, event_type: &'static str) -> Json<'a> {
        self.recorder.start((cx.flow, ToServer), cx.time, event_type, cx.output.buffer())
    }

    #[inline]
    fn log_flow(&mut self, cx: &mut Context<'_, Self>, event_type: &'static str) {
        if self.wants(event_type) {
            let flow = cx.flow;
            let is_dry_run = cx.is_dry_run();
            let parent = cx.parent().map(Flow::id);
            let times = [flow.first_seen(), flow.last_seen()].map(|time| self.recorder.clock.format(time));
            let mut json = self.record(cx, event_type);
            if let Some(parent) = parent {
                json.number("parent_id", parent);
            }
            flow_summary(flow, times, is_dry_run, &mut json);
            json.finish();
        }
    }
}

fn flow_summary(flow: &Flow, times: [[u8; 31]; 2], is_dry_run: bool, json: &mut Json<'_>) {
    if let Some(protocol) = flow.protocol().or(flow.has_payload().then_some("failed")) {
        json.bytes("app_proto", protocol.as_bytes());
    }
    flow.original_protocol().inspect(|protocol| json.bytes("app_proto_orig", protocol.as_bytes()));
    flow.pattern().inspect(|name| json.bytes("l7_pattern", name.as_bytes()));
    json.open_group("flow");
    json.number("pkts_toserver", flow.packets(ToServer));
    json.number("pkts_toclient", flow.packets(ToClient));
    json.number("bytes_toserver", flow.bytes(ToServer));
    json.number("bytes_toclient", flow.bytes(ToClient));
    for (name, time) in [(&b"\"start\":\""[..], &times[0]), (b"\"end\":\"", &times[1])] {
        json.raw(name);
        json.raw(time);
        json.raw(b"\",");
    }
    json.number("age", flow.last_seen().as_secs() - flow.first_seen().as_secs());
    let state = match flow.phase() {
        _ if flow.is_bypassed() => "bypassed",
        FlowPhase::New => "new",
        FlowPhase::Established => "established",
        _ => "closed",
    };
    json.word("state", state.as_bytes());
    let reason = match flow.end_reason() {
        Some(EndReason::Timeout) => "timeout",
        Some(EndReason::PortReuse) => "tcp_reuse",
        Some(EndReason::Evicted) => "forced",
        Some(_) => "shutdown",
        None => "active",
    };
    json.word("reason", reason.as_bytes());
    if flow.has_drops() {
        json.bytes("action", if is_dry_run { b"would_drop" } else { b"drop" });
    }
    json.close();
    if flow.transport() == Transport::TCP {
        let (to_server, to_client) = (flow.tcp_flags(ToServer), flow.tcp_flags(ToClient));
        json.open_group("tcp");
        json.word("tcp_flags", &json::hex(to_server | to_client));
        json.word("tcp_flags_ts", &json::hex(to_server));
        json.word("tcp_flags_tc", &json::hex(to_client));
        for (name, direction) in [("ts_partial", ToServer), ("tc_partial", ToClient)] {
            if flow.is_partial(direction) {
                json.flag(name, true);
            }
        }
    }
}

impl Module for EveLog {
    type FlowState = ();

    fn interest(&self) -> Interest {
        let of_messages = |types: &Vec<String>| {
            types.iter().any(|wanted| {
                !["flow", "flow_update", "match", "alert", "scan", "stats"].contains(&&**wanted)
            })
        };
        let interest = match self.types.as_ref().is_none_or(of_messages) {
            true => Interest::flows().all_messages(),
            false => Interest::flows().protocols(),
        };
        self.patterns.iter().fold(interest.passively(), Interest::matches_passively)
    }

    fn on_message(&mut self, cx: &mut Context<'_, Self>, message: &dyn Message) -> Verdict {
        let event_type = cx.event_type();
        if self.wants(event_type) {
            let transaction = cx.transaction().unwrap_or_default();
            let mut json = self.record(cx, event_type);
            json.number("tx_id", transaction.into());
            json.open_group(event_type);
            message.fields(&mut json);
            json.finish();
        }
        Verdict::Pass
    }

    fn on_match(&mut self, cx: &mut Context<'_, Self>, found: &Match) -> Verdict {
        if self.wants("match") {
            let mut json = self.record(cx, "match");
            json.open_group("match");
            json.number("pattern", found.pattern as u64);
            json.bytes("direction", found.direction.name().as_bytes());
            json.number("end", found.end);
            json.finish();
        }
        Verdict::Pass
    }

    fn on_flow_update(&mut self, cx: &mut Context<'_, Self>) {
        self.log_flow(cx, "flow_update");
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        self.log_flow(cx, "flow");
    }
}
