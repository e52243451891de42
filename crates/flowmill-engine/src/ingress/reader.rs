//! Reading captures for all pipelines together, with no thread set aside for it.
//!
//! A pipeline that is about to run out of packets does the next piece of the reading. That is either a scan, which
//! finds the records in a part of a mapped file, or a [`Stretch`] of the records that have been found. Locks are
//! taken for each of those, and never for a packet. The reading stays a bounded distance ahead of the slowest
//! pipeline, so a slow pipeline or a slow output holds it back.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use flowmill_capture::{BATCH, PcapFile, Read, Readiness, Record};
use flowmill_core::{Error, Report};

use super::balancer::Balancer;
use super::clock::PacketClock;
use super::decoder::PacketDecoder;
use super::fragments::FragmentJoiner;
use super::steering::Steering;
use super::stretch::Stretch;

/// The most stretches and scans that are under way. Each keeps up to 4 MiB of a capture in memory.
const MOST_UNDER_WAY: usize = 64;
/// A stretch takes no further records once it has this many bytes.
const STRETCH_BYTES: usize = 1 << 20;
/// With a device, a stretch is a batch for it. That takes this many bytes to fill, or records of 256 bytes.
const DEVICE_STRETCH_BYTES: usize = 4 << 20;
const DEVICE_STRETCH_RECORDS: usize = DEVICE_STRETCH_BYTES / 256;
/// No stretch waits longer than this for those of a pipe or a decompressor.
const STRETCH_PATIENCE: Duration = Duration::from_millis(5);
/// How often a pipeline without packets looks whether the run was stopped.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

/// What only one thread at a time may use to read.
struct Source {
    /// It is taken at the end.
    file: Option<PcapFile>,
    clock: PacketClock,
    next_number: u64,
    /// The number of stretches that have been read.
    stretches: u64,
    records: Vec<Record>,
}

/// A stretch that some pipelines have not finished.
struct Slot {
    /// It is absent while a thread decodes it.
    stretch: Option<Arc<Stretch>>,
    unfinished: usize,
}

/// The stretches that are under way, and what seals them.
struct Queue {
    slots: VecDeque<Slot>,
    /// The index of the first slot's stretch among all, and that of the first one that is not sealed.
    first: u64,
    sealed: u64,
    /// The number of all stretches, once the source has ended.
    total: Option<u64>,
    joiner: FragmentJoiner,
    balancer: Option<Balancer>,
    spares: Vec<Arc<Stretch>>,
    /// It goes up whenever a sleeping pipeline may have something to do.
    version: u64,
    sleepers: usize,
}

pub(crate) struct SharedReader {
    pipelines: usize,
    steering: Steering,
    /// Whether the owners are chosen as packets are decoded, and not by a balancer afterwards.
    steers_early: bool,
    /// Whether a read never waits for a pipe or a decompressor.
    is_mapped: bool,
    /// Whether a device searches each stretch.
    pub feeds_device: bool,
    source: Mutex<Source>,
    queue: Mutex<Queue>,
    changed: Condvar,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl SharedReader {
    pub(crate) fn new(
        file: PcapFile,
        pipelines: usize,
        steering: Steering,
        joiner: FragmentJoiner,
        balancer: Option<Balancer>,
    ) -> Self {
        Self {
            pipelines,
            steering,
            steers_early: pipelines > 1 && balancer.is_none(),
            is_mapped: file.is_mapped(),
            feeds_device: false,
            source: Mutex::new(Source {
                file: Some(file),
                clock: PacketClock::default(),
                next_number: 1,
                stretches: 0,
                records: Vec::new(),
            }),
            queue: Mutex::new(Queue {
                slots: VecDeque::new(),
                first: 0,
                sealed: 0,
                total: None,
                joiner,
                balancer,
                spares: Vec::new(),
                version: 0,
                sleepers: 0,
            }),
            changed: Condvar::new(),
        }
    }

    /// Each pipeline must have one, and take every stretch from it.
    pub(crate) fn handle(&self, decoder: PacketDecoder) -> ReaderHandle<'_> {
        ReaderHandle {
            shared: self,
            decoder,
            next: 0,
            seen_version: 0,
            notes: Report::default(),
            failure: None,
        }
    }

    /// Up to about half of the work is reading, and a few finished stretches let the pipelines drift apart.
    fn most_under_way(&self) -> usize {
        (self.pipelines * 3 / 4 + 4).min(MOST_UNDER_WAY)
    }

    /// About how many records a scan finds.
    fn scan_records(&self) -> usize {
        if self.feeds_device { DEVICE_STRETCH_RECORDS } else { BATCH * self.pipelines }
    }

