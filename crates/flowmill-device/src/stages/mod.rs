//! The copies and launches of one batch. The files in `kernels/pipeline` say what each kernel does.

mod memory;

use std::ffi::c_void;

use flowmill_cuda::cust::error::CudaResult;
use flowmill_cuda::cust::memory::AsyncCopyDestination;
use flowmill_cuda::cust::prelude::*;
use flowmill_cuda::{Gpu, Mirror, Pinned};

use crate::DeviceBuilder;
use crate::layout::{BINS, Batch, Counts, Ends, Finding, Flow};
use crate::module::Hook;
use crate::pipeline::Piece;
pub(crate) use memory::PinnedBytes;
use memory::{Lasting, Loaded, Scratch};

/// The room for findings grows up to this. A flow whose findings do not fit goes to the host.
const MOST_FINDINGS: usize = 1 << 22;

/// What the device has made of a batch.
pub(crate) struct Returned<'a> {
    pub fates: &'a [u32],
    pub flows: &'a [Flow],
    pub findings: &'a [Finding],
    /// The frames, if a module may have changed them.
    pub bytes: &'a [u8],
    pub shared: &'a [u64],
    words: &'a [u32],
    width: usize,
}

impl Returned<'_> {
    /// The modules' states for one of the flows.
    pub(crate) fn words_of(&self, flow: usize) -> &[u32] {
        &self.words[flow * self.width..][..self.width]
    }
}

/// Each method that starts a copy waits for it before it returns, even with an error.
pub(crate) struct Stages {
    gpu: &'static Gpu,
    kernels: &'static Module,
    stream: Stream,
    modules: Vec<Loaded>,
    lasting: Lasting,
    scratch: Scratch,
    bytes: Mirror<u8>,
    byte_count: usize,
    findings: Mirror<Finding>,
    counts: Mirror<Counts>,
    batch: Batch,
}

fn pointer<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

impl Stages {
    pub(crate) fn new(builder: &DeviceBuilder, seed: u64) -> CudaResult<Self> {
        let (gpu, mut modules, mut first_word) = (Gpu::of(builder.device)?, Vec::new(), 0);
        for (index, module) in builder.modules.iter().enumerate() {
            modules.push(Loaded::new(gpu, module, index, first_word)?);
            first_word += module.words();
        }
        let (lasting, mut counts) = (Lasting::new(builder)?, Mirror::<Counts>::new(1)?);
        counts.host[0].free_buffers = builder.segments as u32;
        let batch = Batch {
            lasting: lasting.addresses(),
            seed,
            slot_mask: builder.slots() as u32 - 1,
            exile_mask: lasting.exiles as u32 - 1,
            shared_mask: lasting.shared.host.len() as u32 / 2 - 1,
            state_words: first_word as u32,
            ..Batch::default()
        };
        let (kernels, stream) =
            (gpu.module(flowmill_kernels::PIPELINE)?, Stream::new(StreamFlags::DEFAULT, None)?);
        let (scratch, bytes, findings) = (Scratch::new(1, first_word)?, Mirror::new(1)?, Mirror::new(1)?);
        Ok(Self {
            gpu,
            kernels,
            stream,
            modules,
            lasting,
            scratch,
            bytes,
            byte_count: 0,
            findings,
            counts,
            batch,
        })
    }

    pub(crate) fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// Starts a kernel of the pipeline's, with the batch and then `more`.
    fn launch(&self, name: &str, threads: usize, more: &[*mut c_void]) -> CudaResult<()> {
        // SAFETY: the callers give each kernel its arguments, and `prepare` has made room for the batch.
        unsafe {
            Gpu::launch(
                &self.stream,
                &self.kernels.get_function(name)?,
                threads,
                &[&[pointer(&self.batch)], more].concat(),
            )
        }
    }

    fn waiting(&mut self, work: impl FnOnce(&mut Self) -> CudaResult<()>) -> CudaResult<()> {
        work(self).and(self.stream.synchronize())
    }

    fn prepare(&mut self, piece: Piece<'_>) -> CudaResult<()> {
        let (count, earlier) = (piece.records.len(), self.counts.host[0]);
        if count > self.scratch.room {
            self.scratch = Scratch::new(count.next_power_of_two(), self.batch.state_words as usize)?;
        }
        // A walk reads up to the next boundary of 16 bytes.
        self.bytes.reserve(piece.bytes.len() + 16)?;
        self.findings.reserve(
            (2 * earlier.findings as usize).max(piece.bytes.len() / 64).clamp(1 << 10, MOST_FINDINGS),
        )?;
        for (place, record) in self.scratch.places.host.iter_mut().zip(piece.records) {
            *place = [record.offset as u32, record.len];
        }
        (self.counts.host[0], self.byte_count) =
            (Counts { free_buffers: earlier.free_buffers, ..Counts::default() }, piece.bytes.len());
        self.batch.own =
            self.scratch.addresses(self.bytes.address(), self.findings.address(), self.counts.address());
        (self.batch.packet_count, self.batch.pair_mask) =
            (count as u32, 2 * count.next_power_of_two() as u32 - 1);
        self.batch.finding_room = self.findings.host.len() as u32;
        Ok(())
    }

