//! Events as JSON lines in Suricata's EVE format.

mod collector;
mod flow;
mod json;
mod record;
mod time;
mod tunnels;

use std::sync::Arc;

use flowmill_core::Direction::{self, ToServer};
use flowmill_core::internal::{Alerted, PROTOCOL_MISMATCH};
use flowmill_core::{
    Context, Fields, FileHash, FilePiece, Flow, Interest, Match, Message, Module, Packet, Setup, Verdict,
};
use flowmill_match::Patterns;

use collector::{EventIfAlerted, LogCollector};
use flow::Outcome;
pub use flow::{counters as flow_counters, protocols as flow_protocols};
pub use json::Json;
pub use record::{Origin, Recorder};
use tunnels::{TunnelLog, TunnelShares};

/// Writes events to the run's output (`Builder::output`), as EVE JSON lines.
///
/// There is a `flow` event for each flow and each tunnel of IP in IP, a `flow_update` event for each
/// update (`Builder::flow_updates`) on one, a `match` event for each match, an `anomaly` event for
/// each fault that a parser finds, a `fileinfo` event for each file, and an event for each
/// message, whose type is its protocol's name. That includes the messages of your own parsers.
#[derive(Clone, Debug, Default)]
pub struct EveLog {
    types: Option<Vec<String>>,
    patterns: Option<Patterns>,
    hashes: Vec<FileHash>,
    recorder: Recorder,
    tunnels: TunnelShares,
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

    /// Puts this digest in the `fileinfo` events. They also have any that another module has asked for.
    #[must_use]
    pub fn file_hash(mut self, kind: FileHash) -> Self {
        self.hashes.push(kind);
        self
    }

    #[inline]
    fn wants(&self, event_type: &str) -> bool {
        self.types.as_ref().is_none_or(|types| types.iter().any(|wanted| wanted == event_type))
    }

    fn record<'a>(
        &mut self,
        cx: &'a mut Context<'_, Self>,
        event_type: &'static str,
        direction: Direction,
    ) -> Json<'a> {
        let origin = Origin::of(cx);
        let mut json =
            self.recorder.start((cx.flow, direction), (cx.time, origin), event_type, cx.output.buffer());
        if let Some(findings) = cx.effects.findings_of(cx.flow) {
            json.raw(&findings.memory);
        }
        json
    }

    #[inline]
    fn log_flow(&mut self, cx: &mut Context<'_, Self>, event_type: &'static str) {
        if !self.wants(event_type) {
            return;
        }
        match cx.effects.findings_of(cx.flow).map(|findings| findings.alerted.clone()).unwrap_or_default() {
            alerted @ Alerted::IfAdmitted(_) => {
                let [without, with] = [false, true].map(|is_alerted| {
                    let start = cx.output.buffer().len();
                    self.write_flow(cx, event_type, is_alerted);
                    cx.output.buffer().split_off(start)
                });
                cx.note(0, Some(Arc::new(EventIfAlerted { alerted, text: with })), |out| out.extend(without));
            }
            alerted => self.write_flow(cx, event_type, alerted.get()),
        }
    }

    fn write_flow(&mut self, cx: &mut Context<'_, Self>, event_type: &'static str, is_alerted: bool) {
        let flow = cx.flow;
        let outcome = Outcome {
            is_dry_run: cx.is_dry_run(),
            is_alerted,
            is_passed: cx.effects.findings_of(flow).is_some_and(|findings| findings.is_passed),
            progress: cx.effects.progress,
        };
        let parent = cx.parent().map(Flow::id);
        let mismatch = cx.effects.mismatch_of(flow);
        let times = [flow.first_seen(), flow.last_seen()].map(|time| self.recorder.time(time));
        let mut json = self.record(cx, event_type, ToServer);
        if let Some(parent) = parent {
            json.number("parent_id", parent);
        }
        flow::protocols(flow, mismatch, &mut json);
        flow::summary(flow, times, outcome, &mut json);
        json.finish();
    }
}

