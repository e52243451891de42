//! Parsed messages, and how code that knows no protocol reads them.

use std::any::Any;
use std::ops::Range;

use crate::buffers::Buffers;
use crate::flow::Direction;
use crate::label::Label;

/// What a parser produces.
///
/// A subscriber takes the concrete type. The event log and other protocol-blind code take the named
/// fields. A message is lent, so that its parser can reuse the buffers.
#[allow(unused_variables)]
pub trait Message: Any + Send {
    /// Lists the fields that the message has, each under a fixed name.
    fn fields(&self, out: &mut dyn Fields);

    /// Gives rules the part of the message that goes in `direction`, by the protocol's roles. The default lists the
    /// fields. A message that has fields [for rules alone](crate::Field::for_rules) adds them here.
    fn buffers(&self, direction: Direction, out: &mut Buffers<'_>) {
        self.fields(out);
    }

    /// Which way it goes by the protocol's roles, if it says so itself, as where both ends send requests.
    fn role(&self) -> Option<Direction> {
        None
    }

    /// The id that it got from [`Parse::new_transaction`](crate::Parse::new_transaction), if it keeps one.
    fn transaction(&self) -> Option<u32> {
        None
    }

    /// Whether the numbers in its buffers have their lowest byte first. A rule reads them that way if it says `dce`.
    fn is_little_endian(&self) -> bool {
        false
    }

    /// The files in a `window` on a body that goes to the server, as in a form with several parts. The default takes
    /// the whole body for one file. `is_at_start` says whether the window has the body's first byte.
    fn uploads<'a>(&self, window: &'a [u8], is_at_start: bool) -> Option<Vec<FilePart<'a>>> {
        None
    }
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

    /// Starts a group that an event has beside its protocol's, as `email` is beside `smtp`. Nothing but another
    /// section may follow its [`close`](Self::close). For filters and rules it is a group like any other.
    #[inline]
    fn open_section(&mut self, name: &'static str) {
        self.open_group(name);
    }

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

    /// One or the other.
    #[inline]
    fn bytes_or_password(&mut self, name: &'static str, bytes: &[u8], is_password: bool) {
        if is_password { self.password(name, bytes) } else { self.bytes(name, bytes) }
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

    /// A numeric field that may be negative or have a fraction, such as a measurement. Only events keep those. Filters
    /// and rules get its whole part, or 0.
    fn real(&mut self, name: &'static str, number: f64) {
        self.number(name, number as u64);
    }

    /// A yes-or-no field.
    #[inline]
    fn flag(&mut self, name: &'static str, flag: bool) {
        self.value(name, Value::Flag(flag));
    }
}

/// Where a URL such as `ftp://user:password@host/` has its password, with the colon (RFC 3986, 3.2.1).
#[inline]
pub fn password_in(url: &[u8]) -> Option<Range<usize>> {
    let scheme_len = url.iter().position(|&byte| byte == b'/')?;
    let rest =
        url[scheme_len..].strip_prefix(b"//").filter(|_| scheme_len == 0 || url[scheme_len - 1] == b':')?;
    let authority = rest.split(|byte| matches!(byte, b'/' | b'?' | b'#')).next()?;
    let at = authority.iter().rposition(|&byte| byte == b'@')?;
    let colon = authority[..at].iter().position(|&byte| byte == b':')?;
    Some(scheme_len + 2 + colon..scheme_len + 2 + at)
}

/// A file in a window on a body.
#[derive(Clone, Copy, Debug)]
pub struct FilePart<'a> {
    /// What the window has of it.
    pub bytes: &'a [u8],
    /// Whether those are its first bytes.
    pub has_start: bool,
    /// Whether they are its last.
    pub has_end: bool,
}

/// What the engine knows of a message, or of its head or body.
#[derive(Clone, Copy, Debug)]
pub struct MessageInfo {
    /// The type of its event.
    pub event: Label,
    /// Which way it goes on the wire.
    pub direction: Direction,
    /// Which way it goes by the protocol's roles.
    pub role: Direction,
    /// Whether a body may follow this head.
    pub has_body: bool,
    /// Whether this head is [an update](crate::Parse::emit_update).
    pub is_update: bool,
    /// Whether the sender waits for an answer to each piece of this file.
    pub awaits_answer: bool,
    /// The id of its transaction.
    pub transaction: u32,
}
