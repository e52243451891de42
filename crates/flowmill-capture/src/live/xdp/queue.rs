//! One queue of an interface, or of both ends of a bridge: its sockets, and the memory that they share.
//!
//! Each chunk of that memory is in one place at a time: free, with the kernel, or lent as a frame.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use flowmill_packet::Timestamp;
use flowmill_packet::simd::prefetch;
use memmap2::{MmapMut, MmapRaw};
use rustix::io::Errno;
use rustix::net::xdp::{self, SocketAddrXdp, SocketAddrXdpFlags, SocketAddrXdpWithSharedUmem};
use rustix::net::xdp::{XdpDesc, XdpDescOptions, XdpOptionsFlags, XdpUmemReg, XdpUmemRegFlags};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

use super::program::STAMP;
use super::ring::Ring;
use crate::frame::Chunk;
use crate::live::interface::Interface;
use crate::live::{MOST_AWAY, Port, Tally, monotonic};
use crate::{Buffer, CaptureError, CaptureFault, Frame};

/// Some drivers round what is left after the headroom down to whole KiB, so half of this would hold no full frame.
pub(super) const CHUNK: usize = 4096;
/// The frames that can wait to be received on a queue, besides those in the card's own ring.
const RECEIVING: u32 = 4096;
/// The frames in a socket's sending ring, and those that may wait for a place in it.
const SENDING: u32 = 1024;
const MOST_WAITING: usize = 1024;
/// In nanoseconds.
const OLDEST_STAMP: u64 = 60_000_000_000;

pub(super) struct Socket {
    pub descriptor: OwnedFd,
    interface: Arc<Interface>,
    fill: Ring<u64>,
    received: Ring<XdpDesc>,
    sending: Ring<XdpDesc>,
    completed: Ring<u64>,
    /// The chunks that the kernel has for receiving, and the most that it is to have.
    filled: u32,
    depth: u32,
    /// Frames that are to go in the sending ring.
    outgoing: VecDeque<XdpDesc>,
    /// Those that have, and whose chunks have not come back.
    unfinished: usize,
    /// Whether the interface was down at the last try to send, so that the next is in no hurry.
    is_down: bool,
}

impl Socket {
    /// The first socket registers the memory, and a second shares it.
    fn open(
        (interface, queue): (&Arc<Interface>, u32),
        memory: Result<XdpUmemReg, &Self>,
        (depth, card_sending): (u32, u32),
        mode: SocketAddrXdpFlags,
    ) -> io::Result<Self> {
        let descriptor = net::socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        memory.map_or(Ok(()), |memory| sockopt::set_xdp_umem_reg(&descriptor, memory))?;
        let ring_size = depth.next_power_of_two();
        sockopt::set_xdp_umem_fill_ring_size(&descriptor, ring_size)?;
        sockopt::set_xdp_rx_ring_size(&descriptor, ring_size)?;
        sockopt::set_xdp_tx_ring_size(&descriptor, SENDING)?;
        let completions = (2 * SENDING + card_sending).next_power_of_two();
        sockopt::set_xdp_umem_completion_ring_size(&descriptor, completions)?;
        let offsets = sockopt::xdp_mmap_offsets(&descriptor)?;
        // SAFETY: each ring is mapped with the offsets and the size that the socket has for it.
        let (fill, received, sending, completed) = unsafe {
            (
                Ring::map(&descriptor, xdp::XDP_UMEM_PGOFF_FILL_RING, offsets.fr, ring_size)?,
                Ring::map(&descriptor, xdp::XDP_PGOFF_RX_RING, offsets.rx, ring_size)?,
                Ring::map(&descriptor, xdp::XDP_PGOFF_TX_RING, offsets.tx, SENDING)?,
                Ring::map(&descriptor, xdp::XDP_UMEM_PGOFF_COMPLETION_RING, offsets.cr, completions)?,
            )
        };
        let address = |flags: SocketAddrXdpFlags| SocketAddrXdp::new(flags, interface.index, queue);
        match memory {
            Ok(_) => net::bind(&descriptor, &address(mode | SocketAddrXdpFlags::XDP_USE_NEED_WAKEUP))?,
            Err(first) => {
                let (addr, shared_umem_fd) =
                    (address(SocketAddrXdpFlags::XDP_SHARED_UMEM), first.descriptor.as_fd());
                net::bind(&descriptor, &SocketAddrXdpWithSharedUmem { addr, shared_umem_fd })?;
            }
        }
        let (interface, outgoing) = (interface.clone(), VecDeque::new());
        Ok(Self {
            descriptor,
            interface,
            fill,
            received,
            sending,
            completed,
            filled: 0,
            depth,
            outgoing,
            unfinished: 0,
            is_down: false,
        })
    }

