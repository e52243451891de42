//! What one thread of a live run does around its pipeline: reading ports, and handing frames on and back.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flowmill_capture::Frame;
use flowmill_capture::live::{MOST_AWAY, monotonic};
use flowmill_core::{Error, Report};
use flowmill_flow::DatagramId;
use flowmill_packet::{Skip, Timestamp};

use super::clock::Clock;
use super::mesh::Node;
use super::ports::Ports;
use super::reorder::ReorderQueue;
use crate::batch::{Batch, Carrier, Parked, Passage};
use crate::control::Control;
use crate::ingress::{DecodedPacket, FrameTriage, JoinedDatagram, Router, Second, Triaged};
use crate::pipeline::Worker;
use crate::run::threads::{Feeder, Finished};

/// How often output is sent on, and so the longest sleep.
const FLUSH: Duration = Duration::from_millis(50);
/// How often the kernel's counts are read.
const COUNT: Duration = Duration::from_millis(200);
/// The sleep of a thread that waits for something that does not wake it.
const NAP: Duration = Duration::from_micros(500);
/// For so many nanoseconds after a frame, an inline thread looks for the next without sleeping, since being
/// woken takes longer than inspecting it.
const BUSY_POLL: u64 = 100_000;
/// The fragments that all readers together hold back, and the packets that all pipelines park. That leaves each port
/// room for other frames.
const HELD_FRAGMENTS: usize = MOST_AWAY / 2;
pub(super) const PARKED_PACKETS: usize = MOST_AWAY / 3;

/// How the threads of a run share the work.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// So many of the first have ports.
    pub readers: usize,
    /// Whether a flow belongs to the thread that reads it.
    pub keeps_own: bool,
    /// Whether packets are put in the order of their arrival first.
    pub reorders: bool,
}

