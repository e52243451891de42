//! A pipeline's flows: finding the one for each packet, keeping time for them, and ending them.

use std::time::Duration;

use flowmill_capture::prefer_huge_pages;
use flowmill_flow::tcp::{Connection, Phase, Reassembler, Sink};
use flowmill_flow::{FlowTable, Keyed, Slot, Tick};
use flowmill_packet::{FlowKey, HashSeed, Side, Timestamp, Transport};

use super::app::{App, AppLayer, Subject};
use super::chain::{Chain, Event};
use super::front::{Intake, Job};
use super::inspect::Inspector;
use super::lookahead::{self, Lookahead, Staged};
use super::matching::Piece;
use super::output::{Key, Output, Step};
use crate::api::flow::mark;
use crate::{EndReason, Error, Flow, FlowPhase, Limits, Module, Report};

/// Output is sent on when there is this much of it.
const OUTPUT_BYTES: usize = 512 << 10;
/// And after this many packets of the source, so that the other pipelines' output is not held up.
const OUTPUT_PACKETS: u64 = 32 << 10;
/// How many flows ahead the index is prefetched, when many end together.
const LOOKAHEAD: usize = 6;

/// Where a worker's results leave.
pub(crate) trait Outlet {
    /// Takes the sorted records out of `output`. No later record has a key below `watermark`.
    fn send(&mut self, output: &mut Output, watermark: Key);

    /// Learns that the flow with this hash has ended, after all packets before `number`.
    fn flow_ended(&mut self, _hash: impl FnOnce() -> u64, _number: u64) {}
}

/// Everything that a flow costs.
#[repr(C)]
pub(crate) struct Tracked {
    pub flow: Flow,
    tcp: Connection,
    pub app: App,
    match_epoch: u16,
    /// The table's deadline is earlier than this while reassembly waits for something.
    expires: Tick,
}

const _: () = assert!(FlowTable::<Tracked>::FLOW_BYTES <= 216);

impl Keyed for Tracked {
    #[inline(always)]
    fn key(&self) -> &FlowKey {
        &self.flow.key
    }
}

impl AsMut<Flow> for Tracked {
    fn as_mut(&mut self) -> &mut Flow {
        &mut self.flow
    }
}

/// The ticks of silence after which a flow ends.
struct Timeouts {
    transient: Tick,
    tcp: Tick,
    linger: Tick,
    datagram: Tick,
}

pub(crate) struct Worker<O> {
    table: FlowTable<Tracked>,
    reassembler: Reassembler,
    layer: AppLayer,
    chain: Chain,
    timeouts: Timeouts,
    /// When an established TCP flow expires that has a packet now.
    steady_until: Tick,
    needs_payload: bool,
    /// Whether that is all that modules need, and no verdict waits for matches.
    reads_only_payload: bool,
    dumps: bool,
    staged: Vec<Staged>,
    /// Packets of the present block whose verdicts wait for matches. No two are of one flow.
    held: Vec<(Job, Slot)>,
    due: Vec<Slot>,
    /// The packet number at which output was last sent.
    sent: u64,
    flows: u64,
    evicted: u64,
    dropped: u64,
    pub outlet: O,
}

impl<O: Outlet> Worker<O> {
    pub(crate) fn new(
        chain: Chain,
        layer: AppLayer,
        limits: &Limits,
        seed: HashSeed,
        dumps: bool,
        outlet: O,
    ) -> Self {
        let table = FlowTable::new(limits.flows, seed, prefer_huge_pages);
        // A packet comes up to a second after its tick, so one more makes the silence long enough.
        let ticks = |timeout: Duration| timeout.as_secs_f64().ceil().min(u32::MAX.into()) as Tick + 1;
        Self {
            table,
            reassembler: Reassembler::new(limits.flow_reorder_bytes, limits.reorder_bytes),
            layer,
            timeouts: Timeouts {
                transient: ticks(limits.transient_timeout),
                tcp: ticks(limits.tcp_timeout),
                linger: ticks(limits.linger),
                datagram: ticks(limits.datagram_timeout),
            },
            steady_until: ticks(limits.tcp_timeout),
            needs_payload: chain.needs_payload(),
            reads_only_payload: chain.needs_payload()
                && chain.packets.is_empty()
                && chain.shared.matching.as_ref().is_none_or(|matching| !matching.decides),
            chain,
            dumps,
            staged: Vec::new(),
            held: Vec::new(),
            due: Vec::new(),
            sent: 0,
            flows: 0,
            evicted: 0,
            dropped: 0,
            outlet,
        }
    }

