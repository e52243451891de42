//! Packets of our own, in the name of one end of a packet that was seen.

use std::net::{IpAddr, SocketAddr};

use crate::build::{self, TcpFields, set_ip_length};
use crate::checksum::{fill_in, pseudo_header};
use crate::decode::{Layer, layers};
use crate::edit::within_tunnels;
use crate::tcp_flags::RST;
use crate::{End, Headers, LinkType, TcpHeader, Transport};

/// What a segment offers. Its receiver may scale it, and then sends no more than it would have anyway.
const WINDOW: u16 = 1024;
const PPPOE_SESSION: u16 = 0x8864;

/// Makes frames for either end of a packet, within the same VLANs and tunnels.
#[derive(Clone, Copy, Debug)]
pub struct Replier<'a> {
    link: LinkType,
    frame: &'a [u8],
    headers: &'a Headers,
}

impl<'a> Replier<'a> {
    /// `headers` must be those that `frame` decodes to.
    pub fn new(link: LinkType, frame: &'a [u8], headers: &'a Headers) -> Self {
        Self { link, frame, headers }
    }

    /// Whether the packet may be answered with an error. It must go from one host to one host, and be no
    /// error itself (RFC 1122, 3.2.2; RFC 4443, 2.4).
    pub fn is_answerable(&self) -> bool {
        let is_host = |address: IpAddr| match address {
            IpAddr::V4(address) => (1..224).contains(&address.octets()[0]),
            IpAddr::V6(address) => !address.is_multicast() && !address.is_unspecified(),
        };
        let is_error = match self.headers.key.transport() {
            Transport::ICMP => matches!(self.transport()[0], 3..=5 | 11 | 12),
            Transport::ICMPV6 => matches!(self.transport()[0], 0..128 | 137),
            _ => false,
        };
        let is_for_group = self.link == LinkType::ETHERNET && self.frame[0] & 1 != 0;
        self.hosts(End::Source).into_iter().all(is_host) && !is_error && !is_for_group
    }

    /// A TCP segment for the packet's end `to`. Unless it is a reset, it has timestamps if the packet has, since its
    /// receiver may insist on them (RFC 7323, 3.2).
    pub fn segment(&self, to: End, (seq, ack): (u32, u32), flags: u8, payload: &[u8]) -> Option<Vec<u8>> {
        let mut fields = TcpFields { seq, ack, flags, ..TcpFields::default() };
        if flags & RST == 0 {
            let timestamps = TcpHeader::new(self.frame, self.headers).timestamps();
            fields.window = WINDOW;
            fields.timestamps =
                timestamps.map(|(own, echoed)| if to == End::Source { (echoed, own) } else { (own, echoed) });
        }
        self.wrap(to, &build::tcp(self.ends(to), fields, payload))
    }

    /// A UDP datagram for the packet's end `to`.
    pub fn datagram(&self, to: End, payload: &[u8]) -> Option<Vec<u8>> {
        self.wrap(to, &build::udp(self.ends(to), payload))
    }

    /// An ICMP error for the packet's end `to`: "port unreachable" for UDP, and else "administratively
    /// prohibited". It quotes eight bytes of the transport header and no payload.
    pub fn unreachable(&self, to: End) -> Option<Vec<u8>> {
        let transport = self.headers.key.transport();
        let mut quoted = self.transport()[..self.transport().len().min(8)].to_vec();
        if transport == Transport::UDP {
            // The checksum would tell something about a payload that may have been decrypted.
            quoted[6..].fill(0);
        }
        let quoted = if to == End::Source {
            [&self.frame[self.headers.network as usize..self.headers.transport as usize], &quoted].concat()
        } else {
            // The receiver gets what a packet of its own would have drawn.
            if transport.has_ports() {
                quoted[..4].rotate_left(2);
            }
            build::ip(self.hosts(End::Source), transport, &quoted)
        };
        let (icmp, kind, code) = match (self.headers.key.is_ipv6(), transport == Transport::UDP) {
            (false, true) => (Transport::ICMP, 3, 3),
            (false, false) => (Transport::ICMP, 3, 13),
            (true, true) => (Transport::ICMPV6, 1, 4),
            (true, false) => (Transport::ICMPV6, 1, 1),
        };
        /// What fits IPv6's least MTU behind the error's own headers.
        const MOST_QUOTED: usize = 1232;
        let message = [&[kind, code, 0, 0, 0, 0, 0, 0], &quoted[..quoted.len().min(MOST_QUOTED)]].concat();
        self.wrap(to, &build::with_checksum(self.hosts(to), icmp, &message, 2))
    }

