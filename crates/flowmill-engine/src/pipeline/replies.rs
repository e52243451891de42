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

/// How many more replies may be sent in this second. A flood of one kind leaves the others their shares.
pub(super) struct ReplyAllowance {
    per_second: usize,
    resets: usize,
    errors: usize,
    answers: usize,
}

fn take_one(left: &mut usize) -> bool {
    std::mem::replace(left, left.saturating_sub(1)) > 0
}

impl ReplyAllowance {
    pub(super) fn new(per_second: usize) -> Self {
        Self { per_second, resets: per_second, errors: per_second, answers: per_second }
    }

    pub(super) fn renew(&mut self) {
        *self = Self::new(self.per_second);
    }

    /// Returns whether another reset, or else another ICMP error, may be sent.
    fn take_rejection(&mut self, is_reset: bool) -> bool {
        take_one(if is_reset { &mut self.resets } else { &mut self.errors })
    }

    /// Returns whether another answer of a module may be sent.
    pub(super) fn take_answer(&mut self) -> bool {
        take_one(&mut self.answers)
    }
}

impl Worker {
    /// Adds the replies that a dropped packet calls for.
    pub(super) fn answer(
        &mut self,
        packet: &DecodedPacket,
        (slot, moment): (Slot, Moment),
        frame: &mut Transit<'_>,
    ) {
        let answered = self.send_answer(packet, (slot, moment), frame);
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
        // The end that gets an answer is never reset, and the other one only until it falls silent.
        if let Some(side) = answered.filter(|_| is_tcp) {
            flow.flags.remove(FlowFlags::rejected(side));
            flow.flags.insert(FlowFlags::rejected(side.other()));
            if !is_first && segment.sender == side {
                return;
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
            (true, End::Destination, _) => {
                replier.segment(to, (expected, segment.ack), RST | acknowledges, &[])
            }
            // RFC 9293, 3.10.7.1.
            (true, End::Source, 0) => replier.segment(to, (0, segment.seq.wrapping_add(len)), RST | ACK, &[]),
            (true, End::Source, _) => replier.segment(to, (segment.ack, 0), RST, &[]),
        };
        let onward = (End::Destination, tells_receiver);
        let back = (End::Source, tells_sender && !is_reset);
        let replies = [onward, back].map(|(to, is_told)| is_told.then(|| (to, make(to))));
        for (to, reply) in replies.into_iter().flatten() {
            let is_exempt =
                to == End::Destination && is_tcp && is_first && self.table[slot].flow.is_dropped();
            let outcome = if !is_exempt && !self.allowance.take_rejection(is_tcp) {
                "reject.rate_limit"
            } else if reply.is_some_and(|reply| self.send_own(packet, (slot, moment), frame, to, reply)) {
                if is_tcp { "reject.resets" } else { "reject.unreachables" }
            } else {
                "reject.unanswerable"
            };
            self.chain.services.effects.counters.add(outcome, 1);
        }
    }

    /// Sends a frame of the engine's own to the end `to` of `packet`. Returns whether the modules have let it pass.
    pub(super) fn send_own(
        &mut self,
        packet: &DecodedPacket,
        at: (Slot, Moment),
        frame: &mut Transit<'_>,
        to: End,
        mut own: Vec<u8>,
    ) -> bool {
        let is_onward = to == End::Destination;
        if is_onward && !self.forward_own(packet, at, &mut own, (frame.mark, frame.is_from_second)) {
            return false;
        }
        let sender = packet.headers.sender;
        self.translate_own(at.0, if is_onward { sender.other() } else { sender }, packet.link, &mut own);
        frame.replies.push(Reply::new(own, is_onward));
        true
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
        let frame = Transit {
            bytes,
            mark,
            is_changed: &mut false,
            is_dropped: &mut false,
            parked: &mut None,
            replies,
            is_from_second,
        };
        self.chain.edit(EditHook::Departure, &packet, frame, &mut FlowCursor::new(&mut flow, slot, moment));
        !flow.flags.intersects(FlowFlags::REFUSED)
    }
}
