//! Recognising DCE/RPC.

use flowmill_core::Probe::{FromClient, FromServer, No, Yes};
use flowmill_core::{Sample, Signature};

use crate::common::wire::Reader;
use crate::detect::{Judged, at, either, only_if, require};

pub(super) fn signatures() -> Vec<Signature> {
    either([], |signature| {
        signature.byte(0, |version| version == 4 || version == 5).byte(1, |kind| kind <= 10)
    })
    .into()
}

/// DCE 1.1: RPC, 12.5 and 12.6.
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let [version, minor, kind, _, representation, float, reserved] = at(sample, 0).array()?;
    require(representation & 0xEE == 0 && float <= 3 && reserved == 0)?;
    let len = |mut field: Reader<'_>| if representation & 0x10 == 0 { field.len(2) } else { field.len_le(2) };
    if sample.is_datagram() {
        let (end, is_authenticated) = (80 + len(at(sample, 74))?, at(sample, 78).u8()? != 0);
        return only_if(
            version == 4 && (end == sample.bytes().len() || is_authenticated && end < sample.bytes().len()),
            Yes,
        );
    }
    let (fragment, credentials) = (len(at(sample, 8))?, len(at(sample, 10))?);
    require(version == 5 && minor <= 1 && sample.bytes()[7] == 0 && fragment >= 16 + credentials)?;
    match kind {
        0 | 11 | 14 | 16 => Ok(FromClient),
        2 | 3 | 12 | 13 | 15 => Ok(FromServer),
        _ => Err(No),
    }
}
