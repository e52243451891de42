//! An IKE message, as subscribers get it (RFC 2408, 3, and RFC 7296, 3).

use flowmill_core::Direction;

use crate::common::wire::{Reader, Short};

const HEADER_LEN: usize = 28;
/// The most that are kept of a message's payloads, and of its transforms.
const MOST_ITEMS: usize = 256;
/// The most bytes that are kept of a public key or a nonce. That of the largest group has so many.
const LONGEST_VALUE: usize = 1024;

/// What a transform of version 1 or a proposal of version 2 has: each attribute's or transform's type, with its value.
#[derive(Clone, Debug, Default)]
pub(super) struct Algorithms(pub Vec<(u16, u64)>);

impl Algorithms {
    pub(super) fn get(&self, kind: u16) -> Option<u64> {
        self.0.iter().find(|own| own.0 == kind).map(|own| own.1)
    }
}

/// What one end has put into the exchange of keys.
#[derive(Clone, Debug, Default)]
pub(super) struct Share {
    pub key: Vec<u8>,
    pub nonce: Vec<u8>,
}

/// A message of IKE 1 or 2, as far as it is not encrypted, with what its association has agreed so far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct IkeMessage {
    /// The initiator's SPI and the responder's.
    pub spis: [[u8; 8]; 2],
    /// Its major and its minor version.
    pub version: (u8, u8),
    /// Its type of exchange, such as 2 for the main mode and 34 for `IKE_SA_INIT`.
    pub exchange: u8,
    /// The id of that exchange.
    pub id: u32,
    /// The types of its payloads.
    pub payloads: Vec<u8>,
    /// The ids by which its sender names its software and its extensions.
    pub vendor_ids: Vec<Vec<u8>>,
    /// The types of its notifications.
    pub notifications: Vec<u16>,
    /// Whether the initiator has sent it.
    pub is_from_initiator: bool,
    pub(super) is_encrypted: bool,
    pub(super) domain: Option<u32>,
    pub(super) proposals: Vec<Algorithms>,
    /// What this message has, and by direction what the association has had.
    pub(super) share: Share,
    pub(super) shares: [Share; 2],
    pub(super) chosen: Algorithms,
}

/// The payloads, proposals or transforms in `bytes`, each with the first byte of its header, which tells the next.
fn items(bytes: &[u8]) -> impl Iterator<Item = Result<(u8, Reader<'_>), Short>> {
    let mut rest = Reader(bytes);
    let mut is_over = false;
    let items = std::iter::from_fn(move || {
        let mut next = || {
            let [next, _] = rest.array()?;
            let len = rest.len(2)?.checked_sub(4).ok_or(Short)?;
            Ok((next, Reader(rest.take(len)?)))
        };
        let item = (!is_over).then(&mut next)?;
        is_over = !matches!(item, Ok((1.., _)));
        Some(item)
    });
    items.take(MOST_ITEMS)
}

/// The attributes of a transform, whose values are in two bytes or have a length.
fn attributes(mut reader: Reader<'_>) -> Result<Vec<(u16, u64)>, Short> {
    let mut all: Vec<(u16, u64)> = Vec::new();
    while !reader.is_empty() && all.len() < 32 {
        let kind = reader.u16()?;
        let value = if kind & 0x8000 != 0 { reader.take(2)? } else { reader.counted(2)? };
        all.push((kind & 0x7FFF, value.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))));
    }
    Ok(all)
}

impl IkeMessage {
    /// Reads the header of a datagram that comes in `direction`.
    pub(super) fn parse_header(datagram: &[u8], direction: Direction) -> Result<Self, Short> {
        let mut header = Reader(datagram);
        let spis = [header.array()?, header.array()?];
        let [_, version, exchange, flags] = header.array()?;
        let is_v2 = version >> 4 == 2;
        Ok(Self {
            spis,
            version: (version >> 4, version & 0x0F),
            exchange,
            id: header.u32()?,
            is_from_initiator: if is_v2 { flags & 0x08 != 0 } else { direction == Direction::ToServer },
            is_encrypted: !is_v2 && flags & 0x01 != 0,
            ..Self::default()
        })
    }

    pub(super) fn read_payloads(&mut self, datagram: &[u8]) -> Result<(), Short> {
        let mut kind = Reader(datagram).at(16).u8()?;
        if kind == 0 || self.is_encrypted {
            self.payloads.extend((kind != 0).then_some(kind));
            return Ok(());
        }
        for item in items(Reader(datagram).at(HEADER_LEN).0) {
            let (next, mut body) = item?;
            self.payloads.push(kind);
            match std::mem::replace(&mut kind, next) {
                1 => {
                    self.domain = Some(body.u32()?);
                    self.read_proposals(body.at(4))?;
                }
                33 => self.read_proposals(body)?,
                4 => self.share.key = body.up_to(LONGEST_VALUE).into(),
                34 => self.share.key = body.at(4).up_to(LONGEST_VALUE).into(),
                10 | 40 => self.share.nonce = body.up_to(LONGEST_VALUE).into(),
                13 | 43 => self.vendor_ids.push(body.0.into()),
                11 => self.notifications.push(body.at(6).u16()?),
                41 => self.notifications.push(body.at(2).u16()?),
                // The payloads that follow are within this one, encrypted.
                46 | 53 => break,
                _ => {}
            }
        }
        Ok(())
    }

    fn read_proposals(&mut self, proposals: Reader<'_>) -> Result<(), Short> {
        for proposal in items(proposals.0) {
            let mut body = proposal?.1;
            let [_, _, spi_len, _] = body.array()?;
            let mut together = Algorithms::default();
            for transform in items(body.at(spi_len.into()).0) {
                let mut body = transform?.1;
                let (kind, id) = (body.u16()? >> 8, body.u16()?);
                if self.version.0 == 2 {
                    together.0.push((kind, id.into()));
                } else if self.proposals.len() < MOST_ITEMS {
                    self.proposals.push(Algorithms(attributes(body)?));
                }
            }
            self.proposals
                .extend((!together.0.is_empty() && self.proposals.len() < MOST_ITEMS).then_some(together));
        }
        Ok(())
    }
}
