//! Files that grow during a run, record by record: the event log and the dump.

use std::fs::File;
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
#[cfg(unix)]
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};

use super::{name, standard_output};

/// A file with traffic in it, which other users cannot read.
pub struct RecordFile {
    file: File,
    /// Whether it still holds an earlier run's records, which the first write replaces.
    is_stale: bool,
}

impl RecordFile {
    /// Opens or creates the file, and changes nothing that it holds. With `appends`, that stays for good.
    pub fn open(path: &Path, appends: bool) -> Result<Self> {
        let open = || -> io::Result<Self> {
            if path == "-" {
                return Ok(Self { file: standard_output()?, is_stale: false });
            }
            let mut options = File::options();
            #[cfg(unix)]
            options.mode(super::PRIVATE_MODE);
            let file = options.create(true).truncate(false).write(true).append(appends).open(path)?;
            let metadata = file.metadata()?;
            #[cfg(unix)]
            if metadata.is_file() && !super::is_standard_stream(path) {
                // This fails for a file that someone else owns, who has then chosen its readers.
                let _ =
                    file.set_permissions(PermissionsExt::from_mode(metadata.permissions().mode() & !0o007));
            }
            Ok(Self { file, is_stale: metadata.is_file() && !appends })
        };
        open().context(name(path))
    }

    /// Discards an earlier run's records, if that has not been done.
    pub fn start(&mut self) -> io::Result<()> {
        if self.is_stale {
            self.file.set_len(0)?;
            self.is_stale = false;
        }
        Ok(())
    }

    pub fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.start()?;
        self.file.write_vectored(slices)
    }

    /// Takes back the last `len` bytes that were written, and returns whether that was possible, as for a
    /// pipe it is not.
    pub fn take_back(&mut self, len: u64) -> bool {
        let Ok(start) = self.file.seek(SeekFrom::Current(-(len as i64))) else { return false };
        self.file.metadata().is_ok_and(|metadata| metadata.len() == start + len)
            && self.file.set_len(start).is_ok()
    }
}

/// The dump's writer. Each slice is a record, and one that does not fit on the disk is taken back.
pub struct DumpFile {
    file: RecordFile,
    /// The bytes of an unfinished record that have been written.
    begun: usize,
}

impl DumpFile {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { file: RecordFile::open(path, false)?, begun: 0 })
    }
}

impl Write for DumpFile {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(record)])
    }

    fn write_vectored(&mut self, records: &[IoSlice<'_>]) -> io::Result<usize> {
        let written = match self.file.write_vectored(records) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                self.file.take_back(std::mem::take(&mut self.begun) as u64);
                return Err(error);
            }
            written => written?,
        };
        let mut left = written;
        for record in records {
            let Some(rest) = left.checked_sub(record.len()) else { break };
            left = rest;
            self.begun = 0;
        }
        self.begun += left;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
