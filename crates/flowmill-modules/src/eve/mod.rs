//! Events as JSON lines in Suricata's EVE format.

mod json;
mod time;

use std::net::IpAddr;

use flowmill_engine::Direction::{ToClient, ToServer};
use flowmill_engine::{
    Context, EndReason, Fields, Flow, FlowPhase, Interest, Match, Message, Module, Verdict,
};
use flowmill_match::Patterns;
use flowmill_packet::{Transport, icmp_counterpart};

use crate::CommunityId;
use json::Json;
use time::Clock;

/// Writes events to [the run's output](flowmill_engine::Builder::output), as EVE JSON lines.
///
/// There is a `flow` event for each flow, a `match` event for each match, and an event for each
/// message, whose type is its protocol's name. That includes the messages of your own parsers.
#[derive(Clone, Debug, Default)]
pub struct EveLog {
    types: Option<Vec<String>>,
    patterns: Option<Patterns>,
    clock: Clock,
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

    #[inline]
    fn wants(&self, event_type: &str) -> bool {
        self.types.as_ref().is_none_or(|types| types.iter().any(|wanted| wanted == event_type))
    }

    /// Starts a record with the fields that all have.
    fn record<'a>(&mut self, cx: &'a mut Context<'_, Self>, event_type: &'static str) -> Json<'a> {
        let (flow, out) = (cx.flow, cx.output.buffer());
        let (transport, client, server) = (flow.transport(), flow.client(), flow.server());
        out.extend_from_slice(b"{\"timestamp\":\"");
        let mut json = Json::inside_object(out);
        json.raw(&self.clock.format(cx.time));
        json.raw(b"\",\"flow_id\":");
        json.raw_number(flow.id());
        json.raw(b",\"event_type\":\"");
        json.raw(event_type.as_bytes());
        json.raw(b"\",\"src_ip\":\"");
        address(&mut json, client.ip());
        if transport.has_ports() {
            json.raw(b"\",\"src_port\":");
            json.raw_number(client.port().into());
            json.raw(b",\"dest_ip\":\"");
            address(&mut json, server.ip());
            json.raw(b"\",\"dest_port\":");
            json.raw_number(server.port().into());
            json.raw(b",\"proto\":\"");
        } else {
            json.raw(b"\",\"dest_ip\":\"");
            address(&mut json, server.ip());
            json.raw(b"\",\"proto\":\"");
        }
        match transport.name() {
            Some(name) => json.raw(name.as_bytes()),
            None => json.raw_number(transport.number().into()),
        }
        json.raw(b"\",\"community_id\":\"");
        json.raw(CommunityId::of(flow).as_bytes());
        json.raw(b"\",");
        if transport.is_icmp() {
            // A type that has an answer keeps that in place of its code, which is then 0.
            let has_answer = icmp_counterpart(transport, client.port() as u8).is_some();
            json.number("icmp_type", client.port().into());
            json.number("icmp_code", if has_answer { 0 } else { server.port().into() });
        }
        json
    }
}

#[inline]
fn address(json: &mut Json<'_>, address: IpAddr) {
    match address {
        IpAddr::V4(address) => {
            let mut text = [0; 16];
            let len = address.octets().iter().fold(0, |len, &octet| {
                // Leading zeros are shifted out, which takes no branch.
                let digits = 1 + usize::from(octet >= 10) + usize::from(octet >= 100);
                let padded =
                    u32::from_le_bytes([b'0' + octet / 100, b'0' + octet / 10 % 10, b'0' + octet % 10, b'.']);
                text[len..len + 4].copy_from_slice(&(padded >> (8 * (3 - digits))).to_le_bytes());
                len + digits + 1
            });
            json.raw_start(&text, len - 1);
        }
        IpAddr::V6(address) => json.raw_display(address),
    }
}

fn flow_summary(flow: &Flow, times: [[u8; 31]; 2], json: &mut Json<'_>) {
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
        _ => "shutdown",
    };
    json.word("reason", reason.as_bytes());
    if flow.is_dropped() {
        json.bytes("action", b"drop");
    }
    json.close();
    if flow.transport() == Transport::TCP {
        let (to_server, to_client) = (flow.tcp_flags(ToServer), flow.tcp_flags(ToClient));
        json.open_group("tcp");
        json.word("tcp_flags", &json::hex(to_server | to_client));
        json.word("tcp_flags_ts", &json::hex(to_server));
        json.word("tcp_flags_tc", &json::hex(to_client));
    }
}

impl Module for EveLog {
    type FlowState = ();

    fn interest(&self) -> Interest {
        let of_messages =
            |types: &Vec<String>| types.iter().any(|wanted| wanted != "flow" && wanted != "match");
        let interest = match self.types.as_ref().is_none_or(of_messages) {
            true => Interest::flows().all_messages(),
            false => Interest::flows().protocols(),
        };
        self.patterns.iter().fold(interest, Interest::matches_passively)
    }

    fn on_message(&mut self, cx: &mut Context<'_, Self>, message: &dyn Message) -> Verdict {
        let event_type = cx.event_type();
        if self.wants(event_type) {
            let mut json = self.record(cx, event_type);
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

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        if self.wants("flow") {
            let flow = cx.flow;
            let times = [flow.first_seen(), flow.last_seen()].map(|time| self.clock.format(time));
            let mut json = self.record(cx, "flow");
            flow_summary(flow, times, &mut json);
            json.finish();
        }
    }
}
