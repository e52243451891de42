//! From patterns to sets of strings, and to as few tables as fit the size budgets.

mod flatten;
pub(crate) mod literal;
pub(crate) mod plain;
pub(crate) mod regex;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use crate::strings::Sieve;
use regex_syntax::hir::Hir;

use crate::flat::FlatAutomaton;
use crate::lazy::{Cue, LazySet};
use crate::strings::{self, Strings};
use crate::{Dfa, PatternError};
use literal::Literal;

/// The most bytes in one pattern.
pub(crate) const MAX_PATTERN: usize = 4096;
/// The most tables in a set. Each one is a pass over the traffic.
const MAX_TABLES: usize = 256;
/// The most memory for a set's tables.
const MAX_BYTES: usize = 1 << 30;

/// Up to this many expressions with cues get their tables at once, like those without.
const FEW_EXPRESSIONS: usize = 16;
/// The most bytes of cues. The expressions beyond that get tables.
const MAX_CUE_TEXT: usize = strings::MAX_TEXT;

/// Patterns sorted by the kind of automaton that suits them.
#[derive(Clone, Default)]
pub(crate) struct Compiler {
    /// Those that mind letter case, and those that do not.
    literals: [Vec<Literal>; 2],
    expressions: Vec<(u32, Hir)>,
}

impl Compiler {
    pub(crate) fn add_literal(&mut self, id: u32, bytes: &[u8], caseless: bool) -> Result<(), PatternError> {
        check_len(id, bytes.len())?;
        let bytes = if caseless { bytes.to_ascii_lowercase() } else { bytes.to_vec() };
        self.literals[usize::from(caseless)].push(Literal { id, bytes });
        Ok(())
    }

    pub(crate) fn add_expression(&mut self, id: u32, text: &str) -> Result<(), PatternError> {
        check_len(id, text.len())?;
        let hir = regex::parse(text).map_err(|reason| PatternError::new(Some(id), reason))?;
        match literal::of(&hir) {
            Some((bytes, caseless)) => self.literals[usize::from(caseless)].push(Literal { id, bytes }),
            None => self.expressions.push((id, hir)),
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<Compiled, PatternError> {
        let mut text: usize = 0;
        let mut fits = |cue: &Cue| {
            text += cue.literals.iter().map(Vec::len).sum::<usize>();
            text <= MAX_CUE_TEXT
        };
        let with_cues = self.expressions.iter().filter_map(|(id, hir)| Some((*id, Cue::of(hir)?)));
        let cues: HashMap<u32, Cue> = with_cues.filter(|(_, cue)| fits(cue)).collect();
        let is_deferred = |id: u32| cues.len() > FEW_EXPRESSIONS && cues.contains_key(&id);
        let (automata, too_wide) = self.automata(|id| !is_deferred(id))?;
        let deferred = self.expressions.iter().filter(|(id, _)| is_deferred(*id) || too_wide.contains(id));
        let members: Vec<(u32, Hir, Cue)> =
            deferred.map(|(id, hir)| (*id, hir.clone(), cues.get(id).cloned().unwrap_or_default())).collect();
        let lazy = (!members.is_empty()).then(|| (Arc::new(LazySet::new(members)), self));
        Ok(Compiled { lazy, ..Compiled::of(automata) })
    }

    /// The automata of the literals, and of the expressions that `are_wanted`. Those that fit no table are listed.
    fn automata(&self, are_wanted: impl Fn(u32) -> bool) -> Result<(Vec<Automaton>, Vec<u32>), PatternError> {
        // Strings without letters fit either kind, and should not cost a pass of their own.
        let mut literals = self.literals.clone();
        let [exact, caseless] = &mut literals;
        if !caseless.is_empty() {
            caseless
                .extend(exact.extract_if(.., |literal| !literal.bytes.iter().any(u8::is_ascii_alphabetic)));
        }
        let (mut tables, mut automata) = (Tables::default(), Vec::new());
        for (literals, caseless) in literals.into_iter().zip([false, true]) {
            let is_long = |literal: &Literal| literal.bytes.len() >= strings::SHORTEST;
            let has_few_short =
                literals.iter().filter(|literal| !is_long(literal)).count() <= Sieve::MOST_SHORT;
            let (long, short): (Vec<_>, Vec<_>) =
                literals.into_iter().partition(|literal| has_few_short || is_long(literal));
            literal::compile(&short, caseless, &mut tables)?;
            automata.extend(
                literal::groups(&long, strings::MAX_TEXT)
                    .map(|group| Automaton::Strings(Strings::new(group, caseless).into())),
            );
        }
        let wanted = self.expressions.iter().filter(|(id, _)| are_wanted(*id)).map(|(id, hir)| (*id, hir));
        let too_wide = regex::compile(&wanted.collect::<Vec<_>>(), &mut tables)?;
        automata.extend(tables.dfas.into_iter().map(Automaton::Table));
        Ok((automata, too_wide))
    }
}

/// One pass of the CPU over a chunk.
#[derive(Clone)]
pub(crate) enum Automaton {
    Table(Arc<Dfa>),
    Strings(Arc<Strings>),
}

impl Automaton {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Table(dfa) => dfa.bytes(),
            Self::Strings(strings) => strings.bytes(),
        }
    }
}

