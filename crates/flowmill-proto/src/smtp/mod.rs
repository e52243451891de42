//! SMTP and LMTP: envelopes, and the mails in them.

mod fields;
mod message;
mod probe;
mod text;

use std::sync::LazyLock;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Signature, Yields};
use flowmill_lexer::{Condition, LexState, Lexer, Token};

use crate::common::dialogue::{REPLIES, built_in, feed, reply_code};
use crate::common::text::decimal;
use crate::detect::starts_with_any;
use crate::mail::Mail;
pub use message::SmtpEnvelope;
use text::MailText;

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
    text: MailText,
    has_emitted: bool,
    /// Whether this transaction has had `DATA`, even one that was refused.
    has_data_command: bool,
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

    /// Ends a transaction before the proper end of any mail in it.
    fn end_mail(&mut self, cx: &mut Parse<'_, Smtp>) {
        self.end_transaction(false, cx);
    }

    fn end_if_last_chunk(&mut self, cx: &mut Parse<'_, Smtp>) {
        if self.text.chunk_left == 0 && self.text.is_last_chunk {
            self.end_transaction(true, cx);
        }
    }

    fn end_transaction(&mut self, has_ended_well: bool, cx: &mut Parse<'_, Smtp>) {
        self.text.finish(has_ended_well, &mut self.envelope, cx);
        let SmtpEnvelope { sender, recipients, mail, .. } = &self.envelope;
        if std::mem::take(&mut self.has_data_command)
            || !sender.is_empty()
            || !recipients.is_empty()
            || mail.is_some()
        {
            self.emit(cx);
            self.envelope.mail = None;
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
                self.has_data_command = true;
                self.is_data_refused = Some(false);
            }
            "BDAT" => {
                let mut words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).skip(1);
                self.text.chunk_left = words.next().and_then(decimal).unwrap_or(0);
                self.text.is_last_chunk = words.next().is_some_and(|word| word.eq_ignore_ascii_case(b"LAST"));
                token.read(self.text.chunk_left);
                self.end_if_last_chunk(cx);
            }
            Lexer::COUNTED => {
                self.text.add_to_chunk(text);
                self.end_if_last_chunk(cx);
            }
            Lexer::TOO_LONG
                if cx.direction() == Direction::ToClient || token.condition() == Condition::INITIAL =>
            {
                cx.count_limit("smtp.line_too_long");
            }
            "TEXT" | Lexer::TOO_LONG if cx.direction() == Direction::ToServer => self.text.add_line(text),
            name @ ("END" | "DOT") => {
                self.doubted = None;
                self.end_transaction(name == "DOT", cx);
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
        session.text.flush(&mut session.envelope, cx);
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
    const FIELDS: &'static [Field] = SmtpEnvelope::FIELDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[
        ("smtp.line_too_long", &["smtp.max_command_line_len_exceeded", "smtp.max_reply_line_len_exceeded"]),
        ("smtp.too_many_recipients", &[]),
        ("mail.too_complex", &["smtp.mime_long_header_value"]),
    ];
    const YIELDS: Yields = Yields::Heads;
    const HAS_FILES: bool = true;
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
        let Some(len) = len else { return };
        let session = &mut state.session;
        if direction == Direction::ToServer {
            session.text.gap(&mut session.envelope, cx);
            session.text.chunk_left = session.text.chunk_left.saturating_sub(len);
            session.end_if_last_chunk(cx);
        }
        if state.lexers[direction].bridge(len) {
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
        let SmtpEnvelope { helo, sender, recipients, mail } = &session.envelope;
        lexers.iter().map(LexState::memory).sum::<usize>()
            + helo.capacity()
            + sender.capacity()
            + recipients.capacity()
            + mail.as_ref().map_or(0, Mail::memory)
            + session.text.memory()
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
