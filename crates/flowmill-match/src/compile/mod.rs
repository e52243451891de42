//! From patterns to as few tables as fit the size budgets.

mod flatten;
mod literal;
pub(crate) mod plain;
mod regex;

use regex_syntax::hir::Hir;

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
    pub(crate) fn add_literal(&mut self, id: u32, bytes: &[u8]) -> Result<(), PatternError> {
        check_len(id, bytes.len())?;
        self.literals[0].push(Literal { id, bytes: bytes.to_vec() });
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

    pub(crate) fn finish(self) -> Result<Vec<Dfa>, PatternError> {
        let mut tables = Tables::default();
        let [exact, caseless] = self.literals;
        literal::compile(&exact, false, &mut tables)?;
        literal::compile(&caseless, true, &mut tables)?;
        regex::compile(&self.expressions, &mut tables)?;
        Ok(tables.dfas)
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
    dfas: Vec<Dfa>,
    bytes: usize,
}

impl Tables {
    fn push(&mut self, dfa: Dfa) -> Result<(), PatternError> {
        self.bytes += dfa.bytes();
        self.dfas.push(dfa);
        if self.bytes > MAX_BYTES || self.dfas.len() > MAX_TABLES {
            let reason =
                format!("the patterns need more than {MAX_TABLES} tables or {} MiB", MAX_BYTES >> 20);
            return Err(PatternError::new(None, reason));
        }
        Ok(())
    }
}
