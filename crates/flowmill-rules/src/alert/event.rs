//! An alert as an event.

use flowmill_core::internal::{Label, MessageInfo};
use flowmill_core::{Direction, Fields, File, Flow, Message, Value};
use flowmill_modules::{Json, flow_counters, flow_protocols};
use flowmill_packet::Transport;

use super::{Alert, Transaction};
use crate::compile::Index;
use crate::detect::Variable;
use crate::memory::Name;
use crate::rule::Rule;

/// What all matches of a step have done to its packet.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Alert,
    Pass,
    /// It says whether the source and the destination are told.
    Drop([bool; 2]),
}

/// What an alert shows besides its rule and its flow. The texts are members in JSON.
#[derive(Clone, Copy)]
pub(crate) struct Details<'a> {
    pub outcome: Outcome,
    /// The tunnel that the alert is about, in place of its flow.
    pub tunnel: Option<&'a Flow>,
    /// The direction of the flow that has opened in another protocol, and that protocol.
    pub mismatch: Option<(Direction, Label)>,
    /// Whether the flow has had payload in which no protocol was found.
    pub is_unidentified: bool,
    pub evidence: &'a [u8],
    /// The transaction whose later messages are to replace the evidence.
    pub awaited: Option<Transaction>,
    pub context: &'a [u8],
    pub memory: &'a [u8],
}

/// Appends what an alert shows of the message and the file that it is about, which is what their events would show.
pub(crate) fn write_evidence(
    message: &dyn Message,
    file: Option<&File>,
    info: &MessageInfo,
    out: &mut Vec<u8>,
) {
    Json::members(out, |json| {
        json.number("tx_id", info.transaction.into());
        if let Some(file) = file {
            json.open_list("files");
            json.open_group("file");
            file.fields(json);
            json.close();
            json.close();
        }
        json.open_group(info.event.name().unwrap_or_default());
        message.fields(json);
    });
}

/// Appends the `texts` that a rule has captured for its alert, and the `objects` that it has found in datasets.
pub(crate) fn write_context(texts: &[Variable], objects: &[Variable], out: &mut Vec<u8>) {
    if texts.is_empty() && objects.is_empty() {
        return;
    }
    Json::members(out, |json| {
        json.open_group("context");
        texts.iter().for_each(|(name, text)| json.named_bytes(name.as_bytes(), text));
        objects.iter().for_each(|(name, object)| json.named_json(name.as_bytes(), object));
    });
}

/// Appends what rules remember of a flow: the `values` of its bits and integers, and its and its packet's `variables`.
pub(crate) fn write_memory(
    index: &Index,
    values: &[(Name, u32)],
    variables: [&[Variable]; 2],
    out: &mut Vec<u8>,
) {
    let mut named: Vec<(bool, &str, u32)> = values
        .iter()
        .filter_map(|(name, value)| {
            index.names.get(name).map(|(text, is_integer)| (*is_integer, &**text, *value))
        })
        .collect();
    if named.is_empty() && variables.iter().all(|variables| variables.is_empty()) {
        return;
    }
    named.sort_unstable();
    let (bits, integers) = named.split_at(named.partition_point(|entry| !entry.0));
    Json::members(out, |json| {
        json.open_group("metadata");
        if !bits.is_empty() {
            json.open_list("flowbits");
            bits.iter().for_each(|(_, name, _)| json.bytes("name", name.as_bytes()));
            json.close();
        }
        if !integers.is_empty() {
            json.open_group("flowints");
            integers
                .iter()
                .for_each(|(_, name, value)| json.named_json(name.as_bytes(), value.to_string().as_bytes()));
            json.close();
        }
        for (list, variables) in
            ["flowvars", "pktvars"].into_iter().zip(variables).filter(|pair| !pair.1.is_empty())
        {
            json.open_list(list);
            for (name, text) in variables {
                json.open_group("variable");
                json.named_bytes(name.as_bytes(), text);
                json.close();
            }
            json.close();
        }
    });
}

/// Goes on with the event of an alert whose flow began at `start`, up to its evidence.
pub(super) fn write(alert: &Alert<'_>, details: Details<'_>, start: &[u8; 31], json: &mut Json<'_>) {
    let rule = alert.rule;
    let flow = alert.flow;
    json.raw(details.memory);
    json.open_group("alert");
    json.bytes("action", if alert.is_blocked { b"blocked" } else { b"allowed" });
    if alert.would_block {
        json.value("would_block", Value::Flag(true));
    }
    json.raw(rule.about.json.get_or_init(|| describe(rule)));
    if let Some(is_source_target) = rule.about.is_source_target {
        let attack = if is_source_target { alert.direction.reverse() } else { alert.direction };
        for (name, end) in [("source", flow.sender(attack)), ("target", flow.sender(attack.reverse()))] {
            json.open_group(name);
            json.address("ip", end.ip());
            if flow.transport().has_ports() {
                json.number("port", end.port().into());
            }
            json.close();
        }
    }
    json.raw(details.context);
    json.close();
    write_verdict(details.outcome, flow.transport(), json);
    flow_protocols(flow, details.mismatch, json);
    if details.is_unidentified {
        json.bytes("app_proto", b"failed");
    }
    json.bytes("direction", alert.direction.name().as_bytes());
    json.open_group("flow");
    flow_counters(flow, start, json);
    for (address, port, end) in
        [("src_ip", "src_port", flow.client()), ("dest_ip", "dest_port", flow.server())]
    {
        json.address(address, end.ip());
        if flow.transport().has_ports() {
            json.number(port, end.port().into());
        }
    }
    json.close();
}

/// The members that all alerts of a rule share.
#[cold]
fn describe(rule: &Rule) -> Box<[u8]> {
    let mut members: Vec<u8> = Vec::new();
    Json::members(&mut members, |json| {
        write_rule(rule, json);
        write_metadata(rule, json);
    });
    members.into()
}

/// Writes what tells a rule from others.
pub(super) fn write_rule(rule: &Rule, json: &mut Json<'_>) {
    json.number("gid", rule.gid().into());
    json.number("signature_id", rule.sid().into());
    json.number("rev", rule.rev().into());
    json.bytes("signature", rule.message().as_bytes());
    json.bytes("category", rule.category().as_bytes());
    json.number("severity", rule.severity().into());
}

pub(super) fn write_verdict(outcome: Outcome, transport: Transport, json: &mut Json<'_>) {
    // Suricata names the source as the client, whichever end has sent the packet.
    let (action, target): (&str, Option<&str>) = match outcome {
        Outcome::Alert => ("alert", None),
        Outcome::Pass => ("pass", None),
        Outcome::Drop([false, false]) => ("drop", None),
        Outcome::Drop([true, false]) => ("drop", Some("to_client")),
        Outcome::Drop([false, true]) => ("drop", Some("to_server")),
        Outcome::Drop([true, true]) => ("drop", Some("both")),
    };
    json.open_group("verdict");
    json.bytes("action", action.as_bytes());
    if let Some(target) = target {
        json.bytes("reject-target", target.as_bytes());
        json.open_list("reject");
        json.bytes("kind", if transport == Transport::TCP { b"tcp-reset" } else { b"icmp-prohib" });
        json.close();
    }
    json.close();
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
