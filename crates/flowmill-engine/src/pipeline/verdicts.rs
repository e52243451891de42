//! Carrying out a packet's verdict: dumping it, letting modules change it, or dropping it.

use flowmill_core::internal::{DropCause, FlowFlags, Moment, OrderKey, Step};
use flowmill_flow::Slot;

use super::worker::Worker;
use crate::ingress::{DecodedPacket, Frames};
use crate::modules::{EditHook, FlowCursor};

impl Worker {
    /// If any packets wait for their matches, waits for those and releases the packets.
    #[inline]
    pub(super) fn release_undecided(&mut self, frames: &mut (impl Frames + ?Sized)) {
        if !self.undecided.is_empty() {
            self.await_matches();
            let mut undecided = std::mem::take(&mut self.undecided);
            undecided.drain(..).for_each(|(packet, slot)| self.release(&packet, slot, frames));
            self.undecided = undecided;
        }
    }

    /// Carries out a packet's verdict. For most there is nothing to do.
    #[inline(always)]
    pub(super) fn release(
        &mut self,
        packet: &DecodedPacket,
        slot: Slot,
        frames: &mut (impl Frames + ?Sized),
    ) {
        self.take_requests();
        let flags = self.table[slot].flow.flags;
        if flags.intersects(FlowFlags::REFUSED | FlowFlags::DUMPED)
            | !self.chain.departures.is_empty()
            | self.has_acted
        {
            self.carry_out(packet, slot, frames);
        }
    }

    #[inline(never)]
    fn carry_out(&mut self, packet: &DecodedPacket, slot: Slot, frames: &mut (impl Frames + ?Sized)) {
        let flow = &self.table[slot].flow;
        let key = OrderKey::packet(packet.number).flow(flow.serial).step(Step::Release);
        let moment = Moment { time: packet.time, key, has_packet: true };
        if flow.flags.contains(FlowFlags::DUMPED) && self.has_dump {
            self.chain.services.output.dump(packet.time, &packet.view(flow, frames.frame(packet)));
        }
        let mut packet = *packet;
        if self.holds.is_empty() || !self.park(&mut packet, (slot, moment), frames) {
            self.send_on(&packet, (slot, moment), frames);
        }
        self.chain.services.output.cut(key);
    }

    /// The last of a packet's way: modules may change it, and it is translated. Or it is dropped, with any replies.
    pub(super) fn send_on(
        &mut self,
        packet: &DecodedPacket,
        (slot, moment): (Slot, Moment),
        frames: &mut (impl Frames + ?Sized),
    ) {
        let is_refused = |this: &Self| this.table[slot].flow.flags.intersects(FlowFlags::REFUSED);
        if !self.chain.departures.is_empty()
            && let Some(frame) = frames.in_transit(packet)
        {
            let mut cursor = FlowCursor::new(&mut self.table[slot].flow, slot, moment);
            self.chain.edit(EditHook::Departure, packet, frame, &mut cursor);
            self.take_requests();
        }
        if !self.translations.is_empty()
            && !is_refused(self)
            && let Some(frame) = frames.in_transit(packet)
        {
            self.translate_departure(packet, slot, frame);
        }
        if is_refused(self) {
            if self.chain.services.policy.rewrites()
                && let Some(mut frame) = frames.in_transit(packet)
            {
                self.answer(packet, (slot, moment), &mut frame);
            }
            let flow = &mut self.table[slot].flow;
            flow.flags.remove(FlowFlags::DROP_PACKET | FlowFlags::WOULD_DROP_PACKET);
            if !flow.is_dropped() {
                flow.flags.remove(FlowFlags::REJECTED_LOW | FlowFlags::REJECTED_HIGH);
            }
            let cause = flow.drop_cause;
            debug_assert!(cause.is_some(), "whatever refuses a packet leaves its cause");
            if let Some(cause) = cause {
                self.drop_packet(packet, cause, frames);
            }
        }
    }

    pub(super) fn drop_packet(
        &mut self,
        packet: &DecodedPacket,
        cause: DropCause,
        frames: &mut (impl Frames + ?Sized),
    ) {
        self.dropped.add(self.chain.name(cause), packet.packets.into());
        if let Some(frame) = frames.in_transit(packet) {
            *frame.is_dropped = !self.chain.services.policy.is_dry_run;
        }
    }
}
