//! Pipelines, and the threads that run them. The engine knows no application protocol.
//!
//! The folders follow a packet's way. `ingress` reads and decodes it, and chooses its pipeline. `pipeline` finds its
//! flow and reassembles its stream. `app` identifies and parses the payload. `modules` calls the user's code, and
//! `output` puts what that writes in order. `filter` stands in front of modules, and `run` starts the threads.
//!
//! This crate is a part of `flowmill`, which re-exports what is stable.
#![forbid(unsafe_code)]
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod app;
mod assembly;
mod batch;
mod builder;
mod control;
mod embedded;
mod filter;
mod ingress;
mod modules;
mod monitor;
mod options;
mod output;
mod pipeline;
mod policy;
mod protocol;
mod run;

pub use builder::Builder;
pub use embedded::{Outcome, Pipeline, Steerer, Ticket};
pub use monitor::Monitor;
pub use options::{Dispatch, MatchOn};
#[doc(hidden)]
pub use run::probe;
