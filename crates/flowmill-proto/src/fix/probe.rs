//! Recognising FIX.

use flowmill_core::{Probe, Sample, Signature};

use super::frame::{self, BEGIN, Frame};

pub(super) fn signatures() -> Vec<Signature> {
    vec![Signature::message(BEGIN)]
}

pub(super) fn probe(sample: &Sample<'_>) -> Probe {
    match frame::header(sample.bytes()) {
        Ok(_) => Probe::Yes,
        Err(Frame::Needs(_)) => Probe::NeedMore,
        Err(_) => Probe::No,
    }
}
