//! The structures of `kernels/flowmill.cuh` that the host reads or writes. They are documented there.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::ops::Range;

use flowmill_packet::Transport;

pub(crate) const MOST_WAITING: usize = 4;
pub(crate) const WAITING_BYTES: usize = 2048;
/// The slots in which a flow may lie.
pub(crate) const WAYS: usize = 16;
pub(crate) const BINS: usize = 1024;
/// The sizes in 64-bit words of what only the device reads.
pub(crate) const PACKET_WORDS: usize = 16;
pub(crate) const EVENT_WORDS: usize = 4;

pub(crate) mod fate {
    pub const PASSES: u32 = 0;
    pub const DROPPED: u32 = 1;
    pub const CHANGED: u32 = 2;
    pub const FOR_HOST: u32 = 3;
    pub const CUT_AS_PACKET: u32 = 4;
    pub const CUT_AS_STREAM: u32 = 5;
}

pub(crate) mod standing {
    pub const CUT_OFF: u32 = 1;
    pub const BYPASSED: u32 = 2;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Ends {
    pub addresses: [[u8; 16]; 2],
    pub ports: [u16; 2],
    pub transport: u8,
    pub is_ipv6: u8,
    pub spare: [u8; 2],
}

fn mix(hash: u64, value: u64) -> u64 {
    let hash = (hash ^ value).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let hash = (hash ^ hash >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    hash ^ hash >> 32
}

impl Ends {
    pub(crate) fn new(transport: Transport, ends: [SocketAddr; 2]) -> Self {
        let addresses = ends.map(|end| match end.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        });
        Self {
            addresses,
            ports: ends.map(|end| end.port()),
            transport: transport.number(),
            is_ipv6: ends[0].is_ipv6().into(),
            spare: [0; 2],
        }
    }

    pub(crate) fn endpoint(&self, end: usize) -> SocketAddr {
        let address = Ipv6Addr::from(self.addresses[end]);
        SocketAddr::new(
            if self.is_ipv6 == 0 { address.to_canonical() } else { address.into() },
            self.ports[end],
        )
    }

    pub(crate) fn reverse(mut self) -> Self {
        self.addresses.reverse();
        self.ports.reverse();
        self
    }

    /// As `hash_of` in `kernels/pipeline/table.cuh`, but for the highest bit.
    pub(crate) fn hash(&self, seed: u64) -> u64 {
        let [first, second] = [0, 1].map(|end: usize| {
            let address = u128::from_le_bytes(self.addresses[end]);
            let rest =
                u64::from(self.ports[end]) | u64::from(self.transport) << 16 | u64::from(self.is_ipv6) << 24;
            [address as u64, (address >> 64) as u64, rest].into_iter().fold(seed, mix)
        });
        mix(seed, first.wrapping_add(second))
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Waiting {
    pub offset: u64,
    pub len: u32,
    pub direction: u32,
    pub buffer: u32,
    pub fresh_at: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Connection {
    pub ends: Ends,
    pub next: [u64; 2],
    pub base: [u32; 2],
    pub acked: [u32; 2],
    pub flags: [u8; 2],
    pub is_seen: [u8; 2],
    pub is_ended: [u8; 2],
    pub is_end_acked: [u8; 2],
    pub windows: [u32; 2],
    pub scales: [u8; 2],
    pub ttls: [u8; 2],
    pub spare: [u8; 4],
    pub vlans: [u32; 2],
    pub packets: u32,
    pub expires: u32,
    pub timeout: u32,
    pub standing: u32,
    pub key: u32,
    pub waiting_count: u32,
    pub waiting: [Waiting; MOST_WAITING],
}

impl Connection {
    pub(crate) fn is_tcp(&self) -> bool {
        self.ends.transport == Transport::TCP.number()
    }

    /// The offsets of the bytes that have been put in order and not acknowledged.
    pub(crate) fn unacked(&self, direction: usize) -> Range<u64> {
        let next = self.next[direction];
        let count = self.base[direction].wrapping_add(next as u32).wrapping_sub(self.acked[direction]) as i32;
        next.saturating_sub(count.max(0) as u64)..next
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Segment {
    pub offset: u64,
    pub slot: u32,
    pub payload: u32,
    pub len: u32,
    pub direction: u16,
    pub may_overlap: u16,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Flow {
    pub connection: Connection,
    pub slot: u32,
    pub places: [u32; 5],
    pub cut: u32,
    pub is_for_host: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Finding {
    pub end: u64,
    pub flow: u32,
    pub event: u32,
    pub packet: u32,
    pub module: u32,
    pub direction: u32,
    pub code: u32,
    pub detail: u32,
    pub spare: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Counts {
    pub flows: u32,
    pub packets: u32,
    pub events: u32,
    pub findings: u32,
    pub free_buffers: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Batch {
    /// The addresses of what is for this batch, and of what lasts.
    pub own: [u64; 16],
    pub lasting: [u64; 9],
    pub seed: u64,
    pub packet_count: u32,
    pub finding_room: u32,
    pub pair_mask: u32,
    pub slot_mask: u32,
    pub exile_mask: u32,
    pub shared_mask: u32,
    pub state_words: u32,
    pub now: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Binding {
    pub data: u64,
    pub tables: u64,
    pub module: u32,
    pub first_word: u32,
    pub table_count: u32,
    pub match_word: u32,
}

// The header asserts the same sizes.
const _: () = assert!(size_of::<Flow>() == 256 && size_of::<Finding>() == 40 && size_of::<Batch>() == 240);
