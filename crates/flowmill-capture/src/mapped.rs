//! Reading a capture that lies whole in memory, and giving its pages back behind the reader.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::format::Format;
use crate::memory::FileMap;
use crate::source::Storage;
use crate::{BATCH, Block, CaptureFault, Notes, Read, Record, SPARSE};

/// The unit in which pages are given back.
const WINDOW: usize = 4 << 20;
/// How many windows stay resident for a slower reader of the same file.
const WINDOWS_KEPT: usize = 8;

/// A batch and the next, which is loaded meanwhile, should stay in a core's own cache.
const BATCH_BYTES: usize = 128 << 10;

/// How far the next record is searched for before the reader looks whether the file has shrunk. What a file
/// has lost reads as zeros. This is more than the longest record.
const SEARCH_BYTES: usize = 256 << 20;

pub(crate) enum Contents {
    File(FileMap),
    Memory(Arc<[u8]>),
}

/// A capture's bytes, shared by all its readers so that each page is faulted in once.
pub(crate) struct Mapping {
    contents: Contents,
    readers: usize,
    /// For each window, the readers that are done with it.
    passed: Box<[AtomicUsize]>,
}

impl Mapping {
    pub(crate) fn new(contents: Contents, readers: usize) -> Self {
        let mut mapping = Self { contents, readers, passed: Box::default() };
        mapping.passed = (0..=mapping.bytes().len() / WINDOW).map(|_| AtomicUsize::new(0)).collect();
        mapping
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        match &self.contents {
            Contents::File(map) => map.bytes(),
            Contents::Memory(bytes) => bytes,
        }
    }

    fn has_shrunk(&self) -> bool {
        matches!(&self.contents, Contents::File(map) if map.has_shrunk())
    }

    /// Each reader does, as one that is far ahead may have given the window back.
    fn populate(&self, window: usize) {
        if let Contents::File(map) = &self.contents {
            map.populate(window * WINDOW..(window + 1) * WINDOW);
        }
    }

    fn pass(&self, window: usize) {
        let Contents::File(map) = &self.contents else { return };
        let release = |window: usize| map.release(window * WINDOW..(window + 1) * WINDOW);
        let passed = self.passed[window].fetch_add(1, Relaxed) + 1;
        if passed == self.readers {
            release(window);
        }
        // A batch that straddles two windows may have faulted the earlier one's end back in, and a
        // slow reader must not keep the whole file resident.
        if let Some(old) = window.checked_sub(WINDOWS_KEPT) {
            release(old);
        }
    }
}

/// One reader's hold on a stretch of a mapping.
pub(crate) struct Window {
    mapping: Arc<Mapping>,
    index: usize,
}

impl Window {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.mapping.bytes()
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.mapping.pass(self.index);
    }
}

pub(crate) struct MappedReader {
    mapping: Arc<Mapping>,
    format: Format,
    at: usize,
    /// The window that `block` holds.
    window: usize,
    block: Arc<Block>,
    /// The mean distance between the last batch's records.
    spacing: usize,
    /// Whether the records ran out before the bytes did.
    left_over: bool,
}

impl MappedReader {
    pub(crate) fn new(mapping: Arc<Mapping>) -> Result<Self, CaptureFault> {
        let (format, at) = Format::detect(mapping.bytes())?;
        Ok(Self {
            block: hold(&mapping, 0),
            mapping,
            format,
            at,
            window: 0,
            spacing: 2 * SPARSE,
            left_over: false,
        })
    }

    #[inline]
    pub(crate) fn read(&mut self, records: &mut Vec<Record>) -> Result<Read, CaptureFault> {
        while self.window < self.at / WINDOW {
            self.window += 1;
            self.block = hold(&self.mapping, self.window);
            self.mapping.populate(self.window + 1);
        }
        // Each of several readers keeps only its share.
        let (bytes, most) = (self.mapping.bytes(), BATCH * self.mapping.readers);
        let (start, count) = (self.at, (BATCH_BYTES / self.spacing).clamp(16, most));
        if self.spacing <= SPARSE {
            load(bytes.get(start..bytes.len().min(start + count * self.spacing)).unwrap_or_default());
        }
        while records.is_empty() {
            let (from, end) = (self.at, bytes.len().min(self.at.saturating_add(SEARCH_BYTES)));
            self.at = self.format.parse(&bytes[..end], from, records, count);
            if self.mapping.has_shrunk() {
                records.clear();
                return Err(CaptureFault::Shrank);
            } else if records.is_empty() && (end == bytes.len() || self.at == from) {
                self.left_over = self.at < bytes.len();
                return Ok(Read::End);
            }
        }
        self.spacing = (self.at - start).div_ceil(records.len());
        Ok(Read::Batch(self.block.clone()))
    }

    pub(crate) fn position(&self) -> u64 {
        self.at as u64
    }

    pub(crate) fn finish(&self, path: &Path, notes: &mut Notes) {
        self.format.finish(path, self.left_over, notes);
    }
}

/// Each record's place comes from the header before it, so a reader would wait for memory at every
/// packet. Reading a byte of each cache line first lets those loads overlap.
fn load(bytes: &[u8]) {
    let lines = |sum: u8, stretch: &[u8; 512]| (0..8).fold(sum, |sum, line| sum | stretch[line * 64]);
    std::hint::black_box(bytes.as_chunks().0.iter().fold(0, lines));
}

fn hold(mapping: &Arc<Mapping>, index: usize) -> Arc<Block> {
    Arc::new(Block(Storage::Mapped(Window { mapping: mapping.clone(), index })))
}
