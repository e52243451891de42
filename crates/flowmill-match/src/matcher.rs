//! The front of every backend: it gathers inputs into batches and hands matches back in order.

use std::collections::VecDeque;
use std::ops::Range;

use crate::strings::Sieve;

use crate::cpu::{CpuBackend, Pass};
use crate::ordered::{Hits, Ordered};
use crate::stretch::Lent;
use crate::{Backend, BackendError, Batch, Capture, Chunk, Found, Offload, Patterns, Start, Usage};

/// A batch is also full at this many chunks, however short they are.
const BYTES_PER_CHUNK: usize = 32;
/// A batch should have at most one match for so many of the bytes that it could take.
const BYTES_PER_MATCH: usize = 32;
/// Where the backend leaves the states that no chunk goes on from.
const NO_STREAM: u32 = 0;

/// The next bytes of a stream.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// The index of the pattern set.
    pub set: usize,
    /// A small number that stands for the stream. Memory grows with the largest one.
    pub stream: u32,
    /// How the bytes relate to the stream's earlier ones. The first input must not continue.
    pub start: Start,
    /// The bytes, which are copied unless they are [lent](Matcher::lend).
    pub bytes: &'a [u8],
    /// Whether the stream ends after them.
    pub is_last: bool,
}

struct Work<T> {
    batch: Batch,
    /// For each chunk, the index of its input.
    inputs: Vec<u32>,
    /// For each input, its tag and where its bytes are.
    tags: Vec<T>,
    places: Vec<Range<u32>>,
}

impl<T> Default for Work<T> {
    fn default() -> Self {
        Self { batch: Batch::default(), inputs: Vec::new(), tags: Vec::new(), places: Vec::new() }
    }
}

/// The inputs of a finished batch, by their index in it.
pub struct Results<'a, T> {
    work: &'a Work<T>,
    ordered: &'a Ordered,
}

impl<T> Clone for Results<'_, T> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<'a, T> Results<'a, T> {
    /// Each input's tag.
    #[inline]
    pub fn tags(&self) -> &'a [T] {
        &self.work.tags
    }

    /// An input's bytes.
    #[inline]
    pub fn bytes(&self, input: usize) -> &'a [u8] {
        let Range { start, end } = self.work.places[input];
        &self.work.batch.onward(start)[..(end - start) as usize]
    }

    /// An input's matches.
    #[inline]
    pub fn hits(&self, input: usize) -> Hits<'a> {
        self.ordered.of(input)
    }
}

/// Matches pattern sets over streams. Each input has a tag of type `T`, which comes back with its matches.
pub struct Matcher<T> {
    /// It goes before the batches, whose bytes it may have pinned.
    backend: Box<dyn Backend>,
    alignment: usize,
    /// For each set, its automata and whether the end of a stream can make it match.
    sets: Vec<(Range<u32>, bool)>,
    /// The sets that are matched over streams, and their automata.
    streamed: Vec<Patterns>,
    automata: u32,
    batch_bytes: usize,
    /// The size at which the open batch is full. It is below `batch_bytes` at the start and while matches are
    /// dense, since all of a batch's matches take memory at once, and so does the output that they lead to.
    full_at: usize,
    lent: Option<Lent>,
    open: Work<T>,
    submitted: VecDeque<Work<T>>,
    spare: Vec<Work<T>>,
    /// For each backend stream, its latest chunk, which may be one of an earlier batch.
    latest: Vec<u32>,
    found: Vec<Found>,
    ordered: Ordered,
}

impl<T> Matcher<T> {
    /// A matcher for `sets` on the calling thread. The first `streamed` of them can be matched over streams.
    pub fn on_cpu(sets: &[Patterns], streamed: usize) -> Self {
        let passes = sets.iter().flat_map(|set| {
            let eager = set.compiled.automata.iter().cloned().map(Pass::Eager);
            eager.chain(set.compiled.lazy().cloned().map(Pass::Lazy))
        });
        Self::new(sets, streamed, Box::new(CpuBackend::of_passes(passes.collect())))
    }

