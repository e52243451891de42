//! Tables that each follow many patterns at once.
//!
//! Only the first matching pattern counts, so a pattern that has matched needs no state but that fact,
//! and one that no longer can needs none. Tables are joined in pairs, for as long as they fit a budget.

use std::collections::HashMap;

use regex_automata::Anchored;
use regex_syntax::hir::Hir;

use crate::compile::plain::Plain;
use crate::flat::Table;

pub(super) const NO_MATCH: u16 = u16::MAX;
/// How many tables of the other half each one tries to join, which keeps the work near linear.
const PARTNERS: usize = 6;
const MOST_ROUNDS: usize = 100;

/// In state 0 nothing has matched or can.
pub(crate) struct Machine {
    classes: [u8; 256],
    stride: usize,
    table: Vec<u16>,
    /// For each state, the first pattern that matches the bytes so far.
    pub first: Vec<u16>,
    pub start: u16,
}

impl Machine {
    /// There is none if building it takes more than `budget` bytes.
    pub(crate) fn new(hir: &Hir, id: u16, budget: usize) -> Option<Self> {
        let (plain, _) = Plain::new(&[hir], Anchored::No, &[Vec::new()], budget)?;
        let may_match = plain.can_reach(|state| plain.at_end[state].is_some());
        // State 1 has matched for good.
        let (mut states, mut numbers) = (Vec::new(), Vec::new());
        for (state, &may_match) in may_match.iter().enumerate() {
            let has_matched = plain.follows_match[state]
                || plain.at_end[state].is_some()
                    && plain.row(state).iter().all(|&next| plain.follows_match[next as usize]);
            let is_open = !has_matched && (may_match || plain.at_end[state].is_some());
            states.extend(is_open.then_some(state));
            numbers.push(if is_open { u16::try_from(states.len() + 1).ok()? } else { has_matched.into() });
        }
        let rows = states.iter().flat_map(|&state| plain.row(state)).map(|&next| numbers[next as usize]);
        let table = [0, 1]
            .into_iter()
            .flat_map(|state| std::iter::repeat_n(state, plain.stride))
            .chain(rows)
            .collect();
        let ends = states.iter().map(|&state| plain.at_end[state].map_or(NO_MATCH, |_| id));
        let first = [NO_MATCH, id].into_iter().chain(ends).collect();
        Some(Self { classes: plain.classes, stride: plain.stride, table, first, start: numbers[0] }.reduced())
    }

    /// The smallest table with the same results: states that nothing tells apart are joined, and so are
    /// columns. What is saved here is saved many times over in a product.
    fn reduced(self) -> Self {
        fn number<K: std::hash::Hash + Eq>(keys: impl Iterator<Item = K>) -> (Vec<u16>, Vec<usize>) {
            let (mut seen, mut examples) = (HashMap::new(), Vec::new());
            let mut number = |(index, key): (usize, K)| {
                *seen.entry(key).or_insert_with(|| {
                    examples.push(index);
                    examples.len() as u16 - 1
                })
            };
            (keys.enumerate().map(&mut number).collect(), examples)
        }
        let rows = || self.table.chunks(self.stride);
        let (classes, columns) =
            number((0..self.stride).map(|column| rows().map(|row| row[column]).collect::<Vec<_>>()));
        let (mut groups, mut states) = number(self.first.iter());
        // Moore's algorithm. Stopping early would join too much, so a table that takes long stays as it is.
        for _ in 0..MOST_ROUNDS {
            let successors = |row: &[u16]| {
                columns.iter().map(|&column| groups[usize::from(row[column])]).collect::<Vec<_>>()
            };
            let (finer, examples) = number(groups.iter().zip(rows().map(successors)));
            if examples.len() == states.len() {
                let table =
                    states.iter().flat_map(|&state| successors(&self.table[state * self.stride..])).collect();
                let (first, start) = (
                    states.iter().map(|&state| self.first[state]).collect(),
                    groups[usize::from(self.start)],
                );
                return Self {
                    classes: self.classes.map(|class| classes[usize::from(class)] as u8),
                    stride: columns.len(),
                    table,
                    first,
                    start,
                };
            }
            (groups, states) = (finer, examples);
        }
        self
    }

    /// The table for a device, in which no state gives hits. With `skips_nul`, that byte changes no state.
    pub(crate) fn lay(&self, skips_nul: bool) -> Table {
        // Letters of both cases share a class in such a table, so there is room for one more.
        let (mut classes, stride) = (self.classes, self.stride + usize::from(skips_nul));
        classes[0] = if skips_nul { self.stride as u8 } else { classes[0] };
        let next = |(state, class): (usize, usize)| {
            if class < self.stride { self.next(state as u16, class as u8).into() } else { state as u32 }
        };
        Table::new(
            &classes,
            stride,
            self.len(),
            (0..self.len() * stride).map(|at| 2 * next((at / stride, at % stride))),
        )
    }

