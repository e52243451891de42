//! The walk through a frame's layers.
//!
//! Each layer's function reads one header and names the next. The innermost IP packet decides the
//! flow. Where a tunnel turns out to hold no readable IP, the packet belongs to the tunnel's own flow.

mod capwap;
mod ip;
mod l2tp;
mod link;
mod metadata;
mod transport;
mod tunnel;
mod wifi;

use std::sync::LazyLock;

use crate::{FlowKey, Fragment, LinkType, Side, Skip, Transport};

pub(crate) use link::first_layer;

/// The most headers in one frame. It allows about ten tunnels inside one another.
const MAX_LAYERS: usize = 48;

/// The bits of [`Headers::flags`].
pub mod tcp_flags {
    /// No more data from the sender.
    pub const FIN: u8 = 0x01;
    /// Synchronise sequence numbers.
    pub const SYN: u8 = 0x02;
    /// Reset the connection.
    pub const RST: u8 = 0x04;
    /// Push.
    pub const PSH: u8 = 0x08;
    /// The acknowledgement number is valid.
    pub const ACK: u8 = 0x10;
    /// The urgent pointer is valid.
    pub const URG: u8 = 0x20;
}

/// A digest of the VLAN ids, labels and tunnels around a packet.
///
/// It is no part of the flow key, since one connection is often captured on several paths. Where two
/// connections have the same addresses and ports, it helps to tell them apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PathId(u16);

impl PathId {
    /// The path that goes on through the VLAN or tunnel with this `id`.
    fn through(self, id: u32) -> Self {
        // 65,521 is the largest prime that fits, so ids below it never share a digest.
        Self(((u64::from(self.0) * 4099 + u64::from(id)) % 65_521) as u16)
    }
}

/// What the engine needs from a packet's headers. The offsets lie within the decoded frame.
#[derive(Clone, Copy, Debug)]
pub struct Headers {
    /// The flow.
    pub key: FlowKey,
    /// Where the innermost IP header starts.
    pub network: u16,
    /// Where the frame starts that the innermost tunnel carries. It is zero outside tunnels.
    pub inner_frame: u16,
    /// Where the transport header starts.
    pub transport: u32,
    /// Where the payload starts.
    pub payload: u32,
    /// Where the payload ends, before any link padding.
    pub end: u32,
    /// Payload bytes that were sent and not captured.
    pub missing: u16,
    /// The VLANs and tunnels that the packet came through.
    pub path: PathId,
    /// TCP's sequence number.
    pub seq: u32,
    /// TCP's acknowledgement number.
    pub ack: u32,
    /// TCP's flags.
    pub flags: u8,
    /// The side of the key that sent the packet.
    pub sender: Side,
    /// Whether an IPv6 routing header names a later destination.
    pub source_routed: bool,
    /// Whether one of the tunnels around the packet is [IP in IP](Transport::is_ip_in_ip).
    pub is_in_ip_tunnel: bool,
}

impl Headers {
    /// The captured payload.
    #[inline]
    pub fn payload<'a>(&self, frame: &'a [u8]) -> &'a [u8] {
        &frame[self.payload as usize..self.end as usize]
    }

    /// What is left of a packet's length on the wire without the tunnels around it. If it came in several `fragments`,
    /// those of a tunnel count as one frame.
    #[inline(always)]
    pub fn len_without_tunnels(&self, wire_len: u32, fragments: u32) -> u32 {
        match (self.inner_frame, fragments) {
            (0, _) => wire_len,
            (start, 1) => wire_len.saturating_sub(start.into()),
            (start, _) => self.end.saturating_sub(start.into()),
        }
    }

    /// The time to live, or the hop limit.
    #[inline]
    pub fn ttl(&self, frame: &[u8]) -> u8 {
        frame[self.network as usize + if self.key.is_ipv6() { 7 } else { 8 }]
    }
}