    /// Processes the packets taken in since the last call. Their frames lie in `block`.
    #[inline(never)]
    pub(crate) fn run_staged(&mut self, block: &[u8]) {
        let mut batch = std::mem::take(&mut self.staged);
        if let [lone] = &mut batch[..] {
            lone.guess = self.table.guess(lone.hash);
            self.process(lone, block);
        } else if !batch.is_empty() {
            let mut lookahead = Lookahead::new(&batch);
            for newest in 0..batch.len() + lookahead::DEPTH {
                lookahead.step(&mut batch, newest, block, &self.table, &self.layer);
                batch
                    .get(newest.wrapping_sub(lookahead::DEPTH - 2))
                    .inspect(|soon| self.chain.prefetch(soon.guess));
                if let Some(staged) = batch.get(newest.wrapping_sub(lookahead::DEPTH)) {
                    self.process(staged, block);
                }
            }
        }
        if !self.held.is_empty() {
            self.settle(block);
        }
        batch.clear();
        self.staged = batch;
    }

    #[inline(always)]
    fn process(&mut self, staged: &Staged, block: &[u8]) {
        let Some((tracked, deadline)) = self.table.confirm(staged.guess, &staged.job.headers.key) else {
            return self.process_any(staged, self.table.find(staged.hash, &staged.job.headers.key), block);
        };
        // Most packets carry on an established connection that no verdict has touched or waits for.
        let (job, segment) = (&staged.job, staged.job.segment(block));
        if self.reads_only_payload
            && tracked.flow.marks & (mark::UNINSPECTED | mark::DUMPED) == 0
            && let Some(offset) = self.reassembler.add_steady(&mut tracked.tcp, &segment)
        {
            tracked.flow.count(job);
            (tracked.expires, *deadline) = (self.steady_until, self.steady_until);
            if !segment.payload.is_empty() || !self.chain.packet_ends.is_empty() {
                self.inspect_steady(staged, offset, segment.payload, block);
            }
        } else {
            self.process_any(staged, Some(staged.guess), block);
        }
    }

    #[inline(never)]
    fn inspect_steady(&mut self, staged: &Staged, offset: u64, bytes: &[u8], block: &[u8]) {
        let (job, slot) = (&staged.job, staged.guess);
        let (_, _, mut inspector) = self.open(slot, Key::packet(job.number), Some(job.time));
        if !bytes.is_empty() {
            inspector.data(job.headers.sender, offset, bytes);
        }
        inspector.end_packet(job, block);
        inspector.end_step();
        self.release(job, slot, block);
        self.submit_if_full();
    }

    #[inline(never)]
    fn process_any(&mut self, staged: &Staged, found: Option<Slot>, block: &[u8]) {
        let (job, headers, segment) = (&staged.job, &staged.job.headers, staged.job.segment(block));
        let (sender, transport) = (headers.sender, headers.key.transport());
        let (slot, is_new) = match found {
            Some(slot) if !self.table[slot].tcp.is_replaced_by(&segment) => (slot, false),
            replaced => (self.start_flow(staged, replaced, block), true),
        };
        if !self.held.is_empty() && self.awaits_matches(slot) {
            self.settle(block);
        }

        let (now, needs_payload) = (self.table.now(), self.needs_payload);
        let (tcp, reassembler, mut inspector) = self.open(slot, Key::packet(job.number), Some(job.time));
        let flow = &mut *inspector.subject.flow;
        flow.count(job);
        if is_new {
            inspector.subject.chain.start_flow(flow, slot);
        }
        if !inspector.subject.chain.packets.is_empty() {
            let packet = inspector.packet(job, block);
            inspector.call(inspector.subject.chain.packets, Event::Packet(&packet));
        }
        let marks = inspector.subject.flow.marks;
        let is_read = needs_payload && marks & (mark::UNINSPECTED | mark::DROP_PACKET) == 0;
        match transport {
            Transport::TCP if is_read => reassembler.add(tcp, &segment, now, &mut inspector),
            // The receiver never gets a dropped segment, so its retransmission must count as new.
            Transport::TCP if marks & mark::DROP_PACKET != 0 => {}
            Transport::TCP => {
                reassembler.flush(tcp, &mut inspector);
                reassembler.track(tcp, &segment);
            }
            Transport::UDP if is_read && !segment.payload.is_empty() => {
                inspector.datagram(sender, segment.payload)
            }
            _ => {}
        }
        inspector.end_packet(job, block);
        inspector.end_step();
        self.renew(slot);

        match &self.chain.shared.matching {
            Some(matching) if matching.decides && self.awaits_matches(slot) => self.held.push((*job, slot)),
            _ => self.release(job, slot, block),
        }
        self.submit_if_full();
    }

