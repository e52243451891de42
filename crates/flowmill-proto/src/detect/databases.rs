//! Databases, caches and directories.

use flowmill_core::Probe::{FromClient, FromServer, NeedMore, No, Yes};
use flowmill_core::{Detector, Sample, Signature};

use super::{Judged, at, contains, detector, ends_at, fills, is_text, line, only_if, require, role};
use super::{starts_with_any, streams};
use crate::common::text::decimal;
use crate::common::wire::Reader;

pub(crate) fn detectors() -> Vec<Detector> {
    let any = || Signature::stream([]);
    let cql = any()
        .byte(0, |version| matches!(version & 0x7F, 3..=5))
        .byte(1, |flags| flags < 0x20)
        .byte(4, |code| code <= 0x10);
    let tds_packet = any()
        .byte(0, |kind| matches!(kind, 1..=4 | 7 | 14 | 16 | 18))
        .byte(1, |status| status < 0x20)
        .at(7, [0]);
    let mysql_packet = any().byte(2, |high| high == 0).byte(3, |sequence| sequence < 2);
    let memcached_text = any()
        .byte(0, |first| b"acdgimprstvSV".contains(&first))
        .byte(1, |second| second.is_ascii_alphabetic());
    let memcached_binary =
        any().byte(0, |magic| magic & 0xFE == 0x80).byte(1, |code| code <= 0x48).byte(5, |kind| kind < 8);
    vec![
        detector!("tds", [tds_packet], tds).upgrades_to("tls"),
        detector!(
            "memcached",
            [memcached_text, memcached_binary, Signature::datagram([]).at(2, [0, 0, 0]).at(6, [0, 0])],
            memcached
        ),
        detector!(
            "mongodb",
            [any().byte(3, |high| high < 3).byte(13, |code| code == 0 || code == 7).at(14, [0, 0])],
            mongodb
        ),
        detector!("mysql", [mysql_packet], mysql).upgrades_to("tls"),
        detector!("cassandra", [cql, Signature::stream([0xCA, 0x55, 0x2D, 0xFA])], cassandra),
        detector!("redis", streams(["*", "+", "-", "PING"]), redis),
    ]
}

pub(crate) fn is_sql(text: &[u8]) -> bool {
    let verbs =
        ["select ", "insert ", "update ", "delete ", "set ", "show ", "begin", "commit", "create ", "with "];
    starts_with_any(text.trim_ascii_start(), &verbs)
}

/// MS-TDS, 2.2.3.1.
fn tds(sample: &Sample<'_>) -> Judged {
    let [kind, status, _, _, _, _, number] = at(sample, 0).array()?;
    let len = at(sample, 2).len(2)?;
    require(len > 8 && (number <= 1 || sample.has_port(1433)))?;
    // A packet that is not its message's last has the size that the ends agreed on.
    if status & 1 == 1 || !(sample.has_port(1433) && matches!(len, 4096 | 8000 | 8192)) {
        require(status & 1 == 1)?;
        fills(sample, len)?;
    }
    let mut body = at(sample, 8);
    let fits = match kind {
        // The first option of a prelogin is the version, six bytes long.
        18 => matches!(body.array()?, [0, 0, _, 0, 6]),
        16 => body.len_le(4)? == len - 8,
        4 => matches!(body.u8()?, 0 | 0x79 | 0x81 | 0xAA..=0xAD | 0xE3 | 0xFD..),
        // Headers with their lengths, or else UTF-16 text.
        _ => matches!(body.array()?, [0x16, 0, 0, 0] | [b'\t'..=b'~', 0, b'\t'..=b'~', 0]),
    };
    only_if(fits || sample.has_port(1433), role(kind != 4))
}

fn memcached(sample: &Sample<'_>) -> Judged {
    let bytes = at(sample, if sample.is_datagram() { 8 } else { 0 }).0;
    if let [magic @ (0x80 | 0x81), ..] = *bytes {
        let header = Reader(bytes);
        let (key, extras, body) = (header.at(2).len(2)?, header.at(4).len(1)?, header.at(8).len(4)?);
        require(key <= 250 && extras <= 24 && key + extras <= body && body < 1 << 24)?;
        require(is_text(header.at(24 + extras).take(key)?) && (key > 0 || sample.has_port(11211)))?;
        ends_at(sample, sample.bytes().len() - bytes.len() + 24 + body, |next| next[0] == magic)?;
        return Ok(role(magic == 0x80));
    }
    let text = line(bytes)?;
    let mut words = text.split(|&byte| byte == b' ');
    let (verb, has_key) = (words.next().unwrap_or_default(), words.next().is_some());
    let numbers = words.take_while(|word| decimal(word).is_some()).count();
    match verb {
        b"set" | b"add" | b"replace" | b"append" | b"prepend" | b"cas" => only_if(numbers >= 3, FromClient),
        b"VALUE" => only_if(numbers >= 2, FromServer),
        b"STAT" => only_if(text.starts_with(b"STAT pid ") || sample.peer().starts_with(b"stats"), FromServer),
        b"VERSION" => only_if(sample.peer().starts_with(b"version"), FromServer),
        b"get" | b"gets" | b"delete" | b"incr" | b"decr" | b"touch" | b"mg" | b"ms" | b"md" if !has_key => {
            Err(No)
        }
        b"get" | b"gets" | b"delete" | b"incr" | b"decr" | b"touch" | b"mg" | b"ms" | b"md" | b"stats"
        | b"version" => {
            // These are plain words, so without the port they wait for the answer.
            Ok(if sample.has_port(11211) || sample.is_datagram() { FromClient } else { NeedMore })
        }
        _ => Err(No),
    }
}

