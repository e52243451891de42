//! What verdicts and traffic have done to a flow.

use flowmill_packet::Side;

use crate::limits::Limit;

bitflags::bitflags! {
    /// The state of a flow that its users read through its methods.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct FlowFlags: u16 {
        /// All further packets are dropped.
        const DROPPED = 1 << 0;
        /// The packet that awaits its verdict is to be dropped.
        const DROP_PACKET = 1 << 1;
        /// It stands in for `DROPPED` in a dry run, where the traffic goes on and so is still inspected.
        const WOULD_DROP = 1 << 2;
        /// It stands in for `DROP_PACKET` in a dry run.
        const WOULD_DROP_PACKET = 1 << 3;
        /// All further packets pass without inspection.
        const BYPASSED = 1 << 4;
        /// All further packets go to the dump.
        const DUMPED = 1 << 5;
        /// Every module's filter has ruled the flow out.
        const IGNORED = 1 << 6;
        /// Some payload has been inspected.
        const HAS_PAYLOAD = 1 << 7;
        /// The matcher has a state for the low side's stream.
        const MATCHING_LOW = 1 << 8;
        /// The matcher has a state for the high side's stream.
        const MATCHING_HIGH = 1 << 9;
        /// Bytes of the low side's stream are missing.
        const PARTIAL_LOW = 1 << 10;
        /// Bytes of the high side's stream are missing.
        const PARTIAL_HIGH = 1 << 11;
        /// The low side is told of drops, by a reset or an ICMP error.
        const REJECTED_LOW = 1 << 12;
        /// The high side is told of drops.
        const REJECTED_HIGH = 1 << 13;
        /// The sender of the next packet that is dropped is told of drops.
        const REJECT_SENDER = 1 << 14;
        /// A packet has been dropped since the flow was.
        const CUT_OFF = 1 << 15;
    }
}

impl FlowFlags {
    /// Any of these ends the inspection of a flow.
    pub const UNINSPECTED: Self = Self::DROPPED.union(Self::BYPASSED).union(Self::IGNORED);
    /// Any of these counts the present packet as dropped.
    pub const REFUSED: Self =
        Self::DROPPED.union(Self::DROP_PACKET).union(Self::WOULD_DROP).union(Self::WOULD_DROP_PACKET);

    /// The flag `MATCHING_LOW` or `MATCHING_HIGH`.
    #[inline]
    pub fn matching(side: Side) -> Self {
        if side == Side::Low { Self::MATCHING_LOW } else { Self::MATCHING_HIGH }
    }

    /// The flag `PARTIAL_LOW` or `PARTIAL_HIGH`.
    #[inline]
    pub fn partial(side: Side) -> Self {
        if side == Side::Low { Self::PARTIAL_LOW } else { Self::PARTIAL_HIGH }
    }

    /// The flag `REJECTED_LOW` or `REJECTED_HIGH`.
    #[inline]
    pub fn rejected(side: Side) -> Self {
        if side == Side::Low { Self::REJECTED_LOW } else { Self::REJECTED_HIGH }
    }
}

/// What has dropped a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropCause {
    /// The module at this place in the chain.
    Module(u8),
    /// A limit that fails closed.
    Limit(Limit),
}
