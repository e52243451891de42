//! Recognising SIP.

use flowmill_core::{Sample, Signature};

use crate::detect::capitals;
use crate::detect::{Judged, like_http};

pub(super) fn signatures() -> Vec<Signature> {
    capitals().into()
}

pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    like_http(sample, "SIP/")
}