    fn error(&self, error: Errno) -> CaptureError {
        let fault = self.interface.check_present().err().unwrap_or(io::Error::from(error).into());
        CaptureError::new(&self.interface.name, fault)
    }

    /// Has the kernel send what is in the ring, and returns how many frames the interface refused.
    fn kick(&mut self) -> Result<u64, CaptureError> {
        let mut refused = 0;
        // In copy mode each call sends a few dozen.
        while let before @ 1.. = self.sending.untaken()
            && self.sending.needs_wakeup()
        {
            let sent = net::send(&self.descriptor, &[], SendFlags::DONTWAIT);
            self.is_down = sent == Err(Errno::NETDOWN);
            match sent {
                Err(Errno::BUSY) => refused += u64::from(self.sending.untaken() < before),
                Ok(_) | Err(Errno::AGAIN | Errno::NOBUFS | Errno::NETDOWN | Errno::INTR) => {}
                Err(error) => return Err(self.error(error)),
            }
            if self.sending.untaken() == before {
                break;
            }
        }
        Ok(refused)
    }
}

pub(super) struct Queue {
    /// One, or for a bridge two. They close before the memory goes.
    pub sockets: Vec<Socket>,
    memory: MmapRaw,
    /// For the first queue, how many there were at the start.
    queues: Option<u32>,
    free: Vec<u64>,
    /// Which socket is read first, in turn.
    turn: usize,
    tally: Tally,
}

impl Queue {
    /// Without `may_zero_copy`, the driver is not asked for it. A failure comes with its interface's index.
    pub(super) fn open(
        interfaces: &[Arc<Interface>],
        queue: u32,
        queues: u32,
        may_zero_copy: bool,
    ) -> Result<Self, (usize, io::Error)> {
        // In zero-copy mode, the card's own rings hold chunks too.
        let budget = |interface: &Arc<Interface>| {
            let [receiving, sending] = if may_zero_copy { interface.ring_sizes() } else { [0; 2] };
            (RECEIVING / interfaces.len() as u32 + receiving, sending)
        };
        let budgets: Vec<(u32, u32)> = interfaces.iter().map(budget).collect();
        let held = |&(depth, card_sending): &(u32, u32)| {
            depth as usize
                + if interfaces.len() > 1 { (SENDING + card_sending) as usize + MOST_WAITING } else { 0 }
        };
        let chunks = MOST_AWAY + budgets.iter().map(held).sum::<usize>();
        let memory: MmapRaw = MmapMut::map_anon(chunks * CHUNK).map_err(|error| (0, error))?.into();
        let region = XdpUmemReg {
            addr: memory.as_mut_ptr() as u64,
            len: memory.len() as u64,
            chunk_size: CHUNK as u32,
            headroom: 0,
            flags: XdpUmemRegFlags::empty(),
            tx_metadata_len: 0,
        };
        let mode = if may_zero_copy { SocketAddrXdpFlags::empty() } else { SocketAddrXdpFlags::XDP_COPY };
        let mut sockets: Vec<Socket> = Vec::new();
        for (index, (interface, budget)) in interfaces.iter().zip(budgets).enumerate() {
            let socket =
                Socket::open((interface, queue), sockets.first().map_or(Ok(region), Err), budget, mode);
            sockets.push(socket.map_err(|error| (index, error))?);
        }
        let free = (0..chunks).rev().map(|index| (index * CHUNK) as u64).collect();
        let queues = (queue == 0).then_some(queues);
        let mut queue = Self { sockets, memory, queues, free, turn: 0, tally: Tally::default() };
        queue.refill();
        Ok(queue)
    }

