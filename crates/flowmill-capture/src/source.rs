//! What the engine asks of a packet source.

use std::sync::Arc;

use flowmill_packet::{LinkType, Timestamp};

use crate::mapped::window::Window;
use crate::{CaptureError, PcapFile};

/// The most packets in one batch. Loading ahead starts anew with each, so they should be long.
pub const BATCH: usize = 512;
/// Where packets lie further apart than this, loading all the bytes between costs more than waiting
/// for each header.
pub const SPARSE: usize = 4096;

/// One captured packet, as a place in a [`Block`].
#[derive(Clone, Copy, Debug)]
pub struct Record {
    /// When it was captured.
    pub time: Timestamp,
    /// Where its frame starts in the block.
    pub offset: usize,
    /// Its captured length.
    pub len: u32,
    /// Its length on the wire.
    pub wire_len: u32,
    /// What its frame starts with.
    pub link: LinkType,
}

impl Record {
    /// The frame, given the bytes of its block.
    #[inline]
    pub fn frame<'a>(&self, block: &'a [u8]) -> &'a [u8] {
        &block[self.offset..][..self.len as usize]
    }
}

/// The memory that a batch's frames lie in. It is given back when its last holder lets go.
pub struct Block(pub(crate) Storage);

pub(crate) enum Storage {
    Mapped(Window),
    Owned(Vec<u8>),
}

impl Block {
    /// The bytes that record offsets refer to.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Storage::Mapped(window) => window.contents.bytes(),
            Storage::Owned(bytes) => bytes,
        }
    }

    /// The `len` bytes from `offset` on, if their pages stay in memory for as long as the block does.
    #[inline]
    pub fn resident(&self, offset: u64, len: usize) -> Option<&[u8]> {
        let Storage::Mapped(window) = &self.0 else { return None };
        let start = usize::try_from(offset).ok().filter(|&start| window.has(start))?;
        self.bytes().get(start..)?.get(..len)
    }

    /// Where its [bytes](Self::bytes) can be read again later, at the same offsets.
    pub fn recording(&self) -> Option<&Arc<crate::Recording>> {
        match &self.0 {
            Storage::Mapped(window) => window.contents.recording(),
            Storage::Owned(_) => None,
        }
    }
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

/// The result of one read.
pub enum Read {
    /// At least one record, all in this block.
    Batch(Arc<Block>),
    /// Nothing came for a while.
    Idle,
    /// Nothing will come.
    End,
}

/// How far the records of a capture's next read have been found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// They only need to be taken.
    Scanned,
    /// The read would wait for another thread's scan.
    BeingScanned,
    /// The read would have to find them.
    Unscanned,
}

/// What a source has to say about its input besides the packets.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    /// Lines for the user, each naming a file.
    pub warnings: Vec<String>,
    /// Records that were cut off or unreadable.
    pub damaged: u64,
    /// Timestamps that were replaced, because they lay far from those before and after them.
    pub stray_timestamps: u64,
    /// Whether the file that was finished last holds a key log of TLS.
    pub has_tls_secrets: bool,
}

impl Notes {
    /// Warns that the run goes on without a file.
    pub(crate) fn leave_out(&mut self, error: &CaptureError) {
        self.warnings.push(format!("{error}, so it is left out"));
    }
}

/// Something that an engine can run on: a [`PcapFile`], or a live interface or queue.
///
/// To bring packets from elsewhere, implement `live::PacketIo`, or feed them to a pipeline.
pub trait Source {
    /// What kind of source it is.
    #[doc(hidden)]
    fn into_origin(self) -> Origin;
}

/// A source of any kind.
pub enum Origin {
    /// Packets that wait to be read.
    File(Box<PcapFile>),
    /// Packets that do not.
    #[cfg(target_os = "linux")]
    Wire(Box<dyn crate::live::PacketIo>),
}
