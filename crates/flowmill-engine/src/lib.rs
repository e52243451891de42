//! Pipelines, and the traits through which modules and parsers plug into them.
//!
//! The engine knows no application protocol. `api` holds what users implement and read, `stages` the
//! way of a packet through one pipeline, and `run` the threads around the pipelines.
//! A part of the `flowmill` crate, which re-exports what is stable.
#![forbid(unsafe_code)]
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod api;
mod builder;
mod embedded;
mod error;
mod filter;
mod label;
mod monitor;
mod options;
mod policy;
mod report;
mod run;
mod stages;

pub use api::detector::{Detector, Probe, Sample, Signature};
pub use api::event::{Body, Data, Gap, Match, Packet};
pub use api::flow::{Direction, EndReason, Flow, FlowPhase};
pub use api::forwarded::Forwarded;
pub use api::interest::Interest;
pub use api::message::{Field, Fields, Message, Value};
pub use api::module::{Context, Module, Verdict};
pub use api::parser::{Parse, Parser, Upcoming};
#[doc(hidden)]
pub use api::staged;
pub use builder::Builder;
pub use embedded::{Outcome, Pipeline, Ticket};
pub use error::Error;
pub use filter::FilterError;
pub use flowmill_capture::Reply;
pub use monitor::Monitor;
pub use options::{Dispatch, Limits, MatchOn};
pub use policy::Limit;
pub use report::{Counts, Report};
#[doc(hidden)]
pub use run::probe;
pub use stages::output::Output;
