//! Plans on a CUDA device. Each of two flights has a stream, so that one's copies overlap the other's kernel.

use std::collections::HashMap;
use std::sync::Arc;

use cust::error::CudaResult;
use cust::memory::AsyncCopyDestination;
use cust::prelude::*;
use cust::stream::StreamWaitEventFlags;
use flowmill_match::for_backends::Table;
use flowmill_match::{BackendError, Stretch};

use crate::gpu::Resident;
use crate::{Gpu, Job, Mirror, Pinned, Plan, Registrations, argument, failed};

/// The room for hits follows their number, since all of it is copied back.
const LEAST_HITS: usize = 1 << 10;
const MOST_HITS: usize = 4 << 20;

/// A job's index, the bytes of it that had been read, the matching state that was then entered, and how far its
/// thread was beyond its own piece.
pub type Hit = [u32; 4];

/// The result of a plan.
pub struct Walked<'a> {
    /// Absent if there were more than the device had room for.
    pub hits: Option<&'a [Hit]>,
    /// For each job, its last state. Of a chain that is cut into pieces, only the last job has one.
    pub exits: &'a [u32],
    /// The furthest that a thread has gone beyond its piece, if that is further than a piece is long.
    pub overrun: u32,
}

/// What both kernels are given, as addresses on the device. It mirrors `Walk` in `kernels/match.cu`.
#[repr(C)]
struct Arguments {
    tables: u64,
    jobs: u64,
    bytes: u64,
    earlier_exits: u64,
    exits: u64,
    hits: u64,
    tally: u64,
    hit_room: u64,
}

struct Flight {
    stream: Stream,
    jobs: Mirror<[u32; 6]>,
    /// The first job of each chain, and then the job of each piece.
    order: Mirror<u32>,
    bytes: DeviceBuffer<u8>,
    exits: Mirror<u32>,
    hits: Mirror<Hit>,
    /// The number of hits, and the longest overrun.
    tally: Mirror<[u64; 2]>,
    /// Of the plan that it has.
    windows: Registrations,
    job_count: usize,
    chains: u32,
    pieces: u32,
    hit_room: u32,
}

impl Flight {
    fn new() -> CudaResult<Self> {
        Ok(Self {
            stream: Stream::new(StreamFlags::DEFAULT, None)?,
            jobs: Mirror::new(1)?,
            order: Mirror::new(1)?,
            bytes: DeviceBuffer::from_slice(&[0])?,
            exits: Mirror::new(1)?,
            hits: Mirror::new(1)?,
            tally: Mirror::new(1)?,
            windows: Registrations::default(),
            job_count: 0,
            chains: 0,
            pieces: 0,
            hit_room: 0,
        })
    }
}

/// One pipeline's use of a CUDA device. After an error it is not used again.
pub struct CudaDevice {
    gpu: &'static Gpu,
    module: &'static Module,
    flights: [Flight; 2],
    submitted: usize,
    collected: usize,
    tables: Vec<Arc<Resident>>,
    /// Their addresses, and how many of those the device has.
    addresses: Mirror<u64>,
    addressed: usize,
    /// By where it starts, the memory of the batches that have been submitted.
    pinned: HashMap<usize, Option<Pinned>>,
    registers_stretches: bool,
    hit_room: usize,
}

impl CudaDevice {
    /// Pipelines take the devices in turn, by their indices.
    pub fn open(pipeline: usize) -> Result<Self, BackendError> {
        let open = || {
            let gpu = Gpu::of(pipeline)?;
            let (module, flights, addresses) =
                (gpu.module(flowmill_kernels::MATCH)?, [Flight::new()?, Flight::new()?], Mirror::new(1)?);
            let (submitted, collected, tables, addressed, pinned) = Default::default();
            Ok(Self {
                gpu,
                module,
                flights,
                submitted,
                collected,
                tables,
                addresses,
                addressed,
                pinned,
                registers_stretches: true,
                hit_room: 16 * LEAST_HITS,
            })
        };
        open().map_err(failed)
    }

    /// The next flight, and the one before it.
    fn flights(flights: &mut [Flight; 2], submitted: usize) -> [&mut Flight; 2] {
        let [even, odd] = flights;
        if submitted.is_multiple_of(2) { [even, odd] } else { [odd, even] }
    }

