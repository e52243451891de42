//! Virtual networks, proxies and datagram security.

use flowmill_core::Probe::{FromClient, FromServer, Likely, No, Yes};
use flowmill_core::{Detector, Sample, Signature};

use super::{Judged, at, detector, ends_at, fills, is_text, only_if, require, role};
use crate::common::wire::Reader;

pub(crate) fn detectors() -> Vec<Detector> {
    let datagram = || Signature::datagram([]);
    let is_openvpn = |first: u8| matches!(first >> 3, 4 | 5 | 7..=10);
    let records = datagram()
        .byte(0, |kind| (20..=25).contains(&kind))
        .byte(1, |major| major == 0xFE || major == 1)
        .at(3, [0]);
    let proxies =
        [Signature::stream([4]).byte(1, |command| command == 1 || command == 2), Signature::stream([5])];
    vec![
        detector!(
            "openvpn",
            [
                datagram().byte(0, is_openvpn),
                Signature::stream([]).byte(0, |high| high <= 5).byte(2, is_openvpn)
            ],
            openvpn
        ),
        detector!("socks", proxies, socks).tunnels(),
        detector!(
            "wireguard",
            [datagram().byte(0, |kind| (1..=4).contains(&kind)).at(1, [0, 0, 0])],
            wireguard
        ),
        detector!("dtls", [records], dtls),
        detector!("pptp", [Signature::stream([]).at(2, [0, 1, 0x1A, 0x2B, 0x3C, 0x4D])], |_| Ok(Yes)),
    ]
}

/// An opcode and a session's id, perhaps an HMAC and a replay counter, acknowledgements, and a number.
fn openvpn(sample: &Sample<'_>) -> Judged {
    let mut packet = at(sample, 0);
    if !sample.is_datagram() {
        ends_at(sample, at(sample, 0).len(2)? + 2, |next| next[0] <= 5)?;
        packet = Reader(packet.counted(2)?);
    }
    let (Ok(first), Ok(session)) = (packet.u8(), packet.array::<8>()) else { return Err(No) };
    let is_early = |counter: &[u8]| matches!(counter, [0 | 0x0F, 0, 0, 1..=32, 0x40..=0x90, ..]);
    // What is left without authentication, and after each size of HMAC with its counter and time.
    let mut bodies = [16, 20, 28, 32, 48, 64]
        .map(|len| packet.at(len))
        .into_iter()
        .filter(|rest| is_early(rest.0))
        .map(|rest| rest.at(8).0)
        .chain([packet.0]);
    // With tls-crypt, the counter and time come first, and all else is encrypted.
    let is_sealed = is_early(packet.0);
    let [a, b, c, d, e, f, ..] = session;
    match first {
        0x38 | 0x50 => only_if(is_sealed || bodies.any(|body| body == [0; 5]), FromClient),
        0x40 => only_if(
            is_sealed
                || bodies.any(|body| matches!(body, [1, 0, 0, 0, 0, _, _, _, _, _, _, _, _, 0, 0, 0, 0, ..])),
            FromServer,
        ),
        0x20..0x30 if is_sealed || bodies.any(|body| matches!(body, [..=8, 0, 0, 0, ..])) => {
            Ok(if sample.has_port(1194) { Yes } else { Likely(u32::from_be_bytes([a, b, c, d])) })
        }
        // Data has a peer's id and a counter, whose upper halves seldom change.
        0x48..0x50 => {
            only_if(sample.has_port(1194) && a == 0, Likely(u32::from_be_bytes([b ^ f, c, d, e]) & 0xFF_FFFF))
        }
        _ => Err(No),
    }
}

/// Versions 4, 4a and 5 (RFC 1928). The handshake is short, so it must open the stream.
fn socks(sample: &Sample<'_>) -> Judged {
    require(sample.is_opening() || sample.has_port(1080))?;
    let mut request = at(sample, 0);
    if request.u8()? == 4 {
        let [_, high, low, a, b, c, d] = request.array()?;
        let names = if [a, b, c] == [0; 3] && d != 0 { 2 } else { 1 };
        require(
            [high, low] != [0, 0]
                && (a != 0 || names == 2)
                && request.0.iter().all(|&byte| byte == 0 || is_text(&[byte])),
        )?;
        (0..names).try_for_each(|_| request.until(0).map(drop))?;
        return only_if(request.is_empty(), FromClient);
    }
    match request.len(1)? {
        // The server's choice of no authentication, and its answer to the request.
        0 => only_if(matches!(request.array()?, [5, ..=8, 0, 1 | 3 | 4]), FromServer),
        count @ ..=9 => {
            let methods = request.take(count)?;
            require(
                methods.iter().all(|method| matches!(method, 0..=9 | 0x80..=0x86))
                    && methods.iter().any(|&method| method <= 2),
            )?;
            require(methods.iter().enumerate().all(|(at, method)| !methods[..at].contains(method)))?;
            ends_at(sample, 2 + count, |next| matches!(next, [5, 1..=3, 0, ..] | [1, ..]))
                .map(|()| FromClient)
        }
        _ => Err(No),
    }
}

/// Handshake messages have fixed sizes. Data has a 64-bit counter, and is padded to sixteen bytes.
fn wireguard(sample: &Sample<'_>) -> Judged {
    match sample.bytes()[0] {
        1 => fills(sample, 148).map(|()| FromClient),
        2 => fills(sample, 92).map(|()| FromServer),
        3 => fills(sample, 64).map(|()| Likely(3)),
        _ => {
            let (len, receiver) = (sample.bytes().len(), at(sample, 4).u32()?);
            // The padding stops at the tunnel's MTU.
            require(len >= 32 && (len.is_multiple_of(16) || len >= 1200) && receiver != 0)?;
            only_if(at(sample, 12).u32()? == 0 && at(sample, 16).u32()? != 0, Yes)
        }
    }
}

/// RFC 6347, 4.1. Version 1.0.0 is from before the standard, and is still used by some VPNs.
fn dtls(sample: &Sample<'_>) -> Judged {
    let mut record = at(sample, 0);
    let [kind, major, minor, _, epoch, sequence @ ..] = record.array::<11>()?;
    require(matches!([major, minor], [0xFE, 0xFF | 0xFD | 0xFC] | [1, 0]) && sequence[..2] == [0, 0])?;
    // A connection id, whose length only the ends know, comes before the record's.
    if kind == 25 {
        return only_if(major == 0xFE, Yes);
    }
    match (kind, epoch, record.counted(2)?) {
        (22, 0, [message @ 1..=3, ..]) => Ok(role(*message == 1)),
        (.., body) => only_if(!body.is_empty() && (major == 0xFE || record.is_empty()), Yes),
    }
}
