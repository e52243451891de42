//! SMTP and LMTP envelopes.

mod fields;
mod message;
mod probe;

use std::sync::LazyLock;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Signature, Yields};
use flowmill_lexer::{Condition, LexState, Lexer, Token};

use crate::common::dialogue::{REPLIES, built_in, feed, reply_code};
use crate::common::text::decimal;
use crate::detect::starts_with_any;
pub use message::SmtpEnvelope;

static COMMANDS: LazyLock<Lexer> = LazyLock::new(|| built_in(include_str!("commands.l")));
static IN_MAIL: LazyLock<Condition> =
    LazyLock::new(|| COMMANDS.condition("MESSAGE").unwrap_or(Condition::INITIAL));

/// The bytes of a mail's recipients. Servers commonly take a hundred or a thousand.
const MAX_RECIPIENTS: usize = 256 << 10;

/// The commands that are kept after a gap in a mail. A client sends few before it waits for a reply.
const MAX_DOUBTED: usize = 16 << 10;
/// The reply that asks for a mail's text.
const START_MAIL: u16 = 354;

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
    /// What the server has replied since the client last sent anything.
    replies: Replies,
    has_replies: bool,
    /// Whether commands were lost since the last `MAIL` or `DATA`.
    has_lost_commands: bool,
    /// The client's bytes since a gap that leaves it open whether they are a mail's text or commands.
    doubted: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Default)]
struct Replies {
    latest: Option<u16>,
    /// Whether any of them was not the go-ahead for a mail's text.
    has_other: bool,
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
    fn emit(&self, cx: &mut Parse<'_, Smtp>) {
        cx.emit_head_of(&self.envelope, Direction::ToServer, || false);
        cx.emit(&self.envelope);
    }

    fn end_mail(&mut self, cx: &mut Parse<'_, Smtp>) {
        if !self.envelope.sender.is_empty() || !self.envelope.recipients.is_empty() {
            self.emit(cx);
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
                self.has_lost_commands = false;
                self.end_mail(cx);
                self.envelope.sender.extend_from_slice(address(text));
            }
            "RCPT" if self.envelope.recipients.len() > MAX_RECIPIENTS => {
                cx.count_limit("smtp.too_many_recipients")
            }
            "RCPT" => self.envelope.recipients.extend(address(text).iter().chain(b"\n")),
            "DATA" => {
                self.has_lost_commands = false;
                self.is_data_refused = Some(false);
            }
            "BDAT" => {
                let mut words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).skip(1);
                token.skip(words.next().and_then(decimal).unwrap_or(0));
                if words.next().is_some_and(|word| word.eq_ignore_ascii_case(b"LAST")) {
                    self.end_mail(cx);
                }
            }
            // No field is taken from a mail's text, so its lines may have any length.
            Lexer::TOO_LONG
                if cx.direction() == Direction::ToClient || token.condition() == Condition::INITIAL =>
            {
                cx.count_limit("smtp.line_too_long");
            }
            "END" => {
                self.doubted = None;
                self.end_mail(cx);
            }
            "REPLY" => {
                self.replies.latest = Some(reply_code(text));
                self.replies.has_other |= reply_code(text) != START_MAIL;
                self.has_replies = true;
                self.is_data_refused = self.is_data_refused.map(|_| reply_code(text) >= 400);
            }
            _ => {}
        }
    }
}

impl SmtpState {
    fn is_in_mail(&self) -> bool {
        self.lexers[Direction::ToServer].condition() != Condition::INITIAL
    }

    fn read_client(&mut self, bytes: &[u8], cx: &mut Parse<'_, Smtp>) {
        self.decide_by_replies(cx);
        let session = &mut self.session;
        // A client waits for the answer to `DATA`, so the last reply before its next bytes is that one.
        if session.is_data_refused.take() == Some(true) {
            self.lexers[Direction::ToServer].restart(Condition::INITIAL);
        }
        if let Some(doubted) = &mut session.doubted {
            // Where no replies are seen, a command straight after the gap has to show that the mail has ended.
            if !session.has_replies
                && doubted.is_empty()
                && starts_with_any(bytes, &["MAIL FROM:", "RSET\r", "QUIT\r"])
            {
                self.leave_mail(cx);
            } else {
                doubted.extend(bytes.iter().take(MAX_DOUBTED - doubted.len()));
            }
        }
        self.lex_client(bytes, cx);
    }