    /// Decodes a batch in the second `now`, and returns the packets' fates so far.
    pub(crate) fn decode(&mut self, piece: Piece<'_>, now: u32) -> CudaResult<&[u32]> {
        self.gpu.enter()?;
        self.prepare(piece)?;
        let (count, is_new_second) =
            (piece.records.len(), std::mem::replace(&mut self.batch.now, now) != now);
        // SAFETY: the bytes outlive this call, and the copy is waited for.
        let _registration = (!piece.is_pinned)
            .then(|| unsafe { Pinned::new(self.gpu, piece.bytes.as_ptr(), piece.bytes.len()) });
        self.waiting(|this| {
            // SAFETY: the copies are waited for.
            unsafe {
                if !piece.bytes.is_empty() {
                    this.bytes
                        .device
                        .index(..piece.bytes.len())
                        .async_copy_from(piece.bytes, &this.stream)?;
                }
                this.scratch.places.upload(count, &this.stream)?;
                this.counts.upload(1, &this.stream)?;
            }
            if is_new_second {
                this.launch("expire", this.batch.slot_mask as usize + 1, &[])?;
            }
            this.launch("decode_packets", this.batch.pair_mask as usize + 1, &[])?;
            // SAFETY: the same.
            unsafe { this.scratch.fates.download(count, &this.stream) }
        })?;
        Ok(&self.scratch.fates.host[..count])
    }

    fn sort(&self, of_packets: bool) -> CudaResult<()> {
        let (count, of_packets) = (self.batch.packet_count as usize, u32::from(of_packets));
        let launches = [("sort_count", count), ("sort_sum", BINS), ("sort_place", count.max(BINS))];
        launches
            .into_iter()
            .try_for_each(|(name, threads)| self.launch(name, threads, &[pointer(&of_packets)]))
    }

    /// Launches the modules that have a hook, and returns whether there were any.
    fn call(&self, hook: Hook) -> CudaResult<bool> {
        let mut is_called = false;
        for loaded in &self.modules {
            let Some((_, name)) = loaded.kernels.iter().find(|kernel| kernel.0 == hook) else { continue };
            // The module before may have given flows other keys.
            self.sort(hook == Hook::Forward)?;
            let (kernel, arguments) =
                (loaded.module.get_function(name)?, [pointer(&self.batch), pointer(&loaded.binding)]);
            // SAFETY: `FLOWMILL_MODULE` gives a kernel these arguments.
            unsafe { Gpu::launch(&self.stream, &kernel, self.batch.packet_count as usize, &arguments)? };
            is_called = true;
        }
        Ok(is_called)
    }

    /// Takes the decoded batch through all other stages. The flows `strays` are the host's from now on.
    pub(crate) fn inspect(&mut self, strays: &[Ends]) -> CudaResult<Returned<'_>> {
        let (count, width) = (self.batch.packet_count as usize, self.batch.state_words as usize);
        self.scratch.strays.host[..strays.len()].copy_from_slice(strays);
        self.waiting(|this| {
            // SAFETY: the copy is waited for.
            unsafe { this.scratch.strays.upload(strays.len(), &this.stream)? };
            this.launch(
                "exile_strays",
                strays.len(),
                &[pointer(&this.scratch.strays.address()), pointer(&(strays.len() as u32))],
            )?;
            let launch_all = |names: &[&str]| names.iter().try_for_each(|name| this.launch(name, count, &[]));
            launch_all(&["connect_packets", "pair_packets", "gather_packets", "order_flows"])?;
            this.call(Hook::Packets)?;
            this.call(Hook::Streams)?;
            launch_all(&["free_flows", "keep_segments", "commit_flows"])?;
            let may_be_changed = this.call(Hook::Forward)?;
            launch_all(&["collect_fates"])?;
            // SAFETY: the copies are waited for.
            unsafe {
                this.bytes.download(if may_be_changed { this.byte_count } else { 0 }, &this.stream)?;
                this.scratch.fates.download(count, &this.stream)?;
                this.lasting.shared.download(this.lasting.shared.host.len(), &this.stream)?;
                this.counts.download(1, &this.stream)
            }
        })?;
        let (flows, findings) = (
            self.counts.host[0].flows as usize,
            self.counts.host[0].findings.min(self.batch.finding_room) as usize,
        );
        // SAFETY: the copies are waited for.
        self.waiting(|this| unsafe {
            this.scratch.flows.download(flows, &this.stream)?;
            this.scratch.flow_states.download(flows * width, &this.stream)?;
            this.findings.download(findings, &this.stream)
        })?;
        Ok(Returned {
            fates: &self.scratch.fates.host[..count],
            flows: &self.scratch.flows.host[..flows],
            findings: &self.findings.host[..findings],
            bytes: &self.bytes.host,
            shared: &self.lasting.shared.host,
            words: &self.scratch.flow_states.host,
            width,
        })
    }
}

impl Drop for Stages {
    fn drop(&mut self) {
        let _ = self.gpu.enter();
    }
}
