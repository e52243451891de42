//! Tunnels over IP and over UDP.

use super::{Layer, Walk, be16, be32};
use crate::Skip;

const MPLS: Layer = Layer::Ether(0x8847);
const NSH: Layer = Layer::Ether(0x894F);

/// The tunnel that an IP protocol number announces.
pub(super) fn ip_tunnel(protocol: u8) -> Option<Layer> {
    match protocol {
        4 | 41 => Some(Layer::Ip),
        47 => Some(Layer::Gre),
        115 => Some(Layer::L2tpSession),
        137 => Some(MPLS),
        143 => Some(Layer::Ethernet),
        145 => Some(NSH),
        _ => None,
    }
}

/// The tunnel that a UDP datagram may hold.
pub(super) fn udp_tunnel(ports: [u16; 2], payload: &[u8]) -> Option<Layer> {
    match ports {
        // 8472 is Linux's default, from before the port was assigned.
        [_, 4789 | 4790 | 8472] => Some(Layer::Vxlan),
        [_, 6081] => Some(Layer::Geneve),
        [_, 4754] => Some(Layer::Gre),
        [_, 6635] => Some(MPLS),
        [2152, _] | [_, 2152] => Some(Layer::GtpU),
        [3544, _] | [_, 3544] => Some(Layer::Teredo),
        [_, 37008] => Some(Layer::Tzsp),
        [5247, _] | [_, 5247] => Some(Layer::Capwap),
        [1701, _] | [_, 1701] => Some(Layer::L2tpOverUdp),
        _ => is_direct_teredo(payload).then_some(Layer::Ip),
    }
}

/// Teredo peers talk on any port, so the content must show it: an IPv6 packet that fills the
/// datagram, with an address in 2001::/32 (RFC 4380, 2.6).
fn is_direct_teredo(payload: &[u8]) -> bool {
    const PREFIX: u32 = 0x2001_0000;
    payload.first_chunk::<40>().is_some_and(|header| {
        header[0] >> 4 == 6
            && usize::from(be16(header, 4)) + 40 == payload.len()
            && (be32(header, 8) == PREFIX || be32(header, 24) == PREFIX)
    })
}

/// The next-protocol numbers that VXLAN-GPE and NSH share.
fn next_protocol(number: u8) -> Result<Layer, Skip> {
    match number {
        1 | 2 => Ok(Layer::Ip),
        3 => Ok(Layer::Ethernet),
        4 => Ok(NSH),
        5 => Ok(MPLS),
        _ => Err(Skip::NotIp),
    }
}

