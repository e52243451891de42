//! Made-up packets that bring an inline pipeline to the state of one of the device's connections.

use flowmill_core::Verdict;
use flowmill_packet::Transport;
use flowmill_packet::tcp_flags::{ACK, FIN, RST, SYN};

use crate::layout::{Connection, Ends, standing, timeout};

/// A stream moves on in steps that lie within any window.
const STEP: u64 = 1 << 29;
/// The most bytes in flight that are replayed as such, and the most in one segment.
const MOST_UNACKED: u64 = 1 << 20;
const SEGMENT: u64 = 1 << 15;

fn frame(ends: Ends, vlans: [u32; 2], header: &[u8], payload: &[u8]) -> Vec<u8> {
    let segment = [ends.ports.map(u16::to_be_bytes).as_flattened(), header, payload].concat();
    let ([from, to], len) = (&ends.addresses, segment.len() as u16);
    let ip = match ends.is_ipv6 {
        0 => [
            &[0x08, 0x00, 0x45, 0][..],
            &(20 + len).to_be_bytes(),
            &[0, 0, 0, 0, 64, ends.transport, 0, 0],
            &from[12..],
            &to[12..],
        ]
        .concat(),
        _ => [&[0x86, 0xDD, 0x60, 0, 0, 0][..], &len.to_be_bytes(), &[ends.transport, 64], from, to].concat(),
    };
    let tags = vlans.map(|id| (0x8100_0000 | id).to_be_bytes());
    [&[0; 12][..], tags.as_flattened(), &ip, &segment].concat()
}

struct Script<'a> {
    connection: &'a Connection,
    /// For each direction, the offset that it has sent up to, and the one that the other acknowledges.
    reached: [u64; 2],
    acked: [u64; 2],
    frames: Vec<Vec<u8>>,
}

impl Script<'_> {
    fn send(&mut self, own: usize, offset: u64, flags: u8, payload: &[u8]) {
        let Connection { ends, base, vlans, .. } = *self.connection;
        let (seq, ack) =
            (base[own].wrapping_add(offset as u32), base[1 - own].wrapping_add(self.acked[1 - own] as u32));
        let header = [seq.to_be_bytes(), ack.to_be_bytes(), [0x50, flags, 0xFF, 0xFF], [0; 4]];
        self.frames.push(frame(
            if own == 0 { ends } else { ends.reverse() },
            vlans,
            header.as_flattened(),
            payload,
        ));
    }

    fn send_flags(&mut self, own: usize, flags: u8) {
        self.send(own, self.reached[own].wrapping_sub((flags & SYN != 0).into()), flags, &[]);
    }

    /// The steps of the handshake that `flags` show.
    fn open(&mut self, flags: [u8; 2]) {
        self.send_flags(0, SYN);
        if flags[1] & SYN != 0 {
            self.send_flags(1, SYN | ACK);
            if flags[0] & ACK != 0 {
                self.send_flags(0, ACK);
            }
        }
    }

    /// A byte far ahead, which the other end acknowledges, makes a gap of all before it. Zeros stand for the
    /// bytes in flight, since it depends on those which resets count.
    fn move_on(&mut self, own: usize) {
        let Connection { next, base, acked, .. } = *self.connection;
        let in_flight = base[own].wrapping_add(next[own] as u32).wrapping_sub(acked[own]) as i32;
        let settled = next[own] - (in_flight.max(0) as u64).min(MOST_UNACKED).min(next[own]);
        while self.reached[own] < settled {
            self.reached[own] = settled.min(self.reached[own] + STEP);
            self.send(own, self.reached[own] - 1, ACK, &[0]);
            self.acked[own] = self.reached[own];
            self.send_flags(1 - own, ACK);
        }
        while self.reached[own] < next[own] {
            let len = SEGMENT.min(next[own] - self.reached[own]);
            self.send(own, self.reached[own], ACK, &vec![0; len as usize]);
            self.reached[own] += len;
        }
    }

    fn live(&mut self, waiting: &[Vec<u8>]) {
        let connection = self.connection;
        self.open(connection.flags);
        (0..2).for_each(|own| self.move_on(own));
        for own in (0..2).filter(|&own| connection.is_ended[own] != 0) {
            self.send_flags(own, FIN | ACK);
            if connection.is_end_acked[own] != 0 {
                self.reached[own] += 1;
                self.acked[own] = self.reached[own];
                self.send_flags(1 - own, ACK);
            }
        }
        for (segment, bytes) in connection.waiting.iter().zip(waiting) {
            self.send(segment.direction as usize, segment.offset, ACK, bytes);
        }
        for own in (0..2).filter(|&own| connection.flags[own] & RST != 0) {
            self.send_flags(own, connection.flags[own] & (RST | ACK));
        }
    }

    /// All that is left of a dropped connection is how long it may be silent.
    fn cut_off(&mut self) {
        self.open(if self.connection.timeout == timeout::TRANSIENT { [SYN, 0] } else { [SYN | ACK; 2] });
        if self.connection.timeout == timeout::LINGER {
            self.send_flags(0, RST | ACK);
        }
        self.send_flags(0, ACK);
    }
}

/// The frames, and the verdict that the last is to get. `waiting` has the bytes of the connection's early segments.
pub(crate) fn script(connection: &Connection, waiting: &[Vec<u8>]) -> (Vec<Vec<u8>>, Verdict) {
    let mut script = Script { connection, reached: [0; 2], acked: [0; 2], frames: Vec::new() };
    if connection.ends.transport == Transport::UDP.number() {
        let senders = [connection.ends, connection.ends.reverse()].into_iter().zip(connection.is_seen);
        script.frames.extend(
            senders.filter(|sender| sender.1 != 0).map(|(ends, _)| frame(ends, [0; 2], &[0, 8, 0, 0], &[])),
        );
    } else if connection.standing == standing::CUT_OFF {
        script.cut_off();
    } else {
        script.live(waiting);
    }
    let verdict = match connection.standing {
        standing::CUT_OFF => Verdict::DropFlow,
        standing::BYPASSED => Verdict::Bypass,
        _ => Verdict::Pass,
    };
    (script.frames, verdict)
}
