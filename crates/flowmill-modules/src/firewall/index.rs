//! Finding the few rules that may match a packet.
//!
//! TCP, UDP and the other transports each have trees for both IP versions. Each rule is filed under one of its four fields: the one whose values the fewest other rules share.
//! The values are prefixes, so they nest, and a search leads to the innermost and from there outwards.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use flowmill_packet::Transport;
use ipnet::IpNet;

use super::syntax::{Action, Rule};

/// A packet as rules see it.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub transport: Transport,
    /// The source and the destination.
    pub ends: [SocketAddr; 2],
}

impl Route {
    pub(super) fn reverse(self) -> Self {
        Self { ends: [self.ends[1], self.ends[0]], ..self }
    }

    fn fits(&self, rule: &Rule) -> bool {
        let has_address = |(nets, end): (&Vec<IpNet>, SocketAddr)| {
            nets.is_empty()
                || nets
                    .get(nets.partition_point(|net| net.broadcast() < end.ip()))
                    .is_some_and(|net| net.contains(&end.ip()))
        };
        let has_port = |(ranges, end): (&Vec<RangeInclusive<u16>>, SocketAddr)| {
            ranges.is_empty()
                || ranges
                    .get(ranges.partition_point(|range| *range.end() < end.port()))
                    .is_some_and(|range| range.contains(&end.port()))
        };
        (rule.transports.is_empty() || rule.transports.contains(&self.transport))
            && (self.transport.has_ports() || !rule.has_ports())
            && rule.addresses.iter().zip(self.ends).all(has_address)
            && rule.ports.iter().zip(self.ends).all(has_port)
    }
}

/// An address of one IP version as a number, or a port.
trait Key: Copy + Ord + Default + Into<u128> {
    const MAX: Self;
    fn narrow(value: u128) -> Self;
    fn of(address: IpAddr) -> Option<Self>;
}

impl Key for u32 {
    const MAX: Self = Self::MAX;

    fn narrow(value: u128) -> Self {
        value as Self
    }

    fn of(address: IpAddr) -> Option<Self> {
        if let IpAddr::V4(address) = address { Some(address.into()) } else { None }
    }
}

impl Key for u128 {
    const MAX: Self = Self::MAX;

    fn narrow(value: u128) -> Self {
        value
    }

    fn of(address: IpAddr) -> Option<Self> {
        if let IpAddr::V6(address) = address { Some(address.into()) } else { None }
    }
}

/// The first and the last value of a prefix.
type Span<K> = (K, K);

/// What can be said of a rule without reading it.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub rule: u32,
    pub action: Action,
    pub has_protocols: bool,
    /// Whether the rule fits all packets within its entry's bounds.
    is_exact: bool,
}

#[derive(Clone, Copy)]
struct Entry<K> {
    candidate: Candidate,
    addresses: [Span<K>; 2],
    ports: [Span<u16>; 2],
}

/// A stretch of values with the same innermost prefix.
#[derive(Clone, Copy, Default)]
struct Node<K> {
    start: K,
    /// That prefix's entries, in the order of their rules.
    entries: (u32, u32),
    /// A node of the prefix around it. Node 0 stands for none.
    parent: u32,
}

/// The rules that are filed under one field.
struct Tree<K> {
    nodes: Vec<Node<K>>,
    /// For each of many equal parts of the range from `low` on, the last node that starts before it.
    guide: Vec<u32>,
    low: K,
    shift: u32,
    entries: Vec<Entry<K>>,
}

