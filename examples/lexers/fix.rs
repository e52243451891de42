//! FIX on the rules in `fix.l`.

use flowmill::lex::{LexState, Lexer};
use flowmill::{Fields, Message, Parse, Parser, PatternError, Signature};

const MAX_MESSAGE: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Pairs(pub Vec<(u64, Vec<u8>)>);

impl Message for Pairs {
    fn fields(&self, out: &mut dyn Fields) {
        out.open_list("fields");
        for (tag, value) in &self.0 {
            out.open_group("field");
            out.number("tag", *tag);
            out.bytes("value", value);
            out.close();
        }
        out.close();
    }
}

#[derive(Clone)]
pub struct LexedFix(Lexer);

impl LexedFix {
    pub fn new() -> Result<Self, PatternError> {
        Lexer::new(include_str!("fix.l")).map(Self)
    }
}

#[derive(Default)]
pub struct Half {
    lexer: LexState,
    message: Pairs,
    len: usize,
}

/// The rules allow at most seven digits.
fn number(digits: &[u8]) -> u64 {
    digits.iter().fold(0, |value, digit| value * 10 + u64::from(digit - b'0'))
}

impl Parser for LexedFix {
    /// Under the same name, it takes the built-in parser's place.
    const PROTOCOL: &'static str = "fix";
    type Message = Pairs;
    type State = [Half; 2];

    fn signatures(&self) -> Vec<Signature> {
        vec![Signature::message("8=FIX")]
    }

    fn parse(&mut self, state: &mut Self::State, bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let Half { lexer, message, len } = &mut state[cx.direction()];
        self.0.feed(lexer, bytes, |token| {
            let (text, fields) = (token.text(), &mut message.0);
            *len += text.len();
            match (token.name(), text.iter().position(|&byte| byte == b'='), fields.last_mut()) {
                _ if *len > MAX_MESSAGE => cx.stop(),
                (Lexer::COUNTED, _, Some((_, value))) => value.extend_from_slice(text),
                ("DATA", Some(equals), Some((_, length))) => {
                    token.read(number(length));
                    fields.push((number(&text[..equals]), Vec::new()));
                }
                ("FIELD" | "LENGTH" | "CHECKSUM", Some(equals), _) => {
                    fields.push((number(&text[..equals]), text[equals + 1..text.len() - 1].into()));
                }
                _ => cx.stop(),
            }
            if token.name() == "CHECKSUM" {
                cx.emit(message);
                (message.0, *len) = Default::default();
            }
        });
    }
}
