//! Trying the rules on addresses and ports on the tunnels that a flow comes through.
//!
//! Otherwise a listed host could evade them by wrapping its packets, since anyone can write any addresses inside.

use flowmill_core::{Direction, Flow, Packet};

use super::evaluator::{Evaluator, MatchInput};
use super::state::Inspection;
use crate::compile::RuleId;
use crate::packet_headers::PacketHeaders;
use crate::rule::{Action, Route};

impl Inspection<'_> {
    /// Takes the first packet in a direction of the flow.
    #[inline(never)]
    pub(super) fn try_tunnels(&mut self, packet: &Packet<'_>) {
        let direction = packet.direction();
        let Evaluator { index, flow, time, turn, mismatches, bits, scratch } = &mut self.evaluator;
        for headers in flowmill_packet::tunnels(packet.link, packet.frame, packet.headers.network as usize) {
            let mut tunnel = Flow::new(&headers, *time, flow.serial);
            tunnel.client =
                if direction == Direction::ToServer { headers.sender } else { headers.sender.other() };
            tunnel.count(&headers, *time, packet.fragments, packet.wire_len);
            let route = Route::of(&tunnel, direction);
            let outer = PacketHeaders::of(&Packet { headers: &headers, ..*packet }, &tunnel);
            let input = MatchInput { packet: Some(&outer), ..MatchInput::new(direction, &route) };
            let mut rules: Vec<RuleId> = Vec::new();
            index.flow_rules[0].append_to(&mut rules, &route);
            rules.sort_unstable();
            rules.dedup();

            let earlier = scratch.fired.len();
            let was_passed = bits.is_passed;
            let mut evaluator =
                Evaluator { index, flow: &tunnel, time: *time, turn: *turn, mismatches, bits, scratch };
            for id in rules {
                evaluator.try_rule(id, &input);
            }
            // A `pass` holds for the tunnel alone, and not for what it carries.
            bits.is_passed = was_passed;
            if scratch.fired[earlier..].iter().any(|fired| fired.action == Action::Pass) {
                scratch.fired.truncate(earlier);
            }
            for fired in &mut scratch.fired[earlier..] {
                fired.tunnel = Some(Box::new(tunnel.clone()));
            }
        }
    }
}
