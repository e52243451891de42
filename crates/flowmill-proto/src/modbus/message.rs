//! A Modbus request and its response, as subscribers get them.

use crate::common::wire::Reader;

/// The length of the MBAP header, whose last byte is the unit.
pub(super) const HEADER_LEN: usize = 7;
const IS_EXCEPTION: u8 = 0x80;

/// One of the four tables of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "they are the specification's names")]
pub enum ModbusTable {
    Coils,
    DiscreteInputs,
    HoldingRegisters,
    InputRegisters,
}

/// What a request reads or writes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ModbusAccess<'a> {
    /// The table.
    pub table: ModbusTable,
    /// Whether it writes.
    pub is_write: bool,
    /// The first address, counted from 0 as on the wire.
    pub address: u16,
    /// How many there are.
    pub quantity: u16,
    /// The bits or the words that are written, as they were sent.
    pub data: &'a [u8],
}

/// A request or a response, with its header.
#[derive(Clone, Debug)]
pub struct ModbusPdu(pub(super) Vec<u8>);

impl ModbusPdu {
    pub(super) fn word_at(&self, offset: usize) -> Option<u16> {
        Reader(&self.0).at(offset).u16().ok()
    }

    /// The device behind a gateway that it is for.
    pub fn unit(&self) -> u8 {
        self.0[HEADER_LEN - 1]
    }

    /// Its function, such as 3 for reading holding registers.
    pub fn function(&self) -> u8 {
        self.0[HEADER_LEN] & !IS_EXCEPTION
    }

    /// The code of a response that refuses.
    pub fn exception(&self) -> Option<u8> {
        self.data().first().copied().filter(|_| self.0[HEADER_LEN] & IS_EXCEPTION != 0)
    }

    /// What follows the function.
    pub fn data(&self) -> &[u8] {
        &self.0[HEADER_LEN + 1..]
    }

    /// What it reads and writes, if it is a request. Only function 23 does both.
    pub fn accesses(&self) -> impl Iterator<Item = ModbusAccess<'_>> {
        let data = Reader(self.data());
        let access = move |table: ModbusTable, is_write: bool, offset: usize| {
            let (address, quantity) = (data.at(offset).u16().ok()?, data.at(offset + 2).u16().ok()?);
            Some(match self.function() {
                5 | 6 | 22 => {
                    ModbusAccess { table, is_write, address, quantity: 1, data: data.at(2).up_to(2) }
                }
                _ => ModbusAccess {
                    table,
                    is_write,
                    address,
                    quantity,
                    data: if is_write { data.at(offset + 5).0 } else { &[] },
                },
            })
        };
        let read = match self.function() {
            1 => access(ModbusTable::Coils, false, 0),
            2 => access(ModbusTable::DiscreteInputs, false, 0),
            3 | 23 => access(ModbusTable::HoldingRegisters, false, 0),
            4 => access(ModbusTable::InputRegisters, false, 0),
            _ => None,
        };
        let written = match self.function() {
            5 | 15 => access(ModbusTable::Coils, true, 0),
            6 | 16 | 22 => access(ModbusTable::HoldingRegisters, true, 0),
            23 => access(ModbusTable::HoldingRegisters, true, 4),
            _ => None,
        };
        read.into_iter().chain(written)
    }
}

impl ModbusAccess<'_> {
    /// The values that are written, in the order of their addresses. That of a coil is 0 or 1.
    pub fn values(self) -> impl Iterator<Item = u16> {
        (0..usize::from(self.quantity)).map_while(move |place| match self.table {
            ModbusTable::Coils => Some(u16::from(self.data.get(place / 8)? >> (place % 8) & 1)),
            _ => Reader(self.data).at(2 * place).u16().ok(),
        })
    }
}

/// A request with its response. Where only one was seen, the other is absent.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ModbusExchange {
    /// The request.
    pub request: Option<ModbusPdu>,
    /// The response.
    pub response: Option<ModbusPdu>,
    pub(super) transaction: u32,
}
