//! Labelling flows by L7-filter patterns.

use flowmill_core::internal::Label;
use flowmill_core::{Error, Flow};
use flowmill_flow::Slot;
use flowmill_match::{L7Patterns, L7Prefilter};

use crate::modules::MatcherConfig;

/// The patterns see a flow's first packets, handshake included.
const PACKETS: u64 = 10;

pub(crate) struct Classifier {
    patterns: L7Patterns,
    labels: Vec<Label>,
    /// The patterns' state for each slot of the flow table.
    states: Vec<u16>,
    /// The state of a new flow.
    fresh: Vec<u16>,
    pub prefilter: Option<Box<dyn L7Prefilter>>,
}

impl Classifier {
    pub(crate) fn new(
        patterns: L7Patterns,
        labels: Vec<Label>,
        config: MatcherConfig,
    ) -> Result<Self, Error> {
        let prefilter = config.open(|offload| offload.l7_prefilter(&patterns))?.flatten();
        let mut fresh = vec![0; patterns.state_len()];
        patterns.start(&mut fresh);
        Ok(Self { patterns, labels, states: Vec::new(), fresh, prefilter })
    }

    /// Has a device walk the payloads that are about to come, each with its flow if that exists.
    pub(crate) fn look_ahead<'a>(
        &mut self,
        coming: impl Iterator<Item = (Option<(&'a Flow, Slot)>, &'a [u8])>,
    ) {
        let Some(prefilter) = &mut self.prefilter else { return };
        let len = self.fresh.len();
        let state = |known: Option<(&Flow, Slot)>| match known {
            Some((flow, _))
                if flow.packets[0] + flow.packets[1] >= PACKETS || flow.pattern != Label::NONE =>
            {
                None
            }
            Some((flow, slot)) if flow.has_payload() => {
                self.states.get(slot as usize * len..(slot as usize + 1) * len)
            }
            _ => Some(&self.fresh[..]),
        };
        let payloads: Vec<(&[u16], &[u8])> =
            coming.filter_map(|(known, bytes)| Some((state(known)?, bytes))).collect();
        prefilter.prepare(&payloads);
    }

    /// Forgets what the device has worked out for a batch that is over.
    pub(crate) fn forget_look_ahead(&mut self) {
        if let Some(prefilter) = &mut self.prefilter {
            prefilter.forget();
        }
    }

    /// Takes a flow's next payload, before the flow is marked as having some.
    #[inline]
    pub(crate) fn add(&mut self, flow: &mut Flow, slot: Slot, bytes: &[u8]) {
        if flow.packets[0] + flow.packets[1] <= PACKETS && flow.pattern == Label::NONE && flow.is_inspected()
        {
            let len = self.patterns.state_len();
            let slot = slot as usize;
            self.states.resize(self.states.len().max((slot + 1) * len), 0);
            let state = &mut self.states[slot * len..][..len];
            if !flow.has_payload() {
                state.copy_from_slice(&self.fresh);
            }
            let first = match &self.prefilter {
                Some(prefilter) => prefilter.advance(state, bytes),
                None => self.patterns.advance(state, bytes),
            };
            flow.pattern = first.map_or(Label::NONE, |index| self.labels[index]);
        }
    }
}