impl Walk<'_> {
    fn enter_tunnel(&mut self, id: u32) {
        self.enter_path(id);
        if self.decoder.tunnel_in_key {
            self.enter_zone(id);
        }
    }

    /// RFC 2784 and 2890, with the routing of RFC 1701 and the version 1 of PPTP (RFC 2637).
    pub(super) fn gre(&mut self) -> Result<Layer, Skip> {
        let header = self.take::<4>()?;
        let [checksum, routing, key, sequence] = [0x80, 0x40, 0x20, 0x10].map(|bit| header[0] & bit != 0);
        let version = header[1] & 0x07;
        if version > 1 {
            return Err(Skip::Malformed);
        }
        self.skip(4 * usize::from(checksum || routing))?;
        if key {
            let key = be32(self.take::<4>()?, 0);
            // PPTP keeps a length here, and a call id that differs by direction.
            if version == 0 {
                // NVGRE varies the last byte from flow to flow (RFC 7637, 3.2).
                self.enter_tunnel(if be16(header, 2) == 0x6558 { key >> 8 } else { key });
            }
        }
        let acknowledgement = version == 1 && header[1] & 0x80 != 0;
        self.skip(4 * (usize::from(sequence) + usize::from(acknowledgement)))?;
        while routing && let len @ 1.. = self.take::<4>()?[3] {
            self.skip(len.into())?;
        }
        match be16(header, 2) {
            // ERSPAN type I has no header of its own, and shows it by having no sequence number.
            0x88BE if !sequence => Ok(Layer::Ethernet),
            0x88BE | 0x22EB => self.erspan(),
            // WCCP: version 2 puts four bytes before the packet.
            0x883E => self.skip(if self.peek::<1>()?[0] >> 4 == 4 { 0 } else { 4 }).map(|()| Layer::Ip),
            // Aruba access points.
            kind if kind & 0xFE0F == 0x8200 => Ok(Layer::Wifi),
            kind => Ok(Layer::Ether(kind)),
        }
    }

    /// ERSPAN types II and III.
    fn erspan(&mut self) -> Result<Layer, Skip> {
        let header = self.take::<8>()?;
        self.enter_tunnel((be16(header, 2) & 0x03FF).into());
        match header[0] >> 4 {
            1 => Ok(Layer::Ethernet),
            2 => {
                let &[_, _, kind, options] = self.take::<4>()?;
                self.skip(8 * usize::from(options & 1))?;
                Ok(if kind >> 2 & 0x1F == 2 { Layer::Ip } else { Layer::Ethernet })
            }
            _ => Err(Skip::Malformed),
        }
    }

    /// RFC 7348, and its generic protocol extension.
    pub(super) fn vxlan(&mut self) -> Result<Layer, Skip> {
        let header = self.take::<8>()?;
        if header[0] & 0x08 == 0 {
            return Err(Skip::Malformed);
        }
        self.enter_tunnel(be32(header, 4) >> 8);
        if header[0] & 0x04 != 0 { next_protocol(header[3]) } else { Ok(Layer::Ethernet) }
    }

    /// RFC 8926.
    pub(super) fn geneve(&mut self) -> Result<Layer, Skip> {
        let header = self.take::<8>()?;
        if header[0] >> 6 != 0 {
            return Err(Skip::Malformed);
        }
        self.enter_tunnel(be32(header, 4) >> 8);
        self.skip(usize::from(header[0] & 0x3F) * 4)?;
        Ok(Layer::Ether(be16(header, 2)))
    }

    /// RFC 8300.
    pub(super) fn nsh(&mut self) -> Result<Layer, Skip> {
        let header = self.take::<8>()?;
        self.skip((usize::from(header[1] & 0x3F) * 4).checked_sub(8).ok_or(Skip::Malformed)?)?;
        next_protocol(header[3])
    }

    /// 3GPP TS 29.281. The endpoint id differs by direction, so it never joins the key.
    pub(super) fn gtp_u(&mut self) -> Result<Layer, Skip> {
        const VERSION_1: u8 = 0x3;
        const USER_DATA: u8 = 0xFF;
        let header @ &[flags, kind, ..] = self.take::<8>()?;
        self.enter_path(be32(header, 4));
        if flags >> 4 != VERSION_1 || kind != USER_DATA {
            return Err(Skip::NotIp);
        }
        if flags & 0x07 != 0 {
            let mut extended = self.take::<4>()?[3] != 0 && flags & 0x04 != 0;
            while extended {
                let len = usize::from(self.peek::<1>()?[0]) * 4;
                self.skip(len.checked_sub(1).ok_or(Skip::Malformed)?)?;
                extended = self.take::<1>()?[0] != 0;
            }
        }
        Ok(Layer::Ip)
    }

    /// The TaZmen Sniffer Protocol, in which MikroTik routers and some access points stream their captures.
    pub(super) fn tzsp(&mut self) -> Result<Layer, Skip> {
        const PADDING: u8 = 0;
        const END: u8 = 1;
        // Version 1, and a packet that was received or is to be sent.
        let header @ [1, 0 | 1, ..] = self.take::<4>()? else { return Err(Skip::NotIp) };
        loop {
            match self.take::<1>()?[0] {
                PADDING => {}
                END => break,
                _ => {
                    let len = self.take::<1>()?[0];
                    self.skip(len.into())?;
                }
            }
        }
        match be16(header, 2) {
            1 => Ok(Layer::Ethernet),
            4 => Ok(Layer::Ppp),
            7 => Ok(Layer::Ip),
            18 => Ok(Layer::Wifi),
            119 | 127 => Ok(Layer::Prism),
            126 => Ok(Layer::Radiotap),
            _ => Err(Skip::NotIp),
        }
    }

    /// RFC 4380, 5.1.1: an authentication and an origin indicator may come first.
    pub(super) fn teredo(&mut self) -> Result<Layer, Skip> {
        if let [0, 1, id_len, value_len] = *self.peek::<4>()? {
            self.skip(13 + usize::from(id_len) + usize::from(value_len))?;
        }
        if self.peek::<2>()? == &[0, 0] {
            self.skip(8)?;
        }
        if self.peek::<1>()?[0] >> 4 == 6 { Ok(Layer::Ip) } else { Err(Skip::NotIp) }
    }
}
