//! Automata as flat tables without pointers, which any backend can walk.
//!
//! A state is twice its node's number, and one more if a pattern ends there. The first nodes have a row with
//! a state for each class of bytes. In a small table all do. In a large one of strings, the deeper nodes have
//! only their children and a failure link.

use std::sync::Arc;

use crate::compile::Automaton;
use crate::strings::{ROOT, Trie};
use crate::{Found, Start, State};

/// The words before the rows: the stride, the nodes with rows, whether states take 16 bits, where the other
/// nodes, the labels and the levels start, two spare ones, and the classes.
const HEADER: usize = 8 + 64;
/// The most states in the rows of a table of strings, so that what is read most stays in a device's cache.
const ROW_STATES: usize = if cfg!(test) { 40 } else { 512 << 10 };

/// One automaton, in one piece of memory.
#[derive(Debug)]
pub struct Table {
    words: Vec<u32>,
    nodes: usize,
}

fn pack(halves: impl Iterator<Item = u32>, words: &mut Vec<u32>) {
    let halves: Vec<u32> = halves.collect();
    words.extend(halves.chunks(2).map(|pair| pair[0] | pair.get(1).unwrap_or(&0) << 16));
}

impl Table {
    /// A table of `nodes`, with the states in `rows` for the first of them.
    pub(crate) fn new(
        classes: &[u8; 256],
        stride: usize,
        nodes: usize,
        rows: impl ExactSizeIterator<Item = u32>,
    ) -> Self {
        let is_narrow = nodes <= 1 << 15;
        let mut words = vec![stride as u32, (rows.len() / stride) as u32, is_narrow.into(), 0, 0, 0, 0, 0];
        words.extend(classes.as_chunks().0.iter().map(|&four| u32::from_le_bytes(four)));
        debug_assert_eq!(words.len(), HEADER);
        if is_narrow {
            pack(rows, &mut words)
        } else {
            words.extend(rows)
        }
        Self { words, nodes }
    }

    /// The table as the device reads it.
    pub fn words(&self) -> &[u32] {
        &self.words
    }

    /// Whether `state` is one of its own.
    pub fn has_state(&self, state: u32) -> bool {
        (state as usize / 2) < self.nodes
    }
}

/// An automaton's table, and what its states mean.
pub struct FlatAutomaton {
    /// The table.
    pub table: Arc<Table>,
    pub(crate) automaton: Automaton,
    /// For a trie, its node for each of the table's, and the table's state for each of its own.
    own: Vec<State>,
    states: Vec<u32>,
}

impl FlatAutomaton {
    pub(crate) fn new(automaton: &Automaton) -> Self {
        let dfa = match automaton {
            Automaton::Strings(strings) => return Self::of_trie(automaton.clone(), &strings.trie),
            Automaton::Table(dfa) => dfa,
        };
        let rows =
            dfa.table.iter().map(|&state| state / dfa.stride * 2 + u32::from(state >= dfa.first_match));
        let table =
            Table::new(&dfa.classes, dfa.stride as usize, dfa.table.len() / dfa.stride as usize, rows).into();
        Self { table, automaton: automaton.clone(), own: Vec::new(), states: Vec::new() }
    }

    /// Nodes are numbered breadth first, so each one's children are neighbours, and links lead to earlier ones.
    fn of_trie(automaton: Automaton, trie: &Trie) -> Self {
        let mut edges: Vec<(State, u8, State)> = trie.edges().collect();
        edges.sort_unstable();
        let mut used: Vec<u8> = edges.iter().map(|edge| edge.1).collect();
        used.sort_unstable();
        used.dedup();
        let classes = trie.fold.map(|byte| used.binary_search(&byte).unwrap_or(used.len()) as u8);
        let (stride, count) = ((used.len() + 1).min(256), edges.len() + 1);
        let (mut own, mut labels, mut first_children, mut states) =
            (vec![ROOT], vec![0], Vec::new(), vec![0; count]);
        while let Some(&parent) = own.get(first_children.len()) {
            first_children.push(own.len());
            for &(_, byte, child) in edges[edges.partition_point(|edge| edge.0 < parent)..]
                .iter()
                .take_while(|edge| edge.0 == parent)
            {
                let is_match = u32::from(trie.describe(child).2);
                states[child as usize] = own.len() as u32 * 2 + is_match;
                labels.push(u32::from(classes[usize::from(byte)]) | is_match << 8);
                own.push(child);
            }
        }
        first_children.push(count);
        let failure = |node: usize| states[trie.describe(own[node]).0 as usize];
        let dense = count.min((ROW_STATES / stride).max(1));
        let mut rows = vec![0; dense * stride];
        for node in 0..dense {
            let inherited = failure(node) as usize / 2 * stride;
            rows.copy_within(inherited..inherited + stride, node * stride);
            for child in first_children[node]..first_children[node + 1] {
                rows[node * stride + (labels[child] & 0xFF) as usize] = states[own[child] as usize];
            }
        }
        let Table { mut words, nodes } = Table::new(&classes, stride, count, rows.into_iter());
        if dense < count {
            words[3] = words.len() as u32;
            words.extend(
                (dense..count)
                    .flat_map(|node| [first_children[node] as u32, failure(node)])
                    .chain([count as u32]),
            );
            words[4] = words.len() as u32;
            pack(labels.into_iter(), &mut words);
        }
        // For each depth, the first node that is deeper.
        words[5] = words.len() as u32;
        let depth = |node: &State| trie.describe(*node).1;
        words.extend(
            (0..=depth(&own[count - 1])).map(|level| own.partition_point(|node| depth(node) <= level) as u32),
        );
        Self { table: Table { words, nodes }.into(), automaton, own, states }
    }

