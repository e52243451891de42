//! Keeping a packet until the matches in its payload are known.
//!
//! The matcher has the payload already, so mostly only the headers are copied.

use std::collections::VecDeque;
use std::sync::Arc;

use flowmill_core::{Direction, Packet};
use flowmill_packet::{Headers, LinkType};

/// The most bytes of headers and padding that are kept in place. TCP with timestamps over IPv6 and a VLAN has 90.
const AROUND: usize = 94;

enum KeptFrame {
    /// The bytes before the matcher's input, and then those after it.
    Around {
        bytes: [u8; AROUND],
        before: u8,
        len: u8,
    },
    Whole(Arc<Vec<u8>>),
}

pub(super) struct KeptPacket {
    frame: KeptFrame,
    headers: Headers,
    direction: Direction,
    link: LinkType,
    wire_len: u32,
    fragments: u32,
    is_retransmission: bool,
}

#[derive(Default)]
pub(super) struct PacketKeeper {
    /// The frames that were copied whole, oldest first. One that no packet refers to any more is used again.
    copies: VecDeque<Arc<Vec<u8>>>,
}

impl PacketKeeper {
    /// A packet that fills a hole gives many inputs, and they share one copy.
    fn copy_of(&mut self, frame: &[u8]) -> Arc<Vec<u8>> {
        if let Some(latest) = self.copies.back().filter(|latest| latest[..] == *frame) {
            return latest.clone();
        }
        let mut copy = self.copies.pop_front_if(|oldest| Arc::strong_count(oldest) == 1).unwrap_or_default();
        frame.clone_into(Arc::make_mut(&mut copy));
        self.copies.push_back(copy.clone());
        copy
    }

    /// Keeps the `packet` that has given the matcher this `input`.
    #[inline]
    pub(super) fn keep(&mut self, packet: &Packet<'_>, input: &[u8]) -> KeptPacket {
        let &Packet { frame, headers, direction, link, wire_len, fragments, is_retransmission } = packet;
        let frame = if std::ptr::eq(packet.payload(), input) && frame.len() - input.len() <= AROUND {
            let before = &frame[..headers.payload as usize];
            let after = &frame[headers.end as usize..];
            let mut bytes = [0; AROUND];
            bytes[..before.len()].copy_from_slice(before);
            bytes[before.len()..][..after.len()].copy_from_slice(after);
            KeptFrame::Around { bytes, before: before.len() as u8, len: (before.len() + after.len()) as u8 }
        } else {
            KeptFrame::Whole(self.copy_of(frame))
        };
        KeptPacket { frame, headers: *headers, direction, link, wire_len, fragments, is_retransmission }
    }
}

impl KeptPacket {
    /// The packet that gave this `input`. Its frame may be put together in `scratch`.
    pub(super) fn restore<'a>(&'a self, input: &[u8], scratch: &'a mut Vec<u8>) -> Packet<'a> {
        let frame: &[u8] = match &self.frame {
            KeptFrame::Around { bytes, before, len } => {
                let (before, after) = bytes[..usize::from(*len)].split_at(usize::from(*before));
                scratch.clear();
                for part in [before, input, after] {
                    scratch.extend_from_slice(part);
                }
                scratch
            }
            KeptFrame::Whole(frame) => frame,
        };
        let &Self { direction, link, wire_len, fragments, is_retransmission, .. } = self;
        Packet { frame, headers: &self.headers, direction, link, wire_len, fragments, is_retransmission }
    }
}
