//! Views of a packet's headers. No method reads beyond its header, whatever that holds.

use std::ops::Range;

use crate::decode::{Layer, layers};
use crate::{Headers, LinkType};

const END_OF_OPTIONS: u8 = 0;
const NO_OPERATION: u8 = 1;
pub(crate) const MAXIMUM_SEGMENT_SIZE: u8 = 2;
const WINDOW_SCALE: u8 = 3;
const SELECTIVE_ACKNOWLEDGEMENT: u8 = 5;
pub(crate) const TIMESTAMPS: u8 = 8;
const MD5_SIGNATURE: u8 = 19;
const AUTHENTICATION: u8 = 29;

/// The length of a header of IPv4 or TCP without options.
const FIXED_LEN: usize = 20;

fn be16(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

fn be32(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// The kind of each option in a header of IPv4 or TCP, and where its value lies. A malformed one ends them.
fn option_ranges(header: &[u8]) -> impl Iterator<Item = (u8, Range<usize>)> {
    let mut at = FIXED_LEN;
    std::iter::from_fn(move || {
        loop {
            match *header.get(at..)? {
                [NO_OPERATION, ..] => at += 1,
                [kind, len @ 2..=255, ..] if kind != END_OF_OPTIONS => {
                    let value = at + 2..at + usize::from(len);
                    at = value.end;
                    return (value.end <= header.len()).then_some((kind, value));
                }
                _ => return None,
            }
        }
    })
}

/// The headers of a frame before its innermost IP header.
#[derive(Clone, Copy, Debug)]
pub struct LinkHeaders<'a> {
    link: LinkType,
    frame: &'a [u8],
    network: usize,
}

impl<'a> LinkHeaders<'a> {
    #[doc(hidden)]
    pub fn new(link: LinkType, frame: &'a [u8], headers: &Headers) -> Self {
        Self { link, frame, network: headers.network as usize }
    }

    /// Each header's kind with the bytes from its start on, outermost first.
    fn each(self) -> impl Iterator<Item = (Layer, &'a [u8])> {
        layers(self.link, self.frame, self.network)
            .flatten()
            .map(move |(layer, at)| (layer, &self.frame[at..]))
    }

    fn mac(self, at: usize) -> Option<[u8; 6]> {
        let (_, ethernet) = self.each().filter(|(layer, _)| matches!(layer, Layer::Ethernet)).last()?;
        ethernet.get(at..)?.first_chunk().copied()
    }

    /// The source of the innermost Ethernet header, if there is one.
    pub fn source_mac(self) -> Option<[u8; 6]> {
        self.mac(6)
    }

    /// The destination of the same.
    pub fn destination_mac(self) -> Option<[u8; 6]> {
        self.mac(0)
    }

    /// The id of each VLAN tag, outermost first.
    pub fn vlans(self) -> impl Iterator<Item = u16> {
        self.each().filter_map(|(layer, header)| {
            let (kind, tag) = match layer {
                Layer::Ethernet => (be16(header, 12), &header[14..]),
                Layer::Ether(kind) => (kind, header),
                _ => return None,
            };
            matches!(kind, 0x8100 | 0x88A8 | 0x9100 | 0x9200).then(|| be16(tag, 0) & 0x0FFF)
        })
    }

    /// The id of each tunnel that has one, outermost first: the VNI of VXLAN and Geneve, the key of GRE, and the
    /// endpoint id of GTP.
    pub fn tunnel_ids(self) -> impl Iterator<Item = u32> {
        const HAS_CHECKSUM_OR_ROUTING: u8 = 0xC0;
        const HAS_KEY: u8 = 0x20;
        self.each().filter_map(|(layer, header)| match layer {
            Layer::Vxlan | Layer::Geneve => Some(be32(header, 4) >> 8),
            Layer::GtpU => Some(be32(header, 4)),
            Layer::Gre if header[0] & HAS_KEY != 0 => {
                Some(be32(header, if header[0] & HAS_CHECKSUM_OR_ROUTING == 0 { 4 } else { 8 }))
            }
            _ => None,
        })
    }
}

/// A header of IPv4 with its options, or one of IPv6.
#[derive(Clone, Copy, Debug)]
pub struct IpHeader<'a>(&'a [u8]);

impl<'a> IpHeader<'a> {
    #[doc(hidden)]
    pub fn new(frame: &'a [u8], headers: &Headers) -> Self {
        Self(&frame[headers.network as usize..headers.transport as usize])
    }

    /// Whether it is IPv6.
    pub fn is_ipv6(self) -> bool {
        self.0[0] >> 4 == 6
    }

    /// The time to live, or the hop limit.
    pub fn ttl(self) -> u8 {
        self.0[if self.is_ipv6() { 7 } else { 8 }]
    }

