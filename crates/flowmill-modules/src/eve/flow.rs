//! What events say of a flow.

use flowmill_core::Direction::{self, ToClient, ToServer};
use flowmill_core::internal::{FlowProgress, Label};
use flowmill_core::{EndReason, Fields, Flow, FlowPhase};
use flowmill_packet::tcp_flags::{ACK, FIN, SYN};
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
    pub progress: FlowProgress,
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

/// Writes the protocols that a flow has had, and that of a direction with a `mismatch`.
#[inline]
pub fn protocols(flow: &Flow, mismatch: Option<(Direction, Label)>, json: &mut Json<'_>) {
    if let Some(protocol) = flow.protocol() {
        json.bytes("app_proto", protocol.as_bytes());
    }
    if let Some(protocol) = flow.original_protocol() {
        json.bytes("app_proto_orig", protocol.as_bytes());
    }
    if let Some((direction, label)) = mismatch {
        json.bytes(["app_proto_ts", "app_proto_tc"][direction], label.name().unwrap_or_default().as_bytes());
    }
}

/// The state of a connection by the names of RFC 9293, 3.3.2, as Suricata applies them: where the client closes first they
/// are those of its side, and otherwise those that it passes through as the second to close.
fn tcp_state(flow: &Flow, progress: &FlowProgress) -> &'static str {
    let flags = [ToServer, ToClient].map(|direction| flow.tcp_flags(direction));
    let is_acknowledged =
        [ToServer, ToClient].map(|direction| progress.is_fin_acknowledged[flow.side(direction) as usize]);
    match (flags.map(|flags| flags & FIN != 0), is_acknowledged) {
        _ if progress.is_reset => "closed",
        (_, [true, true]) => "closed",
        ([true, true], [true, false]) => "time_wait",
        ([true, true], [false, true]) => "last_ack",
        ([true, true], _) => "closing",
        ([true, false], [true, _]) => "fin_wait2",
        ([true, false], _) => "fin_wait1",
        ([false, true], _) => "close_wait",
        _ if flow.is_midstream() || flow.has_payload() || flags[0] & ACK != 0 => "established",
        _ if flags[1] & SYN != 0 => "syn_recv",
        _ => "syn_sent",
    }
}

/// Completes the event of a flow that has lasted between these `times`.
pub(super) fn summary(flow: &Flow, times: [[u8; 31]; 2], outcome: Outcome, json: &mut Json<'_>) {
    if flow.protocol().is_none() && flow.has_payload() {
        json.word("app_proto", b"failed");
    }
    if let Some(name) = flow.pattern() {
        json.bytes("l7_pattern", name.as_bytes());
    }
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
    if outcome.progress.transactions > 0 {
        json.number("tx_cnt", outcome.progress.transactions.into());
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
        json.word("state", tcp_state(flow, &outcome.progress).as_bytes());
        for (gap, partial, direction) in
            [("ts_gap", "ts_partial", ToServer), ("tc_gap", "tc_partial", ToClient)]
        {
            if outcome.progress.has_gap[flow.side(direction) as usize] {
                json.flag(gap, true);
            }
            if flow.is_partial(direction) {
                json.flag(partial, true);
            }
        }
    }
}
