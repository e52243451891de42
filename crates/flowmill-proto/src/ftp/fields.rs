//! What events, filters and rules see of an FTP command and its replies.

use flowmill_core::Keyword::Name;
use flowmill_core::{Buffers, Direction, Field, Fields, Message};
use memchr::memmem;

use super::{FtpExchange, data};

// For rules, these two are in the command that names the port. One that a reply names is in both directions.
const PORT: Field = Field::number("announced_port").for_rules().keywords(&[Name("ftp.dynamic_port")]);
const MODE: Field = Field::number("mode_number")
    .for_rules()
    .keywords(&[Name("ftp.mode")])
    .names(&[("active", 0), ("passive", 1)]);
const BOUNCE: Field = Field::flag("bounce").for_rules().keywords(&[Name("ftpbounce")]).to_server();
/// It has no value while a command still waits.
const REPLIED: Field = Field::number("replied")
    .in_updates()
    .keywords(&[Name("ftp.reply_received")])
    .names(&[("yes", 1), ("on", 1), ("true", 1), ("no", 0), ("off", 0), ("false", 0)]);

pub(super) const DECLARED: &[Field] = &[
    Field::text("command").to_server().common(),
    Field::text("command_data").to_server(),
    Field::text("completion_code").to_client().repeated().common(),
    Field::text("reply").to_client().repeated(),
    PORT,
    MODE,
    BOUNCE,
    REPLIED,
    // A command and its replies both show these, so a rule would match twice.
    Field::number("dynamic_port").keywords(&[]),
    Field::text("mode").keywords(&[]),
    Field::text("reply_received").keywords(&[]),
    Field::flag("command_truncated").keywords(&[]),
    Field::flag("reply_truncated").keywords(&[]),
];

/// The names are those of Suricata's EVE records.
impl Message for FtpExchange {
    fn fields(&self, out: &mut dyn Fields) {
        if !self.line.is_empty() {
            out.bytes("command", self.command().as_bytes());
            out.flag("command_truncated", self.is_truncated[Direction::ToServer]);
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
            out.bytes("mode", if self.replied_port().is_some() { b"passive" } else { b"active" });
        }
        out.bytes("reply_received", if self.codes.is_empty() { b"no" } else { b"yes" });
        out.flag("reply_truncated", self.is_truncated[Direction::ToClient]);
    }

    fn buffers(&self, direction: Direction, out: &mut Buffers<'_>) {
        let replied_port = self.replied_port();
        let own_port =
            || self.argument().and_then(|argument| data::port_of_command(self.command(), argument));
        if let Some(port) = replied_port.or_else(|| own_port().filter(|_| direction == Direction::ToServer)) {
            out.put_number(&PORT, port.into());
            out.put_number(&MODE, replied_port.is_some().into());
        }
        // Rules have had the command itself before its reply.
        if direction == Direction::ToServer && replied_port.is_some() {
            return out.set_apart();
        }
        out.put_number(&BOUNCE, self.is_bounce.into());
        if !self.codes.is_empty() || self.is_given_up {
            out.put_number(&REPLIED, (!self.is_given_up).into());
        }
        self.fields(out);
    }

    fn transaction(&self) -> Option<u32> {
        self.transaction
    }
}
