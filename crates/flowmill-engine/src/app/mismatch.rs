//! Connections whose two ends speak different protocols, as when a web client reaches an SSH server.
//!
//! The flow keeps the protocol that was identified first. The other is an anomaly, and is shown in the flow's event.

use flowmill_core::internal::{Label, PROTOCOL_MISMATCH};
use flowmill_packet::Side;

use super::identify::Candidates;
use super::layer::AppLayer;
use super::signatures::Scope;
use super::state::AppCursor;
use crate::modules::Hook;

impl AppLayer {
    /// Takes the first bytes of a stream, before identification does.
    #[inline(never)]
    pub(crate) fn compare_opening(
        &self,
        AppCursor { at, app, chain }: &mut AppCursor<'_>,
        sender: Side,
        bytes: &[u8],
    ) {
        let flow = &*at.flow;
        // A flow that was announced has its protocol before any payload, and may carry a file of any kind.
        let is_comparable = flow.protocol != Label::NONE && flow.has_payload() && flow.handovers == 0;
        if !is_comparable || flow.is_midstream() || chain.services.effects.parents.contains_key(&flow.serial)
        {
            return;
        }
        let opening = |scope: Scope| {
            self.identifier.opening(Candidates { flow, sender, scope, parsers: &self.parsers }, bytes)
        };
        if opening(Scope::Only(app.protocol)).is_some() {
            return;
        }
        let own = &self.requests.protocols[usize::from(app.protocol)];
        let other = opening(Scope::AllBut(app.protocol)).filter(|&other| Some(other) != own.only_sequel);
        if let Some(other) = other {
            let direction = flow.direction(sender);
            let effects = &mut chain.services.effects;
            effects
                .mismatches
                .insert(flow.serial, (direction, self.requests.protocols[usize::from(other)].label));
            effects.counters.add(PROTOCOL_MISMATCH, 1);
            chain.call(chain.mismatches, Hook::Anomaly(PROTOCOL_MISMATCH, direction, None), at);
        }
    }
}
