//! Opening the files that results go to.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use flowmill::PcapFile;
use same_file::{Handle, is_same_file};

pub fn name(path: &Path) -> String {
    if path == "-" { "standard output".into() } else { path.display().to_string() }
}

/// Creates the file, unless that would destroy a capture or one of the run's `other` files.
/// With `appends`, what it holds stays.
pub fn create<'a>(path: &Path, appends: bool, mut others: impl Iterator<Item = &'a Path>) -> Result<File> {
    if path == "-" {
        // The descriptor itself, without the line buffer that `Stdout` puts before it.
        return Handle::stdout().and_then(|stdout| stdout.as_file().try_clone()).context(name(path));
    }
    if path.is_file() {
        if holds_capture(path) {
            bail!("{}: is a capture, so it is not overwritten", path.display());
        } else if others.any(|other| other.is_file() && is_same_file(path, other).unwrap_or(false)) {
            bail!("{}: is named twice on the command line", path.display());
        }
    }
    File::options().create(true).write(true).append(appends).truncate(!appends).open(path).context(name(path))
}

fn holds_capture(path: &Path) -> bool {
    File::open(path).is_ok_and(|mut file| file.read(&mut [0]).is_ok_and(|len| len > 0))
        && PcapFile::open(path).is_ok()
}

/// Takes back the last `len` bytes that were written, and returns whether that was possible, as for a pipe it is not.
pub fn take_back(file: &mut File, len: u64) -> bool {
    let Ok(start) = file.seek(SeekFrom::Current(-(len as i64))) else { return false };
    file.metadata().is_ok_and(|metadata| metadata.len() == start + len) && file.set_len(start).is_ok()
}

/// Writes all of `text`, or if the disk is full, none.
pub fn write_whole(mut file: File, path: &Path, text: &str) -> Result<()> {
    let before = file.metadata().map_or(0, |metadata| metadata.len());
    let written = file.write_all(text.as_bytes());
    if let (Err(_), Ok(metadata)) = (&written, file.metadata()) {
        take_back(&mut file, metadata.len().saturating_sub(before));
    }
    written.context(name(path))
}
