//! Trying rules on a message, on one direction's head of it, or on an anomaly that its parser has found.

use flowmill_core::internal::MessageInfo;
use flowmill_core::{Direction, Message, Packet};
use flowmill_match::Literals;

use super::body::Wait;
use super::evaluator::{Admission, MatchInput};
use super::state::{Half, Inspection, Workspace};
use super::texts::{Text, TextId};
use crate::buffer::Buffer;
use crate::compile::Occasion;
use crate::packet_headers::PacketHeaders;
use crate::rule::{Route, Scope};

impl Inspection<'_> {
    /// Tries the candidates on a message's buffers, or leaves them waiting for its body.
    pub(super) fn message(&mut self, message: &dyn Message, info: &MessageInfo, packet: Option<Packet<'_>>) {
        let index = self.evaluator.index;
        let flow = self.evaluator.flow;
        let Some(protocol) = index.protocol(flow) else { return };
        let route = Route::of(flow, info.direction);
        for &(_, bit) in &index.anomaly_bits {
            self.evaluator.bits.adopt_anomaly(bit, info.direction, info.transaction);
        }
        if !info.is_update {
            self.halves[info.direction].body.clear(&mut self.work.windows);
        }
        self.evaluator.scratch.begin_input();
        if !flow.is_tcp() && packet.is_some() {
            self.show_in_payload_alerts(message, info);
        }
        self.work.buffers.load(message, None, info.role, &protocol.wanted[info.role]);
        if info.is_update {
            self.work.candidates.clear();
        } else {
            self.gather_in_buffers(info, &route);
        }
        if !index.for_updates[info.role].is_empty() {
            self.work.candidates.rules.extend(&index.for_updates[info.role]);
            self.work.candidates.sort();
        }
        let Workspace { candidates, windows, buffers, joined_stream, .. } = &mut *self.work;
        let Half { stream, body } = &mut self.halves[info.direction];
        let packet = packet.filter(|packet| packet.direction() == info.direction);
        let headers = packet.map(|packet| PacketHeaders::of(&packet, flow));
        let input = MatchInput {
            packet: headers.as_ref(),
            message: Some((message, info)),
            buffers: Some(buffers),
            ..MatchInput::new(info.direction, &route)
        };
        joined_stream.clear();
        for &id in &candidates.rules {
            let rule = index.rule(id);
            if matches!(rule.scope, Scope::Message | Scope::Update)
                && !rule.reads(|buffer| buffer == Buffer::Payload)
            {
                self.evaluator.try_rule(id, &input);
            } else if !info.has_body && rule.allows_absent_body() {
                let payload = stream.latest_turn(windows, self.captures, joined_stream);
                self.evaluator.try_rule(id, &MatchInput { payload, lacks_body: true, ..input });
            } else if !rule.is_tried_on_files(protocol.has_bodies)
                && self.evaluator.admits(rule, &input) != Admission::No
                && self.evaluator.may_find(rule, &input)
            {
                let has_matched = !rule.reads(Buffer::is_body) && {
                    let payload = stream.latest_turn(windows, self.captures, joined_stream);
                    self.evaluator.try_rule(id, &MatchInput { payload, ..input })
                };
                if info.has_body && rule.scope == Scope::Body && !has_matched {
                    body.wait(id, Wait::ToEnd);
                }
            }
        }
        windows.blocks.recount(0, body.memory());
    }

    /// Makes a datagram's message the evidence of the rules for its protocol that have matched its payload.
    /// A segment of TCP gives none, because its match may lie in another message than the one that it completes.
    fn show_in_payload_alerts(&mut self, message: &dyn Message, info: &MessageInfo) {
        let index = self.evaluator.index;
        let scratch = &mut *self.evaluator.scratch;
        for place in 0..scratch.fired.len() {
            let fired = &scratch.fired[place];
            if !fired.is_silent
                && fired.evidence.is_empty()
                && fired.code.direction == info.direction
                && !index.rule(fired.code.rule).protocols.is_empty()
            {
                scratch.fired[place].evidence = scratch.evidence_of(message, None, info);
            }
        }
    }

    /// Tries the rules that are about an anomaly alone, and notes it for those that also have a search.
    pub(super) fn anomaly(&mut self, name: &str, direction: Direction, transaction: Option<u32>) {
        let index = self.evaluator.index;
        if let Some(&(_, bit)) = index.anomaly_bits.iter().find(|anomaly| anomaly.0 == name) {
            self.evaluator.bits.note_anomaly(bit, direction, transaction);
        }
        let route = Route::of(self.evaluator.flow, direction);
        for &(_, id) in index.anomalies.iter().filter(|anomaly| anomaly.0 == name) {
            if index.rule(id).directions[direction] {
                self.evaluator.try_rule(id, &MatchInput::new(direction, &route));
            }
        }
    }

    /// Finds the candidates for the buffers that have been loaded.
    pub(super) fn gather_in_buffers(&mut self, info: &MessageInfo, route: &Route) {
        let index = self.evaluator.index;
        let Workspace { candidates, buffers, scan_scratch, .. } = &mut *self.work;
        candidates.clear();
        candidates.rules.extend(&index.for_any_message[info.role]);
        for (place, (id, range)) in buffers.entries.iter().enumerate() {
            for (transforms, group) in index.views(*id, info.role) {
                let group = index.group(*group);
                let text = if transforms.is_empty() {
                    (&buffers.text[range.start..], range.len())
                } else {
                    let text = Text::new(TextId::Buffer(place), &buffers.text[range.clone()]);
                    let padded = self.evaluator.scratch.texts.padded(&text, transforms);
                    (padded, padded.len() - Literals::PADDING)
                };
                candidates.gather_in_buffer((index, group), route, text, scan_scratch);
                let unpatterned = group.unpatterned(Occasion::Bytes);
                unpatterned.free.append_to(&mut candidates.rules, route);
                unpatterned.gated.append_to(&mut candidates.rules, route);
            }
        }
        candidates.sort();
    }
}
