//! The way of each packet through its flow, up to its verdict.

use std::collections::HashSet;

use flowmill_flow::Slot;
use flowmill_flow::tcp::Sink;
use flowmill_match::device::Foresight;
use flowmill_packet::Transport;

use super::{Outlet, Worker};
use crate::Limit;
use crate::api::flow::mark;
use crate::policy::Cause;
use crate::stages::frames::Frames;
use crate::stages::front::Job;
use crate::stages::link::{Event, Moment, Refusal};
use crate::stages::lookahead::{self, Lookahead, Staged};
use crate::stages::output::{Key, Step};

impl<O: Outlet> Worker<O> {
    /// Processes the packets taken in since the last call, and gives each its verdict.
    #[inline(never)]
    pub(crate) fn run_staged(&mut self, frames: &mut (impl Frames + ?Sized)) {
        let mut batch = std::mem::take(&mut self.staged);
        let foresees = self.layer.foresight().is_some() && self.chain.arrivals.is_empty();
        if foresees {
            self.foresee(&batch, frames);
        }
        if let [lone] = &mut batch[..] {
            lone.guess = self.table.guess(lone.hash);
            self.process(lone, frames);
        } else if !batch.is_empty() {
            let mut lookahead = Lookahead::new(&batch);
            for newest in 0..batch.len() + lookahead::DEPTH {
                lookahead.step(&mut batch, newest, frames, &self.table, &self.layer);
                batch
                    .get(newest.wrapping_sub(lookahead::DEPTH - 2))
                    .inspect(|soon| self.chain.prefetch(soon.guess));
                if let Some(staged) = batch.get(newest.wrapping_sub(lookahead::DEPTH)) {
                    self.process(staged, frames);
                }
            }
        }
        self.settle_held(frames);
        if foresees {
            self.layer
                .classifier
                .iter_mut()
                .flat_map(|classifier| &mut classifier.foresight)
                .for_each(Foresight::forget);
        }
        batch.clear();
        self.staged = batch;
    }

    /// Shows the classifier each flow's first payload in the batch. The state before a later one is not known.
    #[inline(never)]
    fn foresee(&mut self, batch: &[Staged], frames: &(impl Frames + ?Sized)) {
        let (mut seen, Some(classifier)) = (HashSet::new(), &mut self.layer.classifier) else { return };
        let is_read = |job: &Job| matches!(job.headers.key.transport(), Transport::TCP | Transport::UDP);
        let firsts = batch.iter().filter(|Staged { job, hash, .. }| {
            is_read(job) && job.headers.end > job.headers.payload && seen.insert(*hash)
        });
        classifier.foresee(firsts.map(|Staged { job, hash, .. }| {
            (
                self.table.find(*hash, &job.headers.key).map(|slot| (&self.table[slot].flow, slot)),
                job.headers.payload(frames.frame(job)),
            )
        }));
    }

    #[inline(always)]
    fn process(&mut self, staged: &Staged, frames: &mut (impl Frames + ?Sized)) {
        let Some((tracked, deadline)) = self.table.confirm(staged.guess, &staged.job.headers.key) else {
            return self.process_any(staged, self.table.find(staged.hash, &staged.job.headers.key), frames);
        };
        // Most packets carry on an established connection that no verdict has touched or waits for.
        let (job, segment) = (&staged.job, staged.job.segment(frames.frame(&staged.job)));
        if self.reads_only_payload
            && tracked.flow.marks & (mark::UNINSPECTED | mark::DUMPED | mark::WOULD_DROP) == 0
            && tracked.flow.last_seen >= self.period_start
            && let Some(offset) = self.streams.reassembler.add_steady(&mut tracked.tcp, &segment)
        {
            tracked.flow.count(job);
            (tracked.expires, *deadline) = (self.steady_until, self.steady_until);
            if !segment.payload.is_empty() || !self.chain.packet_ends.is_empty() {
                self.inspect_steady(staged, offset, frames);
            }
        } else {
            self.process_any(staged, Some(staged.guess), frames);
        }
    }

