//! Version 3 of PostgreSQL's protocol: logins, queries, and the outlines of their results.

mod fields;
mod message;
mod probe;

use std::collections::VecDeque;

use flowmill_core::{Direction, Field, Parse, Parser, Probe, Sample, Signature, Yields};

use crate::common::framing::{Framed, Framer, Resync};
use crate::common::text::before_nul;
use crate::common::wire::{Reader, Short};
use crate::detect::{require, settle};
use message::MOST_SETTINGS;
pub use message::{PgsqlExchange, PgsqlRequest};

/// The numbers that stand in place of a version in a client's first message.
const CANCEL: u32 = 80_877_102;
const TLS: u32 = 80_877_103;
const GSS: u32 = 80_877_104;
/// A type and a length.
const HEADER_LEN: usize = 5;
/// The most requests without an answer. Beyond it the oldest is emitted alone.
const MAX_WAITING: usize = 1024;

/// The PostgreSQL parser.
#[derive(Default)]
pub struct Pgsql;

/// What the PostgreSQL parser keeps for a flow.
#[derive(Default)]
pub struct PgsqlState {
    framers: [Framer; 2],
    /// A server answers in order.
    waiting: VecDeque<PgsqlExchange>,
    /// Whether the server has asked for the first step of SASL.
    awaits_sasl: bool,
    is_encrypted: bool,
}

impl PgsqlState {
    fn ask(&mut self, request: PgsqlRequest, cx: &mut Parse<'_, Pgsql>) {
        let is_statement = matches!(request, PgsqlRequest::Statement(_));
        let exchange = PgsqlExchange {
            request,
            is_executed: !is_statement,
            ends_at_ready: !is_statement,
            transaction: cx.new_transaction(),
            ..PgsqlExchange::default()
        };
        cx.emit_head_of(&exchange, Direction::ToServer, || false);
        if matches!(exchange.request, PgsqlRequest::Terminate | PgsqlRequest::Cancel(_)) {
            return cx.emit(&exchange);
        } else if self.waiting.len() == MAX_WAITING {
            self.emit_oldest(cx);
        }
        cx.grew(2 * size_of::<PgsqlExchange>() as isize);
        self.waiting.push_back(exchange);
    }

    /// Returns whether there was one, and it was not the last before the server is ready.
    fn emit_oldest(&mut self, cx: &mut Parse<'_, Pgsql>) -> bool {
        let Some(exchange) = self.waiting.pop_front() else { return false };
        if exchange.is_answered {
            cx.emit_head_of(&exchange, Direction::ToClient, || false);
        }
        cx.emit(&exchange);
        !exchange.ends_at_ready
    }

    fn emit_all(&mut self, cx: &mut Parse<'_, Pgsql>) {
        while !self.waiting.is_empty() {
            self.emit_oldest(cx);
        }
    }

    fn awaits_encryption(&self) -> bool {
        self.waiting
            .front()
            .is_some_and(|first| matches!(first.request, PgsqlRequest::Tls | PgsqlRequest::Gss))
    }

