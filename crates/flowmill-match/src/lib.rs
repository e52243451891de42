//! Patterns compiled to flat DFA tables, and matched in batches over many streams at once.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.
#![forbid(unsafe_code)]

mod backend;
mod compile;
mod cpu;
mod dfa;
mod error;
mod matcher;
mod patterns;

pub use backend::{Backend, Batch, Chunk, Found, Start};
pub use cpu::CpuBackend;
pub use dfa::{Dfa, State};
pub use error::{BackendError, PatternError};
pub use matcher::{Input, Matcher};
pub use patterns::Patterns;
