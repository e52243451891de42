//! A mail as SMTP and POP3 carry it: its headers, its attachments and the URLs in its text.

mod reader;
mod urls;

use std::borrow::Cow;
use std::fmt;

use crate::common::mime::{Head, split_unquoted};
pub(crate) use reader::{Carrier, MailReader};

/// A mail, as far as it has been read. Texts are the bytes that were sent, with folded lines joined.
#[derive(Clone, Default)]
pub struct Mail {
    head: Vec<u8>,
    attachments: Vec<Vec<u8>>,
    urls: Vec<Vec<u8>>,
    has_ended: bool,
}

impl Mail {
    /// Each header's name and value.
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Cow<'_, [u8]>)> {
        Head(&self.head).iter()
    }

    /// The value of the first header with this name, whatever its letter case.
    pub fn header(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        Head(&self.head).get(name)
    }

    /// The values of all of them.
    pub fn headers_named(&self, name: &str) -> impl Iterator<Item = Cow<'_, [u8]>> {
        Head(&self.head).all(name)
    }

    /// The addresses in a header such as `To`, each with its display name.
    pub fn addresses(&self, name: &str) -> Vec<Vec<u8>> {
        let split = |value: Cow<'_, [u8]>| split_unquoted(&value, b',').map(Vec::from).collect::<Vec<_>>();
        self.headers_named(name).flat_map(split).collect()
    }

    /// The names of its first 64 attachments. Modules get them all [as files](flowmill_core::Module::on_file).
    pub fn attachments(&self) -> impl Iterator<Item = &[u8]> {
        self.attachments.iter().map(Vec::as_slice)
    }

    /// The first 256 HTTP and HTTPS URLs in its text, each once, in lower case, and without its scheme and password.
    pub fn urls(&self) -> impl Iterator<Item = &[u8]> {
        self.urls.iter().map(Vec::as_slice)
    }

    /// Whether it has been read to its end.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub(crate) fn memory(&self) -> usize {
        self.attachments
            .iter()
            .chain(&self.urls)
            .chain([&self.head])
            .map(|text| size_of_val(text) + text.capacity())
            .sum()
    }
}

impl fmt::Debug for Mail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mail({})", self.header("subject").unwrap_or_default().escape_ascii())
    }
}

/// Declares a message's fields like `fields!`, and adds those of Suricata's `email` for the mail in it.
macro_rules! fields_with_mail {
    ($type:ty as $message:ident { $($fields:tt)* } $direction:ident $($method:item)*) => {
        flowmill_core::fields! {
            $type as $message {
                $($fields)*
                email: section(mail in $message.mail()).$direction() {
                    status: text.keywords(&[]) = if mail.has_ended() { "PARSE_DONE" } else { "BODY_STARTED" },
                    from: text.keywords(&[Name("email.from")]) = mail.header("from"),
                    to: texts.keywords(&[]) = mail.addresses("to"),
                    cc: texts.keywords(&[]) = mail.addresses("cc"),
                    to_line: texts.for_rules().keywords(&[Name("email.to")]) = mail.headers_named("to"),
                    cc_line: texts.for_rules().keywords(&[Name("email.cc")]) = mail.headers_named("cc"),
                    subject: text.keywords(&[Name("email.subject")]) = mail.header("subject"),
                    date: text.keywords(&[Name("email.date")]) = mail.header("date"),
                    message_id: text.keywords(&[Name("email.message_id")]) = mail.header("message-id"),
                    x_mailer: text.keywords(&[Name("email.x_mailer")]) = mail.header("x-mailer"),
                    reply_to: text.keywords(&[Name("email.reply_to")]) = mail.header("reply-to"),
                    received: texts.keywords(&[Name("email.received")]) = mail.headers_named("received"),
                    attachment: texts.keywords(&[Name("email.attachment")]) = mail.attachments(),
                    url: texts.keywords(&[Name("email.url")]) = mail.urls(),
                },
            }
            $($method)*
        }
    };
}
pub(crate) use fields_with_mail;
