//! Consecutive packets of a capture, listed by the pipelines that own them.
//!
//! A stretch is made in three steps. It is *read*, by one thread at a time, which numbers its packets and keeps the
//! clock. It is *decoded*, while other threads decode other stretches. And it is *sealed*, in order again, for the
//! little that depends on earlier stretches. Frames stay where they lie in the capture.

use std::sync::Arc;

use flowmill_capture::{Block, Record, SPARSE};
use flowmill_packet::simd::{prefetch_at, prefetch_range};
use flowmill_packet::{Decoded, Fragment, Headers};

use super::balancer::Balancer;
use super::clock::{PacketClock, Second};
use super::decoder::PacketDecoder;
use super::fragments::{FragmentJoiner, Joining};
use super::frames::Frames;
use super::packet::DecodedPacket;
use super::steering::Steering;

/// The block of a packet that was joined from fragments.
const JOINED: u8 = u8::MAX;
/// How many packets ahead the decoder asks for headers.
const HEADERS_AHEAD: usize = 16;
/// The most of a payload that is asked for ahead. The processor sees by itself that the rest is read in order.
const PAYLOAD_AHEAD: usize = 1024;

/// A fragment that waits for its stretch to be sealed.
struct PendingFragment {
    /// The index of its record.
    index: usize,
    block: usize,
    fragment: Fragment,
}

#[derive(Default)]
pub(crate) struct Stretch {
    /// The number of its first packet.
    first_number: u64,
    records: Vec<Record>,
    /// The blocks that its frames lie in, each with the index after its last record.
    blocks: Vec<(Arc<Block>, usize)>,
    /// The seconds that begin within it, each with the number of its first packet.
    seconds: Vec<(u64, Second)>,
    /// The packets of each pipeline.
    lists: Vec<Vec<DecodedPacket>>,
    fragments: Vec<PendingFragment>,
    /// The frames of the datagrams that its fragments have completed.
    datagrams: Vec<u8>,
}

impl Stretch {
    /// Makes it the empty stretch that starts with the packet `first_number`.
    pub(super) fn restart(&mut self, first_number: u64, pipelines: usize) {
        self.first_number = first_number;
        self.records.clear();
        self.seconds.clear();
        self.lists.resize_with(pipelines, Vec::new);
        self.lists.iter_mut().for_each(Vec::clear);
        self.datagrams.clear();
    }

    /// Lets go of the capture, whose pages may then be given back.
    pub(super) fn release_blocks(&mut self) {
        self.blocks.clear();
    }

    /// The number of its packets.
    pub(crate) fn len(&self) -> usize {
        self.records.len()
    }

    /// Whether it can take records of a further block.
    pub(super) fn has_room_for_block(&self) -> bool {
        self.blocks.len() < JOINED.into()
    }

    /// Takes the next `records`, which lie in `block`, and returns the sum of their lengths.
    pub(super) fn append(
        &mut self,
        records: &mut Vec<Record>,
        block: Arc<Block>,
        clock: &mut PacketClock,
    ) -> usize {
        let mut bytes: usize = 0;
        for (number, record) in (self.end_number()..).zip(&*records) {
            bytes += record.len as usize;
            if let Some(second) = clock.advance(record.time) {
                self.seconds.push((number, second));
            }
        }
        if self.records.is_empty() {
            std::mem::swap(&mut self.records, records);
        } else {
            self.records.append(records);
        }
        self.blocks.pop_if(|(last, _)| Arc::ptr_eq(last, &block));
        self.blocks.push((block, self.records.len()));
        bytes
    }

    /// Decodes its packets into the lists of their owners, or without `steering` all into the first.
    #[inline(never)]
    pub(super) fn decode(&mut self, decoder: &mut PacketDecoder, steering: Option<&Steering>) {
        decoder.count(&self.records);
        let lists = &mut self.lists[..];
        let owner = |headers: &Headers, pipelines: usize| {
            steering.map_or(0, |steering| steering.owner(&headers.key, pipelines))
        };
        let mut start: usize = 0;
        for (block, (memory, end)) in (0..JOINED).zip(&self.blocks) {
            let bytes = memory.bytes();
            let records = &self.records[..*end];
            for (index, record) in (start..).zip(&records[start..]) {
                if let Some(later) = records.get(index + HEADERS_AHEAD) {
                    prefetch_at(bytes, later.offset + 12);
                    prefetch_at(bytes, later.offset + 53);
                }
                let frame = record.frame(bytes);
                let number = self.first_number + index as u64;
                // The common case has a push of its own, so that its headers stay in registers.
                if let Some(headers) = decoder.decode_common(record, frame) {
                    let list = &mut lists[owner(&headers, lists.len())];
                    list.push(DecodedPacket { block, ..decoder.packet(record, headers, number) });
                    continue;
                }
                match decoder.decode_any(record, frame) {
                    Decoded::Packet(headers) => {
                        let list = &mut lists[owner(&headers, lists.len())];
                        list.push(DecodedPacket { block, ..decoder.packet(record, headers, number) });
                    }
                    Decoded::Fragment(fragment) => {
                        self.fragments.push(PendingFragment { index, block: block.into(), fragment })
                    }
                    Decoded::Skipped(_) => {}
                }
            }
            start = *end;
        }
    }

