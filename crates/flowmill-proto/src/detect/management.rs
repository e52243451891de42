//! What keeps a network running: addresses, time, routing, authentication and monitoring.

use flowmill_core::Probe::{FromClient, No, Yes};
use flowmill_core::{Detector, Probe, Sample, Signature};

use super::{Judged, at, detector, either, fills, is_text, only_if, require, role, streams};
use crate::common::text::decimal;
use crate::common::wire::Reader;

pub(crate) fn detectors() -> Vec<Detector> {
    let (stream, datagram) = (|| Signature::stream([]), || Signature::datagram([]));
    let exports = Signature::datagram([0]).byte(1, |version| matches!(version, 1 | 5 | 7 | 9 | 10));
    let samples =
        Signature::datagram([0, 0, 0]).byte(3, |version| matches!(version, 2 | 4 | 5)).at(4, [0, 0, 0]);
    let logs = either("<", |signature| signature.byte(1, |digit| digit.is_ascii_digit()));
    let counted_logs =
        [2, 3, 4].map(|digits| stream().byte(0, |digit| digit.is_ascii_digit()).at(digits, " <"));
    let names =
        [datagram().at(12, " "), datagram().byte(0, |kind| (0x10..=0x12).contains(&kind)).at(14, " ")];
    let radius_code = |code: u8| matches!(code, 1..=5 | 11..=13 | 40..=45);
    vec![
        detector!(
            "ntp",
            [datagram().byte(0, |first| (1..=4).contains(&(first >> 3 & 7)) && first & 7 != 0)],
            ntp
        ),
        detector!("hsrp", [datagram().byte(0, |first| first <= 2)], hsrp),
        detector!("dhcpv6", [datagram().byte(0, |kind| (1..=21).contains(&kind))], dhcpv6),
        detector!("radius", [datagram().byte(0, radius_code).byte(2, |high| high <= 16)], radius),
        detector!("netflow", [exports, Signature::stream([0, 10])], netflow),
        detector!("sflow", [samples], sflow),
        detector!("syslog", logs.into_iter().chain(counted_logs), syslog),
        detector!(
            "diameter",
            [Signature::stream([1, 0]).byte(3, |len| len % 4 == 0).byte(4, |flags| flags & 0x0F == 0)],
            diameter
        ),
        detector!("netbios", names.into_iter().chain([Signature::stream([0x81, 0, 0]).at(4, " ")]), netbios)
            .upgrades_to("smb"),
        detector!("bgp", streams([[0xFF; 16]]), |sample| only_if(
            at(sample, 16).u16()? >= 19 && (1..=5).contains(&at(sample, 18).u8()?),
            Yes
        )),
        detector!("zabbix", [Signature::stream("ZBXD").byte(4, |flags| flags & 0xF9 == 1)], |_| Ok(Yes)),
    ]
}

/// RFC 5905, 7.3, and the control and private modes.
fn ntp(sample: &Sample<'_>) -> Judged {
    let (bytes, is_at_home) = (sample.bytes(), sample.has_port(123));
    let mode = bytes[0] & 7;
    match mode {
        6 => only_if(
            is_at_home
                && bytes[1..].first().is_some_and(|code| code & 0x1F <= 12)
                && at(sample, 8).u16()? < 1 << 13
                && bytes
                    .len()
                    .checked_sub(12 + at(sample, 10).len(2)?)
                    .is_some_and(|spare| spare < 28 || bytes[12..].iter().all(|&byte| byte == 0)),
            Yes,
        ),
        7 => only_if(is_at_home && matches!(at(sample, 2).array()?, [0 | 2 | 3, ..=50, _, _, ..=1, _]), Yes),
        _ => {
            let header: [u8; 48] = at(sample, 0).array()?;
            // The stratum, and a delay and a dispersion of under four minutes.
            require(
                bytes.len().is_multiple_of(4)
                    && header[1] <= 16
                    && matches!(header[4], 0 | 0xFF)
                    && header[8] == 0,
            )?;
            let [received, sent] = [32, 40].map(|offset| at(sample, offset).u32().unwrap_or_default());
            let is_bare_request = mode == 3 && header[12..40] == [0; 28] && header[40..] != [0; 8];
            let is_prompt_reply = mode == 4 && sent != 0 && sent.wrapping_sub(received) <= 1;
            let probe = if mode == 3 || mode == 4 { role(mode == 3) } else { Yes };
            only_if(is_at_home || bytes.len() == 48 && (is_bare_request || is_prompt_reply), probe)
        }
    }
}

/// RFC 2281, and the type-length-value form of version 2.
fn hsrp(sample: &Sample<'_>) -> Judged {
    match (at(sample, 0).array()?, sample.bytes().len()) {
        ([1, 40, 2, ..=2, ..=6, 4 | 6], 42..) => Ok(Yes),
        ([0, ..=2, 0 | 1 | 2 | 4 | 8 | 16, ..], 20 | 50) | ([0, 3, 0, 1, 0, _] | [2, 4, ..], 6 | 16) => {
            only_if(sample.has_port(1985) || sample.has_port(2029), Yes)
        }
        _ => Err(No),
    }
}

