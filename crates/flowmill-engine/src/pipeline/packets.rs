//! The way of each packet through its flow, up to its verdict.

use std::collections::HashSet;
use std::sync::Arc;

use flowmill_core::Limit;
use flowmill_core::internal::{DropCause, FlowFlags, OrderKey, StreamMetrics};
use flowmill_flow::tcp::{Connection, Sink};
use flowmill_flow::{Slot, Tick};
use flowmill_packet::Transport;

use super::inspect::Inspector;
use super::prefetch::{GROUP, STEPS, group};
use super::streams::Streams;
use super::tracked::TrackedFlow;
use super::worker::Worker;
use crate::ingress::{DecodedPacket, Frames, Stretch};
use crate::modules::{DropScope, EditHook, Hook};

/// With any of these, each of a flow's packets takes the whole way to its verdict.
const UNSTEADY: FlowFlags = FlowFlags::UNINSPECTED.union(FlowFlags::DUMPED).union(FlowFlags::WOULD_DROP);

/// How a packet has come to its flow.
#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    /// It carries an established connection on, in order, with its payload at this offset of the stream.
    /// It has been counted, and no module wants the packet itself. Most packets come this way.
    Steady(u64),
    /// It is the flow's first.
    First,
    Other,
}

impl Worker {
    /// If modules have prefilters on a device, has that search `stretch` and start on the `next`.
    pub(crate) fn search_ahead(
        &mut self,
        stretch: &Stretch,
        next: impl FnOnce() -> Option<Arc<Stretch>>,
        pipeline: usize,
    ) {
        if !self.chain.prefilters.is_empty() {
            let found = &mut self.chain.services.effects.prefiltered;
            self.chain.prefilters.search_ahead(stretch, next().as_deref(), pipeline, found);
        }
    }

    /// Processes this pipeline's packets of a stretch, and the seconds that begin between them.
    pub(crate) fn process_stretch(&mut self, stretch: &Stretch, pipeline: usize) {
        self.chain.enter_block(stretch.first_block());
        let mut frames = stretch.frames();
        let mut packets = stretch.packets(pipeline);
        for &(number, second) in stretch.seconds() {
            let (before, after) = packets.split_at(packets.partition_point(|packet| packet.number < number));
            self.process(before, &mut frames);
            self.enter_second(number, second);
            packets = after;
        }
        self.process(packets, &mut frames);
        self.chain.enter_block(None);
    }

    /// Processes a batch of packets, and gives each its verdict.
    #[inline]
    pub(crate) fn process(&mut self, batch: &[DecodedPacket], frames: &mut (impl Frames + ?Sized)) {
        if self.translations.is_empty() {
            return self.process_translated(batch, frames);
        }
        let mut arrived = std::mem::take(&mut self.translations.arrived);
        batch.clone_into(&mut arrived);
        for packet in &mut arrived {
            self.translate_arrival(packet, frames);
        }
        self.process_translated(&arrived, frames);
        self.translations.arrived = arrived;
    }

    #[inline]
    fn process_translated(&mut self, batch: &[DecodedPacket], frames: &mut (impl Frames + ?Sized)) {
        if self.chain.prefilters.searches_batches() {
            self.process_behind_device(batch, frames);
        } else {
            self.process_searched(batch, frames);
        }
    }

    /// Processes a batch from the wire in parts, each while a device searches the next.
    #[inline(never)]
    fn process_behind_device(&mut self, batch: &[DecodedPacket], frames: &mut (impl Frames + ?Sized)) {
        const MOST_PARTS: usize = 4;
        const SHORTEST_PART: usize = 64;
        self.chain.services.effects.prefiltered.forget_before(u64::MAX);
        let mut searched: &[DecodedPacket] = &[];
        for next in batch.chunks(batch.len().div_ceil(MOST_PARTS).max(SHORTEST_PART)).chain([&[][..]]) {
            self.chain.prefilters.search_next(next, frames, &mut self.chain.services.effects.prefiltered);
            self.process_searched(searched, frames);
            searched = next;
        }
    }

