//! Calls, streaming, the discovery of devices, and the other protocols that look like HTTP.

use flowmill_core::Probe::{FromClient, FromServer, NeedMore, No, Yes};
use flowmill_core::{Detector, Sample, Signature};

use super::{Judged, at, contains, detector, either, line, only_if, require};
use crate::common::text::decimal;

const STUN_COOKIE: [u8; 4] = [0x21, 0x12, 0xA4, 0x42];

pub(crate) fn detectors() -> Vec<Detector> {
    let modern = either([], |signature| signature.byte(0, |first| first < 0x40).at(4, STUN_COOKIE));
    // Before RFC 5389 there was no cookie. RFC 4571 puts a length first.
    let classic = Signature::datagram([])
        .byte(0, |class| class <= 1)
        .byte(1, |method| matches!(method, 1 | 2 | 0x11 | 0x12));
    let stuns = modern.into_iter().chain([classic, Signature::stream([]).at(6, STUN_COOKIE)]);
    let verbs = Signature::datagram([])
        .byte(0, |first| first.is_ascii_alphabetic())
        .at(4, " ")
        .byte(5, |digit| digit.is_ascii_digit());
    vec![
        detector!("rtmp", [Signature::stream([]).byte(0, |version| matches!(version, 3 | 6 | 8))], rtmp),
        detector!("stun", stuns, stun).upgrades_to("dtls"),
        detector!("mgcp", [verbs], mgcp),
        detector!("rtsp", capitals(), |sample| like_http(sample, "RTSP/")),
        detector!("icap", capitals(), |sample| like_http(sample, "ICAP/")),
        detector!(
            "ssdp",
            ["M-SEARCH * HTTP/1.", "NOTIFY * HTTP/1.", "HTTP/1.1 200"].map(Signature::datagram),
            ssdp
        ),
    ]
}

/// The handshake is a version and 1,536 bytes, mostly random, after which a client waits.
fn rtmp(sample: &Sample<'_>) -> Judged {
    const HANDSHAKE: usize = 1537;
    let (len, is_at_home) = (sample.bytes().len(), sample.has_port(1935));
    // Zeros, or the version of a player.
    let player: [u8; 4] = at(sample, 5).array()?;
    require(sample.is_opening() && (is_at_home || sample.bytes()[0] == 3 && player[1] == 0))?;
    match len {
        ..HANDSHAKE => Err(NeedMore),
        HANDSHAKE => Ok(Yes),
        _ => only_if(player == [0; 4] && is_at_home, Yes),
    }
}

fn stun(sample: &Sample<'_>) -> Judged {
    let bytes = sample.bytes();
    let has_cookie = |offset: usize| bytes.get(offset..offset + 4) == Some(&STUN_COOKIE);
    if has_cookie(4) {
        return only_if(!sample.is_datagram() || at(sample, 2).len(2)? + 20 <= bytes.len(), Yes);
    } else if !sample.is_datagram() {
        return only_if(at(sample, 0).len(2)? == at(sample, 4).len(2)? + 20, Yes);
    }
    require(at(sample, 2).len(2)? + 20 == bytes.len() && at(sample, 4).u32()? != 0)?;
    let mut attributes = at(sample, 20);
    while !attributes.is_empty() {
        require(matches!(attributes.u16()? & 0x7FFF, 1..=0x70))?;
        attributes.counted(2)?;
    }
    Ok(Yes)
}

/// RFC 3435, 3.2.1.
fn mgcp(sample: &Sample<'_>) -> Judged {
    let mut words = sample.bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).skip(1);
    let (transaction, version) = (words.next().and_then(decimal), words.nth(1).unwrap_or_default());
    only_if(transaction.is_some() && version.eq_ignore_ascii_case(b"MGCP"), FromClient)
}

/// Whatever starts with three capitals, as a method does.
pub(crate) fn capitals() -> [Signature; 2] {
    either([], |signature| {
        (0..3).fold(signature, |signature, at| signature.byte(at, |byte| byte.is_ascii_uppercase()))
    })
}

/// A status line starts with the protocol's name and version, and a request line ends with them.
pub(crate) fn like_http(sample: &Sample<'_>, name: &str) -> Judged {
    let is_version =
        |word: &[u8]| matches!(word.strip_prefix(name.as_bytes()), Some([b'1' | b'2', b'.', b'0']));
    let mut words = line(sample.bytes())?.split(|&byte| byte == b' ');
    match (words.next().is_some_and(is_version), words.next(), words.next_back().is_some_and(is_version)) {
        (true, Some(code), _) => only_if(decimal(code).is_some(), FromServer),
        (false, _, true) => Ok(FromClient),
        _ => Err(No),
    }
}

fn ssdp(sample: &Sample<'_>) -> Judged {
    let bytes = sample.bytes();
    only_if(bytes[0] != b'H' || contains(bytes, "\nST:") || contains(bytes, "\nUSN:"), Yes)
}
