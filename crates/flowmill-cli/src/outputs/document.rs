//! Files that are written in one piece at the end of a run: the counters and the report.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::{is_standard_stream, name, resolve, standard_output};

/// Who may read a document.
#[derive(Clone, Copy, PartialEq)]
pub enum Readers {
    /// Whoever could read the old file, or else whom the umask allows.
    Anyone,
    /// It holds traffic, so only its owner and its group.
    OwnerAndGroup,
}

/// A file that is replaced atomically, or else a pipe, a device or a standard stream.
pub struct Document {
    path: PathBuf,
    readers: Readers,
    stream: Option<File>,
}

impl Document {
    /// Makes sure that the document can be written, and changes nothing.
    pub fn prepare(path: &Path, readers: Readers) -> Result<Self> {
        let mut document = Self { path: path.into(), readers, stream: None };
        let mut check = || -> io::Result<()> {
            if path == "-" {
                document.stream = Some(standard_output()?);
            } else if path.exists() {
                let file = File::options().append(true).open(path)?;
                document.stream = (!path.is_file() || is_standard_stream(path)).then_some(file);
            } else {
                document.draft()?;
            }
            Ok(())
        };
        check().context(name(path))?;
        Ok(document)
    }

    pub fn write(self, text: &str) -> Result<()> {
        let written = match self.stream.as_ref() {
            Some(mut stream) => stream.write_all(text.as_bytes()),
            None => match self.replace(text) {
                // The file may be written though not replaced, as when it is mounted into a container.
                Err(error) if is_fixed_in_place(&error) => std::fs::write(&self.path, text),
                replaced => replaced,
            },
        };
        written.context(name(&self.path))
    }

    fn replace(&self, text: &str) -> io::Result<()> {
        let mut draft = self.draft()?;
        draft.as_file_mut().write_all(text.as_bytes())?;
        draft.persist(resolve(&self.path))?;
        Ok(())
    }

    /// An empty file beside the document, with the permissions that it is to have.
    fn draft(&self) -> io::Result<NamedTempFile> {
        let target = resolve(&self.path);
        let mut options = File::options();
        #[cfg(unix)]
        {
            let (usual, forbidden) =
                if self.readers == Readers::Anyone { (0o666, 0) } else { (super::PRIVATE_MODE, 0o007) };
            let mode = target.metadata().map_or(usual, |old| old.permissions().mode() & !forbidden);
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
        }
        options.write(true).create_new(true);
        let folder = target.parent().unwrap_or(&target);
        tempfile::Builder::new().prefix(".flowmill").make_in(folder, |path| options.open(path))
    }
}

fn is_fixed_in_place(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::ResourceBusy | ErrorKind::ReadOnlyFilesystem
    )
}
