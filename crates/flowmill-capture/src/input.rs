//! One capture of a timeline: how to open it, and the reader that results.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use flowmill_packet::Timestamp;

use crate::compression::{Compression, MAGIC_LEN};
use crate::format::find_tls_secrets;
use crate::mapped::reader::MappedReader;
use crate::mapped::window::Contents;
use crate::memory::FileMap;
use crate::reader::Reader;
use crate::strays::StrayFilter;
use crate::stream::{Bytes, StreamReader, read_start};
use crate::{CaptureError, CaptureFault, Read, Recording};

pub(crate) struct Input {
    pub path: PathBuf,
    /// The size when it was found. A file that grows later is read up to here.
    pub len: Option<u64>,
    /// The time of its first packet, where it has company and can be read twice.
    pub start: Timestamp,
    origin: Origin,
    /// Once it has been searched for the secrets of TLS, whether any were found.
    has_found_secrets: OnceLock<bool>,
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
        Self {
            path: path.to_owned(),
            len,
            start: Timestamp::default(),
            origin,
            has_found_secrets: OnceLock::new(),
        }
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
            let (mut reader, mut records) = (self.open(false)?, Vec::new());
            while let Read::Idle = reader.read(&mut records).map_err(|fault| self.error(fault))? {}
            self.start = records.first().map_or(self.start, |record| record.time);
        }
        Ok(self)
    }

    pub(crate) fn error(&self, fault: impl Into<CaptureFault>) -> CaptureError {
        CaptureError::new(&self.path, fault)
    }

    /// Appends the key logs that it holds, unless it is a pipe. Faults are left for the reading of its packets to report.
    pub(crate) fn find_tls_secrets(&self, secrets: &mut Vec<u8>) {
        let known = secrets.len();
        self.search_for_secrets(secrets);
        self.has_found_secrets.get_or_init(|| secrets.len() > known);
    }

    /// What to tell the user if the reading of its packets has come upon secrets that the search has not found.
    pub(crate) fn missed_secrets_warning(&self) -> Option<String> {
        let fault =
            "its TLS secrets were not used, because they come through a pipe or after its first 16 MiB";
        let remedy = "`editcap --extract-secrets` makes a key log of them";
        (self.has_found_secrets.get() == Some(&false))
            .then(|| format!("{}: {fault}; {remedy}", self.path.display()))
    }

    fn search_for_secrets(&self, secrets: &mut Vec<u8>) -> Option<()> {
        /// Tools put secrets at the start of a capture, or beside the handshakes that they belong to.
        const REACH: u64 = 16 << 20;
        let bytes: Bytes = match &self.origin {
            Origin::Plain | Origin::Compressed => Box::new(File::open(&self.path).ok()?),
            Origin::Memory(bytes) | Origin::CompressedMemory(bytes) => Box::new(Cursor::new(bytes.clone())),
            Origin::Pipe(_) => return None,
        };
        let mut bytes = BufReader::with_capacity(1 << 16, bytes);
        match Compression::of(bytes.fill_buf().ok()?) {
            Some(compression) => {
                find_tls_secrets(BufReader::new(compression.decompress(bytes)), REACH, secrets)
            }
            None => find_tls_secrets(bytes, REACH, secrets),
        }
    }

    pub(crate) fn is_mapped(&self) -> bool {
        matches!(self.origin, Origin::Plain | Origin::Memory(_))
    }

    pub(crate) fn is_compressed(&self) -> bool {
        matches!(self.origin, Origin::Compressed)
    }

    /// Starts reading the capture. If that `is_early`, before its turn, a compressed one is decompressed far ahead.
    pub(crate) fn open(&self, is_early: bool) -> Result<StrayFilter, CaptureError> {
        let reader = self.open_reader(is_early).map_err(|fault| self.error(fault))?;
        Ok(StrayFilter::new(reader, matches!(self.origin, Origin::Pipe(_))))
    }

    fn open_reader(&self, is_early: bool) -> Result<Reader, CaptureFault> {
        let stream = |bytes: Bytes| Ok(Reader::Stream(StreamReader::spawn(&self.path, bytes, is_early)?));
        let mapped = |contents: Contents| MappedReader::new(contents).map(Reader::Mapped);
        match &self.origin {
            Origin::Plain => mapped(self.map()?),
            Origin::Memory(bytes) => {
                mapped(Contents::Memory(bytes.clone(), Recording::of_memory(bytes.clone())))
            }
            Origin::Compressed => stream(Box::new(File::open(&self.path)?)),
            Origin::CompressedMemory(bytes) => stream(Box::new(Cursor::new(bytes.clone()))),
            Origin::Pipe(bytes) => stream(
                bytes.lock().unwrap_or_else(PoisonError::into_inner).take().ok_or(CaptureFault::Empty)?,
            ),
        }
    }

    fn map(&self) -> io::Result<Contents> {
        let file = File::open(&self.path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::new(io::ErrorKind::NotFound, "has vanished"),
            _ => error,
        })?;
        // A ring of rotated files may have started this one afresh since it was found.
        let len = file.metadata()?.len().min(self.len.unwrap_or(u64::MAX));
        let map = FileMap::new(&file, usize::try_from(len).map_err(io::Error::other)?)?;
        Ok(Contents::File(map, Recording::of_file(file)))
    }
}
