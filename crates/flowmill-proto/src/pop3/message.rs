//! A POP3 command and its reply, as subscribers get them.

use std::fmt;

use crate::common::text::unless_empty;
use crate::mail::Mail;

/// What stands for the command of a line with a client's credentials (RFC 5034).
pub(super) const SASL_DATA: &str = "<SASL DATA>";
const COMMANDS: [&str; 17] = [
    "APOP", "AUTH", "CAPA", "DELE", "LANG", "LIST", "NOOP", "PASS", "QUIT", "RETR", "RSET", "STAT", "STLS",
    "TOP", "UIDL", "USER", "UTF8",
];

/// A command and its reply. The greeting has no command.
#[derive(Clone, Default)]
pub struct Pop3Exchange {
    pub(super) command: Option<&'static str>,
    pub(super) arguments: Vec<u8>,
    /// The reply's first line, without its ending.
    pub(super) status_line: Vec<u8>,
    /// Its further lines, unless they are a mail.
    pub(super) lines: Vec<u8>,
    pub(super) mail: Option<Mail>,
    pub(super) transaction: u32,
}

impl Pop3Exchange {
    /// What a client's `line` asks for. A line that starts with no known command may be a secret, and is all arguments.
    pub(super) fn of_line(line: &[u8]) -> Self {
        let (verb, rest) = line.split_at(memchr::memchr(b' ', line).unwrap_or(line.len()));
        match COMMANDS.into_iter().find(|known| verb.eq_ignore_ascii_case(known.as_bytes())) {
            Some(command) => {
                Self { command: Some(command), arguments: rest.trim_ascii().into(), ..Self::default() }
            }
            None => Self { command: Some("<UNKNOWN>"), arguments: line.into(), ..Self::default() },
        }
    }

    /// The command in capitals, such as `RETR`. It is `<SASL DATA>` for a step of `AUTH`, and `<UNKNOWN>` for any other line.
    pub fn command(&self) -> Option<&'static str> {
        self.command
    }

    /// The words after it. Those of `PASS` are the password.
    pub fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        self.arguments.split(|&byte| byte == b' ').filter(|word| !word.is_empty())
    }

    /// How many of the first arguments are no secret.
    pub(super) fn public_arguments(&self) -> usize {
        match self.command.unwrap_or_default() {
            "APOP" | "AUTH" => 1,
            command if command == "PASS" || command.starts_with('<') => 0,
            _ => usize::MAX,
        }
    }

    /// Whether the server has said yes, if it has replied.
    pub fn is_accepted(&self) -> Option<bool> {
        self.status_line.first().map(|&sign| sign == b'+')
    }

    /// The reply's first line, after its `+OK` or `-ERR`.
    pub fn reply(&self) -> Option<&[u8]> {
        Some(unless_empty(&self.status_line)?.splitn(2, |&byte| byte == b' ').nth(1).unwrap_or_default())
    }

    /// The first 16 KiB of the further lines of a reply that is no mail, such as a listing.
    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.lines.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end)
    }

    /// The mail that `RETR` or `TOP` has fetched.
    pub fn mail(&self) -> Option<&Mail> {
        self.mail.as_ref()
    }

    pub(super) fn memory(&self) -> usize {
        self.arguments.capacity()
            + self.status_line.capacity()
            + self.lines.capacity()
            + self.mail().map_or(0, Mail::memory)
    }
}

impl fmt::Debug for Pop3Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pop3Exchange({} {})", self.command.unwrap_or("-"), self.status_line.escape_ascii())
    }
}
