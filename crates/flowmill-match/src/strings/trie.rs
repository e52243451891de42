//! An Aho-Corasick automaton in a compact form.
//!
//! Nodes are numbered depth first, so a node's first child follows it, and a walk along one string reads
//! two bytes for each, in order. Only further children need a lookup.

use super::SHORTEST;
use crate::State;
use crate::compile::literal::Literal;

pub(crate) const ROOT: State = 0;

/// Facts about a node, as bits.
const HAS_CHILD: u8 = 1;
const HAS_MORE: u8 = 2;
const ENDS_STRING: u8 = 4;

/// A hash table from keys to nodes, in which the root marks a free place. Its keys come from the
/// patterns, so traffic cannot lengthen its runs.
struct Map(Vec<(u32, State)>);

impl Map {
    fn new(entries: &[(u32, State)]) -> Self {
        let mut map = Self(vec![(0, ROOT); (2 * entries.len() + 1).next_power_of_two()]);
        for &entry in entries {
            let place = map.place(entry.0);
            map.0[place] = entry;
        }
        map
    }

    #[inline(always)]
    fn place(&self, key: u32) -> usize {
        let (mask, mut place) =
            (self.0.len() - 1, (u64::from(key).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 36) as usize);
        while self.0[place & mask].0 != key && self.0[place & mask].1 != ROOT {
            place += 1;
        }
        place & mask
    }

    #[inline(always)]
    fn get(&self, key: u32) -> Option<State> {
        Some(self.0[self.place(key)].1).filter(|&node| node != ROOT)
    }
}

/// What only the streaming walk needs of a node.
#[derive(Clone, Copy, Default)]
struct Links {
    /// The longest proper suffix that is a node, and the longest that is a string.
    failure: State,
    shorter: State,
    depth: u32,
}

pub(crate) struct Trie {
    pub fold: [u8; 256],
    /// For each node, the byte that leads to its first child, and its facts.
    nodes: Vec<[u8; 2]>,
    /// By the parent's number and the byte.
    other_children: Map,
    /// The nodes after four bytes, by those.
    entries: Map,
    /// By its node, where a string's ids start among `ids`, plus one. Each list has its length first.
    strings: Map,
    ids: Vec<u32>,
    links: Vec<Links>,
}

impl Trie {
    pub(super) fn new(literals: &[Literal], is_caseless: bool) -> Self {
        let mut sorted: Vec<&Literal> = literals.iter().collect();
        sorted.sort_by(|a, b| a.bytes.cmp(&b.bytes));
        let (mut nodes, mut links, mut ids) = (vec![[0; 2]], vec![Links::default()], Vec::new());
        let (mut other_children, mut entries, mut strings) = (Vec::new(), Vec::new(), Vec::new());
        // The nodes of the last string, and every edge as its parent, byte and child.
        let (mut path, mut last, mut edges) = (vec![ROOT], &[][..], Vec::new());
        for equal in sorted.chunk_by(|a, b| a.bytes == b.bytes) {
            let (bytes, mut parent) = (&equal[0].bytes[..], ROOT);
            path.truncate(1 + bytes.iter().zip(last).take_while(|(a, b)| a == b).count());
            for (depth, &byte) in (1..).zip(bytes) {
                if path.len() == depth {
                    let (child, [first, facts]) = (nodes.len() as State, &mut nodes[parent as usize]);
                    if *facts & HAS_CHILD == 0 {
                        (*first, *facts) = (byte, *facts | HAS_CHILD);
                    } else {
                        *facts |= HAS_MORE;
                        other_children.push((parent << 8 | u32::from(byte), child));
                    }
                    entries.extend(
                        bytes
                            .first_chunk()
                            .filter(|_| depth == SHORTEST)
                            .map(|&gram| (u32::from_le_bytes(gram), child)),
                    );
                    nodes.push([0; 2]);
                    links.push(Links { depth: depth as u32, ..Links::default() });
                    edges.push((parent, byte, child));
                    path.push(child);
                }
                parent = path[depth];
            }
            nodes[parent as usize][1] |= ENDS_STRING;
            ids.push(equal.len() as u32);
            strings.push((parent, ids.len() as u32));
            ids.extend(equal.iter().map(|literal| literal.id));
            last = bytes;
        }
        let fold =
            std::array::from_fn(
                |byte| if is_caseless { (byte as u8).to_ascii_lowercase() } else { byte as u8 },
            );
        let [other_children, entries, strings] =
            [other_children, entries, strings].map(|entries| Map::new(&entries));
        let mut trie = Self { fold, nodes, other_children, entries, strings, ids, links };
        trie.link(edges);
        trie
    }

    /// A node's links follow from those of shallower ones.
    fn link(&mut self, mut edges: Vec<(State, u8, State)>) {
        edges.sort_by_key(|&(parent, ..)| self.links[parent as usize].depth);
        for (parent, byte, child) in edges.into_iter().filter(|edge| edge.0 != ROOT) {
            let failure = self.next(self.links[parent as usize].failure, byte);
            let shorter =
                if self.ends_string(failure) { failure } else { self.links[failure as usize].shorter };
            self.links[child as usize] = Links { failure, shorter, ..self.links[child as usize] };
        }
    }

