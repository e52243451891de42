//! An EtherNet/IP request and its response, as subscribers get them (CIP volume 2, chapter 2).

use super::cip::CipService;
use crate::common::wire::{Reader, Short};

pub(super) const HEADER_LEN: usize = 24;
const LIST_SERVICES: u16 = 0x04;
const LIST_IDENTITY: u16 = 0x63;
const REGISTER_SESSION: u16 = 0x65;
const SEND_RR_DATA: u16 = 0x6F;
const SEND_UNIT_DATA: u16 = 0x70;
/// The kinds of items in the common packet format.
const IDENTITY_ITEM: u16 = 0x0C;
const CONNECTED_DATA_ITEM: u16 = 0xB1;
const UNCONNECTED_DATA_ITEM: u16 = 0xB2;
const SERVICE_ITEM: u16 = 0x100;

/// What a device says of itself.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs, reason = "they are the attributes of the specification's identity object")]
pub struct EnipIdentity {
    pub vendor: u16,
    pub device_type: u16,
    pub product_code: u16,
    /// The major and the minor revision.
    pub revision: [u8; 2],
    pub status: u16,
    pub serial_number: u32,
    pub product_name: Vec<u8>,
    pub state: Option<u8>,
}

/// A request or a response.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EnipPdu {
    /// Its command, such as 0x63 for listing identities.
    pub command: u16,
    /// Its status, which is 0 for success.
    pub status: u32,
    /// The version of the encapsulation, where it names one.
    pub protocol_version: Option<u16>,
    /// The identity that a response lists.
    pub identity: Option<EnipIdentity>,
    /// The capabilities and the name of the service that a response lists.
    pub service: Option<(u16, Vec<u8>)>,
    /// The CIP message that it carries.
    pub cip: Option<CipService>,
    /// What a response repeats of its request: the sender's context, or the number of connected data.
    echo: u64,
}

/// A request with its response. Either may be missing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EnipExchange {
    /// The request.
    pub request: Option<EnipPdu>,
    /// The response.
    pub response: Option<EnipPdu>,
    pub(super) transaction: u32,
}

impl EnipPdu {
    /// Fills in what `bytes` say, up to the first fault.
    pub(super) fn read(&mut self, bytes: &[u8]) -> Result<(), Short> {
        let header = Reader(bytes);
        self.command = header.at(0).u16_le()?;
        self.status = header.at(8).u32_le()?;
        self.echo = header.at(12).u64_le()?;
        let mut data = header.at(HEADER_LEN);
        match self.command {
            _ if data.is_empty() => Ok(()),
            REGISTER_SESSION => data.u16_le().map(|version| self.protocol_version = Some(version)),
            LIST_SERVICES | LIST_IDENTITY => self.read_items(data),
            SEND_RR_DATA | SEND_UNIT_DATA => self.read_items(data.at(6)),
            _ => Ok(()),
        }
    }

    fn read_items(&mut self, mut items: Reader<'_>) -> Result<(), Short> {
        for _ in 0..items.u16_le()? {
            let kind = items.u16_le()?;
            let len = items.len_le(2)?;
            let mut item = Reader(items.take(len)?);
            match kind {
                IDENTITY_ITEM => {
                    self.protocol_version = Some(item.u16_le()?);
                    // The device's socket address lies between.
                    self.identity = Some(EnipIdentity::read(item.at(16))?);
                }
                SERVICE_ITEM => {
                    self.protocol_version = Some(item.u16_le()?);
                    let capabilities = item.u16_le()?;
                    self.service = Some((capabilities, item.until(0).unwrap_or(item.0).into()));
                }
                CONNECTED_DATA_ITEM => {
                    self.echo = item.u16_le()?.into();
                    self.cip = Some(CipService::read(item.0, 0)?);
                }
                UNCONNECTED_DATA_ITEM => self.cip = Some(CipService::read(item.0, 0)?),
                _ => {}
            }
        }
        Ok(())
    }

    /// It is the same for a request and its response.
    pub(super) fn key(&self) -> u64 {
        self.echo ^ u64::from(self.command).rotate_right(16)
    }

    /// Whether it is a response, if its content shows that. The answer to a broadcast opens a flow of its own.
    pub(super) fn is_response(&self) -> Option<bool> {
        let is_list = self.identity.is_some() || self.service.is_some();
        self.cip.as_ref().map(|service| service.status.is_some()).or(is_list.then_some(true))
    }
}

impl EnipIdentity {
    fn read(mut item: Reader<'_>) -> Result<Self, Short> {
        Ok(Self {
            vendor: item.u16_le()?,
            device_type: item.u16_le()?,
            product_code: item.u16_le()?,
            revision: item.array()?,
            status: item.u16_le()?,
            serial_number: item.u32_le()?,
            product_name: item.counted(1)?.into(),
            state: item.u8().ok(),
        })
    }
}
