//! Made-up packets that bring an inline pipeline to the state of one of the device's connections.

use flowmill_core::Verdict;
use flowmill_packet::tcp_flags::{ACK, FIN, RST, SYN};
use flowmill_packet::{Decoded, Decoder, LinkType, checksum};

use crate::layout::{Connection, standing};
use crate::ledger::{Entry, Kept};

/// A stream moves on in steps that lie within any window.
const STEP: u64 = 1 << 29;
/// The most bytes in one segment.
const SEGMENT: usize = 1 << 15;

/// A frame in the direction `own`. `header` is the transport's, without its ports.
fn frame(connection: &Connection, own: usize, header: &[u8], payload: &[u8]) -> Vec<u8> {
    let ends = if own == 0 { connection.ends } else { connection.ends.reverse() };
    let segment = [ends.ports.map(u16::to_be_bytes).as_flattened(), header, payload].concat();
    let [from, to] = &ends.addresses;
    let len = segment.len() as u16;
    let ttl = connection.ttls[own];
    let ip = if ends.is_ipv6 == 0 {
        let start =
            [&[0x08, 0x00, 0x45, 0][..], &(20 + len).to_be_bytes(), &[0; 4], &[ttl, ends.transport]].concat();
        let addresses = [&from[12..], &to[12..]].concat();
        let sum = !checksum::sum(&start[2..], checksum::sum(&addresses, 0).into());
        [&start[..], &sum.to_be_bytes(), &addresses].concat()
    } else {
        [&[0x86, 0xDD, 0x60, 0, 0, 0][..], &len.to_be_bytes(), &[ends.transport, ttl], from, to].concat()
    };
    let tags = connection.vlans.map(|id| (0x8100_0000 | id).to_be_bytes());
    let mut frame = [&[0; 12][..], tags.as_flattened(), &ip, &segment].concat();
    if let Decoded::Packet(headers) = Decoder::default().decode(LinkType::ETHERNET, &frame) {
        checksum::complete(&mut frame, &headers);
    }
    frame
}

struct Script<'a> {
    connection: &'a Connection,
    /// For each direction, the offset that it has sent up to, and the one that the other acknowledges.
    reached: [u64; 2],
    acked: [u64; 2],
    frames: Vec<Vec<u8>>,
}

impl Script<'_> {
    /// Each segment offers as much of its sender's largest window as it can.
    fn send(&mut self, own: usize, offset: u64, flags: u8, payload: &[u8]) {
        let Connection { base, windows, scales, .. } = *self.connection;
        let seq = base[own].wrapping_add(offset as u32);
        let ack = base[1 - own].wrapping_add(self.acked[1 - own] as u32);
        let is_syn = flags & SYN != 0;
        let window = if is_syn { windows[own].min(u16::MAX.into()) } else { windows[own] >> scales[own] };
        let [.., high, low] = window.to_be_bytes();
        let options = if is_syn { [1, 3, 3, scales[own]] } else { [1; 4] };
        let header = [seq.to_be_bytes(), ack.to_be_bytes(), [0x60, flags, high, low], [0; 4], options];
        self.frames.push(frame(self.connection, own, header.as_flattened(), payload));
    }

    fn send_flags(&mut self, own: usize, flags: u8) {
        self.send(own, self.reached[own].wrapping_sub((flags & SYN != 0).into()), flags, &[]);
    }

    /// The steps of the handshake that have been seen.
    fn open(&mut self) {
        let Connection { flags, windows, .. } = *self.connection;
        self.send_flags(0, SYN);
        if flags[1] & SYN != 0 {
            self.send_flags(1, SYN | ACK);
            if flags[0] & ACK != 0 {
                self.send_flags(0, ACK);
            }
            if windows[1] > u16::MAX.into() {
                self.send_flags(1, ACK);
            }
        }
    }

    /// A byte far ahead, which the other end has acknowledged, makes a gap of all before it. The bytes that are not
    /// acknowledged are sent as they were, so that their retransmissions are made equal to them.
    fn move_on(&mut self, own: usize, kept: &Kept) {
        let acked = self.connection.unacked(own).start;
        while self.reached[own] < acked {
            self.acked[own] = acked.min(self.reached[own] + STEP);
            self.send_flags(1 - own, ACK);
            self.reached[own] = self.acked[own];
            self.send(own, self.reached[own] - 1, ACK, &[0]);
        }
        for bytes in kept.unacked[own].parts().into_iter().flat_map(|part| part.bytes.chunks(SEGMENT)) {
            self.send(own, self.reached[own], ACK, bytes);
            self.reached[own] += bytes.len() as u64;
        }
    }

    fn live(&mut self, kept: &Kept) {
        let connection = self.connection;
        self.open();
        (0..2).for_each(|own| self.move_on(own, kept));
        for own in (0..2).filter(|&own| connection.is_ended[own] != 0) {
            self.send_flags(own, FIN | ACK);
            if connection.is_end_acked[own] != 0 {
                self.reached[own] += 1;
                self.acked[own] = self.reached[own];
                self.send_flags(1 - own, ACK);
            }
        }
        for (segment, bytes) in connection.waiting.iter().zip(&kept.waiting) {
            self.send(segment.direction as usize, segment.offset, ACK, bytes);
        }
        for own in (0..2).filter(|&own| connection.flags[own] & RST != 0) {
            self.send(own, self.acked[own], connection.flags[own] & (RST | ACK), &[]);
        }
    }
}

/// The frames, and the verdict that the last is to get.
pub(crate) fn script(Entry { connection, kept, .. }: &Entry) -> (Vec<Vec<u8>>, Verdict) {
    let mut script = Script { connection, reached: [0; 2], acked: [0; 2], frames: Vec::new() };
    if connection.is_tcp() {
        script.live(kept);
    } else {
        let senders = (0..2).filter(|&own| connection.is_seen[own] != 0);
        script.frames.extend(senders.map(|own| frame(connection, own, &[0, 8, 0, 0], &[])));
    }
    let verdict = match connection.standing {
        standing::CUT_OFF => Verdict::DropFlow,
        standing::BYPASSED => Verdict::Bypass,
        _ => Verdict::Pass,
    };
    (script.frames, verdict)
}
