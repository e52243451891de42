//! The timers that modules set for flows.

use std::collections::BTreeMap;

use flowmill_core::internal::OrderKey;
use flowmill_flow::Slot;
use flowmill_packet::Timestamp;
use foldhash::HashMap;

use super::worker::Worker;
use crate::modules::Hook;

#[derive(Default)]
pub(super) struct Timers {
    /// By deadline, the flow's serial and the module.
    queue: BTreeMap<(Timestamp, u64, u8), Slot>,
    deadlines: HashMap<(Slot, u8), Timestamp>,
    /// The modules that have ever set one, in order.
    modules: Vec<u8>,
    /// The first deadline in the queue. Each packet is compared with it, so it is kept at hand.
    earliest: Option<Timestamp>,
}

impl Timers {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether any flow's timer has run out by `now`.
    #[inline(always)]
    pub(super) fn has_due(&self, now: Timestamp) -> bool {
        self.earliest.is_some_and(|earliest| earliest <= now)
    }

    fn note_earliest(&mut self) {
        self.earliest = self.queue.keys().next().map(|&(deadline, ..)| deadline);
    }

    pub(super) fn set(&mut self, slot: Slot, serial: u64, module: u8, deadline: Timestamp) {
        if let Err(place) = self.modules.binary_search(&module) {
            self.modules.insert(place, module);
        }
        if let Some(earlier) = self.deadlines.insert((slot, module), deadline) {
            self.queue.remove(&(earlier, serial, module));
        }
        self.queue.insert((deadline, serial, module), slot);
        self.note_earliest();
    }

    pub(super) fn cancel(&mut self, slot: Slot, serial: u64) {
        while self.take_due(slot, serial, Timestamp::from_nanos(u64::MAX)).is_some() {}
    }

    /// Removes one of a flow's timers that has run out by `now`, and returns its module.
    fn take_due(&mut self, slot: Slot, serial: u64, now: Timestamp) -> Option<u8> {
        let due = |&module: &u8| {
            self.deadlines
                .get(&(slot, module))
                .filter(|&&deadline| deadline <= now)
                .map(|&deadline| (deadline, module))
        };
        let (deadline, module) = self.modules.iter().filter_map(due).min()?;
        self.deadlines.remove(&(slot, module));
        self.queue.remove(&(deadline, serial, module));
        self.note_earliest();
        Some(module)
    }

    pub(super) fn earliest(&self) -> Option<Timestamp> {
        self.earliest
    }

    /// The flow of each timer that has run out by `now`.
    pub(super) fn due(&self, now: Timestamp) -> impl Iterator<Item = Slot> {
        self.queue.range(..=(now, u64::MAX, u8::MAX)).map(|(_, &slot)| slot)
    }

    pub(super) fn first_due(&self, now: Timestamp) -> Option<Slot> {
        self.due(now).next()
    }
}

impl Worker {
    /// Calls the modules whose timers for a flow have run out by `now`.
    #[inline(never)]
    pub(super) fn fire_timers(&mut self, slot: Slot, position: OrderKey, now: Timestamp) {
        while let Some(module) = self.timers.take_due(slot, self.table[slot].flow.serial, now) {
            let (_, _, mut inspector) = self.open(slot, position, Some(now));
            let cursor = &mut inspector.cursor;
            cursor.at.moment.has_packet = false;
            cursor.chain.call_one(module, Hook::Timer, &mut cursor.at);
            cursor.chain.services.output.cut(cursor.at.moment.key);
            self.holds.note_change(slot);
        }
        self.take_requests();
    }
}
