//! Recognising QUIC by its headers.

use flowmill_core::{Probe, Sample, Signature};

use super::packet::{Packet, is_google, is_known, version};
use crate::detect::{Judged, at, only_if, require};

pub(super) fn signatures() -> Vec<Signature> {
    let starts_version = |byte: u8| b"\0\x6B\x70\xFF\xFA\xABQT".contains(&byte) || byte & 0x0F == 0x0A;
    vec![
        Signature::datagram([]).byte(0, |first| first >= 0x80).byte(1, starts_version),
        Signature::datagram([]).byte(0, |flags| flags & 0x89 == 0x09).at(9, "Q0"),
        Signature::datagram([]).byte(0, |first| first >> 6 == 1 || first & 0xF3 == 0),
    ]
}

/// A header without a version, as after the handshake.
fn judge_short(sample: &Sample<'_>) -> Judged {
    let (first, start) = (sample.bytes()[0], &sample.bytes()[..sample.bytes().len().min(48)]);
    // The first answer of one of Google's servers, a rejection, is not encrypted.
    if first < 0x10 && start.windows(8).any(|tag| matches!(tag, [b'R', b'E', b'J', 0, _, 0, 0, 0])) {
        return Ok(Probe::FromServer);
    }
    require(first & 0x48 != 0)?;
    // All that shows is a connection id, which is chosen at random and stays.
    let id: [u8; 8] = at(sample, 1).array()?;
    require(
        sample.ports()[1] == 443
            && sample.bytes().len() >= 29
            && id.iter().filter(|&&byte| byte == 0).count() <= 1,
    )?;
    Ok(Probe::Likely(at(sample, 1).u32()? ^ at(sample, 5).u32()?))
}

pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let (Some(version), mut rest) = (version(sample.bytes()), at(sample, 5)) else {
        return judge_short(sample);
    };
    let probe = if sample.ports()[0] == 443 { Probe::FromServer } else { Probe::Yes };
    // Up to draft 21, the lengths of both ids shared a byte.
    if is_google(version) || matches!(version, 0xFF00_0001..=0xFF00_0015 | 0xFACE_B000) {
        return Ok(probe);
    }
    require(
        (version == 0 || is_known(version)) && rest.counted(1)?.len() <= 20 && rest.counted(1)?.len() <= 20,
    )?;
    if version == 0 {
        let (offers, spare) = rest.0.as_chunks();
        return only_if(
            spare.is_empty()
                && offers.iter().any(|&offer| is_known(u32::from_be_bytes(offer)))
                && offers.len() <= 32,
            Probe::FromServer,
        );
    }
    // A Retry has no length, and its type depends on the version.
    only_if(
        Packet::read(&mut at(sample, 0)).is_ok()
            || sample.bytes().len() >= 1200
            || rest.0.len() > 16 && sample.bytes()[0] >= 0xC0,
        probe,
    )
}
