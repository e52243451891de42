//! Making the groups.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use flowmill_core::Direction;
use flowmill_match::{PatternError, Patterns};
use foldhash::HashMap;

use super::fast_pattern::{self, Grams, Needed, SHORTEST};
use super::probe::Probes;
use super::{Entry, FlowRules, Group, GroupId, Index, PayloadGroups, RuleId};
use crate::buffer::Buffer;
use crate::condition::{Bit, Condition};
use crate::ids::LOGGED;
use crate::ranges::{PortTable, RangeIndex, Ranges};
use crate::rule::{Rule, Scope};
use crate::stake::Stake;
use crate::transform::Transform;

/// Up to this many ports or addresses are few enough to look a rule up by.
const FEW_PORTS: u128 = 2048;
const FEW_ADDRESSES: u128 = 1 << 28;
/// A pattern of this strength is rare enough to be looked for on all ports, in the pass that is made anyway.
const STRONG: usize = 18;
/// These carry most of the traffic, which a pattern of their own would cost a second pass over.
const BUSY_PORTS: [u128; 2] = [80, 443];

struct FastPattern<'a> {
    /// Where it is looked for.
    buffer: Buffer,
    transforms: &'a [Transform],
    bytes: Vec<u8>,
    /// The offsets between which it lies.
    span: (u32, u32),
}

