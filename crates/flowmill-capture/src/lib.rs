//! Where packets come from and go to: capture files, mapped or streamed, and a pcap writer.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.

mod error;
mod file;
mod format;
mod input;
mod mapped;
#[allow(unsafe_code)]
mod memory;
mod source;
mod stream;
mod timeline;
mod writer;
mod zstd;

pub use error::{CaptureError, CaptureFault};
pub use file::{PcapFile, Progress};
pub use memory::prefer_huge_pages;
pub use source::{BATCH, Block, Notes, Read, Record, SPARSE, Source};
pub use writer::PcapWriter;
