//! What a rule may remember of a flow or a host, and its tests of that.

use std::sync::Arc;
use std::time::Duration;

use crate::condition::{Compare, Relation};

/// The number that stands for the name of a bit or an integer.
pub(crate) type Name = u64;

/// A set of names of flow bits that may seem to hold others too.
#[derive(Clone, Copy, Default)]
pub(crate) struct BitSummary(u64);

impl BitSummary {
    pub(crate) const ALL: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn of(names: impl IntoIterator<Item = Name>) -> Self {
        Self(names.into_iter().fold(0, |summary, name| summary | 1 << (name % 64)))
    }

    #[inline]
    pub(crate) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub(crate) fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

/// Whom a bit belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    Flow,
    Source,
    Destination,
    Pair,
}

/// The right side of a `flowint`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Amount {
    Number(u32),
    Integer(Name),
}

/// A test of what the module remembers.
#[derive(Clone, Debug)]
pub(crate) enum Bit {
    /// Whether any of these is set, or with `false`, whether any is not.
    Is(Holder, Vec<Name>, bool),
    Integer(Name, Relation, Amount),
    /// Whether the request of the present transaction has matched the other half of its rule.
    Request(Name),
    /// Whether a variable that an expression has captured, for the flow or else the packet, has these bytes in it.
    Variable {
        is_of_flow: bool,
        name: Arc<str>,
        content: Vec<u8>,
    },
    /// The bytes sent in a direction, counting the SYN.
    StreamSize {
        directions: [bool; 2],
        needs_both: bool,
        compare: Compare,
    },
}

impl Bit {
    /// Whether it tests a bit of a host or a pair of them, which all pipelines share.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self, Self::Is(holder, ..) if *holder != Holder::Flow)
    }
}

/// What a match changes.
#[derive(Clone, Debug)]
pub(crate) enum Effect {
    /// Sets a bit to a value, or else toggles it. A host's bit lasts for the given time.
    Bit(Holder, Name, Option<bool>, Duration),
    /// `=`, `+` or `-`.
    Integer(Name, char, Amount),
    /// Notes that the request of the present transaction has matched.
    Request(Name),
}