    pub(crate) fn len(&self) -> usize {
        self.first.len()
    }

    #[inline(always)]
    fn next(&self, state: u16, class: u8) -> u16 {
        self.table[usize::from(state) * self.stride + usize::from(class)]
    }

    /// Moves `state` over `text`, and returns the first pattern that matches then.
    pub(super) fn walk(&self, state: &mut u16, text: &[u8]) -> u16 {
        for stretch in text.chunks(16) {
            if *state == 0 {
                break;
            }
            *state =
                stretch.iter().fold(*state, |state, &byte| self.next(state, self.classes[usize::from(byte)]));
        }
        self.first[usize::from(*state)]
    }

    /// The pattern that has matched for good if `state` can no longer change.
    fn settled(&self, state: u16) -> u16 {
        let row = &self.table[usize::from(state) * self.stride..][..self.stride];
        if row.iter().all(|&next| next == state) { self.first[usize::from(state)] } else { NO_MATCH }
    }

    /// The table that follows both, if it has at most `budget` states.
    fn join(&self, other: &Self, budget: usize) -> Option<Self> {
        let mut pairs: Vec<[u8; 2]> = Vec::new();
        let classes = std::array::from_fn(|byte| {
            let pair = [self.classes[byte], other.classes[byte]];
            let class = pairs.iter().position(|&known| known == pair).unwrap_or(pairs.len());
            pairs.extend((class == pairs.len()).then_some(pair));
            class as u8
        });
        // Once one side has matched for good, the other matters only if it has an earlier pattern.
        let outranks = |winner: &Self, loser: &Self| -> Vec<bool> {
            let earliest = loser.first.iter().min().copied().unwrap_or(NO_MATCH);
            (0..winner.len() as u16).map(|state| winner.settled(state) < earliest).collect()
        };
        let (left_wins, right_wins) = (outranks(self, other), outranks(other, self));
        let (mut states, mut numbers) = (vec![[0, 0]], HashMap::from([([0, 0], 0)]));
        let mut number = |[left, right]: [u16; 2], states: &mut Vec<[u16; 2]>| {
            let pair = match (left_wins[usize::from(left)], right_wins[usize::from(right)]) {
                (true, _) => [left, 0],
                (_, true) => [0, right],
                _ => [left, right],
            };
            *numbers.entry(pair).or_insert_with(|| {
                states.push(pair);
                states.len() as u16 - 1
            })
        };
        let (start, mut table) = (number([self.start, other.start], &mut states), Vec::new());
        while let Some(&[left, right]) = states.get(table.len() / pairs.len()) {
            // Most of a row leads to a few states, so the latest lookups are remembered.
            let mut recent = [([0, 0], 0); 16];
            for &[a, b] in &pairs {
                let pair = [self.next(left, a), other.next(right, b)];
                let known = &mut recent[usize::from(pair[0] ^ pair[1].rotate_left(2)) % 16];
                if known.0 != pair {
                    *known = (pair, number(pair, &mut states));
                }
                table.push(known.1);
            }
            if states.len() > budget {
                return None;
            }
        }
        let first =
            states.iter().map(|pair| self.first[usize::from(pair[0])].min(other.first[usize::from(pair[1])]));
        Some(Self { classes, stride: pairs.len(), table, first: first.collect(), start })
    }
}

/// Joins `machines` into as few as it finds, each of at most `budget` states unless it is one alone.
pub(super) fn combine(machines: Vec<Machine>, budget: usize) -> Vec<Machine> {
    // Anchored patterns soon rule each other out, so they join almost for free and are kept together.
    let (anchored, floating) =
        machines.into_iter().partition(|machine| machine.table[machine.stride..].contains(&0));
    merge(halve(anchored, budget), halve(floating, budget), budget)
}

fn halve(mut machines: Vec<Machine>, budget: usize) -> Vec<Machine> {
    if machines.len() < 2 {
        return machines;
    }
    let later = machines.split_off(machines.len() / 2);
    merge(halve(machines, budget), halve(later, budget), budget)
}

fn merge(mut machines: Vec<Machine>, others: Vec<Machine>, budget: usize) -> Vec<Machine> {
    let count = machines.len();
    for other in others {
        machines[..count].sort_by_key(Machine::len);
        let mut partners =
            machines[..count].iter_mut().take(PARTNERS).filter(|one| one.len() + other.len() <= budget);
        match partners.find_map(|partner| Some((partner.join(&other, budget)?, partner))) {
            Some((joined, partner)) => *partner = joined,
            None => machines.push(other),
        }
    }
    machines
}
