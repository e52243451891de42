//! Recognising SMTP and LMTP.

use flowmill_core::{Probe, Sample, Signature};

use crate::common::dialogue::{Service, greeter};
use crate::detect::{Judged, commands, is_text, line, only_if, require, settle};

pub(super) fn signatures() -> Vec<Signature> {
    commands(&[
        "EHLO ",
        "HELO ",
        "LHLO ",
        "MAIL FROM:",
        "RCPT TO:",
        "QUIT\r",
        "220",
        "250",
        "354",
        "421",
        "554",
    ])
}

pub(super) fn probe(sample: &Sample<'_>) -> Probe {
    settle(judge(sample))
}

fn judge(sample: &Sample<'_>) -> Judged {
    if sample.bytes()[0].is_ascii_digit() {
        return only_if(greeter(sample)? == Service::Smtp, Probe::FromServer);
    }
    let command = line(sample.bytes())?;
    // Other protocols have `QUIT` too.
    require(command.len() > 4 || matches!(sample.ports()[1], 25 | 587))?;
    require(is_text(&command[..command.len().min(12)])).map(|()| Probe::FromClient)
}
