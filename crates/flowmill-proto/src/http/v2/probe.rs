//! Recognising HTTP/2.

use flowmill_core::{Probe, Sample, Signature};

use super::{PREFACE, SETTINGS};
use crate::detect::{Judged, at, only_if, require, settle};

pub(super) fn signatures() -> Vec<Signature> {
    vec![Signature::message(&PREFACE[..16]), Signature::stream([0, 0]).at(3, [SETTINGS, 0, 0, 0, 0, 0])]
}

pub(super) fn probe(sample: &Sample<'_>) -> Probe {
    if sample.bytes()[0] == b'P' { Probe::FromClient } else { settle(judge_server(sample)) }
}

/// A server starts with its settings, each a small number and a value.
fn judge_server(sample: &Sample<'_>) -> Judged {
    let len = at(sample, 0).len(3)?;
    require(sample.is_opening() && len > 0 && len % 6 == 0)?;
    only_if(
        at(sample, 9).take(len)?.chunks(6).any(|setting| matches!(setting, [0, 1..=9, ..])),
        Probe::FromServer,
    )
}
