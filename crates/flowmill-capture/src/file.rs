//! Capture files as a packet source.

use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use flowmill_packet::{LinkType, Timestamp};

use crate::folder::open_folder;
use crate::input::Input;
use crate::timeline::Timeline;
use crate::{CaptureError, CaptureFault, Notes, Origin, Read, Readiness, Record, Scan, Source};

/// One or more pcap or pcapng captures, plain or compressed with gzip, zstd, lz4, xz or bzip2.
///
/// The content decides the format, not the name. A timestamp that lies far from those before and after it
/// is replaced by the one before it.
///
/// Plain files are mapped into memory, so they must not be rewritten while they are read. One that grows is
/// read up to the size that it had when it was opened. On Linux, one that shrinks ends the reading with
/// [`CaptureFault::Shrank`]. For that, a handler for `SIGBUS` is installed, which passes other faults on.
pub struct PcapFile {
    timeline: Timeline,
    progress: Progress,
    /// The position last written to `progress`.
    reported: u64,
    /// The packets that may still be read.
    left: u64,
}

/// A frame that [`PcapFile::for_each`] has read.
#[derive(Debug)]
#[non_exhaustive]
pub struct CapturedFrame<'a> {
    /// When it was captured.
    pub time: Timestamp,
    /// What it starts with.
    pub link_type: LinkType,
    /// Its length on the wire.
    pub wire_len: usize,
    /// A copy of what was captured.
    pub bytes: &'a mut [u8],
}

impl PcapFile {
    /// Opens a file, a named pipe, or the captures in a folder and its sub-folders.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, CaptureError> {
        Self::open_all([path])
    }

    /// Opens several files or folders as one timeline, merged by packet time, so that flows carry on
    /// across rotated files. `-` is standard input.
    ///
    /// Whatever in a folder is not a capture is left out with a warning. So is one of several captures that
    /// is empty, or that vanishes before its turn.
    pub fn open_all(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, CaptureError> {
        let mut inputs = Vec::new();
        let mut notes = Notes::default();
        let mut empty_ones = Vec::new();
        for path in paths {
            let path = path.as_ref();
            if path == "-" {
                inputs.push(Input::pipe("standard input".as_ref(), Box::new(io::stdin())));
            } else if path.is_dir() {
                match open_folder(path, &mut notes)? {
                    found if found.is_empty() => {
                        empty_ones.push(CaptureError::new(path, CaptureFault::NoCaptures))
                    }
                    found => inputs.extend(found),
                }
            } else {
                match Input::file(path) {
                    Err(error) if matches!(error.fault(), CaptureFault::Empty) => empty_ones.push(error),
                    input => inputs.push(input?),
                }
            }
        }
        for error in empty_ones {
            if inputs.is_empty() {
                return Err(error);
            }
            notes.leave_out(&error);
        }
        Ok(Self::new(inputs, notes))
    }

    /// Reads a capture from a stream. `name` stands for it in errors and warnings.
    pub fn from_reader(name: &str, reader: impl io::Read + Send + 'static) -> Self {
        Self::new(vec![Input::pipe(name.as_ref(), Box::new(reader))], Notes::default())
    }

    /// Reads a capture that is already in memory.
    pub fn from_bytes(bytes: impl Into<Arc<[u8]>>) -> Result<Self, CaptureError> {
        Ok(Self::new(vec![Input::memory(bytes.into())?], Notes::default()))
    }

    /// The lines of the TLS key logs that the captures hold, in pcapng's Decryption Secrets Blocks.
    ///
    /// A file that has none in its first 16 MiB is not searched further, and a pipe is not searched at all. Secrets that
    /// are missed in this way give a warning at the end of the run.
    pub fn tls_secrets(&self) -> Vec<u8> {
        let mut secrets: Vec<u8> = Vec::new();
        for input in self.timeline.inputs() {
            input.find_tls_secrets(&mut secrets);
        }
        secrets
    }

    /// Ends the capture after at most `count` more packets.
    #[must_use]
    pub fn take(self, count: u64) -> Self {
        Self { left: self.left.min(count), ..self }
    }

    /// Calls `visit` for each frame, as for a loop of your own, until that fails.
    /// Returns the warnings, such as for a capture that ends inside a packet.
    pub fn for_each<E: From<CaptureError>>(
        mut self,
        mut visit: impl FnMut(CapturedFrame<'_>) -> Result<(), E>,
    ) -> Result<Vec<String>, E> {
        let (mut records, mut bytes) = (Vec::new(), Vec::new());
        loop {
            match self.read(&mut records)? {
                Read::Batch(block) => records.iter().try_for_each(|record| {
                    record.frame(block.bytes()).clone_into(&mut bytes);
                    visit(CapturedFrame {
                        time: record.time,
                        link_type: record.link,
                        wire_len: record.wire_len as usize,
                        bytes: &mut bytes,
                    })
                })?,
                Read::Idle => {}
                Read::End => return Ok(self.finish().warnings),
            }
        }
    }

    /// A handle through which another thread can watch the reading.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    fn new(inputs: Vec<Input>, notes: Notes) -> Self {
        let progress = Progress { read: Arc::default(), total: inputs.iter().map(|input| input.len).sum() };
        Self { timeline: Timeline::new(inputs, notes), progress, reported: 0, left: u64::MAX }
    }
}

impl fmt::Debug for PcapFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PcapFile").field("progress", &self.progress).finish_non_exhaustive()
    }
}

impl Source for PcapFile {
    fn into_origin(self) -> Origin {
        Origin::File(Box::new(self))
    }
}

#[doc(hidden)]
impl PcapFile {
    /// Replaces `records` with the next batch.
    pub fn read(&mut self, records: &mut Vec<Record>) -> Result<Read, CaptureError> {
        // Another thread reads the counter, so it is written seldom.
        const STEP: u64 = 1 << 20;
        let read = if self.left > 0 { self.timeline.read(records)? } else { Read::End };
        records.truncate(self.left.try_into().unwrap_or(usize::MAX));
        self.left -= records.len() as u64;
        let consumed = self.timeline.consumed();
        if consumed >= self.reported + STEP || !matches!(read, Read::Batch(_)) {
            self.progress.read.fetch_max(consumed, Relaxed);
            self.reported = consumed;
        }
        Ok(read)
    }

    /// Hands out the finding of about so many `records` that lie ahead, for the caller to do without holding this
    /// source. There is none while `most` scans wait to be read. The scan must be run before the next read.
    pub fn claim(&mut self, records: usize, most: usize) -> Option<Scan> {
        if self.left == 0 { None } else { self.timeline.claim(records, most) }
    }

    /// How far the records of the next read have been found.
    pub fn readiness(&mut self) -> Readiness {
        self.timeline.readiness()
    }

    /// Whether all captures are plain files or in memory, so that none has a thread of its own.
    pub fn is_mapped(&self) -> bool {
        self.timeline.is_mapped()
    }

    /// Ends the reading.
    pub fn finish(self) -> Notes {
        self.timeline.finish()
    }
}

/// How far a [`PcapFile`] has been read.
#[derive(Clone, Debug)]
pub struct Progress {
    read: Arc<AtomicU64>,
    total: Option<u64>,
}

impl Progress {
    /// The bytes read so far, as they lie on disk.
    pub fn bytes_read(&self) -> u64 {
        self.read.load(Relaxed)
    }

    /// The size of all files together. A pipe has none.
    pub fn bytes_total(&self) -> Option<u64> {
        self.total
    }
}
