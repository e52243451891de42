//! Rule files, as people save them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::tuning::{FileKind, looks_like_tuning};

const MAX_FILE: u64 = 512 << 20;

/// The files that `path` stands for: itself, or those of a folder whose names say what they are.
/// A file there that seems meant as tuning and is not used gets a warning.
pub(super) fn list(path: &Path, warnings: &mut BTreeSet<String>) -> io::Result<Vec<(PathBuf, FileKind)>> {
    if !path.is_dir() {
        return Ok(vec![(path.into(), FileKind::of(path).unwrap_or(FileKind::Statements))]);
    }
    let mut paths: Vec<PathBuf> =
        path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    paths.sort();
    let mut files: Vec<(PathBuf, FileKind)> = Vec::new();
    for file in paths {
        match FileKind::of(&file) {
            Some(kind) => files.push((file, kind)),
            None if looks_like_tuning(&file) => {
                warnings.insert(format!(
                    "{} is not used; tuning is read from threshold.config, disable.conf, enable.conf, drop.conf, modify.conf and suricata.yaml",
                    file.display()
                ));
            }
            None => {}
        }
    }
    if files.is_empty() { Err(io::Error::other("the folder has no .rules file")) } else { Ok(files) }
}

pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    if file.metadata()?.len() > MAX_FILE || file.take(MAX_FILE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE
    {
        return Err(io::Error::other(format!("is larger than {} MiB", MAX_FILE >> 20)));
    }
    Ok(bytes)
}

/// Refuses what would be misread as a whole.
pub(super) fn check(bytes: &[u8]) -> Result<(), &'static str> {
    if memchr::memchr(0, bytes).is_some() {
        Err("is not UTF-8 text; unpack it, or save it as UTF-8")
    } else if memchr::memchr_iter(b'\r', bytes)
        .any(|at| !matches!(bytes.get(at + 1), None | Some(b'\n' | b'\r')))
    {
        Err("has a lone carriage return; end lines with LF or CRLF")
    } else {
        Ok(())
    }
}

/// What is neither blank nor a comment, with the number of its first line. A `\` joins the next line on.
pub(super) fn statements(bytes: &[u8]) -> impl Iterator<Item = (usize, Cow<'_, [u8]>)> {
    // Files that were joined with `cat` have byte-order marks in the middle.
    let lines = bytes
        .split(|&byte| byte == b'\n')
        .map(|line| line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(line));
    let mut lines = (1..).zip(lines.map(<[u8]>::trim_ascii_end));
    std::iter::from_fn(move || {
        let (number, line) = lines.find(|(_, line)| !matches!(line.trim_ascii_start(), [] | [b'#', ..]))?;
        let mut statement = Cow::Borrowed(line);
        while statement.ends_with(b"\\") {
            statement.to_mut().pop();
            let Some((_, next)) = lines.next() else { break };
            statement.to_mut().extend_from_slice(next);
        }
        Some((number, statement))
    })
}

/// The comments that may be rules, each with its line's number and without its `#`.
pub(super) fn commented_rules(bytes: &[u8]) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(bytes.split(|&byte| byte == b'\n')).filter_map(|(number, line)| {
        let text = str::from_utf8(line).ok()?.trim_start_matches('\u{FEFF}').trim().strip_prefix('#')?;
        let text = text.trim_start_matches(|letter: char| letter == '#' || letter.is_whitespace());
        let action = text.split_whitespace().next()?.to_ascii_lowercase();
        (["alert", "drop", "pass", "reject"].iter().any(|known| action.starts_with(known))
            && text.contains(')'))
        .then_some((number, text))
    })
}