    /// Copies a frame of the engine's own into a free chunk, and queues that on a socket of a bridge.
    fn inject(&mut self, side: usize, frame: &[u8]) {
        let Some(addr) = self.free.pop_if(|_| frame.len() <= CHUNK) else { return self.tally.unsent += 1 };
        // SAFETY: a free chunk lies in the memory, nothing else refers to it, and the frame fits it.
        unsafe { self.memory.as_mut_ptr().add(addr as usize).copy_from(frame.as_ptr(), frame.len()) };
        let descriptor = XdpDesc { addr, len: frame.len() as u32, options: XdpDescOptions::empty() };
        self.sockets[side].outgoing.push_back(descriptor);
    }

    pub(super) fn is_zero_copy(&self) -> bool {
        sockopt::xdp_options(&self.sockets[0].descriptor)
            .is_ok_and(|options| options.contains(XdpOptionsFlags::XDP_OPTIONS_ZEROCOPY))
    }

    fn refill(&mut self) {
        for socket in &mut self.sockets {
            let wanted = (socket.depth - socket.filled) as usize;
            if wanted > 0 {
                socket.fill.push(
                    std::iter::from_fn(|| self.free.pop()).take(wanted).inspect(|_| socket.filled += 1),
                );
            }
            if wanted > 0 && socket.fill.needs_wakeup() {
                let _ = net::recv(&socket.descriptor, &mut [0; 0], RecvFlags::DONTWAIT);
            }
        }
    }
}

/// The start of the chunk that an address lies in.
#[inline]
fn chunk_of(addr: u64) -> u64 {
    addr & !(CHUNK as u64 - 1)
}

