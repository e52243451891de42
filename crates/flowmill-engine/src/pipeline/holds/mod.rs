//! Parking the packets of flows that are held, and letting them go.
//!
//! A packet is parked after it has been inspected, and all the rest of its way is done when it leaves: the changes of
//! modules, its translation, or the replies to its drop. The pipeline keeps a copy for that, and the source its frame.
//! Packets leave only between batches, so none overtakes an earlier one.

mod queue;
mod vouching;

use std::num::NonZeroU64;

use flowmill_capture::Frame;
use flowmill_core::Verdict;
use flowmill_core::internal::{Decision, DropCause, FlowFlags, Moment, OrderKey, Step};
use flowmill_flow::Slot;
use flowmill_flow::tcp::Remedy;
use flowmill_packet::tcp_flags::{FIN, RST, SYN};
use flowmill_packet::{Timestamp, Transport};

use super::streams::apply_remedy;
use super::worker::Worker;
use crate::ingress::{DecodedPacket, Frames};
use crate::modules::DropScope;
pub(super) use queue::Holds;
use queue::{HeldFlow, ParkedPacket};

/// The most packets of one flow that wait for a hold.
const FLOW_PACKETS: usize = 64;

/// What is to be done with a packet of a held flow.
enum Treatment {
    Pass,
    /// Only so many bytes of its payload pass, since the rest are withheld.
    Cut(usize),
    Park,
    /// A copy of it is parked already.
    Duplicate,
}

fn treatment(held: &mut HeldFlow, packet: &DecodedPacket) -> Treatment {
    let headers = &packet.headers;
    let len = packet.payload_len();
    let is_tcp = headers.key.transport() == Transport::TCP;
    // A sender that waits for acknowledgements would never send what a module waits for.
    if is_tcp && len == 0 && headers.flags & (SYN | FIN | RST) == 0 {
        return Treatment::Pass;
    }
    for hold in &mut held.pending {
        hold.packet.get_or_insert(packet.number);
    }
    let withheld = held.withheld[headers.sender as usize].as_mut();
    let before_withheld =
        withheld.map(|withheld| withheld.seq.get_or_insert(headers.seq).wrapping_sub(headers.seq) as i32);
    let is_copy = |ParkedPacket { packet: parked, .. }: &ParkedPacket| {
        let closing = (parked.headers.flags ^ headers.flags) & (SYN | FIN | RST);
        (parked.headers.sender, parked.headers.seq, parked.payload_len(), closing)
            == (headers.sender, headers.seq, len, 0)
    };
    let has_earlier = held.parked.iter().any(|parked| parked.packet.headers.sender == headers.sender);
    match before_withheld {
        _ if is_tcp && held.parked.iter().any(is_copy) => Treatment::Duplicate,
        _ if !held.pending.is_empty() => Treatment::Park,
        // Earlier bytes were lost behind the engine, and their receiver still needs them.
        Some(before @ 1..) if len > before as usize => Treatment::Cut(before as usize),
        Some(1..) => Treatment::Pass,
        None if !has_earlier => Treatment::Pass,
        _ => Treatment::Park,
    }
}

impl Worker {
    /// Parks a packet if its flow is held, or drops it for want of room. Returns whether it has done either.
    #[inline(never)]
    pub(super) fn park(
        &mut self,
        packet: &mut DecodedPacket,
        at: (Slot, Moment),
        frames: &mut (impl Frames + ?Sized),
    ) -> bool {
        let (slot, moment) = at;
        if !self.holds.has(slot) || !self.chain.services.policy.rewrites() {
            return false;
        }
        self.holds.note_change(slot);
        let flags = self.table[slot].flow.flags;
        if flags.contains(FlowFlags::DROPPED) {
            self.release_parked(slot, moment);
        }
        if flags.intersects(FlowFlags::REFUSED) {
            return false;
        }
        self.redeliver(packet, at, frames);
        let Some(held) = self.holds.flows.get_mut(&slot) else { return false };
        let cause = DropCause::Module(held.module);
        let counter = match treatment(held, packet) {
            Treatment::Pass => return false,
            Treatment::Cut(len) => {
                let remedy =
                    Remedy { keep: Some(0..len), clear: packet.headers.flags & FIN, ..Remedy::default() };
                if apply_remedy(&remedy, packet, frames) {
                    return false;
                }
                "hold.duplicates"
            }
            Treatment::Duplicate => {
                self.vouch(packet, at, frames);
                "hold.duplicates"
            }
            Treatment::Park
                if held.waiting() >= FLOW_PACKETS || self.holds.room < packet.packets as usize =>
            {
                "hold.packet_limit"
            }
            Treatment::Park => {
                let Some(frame) = frames.in_transit(packet) else { return false };
                *frame.parked = NonZeroU64::new(packet.number);
                let copy = Frame {
                    mark: *frame.mark,
                    is_from_second: frame.is_from_second,
                    ..Frame::new(frame.bytes.to_vec(), packet.time)
                };
                held.parked.push_back(ParkedPacket {
                    packet: DecodedPacket { offset: 0, ..*packet },
                    frame: copy,
                    refusal: None,
                });
                self.holds.room -= packet.packets as usize;
                return true;
            }
        };
        self.chain.services.effects.counters.add(counter, 1);
        self.drop_packet(packet, cause, frames);
        true
    }

