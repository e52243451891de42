//! Recognising NFS and the other programs of ONC RPC that go with it.

use flowmill_core::Probe::{FromClient, FromServer, No};
use flowmill_core::{Sample, Signature};

use crate::detect::{Judged, at, only_if};

pub(super) fn signatures() -> Vec<Signature> {
    let rpc = |signature: Signature, at: usize| {
        signature.at(at, [0, 0, 0]).byte(at + 3, |kind| kind <= 1).at(at + 4, [0, 0, 0])
    };
    vec![rpc(Signature::datagram([]), 4), rpc(Signature::stream([]), 8).byte(0, |last| last & 0x7F == 0)]
}

/// ONC RPC (RFC 5531, 9) for NFS and the programs that go with it.
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let mut message = at(sample, if sample.is_datagram() { 4 } else { 8 });
    match [message.u32()?, message.u32()?, message.u32()?, message.u32()?] {
        // Port mapper, NFS, mount, lock manager, status monitor and access lists.
        [0, 2, 100_000 | 100_003 | 100_005 | 100_021 | 100_024 | 100_227, 1..=4] => Ok(FromClient),
        // A reply does not name its program.
        [1, 0, ..=6, ..=400] => only_if(matches!(sample.ports()[0], 111 | 2049 | 20_048), FromServer),
        _ => Err(No),
    }
}
