//! Changing a packet in place.
//!
//! Checksums are adjusted by the difference (RFC 1624), so one that was right stays right, and one that
//! was wrong still shows its receiver the damage.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use crate::checksum::sum;
use crate::{Decoded, Decoder, Fragment, FragmentKind, Headers, LinkType, Transport, tunnels};

const GRE: Transport = Transport::new(47);

/// One end of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// Its sender.
    Source,
    /// Its receiver.
    Destination,
}

/// Where a checksum lies in a frame.
#[derive(Clone, Copy)]
pub(crate) struct Checksum {
    at: usize,
    /// In UDP, zero means that there is none (RFC 768).
    is_optional: bool,
}

impl Checksum {
    pub(crate) fn adjust(self, frame: &mut [u8], before: u16, after: u16) {
        let Some(field) = frame.get_mut(self.at..).and_then(<[u8]>::first_chunk_mut) else { return };
        if before != after && !(self.is_optional && *field == [0, 0]) {
            let new =
                !sum(&[], u32::from(!u16::from_be_bytes(*field)) + u32::from(!before) + u32::from(after));
            *field = if self.is_optional && new == 0 { u16::MAX } else { new }.to_be_bytes();
        }
    }

    pub(crate) fn of_ipv4(network: usize) -> Self {
        Self { at: network + 10, is_optional: false }
    }

    pub(crate) fn of_transport(headers: &Headers) -> Option<Self> {
        let transport = headers.key.transport();
        let offset = match transport.number() {
            6 => 16,
            // UDP, DCCP and UDP-Lite.
            17 | 33 | 136 => 6,
            1 | 58 => 2,
            _ => return None,
        };
        let at = headers.transport as usize + offset;
        (at + 2 <= headers.end as usize).then_some(Self { at, is_optional: transport == Transport::UDP })
    }
}

/// Edits bytes that start on a word of each checksum that covers them.
pub(crate) fn change(
    frame: &mut [u8],
    range: Range<usize>,
    covers: [Option<Checksum>; 2],
    edit: impl FnOnce(&mut [u8]),
) {
    let before = sum(&frame[range.clone()], 0);
    edit(&mut frame[range.clone()]);
    let after = sum(&frame[range], 0);
    covers.into_iter().flatten().for_each(|checksum| checksum.adjust(frame, before, after));
}

/// Edits the packet at `network`, and keeps the checksums of the tunnels around it.
pub(crate) fn within_tunnels(link: LinkType, frame: &mut [u8], network: usize, edit: impl FnOnce(&mut [u8])) {
    let summed = |tunnel: Headers| {
        let range = tunnel.transport as usize..tunnel.end as usize;
        let checksum = match tunnel.key.transport() {
            GRE if frame[range.start] & 0x80 != 0 => Checksum { at: range.start + 4, is_optional: false },
            _ => Checksum::of_transport(&tunnel)?,
        };
        Some((checksum, sum(&frame[range.clone()], 0), range))
    };
    let sums: Vec<(Checksum, u16, Range<usize>)> = tunnels(link, frame, network).filter_map(summed).collect();
    edit(frame);
    for (checksum, before, range) in sums.into_iter().rev() {
        checksum.adjust(frame, before, sum(&frame[range], 0));
    }
}

/// The innermost packet of a frame, which can be changed but keeps its length.
#[derive(Debug)]
pub struct Editor<'a> {
    frame: &'a mut [u8],
    headers: &'a Headers,
    link: LinkType,
    is_changed: bool,
}

impl<'a> Editor<'a> {
    /// `headers` must be those that `frame` decodes to.
    pub fn new(link: LinkType, frame: &'a mut [u8], headers: &'a Headers) -> Self {
        Self { frame, headers, link, is_changed: false }
    }

    /// The frame as it now is.
    pub fn frame(&self) -> &[u8] {
        self.frame
    }

    /// Whether anything has been edited.
    pub fn is_changed(&self) -> bool {
        self.is_changed
    }

    fn change(&mut self, range: Range<usize>, covers: [Option<Checksum>; 2], edit: impl FnOnce(&mut [u8])) {
        let network = self.headers.network as usize;
        within_tunnels(self.link, self.frame, network, |frame| change(frame, range, covers, edit));
        self.is_changed = true;
    }

    fn change_ip(&mut self, range: Range<usize>, also: Option<Checksum>, edit: impl FnOnce(&mut [u8])) {
        let network = self.headers.network as usize;
        let own = (!self.headers.key.is_ipv6()).then_some(Checksum::of_ipv4(network));
        self.change(network + range.start..network + range.end, [own, also], edit);
    }

    fn address_range(&self, end: End) -> Range<usize> {
        let (first, len) = if self.headers.key.is_ipv6() { (8, 16) } else { (12, 4) };
        first + len * end as usize..first + len * (end as usize + 1)
    }

    fn port_at(&self, end: End) -> usize {
        self.headers.transport as usize + 2 * end as usize
    }

