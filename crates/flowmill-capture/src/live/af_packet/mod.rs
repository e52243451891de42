//! AF_PACKET: copies of the packets that an interface sends and receives.

#[allow(unsafe_code)]
mod ring;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::{fmt, io};

use flowmill_packet::{LinkType, Timestamp};
use rustix::net::{SocketType, sockopt};

use super::interface::Interface;
use super::{Nature, PacketIo, Port, Spares, Tally};
use crate::{CaptureError, CaptureFault, Frame};
use ring::{Captured, Ring};

/// The memory of all rings together, and the least for one.
const ALL_RINGS_BYTES: usize = 64 << 20;
const LEAST_RING_BYTES: usize = 16 << 20;
const USUAL_RINGS: usize = 4;
/// The most sockets in a fan-out group.
const MOST_RINGS: usize = 256;
const LINUX_COOKED2: LinkType = LinkType::new(276);

/// A copy of an interface's traffic in both directions. The host still gets its packets.
///
/// The kernel shares the packets among rings, each of which by default has a pipeline. It needs `CAP_NET_RAW`.
pub struct AfPacket {
    name: String,
    readers: Vec<Reader>,
    link: LinkType,
    /// What keeps the interface promiscuous.
    _hold: Option<OwnedFd>,
}

impl AfPacket {
    /// Starts capturing on an interface in promiscuous mode, or on all with `any`. There is a ring for each
    /// usable core, up to four.
    pub fn open(interface: &str) -> Result<Self, CaptureError> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self::with_rings(interface, cores.min(USUAL_RINGS))
    }

    /// The same with so many rings, from 1 to 256.
    pub fn with_rings(interface: &str, rings: usize) -> Result<Self, CaptureError> {
        Self::start(interface, rings).map_err(|fault| CaptureError::new(interface, fault))
    }

    /// The number of rings.
    pub fn rings(&self) -> usize {
        self.readers.len()
    }

    fn start(name: &str, count: usize) -> Result<Self, CaptureFault> {
        if !(1..=MOST_RINGS).contains(&count) {
            return Err(CaptureFault::Unusable(format!(
                "the number of rings must be from 1 to {MOST_RINGS}"
            )));
        }
        let interface = (name != "any").then(|| Interface::find(name)).transpose()?.map(Arc::new);
        let is_ethernet =
            interface.as_ref().map_or(Ok(false), |interface| interface.has_ethernet_frames())?;
        // For other links the kernel takes their headers off, and tells what they said.
        let (link, kind) = if is_ethernet {
            (LinkType::ETHERNET, SocketType::RAW)
        } else {
            (LINUX_COOKED2, SocketType::DGRAM)
        };
        let index = interface.as_ref().map_or(0, |interface| interface.index);
        let mut readers: Vec<Reader> = Vec::new();
        let mut group: Option<u16> = None;
        for _ in 0..count {
            let ring =
                Ring::open(index, kind, (ALL_RINGS_BYTES / count).max(LEAST_RING_BYTES)).map_err(explain)?;
            if count > 1 {
                group = Some(ring.join(group)?);
            }
            let (spares, tally) = Default::default();
            readers.push(Reader {
                name: name.into(),
                interface: interface.clone(),
                ring,
                link,
                spares,
                tally,
            });
        }
        let hold = interface.map(|interface| interface.make_promiscuous()).transpose()?;
        readers.iter().try_for_each(|reader| reader.ring.start())?;
        Ok(Self { name: name.into(), readers, link, _hold: hold })
    }
}

fn explain(error: io::Error) -> CaptureFault {
    match error.kind() {
        io::ErrorKind::PermissionDenied => CaptureFault::NotPermitted("CAP_NET_RAW"),
        _ => error.into(),
    }
}

impl fmt::Debug for AfPacket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AfPacket({})", self.name)
    }
}

impl PacketIo for AfPacket {
    /// The rings share the hosts, and the pipelines the flows.
    fn nature(&self) -> Nature {
        Nature::watching(self.link)
    }

