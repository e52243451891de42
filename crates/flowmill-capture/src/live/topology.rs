//! How the host uses its interfaces: which stand on which, and which have addresses.
//!
//! It asks the routing socket, since `/sys` may show another network namespace than the caller's.

use std::io;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::netlink::{self, HEADER, number};

/// The lengths of `ifinfomsg` and `ifaddrmsg`. Both have the interface's index at offset 4.
const LINK_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;
const IFLA_IFNAME: u16 = 3;
const IFLA_LINK: u16 = 5;
const IFLA_MASTER: u16 = 10;
const IFLA_LINKINFO: u16 = 18;
const IFLA_LINK_NETNSID: u16 = 37;
const IFLA_INFO_KIND: u16 = 1;

#[derive(Default)]
struct Link {
    index: u32,
    name: String,
    /// Such as `veth` or `bond`. A network card has none.
    kind: String,
    /// The bridge or bond that it is a part of.
    master: Option<u32>,
    /// The interface that it stands on, as a VLAN does.
    parent: Option<u32>,
}

impl Link {
    fn read(message: &[u8]) -> Option<Self> {
        let text = |value: &[u8]| String::from_utf8_lossy(value).trim_end_matches('\0').to_owned();
        let mut link = Self { index: number(message, 4)?, ..Self::default() };
        let mut is_parent_elsewhere = false;
        for (kind, value) in netlink::attributes(message.get(LINK_HEADER..)?) {
            match kind {
                IFLA_IFNAME => link.name = text(value),
                IFLA_LINK => link.parent = number(value, 0),
                IFLA_MASTER => link.master = number(value, 0),
                IFLA_LINK_NETNSID => is_parent_elsewhere = true,
                IFLA_LINKINFO => {
                    let kind = netlink::attributes(value).find(|&(kind, _)| kind == IFLA_INFO_KIND);
                    link.kind = kind.map(|(_, value)| text(value)).unwrap_or_default();
                }
                _ => {}
            }
        }
        // The link of a veth is its peer.
        if is_parent_elsewhere || link.kind == "veth" {
            link.parent = None;
        }
        Some(link)
    }
}

pub(super) struct Topology {
    links: Vec<Link>,
    /// The interfaces with an address, other than the link-local one that IPv6 gives itself.
    addressed: Vec<u32>,
}

impl Topology {
    pub(super) fn read() -> io::Result<Self> {
        let links = dump(libc::RTM_GETLINK, LINK_HEADER)?;
        let addresses = dump(libc::RTM_GETADDR, ADDRESS_HEADER)?;
        let owner = |message: &Vec<u8>| match message[..] {
            [family, _, _, libc::RT_SCOPE_LINK, ..] if i32::from(family) == libc::AF_INET6 => None,
            _ => number(message, 4),
        };
        Ok(Self {
            links: links.iter().filter_map(|message| Link::read(message)).collect(),
            addressed: addresses.iter().filter_map(owner).collect(),
        })
    }

    pub(super) fn is_bond(&self, index: u32) -> bool {
        self.links.iter().any(|link| link.index == index && matches!(&*link.kind, "bond" | "team"))
    }

    /// The name of an interface with an address that is this one, or gets its packets through this one.
    pub(super) fn addressed_through(&self, index: u32) -> Option<&str> {
        let mut reached: Vec<&Link> = self.links.iter().filter(|link| link.index == index).collect();
        let mut next: usize = 0;
        while let Some(&lower) = reached.get(next) {
            if self.addressed.contains(&lower.index) {
                return Some(&lower.name);
            }
            for link in &self.links {
                let is_above = link.parent == Some(lower.index) || lower.master == Some(link.index);
                if is_above && reached.iter().all(|seen| seen.index != link.index) {
                    reached.push(link);
                }
            }
            next += 1;
        }
        None
    }
}

/// Asks for all objects of a kind, whose messages start with a header of `header_len` bytes.
fn dump(request: u16, header_len: usize) -> io::Result<Vec<Vec<u8>>> {
    let socket = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let mut question: Vec<u8> = vec![0; HEADER + header_len];
    question[..4].copy_from_slice(&((HEADER + header_len) as u32).to_ne_bytes());
    question[4..6].copy_from_slice(&request.to_ne_bytes());
    question[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    net::send(&socket, &question, SendFlags::empty())?;
    let mut buffer: Vec<u8> = vec![0; 64 << 10];
    let mut messages: Vec<Vec<u8>> = Vec::new();
    loop {
        let (len, _) = rustix::io::retry_on_intr(|| net::recv(&socket, &mut buffer[..], RecvFlags::empty()))?;
        let mut rest = &buffer[..len];
        while let Some(body) = number(rest, 0).and_then(|len| rest.get(HEADER..len as usize)) {
            match i32::from(u16::from_ne_bytes([rest[4], rest[5]])) {
                libc::NLMSG_DONE => return Ok(messages),
                libc::NLMSG_ERROR => {
                    return Err(io::Error::from_raw_os_error(
                        number(body, 0).unwrap_or(0).wrapping_neg() as i32
                    ));
                }
                _ => messages.push(body.to_vec()),
            }
            rest = rest.get((HEADER + body.len()).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}
