//! What events, filters and rules see of an SMTP transaction.

use flowmill_core::{Field, Fields, Message};

use super::SmtpEnvelope;

pub(super) const DECLARED: &[Field] = &[
    Field::text("helo").to_server(),
    Field::text("mail_from").to_server(),
    Field::text("rcpt_to").to_server().repeated(),
];

impl Message for SmtpEnvelope {
    fn fields(&self, out: &mut dyn Fields) {
        if let Some(name) = self.helo() {
            out.bytes("helo", name);
        }
        if let Some(address) = self.mail_from() {
            out.bytes("mail_from", address);
        }
        if !self.recipients.is_empty() {
            out.open_list("rcpt_to");
            self.rcpt_to().for_each(|address| out.bytes("address", address));
            out.close();
        }
    }
}