/// What one thread sends another.
pub(super) enum Item<'a> {
    /// For the owner of its flow.
    Packet(DecodedPacket, Frame<'a>),
    /// The same, with those of its fragments that were held back.
    Datagram(Box<JoinedDatagram>, Vec<Frame<'a>>),
    /// For the reader that puts its datagram together.
    Fragment(Frame<'a>),
    /// For this port, of which a frame has been parked.
    Lingers(u16),
    /// For its port, with its verdict.
    Done(Frame<'a>),
}

/// Something that is done at intervals.
#[derive(Default)]
struct Periodic {
    /// When it is next due, on the monotonic clock.
    next: u64,
}

impl Periodic {
    fn is_due(&mut self, now: u64, interval: Duration) -> bool {
        let is_due = now >= self.next;
        if is_due {
            self.next = now + interval.as_nanos() as u64 - 1;
        }
        is_due
    }
}

pub(super) struct LiveWorker<'a, 'run> {
    layout: Layout,
    ports: Ports<'a>,
    node: Node<'run, Item<'a>>,
    triage: FrameTriage,
    router: Router,
    clock: Clock,
    reorder: ReorderQueue<Item<'a>>,
    /// The frames that a port has just given, and the items that other threads have just sent.
    received: Vec<Frame<'a>>,
    mail: Vec<Item<'a>>,
    /// The pipeline's next batch.
    batch: Batch<'a>,
    parked: Parked<'a>,
    /// Fragments that wait for the rest of their datagrams, and how many they are.
    held: HashMap<DatagramId, Vec<Frame<'a>>>,
    held_count: usize,
    /// When it was told to stop reading, and until when it polls without sleeping, on the monotonic clock.
    stopped_at: Option<u64>,
    polls_until: u64,
    flushing: Periodic,
    counting: Periodic,
    nudging: Periodic,
}

impl Feeder for LiveWorker<'_, '_> {
    fn start(&mut self, worker: &mut Worker) {
        worker.wake_with(self.node.waker());
    }

    fn feed(&mut self, worker: &mut Worker, control: &Control) -> ControlFlow<()> {
        if self.node.is_all_finished() {
            return ControlFlow::Break(());
        }
        let now = monotonic();
        self.keep_time(worker, now);
        if self.ports.failure.is_some() {
            self.node.mesh.is_broken.store(true, Relaxed);
        }
        if !control.keeps_reading() || self.node.mesh.is_broken.load(Relaxed) {
            self.stopped_at.get_or_insert(now);
        }

        let mut is_busy = self.read(now);
        self.node.deliver();
        if self.layout.reorders {
            self.node.set_watermark(self.ports.watermark());
        }
        is_busy |= self.take_mail();
        self.run_batch(worker);
        let is_closed = self.stopped_at.is_some() && self.ports.are_closed();
        if is_closed {
            self.triage.give_up_all();
            self.release_abandoned();
        }
        self.node.deliver();
        let has_unsent = self.ports.flush();
        if is_closed && self.ports.have_all_back() {
            self.node.finish();
        }

        if self.flushing.is_due(now, FLUSH) {
            worker.flush(self.clock.next_number());
        }
        if self.counting.is_due(now, COUNT) {
            self.ports.count();
        }
        if let Some(stamp) = self.reorder.first()
            && self.nudging.is_due(now, NAP)
        {
            self.node.nudge(self.layout.readers, stamp);
        }
        if is_busy {
            self.polls_until = if self.triage.policy.is_inline { monotonic() + BUSY_POLL } else { 0 };
        } else if now < self.polls_until {
            std::thread::yield_now();
        } else {
            let naps = has_unsent
                || self.stopped_at.is_some()
                || self.reorder.first().is_some()
                || self.ports.must_be_polled();
            let longest = if naps { NAP } else { FLUSH };
            let longest =
                worker.next_deadline().map_or(longest, |deadline| longest.min(deadline - Timestamp::now()));
            self.node.sleep(self.ports.descriptors(), longest, &mut self.mail);
        }
        ControlFlow::Continue(())
    }

    fn report(&self) -> Report {
        let mut report = self.triage.report();
        self.ports.report(&mut report);
        report
    }

    fn finish(mut self) -> Finished {
        self.ports.count();
        (self.report(), self.ports.failure.take().map(Error::Capture))
    }
}

impl<'a, 'run> LiveWorker<'a, 'run> {
    pub(super) fn new(
        layout: Layout,
        ports: Ports<'a>,
        node: Node<'run, Item<'a>>,
        triage: FrameTriage,
        router: Router,
        clock: Clock,
    ) -> Self {
        Self {
            layout,
            ports,
            node,
            triage,
            router,
            clock,
            reorder: ReorderQueue::new(),
            received: Vec::new(),
            mail: Vec::new(),
            batch: Batch::default(),
            parked: Parked::default(),
            held: HashMap::new(),
            held_count: 0,
            stopped_at: None,
            polls_until: 0,
            flushing: Periodic::default(),
            counting: Periodic::default(),
            nudging: Periodic::default(),
        }
    }

    fn keep_time(&mut self, worker: &mut Worker, now: u64) {
        if let Some(tick) = self.clock.advance(now) {
            let start = Timestamp::from_secs(Timestamp::now().as_secs());
            worker.enter_second(self.clock.next_number(), Second { tick, start });
            self.triage.advance(start);
            self.release_abandoned();
        }
    }

    /// Returns whether any port had frames.
    fn read(&mut self, now: u64) -> bool {
        let mut frames = std::mem::take(&mut self.received);
        let mut had_frames = false;
        for index in 0..self.ports.len() {
            let is_shed = self.ports.receive(index, now, self.stopped_at, &mut frames);
            had_frames |= !frames.is_empty();
            for frame in frames.drain(..) {
                if is_shed {
                    self.triage.pass_over(&frame, Skip::Overload);
                    self.ports.give_back(frame);
                } else {
                    self.route(frame);
                }
            }
        }
        self.received = frames;
        had_frames
    }

    /// Returns whether there was any.
    fn take_mail(&mut self) -> bool {
        // The readers' watermarks are read once for all that waits, and before the frames that they vouch for.
        let horizon = self.reorder.first().map(|_| self.node.horizon(self.layout.readers));
        let mut mail = std::mem::take(&mut self.mail);
        self.node.collect(&mut mail);
        let mut had_any = !mail.is_empty();
        mail.drain(..).for_each(|item| self.accept(item));
        self.mail = mail;
        while let Some(item) = horizon.and_then(|horizon| self.reorder.pop(horizon)) {
            self.act_on(item);
            had_any = true;
        }
        had_any
    }

    /// Sends a frame to whoever must see it next.
    #[inline]
    fn route(&mut self, mut frame: Frame<'a>) {
        let triaged = self.triage.triage(&mut frame);
        if !matches!(triaged, Triaged::Packet(_) | Triaged::Skipped(_)) && !frame.lingers {
            frame.lingers = true;
            self.ports.note_lingering(frame.port);
        }
        match triaged {
            Triaged::Packet(packet) => {
                return self.send(self.owner(&packet, &frame.bytes), Item::Packet(packet, frame));
            }
            Triaged::Skipped(reason) => self.release_skipped(frame, reason),
            Triaged::Elsewhere(reader) => self.send(reader, Item::Fragment(frame)),
            Triaged::Held(_) if !self.triage.policy.is_enforced() => self.release(frame),
            Triaged::Held(id) => {
                self.held.entry(id).or_default().push(frame);
                self.held_count += 1;
            }
            Triaged::Completed(id, datagram) => {
                let mut frames = self.take_held(id);
                frames.push(frame);
                match datagram {
                    Ok(datagram) => self.send(
                        self.owner(&datagram.packet, &datagram.bytes),
                        Item::Datagram(datagram, frames),
                    ),
                    Err(reason) => frames.into_iter().for_each(|frame| self.release_skipped(frame, reason)),
                }
            }
        }
        self.release_abandoned();
        while self.held_count > HELD_FRAGMENTS / self.layout.readers && self.triage.give_up_oldest() {
            self.release_abandoned();
        }
    }

    fn take_held(&mut self, id: DatagramId) -> Vec<Frame<'a>> {
        let frames = self.held.remove(&id).unwrap_or_default();
        self.held_count -= frames.len();
        frames
    }

    /// Releases the fragments of the datagrams that have been given up.
    fn release_abandoned(&mut self) {
        while let Some((id, reason)) = self.triage.pop_abandoned() {
            self.take_held(id).into_iter().for_each(|frame| self.release_skipped(frame, reason));
        }
    }

    #[inline]
    fn owner(&self, packet: &DecodedPacket, frame: &[u8]) -> usize {
        self.router.owner(&packet.headers, frame, self.layout.keeps_own.then_some(self.node.index))
    }

    #[inline]
    fn send(&mut self, to: usize, item: Item<'a>) {
        if to == self.node.index { self.accept(item) } else { self.node.post(to, item) }
    }

    #[inline]
    fn accept(&mut self, item: Item<'a>) {
        let last = match &item {
            Item::Packet(_, frame) => Some(frame),
            Item::Datagram(_, frames) => frames.last(),
            Item::Fragment(_) | Item::Lingers(_) | Item::Done(_) => None,
        };
        match last.filter(|_| self.layout.reorders) {
            Some(frame) => self.reorder.push(frame.stamp, item),
            None => self.act_on(item),
        }
    }

    #[inline]
    fn act_on(&mut self, item: Item<'a>) {
        match item {
            Item::Packet(packet, frame) => {
                let number = self.clock.take_number();
                self.batch.push(DecodedPacket { number, ..packet }, frame);
            }
            Item::Datagram(mut datagram, fragments) => {
                datagram.packet.number = self.clock.take_number();
                self.batch.push_datagram(datagram, fragments);
            }
            Item::Fragment(frame) => self.route(frame),
            Item::Lingers(port) => self.ports.note_lingering(port),
            Item::Done(frame) => self.ports.give_back(frame),
        }
    }

    /// Has the pipeline decide on its batch, and releases the frames that have their verdicts, earlier ones included.
    fn run_batch(&mut self, worker: &mut Worker) {
        let mut batch = std::mem::take(&mut self.batch);
        batch.run(worker, |passage| match passage {
            Passage::Decided(frame) => self.release(frame),
            Passage::Parked(number, carrier) => self.park(number, carrier),
        });
        self.batch = batch;
        worker.poll(self.clock.next_number(), Timestamp::now);
        if self.stopped_at.is_some() {
            worker.end_holds(self.clock.next_number());
        }
        for (number, decided) in worker.take_unparked() {
            if let Some(carrier) = self.parked.remove(&number) {
                carrier.conclude(decided, true, |frame| self.release(frame));
            }
        }
    }

    /// Keeps frames until their packet leaves the pipeline, and tells their ports not to wait for them.
    #[cold]
    fn park(&mut self, number: u64, mut carrier: Carrier<'a>) {
        for frame in carrier.frames_mut() {
            if !std::mem::replace(&mut frame.lingers, true) {
                self.send(self.ports.reader(frame), Item::Lingers(frame.port));
            }
        }
        self.parked.insert(number, carrier);
    }

    fn release_skipped(&mut self, frame: Frame<'a>, reason: Skip) {
        let is_dropped = self.triage.drops(reason, 1) && !self.triage.policy.is_dry_run;
        self.release(Frame { is_dropped, ..frame });
    }

    /// Sends a frame that has its verdict back to its port.
    #[inline]
    fn release(&mut self, frame: Frame<'a>) {
        match self.ports.reader(&frame) {
            reader if reader == self.node.index => self.ports.give_back(frame),
            reader => self.node.post(reader, Item::Done(frame)),
        }
    }
}
