//! POP3 (RFC 1939, 2449 and 5034), and the mails that it fetches.

mod fields;
mod message;
mod probe;

use std::collections::VecDeque;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Signature, Yields};
use memchr::{memchr, memmem};

use crate::common::wire::split_up_to;
use crate::detect::{settle, starts_with_any};
use crate::mail::{Carrier, MailReader};
pub use message::Pop3Exchange;
use message::SASL_DATA;

/// The most bytes of a command or a status line. Tokens for `AUTH` are the longest.
const MAX_LINE: usize = 16 << 10;
const MAX_LISTING: usize = 16 << 10;
/// The most commands without a reply. Beyond it the oldest is emitted alone.
const MAX_WAITING: usize = 1024;

/// The POP3 parser.
#[derive(Default)]
pub struct Pop3;

/// What the POP3 parser keeps for a flow.
#[derive(Default)]
pub struct Pop3State {
    waiting: VecDeque<Pop3Exchange>,
    /// The reply of several lines that is under way.
    long_reply: Option<Box<LongReply>>,
    /// By direction, whether the next bytes are the rest of a line that is not read.
    is_in_cut_line: [bool; 2],
    /// Whether the server has asked for the next step of `AUTH`.
    awaits_credentials: bool,
}

struct LongReply {
    exchange: Pop3Exchange,
    mail: Option<MailReader>,
    is_within_line: bool,
    /// Whether its end may have been lost.
    has_gap: bool,
}

fn carrier(exchange: &mut Pop3Exchange) -> Carrier<'_, Pop3Exchange> {
    Carrier {
        message: exchange,
        mail: |exchange| exchange.mail.get_or_insert_default(),
        direction: Direction::ToClient,
    }
}

fn emit(exchange: &Pop3Exchange, cx: &mut Parse<'_, Pop3>) {
    if exchange.is_accepted().is_some() {
        cx.emit_head_of(exchange, Direction::ToClient, || false);
    }
    cx.emit(exchange);
}

impl LongReply {
    /// Reads up to the next line that may start with a dot. Returns `None` if more bytes are needed, and else whether
    /// the reply has ended.
    fn read(&mut self, bytes: &mut &[u8], cx: &mut Parse<'_, Pop3>) -> Option<bool> {
        if !self.is_within_line {
            match *bytes {
                b"." | b".\r" => return None,
                [b'.', b'\n', rest @ ..] | [b'.', b'\r', b'\n', rest @ ..] => {
                    *bytes = rest;
                    return Some(true);
                }
                [b'.', rest @ ..] => *bytes = rest,
                _ => {}
            }
        }
        let text = split_up_to(bytes, memmem::find(bytes, b"\n.").map_or(bytes.len(), |end| end + 1));
        self.is_within_line = !text.ends_with(b"\n");
        match &mut self.mail {
            Some(reader) => reader.read(text, carrier(&mut self.exchange), cx),
            None => self.exchange.lines.extend(text.iter().take(MAX_LISTING - self.exchange.lines.len())),
        }
        Some(false)
    }
}

impl Pop3State {
    fn end_long_reply(&mut self, has_ended_well: bool, cx: &mut Parse<'_, Pop3>) {
        let Some(LongReply { mut exchange, mail, .. }) = self.long_reply.take().map(|reply| *reply) else {
            return;
        };
        if let Some(reader) = mail {
            reader.finish(has_ended_well && exchange.command != Some("TOP"), carrier(&mut exchange), cx);
        }
        emit(&exchange, cx);
    }

    fn take_command(&mut self, line: &[u8], cx: &mut Parse<'_, Pop3>) {
        let mut exchange = Pop3Exchange::of_line(line);
        if std::mem::take(&mut self.awaits_credentials) {
            exchange =
                Pop3Exchange { command: Some(SASL_DATA), arguments: line.into(), ..Pop3Exchange::default() };
        }
        exchange.transaction = cx.new_transaction();
        cx.emit_head(&exchange);
        if self.waiting.len() == MAX_WAITING
            && let Some(oldest) = self.waiting.pop_front()
        {
            cx.emit(&oldest);
        }
        cx.grew(2 * size_of::<Pop3Exchange>() as isize);
        self.waiting.push_back(exchange);
    }

