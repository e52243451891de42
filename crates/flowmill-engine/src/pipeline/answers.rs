//! Sending a module's bytes to one end of a flow, in the name of the other.
//!
//! In TCP this is a small sender that needs no timer. It leaves what its receiver has sent unacknowledged until the
//! whole answer has arrived. So after a loss the receiver retransmits, and that draws the lost part again.

use flowmill_core::internal::{FlowFlags, Moment};
use flowmill_flow::Slot;
use flowmill_flow::tcp::Segment;
use flowmill_packet::tcp_flags::{ACK, FIN, PSH, RST, SYN};
use flowmill_packet::{End, Replier, Side, Transport};
use foldhash::HashMap;

use super::tracked::TrackedFlow;
use super::worker::Worker;
use crate::ingress::{DecodedPacket, Transit};

const LONGEST: usize = 64 << 10;
/// The memory of the answers that a pipeline has not yet delivered.
const MOST_WAITING: usize = 16 << 20;
/// Every host takes 536 bytes (RFC 9293, 3.7.1), of which timestamps use twelve.
const SEGMENT: usize = 524;
/// The bytes that may be under way: an initial window of ten segments (RFC 6928).
const FLIGHT: usize = 10 * SEGMENT;
const MOST_RESENDS: u8 = 8;

struct Answer {
    to: Side,
    bytes: Vec<u8>,
    /// The sequence number of its first byte, if that is known before it is sent.
    start: Option<u32>,
    progress: Option<Progress>,
}

/// How far an answer has come. The FIN counts as one more byte.
#[derive(Clone, Copy)]
struct Progress {
    start: u32,
    /// What our segments acknowledge until all of them have arrived.
    ack: u32,
    total: usize,
    sent: usize,
    acked: usize,
    resends: u8,
    /// Whether a duplicate acknowledgement has been acted on since `acked` moved.
    has_resent: bool,
    /// Where the receiver's latest retransmission started.
    retransmitted: Option<u32>,
}

/// What a packet from an answer's receiver calls for.
enum Next {
    /// The bytes from `sent` on, as far as they may be under way.
    Data,
    /// Everything has arrived, so this is acknowledged.
    Acknowledge(u32),
    GiveUp,
}

impl Progress {
    fn take(&mut self, segment: &Segment<'_>) -> Option<Next> {
        if segment.flags & (RST | SYN) != 0 {
            return Some(Next::GiveUp);
        }
        let was_delivered = self.acked == self.total;
        let len = segment.payload.len() as u32 + u32::from(segment.flags & FIN);
        let acked = segment.ack.wrapping_sub(self.start) as usize;
        let is_news = segment.flags & ACK != 0 && (self.acked + 1..=self.total).contains(&acked);
        if is_news {
            self.acked = acked;
            self.sent = self.sent.max(acked);
            self.has_resent = false;
        }
        if self.acked == self.total {
            return (len > 0 || !was_delivered).then_some(Next::Acknowledge(segment.seq.wrapping_add(len)));
        }
        let is_retransmission = len > 0 && self.starts_retransmission(segment.seq);
        let is_duplicate_ack = len == 0 && !is_news && !std::mem::replace(&mut self.has_resent, true);
        if is_retransmission || is_duplicate_ack {
            self.sent = self.acked;
            self.resends += u8::from(is_retransmission);
        }
        Some(if self.resends > MOST_RESENDS { Next::GiveUp } else { Next::Data })
    }

    /// A run of retransmitted segments is one sign of loss, however long it is.
    fn starts_retransmission(&mut self, seq: u32) -> bool {
        let is_after = |other: u32| seq.wrapping_sub(other) as i32 > 0;
        !is_after(self.ack) && !self.retransmitted.replace(seq).is_some_and(is_after)
    }

    /// The segments that may be sent now.
    fn segments(&mut self, bytes: &[u8], replier: Replier<'_>, to: End) -> Option<Vec<Vec<u8>>> {
        let mut segments: Vec<Vec<u8>> = Vec::new();
        while self.sent < self.total.min(self.acked + FLIGHT) {
            let end = bytes.len().min(self.sent + SEGMENT);
            let is_last = end == bytes.len();
            let numbers = (self.start.wrapping_add(self.sent as u32), self.ack);
            segments.push(replier.segment(
                to,
                numbers,
                if is_last { ACK | PSH | FIN } else { ACK },
                &bytes[self.sent..end],
            )?);
            self.sent = end + usize::from(is_last);
        }
        Some(segments)
    }
}

#[derive(Default)]
pub(super) struct Answers {
    by_flow: HashMap<Slot, Answer>,
    waiting_bytes: usize,
}

impl Answers {
    fn insert(&mut self, slot: Slot, answer: Answer) {
        self.waiting_bytes += answer.bytes.len();
        self.by_flow.insert(slot, answer);
    }