impl<'a> Port<'a> for &'a mut Queue {
    fn receive(&mut self, frames: &mut Vec<Frame<'a>>, most: usize) -> Result<bool, CaptureError> {
        let Queue { sockets, memory, turn, .. } = self;
        let (first, mut is_empty) = (frames.len(), true);
        *turn = (*turn + 1) % sockets.len();
        for side in (*turn..sockets.len()).chain(0..*turn) {
            let (socket, before) = (&mut sockets[side], frames.len());
            is_empty &= socket.received.pop(most - (before - first), |XdpDesc { addr, len, .. }| {
                // SAFETY: the kernel has handed this chunk over, with the frame after its headroom. Nothing
                // else refers to it until the frame is settled, and the memory lives as long as the queue.
                let bytes = unsafe {
                    std::slice::from_raw_parts_mut(memory.as_mut_ptr().add(addr as usize), len as usize)
                };
                bytes.first().into_iter().for_each(prefetch);
                frames.push(Frame {
                    is_from_second: side == 1,
                    ..Frame::new(Buffer::Chunk(Chunk(bytes)), Timestamp::default())
                });
            });
            socket.filled -= (frames.len() - before) as u32;
        }
        if frames.len() > first {
            let (now, time) = (monotonic(), Timestamp::now().as_nanos());
            for frame in &mut frames[first..] {
                // A bridge's frames have no stamps, since the order of their arrival does not matter.
                let stamp = match &mut frame.bytes {
                    Buffer::Chunk(Chunk(bytes)) if sockets.len() == 1 => bytes.split_off_mut(..STAMP),
                    _ => None,
                };
                let stamp =
                    stamp.and_then(|stamp| stamp.first_chunk().copied()).map_or(now, u64::from_ne_bytes);
                // In a time namespace, the two clocks differ.
                let age =
                    Some(now.wrapping_sub(stamp)).filter(|&age| age < OLDEST_STAMP.min(now)).unwrap_or(0);
                (frame.stamp, frame.time) = (now - age, Timestamp::from_nanos(time.saturating_sub(age)));
                frame.wire_len = frame.bytes.len() as u32;
            }
            self.refill();
        }
        Ok(is_empty)
    }

    fn settle(&mut self, frame: Frame<'a>) {
        let Buffer::Chunk(Chunk(bytes)) = frame.bytes else { return };
        let addr = bytes.as_ptr().addr().wrapping_sub(self.memory.as_ptr().addr());
        assert!(addr < self.memory.len(), "a frame has come back to another port than its own");
        let descriptor =
            XdpDesc { addr: addr as u64, len: bytes.len() as u32, options: XdpDescOptions::empty() };
        let is_bridge = self.sockets.len() > 1;
        let onward = usize::from(!frame.is_from_second);
        if is_bridge && !frame.is_dropped {
            self.sockets[onward].outgoing.push_back(descriptor);
        } else {
            self.free.push(chunk_of(descriptor.addr));
        }
        for reply in frame.replies.iter().filter(|_| is_bridge) {
            self.inject(if reply.is_onward { onward } else { 1 - onward }, &reply.frame);
        }
    }

    fn flush(&mut self) -> Result<bool, CaptureError> {
        let Queue { sockets, free, tally, .. } = &mut **self;
        let mut is_waiting = false;
        for socket in sockets.iter_mut().filter(|socket| !socket.outgoing.is_empty() || socket.unfinished > 0)
        {
            loop {
                let before = socket.outgoing.len();
                socket.sending.push(std::iter::from_fn(|| socket.outgoing.pop_front()));
                let pushed = before - socket.outgoing.len();
                socket.unfinished += pushed;
                let refused = socket.kick()?;
                tally.forwarded = tally.forwarded + pushed as u64 - refused;
                tally.unsent += refused;
                socket.completed.pop(usize::MAX, |addr| {
                    free.push(chunk_of(addr));
                    socket.unfinished -= 1;
                });
                if socket.outgoing.is_empty() || socket.sending.untaken() == SENDING {
                    break;
                }
            }
            // The rest waits for the next flush. It is bounded, so that a stalled side leaves the other its chunks.
            let kept = socket.outgoing.len().min(if socket.is_down { 0 } else { MOST_WAITING });
            tally.unsent += (socket.outgoing.len() - kept) as u64;
            free.extend(socket.outgoing.drain(kept..).map(|frame| chunk_of(frame.addr)));
            is_waiting |= !socket.is_down && (socket.sending.untaken() > 0 || kept > 0 || free.is_empty());
        }
        self.refill();
        Ok(is_waiting)
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        [0, 1].map(|side| self.sockets.get(side).map(|socket| socket.descriptor.as_fd()))
    }

    fn is_overloaded(&self) -> bool {
        let share = RECEIVING / self.sockets.len() as u32;
        self.sockets.iter().any(|socket| socket.received.waiting() > share / 2)
    }

    fn tally(&mut self) -> Result<Tally, CaptureError> {
        self.tally.kernel_drops = 0;
        for socket in &self.sockets {
            socket
                .interface
                .check_present()
                .map_err(|fault| CaptureError::new(&socket.interface.name, fault))?;
            if self.queues.is_some_and(|queues| socket.interface.queues() > queues) {
                let text = "has been given more queues, whose frames would be lost; start again";
                return Err(CaptureError::new(&socket.interface.name, CaptureFault::Unusable(text.into())));
            }
            let counts = sockopt::xdp_statistics(&socket.descriptor).map_err(|error| socket.error(error))?;
            self.tally.kernel_drops += counts.rx_dropped + counts.rx_ring_full.unwrap_or(0);
        }
        Ok(self.tally)
    }
}
