//! The pcapng format (draft-ietf-opsawg-pcapng).

use std::io::{self, Read};
use std::ops::Range;

use flowmill_packet::{LinkType, Timestamp};

use super::{Faults, HEADER, MAX_FRAME, Order};
use crate::Record;

const SECTION: u32 = 0x0A0D_0D0A;
const INTERFACE: u32 = 1;
const OBSOLETE_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const ENHANCED_PACKET: u32 = 6;
const DECRYPTION_SECRETS: u32 = 10;
/// The kind of secrets that is a key log of TLS.
const TLS_KEY_LOG: u32 = 0x544C_534B;
const BYTE_ORDER_MAGIC: u32 = 0x1A2B_3C4D;

/// The longest block. Blocks of names or secrets can be far longer than a packet.
const MAX_BLOCK: usize = 128 << 20;
/// No more secrets are looked for once there are so many bytes of them.
const MAX_SECRETS: usize = 1 << 30;
const MAX_INTERFACES: usize = 1 << 16;

#[derive(Clone)]
pub(super) struct Pcapng {
    order: Order,
    interfaces: Vec<Interface>,
    /// The time of the last packet, which a simple packet block inherits.
    time: Timestamp,
}

#[derive(Clone, PartialEq)]
struct Interface {
    link: LinkType,
    snap_len: u32,
    units_per_second: u128,
    /// Set where a unit is a whole number of nanoseconds, which spares a division.
    nanos_per_unit: Option<u64>,
    offset_seconds: i64,
}

impl Interface {
    #[inline]
    fn time(&self, units: u64) -> Timestamp {
        let nanos = match self.nanos_per_unit {
            Some(factor) => units.saturating_mul(factor),
            None => {
                (u128::from(units) * 1_000_000_000 / self.units_per_second).try_into().unwrap_or(u64::MAX)
            }
        };
        Timestamp::from_nanos(nanos.saturating_add_signed(self.offset_seconds.saturating_mul(1_000_000_000)))
    }
}

impl Pcapng {
    pub(super) fn new(header: &[u8; HEADER]) -> Option<Self> {
        let order = Order::of(&header[8..], &[BYTE_ORDER_MAGIC])?;
        let pcapng = Self { order, interfaces: Vec::new(), time: Timestamp::default() };
        (order.u32(header, 0)? == SECTION).then_some(pcapng)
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
        while records.len() < most
            && at < end
            && let Some(header) = bytes.get(at..).and_then(<[u8]>::first_chunk::<12>)
        {
            let kind = self.order.u32(header, 0).unwrap_or(0);
            let order =
                if kind == SECTION { Order::of(&header[8..], &[BYTE_ORDER_MAGIC]) } else { Some(self.order) };
            let len = order.and_then(|order| order.u32(header, 4)).unwrap_or(0) as usize;
            let longest = match kind {
                SECTION | INTERFACE | OBSOLETE_PACKET | SIMPLE_PACKET | ENHANCED_PACKET => 2 * MAX_FRAME,
                _ if faults.lost => 0,
                _ => MAX_BLOCK,
            };
            let framed = match order {
                Some(order) if (12..=longest).contains(&len) && len.is_multiple_of(4) => {
                    let Some(block) = bytes.get(at..at + len) else { break };
                    (order.u32(block, len - 4) == Some(len as u32)).then_some((order, &block[8..len - 4]))
                }
                _ => None,
            };
            let Some((order, body)) = framed else {
                faults.lose_place();
                at += 1;
                continue;
            };
            (faults.lost, self.order) = (false, order);
            match kind {
                SECTION => self.interfaces.clear(),
                INTERFACE => self.add_interface(body, faults),
                OBSOLETE_PACKET | SIMPLE_PACKET | ENHANCED_PACKET => match self.packet(kind, body, at + 8) {
                    Some(record) => records.push(record),
                    None => faults.damaged += 1,
                },
                DECRYPTION_SECRETS => faults.has_tls_secrets |= order.u32(body, 0) == Some(TLS_KEY_LOG),
                _ => {}
            }
            at += len;
        }
        at
    }

    /// Whether a packet's block seems to start at `at`. It must be one that gives the time, and can be read.
    pub(super) fn seems_to_start_at(&self, bytes: &[u8], at: usize) -> bool {
        let word = |offset: usize| self.order.u32(bytes, at + offset).map(|word| word as usize);
        word(0) == Some(ENHANCED_PACKET as usize)
            && word(4).is_some_and(|len| (32..=2 * MAX_FRAME).contains(&len) && word(len - 4) == Some(len))
            && word(8).is_some_and(|interface| interface < self.interfaces.len())
    }

