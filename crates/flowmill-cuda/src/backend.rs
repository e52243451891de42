//! The backend: two batches in flight on one CUDA stream, whose order carries the DFA states on.

use std::sync::Arc;

use cust::context::CurrentContext;
use cust::error::{CudaError, CudaResult};
use cust::prelude::*;
use flowmill_match::{Backend, BackendError, Batch, Dfa, Found};

use crate::layout::{Automaton, Chunk, Hit, Span};
use crate::mirror::Mirror;

const BATCH_BYTES: usize = 4 << 20;
const DEPTH: usize = 2;
/// A batch with more hits than this is walked again on the host.
const HIT_CAPACITY: usize = 16 << 10;
const THREADS_PER_BLOCK: u32 = 128;

/// The buffers of one batch in flight.
struct Flight {
    chunks: Mirror<Chunk>,
    bytes: Mirror<u8>,
    spans: Mirror<Span>,
    hits: Mirror<Hit>,
    hit_count: Mirror<u32>,
    done: Event,
}

impl Flight {
    fn new() -> CudaResult<Self> {
        Ok(Self {
            chunks: Mirror::new(1)?,
            bytes: Mirror::new(1)?,
            spans: Mirror::new(1)?,
            hits: Mirror::new(HIT_CAPACITY)?,
            hit_count: Mirror::new(1)?,
            done: Event::new(EventFlags::DISABLE_TIMING)?,
        })
    }
}

/// Matches batches on the first CUDA device.
pub struct CudaBackend {
    dfas: Vec<Arc<Dfa>>,
    automata: DeviceBuffer<Automaton>,
    tables: DeviceBuffer<u32>,
    /// The state of each stream, which never leaves the device.
    states: DeviceBuffer<u32>,
    flights: Vec<Flight>,
    submitted: usize,
    collected: usize,
    stream: Stream,
    module: Module,
    /// Last, so that it is dropped last.
    context: Context,
}

/// `CudaError`'s `Display` asks the driver for the text, and panics if the driver is a stub.
fn failed(error: CudaError) -> BackendError {
    BackendError(format!("CUDA failed with {error:?}"))
}

impl CudaBackend {
    /// Opens the device and copies the automata to it.
    pub fn new(dfas: &[Arc<Dfa>]) -> Result<Self, BackendError> {
        if u32::try_from(dfas.iter().map(|dfa| dfa.table.len()).sum::<usize>()).is_err() {
            return Err(BackendError("the pattern tables are too large for the CUDA backend".into()));
        }
        Self::open(dfas).map_err(failed)
    }

    fn open(dfas: &[Arc<Dfa>]) -> CudaResult<Self> {
        cust::init(CudaFlags::empty())?;
        let context = Context::new(Device::get_device(0)?)?;
        let (mut automata, mut tables) = (Vec::new(), Vec::new());
        for dfa in dfas {
            let Dfa { classes, start, resume, first_match, .. } = **dfa;
            automata.push(Automaton { table: tables.len() as u32, start, resume, first_match, classes });
            tables.extend_from_slice(&dfa.table);
        }
        Ok(Self {
            dfas: dfas.to_vec(),
            automata: DeviceBuffer::from_slice(&automata)?,
            tables: DeviceBuffer::from_slice(&tables)?,
            states: DeviceBuffer::from_slice(&[0])?,
            flights: (0..DEPTH).map(|_| Flight::new()).collect::<CudaResult<_>>()?,
            submitted: 0,
            collected: 0,
            stream: Stream::new(StreamFlags::DEFAULT, None)?,
            module: Module::from_ptx(flowmill_kernels::DFA, &[])?,
            context,
        })
    }

    fn grow_states(&mut self, streams: usize) -> CudaResult<()> {
        if streams > self.states.len() {
            self.stream.synchronize()?;
            let mut states = self.states.as_host_vec()?;
            states.resize(streams.next_power_of_two(), 0);
            self.states = DeviceBuffer::from_slice(&states)?;
        }
        Ok(())
    }

