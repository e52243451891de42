//! Finding the records of a stretch of a capture before the reader has come to it.
//!
//! Each record's place follows from the one before, so a scan must guess where its first one starts. The reader
//! takes a scan's records only if its own parsing ends exactly there. A wrong guess costs time and nothing else.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};

use super::window::Contents;
use crate::format::Format;
use crate::{Block, Record, SPARSE};
use flowmill_packet::simd::prefetch_at;

/// So many bytes are loaded at a time, and then parsed while they are in the core's own cache.
const STEP_BYTES: usize = 64 << 10;
/// Where records lie this far apart, only their headers are loaded. Each load must wait for the one before, so
/// the stretch is cut into parts whose chains of records are followed side by side.
const CHAINED_SPACING: usize = 400;
const CHAINS: usize = 8;
/// A shorter part is not worth the search for its first record.
const SHORTEST_CHAIN: usize = 64 << 10;

/// Work that any thread can do for a [`PcapFile`](crate::PcapFile), without holding that.
pub struct Scan {
    contents: Arc<Contents>,
    range: Range<usize>,
    format: Format,
    /// The mean distance between records, as far as it is known.
    spacing: usize,
    records: Vec<Record>,
    result: SyncSender<Scanned>,
}

/// The records that start in a stretch.
pub(super) struct Scanned {
    /// Where the first starts, and where the last ends.
    pub range: Range<usize>,
    pub records: Vec<Record>,
    /// The parser as it is after them.
    pub format: Format,
}

/// The reader's end of a scan.
pub(super) struct PendingScan {
    pub range: Range<usize>,
    /// The parser that the scan has started with.
    pub assumed: Format,
    pub block: Arc<Block>,
    result: Receiver<Scanned>,
    /// What has been taken from the channel. There is nothing if the scan has found no record.
    received: Option<Option<Scanned>>,
}

impl Scan {
    /// `records` is an empty buffer for the result.
    pub(super) fn new(
        (contents, block): (Arc<Contents>, Arc<Block>),
        range: Range<usize>,
        format: Format,
        spacing: usize,
        records: Vec<Record>,
    ) -> (Self, PendingScan) {
        let (sender, result) = sync_channel(1);
        let pending =
            PendingScan { range: range.clone(), assumed: format.clone(), block, result, received: None };
        (Self { contents, range, format, spacing, records, result: sender }, pending)
    }

    /// Finds the records, and leaves them for the reader.
    pub fn run(mut self) {
        let bytes = self.contents.bytes();
        self.contents.populate(self.range.clone());
        let count = if self.spacing >= CHAINED_SPACING && self.range.len() >= CHAINS * SHORTEST_CHAIN {
            CHAINS
        } else {
            1
        };
        let part = self.range.len().div_ceil(count).max(1);
        let mut chains: Vec<Chain> = Vec::with_capacity(count);
        for start in self.range.clone().step_by(part) {
            let end = self.range.end.min(start + part);
            let Some(first) = self.format.guess_start(bytes, start..end) else { break };
            let mut records = std::mem::take(&mut self.records);
            if count > 1 {
                // The parts differ in their packet sizes, so each gets room for more than the mean.
                records.reserve(4 * part / self.spacing);
            }
            chains.push(Chain {
                scanned: Scanned { range: first..first, records, format: self.format.clone() },
                end,
            });
        }
        match &mut chains[..] {
            [sole] => sole.follow_alone(bytes, self.spacing),
            several => while several.iter_mut().fold(false, |moved, chain| chain.step(bytes) | moved) {},
        }
        let mut parts = chains.into_iter().map(|chain| chain.scanned);
        let Some(mut whole) = parts.next() else { return };
        // What lies after a wrong guess is left to the reader.
        for mut part in parts {
            if part.range.start != whole.range.end || !whole.format.agrees_with(&self.format) {
                break;
            }
            whole.records.append(&mut part.records);
            whole.range.end = part.range.end;
            whole.format.join(part.format);
        }
        let _ = self.result.send(whole);
    }
}

/// A part of a scan, whose records are found each from the one before.
struct Chain {
    scanned: Scanned,
    /// Its last record starts before this.
    end: usize,
}

impl Chain {
    fn follow_alone(&mut self, bytes: &[u8], spacing: usize) {
        let Scanned { range, records, format } = &mut self.scanned;
        while range.end < self.end {
            let step = range.end..self.end.min(range.end + STEP_BYTES);
            if spacing <= SPARSE {
                load(&bytes[step.clone()]);
            }
            range.end = format.parse(bytes, step.clone(), records, usize::MAX);
            // The file ends within a record.
            if range.end < step.end {
                break;
            }
        }
    }

    /// Takes one record, and starts loading the next one's headers. Returns whether there was one.
    #[inline]
    fn step(&mut self, bytes: &[u8]) -> bool {
        let Scanned { range, records, format } = &mut self.scanned;
        let start = range.end;
        range.end = format.parse(bytes, start..self.end, records, records.len() + 1);
        prefetch_at(bytes, range.end);
        prefetch_at(bytes, range.end + 64);
        range.end > start
    }
}

impl PendingScan {
    pub(super) fn is_done(&mut self) -> bool {
        if self.received.is_none() {
            self.received = match self.result.try_recv() {
                Err(TryRecvError::Empty) => None,
                received => Some(received.ok()),
            };
        }
        self.received.is_some()
    }

    /// Waits for the scan to end.
    pub(super) fn result(&mut self) -> &mut Option<Scanned> {
        self.received.get_or_insert_with(|| self.result.recv().ok())
    }
}

/// Each record's place comes from the header before it, so a reader would wait for memory at every
/// packet. Reading a byte of each cache line first lets those loads overlap.
pub(super) fn load(bytes: &[u8]) {
    let lines = |sum: u8, stretch: &[u8; 512]| (0..8).fold(sum, |sum, line| sum | stretch[line * 64]);
    std::hint::black_box(bytes.as_chunks().0.iter().fold(0, lines));
}