    fn take_status(&mut self, line: &[u8], cx: &mut Parse<'_, Pop3>) {
        if line != b"+" && !starts_with_any(line, &["+OK", "-ERR", "+ "]) {
            return;
        }
        let unasked = || Pop3Exchange { transaction: cx.new_transaction(), ..Pop3Exchange::default() };
        let exchange =
            Pop3Exchange { status_line: line.into(), ..self.waiting.pop_front().unwrap_or_else(unasked) };
        self.awaits_credentials = matches!(line, b"+" | [b'+', b' ', ..]);
        let is_mail = matches!(exchange.command, Some("RETR" | "TOP"));
        let is_listing = matches!(exchange.command, Some("AUTH" | "CAPA" | "LANG" | "LIST" | "UIDL"))
            && exchange.arguments.is_empty();
        if (is_mail || is_listing) && starts_with_any(line, &["+OK"]) {
            let mail = is_mail.then(MailReader::default);
            self.long_reply =
                Some(LongReply { exchange, mail, is_within_line: false, has_gap: false }.into());
        } else {
            emit(&exchange, cx);
        }
    }

    /// Takes a line off `bytes`, unless its end is still to come.
    fn read_line(&mut self, bytes: &mut &[u8], cx: &mut Parse<'_, Pop3>) -> Option<()> {
        let direction = cx.direction();
        let end = memchr(b'\n', &bytes[..bytes.len().min(MAX_LINE)]);
        let was_cut = self.is_in_cut_line[direction];
        if end.is_none() && bytes.len() < MAX_LINE {
            return None;
        } else if end.is_none() && !was_cut {
            cx.count_limit("pop3.line_too_long");
        }
        self.is_in_cut_line[direction] = end.is_none();
        let line = split_up_to(bytes, end.map_or(MAX_LINE, |end| end + 1)).trim_ascii_end();
        match direction {
            _ if was_cut => {}
            Direction::ToServer => self.take_command(line, cx),
            Direction::ToClient => self.take_status(line, cx),
        }
        Some(())
    }
}

#[doc(hidden)]
impl Parser for Pop3 {
    const PROTOCOL: &'static str = "pop3";
    const FIELDS: &'static [Field] = Pop3Exchange::FIELDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] =
        &[("pop3.line_too_long", &[]), ("mail.too_complex", &[])];
    const YIELDS: Yields = Yields::Heads;
    const HAS_FILES: bool = true;
    const HANDS_OVER: bool = true;
    type Message = Pop3Exchange;
    type State = Pop3State;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut Pop3State, mut bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let direction = cx.direction();
        let is_reply = direction == Direction::ToClient;
        // A segment that starts like a reply to the next command shows that the end of the last was lost.
        if is_reply
            && state.long_reply.as_ref().is_some_and(|reply| reply.has_gap)
            && !state.waiting.is_empty()
            && starts_with_any(bytes, &["+OK ", "+OK\r", "-ERR "])
        {
            state.end_long_reply(false, cx);
        }
        while !bytes.is_empty() {
            let progress = match state.long_reply.as_mut().filter(|_| is_reply) {
                Some(reply) => reply.read(&mut bytes, cx),
                None if bytes[0] == 0x16 && !state.is_in_cut_line[direction] => {
                    cx.hand_over(Some("tls"));
                    return cx.pass_on(direction, bytes);
                }
                None => state.read_line(&mut bytes, cx).map(|()| false),
            };
            match progress {
                Some(true) => state.end_long_reply(true, cx),
                Some(false) => {}
                None => return cx.need_more(bytes, bytes.len() + 1),
            }
        }
    }

    fn gap(&mut self, state: &mut Pop3State, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.is_in_cut_line[cx.direction()] = false;
        match &mut state.long_reply {
            _ if len.is_none() || cx.direction() == Direction::ToServer => {}
            Some(reply) => {
                reply.has_gap = true;
                reply.is_within_line = false;
                if let Some(reader) = &mut reply.mail {
                    reader.gap(carrier(&mut reply.exchange), cx);
                }
            }
            // The oldest command's reply has most likely begun in the gap.
            None => state.waiting.pop_front().iter().for_each(|exchange| cx.emit(exchange)),
        }
    }

    fn finish(&mut self, state: &mut Pop3State, cx: &mut Parse<'_, Self>) {
        state.end_long_reply(false, cx);
        state.waiting.drain(..).for_each(|exchange| cx.emit(&exchange));
    }

    fn is_idle(&self, state: &Pop3State) -> bool {
        state.waiting.is_empty()
            && state.long_reply.is_none()
            && state.is_in_cut_line == [false; 2]
            && !state.awaits_credentials
    }

    fn memory(&self, state: &Pop3State) -> usize {
        let of_reply =
            |reply: &LongReply| reply.exchange.memory() + reply.mail.as_ref().map_or(0, MailReader::memory);
        state.waiting.capacity() * size_of::<Pop3Exchange>()
            + state.waiting.iter().map(Pop3Exchange::memory).sum::<usize>()
            + state.long_reply.as_deref().map_or(0, of_reply)
    }
}