    #[inline(never)]
    fn process_searched(&mut self, batch: &[DecodedPacket], frames: &mut (impl Frames + ?Sized)) {
        let has_looked_ahead = self.look_ahead_on_device(batch, frames);
        if let [lone] = batch {
            self.process_one(lone, self.table.guess(lone.hash), frames);
        } else if !batch.is_empty() {
            for newest in 0..batch.len().div_ceil(GROUP) + STEPS {
                self.prefetcher.step((&self.table, &self.layer, &self.chain), batch, newest, frames);
                let oldest = newest.wrapping_sub(STEPS);
                for (packet, guess) in group(batch, oldest).iter().zip(self.prefetcher.guesses(oldest)) {
                    frames.prefetch_next_batch();
                    self.process_one(packet, guess, frames);
                }
            }
        }
        self.release_undecided(frames);
        if has_looked_ahead && let Some(classifier) = &mut self.layer.classifier {
            classifier.forget_look_ahead();
        }
    }

    /// If L7-filter patterns run on a device, shows it each flow's first payload in the batch, and returns `true`.
    /// The patterns' state before a later payload is not known.
    fn look_ahead_on_device(&mut self, batch: &[DecodedPacket], frames: &(impl Frames + ?Sized)) -> bool {
        let classifier = self.layer.classifier.as_mut().filter(|classifier| classifier.prefilter.is_some());
        let Some(classifier) = classifier.filter(|_| !batch.is_empty() && self.chain.arrivals.is_empty())
        else {
            return false;
        };
        let mut seen: HashSet<u64> = HashSet::new();
        let firsts = batch.iter().filter(|packet| {
            matches!(packet.headers.key.transport(), Transport::TCP | Transport::UDP)
                && packet.payload_len() > 0
                && seen.insert(packet.hash)
        });
        classifier.look_ahead(firsts.map(|packet| {
            let slot = self.table.find(packet.hash, &packet.headers.key);
            (slot.map(|slot| (&self.table[slot].flow, slot)), packet.headers.payload(frames.frame(packet)))
        }));
        true
    }

    /// `guess` is most likely the slot of the packet's flow, and may be any number.
    #[inline(always)]
    fn process_one(&mut self, packet: &DecodedPacket, guess: Slot, frames: &mut (impl Frames + ?Sized)) {
        let Some((tracked, deadline)) = self.table.confirm(guess, &packet.headers.key) else {
            return self.process_unsteady(packet, self.table.find(packet.hash, &packet.headers.key), frames);
        };
        let segment = packet.segment(frames.frame(packet));
        let is_only_watched = self.needs.only_payload & !packet.headers.is_in_ip_tunnel
            && !tracked.flow.flags.intersects(UNSTEADY)
            && tracked.flow.last_seen >= self.period_start;
        if is_only_watched
            && let Some(offset) = self.streams.reassembler.add_steady(&mut tracked.tcp, &segment)
        {
            tracked.flow.count(&packet.headers, packet.time, packet.packets, packet.wire_len);
            tracked.expires = self.steady_until;
            *deadline = self.steady_until;
            let is_unread = match segment.payload.len() {
                0 => self.chain.step_ends.is_empty(),
                len => {
                    self.needs.only_parsing
                        && tracked.flow.has_payload()
                        && tracked.app.skip(segment.sender, len)
                }
            };
            if !is_unread {
                self.process_steady(packet, guess, offset, frames);
            }
        } else {
            let may_be_quiet = is_only_watched && (segment.payload.is_empty() || !tracked.flow.is_tcp());
            if !(may_be_quiet && self.process_if_quiet(packet, guess)) {
                self.process_unsteady(packet, Some(guess), frames);
            }
        }
    }