    #[inline(always)]
    fn submit_if_full(&mut self) {
        if self.chain.shared.matching.as_ref().is_some_and(|matching| matching.is_full()) {
            self.chain.collect_matches(&mut self.table, false);
        }
    }

    /// Borrows what it takes to work on one flow. Without a packet's `time`, the flow's latest stands in.
    #[inline(always)]
    fn open(
        &mut self,
        slot: Slot,
        moment: Key,
        time: Option<Timestamp>,
    ) -> (&mut Connection, &mut Reassembler, Inspector<'_>) {
        let Tracked { flow, tcp, app, match_epoch, .. } = &mut self.table[slot];
        (self.chain.shared.time, self.chain.last_link) = (time.unwrap_or(flow.last_seen), u8::MAX);
        let key = moment.flow(flow.serial);
        let subject = Subject { flow, app, slot, chain: &mut self.chain };
        let inspector = Inspector { subject, layer: &mut self.layer, epoch: match_epoch, key };
        (tcp, &mut self.reassembler, inspector)
    }

    /// Puts a flow's timeout off after a packet.
    #[inline(always)]
    fn renew(&mut self, slot: Slot) {
        let now = self.table.now();
        let Tracked { flow, tcp, expires, .. } = &mut self.table[slot];
        let timeout;
        (flow.phase, timeout) = match flow.transport() {
            Transport::TCP => match tcp.phase() {
                Phase::Opening => (FlowPhase::New, self.timeouts.transient),
                Phase::Established => (FlowPhase::Established, self.timeouts.tcp),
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
        let deadline = self.reassembler.deadline(tcp).map_or(*expires, |deadline| deadline.min(*expires));
        self.table.set_deadline(slot, deadline);
    }

    /// Carries out a packet's verdict.
    #[inline(always)]
    fn release(&mut self, job: &Job, slot: Slot, block: &[u8]) {
        let flow = &mut self.table[slot].flow;
        if flow.marks & (mark::DROPPED | mark::DROP_PACKET | mark::DUMPED) != 0 {
            if flow.marks & (mark::DROPPED | mark::DROP_PACKET) != 0 {
                self.dropped += u64::from(job.packets);
            }
            if flow.marks & mark::DUMPED != 0 && self.dumps {
                self.chain.shared.output.dump(
                    Key::packet(job.number).flow(flow.serial),
                    job,
                    job.frame(block),
                );
            }
            flow.marks &= !mark::DROP_PACKET;
        }
    }

    /// It may say yes wrongly, once in 65,536 epochs, which only costs a wait.
    #[inline(always)]
    fn awaits_matches(&self, slot: Slot) -> bool {
        self.chain
            .shared
            .matching
            .as_ref()
            .is_some_and(|matching| matching.epoch == self.table[slot].match_epoch)
    }

    /// Waits for all matches, and releases the packets that were held for them.
    fn settle(&mut self, block: &[u8]) {
        self.chain.collect_matches(&mut self.table, true);
        while let Some((job, slot)) = self.held.pop() {
            self.release(&job, slot, block);
        }
    }

    fn start_flow(&mut self, staged: &Staged, replaced: Option<Slot>, block: &[u8]) -> Slot {
        let Job { headers, time, number, .. } = &staged.job;
        if let Some(slot) = replaced {
            self.end_flow(slot, EndReason::PortReuse, Key::packet(*number), block);
        } else if self.table.is_full() {
            self.evict(Key::packet(*number), block);
        }
        self.flows += 1;
        let flow = Flow::new(headers, *time, *number);
        self.table.insert(
            staged.hash,
            Tracked { flow, tcp: Connection::default(), app: App::default(), match_epoch: 0, expires: 0 },
        )
    }

    /// Ends the flow that is nearest to its timeout, which spares established flows in a flood of new ones.
    #[cold]
    fn evict(&mut self, moment: Key, block: &[u8]) {
        while let Some((slot, deadline)) = self.table.take_nearest() {
            if deadline == self.table[slot].expires {
                self.evicted += 1;
                return self.end_flow(slot, EndReason::Evicted, moment, block);
            }
            self.wake(slot, deadline, moment);
        }
    }

    /// Lets reassembly give up what it waits for until `now`.
    fn wake(&mut self, slot: Slot, now: Tick, moment: Key) {
        let (tcp, reassembler, mut inspector) = self.open(slot, moment, None);
        reassembler.resume(tcp, now, &mut inspector);
        inspector.end_step();
        self.schedule(slot);
        self.submit_if_full();
    }

    fn end_flow(&mut self, slot: Slot, reason: EndReason, moment: Key, block: &[u8]) {
        if !self.held.is_empty() {
            self.settle(block);
        }
        let (tcp, reassembler, mut inspector) = self.open(slot, moment, None);
        inspector.subject.flow.end_reason = Some(reason);
        reassembler.flush(tcp, &mut inspector);
        for side in [Side::Low, Side::High] {
            inspector.push_to_matcher(side, tcp.position(side), Piece::End);
        }
        inspector.layer.finish(&mut inspector.subject);
        inspector.end_step();
        let key = inspector.key;
        if self.awaits_matches(slot) {
            self.settle(block);
        }
        let flow = &self.table[slot].flow;
        self.chain.shared.time = flow.last_seen;
        self.chain.end_flow(flow, slot);
        self.chain.shared.output.cut(key.step(Step::End));
        self.layer.count(flow);
        self.outlet.flow_ended(|| self.table.hash(&flow.key), moment.number());
        self.table.remove(slot);
    }

    /// Ends or wakes the flows in `due`, oldest first.
    fn attend(&mut self, moment: Key, reason: EndReason) {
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
                self.end_flow(slot, reason, moment, &[]);
            } else {
                self.wake(slot, self.table.now(), moment);
            }
        }
        self.due = due;
        // Woken flows may have given the matcher work that decides on them.
        if self.chain.shared.matching.as_ref().is_some_and(|matching| matching.decides) {
            self.settle(&[]);
        }
    }

