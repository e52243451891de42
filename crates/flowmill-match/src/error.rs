//! What can go wrong in compiling and in matching.

use std::fmt;
use std::path::{Path, PathBuf};

/// A pattern, a lexer's rule or a file of them that cannot be used.
#[derive(Debug, thiserror::Error)]
pub struct PatternError {
    pub(crate) path: Option<PathBuf>,
    pub(crate) pattern: Option<usize>,
    pub(crate) column: Option<usize>,
    pub(crate) reason: String,
    /// Whether `pattern` is a line.
    pub(crate) has_lines: bool,
}

impl PatternError {
    #[doc(hidden)]
    pub fn new(pattern: Option<u32>, reason: impl ToString) -> Self {
        Self {
            path: None,
            pattern: pattern.map(|id| id as usize),
            column: None,
            reason: reason.to_string(),
            has_lines: false,
        }
    }

    #[doc(hidden)]
    pub fn at_column(self, column: usize) -> Self {
        Self { column: Some(column), ..self }
    }

    #[doc(hidden)]
    pub fn in_lines(self) -> Self {
        Self { has_lines: true, ..self }
    }

    #[doc(hidden)]
    pub fn of(self, path: &Path) -> Self {
        Self { path: Some(path.to_owned()), ..self.in_lines() }
    }

    /// In a lexer's source, the column of the fault, in characters from 1.
    pub fn column(&self) -> Option<usize> {
        self.column
    }

    /// The file, if the patterns came from one.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The id of the pattern at fault: its index in a list, or its line in a file or a lexer's source.
    pub fn pattern(&self) -> Option<usize> {
        self.pattern
    }
}

impl fmt::Display for PatternError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = |before: &str| self.column.map(|column| format!("{before}{column}")).unwrap_or_default();
        match (&self.path, self.pattern) {
            (Some(path), Some(line)) => write!(f, "{}:{line}{}: ", path.display(), column(":"))?,
            (Some(path), None) => write!(f, "{}: ", path.display())?,
            (None, Some(line)) if self.has_lines => write!(f, "line {line}{}: ", column(", column "))?,
            (None, Some(index)) => write!(f, "pattern {index}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.reason)
    }
}

/// A backend that cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BackendError(pub String);
