//! Recognising IKE.

use flowmill_core::Probe::{FromClient, Yes};
use flowmill_core::{Sample, Signature};

use crate::common::wire::Reader;
use crate::detect::{Judged, require};

pub(super) fn signatures() -> Vec<Signature> {
    let is_version = |version: u8| matches!(version, 0x10 | 0x20);
    vec![Signature::datagram([]).byte(17, is_version), Signature::datagram([0; 4]).byte(21, is_version)]
}

/// RFC 7296, 3.1 and RFC 2408, 3.1. Where it shares a port with ESP, four zeros come first (RFC 3948, 2.2).
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let message = sample.bytes().strip_prefix(&[0; 4]).unwrap_or(sample.bytes());
    let mut header = Reader(message);
    let (initiator, responder) = (header.array::<8>()?, header.array::<8>()?);
    let [_, version, exchange, _] = header.array()?;
    let is_known = matches!((version, exchange), (0x10, 1..=6 | 32 | 33 | 240..) | (0x20, 34..=44 | 240..));
    require(is_known && initiator != [0; 8] && header.at(4).len(4)? == message.len())?;
    Ok(if responder == [0; 8] { FromClient } else { Yes })
}
