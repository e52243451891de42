//! Recognising POP3.

use flowmill_core::Probe::{FromClient, FromServer, No};
use flowmill_core::{Sample, Signature};

use crate::detect::{Judged, commands, is_text, line, only_if, starts_with_any};

pub(super) fn signatures() -> Vec<Signature> {
    commands(&["+OK", "-ERR ", "CAPA", "STLS", "APOP ", "UIDL", "USER ", "RETR "])
}

/// RFC 1939. `USER` and `RETR` are FTP's too, and a bare `+OK` is also Redis's.
pub(super) fn judge(sample: &Sample<'_>) -> Judged {
    let (first, is_at_home) = (line(sample.bytes())?, sample.has_port(110));
    match first {
        [b'+', _, _, b' ', text @ ..] => only_if(is_text(text), FromServer),
        b"+OK" => only_if(
            is_at_home || sample.is_opening() && sample.peer().is_empty() && !sample.has_port(6379),
            FromServer,
        ),
        [b'+', ..] => Err(No),
        [b'-', ..] => only_if(is_at_home, FromServer),
        _ if starts_with_any(first, &["USER ", "RETR "]) => only_if(is_at_home, FromClient),
        _ => only_if(matches!(first.get(4), None | Some(b' ')), FromClient),
    }
}
