//! One capture of a timeline: how to open it, and the reader that results.

use std::fs::File;
use std::io::{self, Cursor};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use flowmill_packet::Timestamp;

use crate::compression::{Compression, MAGIC_LEN};
use crate::mapped::{Contents, MappedReader, Mapping};
use crate::memory::FileMap;
use crate::strays::StrayFilter;
use crate::stream::{Bytes, StreamReader, read_start};
use crate::{CaptureError, CaptureFault, Notes, Read, Record};

pub(crate) struct Input {
    pub path: PathBuf,
    /// The size when it was found. A file that grows later is read up to here, by every reader alike.
    pub len: Option<u64>,
    /// The time of its first packet, where it has company and can be read twice.
    pub start: Timestamp,
    origin: Origin,
    opened: Mutex<Option<Opened>>,
}

/// What the first of several readers found when it opened a plain file. The others must read the same,
/// whatever becomes of the file meanwhile.
struct Opened {
    /// There is none if the file had vanished.
    mapping: Option<Arc<Mapping>>,
    /// The readers that have yet to open it.
    awaited: usize,
}

enum Origin {
    Plain,
    Compressed,
    Memory(Arc<[u8]>),
    CompressedMemory(Arc<[u8]>),
    /// A pipe, which can be read once.
    Pipe(Mutex<Option<Bytes>>),
}

impl Input {
    fn new(path: &Path, len: Option<u64>, origin: Origin) -> Self {
        Self { path: path.to_owned(), len, start: Timestamp::default(), origin, opened: Mutex::default() }
    }

    pub(crate) fn file(path: &Path) -> Result<Self, CaptureError> {
        let examine = || -> io::Result<Self> {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            if !metadata.is_file() {
                return Ok(Self::pipe(path, Box::new(file)));
            }
            let origin = match Compression::of(&read_start(file, MAGIC_LEN)?) {
                Some(_) => Origin::Compressed,
                None => Origin::Plain,
            };
            Ok(Self::new(path, Some(metadata.len()), origin))
        };
        examine().map_err(|error| CaptureError::new(path, error))?.checked()
    }

    pub(crate) fn memory(bytes: Arc<[u8]>) -> Result<Self, CaptureError> {
        let path = Path::new("capture in memory");
        match Compression::of(&bytes) {
            None => Self::new(path, Some(bytes.len() as u64), Origin::Memory(bytes)).checked(),
            Some(_) => Ok(Self::new(path, None, Origin::CompressedMemory(bytes))),
        }
    }

    pub(crate) fn pipe(path: &Path, bytes: Bytes) -> Self {
        Self::new(path, None, Origin::Pipe(Mutex::new(Some(bytes))))
    }

    /// Reads up to the first packet, to refuse what is no capture and to learn when this one starts.
    fn checked(mut self) -> Result<Self, CaptureError> {
        if !matches!(self.origin, Origin::Pipe(_)) {
            let (mut reader, mut records) = (self.open(1)?, Vec::new());
            while let Read::Idle = reader.read(&mut records).map_err(|fault| self.error(fault))? {}
            self.start = records.first().map_or(self.start, |record| record.time);
        }
        Ok(self)
    }

    pub(crate) fn error(&self, fault: impl Into<CaptureFault>) -> CaptureError {
        CaptureError::new(&self.path, fault)
    }

    pub(crate) fn is_mapped(&self) -> bool {
        matches!(self.origin, Origin::Plain | Origin::Memory(_))
    }

    pub(crate) fn is_compressed(&self) -> bool {
        matches!(self.origin, Origin::Compressed)
    }

    /// Starts one of `readers` that will each read the whole capture.
    pub(crate) fn open(&self, readers: usize) -> Result<StrayFilter, CaptureError> {
        let reader = self.open_reader(readers).map_err(|fault| self.error(fault))?;
        Ok(StrayFilter::new(reader, matches!(self.origin, Origin::Pipe(_))))
    }

    fn open_reader(&self, readers: usize) -> Result<Reader, CaptureFault> {
        let stream = |bytes: Bytes| Ok(Reader::Stream(StreamReader::spawn(&self.path, bytes)?));
        let mapped = |mapping: Arc<Mapping>| MappedReader::new(mapping).map(Reader::Mapped);
        match &self.origin {
            Origin::Plain => mapped(self.shared_mapping(readers)?),
            Origin::Memory(bytes) => mapped(Arc::new(Mapping::new(Contents::Memory(bytes.clone()), readers))),
            Origin::Compressed => stream(Box::new(File::open(&self.path)?)),
            Origin::CompressedMemory(bytes) => stream(Box::new(Cursor::new(bytes.clone()))),
            Origin::Pipe(bytes) => stream(
                bytes.lock().unwrap_or_else(PoisonError::into_inner).take().ok_or(CaptureFault::Empty)?,
            ),
        }
    }

    fn shared_mapping(&self, readers: usize) -> io::Result<Arc<Mapping>> {
        let mut shared = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        let Opened { mapping, awaited } = match shared.take() {
            Some(opened) => opened,
            None => match self.map(readers) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    Opened { mapping: None, awaited: readers }
                }
                mapping => Opened { mapping: Some(Arc::new(mapping?)), awaited: readers },
            },
        };
        if awaited > 1 {
            *shared = Some(Opened { mapping: mapping.clone(), awaited: awaited - 1 });
        }
        mapping.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "has vanished"))
    }

    fn map(&self, readers: usize) -> io::Result<Mapping> {
        // A ring of rotated files may have started this one afresh since it was found.
        let file = File::open(&self.path)?;
        let len = file.metadata()?.len().min(self.len.unwrap_or(u64::MAX));
        let map = FileMap::new(&file, usize::try_from(len).map_err(io::Error::other)?)?;
        Ok(Mapping::new(Contents::File(map), readers))
    }
}

pub(crate) enum Reader {
    Mapped(MappedReader),
    Stream(StreamReader),
}

impl Reader {
    /// Fills the empty `records` with a batch.
    #[inline]
    pub(crate) fn read(&mut self, records: &mut Vec<Record>) -> Result<Read, CaptureFault> {
        match self {
            Self::Mapped(reader) => reader.read(records),
            Self::Stream(reader) => reader.read(records),
        }
    }

    pub(crate) fn position(&self) -> u64 {
        match self {
            Self::Mapped(reader) => reader.position(),
            Self::Stream(reader) => reader.position(),
        }
    }

    pub(crate) fn finish(&mut self, path: &Path, notes: &mut Notes) {
        match self {
            Self::Mapped(reader) => reader.finish(path, notes),
            Self::Stream(reader) => reader.finish(notes),
        }
    }
}