pub(crate) struct Compiled {
    pub automata: Vec<Automaton>,
    /// The expressions that have no table among those, and all patterns, from which a device's are compiled.
    lazy: Option<(Arc<LazySet>, Compiler)>,
    in_tables: OnceLock<Option<Arc<Self>>>,
    laid: OnceLock<Vec<Arc<FlatAutomaton>>>,
}

impl Compiled {
    fn of(automata: Vec<Automaton>) -> Self {
        Self { automata, lazy: None, in_tables: OnceLock::new(), laid: OnceLock::new() }
    }

    pub(crate) fn lazy(&self) -> Option<&Arc<LazySet>> {
        self.lazy.as_ref().map(|(set, _)| set)
    }

    /// The passes that the CPU makes over a chunk.
    pub(crate) fn passes(&self) -> usize {
        self.automata.len() + usize::from(self.lazy.is_some())
    }

    /// The same patterns with all their tables built, as a device needs them, unless some do not fit.
    pub(crate) fn in_tables(self: &Arc<Self>) -> Option<Arc<Self>> {
        let Some((_, compiler)) = &self.lazy else { return Some(self.clone()) };
        let compile = || {
            let (automata, too_wide) = compiler.automata(|_| true).ok()?;
            too_wide.is_empty().then(|| Self::of(automata).into())
        };
        self.in_tables.get_or_init(compile).clone()
    }

    /// The automata as a device takes them, which are made on demand.
    pub(crate) fn flat_automata(&self) -> &[Arc<FlatAutomaton>] {
        self.laid.get_or_init(|| {
            self.automata.iter().map(|automaton| Arc::new(FlatAutomaton::new(automaton))).collect()
        })
    }

    /// Whether the end of a stream can make a pattern match.
    pub(crate) fn looks_ahead(&self) -> bool {
        self.automata.iter().any(|automaton| matches!(automaton, Automaton::Table(dfa) if dfa.looks_ahead()))
            || self.lazy().is_some_and(|set| set.looks_ahead())
    }
}

fn check_len(id: u32, len: usize) -> Result<(), PatternError> {
    match len {
        0 => Err(PatternError::new(Some(id), "is empty")),
        1..=MAX_PATTERN => Ok(()),
        _ => Err(PatternError::new(Some(id), format!("is longer than {MAX_PATTERN} bytes"))),
    }
}

#[derive(Default)]
struct Tables {
    dfas: Vec<Arc<Dfa>>,
    bytes: usize,
}

impl Tables {
    fn push(&mut self, dfa: Dfa) -> Result<(), PatternError> {
        self.bytes += dfa.bytes();
        self.dfas.push(dfa.into());
        if self.bytes > MAX_BYTES || self.dfas.len() > MAX_TABLES {
            let reason =
                format!("the patterns need more than {MAX_TABLES} tables or {} MiB", MAX_BYTES >> 20);
            return Err(PatternError::new(None, reason));
        }
        Ok(())
    }
}