    /// Processes a datagram, or a segment without data, if it yields nothing for any module or parser. That holds for
    /// most segments that open or close a connection, and for the datagrams of flows without a parser.
    /// Returns whether it has.
    #[inline(never)]
    fn process_if_quiet(&mut self, packet: &DecodedPacket, slot: Slot) -> bool {
        let TrackedFlow { flow, tcp, app, .. } = &mut self.table[slot];
        let is_quiet = match flow.transport() {
            Transport::TCP => {
                let segment = packet.segment_without_payload();
                self.chain.step_ends.is_empty()
                    && tcp.surely_owns(&segment)
                    && !self.streams.is_replaced(tcp, &segment)
                    && self.streams.reassembler.add_bare(tcp, &segment)
            }
            Transport::UDP => {
                self.needs.only_parsing
                    && flow.has_payload()
                    && tcp.surely_owns(&packet.segment_without_payload())
                    && app.is_done()
                    && self.layer.home_of(flow, packet.headers.sender).is_none()
            }
            _ => false,
        };
        if is_quiet {
            flow.count(&packet.headers, packet.time, packet.packets, packet.wire_len);
            self.renew(slot);
        }
        is_quiet
    }

    #[inline(never)]
    fn process_steady(
        &mut self,
        packet: &DecodedPacket,
        slot: Slot,
        offset: u64,
        frames: &mut (impl Frames + ?Sized),
    ) {
        self.inspect(packet, slot, Arrival::Steady(offset), frames);
    }

    /// `found` is a flow with the packet's key, if there is one.
    #[inline(never)]
    fn process_unsteady(
        &mut self,
        packet: &DecodedPacket,
        found: Option<Slot>,
        frames: &mut (impl Frames + ?Sized),
    ) {
        if self.has_acted && found.is_none() && self.process_if_translated(*packet, frames) {
            return;
        }
        let Some((slot, arrival)) = self.find_or_start_flow(packet, found, frames) else {
            return self.drop_packet(packet, DropCause::Limit(Limit::Flows), frames);
        };
        if !self.undecided.is_empty() && self.has_matches_to_come(slot) {
            self.release_undecided(frames);
        }
        if self.timers.has_due(packet.time) {
            self.fire_timers(slot, OrderKey::packet(packet.number), packet.time);
        }
        self.inspect(packet, slot, arrival, frames);
    }

    /// Processes a packet without a flow if it is for one that has been translated since its batch began.
    /// Returns whether it has.
    #[inline(never)]
    fn process_if_translated(
        &mut self,
        mut packet: DecodedPacket,
        frames: &mut (impl Frames + ?Sized),
    ) -> bool {
        let is_translated = self.translate_arrival(&mut packet, frames);
        if is_translated {
            self.process_unsteady(&packet, self.table.find(packet.hash, &packet.headers.key), frames);
        }
        is_translated
    }

    /// There is no flow if the table is full and the policy is to keep those that it has.
    #[inline(always)]
    fn find_or_start_flow(
        &mut self,
        packet: &DecodedPacket,
        mut found: Option<Slot>,
        frames: &mut (impl Frames + ?Sized),
    ) -> Option<(Slot, Arrival)> {
        let key = &packet.headers.key;
        let segment = packet.segment(frames.frame(packet));
        // Where packets are forwarded, a flow's verdict must hold for its datagrams on every VLAN.
        let is_tuple_in_question = found.is_some_and(|slot| !self.table[slot].tcp.surely_owns(&segment))
            && (key.transport() == Transport::TCP || !self.chain.services.policy.may_forward);
        if is_tuple_in_question {
            found = match key.transport() {
                Transport::TCP => self.choose_connection(packet.hash, key, &segment),
                _ => self.choose_by_vlan(packet, frames.frame(packet)),
            };
        }
        if let Some(slot) = found
            && (!self.streams.is_replaced(&self.table[slot].tcp, &segment)
                || self.chain.services.policy.cuts_off(&self.table[slot].flow))
        {
            return Some((slot, Arrival::Other));
        }
        if found.is_some() || self.table.is_full() {
            self.release_undecided(frames);
        }
        let slot = self.start_flow(packet, frames.frame(packet), found)?;
        if is_tuple_in_question {
            self.mark_shared_tuple(packet.hash, key);
        }
        Some((slot, Arrival::First))
    }

