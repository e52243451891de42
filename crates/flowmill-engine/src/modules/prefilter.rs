//! Searching a batch's payloads on a device, ahead of the module that wants them searched.

use std::sync::Arc;

use flowmill_capture::Block;
use flowmill_core::Error;
use flowmill_core::internal::Prefiltered;
use flowmill_match::device::{Routing, Usage};
use flowmill_match::{Matcher, Patterns, Results};

use super::device::MatcherConfig;

pub(crate) struct DevicePrefilter {
    /// The module's place in the chain.
    module: u8,
    /// Its tags are the numbers of packets.
    matcher: Matcher<u64>,
}

impl DevicePrefilter {
    /// There is none without a device.
    pub(super) fn new(module: u8, patterns: &Patterns, config: MatcherConfig) -> Result<Option<Self>, Error> {
        let sets = std::slice::from_ref(patterns);
        let matcher = config.open(|device, measures| {
            Matcher::on_device(sets, 0, device, (!measures).then_some(Routing::DEVICE))
        })?;
        Ok(matcher.map(|matcher| Self { module, matcher }))
    }

    /// Learns where the next packets lie, so that the device can read them there.
    pub(super) fn lend(&mut self, block: &Arc<Block>) {
        self.matcher.lend(|| block.clone());
    }

    /// Adds the matches in `payloads`, each of which has the number of its packet.
    pub(super) fn search<'a>(
        &mut self,
        payloads: impl Iterator<Item = (u64, &'a [u8])>,
        out: &mut Prefiltered,
    ) {
        let mut deliver = |results: Results<'_, u64>| {
            for (input, &number) in results.tags().iter().enumerate() {
                let start = out.matches.len();
                out.matches.extend(results.hits(input));
                out.payloads.push(((number, self.module), start..out.matches.len()));
            }
        };
        for (number, payload) in payloads {
            self.matcher.push_alone(0..1, [payload, &[]], number);
            if self.matcher.is_full() {
                self.matcher.submit(&mut deliver);
            }
        }
        self.matcher.settle(deliver);
    }

    pub(super) fn usage(&self) -> Usage {
        self.matcher.usage()
    }
}