impl<'a> FastPattern<'a> {
    /// Each buffer that is scanned has a price, however short it is. So a pattern is looked for in one
    /// that holds its own, where there is such a one.
    fn new(Needed { section, content, span }: Needed<'a>, grams: &Grams) -> Self {
        let own = Self {
            buffer: section.buffer,
            transforms: &section.transforms,
            bytes: grams.rarest(&content.bytes),
            span,
        };
        match (own.buffer, own.transforms) {
            (buffer, []) if buffer.is_in_start() && own.bytes.len() >= 3 => {
                Self { buffer: Buffer::Start, span: (0, u32::MAX), ..own }
            }
            (Buffer::Host | Buffer::Query | Buffer::Sni, []) => Self {
                transforms: &[Transform::DotPrefix],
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

struct Builder<'a> {
    rules: &'a [Rule],
    patterns: Vec<Option<FastPattern<'a>>>,
    /// By direction, the patterns of the body's set.
    of_bodies: [Vec<(u32, Vec<u8>)>; 2],
    index: Index,
}

impl Index {
    /// The rules must be in the order in which they are to be tried.
    pub(crate) fn new(mut rules: Vec<Rule>) -> Result<Self, PatternError> {
        let stake = Stake::of(&mut rules);
        let (chosen, mut grams) =
            (rules.iter().map(fast_pattern::choose).collect::<Vec<_>>(), Grams::default());
        chosen.iter().flatten().for_each(|chosen| grams.add(&chosen.content.bytes));
        let (mut patterns, mut index) = (Vec::new(), Self::default());
        for ((id, rule), chosen) in (0..).zip(&rules).zip(chosen) {
            let cue = chosen.filter(|chosen| chosen.is_outdone_by_bit(rule));
            index.cues.extend(cue.map(|cue| (id, cue.content.bytes.clone())));
            patterns.push(chosen.filter(|_| cue.is_none()).map(|chosen| FastPattern::new(chosen, &grams)));
        }
        let mut builder = Builder { rules: &rules, patterns, of_bodies: Default::default(), index };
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
        Ok(Self { rules, flows, reads_streams, stake, ..index })
    }
}

impl<'a> Builder<'a> {
    fn numbered(&self) -> impl Iterator<Item = (RuleId, &'a Rule)> + use<'a> {
        (0..).zip(self.rules)
    }

    /// Makes entries for the rules' patterns. Those that are for the matcher are returned with their ids.
    fn entries(
        &mut self,
        members: impl IntoIterator<Item = RuleId>,
        direction: Direction,
    ) -> (Group, Vec<(u32, Vec<u8>)>) {
        let (mut group, mut entries, mut scanned) =
            (Group::default(), BTreeMap::<_, Vec<RuleId>>::new(), Vec::new());
        for id in members {
            let Some(FastPattern { buffer, bytes, span, .. }) = &self.patterns[id as usize] else {
                group.always.push(id);
                continue;
            };
            // A file may start anywhere in a request's body.
            let span = if *buffer == Buffer::File && direction == Direction::ToServer {
                (0, u32::MAX)
            } else {
                *span
            };
            entries.entry((bytes, span, buffer.is_body())).or_default().push(id);
        }
        for (id, ((bytes, (start, depth), is_of_body), rules)) in
            (self.index.entries.len() as u32..).zip(entries)
        {
            self.index.entries.push(Entry { depth, is_of_body, rules: rules.into() });
            match probed(bytes, (start, depth)) {
                Some(starts) => group.probes.add(bytes, starts, id),
                None => scanned.push((id, bytes.clone())),
            }
        }
        group.always.sort_by_key(|&id| self.rules[id as usize].needs_flow_bit());
        group.gated = group.always.iter().filter(|&&id| self.rules[id as usize].needs_flow_bit()).count();
        (group, scanned)
    }

    fn add(&mut self, (mut group, scanned): (Group, Vec<(u32, Vec<u8>)>)) -> Result<GroupId, PatternError> {
        if !scanned.is_empty() {
            group.set = Some(self.index.sets.len() as u32);
            self.index.sets.push(Patterns::caseless(scanned.iter().map(|(id, bytes)| (*id, &bytes[..])))?);
        }
        self.index.groups.push(group);
        Ok(self.index.groups.len() as GroupId - 1)
    }

    fn group(
        &mut self,
        members: impl IntoIterator<Item = RuleId>,
        direction: Direction,
    ) -> Result<GroupId, PatternError> {
        let entries = self.entries(members, direction);
        self.add(entries)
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
        let (mut general, mut by_protocol) = (Vec::new(), BTreeMap::<&'static str, Vec<RuleId>>::new());
        let mut bare = Vec::new();
        let (mut by_ports, mut specific) = (HashMap::<(usize, &Ranges), Vec<RuleId>>::default(), Vec::new());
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
            if rule.sections.iter().all(|section| section.buffer != Buffer::Payload) {
                bare.push((id, rule));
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
        let mut groups =
            PayloadGroups { general: self.group(general.clone(), direction)?, ..PayloadGroups::default() };
        groups.undecided = if specific.is_empty() {
            groups.general
        } else {
            self.group([&general[..], &specific].concat(), direction)?
        };
        let has_bodies = transports == [6] && self.index.bodies[direction].is_some();
        if has_bodies {
            by_protocol.entry("http").or_default();
        }
        for (protocol, own) in by_protocol {
            let (mut group, mut scanned) = self.entries([&general[..], &own].concat(), direction);
            group.covers_body = has_bodies && protocol == "http";
            scanned.extend(self.of_bodies[direction].iter().filter(|_| group.covers_body).cloned());
            groups.by_protocol.push((protocol, self.add((group, scanned))?));
        }
        let mut ports: [Vec<(GroupId, &Ranges)>; 2] = Default::default();
        for ((end, ranges), members) in by_ports {
            ports[end].push((self.group(members, direction)?, ranges));
        }
        groups.by_port = ports.map(|sets| PortTable::new(&sets));
        let allowing = |flags: u8| {
            bare.iter()
                .filter(|(_, rule)| rule.conditions.iter().all(|condition| condition.allows_flags(flags)))
                .map(|&(id, _)| id)
                .collect()
        };
        groups.bare = (0..=if transports == [6] { u8::MAX } else { 0 }).map(allowing).collect();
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
            let patterned =
                self.patterns[id as usize].as_ref().map(|pattern| (pattern.buffer, pattern.transforms));
            let Some((buffer, transforms)) = patterned.or_else(|| Some((unpatterned()?.buffer, &[][..])))
            else {
                continue;
            };
            wanted.add(buffer);
            if rule.scope == Scope::Body {
                of_body.get_or_insert_default().extend(buffer.is_body().then_some(id));
            }
            if !buffer.is_body() {
                fields.entry((buffer, transforms)).or_default().push(id);
            }
        }
        if let Some(members) = of_body {
            let entries = self.entries(members, direction);
            self.of_bodies[direction] = entries.1.clone();
            self.index.bodies[direction] = Some(self.add(entries)?);
        }
        self.index.fields[direction] = vec![Vec::new(); Buffer::COUNT];
        for ((buffer, transforms), members) in fields {
            let group = self.group(members, direction)?;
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
        let has_protocols =
            self.rules.iter().any(|rule| rule.scope == Scope::Flow && !rule.protocols.is_empty());
        FlowRules { has_protocols, by_address: listed.map(|sets| RangeIndex::new(&sets)), others }
    }
}
