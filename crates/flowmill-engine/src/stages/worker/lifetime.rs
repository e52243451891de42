//! Starting flows, keeping time for them, and ending them.

use std::cmp::Reverse;

use flowmill_flow::tcp::{Connection, Phase};
use flowmill_flow::{Keyed, Slot, Tick};
use flowmill_packet::tcp_flags::{ACK, SYN};
use flowmill_packet::{Side, Timestamp, Transport};

use super::{OUTPUT_BYTES, Outlet, Streams, Tracked, Worker};
use crate::api::flow::mark;
use crate::stages::app::App;
use crate::stages::front::Job;
use crate::stages::link::Event;
use crate::stages::lookahead::Staged;
use crate::stages::matching::Piece;
use crate::stages::output::{Key, Step};
use crate::{EndReason, Flow, FlowPhase, Limit};

/// How many flows ahead the index is prefetched, when many end together.
const LOOKAHEAD: usize = 6;

impl<O: Outlet> Worker<O> {
    /// Enters the second `now`, just before the packet `number`. Nothing may be staged.
    ///
    /// `time` is that second in packet time, which may be set back or forth.
    pub(crate) fn enter_second(&mut self, number: u64, now: Tick, time: Timestamp) {
        if self.chain.is_stale() {
            self.refresh(Key::before(number));
        }
        self.chain.tick(time);
        self.chain.shared.output.cut(Key::before(number));
        self.table.advance(now, &mut self.due);
        self.allowance.renew();
        self.steady_until = now + self.timeouts.tcp;
        self.period_start =
            Timestamp::from_secs(time.as_secs().checked_div(self.period).unwrap_or(0) * self.period);
        self.attend(Key::before(number), EndReason::Timeout);
    }

    /// Lets modules take on new settings. To patterns that have changed, each stream goes on after a gap.
    #[cold]
    fn refresh(&mut self, moment: Key) {
        self.settle();
        let keeps_streams = self.chain.refresh();
        self.plan();
        if !keeps_streams
            && self.chain.shared.matching.as_ref().is_some_and(|matching| matching.has_streams())
        {
            let mut slots = Vec::new();
            self.table.slots(&mut slots);
            for slot in slots {
                let (tcp, _, mut inspector) = self.open(slot, moment, None);
                for side in [Side::Low, Side::High] {
                    if inspector.subject.flow.marks & mark::MATCHING << side as u8 != 0 {
                        inspector.push_to_matcher(side, tcp.position(side), Piece::Gap);
                    }
                }
                self.submit_if_full();
            }
        }
    }

    /// Puts a flow's timeout off after a packet.
    #[inline(always)]
    pub(super) fn renew(&mut self, slot: Slot) {
        let now = self.table.now();
        let Tracked { flow, tcp, expires, .. } = &mut self.table[slot];
        let timeout;
        (flow.phase, timeout) = match flow.transport() {
            Transport::TCP => match tcp.phase() {
                Phase::Opening => (FlowPhase::New, self.timeouts.transient),
                Phase::Established => (FlowPhase::Established, self.timeouts.tcp),
                Phase::ResetInDoubt => (FlowPhase::Closed, self.timeouts.tcp),
                Phase::Closing => (FlowPhase::Closed, self.timeouts.transient),
                Phase::Closed => (FlowPhase::Closed, self.timeouts.linger),
            },
            _ if flow.packets.contains(&0) => (FlowPhase::New, self.timeouts.transient),
            _ => (FlowPhase::Established, self.timeouts.datagram),
        };
        *expires = now + timeout;
        self.schedule(slot);
    }

    #[inline(always)]
    fn schedule(&mut self, slot: Slot) {
        let Tracked { tcp, expires, .. } = &self.table[slot];
        let deadline =
            self.streams.reassembler.deadline(tcp).map_or(*expires, |deadline| deadline.min(*expires));
        self.table.set_deadline(slot, deadline);
    }

    /// There is no slot if the table is full and the policy is to keep its flows. No packet may be held.
    pub(super) fn start_flow(
        &mut self,
        staged: &Staged,
        frame: &[u8],
        replaced: Option<Slot>,
    ) -> Option<Slot> {
        let Job { headers, time, number, .. } = &staged.job;
        let mut flow = Flow::new(headers, *time, *number);
        let mut tcp = Connection::new(headers.path);
        if let Some(slot) = replaced {
            tcp = self.table[slot].tcp.successor(&staged.job.segment(frame));
            if headers.flags & SYN == 0 {
                // The segment ends a handshake whose SYN-ACK was counted in the flow that it replaces.
                flow.client = self.table[slot].flow.client;
                flow.tcp_flags[headers.sender.other() as usize] = SYN | ACK;
            }
            self.end_flow(slot, EndReason::PortReuse, Key::packet(*number));
        } else if self.table.is_full() && !self.evict(Key::packet(*number)) {
            return None;
        }
        self.flows += 1;
        let tracked = Tracked { flow, tcp, app: App::default(), expires: 0 };
        Some(self.table.insert(staged.hash, tracked))
    }

