//! The backend that shares batches between a device and the CPU.
//!
//! The CPU's states are those after the last collected batch. So whatever the device cannot finish, for an
//! error or for too many hits, the CPU matches again from there.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use flowmill_match::for_backends::{Backend, Batch, Chunk, CpuBackend, FlatAutomaton, Found};
use flowmill_match::{BackendError, Start, Usage};

use crate::device::{CudaDevice, Walked};
use crate::plan::{Job, PIECE, Plan};
use crate::watch::Watch;

/// Enough threads to fill a large device, and a copy long enough to reach the bus's speed.
const BATCH_BYTES: usize = 4 << 20;
/// One thread walks a stream for expressions, and its batch waits for it. So a longer one is left to the CPU.
pub(crate) const LONGEST_CHAIN: u32 = 8 << 10;

/// Which work goes to a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Routing {
    /// A smaller batch stays on the CPU.
    pub least_batch: usize,
    /// So does a stream with fewer bytes in its batch: for strings, and for expressions.
    pub least_chunk: [u32; 2],
}

impl Routing {
    /// All of it.
    pub const DEVICE: Self = Self { least_batch: 0, least_chunk: [0; 2] };
    /// None.
    pub const CPU: Self = Self { least_batch: usize::MAX, least_chunk: [u32::MAX; 2] };
}

/// An automaton's place in [`Routing::least_chunk`].
pub(crate) fn kind_of(automaton: &FlatAutomaton) -> usize {
    (!automaton.is_of_literals()).into()
}

/// A batch that has been submitted.
#[derive(Default)]
struct Flight {
    plan: Plan,
    /// For each job, its chunk.
    chunks: Vec<u32>,
    /// The first chunks of the streams that are the device's.
    heads: Vec<u32>,
    /// Those of the streams that the CPU matches once the batch before has left their states.
    later_heads: Vec<u32>,
    /// The matches of the others.
    found: Vec<Found>,
}

/// What a stream's state after a batch in flight will come from.
#[derive(Clone, Copy)]
enum Unfinished {
    Job(u32),
    Cpu,
}

pub(crate) struct Hybrid {
    /// Absent once it has failed.
    device: Option<CudaDevice>,
    pub(crate) laid: Vec<Arc<FlatAutomaton>>,
    cpu: CpuBackend,
    pub(crate) routing: Routing,
    pub(crate) prefers_packing: bool,
    /// It is there for as long as the routing is that of a race.
    watch: Option<Watch>,
    flights: VecDeque<Flight>,
    spare: Vec<Flight>,
    /// The number of the latest batch, and for each stream, that of the latest that was not matched at once.
    serial: u32,
    latest: Vec<(u32, Unfinished)>,
    own_heads: Vec<u32>,
    usage: Usage,
}

impl Hybrid {
    /// At first, all work goes to the device.
    pub(crate) fn new(laid: Vec<Arc<FlatAutomaton>>, mut device: CudaDevice) -> Result<Self, BackendError> {
        laid.iter().try_for_each(|laid| device.load(&laid.table))?;
        Ok(Self {
            device: Some(device),
            cpu: CpuBackend::new(&laid),
            laid,
            routing: Routing::DEVICE,
            prefers_packing: false,
            watch: None,
            flights: VecDeque::new(),
            spare: Vec::new(),
            serial: 0,
            latest: Vec::new(),
            own_heads: Vec::new(),
            usage: Usage::default(),
        })
    }

    /// Takes on the result of a race, and forgets the work of that.
    pub(crate) fn start_watched(&mut self, routing: Routing, watch: Watch) {
        self.routing = routing;
        self.watch = Some(watch);
        self.usage = Usage { failure: self.usage.failure.take(), ..Usage::default() };
    }

    /// Whether the device will ever get work.
    pub(crate) fn is_worthwhile(&self) -> bool {
        self.routing != Routing::CPU || self.usage.failure.is_some()
    }

    fn fail(&mut self, error: BackendError) {
        (self.device, self.usage.failure) = (None, Some(error.0));
    }

    /// Counts the time since `start` against the device, and gives it no further work if it has fallen behind.
    fn charge(&mut self, start: Instant) {
        if self.watch.as_mut().is_some_and(|watch| watch.add_time(start.elapsed())) {
            self.watch = None;
            self.routing = Routing::CPU;
            self.usage.retreats += 1;
        }
    }

    /// Whether a stream's state waits for the batch that is still in flight.
    fn unfinished(&self, stream: u32) -> Option<Unfinished> {
        let (serial, origin) = self.latest[stream as usize];
        (stream != 0 && !self.flights.is_empty() && serial == self.serial.wrapping_sub(1)).then_some(origin)
    }

    /// Gives the chunks of one stream to the device or to the CPU.
    fn route(&mut self, batch: &Batch, index: u32, flight: &mut Flight) {
        let head = &batch.chunks[index as usize];
        let chain =
            std::iter::successors(Some(head), |chunk| chunk.next.map(|next| &batch.chunks[next as usize]));
        let len: u32 = chain.map(|chunk| chunk.len).sum();
        let laid = &self.laid[head.automaton as usize];
        let is_too_long = !laid.is_of_literals() && len > LONGEST_CHAIN;
        let suits_device = self.device.is_some()
            && batch.size() >= self.routing.least_batch
            && len >= self.routing.least_chunk[kind_of(laid)];
        match self.unfinished(head.stream) {
            None if suits_device && !is_too_long => self.plan(batch, index, None, flight),
            None => self.own_heads.push(index),
            Some(Unfinished::Job(job)) if !is_too_long && self.routing != Routing::CPU => {
                self.plan(batch, index, Some(job), flight)
            }
            Some(_) => {
                self.latest[head.stream as usize] = (self.serial, Unfinished::Cpu);
                flight.later_heads.push(index);
            }
        }
    }

