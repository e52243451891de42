//! The settings of a run.

/// How flows reach pipelines. With one pipeline, or with a live source, there is nothing to choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dispatch {
    /// The pipelines read the capture together, and a hash that is the same for both directions chooses each
    /// flow's pipeline. No core is spent on dispatching.
    #[default]
    SelfService,
    /// This is another name for [`SelfService`](Self::SelfService).
    Hash,
    /// Each new flow goes to the pipeline that has lately had the fewest packets. That choice is made by one
    /// thread at a time, so it pays only where a few flows carry most of the load.
    Shortest,
}

/// Where patterns are matched. The matches are the same everywhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MatchOn {
    /// On each pipeline's own core.
    #[default]
    Cpu,
    /// On CUDA devices, which the pipelines take in turn. It needs the `cuda` feature. If one fails during
    /// the run, the CPU takes over with a [warning](flowmill_core::Report::warnings).
    Cuda,
    /// The same for the work that a measurement at the start finds to be faster there. Without the feature
    /// or a device, on the CPU.
    Auto,
}
