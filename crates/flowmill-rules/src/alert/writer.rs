//! A pipeline's part in alerts and in the other events of rules.

use std::sync::Arc;

use flowmill_core::{Context, Fields, Module, Packet};
use flowmill_modules::{Json, Origin, Recorder};

use super::event::{self, Details, Outcome};
use super::waiting::{WaitingEvent, WaitingEvents};
use super::{Code, Subject, Ticket, packet};
use crate::compile::Index;
use crate::rule::Rule;

/// Which events are written, and whether they have the bytes of packets.
#[derive(Clone, Copy)]
pub(crate) struct Events {
    pub alerts: bool,
    pub drops: bool,
    pub packets: bool,
    pub has_payloads: bool,
    pub has_frames: bool,
}

impl Default for Events {
    fn default() -> Self {
        Self { alerts: true, drops: true, packets: true, has_payloads: false, has_frames: false }
    }
}

#[derive(Default)]
pub(crate) struct AlertWriter {
    pub events: Events,
    has_callback: bool,
    recorder: Recorder,
    pub waiting: WaitingEvents,
    next_ticket: Ticket,
}

impl AlertWriter {
    /// Up to `waiting_bytes` of its events may wait for the rest of their transactions.
    pub(crate) fn new(events: Events, has_callback: bool, waiting_bytes: usize) -> Self {
        Self { events, has_callback, waiting: WaitingEvents::new(waiting_bytes), ..Self::default() }
    }

    /// Raises the alert for a match.
    pub(crate) fn raise(
        &mut self,
        code: Code,
        index: &Arc<Index>,
        details: Details<'_>,
        cx: &mut Context<'_, impl Module>,
    ) {
        let flow = details.tunnel.unwrap_or(cx.flow);
        let alert = code.alert(index.rule(code.rule), flow, cx.time, cx.is_dry_run());
        let findings = cx.effects.findings.entry(cx.flow.serial).or_default();
        let has_threshold = code.threshold(alert.rule).is_some();
        let alerted =
            if details.tunnel.is_some() { findings.of_tunnel(flow.key) } else { &mut findings.alerted };
        let is_admitted = alerted.note_match(has_threshold);
        if cx.effects.keeps_signatures
            && let Err(place) = findings.signatures.binary_search(&alert.rule.sid())
        {
            findings.signatures.insert(place, alert.rule.sid());
        }
        let carried = cx.flow.id();
        let origin = Origin::of(cx);
        let packet = cx.packet();
        let mut format = |out: &mut Vec<u8>| {
            if !self.events.alerts {
                return;
            }
            let start = self.recorder.time(alert.flow.first_seen());
            let mut json =
                self.recorder.start((alert.flow, alert.direction), (alert.time, origin), "alert", out);
            event::write(&alert, details, &start, &mut json);
            if let Some(packet) = &packet {
                match details.tunnel {
                    Some(_) => json.number("carried_flow_id", carried),
                    None => packet::write_tunnel(packet, &mut json),
                }
                if self.events.has_payloads {
                    packet::write_payload(packet, &mut json);
                }
                if self.events.has_frames {
                    packet::write_frame(packet, &mut json);
                }
            }
            json.raw(details.evidence);
            json.finish();
        };
        let waiting = details.awaited.map(|transaction| {
            let mut text: Vec<u8> = Vec::new();
            format(&mut text);
            let ticket = has_threshold.then(|| self.next_ticket.take());
            WaitingEvent::new(transaction, text, details.evidence.len(), ticket)
        });
        let mut write_now = |out: &mut Vec<u8>| {
            if waiting.is_none() {
                format(out);
            }
        };
        if self.has_callback || has_threshold {
            let ticket = waiting.as_ref().and_then(|event| event.ticket);
            let note = ticket.map_or(code.into(), |ticket| ticket.for_match(code));
            cx.note_about(
                flow,
                note,
                Some(Arc::new(Subject { index: index.clone(), is_admitted })),
                write_now,
            );
        } else {
            write_now(cx.output.buffer());
            cx.effects.alerts += 1;
        }
        if let Some(event) = waiting {
            self.waiting.add(event, cx);
        }
    }

    fn start<'a>(
        &mut self,
        packet: &Packet<'_>,
        event_type: &'static str,
        cx: &'a mut Context<'_, impl Module>,
    ) -> Json<'a> {
        self.recorder.start(
            (cx.flow, packet.direction()),
            (cx.time, Origin::of(cx)),
            event_type,
            cx.output.buffer(),
        )
    }

    /// Logs that `rule` has dropped the step's packet.
    pub(crate) fn log_drop(&mut self, rule: &Rule, outcome: Outcome, cx: &mut Context<'_, impl Module>) {
        if let Some(packet) = cx.packet().filter(|_| self.events.drops) {
            let transport = cx.flow.transport();
            let mut json = self.start(&packet, "drop", cx);
            json.bytes("direction", packet.direction().name().as_bytes());
            packet::write_drop(&packet, &mut json);
            event::write_verdict(outcome, transport, &mut json);
            json.open_group("alert");
            json.bytes("action", b"blocked");
            event::write_rule(rule, &mut json);
            json.finish();
        }
    }

    /// Logs a packet that a rule has tagged.
    pub(crate) fn log_packet(&mut self, packet: &Packet<'_>, cx: &mut Context<'_, impl Module>) {
        let has_frame = self.events.has_frames;
        let mut json = self.start(packet, "packet", cx);
        if has_frame {
            packet::write_frame(packet, &mut json);
        }
        json.finish();
    }
}