impl<K: Key> Tree<K> {
    fn new(mut filed: Vec<(Span<K>, Entry<K>)>) -> Self {
        filed.sort_by_key(|((first, last), entry)| (*first, std::cmp::Reverse(*last), entry.candidate.rule));
        // The prefixes that the sweep is in, each with its last value and its node.
        let (mut nodes, mut open, mut at): (_, Vec<(K, u32)>, u32) = (vec![Node::default()], Vec::new(), 0);
        for same in filed.chunk_by(|a, b| a.0 == b.0).map(Some).chain([None]) {
            while let Some((last, _)) = open.pop_if(|(last, _)| same.is_none_or(|same| *last < same[0].0.0)) {
                if last < K::MAX {
                    let outer = nodes[open.last().map_or(0, |outer| outer.1 as usize)];
                    nodes.push(Node { start: K::narrow(last.into() + 1), ..outer });
                }
            }
            let Some(same @ &[((start, last), _), ..]) = same else { break };
            let (entries, parent) = ((at, at + same.len() as u32), open.last().map_or(0, |outer| outer.1));
            open.push((last, nodes.len() as u32));
            nodes.push(Node { start, entries, parent });
            at = entries.1;
        }
        let (low, high) =
            (nodes.get(1).map_or(K::default(), |node| node.start), nodes[nodes.len() - 1].start);
        let range = high.into() - low.into();
        let shift = (range / nodes.len() as u128).checked_ilog2().map_or(0, |bits| bits + 1).min(127);
        let before = |part: u128| {
            nodes[1..].partition_point(|node| (node.start.into() - low.into()) >> shift < part) as u32
        };
        let guide = (0..=(range >> shift) + 1).map(before).collect();
        Self { nodes, guide, low, shift, entries: filed.into_iter().map(|filed| filed.1).collect() }
    }

    /// Appends it for a device, and returns where it starts: the number of nodes, then for each its start in four words,
    /// where its entries start and end, and its parent. An entry is the place of its rule.
    fn flatten(&self, places: &[u32], words: &mut Vec<u32>) -> u32 {
        let first_entry = words.len() as u32;
        words.extend(self.entries.iter().map(|entry| places[entry.candidate.rule as usize]));
        let place = words.len() as u32;
        words.push(self.nodes.len() as u32);
        for &Node { start, entries, parent } in &self.nodes {
            words.extend([96, 64, 32, 0].map(|shift| (start.into() >> shift) as u32));
            words.extend([first_entry + entries.0, first_entry + entries.1, parent]);
        }
        place
    }

    /// The entries of each prefix that holds `value`.
    #[inline]
    fn find(&self, value: K, mut visit: impl FnMut(&[Entry<K>])) {
        let Some(offset) = value.into().checked_sub(self.low.into()) else { return };
        let part = (offset >> self.shift).min(self.guide.len() as u128 - 2) as usize;
        let (from, to) = (self.guide[part] as usize, self.guide[part + 1] as usize);
        let mut node = from + self.nodes[from + 1..to + 1].partition_point(|node| node.start <= value);
        while node != 0 {
            let Node { entries: (start, end), parent, .. } = self.nodes[node];
            visit(&self.entries[start as usize..end as usize]);
            node = parent as usize;
        }
    }
}

/// The prefixes that make up a range of ports.
fn port_prefixes<K: Key>(range: &RangeInclusive<u16>) -> impl Iterator<Item = Span<K>> + use<K> {
    let (mut at, end) = (u32::from(*range.start()), u32::from(*range.end()) + 1);
    std::iter::from_fn(move || {
        let len = 1 << at.trailing_zeros().min((end - at).checked_ilog2()?);
        at += len;
        Some((K::narrow((at - len).into()), K::narrow((at - 1).into())))
    })
}

/// For the two addresses and the two ports, the prefixes that a rule has, if it is for this IP version.
fn fields<K: Key>(rule: &Rule) -> Option<[Vec<Span<K>>; 4]> {
    let [from, to] = rule.addresses.each_ref().map(|nets| {
        let spans: Vec<Span<K>> =
            nets.iter().filter_map(|net| K::of(net.network()).zip(K::of(net.broadcast()))).collect();
        (nets.is_empty() || !spans.is_empty()).then_some(spans)
    });
    let [sport, port] = rule.ports.each_ref().map(|ranges| ranges.iter().flat_map(port_prefixes).collect());
    Some([from?, to?, sport, port])
}

/// Which trees are for a transport.
fn class(transport: Transport) -> usize {
    match transport {
        Transport::TCP => 0,
        Transport::UDP => 1,
        _ => 2,
    }
}

