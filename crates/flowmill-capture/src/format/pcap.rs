//! The classic pcap format (draft-ietf-opsawg-pcap).

use std::ops::Range;

use flowmill_packet::{LinkType, Timestamp};

use super::{Faults, HEADER, MAX_FRAME, Order};
use crate::Record;

const MICROSECONDS: u32 = 0xA1B2_C3D4;
const NANOSECONDS: u32 = 0xA1B2_3C4D;
/// The patched libpcap of old Linux distributions, with eight more bytes in each record header.
const EXTENDED: u32 = 0xA1B2_CD34;

#[derive(Clone)]
pub(super) struct Pcap {
    order: Order,
    link: LinkType,
    record_header: usize,
    nanos_per_unit: u64,
    /// The seconds of the last good record.
    seconds: Option<u32>,
}

impl Pcap {
    pub(super) fn new(header: &[u8; HEADER], faults: &mut Faults) -> Option<Self> {
        let order = Order::of(header, &[MICROSECONDS, NANOSECONDS, EXTENDED])?;
        let magic = order.u32(header, 0)?;
        Some(Self {
            order,
            // The upper bits describe a frame check sequence, which IP's own lengths cut off anyway.
            link: faults.link(order.u32(header, 20)? as u16),
            record_header: if magic == EXTENDED { 24 } else { 16 },
            nanos_per_unit: if magic == NANOSECONDS { 1 } else { 1000 },
            seconds: None,
        })
    }

    #[inline]
    pub(super) fn parse(
        &mut self,
        bytes: &[u8],
        Range { start: mut at, end }: Range<usize>,
        records: &mut Vec<Record>,
        most: usize,
        faults: &mut Faults,
    ) -> usize {
        if !self.order.big_endian && self.record_header == 16 && !faults.lost {
            at = self.parse_common(bytes, at..end, records, most);
        }
        while records.len() < most
            && at < end
            && let Some(header) = bytes.get(at..).and_then(<[u8]>::first_chunk::<16>)
        {
            let [seconds, fraction, len, wire_len] =
                [0, 4, 8, 12].map(|at| self.order.u32(header, at).unwrap_or(0));
            let nanos = u64::from(fraction) * self.nanos_per_unit;
            // A run of zeros, as a crash leaves behind, would otherwise read as empty packets.
            let sound = len as usize <= MAX_FRAME && len | wire_len | seconds != 0;
            if !sound || (faults.lost && !self.looks_next(seconds, nanos, len, wire_len)) {
                faults.lose_place();
                at += 1;
                continue;
            }
            let offset = at + self.record_header;
            if offset + len as usize > bytes.len() {
                break;
            }
            (faults.lost, self.seconds) = (false, Some(seconds));
            let time = Timestamp::from_nanos(u64::from(seconds) * 1_000_000_000 + nanos);
            records.push(Record { time, offset, len, wire_len: wire_len.max(len), link: self.link });
            at = offset + len as usize;
        }
        at
    }

    /// The same for the layout that nearly all files have, up to the first record that needs a closer look.
    #[inline(never)]
    fn parse_common(
        &mut self,
        bytes: &[u8],
        range: Range<usize>,
        records: &mut Vec<Record>,
        most: usize,
    ) -> usize {
        let at = range.start;
        let mut rest = bytes.get(at..).unwrap_or_default();
        let beyond = bytes.len().saturating_sub(range.end);
        let count = records.len();
        let (link, nanos_per_unit) = (self.link, self.nanos_per_unit);
        for _ in count..most {
            let Some((header, after)) = rest.split_first_chunk::<16>().filter(|_| rest.len() > beyond) else {
                break;
            };
            let [seconds, fraction, len, wire_len] =
                std::array::from_fn(|i| u32::from_le_bytes(header.as_chunks().0[i]));
            let Some(next) = after.get(len as usize..).filter(|_| (1..=MAX_FRAME).contains(&(len as usize)))
            else {
                break;
            };
            let time = Timestamp::from_nanos(
                u64::from(seconds) * 1_000_000_000 + u64::from(fraction) * nanos_per_unit,
            );
            records.push(Record {
                time,
                offset: bytes.len() - after.len(),
                len,
                wire_len: wire_len.max(len),
                link,
            });
            rest = next;
        }
        self.seconds = records[count..].last().map(|record| record.time.as_secs() as u32).or(self.seconds);
        at.max(bytes.len() - rest.len())
    }

    /// Whether several plausible records follow each other from `at` on.
    pub(super) fn seems_to_start_at(&self, bytes: &[u8], mut at: usize) -> bool {
        const WITNESSES: usize = 4;
        const DAY: u32 = 86_400;
        let mut previous: Option<u32> = None;
        for _ in 0..WITNESSES {
            let field = |offset: usize| self.order.u32(bytes, at + offset);
            let Some(len @ 1..) = field(8).filter(|&len| len as usize <= MAX_FRAME) else {
                return at == bytes.len();
            };
            let (Some(seconds), Some(fraction), Some(wire_len)) = (field(0), field(4), field(12)) else {
                return false;
            };
            let is_plausible = (len..=MAX_FRAME as u32).contains(&wire_len)
                && u64::from(fraction) * self.nanos_per_unit < 1_000_000_000
                && previous.is_none_or(|previous| previous.abs_diff(seconds) <= DAY);
            if !is_plausible {
                return false;
            }
            previous = Some(seconds);
            at += self.record_header + len as usize;
        }
        true
    }

    /// Records have no marker, so after damage the next one is known only by being plausible.
    #[cold]
    fn looks_next(&self, seconds: u32, nanos: u64, len: u32, wire_len: u32) -> bool {
        const DAY: u32 = 86_400;
        let near = match self.seconds {
            Some(last) => last.abs_diff(seconds) <= DAY,
            None => len == wire_len,
        };
        near && nanos < 1_000_000_000 && (14..=wire_len).contains(&len) && wire_len as usize <= MAX_FRAME
    }
}
