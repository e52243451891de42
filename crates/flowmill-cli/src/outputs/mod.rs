//! The files that results go to. Each is checked at the start, and keeps what it holds until the run is under way.

mod document;
mod records;
mod rotation;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use flowmill::PcapFile;
use same_file::{Handle, is_same_file};

pub use document::{Document, Readers};
pub use records::{DumpFile, RecordFile};
pub use rotation::{RotatingDump, Rotation};

/// Files that hold traffic can be read by their owner and their group only.
#[cfg(unix)]
const PRIVATE_MODE: u32 = 0o640;

pub fn name(path: &Path) -> String {
    if path == "-" { "standard output".into() } else { path.display().to_string() }
}

/// Refuses outputs that would destroy a capture, one of the run's `inputs`, or each other.
/// The output that is `rotated` may be a capture, since that is kept.
pub fn check(outputs: &[&Path], inputs: &[&Path], rotated: Option<&Path>) -> Result<()> {
    for (index, &path) in outputs.iter().enumerate() {
        if path == "-" || path.exists() && !path.is_file() {
            continue;
        } else if rotated != Some(path) && holds_capture(path) {
            bail!("{}: is a capture, so it is not overwritten", path.display());
        }
        let is_same = |other: &&Path| is_same_file(path, other).unwrap_or(resolve(path) == resolve(other));
        if inputs.iter().chain(&outputs[..index]).any(is_same) {
            bail!("{}: is named twice on the command line", path.display());
        }
    }
    Ok(())
}

fn holds_capture(path: &Path) -> bool {
    File::open(path).is_ok_and(|mut file| file.read(&mut [0]).is_ok_and(|len| len > 0))
        && PcapFile::open(path).is_ok()
}

/// The absolute path without links, also for a file that does not exist yet.
fn resolve(path: &Path) -> PathBuf {
    let in_resolved_folder = || {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    path.canonicalize().ok().or_else(in_resolved_folder).unwrap_or_else(|| path.into())
}

/// The descriptor itself, without the line buffer that `Stdout` puts before it.
fn standard_output() -> io::Result<File> {
    Handle::stdout()?.as_file().try_clone()
}

/// Whether the shell has opened this file for the process, as for `/dev/stdout`.
fn is_standard_stream(path: &Path) -> bool {
    let is_stream = |stream: io::Result<Handle>| Some(stream.ok()? == Handle::from_path(path).ok()?);
    path == "-" || path.is_file() && [Handle::stdout(), Handle::stderr()].map(is_stream).contains(&Some(true))
}
