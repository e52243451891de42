//! What an inline engine does with a packet that it cannot inspect.

use std::fmt;

/// Something that can keep an inline engine from inspecting a packet. It then either fails open, and lets
/// the packet pass, or fails closed, and drops it. See [`Builder::fail_open`](crate::Builder::fail_open).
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
    pub(crate) fn cause(self) -> &'static str {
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

/// What has dropped a packet: a module by its index, or after those a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cause(u16);

impl Cause {
    /// That of a flow from which nothing was dropped. It has no name.
    pub(crate) const NONE: Self = Self(u16::MAX);

    pub(crate) fn module(link: u8) -> Self {
        Self(link.into())
    }

    pub(crate) fn limit(limit: Limit) -> Self {
        Self(256 + limit as u16)
    }

    pub(crate) fn name(self, module: impl FnOnce(usize) -> &'static str) -> &'static str {
        let index = usize::from(self.0);
        index.checked_sub(256).map_or_else(|| module(index), |limit| Limit::ALL[limit].cause())
    }
}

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
}
