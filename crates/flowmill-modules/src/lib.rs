//! Ready-made modules. They use the same public traits as a user's.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.
#![forbid(unsafe_code)]

mod community_id;
mod eve;
mod recent;
mod save;
mod scan;

pub use community_id::CommunityId;
pub use eve::EveLog;
pub use save::{BodySaver, StreamSaver};
pub use scan::{Scan, ScanDetector, ScanKind};
#[doc(hidden)]
pub use {eve::Json, eve::Recorder, recent::Recent};