    /// The records and the bytes at either of which a stretch takes no more.
    fn full_stretch(&self) -> (usize, usize) {
        match self.pipelines {
            _ if self.feeds_device => (DEVICE_STRETCH_RECORDS, DEVICE_STRETCH_BYTES * 7 / 8),
            // A sole pipeline takes one batch at a time, which fits its cache.
            1 => (16, STRETCH_BYTES),
            pipelines => (BATCH * pipelines / 2, STRETCH_BYTES),
        }
    }

    fn early_steering(&self) -> Option<&Steering> {
        self.steers_early.then_some(&self.steering)
    }

    fn wake_all(&self, mut queue: MutexGuard<'_, Queue>) {
        queue.version += 1;
        let has_sleepers = queue.sleepers > 0;
        drop(queue);
        if has_sleepers {
            self.changed.notify_all();
        }
    }
}

/// What a pipeline is to do next.
pub(crate) enum Next {
    /// Process this, and give it [back](ReaderHandle::release).
    Stretch(Arc<Stretch>),
    /// Ask again. The source has had nothing for a while.
    Idle,
    /// [Sleep](ReaderHandle::sleep), since other threads must act first.
    Sleep,
    End,
}

/// What has come of an offer to help with the reading.
#[derive(PartialEq)]
enum Help {
    Given,
    NotNeeded,
    SourceIsIdle,
}

/// One pipeline's end of the reader.
pub(crate) struct ReaderHandle<'a> {
    shared: &'a SharedReader,
    decoder: PacketDecoder,
    /// The index of the next stretch that it takes.
    next: u64,
    /// The queue's version when it last found nothing to do.
    seen_version: u64,
    /// What the source had to say, if this thread has come to its end.
    notes: Report,
    failure: Option<Error>,
}

