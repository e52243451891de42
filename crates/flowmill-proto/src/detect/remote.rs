//! Remote terminals and desktops, and the back ends of web servers.

use flowmill_core::Probe::{FromClient, FromServer, NeedMore, No, Yes};
use flowmill_core::{Detector, Sample, Signature};

use super::{Judged, at, detector, only_if, require, streams};

pub(crate) fn detectors() -> Vec<Detector> {
    vec![
        detector!(
            "telnet",
            [Signature::stream([0xFF]).byte(1, |verb| (0xFB..=0xFE).contains(&verb))],
            telnet
        ),
        detector!("ajp", streams([&[0x12, 0x34], b"AB"]), ajp),
    ]
}

/// RFC 854: two negotiations of options, from either end, or one at the usual port.
fn telnet(sample: &Sample<'_>) -> Judged {
    let is_negotiation = |bytes: &[u8]| matches!(bytes, [0xFF, 0xFA..=0xFE, ..=49 | 70 | 85 | 86 | 201, ..]);
    let mut rest = at(sample, 0);
    require(is_negotiation(rest.take(3)?))?;
    match sample.has_port(23) || is_negotiation(sample.peer()) || is_negotiation(rest.0) {
        true => Ok(Yes),
        false => only_if(rest.0.len() < 3, NeedMore),
    }
}

/// Version 1.3: a magic number, a length and a code.
fn ajp(sample: &Sample<'_>) -> Judged {
    let mut packet = at(sample, 2);
    match (sample.bytes()[0], packet.u16()?, packet.u8()?) {
        (0x12, 1, 8 | 10) => Ok(FromClient),
        (0x12, 16.., 2) => only_if(packet.at(3).take(5)? == b"HTTP/", FromClient),
        (b'A', 1, 9) | (b'A', 2, 5) | (b'A', 3, 6) => Ok(FromServer),
        (b'A', 7.., 4) => only_if((100..600).contains(&packet.u16()?), FromServer),
        (b'A', len @ 4.., 3) => only_if(packet.u16()? == len - 4, FromServer),
        _ => Err(No),
    }
}
