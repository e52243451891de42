//! One thread of a live run.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flowmill_capture::live::{MOST_AWAY, monotonic};
use flowmill_capture::{Buffer, Frame};
use flowmill_flow::DatagramId;
use flowmill_packet::{Skip, Timestamp, amend_fragment};

use super::clock::Clock;
use super::lineup::Lineup;
use super::mesh::Node;
use super::ports::Ports;
use crate::monitor::Post;
use crate::run::merge::RingOutlet;
use crate::run::{Control, Finished};
use crate::stages::front::{Intake, Job};
use crate::stages::sorter::{Joined, Sorted, Sorter};
use crate::stages::worker::Worker;
use crate::{Error, Report};

/// How often output is sent on, and so the longest sleep.
const FLUSH: Duration = Duration::from_millis(50);
/// How often the kernel's counts are read, in nanoseconds.
const COUNT: u64 = 200_000_000;
/// The sleep of a thread that waits for something that does not wake it.
const NAP: Duration = Duration::from_micros(500);
/// For so many nanoseconds after a frame, an inline thread looks for the next without sleeping, since being
/// woken takes longer than inspecting it.
const VIGIL: u64 = 100_000;
/// The fragments that all readers together hold back, which leaves each port room for other frames.
const HELD_FRAGMENTS: usize = MOST_AWAY * 2 / 3;

/// How the threads of a run share the work.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// So many of the first have ports.
    pub readers: usize,
    /// Whether a flow belongs to the thread that reads it.
    pub keeps_own: bool,
    /// Whether packets are put in the order of their arrival first.
    pub lines_up: bool,
}

