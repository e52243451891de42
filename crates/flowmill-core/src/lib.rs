//! What modules and parsers implement, and what they are handed.
//!
//! The engine builds these types and reads their fields. What only it may use is hidden from the documentation,
//! and can change in any release. This crate is a part of `flowmill`, which re-exports what is stable.
#![forbid(unsafe_code)]

mod counts;
mod detector;
mod effects;
mod error;
mod event;
mod flow;
mod flow_flags;
mod forwarded;
mod interest;
mod label;
mod limits;
mod message;
mod module;
mod order;
mod output;
mod parser;
mod report;
#[doc(hidden)]
pub mod staged;

pub use counts::Counts;
pub use detector::{Detector, Probe, Sample, Signature};
pub use error::{Error, FilterError};
pub use event::{Body, Data, Gap, Match, Packet};
pub use flow::{Direction, EndReason, Flow, FlowPhase};
pub use forwarded::Forwarded;
pub use interest::Interest;
pub use limits::{Limit, Limits};
pub use message::{Field, Fields, Message, Value};
pub use module::{Context, Module, Verdict};
pub use output::Output;
pub use parser::{Parse, Parser, Upcoming};
pub use report::Report;

/// The engine's side of those types.
#[doc(hidden)]
pub mod internal {
    pub use crate::detector::{ByteSet, Place, Sequel};
    pub use crate::effects::HookEffects;
    pub use crate::flow_flags::{DropCause, FlowFlags};
    pub use crate::label::Label;
    pub use crate::message::FieldKind;
    pub use crate::order::{Moment, OrderKey, Step};
    pub use crate::output::{Record, RecordKind, pack_for_dump};
    pub use crate::parser::{Continuation, ParserHost, ParserOutcome};
}
