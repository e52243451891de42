//! FTP: its control connection here, and its data connections in `transfer`.

mod data;
mod fields;
mod message;
mod pairing;
mod probe;
mod transfer;

use std::collections::VecDeque;
use std::sync::LazyLock;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Signature, Yields};
use flowmill_lexer::{Condition, LexState, Lexer, Token};

use crate::common::dialogue::{REPLIES, built_in, feed, reply_code};
pub use message::FtpExchange;
use transfer::NextTransfer;
pub use transfer::{FtpData, FtpDataState, FtpTransfer};

static COMMANDS: LazyLock<Lexer> = LazyLock::new(|| built_in(include_str!("commands.l")));
static IN_LONG_LINE: LazyLock<Condition> =
    LazyLock::new(|| COMMANDS.condition("LONG_LINE").unwrap_or(Condition::INITIAL));

/// The most commands without a reply. Beyond it the oldest is emitted alone.
const MAX_WAITING: usize = 64;
/// The most that is kept of the replies to one command.
const MAX_TEXT: usize = 16 << 10;
const MAX_CODES: usize = 16;
/// Three letters and a line ending.
const SHORTEST_COMMAND: u64 = 5;
/// What is kept of a command that is too long for the lexer.
const KEPT_OF_LONG_COMMAND: usize = 4096;

/// Whether a line starts with a word that the lexer would take for a command, and a space.
fn starts_with_verb(line: &[u8]) -> bool {
    let len = line.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    (2..=8).contains(&len) && line[0].is_ascii_alphabetic() && line.get(len) == Some(&b' ')
}

/// The FTP parser.
pub struct Ftp;

/// What the FTP parser keeps for a flow.
#[derive(Default)]
pub struct FtpState {
    lexers: [LexState; 2],
    session: Session,
}

#[derive(Default)]
struct Session {
    /// In the order of their commands. One without a command stands for a greeting or a lost command.
    waiting: VecDeque<FtpExchange>,
    /// The reply of several lines that is under way: the code that will end it, and the index of its exchange.
    continued: Option<(u16, usize)>,
    has_gap: bool,
    /// Whether the client's next line may be the rest of one that a gap has cut.
    may_be_cut: bool,
    /// Whether a reply without a command has come since the client's last command.
    has_stray_reply: bool,
    next_transfer: NextTransfer,
}

impl Session {
    fn emit(&mut self, index: usize, cx: &mut Parse<'_, Ftp>) {
        if let Some(mut exchange) = self.waiting.remove(index)
            && !(exchange.line.is_empty() && exchange.text.is_empty())
        {
            // A rule on the port of a passive transfer is usually written for the client's direction.
            if exchange.replied_port().is_some() {
                cx.emit_head_of(&exchange, Direction::ToServer, || false);
            }
            exchange.is_given_up = exchange.codes.is_empty();
            if exchange.is_given_up {
                cx.emit_update(&exchange, Direction::ToServer);
            } else {
                cx.emit_head_of(&exchange, Direction::ToClient, || false);
            }
            cx.emit(&exchange);
        }
    }

    fn emit_all(&mut self, cx: &mut Parse<'_, Ftp>) {
        while !self.waiting.is_empty() {
            self.emit(0, cx);
        }
        self.continued = None;
    }

    fn wait_for_reply(&mut self, exchange: FtpExchange, cx: &mut Parse<'_, Ftp>) {
        if self.waiting.len() >= MAX_WAITING {
            self.emit(0, cx);
            self.continued = self.continued.and_then(|(code, index)| Some((code, index.checked_sub(1)?)));
        }
        self.waiting.push_back(exchange);
    }

    fn take(&mut self, token: &mut Token<'_>, cx: &mut Parse<'_, Ftp>) {
        let text = token.text().trim_ascii_end();
        match (token.name(), self.continued) {
            ("COMMAND", _) => self.take_command(text, false, cx),
            (Lexer::TOO_LONG, _) => {
                cx.count_limit("ftp.line_too_long");
                if cx.direction() == Direction::ToServer {
                    // The server answers even such a command, and its reply must not go to the next one.
                    if starts_with_verb(text) {
                        self.take_command(&text[..text.len().min(KEPT_OF_LONG_COMMAND)], true, cx);
                    }
                    token.begin(*IN_LONG_LINE);
                }
            }
            ("OTHER", _) => self.may_be_cut = false,
            ("REPLY" | "CONTINUED", None) => {
                self.continued = Some((reply_code(text), self.start_reply(reply_code(text), cx)));
                self.take(token, cx);
            }
            (name @ ("REPLY" | "CONTINUED" | "TEXT"), Some((code, index))) => {
                let has_code = name != "TEXT" && reply_code(text) == code;
                let is_last = has_code && name == "REPLY";
                self.continued = self.continued.filter(|_| !is_last);
                if has_code {
                    data::expect(
                        data::port_of_reply(code, text.get(4..).unwrap_or_default()),
                        Direction::ToServer,
                        &mut self.next_transfer,
                        cx,
                    );
                }
                let Some(exchange) = self.waiting.get_mut(index) else { return };
                if exchange.text.len() < MAX_TEXT {
                    exchange.text.extend(text.iter().skip(if has_code { 4 } else { 0 }).chain(b"\n"));
                } else if !std::mem::replace(&mut exchange.is_truncated[Direction::ToClient], true) {
                    cx.count_limit("ftp.reply_too_long");
                }
                exchange.codes.extend(is_last.then_some(code));
                // A code below 200 promises another.
                if is_last && (code >= 200 || exchange.codes.len() == MAX_CODES) {
                    self.emit(index, cx);
                }
            }
            _ => {}
        }
    }

