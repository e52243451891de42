//! Recognising SMB.

use flowmill_core::Probe::Yes;
use flowmill_core::{Sample, Signature};

use crate::detect::{Judged, at, role};

pub(super) fn signatures() -> Vec<Signature> {
    vec![Signature::stream([0]).byte(4, |version| version >= 0xFC).at(5, "SMB")]
}

pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    Ok(match at(sample, 4).u8()? {
        0xFF => role(at(sample, 13).u8()? & 0x80 == 0),
        0xFE => role(at(sample, 20).u8()? & 1 == 0),
        // Encrypted or compressed.
        _ => Yes,
    })
}
