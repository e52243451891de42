//! AF_XDP: frames straight from an interface's driver, and for a bridge back into another's.

#[allow(unsafe_code)]
mod program;
#[allow(unsafe_code)]
mod queue;
#[allow(unsafe_code)]
mod ring;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use flowmill_packet::LinkType;
use rustix::io::Errno;

use super::interface::Interface;
use super::{Nature, Port, Wire};
use crate::{CaptureError, CaptureFault, Origin, Source};
use program::Program;
use queue::Queue;

const CAPABILITIES: &str = "CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF and CAP_IPC_LOCK";
/// What a chunk holds besides an IP packet: the kernel's headroom, a stamp, and Ethernet with two VLAN tags.
const OVERHEAD: usize = 256 + program::STAMP + 22;
const MOST_QUEUES: u32 = 256;
/// The kernel frees a queue some time after its last user has gone.
const BUSY_WAIT: Duration = Duration::from_secs(2);

/// An interface's incoming frames through AF_XDP, or a bridge between two interfaces.
///
/// **The frames never reach the host's own stack or libpcap**, so use interfaces that the host does not
/// need. Each queue has a socket and by default a pipeline. It needs Linux 5.10, and `CAP_NET_ADMIN`,
/// `CAP_NET_RAW`, `CAP_BPF` and `CAP_IPC_LOCK`.
pub struct Xdp {
    /// What keeps the programs attached and the interfaces promiscuous.
    holds: Vec<OwnedFd>,
    interfaces: Vec<Arc<Interface>>,
    queues: Vec<Queue>,
    is_symmetric: bool,
    warnings: Vec<String>,
}

impl Xdp {
    /// Takes all frames that arrive on an interface, such as the far end of a tap or a mirror port.
    pub fn open(interface: &str) -> Result<Self, CaptureError> {
        Self::on(&[interface])
    }

    /// Forwards each frame that arrives on either interface through the other, once it has its verdict.
    /// They must have the same number of queues.
    pub fn bridge(first: &str, second: &str) -> Result<Self, CaptureError> {
        Self::on(&[first, second])
    }

    /// Says that both directions of a flow arrive on the same queue, so that no frame need be handed to
    /// another pipeline. Most cards do that only when set up for it. It takes a pipeline for each queue.
    #[must_use]
    pub fn symmetric(self, is_symmetric: bool) -> Self {
        Self { is_symmetric, ..self }
    }

    /// The number of queues.
    pub fn queues(&self) -> usize {
        self.queues.len()
    }

    /// Whether the driver puts frames straight in the process's memory. Otherwise the kernel copies them.
    pub fn is_zero_copy(&self) -> bool {
        self.queues.iter().all(Queue::is_zero_copy)
    }

