//! The CPU backend.
//!
//! Each step of a DFA waits for the load before it. Walking several streams side by side lets those
//! loads overlap.

use std::sync::Arc;

use crate::compile::Automaton;
use crate::flat::FlatAutomaton;
use crate::lazy::{LazyScratch, LazySet, LazyStream};
use crate::strings::{ROOT, ScanScratch, Strings};
use crate::{Backend, Batch, Dfa, Found, Start, State};

/// One pass over a chunk.
pub(crate) enum Pass {
    Eager(Automaton),
    Lazy(Arc<LazySet>),
}

/// Matches batches on the calling thread.
pub struct CpuBackend {
    passes: Vec<Pass>,
    scratch: Box<ScanScratch>,
    lazy_scratch: LazyScratch,
    /// For a lazy pass, a stream's state is its place among these, from 1.
    lazy_streams: Vec<LazyStream>,
    /// What each stream carries over from its last chunk.
    pub states: Vec<State>,
    /// For each automaton, the chunks that start a chain, and the automata that have any.
    heads: Vec<Vec<u32>>,
    busy: Vec<u32>,
}

impl CpuBackend {
    /// A backend with a pass for each of `automata`.
    pub fn new(automata: &[Arc<FlatAutomaton>]) -> Self {
        Self::of_passes(automata.iter().map(|flat| Pass::Eager(flat.automaton.clone())).collect())
    }

    /// Goes on with the streams of an `earlier` one.
    pub(crate) fn take_streams_of(&mut self, earlier: &mut Self) {
        self.states = std::mem::take(&mut earlier.states);
        self.lazy_streams = std::mem::take(&mut earlier.lazy_streams);
    }

    pub(crate) fn of_passes(passes: Vec<Pass>) -> Self {
        Self {
            heads: vec![Vec::new(); passes.len()],
            passes,
            scratch: Box::default(),
            lazy_scratch: LazyScratch::default(),
            lazy_streams: Vec::new(),
            states: Vec::new(),
            busy: Vec::new(),
        }
    }
}

/// Scans the chain of chunks that starts with `head`.
fn scan(
    strings: &Strings,
    batch: &Batch,
    head: u32,
    state: &mut State,
    scratch: &mut ScanScratch,
    found: &mut Vec<Found>,
) {
    for index in std::iter::successors(Some(head), |&index| batch.chunks[index as usize].next) {
        let chunk = &batch.chunks[index as usize];
        let report = |pattern: u32, end: usize| found.push(Found { chunk: index, end: end as u32, pattern });
        *state = strings.scan(
            if chunk.start == Start::Continue { *state } else { ROOT },
            (batch.onward(chunk.offset), chunk.len as usize, chunk.is_last),
            scratch,
            report,
        );
    }
}

impl Backend for CpuBackend {
    fn cpu(&mut self) -> &mut CpuBackend {
        self
    }

    /// Small enough that the copied bytes are still in the second-level cache.
    fn batch_bytes(&self) -> usize {
        64 << 10
    }

    fn depth(&self) -> usize {
        1
    }

    fn collect(&mut self, batch: &Batch, found: &mut Vec<Found>) {
        self.run(
            batch,
            (0..).zip(&batch.chunks).filter(|(_, chunk)| chunk.is_head).map(|(index, _)| index),
            found,
        );
    }
}

impl CpuBackend {
    /// Matches the chains of chunks that start with `heads`.
    pub fn run(&mut self, batch: &Batch, heads: impl Iterator<Item = u32>, found: &mut Vec<Found>) {
        self.states.resize(self.states.len().max(batch.streams), 0);
        for index in heads {
            let automaton = batch.chunks[index as usize].automaton;
            let heads = &mut self.heads[automaton as usize];
            self.busy.extend(heads.is_empty().then_some(automaton));
            heads.push(index);
        }
        for automaton in self.busy.drain(..) {
            let heads = &mut self.heads[automaton as usize];
            match &self.passes[automaton as usize] {
                Pass::Eager(Automaton::Table(dfa)) => {
                    Walk { dfa, batch, states: &mut self.states, found }.run(heads)
                }
                Pass::Lazy(set) => {
                    let next = |&index: &u32| batch.chunks[index as usize].next;
                    for index in heads.iter().flat_map(|&head| std::iter::successors(Some(head), next)) {
                        let chunk = &batch.chunks[index as usize];
                        let mut alone = LazyStream::default();
                        let place = &mut self.states[chunk.stream as usize];
                        let stream = if chunk.start != Start::Continue && chunk.is_last {
                            &mut alone
                        } else {
                            if *place == 0 {
                                self.lazy_streams.push(LazyStream::default());
                                *place = self.lazy_streams.len() as State;
                            }
                            &mut self.lazy_streams[*place as usize - 1]
                        };
                        set.scan(
                            (stream, chunk.start),
                            (batch.onward(chunk.offset), chunk.len as usize, chunk.is_last),
                            (&mut self.lazy_scratch, &mut self.scratch),
                            |pattern, end| found.push(Found { chunk: index, end: end as u32, pattern }),
                        );
                    }
                }
                Pass::Eager(Automaton::Strings(strings)) => {
                    for &head in &*heads {
                        let state = &mut self.states[batch.chunks[head as usize].stream as usize];
                        scan(strings, batch, head, state, &mut self.scratch, found);
                    }
                }
            }
            heads.clear();
        }
    }
}