    fn take_command(&mut self, text: &[u8], is_truncated: bool, cx: &mut Parse<'_, Ftp>) {
        let mut line = text.to_vec();
        line.iter_mut().take_while(|byte| **byte != b' ').for_each(u8::make_ascii_uppercase);
        let mut exchange =
            FtpExchange { line, transaction: Some(cx.new_transaction()), ..FtpExchange::default() };
        exchange.is_truncated[Direction::ToServer] = is_truncated;
        let named = data::address_of_command(exchange.command(), exchange.argument().unwrap_or_default());
        exchange.is_bounce = named.is_some_and(|address| address != cx.flow().client().ip());
        cx.emit_head(&exchange);
        // The rest of a line, which may be a password, must not pass for a command.
        if std::mem::take(&mut self.may_be_cut) && !pairing::is_known(exchange.command()) {
            return;
        }
        self.has_stray_reply = false;
        self.next_transfer.take(exchange.command(), exchange.argument().unwrap_or_default());
        data::expect(exchange.data_port(), Direction::ToClient, &mut self.next_transfer, cx);
        self.wait_for_reply(exchange, cx);
    }

    /// Returns the index of the exchange that a reply belongs to.
    fn start_reply(&mut self, code: u16, cx: &mut Parse<'_, Ftp>) -> usize {
        // A transfer that has begun stays first until it ends.
        let first_unanswered =
            usize::from(self.waiting.front().is_some_and(|oldest| !oldest.codes.is_empty()));
        let Some(index) = pairing::find(&self.waiting, code, self.has_gap) else {
            self.has_stray_reply = code != 220;
            self.waiting.insert(first_unanswered, FtpExchange::default());
            return first_unanswered;
        };
        // The commands that it passes over have lost their replies.
        for _ in first_unanswered..index {
            self.emit(first_unanswered, cx);
        }
        index.min(first_unanswered)
    }
}

#[doc(hidden)]
impl Parser for Ftp {
    const PROTOCOL: &'static str = "ftp";
    const FIELDS: &'static [Field] = fields::DECLARED;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[
        ("ftp.line_too_long", &["ftp.request_command_too_long"]),
        ("ftp.reply_too_long", &["ftp.response_command_too_long"]),
    ];
    const YIELDS: Yields = Yields::Heads;
    const HANDS_OVER: bool = true;
    const EXPECTS_FLOWS: bool = true;
    type Message = FtpExchange;
    type State = FtpState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        probe::probe(sample)
    }

    fn parse(&mut self, FtpState { lexers, session }: &mut FtpState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let lexer = if cx.direction() == Direction::ToServer { &COMMANDS } else { &REPLIES };
        feed(lexer, &mut lexers[cx.direction()], bytes, cx, |token, cx| session.take(token, cx));
    }

    fn gap(
        &mut self,
        FtpState { lexers, session }: &mut FtpState,
        len: Option<u64>,
        cx: &mut Parse<'_, Self>,
    ) {
        let lexer = &mut lexers[cx.direction()];
        let was_in_line = !lexer.is_idle();
        lexer.restart(Condition::INITIAL);
        let Some(len) = len else { return };
        session.has_gap = true;
        if cx.direction() == Direction::ToClient {
            // Lost replies would pair each later one with the wrong command, so none is left waiting.
            return session.emit_all(cx);
        }
        // A lost command gets a reply too, unless that has come already, or an earlier gap cut the same line.
        let is_known_lost = session.has_stray_reply || session.may_be_cut;
        if !is_known_lost && (was_in_line || len >= SHORTEST_COMMAND) {
            session.wait_for_reply(FtpExchange::default(), cx);
        }
        session.may_be_cut = true;
    }

    fn memory(&self, FtpState { lexers, session }: &FtpState) -> usize {
        let waiting = session.waiting.iter().map(|FtpExchange { line, codes, text, .. }| {
            line.capacity() + 2 * codes.capacity() + text.capacity()
        });
        lexers.iter().map(LexState::memory).chain(waiting).sum::<usize>()
            + session.waiting.capacity() * size_of::<FtpExchange>()
    }

    fn finish(&mut self, FtpState { session, .. }: &mut FtpState, cx: &mut Parse<'_, Self>) {
        session.emit_all(cx);
    }

    fn is_idle(&self, FtpState { lexers, session }: &FtpState) -> bool {
        session.waiting.is_empty()
            && !session.has_gap
            && !session.has_stray_reply
            && session.next_transfer.is_idle()
            && lexers.iter().all(LexState::is_idle)
    }
}
