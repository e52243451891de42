//! Trying rules on a packet whose payload, if it has any, is no piece of a stream.

use flowmill_core::internal::Label;
use flowmill_core::{Direction, Packet, SegmentKind};
use flowmill_packet::Transport;
use flowmill_packet::tcp_flags::ACK;

use super::evaluator::MatchInput;
use super::scan::Tail;
use super::state::Inspection;
use super::texts::{Text, TextId};
use crate::compile::Occasion;
use crate::packet_headers::PacketHeaders;
use crate::rule::{Route, Scope};

impl Inspection<'_> {
    #[inline]
    pub(super) fn packet(&mut self, packet: &Packet<'_>) {
        let index = self.evaluator.index;
        let flow = self.evaluator.flow;
        let direction = packet.direction();
        let is_tcp = flow.transport() == Transport::TCP;
        let mut payload = packet.payload();
        if !payload.is_empty()
            && self.marks.is_encrypted[direction]
            && self.segment_kind(payload) != SegmentKind::Clear
        {
            payload = &[];
        }
        let occasion = match packet.payload() {
            [] if is_tcp && packet.transport_header()[13] == ACK => Occasion::BareAck,
            [] => Occasion::EmptyPacket,
            _ => Occasion::Bytes,
        };
        self.work.step.has_tried_packet = true;
        if payload.is_empty()
            && !index.has_unpatterned(flow, direction, occasion)
            && self.due_flow_rules(packet) == [false; 2]
        {
            return;
        }
        let route = Route::of(flow, direction);
        let groups = index.payload_groups((flow, direction), (&route, &mut self.marks.ports), false);
        self.work.candidates.clear();
        if !payload.is_empty() {
            let work = &mut *self.work;
            work.payload_scanner.scan(
                (index, groups),
                (&Tail::default(), payload),
                self.prefiltered,
                &mut work.scan_scratch,
            );
            work.candidates.gather((index, groups), &route, &work.payload_scanner.piece(false), 0);
        }
        self.add_flow_rules(packet, &route);
        self.work
            .candidates
            .add_unpatterned((index, groups), &route, occasion, || self.evaluator.bits.summary());
        if !self.work.candidates.rules.is_empty() {
            self.try_packet(packet, payload, direction, &route);
        }
    }

    fn try_packet(&mut self, packet: &Packet<'_>, payload: &[u8], direction: Direction, route: &Route) {
        let headers = PacketHeaders::of(packet, self.evaluator.flow);
        let payload = Text::new(TextId::Payload, payload);
        let input = MatchInput { packet: Some(&headers), payload, ..MatchInput::new(direction, route) };
        // The stream's rules see a segment's bytes once, when their turn comes.
        let is_for_streams = headers.transport != Transport::TCP && !payload.whole.is_empty();
        self.work.candidates.sort();
        self.evaluator.scratch.begin_input();
        for &id in &self.work.candidates.rules {
            if is_for_streams || self.evaluator.index.rule(id).scope != Scope::Stream {
                self.evaluator.try_rule(id, &input);
            }
        }
    }

    /// For each list of the rules that are tried once for each direction of a flow, whether this is its packet.
    #[inline]
    fn due_flow_rules(&self, packet: &Packet<'_>) -> [bool; 2] {
        let flow = self.evaluator.flow;
        [
            flow.packets(packet.direction()) == packet.fragments(),
            flow.label() != Label::NONE
                && !self.marks.was_identified[packet.direction()]
                && !self.evaluator.index.flow_rules[1].is_empty(),
        ]
    }

    #[inline]
    pub(super) fn add_flow_rules(&mut self, packet: &Packet<'_>, route: &Route) {
        let [at_start, once_identified] = &self.evaluator.index.flow_rules;
        let [is_first, is_newly_identified] = self.due_flow_rules(packet);
        if is_first {
            at_start.append_to(&mut self.work.candidates.rules, route);
            if !at_start.is_empty() && packet.tunnels().next().is_some() {
                self.try_tunnels(packet);
            }
        }
        if is_newly_identified {
            self.marks.was_identified[packet.direction()] = true;
            once_identified.append_to(&mut self.work.candidates.rules, route);
        }
    }

    /// Whether a segment is ciphertext, in which a rule could match only by chance.
    #[inline]
    pub(super) fn segment_kind(&self, segment: &[u8]) -> SegmentKind {
        let flow = self.evaluator.flow;
        self.evaluator
            .index
            .protocol(flow)
            .map_or(SegmentKind::Clear, |protocol| (protocol.segment_kind)(flow, segment))
    }
}