    #[inline(always)]
    fn ends_string(&self, node: State) -> bool {
        self.nodes[node as usize][1] & ENDS_STRING != 0
    }

    #[inline(always)]
    fn child(&self, node: State, byte: u8) -> Option<State> {
        let (byte, [first, facts]) = (self.fold[usize::from(byte)], self.nodes[node as usize]);
        if byte == first && facts & HAS_CHILD != 0 {
            Some(node + 1)
        } else if facts & HAS_MORE != 0 {
            self.other_children.get(node << 8 | u32::from(byte))
        } else {
            None
        }
    }

    #[inline]
    fn next(&self, mut node: State, byte: u8) -> State {
        loop {
            match self.child(node, byte) {
                Some(child) => return child,
                None if node == ROOT => return ROOT,
                None => node = self.links[node as usize].failure,
            }
        }
    }

    #[inline]
    fn report(&self, node: State, end: usize, report: &mut impl FnMut(u32, usize)) {
        if let Some(start) = self.strings.get(node).map(|start| start as usize) {
            self.ids[start..][..self.ids[start - 1] as usize].iter().for_each(|&id| report(id, end));
        }
    }

    /// Reports the strings that end at `node` and are longer than `shortest`.
    #[inline]
    fn report_all(&self, mut node: State, end: usize, shortest: usize, report: &mut impl FnMut(u32, usize)) {
        while self.links[node as usize].depth as usize > shortest {
            if self.ends_string(node) {
                self.report(node, end, report);
            }
            node = self.links[node as usize].shorter;
        }
    }

    /// Reports the strings that start at `start`, and returns the last node and the offset after it.
    /// Unless one `may_be_short`, the first four bytes are taken at once.
    #[inline(always)]
    pub(super) fn descend(
        &self,
        bytes: &[u8],
        start: usize,
        may_be_short: bool,
        report: &mut impl FnMut(u32, usize),
    ) -> (State, usize) {
        let (mut node, mut end) = (ROOT, start);
        if !may_be_short {
            let fold = |gram: &[u8; SHORTEST]| {
                gram.iter().rev().fold(0, |key, &byte| key << 8 | u32::from(self.fold[usize::from(byte)]))
            };
            let Some(entry) = bytes[start..].first_chunk().and_then(|gram| self.entries.get(fold(gram)))
            else {
                return (node, end);
            };
            (node, end) = (entry, start + SHORTEST);
        }
        loop {
            if self.ends_string(node) {
                self.report(node, end, report);
            }
            match bytes.get(end).and_then(|&byte| self.child(node, byte)) {
                Some(child) => (node, end) = (child, end + 1),
                None => return (node, end),
            }
        }
    }

    /// Reports the strings that began before `bytes`. Returns the state if one is still under way after them.
    #[inline]
    pub(super) fn finish(
        &self,
        mut node: State,
        bytes: &[u8],
        report: &mut impl FnMut(u32, usize),
    ) -> Option<State> {
        for (end, &byte) in (1..).zip(bytes) {
            if node == ROOT {
                return None;
            }
            node = self.next(node, byte);
            if self.links[node as usize].depth as usize <= end {
                return None;
            }
            self.report_all(node, end, end, report);
        }
        Some(node).filter(|&node| node != ROOT)
    }

    /// Reports the strings that start at `start` or later, in one pass, and returns the state at the end.
    pub(super) fn walk(&self, bytes: &[u8], start: usize, report: &mut impl FnMut(u32, usize)) -> State {
        (start + 1..).zip(&bytes[start..]).fold(ROOT, |node, (end, &byte)| {
            let node = self.next(node, byte);
            self.report_all(node, end, 0, report);
            node
        })
    }

    /// The state after a stream of these bytes.
    #[inline]
    pub(super) fn state_after(&self, bytes: &[u8]) -> State {
        bytes.iter().fold(ROOT, |node, &byte| self.next(node, byte))
    }

    /// Each edge as its parent, byte and child.
    pub(crate) fn edges(&self) -> impl Iterator<Item = (State, u8, State)> {
        let first = (0..)
            .zip(&self.nodes)
            .filter(|(_, node)| node[1] & HAS_CHILD != 0)
            .map(|(at, node)| (at, node[0], at + 1));
        let others = self.other_children.0.iter().filter(|entry| entry.1 != ROOT);
        first.chain(others.map(|&(key, child)| (key >> 8, key as u8, child)))
    }

    /// A node's failure link, its depth, and whether any string ends there.
    pub(crate) fn describe(&self, node: State) -> (State, u32, bool) {
        let Links { failure, shorter, depth } = self.links[node as usize];
        (failure, depth, self.ends_string(node) || shorter != ROOT)
    }

    /// Reports all strings that end at `node`.
    pub(crate) fn ended(&self, node: State, mut report: impl FnMut(u32)) {
        self.report_all(node, 0, 0, &mut |id, _| report(id));
    }

    pub(super) fn bytes(&self) -> usize {
        let maps = [&self.other_children, &self.entries, &self.strings].map(|map| size_of_val(&map.0[..]));
        size_of_val(&self.nodes[..])
            + size_of_val(&self.links[..])
            + size_of_val(&self.ids[..])
            + maps.iter().sum::<usize>()
    }
}