    /// Acts on the decisions that have come and on the timeouts, and lets go of the packets that are free.
    pub(super) fn settle_holds(&mut self, position: OrderKey, now: Timestamp) {
        while let Ok((id, decision)) = self.holds.decisions.try_recv() {
            self.resolve(id, decision);
        }
        while let Some(&(_, id)) = self.holds.deadlines.first().filter(|&&(deadline, _)| deadline <= now) {
            self.chain.services.effects.counters.add("hold.timeouts", 1);
            self.resolve(id, Decision::Default);
        }
        let mut changed = std::mem::take(&mut self.holds.changed);
        for slot in changed.drain(..) {
            self.release_parked(slot, self.moment_of_release(slot, position));
            if self.holds.flows.get(&slot).is_some_and(HeldFlow::is_idle) {
                self.holds.flows.remove(&slot);
            }
        }
        changed.append(&mut self.holds.changed);
        self.holds.changed = changed;
    }

    fn moment_of_release(&self, slot: Slot, position: OrderKey) -> Moment {
        let flow = &self.table[slot].flow;
        Moment { time: flow.last_seen, key: position.flow(flow.serial).step(Step::Release), has_packet: true }
    }

    fn resolve(&mut self, id: u64, decision: Decision) {
        let Some(slot) = self.holds.slots.remove(&id) else { return };
        self.holds.note_change(slot);
        let Some(held) = self.holds.flows.get_mut(&slot) else { return };
        let Some(hold) = held.pending.extract_if(.., |hold| hold.id == id).next() else { return };
        self.holds.deadlines.remove(&(hold.deadline, id));
        let flow = &mut self.table[slot].flow;
        let (verdict, answer) = match decision {
            Decision::Default => (hold.default, None),
            Decision::Verdict(verdict) => (verdict, None),
            Decision::Reply(bytes) => (Verdict::DropPacket, Some(bytes)),
        };
        if verdict == Verdict::DropPacket && !flow.is_tcp() {
            if let Some(parked) =
                held.parked.iter_mut().find(|parked| Some(parked.packet.number) == hold.packet)
            {
                parked.refusal.get_or_insert((hold.module, answer));
            }
            return;
        }
        let sender = hold.sender.unwrap_or(flow.client);
        if verdict == Verdict::Reject {
            flow.flags.insert(FlowFlags::rejected(sender));
        }
        let verdict = if verdict == Verdict::Reject { Verdict::DropFlow } else { verdict };
        let was_dropped = flow.is_dropped();
        self.chain.services.apply(verdict, hold.module, flow, false);
        if let Some(bytes) = answer.filter(|_| !was_dropped && self.chain.services.policy.rewrites()) {
            self.prepare_answer(slot, sender, bytes);
        }
    }

    /// Takes the packets of a flow that nothing keeps any longer on their way. Those of a dropped flow are all dropped.
    fn release_parked(&mut self, slot: Slot, moment: Moment) {
        while let Some(held) = self.holds.flows.get_mut(&slot) {
            let flags = self.table[slot].flow.flags;
            if flags.intersects(FlowFlags::UNINSPECTED) {
                held.withheld = [None; 2];
            }
            let next =
                if flags.contains(FlowFlags::DROPPED) { held.parked.pop_front() } else { held.pop_free() };
            let Some(ParkedPacket { packet, frame, refusal }) = next else { return };
            if let Some((module, answer)) = refusal {
                self.chain.services.refuse(
                    &mut self.table[slot].flow,
                    DropScope::Packet,
                    DropCause::Module(module),
                );
                if let Some(bytes) = answer {
                    self.prepare_answer(slot, packet.headers.sender, bytes);
                }
            }
            let mut frames = [frame];
            self.send_on(&packet, (slot, Moment { time: packet.time, ..moment }), &mut frames[..]);
            self.chain.services.output.cut(moment.key);
            self.holds.room += packet.packets as usize;
            self.holds.unparked.extend(frames.map(|frame| (packet.number, frame)));
        }
    }

    /// Ends a flow's holds with their defaults, unless decisions have come. What is still withheld is dropped.
    #[inline(never)]
    pub(super) fn end_holds_of(&mut self, slot: Slot, position: OrderKey) {
        while let Ok((id, decision)) = self.holds.decisions.try_recv() {
            self.resolve(id, decision);
        }
        while let Some(hold) = self.holds.flows.get(&slot).and_then(|held| held.pending.first()) {
            self.resolve(hold.id, Decision::Default);
        }
        let moment = self.moment_of_release(slot, position);
        self.release_parked(slot, moment);
        if let Some(held) = self.holds.flows.get(&slot).filter(|held| !held.parked.is_empty()) {
            self.chain.services.refuse(
                &mut self.table[slot].flow,
                DropScope::Flow,
                DropCause::Module(held.module),
            );
            self.release_parked(slot, moment);
        }
        self.holds.flows.remove(&slot);
    }

    /// Does that for all flows, just before the packet `number`, since their source is about to close.
    pub(crate) fn end_holds(&mut self, number: u64) {
        for slot in Vec::from_iter(self.holds.flows.keys().copied()) {
            self.end_holds_of(slot, OrderKey::before(number));
        }
    }

    /// The number of each parked packet that has had its verdict since the last call, with its frame as it now is.
    pub(crate) fn take_unparked(&mut self) -> impl Iterator<Item = (u64, Frame<'static>)> {
        self.holds.unparked.drain(..)
    }
}
