//! A rule as it was understood.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flowmill_core::Direction;
use flowmill_core::internal::Label;
use smallvec::SmallVec;

use crate::buffer::Buffer;
use crate::condition::{Condition, Occurrence};
use crate::feeds::Lookup;
use crate::file_test::{FileTest, Filestore};
use crate::memory::{Bit, BitSummary, Effect, Holder, Once};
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
    /// A message at its head, and again at each update.
    Update,
    /// A message together with its body.
    Body,
    /// A file, by more than its content, together with its message.
    File,
    /// Something unusual that a parser has counted.
    Anomaly,
}

impl Scope {
    /// Whether a rule of this scope is tried with a message at hand, and so with its transaction.
    pub(crate) fn has_message(self) -> bool {
        matches!(self, Self::Message | Self::Update | Self::Body | Self::File)
    }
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

/// What it means to a section that a message lacks its buffer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Absence {
    Fails,
    /// The section matches then, and otherwise if its steps do.
    Enough,
    /// It matches only then.
    Needed,
}

/// What must be found in one buffer.
pub(crate) struct Section {
    pub buffer: Buffer,
    pub transforms: Transforms,
    pub ops: Vec<Op>,
    pub absence: Absence,
    pub occurrence: Occurrence,
    /// Whether a step reads a number in the byte order of the message.
    pub needs_byte_order: bool,
    /// Whether [a drop may hang on](crate::compile::stake) its rule.
    pub decides: bool,
}

impl Section {
    pub(crate) fn new(buffer: Buffer, transforms: Transforms) -> Self {
        Self {
            buffer,
            transforms,
            ops: Vec::new(),
            absence: Absence::Fails,
            occurrence: Occurrence::Any,
            needs_byte_order: false,
            decides: false,
        }
    }

    /// Whether it asks for nothing.
    pub(crate) fn is_empty(&self) -> bool {
        self.ops.is_empty() && self.absence != Absence::Needed
    }

    /// Whether each text of a repeated field must be tried, because it is saved or is a key for a dataset that rules change.
    pub(crate) fn takes_every_text(&self) -> bool {
        matches!(self.ops[..], [Op::Store]) || self.changing_lookups().next().is_some()
    }

