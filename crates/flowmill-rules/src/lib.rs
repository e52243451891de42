//! Suricata and Snort 2 rules. The crate knows no application protocol.
//!
//! `load` reads files, and `syntax` turns a line into a `rule`, with the keywords that the `catalog` makes of the
//! parsers' declared fields. `compile` sorts the rules by what they look at, and picks a fast pattern for each.
//! The module in `detect` searches payload and messages for those patterns as they come, and runs each candidate's
//! `program`. `alert` turns matches into events. `tuning` reads the files that adjust rules, and `feeds` the lists that they look things up in.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.
#![forbid(unsafe_code)]

mod alert;
mod buffer;
mod catalog;
mod compile;
mod condition;
mod detect;
mod feeds;
mod file_test;
mod load;
mod memory;
mod packet_headers;
mod program;
mod ranges;
mod regex;
mod rule;
mod syntax;
mod transform;
mod tuning;

pub use alert::Alert;
pub use detect::Ids;
pub use load::{RuleError, RuleSet, RuleSetLoader, SkippedRule};
pub use rule::{Action, Rule};