    /// Whether it finds only literals. Then a walk from its first state at any place finds those that start there or later.
    pub fn is_of_literals(&self) -> bool {
        matches!(self.automaton, Automaton::Strings(_))
    }

    /// Appends what it means that a stream ended in `state` with a `chunk` of `len` bytes.
    pub fn ended(&self, state: u32, chunk: u32, len: u32, found: &mut Vec<Found>) {
        if let Automaton::Table(dfa) = &self.automaton {
            Found::on_ending(dfa, self.own(state), chunk, len, found);
        }
    }

    /// The table's state for a walk that begins so, where the CPU's is `carried`.
    pub fn entry(&self, start: Start, carried: u32) -> u32 {
        match (&self.automaton, start) {
            (Automaton::Strings(_), Start::Continue) => self.states[carried as usize],
            (Automaton::Strings(_), _) => 0,
            (Automaton::Table(dfa), Start::Continue) => carried / dfa.stride * 2,
            (Automaton::Table(dfa), Start::Fresh) => dfa.start / dfa.stride * 2,
            (Automaton::Table(dfa), Start::AfterGap) => dfa.resume / dfa.stride * 2,
        }
    }

    /// The CPU's state for one of the table's.
    pub fn own(&self, state: u32) -> State {
        match &self.automaton {
            Automaton::Strings(_) => self.own[state as usize / 2],
            Automaton::Table(dfa) => state / 2 * dfa.stride,
        }
    }

    /// Reports the patterns that entering `state` shows, each with how many bytes before that it ended.
    #[inline]
    pub fn entered(&self, state: u32, report: impl FnMut(u32, u32)) {
        self.entered_beyond(state, 0, report);
    }

    /// The same for a thread that is so many bytes `beyond` its piece. Strings that began in those are another's.
    #[inline]
    pub fn entered_beyond(&self, state: u32, beyond: u32, mut report: impl FnMut(u32, u32)) {
        match &self.automaton {
            Automaton::Strings(strings) => {
                strings.trie.ended(self.own(state), beyond, |pattern| report(pattern, 0))
            }
            Automaton::Table(dfa) => {
                dfa.entered(self.own(state), 1).for_each(|(pattern, end)| report(pattern, 1 - end))
            }
        }
    }
}

impl Table {
    /// What the device does for one byte.
    pub fn step(&self, mut state: u32, byte: u8) -> u32 {
        let [stride, dense, is_narrow, nodes, labels] =
            std::array::from_fn(|field| self.words[field] as usize);
        let half = |start: usize, index: usize| self.words[start + index / 2] >> (index % 2 * 16) & 0xFFFF;
        let class = self.words[8 + usize::from(byte) / 4] >> (byte % 4 * 8) & 0xFF;
        while let Some(sparse) = (state as usize / 2).checked_sub(dense) {
            let [first, failure, end] = std::array::from_fn(|field| self.words[nodes + 2 * sparse + field]);
            match (first..end).find(|&child| half(labels, child as usize) & 0xFF == class) {
                Some(child) => return child * 2 + (half(labels, child as usize) >> 8),
                None => state = failure,
            }
        }
        let index = state as usize / 2 * stride + class as usize;
        if is_narrow == 1 { half(HEADER, index) } else { self.words[HEADER + index] }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use crate::Patterns;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 200,
            rng_seed: proptest::test_runner::RngSeed::Fixed(2),
            failure_persistence: None,
            ..Default::default()
        })]
        #[test]
        fn a_compact_table_matches_as_the_aho_corasick_crate_does(
            strings in vec(vec(prop::sample::select(&b"aaab\0"[..]), 1..9), 1..30),
            text in vec(prop::sample::select(&b"aaaab\0!"[..]), 0..300),
        ) {
            let oracle = aho_corasick::AhoCorasick::new(&strings).unwrap();
            let mut expected: Vec<(usize, u32)> = oracle.find_overlapping_iter(&text).map(|found| (found.end(), found.pattern().as_u32())).collect();
            let (patterns, mut found, mut state) = (Patterns::literals(&strings).unwrap(), Vec::new(), 0);
            let [laid] = patterns.flat_automata() else { panic!("one pass") };
            for (end, &byte) in (1..).zip(&text) {
                state = laid.table.step(state, byte);
                if state % 2 == 1 {
                    laid.entered(state, |pattern, _| found.push((end, pattern)));
                }
            }
            expected.sort();
            found.sort();
            prop_assert_eq!(found, expected);
        }
    }
}
