//! Making the groups.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use flowmill_core::internal::{Label, PROTOCOL_MISMATCH, WantedFields};
use flowmill_core::{Direction, Field, Yields};
use flowmill_match::{Literals, PatternError};
use flowmill_packet::tcp_flags::ACK;
use foldhash::HashMap;

use super::fast_pattern::{self, Grams, Needed, SHORTEST};
use super::probe::Probes;
use super::rule_list::RuleList;
use super::stake::Stake;
use super::{Entry, EntryId, Group, GroupId, Index, PayloadGroups, ProtocolNeeds, RuleId, Unpatterned};
use crate::buffer::Buffer;
use crate::catalog::Catalog;
use crate::condition::Condition;
use crate::file_test::FileTest;
use crate::memory::{Bit, BitSummary, anomaly_bit};
use crate::ranges::{PortTable, Ranges};
use crate::rule::{Absence, Rule, Scope};
use crate::transform::{Transform, Transforms};

/// Up to this many ports are few enough to look a rule up by.
const FEW_PORTS: u128 = 2048;
/// A pattern of this strength is rare enough to be looked for on all ports, in the pass that is made anyway.
const STRONG: usize = 18;
/// These carry most of the traffic, which a pattern of their own would cost a second pass over.
const BUSY_PORTS: [u128; 2] = [80, 443];

struct FastPattern {
    /// Where it is looked for.
    buffer: Buffer,
    transforms: Transforms,
    bytes: Vec<u8>,
    /// The offsets between which it lies.
    span: (u32, u32),
}

impl FastPattern {
    /// Each buffer that is scanned has a price, however short it is. So a pattern is looked for in one
    /// that holds its own, where there is such a one.
    fn new(Needed { section, content, span }: Needed<'_>, grams: &Grams, catalog: &Catalog) -> Self {
        let bytes = grams.rarest(&content.bytes);
        let own = Self { buffer: section.buffer, transforms: section.transforms.clone(), bytes, span };
        let Some(known) = catalog.describe(own.buffer).filter(|_| own.transforms.is_empty()) else {
            return own;
        };
        match known.within {
            Some(buffer) if own.bytes.len() >= 3 => Self { buffer, span: (0, u32::MAX), ..own },
            _ if known.field.is_domain_name => Self {
                transforms: Transforms::default().then(Transform::DotPrefix),
                span: (span.0.saturating_add(1), span.1.saturating_add(1)),
                ..own
            },
            _ => own,
        }
    }
}

/// Where a pattern may start, if it is better probed for than matched.
fn probed(bytes: &[u8], (start, end): (u32, u32)) -> Option<RangeInclusive<u32>> {
    Some(start..=end - bytes.len() as u32).filter(|starts| !starts.is_empty() && Probes::suit(bytes, starts))
}

/// A pattern, the offsets between which it lies, and whether it is one of a body.
type EntryKey<'a> = (&'a [u8], (u32, u32), bool);
/// A group without its compiled literals, and those with their entries.
type GroupDraft<'a> = (Group, Vec<(EntryId, &'a [u8])>);

