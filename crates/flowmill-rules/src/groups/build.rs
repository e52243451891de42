//! Making the groups.

use std::collections::BTreeMap;

use flowmill_engine::Direction;
use flowmill_match::{PatternError, Patterns};
use foldhash::HashMap;
use memchr::memmem::Finder;

use super::fast_pattern::{self, Grams, SHORTEST};
use super::{Entry, FlowRules, Group, GroupId, Index, PayloadGroups, RuleId};
use crate::buffer::Buffer;
use crate::condition::Bit;
use crate::ids::LOGGED;
use crate::ranges::{RangeIndex, Ranges};
use crate::rule::{Rule, Scope, Section};
use crate::transform::Transform;

/// Up to this many ports or addresses are few enough to look a rule up by.
const FEW_PORTS: u128 = 2048;
const FEW_ADDRESSES: u128 = 1 << 28;
/// A pattern of this strength is rare enough to be looked for on all ports, in the pass that is made anyway.
const STRONG: usize = 18;
/// Up to this many patterns for some ports are cheaper to look for one by one.
const FEW_PATTERNS: usize = 8;
/// With more short patterns than this, their pass is cheaper than looking for each.
const MOST_PROBES: usize = 32;

/// What a group is searched in.
#[derive(Clone, Copy, PartialEq)]
enum Field {
    /// Payload or a body, which are most of the traffic.
    Bulk,
    Ports,
    Message,
}

struct FastPattern<'a> {
    section: &'a Section,
    bytes: Vec<u8>,
    depth: u32,
}

struct Builder<'a> {
    rules: &'a [Rule],
    patterns: Vec<Option<FastPattern<'a>>>,
    index: Index,
}

impl Index {
    /// The rules must be in the order in which they are to be tried.
    pub(crate) fn new(rules: Vec<Rule>) -> Result<Self, PatternError> {
        let (chosen, mut grams) =
            (rules.iter().map(fast_pattern::choose).collect::<Vec<_>>(), Grams::default());
        chosen.iter().flatten().for_each(|(_, content)| grams.add(&content.bytes));
        let patterns = chosen.into_iter().map(|chosen| {
            let (section, content) = chosen?;
            Some(FastPattern {
                section,
                bytes: grams.rarest(&content.bytes),
                depth: content.depth().unwrap_or(u32::MAX),
            })
        });
        let mut builder = Builder { rules: &rules, patterns: patterns.collect(), index: Self::default() };
        for direction in Direction::BOTH {
            builder.messages(direction)?;
            for (class, transports) in [&[6][..], &[17], &[1, 58, 132]].into_iter().enumerate() {
                builder.index.payload[class][direction] = builder.payload(transports, direction)?;
            }
        }
        let (flows, index) = (builder.flows(), builder.index);
        let reads_streams = rules.iter().any(|rule| {
            rule.sections.iter().any(|section| section.buffer == Buffer::Payload)
                || rule.bits.iter().any(|bit| matches!(bit, Bit::StreamSize { .. }))
        });
        Ok(Self { rules, flows, reads_streams, ..index })
    }
}

impl<'a> Builder<'a> {
    fn numbered(&self) -> impl Iterator<Item = (RuleId, &'a Rule)> + use<'a> {
        (0..).zip(self.rules)
    }

    fn group(
        &mut self,
        members: impl IntoIterator<Item = RuleId>,
        field: Field,
        direction: Direction,
    ) -> Result<GroupId, PatternError> {
        let (mut group, mut entries) = (Group::default(), BTreeMap::<(&[u8], u32), Vec<RuleId>>::new());
        for id in members {
            match &self.patterns[id as usize] {
                // A file may start anywhere in a request's body.
                Some(pattern)
                    if pattern.section.buffer == Buffer::File && direction == Direction::ToServer =>
                {
                    entries.entry((&pattern.bytes, u32::MAX)).or_default().push(id)
                }
                Some(pattern) => entries.entry((&pattern.bytes, pattern.depth)).or_default().push(id),
                None => group.always.push(id),
            }
        }
        // One that must lie near the start is quickly looked for.
        let floating = |is_meant: fn(&[u8]) -> bool| {
            entries.keys().filter(|(bytes, depth)| is_meant(bytes) && *depth > 256).count()
        };
        let probed_below = match field {
            Field::Ports if floating(|_| true) <= FEW_PATTERNS && entries.len() <= MOST_PROBES => usize::MAX,
            Field::Ports | Field::Bulk if floating(|bytes| bytes.len() < SHORTEST) <= MOST_PROBES => SHORTEST,
            _ => 0,
        };
        let mut scanned = Vec::new();
        for (id, ((bytes, depth), rules)) in (self.index.entries.len() as u32..).zip(entries) {
            self.index.entries.push(Entry { depth, rules: rules.into() });
            match bytes.len() < probed_below {
                true => group.probes.push((Finder::new(bytes).into_owned(), id)),
                false => scanned.push((id, bytes)),
            }
        }
        if !scanned.is_empty() {
            group.set = Some(self.index.sets.len() as u32);
            self.index.sets.push(Patterns::caseless(scanned)?);
        }
        self.index.groups.push(group);
        Ok(self.index.groups.len() as GroupId - 1)
    }

    /// The end and the ports by which a rule is looked up, if that is better than a pattern on all ports.
    fn ports_of(&self, id: RuleId, rule: &'a Rule) -> Option<(usize, &'a Ranges)> {
        let is_strong = self.patterns[id as usize].as_ref().is_some_and(|pattern| {
            pattern.bytes.len() >= SHORTEST && fast_pattern::strength(&pattern.bytes) >= STRONG
        });
        let ports = (0..2).filter_map(|end| Some((end, rule.ends.ports[end].as_deref()?)));
        ports
            .min_by_key(|(_, ports)| ports.size())
            .filter(|(_, ports)| !is_strong && ports.size() <= FEW_PORTS)
    }

    fn payload(&mut self, transports: &[u8], direction: Direction) -> Result<PayloadGroups, PatternError> {
        let (mut general, mut by_protocol) = (Vec::new(), BTreeMap::<&'static str, Vec<RuleId>>::new());
        let (mut by_ports, mut specific) = (HashMap::<(usize, &Ranges), Vec<RuleId>>::default(), Vec::new());
        for (id, rule) in self.numbered() {
            let is_carried =
                rule.transports.is_empty() || rule.transports.iter().any(|own| transports.contains(own));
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
                        .for_each(|protocol| by_protocol.entry(protocol).or_default().push(id));
                }
            }
        }
        let mut with_general =
            |own: &[RuleId]| self.group(general.iter().chain(own).copied(), Field::Bulk, direction);
        let mut groups = PayloadGroups { general: with_general(&[])?, ..PayloadGroups::default() };
        groups.undecided = if specific.is_empty() { groups.general } else { with_general(&specific)? };
        for (protocol, own) in by_protocol {
            groups.by_protocol.push((protocol, with_general(&own)?));
        }
        let mut ports: [Vec<(GroupId, &Ranges)>; 2] = Default::default();
        for ((end, ranges), members) in by_ports {
            ports[end].push((self.group(members, Field::Ports, direction)?, ranges));
        }
        groups.by_port = ports.map(|sets| RangeIndex::new(&sets));
        Ok(groups)
    }

