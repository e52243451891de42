//! What modules and parsers implement, and what they are handed.
//!
//! The engine builds these types and reads their fields. What only it may use is hidden from the documentation,
//! and can change in any release. This crate is a part of `flowmill`, which re-exports what is stable.
#![forbid(unsafe_code)]

mod actions;
mod audit;
mod buffers;
mod capture_ref;
mod community_id;
mod context;
mod counts;
mod declare;
mod detector;
mod effects;
mod error;
mod event;
mod field;
mod file;
mod flow;
mod flow_flags;
mod forwarded;
mod hold;
mod interest;
mod label;
mod limits;
mod message;
mod metrics;
mod module;
mod order;
mod output;
mod owned;
mod parse;
mod parser;
mod protocol;
mod report;
mod setup;

pub use audit::FieldAudit;
pub use buffers::Buffers;
pub use community_id::CommunityId;
pub use context::Context;
pub use counts::Counts;
pub use detector::{Detector, Probe, Sample, Signature};
pub use error::{Error, FilterError};
pub use event::{Body, Data, Gap, Match, Packet, StepEnd};
pub use field::{Field, Keyword, Shorthand};
pub use file::{File, FileHash, FilePiece, OpenFile};
pub use flow::{Direction, EndReason, Flow, FlowPhase};
pub use forwarded::Forwarded;
pub use hold::Hold;
pub use interest::Interest;
pub use limits::{Limit, Limits};
pub use message::{Fields, FilePart, Message, Value};
pub use metrics::TcpMetrics;
pub use module::{Module, Verdict};
pub use output::{Note, Output};
pub use owned::OwnedValue;
pub use parse::Parse;
pub use parser::{Parser, SegmentKind, Upcoming, Yields};
pub use report::Report;
pub use setup::{Collector, Setup};

/// The engine's side of those types.
#[doc(hidden)]
pub mod internal {
    pub use crate::actions::{Action, Alias, Request};
    pub use crate::buffers::{BufferStore, WantedFields};
    pub use crate::capture_ref::{CaptureRef, Captures};
    pub use crate::declare::{NumberValue, TextValue};
    pub use crate::detector::{ByteSet, Place, Sequel};
    pub use crate::effects::{
        Alerted, Announcement, Findings, FlowProgress, HookEffects, Mismatches, PROTOCOL_MISMATCH, Parent,
        Prefiltered,
    };
    pub use crate::field::FieldKind;
    pub use crate::file::FileStore;
    pub use crate::flow_flags::{DropCause, FlowFlags};
    pub use crate::hold::{Decision, Mailbox};
    pub use crate::label::Label;
    pub use crate::message::{MessageInfo, password_in};
    pub use crate::metrics::StreamMetrics;
    pub use crate::order::{Moment, OrderKey, Step};
    pub use crate::output::{Record, RecordKind, pack_for_dump};
    pub use crate::parse::{Continuation, ParserHost, ParserOutcome, Part, Unread};
    pub use crate::protocol::{Protocol, ProtocolId, ProtocolSet};
    pub use crate::setup::{ModuleCommon, Turn};
}
