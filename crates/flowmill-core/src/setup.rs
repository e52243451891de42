//! What a module is told at the start, and how its instances on all pipelines work together.
//!
//! They may share a value and take turns at it, or leave notes for a collector in the output stage, which sees those
//! of all pipelines in packet order.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::counts::Counts;
use crate::limits::Limits;
use crate::order::OrderKey;
use crate::output::Note;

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

/// The part of a module that spans flows. A run has one, in its output stage.
pub trait Collector: Send {
    /// Takes the next note, and returns whether its detail is to be written. What it appends to `out` is written
    /// otherwise, in the note's place.
    fn take(&mut self, note: &Note, out: &mut Vec<u8>) -> bool;

    /// Adds its counters to those of the report.
    fn count(&self, _counters: &mut Counts) {}

    /// The alerts that it has let through.
    fn alerts(&self) -> u64 {
        0
    }

    /// The last call, after all notes. An error ends the run as [`Error::Module`](crate::Error::Module).
    fn finish(&mut self) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        Ok(())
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
    /// Whether a [prefilter](crate::Interest::prefilter) would run on a device.
    pub has_device: bool,
    /// The names that a flow's protocol may have.
    pub protocols: &'a [&'static str],
    /// Why the engine must not start.
    pub refusal: Option<Box<dyn std::error::Error + Send + Sync>>,
    #[doc(hidden)]
    pub module: u8,
    #[doc(hidden)]
    pub common: &'a mut ModuleCommon,
}

impl fmt::Debug for Setup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setup").field("limits", self.limits).finish_non_exhaustive()
    }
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