    #[inline(never)]
    fn inspect_steady(&mut self, staged: &Staged, offset: u64, frames: &mut (impl Frames + ?Sized)) {
        let (job, slot, frame) = (&staged.job, staged.guess, frames.frame(&staged.job));
        let (_, _, mut inspector) = self.open(slot, Key::packet(job.number), Some(job.time));
        if let bytes @ [_, ..] = job.headers.payload(frame) {
            inspector.data(job.headers.sender, offset, bytes);
        }
        inspector.end_packet(job, frame);
        inspector.end_step();
        self.release(job, slot, frames);
        self.submit_if_full();
    }

    #[inline(never)]
    fn process_any(&mut self, staged: &Staged, found: Option<Slot>, frames: &mut (impl Frames + ?Sized)) {
        let (job, policy) = (&staged.job, self.chain.shared.policy);
        // The ends of a dropped connection hear nothing more, so nothing that they send closes or replaces it.
        let is_cut_off = |marks: u16| policy.is_enforced() && marks & mark::DROPPED != 0;
        let segment = job.segment(frames.frame(job));
        let is_tuple_in_question = found.is_some_and(|slot| !self.table[slot].tcp.surely_owns(&segment))
            && job.headers.key.transport() == Transport::TCP;
        let found = match is_tuple_in_question {
            true => self.choose_connection(staged.hash, &job.headers.key, &segment),
            false => found,
        };
        let (slot, is_new) = match found {
            Some(slot)
                if !self.streams.is_replaced(&self.table[slot].tcp, &segment)
                    || is_cut_off(self.table[slot].flow.marks) =>
            {
                (slot, false)
            }
            replaced => {
                if replaced.is_some() || self.table.is_full() {
                    self.settle_held(frames);
                }
                let Some(slot) = self.start_flow(staged, frames.frame(job), replaced) else {
                    return self.drop_packet(job, Cause::limit(Limit::Flows), frames);
                };
                if is_tuple_in_question {
                    self.mark_shared_tuple(staged.hash, &job.headers.key);
                }
                (slot, true)
            }
        };
        if !self.held.is_empty() && self.awaits_matches(slot) {
            self.settle_held(frames);
        }

        let (now, needs_payload, period_start) = (self.table.now(), self.needs_payload, self.period_start);
        let period = self.period;
        let (tcp, streams, mut inspector) = self.open(slot, Key::packet(job.number), Some(job.time));
        let (flow, chain) = (&mut *inspector.subject.flow, &mut *inspector.subject.chain);
        let is_update_due = flow.last_seen < period_start
            && job.time >= period_start
            && job.time.since(flow.first_seen).as_secs() >= period;
        flow.count(job);
        if is_new {
            chain.start_flow(flow, slot);
        }
        if !chain.arrivals.is_empty()
            && let Some(frame) = frames.in_transit(job)
        {
            chain.lend(Moment::Arrival, job, frame, flow, slot);
        }
        let transport = job.headers.key.transport();
        let is_read = |marks: u16| needs_payload && marks & (mark::UNINSPECTED | mark::DROP_PACKET) == 0;
        let mut normalised: Job;
        let (mut job, mut limit) = (job, None);
        if policy.is_inline && flow.is_inspected() {
            if job.is_cut() && policy.drops_at(Limit::Decoding) {
                limit = Some(Limit::Decoding);
            } else if transport == Transport::TCP && is_read(flow.marks) {
                normalised = *job;
                let is_safe = streams.normalise(slot, tcp, &mut normalised, frames);
                limit = (!is_safe && policy.drops_at(Limit::Reassembly)).then_some(Limit::Reassembly);
                job = &normalised;
            }
        }
        let frame = frames.frame(job);
        if !chain.packets.is_empty() {
            chain.call(chain.packets, Event::Packet(&job.packet(flow, frame)), flow, slot);
        }
        if let Some(limit) = limit.filter(|_| flow.is_inspected()) {
            chain.shared.refuse(flow, Refusal::Packet, Cause::limit(limit));
        }
        let segment = job.segment(frame);
        let marks = flow.marks;
        match transport {
            Transport::TCP if is_read(marks) => streams.add((slot, tcp), (job, frame), now, &mut inspector),
            // The receiver never gets a dropped segment, so its retransmission must count as new.
            Transport::TCP if marks & mark::DROP_PACKET != 0 => {}
            Transport::TCP => {
                streams.forget(slot);
                streams.reassembler.flush(tcp, &mut inspector);
                if needs_payload && !segment.payload.is_empty() && !tcp.has_ended(segment.sender) {
                    inspector.subject.flow.set_partial(segment.sender);
                }
                if !is_cut_off(marks) {
                    streams.reassembler.track(tcp, &segment);
                }
            }
            Transport::UDP if is_read(marks) && !segment.payload.is_empty() => {
                inspector.datagram(segment.sender, segment.payload)
            }
            _ => {}
        }
        inspector.end_packet(job, frame);
        if is_update_due {
            inspector.subject.chain.tell_all(Event::FlowUpdate, inspector.subject.flow, slot);
        }
        inspector.end_step();
        self.renew(slot);

        match &self.chain.shared.matching {
            Some(matching) if matching.decides && self.awaits_matches(slot) => self.held.push((*job, slot)),
            _ => self.release(job, slot, frames),
        }
        self.submit_if_full();
        if self.streams.reassembler.is_fuller_than(15)
            && (policy.is_dry_run || !policy.drops_at(Limit::Reassembly))
        {
            self.settle_held(frames);
            self.give_up_holes(Key::packet(job.number));
        }
    }