    /// Takes a packet through its flow. Each caller has a copy of this, without the steps that its packets never need.
    #[inline(always)]
    fn inspect(
        &mut self,
        packet: &DecodedPacket,
        slot: Slot,
        arrival: Arrival,
        frames: &mut (impl Frames + ?Sized),
    ) {
        let is_steady = matches!(arrival, Arrival::Steady(_));
        let is_update_due = !is_steady && self.is_update_due(packet, slot);
        let needs = self.needs;
        let now = self.table.now();
        let position = OrderKey::packet(packet.number);
        let (tcp, streams, mut inspector) = self.open(slot, position, Some(packet.time));

        let mut packet = packet;
        let mut normalised: DecodedPacket;
        if let Arrival::Steady(offset) = arrival {
            let frame = frames.frame(packet);
            inspector.cursor.at.packet = Some(packet.view(inspector.cursor.at.flow, frame));
            if let bytes @ [_, ..] = packet.headers.payload(frame) {
                inspector.data(packet.headers.sender, offset, bytes);
            }
        } else {
            inspector.cursor.at.flow.count(&packet.headers, packet.time, packet.packets, packet.wire_len);
            if arrival == Arrival::First {
                inspector.start_flow(packet.view(inspector.cursor.at.flow, frames.frame(packet)));
            }
            if packet.headers.is_in_ip_tunnel {
                let view = packet.view(inspector.cursor.at.flow, frames.frame(packet));
                inspector.cursor.chain.tell_of_tunnelled(&view, inspector.cursor.at.view());
            }
            let is_read = needs.payload || inspector.may_announce_flows();
            let is_retransmission =
                streams.reassembler.is_retransmission(tcp, &packet.segment(frames.frame(packet)));
            if !needs.only_payload || is_retransmission {
                normalised = DecodedPacket { is_retransmission, ..*packet };
                admit(&mut inspector, (streams, tcp), &mut normalised, is_read, frames);
                packet = &normalised;
            }
            let frame = frames.frame(packet);
            inspector.cursor.at.packet = Some(packet.view(inspector.cursor.at.flow, frame));
            reassemble(&mut inspector, (streams, tcp), (packet, frame), is_read, now);
        }
        if is_update_due {
            inspector.note_connection(tcp);
            inspector.note_transactions();
            inspector.cursor.chain.tell_all(Hook::FlowUpdate, inspector.cursor.at.view());
        }
        inspector.end_step();
        if !is_steady {
            self.renew(slot);
        }

        if !is_steady && self.chain.matches_decide() && self.has_matches_to_come(slot) {
            self.undecided.push((*packet, slot));
        } else {
            self.release(packet, slot, frames);
        }
        self.submit_matches_if_full();
        if !is_steady && self.must_give_up_holes() {
            self.release_undecided(frames);
            self.give_up_holes(position);
        }
        if self.has_much_output() {
            self.release_undecided(frames);
            self.send_output(OrderKey::before(packet.number + 1));
        }
    }

    /// Whether this is a long flow's first packet in a period of updates.
    #[inline(always)]
    fn is_update_due(&self, packet: &DecodedPacket, slot: Slot) -> bool {
        let flow = &self.table[slot].flow;
        flow.last_seen < self.period_start
            && packet.time >= self.period_start
            && packet.time.since(flow.first_seen).as_secs() >= self.update_period
    }
}

