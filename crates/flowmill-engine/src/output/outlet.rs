//! Where a pipeline's records leave it.

use std::sync::Arc;

use flowmill_core::Output;
use flowmill_core::internal::OrderKey;

use super::lane::LaneSender;
use super::shared::SharedSinks;
use super::sinks::Sinks;
use super::turns::Turns;

/// The size at which output that goes to no lane is passed on.
const BATCH_BYTES: usize = 256 << 10;

enum Destination {
    /// The run has no writer and no collector.
    Nowhere,
    Lane(LaneSender),
    /// The pipeline is fed by the user, and writes for itself.
    Direct(Sinks),
    /// It is one of several that the user feeds.
    Shared(SharedSinks),
}

pub(crate) struct Outlet {
    destination: Destination,
    /// Where several pipelines read captures, their turns and this one's index.
    turns: Option<(Arc<Turns>, usize)>,
}

impl Outlet {
    pub(super) fn in_run(lane: Option<LaneSender>, turns: Option<(Arc<Turns>, usize)>) -> Self {
        Self { destination: lane.map_or(Destination::Nowhere, Destination::Lane), turns }
    }

    pub(crate) fn direct(sinks: Sinks) -> Self {
        Self { destination: Destination::Direct(sinks), turns: None }
    }

    pub(crate) fn shared(sinks: SharedSinks) -> Self {
        Self { destination: Destination::Shared(sinks), turns: None }
    }

    /// How much output should gather before it is sent.
    pub(crate) fn batch_bytes(&self) -> usize {
        match &self.destination {
            Destination::Lane(lane) => lane.limit.parcel_bytes(),
            _ => BATCH_BYTES,
        }
    }

    /// What the pipeline's modules call to wait for their turn, if there are other pipelines to wait for.
    pub(crate) fn turn_waiter(&self) -> Option<Box<dyn Fn(OrderKey) + Send>> {
        self.turns.clone().map(|(turns, pipeline)| turns.waiter(pipeline))
    }

    /// Takes the records out of `output`. No later record has a key below `watermark`.
    /// Returns `false` if it has left them for a later call.
    pub(crate) fn send(&mut self, output: &mut Output, watermark: OrderKey) -> bool {
        if let Some((turns, pipeline)) = &self.turns {
            turns.advance(*pipeline, watermark);
        }
        match &mut self.destination {
            Destination::Lane(lane) => {
                return lane.send(output, watermark, self.turns.as_ref().map(|(turns, _)| &**turns));
            }
            Destination::Direct(sinks) if output.count() > 0 => {
                let mut next: usize = 0;
                output.sort();
                sinks.write(std::iter::from_fn(|| output.take_run(&mut next, u128::MAX)));
            }
            Destination::Shared(sinks) => sinks.send(output, watermark),
            _ => {}
        }
        output.clear();
        true
    }

    /// The records that it has discarded.
    pub(crate) fn lost(&self) -> u64 {
        if let Destination::Lane(lane) = &self.destination { lane.lost } else { 0 }
    }

    /// The writers, if the pipeline writes for itself.
    pub(crate) fn sinks(&self) -> Option<&Sinks> {
        if let Destination::Direct(sinks) = &self.destination { Some(sinks) } else { None }
    }

    /// Whether a writer that the user's own thread calls has failed.
    pub(crate) fn has_failed(&self) -> bool {
        match &self.destination {
            Destination::Direct(sinks) => sinks.has_failed(),
            Destination::Shared(sinks) => sinks.has_failed(),
            _ => false,
        }
    }

    /// The writers, unless they are a run's or other pipelines still use them.
    pub(crate) fn into_sinks(self) -> Option<Sinks> {
        match self.destination {
            Destination::Direct(sinks) => Some(sinks),
            Destination::Shared(mut sinks) => sinks.close(),
            _ => None,
        }
    }
}
