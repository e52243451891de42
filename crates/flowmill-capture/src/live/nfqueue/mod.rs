//! Packets that netfilter holds until they have a verdict.
//!
//! The messages are those of `linux/netfilter/nfnetlink_queue.h`. Verdicts are sent many at a time.

mod replies;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{fmt, io};

use flowmill_packet::{LinkType, Timestamp};
use rustix::io::Errno;
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};
use rustix::thread::{CapabilitySet, capabilities};

use super::netlink::attributes;
use super::{Nature, PacketIo, Port, Spares, Tally};
use crate::{CaptureError, CaptureFault, Frame};
use replies::Replies;

// The types of messages.
const ERROR: u16 = 2;
const PACKET: u16 = 3 << 8;
const VERDICT: u16 = 3 << 8 | 1;
const CONFIG: u16 = 3 << 8 | 2;
// The attributes of packets and verdicts.
const PACKET_HEADER: u16 = 1;
const VERDICT_HEADER: u16 = 2;
const MARK: u16 = 3;
const PAYLOAD: u16 = 10;
const WHOLE_LENGTH: u16 = 13;
// The attributes of a configuration.
const COMMAND: u16 = 1;
const PARAMETERS: u16 = 2;
const QUEUE_LENGTH: u16 = 3;
const MASK: u16 = 4;
const FLAGS: u16 = 5;

/// Netlink's header and netfilter's.
const HEADERS: usize = 20;
/// What fits an attribute, whose length has 16 bits and includes its header.
const LARGEST_PACKET: u16 = u16::MAX - 4;
const QUEUED_PACKETS: u32 = 16 << 10;
const SOCKET_BYTES: usize = 32 << 20;
/// Verdicts are sent when they take this much, so that with one more they fit a socket's usual buffer.
const VERDICT_BYTES: usize = 64 << 10;

/// The packets that `iptables ... -j NFQUEUE --queue-num N` sends, each of which waits for its verdict.
///
/// Queue both directions. One pipeline reads, and hands flows to the others. It needs `CAP_NET_ADMIN`, and
/// `CAP_NET_RAW` to answer the senders of rejected packets.
pub struct NfQueue {
    number: u16,
    socket: OwnedFd,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    /// Packets that came while an answer was awaited.
    early: Vec<Frame<'static>>,
    spares: Spares,
    replies: Replies,
    failure: Option<Errno>,
    tally: Tally,
    /// The kernel's own count of drops, which wraps.
    counted: u32,
}

