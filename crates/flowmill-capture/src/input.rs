//! One capture of a timeline: how to open it, and the reader that results.

use std::fs::File;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use flowmill_packet::Timestamp;

use crate::mapped::{Contents, MappedReader, Mapping};
use crate::memory::FileMap;
use crate::stream::{Bytes, Compression, StreamReader, read_start};
use crate::{CaptureError, CaptureFault, Notes, Read, Record};

pub(crate) struct Input {
    pub path: PathBuf,
    /// The size when it was found. A file that grows later is read up to here, by every reader alike.
    pub len: Option<u64>,
    /// The time of its first packet, where it has company and can be read twice.
    pub start: Timestamp,
    origin: Origin,
    mapping: Mutex<Weak<Mapping>>,
}

enum Origin {
    Plain,
    Compressed,
    Memory(Arc<[u8]>),
    /// A pipe, which can be read once.
    Pipe(Mutex<Option<Bytes>>),
}

impl Input {
    fn new(path: &Path, len: Option<u64>, origin: Origin) -> Self {
        Self { path: path.to_owned(), len, start: Timestamp::default(), origin, mapping: Mutex::default() }
    }

    pub(crate) fn file(path: &Path) -> Result<Self, CaptureError> {
        let examine = || -> std::io::Result<Self> {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            if !metadata.is_file() {
                return Ok(Self::pipe(path, Box::new(file)));
            }
            let plain = Compression::of(&read_start(file, 4)?) == Compression::None;
            Ok(Self::new(path, Some(metadata.len()), if plain { Origin::Plain } else { Origin::Compressed }))
        };
        examine().map_err(|error| CaptureError::new(path, error))?.checked()
    }

    pub(crate) fn memory(bytes: Arc<[u8]>) -> Result<Self, CaptureError> {
        let path = Path::new("capture in memory");
        match Compression::of(&bytes) {
            Compression::None => Self::new(path, Some(bytes.len() as u64), Origin::Memory(bytes)).checked(),
            _ => Ok(Self::pipe(path, Box::new(Cursor::new(bytes)))),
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

    /// Starts one of `readers` that will each read the whole capture.
    pub(crate) fn open(&self, readers: usize) -> Result<Reader, CaptureError> {
        self.try_open(readers).map_err(|fault| self.error(fault))
    }

    fn try_open(&self, readers: usize) -> Result<Reader, CaptureFault> {
        let stream = |bytes: Bytes| Ok(Reader::Stream(StreamReader::spawn(&self.path, bytes)?));
        let mut shared = self.mapping.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(mapping) = shared.upgrade() {
            return MappedReader::new(mapping).map(Reader::Mapped);
        }
        let contents = match &self.origin {
            Origin::Compressed => return stream(Box::new(File::open(&self.path)?)),
            Origin::Pipe(bytes) => {
                return stream(
                    bytes.lock().unwrap_or_else(PoisonError::into_inner).take().ok_or(CaptureFault::Empty)?,
                );
            }
            Origin::Memory(bytes) => Contents::Memory(bytes.clone()),
            Origin::Plain => {
                // A ring of rotated files may have started this one afresh since it was found.
                let file = File::open(&self.path)?;
                let len = file.metadata()?.len().min(self.len.unwrap_or(u64::MAX));
                Contents::File(FileMap::new(&file, usize::try_from(len).map_err(std::io::Error::other)?)?)
            }
        };
        let mapping = Arc::new(Mapping::new(contents, readers));
        *shared = Arc::downgrade(&mapping);
        MappedReader::new(mapping).map(Reader::Mapped)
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
            Self::Mapped(reader) => Ok(reader.read(records)),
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
