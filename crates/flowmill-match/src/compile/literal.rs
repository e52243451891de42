//! Plain strings as tables, through Aho-Corasick, whose states never outnumber the strings' bytes.

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton;
use aho_corasick::nfa::contiguous::NFA;
use regex_syntax::hir::{Class, Hir, HirKind};

use super::Tables;
use super::flatten::Graph;
use crate::dfa::{Report, When};
use crate::{Dfa, PatternError};

/// The most bytes of strings in one table, which keeps it under 256 MiB whatever the alphabet.
const TABLE_TEXT: usize = 256 << 10;

#[derive(Clone)]
pub(crate) struct Literal {
    pub id: u32,
    pub bytes: Vec<u8>,
}

/// The string that `hir` stands for and whether it ignores ASCII case, if it is no more than that.
pub(super) fn of(hir: &Hir) -> Option<(Vec<u8>, bool)> {
    let parts = match hir.kind() {
        HirKind::Concat(parts) => parts,
        _ => std::slice::from_ref(hir),
    };
    let (mut bytes, mut exact, mut caseless) = (Vec::new(), false, false);
    for part in parts {
        match part.kind() {
            HirKind::Literal(literal) => {
                exact |= literal.0.iter().any(u8::is_ascii_alphabetic);
                bytes.extend_from_slice(&literal.0);
            }
            HirKind::Class(Class::Bytes(class)) => {
                let members: Vec<u8> =
                    class.iter().flat_map(|range| range.start()..=range.end()).take(3).collect();
                let [upper @ b'A'..=b'Z', lower] = members[..] else { return None };
                caseless = true;
                bytes.push((upper.to_ascii_lowercase() == lower).then_some(lower)?);
            }
            _ => return None,
        }
    }
    (!(exact && caseless)).then_some((bytes, caseless))
}

/// Runs of `literals` with at most `most` bytes each.
pub(super) fn groups(mut literals: &[Literal], most: usize) -> impl Iterator<Item = &[Literal]> {
    std::iter::from_fn(move || {
        let mut text = 0;
        let fits = |literal: &&Literal| {
            text += literal.bytes.len();
            text <= most
        };
        literals.split_off(..literals.iter().take_while(fits).count()).filter(|group| !group.is_empty())
    })
}

pub(super) fn compile(literals: &[Literal], caseless: bool, tables: &mut Tables) -> Result<(), PatternError> {
    groups(literals, TABLE_TEXT).try_for_each(|group| tables.push(table(group, caseless)?))
}

fn table(literals: &[Literal], caseless: bool) -> Result<Dfa, PatternError> {
    let automaton = NFA::builder()
        .ascii_case_insensitive(caseless)
        .prefilter(false)
        .build(literals.iter().map(|literal| &literal.bytes))
        .map_err(|error| PatternError::new(None, error))?;
    let start = automaton.start_state(Anchored::No).map_err(|error| PatternError::new(None, error))?;
    let next = |state, byte| automaton.next_state(Anchored::No, state, byte);
    let graph = Graph::explore(classes(literals, caseless), &[start; 2], |state| state.as_usize(), next);
    Ok(graph.flatten(|state| {
        let count = if automaton.is_match(state) { automaton.match_len(state) } else { 0 };
        let ids = (0..count).map(|i| literals[automaton.match_pattern(state, i).as_usize()].id);
        ids.map(|pattern| Report { pattern, when: When::Now }).collect()
    }))
}

/// A class for each byte that the strings use, and one for all the others.
fn classes(literals: &[Literal], caseless: bool) -> [u8; 256] {
    let fold = |byte: u8| if caseless { byte.to_ascii_lowercase() } else { byte };
    let mut used: Vec<u8> =
        literals.iter().flat_map(|literal| &literal.bytes).map(|&byte| fold(byte)).collect();
    used.sort_unstable();
    used.dedup();
    std::array::from_fn(|byte| used.binary_search(&fold(byte as u8)).unwrap_or(used.len()) as u8)
}