impl Module for EveLog {
    type FlowState = ();

    fn interest(&self) -> Interest {
        let interest = match &self.types {
            None => Interest::flows().all_messages(),
            Some(types) => {
                types.iter().map(String::as_str).fold(Interest::flows().protocols(), Interest::messages_of)
            }
        };
        let interest = match self.wants("fileinfo") {
            true => self.hashes.iter().copied().fold(interest.files(), Interest::file_hash),
            false => interest,
        };
        let mut interest = if self.wants("anomaly") { interest.anomalies() } else { interest };
        interest.tunnelled_packets = self.wants("flow");
        self.patterns.iter().fold(interest.passively(), Interest::matches_passively)
    }

    fn prepare(&mut self, setup: &mut Setup<'_>) {
        if self.wants("flow") || self.wants("flow_update") {
            setup.collect(|| LogCollector { tunnels: TunnelLog::new() });
        }
    }

    fn on_flow_start(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        Origin::note_start(cx);
        Verdict::Pass
    }

    fn on_packet(&mut self, cx: &mut Context<'_, Self>, packet: &Packet<'_>) -> Verdict {
        self.tunnels.count(packet, cx);
        Verdict::Pass
    }

    fn on_anomaly(&mut self, cx: &mut Context<'_, Self>, name: &'static str) -> Verdict {
        let own = cx.flow.protocol().unwrap_or_default();
        let (protocol, event, layer) = match name.split_once('.') {
            _ if name == PROTOCOL_MISMATCH => {
                (own, "APPLAYER_MISMATCH_PROTOCOL_BOTH_DIRECTIONS", "proto_detect")
            }
            Some((protocol, event)) => (protocol, event, "proto_parser"),
            None => (own, name, "proto_parser"),
        };
        let direction = cx.direction().unwrap_or(ToServer);
        let mut json = self.record(cx, "anomaly", direction);
        json.open_group("anomaly");
        json.bytes("app_proto", protocol.as_bytes());
        json.bytes("type", b"applayer");
        json.bytes("event", event.as_bytes());
        json.bytes("layer", layer.as_bytes());
        json.finish();
        Verdict::Pass
    }

    fn on_message(&mut self, cx: &mut Context<'_, Self>, message: &dyn Message) -> Verdict {
        let event_type = cx.event_type();
        let transaction = cx.transaction().unwrap_or_default();
        let findings = cx.effects.findings_of(cx.flow);
        if self.wants(event_type)
            && !findings.is_some_and(|findings| findings.unlogged.contains(&transaction))
        {
            // A message that names its own role, as one of DNS does, is an event of its own sender.
            let direction = message.role().and(cx.direction()).unwrap_or(ToServer);
            let mut json = self.record(cx, event_type, direction);
            json.number("tx_id", transaction.into());
            json.open_group(event_type);
            message.fields(&mut json);
            json.finish();
        }
        Verdict::Pass
    }

    fn on_file(&mut self, cx: &mut Context<'_, Self>, piece: &FilePiece<'_>) -> Verdict {
        if piece.is_last {
            let carrier = cx.event_type();
            let protocol = cx.flow.protocol().unwrap_or_default();
            let transaction = cx.transaction().unwrap_or_default();
            let mut json = self.record(cx, "fileinfo", piece.file.direction());
            json.bytes("app_proto", protocol.as_bytes());
            json.open_group("fileinfo");
            piece.file.fields(&mut json);
            json.number("tx_id", transaction.into());
            json.close();
            json.open_group(carrier);
            piece.message.fields(&mut json);
            json.finish();
        }
        Verdict::Pass
    }

    fn on_match(&mut self, cx: &mut Context<'_, Self>, found: &Match) -> Verdict {
        if self.wants("match") {
            let mut json = self.record(cx, "match", ToServer);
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
        self.tunnels.end_flow(cx);
    }
}
