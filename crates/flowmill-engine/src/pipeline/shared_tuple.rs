//! Choosing among flows that have the same addresses and ports on different VLANs or tunnels.
//!
//! Connections of TCP are told apart by their sequence numbers. Other flows have none, and yet often share a tuple: every
//! client of DHCP on a trunk sends from 0.0.0.0 to 255.255.255.255. They are told apart by their VLANs, unless the time
//! to live shows that a router has copied a packet from one VLAN to another.

use std::cmp::Reverse;

use flowmill_flow::Slot;
use flowmill_flow::tcp::Segment;
use flowmill_packet::{FlowKey, LinkHeaders, PathId, Side};

use super::tracked::TrackedFlow;
use super::worker::Worker;
use crate::ingress::DecodedPacket;

/// The most flows on one tuple. Each of their packets is compared with all of them.
const MAX_CONNECTIONS: usize = 64;

/// The most routers that may lie between two copies of a packet. Systems start from times to live that are further apart.
const MAX_HOPS: u8 = 8;

/// Where a packet of another transport than TCP was seen. A flow keeps that of its first.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    /// A digest of its VLAN ids.
    vlans: u16,
    sender: Side,
    ttl: u8,
}

impl From<Sighting> for u32 {
    #[inline]
    fn from(Sighting { vlans, sender, ttl }: Sighting) -> Self {
        u32::from(vlans) << 16 | (sender as u32) << 8 | u32::from(ttl)
    }
}

impl From<u32> for Sighting {
    fn from(bits: u32) -> Self {
        let sender = if bits >> 8 & 1 == 0 { Side::Low } else { Side::High };
        Self { vlans: (bits >> 16) as u16, sender, ttl: bits as u8 }
    }
}

impl Sighting {
    #[inline]
    pub(super) fn of(packet: &DecodedPacket, frame: &[u8]) -> Self {
        let headers = &packet.headers;
        let mut vlans: u16 = 0;
        if headers.path != PathId::default() {
            let ids = LinkHeaders::new(packet.link, frame, headers).vlans();
            vlans = ids.fold(0, |digest, id| digest.wrapping_mul(4099).wrapping_add(id));
        }
        Self { vlans, sender: headers.sender, ttl: headers.ttl(frame) }
    }

    /// Whether a `later` packet on other VLANs may still be of this flow: as an answer, or as a copy from behind a router.
    fn may_lead_to(self, later: Self) -> bool {
        self.sender != later.sender || (1..=MAX_HOPS).contains(&self.ttl.abs_diff(later.ttl))
    }
}

impl Worker {
    /// The flow that a packet of another transport than TCP belongs to, or `None` if it starts a further one on its tuple.
    #[inline(never)]
    pub(super) fn choose_by_vlan(&mut self, packet: &DecodedPacket, frame: &[u8]) -> Option<Slot> {
        self.table.find_all(packet.hash, &packet.headers.key, &mut self.candidates);
        let sighting = Sighting::of(packet, frame);
        let rank = |&slot: &Slot| {
            let TrackedFlow { flow, tcp, .. } = &self.table[slot];
            let first = Sighting::from(tcp.note_on_datagrams());
            (first.vlans == sighting.vlans, first.may_lead_to(sighting), Reverse(flow.serial), slot)
        };
        let (is_on_vlans, is_plausible, _, best) = self.candidates.iter().map(rank).max()?;
        self.unless_new(best, is_on_vlans || is_plausible)
    }

    /// The `best` of the candidates, if that is plausible or there may be no more.
    fn unless_new(&mut self, best: Slot, is_plausible: bool) -> Option<Slot> {
        let is_full = self.candidates.len() >= MAX_CONNECTIONS;
        self.tuple_limit_reached += u64::from(is_full && !is_plausible);
        (is_plausible || is_full).then_some(best)
    }

    /// The connection that a segment belongs to, or `None` if it starts a further one on its tuple.
    #[inline(never)]
    pub(super) fn choose_connection(
        &mut self,
        hash: u64,
        key: &FlowKey,
        segment: &Segment<'_>,
    ) -> Option<Slot> {
        self.table.find_all(hash, key, &mut self.candidates);
        // Ties go to the oldest, since the order of the index differs from run to run.
        let rank = |&slot: &Slot| {
            let tracked = &self.table[slot];
            (tracked.tcp.resemblance(segment), Reverse(tracked.flow.serial), slot)
        };
        let (resemblance, _, best) = self.candidates.iter().map(rank).max()?;
        self.unless_new(best, resemblance.is_plausible())
    }

    /// Marks all connections with this key, if there are several, so that none takes a segment unasked.
    #[cold]
    pub(super) fn mark_shared_tuple(&mut self, hash: u64, key: &FlowKey) {
        self.table.find_all(hash, key, &mut self.candidates);
        if self.candidates.len() > 1 {
            for &slot in &self.candidates {
                self.table[slot].tcp.share_tuple();
            }
        }
    }
}
