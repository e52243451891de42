//! A dispatcher thread that decodes packets and feeds pipelines over rings, and those pipelines' loop.
//!
//! Frames are not copied. A ring carries a hold on a block of the capture, and then places in it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use flowmill_capture::{BATCH, Block, PcapFile, Read};
use flowmill_packet::HashSeed;
use flowmill_packet::simd::prefetch_at;
use flowmill_ring::{Batcher, Consumer, Idle, ring};

use super::affinity::{Affinity, Reporter};
use super::files::add_notes;
use super::merge::RingOutlet;
use super::{Control, Finished};
use crate::Dispatch;
use crate::monitor::Post;
use crate::stages::front::{Front, Intake, Job, Second};
use crate::stages::output::{Key, Output};
use crate::stages::worker::{Outlet, Worker};

const RING_ITEMS: usize = 4096;
/// How long an item waits for its batch to fill.
const FLUSH_TIMEOUT: Duration = Duration::from_micros(500);
/// A pipeline that gets no packet still hears how far the source is, this often.
const MARK_PACKETS: u64 = 8 << 10;

pub(super) enum Item {
    /// The following packets lie in this block.
    Block(Arc<Block>),
    Packet(Job),
    Datagram(Box<(Job, Vec<u8>)>),
    Tick {
        number: u64,
        second: Second,
    },
    /// All packets before this number have been handed out.
    Mark(u64),
}

struct Queue {
    items: Batcher<Item>,
    /// Which of the dispatcher's blocks the pipeline holds.
    block: u64,
    /// The last mark that it got.
    marked: u64,
}

pub(super) struct Dispatcher<'a> {
    queues: Vec<Queue>,
    affinity: Option<Affinity>,
    /// Where the search for the shortest queue starts, so that ties go round.
    turn: usize,
    block: Option<Arc<Block>>,
    blocks: u64,
    control: &'a Control,
}

impl<'a> Dispatcher<'a> {
    pub(super) fn new(mode: Dispatch, seed: HashSeed, control: &'a Control) -> Self {
        let affinity = (mode == Dispatch::Shortest).then(|| Affinity::new(seed));
        Self { queues: Vec::new(), affinity, turn: 0, block: None, blocks: 0, control }
    }

    pub(super) fn add_pipeline(&mut self, output: RingOutlet<'a>) -> (Consumer<Item>, DispatchedOutlet<'a>) {
        let (producer, inbox) = ring(RING_ITEMS);
        self.queues.push(Queue { items: Batcher::new(producer, BATCH, FLUSH_TIMEOUT), block: 0, marked: 0 });
        (inbox, DispatchedOutlet { output, reporter: self.affinity.as_mut().map(Affinity::add_pipeline) })
    }

    pub(super) fn run(mut self, mut source: PcapFile, mut front: Front, mut post: Post) -> Finished {
        let (mut records, mut failure, mut marked) = (Vec::new(), None, 0);
        while self.control.keeps_reading() {
            post.update(|| front.report());
            match source.read(&mut records) {
                Ok(Read::Batch(block)) => {
                    if !self.block.as_ref().is_some_and(|current| Arc::ptr_eq(current, &block)) {
                        (self.block, self.blocks) = (Some(block.clone()), self.blocks + 1);
                    }
                    front.admit_all(&records, block.bytes(), &mut self);
                    if front.next_number() >= marked + MARK_PACKETS {
                        marked = front.next_number();
                        self.mark(marked);
                    }
                    let now = Instant::now();
                    self.queues.iter_mut().for_each(|queue| queue.items.poll(now));
                }
                Ok(Read::Idle) => self.mark(front.next_number()),
                Ok(Read::End) => break,
                Err(error) => {
                    failure = Some(error.into());
                    break;
                }
            }
            self.affinity.iter_mut().for_each(Affinity::forget_ended);
        }
        let mut report = front.finish();
        add_notes(source, &mut report);
        (report, failure)
    }

    /// Tells each pipeline with room how far the source is, and publishes what waits.
    fn mark(&mut self, number: u64) {
        for queue in &mut self.queues {
            if queue.marked < number && queue.items.push(Item::Mark(number)).is_ok() {
                queue.marked = number;
            }
            queue.items.flush();
        }
    }

    /// Sends an item that belongs to the packet `number`, and waits for room.
    #[inline(always)]
    fn send(&mut self, pipeline: usize, number: u64, item: Item) {
        if let Err(item) = self.queues[pipeline].items.push(item) {
            self.send_when_room(pipeline, number, item);
        }
    }

