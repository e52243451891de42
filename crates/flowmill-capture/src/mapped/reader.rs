//! The reader of a mapped capture. It parses in order, and takes what other threads have scanned ahead.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use super::scan::{PendingScan, Scan, load};
use super::window::{Contents, WINDOW, Window};
use crate::format::Format;
use crate::source::Storage;
use crate::{BATCH, Block, CaptureFault, Notes, Read, Readiness, Record, SPARSE};

/// A batch and the next, which is loaded meanwhile, should stay in a core's own cache.
const BATCH_BYTES: usize = 128 << 10;
/// A shorter stretch is not worth a scan of its own.
const SHORTEST_SCAN: usize = 32 << 10;

pub(crate) struct MappedReader {
    contents: Arc<Contents>,
    format: Format,
    /// Where the next record starts.
    at: usize,
    /// The window that `at` lies in, and the hold on it.
    window: usize,
    block: Arc<Block>,
    /// The mean distance between the last batch's records.
    spacing: usize,
    has_read: bool,
    /// The scans that have been handed out, in the order of their stretches.
    scans: VecDeque<PendingScan>,
    /// The buffers that scanned records have been swapped with.
    spares: Vec<Vec<Record>>,
    /// Whether the records ran out before the bytes did.
    left_over: bool,
}

impl MappedReader {
    pub(crate) fn new(contents: Contents) -> Result<Self, CaptureFault> {
        let (format, at) = Format::detect(contents.bytes())?;
        let contents = Arc::new(contents);
        Ok(Self {
            block: hold(&contents, 0),
            contents,
            format,
            at,
            window: 0,
            spacing: 2 * SPARSE,
            has_read: false,
            scans: VecDeque::new(),
            spares: Vec::new(),
            left_over: false,
        })
    }

    /// Fills the empty `records` with a batch.
    #[inline]
    pub(crate) fn read(&mut self, records: &mut Vec<Record>) -> Result<Read, CaptureFault> {
        let start = self.at;
        while records.is_empty() {
            let moved = self.take_scan(records) || self.parse(records);
            // What a file has lost reads as zeros.
            if self.contents.has_shrunk() {
                records.clear();
                return Err(CaptureFault::Shrank);
            } else if !moved {
                self.left_over = self.at < self.contents.bytes().len();
                return Ok(Read::End);
            }
        }
        self.spacing = (self.at - start).div_ceil(records.len());
        self.has_read = true;
        Ok(Read::Batch(self.block.clone()))
    }

    /// Takes the records of a scan that starts where the reader stands, and returns whether there was one.
    fn take_scan(&mut self, records: &mut Vec<Record>) -> bool {
        while let Some(mut pending) = self.scans.pop_front_if(|pending| pending.range.start <= self.at) {
            let Some(scanned) = pending.result().take() else { continue };
            if scanned.range.start > self.at {
                // Other blocks than a packet's may come first.
                pending.range.start = scanned.range.start;
                *pending.result() = Some(scanned);
                self.scans.push_front(pending);
                return false;
            }
            if scanned.range.start == self.at
                && self.format.agrees_with(&pending.assumed)
                && !scanned.range.is_empty()
            {
                self.spares.push(std::mem::replace(records, scanned.records));
                self.format.join(scanned.format);
                self.window = self.at / WINDOW;
                self.block = pending.block;
                self.at = scanned.range.end;
                return true;
            }
        }
        false
    }

    /// Parses a batch on this thread, up to the next scan. Returns whether that has moved the reader on.
    #[inline]
    fn parse(&mut self, records: &mut Vec<Record>) -> bool {
        if self.window != self.at / WINDOW {
            self.window = self.at / WINDOW;
            self.block = self.hold_window(self.window);
            // A prefetch reaches no page that is not mapped.
            if self.scans.is_empty() {
                self.contents.populate((self.window + 1) * WINDOW..(self.window + 2) * WINDOW);
            }
        }
        let bytes = self.contents.bytes();
        let start = self.at;
        let end =
            self.scans.front().map_or(usize::MAX, |scan| scan.range.start).min((self.window + 1) * WINDOW);
        let count = (BATCH_BYTES / self.spacing).clamp(16, BATCH);
        if self.spacing <= SPARSE {
            load(
                bytes.get(start..bytes.len().min(end).min(start + count * self.spacing)).unwrap_or_default(),
            );
        }
        self.at = self.format.parse(bytes, start..end, records, count);
        self.at > start
    }

    /// The hold on a window that the reader or a scan has, or else a new one.
    fn hold_window(&self, index: usize) -> Arc<Block> {
        let mut held = self.scans.iter().rev().map(|scan| &scan.block).chain([&self.block]);
        let is_meant =
            |block: &&Arc<Block>| matches!(&block.0, Storage::Mapped(window) if window.index == index);
        held.find(is_meant).cloned().unwrap_or_else(|| hold(&self.contents, index))
    }

    pub(crate) fn readiness(&mut self) -> Readiness {
        let Some(scan) = self.scans.front_mut() else { return Readiness::Unscanned };
        if scan.range.start > self.at || scan.is_done() {
            Readiness::Scanned
        } else {
            Readiness::BeingScanned
        }
    }

    /// The scans that the reader has not taken yet.
    pub(crate) fn scans(&self) -> usize {
        self.scans.len()
    }

    /// Hands out the next stretch, of about so many records, unless the capture ends before it.
    pub(crate) fn claim(&mut self, records: usize) -> Option<Scan> {
        let bytes = self.contents.bytes();
        let start = self.scans.back().map_or(0, |scan| scan.range.end).max(self.at);
        if start + SHORTEST_SCAN > bytes.len() {
            return None;
        }
        let mut format = self.format.fork();
        // Before anything is read, the first records show the interfaces and how dense the capture is.
        if !self.has_read {
            let mut first: Vec<Record> = Vec::new();
            let end = format.parse(bytes, self.at..self.at + SHORTEST_SCAN, &mut first, BATCH);
            self.spacing = (end - self.at).div_ceil(first.len().max(1)).max(1);
            format = format.fork();
        }
        let window = start / WINDOW;
        let len = (records * self.spacing).max(SHORTEST_SCAN);
        // What is left of a window is not made a stretch of its own if it is short.
        let window_end = bytes.len().min((window + 1) * WINDOW);
        let end = if start + len + len / 2 > window_end { window_end } else { start + len };
        let memory = (self.contents.clone(), self.hold_window(window));
        let (scan, pending) =
            Scan::new(memory, start..end, format, self.spacing, self.spares.pop().unwrap_or_default());
        self.scans.push_back(pending);
        Some(scan)
    }

    pub(crate) fn position(&self) -> u64 {
        self.at as u64
    }

    pub(crate) fn finish(&self, path: &Path, notes: &mut Notes) {
        self.format.finish(path, self.left_over, notes);
    }
}

fn hold(contents: &Arc<Contents>, index: usize) -> Arc<Block> {
    Arc::new(Block(Storage::Mapped(Window { contents: contents.clone(), index })))
}