impl ReaderHandle<'_> {
    /// Unless it `keeps_reading`, the source ends with what has been read.
    pub(crate) fn next(&mut self, keeps_reading: bool) -> Next {
        // With one stretch left it helps already, so that nobody runs dry.
        let mut reserve = u64::from(self.shared.pipelines > 1 && self.shared.is_mapped);
        loop {
            let queue = lock(&self.shared.queue);
            let waiting = queue.sealed - self.next;
            if (waiting > reserve || waiting > 0 && queue.total.is_some())
                && let Some(stretch) = &queue.slots[(self.next - queue.first) as usize].stretch
            {
                return Next::Stretch(stretch.clone());
            } else if queue.total == Some(self.next) {
                return Next::End;
            }
            self.seen_version = queue.version;
            drop(queue);
            match self.help(keeps_reading) {
                Help::NotNeeded if waiting == 0 => return Next::Sleep,
                Help::SourceIsIdle => return Next::Idle,
                _ => reserve = 0,
            }
        }
    }

    /// The stretch after the one that the pipeline has, if that can be had without waiting.
    pub(crate) fn peek(&mut self, keeps_reading: bool) -> Option<Arc<Stretch>> {
        loop {
            let queue = lock(&self.shared.queue);
            if self.next + 1 < queue.sealed {
                return queue.slots[(self.next + 1 - queue.first) as usize].stretch.clone();
            }
            drop(queue);
            if !self.shared.is_mapped || self.help(keeps_reading) != Help::Given {
                return None;
            }
        }
    }

    /// Says that the pipeline has finished the stretch that it was given last.
    pub(crate) fn release(&mut self, stretch: Arc<Stretch>) {
        drop(stretch);
        let mut queue = lock(&self.shared.queue);
        let index = (self.next - queue.first) as usize;
        self.next += 1;
        queue.slots[index].unfinished -= 1;
        let finished = queue.slots.pop_front_if(|slot| slot.unfinished == 0);
        let Some(mut stretch) = finished.and_then(|slot| slot.stretch) else { return };
        queue.first += 1;
        drop(queue);
        // Giving pages back takes a system call, which is made without the lock.
        if let Some(stretch) = Arc::get_mut(&mut stretch) {
            stretch.release_blocks();
        }
        let mut queue = lock(&self.shared.queue);
        queue.spares.push(stretch);
        queue.version += 1;
        if queue.sleepers > 0 {
            self.shared.changed.notify_one();
        }
    }

    /// Waits until something has changed since [`Next::Sleep`], or for a moment.
    pub(crate) fn sleep(&self) {
        let mut queue = lock(&self.shared.queue);
        if queue.version == self.seen_version {
            queue.sleepers += 1;
            let woken = self.shared.changed.wait_timeout(queue, LONGEST_SLEEP);
            woken.unwrap_or_else(PoisonError::into_inner).0.sleepers -= 1;
        }
    }

    /// Does one piece of the reading, if there is one to do.
    fn help(&mut self, keeps_reading: bool) -> Help {
        let shared = self.shared;
        // A thread that waits for a pipe must not keep the others from their packets.
        let source =
            if shared.is_mapped { Some(lock(&shared.source)) } else { shared.source.try_lock().ok() };
        let Some(mut source) = source else { return Help::NotNeeded };
        let Some(file) = &mut source.file else { return Help::NotNeeded };
        if !keeps_reading {
            self.close(&mut source);
            return Help::Given;
        }
        let room = shared.most_under_way() - lock(&shared.queue).slots.len();
        let readiness = file.readiness();
        if readiness != Readiness::Scanned
            && shared.pipelines > 1
            && let Some(scan) = file.claim(shared.scan_records(), room)
        {
            drop(source);
            scan.run();
            return Help::Given;
        }
        if room == 0 || readiness == Readiness::BeingScanned {
            return Help::NotNeeded;
        }
        self.make_stretch(source, readiness)
    }

    fn make_stretch(&mut self, mut source: MutexGuard<'_, Source>, readiness: Readiness) -> Help {
        let shared = self.shared;
        let mut spare = lock(&shared.queue).spares.pop().unwrap_or_default();
        let stretch = Arc::get_mut(&mut spare).expect("no pipeline holds a stretch that it has released");
        stretch.restart(source.next_number, shared.pipelines);
        let has_ended = self.fill(&mut source, stretch, readiness);
        let is_empty = stretch.len() == 0;
        let index = source.stretches;
        if !is_empty {
            source.next_number = stretch.end_number();
            source.stretches += 1;
            lock(&shared.queue).slots.push_back(Slot { stretch: None, unfinished: shared.pipelines });
        }
        if has_ended {
            self.close(&mut source);
        }
        drop(source);
        if is_empty {
            lock(&shared.queue).spares.push(spare);
            return if has_ended { Help::Given } else { Help::SourceIsIdle };
        }
        stretch.decode(&mut self.decoder, shared.early_steering());
        let mut queue = lock(&shared.queue);
        let place = (index - queue.first) as usize;
        queue.slots[place].stretch = Some(spare);
        self.seal(queue);
        Help::Given
    }

    /// Reads records into `stretch`, and returns whether the source has ended.
    fn fill(&mut self, source: &mut Source, stretch: &mut Stretch, readiness: Readiness) -> bool {
        let Source { file: Some(file), clock, records, .. } = source else { return true };
        let (full_records, full_bytes) = self.shared.full_stretch();
        let deadline = (!self.shared.is_mapped).then(|| Instant::now() + STRETCH_PATIENCE);
        let mut bytes: usize = 0;
        loop {
            match file.read(records) {
                Ok(Read::Batch(block)) => bytes += stretch.append(records, block, clock),
                Ok(Read::Idle) => return false,
                Ok(Read::End) => return true,
                Err(error) => {
                    self.failure = Some(error.into());
                    return true;
                }
            }
            let is_full =
                stretch.len() >= full_records || bytes >= full_bytes || !stretch.has_room_for_block();
            if is_full
                || deadline.is_some_and(|deadline| Instant::now() > deadline)
                || file.readiness() != readiness
            {
                return false;
            }
        }
    }

    /// Ends the reading.
    fn close(&mut self, source: &mut Source) {
        if let Some(file) = source.file.take() {
            let notes = file.finish();
            self.notes.skipped.note("damaged_record", notes.damaged);
            self.notes.counters.note("clock.stray_timestamps", notes.stray_timestamps);
            self.notes.warnings = notes.warnings;
        }
        let mut queue = lock(&self.shared.queue);
        queue.total = Some(source.stretches);
        self.seal(queue);
    }

    /// Seals the decoded stretches whose turn has come, and so shows them to the pipelines.
    fn seal(&mut self, mut guard: MutexGuard<'_, Queue>) {
        let queue = &mut *guard;
        while let Some(slot) = queue.slots.get_mut((queue.sealed - queue.first) as usize)
            && let Some(stretch) = slot.stretch.as_mut().and_then(Arc::get_mut)
        {
            stretch.join_fragments(&mut queue.joiner, &mut self.decoder, self.shared.early_steering());
            if let Some(balancer) = &mut queue.balancer {
                stretch.balance(balancer, &self.shared.steering);
            }
            queue.sealed += 1;
        }
        if queue.total == Some(queue.sealed) {
            queue.joiner.give_up_all(&mut self.decoder);
        }
        self.shared.wake_all(guard);
    }

    /// The totals of what this thread has read.
    pub(crate) fn report(&self) -> Report {
        self.decoder.report()
    }

    /// The same with the source's warnings and its failure, if this thread has met them.
    pub(crate) fn finish(mut self) -> (Report, Option<Error>) {
        self.notes.absorb(self.decoder.report());
        (self.notes, self.failure)
    }
}
