//! Keeping a sender going whose latest segment is withheld.
//!
//! After a timeout a sender sends nothing new until that segment is acknowledged, while the segment waits for what
//! comes next. So we acknowledge its retransmission in the receiver's name. The sender then forgets the bytes, and if
//! they are lost behind the engine, it is we who must send them again.

use flowmill_core::internal::Moment;
use flowmill_flow::Slot;
use flowmill_packet::tcp_flags::ACK;
use flowmill_packet::{End, Replier};

use crate::ingress::{DecodedPacket, Frames};
use crate::pipeline::Worker;

/// The most segments of one flow that we answer for.
const MOST_VOUCHED: usize = 8;

fn end_of(packet: &DecodedPacket) -> u32 {
    packet.headers.seq.wrapping_add(packet.payload_len() as u32)
}

fn is_after(seq: u32, other: u32) -> bool {
    seq.wrapping_sub(other) as i32 > 0
}

impl Worker {
    /// Acknowledges the duplicate of a withheld segment, if nothing is missing before it.
    pub(super) fn vouch(
        &mut self,
        packet: &DecodedPacket,
        at: (Slot, Moment),
        frames: &mut (impl Frames + ?Sized),
    ) {
        let headers = &packet.headers;
        let Some(held) = self.holds.flows.get_mut(&at.0) else { return };
        let Some(mut frame) = frames.in_transit(packet) else { return };
        let own = held.vouched.iter().filter(|(earlier, _)| earlier.headers.sender == headers.sender);
        let mut reached =
            own.map(|(earlier, _)| end_of(earlier)).chain(self.table[at.0].tcp.acknowledged(headers.sender));
        let is_next = reached.any(|seq| !is_after(headers.seq, seq));
        let is_stalled = held.pending.is_empty() && held.withheld[headers.sender as usize].is_some();
        let is_known = held.vouched.iter().any(|(earlier, _)| end_of(earlier) == end_of(packet));
        if !is_stalled || !is_next || packet.packets > 1 || !is_known && held.vouched.len() == MOST_VOUCHED {
            return;
        }
        let replier = Replier::new(packet.link, frame.bytes, headers);
        let Some(acknowledgement) = replier.segment(End::Source, (headers.ack, end_of(packet)), ACK, &[])
        else {
            return;
        };
        if !is_known {
            held.vouched.push((*packet, frame.bytes.to_vec()));
        }
        self.send_own(packet, at, &mut frame, End::Source, acknowledgement);
    }

    /// Forgets what the receiver has acknowledged. A retransmission shows that the rest may be lost, so it is sent again.
    pub(super) fn redeliver(
        &mut self,
        packet: &DecodedPacket,
        at: (Slot, Moment),
        frames: &mut (impl Frames + ?Sized),
    ) {
        let Some(held) = self.holds.flows.get_mut(&at.0).filter(|held| !held.vouched.is_empty()) else {
            return;
        };
        let tcp = &self.table[at.0].tcp;
        held.vouched.retain(|(vouched, _)| {
            tcp.acknowledged(vouched.headers.sender).is_none_or(|acked| is_after(end_of(vouched), acked))
        });
        let sender = packet.headers.sender;
        let withheld = held.withheld[sender as usize].and_then(|withheld| withheld.seq);
        let parked =
            held.parked.iter().map(|parked| &parked.packet.headers).filter(|parked| parked.sender == sender);
        let barriers: Vec<u32> = parked.map(|parked| parked.seq).chain(withheld).collect();
        let is_lost = |(vouched, _): &&(DecodedPacket, Vec<u8>)| {
            let has_left = !barriers.iter().any(|&barrier| is_after(end_of(vouched), barrier));
            packet.is_retransmission && vouched.headers.sender == sender && has_left
        };
        let lost: Vec<Vec<u8>> = held.vouched.iter().filter(is_lost).map(|(_, copy)| copy.clone()).collect();
        if let Some(mut frame) = frames.in_transit(packet) {
            for copy in lost {
                self.send_own(packet, at, &mut frame, End::Destination, copy);
            }
        }
    }
}
