//! IPv4, and IPv6 with its extension headers.

use super::{Decoded, Step, Walk, be16, be32};
use crate::{Fragment, FragmentKind, Skip, checksum};

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const AUTHENTICATION: u8 = 51;
const NO_NEXT_HEADER: u8 = 59;
const DESTINATION_OPTIONS: u8 = 60;
const HOST_IDENTITY: u8 = 139;
const SHIM6: u8 = 140;

/// What the transport layer needs from the IP header before it.
pub(super) struct Network {
    pub start: usize,
    pub addresses: [u128; 2],
    pub ipv6: bool,
    /// Bytes of the packet that the capture cut off.
    pub missing: usize,
    pub source_routed: bool,
}

impl Walk<'_> {
    pub(super) fn ip(&mut self) -> Result<Step, Skip> {
        match self.peek::<1>()?[0] >> 4 {
            4 => self.ipv4(),
            6 => self.ipv6(),
            _ => Err(Skip::Malformed),
        }
    }

    fn ipv4(&mut self) -> Result<Step, Skip> {
        let (start, header) = (self.at, self.peek::<20>()?);
        let header_len = usize::from(header[0] & 0x0F) * 4;
        // Segmentation offload leaves the length to the network card.
        let total = match be16(header, 2) {
            0 => self.rest().len(),
            total => total.into(),
        };
        if header_len < 20 || total < header_len {
            return Err(Skip::Malformed);
        }
        self.skip(header_len)?;
        if self.decoder.verify_checksums && checksum::sum(&self.frame[start..self.at], 0) != 0xFFFF {
            return Err(Skip::BadChecksum);
        }
        let addresses = [be32(header, 12).into(), be32(header, 16).into()];
        let missing = self.end_at(start + total);
        let network = Network { start, addresses, ipv6: false, missing, source_routed: false };
        let (mut protocol, place) = (header[9], be16(header, 6));
        if place & 0x3FFF != 0 {
            let place = (usize::from(place & 0x1FFF) * 8, place & 0x2000 != 0);
            return self.fragment(&network, be16(header, 4).into(), protocol, start + 9, place);
        }
        while protocol == AUTHENTICATION {
            protocol = self.authentication_header()?;
        }
        self.transport(&network, protocol)
    }

    fn ipv6(&mut self) -> Result<Step, Skip> {
        let (start, header) = (self.at, self.take::<40>()?);
        let address = |at: usize| u128::from_be_bytes(std::array::from_fn(|i| header[at + i]));
        let (mut protocol, mut protocol_at) = (header[6], start + 6);
        // Jumbograms (RFC 2675) and Linux's BIG TCP give no length here, nor in the tunnels around them.
        let len = match be16(header, 4) {
            0 if protocol != NO_NEXT_HEADER => self.rest().len(),
            len => len.into(),
        };
        let missing = self.end_at(self.at + len);
        let mut network = Network {
            start,
            addresses: [address(8), address(24)],
            ipv6: true,
            missing,
            source_routed: false,
        };
        loop {
            let extension_at = self.at;
            protocol = match protocol {
                HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS | HOST_IDENTITY | SHIM6 => {
                    let &[next, len, _, segments_left] = self.peek::<4>()?;
                    network.source_routed |= protocol == ROUTING && segments_left > 0;
                    self.skip((usize::from(len) + 1) * 8)?;
                    next
                }
                AUTHENTICATION => self.authentication_header()?,
                FRAGMENT => {
                    let header = self.take::<8>()?;
                    let place = (usize::from(be16(header, 2) & !7), header[3] & 1 != 0);
                    // RFC 6946: a fragment that is the whole datagram joins no other.
                    if place != (0, false) {
                        return self.fragment(&network, be32(header, 4), header[0], protocol_at, place);
                    }
                    header[0]
                }
                _ => return self.transport(&network, protocol),
            };
            protocol_at = extension_at;
        }
    }

    /// Cuts link padding off the frame, and returns how many bytes it lacks instead.
    pub(super) fn end_at(&mut self, end: usize) -> usize {
        let missing = end.saturating_sub(self.frame.len());
        self.frame = &self.frame[..end - missing];
        missing
    }

    /// RFC 4302.
    fn authentication_header(&mut self) -> Result<u8, Skip> {
        let [next, len] = *self.peek::<2>()?;
        self.skip((usize::from(len) + 2) * 4)?;
        Ok(next)
    }

    fn fragment(
        &self,
        network: &Network,
        id: u32,
        protocol: u8,
        protocol_at: usize,
        (offset, more): (usize, bool),
    ) -> Result<Step, Skip> {
        if network.missing > 0 {
            return Err(Skip::Truncated);
        }
        Ok(Step::Done(Decoded::Fragment(Fragment {
            addresses: network.addresses,
            id,
            kind: FragmentKind::Ip { protocol, protocol_at },
            inner_frame: self.inner_frame,
            zone: self.zone,
            path: self.path,
            is_in_ip_tunnel: self.is_in_ip_tunnel,
            ipv6: network.ipv6,
            network: network.start,
            header_end: if network.ipv6 { self.at - 8 } else { self.at },
            payload: self.at,
            end: self.frame.len(),
            offset,
            more,
        })))
    }
}
