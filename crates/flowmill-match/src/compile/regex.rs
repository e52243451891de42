//! Regular expressions, through regex-automata's dense DFAs.

use std::collections::BTreeSet;

use regex_automata::Anchored;
use regex_automata::dfa::{Automaton, StartKind};
use regex_automata::util::primitives::StateID;
use regex_automata::util::start;
use regex_syntax::hir::{Hir, HirKind};

use super::Tables;
use super::flatten::Graph;
use super::plain::determinise;
use crate::dfa::{CONTEXTS, Report, When};
use crate::{Dfa, PatternError};

/// The most expressions tried together. Building a state costs time for each of them.
const GROUP: usize = 256;
/// Expressions multiply each other's states, so a group that outgrows this is halved.
const GROUP_BYTES: usize = 2 << 20;
/// The budget of an expression on its own.
const SINGLE_BYTES: usize = 8 << 20;
/// The most states in the NFA of an expression.
const MAX_STATES: u64 = 100_000;

/// Reads an expression over bytes, or says in one line why it cannot be used.
pub(super) fn parse(text: &str) -> Result<Hir, String> {
    let parsed = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(text);
    let hir = parsed.map_err(|error| match error {
        regex_syntax::Error::Parse(error) => {
            format!("{}, at column {}", error.kind(), error.span().start.column)
        }
        regex_syntax::Error::Translate(error) => {
            format!("{}, at column {}", error.kind(), error.span().start.column)
        }
        error => error.to_string(),
    })?;
    if hir.properties().minimum_len() == Some(0) {
        Err("can match without a single byte, so it would match everywhere".into())
    } else if hir.properties().look_set().contains_word_unicode() {
        Err(r"has a Unicode word boundary; write (?-u:\b) for the ASCII one".into())
    } else if nfa_states(&hir) > MAX_STATES {
        Err(format!("its repeats need more than {MAX_STATES} states"))
    } else {
        Ok(hir)
    }
}

/// About how many states an NFA needs.
fn nfa_states(hir: &Hir) -> u64 {
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.len() as u64,
        HirKind::Repetition(repetition) => {
            let times = repetition.max.unwrap_or(repetition.min).max(1);
            (nfa_states(&repetition.sub) + 1).saturating_mul(times.into()).min(u32::MAX.into())
        }
        HirKind::Class(regex_syntax::hir::Class::Unicode(class)) => class.ranges().len() as u64,
        kind => kind.subs().iter().map(nfa_states).sum::<u64>() + 1,
    }
}

/// Adds the tables of the expressions, and returns the ids of those that fit none.
pub(super) fn compile(expressions: &[(u32, &Hir)], tables: &mut Tables) -> Result<Vec<u32>, PatternError> {
    let mut too_wide: Vec<u32> = Vec::new();
    let mut groups: Vec<&[(u32, &Hir)]> = expressions.chunks(GROUP).rev().collect();
    while let Some(group) = groups.pop() {
        match (table(group, if group.len() == 1 { SINGLE_BYTES } else { GROUP_BYTES }), group) {
            (Some(dfa), _) => tables.push(dfa)?,
            (None, [(id, _)]) => too_wide.push(*id),
            (None, _) => groups.extend(group.chunks(group.len().div_ceil(2)).rev()),
        }
    }
    Ok(too_wide)
}

/// The group's table, if it fits `budget`.
pub(crate) fn table(group: &[(u32, &Hir)], budget: usize) -> Option<Dfa> {
    let hirs: Vec<&Hir> = group.iter().map(|&(_, hir)| hir).collect();
    let dfa = determinise(&hirs, StartKind::Unanchored, budget)?;

    // After a gap, the byte before is taken to be neither a word's nor a line's end.
    let start =
        |before| dfa.start_state(&start::Config::new().anchored(Anchored::No).look_behind(before)).ok();
    let classes = std::array::from_fn(|byte| dfa.byte_classes().get(byte as u8));
    let index = |state: StateID| state.as_usize() >> dfa.stride2();
    let starts: Vec<StateID> =
        [None, Some(0xFF)].into_iter().chain(CONTEXTS.map(Some)).map(start).collect::<Option<_>>()?;
    let graph = Graph::explore(classes, &starts, index, |state, byte| dfa.next_state(state, byte));

    let matches = |state: StateID| -> BTreeSet<u32> {
        let count = if dfa.is_match_state(state) { dfa.match_len(state) } else { 0 };
        (0..count).map(|i| group[dfa.match_pattern(state, i).as_usize()].0).collect()
    };
    // These automata show a match one byte late. Where that byte never changes the answer, the match
    // is known a state earlier: it is what the end of input would show.
    let mut late = BTreeSet::<u32>::new();
    if hirs.iter().any(|hir| !hir.properties().look_set().is_empty()) {
        for (number, &state) in graph.states.iter().enumerate() {
            let at_end = matches(dfa.next_eoi_state(state));
            graph
                .successors(number)
                .for_each(|next| late.extend(at_end.symmetric_difference(&matches(next))));
        }
    }
    Some(graph.flatten(|state| {
        let before = matches(state).into_iter().filter(|pattern| late.contains(pattern));
        let here = matches(dfa.next_eoi_state(state)).into_iter().map(|pattern| Report {
            pattern,
            when: if late.contains(&pattern) { When::AtEnd } else { When::Now },
        });
        before.map(|pattern| Report { pattern, when: When::Before }).chain(here).collect()
    }))
}
