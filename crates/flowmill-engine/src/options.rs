//! The settings of a run.

use std::time::Duration;

/// How flows reach pipelines. With one pipeline, or with a live source, there is nothing to choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dispatch {
    /// Every pipeline walks the capture and keeps its own share of the flows, so no core is spent on
    /// dispatching. It needs plain files, and otherwise means [`Hash`](Self::Hash).
    #[default]
    SelfService,
    /// A dispatcher thread feeds rings, by a hash that is the same for both directions.
    Hash,
    /// A dispatcher thread gives each new flow to the pipeline with the shortest queue.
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
    /// the run, the CPU takes over with a [warning](crate::Report::warnings).
    Cuda,
    /// The same for the work that a measurement at the start finds to be faster there. Without the feature
    /// or a device, on the CPU.
    Auto,
}

/// Bounds on memory and on silence. Sizes are for the whole engine, and each pipeline gets an equal part.
/// Timeouts are in packet time, and take effect at the next whole second.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Flows at a time. In a full table, the one nearest to its timeout makes room. Default: 2,097,152.
    pub flows: usize,
    /// Memory for one flow's out-of-order data. Beyond it, holes become gaps. Default: 32 MiB.
    pub flow_reorder_bytes: usize,
    /// The same for all flows. The oldest holes are given up first. Default: 512 MiB.
    pub reorder_bytes: usize,
    /// Inline, the bytes of one stream that are kept until they are acknowledged, so that retransmissions can
    /// be compared with them. Beyond it, the sender must wait. Default: 32 MiB.
    pub flow_unacked_bytes: usize,
    /// Memory for the same of all streams. Beyond it, those that keep the most forget their oldest bytes,
    /// which then cannot be sent again. Default: 512 MiB.
    pub unacked_bytes: usize,
    /// Memory for what parsers keep of unfinished messages. Beyond it, the flows that keep the most are no
    /// longer parsed. Default: 1 GiB.
    pub parser_bytes: usize,
    /// Memory for the earlier bytes of streams and bodies that rules look back on.
    /// Beyond it, rules see each piece alone. Default: 1 GiB.
    pub look_back_bytes: usize,
    /// Memory for incomplete datagrams, for each thread that reads the source.
    /// Beyond it, the oldest are given up. Default: 32 MiB.
    pub fragment_bytes: usize,
    /// Memory for the first packets of flows that may yet be [chosen for the dump](crate::Builder::dump_flows).
    /// Beyond it, they are left out. Default: 256 MiB.
    pub dump_bytes: usize,
    /// The TCP resets that are sent in a second, and likewise the ICMP errors. The first reset to the receiver
    /// of a dropped connection is always sent, since it only takes a packet's place. Default: 1,000.
    pub replies_per_second: usize,
    /// For TCP that is opening or closing, and other flows that have no reply. Default: 60 s.
    pub transient_timeout: Duration,
    /// For established TCP. Default: one hour.
    pub tcp_timeout: Duration,
    /// For TCP after its last acknowledgement or a reset, to take in stragglers. Default: 5 s.
    pub linger: Duration,
    /// For other flows that have a reply. Default: 5 minutes.
    pub datagram_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            flows: 1 << 21,
            flow_reorder_bytes: 32 << 20,
            reorder_bytes: 512 << 20,
            flow_unacked_bytes: 32 << 20,
            unacked_bytes: 512 << 20,
            parser_bytes: 1 << 30,
            look_back_bytes: 1 << 30,
            fragment_bytes: 32 << 20,
            dump_bytes: 256 << 20,
            replies_per_second: 1000,
            transient_timeout: Duration::from_secs(60),
            tcp_timeout: Duration::from_secs(3600),
            linger: Duration::from_secs(5),
            datagram_timeout: Duration::from_secs(300),
        }
    }
}