    /// The full pipeline may itself be waiting for the output stage, and that for the others'
    /// watermarks, so they must hear how far the source is.
    #[cold]
    fn send_when_room(&mut self, pipeline: usize, number: u64, mut item: Item) {
        let mut idle = Idle::default();
        while let Err(refused) = self.queues[pipeline].items.push(item) {
            if self.control.is_aborted() {
                return;
            }
            if idle.is_napping() {
                self.queues[pipeline].marked = number;
                self.mark(number);
            }
            item = refused;
            idle.wait();
        }
    }

    #[inline(always)]
    fn owner(&mut self, job: &Job) -> usize {
        let (queues, turn) = (&self.queues, &mut self.turn);
        let Some(affinity) = &mut self.affinity else { return job.headers.key.share(queues.len()) };
        affinity.owner(&job.headers.key, job.number, || {
            *turn = (*turn + 1) % queues.len();
            let in_turn = (*turn..queues.len()).chain(0..*turn);
            in_turn.min_by_key(|&pipeline| queues[pipeline].items.producer().backlog()).unwrap_or(0)
        })
    }
}

impl Intake for Dispatcher<'_> {
    #[inline(always)]
    fn packet(&mut self, job: Job) {
        let pipeline = self.owner(&job);
        if std::mem::replace(&mut self.queues[pipeline].block, self.blocks) != self.blocks
            && let Some(block) = self.block.clone()
        {
            self.send(pipeline, job.number, Item::Block(block));
        }
        self.send(pipeline, job.number, Item::Packet(job));
    }

    fn datagram(&mut self, _: &[u8], job: Job, frame: &[u8]) {
        let pipeline = self.owner(&job);
        self.send(pipeline, job.number, Item::Datagram(Box::new((job, frame.to_vec()))));
    }

    fn tick(&mut self, _: &[u8], number: u64, second: Second) {
        for pipeline in 0..self.queues.len() {
            self.send(pipeline, number, Item::Tick { number, second });
            self.queues[pipeline].marked = number;
        }
    }
}

pub(super) struct DispatchedOutlet<'a> {
    output: RingOutlet<'a>,
    reporter: Option<Reporter>,
}

impl Outlet for DispatchedOutlet<'_> {
    fn send(&mut self, output: &mut Output, watermark: Key) {
        self.output.send(output, watermark);
    }

    fn flow_ended(&mut self, hash: impl FnOnce() -> u64, number: u64) {
        if let Some(reporter) = &mut self.reporter {
            reporter.add((hash(), number));
        }
    }
}

/// The loop of a pipeline behind a dispatcher.
pub(super) fn serve(
    mut inbox: Consumer<Item>,
    mut worker: Worker<DispatchedOutlet<'_>>,
    mut post: Post,
    control: &Control,
) -> Finished {
    let (mut items, mut idle) = (Vec::new(), Idle::default());
    let mut block: Option<Arc<Block>> = None;
    // All of this pipeline's packets before this number have been taken in.
    let mut reached = 0;
    while !control.is_aborted() && !worker.has_failed() {
        post.update(|| worker.report());
        worker.outlet.reporter.iter_mut().for_each(Reporter::send);
        if inbox.pop_into(&mut items, BATCH) == 0 {
            if inbox.is_finished() {
                break;
            } else if idle.is_napping() {
                worker.flush(reached);
            }
            idle.wait();
            continue;
        }
        idle.reset();
        for item in items.drain(..) {
            let mut bytes = block.as_deref().map_or(&[][..], Block::bytes);
            match item {
                Item::Packet(job) => {
                    prefetch_at(bytes, job.offset + job.headers.payload as usize);
                    reached = job.number + 1;
                    worker.packet(job);
                }
                Item::Block(next) => {
                    worker.run_staged(&mut bytes);
                    worker.enter_block(&next);
                    block = Some(next);
                }
                Item::Datagram(datagram) => {
                    reached = datagram.0.number + 1;
                    worker.datagram(bytes, datagram.0, &datagram.1);
                }
                Item::Tick { number, second } => {
                    reached = number;
                    worker.tick(bytes, number, second);
                }
                Item::Mark(number) => reached = number,
            }
        }
        worker.run_staged(&mut block.as_deref().map_or(&[][..], Block::bytes));
        worker.flush_if_due(reached);
    }
    control.finish(worker)
}
