//! Recognising PostgreSQL.

use flowmill_core::Probe::{FromClient, FromServer, No};
use flowmill_core::{Sample, Signature};

use crate::common::wire::Reader;
use crate::detect::{Judged, at, contains, is_sql, only_if};

pub(super) fn signatures() -> Vec<Signature> {
    vec![
        Signature::stream([0, 0]),
        Signature::stream([]).byte(0, |kind| b"RQP".contains(&kind)).at(1, [0, 0]),
    ]
}

pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let kind = at(sample, 0).u8()?;
    let mut message = at(sample, (kind != 0).into());
    match (kind, message.len(4)?) {
        (0, len) => match (len, message.u32()?) {
            // Requests for TLS, for GSSAPI and to cancel.
            (8, 80_877_103 | 80_877_104) | (16, 80_877_102) => Ok(FromClient),
            (9.., 0x3_0000..=0x3_0009) => only_if(contains(message.take(len - 8)?, "user\0"), FromClient),
            _ => Err(No),
        },
        (b'R', len) => {
            only_if(matches!((len, message.u32()?), (8, 0 | 3 | 7 | 9) | (12, 5) | (20..80, 10)), FromServer)
        }
        (_, len) => {
            let mut body = Reader(message.take(len.checked_sub(4).ok_or(No)?)?);
            if kind == b'P' {
                body.until(0).or(Err(No))?;
            }
            only_if(body.until(0).is_ok_and(is_sql), FromClient)
        }
    }
}
