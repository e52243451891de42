//! Rules sorted into groups, so that any bytes are searched only for the rules that can apply to them.
//!
//! Payload has groups by transport, direction and application protocol, and by ports. Messages have one
//! for each direction of each buffer with its transforms.

mod build;
mod fast_pattern;
mod probe;
mod rule_list;
pub(crate) mod stake;

use std::any::TypeId;
use std::sync::{Arc, OnceLock};

use flowmill_core::internal::{Label, WantedFields};
use flowmill_core::{Direction, Flow, SegmentKind};
use flowmill_match::{Literals, Patterns};
use flowmill_packet::Transport;
use foldhash::HashMap;

use crate::buffer::BufferId;
use crate::feeds::Dataset;
use crate::memory::{BitSummary, ElephantRate, Name};
use crate::ranges::PortTable;
use crate::rule::{Route, Rule};
use crate::transform::Transforms;
pub(crate) use fast_pattern::LONGEST;
use probe::Probes;
use rule_list::RuleList;
use stake::Stake;

pub(crate) type RuleId = u32;
pub(crate) type GroupId = u32;
pub(crate) type EntryId = u32;
/// What is done to a buffer, and the group that looks at the result.
type View = (Transforms, GroupId);

/// A fast pattern of one group, and the rules that have it.
pub(crate) struct Entry {
    /// The offset by which it must have ended.
    pub depth: u32,
    pub is_of_body: bool,
    pub rules: RuleList,
}

/// What rules without a fast pattern are tried on.
#[derive(Clone, Copy)]
pub(crate) enum Occasion {
    /// Payload, a buffer or a body.
    Bytes,
    EmptyPacket,
    /// An empty TCP segment with no flag but ACK. Half of all packets are such, and hardly any rule can match one.
    BareAck,
}

/// Rules without a fast pattern.
#[derive(Default)]
pub(crate) struct Unpatterned {
    pub free: RuleList,
    /// Those that cannot match in a flow without bits.
    pub gated: RuleList,
    /// The bits of which those need at least one.
    pub gates: BitSummary,
}

/// Rules that look at the same bytes.
#[derive(Default)]
pub(crate) struct Group {
    /// The fast patterns that may lie anywhere. Their ids are those of entries.
    pub literals: Option<Literals>,
    pub probes: Probes,
    /// Whether the literals include those for a body in the same direction, so that one pass serves both.
    pub covers_body: bool,
    unpatterned: [Unpatterned; 3],
    /// For payload, each literal's id in the [prefilter](Index::prefilter) with its entry, in order.
    prefiltered: Vec<(u32, EntryId)>,
}

impl Group {
    #[inline]
    pub(crate) fn unpatterned(&self, occasion: Occasion) -> &Unpatterned {
        &self.unpatterned[occasion as usize]
    }

    /// Its entries for one of the prefilter's patterns.
    pub(crate) fn entries_of(&self, pattern: u32) -> impl Iterator<Item = EntryId> {
        let first = self.prefiltered.partition_point(|known| known.0 < pattern);
        self.prefiltered[first..].iter().take_while(move |known| known.0 == pattern).map(|known| known.1)
    }
}

/// The groups for the payload of one transport in one direction.
#[derive(Default)]
pub(crate) struct PayloadGroups {
    /// The rules for any application protocol.
    general: GroupId,
    /// By the index of a protocol's label, those with its own rules added.
    by_protocol: Vec<GroupId>,
    /// The same with those of all protocols, for a flow that may yet be identified.
    undecided: GroupId,
    /// By source and by destination port, the rules whose patterns would be found too often on others.
    by_port: [PortTable; 2],
    /// For each occasion, whether any of these groups has a rule without a fast pattern.
    has_unpatterned: [bool; 3],
}

/// What the port tables say of a flow. The flow keeps it, since the tables are seldom in the cache.
#[derive(Clone, Copy, Default)]
pub(crate) struct PortMemo {
    /// It is zero until they have been asked. It also tells when the flow's ends have changed their roles.
    client_port: u16,
    /// By direction, the lists for the source and for the destination.
    lists: [[u16; 2]; 2],
}

/// The groups that apply to one payload.
#[derive(Clone, Copy)]
pub(crate) struct GroupList<'a> {
    pub main: GroupId,
    by_port: [&'a [GroupId]; 2],
}

impl GroupList<'_> {
    #[inline]
    pub(crate) fn only(main: GroupId) -> Self {
        Self { main, by_port: [&[]; 2] }
    }

    #[inline(always)]
    pub(crate) fn for_each<'a>(&self, index: &'a Index, mut visit: impl FnMut(&'a Group)) {
        let lists = [std::slice::from_ref(&self.main), self.by_port[0], self.by_port[1]];
        for list in lists {
            for &id in list {
                visit(index.group(id));
            }
        }
    }
}

/// What rules need of one application protocol.
pub(crate) struct ProtocolNeeds {
    /// By direction, the fields of its messages that they use.
    pub wanted: [WantedFields; 2],
    pub has_bodies: bool,
    /// Whether the look-back on its streams ends with each exchange of messages.
    pub has_exchanges: bool,
    pub segment_kind: fn(&Flow, &[u8]) -> SegmentKind,
}

