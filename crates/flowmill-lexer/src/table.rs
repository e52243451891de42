//! A lexer's rules as one table, laid out so that a step is a load and a comparison.

use flowmill_packet::simd::positions;
use regex_automata::Anchored;
use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, Hir};

use crate::rules::{Action, Rule, Rules};
use flowmill_match::PatternError;
use flowmill_match::internal::Plain;

const MAX_BYTES: usize = 64 << 20;

/// The number of a state.
pub(crate) type State = u16;

/// The kinds of state, in the order of their numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// No rule matches, or can.
    Dead,
    /// A rule matches, and none can match more.
    Final,
    /// All but up to three bytes lead back to it, so a vector search can pass them.
    Looping,
    Ordinary,
}

pub(crate) struct Table {
    /// For each byte, where its column starts in `successors`. The column is found while the step before
    /// is still under way, so only one load waits for the state.
    columns: [u32; 256],
    successors: Vec<State>,
    /// For each state, its rule plus one, and the bytes that end its loop.
    facts: Vec<(u32, [u8; 3])>,
    pub first_looping: State,
    pub first_ordinary: State,
    /// For each condition, the state within a line and at the start of one.
    pub starts: Vec<[State; 2]>,
    pub actions: Vec<Action>,
    pub conditions: Vec<String>,
}

/// The rule's pattern behind a byte that stands for the condition and for the start of a line. So one
/// automaton serves all conditions.
fn guarded(rule: &Rule) -> Hir {
    let leads = rule
        .conditions
        .iter()
        .map(|&index| ClassBytesRange::new(2 * index + u8::from(rule.needs_line_start), 2 * index + 1));
    Hir::concat(vec![Hir::class(Class::Bytes(ClassBytes::new(leads))), rule.pattern.clone()])
}

impl Table {
    pub(crate) const DEAD: State = 0;

    pub(crate) fn new(Rules { conditions, rules }: Rules) -> Result<Self, PatternError> {
        let hirs: Vec<Hir> = rules.iter().map(guarded).collect();
        let leads: Vec<Vec<u8>> = (0..2 * conditions.len()).map(|lead| vec![lead as u8]).collect();
        let too_large = || {
            PatternError::new(
                None,
                format!(
                    "the rules need a table of more than {} MiB or {} states, or too long to build",
                    MAX_BYTES >> 20,
                    State::MAX
                ),
            )
        };
        let (plain, starts) = Plain::new(&hirs.iter().collect::<Vec<_>>(), Anchored::Yes, &leads, MAX_BYTES)
            .ok_or_else(too_large)?;

        let goes_on = plain.can_reach(|state| plain.at_end[state].is_some());
        let exits = |state: usize| {
            let leaves = |byte: &u8| {
                plain.row(state)[usize::from(plain.classes[usize::from(*byte)])] as usize != state
            };
            (0..=255).filter(leaves).take(4).collect::<Vec<u8>>()
        };
        let kind = |state: usize| match (goes_on[state], plain.at_end[state]) {
            (false, None) => Kind::Dead,
            (false, Some(_)) => Kind::Final,
            (true, _) if (1..=3).contains(&exits(state).len()) => Kind::Looping,
            (true, _) => Kind::Ordinary,
        };
        let mut order: Vec<(Kind, usize)> = (0..goes_on.len()).map(|state| (kind(state), state)).collect();
        order.retain(|(kind, _)| *kind != Kind::Dead);
        order.sort_unstable();

        let count = usize::from(State::try_from(order.len() + 1).map_err(|_| too_large())?);
        let mut places = vec![Self::DEAD; goes_on.len()];
        (1..).zip(&order).for_each(|(number, &(_, state))| places[state] = number);
        let (mut successors, mut facts) = (vec![Self::DEAD; count * plain.stride], vec![Default::default()]);
        for (number, &(_, state)) in (1..).zip(&order) {
            let exits = exits(state);
            let exits = std::array::from_fn(|index| *exits.get(index).or(exits.first()).unwrap_or(&0));
            facts.push((plain.at_end[state].map_or(0, |rule| rule as u32 + 1), exits));
            for (class, &next) in plain.row(state).iter().enumerate() {
                successors[class * count + number] = places[next as usize];
            }
        }
        let first = |kind: Kind| 1 + order.partition_point(|entry| entry.0 < kind) as State;
        Ok(Self {
            columns: plain.classes.map(|class| u32::from(class) * count as u32),
            successors,
            facts,
            first_looping: first(Kind::Looping),
            first_ordinary: first(Kind::Ordinary),
            starts: starts
                .as_chunks()
                .0
                .iter()
                .map(|pair: &[u32; 2]| pair.map(|state| places[state as usize]))
                .collect(),
            actions: rules.into_iter().map(|rule| rule.action).collect(),
            conditions,
        })
    }

    #[inline(always)]
    pub(crate) fn step(&self, state: State, byte: u8) -> State {
        self.successors[self.columns[usize::from(byte)] as usize..][usize::from(state)]
    }

    /// The action of the first rule that matches in `state`.
    #[inline(always)]
    pub(crate) fn action(&self, state: State) -> Option<&Action> {
        self.actions.get((self.facts[usize::from(state)].0 as usize).wrapping_sub(1))
    }

    /// How many of `bytes` leave a looping state as it is.
    #[inline(always)]
    pub(crate) fn loops(&self, state: State, bytes: &[u8]) -> usize {
        let [a, b, c] = self.facts[usize::from(state)].1;
        // Most runs are short, and a call of a general search would cost more than they do.
        let (blocks, rest) = bytes.as_chunks::<16>();
        for (index, block) in blocks.iter().enumerate() {
            let exits = positions(block, a) | positions(block, b) | positions(block, c);
            if exits != 0 {
                return 16 * index + exits.trailing_zeros() as usize;
            }
        }
        16 * blocks.len() + rest.iter().take_while(|byte| ![a, b, c].contains(byte)).count()
    }
}
