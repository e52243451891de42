//! Packets from the wire, and back onto it.
//!
//! A source has one or more ports, each of which one thread reads. A frame may travel to any thread, and
//! comes back to its port to be forwarded or freed.

mod af_packet;
#[allow(unsafe_code)]
mod interface;
#[cfg(feature = "pcap")]
mod libpcap;
mod netlink;
mod nfqueue;
mod topology;
mod xdp;

use std::os::fd::BorrowedFd;

use flowmill_packet::LinkType;
use rustix::time::{ClockId, clock_gettime};

use crate::{Buffer, CaptureError, Frame};
pub use af_packet::AfPacket;
#[cfg(feature = "pcap")]
pub use libpcap::Libpcap;
pub use nfqueue::NfQueue;
pub use xdp::Xdp;

/// The most frames that may be away from one port.
pub const MOST_AWAY: usize = 3072;

/// What a live source is like.
#[derive(Clone, Copy, Debug)]
pub struct Nature {
    /// What its frames start with.
    pub link: LinkType,
    /// Whether frames reach their receivers only through it.
    pub is_inline: bool,
    /// Whether both directions of a flow come through one port.
    pub is_symmetric: bool,
    /// Whether its frames have [stamps](Frame::stamp), by which those of several ports can be put in order.
    pub has_stamps: bool,
    /// The length beyond which it cuts packets short, if it does.
    pub largest_packet: Option<u16>,
}

/// A live source.
pub trait Wire {
    /// What it is like.
    fn nature(&self) -> Nature;

    /// Its ports, of which there is at least one.
    fn ports(&mut self) -> Vec<Box<dyn Port<'_> + '_>>;
}

/// What a port has counted since it was opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Packets that the kernel had no room for.
    pub kernel_drops: u64,
    /// Packets that the interface itself says it dropped.
    pub interface_drops: u64,
    /// Frames that were sent on.
    pub forwarded: u64,
    /// Frames that were to be, and could not.
    pub unsent: u64,
}

/// One queue of a live source. No call waits.
pub trait Port<'a>: Send {
    /// Appends up to `most` frames, and returns whether that left none.
    fn receive(&mut self, frames: &mut Vec<Frame<'a>>, most: usize) -> Result<bool, CaptureError>;

    /// Takes one of its frames back. An inline port forwards it unless it is dropped, and sends its replies.
    fn settle(&mut self, frame: Frame<'a>);

    /// Carries out what was settled, and returns whether something is left for a later call.
    fn flush(&mut self) -> Result<bool, CaptureError>;

    /// What becomes readable when frames arrive.
    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2];

    /// Whether the kernel is about to drop frames for want of room.
    fn is_overloaded(&self) -> bool {
        false
    }

    /// Lets the kernel pass what it has no room for, if it can.
    fn fail_open(&mut self) -> Result<(), CaptureError> {
        Ok(())
    }

    /// Its counts. It fails if the interface has gone.
    fn tally(&mut self) -> Result<Tally, CaptureError>;
}

/// The clock of [`Frame::stamp`].
#[inline]
pub fn monotonic() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Buffers for a port that must copy its frames.
#[derive(Default)]
struct Spares(Vec<Vec<u8>>);

impl Spares {
    /// Larger ones are rare, and are not kept.
    const LARGEST: usize = 16 << 10;

    /// A buffer with these parts, joined.
    fn copy(&mut self, parts: &[&[u8]]) -> Buffer<'static> {
        let mut buffer = self.0.pop().unwrap_or_default();
        buffer.clear();
        for part in parts {
            buffer.extend_from_slice(part);
        }
        Buffer::Owned(buffer)
    }

    fn put(&mut self, buffer: Buffer<'_>) {
        match buffer {
            Buffer::Owned(buffer) if buffer.capacity() <= Self::LARGEST => self.0.push(buffer),
            _ => {}
        }
    }
}