    /// Adds the datagrams that its fragments complete, each in the place of its last fragment.
    pub(super) fn join_fragments(
        &mut self,
        joiner: &mut FragmentJoiner,
        decoder: &mut PacketDecoder,
        steering: Option<&Steering>,
    ) {
        let mut seconds = self.seconds.iter().peekable();
        for PendingFragment { index, block, fragment } in self.fragments.drain(..) {
            let number = self.first_number + index as u64;
            while let Some((_, second)) = seconds.next_if(|(start, _)| *start <= number) {
                joiner.advance(decoder, second.tick);
            }
            let record = &self.records[index];
            let frame = record.frame(self.blocks[block].0.bytes());
            if let Joining::Completed(_, Ok((packet, _))) =
                joiner.add(decoder, (record, frame), number, fragment)
            {
                let owner =
                    steering.map_or(0, |steering| steering.owner(&packet.headers.key, self.lists.len()));
                self.lists[owner].push(DecodedPacket {
                    block: JOINED,
                    offset: self.datagrams.len(),
                    ..packet
                });
                self.datagrams.extend_from_slice(joiner.datagram());
            }
        }
        if let Some((_, second)) = seconds.last() {
            joiner.advance(decoder, second.tick);
        }
        joiner.abandoned.clear();
        if !self.datagrams.is_empty() {
            self.lists.iter_mut().for_each(|list| list.sort_by_key(|packet| packet.number));
        }
    }

    /// Deals the packets, which are all in the first list, out to their owners.
    pub(super) fn balance(&mut self, balancer: &mut Balancer, steering: &Steering) {
        let [first, others @ ..] = &mut self.lists[..] else { return };
        let mut seconds = self.seconds.iter().peekable();
        balancer.decay();
        first.retain(|packet| {
            while let Some((_, second)) = seconds.next_if(|(start, _)| *start <= packet.number) {
                balancer.advance(second.tick);
            }
            let other = balancer.owner(steering, &packet.headers.key).checked_sub(1);
            if let Some(other) = other {
                others[other].push(*packet);
            }
            other.is_none()
        });
        if let Some((_, second)) = seconds.last() {
            balancer.advance(second.tick);
        }
    }

    /// The number of the first packet after it.
    pub(crate) fn end_number(&self) -> u64 {
        self.first_number + self.records.len() as u64
    }

    pub(crate) fn packets(&self, pipeline: usize) -> &[DecodedPacket] {
        &self.lists[pipeline]
    }

    /// The seconds that begin within it, each with the number of its first packet.
    pub(crate) fn seconds(&self) -> &[(u64, Second)] {
        &self.seconds
    }

    /// The block that most or all of its frames lie in.
    pub(crate) fn first_block(&self) -> Option<&Arc<Block>> {
        self.blocks.first().map(|(block, _)| block)
    }

    pub(crate) fn frames(&self) -> StretchFrames<'_> {
        let first_block = self.first_block().map_or(&[][..], |block| block.bytes());
        let [start, end] = [self.records.first(), self.records.last()]
            .map(|record| record.map_or(0, |record| record.offset));
        let spacing = end.saturating_sub(start).div_ceil(self.records.len().max(1));
        let reads_ahead = self.lists.len() == 1 && self.blocks.len() == 1 && spacing <= SPARSE;
        StretchFrames { stretch: self, first_block, ahead: end, step: if reads_ahead { spacing } else { 0 } }
    }

    #[cold]
    fn later_block(&self, block: u8) -> &[u8] {
        if block == JOINED { &self.datagrams } else { self.blocks[usize::from(block)].0.bytes() }
    }
}

/// A pipeline's way to the frames of a stretch.
///
/// A sole pipeline reads the next stretch itself, so it loads a little of that with each packet of this one, and
/// finds all bytes in its cache. One of several loads only the payloads that it will read.
pub(crate) struct StretchFrames<'a> {
    stretch: &'a Stretch,
    first_block: &'a [u8],
    /// The next byte of the capture to ask for, and how many go with each packet.
    ahead: usize,
    step: usize,
}

impl Frames for StretchFrames<'_> {
    #[inline(always)]
    fn frame(&self, packet: &DecodedPacket) -> &[u8] {
        let block = if packet.block == 0 { self.first_block } else { self.stretch.later_block(packet.block) };
        &block[packet.offset..][..packet.len as usize]
    }

    #[inline(always)]
    fn prefetch_next_batch(&mut self) {
        prefetch_range(self.first_block, self.ahead..self.ahead + self.step);
        self.ahead += self.step;
    }

    #[inline(always)]
    fn prefetch_payload(&self, packet: &DecodedPacket) {
        if self.step == 0 && packet.block == 0 {
            let start = packet.offset + packet.headers.payload as usize;
            prefetch_range(self.first_block, start..start + packet.payload_len().min(PAYLOAD_AHEAD));
        }
    }
}