    fn ports(&mut self) -> Vec<Box<dyn Port<'_> + '_>> {
        self.readers.iter_mut().map(|reader| Box::new(reader) as Box<dyn Port<'_>>).collect()
    }
}

/// One ring. Its packets are copied, so that a frame which is away for long holds no block up.
struct Reader {
    name: String,
    /// There is none for `any`.
    interface: Option<Arc<Interface>>,
    ring: Ring,
    link: LinkType,
    spares: Spares,
    tally: Tally,
}

/// The frame as it was on the wire, with the VLAN tag that the kernel or the card has taken out.
fn restore(captured: &Captured<'_>, link: LinkType, spares: &mut Spares) -> Frame<'static> {
    let Captured { header, address, bytes } = *captured;
    let has_tag = header.tp_status & libc::TP_STATUS_VLAN_VALID != 0;
    let has_tag_type = header.tp_status & libc::TP_STATUS_VLAN_TPID_VALID != 0;
    let tag_type = if has_tag_type { header.hv1.tp_vlan_tpid } else { 0x8100 }.to_be_bytes();
    let tag = (header.hv1.tp_vlan_tci as u16).to_be_bytes();
    let buffer = if link == LinkType::ETHERNET {
        match bytes.split_at_checked(12).filter(|_| has_tag) {
            Some((addresses, rest)) => spares.copy(&[addresses, &tag_type, &tag, rest]),
            None => spares.copy(&[bytes]),
        }
    } else {
        let protocol = address.sll_protocol.to_ne_bytes();
        let mut cooked: [u8; 20] = [0; 20];
        cooked[..2].copy_from_slice(if has_tag { &tag_type } else { &protocol });
        cooked[4..8].copy_from_slice(&address.sll_ifindex.to_be_bytes());
        cooked[8..10].copy_from_slice(&address.sll_hatype.to_be_bytes());
        cooked[10..12].copy_from_slice(&[address.sll_pkttype, address.sll_halen]);
        cooked[12..].copy_from_slice(&address.sll_addr);
        if has_tag { spares.copy(&[&cooked, &tag, &protocol, bytes]) } else { spares.copy(&[&cooked, bytes]) }
    };
    let time = Timestamp::from_nanos(u64::from(header.tp_sec) * 1_000_000_000 + u64::from(header.tp_nsec));
    let frame = Frame::new(buffer, time);
    Frame { wire_len: frame.wire_len + header.tp_len.saturating_sub(header.tp_snaplen), ..frame }
}

impl<'a> Port<'a> for &'a mut Reader {
    fn receive(&mut self, frames: &mut Vec<Frame<'a>>, most: usize) -> Result<bool, CaptureError> {
        let Reader { ring, link, spares, .. } = self;
        let mut take = |captured: Captured<'_>| {
            // On loopback, each packet comes by twice.
            let is_echo = captured.address.sll_hatype == libc::ARPHRD_LOOPBACK
                && captured.address.sll_pkttype == libc::PACKET_OUTGOING;
            if !is_echo {
                frames.push(restore(&captured, *link, spares));
            }
        };
        Ok((0..most).any(|_| !ring.read(&mut take)))
    }

    fn settle(&mut self, frame: Frame<'a>) {
        self.spares.put(frame.bytes);
    }

    fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 2] {
        [Some(self.ring.socket.as_fd()), None]
    }

    fn tally(&mut self) -> Result<Tally, CaptureError> {
        // An interface that goes down leaves an error, which would wake the thread until it is read.
        let _ = sockopt::socket_error(&self.ring.socket);
        let present = self.interface.as_ref().map_or(Ok(()), |interface| interface.check_present());
        let drops = present.and_then(|()| Ok(self.ring.take_drops()?));
        self.tally.kernel_drops += u64::from(drops.map_err(|fault| CaptureError::new(&self.name, fault))?);
        Ok(self.tally)
    }
}
