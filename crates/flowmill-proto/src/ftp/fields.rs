//! What events, filters and rules see of an FTP command and its replies.

use flowmill_core::{Field, Fields, Message};
use memchr::memmem;

use super::FtpExchange;

pub(super) const DECLARED: &[Field] = &[
    Field::text("command").to_server().common(),
    Field::text("command_data").to_server(),
    Field::text("completion_code").to_client().repeated().common(),
    Field::text("reply").to_client().repeated(),
    // A command and its replies both show these, so a rule would match twice.
    Field::number("dynamic_port").keywords(&[]),
    Field::text("reply_received").keywords(&[]),
];

/// The names are those of Suricata's EVE records.
impl Message for FtpExchange {
    fn fields(&self, out: &mut dyn Fields) {
        if !self.line.is_empty() {
            out.bytes("command", self.command().as_bytes());
        }
        let password = self.password();
        match self.argument() {
            Some(argument) if password.is_some() => out.password("command_data", argument),
            Some(argument) => out.bytes("command_data", argument),
            None => {}
        }
        if !self.codes.is_empty() {
            out.open_list("completion_code");
            self.codes
                .iter()
                .for_each(|&code| out.bytes("code", itoa::Buffer::new().format(code).as_bytes()));
            out.close();
            out.open_list("reply");
            for line in self.replies() {
                // A server that does not understand a command may repeat it.
                let is_echo = password.is_some_and(|password| memmem::find(line, password).is_some())
                    && self.codes.last().is_some_and(|code| (500..=504).contains(code));
                if is_echo { out.password("line", line) } else { out.bytes("line", line) }
            }
            out.close();
        }
        if let Some(port) = self.data_port() {
            out.number("dynamic_port", port.into());
        }
        out.bytes("reply_received", if self.codes.is_empty() { b"no" } else { b"yes" });
    }

    fn transaction(&self) -> Option<u32> {
        self.transaction
    }
}