fn mongodb(sample: &Sample<'_>) -> Judged {
    let (len, is_request) = (at(sample, 0).len_le(4)?, at(sample, 8).u32()? == 0);
    let mut body = at(sample, 12);
    let holds_document =
        |offset: usize| at(sample, offset).len_le(4).map(|inner| inner >= 5 && offset + inner <= len);
    let fits = match (body.len_le(4)?, body.len_le(4)?) {
        (2013, flags) => flags & !0x1_0003 == 0 && body.u8()? <= 1 && holds_document(21)?,
        (2012, inner) => matches!(inner, 1 | 2004 | 2013) && body.at(4).u8()? <= 3,
        (2001 | 2002 | 2004..=2006, ..256) => {
            is_request && body.until(0).map(|name| is_text(name) && name.contains(&b'.'))?
        }
        (1, ..16) => !is_request && (1..1 << 16).contains(&at(sample, 32).len_le(4)?) && holds_document(36)?,
        _ => false,
    };
    only_if(fits, role(is_request))
}

fn mysql(sample: &Sample<'_>) -> Judged {
    let mut packet = at(sample, 0);
    let (len, sequence) = (packet.len_le(3)?, packet.u8()?);
    require(len >= 5)?;
    if sequence == 1 {
        // A login has the 4.1 capability, and a run of reserved zeros.
        require((32..2048).contains(&len) && packet.at(1).u8()? & 2 != 0)?;
        return only_if(packet.at(9).take(19)? == [0; 19] && packet.at(8).u8()? != 0, FromClient);
    }
    match packet.array()? {
        [10, b'1'..=b'9', b'.' | b'0'..=b'9', b'.' | b'0'..=b'9'] if len < 256 => {
            only_if(is_text(packet.until(0)?) && packet.at(12).u8()? == 0, FromServer)
        }
        [0xFF, _, 4, _] if sample.is_opening() => {
            fills(sample, len + 4).and(only_if(is_text(packet.0), FromServer))
        }
        // A query or a statement to prepare, perhaps after an empty list of attributes.
        [0x03 | 0x16, first, second, _] => {
            fills(sample, len + 4)?;
            only_if(is_sql(at(sample, if [first, second] == [0, 1] { 7 } else { 5 }).0), FromClient)
        }
        _ => Err(No),
    }
}

/// The CQL protocol from version 3, and the greeting between nodes.
fn cassandra(sample: &Sample<'_>) -> Judged {
    let [version, _, _, _, code] = at(sample, 0).array()?;
    if version == 0xCA {
        return Ok(FromClient);
    }
    let (len, is_request) = (at(sample, 5).len(4)?, version < 0x80);
    require(is_request == matches!(code, 1 | 5 | 7 | 9..=11 | 13 | 15))?;
    ends_at(sample, len.saturating_add(9), |next| next[0] == version)?;
    let body = at(sample, 9).0;
    let fits = match code {
        5 => len == 0 && sample.is_opening(),
        1 | 6 => contains(body, "CQL_VERSION"),
        7 | 9 => is_sql(Reader(body).at(4).0),
        _ => false,
    };
    only_if(fits || sample.has_port(9042), role(is_request))
}

/// A command is an array of bulk strings. Replies alone look like those of POP3.
fn redis(sample: &Sample<'_>) -> Judged {
    let first = line(sample.bytes())?;
    match first {
        [b'*', count @ ..] if decimal(count).is_some() => {
            let rest = at(sample, first.len() + 2).0;
            let len = line(rest)?.strip_prefix(b"$").filter(|len| decimal(len).is_some()).ok_or(No)?;
            let word = line(Reader(rest).at(len.len() + 3).0)?;
            require(decimal(len) == Some(word.len() as u64))?;
            Ok(if sample.is_opening() && sample.ports()[0] != 6379 { FromClient } else { Yes })
        }
        b"PING" if sample.has_port(6379) => Ok(FromClient),
        b"+PONG" => Ok(FromServer),
        b"+OK" | b"+QUEUED" => only_if(sample.has_port(6379), FromServer),
        _ => only_if(
            starts_with_any(first, &["-NOAUTH ", "-WRONGTYPE ", "-WRONGPASS ", "-DENIED Redis"]),
            FromServer,
        ),
    }
}