/// Whether payload is still inspected after the verdicts so far.
#[inline(always)]
fn is_payload_inspected(flags: FlowFlags) -> bool {
    !flags.intersects(FlowFlags::UNINSPECTED | FlowFlags::DROP_PACKET)
}

/// Shows the modules the packet itself, once that is what its receiver would get. The normaliser may change it.
/// `is_read` says whether anything needs the flow's payload.
#[inline(never)]
fn admit(
    inspector: &mut Inspector<'_>,
    (streams, tcp): (&mut Streams, &Connection),
    packet: &mut DecodedPacket,
    is_read: bool,
    frames: &mut (impl Frames + ?Sized),
) {
    let at = &mut inspector.cursor.at;
    let chain = &mut *inspector.cursor.chain;
    if let Some(metrics) =
        chain.services.effects.tcp_metrics.get_mut(at.slot as usize).filter(|_| at.flow.is_tcp())
    {
        StreamMetrics::observe(metrics, &packet.headers, packet.time, packet.is_retransmission);
    }
    if !chain.arrivals.is_empty()
        && let Some(frame) = frames.in_transit(packet)
    {
        chain.edit(EditHook::Arrival, packet, frame, at);
    }
    let policy = chain.services.policy;
    let mut limit: Option<Limit> = None;
    if policy.is_inline && at.flow.is_inspected() {
        if packet.is_cut() && policy.drops_at(Limit::Decoding) {
            limit = Some(Limit::Decoding);
        } else if at.flow.is_tcp() && is_read && is_payload_inspected(at.flow.flags) {
            let is_safe = streams.normalise(at.slot, tcp, packet, frames);
            limit = (!is_safe && policy.drops_at(Limit::Reassembly)).then_some(Limit::Reassembly);
        }
    }
    let prefiltered = &mut chain.services.effects.prefiltered;
    if !prefiltered.payloads.is_empty() && frames.in_transit(packet).is_some_and(|frame| *frame.is_changed) {
        prefiltered.forget(packet.number);
    }
    if !chain.packets.is_empty() {
        let view = packet.view(at.flow, frames.frame(packet));
        let mut showing = at.showing(view);
        chain.call(chain.packets, Hook::Packet(&view), &mut showing);
        at.last_module = showing.last_module;
    }
    if let Some(limit) = limit.filter(|_| at.flow.is_inspected()) {
        chain.services.refuse(at.flow, DropScope::Packet, DropCause::Limit(limit));
    }
}

/// Gives the inspector a datagram, or whatever a segment completes of its stream.
#[inline(always)]
fn reassemble(
    inspector: &mut Inspector<'_>,
    (streams, tcp): (&mut Streams, &mut Connection),
    (packet, frame): (&DecodedPacket, &[u8]),
    is_read: bool,
    now: Tick,
) {
    let segment = packet.segment(frame);
    let slot = inspector.cursor.at.slot;
    let flags = inspector.cursor.at.flow.flags;
    let is_inspected = is_read && is_payload_inspected(flags);
    match packet.headers.key.transport() {
        Transport::TCP if is_inspected => streams.add((slot, tcp), (packet, frame), now, inspector),
        // The receiver never gets a dropped segment, so its retransmission must count as new.
        Transport::TCP if flags.contains(FlowFlags::DROP_PACKET) => {}
        Transport::TCP => {
            let is_cut_off = inspector.cursor.chain.services.policy.cuts_off(inspector.cursor.at.flow);
            streams.forget(slot);
            streams.reassembler.flush(tcp, inspector);
            if is_read && !segment.payload.is_empty() && !tcp.has_ended(segment.sender) {
                inspector.cursor.at.flow.flags |= FlowFlags::partial(segment.sender);
            }
            if !is_cut_off {
                streams.reassembler.track(tcp, &segment);
            }
        }
        Transport::UDP if is_inspected && !segment.payload.is_empty() => {
            inspector.datagram(segment.sender, segment.payload)
        }
        _ => {}
    }
}
