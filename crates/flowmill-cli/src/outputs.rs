//! Opening the files that results go to.

use std::fs::File;
use std::io::Read;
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
