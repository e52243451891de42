//! Ready-made modules. They use the same public traits as a user's.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.
#![forbid(unsafe_code)]

#[cfg(feature = "cipher")]
mod cipher;
mod error;
mod eve;
mod firewall;
#[cfg(feature = "kafka")]
mod kafka;
mod latest;
mod recent;
mod rewriter;
mod save;
mod scan;

#[cfg(feature = "cipher")]
pub use cipher::Cipher;
pub use error::SetupError;
pub use eve::EveLog;
pub use firewall::{Firewall, FirewallRules};
pub use flowmill_core::CommunityId;
#[cfg(feature = "kafka")]
pub use kafka::Kafka;
pub use latest::Latest;
pub use rewriter::Rewriter;
pub use save::{BodySaver, FileSaver, StreamSaver};
pub use scan::{Scan, ScanDetector, ScanKind};
#[doc(hidden)]
pub use {eve::Json, eve::Origin, eve::Recorder, eve::flow_counters, eve::flow_protocols, recent::Recent};
