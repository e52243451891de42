//! The one declaration of a message's field, which events, filters, rules and alerts all follow.

use crate::flow::Direction;
use crate::message::Value;

/// A field that a message may have.
///
/// Its path is the names of its groups and lists and its own, with dots between. What lies directly in
/// a list adds no name, so `queries.rrname` is in each group of the list `queries`.
///
/// Filters test it as `protocol.path`. That is its keyword in rules too, unless it has [others](Self::keywords): a
/// text is a sticky buffer, a number is compared as in `protocol.path:>3`, and a flag's bare keyword wants it set.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Field {
    #[doc(hidden)]
    pub path: &'static str,
    /// A hash of the path.
    #[doc(hidden)]
    pub key: u64,
    #[doc(hidden)]
    pub kind: FieldKind,
    #[doc(hidden)]
    pub is_in_events: bool,
    #[doc(hidden)]
    pub keywords: Option<&'static [Keyword]>,
    #[doc(hidden)]
    pub names: &'static [(&'static str, u64)],
    #[doc(hidden)]
    pub directions: [bool; 2],
    #[doc(hidden)]
    pub is_repeated: bool,
    #[doc(hidden)]
    pub is_common: bool,
    #[doc(hidden)]
    pub is_domain_name: bool,
    #[doc(hidden)]
    pub is_date: bool,
    #[doc(hidden)]
    pub apart: Option<Direction>,
    #[doc(hidden)]
    pub within: Option<&'static str>,
    #[doc(hidden)]
    pub is_in_updates: bool,
    #[doc(hidden)]
    pub is_indexed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum FieldKind {
    Text,
    Number,
    Flag,
    Body,
    Files,
}

impl FieldKind {
    pub(crate) fn of(value: Value<'_>) -> Self {
        match value {
            Value::Bytes(_) => Self::Text,
            Value::Number(_) => Self::Number,
            Value::Flag(_) => Self::Flag,
        }
    }
}

/// How a rule names a field. Each is in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keyword {
    /// A sticky buffer, as in `http.uri; content:"/a";`, or a comparison, as in `dns.opcode:5;`.
    Name(&'static str),
    /// It follows its content, as in `content:"/a"; http_uri;`.
    Modifier(&'static str),
    /// It takes a content, as in `uricontent:"/a";`.
    Content(&'static str),
    /// The same for a content whose letter case does not count, such as a hash in hexadecimal.
    CaselessContent(&'static str),
    /// It compares the length, as in `urilen:>9,raw;`, where the second text is the word after the comma.
    /// Without such a word, the field that was declared first is meant.
    Length(&'static str, &'static str),
    /// A letter after an expression, as in `pcre:"/a/U";`.
    PcreFlag(char),
    /// It takes no value and has a match save the field's texts, as `tls.store;` does with certificates.
    Store(&'static str),
}

/// A keyword whose value has a syntax of its own, such as `dnp3_obj:22,1`, with the function that turns a value into the
/// keywords and values that it stands for, or says what is wrong with it.
pub type Shorthand = (&'static str, fn(&str) -> Result<Vec<(&'static str, String)>, String>);

/// The key of the empty path.
pub(crate) const ROOT_KEY: u64 = 0xCBF2_9CE4_8422_2325;

/// The key of the path that goes on with `name`, by FNV-1a.
pub(crate) const fn extend_key(mut key: u64, name: &str) -> u64 {
    const PRIME: u64 = 0x0100_0000_01B3;
    key = (key ^ b'.' as u64).wrapping_mul(PRIME);
    let mut index: usize = 0;
    while index < name.len() {
        key = (key ^ name.as_bytes()[index] as u64).wrapping_mul(PRIME);
        index += 1;
    }
    key
}

impl Field {
    pub(crate) const fn new(path: &'static str, kind: FieldKind) -> Self {
        Self {
            path,
            key: extend_key(ROOT_KEY, path),
            kind,
            is_in_events: true,
            keywords: None,
            names: &[],
            directions: [true; 2],
            is_repeated: false,
            is_common: false,
            is_domain_name: false,
            is_date: false,
            apart: None,
            within: None,
            is_in_updates: false,
            is_indexed: false,
        }
    }

    /// A field with [`Value::Bytes`].
    pub const fn text(path: &'static str) -> Self {
        Self::new(path, FieldKind::Text)
    }

    /// A field with [`Value::Number`].
    pub const fn number(path: &'static str) -> Self {
        Self::new(path, FieldKind::Number)
    }

    /// A field with [`Value::Flag`].
    pub const fn flag(path: &'static str) -> Self {
        Self::new(path, FieldKind::Flag)
    }

    /// The body, as a buffer for rules. If the parser [has files](crate::Parser::HAS_FILES) and
    /// [yields no bodies](crate::Yields::HeadsAndBodies), each file stands for it.
    pub const fn body(path: &'static str) -> Self {
        Self::new(path, FieldKind::Body).for_rules()
    }

    /// Keeps it out of events and filters. [`Message::buffers`](crate::Message::buffers) writes it.
    pub const fn for_rules(self) -> Self {
        Self { is_in_events: false, ..self }
    }

    /// Gives it these keywords, which may be none, in place of `protocol.path`.
    ///
    /// Fields with the same first keyword are one buffer, even in different protocols. If that keyword starts with
    /// the name of another protocol, as where two share their messages, the field keeps `protocol.path`.
    pub const fn keywords(self, keywords: &'static [Keyword]) -> Self {
        Self { keywords: Some(keywords), ..self }
    }

    /// Lets rules write these names for a number's values.
    pub const fn names(self, names: &'static [(&'static str, u64)]) -> Self {
        Self { names, ..self }
    }

    /// Says that its number is a time in UTC such as 20151022235959, which rules write as `2015-10-22T23:59:59`.
    pub const fn date(self) -> Self {
        Self { is_date: true, ..self }
    }

    /// Says that only a client sends it.
    pub const fn to_server(self) -> Self {
        Self { directions: [true, false], ..self }
    }

    /// Says that only a server sends it.
    pub const fn to_client(self) -> Self {
        Self { directions: [false, true], ..self }
    }

    /// Says that a message may have several, so that a rule which names it twice may mean two of them.
    pub const fn repeated(self) -> Self {
        Self { is_repeated: true, ..self }
    }

    /// Says that it is a [repeated](Self::repeated) number of which a rule may choose one, as in `keyword:5,-1`, or `all`.
    pub const fn indexed(self) -> Self {
        Self { is_indexed: true, is_repeated: true, ..self }
    }

    /// Says that it may get its value after the head, in [an update](crate::Parse::emit_update). A rule that names it is
    /// tried on heads and on updates, and matches once in each direction of a transaction.
    pub const fn in_updates(self) -> Self {
        Self { is_in_updates: true, ..self.for_rules() }
    }

    /// Says that in `direction` it comes in a later head than the other fields. No rule can then combine them.
    /// That head [says so too](crate::Buffers::set_apart).
    pub const fn apart(self, direction: Direction) -> Self {
        Self { apart: Some(direction), ..self }
    }

    /// Says that most messages have one of a few texts in it, so that a rule's fast pattern is better taken from
    /// another field. Like the next two, this changes only the speed.
    pub const fn common(self) -> Self {
        Self { is_common: true, ..self }
    }

    /// Says that it is a domain name, which rules mostly search with `dotprefix`.
    pub const fn domain_name(self) -> Self {
        Self { is_domain_name: true, ..self }
    }

    /// Says that its text is always a part of that of `other`, so that one pass over that serves both.
    pub const fn within(self, other: Self) -> Self {
        Self { within: Some(other.path), ..self }
    }
}