    fn transport(&self) -> &'a [u8] {
        &self.frame[self.headers.transport as usize..self.headers.end as usize]
    }

    /// The source and destination of a packet for the end `to`.
    fn ends(&self, to: End) -> [SocketAddr; 2] {
        let sender = if to == End::Source { self.headers.sender.other() } else { self.headers.sender };
        [sender, sender.other()].map(|side| self.headers.key.endpoint(side))
    }

    fn hosts(&self, to: End) -> [IpAddr; 2] {
        self.ends(to).map(|end| end.ip())
    }

    /// Puts the packet's own outer headers before `inner`. There is no way back through an encapsulation
    /// whose two directions differ, such as MPLS or GTP.
    fn wrap(&self, to: End, inner: &[u8]) -> Option<Vec<u8>> {
        let network = self.headers.network as usize;
        let mut frame = [&self.frame[..network], inner].concat();
        // Every length field must be able to hold the result.
        u16::try_from(frame.len()).ok()?;
        let layers: Vec<(Layer, usize)> = layers(self.link, self.frame, network).collect::<Option<_>>()?;
        if layers.iter().rev().all(|&(layer, at)| adapt(layer, &mut frame[at..], to).is_some()) {
            return Some(frame);
        }
        let room = network..self.headers.end as usize;
        if to == End::Source || inner.len() > room.len() {
            return None;
        }
        // Onwards, any encapsulation will do if the frame keeps its length.
        let mut frame = self.frame.to_vec();
        within_tunnels(self.link, &mut frame, network, |frame| {
            frame[room].fill(0);
            frame[network..][..inner.len()].copy_from_slice(inner);
        });
        Some(frame)
    }
}

/// Fits the header that `bytes` start with to their length, and turns it round for the packet's source.
fn adapt(layer: Layer, bytes: &mut [u8], to: End) -> Option<()> {
    match layer {
        Layer::Ethernet => {
            if to == End::Source {
                bytes[..12].rotate_left(6);
            }
            let kind = u16::from_be_bytes([bytes[12], bytes[13]]);
            adapt(Layer::Ether(kind), &mut bytes[14..], to)?;
        }
        Layer::Ether(PPPOE_SESSION) => {
            let len = bytes.len() as u16 - 6;
            bytes[4..6].copy_from_slice(&len.to_be_bytes());
        }
        Layer::Ether(0x0800 | 0x86DD | 0x8100 | 0x88A8 | 0x9100 | 0x9200 | 0x6558) => {}
        Layer::Ppp | Layer::Loopback | Layer::Vxlan | Layer::Geneve => {}
        Layer::Ip => adapt_tunnel(bytes, to)?,
        // Plain GRE, with or without a key.
        Layer::Gre => match bytes[..4] {
            [0x00 | 0x20, 0, 0x08, 0x00] | [0x00 | 0x20, 0, 0x86, 0xDD] | [0x00 | 0x20, 0, 0x65, 0x58] => {}
            _ => return None,
        },
        _ => return None,
    }
    Some(())
}

/// The same for the IP header of a tunnel, and its UDP header if it has one. The ports stay, since a
/// tunnel's receiver listens on the same one at both ends.
fn adapt_tunnel(packet: &mut [u8], to: End) -> Option<()> {
    let (addresses, protocol) = match packet[0] {
        0x45 => (12..20, packet[9]),
        0x60..=0x6F => (8..40, packet[6]),
        _ => return None,
    };
    if !matches!(protocol, 4 | 17 | 41 | 47) {
        return None;
    }
    if to == End::Source {
        packet[addresses.clone()].rotate_left(addresses.len() / 2);
    }
    set_ip_length(packet);
    if protocol == Transport::UDP.number() {
        let (header, datagram) = packet.split_at_mut(addresses.end);
        let len = datagram.len();
        datagram[4..6].copy_from_slice(&(len as u16).to_be_bytes());
        if datagram[6..8] != [0, 0] {
            fill_in(datagram, 6, pseudo_header(header, Transport::UDP, len));
        }
    }
    Some(())
}