struct Builder<'a> {
    rules: &'a [Rule],
    catalog: &'a Catalog,
    patterns: &'a [Option<FastPattern>],
    /// By direction, the literals of the body's group.
    of_bodies: [Vec<(EntryId, &'a [u8])>; 2],
    /// By direction and by id, whether a rule uses a buffer.
    is_wanted: [Vec<bool>; 2],
    /// The id of each literal in the prefilter.
    prefilter_ids: HashMap<&'a [u8], u32>,
    index: Index,
}

impl Index {
    /// The rules must be in the order in which they are to be tried.
    pub(crate) fn new(mut rules: Vec<Rule>, catalog: &Catalog) -> Result<Self, PatternError> {
        let stake = Stake::of(&mut rules, catalog);
        let chosen: Vec<Option<Needed<'_>>> =
            rules.iter().map(|rule| fast_pattern::choose(rule, catalog)).collect();
        let mut grams = Grams::default();
        chosen.iter().flatten().for_each(|chosen| grams.add(&chosen.content.bytes));
        let mut patterns: Vec<Option<FastPattern>> = Vec::with_capacity(rules.len());
        let mut index = Self::default();
        for ((id, rule), chosen) in (0..).zip(&rules).zip(chosen) {
            let cue = chosen.filter(|chosen| chosen.is_outdone_by_bit(rule));
            index.cues.extend(cue.map(|cue| (id, cue.content.bytes.clone())));
            patterns.push(
                chosen.filter(|_| cue.is_none()).map(|chosen| FastPattern::new(chosen, &grams, catalog)),
            );
        }
        let mut builder = Builder {
            rules: &rules,
            catalog,
            patterns: &patterns,
            of_bodies: Default::default(),
            is_wanted: Direction::BOTH.map(|_| vec![false; catalog.buffers.len()]),
            prefilter_ids: HashMap::default(),
            index,
        };
        for direction in Direction::BOTH {
            builder.messages(direction)?;
            for (class, transports) in [&[6][..], &[17], &[1, 58, 132]].into_iter().enumerate() {
                builder.index.payload[class][direction] = builder.payload(transports, direction)?;
            }
        }
        builder.protocols();
        for test in rules.iter().flat_map(Rule::file_tests) {
            if let FileTest::Hash { kind, .. } = test {
                builder.index.subscriptions.file_hashes[*kind as usize] = true;
            }
        }
        let flow_rules = [false, true].map(|has_protocols| {
            let members = builder.numbered().filter(|(_, rule)| rule.scope == Scope::Flow);
            let members = members.filter(|(_, rule)| rule.protocols.is_empty() != has_protocols);
            RuleList::new(members.map(|(id, _)| id).collect(), &rules)
        });
        let reads_streams = rules.iter().any(|rule| {
            rule.reads(|buffer| buffer == Buffer::Payload)
                || rule.bits.iter().any(|bit| matches!(bit, Bit::StreamSize(..)))
        });
        let mut index = builder.index;
        index.sort_anomalies(&rules);
        let has_host_tags = rules.iter().flat_map(Rule::tags).any(|tag| tag.host.is_some());
        Ok(Self { rules, has_host_tags, flow_rules, reads_streams, stake, ..index })
    }

    /// Lists the rules that are about an anomaly alone, and the anomalies that any rule needs.
    fn sort_anomalies(&mut self, rules: &[Rule]) {
        let mut needed: BTreeSet<&'static str> = BTreeSet::new();
        let mut noted: BTreeSet<&'static str> = BTreeSet::new();
        for (id, rule) in (0..).zip(rules) {
            if rule.conditions.iter().any(|condition| matches!(condition, Condition::Protocol(_))) {
                needed.insert(PROTOCOL_MISMATCH);
            }
            let Some(counter) = rule.extras.as_ref().and_then(|extras| extras.anomaly) else { continue };
            needed.insert(counter);
            if rule.scope == Scope::Anomaly {
                self.anomalies.push((counter, id));
            } else {
                noted.insert(counter);
            }
        }
        self.subscriptions.anomalies = needed.into_iter().collect();
        self.anomaly_bits = noted.into_iter().map(|counter| (counter, anomaly_bit(counter))).collect();
    }
}

impl<'a> Builder<'a> {
    fn numbered(&self) -> impl Iterator<Item = (RuleId, &'a Rule)> + use<'a> {
        (0..).zip(self.rules)
    }

    /// Makes entries for the rules' patterns.
    fn draft(&mut self, members: impl IntoIterator<Item = RuleId>, direction: Direction) -> GroupDraft<'a> {
        let mut entries: BTreeMap<EntryKey<'a>, Vec<RuleId>> = BTreeMap::new();
        let mut unpatterned: Vec<RuleId> = Vec::new();
        for id in members {
            let Some(FastPattern { buffer, bytes, span, .. }) = &self.patterns[id as usize] else {
                unpatterned.push(id);
                continue;
            };
            // A file may start anywhere in a request's body.
            let is_upload = matches!(buffer, Buffer::Files(_)) && direction == Direction::ToServer;
            let span = if is_upload { (0, u32::MAX) } else { *span };
            entries.entry((bytes, span, buffer.is_body())).or_default().push(id);
        }
        let allows_empty_packet = |rule: &Rule, tcp_flags: Option<u8>| {
            !rule.reads(|buffer| buffer == Buffer::Payload)
                && rule.conditions.iter().all(|condition| condition.allows_empty_packet(tcp_flags))
        };
        let unpatterned = [
            self.unpatterned(&unpatterned, |_| true),
            self.unpatterned(&unpatterned, |rule| allows_empty_packet(rule, None)),
            self.unpatterned(&unpatterned, |rule| allows_empty_packet(rule, Some(ACK))),
        ];
        let mut group = Group { unpatterned, ..Group::default() };
        let mut literals: Vec<(EntryId, &[u8])> = Vec::new();
        for (id, ((bytes, (start, depth), is_of_body), rules)) in
            (self.index.entries.len() as EntryId..).zip(entries)
        {
            self.index.entries.push(Entry { depth, is_of_body, rules: RuleList::new(rules, self.rules) });
            match probed(bytes, (start, depth)) {
                Some(starts) => group.probes.add(bytes, starts, id),
                None => literals.push((id, bytes)),
            }
        }
        (group, literals)
    }

    fn unpatterned(&self, members: &[RuleId], is_meant: impl Fn(&Rule) -> bool) -> Unpatterned {
        let rule = |id: &RuleId| &self.rules[*id as usize];
        let (free, gated): (Vec<RuleId>, Vec<RuleId>) =
            members.iter().filter(|id| is_meant(rule(id))).partition(|id| rule(id).needed_bits().is_empty());
        let gates =
            gated.iter().map(|id| rule(id).needed_bits()).fold(BitSummary::default(), BitSummary::with);
        Unpatterned { free: RuleList::new(free, self.rules), gated: RuleList::new(gated, self.rules), gates }
    }

    fn add(&mut self, (mut group, literals): GroupDraft<'_>) -> Result<GroupId, PatternError> {
        if !literals.is_empty() {
            group.literals = Some(Literals::caseless(literals)?);
        }
        self.index.groups.push(group);
        Ok(self.index.groups.len() as GroupId - 1)
    }

    /// Adds a group for payload, whose literals a device may search for.
    fn add_for_payload(&mut self, (mut group, literals): GroupDraft<'a>) -> Result<GroupId, PatternError> {
        for &(entry, bytes) in &literals {
            let id = *self.prefilter_ids.entry(bytes).or_insert_with(|| {
                self.index.payload_literals.push(bytes.into());
                self.index.payload_literals.len() as u32 - 1
            });
            group.prefiltered.push((id, entry));
        }
        group.prefiltered.sort_unstable();
        self.add((group, literals))
    }

    fn payload_group(
        &mut self,
        members: &[&[RuleId]],
        direction: Direction,
    ) -> Result<GroupId, PatternError> {
        let draft = self.draft(members.concat(), direction);
        self.add_for_payload(draft)
    }

    /// The end and the ports by which a rule is looked up, if that is better than a pattern on all ports.
    fn ports_of(&self, id: RuleId, rule: &'a Rule) -> Option<(usize, &'a Ranges)> {
        let ports = (0..2).filter_map(|end| Some((end, rule.ends.ports[end].as_deref()?)));
        let (end, ports) =
            ports.min_by_key(|(_, ports)| ports.size()).filter(|(_, ports)| ports.size() <= FEW_PORTS)?;
        let is_for_main_pass =
            self.patterns[id as usize].as_ref().is_some_and(|FastPattern { bytes, span, .. }| {
                let is_strong = bytes.len() >= SHORTEST && fast_pattern::strength(bytes) >= STRONG;
                probed(bytes, *span).is_none()
                    && (is_strong || BUSY_PORTS.iter().any(|&port| ports.contains(port)))
            });
        (!is_for_main_pass).then_some((end, ports))
    }

    fn payload(&mut self, transports: &[u8], direction: Direction) -> Result<PayloadGroups, PatternError> {
        let mut general: Vec<RuleId> = Vec::new();
        let mut specific: Vec<RuleId> = Vec::new();
        let mut by_protocol: HashMap<Label, Vec<RuleId>> = HashMap::default();
        let mut by_ports: HashMap<(usize, &Ranges), Vec<RuleId>> = HashMap::default();
        for (id, rule) in self.numbered() {
            let is_carried =
                rule.transports.is_empty() || rule.transports.iter().any(|own| transports.contains(own));
            let is_excluded = |condition: &Condition| matches!((condition, transports), (Condition::Transport(compare), &[only]) if !compare.holds(only.into()));
            let is_carried = is_carried && !rule.conditions.iter().any(is_excluded);
            if !matches!(rule.scope, Scope::Packet | Scope::Stream)
                || !is_carried
                || !rule.directions[direction]
            {
                continue;
            }
            match self.ports_of(id, rule) {
                Some((end, ports)) => [end, 1 - end]
                    .into_iter()
                    .take(1 + usize::from(rule.ends.is_two_way))
                    .for_each(|end| by_ports.entry((end, ports)).or_default().push(id)),
                None if rule.protocols.is_empty() => general.push(id),
                None => {
                    specific.push(id);
                    rule.protocols
                        .iter()
                        .for_each(|&protocol| by_protocol.entry(protocol).or_default().push(id));
                }
            }
        }
        let first_group = self.index.groups.len();
        let general_group = self.payload_group(&[&general], direction)?;
        let undecided = if specific.is_empty() {
            general_group
        } else {
            self.payload_group(&[&general, &specific], direction)?
        };
        let mut groups = PayloadGroups { general: general_group, undecided, ..PayloadGroups::default() };
        for label in self.catalog.protocols.iter().map(|protocol| protocol.label) {
            let covers_body =
                transports == [6] && self.index.bodies[direction].is_some() && self.catalog.has_bodies(label);
            let own = by_protocol.remove(&label).unwrap_or_default();
            if own.is_empty() && !covers_body {
                continue;
            }
            let (group, mut literals) = self.draft([&general[..], &own].concat(), direction);
            if covers_body {
                literals.extend(&self.of_bodies[direction]);
            }
            groups.by_protocol.resize(groups.by_protocol.len().max(label.index() + 1), general_group);
            groups.by_protocol[label.index()] =
                self.add_for_payload((Group { covers_body, ..group }, literals))?;
        }
        let mut ports: [Vec<(GroupId, &Ranges)>; 2] = Default::default();
        for ((end, ranges), members) in by_ports {
            ports[end].push((self.payload_group(&[&members], direction)?, ranges));
        }
        groups.by_port = ports.map(|sets| PortTable::new(&sets));
        groups.has_unpatterned = std::array::from_fn(|occasion| {
            let mut lists = self.index.groups[first_group..].iter().map(|group| &group.unpatterned[occasion]);
            lists.any(|list| !list.free.is_empty() || !list.gated.is_empty())
        });
        Ok(groups)
    }

    #[allow(
        clippy::mutable_key_type,
        reason = "an expression is hashed by its source, and not by its caches"
    )]
    fn messages(&mut self, direction: Direction) -> Result<(), PatternError> {
        let no_transforms = Transforms::default();
        let mut fields: HashMap<(Buffer, &Transforms), Vec<RuleId>> = HashMap::default();
        let mut of_body: Option<Vec<RuleId>> = None;
        for (id, rule) in self.numbered() {
            if !rule.scope.has_message() || !rule.directions[direction] {
                continue;
            }
            let buffers =
                || rule.sections.iter().map(|section| section.buffer).filter(|buffer| buffer.id().is_some());
            // Without a fast pattern, a rule is tried whenever its body, or else its least common buffer, is there.
            let unpatterned = || {
                let needed = rule.sections.iter().filter(|section| section.absence == Absence::Fails);
                needed.map(|section| section.buffer).filter(|buffer| buffer.id().is_some()).min_by_key(
                    |&buffer| (!buffer.is_body(), self.catalog.is(buffer, |field| field.is_common)),
                )
            };
            let patterned =
                self.patterns[id as usize].as_ref().map(|pattern| (pattern.buffer, &pattern.transforms));
            let trigger = patterned.or_else(|| Some((unpatterned()?, &no_transforms)));
            for used in buffers().chain(trigger.map(|trigger| trigger.0)).filter_map(Buffer::id) {
                self.is_wanted[direction][used as usize] = true;
            }
            if rule.scope == Scope::Update {
                self.index.for_updates[direction].push(id);
                continue;
            }
            if rule.scope == Scope::Body {
                of_body.get_or_insert_default();
            }
            if rule.scope == Scope::File && patterned.is_none() {
                of_body.get_or_insert_default().push(id);
                continue;
            }
            let Some((buffer, transforms)) = trigger else {
                self.index.for_any_message[direction].push(id);
                continue;
            };
            if rule.scope != Scope::Message {
                of_body.get_or_insert_default().extend(buffer.is_body().then_some(id));
            }
            if !buffer.is_body() {
                fields.entry((buffer, transforms)).or_default().push(id);
            }
        }
        if let Some(members) = of_body {
            let draft = self.draft(members, direction);
            self.of_bodies[direction] = draft.1.clone();
            self.index.bodies[direction] = Some(self.add(draft)?);
        }
        self.index.fields[direction] = vec![Vec::new(); self.catalog.buffers.len()];
        for ((buffer, transforms), members) in fields {
            let draft = self.draft(members, direction);
            let group = self.add(draft)?;
            if let Some(id) = buffer.id() {
                self.index.fields[direction][id as usize].push((transforms.clone(), group));
            }
        }
        Ok(())
    }

    /// Works out what is needed of each protocol, once it is known which buffers are used.
    fn protocols(&mut self) {
        for protocol in &self.catalog.protocols {
            let wanted = Direction::BOTH.map(|direction| {
                let used = (0..)
                    .zip(&self.catalog.buffers)
                    .filter(|(id, _)| self.is_wanted[direction][*id as usize]);
                let sources =
                    used.flat_map(|(id, buffer)| buffer.sources.iter().map(move |source| (source, id)));
                let own = sources
                    .filter(|((label, field), _)| *label == protocol.label && field.directions[direction]);
                own.map(|(source, id)| (source.1, id)).collect::<Vec<(Field, u32)>>()
            });

            let has_bodies = protocol.yields == Yields::HeadsAndBodies;
            let mut own = self.rules.iter().filter(|rule| rule.protocols.contains(&protocol.label));
            let is_read = wanted.iter().any(|fields| !fields.is_empty())
                || own.clone().any(|rule| {
                    matches!(rule.scope, Scope::Message | Scope::Body)
                        && !rule.reads(|buffer| buffer.id().is_some())
                });
            let reads_updates = own.clone().any(|rule| rule.scope == Scope::Update);
            // The alert on a datagram's payload shows its message.
            let is_shown = protocol.home_port.is_some()
                && own
                    .clone()
                    .any(|rule| matches!(rule.scope, Scope::Packet | Scope::Stream) && !rule.is_silent);
            let reads_bodies = has_bodies && own.clone().any(|rule| rule.scope == Scope::Body);
            if protocol.has_files
                && own.any(|rule| rule.is_tried_on_files(has_bodies) || rule.filestore().is_some())
            {
                self.index.subscriptions.files.push(protocol.name);
            }
            if let Some(message) = protocol.message.filter(|_| is_read || is_shown) {
                let subscriptions = &mut self.index.subscriptions;
                match protocol.yields {
                    Yields::Heads | Yields::HeadsAndBodies => subscriptions.heads.push(message),
                    _ => subscriptions.messages.push(message),
                }
                if reads_bodies {
                    subscriptions.bodies.push(message);
                }
                if reads_updates {
                    subscriptions.updates.push(message);
                }
            }
            let protocols = &mut self.index.protocols;
            protocols.resize_with(protocols.len().max(protocol.label.index() + 1), || None);
            protocols[protocol.label.index()] = Some(ProtocolNeeds {
                wanted: wanted.map(|fields| WantedFields::new(&fields)),
                has_bodies,
                has_exchanges: is_read && has_bodies,
                segment_kind: protocol.segment_kind,
            });
        }
    }
}