    /// What the user should change about the interfaces.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn on(names: &[&str]) -> Result<Self, CaptureError> {
        let find = |&name: &&str| {
            Interface::find(name).map(Arc::new).map_err(|fault| CaptureError::new(name, fault))
        };
        let interfaces = names.iter().map(find).collect::<Result<_, _>>()?;
        let (holds, queues, warnings) = Default::default();
        let mut xdp = Self { holds, interfaces, queues, is_symmetric: false, warnings };
        xdp.start().map_err(|(index, fault)| CaptureError::new(names[index], fault))?;
        Ok(xdp)
    }

    /// A failure comes with its interface's index.
    fn start(&mut self) -> Result<(), (usize, CaptureFault)> {
        let (count, mut chunk, mut programs) = (self.interfaces[0].queues(), 0, Vec::new());
        for index in 0..self.interfaces.len() {
            chunk = chunk.max(self.check(index, count).map_err(|fault| (index, fault))?);
        }
        // A driver may offer zero-copy only once it has a program.
        let mut is_native = true;
        for (index, interface) in self.interfaces.iter().enumerate() {
            let failed = |error: io::Error| (index, explain(error));
            let program = Program::load(count, self.interfaces.len() == 1).map_err(failed)?;
            let attached = program.attach(interface.index, false).or_else(|error| {
                if matches!(Errno::from_io_error(&error), Some(Errno::BUSY | Errno::EXIST | Errno::PERM)) {
                    return Err(error);
                }
                is_native = false;
                self.warnings.push(format!(
                    "{}: the driver refuses XDP ({error}), so it runs in the slower generic mode",
                    interface.name
                ));
                program.attach(interface.index, true)
            });
            self.holds.extend([attached.map_err(failed)?, interface.make_promiscuous().map_err(failed)?]);
            programs.push(program);
        }
        for number in 0..count {
            let queue = self
                .open_queue(number, chunk, is_native)
                .map_err(|(index, error)| (index, explain(error)))?;
            for (index, (program, socket)) in programs.iter().zip(&queue.sockets).enumerate() {
                program.add(number, socket.descriptor.as_fd()).map_err(|error| (index, explain(error)))?;
            }
            self.queues.push(queue);
        }
        Ok(())
    }

    /// Returns the size of chunk that the interface's frames need.
    fn check(&mut self, index: usize, queues: u32) -> Result<u32, CaptureFault> {
        let (interface, first) = (&self.interfaces[index], &self.interfaces[0]);
        let (name, mtu, own) = (&interface.name, interface.mtu()?, interface.queues());
        if interface.has_address() {
            self.warnings.push(format!(
                "{name}: has an IP address, but the host gets none of its packets while AF_XDP takes them"
            ));
        }
        if self.interfaces.len() > 1 && interface.strips_vlan_tags() {
            self.warnings.push(format!(
                "{name}: strips VLAN tags, so the bridge loses them; run `ethtool -K {name} rxvlan off`"
            ));
        }
        if mtu != first.mtu()? {
            self.warnings.push(format!(
                "{name}: its MTU is not that of {}, so the longest frames cannot cross",
                first.name
            ));
        }
        Err(CaptureFault::Unusable(match () {
            _ if index > 0 && interface.index == first.index => {
                "a bridge needs two different interfaces".into()
            }
            _ if !interface.has_ethernet_frames()? => {
                "is not Ethernet, which AF_XDP needs; use libpcap or NFQUEUE".into()
            }
            _ if own > MOST_QUEUES => {
                format!("has more than {MOST_QUEUES} queues; use fewer with `ethtool -L`")
            }
            _ if own != queues => {
                format!("has {own} queues and {} has {queues}; make them equal with `ethtool -L`", first.name)
            }
            _ if mtu + OVERHEAD > 4096 => format!(
                "its MTU of {mtu} is above the {} that AF_XDP can take; lower it with `ip link set {name} mtu 1500`, or use libpcap or NFQUEUE",
                4096 - OVERHEAD
            ),
            _ => return Ok(if mtu + OVERHEAD > 2048 { 4096 } else { 2048 }),
        }))
    }

    fn open_queue(
        &self,
        number: u32,
        chunk: u32,
        mut may_zero_copy: bool,
    ) -> Result<Queue, (usize, io::Error)> {
        let started = Instant::now();
        loop {
            match Queue::open(&self.interfaces, number, chunk, may_zero_copy) {
                Err((_, error))
                    if error.kind() == io::ErrorKind::ResourceBusy && started.elapsed() < BUSY_WAIT =>
                {
                    std::thread::sleep(BUSY_WAIT / 100);
                }
                // The second socket of a bridge must be in the first one's mode.
                Err((1, error)) if may_zero_copy && error.kind() != io::ErrorKind::ResourceBusy => {
                    may_zero_copy = false
                }
                opened => return opened,
            }
        }
    }
}

fn explain(error: io::Error) -> CaptureFault {
    CaptureFault::Unusable(match Errno::from_io_error(&error) {
        Some(Errno::BUSY | Errno::EXIST) => {
            "another XDP program has it; stop that, which `ip link` shows".into()
        }
        Some(Errno::NOBUFS) => {
            "too little memory may be locked; raise `ulimit -l`, or run with CAP_IPC_LOCK".into()
        }
        Some(Errno::AFNOSUPPORT | Errno::NOSYS) => "the kernel has no AF_XDP; use libpcap or NFQUEUE".into(),
        Some(Errno::INVAL | Errno::OPNOTSUPP) => {
            format!("AF_XDP, which needs Linux 5.10, was refused: {error}")
        }
        Some(Errno::PERM) => return CaptureFault::NotPermitted(CAPABILITIES),
        _ => return error.into(),
    })
}

impl fmt::Debug for Xdp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.interfaces
            .iter()
            .fold(&mut f.debug_tuple("Xdp"), |tuple, interface| tuple.field(&interface.name))
            .finish()
    }
}

impl Source for Xdp {
    fn into_origin(self) -> Origin {
        Origin::Wire(Box::new(self))
    }
}

impl Wire for Xdp {
    fn nature(&self) -> Nature {
        Nature {
            link: LinkType::ETHERNET,
            is_inline: self.interfaces.len() > 1,
            is_symmetric: self.is_symmetric,
        }
    }

    fn ports(&mut self) -> Vec<Box<dyn Port<'_> + '_>> {
        self.queues.iter_mut().map(|queue| Box::new(queue) as Box<dyn Port<'_>>).collect()
    }
}
