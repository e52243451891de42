//! Labelling flows by L7-filter patterns.

use flowmill_flow::Slot;
use flowmill_match::L7Patterns;

use crate::Flow;
use crate::label::Label;

/// The patterns see a flow's first packets, handshake included.
const PACKETS: u64 = 10;

pub(crate) struct Classifier {
    patterns: L7Patterns,
    labels: Vec<Label>,
    /// The patterns' state for each slot of the flow table.
    states: Vec<u16>,
}

impl Classifier {
    pub(crate) fn new(patterns: &L7Patterns, labels: Vec<Label>) -> Self {
        Self { patterns: patterns.clone(), labels, states: Vec::new() }
    }

    /// Takes a flow's next payload, before the flow is marked as having some.
    #[inline]
    pub(super) fn add(&mut self, flow: &mut Flow, slot: Slot, bytes: &[u8]) {
        if flow.packets[0] + flow.packets[1] <= PACKETS && flow.pattern == Label::NONE {
            let (len, slot) = (self.patterns.state_len(), slot as usize);
            self.states.resize(self.states.len().max((slot + 1) * len), 0);
            let state = &mut self.states[slot * len..][..len];
            if !flow.has_payload() {
                self.patterns.start(state);
            }
            flow.pattern =
                self.patterns.advance(state, bytes).map_or(Label::NONE, |index| self.labels[index]);
        }
    }
}
