//! The headers that a capturing host puts before a packet, and that were never on the wire.

use super::{Layer, Walk, be16, be32, first_layer, le16, le32};
use crate::{LinkType, Skip};

impl Walk<'_> {
    /// The log of the BSDs' packet filter. Its length leaves out the padding to a whole word.
    pub(super) fn pflog(&mut self) -> Result<Layer, Skip> {
        let &[len, family] = self.peek::<2>()?;
        self.skip(usize::from(len).next_multiple_of(4))?;
        address_family(family.into())
    }

    /// The header of macOS's `pktap` interfaces, which names the link type of the packet after it.
    pub(super) fn pktap(&mut self) -> Result<Layer, Skip> {
        const PACKET_FOLLOWS: u32 = 1;
        let header = self.peek::<12>()?;
        let len = le32(header, 0) as usize;
        if le32(header, 4) != PACKET_FOLLOWS {
            return Err(Skip::NotIp);
        } else if len < header.len() {
            return Err(Skip::Malformed);
        }
        self.skip(len)?;
        named_link(le32(header, 8))
    }

    /// Per-Packet Information: a list of fields, and the link type of the packet after them.
    pub(super) fn ppi(&mut self) -> Result<Layer, Skip> {
        const ALIGNED: u8 = 0x01;
        const WIFI_COMMON: u16 = 2;
        const BAD_FCS: u8 = 0x04;
        let header = self.peek::<8>()?;
        let len = usize::from(le16(header, 2));
        let whole = self.rest().get(..len).ok_or(Skip::Truncated)?;
        let mut fields = whole.get(header.len()..).ok_or(Skip::Malformed)?;
        while let Some((field, rest)) = fields.split_first_chunk::<4>() {
            // The flags of this field follow a timer of eight bytes.
            if le16(field, 0) == WIFI_COMMON && rest.get(8).is_some_and(|flags| flags & BAD_FCS != 0) {
                return Err(Skip::Malformed);
            }
            let alignment = if header[1] & ALIGNED != 0 { 4 } else { 1 };
            fields = rest.get(usize::from(le16(field, 2)).next_multiple_of(alignment)..).unwrap_or_default();
        }
        self.at += len;
        named_link(le32(header, 4))
    }

    pub(super) fn loopback(&mut self) -> Result<Layer, Skip> {
        let family = be32(self.take::<4>()?, 0);
        // The byte order is the capturing host's.
        address_family(family.min(family.swap_bytes()))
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

/// IPv4 is family 2 everywhere, and each system has its own number for IPv6.
fn address_family(family: u32) -> Result<Layer, Skip> {
    match family {
        2 | 10 | 23 | 24 | 28 | 30 => Ok(Layer::Ip),
        _ => Err(Skip::NotIp),
    }
}

fn named_link(number: u32) -> Result<Layer, Skip> {
    u16::try_from(number).ok().map(LinkType::new).and_then(first_layer).ok_or(Skip::UnknownLink)
}