    fn traffic_class(self) -> u8 {
        if self.is_ipv6() { (be16(self.0, 0) >> 4) as u8 } else { self.0[1] }
    }

    /// The class of service (RFC 2474).
    pub fn dscp(self) -> u8 {
        self.traffic_class() >> 2
    }

    /// The two bits of explicit congestion notification (RFC 3168).
    pub fn ecn(self) -> u8 {
        self.traffic_class() & 3
    }

    /// IPv4's identification.
    pub fn id(self) -> Option<u16> {
        (!self.is_ipv6()).then(|| be16(self.0, 4))
    }

    /// Whether routers may fragment it. In IPv6 they never may.
    pub fn may_fragment(self) -> bool {
        !self.is_ipv6() && self.0[6] & 0x40 == 0
    }

    /// IPv6's flow label.
    pub fn flow_label(self) -> Option<u32> {
        self.is_ipv6().then(|| be32(self.0, 0) & 0xF_FFFF)
    }

    /// The type and the value of each option of IPv4, without the padding.
    pub fn options(self) -> impl Iterator<Item = (u8, &'a [u8])> {
        let len = if self.is_ipv6() { 0 } else { 4 * usize::from(self.0[0] & 0x0F) };
        option_ranges(self.0.get(..len).unwrap_or_default()).map(move |(kind, value)| (kind, &self.0[value]))
    }
}

/// A TCP header with its options.
#[derive(Clone, Copy, Debug)]
pub struct TcpHeader<'a>(&'a [u8]);

impl<'a> TcpHeader<'a> {
    /// `headers` must be those of a TCP segment in `frame`.
    #[inline]
    #[doc(hidden)]
    pub fn new(frame: &'a [u8], headers: &Headers) -> Self {
        Self(&frame[headers.transport as usize..headers.payload as usize])
    }

    /// The sequence number.
    pub fn seq(self) -> u32 {
        be32(self.0, 4)
    }

    /// The acknowledgement number.
    pub fn ack(self) -> u32 {
        be32(self.0, 8)
    }

    /// The flags, as bits of [`tcp_flags`](crate::tcp_flags).
    pub fn flags(self) -> u8 {
        self.0[13]
    }

    /// The window, before it is scaled.
    #[inline]
    pub fn window(self) -> u16 {
        be16(self.0, 14)
    }

    /// The urgent pointer.
    pub fn urgent_pointer(self) -> u16 {
        be16(self.0, 18)
    }

    /// The kind and the value of each option, without the padding.
    pub fn options(self) -> impl Iterator<Item = (u8, &'a [u8])> {
        option_ranges(self.0).map(move |(kind, value)| (kind, &self.0[value]))
    }

    /// Where the values of the options of one kind lie.
    pub(crate) fn ranges_of(self, wanted: u8) -> impl Iterator<Item = Range<usize>> {
        option_ranges(self.0).filter(move |(kind, _)| *kind == wanted).map(|(_, value)| value)
    }

    /// The values of those that have the length which their kind calls for.
    fn values<const LEN: usize>(self, kind: u8) -> impl Iterator<Item = [u8; LEN]> {
        self.ranges_of(kind).filter_map(move |value| self.0[value].try_into().ok())
    }

    /// The largest segment that the sender of a SYN takes.
    pub fn mss(self) -> Option<u16> {
        self.values(MAXIMUM_SEGMENT_SIZE).next().map(u16::from_be_bytes)
    }

    /// The shift that a SYN offers for its sender's later windows (RFC 7323, 2.2).
    pub fn window_scale(self) -> Option<u8> {
        self.values(WINDOW_SCALE).map(|[shift]| shift).max()
    }

    /// The sender's timestamp, and the one that it echoes (RFC 7323, 3.2).
    pub fn timestamps(self) -> Option<(u32, u32)> {
        self.values::<8>(TIMESTAMPS).next().map(|value| (be32(&value, 0), be32(&value, 4)))
    }

    /// The first sequence number of each block that is acknowledged selectively, and the one after it (RFC 2018).
    pub fn sack_blocks(self) -> impl Iterator<Item = (u32, u32)> {
        let blocks =
            self.ranges_of(SELECTIVE_ACKNOWLEDGEMENT).flat_map(move |value| self.0[value].chunks_exact(8));
        blocks.map(|block| (be32(block, 0), be32(block, 4)))
    }

    /// Whether it has a signature, which a receiver without the key takes as a reason to ignore it.
    pub fn is_signed(self) -> bool {
        self.options().any(|(kind, _)| matches!(kind, MD5_SIGNATURE | AUTHENTICATION))
    }
}