/// The types of the messages of which rules need the whole, the heads, the bodies and the updates.
#[derive(Default)]
pub(crate) struct Subscriptions {
    pub messages: Vec<TypeId>,
    pub heads: Vec<TypeId>,
    pub bodies: Vec<TypeId>,
    pub updates: Vec<TypeId>,
    /// The counters of the anomalies that they need.
    pub anomalies: Vec<&'static str>,
    /// The protocols whose files they need, and by kind whether they need the hash.
    pub files: Vec<&'static str>,
    pub file_hashes: [bool; 3],
}

/// A set of rules, ready to run.
#[derive(Default)]
pub(crate) struct Index {
    pub rules: Vec<Rule>,
    pub entries: Vec<Entry>,
    /// The fast patterns that are looked for only in flows with their rules' bits.
    cues: HashMap<RuleId, Vec<u8>>,
    groups: Vec<Group>,
    /// For TCP, UDP and the rest, by direction.
    payload: [[PayloadGroups; 2]; 3],
    /// By direction and by buffer.
    fields: [Vec<Vec<View>>; 2],
    /// By direction, the rules that may match a message which has none of their buffers.
    pub for_any_message: [Vec<RuleId>; 2],
    /// The rules about anomalies, each with its counter.
    pub anomalies: Vec<(&'static str, RuleId)>,
    /// The counters of the anomalies that rules combine with a search, each with its bit.
    pub anomaly_bits: Vec<(&'static str, Name)>,
    /// By direction, the rules that are tried on heads and on updates.
    pub for_updates: [Vec<RuleId>; 2],
    /// It is there if a rule asks about elephant flows.
    pub elephant_rate: Option<ElephantRate>,
    pub has_host_tags: bool,
    /// The names of flow bits, and as `true` of integers, for alerts to show.
    pub names: HashMap<Name, (Box<str>, bool)>,
    /// The datasets that are written at the end of a run.
    pub saved: Vec<Arc<Dataset>>,
    /// By direction, and only where rules read bodies or files.
    pub bodies: [Option<GroupId>; 2],
    /// The rules that are tried once for each direction of a flow: at its start, and once it has a protocol.
    pub flow_rules: [RuleList; 2],
    /// By the index of their labels.
    protocols: Vec<Option<ProtocolNeeds>>,
    pub subscriptions: Subscriptions,
    /// Whether any rule reads payload, or counts it.
    pub reads_streams: bool,
    pub stake: Stake,
    /// The literals of all groups for payload.
    payload_literals: Vec<Box<[u8]>>,
    prefilter: OnceLock<Option<Patterns>>,
}

impl Index {
    #[inline]
    fn payload(&self, flow: &Flow, direction: Direction) -> &PayloadGroups {
        let class = match flow.transport() {
            Transport::TCP => 0,
            Transport::UDP => 1,
            _ => 2,
        };
        &self.payload[class][direction]
    }

    /// Whether any rule without a fast pattern may be meant for such a packet of a flow.
    #[inline]
    pub(crate) fn has_unpatterned(&self, flow: &Flow, direction: Direction, occasion: Occasion) -> bool {
        self.payload(flow, direction).has_unpatterned[occasion as usize]
    }

    /// The groups for a flow's payload in one direction.
    #[inline]
    pub(crate) fn payload_groups(
        &self,
        (flow, direction): (&Flow, Direction),
        (route, memo): (&Route, &mut PortMemo),
        may_be_identified: bool,
    ) -> GroupList<'_> {
        let groups = self.payload(flow, direction);
        let main = match flow.label() {
            Label::NONE if may_be_identified => groups.undecided,
            label => groups.by_protocol.get(label.index()).copied().unwrap_or(groups.general),
        };
        let Some([source, target]) = route.ports else { return GroupList::only(main) };
        let [client, server] =
            if direction == Direction::ToServer { [source, target] } else { [target, source] };
        if memo.client_port != client || client == 0 {
            let find = |direction: Direction, ports: [u16; 2]| {
                [0, 1].map(|end| self.payload(flow, direction).by_port[end].find(ports[end]))
            };
            memo.client_port = client;
            memo.lists =
                [find(Direction::ToServer, [client, server]), find(Direction::ToClient, [server, client])];
        }
        GroupList { main, by_port: [0, 1].map(|end| groups.by_port[end].list(memo.lists[direction][end])) }
    }

    #[inline]
    pub(crate) fn views(&self, buffer: BufferId, role: Direction) -> &[View] {
        &self.fields[role][buffer as usize]
    }

    #[inline]
    pub(crate) fn protocol(&self, flow: &Flow) -> Option<&ProtocolNeeds> {
        self.protocols.get(flow.protocol.index())?.as_ref()
    }

    /// All fast patterns for payload as one set, for a device. It is compiled when it is first asked for.
    pub(crate) fn prefilter(&self) -> Option<&Patterns> {
        let literals = (0..).zip(self.payload_literals.iter().map(|bytes| &**bytes));
        let compile = || Patterns::caseless(literals).ok().filter(|_| !self.payload_literals.is_empty());
        self.prefilter.get_or_init(compile).as_ref()
    }

    /// Whether a rule has a fast pattern that its group lacks, and that does not end in `bytes` after `old`.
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
