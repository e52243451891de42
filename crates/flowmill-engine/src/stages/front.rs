//! The first stage: numbering, the clock, decoding and defragmentation.
//!
//! It runs before a packet's pipeline is known, since only a whole datagram has ports.

use flowmill_capture::Record;
use flowmill_flow::tcp::Segment;
use flowmill_flow::{Datagram, DatagramId, Defragmented, Defragmenter, Tick};
use flowmill_packet::{Decoded, Decoder, Fragment, Headers, LinkType, Skip, Timestamp, checksum};

use super::clock::PacketClock;
use crate::{Flow, Packet, Report};

/// A decoded packet on its way to its flow.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub headers: Headers,
    pub time: Timestamp,
    /// Its place in the source, from 1.
    pub number: u64,
    /// Where its frame lies among [its frames](super::frames::Frames).
    pub offset: usize,
    pub len: u32,
    pub wire_len: u32,
    /// More than one for a datagram that came in fragments.
    pub packets: u32,
    pub link: LinkType,
}

impl Job {
    /// Only its payload means anything for other transports than TCP.
    #[inline(always)]
    pub(crate) fn segment<'a>(&self, frame: &'a [u8]) -> Segment<'a> {
        let Headers { sender, path, seq, ack, flags, missing, .. } = self.headers;
        Segment {
            sender,
            path,
            seq,
            ack,
            flags,
            payload: self.headers.payload(frame),
            missing: missing.into(),
        }
    }

    /// Whether a part of the packet was not captured, and so cannot be inspected.
    #[inline]
    pub(crate) fn is_cut(&self) -> bool {
        self.headers.missing > 0 || self.packets == 1 && self.wire_len > self.len
    }

    #[inline(always)]
    pub(crate) fn packet<'a>(&'a self, flow: &Flow, frame: &'a [u8]) -> Packet<'a> {
        let (headers, direction) = (&self.headers, flow.direction(self.headers.sender));
        Packet {
            frame,
            headers,
            direction,
            link: self.link,
            wire_len: self.wire_len,
            fragments: self.packets.into(),
        }
    }
}

/// A second that the clock has entered.
#[derive(Clone, Copy)]
pub(crate) struct Second {
    /// Its number for timeouts, which only grows.
    pub tick: Tick,
    /// Its start in packet time, which may be set back.
    pub start: Timestamp,
}

/// What takes the front's results, in order. `block` holds the frames of the packets given before.
pub(crate) trait Intake {
    fn packet(&mut self, job: Job);
    /// A reassembled datagram, whose frame is lent only for the call.
    fn datagram(&mut self, block: &[u8], job: Job, frame: &[u8]);
    /// The clock has entered a new second, just before the packet `number`.
    fn tick(&mut self, block: &[u8], number: u64, second: Second);
    /// Whether this reader is the one to put the fragment's datagram together.
    fn joins(&mut self, _: &Fragment) -> bool {
        true
    }
    /// Held fragments will get no verdict from a flow.
    fn fragments_settled(&mut self, _id: DatagramId, _reason: Skip) {}
}

/// Which flows a reader or a sensor keeps, when several read the same packets.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub index: usize,
    pub count: usize,
}

impl Share {
    pub(crate) const ALL: Self = Self { index: 0, count: 1 };

    #[inline(always)]
    fn owns(self, headers: &Headers) -> bool {
        self.count == 1 || headers.key.share(self.count) == self.index
    }

    /// The first reader counts what belongs to no flow.
    fn counts_strays(self) -> bool {
        self.index == 0
    }
}

/// What became of a frame.
pub(crate) enum Admitted {
    /// It went to the intake, or is another reader's.
    Plain,
    Skipped(Skip),
    Held(DatagramId),
    /// It completed a datagram, which has this first fragment. That went to the intake, or was skipped.
    Completed(DatagramId, Result<Fragment, Skip>),
}

pub(crate) struct Front {
    decoder: Decoder,
    /// Whether a checksum that was left to a network card counts as right.
    pub accepts_offloaded: bool,
    share: Share,
    shard: Share,
    defragmenter: Defragmenter,
    /// The datagram being decoded, and the one that a fragment inside it may complete.
    datagrams: [Vec<u8>; 2],
    number: u64,
    clock: PacketClock,
    earliest: Timestamp,
    latest: Timestamp,
    packets: u64,
    bytes: u64,
    skipped: [u64; Skip::ALL.len()],
}

