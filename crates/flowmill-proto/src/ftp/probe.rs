//! Recognising FTP.

use flowmill_core::{Probe, Sample, Signature};

use crate::common::dialogue::{Service, greeter};
use crate::detect::{Judged, commands, line, only_if, settle, starts_with_any};

/// Commands that no other protocol has in this form.
const OWN: [&str; 9] =
    ["AUTH TLS", "AUTH SSL", "FEAT", "SYST", "PASV", "EPSV", "TYPE I", "TYPE A", "OPTS UTF8"];

pub(super) fn signatures() -> Vec<Signature> {
    let shared = [
        "USER ", "PORT ", "RETR ", "STOR ", "CWD ", "220", "421", "150 ", "226", "227 ", "229 ", "230",
        "257 ", "331 ",
    ];
    commands(&[&OWN[..], &shared].concat())
}

pub(super) fn probe(sample: &Sample<'_>) -> Probe {
    settle(judge(sample))
}

fn judge(sample: &Sample<'_>) -> Judged {
    if sample.bytes()[0].is_ascii_digit() {
        return only_if(greeter(sample)? == Service::Ftp, Probe::FromServer);
    }
    line(sample.bytes())?;
    let is_own = |text: &[u8]| {
        OWN.iter().any(|own| text.trim_ascii_end().eq_ignore_ascii_case(own.as_bytes()))
            || starts_with_any(text, &["OPTS UTF8 ", "PORT 1"])
    };
    if sample.peer().starts_with(b"220")
        || sample.ports()[1] == 21
        || sample.bytes().split(|&byte| byte == b'\n').any(is_own)
    {
        return Ok(Probe::FromClient);
    }
    // A login is the same in POP3, so what follows it must tell.
    only_if(starts_with_any(sample.bytes(), &["USER "]), Probe::NeedMore)
}
