//! The files in a request's body.

use flowmill_core::FilePart;
use memchr::memmem;

/// What separates the parts, if this is the type of a form with several (RFC 7578).
pub(super) fn delimiter(content_type: &[u8]) -> Option<Vec<u8>> {
    let mut parameters = content_type.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
    parameters.next()?.get(..10).filter(|kind| kind.eq_ignore_ascii_case(b"multipart/"))?;
    let (_, boundary) = parameters
        .filter_map(|parameter| parameter.split_at_checked(9))
        .find(|(name, _)| name.eq_ignore_ascii_case(b"boundary="))?;
    Some(b"\r\n--".iter().chain(boundary.iter().filter(|&&byte| byte != b'"')).copied().collect())
}

/// The parts of `window` that have a file name. A part whose start has left the window is taken for one.
pub(super) fn files<'a>(
    window: &'a [u8],
    is_at_start: bool,
    delimiter: &[u8],
) -> impl Iterator<Item = FilePart<'a>> {
    // The first delimiter needs no line break before it.
    let opening = window.strip_prefix(&delimiter[2..]).filter(|_| is_at_start);
    let (mut rest, mut has_start) = (Some(opening.unwrap_or(window)), is_at_start);
    let parts = std::iter::from_fn(move || {
        let (text, end) = rest.map(|text| (text, memmem::find(text, delimiter)))?;
        rest = end.map(|end| &text[end + delimiter.len()..]);
        Some(FilePart {
            bytes: &text[..end.unwrap_or(text.len())],
            has_start: std::mem::replace(&mut has_start, true),
            has_end: end.is_some(),
        })
    });
    parts.filter_map(|part| {
        if !part.has_start {
            return Some(part);
        }
        let (head, bytes) = part.bytes.split_at(memmem::find(part.bytes, b"\r\n\r\n")? + 4);
        head.windows(8)
            .any(|word| word.eq_ignore_ascii_case(b"filename"))
            .then_some(FilePart { bytes, ..part })
    })
}
