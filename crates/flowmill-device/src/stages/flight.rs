//! One batch's stream and buffers, which are used again for a later one.

use std::ffi::c_void;
use std::sync::Arc;

use flowmill_cuda::cust::error::CudaResult;
use flowmill_cuda::cust::memory::AsyncCopyDestination;
use flowmill_cuda::cust::prelude::*;
use flowmill_cuda::{Gpu, Mirror, Registrations, argument};

use super::memory::Scratch;
use super::piece::{Piece, PieceMemory};
use crate::layout::{Batch, Counts, Finding};

pub(super) struct Flight {
    pub stream: Stream,
    kernels: &'static Module,
    /// What its kernels are given.
    pub batch: Batch,
    pub scratch: Scratch,
    pub bytes: Mirror<u8>,
    pub byte_count: usize,
    pub findings: Mirror<Finding>,
    pub counts: Mirror<Counts>,
    /// Whether a copy may be under way. Until it is not, the host leaves the buffers alone.
    pub is_busy: bool,
    /// What keeps the memory that is being copied.
    source: Option<Arc<Piece>>,
    windows: Registrations,
}

impl Flight {
    pub(super) fn new(kernels: &'static Module, batch: Batch) -> CudaResult<Self> {
        Ok(Self {
            stream: Stream::new(StreamFlags::DEFAULT, None)?,
            kernels,
            batch,
            scratch: Scratch::new(1, batch.state_words as usize)?,
            bytes: Mirror::new(1)?,
            byte_count: 0,
            findings: Mirror::new(1)?,
            counts: Mirror::new(1)?,
            is_busy: false,
            source: None,
            windows: Registrations::default(),
        })
    }

    pub(super) fn packets(&self) -> usize {
        self.batch.packet_count as usize
    }

    /// Starts a kernel of the pipeline's, with the batch and then `more`.
    ///
    /// # Safety
    /// `more` must be that kernel's other arguments, and the stages before it must have been started.
    pub(super) unsafe fn launch(&self, name: &str, threads: usize, more: &[*mut c_void]) -> CudaResult<()> {
        let arguments = [&[argument(&self.batch)], more].concat();
        // SAFETY: as the caller promises, and `load` has made room for the batch.
        unsafe { Gpu::launch(&self.stream, &self.kernels.get_function(name)?, threads, &arguments) }
    }

    /// Waits for all that has been started.
    pub(super) fn wait(&mut self) -> CudaResult<()> {
        self.stream.synchronize()?;
        self.is_busy = false;
        self.source = None;
        Ok(())
    }

    /// Starts copying and decoding a piece. Neither depends on earlier batches.
    pub(super) fn load(
        &mut self,
        gpu: &'static Gpu,
        piece: &Arc<Piece>,
        finding_room: usize,
    ) -> CudaResult<()> {
        self.wait()?;
        self.make_room(piece, finding_room)?;
        self.is_busy = true;
        self.source = Some(piece.clone());
        // SAFETY: the flight keeps the piece and its own buffers until it has waited, even when it is dropped.
        unsafe {
            match &piece.memory {
                PieceMemory::InPlace(stretch) => {
                    self.windows.copy(gpu, Some(stretch), (&self.bytes.device, 0), &self.stream)?;
                }
                PieceMemory::Packed(_) if self.byte_count == 0 => {}
                PieceMemory::Packed(_) => {
                    self.bytes
                        .device
                        .index(..self.byte_count)
                        .async_copy_from(piece.bytes(), &self.stream)?;
                }
            }
            self.scratch.places.upload(piece.records.len(), &self.stream)?;
            self.launch("decode_packets", self.batch.pair_mask as usize + 1, &[])
        }
    }

    fn make_room(&mut self, piece: &Piece, finding_room: usize) -> CudaResult<()> {
        let count = piece.records.len();
        if count > self.scratch.room {
            self.scratch = Scratch::new(count.next_power_of_two(), self.batch.state_words as usize)?;
        }
        self.byte_count = piece.bytes().len();
        // A walk reads up to the next boundary of 16 bytes.
        self.bytes.reserve(self.byte_count + 16)?;
        self.findings.reserve(finding_room)?;
        for (place, record) in self.scratch.places.host.iter_mut().zip(&piece.records) {
            *place = [record.offset as u32, record.len];
        }
        self.batch.own =
            self.scratch.addresses(self.bytes.address(), self.findings.address(), self.counts.address());
        self.batch.packet_count = count as u32;
        self.batch.pair_mask = 2 * count.next_power_of_two() as u32 - 1;
        self.batch.finding_room = self.findings.host.len() as u32;
        Ok(())
    }

    /// Waits, and lets go of the memory that it has read. That may make another device current.
    pub(super) fn end(&mut self) {
        let _ = self.stream.synchronize();
        self.source = None;
        self.windows = Registrations::default();
    }
}