impl NfQueue {
    /// Binds to a queue. From then on its packets wait for the engine.
    pub fn open(number: u16) -> Result<Self, CaptureError> {
        Self::bind(number).map_err(|error| {
            let is_admin =
                || capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::NET_ADMIN));
            let unusable = |text: &str| CaptureFault::Unusable(text.into());
            let fault = match error {
                Errno::PERM if is_admin() => {
                    unusable("is in use by another program; stop that, or choose another number")
                }
                Errno::PERM => CaptureFault::NotPermitted("CAP_NET_ADMIN"),
                Errno::INVAL | Errno::PROTONOSUPPORT => {
                    unusable("the kernel has no queues; run `modprobe nfnetlink_queue`")
                }
                error => io::Error::from(error).into(),
            };
            CaptureError::new(format!("NFQUEUE {number}"), fault)
        })
    }

    /// What the user should change.
    pub fn warnings(&self) -> Vec<String> {
        let warning = format!("NFQUEUE {}: without CAP_NET_RAW, `reject` cannot answer senders", self.number);
        if self.replies.can_send() { Vec::new() } else { vec![warning] }
    }

    fn bind(number: u16) -> Result<Self, Errno> {
        let socket = net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            Some(netlink::NETFILTER),
        )?;
        net::connect(&socket, &SocketAddrNetlink::new(0, 0))?;
        // In a user namespace only the system's limit can be had.
        sockopt::set_socket_recv_buffer_size_force(&socket, SOCKET_BYTES)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BYTES))?;
        let (outgoing, early, spares, failure, tally, counted) = Default::default();
        let mut queue = Self {
            number,
            socket,
            incoming: vec![0; 128 << 10],
            outgoing,
            early,
            spares,
            replies: Replies::new(),
            failure,
            tally,
            counted,
        };
        // Bind, and copy whole packets.
        queue.configure(&[
            (COMMAND, &[1, 0, 0, 0]),
            (PARAMETERS, &[0, 0, 0xFF, 0xFF, 2]),
            (QUEUE_LENGTH, &QUEUED_PACKETS.to_be_bytes()),
        ])?;
        Ok(queue)
    }

    fn error(&self, error: Errno) -> CaptureError {
        CaptureError::new(format!("NFQUEUE {}", self.number), io::Error::from(error))
    }

    /// Adds a message to those that wait to be sent.
    fn write<'a>(&mut self, kind: u16, attributes: impl Iterator<Item = (u16, &'a [u8])>) {
        const REQUEST: u16 = 1;
        const ACKNOWLEDGE: u16 = 4;
        let (out, flags) = (&mut self.outgoing, if kind == CONFIG { REQUEST | ACKNOWLEDGE } else { REQUEST });
        let start = out.len();
        out.resize(start + HEADERS, 0);
        out[start + 4..start + 8].copy_from_slice([kind, flags].map(u16::to_ne_bytes).as_flattened());
        out[start + 18..].copy_from_slice(&self.number.to_be_bytes());
        for (kind, value) in attributes {
            out.extend_from_slice([4 + value.len() as u16, kind].map(u16::to_ne_bytes).as_flattened());
            out.extend_from_slice(value);
            out.resize(out.len().next_multiple_of(4), 0);
        }
        let len = (out.len() - start) as u32;
        out[start..start + 4].copy_from_slice(&len.to_ne_bytes());
    }

    fn send(&mut self) -> Result<(), Errno> {
        let sent = rustix::io::retry_on_intr(|| net::send(&self.socket, &self.outgoing, SendFlags::empty()));
        self.outgoing.clear();
        sent.map(drop)
    }

    fn configure(&mut self, attributes: &[(u16, &[u8])]) -> Result<(), Errno> {
        self.write(CONFIG, attributes.iter().copied());
        self.send()?;
        // The kernel has answered by now, unless packets had filled the socket.
        loop {
            match self.read(Timestamp::now())? {
                Heard::Packet(frame) => self.early.push(frame),
                Heard::Answer(0) | Heard::Nothing => return Ok(()),
                Heard::Answer(error) => return Err(Errno::from_raw_os_error(error)),
                Heard::Other => {}
            }
        }
    }

    /// Each datagram holds one message.
    fn read(&mut self, time: Timestamp) -> Result<Heard, Errno> {
        let message = match net::recv(&self.socket, &mut self.incoming[..], RecvFlags::DONTWAIT) {
            Ok((len, _)) => &self.incoming[..len],
            Err(Errno::AGAIN) => return Ok(Heard::Nothing),
            // The second says that packets were dropped, which the kernel counts.
            Err(Errno::INTR | Errno::NOBUFS) => return Ok(Heard::Other),
            Err(error) => return Err(error),
        };
        let Some((headers, rest)) = message.split_first_chunk::<HEADERS>() else {
            return Ok(Heard::Other);
        };
        match u16::from_ne_bytes([headers[4], headers[5]]) {
            ERROR => return Ok(Heard::Answer(-i32::from_ne_bytes(std::array::from_fn(|i| headers[16 + i])))),
            PACKET => {}
            _ => return Ok(Heard::Other),
        }
        let (mut ticket, mut whole_len, mut payload) = (None, None, &[][..]);
        for (kind, value) in attributes(rest) {
            let number = value.first_chunk().copied().map(u32::from_be_bytes);
            match kind {
                PACKET_HEADER => ticket = number,
                WHOLE_LENGTH => whole_len = number,
                PAYLOAD => payload = value,
                _ => {}
            }
        }
        let Some(ticket) = ticket else { return Ok(Heard::Other) };
        if self.replies.is_own(payload) {
            self.write_verdict(ticket, true, None, None);
            return Ok(Heard::Other);
        }
        let frame = Frame::new(self.spares.copy(&[payload]), time);
        Ok(Heard::Packet(Frame { ticket, wire_len: whole_len.unwrap_or(frame.wire_len), ..frame }))
    }

    /// A `payload` replaces the packet.
    fn write_verdict(&mut self, ticket: u32, accepts: bool, mark: Option<u32>, payload: Option<&[u8]>) {
        let header = [accepts.into(), ticket].map(u32::to_be_bytes);
        let mark = mark.map(u32::to_be_bytes);
        let attributes = [
            Some((VERDICT_HEADER, header.as_flattened())),
            mark.as_ref().map(|mark| (MARK, &mark[..])),
            payload.map(|payload| (PAYLOAD, payload)),
        ];
        self.write(VERDICT, attributes.into_iter().flatten());
        if self.outgoing.len() >= VERDICT_BYTES {
            self.failure = self.send().err().or(self.failure);
        }
    }
}

