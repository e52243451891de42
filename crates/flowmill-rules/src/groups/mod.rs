//! Rules sorted into groups, so that any bytes are searched only for the rules that can apply to them.
//!
//! Payload has groups by transport, direction and application protocol, and by ports. Messages have one
//! for each direction of each buffer with its transforms.

mod build;
mod fast_pattern;
mod probe;

use flowmill_core::{Direction, Flow};
use flowmill_match::Patterns;
use flowmill_packet::Transport;
use foldhash::HashMap;

use crate::buffer::{Buffer, BufferSet};
use crate::ranges::{PortTable, RangeIndex};
use crate::rule::{Route, Rule};
use crate::stake::Stake;
use crate::transform::Transform;
pub(crate) use fast_pattern::LONGEST;
use probe::Probes;

pub(crate) type RuleId = u32;
pub(crate) type GroupId = u32;
/// What is done to a buffer, and the group that looks at the result.
type View = (Vec<Transform>, GroupId);

/// A fast pattern of one group, and the rules that have it.
pub(crate) struct Entry {
    /// The offset by which it must have ended.
    pub depth: u32,
    pub is_of_body: bool,
    pub rules: Box<[RuleId]>,
}

/// Rules that look at the same bytes.
#[derive(Default)]
pub(crate) struct Group {
    /// The pattern set for the matcher, whose ids are those of entries.
    pub set: Option<u32>,
    pub probes: Probes,
    /// Whether the set also has the patterns for a body in the same direction, so that one pass serves both.
    pub covers_body: bool,
    /// The rules without a fast pattern, and last among them the `gated` ones, which need a bit of the flow.
    always: Vec<RuleId>,
    gated: usize,
}

impl Group {
    #[inline]
    pub(crate) fn unpatterned(&self, has_bits: bool) -> &[RuleId] {
        &self.always[..self.always.len() - if has_bits { 0 } else { self.gated }]
    }
}

/// The groups for the payload of one transport in one direction.
#[derive(Default)]
pub(crate) struct PayloadGroups {
    /// The rules for any application protocol, and those with the rules for each one added.
    general: GroupId,
    by_protocol: Vec<(&'static str, GroupId)>,
    /// The same with those of all protocols, for a flow that may yet be identified.
    undecided: GroupId,
    /// By source and by destination port, the rules whose patterns would be found too often on others.
    by_port: [PortTable; 2],
    /// The rules that read no payload and may match a packet, by its TCP flags, or by 0.
    bare: Vec<Vec<RuleId>>,
}

impl PayloadGroups {
    #[inline]
    pub(crate) fn main(&self, flow: &Flow, may_be_identified: bool) -> GroupId {
        match flow.protocol() {
            Some(protocol) => self
                .by_protocol
                .iter()
                .find(|known| known.0 == protocol)
                .map_or(self.general, |known| known.1),
            None if may_be_identified => self.undecided,
            None => self.general,
        }
    }

    /// The group `main`, and those of the source's and the destination's port.
    #[inline]
    pub(crate) fn with_ports(
        &self,
        main: GroupId,
        route: &Route,
    ) -> impl Iterator<Item = GroupId> + Clone + use<'_> {
        let (source, target) = match route.ports {
            Some([source, target]) => (self.by_port[0].get(source), self.by_port[1].get(target)),
            None => Default::default(),
        };
        [main].into_iter().chain(source.iter().chain(target).copied())
    }

    #[inline]
    pub(crate) fn bare(&self, flags: u8) -> &[RuleId] {
        self.bare.get(usize::from(flags)).map_or(&[], Vec::as_slice)
    }
}

/// The rules that are tried once for each direction of a flow.
#[derive(Default)]
pub(crate) struct FlowRules {
    /// By source and by destination address, those that name few.
    by_address: [RangeIndex; 2],
    others: Vec<RuleId>,
    /// Whether any is for an application protocol.
    pub has_protocols: bool,
}

impl FlowRules {
    #[inline]
    pub(crate) fn of(&self, route: &Route) -> impl Iterator<Item = RuleId> {
        let listed =
            self.by_address.iter().zip(route.addresses).flat_map(|(index, address)| index.find(address));
        listed.chain(self.others.iter().copied())
    }
}

/// A set of rules, ready to run.
#[derive(Default)]
pub(crate) struct Index {
    pub rules: Vec<Rule>,
    pub entries: Vec<Entry>,
    /// The fast patterns that are looked for only in flows with their rules' bits.
    cues: HashMap<RuleId, Vec<u8>>,
    pub groups: Vec<Group>,
    pub sets: Vec<Patterns>,
    /// For TCP, UDP and the rest, by direction.
    payload: [[PayloadGroups; 2]; 3],
    /// By direction and by buffer.
    fields: [Vec<Vec<View>>; 2],
    /// By direction, and only where rules read the body.
    pub bodies: [Option<GroupId>; 2],
    pub flows: FlowRules,
    /// By direction, the buffers that rules use, and those that they need until the end of the body.
    pub wanted: [BufferSet; 2],
    pub kept: [BufferSet; 2],
    /// Whether any rule reads payload, or counts it.
    pub reads_streams: bool,
    pub stake: Stake,
}

impl Index {
    #[inline]
    pub(crate) fn payload(&self, transport: Transport, direction: Direction) -> &PayloadGroups {
        let class = match transport {
            Transport::TCP => 0,
            Transport::UDP => 1,
            _ => 2,
        };
        &self.payload[class][direction]
    }

    #[inline]
    pub(crate) fn field(&self, buffer: Buffer, role: Direction) -> &[View] {
        &self.fields[role][buffer as usize]
    }

    /// Whether a rule has a fast pattern that the matcher lacks, and that does not end in `bytes` after `old`.
    pub(crate) fn lacks_cue(&self, id: RuleId, bytes: &[u8], old: usize) -> bool {
        self.cues.get(&id).is_some_and(|cue| {
            let bytes = &bytes[(old + 1).saturating_sub(cue.len())..];
            let mut starts =
                memchr::memchr2_iter(cue[0].to_ascii_lowercase(), cue[0].to_ascii_uppercase(), bytes);
            !starts.any(|start| {
                bytes.get(start..start + cue.len()).is_some_and(|text| text.eq_ignore_ascii_case(cue))
            })
        })
    }

    #[inline]
    pub(crate) fn group(&self, id: GroupId) -> &Group {
        &self.groups[id as usize]
    }

    #[inline]
    pub(crate) fn rule(&self, id: RuleId) -> &Rule {
        &self.rules[id as usize]
    }
}
