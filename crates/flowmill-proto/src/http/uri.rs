//! A request's target in the normal form that `http.uri` has.

use memchr::{memchr2, memchr3};

/// The number that all of `digits` make in hexadecimal. There are at most four.
fn hex(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |value, &digit| Some(value << 4 | char::from(digit).to_digit(16)?))
}

/// Appends `text` with `%XX` and `%uXXXX` decoded once. What is no valid escape stays.
fn decode(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(b'%', text) {
        out.extend_from_slice(&text[..at]);
        text = &text[at + 1..];
        let (code, len) = match text {
            [b'u' | b'U', digits @ ..] => (digits.get(..4).and_then(hex), 5),
            _ => (text.get(..2).and_then(hex), 2),
        };
        out.push(match code {
            None => b'%',
            Some(code @ ..=0xFF) => code as u8,
            // Servers take the full-width forms for ASCII.
            Some(code @ 0xFF01..=0xFF5E) => (code - 0xFEE0) as u8,
            Some(_) => b'?',
        });
        text = &text[code.map_or(0, |_| len)..];
    }
    out.extend_from_slice(text);
}

/// Removes the empty segments and the dot segments (RFC 3986, 5.2.4) of the path at the end of `out`.
fn simplify(out: &mut Vec<u8>, start: usize) {
    let path = out.split_off(start);
    let (is_absolute, mut segments, mut ends_in_folder) =
        (matches!(path[..], [b'/' | b'\\', ..]), Vec::new(), false);
    for segment in path.split(|byte| matches!(byte, b'/' | b'\\')) {
        ends_in_folder = matches!(segment, b"" | b"." | b"..");
        if segment == b".." {
            segments.pop();
        } else if !ends_in_folder {
            segments.push(segment);
        }
    }
    segments.extend(ends_in_folder.then_some(&[][..]));
    out.extend(is_absolute.then_some(b'/'));
    out.append(&mut segments.join(&b'/'));
}

/// Appends the path and the query of `target`. A `+` stays, and so does the letter case.
pub(super) fn normalise(target: &[u8], out: &mut Vec<u8>) {
    let scheme = target.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let local = match target[scheme..].strip_prefix(b"://") {
        Some(rest) => &rest[memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len())..],
        None => target,
    };
    let ((path, query), start) =
        (local.split_at(memchr2(b'?', b'#', local).unwrap_or(local.len())), out.len());
    decode(path, out);
    if out[start..].contains(&b'\\')
        || out[start..].array_windows().any(|pair| matches!(pair, b"//" | b"/." | b"./"))
    {
        simplify(out, start);
    }
    decode(query, out);
}
