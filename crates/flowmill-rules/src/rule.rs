//! A rule as it was understood.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use flowmill_core::Direction;
use flowmill_core::internal::Label;

use crate::buffer::Buffer;
use crate::condition::{Bit, BitSummary, Condition, Effect, Holder};
use crate::program::Op;
use crate::ranges::{Ranges, number_of};
use crate::transform::Transforms;

/// What a rule asks for when it matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Action {
    /// No other rule is to apply to the packet, or to the rest of the flow.
    Pass,
    /// An alert, and where rules are [enforced](crate::Ids::enforce), a drop. The `reject` rules have it too.
    Drop,
    /// An alert.
    #[default]
    Alert,
}

/// What a rule is tried on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Scope {
    /// The first packet in each direction, or the first once the protocol is known.
    Flow,
    #[default]
    Packet,
    /// Each piece of a TCP stream with what came before it, and the payload of other packets.
    Stream,
    Message,
    /// A message together with its body.
    Body,
}

/// Addresses and ports, the source's first.
#[derive(Debug, Default)]
pub(crate) struct Ends {
    pub addresses: [Arc<Ranges>; 2],
    /// Absent for `any`, which alone allows transports without ports.
    pub ports: [Option<Arc<Ranges>>; 2],
    pub is_two_way: bool,
}

/// The source and the destination of a packet.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub addresses: [u128; 2],
    pub ports: Option<[u16; 2]>,
}

impl Route {
    #[inline]
    pub(crate) fn of(flow: &flowmill_core::Flow, direction: Direction) -> Self {
        let (source, target): (SocketAddr, SocketAddr) =
            (flow.sender(direction), flow.sender(direction.reverse()));
        let ports = flow.transport().has_ports().then_some([source.port(), target.port()]);
        Self { addresses: [number_of(source.ip()), number_of(target.ip())], ports }
    }
}

impl Ends {
    #[inline]
    pub(crate) fn allow(&self, route: &Route) -> bool {
        let fits = |own: usize, end: usize| {
            self.ports[own]
                .as_ref()
                .is_none_or(|allowed| route.ports.is_some_and(|ports| allowed.contains(ports[end].into())))
                && self.addresses[own].contains(route.addresses[end])
        };
        fits(0, 0) && fits(1, 1) || self.is_two_way && fits(0, 1) && fits(1, 0)
    }
}

/// What must be found in one buffer.
pub(crate) struct Section {
    pub buffer: Buffer,
    pub transforms: Transforms,
    pub ops: Vec<Op>,
    /// Whether [a drop may hang on](crate::compile::stake) its rule.
    pub decides: bool,
}

impl Section {
    pub(crate) fn new(buffer: Buffer, transforms: Transforms) -> Self {
        Self { buffer, transforms, ops: Vec::new(), decides: false }
    }
}

/// Whose matches a threshold counts together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Track {
    Source,
    Destination,
    Pair,
    Rule,
    Flow,
}

/// Which of the matches within a threshold's time become alerts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rate {
    /// `type limit`.
    First,
    /// `type threshold`.
    Every,
    /// `type both`.
    Once,
    /// `detection_filter`.
    Beyond,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Threshold {
    pub rate: Rate,
    pub track: Track,
    pub count: u32,
    pub time: Duration,
}

/// What an alert says of its rule.
#[derive(Debug, Default)]
pub(crate) struct Description {
    pub sid: u32,
    pub gid: u32,
    pub rev: u32,
    pub message: String,
    pub class: Option<String>,
    pub category: String,
    pub priority: Option<u8>,
    pub metadata: String,
    pub references: Vec<String>,
    /// Whether the packet's source is the target of the attack, if the rule says.
    pub is_source_target: Option<bool>,
}

