//! SMTP and LMTP envelopes.

mod envelope;

use std::sync::LazyLock;

use flowmill_engine::{Direction, Field, Parse, Parser, Probe, Sample, Signature};
use flowmill_match::{Condition, LexState, Lexer, Token};

use crate::detect::{Judged, commands, is_text, line, only_if, require, settle};
use crate::dialogue::{REPLIES, Service, built_in, feed, greeter, reply_code};
use crate::text::decimal;
pub use envelope::SmtpEnvelope;

static COMMANDS: LazyLock<Lexer> = LazyLock::new(|| built_in(include_str!("commands.l")));

/// The bytes of a mail's recipients. Servers commonly take a hundred or a thousand.
const MAX_RECIPIENTS: usize = 256 << 10;

/// The SMTP parser.
pub struct Smtp;

/// What the SMTP parser keeps for a flow.
#[derive(Default)]
pub struct SmtpState {
    lexers: [LexState; 2],
    session: Session,
}

#[derive(Default)]
struct Session {
    envelope: SmtpEnvelope,
    has_emitted: bool,
    /// After `DATA` and before the client's next bytes: whether the latest reply was a refusal.
    is_data_refused: Option<bool>,
}

/// The address after the colon of a command, without the parameters that may follow.
fn address(command: &[u8]) -> &[u8] {
    let rest = command.splitn(2, |&byte| byte == b':').last().unwrap_or_default().trim_ascii();
    let mut is_quoted = false;
    let mut ends = |(at, &byte): (usize, &u8)| {
        is_quoted ^= byte == b'"' && !rest[..at].ends_with(b"\\");
        match byte {
            b'>' if !is_quoted => Some(at + 1),
            b' ' if !is_quoted && rest[0] != b'<' => Some(at),
            _ => None,
        }
    };
    &rest[..rest.iter().enumerate().find_map(&mut ends).unwrap_or(rest.len())]
}

impl Session {
    fn end_mail(&mut self, cx: &mut Parse<'_, Smtp>) {
        if !self.envelope.sender.is_empty() || !self.envelope.recipients.is_empty() {
            cx.emit(&self.envelope);
            self.has_emitted = true;
            self.envelope.sender.clear();
            self.envelope.recipients.clear();
        }
    }

    fn take(&mut self, token: &mut Token<'_>, cx: &mut Parse<'_, Smtp>) {
        let text = token.text();
        match token.name() {
            "HELO" => {
                self.end_mail(cx);
                text[4..].trim_ascii().clone_into(&mut self.envelope.helo);
            }
            "MAIL" => {
                self.end_mail(cx);
                self.envelope.sender.extend_from_slice(address(text));
            }
            "RCPT" if self.envelope.recipients.len() > MAX_RECIPIENTS => {
                cx.count_limit("smtp.too_many_recipients")
            }
            "RCPT" => self.envelope.recipients.extend(address(text).iter().chain(b"\n")),
            "DATA" => self.is_data_refused = Some(false),
            "BDAT" => {
                let mut words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).skip(1);
                token.skip(words.next().and_then(decimal).unwrap_or(0));
                if words.next().is_some_and(|word| word.eq_ignore_ascii_case(b"LAST")) {
                    self.end_mail(cx);
                }
            }
            "END" => self.end_mail(cx),
            "REPLY" => self.is_data_refused = self.is_data_refused.map(|_| reply_code(text) >= 400),
            _ => {}
        }
    }
}

fn judge(sample: &Sample<'_>) -> Judged {
    if sample.bytes()[0].is_ascii_digit() {
        return only_if(greeter(sample)? == Service::Smtp, Probe::FromServer);
    }
    let command = line(sample.bytes())?;
    require(is_text(&command[..command.len().min(12)])).map(|()| Probe::FromClient)
}

#[doc(hidden)]
impl Parser for Smtp {
    const PROTOCOL: &'static str = "smtp";
    const FIELDS: &'static [Field] = envelope::DECLARED;
    const HANDS_OVER: bool = true;
    type Message = SmtpEnvelope;
    type State = SmtpState;

    fn signatures(&self) -> Vec<Signature> {
        commands(&["EHLO ", "HELO ", "LHLO ", "MAIL FROM:", "RCPT TO:", "220", "250", "354", "421", "554"])
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(judge(sample))
    }

    fn parse(
        &mut self,
        SmtpState { lexers, session }: &mut SmtpState,
        bytes: &[u8],
        cx: &mut Parse<'_, Self>,
    ) {
        let direction = cx.direction();
        // A client waits for the answer to `DATA`, so the last reply before its next bytes is that one.
        if direction == Direction::ToServer && session.is_data_refused.take() == Some(true) {
            lexers[direction].restart(Condition::INITIAL);
        }
        let lexer = if direction == Direction::ToServer { &COMMANDS } else { &REPLIES };
        feed(lexer, &mut lexers[direction], bytes, cx, |token, cx| session.take(token, cx));
    }

    fn gap(&mut self, state: &mut SmtpState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        let lexer = &mut state.lexers[cx.direction()];
        if len.is_some_and(|len| !lexer.bridge(len)) {
            lexer.restart(lexer.condition());
        }
    }

    fn memory(&self, SmtpState { lexers, session }: &SmtpState) -> usize {
        let SmtpEnvelope { helo, sender, recipients } = &session.envelope;
        lexers.iter().map(LexState::memory).sum::<usize>()
            + helo.capacity()
            + sender.capacity()
            + recipients.capacity()
    }

    fn finish(&mut self, SmtpState { session, .. }: &mut SmtpState, cx: &mut Parse<'_, Self>) {
        session.end_mail(cx);
        if !session.has_emitted && session.envelope.helo().is_some() {
            cx.emit(&session.envelope);
        }
    }
}
