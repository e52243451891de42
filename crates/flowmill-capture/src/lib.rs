//! Where packets come from and go to: capture files, mapped or streamed, a pcap writer, and the wire.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.

mod compression;
mod error;
mod file;
mod folder;
mod format;
mod frame;
mod input;
#[cfg(target_os = "linux")]
pub mod live;
mod mapped;
#[allow(unsafe_code)]
mod memory;
mod reader;
mod recording;
mod source;
mod strays;
mod stream;
mod timeline;
mod writer;

pub use error::{CaptureError, CaptureFault};
pub use file::{CapturedFrame, PcapFile, Progress};
pub use frame::{Buffer, Frame, Reply};
pub use mapped::scan::Scan;
pub use memory::{ExitingAllocator, prefer_huge_pages, usable_memory};
pub use recording::Recording;
pub use source::{BATCH, Block, Notes, Origin, Read, Readiness, Record, SPARSE, Source};
pub use strays::CLOCK_TOLERANCE;
pub use writer::{PcapWriter, PcapngWriter};