    /// Waits for all matches if any packets are held for them, and releases those.
    #[inline]
    fn settle_held(&mut self, frames: &mut (impl Frames + ?Sized)) {
        if !self.held.is_empty() {
            self.settle();
            let mut held = std::mem::take(&mut self.held);
            held.drain(..).for_each(|(job, slot)| self.release(&job, slot, frames));
            self.held = held;
        }
    }

    /// Carries out a packet's verdict.
    #[inline(always)]
    fn release(&mut self, job: &Job, slot: Slot, frames: &mut (impl Frames + ?Sized)) {
        if self.table[slot].flow.marks & (mark::REFUSED | mark::DUMPED) != 0
            || !self.chain.departures.is_empty()
        {
            self.release_unusual(job, slot, frames);
        }
    }

    #[inline(never)]
    fn release_unusual(&mut self, job: &Job, slot: Slot, frames: &mut (impl Frames + ?Sized)) {
        let flow = &mut self.table[slot].flow;
        if flow.marks & mark::DUMPED != 0 && self.dumps {
            self.chain.shared.output.dump(job.time, &job.packet(flow, frames.frame(job)));
        }
        if !self.chain.departures.is_empty()
            && let Some(frame) = frames.in_transit(job)
        {
            self.chain.lend(Moment::Departure, job, frame, flow, slot);
        }
        let key = Key::packet(job.number).flow(flow.serial).step(Step::Release);
        if flow.marks & mark::REFUSED != 0 {
            if self.chain.shared.policy.rewrites()
                && let Some(mut frame) = frames.in_transit(job)
            {
                self.answer(job, slot, &mut frame);
            }
            let flow = &mut self.table[slot].flow;
            flow.marks &= !(mark::DROP_PACKET | mark::WOULD_DROP_PACKET);
            if !flow.is_dropped() {
                flow.marks &= !(mark::REJECTED | mark::REJECTED << 1);
            }
            let cause = flow.cause;
            self.drop_packet(job, cause, frames);
        }
        self.chain.shared.output.cut(key);
    }

    fn drop_packet(&mut self, job: &Job, cause: Cause, frames: &mut (impl Frames + ?Sized)) {
        self.dropped.add(self.chain.name(cause), job.packets.into());
        if let Some(frame) = frames.in_transit(job) {
            *frame.is_dropped = !self.chain.shared.policy.is_dry_run;
        }
    }
}
