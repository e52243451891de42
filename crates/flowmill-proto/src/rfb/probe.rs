//! Recognising RFB.

use flowmill_core::Probe::{FromServer, Yes};
use flowmill_core::{Sample, Signature};

use crate::detect::Judged;

pub(super) fn signatures() -> Vec<Signature> {
    vec![Signature::stream("RFB 00").at(7, ".").at(11, "\n")]
}

/// The server speaks first, unless it has called a client that listens.
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    Ok(if sample.is_opening() && sample.ports()[1] != 5900 { FromServer } else { Yes })
}