/// What one thread sends another.
pub(super) enum Item<'a> {
    /// For the owner of its flow.
    Packet(Job, Frame<'a>),
    /// The same, with those of its fragments that were held back.
    Datagram(Box<Joined>, Vec<Frame<'a>>),
    /// For the reader that puts its datagram together.
    Fragment(Frame<'a>),
    /// For its port, with its verdict.
    Done(Frame<'a>),
}

pub(super) struct Station<'a, 'run> {
    layout: Layout,
    ports: Ports<'a>,
    node: Node<'run, Item<'a>>,
    sorter: Sorter,
    worker: Worker<RingOutlet<'run>>,
    clock: Clock,
    lineup: Lineup<Item<'a>>,
    /// The frames of the packets that the worker has staged.
    batch: Vec<Frame<'a>>,
    /// Fragments that wait for the rest of their datagrams, and how many they are.
    held: HashMap<DatagramId, Vec<Frame<'a>>>,
    held_count: usize,
}

impl<'a, 'run> Station<'a, 'run> {
    pub(super) fn new(
        layout: Layout,
        ports: Ports<'a>,
        node: Node<'run, Item<'a>>,
        sorter: Sorter,
        worker: Worker<RingOutlet<'run>>,
        clock: Clock,
    ) -> Self {
        let (batch, held, held_count) = Default::default();
        Self { layout, ports, node, sorter, worker, clock, lineup: Lineup::new(), batch, held, held_count }
    }

    pub(super) fn run(mut self, mut post: Post, control: &Control) -> Finished {
        let (mut frames, mut mail) = (Vec::new(), Vec::new());
        let (mut stopped_at, [mut flush_at, mut count_at, mut nudge_at, mut sleep_at]) = (None, [0; 4]);
        while !self.node.is_all_finished() && !self.worker.has_failed() && !control.is_aborted() {
            let now = monotonic();
            self.keep_time(now);
            if self.ports.failure.is_some() {
                self.node.mesh.is_broken.store(true, Relaxed);
            }
            if !control.keeps_reading() || self.node.mesh.is_broken.load(Relaxed) {
                stopped_at.get_or_insert(now);
            }

            let mut is_busy = self.read(now, stopped_at, &mut frames);
            if self.node.deliver() && self.layout.lines_up {
                self.node.set_watermark(self.ports.watermark());
            }
            is_busy |= self.take_mail(&mut mail);
            self.run_batch();
            if stopped_at.is_some() && self.ports.are_closed() {
                self.sorter.give_up_all();
                self.release_settled();
            }
            let is_waiting = !self.node.deliver() | self.ports.flush();
            if stopped_at.is_some() && self.ports.are_closed() && self.ports.have_all_back() {
                self.node.finish();
            }

            let is_due = |at: &mut u64, interval: u64| {
                now >= *at && {
                    *at = now + interval;
                    true
                }
            };
            if self.worker.has_much_output() || is_due(&mut flush_at, FLUSH.as_nanos() as u64 - 1) {
                self.worker.flush(self.clock.next_number());
            }
            if is_due(&mut count_at, COUNT) {
                self.ports.count();
                post.update(|| self.report(self.worker.report()));
            }
            if let Some(stamp) = self.lineup.first().filter(|_| is_due(&mut nudge_at, NAP.as_nanos() as u64))
            {
                self.node.nudge(self.layout.readers, stamp);
            }
            if is_busy {
                sleep_at = if self.sorter.policy.is_inline { monotonic() + VIGIL } else { 0 };
            } else if now < sleep_at {
                std::thread::yield_now();
            } else {
                let naps = is_waiting || stopped_at.is_some() || self.lineup.first().is_some();
                self.node.sleep(self.ports.descriptors(), if naps { NAP } else { FLUSH }, &mut mail);
            }
        }
        self.ports.count();
        let (mut report, failure) = (self.report(Report::default()), self.ports.failure.take());
        let (totals, own_failure) = control.finish(self.worker);
        report.absorb(totals);
        (report, own_failure.or(failure.map(Error::Capture)))
    }

    fn report(&self, mut report: Report) -> Report {
        report.absorb(self.sorter.report());
        self.ports.report(&mut report);
        report
    }

    fn keep_time(&mut self, now: u64) {
        if let Some(second) = self.clock.advance(now) {
            let date = Timestamp::from_secs(Timestamp::now().as_secs());
            self.worker.enter_second(self.clock.next_number(), second, date);
            self.sorter.advance(date);
            self.release_settled();
        }
    }

    /// Returns whether any port had frames.
    fn read(&mut self, now: u64, stopped_at: Option<u64>, frames: &mut Vec<Frame<'a>>) -> bool {
        let mut had_frames = false;
        for index in 0..self.ports.len() {
            let is_shed = self.ports.receive(index, now, stopped_at, frames);
            had_frames |= !frames.is_empty();
            for frame in frames.drain(..) {
                if is_shed {
                    self.sorter.front.pass_over(&frame.record(self.sorter.link), Skip::Overload);
                    self.ports.settle(frame);
                } else {
                    self.sort(frame);
                }
            }
        }
        had_frames
    }

    /// Returns whether there was any.
    fn take_mail(&mut self, mail: &mut Vec<Item<'a>>) -> bool {
        let horizon = if self.layout.lines_up { self.node.horizon(self.layout.readers) } else { 0 };
        self.node.collect(mail);
        let mut had_any = !mail.is_empty();
        mail.drain(..).for_each(|item| self.take(item));
        while let Some(item) = self.lineup.pop(horizon) {
            self.act_on(item);
            had_any = true;
        }
        had_any
    }

    #[inline]
    fn sort(&mut self, mut frame: Frame<'a>) {
        let sorted = self.sorter.sort(&mut frame);
        if !matches!(sorted, Sorted::Packet(_) | Sorted::Stray(_)) && !frame.is_fragment {
            self.ports.note_fragment(&mut frame);
        }
        match sorted {
            Sorted::Packet(job) => return self.send(self.owner(&job), Item::Packet(job, frame)),
            Sorted::Stray(reason) => self.release_stray(frame, reason),
            Sorted::Elsewhere(reader) => self.send(reader, Item::Fragment(frame)),
            Sorted::Held(_) if !self.sorter.policy.is_enforced() => self.release(frame),
            Sorted::Held(id) => {
                self.held.entry(id).or_default().push(frame);
                self.held_count += 1;
            }
            Sorted::Completed(id, joined) => {
                let mut frames = self.take_held(id);
                frames.push(frame);
                match joined {
                    Ok(joined) => self.send(self.owner(&joined.job), Item::Datagram(joined, frames)),
                    Err(reason) => frames.into_iter().for_each(|frame| self.release_stray(frame, reason)),
                }
            }
        }
        self.release_settled();
        while self.held_count > HELD_FRAGMENTS / self.layout.readers && self.sorter.give_up_oldest() {
            self.release_settled();
        }
    }

    fn take_held(&mut self, id: DatagramId) -> Vec<Frame<'a>> {
        self.held.remove(&id).inspect(|frames| self.held_count -= frames.len()).unwrap_or_default()
    }

    /// Releases the fragments of the datagrams that have been given up.
    fn release_settled(&mut self) {
        while let Some((id, reason)) = self.sorter.pop_settled() {
            self.take_held(id).into_iter().for_each(|frame| self.release_stray(frame, reason));
        }
    }

    #[inline]
    fn owner(&self, job: &Job) -> usize {
        if self.layout.keeps_own { self.node.index } else { job.headers.key.share(self.node.count()) }
    }

    #[inline]
    fn send(&mut self, to: usize, item: Item<'a>) {
        if to == self.node.index { self.take(item) } else { self.node.post(to, item) }
    }

    #[inline]
    fn take(&mut self, item: Item<'a>) {
        let last = match &item {
            Item::Packet(_, frame) => Some(frame),
            Item::Datagram(_, frames) => frames.last(),
            Item::Fragment(_) | Item::Done(_) => None,
        };
        match last.filter(|_| self.layout.lines_up) {
            Some(frame) => self.lineup.push(frame.stamp, item),
            None => self.act_on(item),
        }
    }

    #[inline]
    fn act_on(&mut self, item: Item<'a>) {
        match item {
            Item::Packet(job, frame) => self.stage(job, frame),
            Item::Datagram(joined, frames) => self.judge_datagram(*joined, frames),
            Item::Fragment(frame) => self.sort(frame),
            Item::Done(frame) => self.ports.settle(frame),
        }
    }

    #[inline]
    fn stage(&mut self, job: Job, frame: Frame<'a>) {
        self.worker.packet(Job { number: self.clock.take_number(), offset: self.batch.len(), ..job });
        self.batch.push(frame);
    }

    fn run_batch(&mut self) {
        let mut batch = std::mem::take(&mut self.batch);
        self.worker.run_staged(&mut batch[..]);
        batch.drain(..).for_each(|frame| self.release(frame));
        self.batch = batch;
    }

    #[cold]
    fn judge_datagram(&mut self, Joined { job, mut bytes, first }: Joined, frames: Vec<Frame<'a>>) {
        self.run_batch();
        let is_from_second = frames.last().is_some_and(|frame| frame.is_from_second);
        let mut whole = [Frame { is_from_second, ..Frame::new(Buffer::Lent(&mut bytes), job.time) }];
        self.worker.packet(Job { number: self.clock.take_number(), ..job });
        self.worker.run_staged(&mut whole[..]);
        let [Frame { mark, is_dropped, mut replies, .. }] = whole;
        for mut frame in frames {
            let is_changed = self.sorter.policy.is_enforced()
                && amend_fragment(job.link, &mut frame.bytes, &first, &bytes);
            self.release(Frame {
                mark,
                is_dropped,
                is_changed,
                replies: std::mem::take(&mut replies),
                ..frame
            });
        }
    }

    fn release_stray(&mut self, frame: Frame<'a>, reason: Skip) {
        let is_dropped = self.sorter.drops(reason, 1) && !self.sorter.policy.is_dry_run;
        self.release(Frame { is_dropped, ..frame });
    }

    #[inline]
    fn release(&mut self, frame: Frame<'a>) {
        match self.ports.reader(&frame) {
            reader if reader == self.node.index => self.ports.settle(frame),
            reader => self.node.post(reader, Item::Done(frame)),
        }
    }
}
