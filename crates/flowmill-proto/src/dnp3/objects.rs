//! The object headers of an application fragment, and the points behind them (IEEE 1815, 4.2.2.7).

use super::layouts::{Form, Layout, is_sized_by_variation, layout};
use crate::common::wire::{Reader, Short};

/// The most objects and points that are read in one fragment.
const MOST_OBJECTS: usize = 2048;
const MOST_POINTS: usize = 16_384;

/// Why the objects of a fragment were not all read. It is the name of a limit.
pub(super) type Unread = &'static str;
const MALFORMED: Unread = "dnp3.malformed";

/// An object header with its points.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Dnp3Object {
    /// The kind of its points, such as 30 for analog inputs.
    pub group: u8,
    /// How they are written.
    pub variation: u8,
    /// How their indexes and their number are written.
    pub qualifier: u8,
    /// The first index, or 0 if it has no range.
    pub start: u32,
    /// The last index, or 0.
    pub stop: u32,
    /// How many points it names.
    pub count: u32,
    /// Those that were sent. A request to read has none, or only their indexes.
    pub points: Vec<Dnp3Point>,
}

/// One input, output, counter or the like.
#[derive(Clone, Debug, Default)]
pub struct Dnp3Point {
    /// Which of its group it is.
    pub index: u32,
    pub(super) prefix: u32,
    pub(super) size: Option<u32>,
    layout: Layout,
    bytes: Vec<u8>,
}

impl Dnp3Point {
    /// The form of a value, and the offset of its first bit.
    fn find(&self, name: &str) -> Option<(Form, usize)> {
        let mut offset: usize = 0;
        for &(known, form) in self.layout.iter().copied().flatten() {
            if known == name {
                return Some((form, offset));
            }
            offset += form.bits();
        }
        None
    }

    /// The bits of the value with this name in events, such as `state` or `count`.
    pub fn number(&self, name: &str) -> Option<u64> {
        let (form, offset) = self.find(name)?;
        let bytes = self.bytes.get(offset / 8..(offset + form.bits()).div_ceil(8))?;
        let bits = bytes.iter().rfold(0, |bits: u64, &byte| bits << 8 | u64::from(byte));
        Some(bits >> (offset % 8) & u64::MAX.checked_shr(64 - form.bits() as u32)?)
    }

    /// The value of an analog point.
    pub fn value(&self) -> Option<f64> {
        let bits = self.number("value")?;
        Some(match self.find("value")?.0 {
            Form::Signed(16) => (bits as i16).into(),
            Form::Signed(_) => (bits as i32).into(),
            Form::Float => f32::from_bits(bits as u32).into(),
            Form::Double => f64::from_bits(bits),
            _ => bits as f64,
        })
    }

    /// The text with this name in events, such as `filename`.
    pub fn text(&self, name: &str) -> Option<&[u8]> {
        self.bytes.get(self.find(name)?.1 / 8..)
    }
}

/// Reads objects until `reader` is empty. With `has_values` false, they only name points.
pub(super) fn read_objects(
    mut reader: Reader<'_>,
    has_values: bool,
    objects: &mut Vec<Dnp3Object>,
) -> Result<(), Unread> {
    let mut points_left = MOST_POINTS;
    while !reader.is_empty() {
        if objects.len() == MOST_OBJECTS {
            return Err("dnp3.too_many_objects");
        }
        let mut object = Dnp3Object::read_header(&mut reader).map_err(|_| MALFORMED)?;
        let result = object.read_points(&mut reader, has_values, points_left);
        points_left -= object.points.len();
        objects.push(object);
        result?;
    }
    Ok(())
}

impl Dnp3Object {
    pub(super) fn prefix_code(&self) -> u8 {
        self.qualifier >> 4 & 7
    }

    pub(super) fn range_code(&self) -> u8 {
        self.qualifier & 0x0F
    }

    fn read_header(reader: &mut Reader<'_>) -> Result<Self, Short> {
        let [group, variation, qualifier] = reader.array()?;
        let mut object = Self { group, variation, qualifier, ..Self::default() };
        match object.range_code() {
            code @ 0..=5 => {
                object.start = reader.len_le(1 << (code % 3))? as u32;
                object.stop = reader.len_le(1 << (code % 3))? as u32;
                object.count = object.stop.checked_sub(object.start).ok_or(Short)?.saturating_add(1);
            }
            6 => {}
            code @ 7..=9 => object.count = reader.len_le(1 << (code - 7))? as u32,
            11 => object.count = reader.u8()?.into(),
            _ => return Err(Short),
        }
        Ok(object)
    }

    fn read_points(&mut self, reader: &mut Reader<'_>, has_values: bool, most: usize) -> Result<(), Unread> {
        let code = self.prefix_code();
        let is_sized = code >= 4;
        let prefix_len: usize = if code == 0 { 0 } else { 1 << ((code - 1) % 3) };
        let has_values = has_values || is_sized;
        if self.count == 0 || !has_values && code == 0 {
            return Ok(());
        } else if self.count as usize > most {
            return Err("dnp3.too_many_points");
        }
        let layout = match layout(self.group, self.variation).filter(|_| has_values) {
            None if has_values && !is_sized => return Err("dnp3.unknown_object"),
            layout => layout.unwrap_or_default(),
        };
        let bits: usize = layout.iter().copied().flatten().map(|value| value.1.bits()).sum();
        let is_packed = !bits.is_multiple_of(8);
        let len =
            if has_values && is_sized_by_variation(self.group) { self.variation.into() } else { bits / 8 };
        if len == 0 && code == 0 && !is_packed {
            return Ok(());
        }
        let packed_len = if is_packed { (self.count as usize * bits).div_ceil(8) } else { 0 };
        let packed = reader.take(packed_len).map_err(|_| MALFORMED)?;
        for nth in 0..self.count {
            let prefix = reader.len_le(prefix_len).map_err(|_| MALFORMED)? as u32;
            let size = is_sized.then_some(prefix);
            let offset = nth as usize * bits;
            let bytes = match packed.get(offset / 8) {
                Some(byte) => vec![byte >> (offset % 8)],
                None => reader.take(size.map_or(len, |size| size as usize)).map_err(|_| MALFORMED)?.into(),
            };
            let index = if (1..=3).contains(&code) { prefix } else { self.start.wrapping_add(nth) };
            self.points.push(Dnp3Point { index, prefix, size, layout, bytes });
        }
        Ok(())
    }
}
