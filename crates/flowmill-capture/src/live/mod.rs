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

use crate::{Buffer, CaptureError, Frame, Origin, Source};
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
    /// Whether both directions of a flow come through one port, so that no frame need change threads.
    pub is_symmetric: bool,
    /// Whether its frames have stamps, by which those of several ports can be put in order.
    #[doc(hidden)]
    pub has_stamps: bool,
    /// The length beyond which it cuts packets short, if it does.
    #[doc(hidden)]
    pub largest_packet: Option<u16>,
}

impl Nature {
    /// That of a source which gets copies of frames, and sends none.
    pub fn watching(link: LinkType) -> Self {
        Self { link, is_inline: false, is_symmetric: false, has_stamps: false, largest_packet: None }
    }

    /// That of a source which sends frames on once they have their verdicts.
    pub fn inline(link: LinkType) -> Self {
        Self { is_inline: true, ..Self::watching(link) }
    }
}

/// A source of live packets, such as a TUN device, DPDK or a simulator. The built-in drivers are such sources too.
///
/// An engine that runs on one has pinned pipelines, and brings each frame to the one that owns its flow and back.
/// The example `own_source` is a whole one.
pub trait PacketIo {
    /// What it is like.
    fn nature(&self) -> Nature;

    /// Its queues, of which there must be at least one. Each is read by one pipeline's thread. By default there are as
    /// many pipelines as ports.
    fn ports(&mut self) -> Vec<Box<dyn Port<'_> + '_>>;
}

impl<T: PacketIo + 'static> Source for T {
    fn into_origin(self) -> Origin {
        Origin::Wire(Box::new(self))
    }
}

/// What a port has counted since it was opened.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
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

/// One queue of a [live source](PacketIo). No call may wait. Its frames may borrow memory for as long as `'a`.
///
/// An error ends the run, once all frames have had their verdicts.
pub trait Port<'a>: Send {
    /// Appends up to `most` frames, and returns whether that left none. At most 3,072 are away at a time.
    fn receive(&mut self, frames: &mut Vec<Frame<'a>>, most: usize) -> Result<bool, CaptureError>;

    /// Takes one of its frames back. An inline port sends [what is to go out](Frame::outgoing), now or at the next flush.
    fn settle(&mut self, frame: Frame<'a>);

    /// Carries out what was settled, and returns whether something is left for a later call.
    fn flush(&mut self) -> Result<bool, CaptureError> {
        Ok(false)
    }

    /// What becomes readable when frames arrive. A port without any is asked again and again, and every half
    /// millisecond while it is silent.
    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        [None; 2]
    }

    /// Whether frames are about to be lost for want of room.
    fn is_overloaded(&self) -> bool {
        false
    }

    /// Lets what there is no room for pass unseen, if it can. It is called at the start, if the engine fails open at overload.
    fn fail_open(&mut self) -> Result<(), CaptureError> {
        Ok(())
    }

    /// Its counts, for the report. They are asked for five times a second.
    fn tally(&mut self) -> Result<Tally, CaptureError> {
        Ok(Tally::default())
    }
}

/// The clock of the frames' stamps.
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
