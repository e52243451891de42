//! Recognising EtherNet/IP.

use flowmill_core::Probe::Yes;
use flowmill_core::{Sample, Signature};

use crate::detect::{Judged, at, either, ends_at, only_if, require};

pub(super) fn signatures() -> Vec<Signature> {
    let encapsulated = |signature: Signature| {
        signature.byte(0, |code| matches!(code, 4 | 0x63..=0x66 | 0x6F | 0x70)).at(1, [0]).at(10, [0, 0])
    };
    either([], encapsulated).into_iter().chain([Signature::datagram([2, 0, 2, 0x80, 8, 0])]).collect()
}

/// The encapsulation of EtherNet/IP, and its implicit I/O.
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    if sample.bytes()[0] == 2 {
        return only_if(at(sample, 14).array()? == [0xB1, 0], Yes);
    }
    let len = at(sample, 2).len_le(2)?;
    require(at(sample, 20).u32()? == 0)?;
    ends_at(sample, len + 24, |next| matches!(next, [0x6F | 0x70] | [0x6F | 0x70, 0, ..]))?;
    let fits = match sample.bytes()[0] {
        0x65 => len == 4 && at(sample, 24).u16()? == 0x0100,
        0x6F | 0x70 => at(sample, 24).u32()? == 0 && (1..=4).contains(&at(sample, 30).len_le(2)?),
        0x63 => at(sample, 4).u32()? == 0,
        _ => false,
    };
    only_if(fits || sample.has_port(44_818), Yes)
}
