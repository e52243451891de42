//! What events, filters and rules see of a POP3 exchange.

use flowmill_core::Fields;
use flowmill_core::Keyword::Name;

use super::Pop3Exchange;
use crate::mail::fields_with_mail;

fn write_arguments(exchange: &Pop3Exchange, out: &mut dyn Fields) {
    out.open_list("args");
    for (place, word) in exchange.arguments().enumerate() {
        out.bytes_or_password("word", word, place >= exchange.public_arguments());
    }
    out.close();
}

fields_with_mail! {
    Pop3Exchange as exchange {
        request: group(command in exchange.command()).to_server() {
            command: text.common() = command,
            args: written = |out| write_arguments(exchange, out),
        },
        response: group(is_accepted in exchange.is_accepted()).to_client() {
            success: flag = is_accepted,
            status: text.common() = if is_accepted { "OK" } else { "ERR" },
            header: text = exchange.reply(),
            data: texts = exchange.lines(),
        },
    }
    to_client

    fn transaction(&self) -> Option<u32> {
        Some(self.transaction)
    }
}
