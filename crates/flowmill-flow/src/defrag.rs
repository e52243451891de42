//! Defragmentation for IPv4, IPv6 and CAPWAP (RFC 791, RFC 8200, RFC 5415).
//!
//! Where fragments overlap, the bytes that came first stand, as in TCP reassembly. A datagram is given
//! up a minute after its first fragment, and the oldest ones go when memory runs out.

use std::collections::{HashMap, VecDeque};

use flowmill_packet::{Fragment, Skip};

use crate::{BufferPool, Slab, Tick};

/// Seconds from a datagram's first fragment to its last (RFC 8200, 4.5).
const TIMEOUT: Tick = 60;
const MAX_PAYLOAD: usize = 65_535;
/// What the bookkeeping for a datagram and for a piece is reckoned to cost.
const DATAGRAM_COST: usize = 256;
const PIECE_COST: usize = size_of::<Piece>();

/// Tells one datagram's fragments from another's.
pub type DatagramId = u64;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Key {
    addresses: [u128; 2],
    id: u32,
    zone: u32,
    id_space: u16,
}

struct Piece {
    offset: usize,
    bytes: Vec<u8>,
}

impl Piece {
    fn end(&self) -> usize {
        self.offset + self.bytes.len()
    }
}

#[derive(Default)]
struct Partial {
    key: Key,
    /// Zero while the value is free.
    id: DatagramId,
    /// The first fragment, and its frame up to the end of the headers that the datagram keeps.
    first: Option<(Fragment, Vec<u8>)>,
    /// Sorted and disjoint.
    pieces: VecDeque<Piece>,
    received: usize,
    total: Option<usize>,
    packets: u32,
    wire_len: u32,
    cost: usize,
}

/// A whole datagram.
#[derive(Debug)]
pub struct Datagram {
    /// The id under which its fragments were held.
    pub id: DatagramId,
    /// Its first fragment, whose headers the frame starts with.
    pub first: Fragment,
    /// The packets that it came in.
    pub packets: u32,
    /// Their lengths on the wire.
    pub wire_len: u32,
}

/// What became of a fragment.
#[derive(Debug)]
pub enum Defragmented {
    /// It waits for others.
    Held(DatagramId),
    /// It completed a datagram.
    Whole(Datagram),
    /// It cannot be part of a datagram.
    Malformed,
}

/// Puts datagrams together within a memory limit.
pub struct Defragmenter {
    index: HashMap<Key, u32>,
    partials: Slab<Partial>,
    /// Datagrams in the order of their first fragments. Some are already complete.
    ages: VecDeque<(Tick, DatagramId, u32)>,
    pool: BufferPool,
    last_id: DatagramId,
    cost: usize,
    limit: usize,
    given_up: Vec<(DatagramId, u32, Skip)>,
}

