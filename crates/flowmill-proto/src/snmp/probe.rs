//! Recognising SNMP.

use flowmill_core::Probe::{FromClient, FromServer, No, Yes};
use flowmill_core::{Sample, Signature};

use crate::detect::{Judged, at, ber, either, only_if, require};

pub(super) fn signatures() -> Vec<Signature> {
    either([0x30], |signature| signature).into()
}

/// RFC 1157, 4 and RFC 3412, 6.
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let mut message = at(sample, 0);
    require(ber(&mut message)?.1 <= message.0.len() || !sample.is_datagram())?;
    match (message.array()?, ber(&mut message)?) {
        ([2, 1, 0 | 1], (4, community @ ..256)) => match message.at(community).u8()? {
            0xA2 | 0xA8 => Ok(FromServer),
            kind => only_if((0xA0..=0xA7).contains(&kind), FromClient),
        },
        ([2, 1, 3], (0x30, 12..32)) => only_if(matches!(message.array()?, [2, 1..=5]), Yes),
        _ => Err(No),
    }
}
