//! Why a module cannot be set up.

use std::fmt;
use std::path::{Path, PathBuf};

/// A file or a setting that a module cannot use. It shows as `FILE:LINE: REASON`, as far as it has those.
#[derive(Clone, Debug)]
pub struct SetupError {
    path: Option<PathBuf>,
    line: Option<usize>,
    reason: String,
}

impl SetupError {
    pub(crate) fn new(reason: impl ToString) -> Self {
        Self { path: None, line: None, reason: reason.to_string() }
    }

    pub(crate) fn in_file(self, path: Option<&Path>) -> Self {
        Self { path: path.map(Path::to_owned), ..self }
    }

    pub(crate) fn on_line(self, line: usize) -> Self {
        Self { line: Some(line), ..self }
    }

    /// The line at fault, from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.path, self.line) {
            (Some(path), Some(line)) => write!(f, "{}:{line}: ", path.display())?,
            (Some(path), None) => write!(f, "{}: ", path.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.reason)
    }
}

impl std::error::Error for SetupError {}

/// Reads a text file of up to `most` bytes, without its byte-order mark.
pub(crate) fn read_text(path: &Path, most: u64) -> Result<String, SetupError> {
    use std::io::Read;
    let read = std::fs::File::open(path).and_then(|file| std::io::read_to_string(file.take(most + 1)));
    match read.map_err(SetupError::new)? {
        text if text.len() as u64 > most => Err(SetupError::new(format!("is larger than {most} bytes"))),
        text => Ok(text.trim_start_matches('\u{FEFF}').into()),
    }
}

/// Refuses a name that no flow can have as its protocol.
pub(crate) fn check_protocol(name: &str, known: &[&str]) -> Result<(), SetupError> {
    match known.iter().any(|known| known.eq_ignore_ascii_case(name)) {
        true => Ok(()),
        false => Err(SetupError::new(format!("`{name}` is no protocol that is identified"))),
    }
}