/// A rule that has been loaded.
#[derive(Default)]
pub struct Rule {
    pub(crate) action: Action,
    pub(crate) scope: Scope,
    pub(crate) ends: Arc<Ends>,
    pub(crate) directions: [bool; 2],
    /// The numbers of the transports and the labels of the application protocols. None means any.
    pub(crate) transports: &'static [u8],
    pub(crate) protocols: Vec<Label>,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) bits: Vec<Bit>,
    pub(crate) sections: Vec<Section>,
    pub(crate) effects: Vec<Effect>,
    pub(crate) threshold: Option<Threshold>,
    pub(crate) is_silent: bool,
    /// Whether a drop is told to the packet's source, and to its destination.
    pub(crate) rejects: [bool; 2],
    /// Whether it counts offsets from the start of the payload.
    pub(crate) is_anchored: bool,
    /// Whether further bytes cannot undo a match.
    pub(crate) is_monotone: bool,
    pub(crate) about: Box<Description>,
}

impl Rule {
    /// Its `sid`.
    pub fn sid(&self) -> u32 {
        self.about.sid
    }

    /// Its `gid`, or 1.
    pub fn gid(&self) -> u32 {
        self.about.gid
    }

    /// Its `rev`, or 0.
    pub fn rev(&self) -> u32 {
        self.about.rev
    }

    /// What it asks for.
    pub fn action(&self) -> Action {
        self.action
    }

    /// Its `msg`.
    pub fn message(&self) -> &str {
        &self.about.message
    }

    /// The description of its `classtype`, or nothing.
    pub fn category(&self) -> &str {
        &self.about.category
    }

    /// Its `priority`, or else its class's, or else 3. The most severe is 1.
    pub fn severity(&self) -> u8 {
        self.about.priority.unwrap_or(3)
    }

    /// Each `reference`, such as `cve,2021-44228`.
    pub fn references(&self) -> impl Iterator<Item = &str> {
        self.about.references.iter().map(String::as_str)
    }

    /// The keys and values of its `metadata`.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.about.metadata.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        entries
            .map(|entry| entry.split_once(' ').map_or((entry, ""), |(key, value)| (key, value.trim_start())))
    }

    /// Whether it looks into a buffer that `is_meant`.
    #[inline]
    pub(crate) fn reads(&self, is_meant: impl Fn(Buffer) -> bool) -> bool {
        self.sections.iter().any(|section| is_meant(section.buffer))
    }

    /// Whether a threshold decides on the action too, and not only on the alert.
    pub(crate) fn has_gated_action(&self) -> bool {
        self.action != Action::Alert && self.threshold.is_some_and(|threshold| threshold.rate != Rate::First)
    }

    /// The flow bits of which it needs at least one. There are none if it can match in a flow that has no bit set.
    pub(crate) fn needed_bits(&self) -> BitSummary {
        let needed = self.bits.iter().find_map(|bit| match bit {
            Bit::Is(Holder::Flow, names, true) => Some(names),
            _ => None,
        });
        BitSummary::of(needed.into_iter().flatten().copied())
    }

    /// The flow bits and integers that a match may set.
    #[inline]
    pub(crate) fn set_bits(&self) -> BitSummary {
        BitSummary::of(self.effects.iter().filter_map(|effect| match effect {
            Effect::Bit(Holder::Flow, name, None | Some(true), _) | Effect::Integer(name, ..) => Some(*name),
            _ => None,
        }))
    }

    pub(crate) fn sets_host_bits(&self) -> bool {
        self.effects.iter().any(|effect| matches!(effect, Effect::Bit(holder, ..) if *holder != Holder::Flow))
    }

    /// Whether it may use the tables that all pipelines share.
    pub(crate) fn uses_shared_tables(&self) -> bool {
        self.has_gated_action() || self.sets_host_bits() || self.bits.iter().any(Bit::is_shared)
    }

    /// Rules are tried in this order, so that those that set bits come before those that test them.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        (self.action, self.effects.is_empty(), !self.bits.is_empty(), self.severity())
    }
}

impl std::fmt::Debug for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Rule({}:{}:{} {:?})", self.gid(), self.sid(), self.rev(), self.message())
    }
}