    fn lex_client(&mut self, bytes: &[u8], cx: &mut Parse<'_, Smtp>) {
        let Self { lexers: [lexer, _], session } = self;
        feed(&COMMANDS, lexer, bytes, cx, |token, cx| session.take(token, cx));
    }

    /// After a gap, lets the server's replies show whether the client is sending a mail's text.
    fn decide_by_replies(&mut self, cx: &mut Parse<'_, Smtp>) {
        let Replies { latest: Some(latest), has_other } = std::mem::take(&mut self.session.replies) else {
            return;
        };
        if self.session.doubted.is_none() && !self.session.has_lost_commands {
            return;
        }
        // A server is silent during a mail, so the mail has ended, or was refused.
        if self.session.doubted.is_some() && has_other {
            self.leave_mail(cx);
        }
        self.session.doubted = None;
        if latest == START_MAIL && !self.is_in_mail() {
            self.session.has_lost_commands = false;
            self.lexers[Direction::ToServer].restart(*IN_MAIL);
        } else if latest >= 400 && self.is_in_mail() {
            self.lexers[Direction::ToServer].restart(Condition::INITIAL);
        }
    }

    /// Ends a mail whose end was lost, and reads what has come since as commands.
    fn leave_mail(&mut self, cx: &mut Parse<'_, Smtp>) {
        let doubted = self.session.doubted.take().unwrap_or_default();
        self.session.end_mail(cx);
        self.lexers[Direction::ToServer].restart(Condition::INITIAL);
        if doubted.len() < MAX_DOUBTED {
            self.lex_client(&doubted, cx);
        }
    }
}

#[doc(hidden)]
impl Parser for Smtp {
    const PROTOCOL: &'static str = "smtp";
    const FIELDS: &'static [Field] = fields::DECLARED;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[
        ("smtp.line_too_long", &["smtp.max_command_line_len_exceeded", "smtp.max_reply_line_len_exceeded"]),
        ("smtp.too_many_recipients", &[]),
    ];
    const YIELDS: Yields = Yields::Heads;
    const HANDS_OVER: bool = true;
    type Message = SmtpEnvelope;
    type State = SmtpState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        probe::probe(sample)
    }

    fn parse(&mut self, state: &mut SmtpState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        if cx.direction() == Direction::ToServer {
            return state.read_client(bytes, cx);
        }
        let SmtpState { lexers: [_, lexer], session } = state;
        feed(&REPLIES, lexer, bytes, cx, |token, cx| session.take(token, cx));
    }

    fn gap(&mut self, state: &mut SmtpState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        let direction = cx.direction();
        if len.is_none_or(|len| state.lexers[direction].bridge(len)) {
            return;
        }
        let is_answer_to_data_due = state.session.is_data_refused.take().is_some();
        let is_in_mail = state.is_in_mail();
        if direction == Direction::ToServer && !is_in_mail {
            state.session.has_lost_commands = true;
        } else if direction == Direction::ToServer || is_answer_to_data_due && is_in_mail {
            state.session.doubted = Some(Vec::new());
            // Replies up to the go-ahead came before what was lost. A later one means that the gap is reported late.
            if direction == Direction::ToClient || state.session.replies.latest == Some(START_MAIL) {
                state.session.replies = Replies::default();
            }
        }
        let lexer = &mut state.lexers[direction];
        lexer.restart(lexer.condition());
    }

    fn memory(&self, SmtpState { lexers, session }: &SmtpState) -> usize {
        let SmtpEnvelope { helo, sender, recipients } = &session.envelope;
        lexers.iter().map(LexState::memory).sum::<usize>()
            + helo.capacity()
            + sender.capacity()
            + recipients.capacity()
            + session.doubted.as_ref().map_or(0, Vec::capacity)
    }

    fn finish(&mut self, state: &mut SmtpState, cx: &mut Parse<'_, Self>) {
        state.decide_by_replies(cx);
        let session = &mut state.session;
        session.end_mail(cx);
        if !session.has_emitted && session.envelope.helo().is_some() {
            session.emit(cx);
        }
    }
}