    pub(super) fn has_interfaces_of(&self, other: &Self) -> bool {
        self.order == other.order && self.interfaces == other.interfaces
    }

    /// The packet of a block whose `body` lies at `offset`.
    #[inline]
    fn packet(&mut self, kind: u32, body: &[u8], offset: usize) -> Option<Record> {
        let word = |at: usize| self.order.u32(body, at);
        let (interface, start, len, wire_len) = if kind == SIMPLE_PACKET {
            let (interface, wire_len) = (self.interfaces.first()?, word(0)?);
            (interface, 4, wire_len.min(interface.snap_len).min(body.len() as u32 - 4), wire_len)
        } else {
            let id = if kind == OBSOLETE_PACKET { self.order.u16(body, 0)?.into() } else { word(0)? };
            let interface = self.interfaces.get(id as usize)?;
            self.time = interface.time(u64::from(word(4)?) << 32 | u64::from(word(8)?));
            (interface, 20, word(12)?, word(16)?)
        };
        let (time, link) = (self.time, interface.link);
        (len as usize <= body.len() - start).then_some(Record {
            time,
            offset: offset + start,
            len,
            wire_len: wire_len.max(len),
            link,
        })
    }

    fn add_interface(&mut self, body: &[u8], faults: &mut Faults) {
        const TIME_RESOLUTION: u16 = 9;
        const TIME_OFFSET: u16 = 14;
        let order = self.order;
        let (mut units_per_second, mut offset_seconds) = (1_000_000, 0);
        let mut at = 8;
        while let (Some(code @ 1..), Some(len)) = (order.u16(body, at), order.u16(body, at + 2))
            && let Some(value) = body.get(at + 4..at + 4 + usize::from(len))
        {
            match (code, value, value.first_chunk::<8>()) {
                (TIME_RESOLUTION, &[power @ ..0x80], _) => {
                    units_per_second = 10u128.saturating_pow(power.into())
                }
                (TIME_RESOLUTION, &[power], _) => units_per_second = 1 << (power & 0x7F),
                (TIME_OFFSET, _, Some(&raw)) if order.big_endian => offset_seconds = i64::from_be_bytes(raw),
                (TIME_OFFSET, _, Some(&raw)) => offset_seconds = i64::from_le_bytes(raw),
                _ => {}
            }
            at += 4 + usize::from(len).next_multiple_of(4);
        }
        if self.interfaces.len() < MAX_INTERFACES {
            // Even a damaged description takes its place, or the later ones would be numbered wrongly.
            self.interfaces.push(Interface {
                link: faults.link(order.u16(body, 0).unwrap_or(u16::MAX)),
                snap_len: order.u32(body, 4).filter(|&len| len > 0).unwrap_or(u32::MAX),
                units_per_second,
                nanos_per_unit: (1_000_000_000 % units_per_second == 0)
                    .then(|| (1_000_000_000 / units_per_second) as u64),
                offset_seconds,
            });
        }
    }
}

/// Appends the key logs in the Decryption Secrets Blocks of `file` to `secrets`, until it ends or is damaged.
/// The search ends early if the first `reach` bytes have none.
pub(crate) fn find_tls_secrets(mut file: impl Read, reach: u64, secrets: &mut Vec<u8>) -> Option<()> {
    let known = secrets.len();
    let mut section_order: Option<Order> = None;
    let mut passed: u64 = 0;
    while passed < reach || secrets.len() > known {
        let mut header = [0; 12];
        file.read_exact(&mut header).ok()?;
        if header.starts_with(&SECTION.to_be_bytes()) {
            section_order = Order::of(&header[8..], &[BYTE_ORDER_MAGIC]);
        }
        let order = section_order?;
        let len = u64::from(order.u32(&header, 4)?);
        let mut rest = file.by_ref().take(len.checked_sub(12).filter(|&len| len <= MAX_BLOCK as u64)?);
        if order.u32(&header, 0)? == DECRYPTION_SECRETS && order.u32(&header, 8)? == TLS_KEY_LOG {
            let mut log_len = [0; 4];
            rest.read_exact(&mut log_len).ok()?;
            rest.by_ref().take(order.u32(&log_len, 0)?.into()).read_to_end(secrets).ok()?;
            secrets.push(b'\n');
        }
        io::copy(&mut rest, &mut io::sink()).ok().filter(|_| secrets.len() <= MAX_SECRETS)?;
        passed += len;
    }
    Some(())
}
