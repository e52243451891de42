//! What a rule may remember of a flow or a host, and its tests of that.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use crate::condition::{Compare, Directions, Relation};

/// The number that stands for the name of a bit or an integer.
pub(crate) type Name = u64;

/// The number for a name, which is the same in every set so that bits outlast a reload. Each `kind` has names of its own.
pub(crate) fn name_of(kind: char, text: &str) -> Name {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((kind, text))
}

/// The name of the bit that an anomaly with this counter sets in its transaction.
pub(crate) fn anomaly_bit(counter: &str) -> Name {
    name_of('a', counter)
}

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
    /// Whether the present transaction has a bit, or with `false`, whether it lacks it. `xbits` sets such bits, and so do
    /// anomalies and the first half of a rule with `=>`.
    OfTransaction(Name, bool),
    /// Whether a variable that an expression has captured, for the flow or else the packet, has these bytes in it.
    Variable {
        is_of_flow: bool,
        name: Arc<str>,
        content: Vec<u8>,
    },
    /// The bytes sent in a direction, counting the SYN.
    StreamSize(Directions, Compare),
    /// Whether a direction has exceeded the rate of an elephant flow.
    Elephant(Directions),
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
    /// Sets a bit of the present transaction to a value, or else toggles it.
    OfTransaction(Name, Option<bool>),
}

/// How often a rule matches that would otherwise do so again and again. It is counted in each direction.
#[derive(Clone, Copy)]
pub(crate) enum Once {
    PerFlow(Name),
    PerTransaction(Name),
}

/// A flow is an elephant once it has sent so many bytes within so many seconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct ElephantRate {
    pub bytes: u64,
    pub seconds: u64,
}
