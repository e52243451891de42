//! File sharing and transfer.

use flowmill_core::Probe::{FromClient, FromServer, Likely, Yes};
use flowmill_core::{Detector, Sample, Signature};

use super::streams;
use super::{Judged, at, contains, detector, ends_at, only_if, require};

const BITTORRENT: &[u8] = b"\x13BitTorrent protocol";

pub(crate) fn detectors() -> Vec<Detector> {
    let (stream, datagram) = (|| Signature::stream([]), || Signature::datagram([]));
    let utp =
        datagram().byte(0, |first| first & 0x0F == 1 && first >> 4 <= 4).byte(1, |extension| extension <= 2);
    let tracker = [0, 0, 4, 0x17, 0x27, 0x10, 0x19, 0x80, 0, 0, 0, 0];
    let torrents = [&b"d1:"[..], b"d2:", b"BT-SEARCH * HTTP/1.", &tracker].map(Signature::datagram);
    let donkey = stream().byte(0, is_donkey).at(3, [0, 0]);
    let mut gnutellas = streams(["GNUTELLA CONNECT/0.", "GNUTELLA/0.", "GNUTELLA OK\n"]);
    gnutellas.extend([Signature::datagram("GND"), datagram().at(21, [0, 0])]);
    // The main network, whose blocks are long enough to be picked up inside, and the test networks.
    let mut networks = streams([0x0B11_0907, 0x1C16_3F28, 0xFABF_B5DA, 0x0A03_CF40].map(u32::to_be_bytes));
    networks.push(Signature::message([0xF9, 0xBE, 0xB4, 0xD9]));
    vec![
        detector!("gnutella", gnutellas, gnutella),
        detector!("edonkey", [donkey, datagram().byte(0, |first| first == 0xE3 || first == 0xE4)], edonkey),
        detector!("bittorrent", torrents.into_iter().chain([utp, Signature::stream(BITTORRENT)]), bittorrent)
            .rule_names(&["bittorrent-dht"]),
        detector!("rsync", streams(["@RSYNCD: "]), |_| Ok(Yes)),
        detector!("git", [stream().at(4, "git-"), Signature::stream("000eversion 2\n")], git),
        detector!("bitcoin", networks, bitcoin),
    ]
}

fn gnutella(sample: &Sample<'_>) -> Judged {
    if !sample.is_datagram() {
        return Ok(if sample.bytes().starts_with(b"GNUTELLA C") { FromClient } else { Yes });
    } else if let [b'G', b'N', b'D', flags, _, _, part, count, ..] = *sample.bytes() {
        return only_if(flags < 0x20 && part >= 1 && (part <= count || count == 0), Yes);
    }
    // A random id, the type, two hop counts and the length of what follows.
    let [kind, ttl, hops] = at(sample, 16).array()?;
    let len = at(sample, 19).len_le(4)?;
    require(matches!(kind, 0 | 1 | 0x31 | 0x40 | 0x44 | 0x80 | 0x81) && (1..=8).contains(&ttl) && hops <= 8)?;
    only_if(len > 0 && len + 23 == sample.bytes().len(), Yes)
}

/// The plain protocol, eMule's extensions, and those compressed.
fn is_donkey(first: u8) -> bool {
    matches!(first, 0xE3 | 0xC5 | 0xD4)
}

fn edonkey(sample: &Sample<'_>) -> Judged {
    if sample.is_datagram() {
        let len = sample.bytes().len();
        let fits = match at(sample, 0).array()? {
            [0xE3, 0x96] => len == 6,
            [0xE4, 0x21] => len == 35,
            [0xE4, 0x29] => len == 19 + 25 * at(sample, 18).len(1)?,
            [0xE4, 0x11 | 0x19] => len == 22 && matches!(at(sample, 20).array()?, [..16, 0]),
            _ => false,
        };
        return only_if(fits, Yes);
    }
    let len = at(sample, 1).len_le(4)?;
    require(len > 0)?;
    ends_at(sample, len + 5, |next| is_donkey(next[0]))?;
    only_if(matches!(at(sample, 5).u8()?, 0x01 | 0x02 | 0x32..=0x61 | 0x81..=0xA8), Yes)
}

/// The peer protocol, and over UDP the DHT, trackers, local discovery and uTP (BEP 3, 5, 15, 14 and 29).
fn bittorrent(sample: &Sample<'_>) -> Judged {
    let bytes = sample.bytes();
    match bytes[0] {
        0x13 | 0 | b'B' => Ok(Yes),
        b'd' => {
            only_if(bytes.ends_with(b"e") && (contains(bytes, "2:id20:") || contains(bytes, "1:y1:e")), Yes)
        }
        first => {
            let (id, delay, window) = (at(sample, 2).u16()?, at(sample, 8).u32()?, at(sample, 12).u32()?);
            let (mut rest, mut extension) = (at(sample, 16), bytes[1]);
            require(rest.u32()? != 0 && at(sample, 4).u32()? != 0 && window < 1 << 27)?;
            while extension != 0 {
                extension = rest.u8()?;
                rest.counted(1)?;
            }
            match first >> 4 {
                0 => only_if(rest.0.starts_with(BITTORRENT), Yes),
                4 => only_if(rest.is_empty() && delay == 0, FromClient),
                _ => only_if(rest.is_empty(), Likely(id.into())),
            }
        }
    }
}

fn git(sample: &Sample<'_>) -> Judged {
    let mut request = at(sample, 0);
    require(request.take(4)?.iter().all(u8::is_ascii_hexdigit))?;
    match request.until(b' ') {
        _ if sample.bytes()[4] == b'v' => Ok(FromServer),
        service => only_if(
            matches!(service?, b"git-upload-pack" | b"git-receive-pack" | b"git-upload-archive"),
            FromClient,
        ),
    }
}

fn bitcoin(sample: &Sample<'_>) -> Judged {
    let command = at(sample, 4).take(12)?;
    let (name, padding) =
        command.split_at(command.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count());
    only_if(name.len() >= 2 && padding.iter().all(|&byte| byte == 0), Yes)
}
