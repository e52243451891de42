//! A compiled set of patterns.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::PatternError;
use crate::compile::{Automaton, Compiled, Compiler};
use crate::source::{doubt, lines, read_text};

/// Literals and regular expressions, compiled once and shared by all pipelines.
///
/// Expressions have the syntax of the `regex` crate and match bytes: `.` is any byte but a line feed,
/// `\xFF` is that byte, and `(?u)` turns Unicode on. `^` and `$` are the ends of a stream or datagram.
/// A pattern matches at every offset at which it can end.
#[derive(Clone)]
pub struct Patterns {
    pub(crate) compiled: Arc<Compiled>,
    warnings: Vec<String>,
}

impl Patterns {
    /// Compiles regular expressions. The id of each is its index.
    pub fn new(expressions: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, PatternError> {
        let mut compiler = Compiler::default();
        (0..).zip(expressions).try_for_each(|(id, text)| compiler.add_expression(id, text.as_ref()))?;
        Self::finish(compiler, Vec::new())
    }

    /// Compiles plain byte strings. The id of each is its index.
    pub fn literals(literals: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Self, PatternError> {
        let mut compiler = Compiler::default();
        (0..).zip(literals).try_for_each(|(id, bytes)| compiler.add_literal(id, bytes.as_ref(), false))?;
        Self::finish(compiler, Vec::new())
    }

    /// Compiles byte strings that match in any letter case, each with its id.
    #[doc(hidden)]
    pub fn caseless<'a>(literals: impl IntoIterator<Item = (u32, &'a [u8])>) -> Result<Self, PatternError> {
        let mut compiler = Compiler::default();
        literals.into_iter().try_for_each(|(id, bytes)| compiler.add_literal(id, bytes, true))?;
        Self::finish(compiler, Vec::new())
    }

    /// Compiles a UTF-8 file with one regular expression on a line. The id of each is its line number.
    /// Blank lines and lines that start with `#` are left out.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, PatternError> {
        let path = path.as_ref();
        Self::read(path).map_err(|error| error.of(path))
    }

    /// Lines of the file that may not mean what their author thought.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The same patterns with all their tables built, as a device needs them, unless some do not fit.
    #[doc(hidden)]
    pub fn in_tables(&self) -> Option<Self> {
        Some(Self { compiled: self.compiled.in_tables()?, warnings: Vec::new() })
    }

    /// The automata as a device takes them. The patterns must be [in tables](Self::in_tables).
    #[doc(hidden)]
    pub fn flat_automata(&self) -> &[Arc<crate::flat::FlatAutomaton>] {
        self.compiled.flat_automata()
    }

    /// Whether the end of a stream, or the byte after a match, can decide it.
    #[doc(hidden)]
    pub fn looks_ahead(&self) -> bool {
        self.compiled.looks_ahead()
    }

    fn read(path: &Path) -> Result<Self, PatternError> {
        let (text, mut compiler, mut warnings) = (read_text(path)?, Compiler::default(), Vec::new());
        for (number, line) in lines(&text)? {
            warnings.extend(doubt(path, number, line));
            compiler.add_expression(number, line)?;
        }
        let patterns = Self::finish(compiler, warnings)?;
        if patterns.compiled.passes() == 0 {
            Err(PatternError::new(None, "holds no pattern"))
        } else {
            Ok(patterns)
        }
    }

    fn finish(compiler: Compiler, warnings: Vec<String>) -> Result<Self, PatternError> {
        Ok(Self { compiled: compiler.finish()?.into(), warnings })
    }
}

impl fmt::Debug for Patterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let automata = &self.compiled.automata;
        let bytes: usize = automata.iter().map(Automaton::bytes).sum();
        f.debug_struct("Patterns").field("passes", &self.compiled.passes()).field("bytes", &bytes).finish()
    }
}
