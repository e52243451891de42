//! The classic pcap format (draft-ietf-opsawg-pcap).

use flowmill_packet::{LinkType, Timestamp};

use super::{Faults, HEADER, MAX_FRAME, Order, read_ahead};
use crate::Record;

const MICROSECONDS: u32 = 0xA1B2_C3D4;
const NANOSECONDS: u32 = 0xA1B2_3C4D;
/// The patched libpcap of old Linux distributions, with eight more bytes in each record header.
const EXTENDED: u32 = 0xA1B2_CD34;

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
        mut at: usize,
        records: &mut Vec<Record>,
        most: usize,
        faults: &mut Faults,
    ) -> usize {
        let mut loaded = at;
        while records.len() < most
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
            loaded = read_ahead(bytes, at, loaded);
        }
        at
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
