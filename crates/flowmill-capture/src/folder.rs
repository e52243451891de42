//! Finding the captures in a folder and its sub-folders.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::input::Input;
use crate::{CaptureError, CaptureFault, Notes};

/// Opens the captures under `folder` in the order of their names, and warns of all else that is there.
pub(crate) fn open_folder(folder: &Path, notes: &mut Notes) -> Result<Vec<Input>, CaptureError> {
    let mut inputs = Vec::new();
    // A link such as `latest` must not have a file or folder read twice.
    let mut visited: HashSet<PathBuf> = HashSet::new();
    let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    for entry in
        entries.filter_entry(|entry| entry.path().canonicalize().map_or(true, |real| visited.insert(real)))
    {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                let path = error.path().unwrap_or(folder).to_owned();
                let cause = error.into_io_error().unwrap_or(io::Error::other("links to a folder above it"));
                let error = CaptureError::new(&path, cause);
                if path == folder {
                    return Err(error);
                }
                notes.leave_out(&error);
                continue;
            }
        };
        if entry.file_type().is_file() {
            match Input::file(entry.path()) {
                Ok(input) => inputs.push(input),
                Err(error) if may_hide_packets(error.fault()) => return Err(error),
                Err(error) => notes.leave_out(&error),
            }
        } else if !entry.file_type().is_dir() {
            notes.leave_out(&CaptureError::new(entry.path(), io::Error::other("is not a file")));
        }
    }
    Ok(inputs)
}

/// Whether the file may be a sound capture that the operating system would not hand over.
fn may_hide_packets(fault: &CaptureFault) -> bool {
    matches!(fault, CaptureFault::Io(error) if error.raw_os_error().is_some()) && !fault.is_empty_or_gone()
}
