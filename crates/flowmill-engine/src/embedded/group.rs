//! Several pipelines of one engine for the user's own threads, and the choice among them.

use std::collections::HashMap;
use std::fmt;

use flowmill_capture::Frame;
use flowmill_core::Error;
use flowmill_flow::DatagramId;
use flowmill_packet::{Decoded, Decoder};

use super::Pipeline;
use crate::assembly::WorkerParts;
use crate::builder::Builder;
use crate::ingress::{FrameTriage, Router, Share, Triaged};
use crate::output::{Outlet, SharedSinks};
use crate::policy::Policy;

impl Builder {
    /// Makes `count` pipelines of one engine, to feed from your own threads, and what chooses each frame's pipeline.
    ///
    /// They share the limits, the writers, and all that spans flows, such as thresholds and scans. Their output is put in the
    /// order of the packets' times, so it waits for the pipeline that is furthest behind, up to 16 MiB. Call
    /// [`advance`](Pipeline::advance) on one that has no frames. The report of them all is the sum of theirs:
    ///
    /// ```
    /// # use flowmill_engine::{Builder, Pipeline};
    /// # use flowmill_core::{Error, Report};
    /// let (steerer, pipelines) = Builder::without_parsers().into_pipelines(4)?;
    /// let report = pipelines.into_iter().map(Pipeline::finish).sum::<Result<Report, Error>>()?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn into_pipelines(mut self, count: usize) -> Result<(Steerer, Vec<Pipeline>), Error> {
        self.pipelines = Some(count);
        self.policy.may_forward = true;
        self.check()?;
        let router = self.router(count, false);
        let shares = (0..count).map(|index| Share { index, count });
        let parts: Vec<WorkerParts> =
            shares.clone().map(|share| self.worker_parts(share)).collect::<Result<_, _>>()?;
        let outlets = SharedSinks::new(std::mem::take(&mut self.sinks), count).map(Outlet::shared);
        let mut pipelines: Vec<Pipeline> = Vec::new();
        for ((parts, outlet), share) in parts.into_iter().zip(outlets).zip(shares) {
            pipelines.push(Pipeline::new(&self, parts.assemble(outlet)?, Some(share)));
        }
        // The pipelines judge each frame, so the steerer only decodes it.
        self.policy = Policy::default();
        self.verifies_checksums = Some(false);
        let triage = self.triage(self.link, Share::ALL, true);
        Ok((
            Steerer { router, decoder: self.decoder, triage, fragments: HashMap::new(), abandoned: 0 },
            pipelines,
        ))
    }
}

/// Chooses the [pipeline](Builder::into_pipelines) of each frame, so that one sees all of a flow. That includes related
/// flows, and the replies and errors of translated ones.
pub struct Steerer {
    router: Router,
    decoder: Decoder,
    triage: FrameTriage,
    /// The fragments that wait for the rest of their datagrams.
    fragments: HashMap<DatagramId, Vec<Frame<'static>>>,
    abandoned: u64,
}

impl Steerer {
    /// The index of a frame's pipeline. An IP fragment has none on its own, and must be [steered](Self::steer).
    pub fn pipeline(&self, frame: &[u8]) -> Option<usize> {
        match self.decoder.decode(self.triage.link, frame.get(..u32::MAX as usize).unwrap_or(frame)) {
            Decoded::Packet(headers) => Some(self.router.owner(&headers, frame, None)),
            Decoded::Skipped(_) => Some(0),
            Decoded::Fragment(_) => None,
        }
    }

    /// Calls `deliver` with a frame and the index of its pipeline. Fragments are kept as copies, and delivered with the one
    /// that completes their datagram.
    pub fn steer<'a>(&mut self, mut frame: Frame<'a>, mut deliver: impl FnMut(usize, Frame<'a>)) {
        match self.triage.triage(&mut frame) {
            Triaged::Packet(packet) => deliver(self.router.owner(&packet.headers, &frame.bytes, None), frame),
            Triaged::Skipped(_) | Triaged::Elsewhere(_) => deliver(0, frame),
            Triaged::Held(id) => self.fragments.entry(id).or_default().push(frame.into_owned()),
            Triaged::Completed(id, datagram) => {
                let owner = datagram
                    .map_or(0, |datagram| self.router.owner(&datagram.packet.headers, &datagram.bytes, None));
                let earlier: Vec<Frame<'a>> = self.fragments.remove(&id).unwrap_or_default();
                earlier.into_iter().chain([frame]).for_each(|fragment| deliver(owner, fragment));
            }
        }
        while let Some((id, _)) = self.triage.pop_abandoned() {
            self.abandoned += self.fragments.remove(&id).map_or(0, |fragments| fragments.len() as u64);
        }
    }

    /// The fragments that it has discarded, because their datagrams did not become whole in time or had no room.
    pub fn abandoned_fragments(&self) -> u64 {
        self.abandoned
    }
}

impl fmt::Debug for Steerer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Steerer({} pipelines)", self.router.pipelines)
    }
}
