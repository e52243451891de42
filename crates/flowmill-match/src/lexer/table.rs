//! A lexer's rules as one table, laid out so that a step is a load and a comparison.

use regex_automata::Anchored;
use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, Hir};

use super::rules::{Action, Rule, Rules};
use crate::PatternError;
use crate::compile::plain::Plain;

const MAX_BYTES: usize = 64 << 20;

/// The index of a row.
pub(super) type State = u32;

/// What a row holds before its successors.
const RULE: usize = 0;
const EXITS: usize = 1;
const HEADER: usize = 2;

/// The kinds of state, in the order of their rows.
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

pub(super) struct Table {
    /// For each byte, its column in a row.
    columns: [u16; 256],
    rows: Vec<u32>,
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
    pub(super) const DEAD: State = 0;

    pub(super) fn new(Rules { conditions, rules }: Rules) -> Result<Self, PatternError> {
        let hirs: Vec<Hir> = rules.iter().map(guarded).collect();
        let leads: Vec<Vec<u8>> = (0..2 * conditions.len()).map(|lead| vec![lead as u8]).collect();
        let too_large = || {
            PatternError::new(None, format!("the rules need a table of more than {} MiB", MAX_BYTES >> 20))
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

        let stride = HEADER + plain.stride;
        let mut places = vec![Self::DEAD; goes_on.len()];
        (1..).zip(&order).for_each(|(row, &(_, state))| places[state] = (row * stride) as State);
        let mut rows = vec![0; stride];
        for &(_, state) in &order {
            let exits = exits(state);
            let exits = std::array::from_fn(|index| *exits.get(index).or(exits.first()).unwrap_or(&0));
            rows.extend([plain.at_end[state].map_or(0, |rule| rule as u32 + 1), u32::from_ne_bytes(exits)]);
            rows.extend(plain.row(state).iter().map(|&next| places[next as usize]));
        }
        let first = |kind: Kind| ((1 + order.partition_point(|entry| entry.0 < kind)) * stride) as State;
        Ok(Self {
            columns: plain.classes.map(|class| HEADER as u16 + u16::from(class)),
            rows,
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
    pub(super) fn step(&self, state: State, byte: u8) -> State {
        self.rows[state as usize + usize::from(self.columns[usize::from(byte)])]
    }

    /// The action of the first rule that matches in `state`.
    #[inline(always)]
    pub(super) fn action(&self, state: State) -> Option<&Action> {
        self.actions.get((self.rows[state as usize + RULE] as usize).wrapping_sub(1))
    }

    /// How many of `bytes` leave a looping state as it is.
    #[inline(always)]
    pub(super) fn loops(&self, state: State, bytes: &[u8]) -> usize {
        let [a, b, c, _] = self.rows[state as usize + EXITS].to_ne_bytes();
        memchr::memchr3(a, b, c, bytes).unwrap_or(bytes.len())
    }
}
