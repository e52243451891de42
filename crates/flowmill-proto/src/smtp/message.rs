//! An SMTP transaction, as subscribers get it.

use std::fmt;

use crate::mail::Mail;

/// Who a mail is from and for, as the client told the server. A session without a mail gives one that has
/// only the client's name.
///
/// Addresses are the bytes that were sent, with their angle brackets and without parameters.
#[derive(Clone, Default)]
pub struct SmtpEnvelope {
    pub(super) helo: Vec<u8>,
    pub(super) sender: Vec<u8>,
    /// Each followed by a line feed.
    pub(super) recipients: Vec<u8>,
    pub(super) mail: Option<Mail>,
}

impl SmtpEnvelope {
    /// The name that the client gave itself.
    pub fn helo(&self) -> Option<&[u8]> {
        Some(&self.helo[..]).filter(|name| !name.is_empty())
    }

    /// The address in `MAIL FROM`. That of a bounce is `<>`.
    pub fn mail_from(&self) -> Option<&[u8]> {
        Some(&self.sender[..]).filter(|address| !address.is_empty())
    }

    /// The addresses in `RCPT TO`, whether or not the server accepted them.
    pub fn rcpt_to(&self) -> impl Iterator<Item = &[u8]> {
        self.recipients.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end)
    }

    /// The mail itself, once any of its text has been seen.
    pub fn mail(&self) -> Option<&Mail> {
        self.mail.as_ref()
    }
}

impl fmt::Debug for SmtpEnvelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [helo, sender, recipients] =
            [&self.helo, &self.sender, &self.recipients].map(|text| text.escape_ascii());
        write!(f, "SmtpEnvelope({helo}, {sender}, {recipients})")
    }
}