impl Front {
    pub(crate) fn new(decoder: Decoder, fragment_bytes: usize, share: Share, shard: Share) -> Self {
        Self {
            decoder,
            accepts_offloaded: false,
            share,
            shard,
            defragmenter: Defragmenter::new(fragment_bytes),
            datagrams: Default::default(),
            number: 0,
            clock: PacketClock::default(),
            earliest: Timestamp::from_nanos(u64::MAX),
            latest: Timestamp::default(),
            packets: 0,
            bytes: 0,
            skipped: [0; _],
        }
    }

    pub(crate) fn next_number(&self) -> u64 {
        self.number + 1
    }

    #[inline(never)]
    pub(crate) fn admit_all(&mut self, records: &[Record], block: &[u8], intake: &mut impl Intake) {
        for record in records {
            self.admit(record, block, intake);
        }
    }

    #[inline(always)]
    pub(crate) fn admit(&mut self, record: &Record, block: &[u8], intake: &mut impl Intake) -> Admitted {
        if self.clock.is_moved_by(record.time) {
            self.advance(record.time, block, intake);
        }
        self.number += 1;
        match self.decoder.decode_common(record.link, record.frame(block)) {
            Some(headers) if self.share.owns(&headers) => {
                self.count(record);
                if self.is_in_shard(&headers) {
                    intake.packet(self.job(record, headers));
                    return Admitted::Plain;
                }
                Admitted::Skipped(self.skip(Skip::OtherShard, 1))
            }
            Some(_) => Admitted::Plain,
            None => self.admit_uncommon(record, block, intake),
        }
    }

    #[inline(never)]
    fn admit_uncommon(&mut self, record: &Record, block: &[u8], intake: &mut impl Intake) -> Admitted {
        let frame = record.frame(block);
        let decoded = self.decoder.decode_layers(record.link, frame);
        let counts = match &decoded {
            Decoded::Packet(headers) => self.share.owns(headers),
            Decoded::Fragment(fragment) if !intake.joins(fragment) => return Admitted::Plain,
            _ => self.share.counts_strays(),
        };
        if counts {
            self.count(record);
        }
        match decoded {
            Decoded::Packet(headers) if counts => match self.accept(frame, &headers, 1) {
                Ok(()) => intake.packet(self.job(record, headers)),
                Err(reason) => return Admitted::Skipped(reason),
            },
            Decoded::Packet(_) => {}
            Decoded::Skipped(reason) => return Admitted::Skipped(self.skip_stray(reason, 1)),
            Decoded::Fragment(fragment) => {
                let mut datagrams = std::mem::take(&mut self.datagrams);
                let admitted = self.defragment(record, block, fragment, &mut datagrams, intake);
                self.datagrams = datagrams;
                self.count_given_up(intake);
                return admitted;
            }
        }
        Admitted::Plain
    }

    fn defragment(
        &mut self,
        record: &Record,
        block: &[u8],
        mut fragment: Fragment,
        [outer, whole]: &mut [Vec<u8>; 2],
        intake: &mut impl Intake,
    ) -> Admitted {
        let (mut weight, mut is_nested) = ((1, record.wire_len), false);
        loop {
            let frame = if is_nested { &outer[..] } else { record.frame(block) };
            whole.clear();
            let Datagram { id, first, packets, wire_len } =
                match self.defragmenter.add(&fragment, frame, weight, self.clock.now(), whole) {
                    Defragmented::Whole(datagram) => datagram,
                    Defragmented::Held(id) => return Admitted::Held(id),
                    Defragmented::Malformed => {
                        return Admitted::Skipped(self.skip_stray(Skip::Malformed, weight.0));
                    }
                };
            weight = (packets, wire_len);
            let accepted = match self.decoder.decode_datagram(whole, &first) {
                Decoded::Packet(headers) if self.share.owns(&headers) => {
                    self.accept(whole, &headers, packets).map(|()| {
                        let job = Job {
                            offset: 0,
                            len: whole.len() as u32,
                            wire_len,
                            packets,
                            ..self.job(record, headers)
                        };
                        intake.datagram(block, job, whole);
                    })
                }
                Decoded::Packet(_) => Ok(()),
                Decoded::Skipped(reason) => Err(self.skip_stray(reason, packets)),
                // A fragmented tunnel with fragments inside. The frame that completes the inner
                // datagram gets its verdict, and without that frame the others are of no use.
                Decoded::Fragment(inner) => {
                    intake.fragments_settled(id, Skip::TooDeep);
                    std::mem::swap(outer, whole);
                    (fragment, is_nested) = (inner, true);
                    continue;
                }
            };
            return Admitted::Completed(id, accepted.map(|()| first));
        }
    }

