//! Cutting frames into pieces for the device, and packing those that do not lie close together.

use std::sync::Arc;

use flowmill_capture::{Block, PcapFile, Read, Record};
use flowmill_core::Error;
use flowmill_match::Stretch;
use flowmill_packet::{LinkType, Timestamp};

use crate::stages::{Piece, PieceMemory};
use crate::{DevicePipeline, Totals, Verdicts};

/// The most of one piece. Only so much of a frame is looked at.
const MOST_BYTES: usize = 4 << 20;
const MOST_PACKETS: usize = 1 << 16;
/// Registering less than this with the driver costs more than copying it.
const LEAST_IN_PLACE: usize = 1 << 20;

/// Records, and for each the index of its block.
#[derive(Default)]
struct Gathered {
    records: Vec<(Record, usize)>,
    blocks: Vec<Arc<Block>>,
    bytes: usize,
}

/// The first records that are of one `second` and of one buffer, if they fill most of a long stretch of it.
fn dense(second: u64, records: &[(Record, usize)], blocks: &[Arc<Block>]) -> Option<Piece> {
    let first_block = &blocks[records[0].1];
    let start = records[0].0.offset;
    let mut taken: Vec<Record> = Vec::new();
    let mut end = start;
    let mut filled: usize = 0;
    for &(record, block) in records.iter().take(MOST_PACKETS) {
        let own_end = record.offset + record.len as usize;
        if record.time.as_secs() > second
            || !std::ptr::eq(blocks[block].bytes(), first_block.bytes())
            || record.offset < end
            || own_end - start > MOST_BYTES
        {
            break;
        }
        taken.push(Record { offset: record.offset - start, ..record });
        end = own_end;
        filled += record.len as usize;
    }
    let memory = PieceMemory::InPlace(Stretch { capture: first_block.clone(), range: start..end });
    (end - start >= LEAST_IN_PLACE && 2 * filled >= end - start).then_some(Piece {
        records: taken,
        memory,
        second,
    })
}

impl DevicePipeline {
    /// Copies as many of `frames` as make one piece in this `second`, which is at least one.
    fn pack<'a>(&mut self, second: u64, frames: impl Iterator<Item = (Timestamp, &'a [u8])>) -> Piece {
        let mut memory = self.memory_for_piece(MOST_BYTES);
        let mut records: Vec<Record> = Vec::new();
        for (time, frame) in frames.take_while(|(time, _)| time.as_secs() <= second).take(MOST_PACKETS) {
            let len = frame.len().min(MOST_BYTES);
            let Some(offset) = memory.push(&frame[..len]) else { break };
            records.push(Record {
                time,
                offset,
                len: len as u32,
                wire_len: len as u32,
                link: LinkType::ETHERNET,
            });
        }
        Piece { records, memory: PieceMemory::Packed(memory), second }
    }

    /// Inspects a batch of frames with their times, and leaves the changes of the modules and of TCP normalisation in them.
    /// The device gains from batches of thousands of frames. Beyond 4 MiB, their copies and its kernels overlap.
    pub fn feed(&mut self, frames: &mut [(Timestamp, impl AsMut<[u8]>)]) -> Result<Verdicts, Error> {
        let mut verdicts = Verdicts::default();
        let first_number = self.totals.packets;
        let mut frames: Vec<(Timestamp, &mut [u8])> =
            frames.iter_mut().map(|(time, frame)| (*time, frame.as_mut())).collect();
        let change = |frames: &mut [(Timestamp, &mut [u8])], number: u64, bytes: &[u8]| {
            frames[(number - first_number) as usize].1[..bytes.len()].copy_from_slice(bytes);
        };
        let mut taken: usize = 0;
        while let Some(second) = frames.get(taken).map(|first| self.second_after(first.0)) {
            let piece = self.pack(second, frames[taken..].iter().map(|(time, frame)| (*time, &**frame)));
            taken += piece.records.len();
            self.push(piece, &mut verdicts, &mut |number, bytes| change(&mut frames, number, bytes))?;
        }
        self.drain(&mut verdicts, &mut |number, bytes| change(&mut frames, number, bytes))?;
        Ok(verdicts)
    }

    fn push_gathered(
        &mut self,
        Gathered { records, blocks, .. }: Gathered,
        verdicts: &mut Verdicts,
    ) -> Result<(), Error> {
        let mut rest = &records[..];
        while let Some(second) = rest.first().map(|first| self.second_after(first.0.time)) {
            let frames =
                rest.iter().map(|(record, block)| (record.time, record.frame(blocks[*block].bytes())));
            let piece = dense(second, rest, &blocks).unwrap_or_else(|| self.pack(second, frames));
            rest = &rest[piece.records.len()..];
            self.push(piece, verdicts, &mut |_, _| {})?;
        }
        Ok(())
    }

    /// Inspects a capture, and calls `deliver` for each batch. The last has only what is found as the flows end.
    pub fn run(mut self, mut source: PcapFile, mut deliver: impl FnMut(&Verdicts)) -> Result<Totals, Error> {
        let mut gathered = Gathered::default();
        let mut records: Vec<Record> = Vec::new();
        loop {
            let read = source.read(&mut records)?;
            if let Read::Batch(block) = &read {
                if records.iter().any(|record| record.link != LinkType::ETHERNET) {
                    return Err(Error::Config("the device pipeline reads only captures of Ethernet".into()));
                }
                gathered.bytes += records.iter().map(|record| record.len as usize).sum::<usize>();
                gathered.records.extend(records.iter().map(|&record| (record, gathered.blocks.len())));
                gathered.blocks.push(block.clone());
                if gathered.bytes < MOST_BYTES * 3 / 4 && gathered.records.len() < MOST_PACKETS / 2 {
                    continue;
                }
            }
            let mut verdicts = Verdicts::default();
            self.push_gathered(std::mem::take(&mut gathered), &mut verdicts)?;
            if !matches!(read, Read::Batch(_)) {
                self.drain(&mut verdicts, &mut |_, _| {})?;
            }
            if !verdicts.outcomes.is_empty() {
                deliver(&verdicts);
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
