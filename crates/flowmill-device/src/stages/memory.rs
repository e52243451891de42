//! What the device pipeline keeps in the device's memory.

use std::sync::Arc;

use flowmill_cuda::cust::error::CudaResult;
use flowmill_cuda::cust::memory::{DeviceBuffer, DeviceCopy};
use flowmill_cuda::cust::module::Module;
use flowmill_cuda::{Gpu, Mirror, Resident};

use crate::layout::{
    BINS, Binding, Connection, Counts, EVENT_WORDS, Ends, Finding, Flow, MOST_WAITING, PACKET_WORDS, Segment,
    WAITING_BYTES,
};
use crate::module::Hook;
use crate::{DeviceBuilder, DeviceModule};

// SAFETY: it is plain numbers, any of which are valid.
unsafe impl DeviceCopy for Ends {}
// SAFETY: the same.
unsafe impl DeviceCopy for Flow {}
// SAFETY: the same.
unsafe impl DeviceCopy for Finding {}
// SAFETY: the same.
unsafe impl DeviceCopy for Counts {}
// SAFETY: the same.
unsafe impl DeviceCopy for Segment {}

/// Memory that only kernels read.
pub(super) struct Private(DeviceBuffer<u32>);

impl Private {
    fn of(words: &[u32]) -> CudaResult<Self> {
        DeviceBuffer::from_slice(if words.is_empty() { &[0] } else { words }).map(Self)
    }

    /// Zeros in place of so many values.
    fn zeros<T>(count: usize) -> CudaResult<Self> {
        Self::of(&vec![0; (count * size_of::<T>()).div_ceil(4)])
    }

    fn address(&self) -> u64 {
        self.0.as_device_ptr().as_raw()
    }
}

/// What lasts from batch to batch.
pub(super) struct Lasting {
    tables: [Private; 8],
    pub shared: Mirror<u64>,
    pub exiles: usize,
}

impl Lasting {
    pub(super) fn new(builder: &DeviceBuilder) -> CudaResult<Self> {
        let (slots, exiles) = (builder.slots(), (4 * builder.slots()).max(1 << 12));
        let tables = [
            Private::zeros::<u64>(slots)?,
            Private::zeros::<u32>(slots)?,
            Private::zeros::<u32>(slots)?,
            Private::zeros::<Connection>(slots)?,
            Private::zeros::<u32>(slots * builder.state_words())?,
            Private::zeros::<u32>(exiles)?,
            Private::zeros::<u8>(builder.segments * WAITING_BYTES)?,
            Private::of(&(0..builder.segments as u32).collect::<Vec<u32>>())?,
        ];
        // It is kept half empty, and each entry has a key and a number.
        Ok(Self { tables, shared: Mirror::new(2 * (2 * builder.shared_keys).next_power_of_two())?, exiles })
    }

    /// In the order of `Batch`.
    pub(super) fn addresses(&self) -> [u64; 9] {
        std::array::from_fn(|index| self.tables.get(index).map_or(self.shared.address(), Private::address))
    }
}

/// What a batch of up to `room` packets needs.
pub(super) struct Scratch {
    pub room: usize,
    pub places: Mirror<[u32; 2]>,
    pub fates: Mirror<u32>,
    pub segments: Mirror<Segment>,
    pub flows: Mirror<Flow>,
    pub flow_states: Mirror<u32>,
    pub strays: Mirror<Ends>,
    private: [Private; 8],
}

impl Scratch {
    pub(super) fn new(room: usize, state_words: usize) -> CudaResult<Self> {
        let private = [
            Private::zeros::<u64>(room * PACKET_WORDS)?,
            Private::zeros::<u32>(room)?,
            Private::zeros::<u32>(room)?,
            Private::zeros::<u32>(room)?,
            Private::zeros::<u32>(2 * BINS)?,
            Private::zeros::<u64>(room * (2 + MOST_WAITING) * EVENT_WORDS)?,
            Private::zeros::<u64>(2 * room)?,
            Private::zeros::<u32>(2 * room)?,
        ];
        Ok(Self {
            room,
            places: Mirror::new(room)?,
            fates: Mirror::new(room)?,
            segments: Mirror::new(room)?,
            flows: Mirror::new(room)?,
            flow_states: Mirror::new(room * state_words + 1)?,
            strays: Mirror::new(room)?,
            private,
        })
    }

    /// In the order of `Batch`, given those that are kept elsewhere.
    pub(super) fn addresses(&self, bytes: u64, findings: u64, counts: u64) -> [u64; 16] {
        let [packets, flow_packets, order, ranks, bins, events, pair_keys, pair_packets] =
            self.private.each_ref().map(Private::address);
        let (places, fates, flows, flow_states) =
            (self.places.address(), self.fates.address(), self.flows.address(), self.flow_states.address());
        [
            bytes,
            places,
            packets,
            fates,
            self.segments.address(),
            flows,
            flow_states,
            flow_packets,
            order,
            ranks,
            bins,
            events,
            findings,
            counts,
            pair_keys,
            pair_packets,
        ]
    }
}

/// A module on the device.
pub(super) struct Loaded {
    pub module: &'static Module,
    /// The names of its kernels.
    pub kernels: Vec<(Hook, String)>,
    pub binding: Binding,
    _memory: (Private, Private, Vec<Arc<Resident>>),
}

impl Loaded {
    pub(super) fn new(gpu: &Gpu, own: &DeviceModule, index: usize, first_word: usize) -> CudaResult<Self> {
        let name = |&hook: &Hook| {
            (hook, format!("{}_{}", own.name, ["packets", "streams", "forward"][hook as usize]))
        };
        let (module, kernels): (_, Vec<(Hook, String)>) =
            (gpu.module(&own.ptx)?, own.hooks.iter().map(name).collect());
        kernels.iter().try_for_each(|(_, name)| module.get_function(name.replace('\0', " ")).map(drop))?;
        let tables: Vec<Arc<Resident>> =
            own.tables.iter().map(|table| gpu.table(table)).collect::<CudaResult<_>>()?;
        let addresses = tables.iter().map(|table| table.words.as_device_ptr().as_raw());
        let addresses: Vec<u32> =
            addresses.flat_map(|address| [address as u32, (address >> 32) as u32]).collect();
        let (data, addresses) = (Private::of(&own.loaded_words())?, Private::of(&addresses)?);
        let binding = Binding {
            data: data.address() + 4 * own.laid.len() as u64,
            tables: addresses.address(),
            module: index as u32,
            first_word: first_word as u32,
            table_count: tables.len() as u32,
            match_word: own.own_words as u32,
        };
        Ok(Self { module, kernels, binding, _memory: (data, addresses, tables) })
    }
}