/// The result of decoding a frame.
#[derive(Clone, Copy, Debug)]
pub enum Decoded {
    /// A packet of a flow.
    Packet(Headers),
    /// A fragment, whose flow is known once its datagram is whole.
    Fragment(Fragment),
    /// A frame that belongs to no flow.
    Skipped(Skip),
}

/// The choices that change what decoding gives.
#[derive(Clone, Copy, Debug, Default)]
pub struct Decoder {
    /// Whether VLAN ids are part of the flow key.
    pub vlan_in_key: bool,
    /// Whether VXLAN, Geneve, GRE and ERSPAN ids are part of the flow key.
    pub tunnel_in_key: bool,
    /// Whether ESP's security parameters index is part of the flow key, in the place of the ports.
    pub spi_in_key: bool,
    /// Whether IPv4 header checksums are verified.
    pub verify_checksums: bool,
}

impl Decoder {
    /// Decodes a frame that is shorter than 4 GiB.
    #[inline]
    pub fn decode(&self, link: LinkType, frame: &[u8]) -> Decoded {
        match self.decode_common(link, frame) {
            Some(headers) => Decoded::Packet(headers),
            None => self.decode_layers(link, frame),
        }
    }

    /// Decodes what most frames are, whole TCP segments over plain IPv4 and Ethernet, with few
    /// branches. Anything else gives `None`.
    #[inline(always)]
    pub fn decode_common(&self, link: LinkType, frame: &[u8]) -> Option<Headers> {
        let head: &[u8; 54] = frame.first_chunk()?;
        let end = 14 + u32::from(be16(head, 16));
        let payload = 34 + u32::from(head[46] >> 4) * 4;
        let plain = (link == LinkType::ETHERNET) & !self.verify_checksums & (be16(head, 12) == 0x0800);
        let whole_tcp = (head[14] == 0x45) & (be16(head, 20) & 0x3FFF == 0) & (head[23] == 6);
        if !(plain & whole_tcp & (54 <= payload) & (payload <= end) & (end as usize <= frame.len())) {
            return None;
        }
        let ports = [be16(head, 34), be16(head, 36)];
        let (key, sender) = FlowKey::v4([be32(head, 26), be32(head, 30)], ports, Transport::TCP, 0);
        Some(Headers {
            key,
            network: 14,
            inner_frame: 0,
            transport: 34,
            payload,
            end,
            missing: 0,
            path: PathId::default(),
            seq: be32(head, 38),
            ack: be32(head, 42),
            flags: head[47],
            sender,
            source_routed: false,
            is_in_ip_tunnel: false,
        })
    }

    /// The same for whole UDP datagrams that can hold no tunnel.
    #[inline(always)]
    fn decode_udp(&self, link: LinkType, frame: &[u8]) -> Option<Headers> {
        let head: &[u8; 42] = frame.first_chunk()?;
        let (end, ports) = (14 + u32::from(be16(head, 16)), [be16(head, 34), be16(head, 36)]);
        let plain = (link == LinkType::ETHERNET) & !self.verify_checksums & (be16(head, 12) == 0x0800);
        let whole_udp = (head[14] == 0x45) & (be16(head, 20) & 0x3FFF == 0) & (head[23] == 17);
        if !(plain & whole_udp & (34 + u32::from(be16(head, 38)) == end))
            || tunnel::udp_tunnel(ports, frame.get(42..end as usize)?).is_some()
        {
            return None;
        }
        let (key, sender) = FlowKey::v4([be32(head, 26), be32(head, 30)], ports, Transport::UDP, 0);
        Some(Headers {
            key,
            network: 14,
            inner_frame: 0,
            transport: 34,
            payload: 42,
            end,
            missing: 0,
            path: PathId::default(),
            seq: 0,
            ack: 0,
            flags: 0,
            sender,
            source_routed: false,
            is_in_ip_tunnel: false,
        })
    }

    /// Decodes a frame of any kind, a layer at a time.
    #[inline(never)]
    pub fn decode_layers(&self, link: LinkType, frame: &[u8]) -> Decoded {
        if let Some(headers) = self.decode_udp(link, frame) {
            return Decoded::Packet(headers);
        }
        match first_layer(link) {
            Some(layer) => Walk::new(self, frame).run(layer),
            None => Decoded::Skipped(Skip::UnknownLink),
        }
    }

