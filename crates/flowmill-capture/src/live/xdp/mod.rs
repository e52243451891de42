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
use super::topology::Topology;
use super::{Nature, PacketIo, Port};
use crate::{CaptureError, CaptureFault};
use program::Program;
use queue::{CHUNK, Queue};

const CAPABILITIES: &str = "CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF and CAP_IPC_LOCK";
/// What a chunk holds besides an IP packet: the kernel's headroom, a stamp, and Ethernet with two VLAN tags.
const OVERHEAD: usize = 256 + program::STAMP + 22;
const MOST_QUEUES: u32 = 256;
/// The kernel frees a queue some time after its last user has gone.
const BUSY_WAIT: Duration = Duration::from_secs(2);

/// An interface's incoming frames through AF_XDP, or a bridge between two interfaces.
///
/// **The frames never reach the host's own stack or libpcap**, so an interface with an IP address is
/// refused. Each queue has a socket and by default a pipeline. It needs Linux 5.10, and `CAP_NET_ADMIN`,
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
        Self::on(&[interface], false)
    }

    /// Forwards each frame that arrives on either interface through the other, once it has its verdict.
    /// They must have the same number of queues.
    pub fn bridge(first: &str, second: &str) -> Result<Self, CaptureError> {
        Self::on(&[first, second], false)
    }

    /// The same as [`open`](Self::open), even if that takes the host's own addresses off the network.
    pub fn take(interface: &str) -> Result<Self, CaptureError> {
        Self::on(&[interface], true)
    }

    /// The same as [`bridge`](Self::bridge), even if that takes the host's own addresses off the network.
    pub fn take_bridge(first: &str, second: &str) -> Result<Self, CaptureError> {
        Self::on(&[first, second], true)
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

    fn on(names: &[&str], may_take: bool) -> Result<Self, CaptureError> {
        let find = |&name: &&str| {
            Interface::find(name).map(Arc::new).map_err(|fault| CaptureError::new(name, fault))
        };
        let interfaces = names.iter().map(find).collect::<Result<_, _>>()?;
        let (holds, queues, warnings) = Default::default();
        let mut xdp = Self { holds, interfaces, queues, is_symmetric: false, warnings };
        xdp.start(may_take).map_err(|(index, fault)| CaptureError::new(names[index], fault))?;
        Ok(xdp)
    }

    /// A failure comes with its interface's index.
    fn start(&mut self, may_take: bool) -> Result<(), (usize, CaptureFault)> {
        let topology = Topology::read().map_err(|error| (0, error.into()))?;
        for index in 0..self.interfaces.len() {
            self.check(index, &topology, may_take).map_err(|fault| (index, fault))?;
        }
        let mut programs: Vec<Program> = Vec::new();
        // A driver may offer zero-copy only once it has a program.
        let mut is_native = true;
        for (index, interface) in self.interfaces.iter().enumerate() {
            let failed = |error: io::Error| (index, explain(error));
            let program = Program::load(MOST_QUEUES, self.interfaces.len() == 1).map_err(failed)?;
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
        // A driver may add queues when it gets a program.
        let count = self.count_queues()?;
        for number in 0..count {
            let queue = self
                .open_queue(number, count, is_native)
                .map_err(|(index, error)| (index, explain(error)))?;
            for (index, (program, socket)) in programs.iter().zip(&queue.sockets).enumerate() {
                program.add(number, socket.descriptor.as_fd()).map_err(|error| (index, explain(error)))?;
            }
            self.queues.push(queue);
        }
        Ok(())
    }

    fn count_queues(&self) -> Result<u32, (usize, CaptureFault)> {
        let first = &self.interfaces[0];
        let count = first.queues();
        if count > MOST_QUEUES {
            let text = format!("has more than {MOST_QUEUES} queues; use fewer with `ethtool -L`");
            return Err((0, CaptureFault::Unusable(text)));
        }
        match self.interfaces.get(1).map(|second| second.queues()) {
            Some(own) if own != count => {
                let text = format!(
                    "has {own} queues and {} has {count}; make them equal with `ethtool -L`",
                    first.name
                );
                Err((1, CaptureFault::Unusable(text)))
            }
            _ => Ok(count),
        }
    }

    fn check(&mut self, index: usize, topology: &Topology, may_take: bool) -> Result<(), CaptureFault> {
        let (interface, first) = (&self.interfaces[index], &self.interfaces[0]);
        let name = &interface.name;
        let mtu = interface.mtu()?;
        if let Some(addressed) = topology.addressed_through(interface.index).filter(|_| !may_take) {
            let holder =
                if addressed == name { String::new() } else { format!("carries {addressed}, which ") };
            return Err(CaptureFault::InUse(format!(
                "{holder}has an IP address, and the host would get none of its packets while AF_XDP takes them"
            )));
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
                "is not Ethernet, which AF_XDP needs; use AF_PACKET or NFQUEUE".into()
            }
            _ if topology.is_bond(interface.index) => {
                "is a bond, whose members' frames never reach AF_XDP; use AF_PACKET or NFQUEUE".into()
            }
            _ if mtu + OVERHEAD > CHUNK => format!(
                "its MTU of {mtu} is above the {} that AF_XDP can take; lower it with `ip link set {name} mtu 1500`, or use AF_PACKET or NFQUEUE",
                CHUNK - OVERHEAD
            ),
            _ => return Ok(()),
        }))
    }

    fn open_queue(
        &self,
        number: u32,
        count: u32,
        mut may_zero_copy: bool,
    ) -> Result<Queue, (usize, io::Error)> {
        let started = Instant::now();
        loop {
            match Queue::open(&self.interfaces, number, count, may_zero_copy) {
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
        Some(Errno::AFNOSUPPORT | Errno::NOSYS) => {
            "the kernel has no AF_XDP; use AF_PACKET or NFQUEUE".into()
        }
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

impl PacketIo for Xdp {
    fn nature(&self) -> Nature {
        Nature {
            link: LinkType::ETHERNET,
            is_inline: self.interfaces.len() > 1,
            is_symmetric: self.is_symmetric,
            // In a bridge, no reply can come before what it answers has been let through.
            has_stamps: self.interfaces.len() == 1,
            largest_packet: None,
        }
    }

    fn ports(&mut self) -> Vec<Box<dyn Port<'_> + '_>> {
        self.queues.iter_mut().map(|queue| Box::new(queue) as Box<dyn Port<'_>>).collect()
    }
}
