//! The control connection of FTP.

mod exchange;

use std::collections::VecDeque;
use std::sync::LazyLock;

use flowmill_engine::{Direction, Field, Parse, Parser, Probe, Sample, Signature};
use flowmill_match::{Condition, LexState, Lexer, Token};

use crate::detect::{Judged, commands, line, only_if, settle, starts_with_any};
use crate::dialogue::{REPLIES, Service, built_in, feed, greeter, reply_code};
pub use exchange::FtpExchange;

static COMMANDS: LazyLock<Lexer> = LazyLock::new(|| built_in(include_str!("commands.l")));

/// The most commands without a reply. Beyond it the oldest is emitted alone.
const MAX_WAITING: usize = 64;
/// The most that is kept of the replies to one command.
const MAX_TEXT: usize = 16 << 10;
const MAX_CODES: usize = 16;
/// Commands that no other protocol has in this form.
const OWN: [&str; 9] =
    ["AUTH TLS", "AUTH SSL", "FEAT", "SYST", "PASV", "EPSV", "TYPE I", "TYPE A", "OPTS UTF8"];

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
    /// Replies belong to the first.
    waiting: VecDeque<FtpExchange>,
    /// The code that will end the reply of several lines that is under way.
    continued: Option<u16>,
}

impl Session {
    fn emit_oldest(&mut self, cx: &mut Parse<'_, Ftp>) {
        self.waiting.pop_front().inspect(|exchange| cx.emit(exchange));
    }

    fn take(&mut self, token: &Token<'_>, cx: &mut Parse<'_, Ftp>) {
        let text = token.text().trim_ascii_end();
        match (token.name(), self.continued) {
            ("COMMAND", _) => {
                if self.waiting.len() >= MAX_WAITING {
                    self.emit_oldest(cx);
                }
                let mut line = text.to_vec();
                line.iter_mut().take_while(|byte| **byte != b' ').for_each(u8::make_ascii_uppercase);
                self.waiting.push_back(FtpExchange { line, ..FtpExchange::default() });
            }
            ("REPLY" | "CONTINUED", None) => {
                // A greeting answers nothing, even if an eager client has spoken first.
                let is_greeting = reply_code(text) == 220
                    && self
                        .waiting
                        .front()
                        .is_some_and(|first| !matches!(first.command(), "" | "REIN" | "HOST"));
                if is_greeting || self.waiting.is_empty() {
                    self.waiting.push_front(FtpExchange::default());
                }
                self.continued = Some(reply_code(text));
                self.take(token, cx);
            }
            (name @ ("REPLY" | "CONTINUED" | "TEXT"), Some(code)) => {
                let has_code = name != "TEXT" && reply_code(text) == code;
                let is_last = has_code && name == "REPLY";
                self.continued = self.continued.filter(|_| !is_last);
                let Some(exchange) = self.waiting.front_mut() else { return };
                if exchange.text.len() < MAX_TEXT {
                    exchange.text.extend(text.iter().skip(if has_code { 4 } else { 0 }).chain(b"\n"));
                }
                exchange.codes.extend(is_last.then_some(code));
                // A code below 200 promises another.
                if is_last && (code >= 200 || exchange.codes.len() == MAX_CODES) {
                    self.emit_oldest(cx);
                }
            }
            _ => {}
        }
    }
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

#[doc(hidden)]
impl Parser for Ftp {
    const PROTOCOL: &'static str = "ftp";
    const FIELDS: &'static [Field] = exchange::DECLARED;
    const HANDS_OVER: bool = true;
    type Message = FtpExchange;
    type State = FtpState;

    fn signatures(&self) -> Vec<Signature> {
        let shared = [
            "USER ", "PORT ", "RETR ", "STOR ", "CWD ", "220", "421", "150 ", "226", "227 ", "229 ", "230",
            "257 ", "331 ",
        ];
        commands(&[&OWN[..], &shared].concat())
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(judge(sample))
    }

    fn parse(&mut self, FtpState { lexers, session }: &mut FtpState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let lexer = if cx.direction() == Direction::ToServer { &COMMANDS } else { &REPLIES };
        feed(lexer, &mut lexers[cx.direction()], bytes, cx, |token, cx| session.take(token, cx));
    }

    /// Lost replies would pair each later one with the wrong command, so none is left waiting.
    fn gap(&mut self, state: &mut FtpState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.lexers[cx.direction()].restart(Condition::INITIAL);
        if len.is_some() && cx.direction() == Direction::ToClient {
            self.finish(state, cx);
        }
    }

    fn memory(&self, FtpState { lexers, session }: &FtpState) -> usize {
        let waiting = session.waiting.iter().map(|FtpExchange { line, codes, text }| {
            line.capacity() + 2 * codes.capacity() + text.capacity()
        });
        lexers.iter().map(LexState::memory).chain(waiting).sum::<usize>()
            + session.waiting.capacity() * size_of::<FtpExchange>()
    }

    fn finish(&mut self, FtpState { session, .. }: &mut FtpState, cx: &mut Parse<'_, Self>) {
        session.waiting.drain(..).for_each(|exchange| cx.emit(&exchange));
        session.continued = None;
    }

    fn is_idle(&self, FtpState { lexers, session }: &FtpState) -> bool {
        session.waiting.is_empty() && session.continued.is_none() && lexers.iter().all(LexState::is_idle)
    }
}
