//! The explicit messages of the Common Industrial Protocol (CIP volume 1, 2-4 and C-1.4).

use crate::common::variant;
use crate::common::wire::{Reader, Short};

const IS_RESPONSE: u8 = 0x80;
const GET_ATTRIBUTE_LIST: u8 = 0x03;
const MULTIPLE_SERVICE_PACKET: u8 = 0x0A;
const UNCONNECTED_SEND: u8 = 0x52;
const CONNECTION_MANAGER: u32 = 6;
/// How deeply services may be wrapped in others.
const MOST_DEPTH: usize = 4;

/// A step of the path to what a service acts on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "they are the specification's names")]
pub enum CipSegment {
    Class(u32),
    Instance(u32),
    Member(u32),
    ConnectionPoint(u32),
    Attribute(u32),
    /// The name of a tag.
    Symbol(Vec<u8>),
}

/// A request for a service, or its response.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CipService {
    /// Its code, without the bit that marks a response.
    pub code: u8,
    /// A request's path, as far as it is of the known kinds.
    pub path: Vec<CipSegment>,
    /// The attributes that a request names, in its path or in a list.
    pub attributes: Vec<u32>,
    /// A response's general status, which is 0 for success.
    pub status: Option<u8>,
    /// The first word of its additional status.
    pub extended_status: Option<u16>,
    /// The services that it carries, at any depth.
    pub carried: Vec<CipService>,
}

impl CipService {
    pub(super) fn read(bytes: &[u8], depth: usize) -> Result<Self, Short> {
        let mut reader = Reader(bytes);
        let first = reader.u8()?;
        let mut service = Self { code: first & !IS_RESPONSE, ..Self::default() };
        if first & IS_RESPONSE != 0 {
            let [_, status, words] = reader.array()?;
            service.status = Some(status);
            service.extended_status = Reader(reader.take(2 * usize::from(words))?).u16_le().ok();
        } else {
            let words = reader.len(1)?;
            let mut path = Reader(reader.take(2 * words)?);
            service.path.extend(std::iter::from_fn(|| read_segment(&mut path).ok()));
            let attribute =
                |segment: &CipSegment| variant!(segment, CipSegment::Attribute(number) => *number);
            service.attributes.extend(service.path.iter().filter_map(attribute));
        }
        match service.code {
            GET_ATTRIBUTE_LIST if service.status.is_none() => {
                for _ in 0..reader.u16_le()? {
                    service.attributes.push(reader.u16_le()?.into());
                }
            }
            // A response that refuses the whole packet has no list.
            MULTIPLE_SERVICE_PACKET if !reader.is_empty() => {
                let list = reader.0;
                let offsets =
                    (0..reader.u16_le()?).map(|_| reader.len_le(2)).collect::<Result<Vec<usize>, Short>>()?;
                for (&start, &end) in offsets.iter().zip(offsets.iter().skip(1).chain([&list.len()])) {
                    service.carry(list.get(start..end).ok_or(Short)?, depth)?;
                }
            }
            UNCONNECTED_SEND if service.class() == Some(CONNECTION_MANAGER) => {
                let len = reader.at(2).len_le(2)?;
                service.carry(reader.at(4).take(len)?, depth)?;
            }
            _ => {}
        }
        Ok(service)
    }

    fn carry(&mut self, bytes: &[u8], depth: usize) -> Result<(), Short> {
        if depth == MOST_DEPTH {
            return Err(Short);
        }
        let mut inner = Self::read(bytes, depth + 1)?;
        let deeper = std::mem::take(&mut inner.carried);
        self.carried.push(inner);
        self.carried.extend(deeper);
        Ok(())
    }

    /// The class in its path.
    pub fn class(&self) -> Option<u32> {
        self.path.iter().find_map(|segment| variant!(segment, CipSegment::Class(class) => *class))
    }

    /// The instance in its path.
    pub fn instance(&self) -> Option<u32> {
        self.path.iter().find_map(|segment| variant!(segment, CipSegment::Instance(instance) => *instance))
    }

    /// Itself, and those that it carries.
    pub fn all(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.carried)
    }
}

fn read_segment(path: &mut Reader<'_>) -> Result<CipSegment, Short> {
    let kind = path.u8()?;
    if kind == 0x91 {
        let name = path.counted(1)?;
        path.up_to(name.len() % 2);
        return Ok(CipSegment::Symbol(name.into()));
    }
    // A number of more than one byte comes after a pad byte.
    let number: u32 = match kind & 3 {
        0 => path.u8()?.into(),
        1 => path.u8().and(path.u16_le())?.into(),
        2 => path.u8().and(path.u32_le())?,
        _ => return Err(Short),
    };
    match kind & !3 {
        0x20 => Ok(CipSegment::Class(number)),
        0x24 => Ok(CipSegment::Instance(number)),
        0x28 => Ok(CipSegment::Member(number)),
        0x2C => Ok(CipSegment::ConnectionPoint(number)),
        0x30 => Ok(CipSegment::Attribute(number)),
        _ => Err(Short),
    }
}
