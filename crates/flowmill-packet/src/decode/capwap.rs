//! The data channel of CAPWAP (RFC 5415), between an access point and its controller.

use std::net::IpAddr;

use super::{Decoded, Layer, Step, Walk, be16, be32};
use crate::{Fragment, FragmentKind, Skip};

const NATIVE_FRAME: u32 = 0x100;
const FRAGMENT: u32 = 0x80;
const LAST_FRAGMENT: u32 = 0x40;
const KEEP_ALIVE: u32 = 0x08;
const IEEE_802_11: u32 = 1;

impl Walk<'_> {
    /// RFC 5415, 4.3.
    pub(super) fn capwap(&mut self) -> Result<Step, Skip> {
        let header = self.peek::<8>()?;
        // Any other preamble announces DTLS.
        if header[0] != 0 {
            return Err(Skip::Encrypted);
        }
        let bits = be32(header, 0);
        let len = usize::from(header[1] >> 3) * 4;
        if len < header.len() || bits & KEEP_ALIVE != 0 {
            return Err(Skip::NotIp);
        }
        self.skip(len)?;
        let binding = bits >> 9 & 0x1F;
        if bits & (NATIVE_FRAME | FRAGMENT) != 0 && binding != IEEE_802_11 {
            return Err(Skip::NotIp);
        }
        if bits & FRAGMENT != 0 {
            let offset = usize::from(be16(header, 6) & !7);
            match self.capwap_fragment(be16(header, 4), offset, bits & LAST_FRAGMENT == 0) {
                Some(fragment) => return Ok(Step::Done(Decoded::Fragment(fragment))),
                None if offset > 0 => return Err(Skip::Truncated),
                // The first fragment of a capture with a short snapshot length reads as a packet that was cut.
                None => {}
            }
        }
        if bits & NATIVE_FRAME == 0 {
            return Ok(Step::Next(Layer::Ethernet));
        }
        // Cisco swaps the bytes of the frame control field. Only one order makes it a data frame of version 0.
        let [first, second] = *self.peek::<2>()?;
        self.wifi_frame(if first & 0x0F == 0x08 { [first, second] } else { [second, first] }, false)
            .map(Step::Next)
    }

    /// The rest of the frame as a fragment (RFC 5415, 3.4), if all of it was captured.
    fn capwap_fragment(&self, id: u16, offset: usize, more: bool) -> Option<Fragment> {
        let tunnel = self.tunnel.filter(|tunnel| tunnel.missing == 0)?;
        let ends = [tunnel.sender, tunnel.sender.other()].map(|side| tunnel.key.endpoint(side));
        // One port is the controller's. The other tells apart the access points behind one address.
        let ports = ends[0].port() ^ ends[1].port();
        Some(Fragment {
            addresses: ends.map(|end| match end.ip() {
                IpAddr::V4(address) => address.to_bits().into(),
                IpAddr::V6(address) => address.to_bits(),
            }),
            id: u32::from(ports) << 16 | u32::from(id),
            kind: FragmentKind::Capwap { udp: tunnel.transport as usize },
            inner_frame: tunnel.inner_frame,
            zone: self.zone,
            path: tunnel.path,
            is_in_ip_tunnel: tunnel.is_in_ip_tunnel,
            ipv6: tunnel.key.is_ipv6(),
            network: tunnel.network as usize,
            header_end: self.at,
            payload: self.at,
            end: self.frame.len(),
            offset,
            more,
        })
    }
}
