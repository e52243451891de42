//! Recognising DNP3.

use flowmill_core::{Sample, Signature};

use super::link::{HEADER_LEN, START, checked};
use crate::detect::{Judged, at, either, only_if, role};

pub(super) fn signatures() -> Vec<Signature> {
    either(START, |signature| signature).into()
}

/// The link header has a CRC, and says whether a master sent it.
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let header = at(sample, 0).take(HEADER_LEN)?;
    only_if(checked(header).is_some(), role(header[3] & 0x80 != 0))
}
