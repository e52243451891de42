//! Searching a batch's payloads on a device, ahead of the module that wants them searched.

use flowmill_core::Error;
use flowmill_core::internal::Prefiltered;
use flowmill_match::{Matcher, Patterns, Results, Usage};

use super::device::MatcherConfig;
use crate::ingress::{DecodedPacket, Frames, Stretch};

pub(crate) struct DevicePrefilter {
    /// The module's place in the chain.
    module: u8,
    /// Its tags are the numbers of packets.
    matcher: Matcher<u64>,
}

fn keep(module: u8, results: Results<'_, u64>, out: &mut Prefiltered) {
    for (input, &number) in results.tags().iter().enumerate() {
        let start = out.matches.len();
        out.matches.extend(results.hits(input));
        out.payloads.push(((number, module), start..out.matches.len()));
    }
}

/// The prefilters of a pipeline's modules. A payload that they have no result for is searched by its module.
#[derive(Default)]
pub(crate) struct Prefilters {
    pub(super) all: Vec<DevicePrefilter>,
    /// On a capture, the packets before this number have been given to the device. It is zero on the wire.
    started_before: u64,
}

fn payloads<'a>(
    packets: &'a [DecodedPacket],
    frames: &'a (impl Frames + ?Sized),
) -> impl Iterator<Item = (u64, &'a [u8])> {
    let packets = packets.iter().filter(|packet| packet.payload_len() > 0);
    packets.map(|packet| (packet.number, packet.headers.payload(frames.frame(packet))))
}

impl Prefilters {
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether the device gets its work with each batch. A capture's is searched a stretch ahead.
    #[inline]
    pub(crate) fn searches_batches(&self) -> bool {
        !self.all.is_empty() && self.started_before == 0
    }

    /// Starts on some packets from the wire, and adds the results for those before them. Without any it only does the latter.
    pub(crate) fn search_next(
        &mut self,
        packets: &[DecodedPacket],
        frames: &(impl Frames + ?Sized),
        out: &mut Prefiltered,
    ) {
        for prefilter in &mut self.all {
            prefilter.start(payloads(packets, frames), out);
        }
        out.payloads.sort_unstable_by_key(|payload| payload.0);
    }

    /// Gets the results for a pipeline's packets of `stretch`, and leaves the device at work on those of the `next`.
    pub(crate) fn search_ahead(
        &mut self,
        stretch: &Stretch,
        next: Option<&Stretch>,
        pipeline: usize,
        out: &mut Prefiltered,
    ) {
        out.forget_before(stretch.end_number() - stretch.len() as u64);
        for stretch in [Some(stretch), next].into_iter().flatten() {
            if self.started_before >= stretch.end_number() {
                continue;
            }
            self.started_before = stretch.end_number();
            for prefilter in &mut self.all {
                if let Some(block) = stretch.first_block() {
                    prefilter.matcher.lend(|| block.clone());
                }
                prefilter.start(payloads(stretch.packets(pipeline), &stretch.frames()), out);
            }
        }
        if next.is_none() {
            self.all.iter_mut().for_each(|prefilter| prefilter.finish(out));
        }
        out.payloads.sort_unstable_by_key(|payload| payload.0);
    }
}

impl DevicePrefilter {
    /// There is none without a device.
    pub(super) fn new(module: u8, patterns: &Patterns, config: MatcherConfig) -> Result<Option<Self>, Error> {
        let sets = std::slice::from_ref(patterns);
        let matcher = config.open(|offload| Matcher::offloaded(sets, 0, offload))?;
        Ok(matcher.map(|matcher| Self { module, matcher }))
    }

    /// Starts on `payloads`, each of which has the number of its packet. Adds the matches of all earlier ones.
    fn start<'a>(&mut self, payloads: impl Iterator<Item = (u64, &'a [u8])>, out: &mut Prefiltered) {
        let mut payloads = payloads.peekable();
        if payloads.peek().is_none() {
            return self.finish(out);
        }
        for (number, payload) in payloads {
            self.matcher.push_alone(0..1, [payload, &[]], number);
            if self.matcher.is_full() {
                self.matcher.submit(|results| keep(self.module, results, out));
            }
        }
        self.matcher.submit(|results| keep(self.module, results, out));
    }

    /// Waits for the matches of all payloads so far, and adds them.
    fn finish(&mut self, out: &mut Prefiltered) {
        self.matcher.settle(|results| keep(self.module, results, out));
    }

    pub(super) fn usage(&self) -> Usage {
        self.matcher.usage()
    }
}