/// A tree for each field, with the rules for one class of transports.
fn plant<K: Key>(rules: &[Rule], of_class: usize) -> [Tree<K>; 4] {
    let is_meant = |rule: &Rule| {
        rule.transports.is_empty() || rule.transports.iter().any(|&transport| class(transport) == of_class)
    };
    let fields = || {
        (0..)
            .zip(rules)
            .filter(|(_, rule)| is_meant(rule))
            .filter_map(|(index, rule)| Some((index, rule, fields::<K>(rule)?)))
    };
    let key = |field: usize, &(first, last): &Span<K>| (field, first.into(), last.into());
    let mut sharers: HashMap<(usize, u128, u128), usize> = HashMap::new();
    for (field, spans) in fields().flat_map(|(_, _, fields)| fields.into_iter().enumerate()) {
        spans.iter().for_each(|span| *sharers.entry(key(field, span)).or_default() += 1);
    }
    let (mut filed, all): ([Vec<_>; 4], Span<K>) = (Default::default(), (K::default(), K::MAX));
    for (index, rule, fields) in fields() {
        let crowd = |&field: &usize| {
            fields[field].iter().map(|span| sharers[&key(field, span)]).max().unwrap_or(usize::MAX)
        };
        // With equal crowds an address is better, since few packets have any one.
        let chosen = (0..4).min_by_key(crowd).unwrap_or(0);
        let addresses = [0, 1].map(|end| {
            fields[end].first().zip(fields[end].last()).map_or(all, |(first, last)| (first.0, last.1))
        });
        let ports = rule.ports.each_ref().map(|ranges| {
            ranges
                .first()
                .zip(ranges.last())
                .map_or((0, u16::MAX), |(first, last)| (*first.start(), *last.end()))
        });
        let lens = [fields[0].len(), fields[1].len(), rule.ports[0].len(), rule.ports[1].len()];
        let is_exact = (0..4).all(|field| field == chosen || lens[field] <= 1)
            && (of_class < 2 || rule.transports.is_empty() && !rule.has_ports());
        let candidate = Candidate {
            rule: index,
            action: rule.action,
            has_protocols: !rule.protocols.is_empty(),
            is_exact,
        };
        let spans = if fields[chosen].is_empty() { &[all][..] } else { &fields[chosen] };
        filed[chosen].extend(spans.iter().map(|&span| (span, Entry { candidate, addresses, ports })));
    }
    filed.map(Tree::new)
}

pub(super) struct Index {
    v4: [[Tree<u32>; 4]; 3],
    v6: [[Tree<u128>; 4]; 3],
}

impl Index {
    pub(super) fn new(rules: &[Rule]) -> Self {
        Self {
            v4: [0, 1, 2].map(|class| plant(rules, class)),
            v6: [0, 1, 2].map(|class| plant(rules, class)),
        }
    }

    /// Appends the trees of TCP and UDP for a device, which has the rules at `places`, and returns where each starts.
    pub(super) fn flatten(&self, places: &[u32], words: &mut Vec<u32>) -> Vec<u32> {
        let mut trees: Vec<u32> =
            self.v4[..2].iter().flatten().map(|tree| tree.flatten(places, words)).collect();
        trees.extend(self.v6[..2].iter().flatten().map(|tree| tree.flatten(places, words)));
        trees
    }

    /// Shows `visit` the rules that fit, in any order. It returns the index from which none is of interest.
    #[inline]
    pub(super) fn search(&self, rules: &[Rule], route: &Route, visit: impl FnMut(Candidate) -> u32) {
        match route.ends[0] {
            SocketAddr::V4(_) => search(&self.v4[class(route.transport)], rules, route, visit),
            SocketAddr::V6(_) => search(&self.v6[class(route.transport)], rules, route, visit),
        }
    }
}

#[inline]
fn search<K: Key>(
    trees: &[Tree<K>; 4],
    rules: &[Rule],
    route: &Route,
    mut visit: impl FnMut(Candidate) -> u32,
) {
    let (addresses, ports) =
        (route.ends.map(|end| K::of(end.ip()).unwrap_or_default()), route.ends.map(|end| end.port()));
    let (values, mut limit) =
        ([addresses[0], addresses[1], K::narrow(ports[0].into()), K::narrow(ports[1].into())], u32::MAX);
    for (tree, value) in trees.iter().zip(values) {
        tree.find(value, |entries| {
            for entry @ Entry { candidate, .. } in entries {
                if candidate.rule >= limit {
                    break;
                }
                let is_within = |end: usize| {
                    (entry.addresses[end].0..=entry.addresses[end].1).contains(&addresses[end])
                        && (entry.ports[end].0..=entry.ports[end].1).contains(&ports[end])
                };
                if is_within(0)
                    && is_within(1)
                    && (candidate.is_exact || route.fits(&rules[candidate.rule as usize]))
                {
                    limit = visit(*candidate);
                }
            }
        });
    }
}
