//! What SMTP and FTP share: numbered replies, a greeting that looks the same, and the way into TLS.

use std::sync::LazyLock;

use flowmill_core::{Parse, Parser, Probe, Sample};
use flowmill_lexer::{LexState, Lexer, Token};

use crate::common::text::decimal;
use crate::detect::{contains, line, require};

pub(crate) static REPLIES: LazyLock<Lexer> = LazyLock::new(|| built_in(include_str!("replies.l")));

pub(crate) fn built_in(rules: &str) -> Lexer {
    Lexer::new(rules).expect("the tests compile the built-in rules")
}

/// The code of a `REPLY` or `CONTINUED` token.
pub(crate) fn reply_code(text: &[u8]) -> u16 {
    text.get(..3).and_then(decimal).unwrap_or(0) as u16
}

/// Feeds a lexer that returns `TLS` for a handshake record in place of a line, and hands the flow over
/// there. Going by the record, and not by the command before it, also works on one direction alone.
pub(crate) fn feed<P: Parser>(
    lexer: &Lexer,
    state: &mut LexState,
    bytes: &[u8],
    cx: &mut Parse<'_, P>,
    mut take: impl FnMut(&mut Token<'_>, &mut Parse<'_, P>),
) {
    let rest =
        lexer.feed(state, bytes, |token| if token.name() == "TLS" { token.stop() } else { take(token, cx) });
    if let Some(mut rest) = rest {
        rest.insert(0, 0x16);
        cx.hand_over(Some("tls"));
        cx.pass_on(cx.direction(), &rest);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Service {
    Smtp,
    Ftp,
}

/// Which of the two sent these replies. Their words decide, then their codes, and last the port.
pub(crate) fn greeter(sample: &Sample<'_>) -> Result<Service, Probe> {
    let first = line(sample.bytes())?;
    require(
        matches!(first, [_, _, _] | [_, _, _, b' ' | b'-', ..])
            && str::from_utf8(&first[..first.len().min(12)]).is_ok(),
    )?;
    let has_word = |text: &[u8], word: &str| {
        text.split(|&byte| byte == b' ').any(|one| one.eq_ignore_ascii_case(word.as_bytes()))
    };
    for text in sample
        .bytes()
        .split_inclusive(|&byte| byte == b'\n')
        .filter(|text| text.ends_with(b"\n"))
        .map(<[u8]>::trim_ascii_end)
    {
        match reply_code(text) {
            220 | 421 | 554
                if ["ESMTP", "SMTP", "LMTP", "Postfix"].iter().any(|word| has_word(text, word)) =>
            {
                return Ok(Service::Smtp);
            }
            250 if ["PIPELINING", "8BITMIME", "STARTTLS", " 2.1.", " 2.0.0"]
                .iter()
                .any(|word| contains(text, word)) =>
            {
                return Ok(Service::Smtp);
            }
            354 => return Ok(Service::Smtp),
            220 | 421
                if ["FTPd", "FTP s", "FileZilla"].iter().any(|word| contains(text, word))
                    || has_word(text, "FTP") =>
            {
                return Ok(Service::Ftp);
            }
            150 | 215 | 226 | 227 | 229 | 230 | 234 | 257 | 331 if text.len() > 12 => {
                return Ok(Service::Ftp);
            }
            _ => {}
        }
    }
    match sample.ports()[0] {
        25 | 587 => Ok(Service::Smtp),
        21 => Ok(Service::Ftp),
        _ if first.starts_with(b"220") => Err(Probe::NeedMore),
        _ => Err(Probe::No),
    }
}
