//! TCP connection tracking and stream reassembly.
//!
//! Data that is next in its stream is lent to the sink straight from the packet. Other data waits in a
//! backlog, where the bytes that came first stand against any later overlap.
//!
//! A segment also waits while it acknowledges bytes of the opposite stream that have not been seen.
//! So a reply never overtakes what it answers, even where the capture mixed up the two directions,
//! and the gap left by a lost request is known before its response.

mod backlog;
mod connection;
mod handshake;
mod normaliser;
mod reassembler;
mod resemblance;
mod reset;
mod unacknowledged;

pub use connection::{Connection, Phase};
pub use normaliser::{Normaliser, Remedy};
pub use reassembler::{Counters, Reassembler};
pub use resemblance::Resemblance;

use flowmill_packet::{PathId, Side};

/// The parts of a TCP segment that matter to reassembly.
#[derive(Clone, Copy, Debug)]
pub struct Segment<'a> {
    /// Who sent it.
    pub sender: Side,
    /// The VLANs and tunnels that it came through.
    pub path: PathId,
    /// The sequence number.
    pub seq: u32,
    /// The acknowledgement number.
    pub ack: u32,
    /// The flags.
    pub flags: u8,
    /// The captured payload.
    pub payload: &'a [u8],
    /// The payload bytes after those, which the capture cut off.
    pub missing: u32,
}

/// Where reassembled streams go. Offsets count from the first byte of a stream as it was picked up.
pub trait Sink {
    /// The next bytes from `sender`.
    fn data(&mut self, sender: Side, offset: u64, bytes: &[u8]);
    /// `len` bytes from `sender` that will never be seen.
    fn gap(&mut self, sender: Side, offset: u64, len: u64);
    /// `sender` closed its stream after `offset` bytes.
    fn end(&mut self, sender: Side, offset: u64);
}
