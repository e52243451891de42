//! Writing very many files at once without holding any open.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use flowmill_engine::{Direction, Flow};

/// A file's bytes are written when it has gathered this many.
const FILE_BYTES: usize = 64 << 10;
/// While all of a pipeline's files have gathered more than this, each writes as soon as it gets bytes.
const TOTAL_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub(super) struct SaveError {
    path: PathBuf,
    cause: io::Error,
}

/// A file that is being written.
#[derive(Debug)]
pub(super) struct Spooled {
    name: String,
    bytes: Vec<u8>,
    exists: bool,
}

impl Spooled {
    /// The name holds no byte from the wire: only the flow's id, its endpoints and `suffix`.
    pub(super) fn new(flow: &Flow, direction: Direction, suffix: &str) -> Box<Self> {
        let end = |end: SocketAddr| format!("{}.{}", end.ip(), end.port()).replace(':', "_");
        let (from, to) = (end(flow.sender(direction)), end(flow.sender(direction.reverse())));
        Box::new(Self {
            name: format!("{}-{from}-{to}{suffix}", flow.id()),
            bytes: Vec::new(),
            exists: false,
        })
    }
}

/// A folder, and the account of what its files have gathered.
#[derive(Clone, Debug)]
pub(super) struct Spool {
    folder: PathBuf,
    gathered: usize,
}

impl Spool {
    pub(super) fn create(folder: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        Ok(Self { folder: folder.to_owned(), gathered: 0 })
    }

    pub(super) fn append(&mut self, file: &mut Spooled, bytes: &[u8]) -> Result<(), SaveError> {
        file.bytes.extend_from_slice(bytes);
        self.gathered += bytes.len();
        if file.bytes.len() >= FILE_BYTES || self.gathered > TOTAL_BYTES { self.flush(file) } else { Ok(()) }
    }

    pub(super) fn flush(&mut self, file: &mut Spooled) -> Result<(), SaveError> {
        let bytes = std::mem::take(&mut file.bytes);
        if bytes.is_empty() {
            return Ok(());
        }
        self.gathered -= bytes.len();
        let (path, exists) = (self.folder.join(&file.name), std::mem::replace(&mut file.exists, true));
        let opened = OpenOptions::new().write(true).create(true).append(exists).truncate(!exists).open(&path);
        opened.and_then(|mut file| file.write_all(&bytes)).map_err(|cause| SaveError { path, cause })
    }
}