    /// The same with the help of a device.
    ///
    /// A device needs all tables at the start. So the CPU keeps patterns that fit none, and unless the device is forced,
    /// also those whose tables it builds on demand.
    pub fn offloaded(
        sets: &[Patterns],
        streamed: usize,
        offload: &dyn Offload,
    ) -> Result<Self, BackendError> {
        let in_tables = |set: &Patterns| {
            (offload.is_forced() || set.compiled.lazy().is_none()).then(|| set.in_tables())?
        };
        let Some(built) = sets.iter().map(in_tables).collect::<Option<Vec<Patterns>>>() else {
            return Ok(Self::on_cpu(sets, streamed));
        };
        Ok(match offload.backend(built.iter().flat_map(Patterns::flat_automata).cloned().collect())? {
            Some(backend) => Self::new(&built, streamed, backend),
            None => Self::on_cpu(sets, streamed),
        })
    }

    fn new(sets: &[Patterns], streamed: usize, backend: Box<dyn Backend>) -> Self {
        let mut automata = 0;
        let add = |set: &Patterns| {
            let first = automata;
            automata += set.compiled.passes() as u32;
            (first..automata, set.looks_ahead())
        };
        let streamed = sets[..streamed].to_vec();
        let sets: Vec<(Range<u32>, bool)> = sets.iter().map(add).collect();
        Self {
            automata: sets[..streamed.len()].last().map_or(0, |set| set.0.end),
            streamed,
            sets,
            batch_bytes: backend.batch_bytes(),
            full_at: backend.batch_bytes() / BYTES_PER_MATCH,
            alignment: backend.alignment(),
            backend,
            lent: None,
            open: Work::default(),
            submitted: VecDeque::new(),
            spare: Vec::new(),
            latest: Vec::new(),
            found: Vec::new(),
            ordered: Ordered::default(),
        }
    }

    /// Goes on with the streams of an `earlier` matcher that has no work left, if that matched the same sets
    /// over them. Returns whether it does.
    pub fn take_streams_of(&mut self, earlier: &mut Self) -> bool {
        let address = |set: &Patterns| std::sync::Arc::as_ptr(&set.compiled);
        let is_same = self.streamed.iter().map(address).eq(earlier.streamed.iter().map(address));
        if is_same {
            self.backend.cpu().take_streams_of(earlier.backend.cpu());
        }
        is_same
    }

    /// What has become of the work that a device was given.
    pub fn usage(&self) -> Usage {
        self.backend.usage()
    }

    /// Says that the next inputs may lie in `capture`. Where they are dense in it, a device reads them from there.
    pub fn lend(&mut self, capture: impl FnOnce() -> Capture) {
        let earlier = self.lent.take();
        self.lent = self.backend.takes_stretches().then(|| Lent::new(capture(), earlier));
    }

    /// Makes `parts`, joined, bytes of the open batch, and returns their offset.
    #[inline(always)]
    fn place(&mut self, parts: [&[u8]; 2]) -> u32 {
        if let Some(lent) = &mut self.lent
            && let [[], bytes @ [_, ..]] | [bytes @ [_, ..], []] = parts
            && let Some(offset) = lent.cover(bytes, &mut self.open.batch.stretch)
        {
            return Batch::IN_PLACE | offset;
        }
        let offset = self.make_room(parts[0].len() + parts[1].len());
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .for_each(|part| self.open.batch.bytes.extend_from_slice(part));
        offset
    }

    /// Makes room in the open batch for `len` bytes and the padding after them, and returns their offset.
    #[inline(always)]
    fn make_room(&mut self, len: usize) -> u32 {
        let bytes = &mut self.open.batch.bytes;
        let padding = bytes.len().wrapping_neg() & (self.alignment - 1);
        if bytes.len() + padding + len + Sieve::SLACK > bytes.capacity() {
            self.backend.release(bytes);
            bytes.reserve((padding + len + Sieve::SLACK).max(self.batch_bytes + self.batch_bytes / 8));
        }
        if padding > 0 {
            bytes.resize(bytes.len() + padding, 0);
        }
        bytes.len() as u32
    }

    /// Whether the end of a stream can make a pattern of this set match.
    pub fn looks_ahead(&self, set: usize) -> bool {
        self.sets[set].1
    }