    /// # Safety
    /// As for [`submit`](Self::submit).
    unsafe fn upload_bytes(
        &mut self,
        bytes: &[u8],
        capacity: usize,
        stretch: Option<&Stretch>,
    ) -> CudaResult<()> {
        let [flight, _] = Self::flights(&mut self.flights, self.submitted);
        let len = bytes.len() + stretch.map_or(0, |stretch| stretch.range.len());
        if len + 16 > flight.bytes.len() {
            // SAFETY: only what is copied there decides a result.
            flight.bytes = unsafe { DeviceBuffer::uninitialized(capacity.max(len + len / 8) + 16)? };
        }
        // SAFETY: the caller keeps the bytes as `submit` asks, and `drop` waits for the copy.
        unsafe {
            self.pinned
                .entry(bytes.as_ptr().addr())
                .or_insert_with(|| Pinned::new(self.gpu, bytes.as_ptr(), capacity));
            if !bytes.is_empty() {
                flight.bytes.index(..bytes.len()).async_copy_from(bytes, &flight.stream)?;
            }
        }
        // SAFETY: the flight keeps the registrations until its stream has been waited for, and then gets the next.
        self.registers_stretches &=
            unsafe { flight.windows.copy(self.gpu, stretch, (&flight.bytes, bytes.len()), &flight.stream)? };
        Ok(())
    }

    fn upload(&mut self, plan: &Plan) -> CudaResult<()> {
        let [flight, earlier] = Self::flights(&mut self.flights, self.submitted);
        if self.addressed < self.tables.len() {
            self.addresses.reserve(self.tables.len())?;
            let addresses = self.tables.iter().map(|table| table.words.as_device_ptr().as_raw());
            self.addresses.host.iter_mut().zip(addresses).for_each(|(place, address)| *place = address);
            // SAFETY: tables are loaded only while nothing is outstanding, and later kernels wait for this stream.
            unsafe { self.addresses.upload(self.tables.len(), &flight.stream)? };
            self.addressed = self.tables.len();
        }
        if plan.jobs.len() > flight.exits.host.len() {
            // The other flight's kernel may still read the old ones.
            earlier.stream.synchronize()?;
        }
        let threads = plan.order.len() + plan.pieces.len();
        flight.job_count = plan.jobs.len();
        flight.chains = plan.order.len() as u32;
        flight.pieces = plan.pieces.len() as u32;
        flight.hit_room = self.hit_room as u32;
        flight.exits.reserve(plan.jobs.len())?;
        flight.jobs.reserve(plan.jobs.len())?;
        flight.order.reserve(threads)?;
        flight.hits.reserve(self.hit_room)?;
        for (place, &Job { offset, len, table, entry, next, first_piece }) in
            flight.jobs.host.iter_mut().zip(&plan.jobs)
        {
            *place = [offset, len, table, entry, next, first_piece];
        }
        flight.order.host[..plan.order.len()].copy_from_slice(&plan.order);
        flight.order.host[plan.order.len()..threads].copy_from_slice(&plan.pieces);
        flight.exits.host[..plan.jobs.len()].fill(0);
        flight.tally.host[0] = [0; 2];
        // SAFETY: the host leaves this flight alone until `collect` has waited for its stream, and so does `drop`.
        unsafe {
            flight.jobs.upload(plan.jobs.len(), &flight.stream)?;
            flight.order.upload(threads, &flight.stream)?;
            flight.tally.upload(1, &flight.stream)
        }
    }

    fn launch(&self, flight: &Flight, earlier: &Flight) -> CudaResult<()> {
        let arguments = Arguments {
            tables: self.addresses.address(),
            jobs: flight.jobs.address(),
            bytes: flight.bytes.as_device_ptr().as_raw(),
            earlier_exits: earlier.exits.address(),
            exits: flight.exits.address(),
            hits: flight.hits.address(),
            tally: flight.tally.address(),
            hit_room: flight.hit_room.into(),
        };
        for (name, first, count) in
            [("walk_chains", 0, flight.chains), ("walk_pieces", flight.chains, flight.pieces)]
        {
            let kernel = self.module.get_function(name)?;
            let order = flight.order.address() + u64::from(first) * size_of::<u32>() as u64;
            let arguments = [argument(&arguments), argument(&order), argument(&count)];
            // SAFETY: these are the kernel's arguments, and a plan has only jobs within its bytes and tables.
            unsafe { Gpu::launch(&flight.stream, &kernel, count as usize, &arguments)? };
        }
        Ok(())
    }

