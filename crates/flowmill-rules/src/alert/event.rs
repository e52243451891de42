//! An alert as an event.

use flowmill_core::internal::MessageInfo;
use flowmill_core::{Fields, Message, Value};
use flowmill_modules::Json;

use super::Alert;
use crate::rule::Rule;

/// Appends what an alert shows of the message that it is about, which is what that message's event would show.
pub(crate) fn write_evidence(message: &dyn Message, info: &MessageInfo, out: &mut Vec<u8>) {
    Json::members(out, |json| {
        json.number("tx_id", info.transaction.into());
        json.open_group(info.event.name().unwrap_or_default());
        message.fields(json);
    });
}

/// Completes an alert's event, with the `evidence` of its message.
pub(super) fn write(alert: &Alert<'_>, evidence: &[u8], mut json: Json<'_>) {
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
    json.raw(evidence);
    if let Some(protocol) = flow.protocol() {
        json.bytes("app_proto", protocol.as_bytes());
    }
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
