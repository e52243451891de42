//! Bringing the replies of a translated flow to that flow's pipeline.
//!
//! They have other addresses, by which steering would choose another pipeline. So each translated flow has an entry in
//! one map that all threads read without a lock. Making the entry also keeps two flows from getting the same ends.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use flowmill_packet::{FlowKey, HashSeed, Headers, QuotedPacket};
use foldhash::fast::RandomState;

use super::steering::Steering;

#[derive(Default)]
pub(crate) struct Redirects {
    /// By the hash of a key, the pipeline that gets its packets. A sole pipeline needs none.
    pipelines: Option<papaya::HashMap<u64, u8, RandomState>>,
    is_used: AtomicBool,
    /// Whether a flow belongs to whichever thread reads it, so that its own key does not tell its pipeline either.
    is_symmetric: bool,
}

impl Redirects {
    pub(crate) fn new(pipelines: usize, is_symmetric: bool) -> Self {
        Self {
            pipelines: (pipelines > 1).then(Default::default),
            is_used: AtomicBool::new(false),
            is_symmetric,
        }
    }

    /// Sends the packets with this hash to `pipeline`, unless another has claimed them. Returns whether it does.
    pub(crate) fn claim(&self, hash: u64, pipeline: usize) -> bool {
        let Some(pipelines) = &self.pipelines else { return true };
        if !self.is_used.load(Acquire) {
            self.is_used.store(true, Release);
        }
        pipelines.pin().try_insert(hash, pipeline as u8).is_ok()
    }

    /// Lets the ICMP errors about a flow's own key find its pipeline.
    pub(crate) fn claim_own(&self, hash: u64, pipeline: usize) {
        if self.is_symmetric {
            self.claim(hash, pipeline);
        }
    }

    /// Undoes both for a flow that has ended.
    pub(crate) fn release(&self, alias: u64, own: u64, pipeline: usize) {
        let Some(pipelines) = &self.pipelines else { return };
        let pipelines = pipelines.pin();
        pipelines.remove(&alias);
        if self.is_symmetric {
            let _ = pipelines.remove_if(&own, |_, &owner| usize::from(owner) == pipeline);
        }
    }
}

/// Chooses the pipeline of a frame that needs a verdict.
#[derive(Clone)]
pub(crate) struct Router {
    pub steering: Steering,
    pub redirects: Arc<Redirects>,
    pub seed: HashSeed,
    pub pipelines: usize,
}

impl Router {
    /// With a `reader`, flows that are not translated stay with that.
    #[inline]
    pub(crate) fn owner(&self, headers: &Headers, frame: &[u8], reader: Option<usize>) -> usize {
        let usual = |key: &FlowKey| reader.unwrap_or_else(|| self.steering.owner(key, self.pipelines));
        let Some(pipelines) =
            self.redirects.pipelines.as_ref().filter(|_| self.redirects.is_used.load(Acquire))
        else {
            return usual(&headers.key);
        };
        // An error goes where the flow that it is about is known.
        let key = QuotedPacket::of(frame, headers).map_or(headers.key, |quoted| quoted.headers.key);
        pipelines.pin().get(&key.hash(&self.seed)).map_or_else(|| usual(&key), |&pipeline| pipeline.into())
    }
}
