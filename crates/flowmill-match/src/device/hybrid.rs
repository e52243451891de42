//! The backend that shares batches between a device and the CPU.
//!
//! The CPU's states are those after the last collected batch. So whatever the device cannot finish, for an
//! error or for too many hits, the CPU matches again from there.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::plan::PIECE;
use super::watch::Watch;
use super::{Device, DeviceAutomaton, Job, Plan, Routing, Usage, Walked};
use crate::compile::Automaton;
use crate::cpu::CpuBackend;
use crate::{Backend, BackendError, Batch, Chunk, Found, Start};

/// Enough threads to fill a large device, and a copy long enough to reach the bus's speed.
const BATCH_BYTES: usize = 4 << 20;
/// One thread walks a stream for expressions, and its batch waits for it. So a longer one is left to the CPU.
pub(super) const LONGEST_CHAIN: u32 = 8 << 10;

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
    device: Option<Box<dyn Device>>,
    pub(super) laid: Vec<Arc<DeviceAutomaton>>,
    cpu: CpuBackend,
    pub(super) routing: Routing,
    pub(super) prefers_packing: bool,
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
    /// Without a `routing`, it measures.
    pub(crate) fn new(
        laid: Vec<Arc<DeviceAutomaton>>,
        mut device: Box<dyn Device>,
        routing: Option<Routing>,
    ) -> Result<Self, BackendError> {
        laid.iter().try_for_each(|laid| device.load(&laid.table))?;
        let cpu = CpuBackend::new(laid.iter().map(|laid| laid.automaton.clone()).collect());
        let (flights, spare, latest, own_heads, usage) = Default::default();
        let mut hybrid = Self {
            device: Some(device),
            laid,
            cpu,
            routing: routing.unwrap_or(Routing::DEVICE),
            prefers_packing: false,
            watch: None,
            flights,
            spare,
            serial: 0,
            latest,
            own_heads,
            usage,
        };
        if routing.is_none() {
            let (routing, watch) = hybrid.calibrate();
            hybrid.routing = routing;
            hybrid.watch = Some(watch);
        }
        hybrid.usage = Usage { failure: hybrid.usage.failure.take(), ..Usage::default() };
        Ok(hybrid)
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
        let is_too_long = matches!(laid.automaton, Automaton::Table(_)) && len > LONGEST_CHAIN;
        let suits_device = self.device.is_some()
            && batch.len() >= self.routing.least_batch
            && len >= self.routing.least_chunk[laid.kind()];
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
            match laid.automaton {
                Automaton::Strings(_) => flight.plan.push_cut(job, goes_on),
                Automaton::Table(_) => flight.plan.push(job, goes_on),
            }
            flight.chunks.push(index);
            if let Some(watch) = &mut self.watch {
                watch.add_work(laid.kind(), len);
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
            if let (Automaton::Table(dfa), true) = (&laid.automaton, chunk.is_last) {
                Found::on_ending(dfa, laid.own(exit), index, chunk.len, found);
            } else if !chunk.is_last && chunk.next.is_none() {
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
    fn states(&mut self) -> &mut Vec<crate::State> {
        &mut self.cpu.states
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

    fn submit(&mut self, batch: &Batch) {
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
            // SAFETY: the jobs are those of the batch's chunks, with states of their tables. Batches come only from the
            // matcher and the calibration, which keep each until it is collected and release it before it moves.
            let submitted = unsafe {
                device.submit(&flight.plan, &batch.bytes, batch.bytes.capacity(), batch.stretch.as_ref())
            };
            if let Err(error) = submitted {
                self.fail(error);
            } else if device.registers_stretches() {
                self.usage.bytes_in_place += (batch.len() - batch.bytes.len()) as u64;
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
