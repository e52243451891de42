//! Recognising Kerberos.

use flowmill_core::{Sample, Signature};

use crate::detect::{Judged, at, ber, only_if, role};

pub(super) fn signatures() -> Vec<Signature> {
    let is_message = |tag: u8| matches!(tag, 0x6A..=0x6D | 0x7E);
    vec![Signature::datagram([]).byte(0, is_message), Signature::stream([0]).byte(4, is_message)]
}

/// RFC 4120, 5.4 and 5.9: each message starts with the version, 5.
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let mut message = at(sample, if sample.is_datagram() { 0 } else { 4 });
    let ((tag, _), (inner, _)) = (ber(&mut message)?, ber(&mut message)?);
    let is_version = matches!(ber(&mut message)?, (0xA0 | 0xA1, 3)) && message.array()? == [2, 1, 5];
    only_if(inner == 0x30 && is_version, role(tag == 0x6A || tag == 0x6C))
}
