//! Merging captures by packet time.
//!
//! A capture is opened when the timeline reaches its first packet, so rotated files are read one at
//! a time, and only captures that overlap are open together. Each keeps its own packet order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use flowmill_packet::Timestamp;

use crate::input::Input;
use crate::strays::StrayFilter;
use crate::{Block, CaptureError, CaptureFault, Notes, Read, Record};

/// The most compressed captures that are open together. Each has a thread, a descriptor and about 2 MiB.
const MAX_OPEN_COMPRESSED: usize = 512;

pub(crate) struct Timeline {
    inputs: Arc<[Input]>,
    /// The readers of the same inputs, this one among them.
    readers: usize,
    open: Vec<Option<Box<Open>>>,
    open_compressed: usize,
    /// Each unfinished input, by a time that is not after its next packet's.
    queue: BinaryHeap<Reverse<(Timestamp, usize)>>,
    consumed: u64,
    notes: Notes,
}

struct Open {
    reader: StrayFilter,
    position: u64,
    /// Records read and not yet given out, and their block.
    waiting: Vec<Record>,
    block: Option<Arc<Block>>,
}

/// Whether an input has records to give out.
enum Filled {
    Ready,
    Idle,
    Ended,
}

impl Timeline {
    pub(crate) fn new(inputs: Arc<[Input]>, readers: usize, notes: Notes) -> Self {
        let queue = inputs.iter().enumerate().map(|(index, input)| Reverse((input.start, index))).collect();
        Self {
            open: inputs.iter().map(|_| None).collect(),
            open_compressed: 0,
            inputs,
            readers,
            queue,
            consumed: 0,
            notes,
        }
    }

    pub(crate) fn replicate(&self, readers: usize) -> Option<Self> {
        self.inputs
            .iter()
            .all(Input::is_mapped)
            .then(|| Self::new(self.inputs.clone(), readers, self.notes.clone()))
    }

    /// The bytes taken from all inputs.
    pub(crate) fn consumed(&self) -> u64 {
        self.consumed
    }

    pub(crate) fn read(&mut self, records: &mut Vec<Record>) -> Result<Read, CaptureError> {
        records.clear();
        while let Some(Reverse((time, index))) = self.queue.pop() {
            match self.fill(index) {
                Ok(Filled::Ready) => {}
                Ok(Filled::Idle) => {
                    self.queue.push(Reverse((time, index)));
                    return Ok(Read::Idle);
                }
                Ok(Filled::Ended) => self.close(index),
                Err(error) if self.inputs.len() > 1 && error.fault().is_empty_or_gone() => {
                    self.notes.leave_out(&error);
                    self.close(index);
                }
                Err(error) => return Err(error),
            }
            let Some(open) = &mut self.open[index] else { continue };
            let later =
                self.queue.peek().and_then(|next| open.waiting.iter().position(|r| (r.time, index) > next.0));
            let block = match later {
                Some(count) => {
                    records.extend(open.waiting.drain(..count));
                    open.block.clone()
                }
                None => {
                    std::mem::swap(records, &mut open.waiting);
                    open.block.take()
                }
            };
            self.queue.push(Reverse((open.waiting.first().map_or(time, |record| record.time), index)));
            if let Some(block) = block.filter(|_| !records.is_empty()) {
                return Ok(Read::Batch(block));
            }
        }
        Ok(Read::End)
    }

    /// Opens an input if need be, and reads a batch of it unless records are waiting.
    fn fill(&mut self, index: usize) -> Result<Filled, CaptureError> {
        let input = &self.inputs[index];
        let open = match &mut self.open[index] {
            Some(open) => open,
            None if input.is_compressed() && self.open_compressed == MAX_OPEN_COMPRESSED => {
                return Err(input.error(CaptureFault::TooManyCompressed(MAX_OPEN_COMPRESSED)));
            }
            closed => {
                let reader = input.open(self.readers)?;
                self.open_compressed += usize::from(input.is_compressed());
                closed.insert(Box::new(Open { reader, position: 0, waiting: Vec::new(), block: None }))
            }
        };
        if !open.waiting.is_empty() {
            return Ok(Filled::Ready);
        }
        let read = open.reader.read(&mut open.waiting).map_err(|fault| input.error(fault))?;
        let position = open.reader.position();
        self.consumed += position - std::mem::replace(&mut open.position, position);
        Ok(match read {
            Read::Batch(block) => {
                open.block = Some(block);
                Filled::Ready
            }
            Read::Idle => Filled::Idle,
            Read::End => Filled::Ended,
        })
    }

    fn close(&mut self, index: usize) {
        if let Some(mut open) = self.open[index].take() {
            open.reader.finish(&self.inputs[index].path, &mut self.notes);
            self.open_compressed -= usize::from(self.inputs[index].is_compressed());
        }
    }

    pub(crate) fn finish(mut self) -> Notes {
        for index in 0..self.inputs.len() {
            self.close(index);
        }
        self.notes
    }
}