    /// The address and port of one end. The port is 0 where the transport has none.
    pub fn endpoint(&self, end: End) -> SocketAddr {
        let bytes = &self.frame[self.headers.network as usize..][self.address_range(end)];
        let address = match self.headers.key.is_ipv6() {
            true => IpAddr::from(std::array::from_fn::<u8, 16, _>(|i| bytes[i])),
            false => IpAddr::from(std::array::from_fn::<u8, 4, _>(|i| bytes[i])),
        };
        let port = |at: usize| u16::from_be_bytes([self.frame[at], self.frame[at + 1]]);
        SocketAddr::new(
            address,
            if self.headers.key.transport().has_ports() { port(self.port_at(end)) } else { 0 },
        )
    }

    /// Sets the address of one end if it is of the packet's IP version, and its port in TCP and UDP.
    pub fn set_endpoint(&mut self, end: End, new: SocketAddr) {
        let (old, transport) = (self.endpoint(end), self.headers.key.transport());
        let checksum = Checksum::of_transport(self.headers);
        if new.ip() != old.ip() && new.is_ipv6() == old.is_ipv6() {
            // Under a routing header, the checksum is over the final destination (RFC 8200, 8.1).
            let is_summed =
                transport != Transport::ICMP && !(end == End::Destination && self.headers.source_routed);
            self.change_ip(self.address_range(end), checksum.filter(|_| is_summed), |bytes| match new.ip() {
                IpAddr::V4(address) => bytes.copy_from_slice(&address.octets()),
                IpAddr::V6(address) => bytes.copy_from_slice(&address.octets()),
            });
        }
        if new.port() != old.port() && matches!(transport, Transport::TCP | Transport::UDP) {
            let at = self.port_at(end);
            self.change(at..at + 2, [checksum, None], |bytes| {
                bytes.copy_from_slice(&new.port().to_be_bytes())
            });
        }
    }

    /// Sets the time to live, or the hop limit.
    pub fn set_ttl(&mut self, ttl: u8) {
        let (word, byte) = if self.headers.key.is_ipv6() { (6, 1) } else { (8, 0) };
        self.change_ip(word..word + 2, None, |bytes| bytes[byte] = ttl);
    }

    /// Sets the six bits of the differentiated services field, and leaves those of ECN (RFC 2474).
    pub fn set_dscp(&mut self, dscp: u8) {
        let shift = if self.headers.key.is_ipv6() { 6 } else { 2 };
        self.change_ip(0..2, None, |bytes| {
            let rest = u16::from_be_bytes([bytes[0], bytes[1]]) & !(0x3F << shift);
            bytes.copy_from_slice(&(rest | u16::from(dscp & 0x3F) << shift).to_be_bytes());
        });
    }

    /// Edits the payload of TCP, UDP or ICMP. For another transport, `edit` is not called.
    pub fn edit_payload(&mut self, edit: impl FnOnce(&mut [u8])) {
        let transport = self.headers.key.transport();
        if matches!(transport, Transport::TCP | Transport::UDP) || transport.is_icmp() {
            let range = self.headers.payload as usize..self.headers.end as usize;
            self.change(range, [Checksum::of_transport(self.headers), None], edit);
        }
    }
}

/// Makes a fragment agree with the `datagram` that was put together behind the headers of `first`, and
/// perhaps edited. So where fragments overlapped, the receiver gets the bytes that were inspected.
/// Returns whether that changed the frame. A frame that is no fragment of the datagram is left alone.
pub fn amend_fragment(link: LinkType, frame: &mut [u8], first: &Fragment, datagram: &[u8]) -> bool {
    let Decoded::Fragment(own) = Decoder::default().decode(link, frame) else { return false };
    if (own.addresses, own.id, own.id_space()) != (first.addresses, first.id, first.id_space()) {
        return false;
    }
    let header = &datagram[first.network..];
    let piece = datagram.get(first.header_end + own.offset..).unwrap_or_default();
    let piece = &piece[..piece.len().min(own.end - own.payload)];
    // The traffic class, the hop limit and the addresses.
    let fields: [Range<usize>; 3] = if own.ipv6 { [1..2, 0..1, 7..40] } else { [1..2, 8..9, 12..20] };
    let is_same = |field: &Range<usize>| frame[own.network..][field.clone()] == header[field.clone()];
    if fields.iter().all(is_same) && frame[own.payload..].starts_with(piece) {
        return false;
    }
    // A piece of CAPWAP lies within that tunnel, whose checksum covers it.
    let edited = if matches!(own.kind, FragmentKind::Capwap { .. }) { own.payload } else { own.network };
    within_tunnels(link, frame, edited, |frame| {
        frame[own.payload..][..piece.len()].copy_from_slice(piece);
        let checksum = (!own.ipv6).then_some(Checksum::of_ipv4(own.network));
        change(frame, own.network..own.network + fields[2].end, [checksum, None], |bytes| {
            fields.into_iter().for_each(|field| bytes[field.clone()].copy_from_slice(&header[field]));
        });
    });
    true
}
