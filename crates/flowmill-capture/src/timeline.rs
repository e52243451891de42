//! Merging captures by packet time.
//!
//! A capture is opened when the timeline reaches its first packet, so rotated files are read one at
//! a time, and only captures that overlap are open together. Each keeps its own packet order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use flowmill_packet::Timestamp;

use crate::input::{Input, Reader};
use crate::{Block, CaptureError, Notes, Read, Record};

pub(crate) struct Timeline {
    inputs: Arc<[Input]>,
    /// The readers of the same inputs, this one among them.
    readers: usize,
    open: Vec<Option<Box<Open>>>,
    /// Each unfinished input, by a time that is not after its next packet's.
    queue: BinaryHeap<Reverse<(Timestamp, usize)>>,
    consumed: u64,
    notes: Notes,
}

struct Open {
    reader: Reader,
    position: u64,
    /// Records read and not yet given out, and their block.
    waiting: Vec<Record>,
    block: Option<Arc<Block>>,
}

impl Timeline {
    pub(crate) fn new(inputs: Arc<[Input]>, readers: usize, notes: Notes) -> Self {
        let queue = inputs.iter().enumerate().map(|(index, input)| Reverse((input.start, index))).collect();
        Self { open: inputs.iter().map(|_| None).collect(), inputs, readers, queue, consumed: 0, notes }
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
            let input = &self.inputs[index];
            let open = match &mut self.open[index] {
                Some(open) => open,
                closed => {
                    let reader = input.open(self.readers)?;
                    closed.insert(Box::new(Open { reader, position: 0, waiting: Vec::new(), block: None }))
                }
            };
            if open.waiting.is_empty() {
                let read = open.reader.read(&mut open.waiting).map_err(|fault| input.error(fault))?;
                let position = open.reader.position();
                self.consumed += position - std::mem::replace(&mut open.position, position);
                match read {
                    Read::Batch(block) => open.block = Some(block),
                    Read::Idle => {
                        self.queue.push(Reverse((time, index)));
                        return Ok(Read::Idle);
                    }
                    Read::End => {
                        open.reader.finish(&input.path, &mut self.notes);
                        self.open[index] = None;
                        continue;
                    }
                }
            }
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

    pub(crate) fn finish(mut self) -> Notes {
        for (open, input) in self.open.iter_mut().zip(&*self.inputs) {
            if let Some(open) = open {
                open.reader.finish(&input.path, &mut self.notes);
            }
        }
        self.notes
    }
}
