//! Recognising SSH.

use flowmill_core::{Probe, Sample, Signature};

use super::START;
use crate::detect::{Judged, at, only_if, require, settle};

pub(super) fn signatures() -> Vec<Signature> {
    vec![Signature::message(START)]
}

pub(super) fn probe(sample: &Sample<'_>) -> Probe {
    settle(judge(sample))
}

fn judge(sample: &Sample<'_>) -> Judged {
    let mut rest = at(sample, START.len());
    require(matches!(rest.array()?, [b'1' | b'2', b'.', b'0'..=b'9']))?;
    only_if(matches!(rest.array()?, [b'-', _] | [b'0'..=b'9', b'-']), Probe::Yes)
}
