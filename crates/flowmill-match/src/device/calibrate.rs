//! Finding out what is faster on a device.

use std::time::{Duration, Instant};

use crate::strings::Sieve;

use super::{DeviceAutomaton, Hybrid};
use crate::compile::Automaton;
use crate::{Backend, Batch, Chunk, Start};

const CHUNKS: [u32; 4] = [32, 128, 512, 1456];
const BATCHES: [usize; 4] = [8 << 10, 32 << 10, 128 << 10, 1 << 20];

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

impl DeviceAutomaton {
    /// Its place in [`Routing::least_chunk`].
    pub(super) fn kind(&self) -> usize {
        matches!(self.automaton, Automaton::Table(_)).into()
    }
}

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
    (0..3).map(once).min().unwrap_or_default()
}

impl Hybrid {
    /// Races the device against the CPU, with the largest automaton of each kind.
    pub(super) fn calibrate(&mut self) -> Routing {
        let mut batch =
            Batch { bytes: Vec::with_capacity(BATCHES[3] + Sieve::SLACK), streams: 1, ..Batch::default() };
        let (text, mut routing) = (prose(BATCHES[3] + Sieve::SLACK), Routing::CPU);
        for kind in 0..2 {
            let of_kind = (0..).zip(&self.laid).filter(|(_, laid)| laid.kind() == kind);
            let Some((automaton, _)) = of_kind.max_by_key(|(_, laid)| laid.table.words().len()) else {
                continue;
            };
            let mut device_wins = |len: u32, bytes: usize| {
                let (stream, next, start) = (0, None, Start::Fresh);
                let chunk = |index: u32| Chunk {
                    automaton,
                    stream,
                    offset: index * len,
                    len,
                    next,
                    is_head: true,
                    start,
                    is_last: true,
                };
                batch.chunks = (0..bytes as u32 / len).map(chunk).collect();
                text[..bytes + Sieve::SLACK].clone_into(&mut batch.bytes);
                let [device, cpu] = [Routing::DEVICE, Routing::CPU].map(|routing| {
                    self.routing = routing;
                    best_time(|| {
                        self.submit(&batch);
                        self.collect(&batch, &mut Vec::new());
                    })
                });
                device < cpu
            };
            let Some(least) = CHUNKS.into_iter().rev().take_while(|&len| device_wins(len, BATCHES[3])).last()
            else {
                continue;
            };
            let smallest =
                BATCHES.into_iter().rev().take_while(|&bytes| device_wins(CHUNKS[3], bytes)).last();
            (routing.least_chunk[kind], routing.least_batch) =
                (least, routing.least_batch.min(smallest.unwrap_or(BATCHES[3])));
        }
        self.release(&batch.bytes);
        routing
    }
}
