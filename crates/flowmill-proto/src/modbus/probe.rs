//! Recognising Modbus.

use flowmill_core::Probe::{FromServer, NeedMore};
use flowmill_core::{Sample, Signature};

use crate::detect::{Judged, at, either, ends_at, only_if, require, role};

pub(super) fn signatures() -> Vec<Signature> {
    either([], |signature| signature.at(2, [0, 0, 0]).byte(5, |len| len >= 2)).into()
}

/// Its header is mostly a length, so away from its port a request needs its answer.
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let (len, [unit, function]) = (at(sample, 4).len(2)?, at(sample, 6).array()?);
    require(matches!(function & 0x7F, 1..=8 | 11 | 12 | 15..=17 | 20..=24 | 43 | 90))?;
    ends_at(sample, len + 6, |next| next.get(2..5).is_none_or(|zeros| zeros == [0; 3]))?;
    if sample.has_port(502) {
        return Ok(role(sample.ports()[1] == 502));
    }
    match *sample.peer() {
        [a, b, 0, 0, 0, 6..=255, asked_unit, asked @ (1..=6 | 15 | 16), ..] => {
            let is_framed = if asked <= 4 { at(sample, 8).len(1)? + 3 == len } else { len == 6 };
            only_if(
                sample.bytes()[..2] == [a, b] && [unit, function] == [asked_unit, asked] && is_framed,
                FromServer,
            )
        }
        _ => only_if(sample.bytes().len() == len + 6, NeedMore),
    }
}