    /// Decodes a datagram that was put together behind the headers of its `first` fragment.
    pub fn decode_datagram(&self, frame: &[u8], first: &Fragment) -> Decoded {
        let &Fragment { network, inner_frame, zone, path, is_in_ip_tunnel, .. } = first;
        Walk { at: network, inner_frame, zone, path, is_in_ip_tunnel, ..Walk::new(self, frame) }
            .run(Layer::Ip)
    }
}

/// The tunnels around the IP header at `network`, outermost first, each as a packet of its own flow.
#[inline]
pub fn tunnels(link: LinkType, frame: &[u8], network: usize) -> impl Iterator<Item = Headers> {
    const PLAIN: Decoder =
        Decoder { vlan_in_key: false, tunnel_in_key: false, spi_in_key: false, verify_checksums: false };
    // Mostly there is no room for another IP header before that one.
    let mut next = if network < 20 { None } else { first_layer(link) };
    let mut walk = Walk::new(&PLAIN, frame);
    std::iter::from_fn(move || {
        loop {
            let Ok(Step::Next(layer)) = walk.step(next.take()?) else { return None };
            next = (walk.at < network).then_some(layer);
            if let Some(tunnel) = walk.tunnel.take().filter(|tunnel| (tunnel.network as usize) < network) {
                return Some(tunnel);
            }
        }
    })
}

/// The headers before the IP header at `network`, outermost first, each with its offset. A damaged one is `None`,
/// and ends them.
pub(crate) fn layers(
    link: LinkType,
    frame: &[u8],
    network: usize,
) -> impl Iterator<Item = Option<(Layer, usize)>> {
    static DECODER: LazyLock<Decoder> = LazyLock::new(Decoder::default);
    let mut walk = Walk::new(&DECODER, frame);
    let mut next = first_layer(link);
    std::iter::from_fn(move || {
        let layer = next.take().filter(|_| walk.at < network)?;
        let offset = walk.at;
        if let Ok(Step::Next(inner)) = walk.step(layer) {
            next = Some(inner);
        }
        Some(next.map(|_| (layer, offset)))
    })
}

/// A kind of header.
#[derive(Clone, Copy)]
pub(crate) enum Layer {
    Ethernet,
    /// Whatever this EtherType announces.
    Ether(u16),
    Llc,
    Ppp,
    CiscoHdlc,
    Loopback,
    LinuxCooked,
    LinuxCooked2,
    Nflog,
    Pflog,
    Pktap,
    Ppi,
    Radiotap,
    /// A Prism or an AVS header. Captures mix the two under Prism's link type.
    Prism,
    Wifi,
    /// IPv4 or IPv6, by the version in the header.
    Ip,
    Gre,
    Vxlan,
    Geneve,
    GtpU,
    Teredo,
    Tzsp,
    Capwap,
    L2tpOverUdp,
    /// The session header of L2TP version 3.
    L2tpSession,
}

/// Where the walk goes after a header.
enum Step {
    Next(Layer),
    Done(Decoded),
}

/// The position in a frame, and what the layers so far have shown.
struct Walk<'a> {
    decoder: &'a Decoder,
    /// The frame, cut at the end of the innermost IP packet so far.
    frame: &'a [u8],
    at: usize,
    inner_frame: u16,
    zone: u32,
    path: PathId,
    is_in_ip_tunnel: bool,
    /// The packet as one of the enclosing tunnel's own flow.
    tunnel: Option<Headers>,
}

impl<'a> Walk<'a> {
    fn new(decoder: &'a Decoder, frame: &'a [u8]) -> Self {
        Self {
            decoder,
            frame,
            at: 0,
            inner_frame: 0,
            zone: 0,
            path: PathId::default(),
            is_in_ip_tunnel: false,
            tunnel: None,
        }
    }

