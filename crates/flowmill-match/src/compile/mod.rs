//! From patterns to sets of strings, and to as few tables as fit the size budgets.

mod flatten;
pub(crate) mod literal;
pub(crate) mod plain;
mod regex;

use std::sync::{Arc, OnceLock};

use flowmill_packet::simd::Sieve;
use regex_syntax::hir::Hir;

use crate::device::DeviceAutomaton;
use crate::strings::{self, Strings};
use crate::{Dfa, PatternError};
use literal::Literal;

/// The most bytes in one pattern.
pub(crate) const MAX_PATTERN: usize = 4096;
/// The most tables in a set. Each one is a pass over the traffic.
const MAX_TABLES: usize = 256;
/// The most memory for a set's tables.
const MAX_BYTES: usize = 1 << 30;

/// Patterns sorted by the kind of automaton that suits them.
#[derive(Default)]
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

    pub(crate) fn finish(mut self) -> Result<Compiled, PatternError> {
        // Strings without letters fit either kind, and should not cost a pass of their own.
        let [exact, caseless] = &mut self.literals;
        if !caseless.is_empty() {
            caseless
                .extend(exact.extract_if(.., |literal| !literal.bytes.iter().any(u8::is_ascii_alphabetic)));
        }
        let (mut tables, mut automata) = (Tables::default(), Vec::new());
        for (literals, caseless) in self.literals.into_iter().zip([false, true]) {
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
        regex::compile(&self.expressions, &mut tables)?;
        automata.extend(tables.dfas.into_iter().map(Automaton::Table));
        Ok(Compiled { automata, laid: OnceLock::new() })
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
    laid: OnceLock<Vec<Arc<DeviceAutomaton>>>,
}

impl Compiled {
    /// The automata as a device takes them, which are made on demand.
    pub(crate) fn device_automata(&self) -> &[Arc<DeviceAutomaton>] {
        self.laid.get_or_init(|| {
            self.automata.iter().map(|automaton| Arc::new(DeviceAutomaton::new(automaton))).collect()
        })
    }

    /// Whether the end of a stream can make a pattern match.
    pub(crate) fn looks_ahead(&self) -> bool {
        self.automata.iter().any(|automaton| matches!(automaton, Automaton::Table(dfa) if dfa.looks_ahead()))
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
