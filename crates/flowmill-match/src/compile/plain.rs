//! Automata in the plainest form, for the compilers that work on them further.

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::primitives::StateID;
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};
use regex_syntax::hir::Hir;

use super::flatten::Graph;

/// Each state's set of NFA states is walked once for each byte class. Walking this many bytes takes 5 to 10 s.
/// With sets of up to 64 bytes, which is usual, the largest table is reached first.
const MOST_WORK: usize = 1 << 30;

/// A dense automaton that reports every pattern, if it fits `budget` bytes and [`MOST_WORK`].
pub(crate) fn determinise(hirs: &[&Hir], start: StartKind, budget: usize) -> Option<dense::DFA<Vec<u32>>> {
    let config =
        thompson::Config::new().utf8(false).which_captures(WhichCaptures::None).nfa_size_limit(Some(budget));
    let nfa = thompson::Compiler::new().configure(config).build_many_from_hir(hirs).ok()?;
    let config = dense::Config::new()
        .match_kind(MatchKind::All)
        .start_kind(start)
        .accelerate(false)
        .dfa_size_limit(Some(budget))
        .determinize_size_limit(Some(budget.min(MOST_WORK / nfa.byte_classes().alphabet_len())));
    dense::Builder::new().configure(config).build_from_nfa(&nfa).ok()
}

/// States numbered from 0, each with a row of successors.
#[allow(missing_docs)]
pub struct Plain {
    pub classes: [u8; 256],
    pub stride: usize,
    pub edges: Vec<u32>,
    /// For each state, the first pattern that matches if the input ends there.
    pub at_end: Vec<Option<usize>>,
    /// For each state, whether some pattern ended before the byte that led to it.
    pub follows_match: Vec<bool>,
}

impl Plain {
    /// The automaton of `hirs`, which starts in state 0. Anchored, it first takes `lead` for each of the
    /// returned start states.
    pub fn new(
        hirs: &[&Hir],
        anchored: Anchored,
        leads: &[Vec<u8>],
        budget: usize,
    ) -> Option<(Self, Vec<u32>)> {
        let dfa = determinise(
            hirs,
            if anchored.is_anchored() { StartKind::Anchored } else { StartKind::Unanchored },
            budget,
        )?;
        let start = dfa.start_state(&start::Config::new().anchored(anchored)).ok()?;
        let starts: Vec<StateID> = leads
            .iter()
            .map(|lead| lead.iter().fold(start, |state, &byte| dfa.next_state(state, byte)))
            .collect();
        let classes = std::array::from_fn(|byte| dfa.byte_classes().get(byte as u8));
        let index = |state: StateID| state.as_usize() >> dfa.stride2();
        let graph = Graph::explore(classes, &starts, index, |state, byte| dfa.next_state(state, byte));
        let first = |&state: &StateID| {
            let ended = dfa.next_eoi_state(state);
            let count = if dfa.is_match_state(ended) { dfa.match_len(ended) } else { 0 };
            (0..count).map(|index| dfa.match_pattern(ended, index).as_usize()).min()
        };
        let at_end = graph.states.iter().map(first).collect();
        let follows_match = graph.states.iter().map(|&state| dfa.is_match_state(state)).collect();
        Some((
            Self { classes, stride: graph.stride, edges: graph.edges, at_end, follows_match },
            graph.starts,
        ))
    }

    /// A state's successors, by byte class.
    pub fn row(&self, state: usize) -> &[u32] {
        &self.edges[state * self.stride..][..self.stride]
    }

    /// For each state, whether some further bytes lead to one that `is_goal`.
    pub fn can_reach(&self, is_goal: impl Fn(usize) -> bool) -> Vec<bool> {
        let count = self.at_end.len();
        let mut sources = vec![Vec::new(); count];
        for state in 0..count {
            self.row(state).chunk_by(|a, b| a == b).for_each(|run| sources[run[0] as usize].push(state));
        }
        let (mut reaches, mut waiting): (_, Vec<usize>) =
            (vec![false; count], (0..count).filter(|&state| is_goal(state)).collect());
        while let Some(state) = waiting.pop() {
            waiting.extend(
                sources[state].iter().filter(|&&source| !std::mem::replace(&mut reaches[source], true)),
            );
        }
        reaches
    }
}
