//! Finding out what is faster on a device.

use std::sync::Arc;
use std::time::{Duration, Instant};

use flowmill_match::for_backends::{Backend, Batch, Chunk};
use flowmill_match::{Capture, Start, Stretch};

use crate::hybrid::{Hybrid, LONGEST_CHAIN, Routing, kind_of};
use crate::watch::Watch;

const RUNS: usize = 3;
const CHUNKS: [u32; 4] = [32, 128, 512, 1456];
const BATCHES: [usize; 4] = [8 << 10, 32 << 10, 128 << 10, 1 << 20];

/// Bytes like those of text, since ciphertext would flatter a prefilter.
pub(crate) fn prose(len: usize) -> Vec<u8> {
    const LETTERS: &[u8; 32] = b"eeettaaooinnssrhldcumfpg  /.=<\"1";
    let numbers = std::iter::successors(Some(1u32), |number| {
        Some(number.wrapping_mul(1_664_525).wrapping_add(1_013_904_223))
    });
    numbers.map(|number| LETTERS[(number >> 27) as usize]).take(len).collect()
}

/// The best of a few runs, the first of which may have to set things up.
pub(crate) fn best_time(mut work: impl FnMut()) -> Duration {
    let once = |_| {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    (0..RUNS).map(once).min().unwrap_or_default()
}

/// The traffic of one heat of the race.
#[derive(Clone, Copy)]
struct Heat {
    automaton: u32,
    bytes: usize,
    chunk_len: u32,
    /// So many chunks in a row are of one stream.
    chain: u32,
}

impl Heat {
    fn fill(self, batch: &mut Batch, text: &[u8]) {
        let count = self.bytes as u32 / self.chunk_len;
        let chunk = |index: u32| {
            let is_head = index.is_multiple_of(self.chain);
            let next = Some(index + 1).filter(|&next| next < count && !next.is_multiple_of(self.chain));
            Chunk {
                automaton: self.automaton,
                stream: 0,
                offset: index * self.chunk_len,
                len: self.chunk_len,
                next,
                is_head,
                start: if is_head { Start::Fresh } else { Start::Continue },
                is_last: next.is_none(),
            }
        };
        batch.chunks = (0..count).map(chunk).collect();
        text[..self.bytes + Batch::PADDING].clone_into(&mut batch.bytes);
    }
}

impl Hybrid {
    fn round_trip(&mut self, batch: &Batch) {
        // SAFETY: a heat's chunks lie in its bytes, and each chain starts afresh. The batch is collected at once, never
        // outgrows its capacity, and is released at the end of the calibration.
        unsafe { self.submit(batch) };
        self.collect(batch, &mut Vec::new());
    }

    /// The time of the device and that of the CPU.
    fn race(&mut self, heat: Heat, batch: &mut Batch, text: &[u8]) -> [Duration; 2] {
        heat.fill(batch, text);
        [Routing::DEVICE, Routing::CPU].map(|routing| {
            self.routing = routing;
            best_time(|| self.round_trip(batch))
        })
    }

    /// Whether a capture reaches the device sooner through packed batches than by registering it.
    fn is_packing_faster(&mut self, batch: &mut Batch, text: &[u8]) -> bool {
        self.routing = Routing::DEVICE;
        // One short chunk leaves only the transfer to be timed.
        Heat { automaton: 0, bytes: 16, chunk_len: 16, chain: 1 }.fill(batch, text);
        let packing = best_time(|| {
            text.clone_into(&mut batch.bytes);
            self.round_trip(batch);
        });
        batch.bytes.truncate(16 + Batch::PADDING);
        // Each run has a capture of its own, since the driver would know one that it has had.
        let mut captures: Vec<Capture> = (0..RUNS).map(|_| Arc::new(text.to_vec()) as Capture).collect();
        let registering = best_time(|| {
            batch.stretch = captures.pop().map(|capture| Stretch { capture, range: 0..text.len() });
            self.round_trip(batch);
        });
        packing < registering
    }

    /// Races the device against the CPU, with the largest automaton of each kind, and sets the routing.
    pub(crate) fn calibrate(&mut self) {
        let text = prose(BATCHES[3] + Batch::PADDING);
        let mut batch = Batch { bytes: Vec::with_capacity(text.len()), streams: 1, ..Batch::default() };
        let mut routing = Routing::CPU;
        let mut watch = Watch::default();
        // A stream's strings are spread over threads, and its expressions reach the device only up to a length.
        for (kind, longest_chain) in [u32::MAX, LONGEST_CHAIN / CHUNKS[3]].into_iter().enumerate() {
            let of_kind = (0..).zip(&self.laid).filter(|(_, laid)| kind_of(laid) == kind);
            let Some((automaton, _)) = of_kind.max_by_key(|(_, laid)| laid.table.words().len()) else {
                continue;
            };
            let full = Heat { automaton, bytes: BATCHES[3], chunk_len: CHUNKS[3], chain: 1 };
            let [device, cpu] = self.race(Heat { chain: longest_chain, ..full }, &mut batch, &text);
            watch.cpu_seconds_per_byte[kind] = cpu.as_secs_f64() / full.bytes as f64;
            if device >= cpu {
                continue;
            }
            let mut device_wins = |heat: Heat| {
                let [device, cpu] = self.race(heat, &mut batch, &text);
                device < cpu
            };
            let lens =
                CHUNKS.into_iter().rev().take_while(|&chunk_len| device_wins(Heat { chunk_len, ..full }));
            let Some(least_chunk) = lens.last() else { continue };
            let sizes = BATCHES.into_iter().rev().take_while(|&bytes| device_wins(Heat { bytes, ..full }));
            routing.least_chunk[kind] = least_chunk;
            routing.least_batch = routing.least_batch.min(sizes.last().unwrap_or(full.bytes));
        }
        self.prefers_packing = !self.laid.is_empty() && self.is_packing_faster(&mut batch, &text);
        self.release(&batch.bytes);
        self.start_watched(routing, watch);
    }
}
