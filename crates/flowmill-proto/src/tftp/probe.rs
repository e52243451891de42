//! Recognising TFTP.

use flowmill_core::Probe::{FromClient, FromServer, Likely, Yes};
use flowmill_core::{Sample, Signature};

use crate::detect::{Judged, at, is_text, only_if, starts_with_any};

pub(super) fn signatures() -> Vec<Signature> {
    vec![Signature::datagram([0]).byte(1, |code| (1..=6).contains(&code))]
}

/// RFC 1350 and 2347. A transfer runs between other ports than its request.
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let (mut packet, len) = (at(sample, 0), sample.bytes().len());
    match packet.u16()? {
        1 | 2 => {
            let (name, mode) = (packet.until(0)?, packet.until(0)?);
            only_if(!name.is_empty() && starts_with_any(mode, &["octet", "netascii", "mail"]), FromClient)
        }
        5 => only_if(
            packet.u16()? <= 8
                && packet.until(0).is_ok_and(|text| text.len() > 3 && is_text(text))
                && packet.is_empty(),
            Yes,
        ),
        6 => only_if(
            starts_with_any(packet.0, &["blksize\0", "tsize\0", "timeout\0", "windowsize\0"]),
            FromServer,
        ),
        kind => {
            let block = packet.u16()?;
            only_if(
                if kind == 4 { len == 4 } else { len == 516 || block == 1 && len < 516 },
                Likely((block / 4).into()),
            )
        }
    }
}
