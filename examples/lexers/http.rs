//! HTTP on the rules in `http.l`.

use std::collections::VecDeque;

use flowmill::lex::{Condition, LexState, Lexer, Token};
use flowmill::{Direction, Fields, Message, Parse, Parser, PatternError, Signature};

const MAX_WAITING: usize = 1024;

#[derive(Clone, Default)]
pub struct Exchange {
    pub method: Vec<u8>,
    pub url: Vec<u8>,
    pub host: Vec<u8>,
    pub status: u64,
    /// Of the response's body.
    pub length: u64,
}

impl Message for Exchange {
    fn fields(&self, out: &mut dyn Fields) {
        out.bytes("hostname", &self.host);
        out.bytes("url", &self.url);
        out.bytes("http_method", &self.method);
        out.number("status", self.status);
        out.number("length", self.length);
    }
}

#[derive(Clone)]
pub struct LexedHttp {
    lexer: Lexer,
    chunk: Condition,
}

impl LexedHttp {
    pub fn new() -> Result<Self, PatternError> {
        let lexer = Lexer::new(include_str!("http.l"))?;
        Ok(Self { chunk: lexer.condition("CHUNK").unwrap_or_default(), lexer })
    }
}

#[derive(Clone, Copy, Default)]
enum Header {
    Host,
    Length,
    Coding,
    #[default]
    Other,
}

/// The message that one direction is sending.
#[derive(Default)]
struct Half {
    header: Header,
    length: Option<u64>,
    is_chunked: bool,
}

#[derive(Default)]
pub struct Connection {
    lexers: [LexState; 2],
    halves: [Half; 2],
    /// Requests go to the back, and the response belongs to the front.
    waiting: VecDeque<Exchange>,
}

fn number(digits: &[u8], radix: u32) -> u64 {
    let digits = digits.iter().map_while(|&digit| char::from(digit).to_digit(radix));
    digits.fold(0, |value: u64, digit| value.saturating_mul(radix.into()).saturating_add(digit.into()))
}

impl Connection {
    fn take(&mut self, token: &mut Token<'_>, chunk: Condition, cx: &mut Parse<'_, LexedHttp>) {
        let (text, is_response) = (token.text(), cx.direction() == Direction::ToClient);
        if token.name() == "METHOD" && !is_response || token.name() == "STATUS" && self.waiting.is_empty() {
            self.waiting.push_back(Exchange::default());
        }
        let half = &mut self.halves[cx.direction()];
        let mut unpaired = Exchange::default();
        let exchange = if is_response { self.waiting.front_mut() } else { self.waiting.back_mut() };
        let (exchange, mut is_whole) = (exchange.unwrap_or(&mut unpaired), false);
        match (token.name(), half.header) {
            ("METHOD", _) if !is_response => exchange.method = text.trim_ascii_end().into(),
            ("URL", _) if !is_response => exchange.url = text.into(),
            ("STATUS", _) => exchange.status = number(&text[9..12], 10),
            ("HOST", _) => half.header = Header::Host,
            ("LENGTH", _) => half.header = Header::Length,
            ("CODING", _) => half.header = Header::Coding,
            ("OTHER", _) => half.header = Header::Other,
            ("VALUE", Header::Host) => exchange.host = text.trim_ascii().into(),
            ("VALUE", Header::Length) => half.length = Some(number(text, 10)),
            ("VALUE", Header::Coding) => {
                half.is_chunked = text.trim_ascii().to_ascii_lowercase().ends_with(b"chunked")
            }
            ("BODY", _) => match (std::mem::take(half), exchange.status) {
                (_, 100..200) if is_response => {}
                (_, status) if is_response && (matches!(status, 204 | 304) || exchange.method == b"HEAD") => {
                    is_whole = true
                }
                (Half { is_chunked: true, .. }, _) => token.begin(chunk),
                // The body runs to the close.
                (Half { length: None, .. }, _) if is_response => token.read(u64::MAX),
                (Half { length, .. }, _) => {
                    token.skip(length.unwrap_or(0));
                    (exchange.length, is_whole) =
                        (if is_response { length.unwrap_or(0) } else { exchange.length }, true);
                }
            },
            ("SIZE", _) => {
                token.skip(number(text, 16));
                exchange.length =
                    exchange.length.saturating_add(if is_response { number(text, 16) } else { 0 });
            }
            ("END", _) => is_whole = true,
            (Lexer::COUNTED, _) => exchange.length += text.len() as u64,
            (Lexer::UNMATCHED | Lexer::TOO_LONG, _) => {
                token.stop();
                cx.stop();
            }
            _ => {}
        }
        if is_whole && is_response || self.waiting.len() > MAX_WAITING {
            self.waiting.pop_front().inspect(|exchange| cx.emit(exchange));
        }
    }
}

impl Parser for LexedHttp {
    /// Under the same name, it takes the built-in parser's place.
    const PROTOCOL: &'static str = "http";
    type Message = Exchange;
    type State = Connection;

    fn signatures(&self) -> Vec<Signature> {
        ["GET ", "HEAD ", "POST ", "PUT ", "DELETE ", "OPTIONS ", "PATCH ", "HTTP/1."]
            .map(Signature::stream)
            .into()
    }

    fn parse(&mut self, connection: &mut Connection, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let mut state = std::mem::take(&mut connection.lexers[cx.direction()]);
        self.lexer.feed(&mut state, bytes, |token| connection.take(token, self.chunk, cx));
        connection.lexers[cx.direction()] = state;
    }

    fn finish(&mut self, connection: &mut Connection, cx: &mut Parse<'_, Self>) {
        connection.waiting.iter().for_each(|exchange| cx.emit(exchange));
    }
}
