//! The fields of any message as a value that can be kept, compared, sent to another thread and serialised.

use crate::message::{Fields, Message, Value, password_in};

/// A copy of a message's fields, as its event has them. Passwords are left out.
///
/// With the feature `serde` it is `Serialize`, and so are `dyn Message` and the built-in messages. Text that is not UTF-8
/// then gets replacement characters. To keep a built-in message with its methods, clone it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OwnedValue {
    /// Text as it came from the wire.
    Bytes(Vec<u8>),
    /// A count or code.
    Number(u64),
    /// Yes or no.
    Flag(bool),
    /// A sequence.
    List(Vec<OwnedValue>),
    /// Named fields. A whole message is one of these.
    Group(Vec<(&'static str, OwnedValue)>),
}

impl OwnedValue {
    /// The fields of `message`.
    pub fn of(message: &dyn Message) -> Self {
        let mut copier = Copier { whole: Self::Group(Vec::new()), open: Vec::new() };
        message.fields(&mut copier);
        copier.whole
    }

    /// The value at a path such as `queries.0.rrname`, whose parts are names of fields and places in lists.
    pub fn get(&self, path: &str) -> Option<&Self> {
        path.split('.').try_fold(self, |value, part| match value {
            Self::Group(fields) => fields.iter().find(|(name, _)| *name == part).map(|(_, value)| value),
            Self::List(items) => items.get(part.parse::<usize>().ok()?),
            _ => None,
        })
    }
}

impl From<&str> for OwnedValue {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

struct Copier {
    whole: OwnedValue,
    /// The groups and lists that have not been closed, the innermost last.
    open: Vec<(&'static str, OwnedValue)>,
}

impl Copier {
    fn add(&mut self, name: &'static str, value: OwnedValue) {
        match self.open.last_mut().map_or(&mut self.whole, |(_, innermost)| innermost) {
            OwnedValue::Group(fields) => fields.push((name, value)),
            OwnedValue::List(items) => items.push(value),
            _ => {}
        }
    }
}

impl Fields for Copier {
    fn value(&mut self, name: &'static str, value: Value<'_>) {
        let value = match value {
            Value::Bytes(bytes) => OwnedValue::Bytes(bytes.into()),
            Value::Number(number) => OwnedValue::Number(number),
            Value::Flag(flag) => OwnedValue::Flag(flag),
        };
        self.add(name, value);
    }

    fn open_group(&mut self, name: &'static str) {
        self.open.push((name, OwnedValue::Group(Vec::new())));
    }

    fn open_list(&mut self, name: &'static str) {
        self.open.push((name, OwnedValue::List(Vec::new())));
    }

    fn close(&mut self) {
        if let Some((name, value)) = self.open.pop() {
            self.add(name, value);
        }
    }

    fn password(&mut self, _: &'static str, _: &[u8]) {}

    fn url(&mut self, name: &'static str, url: &[u8]) {
        let password = password_in(url).unwrap_or_default();
        self.add(name, OwnedValue::Bytes([&url[..password.start], &url[password.end..]].concat()));
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for OwnedValue {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bytes(bytes) => serializer.serialize_str(&String::from_utf8_lossy(bytes)),
            Self::Number(number) => serializer.serialize_u64(*number),
            Self::Flag(flag) => serializer.serialize_bool(*flag),
            Self::List(items) => serializer.collect_seq(items),
            Self::Group(fields) => serializer.collect_map(fields.iter().map(|(name, value)| (name, value))),
        }
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for dyn Message {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        OwnedValue::of(self).serialize(serializer)
    }
}
