//! The front of every backend: it gathers inputs into batches and hands matches back in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::cpu::CpuBackend;
use crate::ordered::Ordered;
use crate::{Backend, BackendError, Batch, Chunk, Dfa, Found, Patterns, Start};

/// A batch is also full at this many chunks, however short they are.
const BYTES_PER_CHUNK: usize = 32;

/// The next bytes of a stream.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// The index of the pattern set.
    pub set: usize,
    /// A small number that stands for the stream. Memory grows with the largest one.
    pub stream: u32,
    /// How the bytes relate to the stream's earlier ones. The first input must not continue.
    pub start: Start,
    /// The bytes, which are copied.
    pub bytes: &'a [u8],
    /// Whether the stream ends after them.
    pub is_last: bool,
}

struct Work<T> {
    batch: Batch,
    /// For each chunk, the index of its input's tag.
    inputs: Vec<u32>,
    tags: Vec<T>,
}

impl<T> Default for Work<T> {
    fn default() -> Self {
        Self { batch: Batch::default(), inputs: Vec::new(), tags: Vec::new() }
    }
}

/// Matches pattern sets over streams. Each input has a tag of type `T`, which comes back with its matches.
pub struct Matcher<T> {
    backend: Box<dyn Backend>,
    /// For each set, its automata and whether the end of a stream can make it match.
    sets: Vec<(Range<u32>, bool)>,
    automata: u32,
    batch_bytes: usize,
    open: Work<T>,
    submitted: VecDeque<Work<T>>,
    spare: Vec<Work<T>>,
    /// For each backend stream, its latest chunk, which may be one of an earlier batch.
    latest: Vec<u32>,
    found: Vec<Found>,
    ordered: Ordered,
}

impl<T> Matcher<T> {
    /// A matcher for `sets` on the calling thread.
    pub fn on_cpu(sets: &[Patterns]) -> Self {
        let automata = sets.iter().flat_map(|set| set.compiled.automata.iter().cloned()).collect();
        Self::new(
            sets,
            sets.iter().map(|set| set.compiled.automata.len()),
            Box::new(CpuBackend::new(automata)),
        )
    }

    /// A matcher on the backend that `open` makes for the sets' tables.
    pub fn on_tables(
        sets: &[Patterns],
        open: impl FnOnce(&[Arc<Dfa>]) -> Result<Box<dyn Backend>, BackendError>,
    ) -> Result<Self, BackendError> {
        let tables: Result<Vec<_>, _> = sets.iter().map(|set| set.compiled.as_tables()).collect();
        let tables = tables.map_err(|reason| BackendError(reason.into()))?;
        Ok(Self::new(sets, tables.iter().map(|tables| tables.len()), open(&tables.concat())?))
    }

    /// The backend has `counts` automata for each of the sets.
    fn new(sets: &[Patterns], counts: impl Iterator<Item = usize>, backend: Box<dyn Backend>) -> Self {
        let mut automata = 0;
        let mut add = |(set, count): (&Patterns, usize)| {
            automata += count as u32;
            (automata - count as u32..automata, set.compiled.looks_ahead())
        };
        Self {
            sets: sets.iter().zip(counts).map(&mut add).collect(),
            batch_bytes: backend.batch_bytes(),
            backend,
            automata,
            open: Work::default(),
            submitted: VecDeque::new(),
            spare: Vec::new(),
            latest: Vec::new(),
            found: Vec::new(),
            ordered: Ordered::default(),
        }
    }

    /// Whether the end of a stream can make a pattern of this set match.
    pub fn looks_ahead(&self, set: usize) -> bool {
        self.sets[set].1
    }

    /// Adds an input to the open batch.
    pub fn push(&mut self, input: Input<'_>, tag: T) {
        let Work { batch, inputs, tags } = &mut self.open;
        let (offset, len) = (batch.bytes.len() as u32, input.bytes.len() as u32);
        batch.bytes.extend_from_slice(input.bytes);
        batch.streams = batch.streams.max((input.stream as usize + 1) * self.automata as usize);
        self.latest.resize(self.latest.len().max(batch.streams), 0);
        for automaton in self.sets[input.set].0.clone() {
            let (stream, index) = (input.stream * self.automata + automaton, batch.chunks.len() as u32);
            let latest = std::mem::replace(&mut self.latest[stream as usize], index);
            let previous = batch.chunks.get_mut(latest as usize).filter(|chunk| chunk.stream == stream);
            let is_head = previous.map(|previous| previous.next = Some(index)).is_none();
            let (start, is_last) = (input.start, input.is_last);
            batch.chunks.push(Chunk { automaton, stream, offset, len, next: None, is_head, start, is_last });
            inputs.push(tags.len() as u32);
        }
        tags.push(tag);
    }

    /// Whether the open batch should be submitted.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.open.batch.bytes.len().max(self.open.batch.chunks.len() * BYTES_PER_CHUNK) >= self.batch_bytes
    }

    /// Submits the open batch, and collects as many earlier ones as it takes to make room for the next.
    /// `deliver` gets the tag, the pattern's id and the offset after the match in the input.
    pub fn submit(&mut self, deliver: impl FnMut(&T, u32, u32)) -> Result<(), BackendError> {
        self.advance(self.backend.depth() - 1, deliver)
    }

    /// Delivers the matches of every input so far.
    pub fn settle(&mut self, deliver: impl FnMut(&T, u32, u32)) -> Result<(), BackendError> {
        self.advance(0, deliver)
    }

    fn advance(
        &mut self,
        in_flight: usize,
        mut deliver: impl FnMut(&T, u32, u32),
    ) -> Result<(), BackendError> {
        if !self.open.batch.chunks.is_empty() {
            let work = std::mem::replace(&mut self.open, self.spare.pop().unwrap_or_default());
            self.backend.submit(&work.batch)?;
            self.submitted.push_back(work);
        } else {
            self.open.clear();
        }
        while self.submitted.len() > in_flight
            && let Some(mut work) = self.submitted.pop_front()
        {
            self.found.clear();
            self.backend.collect(&work.batch, &mut self.found)?;
            self.ordered.fill(&self.found, |found| work.inputs[found.chunk as usize], work.tags.len());
            for (tag, matches) in work.tags.iter().zip(self.ordered.by_input()) {
                matches.for_each(|(pattern, end)| deliver(tag, pattern, end));
            }
            work.clear();
            self.spare.push(work);
        }
        Ok(())
    }
}

impl<T> Work<T> {
    fn clear(&mut self) {
        self.batch.chunks.clear();
        self.batch.bytes.clear();
        self.inputs.clear();
        self.tags.clear();
    }
}