    fn launch(&mut self, batch: &Batch) -> CudaResult<()> {
        CurrentContext::set_current(&self.context)?;
        self.grow_states(batch.streams)?;
        let (flight, stream, count) =
            (&mut self.flights[self.submitted % DEPTH], &self.stream, batch.chunks.len());
        flight.chunks.reserve(count)?;
        flight.spans.reserve(count)?;
        flight.bytes.reserve(batch.bytes.len())?;
        flight.chunks.host.iter_mut().zip(&batch.chunks).for_each(|(pinned, chunk)| *pinned = chunk.into());
        flight.bytes.host[..batch.bytes.len()].copy_from_slice(&batch.bytes);
        flight.hit_count.host[0] = 0;
        let kernel = self.module.get_function("walk_chunks")?;
        let blocks = (count as u32).div_ceil(THREADS_PER_BLOCK);
        self.submitted += 1;
        // SAFETY: the host leaves this flight alone until `collect` has waited for its event, and
        // `drop` waits for the stream. The arguments match the kernel's, and `Matcher` makes only
        // chunks whose automaton, stream, bytes and successor lie within these buffers.
        unsafe {
            flight.chunks.upload(count, stream)?;
            flight.bytes.upload(batch.bytes.len(), stream)?;
            flight.hit_count.upload(1, stream)?;
            launch!(kernel<<<blocks, THREADS_PER_BLOCK, 0, stream>>>(
                self.automata.as_device_ptr(),
                self.tables.as_device_ptr(),
                flight.chunks.device.as_device_ptr(),
                count as u32,
                flight.bytes.device.as_device_ptr(),
                self.states.as_device_ptr(),
                flight.spans.device.as_device_ptr(),
                flight.hits.device.as_device_ptr(),
                flight.hit_count.device.as_device_ptr(),
                HIT_CAPACITY as u32
            ))?;
            flight.spans.download(count, stream)?;
            flight.hits.download(HIT_CAPACITY, stream)?;
            flight.hit_count.download(1, stream)?;
        }
        flight.done.record(stream)
    }
}

impl Backend for CudaBackend {
    fn batch_bytes(&self) -> usize {
        BATCH_BYTES
    }

    fn depth(&self) -> usize {
        DEPTH
    }

    fn submit(&mut self, batch: &Batch) -> Result<(), BackendError> {
        if self.submitted - self.collected == DEPTH {
            return Err(BackendError("a CUDA batch was never collected".into()));
        }
        self.launch(batch).map_err(failed)
    }

    fn collect(&mut self, batch: &Batch, found: &mut Vec<Found>) -> Result<(), BackendError> {
        let flight = &self.flights[self.collected % DEPTH];
        CurrentContext::set_current(&self.context)
            .and_then(|()| flight.done.synchronize())
            .map_err(failed)?;
        self.collected += 1;
        let dfa_of = |chunk: u32| &*self.dfas[batch.chunks[chunk as usize].automaton as usize];
        let hits = flight.hits.host.get(..flight.hit_count.host[0] as usize);
        for hit in hits.unwrap_or_default() {
            Found::on_entering(dfa_of(hit.chunk), hit.state, hit.chunk, hit.read, found);
        }
        for ((index, chunk), span) in (0..).zip(&batch.chunks).zip(flight.spans.host.iter()) {
            let (dfa, mut state) = (dfa_of(index), span.entry);
            if hits.is_none() {
                for (read, &byte) in (1..).zip(batch.bytes_of(chunk)) {
                    state = dfa.step(state, byte);
                    if state >= dfa.first_match {
                        Found::on_entering(dfa, state, index, read, found);
                    }
                }
            }
            if chunk.is_last {
                Found::on_ending(dfa, span.exit, index, chunk.len, found);
            }
        }
        Ok(())
    }
}

impl Drop for CudaBackend {
    fn drop(&mut self) {
        let _ = CurrentContext::set_current(&self.context).and_then(|()| self.stream.synchronize());
    }
}
