//! Telling the ends of a flow that it is dropped.
//!
//! A reset counts only with exactly the sequence number that its receiver expects (RFC 5961, 3.2). If ours is
//! a little off, the receiver answers with an acknowledgement. That is dropped too, and draws an exact reset.

use flowmill_capture::Reply;
use flowmill_flow::Slot;
use flowmill_packet::tcp_flags::{ACK, FIN, RST, SYN};
use flowmill_packet::{Decoded, Decoder, End, Replier};

use super::{Outlet, Tracked, Worker};
use crate::api::flow::mark;
use crate::stages::frames::Transit;
use crate::stages::front::Job;
use crate::stages::link::Moment;

/// How many more replies may be sent in this second. A flood of one kind leaves the other its share.
pub(super) struct Allowance {
    per_second: usize,
    resets: usize,
    errors: usize,
}

impl Allowance {
    pub(super) fn new(per_second: usize) -> Self {
        Self { per_second, resets: per_second, errors: per_second }
    }

    pub(super) fn renew(&mut self) {
        *self = Self::new(self.per_second);
    }

    fn take(&mut self, is_reset: bool) -> bool {
        let left = if is_reset { &mut self.resets } else { &mut self.errors };
        let has_any = *left > 0;
        *left -= usize::from(has_any);
        has_any
    }
}

impl<O: Outlet> Worker<O> {
    /// Adds the replies that a dropped packet calls for.
    pub(super) fn answer(&mut self, job: &Job, slot: Slot, frame: &mut Transit<'_>) {
        let Tracked { flow, tcp, .. } = &mut self.table[slot];
        let segment = job.segment(frame.bytes);
        let sender = mark::REJECTED << segment.sender as u8;
        let receiver = mark::REJECTED << segment.sender.other() as u8;
        let is_tcp = flow.is_tcp();
        let is_first = flow.marks & mark::CUT_OFF == 0;
        let is_syn = is_tcp && segment.flags & (SYN | ACK) == SYN;
        if flow.marks & mark::REJECT_SENDER != 0 {
            flow.marks = flow.marks & !mark::REJECT_SENDER | sender;
        }
        if flow.marks & mark::DROPPED != 0 {
            // A flow that is dropped at a first packet without data has given its receiver nothing to go on with.
            let is_unheard_of = flow.packets[0] + flow.packets[1] == 1 && segment.payload.is_empty();
            flow.marks |= mark::CUT_OFF | if is_tcp && is_first && !is_unheard_of { receiver } else { 0 };
        }
        let tells_sender = flow.marks & sender != 0;
        let tells_receiver = flow.marks & receiver != 0 && !is_syn;
        let replier = Replier::new(job.link, frame.bytes, &job.headers);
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
            let outcome = if !is_exempt && !self.allowance.take(is_tcp) {
                "reject.rate_limit"
            } else if let Some(mut reply) = make(to)
                && (!is_onward || self.forward_own(job, slot, &mut reply, (frame.mark, frame.is_from_second)))
            {
                frame.replies.push(Reply::new(reply, is_onward));
                if is_tcp { "reject.resets" } else { "reject.unreachables" }
            } else {
                "reject.unanswerable"
            };
            self.chain.shared.counters.add(outcome, 1);
        }
    }

    /// Lets modules change a reply that takes the place of `job`, as they do the flow's other packets, since
    /// its receiver may know the flow by other addresses. Returns whether they let it pass.
    fn forward_own(
        &mut self,
        job: &Job,
        slot: Slot,
        bytes: &mut [u8],
        (mark, is_from_second): (&mut Option<u32>, bool),
    ) -> bool {
        // An ICMP error is no packet of the flow.
        if self.chain.departures.is_empty() || !self.table[slot].flow.is_tcp() {
            return true;
        }
        let Decoded::Packet(headers) = Decoder::default().decode(job.link, bytes) else { return false };
        let len = bytes.len() as u32;
        let job = Job { headers, len, wire_len: len, packets: 1, ..*job };
        let mut flow = self.table[slot].flow.clone();
        flow.marks &= !mark::REFUSED;
        let (is_changed, is_dropped, replies) = (&mut false, &mut false, &mut Vec::new());
        let frame = Transit { bytes, mark, is_changed, is_dropped, replies, is_from_second };
        self.chain.lend(Moment::Departure, &job, frame, &mut flow, slot);
        flow.marks & mark::REFUSED == 0
    }
}
