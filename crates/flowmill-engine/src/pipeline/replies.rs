//! Telling the ends of a flow that it is dropped.
//!
//! A reset counts only with exactly the sequence number that its receiver expects (RFC 5961, 3.2). If ours is
//! a little off, the receiver answers with an acknowledgement. That is dropped too, and draws an exact reset.

use flowmill_capture::Reply;
use flowmill_core::internal::{FlowFlags, Moment};
use flowmill_flow::Slot;
use flowmill_packet::tcp_flags::{ACK, FIN, RST, SYN};
use flowmill_packet::{Decoded, Decoder, End, Replier};

use super::tracked::TrackedFlow;
use super::worker::Worker;
use crate::ingress::{DecodedPacket, Transit};
use crate::modules::{EditHook, FlowCursor};

impl Worker {
    /// Returns whether another reset, or else another ICMP error, may be sent in this second.
    fn take_allowance(&mut self, is_reset: bool) -> bool {
        let left = if is_reset { &mut self.allowance.resets } else { &mut self.allowance.errors };
        let has_any = *left > 0;
        *left = left.saturating_sub(1);
        has_any
    }

    /// Adds the replies that a dropped packet calls for.
    pub(super) fn answer(
        &mut self,
        packet: &DecodedPacket,
        (slot, moment): (Slot, Moment),
        frame: &mut Transit<'_>,
    ) {
        let TrackedFlow { flow, tcp, .. } = &mut self.table[slot];
        let segment = packet.segment(frame.bytes);
        let sender = FlowFlags::rejected(segment.sender);
        let receiver = FlowFlags::rejected(segment.sender.other());
        let is_tcp = flow.is_tcp();
        let is_first = !flow.flags.contains(FlowFlags::CUT_OFF);
        let is_syn = is_tcp && segment.flags & (SYN | ACK) == SYN;
        if flow.flags.contains(FlowFlags::REJECT_SENDER) {
            flow.flags.remove(FlowFlags::REJECT_SENDER);
            flow.flags.insert(sender);
        }
        if flow.flags.contains(FlowFlags::DROPPED) {
            // A flow that is dropped at a first packet without data has given its receiver nothing to go on with.
            let is_unheard_of = flow.packets[0] + flow.packets[1] == 1 && segment.payload.is_empty();
            flow.flags.insert(FlowFlags::CUT_OFF);
            if is_tcp && is_first && !is_unheard_of {
                flow.flags.insert(receiver);
            }
        }
        let tells_sender = flow.flags.contains(sender);
        let tells_receiver = flow.flags.contains(receiver) && !is_syn;
        let replier = Replier::new(packet.link, frame.bytes, &packet.headers);
        // A reset is never answered with another, but the receiver of the first must still hear of it.
        let is_reset = is_tcp && segment.flags & RST != 0;
        if !(tells_sender || tells_receiver) || !replier.is_answerable() {
            return;
        }

        let acknowledges = segment.flags & ACK;
        let expected = tcp.expected_instead_of(&segment);
        let len = segment.payload.len() as u32 + segment.missing + (segment.flags & (SYN | FIN)).count_ones();
        let make = |to: End| match (is_tcp, to, acknowledges) {
            (false, ..) => replier.unreachable(to),
            (true, End::Destination, _) => replier.segment(to, expected, segment.ack, RST | acknowledges),
            // RFC 9293, 3.10.7.1.
            (true, End::Source, 0) => replier.segment(to, 0, segment.seq.wrapping_add(len), RST | ACK),
            (true, End::Source, _) => replier.segment(to, segment.ack, 0, RST),
        };
        let onward = (End::Destination, tells_receiver);
        let back = (End::Source, tells_sender && !is_reset);
        for (to, _) in [onward, back].into_iter().filter(|&(_, is_told)| is_told) {
            let is_onward = to == End::Destination;
            let is_exempt = is_onward && is_tcp && is_first && self.table[slot].flow.is_dropped();
            let outcome = if !is_exempt && !self.take_allowance(is_tcp) {
                "reject.rate_limit"
            } else if let Some(mut reply) = make(to)
                && (!is_onward
                    || self.forward_own(
                        packet,
                        (slot, moment),
                        &mut reply,
                        (frame.mark, frame.is_from_second),
                    ))
            {
                frame.replies.push(Reply::new(reply, is_onward));
                if is_tcp { "reject.resets" } else { "reject.unreachables" }
            } else {
                "reject.unanswerable"
            };
            self.chain.services.effects.counters.add(outcome, 1);
        }
    }

    /// Lets modules change a reply that takes the place of `packet`, as they do the flow's other packets, since
    /// its receiver may know the flow by other addresses. Returns whether they let it pass.
    fn forward_own(
        &mut self,
        packet: &DecodedPacket,
        (slot, moment): (Slot, Moment),
        bytes: &mut [u8],
        (mark, is_from_second): (&mut Option<u32>, bool),
    ) -> bool {
        // An ICMP error is no packet of the flow.
        if self.chain.departures.is_empty() || !self.table[slot].flow.is_tcp() {
            return true;
        }
        let Decoded::Packet(headers) = Decoder::default().decode(packet.link, bytes) else { return false };
        let len = bytes.len() as u32;
        let packet = DecodedPacket { headers, len, wire_len: len, packets: 1, ..*packet };
        let mut flow = self.table[slot].flow.clone();
        flow.flags.remove(FlowFlags::REFUSED);
        let replies = &mut Vec::new();
        let frame =
            Transit { bytes, mark, is_changed: &mut false, is_dropped: &mut false, replies, is_from_second };
        self.chain.edit(EditHook::Departure, &packet, frame, &mut FlowCursor::new(&mut flow, slot, moment));
        !flow.flags.intersects(FlowFlags::REFUSED)
    }
}
