//! TCP, UDP, ICMP and whatever else IP carries.

use super::ip::Network;
use super::tunnel::{ip_tunnel, udp_tunnel};
use super::{Decoded, Headers, Step, Walk, be16, be32};
use crate::{FlowKey, Skip, Transport, icmp_counterpart};

impl Walk<'_> {
    pub(super) fn transport(&mut self, network: &Network, protocol: u8) -> Result<Step, Skip> {
        let (start, transport) = (self.at, Transport::new(protocol));
        let (mut seq, mut ack, mut flags, mut missing, mut inner) = (0, 0, 0, network.missing, None);
        let ports = match transport {
            Transport::TCP => {
                let header = self.take::<20>()?;
                let options = (usize::from(header[12] >> 4) * 4).checked_sub(20).ok_or(Skip::Malformed)?;
                // A short snapshot length may cut the options and still leave all that is needed.
                let captured = options.min(self.rest().len());
                missing = missing.checked_sub(options - captured).ok_or(Skip::Malformed)?;
                self.at += captured;
                (seq, ack, flags) = (be32(header, 4), be32(header, 8), header[13]);
                [be16(header, 0), be16(header, 2)]
            }
            Transport::UDP => {
                let header = self.take::<8>()?;
                match usize::from(be16(header, 4)) {
                    // Jumbograms and segmentation offload.
                    0 => {}
                    1..8 => return Err(Skip::Malformed),
                    len => missing = self.end_at(start + len),
                }
                let ports = [be16(header, 0), be16(header, 2)];
                inner = udp_tunnel(ports, self.rest());
                ports
            }
            Transport::SCTP => {
                let header = self.take::<12>()?;
                [be16(header, 0), be16(header, 2)]
            }
            Transport::ICMP | Transport::ICMPV6 => {
                let &[kind, code, ..] = self.take::<4>()?;
                self.at += self.rest().len().min(4);
                [kind.into(), icmp_counterpart(transport, kind).unwrap_or(code).into()]
            }
            Transport::ESP if self.decoder.spi_in_key => {
                self.peek::<4>().map_or([0, 0], |spi| [be16(spi, 0), be16(spi, 2)])
            }
            _ => {
                inner = ip_tunnel(protocol);
                [0, 0]
            }
        };
        let (key, sender) = match network.ipv6 {
            true => FlowKey::v6(network.addresses, ports, transport, self.zone),
            false => {
                FlowKey::v4(network.addresses.map(|address| address as u32), ports, transport, self.zone)
            }
        };
        let headers = Headers {
            key,
            network: network.start.try_into().or(Err(Skip::TooDeep))?,
            inner_frame: self.inner_frame,
            transport: start as u32,
            payload: self.at as u32,
            end: self.frame.len() as u32,
            // It comes from a length field of 16 bits.
            missing: missing as u16,
            path: self.path,
            seq,
            ack,
            flags,
            sender,
            source_routed: network.source_routed,
            is_in_ip_tunnel: self.is_in_ip_tunnel,
        };
        Ok(match inner {
            Some(layer) => {
                self.tunnel = Some(headers);
                self.is_in_ip_tunnel |= transport.is_ip_in_ip();
                // A tunnel without an id is known by its ends, in either direction.
                let ends = network.addresses[0].wrapping_add(network.addresses[1]);
                self.enter_path((ends ^ ends >> 64 ^ ends >> 32) as u32);
                Step::Next(layer)
            }
            None => Step::Done(Decoded::Packet(headers)),
        })
    }
}
