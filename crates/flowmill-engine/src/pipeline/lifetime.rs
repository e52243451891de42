//! Starting flows, keeping time for them, and ending them.

use std::cmp::Reverse;

use flowmill_core::internal::{FlowFlags, Moment, OrderKey, Step};
use flowmill_core::{EndReason, Flow, FlowPhase, Limit};
use flowmill_flow::tcp::{Connection, Phase};
use flowmill_flow::{Keyed, Slot, Tick};
use flowmill_packet::tcp_flags::{ACK, SYN};
use flowmill_packet::{Side, Timestamp, Transport};

use super::shared_tuple::Sighting;
use super::streams::Streams;
use super::tracked::TrackedFlow;
use super::worker::Worker;
use crate::app::App;
use crate::ingress::{DecodedPacket, Second};
use crate::modules::{FlowView, Hook, Payload};

/// How many flows ahead the index is prefetched, when many end together.
const LOOKAHEAD: usize = 6;
/// In sixteenths of the memory for out-of-order data, when holes are given up and how much then stays in use.
const HOLES_HIGH_WATER: usize = 15;
const HOLES_LOW_WATER: usize = 12;

impl Worker {
    /// Enters a new second, just before the packet `number`.
    pub(crate) fn enter_second(&mut self, number: u64, Second { tick, start }: Second) {
        let position = OrderKey::before(number);
        if self.chain.is_stale() {
            self.refresh_modules(position);
        }
        self.chain.tick(start);
        self.chain.services.output.cut(position);
        self.table.advance(tick, &mut self.due);
        self.layer.advance(tick);
        self.allowance.renew();
        self.steady_until = tick + self.timeouts.tcp;
        let periods = start.as_secs().checked_div(self.update_period).unwrap_or(0);
        self.period_start = Timestamp::from_secs(periods * self.update_period);
        self.take_requests();
        self.due.extend(self.timers.due(start));
        self.expire_flows(position, EndReason::Timeout, start);
    }

    /// Lets modules take on new settings. To patterns that have changed, each stream goes on after a gap.
    #[cold]
    fn refresh_modules(&mut self, position: OrderKey) {
        self.await_matches();
        let keeps_streams = self.chain.refresh();
        self.work_out_needs();
        if keeps_streams || self.chain.services.matching.is_none() {
            return;
        }
        let mut slots: Vec<Slot> = Vec::new();
        self.table.slots(&mut slots);
        for slot in slots {
            let (tcp, _, mut inspector) = self.open(slot, position, None);
            for side in [Side::Low, Side::High] {
                if inspector.cursor.at.flow.flags.contains(FlowFlags::matching(side)) {
                    inspector.push_to_matcher(side, tcp.position(side), Payload::Gap);
                }
            }
            self.submit_matches_if_full();
        }
    }

    /// Puts a flow's timeout off after a packet.
    #[inline(always)]
    pub(super) fn renew(&mut self, slot: Slot) {
        let now = self.table.now();
        let TrackedFlow { flow, tcp, expires, .. } = &mut self.table[slot];
        let (phase, timeout) = match flow.transport() {
            Transport::TCP => match tcp.phase() {
                Phase::Opening => (FlowPhase::New, self.timeouts.transient),
                Phase::Established => (FlowPhase::Established, self.timeouts.tcp),
                Phase::ResetInDoubt => (FlowPhase::Closed, self.timeouts.tcp),
                // The sender of a dropped segment goes on repeating it, with pauses of minutes.
                Phase::Closing | Phase::Closed if flow.is_dropped() => (FlowPhase::Closed, self.timeouts.tcp),
                Phase::Closing => (FlowPhase::Closed, self.timeouts.transient),
                Phase::Closed => (FlowPhase::Closed, self.timeouts.linger),
            },
            _ if flow.packets.contains(&0) => (FlowPhase::New, self.timeouts.transient),
            _ => (FlowPhase::Established, self.timeouts.datagram),
        };
        flow.phase = phase;
        *expires = now + timeout;
        self.schedule(slot);
    }

