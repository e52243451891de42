//! Suricata's keyword `modbus`, as in `modbus: unit 10, access write holding, address 500, value >200;`.
//!
//! A request has a number for each address that it accesses, made of the kind of access, the table, the address and
//! the value. So one range of those numbers says what a rule means.

use std::ops::RangeInclusive;

use super::message::{ModbusAccess, ModbusTable};
use crate::common::names::{Expansion, Names, number_named};

const ASSIGNED: [u8; 19] = [1, 2, 3, 4, 5, 6, 7, 8, 11, 12, 15, 16, 17, 20, 21, 22, 23, 24, 43];
const RESERVED: [u8; 11] = [9, 10, 13, 14, 41, 42, 90, 91, 125, 126, 127];
/// The bits are those of [`category`].
const CATEGORIES: Names =
    &[("assigned", 1), ("unassigned", 2), ("public", 3), ("user", 4), ("reserved", 8), ("all", 15)];
const TABLES: Names = &[
    ("coils", ModbusTable::Coils as u64),
    ("discretes", ModbusTable::DiscreteInputs as u64),
    ("holding", ModbusTable::HoldingRegisters as u64),
    ("input", ModbusTable::InputRegisters as u64),
];
/// The most addresses that one request may have.
const MOST_ADDRESSES: u16 = 2000;

/// The specification's annex A.
pub(super) fn category(function: u8) -> u64 {
    match function {
        _ if ASSIGNED.contains(&function) => 1,
        65..=72 | 100..=110 => 4,
        _ if RESERVED.contains(&function) => 8,
        _ => 2,
    }
}

/// Rules count addresses from 1, so one takes 17 bits.
fn number(is_write: bool, table: u64, address: u64, value: u64) -> u64 {
    u64::from(is_write) << 40 | table << 36 | address << 16 | value
}

/// A number for each address of an access, with the value that is written there.
pub(super) fn cells(access: ModbusAccess<'_>) -> impl Iterator<Item = u64> {
    let values =
        access.values().chain(std::iter::repeat(0)).take(access.quantity.clamp(1, MOST_ADDRESSES).into());
    (u64::from(access.address) + 1..)
        .zip(values)
        .map(move |(address, value)| number(access.is_write, access.table as u64, address, value.into()))
}

/// `N`, `>N`, `<N` or `N<>M`, which has neither end, as a range within `0..=most`.
fn range(text: &str, most: u64) -> Result<RangeInclusive<u64>, String> {
    let read = |digits: &str| number_named(&[], digits).map(|number| number.min(most));
    Ok(match (text.split_once("<>"), text.split_at_checked(1)) {
        (Some((low, high)), _) => read(low)? + 1..=read(high)?.saturating_sub(1),
        (_, Some((">", low))) => read(low)? + 1..=most,
        (_, Some(("<", high))) => 0..=read(high)?.saturating_sub(1),
        _ => read(text)?..=read(text)?,
    })
}

/// The test for the numbers in a range. A rule's own ranges have neither end.
fn within(first: u64, last: u64) -> String {
    if first == 0 { format!("<={last}") } else { format!("{}<>{}", first - 1, last + 1) }
}

fn access_tests(access: &str, address: Option<&str>, value: Option<&str>) -> Expansion {
    let (verb, table) = access.split_once(' ').unwrap_or((access, ""));
    let is_write = number_named(&[("read", 0), ("write", 1)], verb)? == 1;
    let addresses = address.map_or(Ok(0..=0x1_FFFF), |text| range(text, 0x1_FFFF))?;
    let values = value.map_or(Ok(0..=0xFFFF), |text| range(text, 0xFFFF))?;
    let tables = match table.trim() {
        "" if address.is_some() && is_write => {
            return Err("a write with an address needs `coils` or `holding`".into());
        }
        "" if address.is_some() => {
            return Ok(vec![("modbus.read_address", within(*addresses.start(), *addresses.end()))]);
        }
        "" => 0..=3,
        name => number_named(TABLES, name).map(|table| table..=table)?,
    };
    let first = number(is_write, *tables.start(), *addresses.start(), *values.start());
    let last = number(is_write, *tables.end(), *addresses.end(), *values.end());
    // Between several addresses, that range has all values too.
    let of_values = value.map(|_| ("modbus.written_value", within(*values.start(), *values.end())));
    Ok([("modbus.cell", within(first, last))].into_iter().chain(of_values).collect())
}

pub(super) fn expand(text: &str) -> Expansion {
    let items: Vec<(&str, &str)> =
        text.split(',').map(|item| item.trim().split_once(' ').unwrap_or((item.trim(), ""))).collect();
    let item = |name: &str| items.iter().find(|item| item.0 == name).map(|item| item.1.trim());
    let mut tests: Vec<(&'static str, String)> = Vec::new();
    for &(name, value) in &items {
        match (name, value.trim()) {
            ("unit", test) => tests.push(("modbus.request.unit_id", test.into())),
            ("function", number) if number.starts_with(char::is_numeric) => {
                tests.push(("modbus.request.function_raw", number.into()))
            }
            ("function", name) => {
                let bits = number_named(CATEGORIES, name.trim_start_matches('!'))?;
                tests.push((
                    "modbus.category",
                    format!("&{bits}{}=0", if name.starts_with('!') { "" } else { "!" }),
                ));
            }
            ("subfunction", number) => tests.push(("modbus.request.diagnostic.raw", number.into())),
            ("access", access) => tests.extend(access_tests(access, item("address"), item("value"))?),
            ("address" | "value", _) if item("access").is_some() => {}
            _ => return Err(format!("`{}` is not known here", name.escape_debug())),
        }
    }
    Ok(tests)
}
