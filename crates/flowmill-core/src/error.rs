//! Why a run fails.

use std::{fmt, io};

use flowmill_capture::CaptureError;
use flowmill_match::PatternError;

/// Why a run could not start or finish.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A capture or an interface cannot be read.
    #[error(transparent)]
    Capture(#[from] CaptureError),
    /// Patterns cannot be compiled.
    #[error(transparent)]
    Pattern(#[from] PatternError),
    /// A filter cannot be read, or names what does not exist.
    #[error(transparent)]
    Filter(#[from] FilterError),
    /// The builder was given something impossible.
    #[error("{0}")]
    Config(String),
    /// The output cannot be written.
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    /// The dump cannot be written.
    #[error("cannot write the dump: {0}")]
    Dump(io::Error),
    /// The matching backend cannot start.
    #[error("{0}")]
    Matcher(String),
    /// A thread cannot be started.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    /// The address space for the flow table cannot be had.
    #[error("there is not enough memory for the flow table; lower the limit on flows")]
    Memory,
    /// A module cannot start, or has called [`Context::fail`](crate::Context::fail).
    #[error(transparent)]
    Module(Box<dyn std::error::Error + Send + Sync>),
    /// A module, parser or subscriber panicked with this message.
    #[error("a pipeline panicked: {0}")]
    Panic(String),
}

/// A filter that cannot be used.
#[derive(Debug)]
pub struct FilterError {
    #[doc(hidden)]
    pub column: usize,
    #[doc(hidden)]
    pub reason: String,
}

impl FilterError {
    /// Where the fault is, in characters from 1.
    pub fn column(&self) -> usize {
        self.column
    }
}

impl fmt::Display for FilterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "filter, column {}: {}", self.column, self.reason)
    }
}

impl std::error::Error for FilterError {}
