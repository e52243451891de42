//! What the kernel says about a network interface.

use std::ffi::{c_char, c_int};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, netdevice, socket_with};

use crate::CaptureFault;

const ETHTOOL_GRINGPARAM: u32 = 0x10;
const ETHTOOL_GFLAGS: u32 = 0x25;
const ETHTOOL_GCHANNELS: u32 = 0x3C;
const ETH_FLAG_RXVLAN: u32 = 1 << 8;

pub(super) struct Interface {
    pub name: String,
    pub index: u32,
    /// Any socket will do for asking.
    socket: OwnedFd,
}

impl Interface {
    /// Finds an interface that is up.
    pub(super) fn find(name: &str) -> Result<Self, CaptureFault> {
        let socket = socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
            .map_err(io::Error::from)?;
        let index = netdevice::name_to_index(&socket, name).map_err(|_| CaptureFault::NoInterface)?;
        let interface = Self { name: name.into(), index, socket };
        // SAFETY: this request fills in that member.
        let flags = unsafe { interface.ask(libc::SIOCGIFFLAGS, None)?.ifru_flags };
        if c_int::from(flags) & libc::IFF_UP == 0 {
            return Err(CaptureFault::Unusable(format!("is down; run `ip link set {name} up`")));
        }
        Ok(interface)
    }

    pub(super) fn check_present(&self) -> Result<(), CaptureFault> {
        let gone = |_| CaptureFault::Unusable("the interface has been removed".into());
        netdevice::index_to_name_inlined(&self.socket, self.index).map(drop).map_err(gone)
    }

    /// `command` is for `SIOCETHTOOL`, and is as long as the longest that is used.
    fn ask(
        &self,
        request: libc::c_ulong,
        command: Option<&mut [u32; 9]>,
    ) -> io::Result<libc::__c_anonymous_ifr_ifru> {
        // SAFETY: all zeros are a valid `ifreq`.
        let mut question: libc::ifreq = unsafe { std::mem::zeroed() };
        let name = self.name.bytes().take(libc::IFNAMSIZ - 1);
        question.ifr_name.iter_mut().zip(name).for_each(|(place, byte)| *place = byte as c_char);
        if let Some(command) = command {
            question.ifr_ifru.ifru_data = command.as_mut_ptr().cast();
        }
        // SAFETY: each request that is used writes within `question`, or within the command that it points to.
        match unsafe { libc::ioctl(self.socket.as_raw_fd(), request as _, &raw mut question) } {
            0 => Ok(question.ifr_ifru),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn ethtool(&self, number: u32) -> Option<[u32; 9]> {
        let mut command = [number, 0, 0, 0, 0, 0, 0, 0, 0];
        self.ask(libc::SIOCETHTOOL, Some(&mut command)).ok().map(|_| command)
    }

    pub(super) fn mtu(&self) -> io::Result<usize> {
        // SAFETY: this request fills in that member.
        Ok(unsafe { self.ask(libc::SIOCGIFMTU, None)?.ifru_mtu } as usize)
    }

    pub(super) fn has_ethernet_frames(&self) -> io::Result<bool> {
        // SAFETY: this request fills in that member.
        let kind = unsafe { self.ask(libc::SIOCGIFHWADDR, None)?.ifru_hwaddr.sa_family };
        Ok(matches!(kind, libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK))
    }

    /// How many frames the card's own rings hold for each queue, for receiving and for sending.
    pub(super) fn ring_sizes(&self) -> [u32; 2] {
        self.ethtool(ETHTOOL_GRINGPARAM).map_or([0; 2], |[.., receiving, _, _, sending]| [receiving, sending])
    }

    /// The queues that receive. A driver that does not say has one.
    pub(super) fn queues(&self) -> u32 {
        self.ethtool(ETHTOOL_GCHANNELS)
            .map_or(1, |[.., receiving, _, _, combined]| (receiving + combined).max(1))
    }

    pub(super) fn strips_vlan_tags(&self) -> bool {
        self.ethtool(ETHTOOL_GFLAGS).is_some_and(|[_, flags, ..]| flags & ETH_FLAG_RXVLAN != 0)
    }

    /// Has the interface take frames for any address, until the socket that is returned closes.
    pub(super) fn make_promiscuous(&self) -> io::Result<OwnedFd> {
        let socket = socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        let (mr_ifindex, mr_type) = (self.index as c_int, libc::PACKET_MR_PROMISC as u16);
        let request = libc::packet_mreq { mr_ifindex, mr_type, mr_alen: 0, mr_address: [0; 8] };
        // SAFETY: the value is of the type that the option takes.
        unsafe { set_option(&socket, libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &request)? };
        Ok(socket)
    }
}

/// Sets an option of a socket.
///
/// # Safety
/// `value` must be of the type that the option takes, and whatever it points to must be alive.
pub(super) unsafe fn set_option<T>(socket: &OwnedFd, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let len = size_of::<T>() as libc::socklen_t;
    // SAFETY: the caller's promise. The kernel only reads the value.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, std::ptr::from_ref(value).cast(), len) }
    {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