enum Heard {
    Packet(Frame<'static>),
    /// An error's number, or zero.
    Answer(i32),
    Other,
    Nothing,
}

impl fmt::Debug for NfQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NfQueue({})", self.number)
    }
}

impl PacketIo for NfQueue {
    fn nature(&self) -> Nature {
        Nature { largest_packet: Some(LARGEST_PACKET), ..Nature::inline(LinkType::RAW) }
    }

    fn ports(&mut self) -> Vec<Box<dyn Port<'_> + '_>> {
        vec![Box::new(self)]
    }
}

impl<'a> Port<'a> for &'a mut NfQueue {
    fn receive(&mut self, frames: &mut Vec<Frame<'a>>, most: usize) -> Result<bool, CaptureError> {
        let (time, early) = (Timestamp::now(), self.early.len().min(most));
        frames.extend(self.early.drain(..early));
        for _ in early..most {
            match self.read(time).map_err(|error| self.error(error))? {
                Heard::Packet(frame) => frames.push(frame),
                Heard::Nothing => return Ok(true),
                // A verdict came too late, as when the packet's interface had gone down.
                Heard::Answer(_) | Heard::Other => {}
            }
        }
        Ok(false)
    }

    fn settle(&mut self, frame: Frame<'a>) {
        // An onward reply takes the dropped packet's place, and so its way through the host.
        let substitute = frame.replies.iter().position(|reply| reply.is_onward).filter(|_| frame.is_dropped);
        if let Some(index) = substitute {
            self.write_verdict(frame.ticket, true, frame.mark, Some(&frame.replies[index].frame));
        } else {
            // Only a whole packet can be replaced.
            let is_unsent =
                frame.is_changed && frame.bytes.len() < frame.wire_len as usize && !frame.is_dropped;
            let accepts = !frame.is_dropped && !is_unsent;
            let payload = (accepts && frame.is_changed).then_some(&frame.bytes[..]);
            self.write_verdict(frame.ticket, accepts, frame.mark, payload);
            self.tally.forwarded += u64::from(accepts);
            self.tally.unsent += u64::from(is_unsent);
        }
        for (index, reply) in frame.replies.into_iter().enumerate() {
            if Some(index) != substitute {
                self.tally.unsent += u64::from(self.replies.send(&reply.frame).is_err());
            }
            self.replies.remember(reply.frame);
        }
        self.spares.put(frame.bytes);
    }

    fn flush(&mut self) -> Result<bool, CaptureError> {
        let sent = if self.outgoing.is_empty() { Ok(()) } else { self.send() };
        self.failure.take().or(sent.err()).map_or(Ok(false), |error| Err(self.error(error)))
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        [Some(self.socket.as_fd()), None]
    }

    fn fail_open(&mut self) -> Result<(), CaptureError> {
        let flag = 1u32.to_be_bytes();
        self.configure(&[(MASK, &flag), (FLAGS, &flag)]).map_err(|error| self.error(error))
    }

    fn tally(&mut self) -> Result<Tally, CaptureError> {
        self.replies.forget_old();
        // Only root may read the file. Its columns are the queue, its socket, its length, the mode and
        // range of copying, and the packets dropped for a full queue and for a full socket.
        let table =
            std::fs::read_to_string("/proc/thread-self/net/netfilter/nfnetlink_queue").unwrap_or_default();
        for line in table.lines() {
            let columns: Vec<u32> = line.split_whitespace().map_while(|column| column.parse().ok()).collect();
            if let [number, _, _, _, _, queue, socket, ..] = columns[..]
                && number == self.number.into()
            {
                let before = std::mem::replace(&mut self.counted, queue.wrapping_add(socket));
                self.tally.kernel_drops += u64::from(self.counted.wrapping_sub(before));
            }
        }
        Ok(self.tally)
    }
}
