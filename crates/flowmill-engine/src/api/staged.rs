//! What the project's own modules use to work in stages. None of it is stable.
//!
//! A module may hand bytes to the batched matcher and judge them later, and it may leave notes for a
//! collector in the output stage, which sees those of all pipelines in packet order.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use flowmill_match::{Hits, Results};
use flowmill_packet::Timestamp;

use crate::stages::matching::{Matching, Tag};
use crate::{Direction, Flow, Limits, Message, Report};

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
    pub(crate) matching: Option<&'a mut Matching>,
    pub(crate) link: u8,
}

impl Scanner<'_> {
    /// Queues `parts`, joined, for the module's pattern sets with these indices, which may be none.
    #[inline]
    pub fn scan(&mut self, sets: &[u32], parts: [&[u8]; 2]) {
        if let Some(matching) = &mut self.matching {
            matching.scan(self.link, sets, parts);
        }
    }

    /// Whether the module has queued anything in this step.
    #[inline]
    pub fn has_begun(&self) -> bool {
        self.matching.as_ref().is_some_and(|matching| matching.has_begun(self.link))
    }
}

/// What a module queued in one step, each with its matches.
#[derive(Clone)]
pub struct Scanned<'a> {
    pub(crate) results: Results<'a, Tag>,
    pub(crate) inputs: Range<usize>,
    pub(crate) link: u8,
}

impl<'a> Scanned<'a> {
    #[inline]
    fn own(&self, input: usize) -> Option<(&'a [u8], Hits<'a>)> {
        matches!(self.results.tags()[input], Tag::Scan(link) if link == self.link)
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

/// What a module tells its collector.
#[derive(Clone, Debug)]
pub struct Note {
    pub(crate) link: u8,
    /// The flow as it was then.
    pub flow: Flow,
    /// The time of the hook.
    pub time: Timestamp,
    /// Whatever the module chooses.
    pub code: u64,
    /// What gives the code its meaning, if that may change during the run.
    pub subject: Option<Arc<dyn Any + Send + Sync>>,
}

/// The part of a module that spans flows. A run has one, in its output stage.
pub trait Collector: Send {
    /// Takes the next note. What it appends to `out` has the note's place in the output.
    fn take(&mut self, note: &Note, detail: &[u8], out: &mut Vec<u8>);

    /// Adds its totals.
    fn report(&self, report: &mut Report);
}

/// What all instances of one module have in common during a run.
#[derive(Default)]
pub(crate) struct Common {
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
    pub(crate) link: u8,
    pub(crate) common: &'a mut Common,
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
