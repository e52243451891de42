//! Taking the fields that rules want out of a message.

use std::fmt;
use std::ops::Range;

use flowmill_match::Literals;

use crate::field::{Field, FieldKind, ROOT_KEY, extend_key};
use crate::file::File;
use crate::flow::Direction;
use crate::message::{Fields, Message, Value};

/// The fields that are wanted, each with the id of its buffer.
#[derive(Clone, Default)]
pub struct WantedFields {
    /// A hash table by the fields' keys. It is at most a quarter full, and its length is a power of two.
    slots: Vec<Option<(u64, u32)>>,
    has_event_fields: bool,
}

impl WantedFields {
    /// The table of `fields`.
    pub fn new(fields: &[(Field, u32)]) -> Self {
        let has_event_fields = fields.iter().any(|(field, _)| field.is_in_events);
        let mut this = Self { slots: vec![None; (4 * fields.len()).next_power_of_two()], has_event_fields };
        for &(Field { key, .. }, id) in fields {
            let place = this.place(key);
            this.slots[place] = Some((key, id));
        }
        this
    }

    #[inline]
    fn place(&self, key: u64) -> usize {
        let mask = self.slots.len().wrapping_sub(1);
        let mut place = (key >> 24) as usize & mask;
        while let Some(Some((other, _))) = self.slots.get(place)
            && *other != key
        {
            place = (place + 1) & mask;
        }
        place
    }

    #[inline]
    fn id(&self, key: u64) -> Option<u32> {
        self.slots.get(self.place(key))?.map(|(_, id)| id)
    }
}

/// The buffers of one message.
#[derive(Default)]
pub struct BufferStore {
    /// Their texts back to back, and then padding for vector loads. A number has eight bytes, the highest first.
    pub text: Vec<u8>,
    /// Each one's id, and where its text is.
    pub entries: Vec<(u32, Range<usize>)>,
    /// Whether they are those of a later head, which lacks the fields of the first.
    pub is_apart: bool,
    /// The key of each open group or list, and whether it is a list.
    open: Vec<(u64, bool)>,
}

impl BufferStore {
    /// Replaces the buffers with those of the part of `message` that goes in `direction`, and of a `file` in it.
    #[inline]
    pub fn load(
        &mut self,
        message: &dyn Message,
        file: Option<&File>,
        direction: Direction,
        wanted: &WantedFields,
    ) {
        self.clear();
        let mut out = Buffers { wanted, store: self, offered: None };
        message.buffers(direction, &mut out);
        if let Some(file) = file {
            file.buffers(&mut out);
        }
        self.text.extend_from_slice(&[0; Literals::PADDING]);
    }

    /// Leaves no buffer.
    #[inline]
    pub fn clear(&mut self) {
        self.text.clear();
        self.entries.clear();
        self.is_apart = false;
        self.open.clear();
    }
}

/// Receives what rules may search in a message. Only what some rule wants is kept.
pub struct Buffers<'a> {
    pub(crate) wanted: &'a WantedFields,
    pub(crate) store: &'a mut BufferStore,
    /// During an audit, all fields that were given by their declarations.
    pub(crate) offered: Option<&'a mut Vec<Field>>,
}

impl fmt::Debug for Buffers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffers").finish_non_exhaustive()
    }
}

impl Buffers<'_> {
    /// Whether a rule wants any field that events have too. If not, listing those is work in vain.
    #[inline]
    pub fn wants_event_fields(&self) -> bool {
        self.wanted.has_event_fields
    }

    /// Whether a rule wants this field.
    #[inline]
    pub fn wants(&self, field: &Field) -> bool {
        self.offered.is_some() || self.wanted.id(field.key).is_some()
    }

    /// Says that this head has only the fields that come [apart](Field::apart), so that no rule takes the others for absent.
    pub fn set_apart(&mut self) {
        self.store.is_apart = true;
    }

    /// Gives a field the text that `write` appends, if a rule wants it.
    #[inline]
    pub fn write(&mut self, field: &Field, write: impl FnOnce(&mut Vec<u8>)) {
        if let Some(offered) = &mut self.offered {
            offered.push(*field);
        }
        self.add(field.key, write);
    }

    /// Gives a field its text.
    #[inline]
    pub fn put(&mut self, field: &Field, text: &[u8]) {
        self.write(field, |out| out.extend_from_slice(text));
    }

    /// Gives a field its number.
    #[inline]
    pub fn put_number(&mut self, field: &Field, number: u64) {
        self.put(field, &number.to_be_bytes());
    }

    #[inline]
    fn add(&mut self, key: u64, write: impl FnOnce(&mut Vec<u8>)) {
        if let Some(id) = self.wanted.id(key) {
            let start = self.store.text.len();
            write(&mut self.store.text);
            self.store.entries.push((id, start.min(self.store.text.len())..self.store.text.len()));
        }
    }

    fn key(&self, name: &str) -> u64 {
        match self.store.open.last() {
            Some(&(key, true)) => key,
            Some(&(key, false)) => extend_key(key, name),
            None => extend_key(ROOT_KEY, name),
        }
    }
}

impl Fields for Buffers<'_> {
    fn value(&mut self, name: &'static str, value: Value<'_>) {
        let key = self.key(name);
        if let Some(offered) = &mut self.offered {
            offered.push(Field { key, kind: FieldKind::of(value), ..Field::text(name) });
        }
        self.add(key, |out| match value {
            Value::Bytes(text) => out.extend_from_slice(text),
            Value::Number(number) => out.extend_from_slice(&number.to_be_bytes()),
            Value::Flag(flag) => out.extend_from_slice(&u64::from(flag).to_be_bytes()),
        });
    }

    fn open_group(&mut self, name: &'static str) {
        self.store.open.push((self.key(name), false));
    }

    fn open_list(&mut self, name: &'static str) {
        self.store.open.push((self.key(name), true));
    }

    fn close(&mut self) {
        self.store.open.pop();
    }
}
