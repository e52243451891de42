//! Recognising DNS.

use flowmill_core::{Probe, Sample, Signature};

use super::{FLAVOURS, UNICAST, read};
use crate::common::wire::Reader;
use crate::detect::{Judged, at, netbios_name, only_if, require, role, settle};

pub(super) fn signatures() -> Vec<Signature> {
    // The upper bytes of the number of questions, and of additional records.
    let header = |signature: Signature, start: usize| {
        signature.at(start + 4, [0]).byte(start + 5, |count| count <= 64).byte(start + 10, |high| high < 16)
    };
    vec![header(Signature::datagram([]), 0), header(Signature::stream([]), 2)]
}

/// Judges a sample for the protocol at this index of `FLAVOURS`.
pub(super) fn probe(sample: &Sample<'_>, own: usize) -> Probe {
    let flavour = FLAVOURS.iter().position(|&(_, port)| sample.has_port(port));
    if flavour.unwrap_or(UNICAST) != own || flavour.is_none() && netbios_name(at(sample, 12)).is_ok() {
        return Probe::No;
    }
    let mut message = at(sample, 0);
    let len = if sample.is_datagram() { message.0.len() } else { message.len(2).unwrap_or_default() };
    settle(judge(message.0, len, flavour.is_some()))
}

/// Judges a message of `len` bytes by its start. On the protocol's own port a sound question is enough.
/// Elsewhere a datagram must be sound throughout.
fn judge(message: &[u8], len: usize, is_at_home: bool) -> Judged {
    let mut reader = Reader(message).at(2);
    let (flags, questions) = (reader.u16()?, reader.len(2)?);
    let records = reader.len(2)? + reader.len(2)? + reader.len(2)?;
    require(matches!(flags >> 11 & 15, 0..=2 | 4..=6) && 12 + 5 * questions <= len)?;
    // A bare header can only be a refusal.
    require(questions + records > 0 || flags >= 0x8000 && flags & 15 != 0)?;
    let probe = role(flags < 0x8000);
    if questions == 1 || is_at_home && (1..=64).contains(&questions) {
        while let label @ 1.. = reader.len(1)? {
            // Servers follow a pointer even where it leads forward.
            if label >= 0xC0 && is_at_home {
                return only_if(read::is_sound(Reader(message).take(len)?), probe);
            }
            require(label < 64)?;
            reader.take(label)?;
        }
        // mDNS asks for a unicast answer with the top bit of the class.
        let is_known_class = matches!(reader.at(2).u16()? & 0x7FFF, 1 | 3 | 4 | 254 | 255);
        if is_at_home && (is_known_class || questions == 1)
            || is_known_class && message.len() < len && records < 256
        {
            return Ok(probe);
        }
        require(is_known_class)?;
    } else {
        require(is_at_home && questions == 0)?;
    }
    only_if(read::is_sound(Reader(message).take(len)?), probe)
}
