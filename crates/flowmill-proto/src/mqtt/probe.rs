//! Recognising MQTT.

use flowmill_core::Probe::{FromClient, FromServer, NeedMore, Yes};
use flowmill_core::{Sample, Signature};

use crate::detect::{Judged, at, ends_at, fills, only_if, require};

pub(super) fn signatures() -> Vec<Signature> {
    vec![
        Signature::stream([])
            .byte(0, |first| matches!(first, 0x10 | 0x20 | 0x30..=0x35 | 0x82 | 0xC0 | 0xD0)),
    ]
}

pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let (mut packet, mut len) = (at(sample, 1), 0);
    for shift in [0, 7, 14] {
        let byte = packet.u8()?;
        len |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            break;
        }
    }
    let (kind, is_at_home) = (sample.bytes()[0], sample.has_port(1883));
    let end = sample.bytes().len() - packet.0.len() + len;
    match kind {
        0x10 => only_if(
            matches!(packet.array()?, [0, 4, b'M', b'Q', b'T', b'T'] | [0, 6, b'M', b'Q', b'I', b's']),
            FromClient,
        ),
        0x20 => fills(sample, end).and(only_if(is_at_home && packet.u8()? <= 1, FromServer)),
        0xC0 => only_if(sample.bytes() == [0xC0, 0], if is_at_home { FromClient } else { NeedMore }),
        0xD0 => only_if(
            sample.bytes().starts_with(&[0xD0, 0]) && (is_at_home || sample.peer() == [0xC0, 0]),
            FromServer,
        ),
        // A publication or a subscription, with its topic.
        _ => {
            let mut rest = packet.at(if kind == 0x82 { 2 } else { 0 });
            let topic = rest.len(2)?;
            require((if is_at_home { 1 } else { 6 }..=len.saturating_sub(2).min(255)).contains(&topic))?;
            require(rest.take(topic)?.iter().all(u8::is_ascii_graphic))?;
            ends_at(sample, end, |next| next[0] >> 4 == 3).map(|()| Yes)
        }
    }
}