    fn take_request(&mut self, pdu: &[u8], cx: &mut Parse<'_, Pgsql>) -> Result<(), Short> {
        let mut body = Reader(pdu).at(if pdu[0] == 0 { 4 } else { HEADER_LEN });
        let open_statement = self.waiting.back_mut().filter(|last| !last.ends_at_ready);
        let request = match (pdu[0], open_statement) {
            (0, _) => match body.u32()? {
                CANCEL => PgsqlRequest::Cancel(body.u32()?),
                TLS => PgsqlRequest::Tls,
                GSS => PgsqlRequest::Gss,
                version => PgsqlRequest::Startup(version, body.0.into()),
            },
            (b'p', _) if std::mem::take(&mut self.awaits_sasl) => {
                PgsqlRequest::Sasl(body.until(0)?.into(), body.at(4).0.into())
            }
            (b'p', _) => PgsqlRequest::Password(before_nul(body.0).into()),
            (b'Q', _) => PgsqlRequest::Query(before_nul(body.0).into()),
            (b'P', _) => PgsqlRequest::Statement(before_nul(body.until(0).map(|_| body.0)?).into()),
            (b'X', _) => PgsqlRequest::Terminate,
            (b'B', last) if last.as_ref().is_none_or(|last| last.is_executed) => {
                PgsqlRequest::Statement(Vec::new())
            }
            (b'E', Some(last)) => {
                last.is_executed = true;
                return Ok(());
            }
            (b'S', Some(last)) => {
                last.ends_at_ready = true;
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.ask(request, cx);
        Ok(())
    }

    /// Takes the start of a response that has `len` bytes.
    fn take_response(&mut self, pdu: &[u8], len: usize, cx: &mut Parse<'_, Pgsql>) -> Result<(), Short> {
        let kind = pdu[0];
        let mut body = Reader(pdu).at(HEADER_LEN);
        if kind == b'Z' {
            while self.emit_oldest(cx) {}
            return Ok(());
        }
        // A statement that is only prepared has no result.
        while matches!(kind, b'C' | b'D')
            && self.waiting.front().is_some_and(|first| !first.is_executed && !first.ends_at_ready)
        {
            self.emit_oldest(cx);
        }
        if self.waiting.is_empty() && matches!(kind, b'R' | b'E' | b'C' | b'T') {
            let transaction = cx.new_transaction();
            self.waiting.push_back(PgsqlExchange {
                is_executed: true,
                ends_at_ready: true,
                transaction,
                ..PgsqlExchange::default()
            });
        }
        let Some(exchange) = self.waiting.front_mut() else { return Ok(()) };
        exchange.is_answered = true;
        let mut is_over = matches!(kind, b'C' | b'I' | b's') && !exchange.ends_at_ready;
        match kind {
            _ if len == 1 => {
                exchange.is_encryption_accepted = Some(kind != b'N');
                self.is_encrypted = kind == b'G';
                is_over = true;
            }
            b'R' => {
                let step = body.u32()?;
                exchange.authentication = Some(step);
                match step {
                    5 => exchange.salt = Some(body.0.into()),
                    12 => exchange.sasl_final = Some(body.0.into()),
                    _ => {}
                }
                self.awaits_sasl = step == 10;
                is_over = !matches!(step, 0 | 12);
            }
            b'S' if exchange.settings.len() + body.0.len() <= MOST_SETTINGS => {
                exchange.settings.extend(body.0)
            }
            b'K' => exchange.process = Some((body.u32()?, body.u32()?)),
            b'T' => exchange.columns = Some(body.u16()?),
            // Each column has its length before it.
            b'D' => {
                exchange.rows = (
                    exchange.rows.0 + 1,
                    exchange.rows.1 + len.saturating_sub(HEADER_LEN + 2 + 4 * body.len(2)?) as u64,
                )
            }
            b'H' => exchange.copied_columns = Some(body.at(1).u16()?),
            b'd' => exchange.copied = (exchange.copied.0 + 1, exchange.copied.1 + (len - HEADER_LEN) as u64),
            b'C' => exchange.completion = Some(before_nul(body.0).into()),
            b'E' => exchange.error = body.0.into(),
            _ => {}
        }
        if is_over {
            self.emit_oldest(cx);
        }
        Ok(())
    }
}

impl Framed<Pgsql> for PgsqlState {
    const MOST: usize = 1 << 20;
    /// Only a query that is longer counts as a limit. Rows are not read.
    const TOO_LONG: Option<&'static str> = None;
    const MALFORMED: &'static str = "pgsql.malformed";
    const RESYNC: Resync = Resync::AtEachByte;
    const MAY_START_TLS: bool = true;

    fn framers(&mut self) -> &mut [Framer; 2] {
        &mut self.framers
    }

    /// A client's first message has no type, and the answer to a request for encryption is one byte.
    fn length(&self, bytes: &[u8], direction: Direction) -> Result<usize, Probe> {
        if direction == Direction::ToClient && self.awaits_encryption() && b"SGN".contains(&bytes[0]) {
            return Ok(1);
        }
        let has_type = bytes[0] != 0 || direction == Direction::ToClient;
        require(!has_type || bytes[0].is_ascii_alphanumeric())?;
        let len = Reader(bytes).at(has_type.into()).len(4)?;
        require((4..=1 << 30).contains(&len)).map(|()| len + usize::from(has_type))
    }

    /// It is a query, or the server's word that it is ready.
    fn is_start(&self, bytes: &[u8], direction: Direction) -> Result<(), Probe> {
        require(b"QPZ".contains(&bytes[0]))?;
        match (direction, Reader(bytes).array()?) {
            (Direction::ToServer, [b'Q' | b'P', 0, 0, _, _, 0 | b' '..=b'~']) => Ok(()),
            (Direction::ToClient, [b'Z', 0, 0, 0, 5, b'I' | b'T' | b'E']) => Ok(()),
            _ => Err(Probe::No),
        }
    }

    fn take(&mut self, pdu: &[u8], cx: &mut Parse<'_, Pgsql>) {
        let result = match cx.direction() {
            Direction::ToServer => self.take_request(pdu, cx),
            Direction::ToClient => self.take_response(pdu, pdu.len(), cx),
        };
        if result.is_err() {
            cx.count_limit(Self::MALFORMED);
        }
    }

    fn take_start(&mut self, start: &[u8], len: usize, cx: &mut Parse<'_, Pgsql>) {
        if cx.direction() == Direction::ToClient {
            let _ = self.take_response(start, len, cx);
        } else if self.take_request(start, cx).is_ok() && len > Self::MOST && b"QP".contains(&start[0]) {
            cx.count_limit("pgsql.too_long");
        }
    }

    /// Lost responses would pair each later one with the wrong request, so none is left waiting.
    fn lose(&mut self, cx: &mut Parse<'_, Pgsql>) {
        if cx.direction() == Direction::ToClient {
            self.emit_all(cx);
        }
    }

    fn is_over(&self) -> bool {
        self.is_encrypted
    }
}

#[doc(hidden)]
impl Parser for Pgsql {
    const PROTOCOL: &'static str = "pgsql";
    const FIELDS: &'static [Field] = PgsqlExchange::FIELDS;
    const ANOMALIES: &'static [(&'static str, &'static [&'static str])] = &[
        ("pgsql.malformed", &["pgsql.malformed_request", "pgsql.malformed_response"]),
        ("pgsql.too_long", &[]),
    ];
    const YIELDS: Yields = Yields::Heads;
    const HANDS_OVER: bool = true;
    type Message = PgsqlExchange;
    type State = PgsqlState;

    fn signatures(&self) -> Vec<Signature> {
        probe::signatures()
    }

    fn probe(&self, sample: &Sample<'_>) -> Probe {
        settle(probe::judge(sample))
    }

    fn parse(&mut self, state: &mut PgsqlState, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        state.read(bytes, cx);
    }

    fn unfinished(&mut self, state: &mut PgsqlState, bytes: &[u8], _: bool, cx: &mut Parse<'_, Self>) {
        state.read_unfinished(bytes, cx);
    }

    fn gap(&mut self, state: &mut PgsqlState, len: Option<u64>, cx: &mut Parse<'_, Self>) {
        state.pass_gap(len, cx);
    }

    fn finish(&mut self, state: &mut PgsqlState, cx: &mut Parse<'_, Self>) {
        state.emit_all(cx);
    }

    fn is_idle(&self, state: &PgsqlState) -> bool {
        state.waiting.is_empty()
            && !state.awaits_sasl
            && !state.is_encrypted
            && state.framers.iter().all(Framer::is_idle)
    }

    fn memory(&self, state: &PgsqlState) -> usize {
        state.waiting.capacity() * size_of::<PgsqlExchange>()
            + state.waiting.iter().map(PgsqlExchange::memory).sum::<usize>()
    }
}
