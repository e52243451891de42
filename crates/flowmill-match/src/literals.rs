//! Byte strings that are searched for at once, in one text.

use std::sync::Arc;

use crate::PatternError;
use crate::compile::{Automaton, Compiler};
use crate::strings::{ROOT, ScanScratch, Sieve, Strings};

/// Byte strings that match in any letter case.
pub struct Literals {
    /// Nearly all sets have just these, so they lie here and not behind pointers.
    strings: Option<Strings>,
    others: Vec<Automaton>,
}

impl Literals {
    /// A text must be followed by this many bytes of any value.
    pub const PADDING: usize = Sieve::SLACK;

    /// Compiles strings, each with its id.
    pub fn caseless<'a>(literals: impl IntoIterator<Item = (u32, &'a [u8])>) -> Result<Self, PatternError> {
        let mut compiler = Compiler::default();
        literals.into_iter().try_for_each(|(id, bytes)| compiler.add_literal(id, bytes, true))?;
        let mut others = compiler.finish()?.automata;
        let strings = match others.pop_if(|last| matches!(last, Automaton::Strings(_))) {
            Some(Automaton::Strings(strings)) => Arc::into_inner(strings),
            _ => None,
        };
        Ok(Self { strings, others })
    }

    /// Reports each string in the first `len` bytes of `padded`, with the offset after it, in any order.
    #[inline]
    pub fn find(
        &self,
        padded: &[u8],
        len: usize,
        scratch: &mut ScanScratch,
        mut report: impl FnMut(u32, usize),
    ) {
        if let Some(strings) = &self.strings {
            strings.scan(ROOT, (padded, len, true), scratch, &mut report);
        }
        for automaton in &self.others {
            match automaton {
                Automaton::Strings(strings) => {
                    _ = strings.scan(ROOT, (padded, len, true), scratch, &mut report)
                }
                Automaton::Table(dfa) => {
                    let mut state = dfa.start;
                    for (read, &byte) in (1..).zip(&padded[..len]) {
                        state = dfa.next(state, byte);
                        if state >= dfa.first_match {
                            dfa.entered(state, read).for_each(|(id, end)| report(id, end as usize));
                        }
                    }
                }
            }
        }
    }
}
