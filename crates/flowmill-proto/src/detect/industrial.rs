//! Control systems and small devices.

use flowmill_core::Probe::{FromClient, FromServer, No, Yes};
use flowmill_core::{Detector, Sample, Signature};

use super::{Judged, at, detector, ends_at, fills, is_text, only_if, require, role, streams};

pub(crate) fn detectors() -> Vec<Detector> {
    let coap_datagram =
        Signature::datagram([]).byte(0, |first| first >> 6 == 1 && first & 0x0F <= 8).byte(1, is_coap_code);
    let coap_stream = Signature::stream([]).byte(0, |first| first & 0x0F == 0).at(1, [0xE1]);
    let s7 = Signature::stream([3, 0]).at(4, [2, 0xF0, 0x80]).byte(7, |id| id == 0x32 || id == 0x72);
    vec![
        detector!("coap", [coap_datagram, coap_stream], coap),
        detector!("iec104", [Signature::stream([0x68]).byte(1, |len| (4..=253).contains(&len))], iec104),
        detector!(
            "bacnet",
            [Signature::datagram([])
                .byte(0, |kind| kind == 0x81 || kind == 0x82)
                .byte(1, |code| code <= 0x0C)],
            bacnet
        ),
        detector!("s7comm", [s7], s7comm),
        detector!("opcua", streams(["HELF", "ACKF", "RHEF", "OPNF", "MSGF", "MSGC", "CLOF"]), opcua),
    ]
}

/// RFC 7252, 12.1.
fn is_coap_code(code: u8) -> bool {
    matches!(code, 0..=7 | 0x41..=0x45 | 0x5F | 0x80..=0x8F | 0xA0..=0xA5)
}

fn coap(sample: &Sample<'_>) -> Judged {
    let (is_at_home, [first, code]) = (sample.has_port(5683), at(sample, 0).array()?);
    if !sample.is_datagram() {
        // RFC 8323: each end starts with its capabilities.
        return only_if(is_at_home && sample.is_opening(), Yes);
    }
    let mut rest = at(sample, 0);
    rest.take(4 + usize::from(first & 0x0F))?;
    let (mut number, mut path) = (0, 0);
    require(code != 0 || sample.bytes().len() == 4)?;
    while let Ok(header @ ..=0xFE) = rest.u8() {
        let mut extended = |nibble: u8| match nibble {
            13 => Ok(13 + rest.len(1)?),
            14 => Ok(269 + rest.len(2)?),
            _ => require(nibble < 13).map(|()| usize::from(nibble)),
        };
        number += extended(header >> 4)?;
        let value = extended(header & 0x0F).and_then(|len| Ok(rest.take(len)?))?;
        match number {
            3 | 8 | 11 | 15 | 20 | 35 | 39 if is_text(value) => path += value.len(),
            1 | 4 | 9 if value.len() <= 32 => {}
            5..=7 | 12 | 14 | 16 | 17 | 23 | 27 | 28 | 60 | 252 | 258 | 292 | 2048.. if value.len() <= 8 => {}
            // The drafts numbered the options otherwise.
            _ if is_at_home && value.len() >= 4 && is_text(value) => {}
            _ => return Err(No),
        }
    }
    only_if(is_at_home || (1..=7).contains(&code) && path >= 4, if code == 0 { Yes } else { role(code <= 7) })
}

/// IEC 60870-5-104, 5.
fn iec104(sample: &Sample<'_>) -> Judged {
    let [_, len, control @ ..] = at(sample, 0).array::<6>()?;
    ends_at(sample, usize::from(len) + 2, |next| next[0] == 0x68)?;
    match (len, control) {
        (4, [0x07 | 0x13, 0, 0, 0]) => Ok(FromClient),
        (4, [0x0B | 0x23 | 0x43 | 0x83, 0, 0, 0]) => Ok(Yes),
        (4, [1, 0, received, _]) => only_if(received & 1 == 0, Yes),
        (10.., [sent, _, received, _]) => {
            let [kind, _, cause] = at(sample, 6).array()?;
            only_if(
                (sent | received) & 1 == 0
                    && (1..=127).contains(&kind)
                    && (1..=47).contains(&(cause & 0x3F))
                    && sample.has_port(2404),
                Yes,
            )
        }
        _ => Err(No),
    }
}

/// ASHRAE 135, annexes J and U.
fn bacnet(sample: &Sample<'_>) -> Judged {
    fills(sample, at(sample, 2).len(2)?)?;
    // Unicasts and broadcasts go on with the network layer's version.
    only_if(!matches!(sample.bytes(), [0x81, 0x0A | 0x0B, _, _, 0 | 2.., ..]), Yes)
}

/// Behind TPKT and COTP, whose own handshake is that of other protocols too.
fn s7comm(sample: &Sample<'_>) -> Judged {
    match at(sample, 7).array()? {
        [0x32, 1, 0, 0] => Ok(FromClient),
        [0x32, 2 | 3, 0, 0] => Ok(FromServer),
        [0x32, 7, 0, 0] | [0x72, 1..=3 | 0xFF, ..] => Ok(Yes),
        _ => Err(No),
    }
}

/// OPC 10000-6, 7.1.2.
fn opcua(sample: &Sample<'_>) -> Judged {
    require((16..1 << 24).contains(&at(sample, 4).len_le(4)?))?;
    Ok(match sample.bytes()[0] {
        b'H' => FromClient,
        b'A' => FromServer,
        _ => Yes,
    })
}
