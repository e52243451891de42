//! Putting a batch's matches in order: by input, then by offset, then by pattern.
//!
//! A backend finds each input's matches in nearly that order, so they are dealt out by input and then
//! moved the last few places. On text with many matches, a general sort would cost more than finding them.

use crate::Found;

/// How far matches may move on average, before a general sort takes over.
const MOVES: usize = 8;

#[derive(Default)]
pub(crate) struct Ordered {
    /// Each match's offset, and below it its pattern.
    keys: Vec<u64>,
    /// Where each input's matches end among them.
    ends: Vec<usize>,
}

impl Ordered {
    pub(crate) fn fill(&mut self, found: &[Found], input: impl Fn(&Found) -> u32, inputs: usize) {
        self.ends.clear();
        self.ends.resize(if found.is_empty() { 0 } else { inputs }, 0);
        self.keys.resize(found.len(), 0);
        let runs = || found.chunk_by(|a, b| a.chunk == b.chunk).map(|run| (input(&run[0]) as usize, run));
        runs().for_each(|(input, run)| self.ends[input] += run.len());
        self.ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for (input, run) in runs() {
            for (key, found) in self.keys[self.ends[input]..].iter_mut().zip(run) {
                *key = u64::from(found.end) << 32 | u64::from(found.pattern);
            }
            self.ends[input] += run.len();
        }
        self.ends.iter().fold(0, |start, &end| {
            sort(&mut self.keys[start..end]);
            end
        });
    }

    #[inline]
    pub(crate) fn of(&self, input: usize) -> Hits<'_> {
        let end = |input: usize| self.ends.get(input).copied().unwrap_or(0);
        Hits(self.keys[end(input.wrapping_sub(1))..end(input)].iter())
    }
}

/// The matches in one input, in order: each pattern's id, and the offset after it.
#[derive(Clone, Default)]
pub struct Hits<'a>(std::slice::Iter<'a, u64>);

impl Iterator for Hits<'_> {
    type Item = (u32, u32);

    #[inline]
    fn next(&mut self) -> Option<(u32, u32)> {
        self.0.next().map(|&key| (key as u32, (key >> 32) as u32))
    }
}

fn sort(keys: &mut [u64]) {
    let mut moves = 0;
    for next in 1..keys.len() {
        let (key, mut place) = (keys[next], next);
        while place > 0 && keys[place - 1] > key {
            (keys[place], place) = (keys[place - 1], place - 1);
        }
        (keys[place], moves) = (key, moves + next - place);
        if moves > MOVES * keys.len() {
            return keys.sort_unstable();
        }
    }
}
