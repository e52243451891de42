//! Suricata and Snort 2 rules.
//!
//! `load` reads files, `syntax` turns a line into a `rule`, and `groups` sorts the rules by what they look
//! at and picks a fast pattern for each. The module in `ids` has those patterns matched in batches, over
//! payload and over the buffers that `extract` takes from messages, and runs a candidate's `program`.
//! A part of the `flowmill` crate, which re-exports what is stable.
#![forbid(unsafe_code)]

mod buffer;
mod condition;
mod extract;
mod groups;
mod ids;
mod load;
mod program;
mod ranges;
mod regex;
mod rule;
mod search;
mod stake;
mod syntax;
mod transform;

pub use ids::{Alert, Ids};
pub use load::{RuleError, RuleLoader, Rules, SkippedRule};
pub use rule::{Action, Rule};
