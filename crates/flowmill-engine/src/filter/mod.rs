//! Filters: which of a module's events it is shown.
//!
//! `tokens` and `syntax` read a filter, and `condition` evaluates it. A `gate` puts one in front of a module, and
//! `dump` chooses flows for the dump by one.

mod condition;
mod dump;
mod gate;
mod syntax;
mod tokens;

pub(crate) use condition::Filter;
pub(crate) use dump::FlowDump;
pub(crate) use gate::Gate;
