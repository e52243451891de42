//! Writing very many files at once without holding any open.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::net::SocketAddr;
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use flowmill_core::{Direction, Flow};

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
    /// Whether earlier bytes are on disk, under the partial name.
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
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        builder.mode(0o750);
        builder.recursive(true).create(folder)?;
        Ok(Self { folder: folder.to_owned(), gathered: 0 })
    }

    pub(super) fn append(&mut self, file: &mut Spooled, bytes: &[u8]) -> Result<(), SaveError> {
        file.bytes.extend_from_slice(bytes);
        self.gathered += bytes.len();
        if file.bytes.len() >= FILE_BYTES || self.gathered > TOTAL_BYTES {
            self.write_out(file, self.path(file, true))?;
        }
        Ok(())
    }

    /// Writes the rest of a file, and gives it its final name.
    pub(super) fn close(&mut self, mut file: Spooled, is_partial: bool) -> Result<(), SaveError> {
        let path = self.path(&file, is_partial);
        if !file.exists || is_partial {
            return self.write_out(&mut file, path);
        }
        let partial_path = self.path(&file, true);
        self.write_out(&mut file, partial_path.clone())?;
        fs::rename(partial_path, &path).map_err(|cause| SaveError { path, cause })
    }

    /// Forgets a file, and removes what has been written of it.
    pub(super) fn discard(&mut self, file: Spooled) -> Result<(), SaveError> {
        self.gathered -= file.bytes.len();
        let path = self.path(&file, true);
        if file.exists { fs::remove_file(&path).map_err(|cause| SaveError { path, cause }) } else { Ok(()) }
    }

    fn path(&self, file: &Spooled, is_partial: bool) -> PathBuf {
        let path = self.folder.join(&file.name);
        if is_partial { path.with_added_extension("partial") } else { path }
    }

    fn write_out(&mut self, file: &mut Spooled, path: PathBuf) -> Result<(), SaveError> {
        let bytes = std::mem::take(&mut file.bytes);
        if bytes.is_empty() {
            return Ok(());
        }
        self.gathered -= bytes.len();
        let opened =
            if file.exists { File::options().append(true).open(&path) } else { create_private(&path) };
        file.exists = true;
        opened.and_then(|mut opened| opened.write_all(&bytes)).map_err(|cause| {
            // What a full disk has cut short must not keep the name of a whole file.
            let _ = fs::rename(&path, self.path(file, true));
            SaveError { path, cause }
        })
    }
}

/// Creates a file that other users cannot read. An earlier one is replaced, since it may be open to them.
fn create_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    options.mode(0o640);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            fs::remove_file(path)?;
            options.open(path)
        }
        created => created,
    }
}
