//! L7-filter patterns on a device.
//!
//! A label must be known before a flow's next step, which cannot wait for a batch. So the payloads that are
//! about to be processed are walked first, each from the state that its flow is expected to be in.

use std::collections::HashMap;

use flowmill_match::{L7Patterns, L7Prefilter, Usage};

use crate::CudaDevice;
use crate::calibrate::{best_time, prose};
use crate::walker::Walker;

/// What is known ahead of [`L7Patterns::advance`].
pub(crate) struct DeviceL7Prefilter {
    patterns: L7Patterns,
    walker: Walker,
    /// Fewer payloads than this stay on the CPU.
    least: usize,
    /// By each payload's address and length, its number. By that, the states before and after it.
    numbers: HashMap<(usize, usize), usize>,
    before: Vec<u16>,
    after: Vec<u16>,
}

impl DeviceL7Prefilter {
    /// With `measures`, there is none if the CPU is always faster.
    pub(crate) fn new(patterns: &L7Patterns, device: CudaDevice, measures: bool) -> Option<Self> {
        let (numbers, before, after) = Default::default();
        let mut this = Self {
            patterns: patterns.clone(),
            walker: Walker::new(device),
            least: 1,
            numbers,
            before,
            after,
        };
        if measures {
            let (text, mut fresh) = (prose(128 * 256), vec![0; patterns.state_len()]);
            patterns.start(&mut fresh);
            let device_wins = |&count: &usize| {
                let payloads = || text.chunks(256).take(count);
                let coming: Vec<(&[u16], &[u8])> = payloads().map(|bytes| (&fresh[..], bytes)).collect();
                best_time(|| this.prepare(&coming))
                    < best_time(|| {
                        payloads().for_each(|bytes| {
                            _ = std::hint::black_box(patterns.advance(&mut fresh.clone(), bytes))
                        })
                    })
            };
            this.least = [128, 32, 8, 2].into_iter().take_while(device_wins).last()?;
            this.forget();
            this.walker.reset_usage();
        }
        Some(this)
    }
}

impl L7Prefilter for DeviceL7Prefilter {
    fn prepare(&mut self, payloads: &[(&[u16], &[u8])]) {
        self.forget();
        if payloads.len() < self.least {
            return;
        }
        for &(state, bytes) in payloads {
            let counted = bytes.iter().enumerate().filter(|(_, byte)| **byte != 0).take(state[0].into());
            let (count, len) = counted.fold((0, 0), |(count, _), (at, _)| (count + 1, at + 1));
            let Some(text) = self.walker.add_text(&bytes[..len]) else { break };
            for ((table, _), &entry) in self.patterns.tables().zip(&state[1..]) {
                self.walker.add_walk(table, u32::from(entry) * 2, text.clone());
            }
            self.numbers.insert((bytes.as_ptr().addr(), bytes.len()), self.before.len() / state.len());
            self.before.extend_from_slice(state);
            self.after.push(state[0] - count);
            self.after.extend_from_slice(&state[1..]);
        }
        let (exits, len) = (self.walker.run(), self.patterns.state_len());
        if exits.is_empty() {
            self.numbers.clear();
        }
        let states = self.after.chunks_mut(len).flat_map(|state| &mut state[1..]);
        states.zip(exits).for_each(|(state, exit)| *state = (exit / 2) as u16);
    }

    fn forget(&mut self) {
        self.numbers.clear();
        self.before.clear();
        self.after.clear();
    }

    fn advance(&self, state: &mut [u16], bytes: &[u8]) -> Option<usize> {
        let known = self
            .numbers
            .get(&(bytes.as_ptr().addr(), bytes.len()))
            .map(|number| number * state.len()..(number + 1) * state.len());
        let Some(range) = known.filter(|range| self.before[range.clone()] == *state) else {
            return self.patterns.advance(state, bytes);
        };
        let room = state[0];
        state.copy_from_slice(&self.after[range]);
        self.patterns.first_match(state).filter(|_| state[0] < room)
    }

    fn usage(&self) -> Usage {
        self.walker.usage()
    }
}
