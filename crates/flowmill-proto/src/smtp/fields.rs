//! What events, filters and rules see of an SMTP transaction.

use flowmill_core::Keyword::Name;

use super::SmtpEnvelope;
use crate::mail::fields_with_mail;

fields_with_mail! {
    SmtpEnvelope as envelope {
        helo: text.to_server() = envelope.helo(),
        mail_from: text.to_server() = envelope.mail_from(),
        rcpt_to: texts.to_server() = envelope.rcpt_to(),
    }
    to_server
}