    fn take(&mut self, slot: Slot) -> Option<Answer> {
        let answer = self.by_flow.remove(&slot)?;
        self.waiting_bytes -= answer.bytes.len();
        Some(answer)
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        self.take(slot);
    }
}

impl Worker {
    /// Has `bytes` sent to the side `to` when the flow's next packet is dropped. The first answer stands.
    pub(super) fn prepare_answer(&mut self, slot: Slot, to: Side, bytes: Vec<u8>) {
        if bytes.len() > LONGEST || self.answers.waiting_bytes + bytes.len() > MOST_WAITING {
            self.reject_instead(slot, to, "reply.size_limit");
        } else if !self.answers.by_flow.contains_key(&slot) {
            let start = self.holds.first_parked_seq(slot, to.other());
            self.answers.insert(slot, Answer { to, bytes, start, progress: None });
        }
    }

    fn reject_instead(&mut self, slot: Slot, to: Side, counter: &'static str) {
        self.chain.services.effects.counters.add(counter, 1);
        self.table[slot].flow.flags.insert(FlowFlags::rejected(to));
    }

    /// Sends what a dropped packet calls for of its flow's answer. Returns the side that is being answered, if any.
    pub(super) fn send_answer(
        &mut self,
        packet: &DecodedPacket,
        at: (Slot, Moment),
        frame: &mut Transit<'_>,
    ) -> Option<Side> {
        let slot = at.0;
        let mut answer = self.answers.take(slot)?;
        let side = answer.to;
        let is_tcp = self.table[slot].flow.is_tcp();
        let to = if packet.headers.sender == side { End::Source } else { End::Destination };
        let is_new = answer.progress.is_none();
        let frames = if is_new && !self.allowance.take_answer() {
            self.chain.services.effects.counters.add("reply.rate_limit", 1);
            Ok(Vec::new())
        } else {
            let made = make_frames(&mut answer, &self.table[slot], (packet, frame.bytes), to);
            self.chain.services.effects.counters.note("reply.sent", u64::from(is_new && made.is_ok()));
            made
        };
        match frames {
            Ok(frames) => frames.into_iter().for_each(|own| _ = self.send_own(packet, at, frame, to, own)),
            Err(Ended::Unanswerable) => {
                self.reject_instead(slot, side, "reply.unanswerable");
                return None;
            }
            Err(Ended::Over) => {
                self.table[slot].flow.flags.insert(FlowFlags::rejected(side));
                return None;
            }
        }
        if is_tcp {
            self.answers.insert(slot, answer);
        }
        Some(side)
    }
}

/// Why an answer goes no further. Its receiver is rejected from then on.
enum Ended {
    Unanswerable,
    Over,
}

fn make_frames(
    answer: &mut Answer,
    TrackedFlow { flow, tcp, .. }: &TrackedFlow,
    (packet, frame): (&DecodedPacket, &[u8]),
    to: End,
) -> Result<Vec<Vec<u8>>, Ended> {
    let replier = Replier::new(packet.link, frame, &packet.headers);
    let segment = packet.segment(frame);
    if flow.transport() == Transport::UDP {
        let datagram = replier.datagram(to, &answer.bytes).filter(|_| replier.is_answerable());
        return Ok(vec![datagram.ok_or(Ended::Unanswerable)?]);
    }
    let Some(progress) = &mut answer.progress else {
        let peer = answer.to.other();
        let is_open = flow.is_tcp()
            && segment.flags & (SYN | RST | ACK) == ACK
            && !(to == End::Source && tcp.has_ended(peer));
        if !is_open || !replier.is_answerable() {
            return Err(Ended::Unanswerable);
        }
        let (start, ack) = match to {
            End::Source => (
                answer.start.or(tcp.next_seq(peer)).unwrap_or(segment.ack),
                tcp.expected_instead_of(&segment),
            ),
            End::Destination => (answer.start.unwrap_or(tcp.expected_instead_of(&segment)), segment.ack),
        };
        let total = answer.bytes.len() + 1;
        let progress = Progress {
            start,
            ack,
            total,
            sent: 0,
            acked: 0,
            resends: 0,
            has_resent: false,
            retransmitted: None,
        };
        return answer
            .progress
            .insert(progress)
            .segments(&answer.bytes, replier, to)
            .ok_or(Ended::Unanswerable);
    };
    match if to == End::Source { progress.take(&segment) } else { None } {
        None => Ok(Vec::new()),
        Some(Next::Data) => progress.segments(&answer.bytes, replier, to).ok_or(Ended::Over),
        Some(Next::Acknowledge(ack)) => {
            answer.bytes = Vec::new();
            let seq = progress.start.wrapping_add(progress.total as u32);
            Ok(replier.segment(to, (seq, ack), ACK, &[]).into_iter().collect())
        }
        Some(Next::GiveUp) => Err(Ended::Over),
    }
}
