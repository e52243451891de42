//! The round-trip time and the losses of a TCP connection, as they show where it is observed.

use std::time::Duration;

use flowmill_packet::tcp_flags::{ACK, FIN, RST, SYN};
use flowmill_packet::{Headers, Timestamp};

use crate::flow::Direction;

/// What has been measured of a TCP connection. See [`Context::tcp_metrics`](crate::Context::tcp_metrics).
#[derive(Clone, Copy, Debug)]
pub struct TcpMetrics([StreamMetrics; 2]);

impl TcpMetrics {
    /// `streams` has the client's first.
    pub(crate) fn new(streams: [StreamMetrics; 2]) -> Self {
        Self(streams)
    }

    /// The time from one end to the other and back. It is known once both ends have acknowledged something.
    pub fn round_trip_time(&self) -> Option<Duration> {
        Direction::BOTH.into_iter().map(|direction| self.time_to_receiver(direction)).sum()
    }

    /// The part of it from here to the receiver of one direction and back. It is the shortest wait for an
    /// acknowledgement so far, since a receiver may delay those.
    pub fn time_to_receiver(&self, direction: Direction) -> Option<Duration> {
        self.0[direction].shortest_wait
    }

    /// The segments that were sent again, because they were lost before or behind this place, or were taken to be.
    /// One that was overtaken on its way here looks the same.
    pub fn retransmissions(&self, direction: Direction) -> u64 {
        self.0[direction].retransmissions
    }

    /// How often segments were missing from what came here, because they were lost or overtaken on the way.
    pub fn holes(&self, direction: Direction) -> u64 {
        self.0[direction].holes
    }
}

/// The measurements of one direction.
#[derive(Clone, Copy, Debug, Default)]
pub struct StreamMetrics {
    /// The sequence number after the furthest segment.
    furthest: Option<u32>,
    /// The segment that is being timed: the sequence number after it, and when it came.
    timed: Option<(u32, Timestamp)>,
    shortest_wait: Option<Duration>,
    retransmissions: u64,
    holes: u64,
}

impl StreamMetrics {
    /// Takes a segment into the measurements of both directions, which are indexed by side.
    pub fn observe(streams: &mut [Self; 2], headers: &Headers, time: Timestamp, is_retransmission: bool) {
        if headers.flags & RST != 0 {
            return;
        }
        if headers.flags & ACK != 0 {
            streams[headers.sender.other() as usize].acknowledge(headers.ack, time);
        }
        let len = headers.end - headers.payload
            + u32::from(headers.missing)
            + (headers.flags & (SYN | FIN)).count_ones();
        let own = &mut streams[headers.sender as usize];
        let end = headers.seq.wrapping_add(len);
        let ahead = |seq: u32| own.furthest.map(|furthest| seq.wrapping_sub(furthest) as i32);
        let is_new = len > 0 && ahead(end).is_none_or(|ahead| ahead > 0);
        own.holes += u64::from(is_new && ahead(headers.seq) > Some(0));
        if is_new {
            own.furthest = Some(end);
            own.timed.get_or_insert((end, time));
        }
        if is_retransmission {
            // An acknowledgement could now be for either copy (RFC 6298, 3).
            own.timed = None;
            own.retransmissions += 1;
        }
    }

    fn acknowledge(&mut self, ack: u32, time: Timestamp) {
        if let Some((_, sent)) = self.timed.take_if(|(end, _)| ack.wrapping_sub(*end) as i32 >= 0) {
            let wait = time.since(sent);
            self.shortest_wait = Some(self.shortest_wait.map_or(wait, |shortest| shortest.min(wait)));
        }
    }
}