    /// Counts a frame that is not to be looked at.
    pub(crate) fn pass_over(&mut self, record: &Record, reason: Skip) {
        self.count(record);
        self.skip(reason, 1);
    }

    /// Gives up the datagram that has waited longest, and returns whether there was one.
    pub(crate) fn give_up_oldest(&mut self, intake: &mut impl Intake) -> bool {
        let had_one = self.defragmenter.give_up_oldest();
        self.count_given_up(intake);
        had_one
    }

    /// Gives up all datagrams.
    pub(crate) fn give_up_all(&mut self, intake: &mut impl Intake) {
        self.defragmenter.expire(Tick::MAX);
        self.count_given_up(intake);
    }

    /// Moves the clock on if `time` lies in a later second.
    #[cold]
    pub(crate) fn advance(&mut self, time: Timestamp, block: &[u8], intake: &mut impl Intake) {
        if let Some(tick) = self.clock.advance(time) {
            self.defragmenter.expire(tick);
            self.count_given_up(intake);
            intake.tick(
                block,
                self.next_number(),
                Second { tick, start: Timestamp::from_secs(time.as_secs()) },
            );
        }
    }

    #[inline(always)]
    fn job(&self, record: &Record, headers: Headers) -> Job {
        let &Record { time, offset, len, wire_len, link } = record;
        Job { headers, time, number: self.number, offset, len, wire_len, packets: 1, link }
    }

    #[inline(always)]
    fn count(&mut self, record: &Record) {
        self.packets += 1;
        self.bytes += u64::from(record.len);
        (self.earliest, self.latest) = (self.earliest.min(record.time), self.latest.max(record.time));
    }

    #[inline(always)]
    fn is_in_shard(&self, headers: &Headers) -> bool {
        self.shard.count == 1 || headers.key.shard(self.shard.count) == self.shard.index
    }

    /// Counts a packet of this reader's as skipped, unless it is to be inspected.
    fn accept(&mut self, frame: &[u8], headers: &Headers, packets: u32) -> Result<(), Skip> {
        if !self.is_in_shard(headers) {
            Err(self.skip(Skip::OtherShard, packets))
        } else if self.decoder.verify_checksums
            && !(self.accepts_offloaded && checksum::is_offloaded(frame, headers))
            && !checksum::transport_holds(frame, headers)
        {
            Err(self.skip(Skip::BadChecksum, packets))
        } else {
            Ok(())
        }
    }

    #[inline]
    fn skip(&mut self, reason: Skip, packets: u32) -> Skip {
        self.skipped[reason as usize] += u64::from(packets);
        reason
    }

    fn skip_stray(&mut self, reason: Skip, packets: u32) -> Skip {
        self.skip(reason, if self.share.counts_strays() { packets } else { 0 })
    }

    fn count_given_up(&mut self, intake: &mut impl Intake) {
        while let Some((id, packets, reason)) = self.defragmenter.pop_given_up() {
            intake.fragments_settled(id, self.skip_stray(reason, packets));
        }
    }

    pub(crate) fn report(&self) -> Report {
        let span = (self.packets > 0).then_some((self.earliest, self.latest));
        let mut report = Report { packets: self.packets, bytes: self.bytes, span, ..Report::default() };
        Skip::ALL
            .iter()
            .zip(self.skipped)
            .for_each(|(reason, count)| report.skipped.note(reason.name(), count));
        report
    }

    pub(crate) fn finish(mut self) -> Report {
        self.defragmenter.expire(Tick::MAX);
        while let Some((_, packets, reason)) = self.defragmenter.pop_given_up() {
            self.skip_stray(reason, packets);
        }
        self.report()
    }
}