    /// Its lookups in datasets that rules change.
    pub(crate) fn changing_lookups(&self) -> impl Iterator<Item = &Lookup> {
        let steps = self.ops.iter().flat_map(|op| match op {
            Op::Base64 { ops, .. } => &ops[..],
            op => std::slice::from_ref(op),
        });
        steps.filter_map(|op| match op {
            Op::Lookup(lookup) if lookup.dataset.is_changing() => Some(&**lookup),
            _ => None,
        })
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
    /// `type backoff`: the match at the count, and those at that times each power of this.
    Backoff(u32),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Threshold {
    pub rate: Rate,
    pub track: Track,
    pub count: u32,
    pub time: Duration,
}

/// Another action for a rule that matches too often.
#[derive(Clone, Copy)]
pub(crate) struct RateFilter {
    pub track: Track,
    /// The matches within `time` that keep the rule's own action.
    pub count: u32,
    pub time: Duration,
    /// How long the other action then lasts.
    pub timeout: Duration,
    pub action: Action,
    pub rejects: [bool; 2],
}

/// The hosts about which a rule raises no alert. Its action still holds.
pub(crate) struct Suppression {
    /// Whether they count as the source, and as the destination.
    pub ends: [bool; 2],
    pub addresses: Arc<Ranges>,
}

#[derive(Clone, Copy)]
pub(crate) enum TagMeasure {
    Packets,
    Bytes,
    Seconds,
}

/// The packets after a match that are logged.
#[derive(Clone, Copy)]
pub(crate) struct Tag {
    /// Those of the source, as 0, or of the destination. Otherwise they are those of the flow.
    pub host: Option<usize>,
    pub count: u32,
    pub measure: TagMeasure,
}

/// What few rules have.
#[derive(Default)]
pub(crate) struct Extras {
    pub suppressions: Vec<Arc<Suppression>>,
    pub rate_filter: Option<RateFilter>,
    pub tags: Vec<Tag>,
    pub bypasses: bool,
    pub file_tests: Vec<FileTest>,
    pub filestore: Option<Filestore>,
    /// The counter of the anomaly that it is about.
    pub anomaly: Option<&'static str>,
    pub once: Option<Once>,
    /// Whether a match turns off the events of its transaction.
    pub stops_logging: bool,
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
    /// The members of `alert` that are the same in all of its events. They are written at its first.
    pub json: OnceLock<Box<[u8]>>,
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
    pub(crate) protocols: SmallVec<[Label; 8]>,
    /// Whether it has `flow:established`. Nearly all rules do, so that is tested without loading their other conditions.
    pub(crate) needs_established: bool,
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
    /// Whether it is the part of a rule with `=>` that looks at the request, and only leaves a note for the other.
    pub(crate) is_request_half: bool,
    pub(crate) extras: Option<Box<Extras>>,
    pub(crate) about: Box<Description>,
}

impl Rule {
    /// A rule on an application protocol alone is tried once in each direction. With a threshold or a rate filter it is tried
    /// on each packet, since their counts are written for the packets that Suricata matches.
    pub(crate) fn widen_scope_for_rates(&mut self) {
        let has_rate = self.threshold.is_some()
            || self.extras.as_ref().is_some_and(|extras| extras.rate_filter.is_some());
        if has_rate && self.scope == Scope::Flow && !self.protocols.is_empty() {
            self.scope = Scope::Packet;
        }
    }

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

    pub(crate) fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    #[inline]
    pub(crate) fn rate_filter(&self) -> Option<&RateFilter> {
        self.extras.as_ref()?.rate_filter.as_ref()
    }

    #[inline]
    pub(crate) fn once(&self) -> Option<Once> {
        self.extras.as_ref()?.once
    }

    /// Whether it may match a message because that has no body.
    #[inline]
    pub(crate) fn allows_absent_body(&self) -> bool {
        self.sections.iter().any(|section| section.buffer.is_body() && section.absence != Absence::Fails)
    }

    #[inline]
    pub(crate) fn tags(&self) -> &[Tag] {
        self.extras.as_ref().map_or(&[], |extras| &extras.tags)
    }

    /// Whether it is tried on the files of a protocol. Where that `has_bodies`, a search of content alone is made in
    /// those, since they are scanned together with their stream.
    #[inline]
    pub(crate) fn is_tried_on_files(&self, has_bodies: bool) -> bool {
        self.scope == Scope::File || !has_bodies && self.reads(Buffer::is_body)
    }

    #[inline]
    pub(crate) fn file_tests(&self) -> &[FileTest] {
        self.extras.as_ref().map_or(&[], |extras| &extras.file_tests)
    }

    #[inline]
    pub(crate) fn filestore(&self) -> Option<Filestore> {
        self.extras.as_ref()?.filestore
    }

    /// Whether a match on this route raises no alert.
    #[inline]
    pub(crate) fn is_silent_on(&self, route: &Route) -> bool {
        let suppresses = |suppression: &Arc<Suppression>| {
            (0..2).any(|end| suppression.ends[end] && suppression.addresses.contains(route.addresses[end]))
        };
        self.is_silent
            || self.extras.as_ref().is_some_and(|extras| extras.suppressions.iter().any(suppresses))
    }

    /// Whether a match may have this action, by the rule itself or by its rate filter.
    #[inline]
    pub(crate) fn may(&self, action: Action) -> bool {
        self.action == action || self.rate_filter().is_some_and(|filter| filter.action == action)
    }

    /// Whether a match may decide on its packet.
    #[inline]
    pub(crate) fn may_act(&self) -> bool {
        self.may(Action::Drop) || self.may(Action::Pass)
    }

    /// Whether a threshold decides on the action too, and not only on the alert.
    pub(crate) fn has_gated_action(&self) -> bool {
        self.action != Action::Alert
            && self
                .threshold
                .is_some_and(|threshold| !matches!(threshold.rate, Rate::First | Rate::Backoff(_)))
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
        self.has_gated_action()
            || self.sets_host_bits()
            || self.bits.iter().any(Bit::is_shared)
            || self.rate_filter().is_some()
            || self.tags().iter().any(|tag| tag.host.is_some())
            || self.sections.iter().any(|section| section.changing_lookups().next().is_some())
    }

    /// Rules are tried in this order, so that those that set bits come before those that test them.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        (!self.is_request_half, self.action, self.effects.is_empty(), !self.bits.is_empty(), self.severity())
    }
}

impl std::fmt::Debug for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Rule({}:{}:{} {:?})", self.gid(), self.sid(), self.rev(), self.message())
    }
}
