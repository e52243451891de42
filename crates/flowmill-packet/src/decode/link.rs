//! Link layers and the tags between them and IP.

use super::{Layer, Walk, be16, be32};
use crate::{LinkType, Skip};

const MPLS: u16 = 0x8847;
const PPPOE_SESSION: u16 = 0x8864;
const MACSEC: u16 = 0x88E5;
/// IEEE 802.1ah.
const BACKBONE_BRIDGING: u16 = 0x88E7;
const FABRIC_PATH: u16 = 0x8903;
const CISCO_METADATA: u16 = 0x8909;
const VN_TAG: u16 = 0x8926;
/// IEEE 802.1BR.
const E_TAG: u16 = 0x893F;
const ARISTA: u16 = 0xD28B;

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
        117 => Layer::Pflog,
        119 | 163 => Layer::Prism,
        127 => Layer::Radiotap,
        // macOS writes pktap under 149, a number that is meant for private use.
        149 | 258 => Layer::Pktap,
        192 => Layer::Ppi,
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
                if id != 0 {
                    self.enter_path(id.into());
                    if self.decoder.vlan_in_key {
                        self.enter_zone(id.into());
                    }
                }
                Layer::Ether(be16(tag, 2))
            }
            // Up to 1500 the field is an 802.3 length; 0x8870 is LLC in a jumbo frame.
            0..=1500 | 0x8870 => Layer::Llc,
            VN_TAG => Layer::Ether(be16(self.take::<6>()?, 4)),
            E_TAG => Layer::Ether(be16(self.take::<8>()?, 6)),
            BACKBONE_BRIDGING => {
                let service_id = be32(self.take::<4>()?, 0) & 0x00FF_FFFF;
                self.enter_path(service_id);
                Layer::Ethernet
            }
            // The forwarding tag and the time to live come before a whole frame.
            FABRIC_PATH => self.skip(2).map(|()| Layer::Ethernet)?,
            CISCO_METADATA => self.cisco_metadata()?,
            ARISTA => self.arista_timestamp()?,
            MACSEC => self.macsec()?,
            MPLS | 0x8848 => self.mpls()?,
            PPPOE_SESSION => {
                let session_id = be16(self.take::<6>()?, 2);
                self.enter_path(session_id.into());
                Layer::Ppp
            }
            0x880B => Layer::Ppp,
            0x6558 => Layer::Ethernet,
            0x894F => self.nsh()?,
            _ => return Err(Skip::NotIp),
        })
    }

    /// TrustSec's security group tag: a version, the length of the options in words, and the options.
    fn cisco_metadata(&mut self) -> Result<Layer, Skip> {
        let &[_, words] = self.take::<2>()?;
        self.skip(4 * usize::from(words.max(1)))?;
        Ok(Layer::Ether(be16(self.take::<2>()?, 0)))
    }

    /// The header that Arista's tap aggregators insert. Its version gives the timestamp's width.
    fn arista_timestamp(&mut self) -> Result<Layer, Skip> {
        match *self.take::<4>()? {
            [0, 1, _, 0x10..=0x1F] => self.skip(8)?,
            [0, 1, _, 0x20..=0x2F] => self.skip(6)?,
            _ => return Err(Skip::NotIp),
        }
        Ok(Layer::Ether(be16(self.take::<2>()?, 0)))
    }

    /// IEEE 802.1AE, 9.3. IP's own length cuts off the integrity check value at the frame's end.
    fn macsec(&mut self) -> Result<Layer, Skip> {
        const HAS_CHANNEL_ID: u8 = 0x20;
        const ENCRYPTED: u8 = 0x08;
        let control = self.take::<6>()?[0];
        if control & ENCRYPTED != 0 {
            return Err(Skip::Encrypted);
        }
        if control & HAS_CHANNEL_ID != 0 {
            self.skip(8)?;
        }
        Ok(Layer::Ether(be16(self.take::<2>()?, 0)))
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
        const BOTTOM_OF_STACK: u32 = 0x100;
        loop {
            let entry = be32(self.take::<4>()?, 0);
            self.enter_path(entry >> 12);
            if entry & BOTTOM_OF_STACK != 0 {
                break;
            }
        }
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
}
