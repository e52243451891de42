//! What is known of the flows whose packets wait, and which of those packets may leave.

use std::collections::{BTreeSet, VecDeque};
use std::sync::mpsc::Receiver;

use flowmill_capture::Frame;
use flowmill_core::Verdict;
use flowmill_core::internal::Decision;
use flowmill_flow::Slot;
use flowmill_packet::{Side, Timestamp};
use foldhash::HashMap;

use crate::ingress::DecodedPacket;

/// A packet that has been inspected and waits, as a copy.
pub(super) struct ParkedPacket {
    /// Its offset is zero.
    pub packet: DecodedPacket,
    pub frame: Frame<'static>,
    /// The module that has dropped it alone, and what that answers.
    pub refusal: Option<(u8, Option<Vec<u8>>)>,
}

/// A hold that has not been resolved.
pub(super) struct PendingHold {
    pub id: u64,
    pub module: u8,
    pub deadline: Timestamp,
    pub default: Verdict,
    pub sender: Option<Side>,
    /// The packets from this number on wait for it.
    from: u64,
    /// The number of the packet that it began with.
    pub packet: Option<u64>,
}

/// The latest piece of a body, which waits for whatever follows it.
#[derive(Clone, Copy)]
pub(super) struct Withheld {
    /// The packets from this number on wait with it.
    from: u64,
    /// Where its segment starts, once that has come.
    pub seq: Option<u32>,
    /// Where the packets began that were withheld before that segment's step.
    earlier_from: u64,
}

impl Withheld {
    /// A step that ends a body may yield pieces too, as from a decompressor. They let nothing earlier go.
    fn held_from(&self) -> u64 {
        if self.seq.is_some() { self.from } else { self.earlier_from }
    }
}

#[derive(Default)]
pub(super) struct HeldFlow {
    /// The module that its dropped duplicates are counted under.
    pub module: u8,
    pub parked: VecDeque<ParkedPacket>,
    pub pending: Vec<PendingHold>,
    /// It is indexed by side.
    pub withheld: [Option<Withheld>; 2],
    /// The segments that we have acknowledged in their receiver's name, until that has done so too.
    pub vouched: Vec<(DecodedPacket, Vec<u8>)>,
}

impl HeldFlow {
    /// No packet that is parked later has a lower number.
    fn next_number(&self) -> u64 {
        self.parked.iter().map(|parked| parked.packet.number + 1).max().unwrap_or(0)
    }

    /// A test of whether nothing keeps a packet any longer.
    fn is_free(&self) -> impl Fn(&ParkedPacket) -> bool {
        let held_from = self.pending.iter().map(|hold| hold.from).min().unwrap_or(u64::MAX);
        move |ParkedPacket { packet, .. }| {
            let withheld = self.withheld[packet.headers.sender as usize];
            packet.number < held_from && withheld.is_none_or(|withheld| packet.number < withheld.from)
        }
    }

    /// Takes the first packet that is free.
    pub(super) fn pop_free(&mut self) -> Option<ParkedPacket> {
        let first = self.parked.iter().position(self.is_free())?;
        self.parked.remove(first)
    }

    /// The parked packets that wait for more than the end of their batch.
    pub(super) fn waiting(&self) -> usize {
        let is_free = self.is_free();
        self.parked.iter().filter(|parked| !is_free(parked)).count()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.parked.is_empty()
            && self.pending.is_empty()
            && self.vouched.is_empty()
            && self.withheld.iter().all(Option::is_none)
    }
}

pub(in crate::pipeline) struct Holds {
    pub(super) flows: HashMap<Slot, HeldFlow>,
    /// The flow of each pending hold by its id, and the ids by their deadlines.
    pub(super) slots: HashMap<u64, Slot>,
    pub(super) deadlines: BTreeSet<(Timestamp, u64)>,
    pub(super) decisions: Receiver<(u64, Decision)>,
    /// The flows of which some packets may have become free.
    pub(super) changed: Vec<Slot>,
    /// How many more packets may be parked.
    pub(super) room: usize,
    /// The packets that have left, by their numbers, until their source takes them.
    pub(super) unparked: Vec<(u64, Frame<'static>)>,
}

impl Holds {
    pub(in crate::pipeline) fn new(decisions: Receiver<(u64, Decision)>, room: usize) -> Self {
        Self {
            flows: HashMap::default(),
            slots: HashMap::default(),
            deadlines: BTreeSet::new(),
            decisions,
            changed: Vec::new(),
            room,
            unparked: Vec::new(),
        }
    }

    #[inline(always)]
    pub(in crate::pipeline) fn is_empty(&self) -> bool {
        self.flows.is_empty()
    }

    pub(in crate::pipeline) fn has(&self, slot: Slot) -> bool {
        self.flows.contains_key(&slot)
    }

    pub(in crate::pipeline) fn earliest(&self) -> Option<Timestamp> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    pub(in crate::pipeline) fn note_change(&mut self, slot: Slot) {
        if self.has(slot) && self.changed.last() != Some(&slot) {
            self.changed.push(slot);
        }
    }

    /// A hold takes over what is withheld.
    pub(in crate::pipeline) fn begin(
        &mut self,
        slot: Slot,
        module: u8,
        (id, deadline): (u64, Timestamp),
        default: Verdict,
        sender: Option<Side>,
    ) {
        let held = self.flows.entry(slot).or_default();
        let from = held.withheld.iter().flatten().map(Withheld::held_from).fold(held.next_number(), u64::min);
        held.module = module;
        held.pending.push(PendingHold { id, module, deadline, default, sender, from, packet: None });
        self.slots.insert(id, slot);
        self.deadlines.insert((deadline, id));
    }

    /// Keeps the present packet from `side`, in place of any earlier one.
    pub(in crate::pipeline) fn withhold(&mut self, slot: Slot, module: u8, side: Side) {
        let held = self.flows.entry(slot).or_default();
        held.module = module;
        let from = held.next_number();
        let earlier_from = held.withheld[side as usize].as_ref().map_or(from, Withheld::held_from);
        held.withheld[side as usize] = Some(Withheld { from, seq: None, earlier_from });
        self.note_change(slot);
    }

    pub(in crate::pipeline) fn end_body(&mut self, slot: Slot, side: Side) {
        if let Some(held) = self.flows.get_mut(&slot) {
            held.withheld[side as usize] = None;
        }
        self.note_change(slot);
    }

    /// Where the first of the parked segments from `side` starts.
    pub(in crate::pipeline) fn first_parked_seq(&self, slot: Slot, side: Side) -> Option<u32> {
        let mut headers = self.flows.get(&slot)?.parked.iter().map(|parked| &parked.packet.headers);
        headers.find(|headers| headers.sender == side).map(|headers| headers.seq)
    }
}