    fn run(mut self, mut layer: Layer) -> Decoded {
        for _ in 0..MAX_LAYERS {
            match self.step(layer) {
                Ok(Step::Next(next)) => layer = next,
                Ok(Step::Done(decoded)) => return decoded,
                Err(Skip::BadChecksum) => return Decoded::Skipped(Skip::BadChecksum),
                Err(skip) => return self.tunnel.map_or(Decoded::Skipped(skip), Decoded::Packet),
            }
        }
        Decoded::Skipped(Skip::TooDeep)
    }

    #[inline]
    fn step(&mut self, layer: Layer) -> Result<Step, Skip> {
        let starts_frame = matches!(layer, Layer::Ethernet | Layer::Wifi | Layer::Ppp | Layer::Ip);
        if starts_frame && self.tunnel.is_some_and(|tunnel| tunnel.network >= self.inner_frame) {
            self.inner_frame = self.at.try_into().or(Err(Skip::TooDeep))?;
        }
        let next = match layer {
            Layer::Ip => return self.ip(),
            Layer::Ethernet => self.ethernet(),
            Layer::Ether(kind) => self.ether_type(kind),
            Layer::Llc => self.llc(),
            Layer::Ppp => self.ppp(),
            Layer::CiscoHdlc => self.cisco_hdlc(),
            Layer::Loopback => self.loopback(),
            Layer::LinuxCooked => self.linux_cooked(),
            Layer::LinuxCooked2 => self.linux_cooked2(),
            Layer::Nflog => self.nflog(),
            Layer::Pflog => self.pflog(),
            Layer::Pktap => self.pktap(),
            Layer::Ppi => self.ppi(),
            Layer::Radiotap => self.radiotap(),
            Layer::Prism => self.prism(),
            Layer::Wifi => self.wifi(false),
            Layer::Gre => self.gre(),
            Layer::Vxlan => self.vxlan(),
            Layer::Geneve => self.geneve(),
            Layer::GtpU => self.gtp_u(),
            Layer::Teredo => self.teredo(),
            Layer::Tzsp => self.tzsp(),
            Layer::Capwap => return self.capwap(),
            Layer::L2tpOverUdp => self.l2tp_over_udp(),
            Layer::L2tpSession => self.l2tp_session(),
        };
        next.map(Step::Next)
    }

    #[inline]
    fn rest(&self) -> &'a [u8] {
        self.frame.get(self.at..).unwrap_or_default()
    }

    #[inline]
    fn peek<const N: usize>(&self) -> Result<&'a [u8; N], Skip> {
        self.rest().first_chunk().ok_or(Skip::Truncated)
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> Result<&'a [u8; N], Skip> {
        let header = self.peek()?;
        self.at += N;
        Ok(header)
    }

    #[inline]
    fn skip(&mut self, count: usize) -> Result<(), Skip> {
        if count > self.rest().len() {
            return Err(Skip::Truncated);
        }
        self.at += count;
        Ok(())
    }

    /// Notes a VLAN id, a label or a tunnel's id in the packet's path.
    fn enter_path(&mut self, id: u32) {
        self.path = self.path.through(id);
    }

    /// Makes a VLAN or tunnel id part of the key.
    fn enter_zone(&mut self, id: u32) {
        self.zone = ((u64::from(self.zone) * 4099 + u64::from(id)) % FlowKey::ZONES) as u32;
    }
}

#[inline(always)]
fn be16<const N: usize>(header: &[u8; N], at: usize) -> u16 {
    u16::from_be_bytes([header[at], header[at + 1]])
}

#[inline(always)]
fn be32<const N: usize>(header: &[u8; N], at: usize) -> u32 {
    u32::from_be_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]])
}

#[inline(always)]
fn le16<const N: usize>(header: &[u8; N], at: usize) -> u16 {
    be16(header, at).swap_bytes()
}

#[inline(always)]
fn le32<const N: usize>(header: &[u8; N], at: usize) -> u32 {
    be32(header, at).swap_bytes()
}