    /// Adds an input to the open batch.
    pub fn push(&mut self, input: Input<'_>, tag: T) {
        let (offset, len) = (self.place([input.bytes, &[]]), input.bytes.len() as u32);
        let Work { batch, inputs, tags, places } = &mut self.open;
        batch.streams = batch.streams.max(1 + (input.stream as usize + 1) * self.automata as usize);
        self.latest.resize(self.latest.len().max(batch.streams), 0);
        for automaton in self.sets[input.set].0.clone() {
            let (stream, index) = (1 + input.stream * self.automata + automaton, batch.chunks.len() as u32);
            let latest = std::mem::replace(&mut self.latest[stream as usize], index);
            let previous = batch.chunks.get_mut(latest as usize).filter(|chunk| chunk.stream == stream);
            let is_head = previous.map(|previous| previous.next = Some(index)).is_none();
            let (start, is_last) = (input.start, input.is_last);
            batch.chunks.push(Chunk { automaton, stream, offset, len, next: None, is_head, start, is_last });
            inputs.push(tags.len() as u32);
        }
        tags.push(tag);
        places.push(offset..offset + len);
    }

    /// Adds an input that is no part of a stream: `parts`, joined, for any number of sets.
    #[inline]
    pub fn push_alone(&mut self, sets: impl Iterator<Item = usize>, parts: [&[u8]; 2], tag: T) {
        let (offset, len) = (self.place(parts), (parts[0].len() + parts[1].len()) as u32);
        let Work { batch, inputs, tags, places } = &mut self.open;
        let (stream, start) = (NO_STREAM, Start::Fresh);
        for automaton in sets.flat_map(|set| self.sets[set].0.clone()) {
            batch.chunks.push(Chunk {
                automaton,
                stream,
                offset,
                len,
                next: None,
                is_head: true,
                start,
                is_last: true,
            });
            inputs.push(tags.len() as u32);
        }
        batch.streams = batch.streams.max(1);
        tags.push(tag);
        places.push(offset..offset + len);
    }

    /// The inputs in the open batch.
    #[inline]
    pub fn open_inputs(&self) -> usize {
        self.open.tags.len()
    }

    /// Whether the open batch should be submitted.
    #[inline]
    pub fn is_full(&self) -> bool {
        let Work { batch, tags, .. } = &self.open;
        batch.size().max(batch.chunks.len().max(tags.len()) * BYTES_PER_CHUNK) >= self.full_at
    }

    /// Submits the open batch, and delivers as many earlier ones as it takes to make room for the next.
    pub fn submit(&mut self, deliver: impl FnMut(Results<'_, T>)) {
        self.advance(self.backend.depth() - 1, deliver)
    }

    /// Delivers every input so far.
    pub fn settle(&mut self, deliver: impl FnMut(Results<'_, T>)) {
        self.advance(0, deliver)
    }

    fn advance(&mut self, in_flight: usize, mut deliver: impl FnMut(Results<'_, T>)) {
        if !self.open.tags.is_empty() {
            // A batch that is all in place has had no room made, and its memory must not move unreleased.
            self.make_room(0);
            self.open.batch.bytes.extend_from_slice(&[0; Sieve::SLACK]);
            let work = std::mem::replace(&mut self.open, self.spare.pop().unwrap_or_default());
            // A spare batch keeps its inputs until here.
            self.open.clear();
            let work = self.submitted.push_back_mut(work);
            if !work.batch.chunks.is_empty() {
                // SAFETY: `push` has made the chunks, and a stream's state is only ever one that its automaton has left.
                // The batch stays in `submitted` until it is collected, and `make_room` releases it before it moves.
                #[allow(unsafe_code)]
                unsafe {
                    self.backend.submit(&work.batch)
                };
            }
        }
        while self.submitted.len() > in_flight
            && let Some(work) = self.submitted.pop_front()
        {
            // A device may still have its memory registered, so it must stay the matcher's if `deliver` panics.
            let work = self.spare.push_mut(work);
            self.found.clear();
            if !work.batch.chunks.is_empty() {
                self.backend.collect(&work.batch, &mut self.found);
            }
            let most_matches = self.batch_bytes / BYTES_PER_MATCH;
            let fitting = work.batch.size().saturating_mul(most_matches).checked_div(self.found.len());
            self.full_at = fitting.unwrap_or(usize::MAX).min(self.full_at * 2).min(self.batch_bytes).max(1);
            self.ordered.fill(&self.found, |found| work.inputs[found.chunk as usize], work.tags.len());
            deliver(Results { work, ordered: &self.ordered });
            // The capture may be unmapped once no batch refers to it.
            work.batch.stretch = None;
        }
    }
}

impl<T> Work<T> {
    fn clear(&mut self) {
        self.batch.chunks.clear();
        self.batch.bytes.clear();
        self.batch.stretch = None;
        self.inputs.clear();
        self.tags.clear();
        self.places.clear();
    }
}
