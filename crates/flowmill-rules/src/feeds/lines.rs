//! Reading a list line by line, as people save it.

use std::io::{BufRead, BufReader, Read};

/// The most bytes of a line.
const LONGEST: u64 = 1 << 20;

/// Gives `take` each line that is neither blank nor a comment, without the space around it.
/// An error names the line.
pub(super) fn each(input: impl Read, mut take: impl FnMut(&str) -> Result<(), String>) -> Result<(), String> {
    let mut input = BufReader::with_capacity(1 << 16, input);
    let mut line: Vec<u8> = Vec::new();
    for number in 1u64.. {
        line.clear();
        let result = match input.by_ref().take(LONGEST + 1).read_until(b'\n', &mut line) {
            Ok(0) => break,
            Ok(len) if len as u64 > LONGEST => Err(format!("it is longer than {LONGEST} bytes")),
            Ok(_) => match str::from_utf8(&line).map(|text| text.trim_start_matches('\u{FEFF}').trim()) {
                Ok(text) if text.contains('\r') => {
                    Err("it has a lone carriage return; end lines with LF or CRLF".into())
                }
                Ok(text) if text.is_empty() || text.starts_with('#') => Ok(()),
                Ok(text) if !text.contains('\0') => take(text),
                _ => Err("it is not UTF-8 text; unpack the file, or save it as UTF-8".into()),
            },
            Err(error) => return Err(error.to_string()),
        };
        result.map_err(|reason| format!("line {number}: {reason}"))?;
    }
    Ok(())
}

/// A line without a comment at its end, in a format whose entries have no `#`.
pub(super) fn uncommented(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim_end()
}
