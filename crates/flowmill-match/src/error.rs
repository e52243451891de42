//! What can go wrong in compiling and in matching.

use std::fmt;
use std::path::{Path, PathBuf};

/// A pattern or a pattern file that cannot be used.
#[derive(Debug, thiserror::Error)]
pub struct PatternError {
    pub(crate) path: Option<PathBuf>,
    pub(crate) pattern: Option<usize>,
    pub(crate) reason: String,
}

impl PatternError {
    pub(crate) fn new(pattern: Option<u32>, reason: impl ToString) -> Self {
        Self { path: None, pattern: pattern.map(|id| id as usize), reason: reason.to_string() }
    }

    /// The file, if the patterns came from one.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The id of the pattern at fault: its index in a list, or its line in a file.
    pub fn pattern(&self) -> Option<usize> {
        self.pattern
    }
}

impl fmt::Display for PatternError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.path, self.pattern) {
            (Some(path), Some(line)) => write!(f, "{}:{line}: ", path.display())?,
            (Some(path), None) => write!(f, "{}: ", path.display())?,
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