    /// Ends the flow that is nearest to its timeout, which spares established flows in a flood of new ones.
    /// Returns whether it has.
    #[cold]
    fn evict(&mut self, moment: Key) -> bool {
        while let Some((slot, deadline)) = self.table.take_nearest() {
            if deadline != self.table[slot].expires {
                self.wake(slot, deadline, moment);
            } else if self.chain.shared.policy.drops_at(Limit::Flows)
                && deadline > self.table.now() + self.timeouts.transient
            {
                self.schedule(slot);
                return false;
            } else {
                self.evicted += 1;
                self.end_flow(slot, EndReason::Evicted, moment);
                break;
            }
        }
        true
    }

    /// Lets reassembly give up what it waits for until `now`.
    fn wake(&mut self, slot: Slot, now: Tick, moment: Key) {
        let (tcp, Streams { reassembler, .. }, mut inspector) = self.open(slot, moment, None);
        reassembler.resume(tcp, now, &mut inspector);
        inspector.end_step();
        self.schedule(slot);
        self.submit_if_full();
    }

    /// Gives up the oldest holes until a quarter of the memory for them is free, so that those which never fill
    /// leave room for those which soon will. No packet may be held.
    #[cold]
    pub(super) fn give_up_holes(&mut self, moment: Key) {
        let mut slots = Vec::new();
        self.table.slots(&mut slots);
        let waiting = |slot: Slot| {
            self.streams
                .reassembler
                .waiting(&self.table[slot].tcp)
                .map(|(since, cost)| (since, Reverse(cost), slot))
        };
        let mut waiting: Vec<(Tick, Reverse<usize>, Slot)> = slots.into_iter().filter_map(waiting).collect();
        waiting.sort_unstable();
        for (_, _, slot) in waiting {
            if !self.streams.reassembler.is_fuller_than(12) {
                break;
            }
            let (tcp, Streams { reassembler, .. }, mut inspector) = self.open(slot, moment, None);
            reassembler.counters.limit_reached += 1;
            reassembler.flush(tcp, &mut inspector);
            inspector.end_step();
            self.submit_if_full();
        }
        self.settle();
    }

    fn end_flow(&mut self, slot: Slot, reason: EndReason, moment: Key) {
        let (tcp, Streams { reassembler, .. }, mut inspector) = self.open(slot, moment, None);
        inspector.subject.flow.end_reason = Some(reason);
        reassembler.flush(tcp, &mut inspector);
        for side in [Side::Low, Side::High] {
            inspector.push_to_matcher(side, tcp.position(side), Piece::End);
            inspector.layer.leave_proxy_header(&mut inspector.subject, side);
            if tcp.position(side) > 0 && !tcp.has_start_and_end(side) {
                inspector.subject.flow.set_partial(side);
            }
        }
        inspector.layer.finish(&mut inspector.subject);
        inspector.end_step();
        let key = inspector.key;
        if self.awaits_matches(slot) {
            self.settle();
        }
        let flow = &self.table[slot].flow;
        self.chain.shared.time = flow.last_seen;
        self.chain.tell_all(Event::FlowEnd, flow, slot);
        self.chain.shared.output.cut(key.step(Step::End));
        self.layer.count(flow);
        self.streams.forget(slot);
        self.table.remove(slot);
        let Tracked { flow, tcp, .. } = &self.table[slot];
        let hash = || self.table.hash(&flow.key);
        if !tcp.shares_tuple() || self.table.find(hash(), &flow.key).is_none() {
            self.outlet.flow_ended(hash, moment.number());
        }
    }

    /// Ends or wakes the flows in `due`, oldest first.
    pub(super) fn attend(&mut self, moment: Key, reason: EndReason) {
        let mut due = std::mem::take(&mut self.due);
        self.table.sort_by_key(&mut due, |tracked| tracked.flow.serial);
        for (index, &slot) in due.iter().enumerate() {
            if let Some(&later) = due.get(index + 2 * LOOKAHEAD) {
                self.table.prefetch(later);
                self.chain.prefetch(later);
            }
            if let Some(&sooner) = due.get(index + LOOKAHEAD) {
                self.table.prefetch_index(self.table.hash(self.table[sooner].key()));
            }
            if self.chain.shared.output.len() >= OUTPUT_BYTES {
                self.send(moment.flow(self.table[slot].flow.serial));
            }
            if reason == EndReason::Shutdown || self.table[slot].expires <= self.table.now() {
                self.end_flow(slot, reason, moment);
            } else {
                self.wake(slot, self.table.now(), moment);
            }
        }
        self.due = due;
        // Woken flows may have given the matcher work that decides on them.
        if self.chain.shared.matching.as_ref().is_some_and(|matching| matching.decides) {
            self.settle();
        }
    }
}
