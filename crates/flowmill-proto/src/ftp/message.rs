//! An FTP command and its replies, as subscribers get them.

use std::fmt;

use super::data;
use crate::detect::starts_with_any;

/// A command on an FTP control connection, and the replies to it. The greeting has no command.
#[derive(Clone, Default)]
pub struct FtpExchange {
    /// The line without its ending, and with the verb in capitals.
    pub(super) line: Vec<u8>,
    pub(super) codes: Vec<u16>,
    /// The replies' lines without their codes, each followed by a line feed.
    pub(super) text: Vec<u8>,
    /// Whether the command tells the server to connect to another host than the client (RFC 2577, 3).
    pub(super) is_bounce: bool,
    /// Whether it is known that the command gets no reply.
    pub(super) is_given_up: bool,
    /// Whether only the start of the command is kept, and of the replies.
    pub(super) is_truncated: [bool; 2],
    /// It has one from its command on, or else from when it is emitted.
    pub(super) transaction: Option<u32>,
}

impl FtpExchange {
    fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.line.splitn(2, |&byte| byte == b' ')
    }

    /// The command in capitals, such as `RETR`, or nothing if none was seen.
    pub fn command(&self) -> &str {
        self.parts().next().and_then(|verb| str::from_utf8(verb).ok()).unwrap_or_default()
    }

    /// What follows it, as the bytes that were sent. That of `PASS` is the password.
    pub fn argument(&self) -> Option<&[u8]> {
        self.parts().nth(1)
    }

    /// The argument, if it holds a password.
    pub(super) fn password(&self) -> Option<&[u8]> {
        let argument = self.argument()?;
        let changes_password = || starts_with_any(argument, &["PSWD ", "CPWD ", "CHPASS ", "PASSWD "]);
        (matches!(self.command(), "PASS" | "ACCT") || self.command() == "SITE" && changes_password())
            .then_some(argument)
    }

    /// The replies' codes, such as 150 and 226.
    pub fn codes(&self) -> &[u16] {
        &self.codes
    }

    /// The replies' lines, without their codes.
    pub fn replies(&self) -> impl Iterator<Item = &[u8]> {
        self.text.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end)
    }

    /// The port of the data connection that a `PORT`, `EPRT`, `PASV` or `EPSV` sets up (RFC 2428).
    pub fn data_port(&self) -> Option<u16> {
        self.replied_port().or_else(|| data::port_of_command(self.command(), self.argument()?))
    }

    pub(super) fn replied_port(&self) -> Option<u16> {
        data::port_of_reply(*self.codes.last()?, self.replies().last()?)
    }
}

impl fmt::Debug for FtpExchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FtpExchange({} {:?})", self.line.escape_ascii(), self.codes)
    }
}
