//! Recognising RDP.

use flowmill_core::Probe::{FromClient, FromServer, No, Yes};
use flowmill_core::{Sample, Signature};

use crate::detect::{Judged, at, fills, only_if, require};

pub(super) fn signatures() -> Vec<Signature> {
    vec![
        Signature::stream([3, 0]).byte(5, |code| code == 0xE0 || code == 0xD0),
        Signature::datagram([]).byte(6, |flags| flags < 0x20).byte(7, |flags| flags & 5 != 0),
    ]
}

/// MS-RDPBCGR, 2.2.1.1 and 2.2.1.2; over UDP, MS-RDPEUDP, 2.2.2.1.
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let is_at_home = sample.has_port(3389);
    if sample.is_datagram() {
        let (ack, window, flags) = (at(sample, 0).u32()?, at(sample, 4).u16()?, at(sample, 6).u16()?);
        // A SYN acknowledges nothing, and is padded to the smallest MTU.
        return match flags & 5 {
            1 => only_if(ack == u32::MAX && (1132..=1232).contains(&sample.bytes().len()), FromClient),
            _ => only_if(
                is_at_home && (1..=4096).contains(&window) && (flags & 1 == 1 || at(sample, 8).u16()? <= 64),
                Yes,
            ),
        };
    }
    let len = at(sample, 2).len(2)?;
    require(at(sample, 4).len(1)? + 5 == len)?;
    fills(sample, len)?;
    match (sample.bytes()[5], at(sample, 11).0) {
        (
            0xE0,
            [1, _, 8, 0, ..] | [b'C', b'o', b'o', b'k', b'i', b'e', b':', ..] | [b't', b's', b'v', b':', ..],
        ) => Ok(FromClient),
        (0xD0, [2 | 3, _, 8, 0, ..]) => Ok(FromServer),
        (_, []) => only_if(is_at_home, Yes),
        _ => Err(No),
    }
}
