//! What the project's own modules use to work in stages. None of it is stable.
//!
//! A module may hand bytes to the batched matcher and judge them later, and it may leave notes for a
//! collector in the output stage, which sees those of all pipelines in packet order.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use flowmill_match::{Hits, Results};

use crate::counts::Counts;
use crate::flow::Direction;
use crate::limits::Limits;
use crate::message::Message;
use crate::order::{Moment, OrderKey};
pub use crate::output::Note;

/// One direction's part of a message, such as the head of a request, as soon as it is known.
#[derive(Clone, Copy)]
pub struct Preview<'a> {
    /// The message so far.
    pub message: &'a dyn Message,
    /// Which way the part goes on the wire.
    pub direction: Direction,
    /// Which way it goes by the protocol's roles.
    pub role: Direction,
    /// Whether a body may follow.
    pub has_body: bool,
}

/// Takes a module's bytes into the matcher's batch.
///
/// A step is all that one packet or timeout does to one flow. The bytes of each step come back together
/// through `on_scanned`, once and in order, with the flow as it was at the end of the step.
pub struct Scanner<'a> {
    #[doc(hidden)]
    pub queue: Option<&'a mut dyn ScanQueue>,
    /// The module's place in the chain.
    #[doc(hidden)]
    pub module: u8,
}

/// The engine's side of a [`Scanner`].
pub trait ScanQueue: Send {
    /// Queues `parts`, joined, for the pattern sets of `module` with these indices.
    fn scan(&mut self, module: u8, sets: &[u32], parts: [&[u8]; 2]);
    /// Whether `module` has queued anything in this step.
    fn has_begun(&self, module: u8) -> bool;
}

/// The module that gets some of the matcher's results, and the flow and the moment that they belong to.
#[derive(Clone, Copy)]
pub struct Recipient {
    /// The flow's place in its table.
    pub slot: u32,
    /// The module's place in the chain.
    pub module: u8,
    /// Whether the module's verdict counts.
    pub decides: bool,
    /// When the bytes were seen.
    pub moment: Moment,
}

/// What an input of the matcher is.
#[derive(Clone, Copy)]
pub enum InputTag {
    /// Bytes of a stream or datagram, and their offset in it.
    Payload(Recipient, Direction, u64),
    /// Bytes that this module gave its scanner.
    Scan(u8),
    /// The end of a step, whose first scan is the input with this index.
    StepEnd(Recipient, u32),
}

/// A hook's place in the order of the packets.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    #[doc(hidden)]
    pub wait: Option<&'a (dyn Fn(OrderKey) + Send)>,
    #[doc(hidden)]
    pub key: OrderKey,
}

impl Turn<'_> {
    /// Waits until all other pipelines have passed this place. None of them goes past a call of its own until
    /// this pipeline has moved on. The module's interest must say `in_packet_order`.
    pub fn wait(self) {
        if let Some(wait) = self.wait {
            wait(self.key);
        }
    }
}

impl Scanner<'_> {
    /// Queues `parts`, joined, for the module's pattern sets with these indices, which may be none.
    #[inline]
    pub fn scan(&mut self, sets: &[u32], parts: [&[u8]; 2]) {
        if let Some(queue) = &mut self.queue {
            queue.scan(self.module, sets, parts);
        }
    }

    /// Whether the module has queued anything in this step.
    #[inline]
    pub fn has_begun(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.has_begun(self.module))
    }
}

/// What a module queued in one step, each with its matches.
#[derive(Clone)]
pub struct Scanned<'a> {
    #[doc(hidden)]
    pub results: Results<'a, InputTag>,
    #[doc(hidden)]
    pub inputs: Range<usize>,
    #[doc(hidden)]
    pub module: u8,
}

impl<'a> Scanned<'a> {
    #[inline]
    fn own(&self, input: usize) -> Option<(&'a [u8], Hits<'a>)> {
        matches!(self.results.tags()[input], InputTag::Scan(module) if module == self.module)
            .then(|| (self.results.bytes(input), self.results.hits(input)))
    }
}

impl<'a> Iterator for Scanned<'a> {
    type Item = (&'a [u8], Hits<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let own @ Some(_) = self.inputs.next().map(|input| self.own(input))? {
                return own;
            }
        }
    }
}

impl DoubleEndedIterator for Scanned<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        loop {
            if let own @ Some(_) = self.inputs.next_back().map(|input| self.own(input))? {
                return own;
            }
        }
    }
}

/// The part of a module that spans flows. A run has one, in its output stage.
pub trait Collector: Send {
    /// Takes the next note, and returns whether its detail is to be written. What it appends to `out` is written
    /// otherwise, in the note's place.
    fn take(&mut self, note: &Note, out: &mut Vec<u8>) -> bool;

    /// Adds its counters.
    fn count(&self, counters: &mut Counts);

    /// The alerts that it has let through.
    fn alerts(&self) -> u64 {
        0
    }
}

/// What all instances of one module have in common during a run.
#[derive(Default)]
pub struct ModuleCommon {
    /// The part of the module that sits in the output stage.
    pub collector: Option<Box<dyn Collector>>,
    shared: Option<Arc<dyn Any + Send + Sync>>,
}

/// What a module is told before its pipeline starts.
pub struct Setup<'a> {
    /// This pipeline's part of the limits.
    pub limits: &'a Limits,
    /// Whether verdicts are only counted.
    pub is_dry_run: bool,
    /// Whether packets reach their receivers only through the engine.
    pub is_inline: bool,
    /// The names that a flow's protocol may have.
    pub protocols: &'a [&'static str],
    /// Why the engine must not start.
    pub refusal: Option<Box<dyn std::error::Error + Send + Sync>>,
    #[doc(hidden)]
    pub module: u8,
    #[doc(hidden)]
    pub common: &'a mut ModuleCommon,
}

impl Setup<'_> {
    /// Gives the module a collector, unless another instance has.
    pub fn collect<C: Collector + 'static>(&mut self, make: impl FnOnce() -> C) {
        self.common.collector.get_or_insert_with(|| Box::new(make()));
    }

    /// The one value that the module's instances share.
    pub fn shared<T: Default + Send + Sync + 'static>(&mut self) -> Arc<T> {
        let shared = self.common.shared.get_or_insert_with(|| Arc::new(T::default()));
        shared.clone().downcast().unwrap_or_default()
    }
}
