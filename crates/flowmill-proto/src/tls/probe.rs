//! Recognising TLS by its records.

use flowmill_core::{Probe, Sample, Signature};

use super::record::{self, ALERT, APPLICATION_DATA, CHANGE_CIPHER, HANDSHAKE, HEARTBEAT};
use super::{CERTIFICATE, CLIENT_HELLO, SERVER_HELLO, tds};
use crate::common::wire::Reader;
use crate::detect::{Judged, at, only_if, require, role};

pub(super) fn signatures() -> Vec<Signature> {
    let any = || Signature::stream([]);
    let in_tds = |status: u8| Signature::message([tds::PRELOGIN, status]).at(7, [0, HANDSHAKE, 3]);
    vec![
        Signature::message([HANDSHAKE, 3]),
        any().byte(0, |kind| matches!(kind, CHANGE_CIPHER | ALERT | APPLICATION_DATA)).at(1, [3]),
        any().byte(0, |high| high >= 0x80).at(2, [CLIENT_HELLO]).byte(3, |major| major == 0 || major == 3),
        in_tds(0),
        in_tds(1),
    ]
}

pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    match sample.bytes()[0] {
        0x80.. => {
            // A hello of SSL 2, whose three lengths add up (RFC 5246, E.2).
            let mut lengths = at(sample, 5);
            let len = 9 + lengths.len(2)? + lengths.len(2)? + lengths.len(2)?;
            only_if(at(sample, 0).len(2)? == 0x8000 + len, Probe::FromClient)
        }
        tds::PRELOGIN => judge_records(at(sample, tds::HEADER), false),
        _ => judge_records(at(sample, 0), sample.is_opening()),
    }
}

fn judge_records(records: Reader<'_>, is_opening: bool) -> Judged {
    let header: [u8; 5] = records.at(0).array()?;
    let (kind, len) = record::read_header(header).ok_or(Probe::No)?;
    let next = records.at(5 + len).array().map(record::read_header);
    if kind != HANDSHAKE {
        // Only a warning can come before a hello, so only that may have a version that is not in use.
        require(record::has_usual_version(header) || is_opening && kind == ALERT && len == 2)?;
        require(len > 0 && !matches!(next, Ok(None)))?;
        return only_if(kind == APPLICATION_DATA && len >= 16 || kind != HEARTBEAT && len <= 128, Probe::Yes);
    }
    // A handshake record is also searched for within other bytes, so it needs more evidence.
    let mut message = records.at(5);
    match (len, message.u8()?) {
        (..6, first) => only_if(
            matches!(next?, Some((HANDSHAKE, _))),
            if first == CLIENT_HELLO { Probe::FromClient } else { Probe::Yes },
        ),
        (_, first @ (CLIENT_HELLO | SERVER_HELLO)) => {
            let (len, version) = (message.len(3)?, message.u16()?);
            // A server answers a version above its own with its own (RFC 5246, E.1).
            let is_version =
                matches!(version, 0x0300..=0x03FF | 0x7F00..=0x7F1C) || is_opening && version > 0x0300;
            let is_length = len >= 38 && (len <= super::MAX_MESSAGE || is_opening);
            only_if(is_version && is_length, role(first == CLIENT_HELLO))
        }
        (_, CERTIFICATE) => only_if(message.len(3)? == message.len(3)? + 3, Probe::Yes),
        (_, 4 | 12..=16 | 22) => {
            only_if(record::has_usual_version(header) && message.len(3)? + 4 == len, Probe::Yes)
        }
        _ => Err(Probe::No),
    }
}