    /// Sets a flow's deadline to its timeout, or to when reassembly gives up waiting if that is earlier.
    #[inline(always)]
    fn schedule(&mut self, slot: Slot) {
        let TrackedFlow { tcp, expires, .. } = &self.table[slot];
        let deadline =
            self.streams.reassembler.deadline(tcp).map_or(*expires, |deadline| deadline.min(*expires));
        self.table.set_deadline(slot, deadline);
    }

    /// There is no slot if the table is full and the policy is to keep its flows. No packet may be undecided.
    pub(super) fn start_flow(
        &mut self,
        packet: &DecodedPacket,
        frame: &[u8],
        replaced: Option<Slot>,
    ) -> Option<Slot> {
        let DecodedPacket { headers, time, number, .. } = packet;
        let mut flow = Flow::new(headers, *time, *number);
        let mut tcp = match flow.transport() {
            Transport::TCP => Connection::new(headers.path),
            _ => Connection::for_datagrams(headers.path, Sighting::of(packet, frame).into()),
        };
        // A connection that the far side of a translated flow opens anew has been translated already.
        let inherited =
            replaced.and_then(|slot| self.alias(slot).copied()).filter(|alias| alias.far == headers.sender);
        if let Some(slot) = replaced {
            tcp = self.table[slot].tcp.successor(&packet.segment(frame));
            if headers.flags & SYN == 0 {
                // The segment ends a handshake whose SYN-ACK was counted in the flow that it replaces.
                flow.client = self.table[slot].flow.client;
                flow.tcp_flags[headers.sender.other() as usize] = SYN | ACK;
            }
            self.end_flow(slot, EndReason::PortReuse, OrderKey::packet(*number));
        } else if self.table.is_full() && !self.evict(OrderKey::packet(*number)) {
            return None;
        }
        self.flows += 1;
        let slot = self.table.insert(packet.hash, TrackedFlow { flow, tcp, app: App::default(), expires: 0 });
        if let Some(alias) = inherited {
            self.claim(slot, alias);
        }
        if self.chain.measures_tcp {
            let metrics = &mut self.chain.services.effects.tcp_metrics;
            metrics.resize(metrics.len().max(slot as usize + 1), Default::default());
            metrics[slot as usize] = Default::default();
        }
        Some(slot)
    }

    /// Ends the flow that is nearest to its timeout, which spares established flows in a flood of new ones.
    /// Returns whether it has.
    #[cold]
    fn evict(&mut self, position: OrderKey) -> bool {
        while let Some((slot, deadline)) = self.table.take_nearest() {
            if deadline != self.table[slot].expires {
                self.resume_reassembly(slot, deadline, position);
            } else if self.chain.services.policy.drops_at(Limit::Flows)
                && deadline > self.table.now() + self.timeouts.transient
            {
                self.schedule(slot);
                return false;
            } else {
                self.evicted += 1;
                self.end_flow(slot, EndReason::Evicted, position);
                break;
            }
        }
        true
    }

    /// Lets reassembly give up what it would wait for until `now`.
    fn resume_reassembly(&mut self, slot: Slot, now: Tick, position: OrderKey) {
        let (tcp, Streams { reassembler, .. }, mut inspector) = self.open(slot, position, None);
        reassembler.resume(tcp, now, &mut inspector);
        inspector.end_step();
        self.schedule(slot);
        self.submit_matches_if_full();
    }

    /// Whether the memory for out-of-order data is nearly full, and the policy is not to drop segments then.
    #[inline(always)]
    pub(super) fn must_give_up_holes(&self) -> bool {
        let policy = self.chain.services.policy;
        self.streams.reassembler.is_fuller_than(HOLES_HIGH_WATER)
            && (policy.is_dry_run || !policy.drops_at(Limit::Reassembly))
    }

