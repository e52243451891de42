//! What a run leaves behind.

use std::any::Any;
use std::fmt;
use std::iter::Sum;

use flowmill_packet::Timestamp;

use crate::counts::Counts;
use crate::module::Module;

/// The totals of a run over all pipelines, and the modules that ran in them.
#[derive(Debug, Default)]
pub struct Report {
    /// Packets read.
    pub packets: u64,
    /// Their captured lengths.
    pub bytes: u64,
    /// Flows seen.
    pub flows: u64,
    /// TCP bytes delivered in order. It is zero if no module needed reassembly.
    pub stream_bytes: u64,
    /// Pattern matches.
    pub matches: u64,
    /// Alerts of rules, after their thresholds.
    pub alerts: u64,
    /// Flows that have not ended. There are none after a run.
    pub open_flows: u64,
    /// Packets that the kernel dropped before they could be read. They are not among `packets`.
    pub kernel_drops: u64,
    /// Packets that a bridge or a queue sent on.
    pub forwarded: u64,
    /// Packets that were dropped, or in a dry run would have been, by [module](Module::NAME) or other cause.
    pub dropped: Counts,
    /// Messages by protocol.
    pub transactions: Counts,
    /// Flows by protocol. `failed` stands for those with payload that nothing recognised.
    pub protocols: Counts,
    /// Packets that were not inspected, by reason.
    pub skipped: Counts,
    /// Gaps, limits reached and other unusual things. Only those that happened are listed.
    pub counters: Counts,
    /// The times of the earliest and the latest packet.
    pub span: Option<(Timestamp, Timestamp)>,
    /// The pipelines that ran.
    pub pipelines: usize,
    /// What the user should know about the input, such as a capture that ends inside a packet.
    pub warnings: Vec<String>,
    #[doc(hidden)]
    pub modules: Modules,
}

#[derive(Default)]
#[doc(hidden)]
pub struct Modules(pub Vec<Box<dyn Any + Send>>);

impl fmt::Debug for Modules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} instances", self.0.len())
    }
}

impl Report {
    /// The instances of the module `M`, one from each pipeline, with whatever totals they kept.
    pub fn modules<M: Module>(&self) -> impl Iterator<Item = &M> {
        self.modules.0.iter().filter_map(|module| module.downcast_ref())
    }

    /// Takes the instances of the module `M` out of the report.
    pub fn take_modules<M: Module>(&mut self) -> Vec<M> {
        let taken = self.modules.0.extract_if(.., |module| module.is::<M>());
        taken.filter_map(|module| Some(*module.downcast().ok()?)).collect()
    }

    /// Adds the totals, warnings and modules of another thread.
    #[doc(hidden)]
    pub fn absorb(&mut self, mut other: Self) {
        self.add(&other);
        other.warnings.retain(|warning| !self.warnings.contains(warning));
        self.warnings.append(&mut other.warnings);
        self.modules.0.append(&mut other.modules.0);
    }

    /// Adds only its totals.
    #[doc(hidden)]
    pub fn add(&mut self, other: &Self) {
        self.packets += other.packets;
        self.bytes += other.bytes;
        self.flows += other.flows;
        self.stream_bytes += other.stream_bytes;
        self.matches += other.matches;
        self.alerts += other.alerts;
        self.open_flows += other.open_flows;
        self.kernel_drops += other.kernel_drops;
        self.forwarded += other.forwarded;
        self.dropped.absorb(&other.dropped);
        self.transactions.absorb(&other.transactions);
        self.protocols.absorb(&other.protocols);
        self.skipped.absorb(&other.skipped);
        self.counters.absorb(&other.counters);
        self.span = self.span.into_iter().chain(other.span).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        self.pipelines += other.pipelines;
    }
}

/// The totals of several pipelines, as from `Builder::into_pipelines`.
impl Sum for Report {
    fn sum<I: Iterator<Item = Self>>(reports: I) -> Self {
        let mut total = Self::default();
        reports.for_each(|report| total.absorb(report));
        total
    }
}
