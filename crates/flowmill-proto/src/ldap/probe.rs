//! Recognising LDAP.

use flowmill_core::Probe::{FromClient, FromServer, No};
use flowmill_core::{Sample, Signature};

use crate::detect::{Judged, at, ber, contains, either, only_if, require};

pub(super) fn signatures() -> Vec<Signature> {
    either([0x30], |signature| signature).into()
}

/// RFC 4511, 4.1.1: a sequence of an id and an operation.
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let mut message = at(sample, 0);
    let (_, len) = ber(&mut message)?;
    let before = message.0.len();
    let (2, id_len @ 1..=4) = ber(&mut message)? else { return Err(No) };
    message.take(id_len)?;
    let (operation, inner) = ber(&mut message)?;
    let used = (before - message.0.len()).saturating_add(inner);
    require(used <= len && len < 1 << 24)?;
    // What is left must be controls.
    require(used == len || message.at(inner).u8().ok().is_none_or(|tag| tag == 0xA0))?;
    match operation {
        0x42 => only_if(inner == 0, FromClient),
        0x4A => only_if(contains(message.take(inner)?, "="), FromClient),
        0x50 => only_if((1..=4).contains(&inner) && sample.has_port(389), FromClient),
        0x60 => only_if(matches!(message.array()?, [2, 1, 2 | 3]), FromClient),
        0x63 | 0x66 | 0x68 | 0x6C | 0x6E => only_if(message.u8()? == 4, FromClient),
        0x77 => only_if(message.u8()? == 0x80, FromClient),
        0x64 => only_if(message.u8()? == 4, FromServer),
        0x61 | 0x65 | 0x67 | 0x69 | 0x6B | 0x6D | 0x6F | 0x78 => {
            only_if(message.array()? == [0x0A, 1], FromServer)
        }
        _ => Err(No),
    }
}