const LANES: usize = 8;

/// A place in a chain of chunks.
#[derive(Clone, Copy, Default)]
struct Lane<'a> {
    rest: &'a [u8],
    chunk: u32,
    state: State,
}

/// One automaton's pass over a batch.
struct Walk<'a> {
    dfa: &'a Dfa,
    batch: &'a Batch,
    states: &'a mut [State],
    found: &'a mut Vec<Found>,
}

impl<'a> Walk<'a> {
    fn run(mut self, heads: &[u32]) {
        let (mut lanes, mut busy, mut heads) = ([Lane::default(); LANES], 0, heads.iter());
        loop {
            while busy < LANES
                && let Some(&head) = heads.next()
            {
                lanes[busy] = self.enter(head, self.states[self.batch.chunks[head as usize].stream as usize]);
                busy += 1;
            }
            match busy {
                0 => return,
                1 => self.advance::<1>(&mut lanes),
                2..4 => self.advance::<2>(&mut lanes),
                4..LANES => self.advance::<4>(&mut lanes),
                _ => self.advance::<LANES>(&mut lanes),
            }
            for lane in (0..busy).rev() {
                if lanes[lane].rest.is_empty() {
                    lanes[lane] = self.leave(lanes[lane]).unwrap_or_else(|| {
                        busy -= 1;
                        lanes[busy]
                    });
                }
            }
        }
    }

    fn enter(&self, index: u32, carried: State) -> Lane<'a> {
        let chunk = &self.batch.chunks[index as usize];
        let state = match chunk.start {
            Start::Continue => carried,
            Start::Fresh => self.dfa.start,
            Start::AfterGap => self.dfa.resume,
        };
        Lane { rest: self.batch.bytes_of(chunk), chunk: index, state }
    }

    /// Finishes a lane's chunk, and enters the next of its chain.
    fn leave(&mut self, lane: Lane<'a>) -> Option<Lane<'a>> {
        let chunk = &self.batch.chunks[lane.chunk as usize];
        if chunk.is_last {
            Found::on_ending(self.dfa, lane.state, lane.chunk, chunk.len, self.found);
        }
        self.states[chunk.stream as usize] = lane.state;
        chunk.next.map(|next| self.enter(next, lane.state))
    }

    /// Walks the first `N` lanes until one of them runs out.
    #[inline(never)]
    fn advance<const N: usize>(&mut self, lanes: &mut [Lane<'a>; LANES]) {
        let len = lanes[..N].iter().map(|lane| lane.rest.len()).min().unwrap_or(0);
        let texts: [&[u8]; N] = std::array::from_fn(|lane| &lanes[lane].rest[..len]);
        let mut states: [State; N] = std::array::from_fn(|lane| lanes[lane].state);
        let (table, classes, first_match) = (&self.dfa.table[..], &self.dfa.classes, self.dfa.first_match);
        for at in 0..len {
            for (lane, (state, text)) in states.iter_mut().zip(texts).enumerate() {
                *state = table[*state as usize + usize::from(classes[usize::from(text[at])])];
                if *state >= first_match {
                    self.report(&lanes[lane], *state, at);
                }
            }
        }
        for (lane, state) in lanes.iter_mut().zip(states) {
            (lane.rest, lane.state) = (&lane.rest[len..], state);
        }
    }

    #[cold]
    fn report(&mut self, lane: &Lane<'_>, state: State, at: usize) {
        let read = self.batch.chunks[lane.chunk as usize].len - (lane.rest.len() - at - 1) as u32;
        Found::on_entering(self.dfa, state, lane.chunk, read, self.found);
    }
}
