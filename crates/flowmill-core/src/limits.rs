//! Bounds on memory and time, and what can keep an inline engine from inspecting a packet.

use std::fmt;
use std::time::Duration;

/// Bounds on memory and on silence. Sizes are for the whole engine, and each pipeline gets an equal part.
/// Timeouts are in packet time, and take effect at the next whole second.
///
/// Where the process may use less than about 6 GiB, as in a small container, a builder starts with sizes that are
/// smaller than these defaults in proportion.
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
    /// Memory for incomplete datagrams. Beyond it, the oldest are given up. On the wire, each thread that reads
    /// has this much. Default: 32 MiB.
    pub fragment_bytes: usize,
    /// Memory for the first packets of flows that may yet be chosen for the dump (`Builder::dump_flows`).
    /// Beyond it, they are left out. Default: 256 MiB.
    pub dump_bytes: usize,
    /// The packets that may wait for [holds](crate::Context::hold), and at most 64 of one flow. Beyond it, they are dropped.
    /// A live source has buffers for no more than the default: 1,024.
    pub held_packets: usize,
    /// The TCP resets that are sent in a second, and likewise the ICMP errors and the modules' [replies](crate::Context::reply).
    /// The first reset to the receiver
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
            held_packets: 1024,
            replies_per_second: 1000,
            transient_timeout: Duration::from_secs(60),
            tcp_timeout: Duration::from_secs(3600),
            linger: Duration::from_secs(5),
            datagram_timeout: Duration::from_secs(300),
        }
    }
}

impl Limits {
    /// The defaults, with all sizes scaled down alike if together they could take more than three quarters of
    /// `memory` bytes.
    #[doc(hidden)]
    pub fn within(memory: u64) -> Self {
        /// What a flow takes in the table, and about as much again in modules.
        const FLOW_BYTES: usize = 512;
        let mut limits = Self::default();
        let Self {
            flows,
            reorder_bytes,
            unacked_bytes,
            parser_bytes,
            look_back_bytes,
            fragment_bytes,
            dump_bytes,
            ..
        } = &mut limits;
        let sizes = [reorder_bytes, unacked_bytes, parser_bytes, look_back_bytes, fragment_bytes, dump_bytes];
        let total: f64 = sizes.iter().map(|size| **size as f64).sum::<f64>() + (*flows * FLOW_BYTES) as f64;
        let factor = (0.75 * memory as f64 / total).min(1.0);
        for size in sizes.into_iter().chain([flows]) {
            *size = ((*size as f64 * factor) as usize).max(1);
        }
        limits.flow_reorder_bytes = limits.flow_reorder_bytes.min(limits.reorder_bytes / 2);
        limits.flow_unacked_bytes = limits.flow_unacked_bytes.min(limits.unacked_bytes / 2);
        limits
    }
}

/// Something that can keep an inline engine from inspecting a packet. It then either fails open, and lets
/// the packet pass, or fails closed, and drops it. See `Builder::fail_open`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// The flow table is full of established flows. Open: one of them is forgotten. Closed, the default:
    /// packets of new flows are dropped.
    Flows,
    /// A TCP segment is beyond the window or its stream's end, there is no room to keep it, or it repeats
    /// bytes that are no longer kept. Open: it passes, and holes become gaps. Closed, the default: it is dropped.
    Reassembly,
    /// There is no room for incomplete datagrams. Open: the oldest one's fragments pass. Closed, the
    /// default: they are dropped.
    Fragments,
    /// A frame is cut short, malformed or nested too deeply, or has a wrong checksum.
    /// Open: it passes. Closed, the default: it is dropped.
    Decoding,
    /// Packets come faster than they can be inspected. Open: some pass unseen, even of dropped flows.
    /// Closed, the default: the kernel drops them.
    Overload,
    /// A message is too large for its parser. Open: the flow goes on. Closed: it is dropped. By default
    /// it is closed if a verdict may rest on that parser. See [`Interest::passively`](crate::Interest::passively).
    Parsers,
    /// A rule runs out of steps or memory. Open: it does not match. Closed: the flow is dropped. By default it
    /// is closed for `drop` rules, and for the rules that set their bits.
    Rules,
    /// The output takes events too slowly. Open, the default: they are discarded and counted. Closed:
    /// packets wait. This one also holds for a live source that only watches.
    Output,
}

impl Limit {
    /// Every limit.
    pub const ALL: &[Self] = &[
        Self::Flows,
        Self::Reassembly,
        Self::Fragments,
        Self::Decoding,
        Self::Overload,
        Self::Parsers,
        Self::Rules,
        Self::Output,
    ];

    /// Its name in lower case, such as `flows`.
    pub fn name(self) -> &'static str {
        &self.cause()["limit.".len()..]
    }

    /// What its drops are counted under.
    #[doc(hidden)]
    pub fn cause(self) -> &'static str {
        match self {
            Self::Flows => "limit.flows",
            Self::Reassembly => "limit.reassembly",
            Self::Fragments => "limit.fragments",
            Self::Decoding => "limit.decoding",
            Self::Overload => "limit.overload",
            Self::Parsers => "limit.parsers",
            Self::Rules => "limit.rules",
            Self::Output => "limit.output",
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::Limits;

    #[test]
    fn the_defaults_shrink_only_where_memory_is_short() {
        assert_eq!(Limits::within(8 << 30), Limits::default());
        let small = Limits::within(256 << 20);
        let sizes = small.reorder_bytes + small.unacked_bytes + small.parser_bytes + small.look_back_bytes;
        assert!(small.flows > 50_000 && small.flows * 512 + sizes < 192 << 20, "{small:?}");
    }
}