    fn messages(&mut self, direction: Direction) -> Result<(), PatternError> {
        let (mut fields, mut of_body) =
            (HashMap::<(Buffer, &[Transform]), Vec<RuleId>>::default(), None::<Vec<RuleId>>);
        let (wanted, kept) = (&mut self.index.wanted[direction], &mut self.index.kept[direction]);
        for (id, rule) in (0..).zip(self.rules).filter(|(_, rule)| {
            matches!(rule.scope, Scope::Message | Scope::Body) && rule.directions[direction]
        }) {
            let logged = LOGGED
                .iter()
                .map(|logged| logged.0)
                .filter(|buffer| buffer.goes(direction) && buffer.protocols().contains(&rule.protocols[0]));
            let is_upload = rule.sections.iter().any(|section| section.buffer == Buffer::File);
            for buffer in rule
                .sections
                .iter()
                .map(|section| section.buffer)
                .chain(logged)
                .chain(is_upload.then_some(Buffer::ContentType))
            {
                wanted.add(buffer);
                if rule.scope == Scope::Body {
                    kept.add(buffer);
                }
            }
            // Without a fast pattern, a rule is tried whenever its body, or else its least common buffer, is there.
            let sections = rule.sections.iter().filter(|section| !section.buffer.protocols().is_empty());
            let unpatterned =
                || sections.min_by_key(|section| (!section.buffer.is_body(), section.buffer.is_common()));
            let Some(section) =
                self.patterns[id as usize].as_ref().map(|pattern| pattern.section).or_else(unpatterned)
            else {
                continue;
            };
            if rule.scope == Scope::Body {
                of_body.get_or_insert_default().extend(section.buffer.is_body().then_some(id));
            }
            if !section.buffer.is_body() {
                fields.entry((section.buffer, &section.transforms)).or_default().push(id);
            }
        }
        self.index.bodies[direction] =
            of_body.map(|members| self.group(members, Field::Bulk, direction)).transpose()?;
        self.index.fields[direction] = vec![Vec::new(); Buffer::COUNT];
        for ((buffer, transforms), members) in fields {
            let group = self.group(members, Field::Message, direction)?;
            self.index.fields[direction][buffer as usize].push((transforms.into(), group));
        }
        Ok(())
    }

    fn flows(&self) -> FlowRules {
        let (mut listed, mut others) = (<[Vec<(RuleId, &Ranges)>; 2]>::default(), Vec::new());
        for (id, rule) in self.numbered().filter(|(_, rule)| rule.scope == Scope::Flow) {
            let end = usize::from(rule.ends.addresses[1].size() < rule.ends.addresses[0].size());
            match &*rule.ends.addresses[end] {
                addresses if addresses.size() > FEW_ADDRESSES && addresses.as_slice().len() < 4 => {
                    others.push(id)
                }
                addresses => [end, 1 - end]
                    .into_iter()
                    .take(1 + usize::from(rule.ends.is_two_way))
                    .for_each(|end| listed[end].push((id, addresses))),
            }
        }
        FlowRules { by_address: listed.map(|sets| RangeIndex::new(&sets)), others }
    }
}
