//! Files of patterns and rules, as people save them.

use std::io::Read;
use std::path::Path;

use crate::PatternError;

const MAX_FILE: u64 = 16 << 20;

/// The text of a file, unless that is too large.
pub fn read_text(path: &Path) -> Result<String, PatternError> {
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_string(&mut text));
    if read.map_err(|error| PatternError::new(None, error))? as u64 > MAX_FILE {
        return Err(PatternError::new(None, format!("is larger than {} MiB", MAX_FILE >> 20)));
    }
    Ok(text)
}

/// All lines with their numbers.
pub fn all_lines(text: &str) -> Result<impl Iterator<Item = (u32, &str)>, PatternError> {
    let lines = (1..).zip(text.trim_start_matches('\u{FEFF}').lines());
    match lines.clone().find(|(_, line)| line.contains('\r')) {
        Some((number, _)) => {
            Err(PatternError::new(Some(number), "has a lone carriage return; end lines with LF or CRLF"))
        }
        None => Ok(lines),
    }
}

/// The lines that are not blank and do not start with `#`.
pub(crate) fn lines(text: &str) -> Result<impl Iterator<Item = (u32, &str)>, PatternError> {
    Ok(all_lines(text)?.filter(|(_, line)| !line.trim().is_empty() && !line.trim_start().starts_with('#')))
}

/// A warning if the pattern on a line may hold more than its author thinks.
pub(crate) fn doubt(path: &Path, number: u32, pattern: &str) -> Option<String> {
    let text = if pattern.trim() != pattern {
        r"the white space at the start or end is part of the pattern; remove it, or write \x20"
    } else if pattern.contains(" # ") && !pattern.starts_with("(?x") {
        r"the text after # is part of the pattern; give a comment its own line, or write \#"
    } else {
        return None;
    };
    Some(format!("{}:{number}: {text}", path.display()))
}
