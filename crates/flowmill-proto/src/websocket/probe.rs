//! Recognising WebSocket.

use flowmill_core::{Sample, Signature};

use crate::detect::{Judged, at, ends_at, is_text, require, role, streams};

pub(super) fn signatures() -> Vec<Signature> {
    streams([[0x81]])
}

/// Most flows get this label from their HTTP upgrade. Without that, only a text frame is evidence
/// enough (RFC 6455, 5.2).
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let mut frame = at(sample, 1);
    let first = frame.u8()?;
    let len = if first & 0x7F == 126 { frame.len(2)? } else { usize::from(first & 0x7F) };
    let mask = if first >= 0x80 { frame.array()? } else { [0; 4] };
    require(len >= 8 && first & 0x7F != 127)?;
    require(
        frame.0.iter().take(len.min(32)).zip(mask.iter().cycle()).all(|(byte, mask)| is_text(&[byte ^ mask])),
    )?;
    ends_at(sample, sample.bytes().len() - frame.0.len() + len, |next| next[0] == 0x81)?;
    Ok(role(first >= 0x80))
}
