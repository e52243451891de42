//! Replacing stray timestamps in one capture.
//!
//! Faulty drivers and damaged records date single packets hours or years away from their neighbours. Taken at
//! its word, such a packet would time every flow out and hold its file back in the merge. A real jump of the
//! clock looks the same at first, so the packets that follow decide: after a stray, the time comes back.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flowmill_packet::Timestamp;

use crate::mapped::reader::MappedReader;
use crate::reader::Reader;
use crate::{BATCH, Block, CaptureFault, Notes, Read, Readiness, Record};

/// Times that differ by at most this belong to one steady clock. Anything more is a jump or a stray.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(10);
/// The longest run of strays. This many packets are read ahead at a jump.
const LOOKAHEAD: usize = 32;
/// How long a packet from a pipe waits for those that would show it to be a stray.
const PIPE_PATIENCE: Duration = Duration::from_secs(1);

/// A capture's reader, whose stray timestamps are replaced by the time of the packet before them.
pub(crate) struct StrayFilter {
    reader: Reader,
    is_pipe: bool,
    /// The time of the last record that was given out.
    previous: Option<Timestamp>,
    /// The records from a jump on, each with its block.
    held: VecDeque<(Record, Arc<Block>)>,
    /// Since when a pipe has kept the first of those waiting.
    waiting_since: Option<Instant>,
    has_ended: bool,
    strays: u64,
}

fn is_near(one: Timestamp, other: Timestamp) -> bool {
    one.as_nanos().abs_diff(other.as_nanos()) <= CLOCK_TOLERANCE.as_nanos() as u64
}

/// Whether `time` is a stray, given the time before it and those that follow.
fn is_stray(previous: Timestamp, time: Timestamp, mut following: impl Iterator<Item = Timestamp>) -> bool {
    // The first packet that leaves this time in the direction of the earlier clock must be on that clock.
    // Otherwise it starts a stretch of its own, as where captures were joined end to end.
    let back = following.find(|&next| !is_near(next, time) && (next < time) == (previous < time));
    back.is_some_and(|back| back >= previous || is_near(back, previous))
}

impl StrayFilter {
    pub(crate) fn new(reader: Reader, is_pipe: bool) -> Self {
        Self {
            reader,
            is_pipe,
            previous: None,
            held: VecDeque::new(),
            waiting_since: None,
            has_ended: false,
            strays: 0,
        }
    }

    /// Fills the empty `records` with a batch.
    #[inline]
    pub(crate) fn read(&mut self, records: &mut Vec<Record>) -> Result<Read, CaptureFault> {
        if !self.held.is_empty() {
            return self.read_held(records);
        } else if self.has_ended {
            return Ok(Read::End);
        }
        let block = match self.reader.read(records)? {
            Read::Batch(block) => block,
            other => return Ok(other),
        };
        let steady = self.pass_steady(records);
        self.held.extend(records.drain(steady..).map(|record| (record, block.clone())));
        if steady > 0 { Ok(Read::Batch(block)) } else { self.read_held(records) }
    }

    /// Moves on over the records up to the first jump, and returns how many those are.
    #[inline]
    fn pass_steady(&mut self, records: &[Record]) -> usize {
        let Some(previous) = &mut self.previous else { return 0 };
        let steady = records.iter().take_while(|record| is_near(*previous, record.time)).count();
        if let Some(last) = records[..steady].last() {
            *previous = last.time;
        }
        steady
    }

    #[cold]
    fn read_held(&mut self, records: &mut Vec<Record>) -> Result<Read, CaptureFault> {
        let mut batch_block: Option<Arc<Block>> = None;
        while records.len() < BATCH
            && let Some((record, block)) = self.held.front()
            && batch_block.as_ref().is_none_or(|batch_block| Arc::ptr_eq(batch_block, block))
        {
            let mut record = *record;
            if !self.previous.is_some_and(|previous| is_near(previous, record.time)) {
                if !self.has_lookahead() && (batch_block.is_some() || !self.read_ahead()?) {
                    break;
                }
                if let Some(time) = self.replacement(record.time) {
                    record.time = time;
                    self.strays += 1;
                }
            }
            self.previous = Some(record.time);
            records.push(record);
            batch_block = self.held.pop_front().map(|(_, block)| block);
        }
        Ok(batch_block.map_or(Read::Idle, Read::Batch))
    }

    /// Whether enough is held to judge the first of it.
    fn has_lookahead(&self) -> bool {
        let needed = if self.previous.is_some() { LOOKAHEAD } else { 2 };
        self.has_ended || self.held.len() > needed
    }

    /// Reads until the first held record can be judged. Returns `false` if more is to be waited for.
    fn read_ahead(&mut self) -> Result<bool, CaptureFault> {
        let mut records = Vec::new();
        while !self.has_lookahead() {
            match self.reader.read(&mut records)? {
                Read::Batch(block) => {
                    self.held.extend(records.drain(..).map(|record| (record, block.clone())))
                }
                Read::End => self.has_ended = true,
                Read::Idle => {
                    let waited = self.waiting_since.get_or_insert_with(Instant::now).elapsed();
                    if !self.is_pipe || waited < PIPE_PATIENCE {
                        return Ok(false);
                    }
                    break;
                }
            }
        }
        self.waiting_since = None;
        Ok(true)
    }

    /// The time that the first held record gets in place of its `time`, if that is a stray.
    fn replacement(&self, time: Timestamp) -> Option<Timestamp> {
        let mut following = self.held.iter().skip(1).take(LOOKAHEAD).map(|(record, _)| record.time);
        if let Some(previous) = self.previous {
            return is_stray(previous, time, following).then_some(previous);
        }
        // A capture's first packet has nothing before it, so the next two must agree that it is ahead.
        let (second, third) = (following.next()?, following.next()?);
        [second, third].iter().all(|&next| next < time && !is_near(next, time)).then_some(second)
    }

    /// The reader, if the capture is mapped.
    pub(crate) fn mapped(&mut self) -> Option<&mut MappedReader> {
        match &mut self.reader {
            Reader::Mapped(reader) => Some(reader),
            Reader::Stream(_) => None,
        }
    }

    pub(crate) fn readiness(&mut self) -> Readiness {
        let is_holding = !self.held.is_empty();
        match self.mapped() {
            Some(_) if is_holding => Readiness::Scanned,
            Some(reader) => reader.readiness(),
            None => Readiness::Unscanned,
        }
    }

    /// The bytes taken from the input.
    pub(crate) fn position(&self) -> u64 {
        self.reader.position()
    }

    pub(crate) fn finish(&mut self, path: &Path, notes: &mut Notes) {
        self.reader.finish(path, notes);
        if self.strays > 0 {
            let plural = if self.strays == 1 { "" } else { "s" };
            notes.stray_timestamps += self.strays;
            notes.warnings.push(format!(
                "{}: replaced {} stray timestamp{plural}",
                path.display(),
                self.strays
            ));
        }
    }
}
