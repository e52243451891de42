//! What a batch is, and what a backend must do to match one.

use crate::cpu::CpuBackend;
use crate::strings::Sieve;
use crate::{Dfa, State, Stretch, Usage};

/// What a chunk's walk begins with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// Whatever the stream's last chunk left.
    Continue,
    /// The start of a stream.
    Fresh,
    /// The first byte after a gap.
    AfterGap,
}

/// Bytes of one stream for one automaton.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    /// The index of the automaton among those that the backend was made with.
    pub automaton: u32,
    /// A small number under which the backend keeps what carries over from chunk to chunk.
    pub stream: u32,
    /// Where the bytes start in the batch, or with [`Batch::IN_PLACE`] in its stretch.
    pub offset: u32,
    /// Their number.
    pub len: u32,
    /// The next chunk of the same stream in this batch.
    pub next: Option<u32>,
    /// Whether no earlier chunk in this batch has the same stream.
    pub is_head: bool,
    /// What the walk begins with.
    pub start: Start,
    /// Whether the stream ends after these bytes.
    pub is_last: bool,
}

/// Chunks, and their bytes back to back on the backend's boundaries or in a capture.
#[derive(Default)]
pub struct Batch {
    /// In the order of their arrival.
    pub chunks: Vec<Chunk>,
    /// What the chunks refer to, and then some padding for vector loads.
    pub bytes: Vec<u8>,
    /// The bytes that were not packed.
    pub stretch: Option<Stretch>,
    /// Every chunk's stream is below this.
    pub streams: usize,
}

impl Batch {
    /// The bytes that follow the last chunk.
    pub const PADDING: usize = Sieve::SLACK;

    /// A bit of an offset.
    pub(crate) const IN_PLACE: u32 = 1 << 31;

    /// The bytes that a device would be sent.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.stretch.as_ref().map_or(0, |stretch| stretch.range.len())
    }

    /// The bytes from an offset on, with their padding.
    #[inline]
    pub(crate) fn onward(&self, offset: u32) -> &[u8] {
        match &self.stretch {
            Some(stretch) if offset >= Self::IN_PLACE => {
                &stretch.onward()[(offset - Self::IN_PLACE) as usize..]
            }
            _ => &self.bytes[offset as usize..],
        }
    }

    /// Where a chunk starts on a device, which has the stretch after the packed bytes.
    #[inline]
    pub fn device_offset(&self, chunk: &Chunk) -> u32 {
        chunk
            .offset
            .checked_sub(Self::IN_PLACE)
            .map_or(chunk.offset, |offset| self.bytes.len() as u32 + offset)
    }

    /// The bytes of one of the batch's chunks.
    #[inline]
    pub(crate) fn bytes_of(&self, chunk: &Chunk) -> &[u8] {
        &self.onward(chunk.offset)[..chunk.len as usize]
    }
}

/// One pattern that ends in one chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    /// The index of the chunk in its batch.
    pub chunk: u32,
    /// The offset after the match, from the start of the chunk.
    pub end: u32,
    /// The pattern's id.
    pub pattern: u32,
}

impl Found {
    /// Appends what it means that `dfa` entered `state` after `read` bytes of a chunk.
    pub(crate) fn on_entering(dfa: &Dfa, state: State, chunk: u32, read: u32, found: &mut Vec<Self>) {
        found.extend(dfa.entered(state, read).map(|(pattern, end)| Self { chunk, end, pattern }));
    }

    /// Appends what it means that a stream ended in `state` with a chunk of `end` bytes.
    pub(crate) fn on_ending(dfa: &Dfa, state: State, chunk: u32, end: u32, found: &mut Vec<Self>) {
        found.extend(dfa.ended(state).map(|pattern| Self { chunk, end, pattern }));
    }
}

/// A place where batches are matched. All backends find the same matches.
pub trait Backend: Send {
    /// The bytes that a batch should have before it is worth submitting.
    fn batch_bytes(&self) -> usize;

    /// How many batches may be submitted and not yet collected.
    fn depth(&self) -> usize;

    /// What each input's offset must be a multiple of, which is a power of two.
    fn alignment(&self) -> usize {
        1
    }

    /// Whether it is worth leaving inputs in a dense capture.
    fn takes_stretches(&self) -> bool {
        false
    }

    /// Starts on a batch.
    ///
    /// # Safety
    /// Each chunk must lie within the batch and name one of the backend's automata, and its stream's state must be
    /// one of that automaton's. The batch must stay as it is until it is collected, and its bytes where they are until
    /// they are [released](Self::release) after that, or the backend is dropped.
    unsafe fn submit(&mut self, _batch: &Batch) {}

    /// Waits for the oldest submitted batch, which is `batch`, and appends its matches in any order.
    fn collect(&mut self, batch: &Batch, found: &mut Vec<Found>);

    /// The CPU's part, which has what each stream carries over, as of the last batch that was collected.
    fn cpu(&mut self) -> &mut CpuBackend;

    /// Learns that the bytes of a batch that has been collected are about to move.
    fn release(&mut self, _bytes: &[u8]) {}

    /// What has become of the work so far.
    fn usage(&self) -> Usage {
        Usage::default()
    }
}
