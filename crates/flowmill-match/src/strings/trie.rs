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
const ENDS_SEVERAL: u8 = 8;

/// A hash table from keys to nodes, in which the root marks a free place. Its keys come from the
/// patterns, so traffic cannot lengthen its runs.
struct Map<K>(Vec<(K, State)>);

impl<K: Copy + Default + PartialEq + Into<u64>> Map<K> {
    /// It is kept sparse, since the processor cannot foresee a second probe.
    fn new(entries: &[(K, State)]) -> Self {
        let mut map = Self(vec![(K::default(), ROOT); (3 * entries.len() + 1).next_power_of_two()]);
        for &entry in entries {
            let place = map.place(entry.0);
            map.0[place] = entry;
        }
        map
    }

    #[inline(always)]
    fn place(&self, key: K) -> usize {
        let mask = self.0.len() - 1;
        let mut place =
            key.into().wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(mask.trailing_ones()) as usize;
        while self.0[place & mask].0 != key && self.0[place & mask].1 != ROOT {
            place += 1;
        }
        place & mask
    }

    #[inline(always)]
    fn get(&self, key: K) -> Option<State> {
        Some(self.0[self.place(key)].1).filter(|&node| node != ROOT)
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

/// The nodes at one depth, by the bytes that lead to them.
struct Entries {
    depth: usize,
    nodes: Map<u64>,
}

/// How far down a walk may start, because no shorter string starts at its place.
#[derive(Clone, Copy)]
pub(super) enum Entry {
    Root,
    /// After four bytes.
    Shallow,
    /// After the bytes by which the second filter knows the longest strings.
    Deep,
}

/// The first `len` of eight bytes.
#[inline(always)]
pub(super) fn first_bytes(word: u64, len: usize) -> u64 {
    word & u64::MAX >> (64 - 8 * len)
}

/// Sets the case bit of each capital among eight bytes.
#[inline(always)]
fn lower_case(word: u64) -> u64 {
    const ONES: u64 = u64::MAX / 0xFF;
    let from = |least: u8| (word & (0x7F * ONES)) + u64::from(0x80 - least) * ONES;
    word | (from(b'A') & !from(b'Z' + 1) & !word & (0x80 * ONES)) >> 2
}

/// What a walk needs of a node only where a string ends or fails.
#[derive(Clone, Copy, Default)]
struct Links {
    /// The longest proper suffix that is a node, and the longest that is a string.
    failure: State,
    shorter: State,
    depth: u32,
    /// The id of the string that ends here, or where the list of several starts among the trie's `ids`.
    ids: u32,
}

pub(crate) struct Trie {
    pub fold: [u8; 256],
    /// For each node, the byte that leads to its first child, and its facts.
    nodes: Vec<[u8; 2]>,
    /// By the parent's number and the byte.
    other_children: Map<u32>,
    /// The shallow ones and the deep ones.
    entries: [Entries; 2],
    is_caseless: bool,
    /// Lists of the ids of equal strings, each behind its length.
    ids: Vec<u32>,
    links: Vec<Links>,
}

impl Trie {
    /// `deep` is the depth of [`Entry::Deep`], which is at most eight.
    pub(super) fn new(literals: &[Literal], is_caseless: bool, deep: usize) -> Self {
        let mut sorted: Vec<&Literal> = literals.iter().collect();
        sorted.sort_by(|a, b| a.bytes.cmp(&b.bytes));
        let (mut nodes, mut links, mut ids) = (vec![[0; 2]], vec![Links::default()], Vec::new());
        let mut other_children: Vec<(u32, State)> = Vec::new();
        let mut entries: [(usize, Vec<(u64, State)>); 2] = [(SHORTEST, Vec::new()), (deep, Vec::new())];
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
                    for (_, entries) in entries.iter_mut().filter(|(own, _)| *own == depth) {
                        let key =
                            bytes[..depth].iter().rev().fold(0, |key, &byte| key << 8 | u64::from(byte));
                        entries.push((key, child));
                    }
                    nodes.push([0; 2]);
                    links.push(Links { depth: depth as u32, ..Links::default() });
                    edges.push((parent, byte, child));
                    path.push(child);
                }
                parent = path[depth];
            }
            nodes[parent as usize][1] |= ENDS_STRING;
            links[parent as usize].ids = if let [only] = equal {
                only.id
            } else {
                nodes[parent as usize][1] |= ENDS_SEVERAL;
                ids.push(equal.len() as u32);
                ids.extend(equal.iter().map(|literal| literal.id));
                (ids.len() - equal.len()) as u32
            };
            last = bytes;
        }
        let fold =
            std::array::from_fn(
                |byte| if is_caseless { (byte as u8).to_ascii_lowercase() } else { byte as u8 },
            );
        let other_children = Map::new(&other_children);
        let entries = entries.map(|(depth, nodes)| Entries { depth, nodes: Map::new(&nodes) });
        let mut trie = Self { fold, nodes, other_children, entries, is_caseless, ids, links };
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
        let ids = self.links[node as usize].ids;
        if self.nodes[node as usize][1] & ENDS_SEVERAL == 0 {
            return report(ids, end);
        }
        for &id in &self.ids[ids as usize..][..self.ids[ids as usize - 1] as usize] {
            report(id, end);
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

    /// Reports the strings that start at `start` in the first `len` bytes of `padded`, and returns the last node and
    /// the offset after it.
    #[inline(always)]
    pub(super) fn descend(
        &self,
        (padded, len): (&[u8], usize),
        start: usize,
        entry: Entry,
        report: &mut impl FnMut(u32, usize),
    ) -> (State, usize) {
        let bytes = &padded[..len];
        let (mut node, mut end) = (ROOT, start);
        if let Some(Entries { depth, nodes }) = self.entries.get((entry as usize).wrapping_sub(1)) {
            let word = padded[start..]
                .first_chunk()
                .filter(|_| start + depth <= len)
                .map(|&word| u64::from_le_bytes(word));
            let key =
                word.map(|word| first_bytes(if self.is_caseless { lower_case(word) } else { word }, *depth));
            let Some(first) = key.and_then(|key| nodes.get(key)) else { return (node, end) };
            (node, end) = (first, start + depth);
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
        let Links { failure, shorter, depth, .. } = self.links[node as usize];
        (failure, depth, self.ends_string(node) || shorter != ROOT)
    }

    /// Reports the strings that end at `node` and are longer than `shortest`.
    pub(crate) fn ended(&self, node: State, shortest: u32, mut report: impl FnMut(u32)) {
        self.report_all(node, 0, shortest as usize, &mut |id, _| report(id));
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.nodes[..])
            + size_of_val(&self.links[..])
            + size_of_val(&self.ids[..])
            + self.other_children.bytes()
            + self.entries.iter().map(|entries| entries.nodes.bytes()).sum::<usize>()
    }
}
