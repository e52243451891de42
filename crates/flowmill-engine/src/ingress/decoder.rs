//! Decoding frames, and counting those that go no further.

use flowmill_capture::Record;
use flowmill_core::Report;
use flowmill_packet::{Decoded, Decoder, Fragment, HashSeed, Headers, Skip, Timestamp, checksum};

use super::packet::DecodedPacket;
use super::steering::Shard;

/// One thread's decoder, with the totals of what that thread has read.
pub(crate) struct PacketDecoder {
    decoder: Decoder,
    /// Whether a checksum that was left to a network card counts as right.
    pub accepts_offloaded: bool,
    shard: Shard,
    /// The seed of the flow tables.
    seed: HashSeed,
    earliest: Timestamp,
    latest: Timestamp,
    packets: u64,
    bytes: u64,
    skipped: [u64; Skip::ALL.len()],
}

impl PacketDecoder {
    pub(crate) fn new(decoder: Decoder, shard: Shard, seed: HashSeed) -> Self {
        Self {
            decoder,
            accepts_offloaded: false,
            shard,
            seed,
            earliest: Timestamp::from_nanos(u64::MAX),
            latest: Timestamp::default(),
            packets: 0,
            bytes: 0,
            skipped: [0; _],
        }
    }

    /// The headers of a frame that is plain TCP or UDP and is to be inspected. For any other, call
    /// [`decode_any`](Self::decode_any).
    #[inline(always)]
    pub(super) fn decode_common(&self, record: &Record, frame: &[u8]) -> Option<Headers> {
        self.decoder.decode_common(record.link, frame).filter(|headers| self.shard.has(&headers.key))
    }

    /// Decodes any frame. If it is skipped, that is counted.
    #[inline(never)]
    pub(super) fn decode_any(&mut self, record: &Record, frame: &[u8]) -> Decoded {
        let decoded = self.decoder.decode_layers(record.link, frame);
        self.screen(decoded, frame, 1)
    }

    /// The same for a datagram that came in so many `packets`.
    pub(super) fn decode_datagram(&mut self, datagram: &[u8], first: &Fragment, packets: u32) -> Decoded {
        let decoded = self.decoder.decode_datagram(datagram, first);
        self.screen(decoded, datagram, packets)
    }

    /// Skips what is another shard's or has a wrong checksum.
    #[inline]
    fn screen(&mut self, decoded: Decoded, frame: &[u8], packets: u32) -> Decoded {
        let reason = match &decoded {
            Decoded::Packet(headers) if !self.shard.has(&headers.key) => Skip::OtherShard,
            Decoded::Packet(headers) if self.has_wrong_checksum(frame, headers) => Skip::BadChecksum,
            Decoded::Skipped(reason) => *reason,
            _ => return decoded,
        };
        self.count_skipped(reason, packets);
        Decoded::Skipped(reason)
    }

    #[inline]
    fn has_wrong_checksum(&self, frame: &[u8], headers: &Headers) -> bool {
        self.decoder.verify_checksums
            && !(self.accepts_offloaded && checksum::is_offloaded(frame, headers))
            && !checksum::transport_holds(frame, headers)
    }

    /// The packet with this `number`, whose frame is that of `record`.
    #[inline(always)]
    pub(super) fn packet(&self, record: &Record, headers: Headers, number: u64) -> DecodedPacket {
        let &Record { time, offset, len, wire_len, link } = record;
        let hash = headers.key.hash(&self.seed);
        DecodedPacket {
            headers,
            hash,
            time,
            number,
            offset,
            len,
            wire_len,
            packets: 1,
            link,
            block: 0,
            is_retransmission: false,
        }
    }

    /// Counts frames as read.
    #[inline]
    pub(super) fn count(&mut self, records: &[Record]) {
        self.packets += records.len() as u64;
        for record in records {
            self.bytes += u64::from(record.len);
            self.earliest = self.earliest.min(record.time);
            self.latest = self.latest.max(record.time);
        }
    }

    #[inline]
    pub(super) fn count_skipped(&mut self, reason: Skip, packets: u32) {
        self.skipped[reason as usize] += u64::from(packets);
    }

    pub(crate) fn report(&self) -> Report {
        let span = (self.packets > 0).then_some((self.earliest, self.latest));
        let mut report = Report { packets: self.packets, bytes: self.bytes, span, ..Report::default() };
        for (reason, count) in Skip::ALL.iter().zip(self.skipped) {
            report.skipped.note(reason.name(), count);
        }
        report
    }
}