    fn start(&mut self, plan: &Plan) -> CudaResult<()> {
        self.upload(plan)?;
        let [flight, earlier] = Self::flights(&mut self.flights, self.submitted);
        // The kernel reads the exits that the earlier one writes, and overwrites those that it reads.
        let event = Event::new(EventFlags::DISABLE_TIMING)?;
        event.record(&earlier.stream)?;
        flight.stream.wait_event(event, StreamWaitEventFlags::DEFAULT)?;
        // SAFETY: as for the other uploads.
        unsafe { flight.exits.upload(plan.jobs.len(), &flight.stream)? };
        self.launch(&self.flights[self.submitted % 2], &self.flights[1 - self.submitted % 2])?;
        let [flight, _] = Self::flights(&mut self.flights, self.submitted);
        self.submitted += 1;
        // SAFETY: as for the uploads.
        unsafe {
            flight.exits.download(plan.jobs.len(), &flight.stream)?;
            flight.hits.download(self.hit_room, &flight.stream)?;
            flight.tally.download(1, &flight.stream)
        }
    }

    /// Runs the kernel of the last plan, which has been collected, so many times more without any copies.
    pub fn repeat_kernel(&mut self, times: usize) -> Result<(), BackendError> {
        assert_eq!(self.submitted, self.collected, "a plan is outstanding");
        let (flight, earlier) = (&self.flights[1 - self.submitted % 2], &self.flights[self.submitted % 2]);
        (0..times)
            .try_for_each(|_| self.launch(flight, earlier))
            .and_then(|()| flight.stream.synchronize())
            .map_err(failed)
    }

    /// Makes a table available under the next number, from 0.
    pub fn load(&mut self, table: &Arc<Table>) -> Result<(), BackendError> {
        self.tables.push(self.gpu.enter().and_then(|()| self.gpu.table(table)).map_err(failed)?);
        Ok(())
    }

    /// Starts on a plan, while at most one other is outstanding. To the plan, `stretch` follows `bytes`.
    ///
    /// # Safety
    /// - `bytes` must start an allocation of `capacity` bytes. They must stay as they are until the plan is collected,
    ///   and allocated until they are released after that, or the device is dropped.
    /// - Each job must lie within the bytes and the stretch, and name a loaded table. Its entry must be a state of
    ///   that table, or a job of the plan before on the same table. A job that is cut must have a table of strings.
    /// - No table may have been loaded while another plan was outstanding.
    pub unsafe fn submit(
        &mut self,
        plan: &Plan,
        bytes: &[u8],
        capacity: usize,
        stretch: Option<&Stretch>,
    ) -> Result<(), BackendError> {
        assert!(self.submitted - self.collected < 2, "a plan was never collected");
        // SAFETY: as the caller promises.
        let sent = self.gpu.enter().and_then(|()| unsafe { self.upload_bytes(bytes, capacity, stretch) });
        sent.and_then(|()| self.start(plan)).map_err(failed)
    }

    /// Whether the driver has registered every stretch so far. It copies one that it has not, slowly.
    pub fn registers_stretches(&self) -> bool {
        self.registers_stretches
    }

    /// Waits for the oldest outstanding plan.
    pub fn collect(&mut self) -> Result<Walked<'_>, BackendError> {
        let flight = &self.flights[self.collected % 2];
        self.gpu.enter().and_then(|()| flight.stream.synchronize()).map_err(failed)?;
        self.collected += 1;
        let count = flight.tally.host[0][0].min(u32::MAX.into()) as usize;
        self.hit_room = (2 * count).max(self.hit_room - self.hit_room / 8).clamp(LEAST_HITS, MOST_HITS);
        Ok(Walked {
            hits: flight.hits.host[..flight.hit_room as usize].get(..count),
            exits: &flight.exits.host[..flight.job_count],
            overrun: flight.tally.host[0][1] as u32,
        })
    }

    /// Lets go of the memory that starts where `bytes` do.
    pub fn release(&mut self, bytes: &[u8]) {
        self.pinned.remove(&bytes.as_ptr().addr());
    }
}

impl Drop for CudaDevice {
    fn drop(&mut self) {
        let _ = self.gpu.enter();
        self.flights.iter().for_each(|flight| _ = flight.stream.synchronize());
        self.flights.iter_mut().for_each(|flight| flight.windows = Registrations::default());
        let _ = self.gpu.enter();
    }
}