    fn send(&mut self, watermark: Key) {
        self.settle(&[]);
        self.chain.shared.output.sort();
        self.outlet.send(&mut self.chain.shared.output, watermark);
        self.sent = watermark.number();
    }

    /// Sends the output on, given that all of this pipeline's packets before `number` are processed.
    #[inline]
    pub(crate) fn flush(&mut self, number: u64) {
        if number > self.sent || self.chain.shared.output.len() > 0 {
            self.send(Key::before(number));
        }
    }

    /// The same, if enough has gathered.
    #[inline]
    pub(crate) fn flush_if_due(&mut self, number: u64) {
        if self.chain.shared.output.len() >= OUTPUT_BYTES || number >= self.sent + OUTPUT_PACKETS {
            self.send(Key::before(number));
        }
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.dropped
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.chain.shared.failure.is_some()
    }

    pub(crate) fn module<M: Module>(&mut self) -> Option<&mut M> {
        self.chain.module()
    }

    /// Ends every flow.
    pub(crate) fn finish(mut self) -> Result<(Report, O), Error> {
        if !self.has_failed() {
            self.table.slots(&mut self.due);
            self.attend(Key::SHUTDOWN, EndReason::Shutdown);
            self.send(Key::LAST);
        }
        let tcp = self.reassembler.counters;
        let (flows, dropped, stream_bytes) = (self.flows, self.dropped, tcp.stream_bytes);
        let mut report = Report { flows, dropped, stream_bytes, pipelines: 1, ..Report::default() };
        self.layer.report(&self.chain, &mut report);
        self.chain.finish(&mut report)?;
        for (name, count) in [
            ("flow.evicted", self.evicted),
            ("tcp.gaps", tcp.gaps),
            ("tcp.gap_bytes", tcp.gap_bytes),
            ("tcp.out_of_order", tcp.out_of_order),
            ("tcp.out_of_window", tcp.out_of_window),
            ("tcp.reorder_limit", tcp.limit_reached),
            ("tcp.retransmitted", tcp.retransmitted),
        ] {
            report.counters.note(name, count);
        }
        Ok((report, self.outlet))
    }
}

impl<O: Outlet> Intake for Worker<O> {
    #[inline(always)]
    fn packet(&mut self, job: Job) {
        let hash = self.table.hash(&job.headers.key);
        self.staged.push(Staged { job, hash, guess: 0 });
    }

    fn datagram(&mut self, block: &[u8], job: Job, frame: &[u8]) {
        self.run_staged(block);
        self.packet(job);
        self.run_staged(frame);
    }

    fn tick(&mut self, block: &[u8], number: u64, now: Tick) {
        self.run_staged(block);
        self.chain.tick(Timestamp::from_secs(now));
        self.chain.shared.output.cut(Key::before(number));
        self.table.advance(now, &mut self.due);
        self.steady_until = now + self.timeouts.tcp;
        self.attend(Key::before(number), EndReason::Timeout);
    }
}
