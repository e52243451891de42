//! A pipeline that decodes, orders and inspects batches of packets on a CUDA device.
//!
//! The host keeps a ledger of the device's connections. So at any batch it can hand one to an ordinary
//! pipeline, by replaying packets that lead to the same state.
//! A part of the `flowmill` crate, whose `cuda` feature turns it on.
#![cfg(feature = "cuda")]

mod builder;
mod builtin;
mod findings;
mod gather;
mod host;
mod kept;
mod layout;
mod ledger;
mod module;
mod pipeline;
mod replay;
mod results;
#[allow(unsafe_code)]
mod stages;
mod twin;

pub use builder::DeviceBuilder;
pub use flowmill_kernels::HEADERS;
pub use module::DeviceModule;
pub use pipeline::DevicePipeline;
pub use results::{Finding, Totals, Verdicts};
pub use twin::{Twin, TwinContext};