/// RFC 8415, 8 and 9: options that fill the datagram.
fn dhcpv6(sample: &Sample<'_>) -> Judged {
    let kind = sample.bytes()[0];
    let (mut options, mut has_identifier) =
        (at(sample, if kind == 12 || kind == 13 { 34 } else { 4 }), false);
    loop {
        let code = options.u16()?;
        require((1..256).contains(&code))?;
        has_identifier |= matches!((code, options.counted(2)?), (1 | 2, [0, 1..=4, _, _, _, _, _, ..]));
        if options.is_empty() {
            let is_at_home = sample.has_port(546) || sample.has_port(547);
            return only_if(is_at_home || has_identifier, role(!matches!(kind, 2 | 7 | 10 | 13 | 15 | 21)));
        }
    }
}

/// RFC 2865, 3: attributes that fill the packet.
fn radius(sample: &Sample<'_>) -> Judged {
    let len = at(sample, 2).len(2)?;
    require(
        len > 20
            || len == 20
                && sample.ports().iter().any(|port| matches!(port, 1812 | 1813 | 1645 | 1646 | 3799)),
    )?;
    fills(sample, len)?;
    let mut attributes = at(sample, 20);
    while !attributes.is_empty() {
        let [1..=255, len @ 2..=255] = attributes.array()? else { return Err(No) };
        attributes.take(usize::from(len) - 2)?;
    }
    Ok(role(matches!(sample.bytes()[0], 1 | 4 | 12 | 40 | 43)))
}

/// Versions 1, 5 and 7 have fixed records. Version 9 (RFC 3954) and IPFIX (RFC 7011) have sets.
fn netflow(sample: &Sample<'_>) -> Judged {
    let (version, count, len) = (sample.bytes()[1], at(sample, 2).len(2)?, sample.bytes().len());
    let mut sets = match version {
        1 => return only_if(count > 0 && len == 16 + 48 * count, FromClient),
        5 => return only_if(count > 0 && len == 24 + 48 * count, FromClient),
        7 => return only_if(count > 0 && len == 24 + 52 * count, FromClient),
        9 => require((1..=len / 4).contains(&count)).map(|()| at(sample, 20))?,
        _ => require(count == len || !sample.is_datagram())
            .and(Ok(Reader(at(sample, 0).take(count)?).at(16)))?,
    };
    loop {
        let (Ok(..=3 | 256..), Ok(len @ 5..)) = (sets.u16(), sets.len(2)) else { return Err(No) };
        sets.take(len - 4).or(Err(No))?;
        if sets.0.len() < 4 {
            return Ok(FromClient);
        }
    }
}

fn sflow(sample: &Sample<'_>) -> Judged {
    let address = match at(sample, 7).u8()? {
        1 => 4,
        2 => 16,
        _ => return Err(No),
    };
    let mut samples = at(sample, 16 + address + if sample.bytes()[3] == 5 { 4 } else { 0 });
    only_if((1..=256).contains(&samples.u32()?) && (1..=5).contains(&samples.u32()?), FromClient)
}

/// RFC 3164 and 5424, and over TCP perhaps behind a length (RFC 6587).
fn syslog(sample: &Sample<'_>) -> Judged {
    let mut message = at(sample, 0);
    let count = message.until(b'<')?;
    require(count.is_empty() || decimal(count.trim_ascii_end()).is_some())?;
    let digits = message.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
    require(
        digits <= 3
            && decimal(message.take(digits)?).is_some_and(|priority| priority <= 191)
            && message.u8()? == b'>',
    )?;
    let text = if sample.is_datagram() && message.0.len() >= 4 {
        &message.0[..message.0.len().min(12) - 1]
    } else {
        message.take(8)?
    };
    only_if(is_text(text), FromClient)
}

/// RFC 6733, 3 and 4.1.
fn diameter(sample: &Sample<'_>) -> Judged {
    let (len, command) = (at(sample, 1).len(3)?, at(sample, 5).len(3)?);
    require(matches!(command, 256..=400 | 0x80_0000..=0x80_0200))?;
    let mut pair = at(sample, 20);
    let is_pair = (1..1 << 16).contains(&pair.u32()?) && pair.u8()? & 0x1F == 0;
    only_if(is_pair && (8..=len.saturating_sub(20)).contains(&pair.len(3)?), Yes)
}

/// RFC 1001, 14.1: sixteen bytes as thirty-two letters.
pub(crate) fn netbios_name(mut name: Reader<'_>) -> Result<(), Probe> {
    require(name.u8()? == 32 && name.take(32)?.iter().all(|letter| matches!(letter, b'A'..=b'P')))
}

/// RFC 1002: the name and datagram services, and the request for a session, which SMB then takes over.
fn netbios(sample: &Sample<'_>) -> Judged {
    if !sample.is_datagram() {
        netbios_name(at(sample, 4)).map(|()| FromClient)
    } else if netbios_name(at(sample, 12)).is_ok() {
        // The format is that of DNS, whose servers get such questions too.
        only_if(!sample.has_port(53), role(sample.bytes()[2] < 0x80))
    } else {
        netbios_name(at(sample, 14)).map(|()| Yes)
    }
}
