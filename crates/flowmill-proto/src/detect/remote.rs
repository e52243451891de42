//! Remote terminals and desktops, and the back ends of web servers.

use flowmill_core::Probe::{FromClient, FromServer, NeedMore, No, Yes};
use flowmill_core::{Detector, Sample, Signature};

use super::{Judged, at, detector, fills, only_if, require, streams};

pub(super) fn detectors() -> Vec<Detector> {
    let connection = Signature::stream([3, 0]).byte(5, |code| code == 0xE0 || code == 0xD0);
    let rdp_datagram = Signature::datagram([]).byte(6, |flags| flags < 0x20).byte(7, |flags| flags & 5 != 0);
    let versions = Signature::stream("RFB 00").at(7, ".").at(11, "\n");
    vec![
        detector!(
            "telnet",
            [Signature::stream([0xFF]).byte(1, |verb| (0xFB..=0xFE).contains(&verb))],
            telnet
        ),
        detector!("rdp", [connection, rdp_datagram], rdp).upgrades_to("tls"),
        detector!("rfb", [versions], |sample| Ok(if sample.is_opening() && sample.ports()[1] != 5900 {
            FromServer
        } else {
            Yes
        })),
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

/// MS-RDPBCGR, 2.2.1.1 and 2.2.1.2; over UDP, MS-RDPEUDP, 2.2.2.1.
fn rdp(sample: &Sample<'_>) -> Judged {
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
