//! The copies and launches of the batches. The files in `kernels/pipeline` say what each kernel does.
//!
//! A batch is loaded, ordered, inspected and collected. Loading needs nothing of earlier batches, so it overlaps them.
//! The other steps use the table of connections, and begin when the batch before has been collected.

mod flight;
mod memory;
mod piece;

use std::sync::Arc;

use flowmill_cuda::cust::error::CudaResult;
use flowmill_cuda::{Gpu, argument};

use crate::DeviceBuilder;
use crate::layout::{BINS, Batch, Counts, Ends, Finding, Flow, Segment};
use crate::module::Hook;
use flight::Flight;
use memory::{Lasting, Loaded};
pub(crate) use piece::{Piece, PieceMemory, PinnedBytes};

/// One batch is loaded while the next older one is inspected, and the host reads the results of the oldest.
const FLIGHTS: usize = 3;
/// The room for findings grows up to this. A flow whose findings do not fit goes to the host.
const MOST_FINDINGS: usize = 1 << 22;

/// What the device has made of a batch. Until that is collected, there are only the fates from decoding and the segments.
pub(crate) struct Returned<'a> {
    pub fates: &'a [u32],
    pub segments: &'a [Segment],
    pub flows: &'a [Flow],
    pub findings: &'a [Finding],
    /// The frames, if a module may have changed them.
    pub bytes: &'a [u8],
    words: &'a [u32],
    width: usize,
}

impl Returned<'_> {
    /// The modules' states for one of the flows.
    pub(crate) fn words_of(&self, flow: usize) -> &[u32] {
        &self.words[flow * self.width..][..self.width]
    }
}

/// Batches are known by their numbers, which count up from 0.
pub(crate) struct Stages {
    gpu: &'static Gpu,
    flights: Vec<Flight>,
    modules: Vec<Loaded>,
    lasting: Lasting,
    /// The counts after the last batch that was collected, and the second of the last that was ordered.
    counts: Counts,
    now: u32,
}

impl Stages {
    pub(crate) fn new(builder: &DeviceBuilder, seed: u64) -> CudaResult<Self> {
        let gpu = Gpu::of(builder.device)?;
        let mut modules: Vec<Loaded> = Vec::new();
        let mut first_word: usize = 0;
        for (index, module) in builder.modules.iter().enumerate() {
            modules.push(Loaded::new(gpu, module, index, first_word)?);
            first_word += module.words();
        }
        let lasting = Lasting::new(builder)?;
        let batch = Batch {
            lasting: lasting.addresses(),
            seed,
            slot_mask: builder.slots() as u32 - 1,
            exile_mask: lasting.exiles as u32 - 1,
            shared_mask: lasting.shared.host.len() as u32 / 2 - 1,
            state_words: first_word as u32,
            ..Batch::default()
        };
        let kernels = gpu.module(flowmill_kernels::PIPELINE)?;
        let flights =
            (0..FLIGHTS).map(|_| Flight::new(kernels, batch)).collect::<CudaResult<Vec<Flight>>>()?;
        let counts = Counts { free_buffers: builder.segments as u32, ..Counts::default() };
        Ok(Self { gpu, flights, modules, lasting, counts, now: 0 })
    }

    pub(crate) fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// Starts copying and decoding a batch.
    pub(crate) fn load(&mut self, number: usize, piece: &Arc<Piece>) -> CudaResult<()> {
        let expected = (2 * self.counts.findings as usize).max(piece.bytes().len() / 64);
        self.gpu.enter()?;
        self.flights[number % FLIGHTS].load(self.gpu, piece, expected.clamp(1 << 10, MOST_FINDINGS))
    }

    /// Puts a batch's packets in order in the second `now`, and waits for that.
    pub(crate) fn order(&mut self, number: usize, now: u32) -> CudaResult<()> {
        self.gpu.enter()?;
        let flight = &mut self.flights[number % FLIGHTS];
        let count = flight.packets();
        flight.batch.now = now;
        flight.counts.host[0] = Counts { free_buffers: self.counts.free_buffers, ..Counts::default() };
        // SAFETY: the batch has been loaded, so the flight is busy until it has waited. The kernels take only the batch.
        unsafe {
            flight.counts.upload(1, &flight.stream)?;
            if std::mem::replace(&mut self.now, now) != now {
                flight.launch("expire", flight.batch.slot_mask as usize + 1, &[])?;
            }
            for name in ["connect_packets", "pair_packets", "gather_packets", "order_flows"] {
                flight.launch(name, count, &[])?;
            }
            flight.scratch.fates.download(count, &flight.stream)?;
            flight.scratch.segments.download(count, &flight.stream)?;
        }
        flight.wait()
    }

