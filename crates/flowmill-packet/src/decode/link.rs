//! Link layers and the tags between them and IP.

use super::{Layer, Walk, be16, be32};
use crate::{LinkType, Skip};

const MPLS: u16 = 0x8847;
const PPPOE_SESSION: u16 = 0x8864;

pub(crate) fn first_layer(link: LinkType) -> Option<Layer> {
    Some(match link.number() {
        0 | 108 => Layer::Loopback,
        1 => Layer::Ethernet,
        9 | 50 => Layer::Ppp,
        // 12 and 14 are the values that raw IP has inside Linux and the BSDs, and they leak into files.
        12 | 14 | 101 | 228 | 229 => Layer::Ip,
        51 => Layer::Ether(PPPOE_SESSION),
        104 => Layer::CiscoHdlc,
        105 => Layer::Wifi,
        113 => Layer::LinuxCooked,
        127 => Layer::Radiotap,
        219 => Layer::Ether(MPLS),
        239 => Layer::Nflog,
        276 => Layer::LinuxCooked2,
        _ => return None,
    })
}

impl Walk<'_> {
    pub(super) fn ethernet(&mut self) -> Result<Layer, Skip> {
        let kind = be16(self.take::<14>()?, 12);
        self.ether_type(kind)
    }

    pub(super) fn ether_type(&mut self, kind: u16) -> Result<Layer, Skip> {
        Ok(match kind {
            0x0800 | 0x86DD => Layer::Ip,
            0x8100 | 0x88A8 | 0x9100 | 0x9200 => {
                let tag = self.take::<4>()?;
                let id = be16(tag, 0) & 0x0FFF;
                // Id 0 only carries a priority.
                if self.decoder.vlan_in_key && id != 0 {
                    self.enter_zone(id.into());
                }
                Layer::Ether(be16(tag, 2))
            }
            // Up to 1500 the field is an 802.3 length; 0x8870 is LLC in a jumbo frame.
            0..=1500 | 0x8870 => Layer::Llc,
            // VN-Tag.
            0x8926 => Layer::Ether(be16(self.take::<6>()?, 4)),
            // Provider backbone bridging.
            0x88E7 => self.skip(4).map(|()| Layer::Ethernet)?,
            MPLS | 0x8848 => self.mpls()?,
            PPPOE_SESSION => self.skip(6).map(|()| Layer::Ppp)?,
            0x880B => Layer::Ppp,
            0x6558 => Layer::Ethernet,
            0x894F => self.nsh()?,
            _ => return Err(Skip::NotIp),
        })
    }

    pub(super) fn llc(&mut self) -> Result<Layer, Skip> {
        match self.take::<3>()? {
            // Under other organisation codes than these two, the SNAP type is no EtherType.
            [0xAA, 0xAA, 0x03] => match self.take::<5>()? {
                snap @ [0, 0, 0 | 0xF8, ..] => Ok(Layer::Ether(be16(snap, 3))),
                _ => Err(Skip::NotIp),
            },
            [0x06, 0x06, 0x03] => Ok(Layer::Ip),
            _ => Err(Skip::NotIp),
        }
    }

    /// MPLS does not say what it carries, so the first nibble decides (RFC 4928).
    fn mpls(&mut self) -> Result<Layer, Skip> {
        while self.take::<4>()?[2] & 1 == 0 {}
        let rest = self.rest();
        let ethernet_at = |at: usize| {
            matches!(rest.get(at + 12..at + 14), Some([0x08, 0x00] | [0x86, 0xDD] | [0x81, 0x00]))
        };
        Ok(match *self.peek::<4>()? {
            [0x45..=0x4F, _, high, low] if usize::from(u16::from_be_bytes([high, low])) == rest.len() => {
                Layer::Ip
            }
            // A pseudowire's control word (RFC 4385).
            [0x00..=0x0F, ..] if ethernet_at(4) || !ethernet_at(0) => {
                self.skip(4).map(|()| Layer::Ethernet)?
            }
            // An Ethernet address may begin with 4 or 6 too.
            [0x40..=0x4F | 0x60..=0x6F, ..]
                if !matches!(rest.get(12..15), Some([0x08, 0x00, 0x45] | [0x86, 0xDD, 0x60])) =>
            {
                Layer::Ip
            }
            _ => Layer::Ethernet,
        })
    }

    pub(super) fn ppp(&mut self) -> Result<Layer, Skip> {
        match self.peek::<2>()? {
            [0xFF, 0x03] => self.at += 2,
            // Serial captures mix the two framings under one link type.
            [0x0F | 0x8F, 0x00] => return self.cisco_hdlc(),
            _ => {}
        }
        // RFC 1661, 6.5: an odd first byte is a compressed protocol field.
        let protocol = match *self.take::<1>()? {
            [short] if short & 1 == 1 => short.into(),
            [high] => u16::from_be_bytes([high, self.take::<1>()?[0]]),
        };
        match protocol {
            0x0021 | 0x0057 => Ok(Layer::Ip),
            0x0281 | 0x0283 => Ok(Layer::Ether(MPLS)),
            _ => Err(Skip::NotIp),
        }
    }

    pub(super) fn cisco_hdlc(&mut self) -> Result<Layer, Skip> {
        Ok(Layer::Ether(be16(self.take::<4>()?, 2)))
    }

    pub(super) fn loopback(&mut self) -> Result<Layer, Skip> {
        let family = be32(self.take::<4>()?, 0);
        // The byte order is the capturing host's, and each system has its own number for IPv6.
        match family.min(family.swap_bytes()) {
            2 | 10 | 23 | 24 | 28 | 30 => Ok(Layer::Ip),
            _ => Err(Skip::NotIp),
        }
    }

    pub(super) fn linux_cooked(&mut self) -> Result<Layer, Skip> {
        let header = self.take::<16>()?;
        cooked_payload(be16(header, 2), be16(header, 14))
    }

    pub(super) fn linux_cooked2(&mut self) -> Result<Layer, Skip> {
        let header = self.take::<20>()?;
        cooked_payload(be16(header, 8), be16(header, 0))
    }

    pub(super) fn nflog(&mut self) -> Result<Layer, Skip> {
        const PAYLOAD: u16 = 9;
        if !matches!(self.take::<4>()?[0], 2 | 7 | 10) {
            return Err(Skip::NotIp);
        }
        // Attributes are in the capturing host's byte order. The first one's type is a small number.
        let big_endian = self.peek::<4>()?[2] == 0;
        let number = |raw: u16| if big_endian { raw } else { raw.swap_bytes() };
        loop {
            let attribute = self.take::<4>()?;
            if number(be16(attribute, 2)) == PAYLOAD {
                return Ok(Layer::Ip);
            }
            let len = usize::from(number(be16(attribute, 0))).checked_sub(4).ok_or(Skip::Malformed)?;
            self.skip(len.next_multiple_of(4))?;
        }
    }
}

fn cooked_payload(hardware: u16, protocol: u16) -> Result<Layer, Skip> {
    const RADIOTAP: u16 = 803;
    const NETLINK: u16 = 824;
    match (hardware, protocol) {
        (RADIOTAP, _) => Ok(Layer::Radiotap),
        (NETLINK, _) => Err(Skip::NotIp),
        (_, 3) => Ok(Layer::Ethernet),
        (_, 4) => Ok(Layer::Llc),
        (_, 0..=1500) => Err(Skip::NotIp),
        _ => Ok(Layer::Ether(protocol)),
    }
}
