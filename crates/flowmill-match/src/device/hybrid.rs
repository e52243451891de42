//! The backend that shares batches between a device and the CPU.
//!
//! The CPU's states are those after the last collected batch. So whatever the device cannot finish, for an
//! error or for too many hits, the CPU matches again from there.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Device, DeviceAutomaton, Job, Plan, Routing, Usage, Walked};
use crate::compile::Automaton;
use crate::cpu::CpuBackend;
use crate::{Backend, BackendError, Batch, Chunk, Found, Start};

/// Enough threads to fill a large device, and a copy long enough to reach the bus's speed.
const BATCH_BYTES: usize = 4 << 20;
/// A long chunk is cut in pieces of at least this, and of four times their overlap.
const PIECE: u32 = 512;

/// A batch that has been submitted.
#[derive(Default)]
struct Flight {
    plan: Plan,
    /// For each job, its chunk.
    chunks: Vec<u32>,
    /// The first chunks of the streams that are the device's.
    heads: Vec<u32>,
    /// The matches of the others.
    found: Vec<Found>,
}

pub(crate) struct Hybrid {
    /// Absent once it has failed.
    device: Option<Box<dyn Device>>,
    pub(super) laid: Vec<Arc<DeviceAutomaton>>,
    cpu: CpuBackend,
    pub(super) routing: Routing,
    flights: VecDeque<Flight>,
    spare: Vec<Flight>,
    /// The number of the latest batch, and for each stream, that of its latest on the device and its last job there.
    serial: u32,
    latest: Vec<(u32, u32)>,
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
            routing: Routing::DEVICE,
            flights,
            spare,
            serial: 0,
            latest,
            own_heads,
            usage,
        };
        hybrid.routing = routing.unwrap_or_else(|| hybrid.calibrate());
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

    /// The last job of a stream in the batch that is still in flight, if it has one.
    fn unfinished(&self, stream: u32) -> Option<u32> {
        let (serial, job) = self.latest[stream as usize];
        (stream != 0 && !self.flights.is_empty() && serial == self.serial.wrapping_sub(1)).then_some(job)
    }

    fn suits_device(&self, batch: &Batch, head: &Chunk) -> bool {
        let chain =
            std::iter::successors(Some(head), |chunk| chunk.next.map(|next| &batch.chunks[next as usize]));
        let least = self.routing.least_chunk[self.laid[head.automaton as usize].kind()];
        self.device.is_some()
            && batch.len() >= self.routing.least_batch
            && chain.map(|chunk| chunk.len).sum::<u32>() >= least
    }

    /// Adds the jobs for the chunks of one stream.
    fn plan(&mut self, batch: &Batch, head: u32, flight: &mut Flight) {
        let Chunk { automaton: table, stream, .. } = batch.chunks[head as usize];
        let (laid, earlier) = (&self.laid[table as usize], self.unfinished(stream));
        let overlap = laid.horizon.map(|horizon| horizon.next_multiple_of(16));
        for index in std::iter::successors(Some(head), |&index| batch.chunks[index as usize].next) {
            let chunk @ &Chunk { len, start, .. } = &batch.chunks[index as usize];
            let offset = batch.device_offset(chunk);
            let goes_on = start == Start::Continue && index != head;
            let entry = match earlier {
                _ if goes_on => 0,
                Some(job) if start == Start::Continue => Job::EARLIER | job,
                _ => laid.entry(start, self.cpu.states[stream as usize]),
            };
            // The pieces are equally long, and each after the first finds its state in the bytes before it.
            let count = overlap.map_or(1, |overlap| len / PIECE.max(4 * overlap)).max(1);
            let (piece, quiet) = (len.div_ceil(count).next_multiple_of(16), overlap.unwrap_or(0));
            flight.plan.push(Job { offset, len: len.min(piece), table, entry, next: 0, quiet: 0 }, goes_on);
            for at in (piece..len).step_by(piece.max(1) as usize) {
                let job = Job {
                    offset: offset + at - quiet,
                    len: quiet + piece.min(len - at),
                    table,
                    entry: 0,
                    next: 0,
                    quiet,
                };
                flight.plan.push(job, false);
            }
            flight.chunks.resize(flight.plan.jobs.len(), index);
        }
        self.latest[stream as usize] = (self.serial, flight.plan.jobs.len() as u32 - 1);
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
        let Walked { hits: Some(hits), exits } = device.collect()? else {
            self.usage.overflows += 1;
            return Ok(false);
        };
        for &[job, read, state] in hits {
            let (chunk, job) = (flight.chunks[job as usize], &flight.plan.jobs[job as usize]);
            let end = job.offset + read - batch.device_offset(&batch.chunks[chunk as usize]);
            self.laid[job.table as usize]
                .entered(state, |pattern, early| found.push(Found { chunk, end: end - early, pattern }));
        }
        let mut jobs = 0;
        for of_chunk in flight.chunks.chunk_by(|a, b| a == b) {
            jobs += of_chunk.len();
            let chunk = &batch.chunks[of_chunk[0] as usize];
            let laid = &self.laid[chunk.automaton as usize];
            if let (Automaton::Table(dfa), true) = (&laid.automaton, chunk.is_last) {
                Found::on_ending(dfa, laid.own(exits[jobs - 1]), of_chunk[0], chunk.len, found);
            } else if !chunk.is_last && chunk.next.is_none() {
                self.cpu.states[chunk.stream as usize] = laid.own(exits[jobs - 1]);
            }
        }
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
        self.device.as_ref().is_some_and(|device| device.registers_stretches())
    }

    fn submit(&mut self, batch: &Batch) {
        let (mut flight, streams) =
            (self.spare.pop().unwrap_or_default(), self.latest.len().max(batch.streams));
        self.serial = self.serial.wrapping_add(1);
        self.latest.resize(streams, (self.serial.wrapping_sub(2), 0));
        self.cpu.states.resize(streams.max(self.cpu.states.len()), 0);
        for (index, head) in (0..).zip(&batch.chunks).filter(|(_, chunk)| chunk.is_head) {
            if self.unfinished(head.stream).is_some() || self.suits_device(batch, head) {
                self.plan(batch, index, &mut flight);
            } else {
                self.own_heads.push(index);
            }
        }
        if let Some(device) = self.device.as_mut().filter(|_| !flight.heads.is_empty()) {
            flight.plan.finish();
            if let Err(error) =
                device.submit(&flight.plan, &batch.bytes, batch.bytes.capacity(), batch.stretch.as_ref())
            {
                self.fail(error);
            } else if device.registers_stretches() {
                self.usage.bytes_in_place += (batch.len() - batch.bytes.len()) as u64;
            }
        }
        self.cpu.run(batch, self.own_heads.drain(..), &mut flight.found);
        self.flights.push_back(flight);
    }

    fn collect(&mut self, batch: &Batch, found: &mut Vec<Found>) {
        let Some(mut flight) = self.flights.pop_front() else { return };
        found.append(&mut flight.found);
        let is_done = flight.heads.is_empty()
            || self.finish_on_device(batch, &flight, found).unwrap_or_else(|error| {
                self.fail(error);
                false
            });
        self.cpu.run(batch, flight.heads.drain(..).filter(|_| !is_done), found);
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
