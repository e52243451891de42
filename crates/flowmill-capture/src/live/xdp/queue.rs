//! One queue of an interface, or of both ends of a bridge: its sockets, and the memory that they share.
//!
//! Each chunk of that memory is in one place at a time: free, with the kernel, or lent as a frame.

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
use crate::live::interface::Interface;
use crate::live::{MOST_AWAY, Port, Tally, monotonic};
use crate::{Buffer, CaptureError, Frame};

/// The frames that can wait to be received on a queue, and to be sent on each socket.
const RECEIVING: u32 = 4096;
const SENDING: u32 = 1024;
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
    outgoing: Vec<XdpDesc>,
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
        depth: u32,
        mode: SocketAddrXdpFlags,
    ) -> io::Result<Self> {
        let descriptor = net::socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        memory.map_or(Ok(()), |memory| sockopt::set_xdp_umem_reg(&descriptor, memory))?;
        sockopt::set_xdp_umem_fill_ring_size(&descriptor, depth)?;
        sockopt::set_xdp_rx_ring_size(&descriptor, depth)?;
        sockopt::set_xdp_tx_ring_size(&descriptor, SENDING)?;
        sockopt::set_xdp_umem_completion_ring_size(&descriptor, 2 * SENDING)?;
        let offsets = sockopt::xdp_mmap_offsets(&descriptor)?;
        // SAFETY: each ring is mapped with the offsets and the size that the socket has for it.
        let (fill, received, sending, completed) = unsafe {
            (
                Ring::map(&descriptor, xdp::XDP_UMEM_PGOFF_FILL_RING, offsets.fr, depth)?,
                Ring::map(&descriptor, xdp::XDP_PGOFF_RX_RING, offsets.rx, depth)?,
                Ring::map(&descriptor, xdp::XDP_PGOFF_TX_RING, offsets.tx, SENDING)?,
                Ring::map(&descriptor, xdp::XDP_UMEM_PGOFF_COMPLETION_RING, offsets.cr, 2 * SENDING)?,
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
        let (interface, outgoing) = (interface.clone(), Vec::new());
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
    chunk: u64,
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
        chunk_size: u32,
        may_zero_copy: bool,
    ) -> Result<Self, (usize, io::Error)> {
        let chunks = u64::from(RECEIVING + if interfaces.len() > 1 { SENDING } else { 0 }) + MOST_AWAY as u64;
        let (chunk, len) = (u64::from(chunk_size), chunks * u64::from(chunk_size));
        let memory: MmapRaw = MmapMut::map_anon(len as usize).map_err(|error| (0, error))?.into();
        let (addr, flags) = (memory.as_mut_ptr() as u64, XdpUmemRegFlags::empty());
        let region = XdpUmemReg { addr, len, chunk_size, headroom: 0, flags, tx_metadata_len: 0 };
        let mode = if may_zero_copy { SocketAddrXdpFlags::empty() } else { SocketAddrXdpFlags::XDP_COPY };
        let (mut sockets, depth) = (Vec::new(), RECEIVING / interfaces.len() as u32);
        for (index, interface) in interfaces.iter().enumerate() {
            let socket =
                Socket::open((interface, queue), sockets.first().map_or(Ok(region), Err), depth, mode);
            sockets.push(socket.map_err(|error| (index, error))?);
        }
        let free = (0..chunks).rev().map(|index| index * chunk).collect();
        let mut queue = Self { sockets, memory, chunk, free, turn: 0, tally: Tally::default() };
        queue.refill();
        Ok(queue)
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
                    ..Frame::new(Buffer::Lent(bytes), Timestamp::default())
                });
            });
            socket.filled -= (frames.len() - before) as u32;
        }
        if frames.len() > first {
            let (now, time) = (monotonic(), Timestamp::now().as_nanos());
            for frame in &mut frames[first..] {
                // A bridge's frames have no stamps, since the order of their arrival does not matter.
                let stamp = match &mut frame.bytes {
                    Buffer::Lent(bytes) if sockets.len() == 1 => bytes.split_off_mut(..STAMP),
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
        let Buffer::Lent(bytes) = frame.bytes else { return };
        let addr = bytes.as_ptr().addr().wrapping_sub(self.memory.as_ptr().addr());
        assert!(addr < self.memory.len(), "a frame has come back to another port than its own");
        let (addr, len) = (addr as u64, bytes.len() as u32);
        match &mut self.sockets[..] {
            [first, second] if !frame.is_dropped => {
                let out = if frame.is_from_second { first } else { second };
                out.outgoing.push(XdpDesc { addr, len, options: XdpDescOptions::empty() });
            }
            _ => self.free.push(addr & !(self.chunk - 1)),
        }
    }

    fn flush(&mut self) -> Result<bool, CaptureError> {
        let (Queue { sockets, free, chunk, tally, .. }, mut is_waiting) = (&mut **self, false);
        for socket in sockets.iter_mut().filter(|socket| !socket.outgoing.is_empty() || socket.unfinished > 0)
        {
            let mut outgoing = std::mem::take(&mut socket.outgoing);
            let mut rest = outgoing.drain(..);
            loop {
                let before = rest.len();
                socket.sending.push(&mut rest);
                socket.unfinished += before - rest.len();
                let refused = socket.kick()?;
                (tally.forwarded, tally.unsent) =
                    (tally.forwarded + (before - rest.len()) as u64 - refused, tally.unsent + refused);
                socket.completed.pop(usize::MAX, |addr| {
                    free.push(addr & !(*chunk - 1));
                    socket.unfinished -= 1;
                });
                if rest.len() == 0 || socket.sending.untaken() == SENDING {
                    break;
                }
            }
            tally.unsent += rest.len() as u64;
            free.extend(rest.map(|frame| frame.addr & !(*chunk - 1)));
            socket.outgoing = outgoing;
            is_waiting |= !socket.is_down && (socket.sending.untaken() > 0 || free.is_empty());
        }
        self.refill();
        Ok(is_waiting)
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        [0, 1].map(|side| self.sockets.get(side).map(|socket| socket.descriptor.as_fd()))
    }

    fn is_overloaded(&self) -> bool {
        self.sockets.iter().any(|socket| socket.received.waiting() > socket.depth / 2)
    }

    fn tally(&mut self) -> Result<Tally, CaptureError> {
        self.tally.kernel_drops = 0;
        for socket in &self.sockets {
            socket
                .interface
                .check_present()
                .map_err(|fault| CaptureError::new(&socket.interface.name, fault))?;
            let counts = sockopt::xdp_statistics(&socket.descriptor).map_err(|error| socket.error(error))?;
            self.tally.kernel_drops += counts.rx_dropped + counts.rx_ring_full.unwrap_or(0);
        }
        Ok(self.tally)
    }
}
