//! Finding the literals that wake an expression.

use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Hir, HirKind};

use crate::strings::SHORTEST;

/// The most bytes of a literal, and the most literals of one expression.
const LONGEST_LITERAL: usize = 8;
const MOST_LITERALS: usize = 64;
/// The most bytes of a match before its literal. Each stream keeps as many.
const LONGEST_LEAD: usize = 120;

/// Wherever a match ends, a match ends that has one of these literals near its start.
#[derive(Clone, Default)]
pub(crate) struct Cue {
    /// They are in lower case.
    pub literals: Vec<Vec<u8>>,
    /// The most bytes from that start to the end of the literal.
    pub reach: usize,
}

impl Cue {
    pub(crate) fn of(hir: &Hir) -> Option<Self> {
        let parts: &[Hir] = match hir.kind() {
            HirKind::Capture(group) => return Self::of(&group.sub),
            HirKind::Concat(parts) => parts,
            _ => std::slice::from_ref(hir),
        };
        let mut lead: usize = 0;
        let mut is_first = true;
        for (index, part) in parts.iter().enumerate().take(LONGEST_LEAD) {
            if let Some(literals) = prefixes(&Hir::concat(parts[index..].to_vec())) {
                return Some(Self { literals, reach: lead + LONGEST_LITERAL });
            }
            // Only the ends of matches are reported, so a repeat at the start needs no more than its fewest rounds.
            let len = match part.kind() {
                HirKind::Repetition(repeat) if is_first && repeat.min == 0 => continue,
                HirKind::Repetition(repeat) if is_first => {
                    repeat.sub.properties().maximum_len()?.checked_mul(repeat.min as usize)?
                }
                _ => part.properties().maximum_len()?,
            };
            lead = lead.checked_add(len).filter(|&lead| lead <= LONGEST_LEAD)?;
            is_first = false;
        }
        None
    }
}

/// Strings in lower case, one of which starts every match of `hir`.
fn prefixes(hir: &Hir) -> Option<Vec<Vec<u8>>> {
    // Each letter of a caseless expression doubles the strings, until they are folded.
    let found =
        Extractor::new().limit_literal_len(LONGEST_LITERAL).limit_total(4 << LONGEST_LITERAL).extract(hir);
    let mut prefixes: Vec<Vec<u8>> =
        found.literals()?.iter().map(|literal| literal.as_bytes().to_ascii_lowercase()).collect();
    prefixes.sort_unstable();
    prefixes.dedup();
    let are_rare = prefixes.iter().all(|prefix| prefix.len() >= SHORTEST);
    (are_rare && (1..=MOST_LITERALS).contains(&prefixes.len())).then_some(prefixes)
}
