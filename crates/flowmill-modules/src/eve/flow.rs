//! What events say of a flow.

use flowmill_core::Direction::{ToClient, ToServer};
use flowmill_core::{EndReason, Fields, Flow, FlowPhase};
use flowmill_packet::{Transport, icmp_counterpart};

use super::json::{self, Json};

const TCP_FLAGS: [(u8, &[u8]); 8] = [
    (0x02, b"\"syn\":true,"),
    (0x01, b"\"fin\":true,"),
    (0x04, b"\"rst\":true,"),
    (0x08, b"\"psh\":true,"),
    (0x10, b"\"ack\":true,"),
    (0x20, b"\"urg\":true,"),
    (0x40, b"\"ecn\":true,"),
    (0x80, b"\"cwr\":true,"),
];

/// What the engine and its rules have done about a flow.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub is_dry_run: bool,
    pub is_alerted: bool,
    pub is_passed: bool,
}

/// Writes a flow's packets and bytes so far, and the time of its `start`.
#[inline]
pub fn counters(flow: &Flow, start: &[u8; 31], json: &mut Json<'_>) {
    json.number("pkts_toserver", flow.packets(ToServer));
    json.number("pkts_toclient", flow.packets(ToClient));
    json.number("bytes_toserver", flow.bytes(ToServer));
    json.number("bytes_toclient", flow.bytes(ToClient));
    json.word("start", start);
}

/// Completes the event of a flow that has lasted between these `times`.
pub(super) fn summary(flow: &Flow, times: [[u8; 31]; 2], outcome: Outcome, json: &mut Json<'_>) {
    if let Some(protocol) = flow.protocol().or(flow.has_payload().then_some("failed")) {
        json.bytes("app_proto", protocol.as_bytes());
    }
    flow.original_protocol().inspect(|protocol| json.bytes("app_proto_orig", protocol.as_bytes()));
    flow.pattern().inspect(|name| json.bytes("l7_pattern", name.as_bytes()));
    if let Some(answer) = icmp_counterpart(flow.transport(), flow.client().port() as u8)
        .filter(|_| flow.transport().is_icmp() && flow.packets(ToClient) > 0)
    {
        json.number("response_icmp_type", answer.into());
        json.number("response_icmp_code", 0);
    }
    json.open_group("flow");
    counters(flow, &times[0], json);
    json.word("end", &times[1]);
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
    json.flag("alerted", outcome.is_alerted);
    if flow.has_drops() {
        json.word("action", if outcome.is_dry_run { b"would_drop" } else { b"drop" });
    } else if outcome.is_passed {
        json.word("action", b"pass");
    }
    json.close();
    if flow.transport() == Transport::TCP {
        let (to_server, to_client) = (flow.tcp_flags(ToServer), flow.tcp_flags(ToClient));
        json.open_group("tcp");
        json.word("tcp_flags", &json::hex(to_server | to_client));
        json.word("tcp_flags_ts", &json::hex(to_server));
        json.word("tcp_flags_tc", &json::hex(to_client));
        for (bit, member) in TCP_FLAGS {
            if (to_server | to_client) & bit != 0 {
                json.raw(member);
            }
        }
        for (name, direction) in [("ts_partial", ToServer), ("tc_partial", ToClient)] {
            if flow.is_partial(direction) {
                json.flag(name, true);
            }
        }
    }
}
