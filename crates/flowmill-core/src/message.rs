//! Parsed messages, and how code that knows no protocol reads them.

use std::any::Any;

/// What a parser produces.
///
/// A subscriber takes the concrete type. The event log and other protocol-blind code take the named
/// fields. A message is lent, so that its parser can reuse the buffers.
pub trait Message: Any + Send {
    /// Lists the fields that the message has, each under a fixed name.
    fn fields(&self, out: &mut dyn Fields);
}

impl dyn Message {
    /// The message as an `M`, if it is one.
    pub fn downcast_ref<M: Message>(&self) -> Option<&M> {
        (self as &dyn Any).downcast_ref()
    }
}

/// The value of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// Text as it came from the wire, which need not be UTF-8.
    Bytes(&'a [u8]),
    /// A count or code.
    Number(u64),
    /// Yes or no.
    Flag(bool),
}

/// Receives a message's fields. Within a list, names are ignored.
pub trait Fields {
    /// One field.
    fn value(&mut self, name: &'static str, value: Value<'_>);

    /// Starts a field that holds named fields, up to the matching [`close`](Self::close).
    fn open_group(&mut self, name: &'static str);

    /// Starts a field that holds a sequence, up to the matching [`close`](Self::close).
    fn open_list(&mut self, name: &'static str);

    /// Ends the innermost group or list.
    fn close(&mut self);

    /// A text field.
    #[inline]
    fn bytes(&mut self, name: &'static str, bytes: &[u8]) {
        self.value(name, Value::Bytes(bytes));
    }

    /// A text field that holds a password. The event log leaves it out unless it is asked for.
    #[inline]
    fn password(&mut self, name: &'static str, bytes: &[u8]) {
        self.bytes(name, bytes);
    }

    /// A text field with a URL. The event log leaves a password in it out unless that is asked for.
    #[inline]
    fn url(&mut self, name: &'static str, bytes: &[u8]) {
        self.bytes(name, bytes);
    }

    /// A numeric field.
    #[inline]
    fn number(&mut self, name: &'static str, number: u64) {
        self.value(name, Value::Number(number));
    }

    /// A yes-or-no field.
    #[inline]
    fn flag(&mut self, name: &'static str, flag: bool) {
        self.value(name, Value::Flag(flag));
    }
}

/// A field that a message may have, declared so that filters can be checked before a run.
///
/// Its path is the names of its groups and lists and its own, with dots between. What lies directly in
/// a list adds no name, so `queries.rrname` is in each group of the list `queries`.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    #[doc(hidden)]
    pub path: &'static str,
    #[doc(hidden)]
    pub kind: FieldKind,
}

#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub enum FieldKind {
    Text,
    Number,
    Flag,
}

impl Field {
    /// A field with [`Value::Bytes`].
    pub const fn text(path: &'static str) -> Self {
        Self { path, kind: FieldKind::Text }
    }

    /// A field with [`Value::Number`].
    pub const fn number(path: &'static str) -> Self {
        Self { path, kind: FieldKind::Number }
    }

    /// A field with [`Value::Flag`].
    pub const fn flag(path: &'static str) -> Self {
        Self { path, kind: FieldKind::Flag }
    }
}
