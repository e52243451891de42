//! Recognising DHCP.

use flowmill_core::{Sample, Signature};

use crate::detect::{Judged, at, only_if, role};

pub(super) fn signatures() -> Vec<Signature> {
    vec![
        Signature::datagram([])
            .byte(0, |op| op == 1 || op == 2)
            .byte(2, |len| len <= 16)
            .byte(3, |hops| hops <= 16),
    ]
}

/// RFC 2131, 2. Plain BOOTP has no cookie, and a short snapshot length cuts it off.
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let is_bootp =
        sample.has_port(67) && matches!(at(sample, 1).array()?, [1, 6, _, _, _, _, _, _, _, 0 | 0x80, 0]);
    only_if(is_bootp || at(sample, 236).array()? == [99, 130, 83, 99], role(sample.bytes()[0] == 1))
}