    /// Adds a job for each chunk of one stream, which may go on from an `earlier` job of the batch before.
    fn plan(&mut self, batch: &Batch, head: u32, earlier: Option<u32>, flight: &mut Flight) {
        let Chunk { automaton: table, stream, .. } = batch.chunks[head as usize];
        let laid = &self.laid[table as usize];
        for index in std::iter::successors(Some(head), |&index| batch.chunks[index as usize].next) {
            let chunk @ &Chunk { len, start, .. } = &batch.chunks[index as usize];
            let goes_on = start == Start::Continue && index != head;
            let entry = match earlier {
                _ if goes_on => 0,
                Some(job) if start == Start::Continue => Job::EARLIER | job,
                _ => laid.entry(start, self.cpu.states[stream as usize]),
            };
            let job = Job { offset: batch.device_offset(chunk), len, table, entry, ..Job::default() };
            if laid.is_of_literals() {
                flight.plan.push_cut(job, goes_on);
            } else {
                flight.plan.push(job, goes_on);
            }
            flight.chunks.push(index);
            if let Some(watch) = &mut self.watch {
                watch.add_work(kind_of(laid), len);
            }
        }
        self.latest[stream as usize] = (self.serial, Unfinished::Job(flight.plan.jobs.len() as u32 - 1));
        flight.heads.push(head);
    }

    /// Returns whether the device had all the results.
    fn finish_on_device(
        &mut self,
        batch: &Batch,
        flight: &Flight,
        found: &mut Vec<Found>,
    ) -> Result<bool, BackendError> {
        let Some(device) = &mut self.device else { return Ok(false) };
        let Walked { hits: Some(hits), exits, overrun } = device.collect()? else {
            self.usage.overflows += 1;
            return Ok(false);
        };
        for &[job, read, state, beyond] in hits {
            let chunk = flight.chunks[job as usize];
            self.laid[flight.plan.jobs[job as usize].table as usize].entered_beyond(
                state,
                beyond,
                |pattern, early| found.push(Found { chunk, end: read - early, pattern }),
            );
        }
        for (&index, &exit) in flight.chunks.iter().zip(exits) {
            let chunk = &batch.chunks[index as usize];
            let laid = &self.laid[chunk.automaton as usize];
            if chunk.is_last {
                laid.ended(exit, index, chunk.len, found);
            } else if chunk.next.is_none() {
                self.cpu.states[chunk.stream as usize] = laid.own(exit);
            }
        }
        let longest_walk = flight.plan.longest_chain().max(PIECE + overrun.max(PIECE));
        self.usage.longest_walk = self.usage.longest_walk.max(longest_walk);
        self.usage.most_threads =
            self.usage.most_threads.max(flight.plan.order.len() + flight.plan.pieces.len());
        self.usage.bytes += flight.plan.bytes;
        Ok(true)
    }
}

impl Backend for Hybrid {
    fn cpu(&mut self) -> &mut CpuBackend {
        &mut self.cpu
    }

    fn batch_bytes(&self) -> usize {
        BATCH_BYTES
    }

    fn depth(&self) -> usize {
        2
    }

    fn alignment(&self) -> usize {
        16
    }

    fn takes_stretches(&self) -> bool {
        !self.prefers_packing && self.device.as_ref().is_some_and(|device| device.registers_stretches())
    }

    unsafe fn submit(&mut self, batch: &Batch) {
        let (mut flight, streams) =
            (self.spare.pop().unwrap_or_default(), self.latest.len().max(batch.streams));
        let start = Instant::now();
        self.serial = self.serial.wrapping_add(1);
        self.latest.resize(streams, (self.serial.wrapping_sub(2), Unfinished::Cpu));
        self.cpu.states.resize(streams.max(self.cpu.states.len()), 0);
        for (index, _) in (0..).zip(&batch.chunks).filter(|(_, chunk)| chunk.is_head) {
            self.route(batch, index, &mut flight);
        }
        if let Some(device) = self.device.as_mut().filter(|_| !flight.heads.is_empty()) {
            flight.plan.finish();
            // SAFETY: the jobs are those of the batch's chunks, with states of their tables. The caller keeps the batch.
            let submitted = unsafe {
                device.submit(&flight.plan, &batch.bytes, batch.bytes.capacity(), batch.stretch.as_ref())
            };
            if let Err(error) = submitted {
                self.fail(error);
            } else if device.registers_stretches() {
                self.usage.bytes_in_place += (batch.size() - batch.bytes.len()) as u64;
            }
            self.charge(start);
        }
        self.cpu.run(batch, self.own_heads.drain(..), &mut flight.found);
        self.flights.push_back(flight);
    }

    fn collect(&mut self, batch: &Batch, found: &mut Vec<Found>) {
        let Some(mut flight) = self.flights.pop_front() else { return };
        found.append(&mut flight.found);
        self.cpu.run(batch, flight.later_heads.drain(..), found);
        let start = Instant::now();
        let is_done = flight.heads.is_empty()
            || self.finish_on_device(batch, &flight, found).unwrap_or_else(|error| {
                self.fail(error);
                false
            });
        self.cpu.run(batch, flight.heads.drain(..).filter(|_| !is_done), found);
        self.charge(start);
        flight.plan.clear();
        flight.chunks.clear();
        self.spare.push(flight);
    }

    fn release(&mut self, bytes: &[u8]) {
        self.device.iter_mut().for_each(|device| device.release(bytes));
    }

    fn usage(&self) -> Usage {
        self.usage.clone()
    }
}
