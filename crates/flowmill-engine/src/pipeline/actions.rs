//! Taking what modules have asked for to the parts that carry it out, and keeping time for those.

use flowmill_core::internal::{Action, OrderKey, Request};
use flowmill_flow::Slot;
use flowmill_packet::Timestamp;

use super::worker::Worker;

impl Worker {
    /// Takes on what hooks have asked for since the last call.
    #[inline(always)]
    pub(super) fn take_requests(&mut self) {
        if !self.chain.services.effects.requests.is_empty() {
            self.take_each_request();
        }
    }

    #[inline(never)]
    fn take_each_request(&mut self) {
        let policy = self.chain.services.policy;
        let mut requests = std::mem::take(&mut self.chain.services.effects.requests);
        for Request { slot, module, action } in requests.drain(..) {
            match action {
                Action::Wake(deadline) => {
                    self.timers.set(slot, self.table[slot].flow.serial, module, deadline);
                    // A tick fires a timer that runs out at a whole second, so packets need not look for it.
                    if deadline.subsec_nanos() == 0 {
                        continue;
                    }
                }
                Action::Hold { id, deadline, default, sender } if policy.may_forward => {
                    self.holds.begin(slot, module, (id, deadline), default, sender);
                }
                _ if !policy.rewrites() => continue,
                Action::Reply { to, bytes } => self.prepare_answer(slot, to, bytes),
                Action::Withhold(side) => self.holds.withhold(slot, module, side),
                Action::EndBody(side) => self.holds.end_body(slot, side),
                Action::Translate { ends, is_first } => {
                    self.prepare_translation(slot, module, ends, is_first)
                }
                Action::Hold { .. } => continue,
            }
            if !std::mem::replace(&mut self.has_acted, true) {
                self.work_out_needs();
            }
        }
        self.chain.services.effects.requests = requests;
    }

    /// Fires the timers and ends the holds that are due, just before the packet `number`. Whoever feeds a pipeline that
    /// sends packets on calls this after each batch, and then takes [the packets that have left](Self::take_unparked).
    #[inline]
    pub(crate) fn poll(&mut self, number: u64, now: impl FnOnce() -> Timestamp) {
        self.take_requests();
        if self.has_acted || !self.timers.is_empty() {
            let now = now();
            let position = OrderKey::before(number);
            while let Some(slot) = self.timers.first_due(now) {
                self.fire_timers(slot, position, now);
            }
            self.settle_holds(position, now);
        }
    }

    /// When [`poll`](Self::poll) next has something to do, unless a decision comes first.
    pub(crate) fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.earliest().into_iter().chain(self.holds.earliest()).min()
    }

    /// Lets go of all that was asked for a flow that has ended.
    #[inline]
    pub(super) fn forget_actions(&mut self, slot: Slot) {
        let requests = &mut self.chain.services.effects.requests;
        if !requests.is_empty() {
            requests.retain(|request| request.slot != slot);
        }
        if !self.timers.is_empty() {
            self.timers.cancel(slot, self.table[slot].flow.serial);
        }
        if self.has_acted {
            self.answers.remove(slot);
            self.end_translation(slot);
        }
    }
}
