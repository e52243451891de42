//! Merging captures by packet time.
//!
//! A capture is opened when the timeline reaches its first packet, so rotated files are read one at
//! a time, and only captures that overlap are open together. Each keeps its own packet order. For several
//! threads, the next few captures are opened early, to be scanned or decompressed meanwhile.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use flowmill_packet::Timestamp;

use crate::input::Input;
use crate::strays::StrayFilter;
use crate::{Block, CaptureError, CaptureFault, Notes, Read, Readiness, Record, Scan};

/// The most compressed captures that are open together. Each has a thread, a descriptor and about 2 MiB.
const MAX_OPEN_COMPRESSED: usize = 512;

/// The most compressed captures that are decompressed before their turn.
const MAX_EARLY_COMPRESSED: usize = 8;

pub(crate) struct Timeline {
    inputs: Vec<Input>,
    open: Vec<Option<Box<Open>>>,
    open_compressed: usize,
    /// The inputs that are open, in the order in which they were opened.
    active: Vec<usize>,
    /// The inputs that the timeline has not reached and that have not been opened early, the earliest last.
    unopened: Vec<usize>,
    /// Each unfinished input, by a time that is not after its next packet's.
    queue: BinaryHeap<Reverse<(Timestamp, usize)>>,
    consumed: u64,
    notes: Notes,
}

struct Open {
    reader: StrayFilter,
    position: u64,
    /// Whether it was opened before its turn, which has not come yet.
    is_early: bool,
    /// The records of the last read, of which the first `given` have been given out, and their block.
    waiting: Vec<Record>,
    given: usize,
    block: Option<Arc<Block>>,
}

/// Whether an input has records to give out.
enum Filled {
    Ready,
    Idle,
    Ended,
}

impl Timeline {
    pub(crate) fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    pub(crate) fn new(inputs: Vec<Input>, notes: Notes) -> Self {
        let queue = inputs.iter().enumerate().map(|(index, input)| Reverse((input.start, index))).collect();
        let mut unopened: Vec<usize> = (0..inputs.len()).collect();
        unopened.sort_by_key(|&index| Reverse((inputs[index].start, index)));
        Self {
            open: inputs.iter().map(|_| None).collect(),
            open_compressed: 0,
            active: Vec::new(),
            unopened,
            inputs,
            queue,
            consumed: 0,
            notes,
        }
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.inputs.iter().all(Input::is_mapped)
    }

    pub(crate) fn readiness(&mut self) -> Readiness {
        match self.queue.peek().and_then(|&Reverse((_, index))| self.open[index].as_mut()) {
            Some(open) if open.given < open.waiting.len() => Readiness::Scanned,
            Some(open) => open.reader.readiness(),
            None => Readiness::Unscanned,
        }
    }

    /// Hands out a stretch of about so many `records`, unless `most` scans wait to be read or there is none.
    /// It also starts up to `most` compressed captures that follow.
    pub(crate) fn claim(&mut self, records: usize, most: usize) -> Option<Scan> {
        loop {
            let mut waiting: Vec<(bool, usize, usize)> = Vec::new();
            let mut early: usize = 0;
            for &index in &self.active {
                let Some(open) = &mut self.open[index] else { continue };
                early += usize::from(open.is_early);
                waiting.extend(open.reader.mapped().map(|reader| (open.is_early, reader.scans(), index)));
            }
            if waiting.iter().map(|&(_, scans, _)| scans).sum::<usize>() >= most {
                return None;
            }
            // Captures that overlap take turns. Those that follow are scanned in their order.
            waiting.sort_by_key(|&(is_early, scans, _)| if is_early { usize::MAX } else { scans });
            let mut claim = |index: usize| self.open[index].as_mut()?.reader.mapped()?.claim(records);
            if let Some(scan) = waiting.into_iter().find_map(|(_, _, index)| claim(index)) {
                return Some(scan);
            }
            if !self.open_next_early(early, most) {
                return None;
            }
        }
    }

    /// Returns whether it has moved on to another input. What fails here is tried again in its turn.
    fn open_next_early(&mut self, early: usize, most: usize) -> bool {
        let Some(&index) = self.unopened.last() else { return false };
        let input = &self.inputs[index];
        let is_worthwhile = match input.is_compressed() {
            true => early < most.min(MAX_EARLY_COMPRESSED) && self.open_compressed < MAX_EARLY_COMPRESSED + 1,
            false => early < most && input.is_mapped(),
        };
        if is_worthwhile {
            self.unopened.pop();
            // The first capture has no need to get ahead.
            if let Ok(reader) = input.open(!self.active.is_empty()) {
                self.insert(index, reader).is_early = true;
            }
        }
        is_worthwhile
    }

    fn insert(&mut self, index: usize, reader: StrayFilter) -> &mut Open {
        self.open_compressed += usize::from(self.inputs[index].is_compressed());
        self.active.push(index);
        let open = Open { reader, position: 0, is_early: false, waiting: Vec::new(), given: 0, block: None };
        self.open[index].insert(Box::new(open))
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
            let rest = &open.waiting[open.given..];
            let later = self
                .queue
                .peek()
                .and_then(|next| rest.iter().position(|record| (record.time, index) > next.0));
            let count = later.unwrap_or(rest.len());
            let next_time = rest.get(count).map_or(time, |record| record.time);
            if count == open.waiting.len() {
                std::mem::swap(records, &mut open.waiting);
            } else {
                records.extend_from_slice(&rest[..count]);
                open.given += count;
            }
            let block = if later.is_some() { open.block.clone() } else { open.block.take() };
            self.queue.push(Reverse((next_time, index)));
            if let Some(block) = block.filter(|_| !records.is_empty()) {
                return Ok(Read::Batch(block));
            }
        }
        Ok(Read::End)
    }

    /// Opens an input if need be, and reads a batch of it unless records are waiting.
    fn fill(&mut self, index: usize) -> Result<Filled, CaptureError> {
        if self.open[index].is_none() {
            let input = &self.inputs[index];
            self.unopened.pop_if(|next| *next == index);
            if input.is_compressed() && self.open_compressed == MAX_OPEN_COMPRESSED {
                return Err(input.error(CaptureFault::TooManyCompressed(MAX_OPEN_COMPRESSED)));
            }
            self.insert(index, input.open(false)?);
        }
        let Some(open) = &mut self.open[index] else { return Ok(Filled::Ended) };
        open.is_early = false;
        if open.given < open.waiting.len() {
            return Ok(Filled::Ready);
        }
        open.waiting.clear();
        open.given = 0;
        let read = open.reader.read(&mut open.waiting).map_err(|fault| self.inputs[index].error(fault))?;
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
            self.active.retain(|&other| other != index);
            open.reader.finish(&self.inputs[index].path, &mut self.notes);
            if self.notes.has_tls_secrets {
                self.notes.warnings.extend(self.inputs[index].missed_secrets_warning());
            }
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
