//! What an inline engine does with a packet that it cannot inspect.

use flowmill_core::internal::FlowFlags;
use flowmill_core::{Flow, Limit};

/// How an engine stands to the traffic.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    /// Whether packets reach their receivers only through it.
    pub is_inline: bool,
    /// Whether they may, as in a loop of the user's own.
    pub may_forward: bool,
    pub is_dry_run: bool,
    /// Whether TCP is normalised where verdicts are enforced.
    pub normalises: bool,
    /// A bit for each limit: whether it fails open, and whether the user has said so.
    open: u8,
    chosen: u8,
}

impl Default for Policy {
    fn default() -> Self {
        let open = [Limit::Parsers, Limit::Rules, Limit::Output].iter().map(|&limit| 1 << limit as u8).sum();
        Self { is_inline: false, may_forward: false, is_dry_run: false, normalises: true, open, chosen: 0 }
    }
}

impl Policy {
    pub(crate) fn set(&mut self, limit: Limit, is_open: bool) {
        self.open = self.open & !(1 << limit as u8) | u8::from(is_open) << limit as u8;
        self.chosen |= 1 << limit as u8;
    }

    #[inline]
    pub(crate) fn is_open(self, limit: Limit) -> bool {
        self.open >> limit as u8 & 1 != 0
    }

    /// Whether a packet is dropped at `limit`.
    #[inline]
    pub(crate) fn drops_at(self, limit: Limit) -> bool {
        self.is_inline && !self.is_open(limit)
    }

    /// The same for a limit that by default is closed only where it `matters` to a verdict.
    pub(crate) fn drops_at_if(self, limit: Limit, matters: bool) -> bool {
        self.drops_at(limit) || self.is_inline && matters && self.chosen >> limit as u8 & 1 == 0
    }

    /// Whether modules get to change packets.
    #[inline]
    pub(crate) fn rewrites(self) -> bool {
        self.may_forward && !self.is_dry_run
    }

    /// Whether a dropped packet is sure not to reach its receiver.
    #[inline]
    pub(crate) fn is_enforced(self) -> bool {
        self.is_inline && !self.is_dry_run
    }

    /// Whether the ends of a flow hear nothing more of each other, so that nothing they send closes or replaces it.
    #[inline]
    pub(crate) fn cuts_off(self, flow: &Flow) -> bool {
        self.is_enforced() && flow.flags.contains(FlowFlags::DROPPED)
    }
}
