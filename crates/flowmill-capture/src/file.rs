//! Capture files as a packet source.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use flowmill_packet::{LinkType, Timestamp};

use crate::input::Input;
use crate::timeline::Timeline;
use crate::{CaptureError, CaptureFault, Notes, Origin, Read, Record, Source};

/// One or more pcap or pcapng captures, plain or compressed with gzip or zstd.
///
/// The content decides the format, not the name. Plain files are mapped into memory, so they must not
/// be truncated or rewritten while they are read. One that grows is read up to the size that it had
/// when it was opened.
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
    /// Opens a file, a named pipe, or the captures in a folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, CaptureError> {
        Self::open_all([path])
    }

    /// Opens several files or folders as one timeline, merged by packet time, so that flows carry on
    /// across rotated files. `-` is standard input.
    ///
    /// Whatever in a folder is not a capture is left out with a warning.
    pub fn open_all(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, CaptureError> {
        let (mut inputs, mut notes) = (Vec::new(), Notes::default());
        for path in paths {
            match path.as_ref() {
                path if path == "-" => {
                    inputs.push(Input::pipe("standard input".as_ref(), Box::new(io::stdin())))
                }
                path if path.is_dir() => inputs.append(&mut open_folder(path, &mut notes)?),
                path => inputs.push(Input::file(path)?),
            }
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
        Self { timeline: Timeline::new(inputs.into(), 1, notes), progress, reported: 0, left: u64::MAX }
    }
}

fn open_folder(folder: &Path, notes: &mut Notes) -> Result<Vec<Input>, CaptureError> {
    let listing =
        || -> io::Result<Vec<PathBuf>> { folder.read_dir()?.map(|entry| Ok(entry?.path())).collect() };
    let mut paths = listing().map_err(|error| CaptureError::new(folder, error))?;
    paths.sort();
    let mut inputs = Vec::new();
    for path in paths {
        if !path.is_file() {
            notes.warnings.push(format!("{}: is not a file, so it is left out", path.display()));
            continue;
        }
        match Input::file(&path) {
            Ok(input) => inputs.push(input),
            Err(error) if matches!(error.fault(), CaptureFault::Io(io) if io.raw_os_error().is_some()) => {
                return Err(error);
            }
            Err(error) => notes.warnings.push(format!("{error}, so it is left out")),
        }
    }
    if inputs.is_empty() { Err(CaptureError::new(folder, CaptureFault::NoCaptures)) } else { Ok(inputs) }
}

impl fmt::Debug for PcapFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PcapFile").field("progress", &self.progress).finish_non_exhaustive()
    }
}

impl Source for PcapFile {
    fn into_origin(self) -> Origin {
        Origin::File(self)
    }
}

#[doc(hidden)]
impl PcapFile {
    /// Replaces `records` with the next batch.
    pub fn read(&mut self, records: &mut Vec<Record>) -> Result<Read, CaptureError> {
        // Readers on several cores share the counter, so it is written seldom.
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

    /// `count` sources that each give all of this one's packets, if that costs no copying.
    pub fn replicate(&self, count: usize) -> Option<Vec<Self>> {
        let one = || {
            Some(Self {
                timeline: self.timeline.replicate(count)?,
                progress: self.progress(),
                reported: 0,
                left: self.left,
            })
        };
        (0..count).map(|_| one()).collect()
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