    /// Starts on all later stages of an ordered batch. The flows `strays` are the host's from now on.
    pub(crate) fn inspect(&mut self, number: usize, strays: &[Ends]) -> CudaResult<()> {
        let flight = &mut self.flights[number % FLIGHTS];
        let count = flight.packets();
        let stray_count = strays.len() as u32;
        let stray_address = flight.scratch.strays.address();
        flight.scratch.strays.host[..strays.len()].copy_from_slice(strays);
        flight.is_busy = true;
        // SAFETY: the flight is busy until it has waited, and only `collect` reads the shared table. These are the
        // kernels' arguments, and their order.
        unsafe {
            flight.scratch.strays.upload(strays.len(), &flight.stream)?;
            flight.launch(
                "exile_strays",
                strays.len(),
                &[argument(&stray_address), argument(&stray_count)],
            )?;
            flight.launch("mark_exiled", count, &[])?;
            call(flight, &self.modules, Hook::Packets)?;
            call(flight, &self.modules, Hook::Streams)?;
            for name in ["free_flows", "keep_segments", "commit_flows"] {
                flight.launch(name, count, &[])?;
            }
            let may_be_changed = call(flight, &self.modules, Hook::Forward)?;
            flight.launch("collect_fates", count, &[])?;
            flight.bytes.download(if may_be_changed { flight.byte_count } else { 0 }, &flight.stream)?;
            flight.scratch.fates.download(count, &flight.stream)?;
            self.lasting.shared.download(self.lasting.shared.host.len(), &flight.stream)?;
            flight.counts.download(1, &flight.stream)
        }
    }

    /// Waits for the results of the batch that is being inspected, and returns the shared table as that has left it.
    pub(crate) fn collect(&mut self, number: usize) -> CudaResult<&[u64]> {
        self.gpu.enter()?;
        let flight = &mut self.flights[number % FLIGHTS];
        flight.wait()?;
        self.counts = flight.counts.host[0];
        let flows = self.counts.flows as usize;
        flight.is_busy = true;
        // SAFETY: the flight is busy until it has waited.
        unsafe {
            flight.scratch.flows.download(flows, &flight.stream)?;
            flight.scratch.flow_states.download(flows * flight.batch.state_words as usize, &flight.stream)?;
            flight
                .findings
                .download(self.counts.findings.min(flight.batch.finding_room) as usize, &flight.stream)?;
        }
        flight.wait().map(|()| &self.lasting.shared.host[..])
    }

    /// The results of a batch that has been ordered or collected.
    pub(crate) fn returned(&self, number: usize) -> Returned<'_> {
        let flight = &self.flights[number % FLIGHTS];
        assert!(!flight.is_busy, "the device is still at work on the batch");
        let Counts { flows, findings, .. } = flight.counts.host[0];
        Returned {
            fates: &flight.scratch.fates.host[..flight.packets()],
            segments: &flight.scratch.segments.host[..flight.packets()],
            flows: &flight.scratch.flows.host[..flows as usize],
            findings: &flight.findings.host[..findings.min(flight.batch.finding_room) as usize],
            bytes: &flight.bytes.host,
            words: &flight.scratch.flow_states.host,
            width: flight.batch.state_words as usize,
        }
    }
}

/// Launches the modules that have a hook, and returns whether there were any.
///
/// # Safety
/// The flight's batch must have been ordered.
unsafe fn call(flight: &Flight, modules: &[Loaded], hook: Hook) -> CudaResult<bool> {
    let count = flight.packets();
    let of_packets = u32::from(hook == Hook::Forward);
    let mut is_called = false;
    for loaded in modules {
        let Some((_, name)) = loaded.kernels.iter().find(|kernel| kernel.0 == hook) else { continue };
        // SAFETY: these are the arguments of the sorting kernels, and those that `FLOWMILL_MODULE` gives a module's.
        unsafe {
            // The module before may have given flows other keys.
            for (name, threads) in
                [("sort_count", count), ("sort_sum", BINS), ("sort_place", count.max(BINS))]
            {
                flight.launch(name, threads, &[argument(&of_packets)])?;
            }
            let arguments = [argument(&flight.batch), argument(&loaded.binding)];
            Gpu::launch(&flight.stream, &loaded.module.get_function(name)?, count, &arguments)?;
        }
        is_called = true;
    }
    Ok(is_called)
}

impl Drop for Stages {
    fn drop(&mut self) {
        for flight in &mut self.flights {
            let _ = self.gpu.enter();
            flight.end();
        }
        let _ = self.gpu.enter();
    }
}