    /// Gives up the oldest holes until a quarter of the memory for them is free, so that those which never fill
    /// leave room for those which soon will. No packet may be undecided.
    #[cold]
    pub(super) fn give_up_holes(&mut self, position: OrderKey) {
        let mut slots: Vec<Slot> = Vec::new();
        self.table.slots(&mut slots);
        let waiting = |slot: Slot| {
            let (since, cost) = self.streams.reassembler.waiting(&self.table[slot].tcp)?;
            Some((since, Reverse(cost), slot))
        };
        let mut waiting: Vec<(Tick, Reverse<usize>, Slot)> = slots.into_iter().filter_map(waiting).collect();
        waiting.sort_unstable();
        for (_, _, slot) in waiting {
            if !self.streams.reassembler.is_fuller_than(HOLES_LOW_WATER) {
                break;
            }
            let (tcp, Streams { reassembler, .. }, mut inspector) = self.open(slot, position, None);
            reassembler.counters.limit_reached += 1;
            reassembler.flush(tcp, &mut inspector);
            inspector.end_step();
            self.submit_matches_if_full();
        }
        self.await_matches();
    }

    fn end_flow(&mut self, slot: Slot, reason: EndReason, position: OrderKey) {
        let (tcp, Streams { reassembler, .. }, mut inspector) = self.open(slot, position, None);
        inspector.cursor.at.flow.end_reason = Some(reason);
        reassembler.flush(tcp, &mut inspector);
        // From here on a stream is also partial for lack of its start or its end, which is no gap.
        inspector.note_connection(tcp);
        for side in [Side::Low, Side::High] {
            inspector.push_to_matcher(side, tcp.position(side), Payload::End);
            inspector.layer.leave_proxy_header(&mut inspector.cursor, side);
            if tcp.position(side) > 0 && !tcp.has_start_and_end(side) {
                inspector.cursor.at.flow.flags |= FlowFlags::partial(side);
            }
        }
        inspector.layer.finish(&mut inspector.cursor);
        inspector.note_transactions();
        inspector.end_step();
        let moment = inspector.cursor.at.moment;
        let moment = Moment { key: moment.key.step(Step::End), ..moment };
        if self.has_matches_to_come(slot) {
            self.await_matches();
        }
        self.take_requests();
        if !self.holds.is_empty() && self.holds.has(slot) {
            self.end_holds_of(slot, position);
        }
        let flow = &self.table[slot].flow;
        self.chain.tell_all(Hook::FlowEnd, FlowView { flow, slot, moment: &moment, packet: None });
        self.chain.services.output.cut(moment.key);
        self.chain.services.effects.forget(flow);
        self.layer.count(flow);
        self.streams.forget(slot);
        self.forget_actions(slot);
        self.table.remove(slot);
    }

    /// Ends the flows in `due`, oldest first. Those that are due only for reassembly's sake or for a timer go on.
    fn expire_flows(&mut self, position: OrderKey, reason: EndReason, now: Timestamp) {
        let mut due = std::mem::take(&mut self.due);
        self.table.sort_by_key(&mut due, |tracked| tracked.flow.serial);
        due.dedup();
        for (index, &slot) in due.iter().enumerate() {
            if let Some(&later) = due.get(index + 2 * LOOKAHEAD) {
                self.table.prefetch(later);
                self.chain.prefetch(later, None);
            }
            if let Some(&sooner) = due.get(index + LOOKAHEAD) {
                self.table.prefetch_index(self.table.hash(self.table[sooner].key()));
            }
            if self.has_much_output() {
                self.send_output(position.flow(self.table[slot].flow.serial));
            }
            if self.timers.has_due(now) {
                self.fire_timers(slot, position, now);
            }
            if reason == EndReason::Shutdown || self.table[slot].expires <= self.table.now() {
                self.end_flow(slot, reason, position);
            } else {
                self.resume_reassembly(slot, self.table.now(), position);
            }
        }
        self.due = due;
        // The flows that go on may have given the matcher work that decides on them.
        if self.chain.matches_decide() {
            self.await_matches();
        }
    }

    /// Ends every flow and sends the last output, unless a module has failed.
    pub(crate) fn end_all_flows(&mut self) {
        if !self.has_failed() {
            self.table.slots(&mut self.due);
            self.expire_flows(OrderKey::SHUTDOWN, EndReason::Shutdown, Timestamp::default());
            self.send_output(OrderKey::LAST);
        }
    }
}
