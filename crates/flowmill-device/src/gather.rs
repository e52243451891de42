//! Cutting frames into pieces for the device, and packing those that do not lie close together.

use std::sync::Arc;

use flowmill_capture::{Block, PcapFile, Read, Record};
use flowmill_core::Error;
use flowmill_cuda::Gpu;
use flowmill_packet::{LinkType, Timestamp};

use crate::pipeline::Piece;
use crate::stages::PinnedBytes;
use crate::{DevicePipeline, Totals, Verdicts};

/// The most of one piece. Only so much of a frame is looked at.
const MOST_BYTES: usize = 16 << 20;
const MOST_PACKETS: usize = 1 << 16;
/// Registering less than this with the driver costs more than copying it.
const LEAST_IN_PLACE: usize = 1 << 20;

/// Frames back to back.
#[derive(Default)]
pub(crate) struct Packed {
    records: Vec<Record>,
    bytes: PinnedBytes,
}

impl Packed {
    pub(crate) fn new(gpu: Option<&'static Gpu>) -> Self {
        Self { records: Vec::new(), bytes: PinnedBytes::new(gpu, MOST_BYTES) }
    }

    /// Takes as many of `frames` as make one piece in the second `now`, which is at least one.
    fn fill<'a>(&mut self, now: u64, frames: impl Iterator<Item = (Timestamp, &'a [u8])>) -> Piece<'_> {
        self.records.clear();
        self.bytes.clear();
        for (time, frame) in frames.take_while(|(time, _)| time.as_secs() <= now).take(MOST_PACKETS) {
            let len = frame.len().min(MOST_BYTES);
            let Some(offset) = self.bytes.push(&frame[..len]) else { break };
            self.records.push(Record {
                time,
                offset,
                len: len as u32,
                wire_len: len as u32,
                link: LinkType::ETHERNET,
            });
        }
        Piece { records: &self.records, bytes: self.bytes.as_slice(), is_pinned: true }
    }
}

/// Records, and for each the index of its block.
#[derive(Default)]
struct Gathered {
    records: Vec<(Record, usize)>,
    blocks: Vec<Arc<Block>>,
    bytes: usize,
}

/// The first records that are of the second `now` and of one buffer, if they fill most of a long stretch of it.
fn dense<'a>(
    now: u64,
    records: &[(Record, usize)],
    blocks: &'a [Arc<Block>],
) -> Option<(Vec<Record>, &'a [u8])> {
    let (buffer, start) = (blocks[records[0].1].bytes(), records[0].0.offset);
    let (mut taken, mut end, mut filled) = (Vec::new(), start, 0);
    for &(record, block) in records.iter().take(MOST_PACKETS) {
        let own_end = record.offset + record.len as usize;
        if record.time.as_secs() > now
            || !std::ptr::eq(blocks[block].bytes(), buffer)
            || record.offset < end
            || own_end - start > MOST_BYTES
        {
            break;
        }
        taken.push(Record { offset: record.offset - start, ..record });
        (end, filled) = (own_end, filled + record.len as usize);
    }
    (end - start >= LEAST_IN_PLACE && 2 * filled >= end - start).then(|| (taken, &buffer[start..end]))
}

impl DevicePipeline {
    /// Inspects a batch of frames with their times, and leaves the modules' changes in them.
    /// The device gains from batches of thousands of frames.
    pub fn feed(&mut self, mut frames: &mut [(Timestamp, impl AsMut<[u8]>)]) -> Result<Verdicts, Error> {
        let mut verdicts = Verdicts::default();
        while let Some(now) = frames.first().map(|first| self.second_after(first.0)) {
            self.enter_second(now, &mut verdicts)?;
            let mut packed = std::mem::take(&mut self.packed);
            let piece = packed.fill(now, frames.iter_mut().map(|(time, frame)| (*time, &*frame.as_mut())));
            self.process(piece, &mut verdicts, |index, bytes| {
                frames[index].1.as_mut()[..bytes.len()].copy_from_slice(bytes)
            });
            frames = &mut frames[piece.records.len()..];
            self.packed = packed;
        }
        Ok(verdicts)
    }

    fn feed_gathered(&mut self, gathered: Gathered) -> Result<Verdicts, Error> {
        let (mut verdicts, mut rest, blocks) = (Verdicts::default(), &gathered.records[..], &gathered.blocks);
        while let Some(now) = rest.first().map(|first| self.second_after(first.0.time)) {
            self.enter_second(now, &mut verdicts)?;
            let (mut packed, in_place) = (std::mem::take(&mut self.packed), dense(now, rest, blocks));
            let piece = match &in_place {
                Some((records, bytes)) => Piece { records, bytes, is_pinned: false },
                None => packed.fill(
                    now,
                    rest.iter().map(|(record, block)| (record.time, record.frame(blocks[*block].bytes()))),
                ),
            };
            let before = self.totals.on_device;
            self.process(piece, &mut verdicts, |_, _| {});
            self.totals.in_place += if piece.is_pinned { 0 } else { self.totals.on_device - before };
            rest = &rest[piece.records.len()..];
            self.packed = packed;
        }
        Ok(verdicts)
    }

    /// Inspects a capture, and calls `deliver` for each batch. The last has only what is found as the flows end.
    pub fn run(mut self, mut source: PcapFile, mut deliver: impl FnMut(&Verdicts)) -> Result<Totals, Error> {
        let (mut gathered, mut records) = (Gathered::default(), Vec::new());
        loop {
            let read = source.read(&mut records)?;
            if let Read::Batch(block) = &read {
                if records.iter().any(|record| record.link != LinkType::ETHERNET) {
                    return Err(Error::Config("the device pipeline reads only captures of Ethernet".into()));
                }
                gathered.bytes += records.iter().map(|record| record.len as usize).sum::<usize>();
                gathered.records.extend(records.iter().map(|&record| (record, gathered.blocks.len())));
                gathered.blocks.push(block.clone());
                if gathered.bytes < MOST_BYTES / 2 && gathered.records.len() < MOST_PACKETS / 2 {
                    continue;
                }
            }
            if !gathered.records.is_empty() {
                deliver(&self.feed_gathered(std::mem::take(&mut gathered))?);
            }
            if let Read::End = read {
                let (findings, mut totals) = self.finish()?;
                deliver(&Verdicts { findings, ..Verdicts::default() });
                totals.warnings.extend(source.finish().warnings);
                return Ok(totals);
            }
        }
    }
}
