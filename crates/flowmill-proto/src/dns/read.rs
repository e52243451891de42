//! The wire format (RFC 1035, 4.1).

use super::message::{DnsMessage, Entry, kind};
use crate::common::text::Span;
use crate::common::wire::{Reader, Short};

const MAX_NAME: usize = 255;
/// A name has up to 127 labels, and so needs no more pointers.
const MAX_POINTERS: usize = 127;

/// Gives each label of the name at `reader` to `label`, following pointers into `message`.
#[inline(always)]
fn walk_name<'a>(
    reader: &mut Reader<'a>,
    message: &'a [u8],
    mut label: impl FnMut(&[u8]),
) -> Result<(), Short> {
    let (mut place, mut room, mut pointers) = (*reader, MAX_NAME, 0);
    loop {
        let first = place.len(1)?;
        if first >= 0xC0 && pointers < MAX_POINTERS {
            let target = (first & 0x3F) << 8 | place.len(1)?;
            if pointers == 0 {
                *reader = place;
            }
            (place, pointers) = (Reader(message).at(target), pointers + 1);
        } else if first >= 0x40 || first >= room {
            return Err(Short);
        } else if first > 0 {
            label(place.take(first)?);
            room -= first + 1;
        } else {
            if pointers == 0 {
                *reader = place;
            }
            return Ok(());
        }
    }
}

/// Whether the sections that the header announces fill the message.
pub(super) fn is_sound(message: &[u8]) -> bool {
    let walk = || {
        let mut reader = Reader(message).at(4);
        let (questions, records) = (reader.len(2)?, reader.len(2)? + reader.len(2)? + reader.len(2)?);
        for index in 0..questions + records {
            walk_name(&mut reader, message, |_| {})?;
            reader.take(4)?;
            if index >= questions {
                reader.take(4).and(reader.counted(2))?;
            }
        }
        Ok(reader.is_empty())
    };
    matches!(walk(), Ok::<_, Short>(true))
}

impl DnsMessage {
    /// Reads as much of `message` as is sound, and returns whether that is all that it announces.
    pub(super) fn load(&mut self, message: &[u8]) -> bool {
        self.text.clear();
        self.entries.clear();
        self.ends = [0; 4];
        self.read_sections(message).is_ok()
    }

    fn read_sections(&mut self, message: &[u8]) -> Result<(), Short> {
        let mut reader = Reader(message);
        (self.id, self.flags) = (reader.u16()?, reader.u16()?);
        let counts = [reader.u16()?, reader.u16()?, reader.u16()?, reader.u16()?];
        for (section, count) in counts.into_iter().enumerate() {
            for _ in 0..count {
                let name = self.read_name(&mut reader, message)?;
                let mut entry = Entry { name, kind: reader.u16()?, class: reader.u16()?, ..Entry::default() };
                if section > 0 {
                    entry.ttl = reader.u32()?;
                    self.read_data(&mut entry, Reader(reader.counted(2)?), message)?;
                }
                self.entries.push(entry);
                self.ends[section..].fill(self.entries.len());
            }
        }
        Ok(())
    }

    #[inline]
    fn read_name<'a>(&mut self, reader: &mut Reader<'a>, message: &'a [u8]) -> Result<Span, Short> {
        let start = self.text.len();
        walk_name(reader, message, |label| {
            self.text.extend_from_slice(label);
            self.text.push(b'.');
        })?;
        Ok(Span::new(start, start.max(self.text.len().saturating_sub(1))))
    }

    fn read_data<'a>(
        &mut self,
        entry: &mut Entry,
        mut data: Reader<'a>,
        message: &'a [u8],
    ) -> Result<(), Short> {
        // The numbers before the names, and how many of those there are.
        let (before, names) = match entry.kind {
            // A dynamic update names a set of records without giving any.
            _ if data.is_empty() => (0, 0),
            kind::NS | kind::CNAME | kind::PTR | kind::DNAME => (0, 1),
            kind::MX => (2, 1),
            kind::SRV => (6, 1),
            kind::SOA => (0, 2),
            _ => (0, 0),
        };
        let numbers = data.take(before)?;
        for name in &mut entry.names[..names] {
            *name = self.read_name(&mut data, message)?;
        }
        let start = self.text.len();
        self.text.extend_from_slice(numbers);
        while entry.kind == kind::TXT
            && let Ok(string) = data.counted(1)
        {
            self.text.extend_from_slice(string);
        }
        self.text.extend_from_slice(data.0);
        entry.data = Span::new(start, self.text.len());
        Ok(())
    }
}
