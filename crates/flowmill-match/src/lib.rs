//! Automata: patterns matched in batches over many streams at once, literals, and L7-filter patterns.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.

#[allow(unsafe_code)]
mod backend;
mod compile;
mod cpu;
mod dfa;
mod error;
mod flat;
mod l7;
mod lazy;
mod literals;
mod matcher;
mod offload;
mod ordered;
mod patterns;
mod source;
mod stretch;
mod strings;

pub use backend::Start;
use backend::{Backend, Batch, Chunk, Found};
use dfa::{Dfa, State};
pub use error::{BackendError, PatternError};
pub use l7::L7Patterns;
pub use literals::Literals;
pub use matcher::{Input, Matcher, Results};
pub use offload::{L7Prefilter, Offload, Usage};
pub use ordered::Hits;
pub use patterns::Patterns;
pub use stretch::{Capture, Stretch};
pub use strings::ScanScratch;

/// What a backend outside this crate is built from.
pub mod for_backends {
    pub use crate::backend::{Backend, Batch, Chunk, Found};
    pub use crate::cpu::CpuBackend;
    pub use crate::flat::{FlatAutomaton, Table};
}

/// What the lexer is compiled with.
#[doc(hidden)]
pub mod internal {
    pub use crate::compile::plain::Plain;
    pub use crate::source::{all_lines, read_text};
}