impl Defragmenter {
    /// A defragmenter that holds up to `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            index: HashMap::new(),
            partials: Slab::default(),
            ages: VecDeque::new(),
            pool: BufferPool::default(),
            last_id: 0,
            cost: 0,
            limit,
            given_up: Vec::new(),
        }
    }

    /// Adds a fragment of `frame`, which stands for `packets` packets of `wire_len` bytes.
    /// If it completes its datagram, that is appended to `out` as a frame.
    pub fn add(
        &mut self,
        fragment: &Fragment,
        frame: &[u8],
        (packets, wire_len): (u32, u32),
        now: Tick,
        out: &mut Vec<u8>,
    ) -> Defragmented {
        let mut bytes = &frame[fragment.payload..fragment.end];
        if fragment.more {
            // Only the last fragment may end off an eight-byte boundary. Linux ignores the excess too.
            bytes = &bytes[..bytes.len() / 8 * 8];
        }
        let end = fragment.offset + bytes.len();
        if end > MAX_PAYLOAD || (fragment.more && bytes.is_empty()) {
            return Defragmented::Malformed;
        }
        self.give_up_while(Skip::FragmentLimit, |this, _| this.cost > this.limit);
        let slot = self.find_or_start(fragment, now);
        let partial = &mut self.partials[slot];
        let furthest = partial.pieces.back().map_or(0, Piece::end);
        let agrees = match partial.total {
            Some(total) => end == total || (fragment.more && end < total),
            None => fragment.more || end >= furthest,
        };
        if !agrees {
            return Defragmented::Malformed;
        }
        let cost_before = partial.cost;
        partial.total = partial.total.or((!fragment.more).then_some(end));
        partial.packets = partial.packets.saturating_add(packets);
        partial.wire_len = partial.wire_len.saturating_add(wire_len);
        if fragment.offset == 0 && partial.first.is_none() {
            let headers = self.pool.copy(&frame[..fragment.header_end]);
            partial.cost += headers.capacity();
            partial.first = Some((*fragment, headers));
        }
        partial.fill(fragment.offset, bytes, &mut self.pool);
        self.cost += partial.cost - cost_before;
        match partial.assemble(out) {
            Some(datagram) => {
                self.discard(slot);
                Defragmented::Whole(datagram)
            }
            None => Defragmented::Held(partial.id),
        }
    }

    /// Gives up the datagrams that are too old at `now`.
    pub fn expire(&mut self, now: Tick) {
        self.give_up_while(Skip::FragmentIncomplete, |_, started| now - started > TIMEOUT);
    }

    /// Gives up the datagram that has waited longest, and returns whether there was one.
    pub fn give_up_oldest(&mut self) -> bool {
        let before = self.given_up.len();
        self.give_up_while(Skip::FragmentLimit, |this, _| this.given_up.len() == before);
        self.given_up.len() > before
    }

    /// Takes a datagram that was given up, with its number of packets and the reason.
    pub fn pop_given_up(&mut self) -> Option<(DatagramId, u32, Skip)> {
        self.given_up.pop()
    }

    fn find_or_start(&mut self, fragment: &Fragment, now: Tick) -> u32 {
        let key = Key {
            addresses: fragment.addresses,
            id: fragment.id,
            zone: fragment.zone,
            id_space: fragment.id_space(),
        };
        if self.ages.len() > 2 * self.index.len() + 1024 {
            self.ages.retain(|&(_, id, slot)| self.partials[slot].id == id);
        }
        *self.index.entry(key).or_insert_with(|| {
            let slot = self.partials.acquire();
            self.last_id += 1;
            self.cost += DATAGRAM_COST;
            let partial = &mut self.partials[slot];
            (partial.key, partial.id, partial.cost) = (key, self.last_id, DATAGRAM_COST);
            self.ages.push_back((now, self.last_id, slot));
            slot
        })
    }

    fn give_up_while(&mut self, reason: Skip, condition: impl Fn(&Self, Tick) -> bool) {
        while let Some(&(started, id, slot)) = self.ages.front()
            && condition(self, started)
        {
            self.ages.pop_front();
            if self.partials[slot].id == id {
                self.given_up.push((id, self.partials[slot].packets, reason));
                self.discard(slot);
            }
        }
    }

    fn discard(&mut self, slot: u32) {
        let Partial { key, first, mut pieces, cost, .. } = std::mem::take(&mut self.partials[slot]);
        self.index.remove(&key);
        self.cost -= cost;
        for bytes in pieces.drain(..).map(|piece| piece.bytes).chain(first.map(|(_, headers)| headers)) {
            self.pool.put(bytes);
        }
        pieces.shrink_to(64);
        self.partials[slot].pieces = pieces;
        self.partials.release(slot);
    }
}

impl Partial {
    /// Stores the parts of `bytes` that no earlier fragment gave.
    fn fill(&mut self, offset: usize, bytes: &[u8], pool: &mut BufferPool) {
        let (mut at, end) = (offset, offset + bytes.len());
        let mut place = self.pieces.partition_point(|piece| piece.end() <= at);
        while at < end {
            let free_until = self.pieces.get(place).map_or(end, |piece| piece.offset.min(end));
            if at < free_until {
                let bytes = pool.copy(&bytes[at - offset..free_until - offset]);
                self.received += bytes.len();
                self.cost += PIECE_COST + bytes.capacity();
                self.pieces.insert(place, Piece { offset: at, bytes });
            }
            at = self.pieces[place].end();
            place += 1;
        }
    }

    /// Writes the datagram as if it had never been fragmented, if all of it is here.
    fn assemble(&self, out: &mut Vec<u8>) -> Option<Datagram> {
        let (first, headers) = self.first.as_ref().filter(|_| self.total == Some(self.received))?;
        let start = out.len();
        out.extend_from_slice(headers);
        self.pieces.iter().for_each(|piece| out.extend_from_slice(&piece.bytes));
        first.mend_headers(&mut out[start..]);
        Some(Datagram { id: self.id, first: *first, packets: self.packets, wire_len: self.wire_len })
    }
}
