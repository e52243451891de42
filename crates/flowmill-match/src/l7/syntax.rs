//! L7-filter's expressions: Henry Spencer's V8 syntax with `\xHH`, without regard to letter case.
//!
//! It has no counted repeats and no named classes. A backslash makes the next character plain, except
//! within brackets, where it is itself.

use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, Dot, Hir, Look, Repetition};

const MAX_LEN: usize = 16 << 10;
const MAX_DEPTH: usize = 50;

pub(super) fn parse(text: &str) -> Result<Hir, String> {
    if text.len() > MAX_LEN {
        return Err(format!("is longer than {MAX_LEN} bytes"));
    }
    let mut reader = Reader { rest: text.as_bytes() };
    let hir = reader
        .alternatives(0)
        .and_then(|hir| if reader.rest.is_empty() { Ok(hir) } else { Err("unopened )") });
    let hir =
        hir.map_err(|reason| format!("{reason}, at column {}", (text.len() - reader.rest.len()).max(1)))?;
    match hir.properties().minimum_len() {
        Some(0) => Err("can match without a single byte, so it would match every flow".into()),
        _ => Ok(hir),
    }
}

struct Reader<'a> {
    rest: &'a [u8],
}

type Read<T> = Result<T, &'static str>;

fn caseless(ranges: impl IntoIterator<Item = (u8, u8)>, is_negated: bool) -> Hir {
    let mut class = ClassBytes::new(ranges.into_iter().map(|(low, high)| ClassBytesRange::new(low, high)));
    class.case_fold_simple();
    if is_negated {
        class.negate();
    }
    Hir::class(Class::Bytes(class))
}

impl Reader<'_> {
    fn take(&mut self, byte: u8) -> bool {
        self.rest.strip_prefix(&[byte]).map(|rest| self.rest = rest).is_some()
    }

    fn alternatives(&mut self, depth: usize) -> Read<Hir> {
        let mut branches = Vec::new();
        loop {
            let mut pieces = Vec::new();
            while !matches!(self.rest, [] | [b'|' | b')', ..]) {
                let atom = self.atom(depth)?;
                let repeats = [(b'*', 0, None), (b'+', 1, None), (b'?', 0, Some(1))];
                pieces.push(match repeats.into_iter().find(|repeat| self.take(repeat.0)) {
                    Some((_, min, max)) => {
                        Hir::repetition(Repetition { min, max, greedy: true, sub: atom.into() })
                    }
                    None => atom,
                });
            }
            branches.push(Hir::concat(pieces));
            if !self.take(b'|') {
                return Ok(Hir::alternation(branches));
            }
        }
    }

    fn atom(&mut self, depth: usize) -> Read<Hir> {
        let literal = |byte: u8| caseless([(byte, byte)], false);
        if self.rest.starts_with(br"\x") {
            return self.byte().and_then(|byte| match byte {
                0 => Err(r"\x00 can never match, since NUL bytes are removed"),
                _ => Ok(literal(byte)),
            });
        }
        Ok(match self.byte()? {
            b'^' => Hir::look(Look::Start),
            b'$' => Hir::look(Look::End),
            b'.' => Hir::dot(Dot::AnyByte),
            b'[' => self.class()?,
            b'(' if depth == MAX_DEPTH => return Err("too deeply nested"),
            b'(' => Some(self.alternatives(depth + 1)?).filter(|_| self.take(b')')).ok_or("unclosed (")?,
            b'*' | b'+' | b'?' => return Err("nothing to repeat"),
            b'\\' => literal(*self.rest.split_off_first().ok_or("a backslash at the end")?),
            byte => literal(byte),
        })
    }

    /// A character, or `\xHH`.
    fn byte(&mut self) -> Read<u8> {
        let Some(digits) = self.rest.strip_prefix(br"\x") else {
            return self.rest.split_off_first().copied().ok_or("unclosed [");
        };
        let digit = |at: usize| char::from(*digits.get(at)?).to_digit(16);
        let (high, low) = digit(0).zip(digit(1)).ok_or(r"\x needs two hexadecimal digits")?;
        self.rest = &digits[2..];
        Ok((high * 16 + low) as u8)
    }

    fn class(&mut self) -> Read<Hir> {
        let (is_negated, mut ranges) = (self.take(b'^'), Vec::new());
        while ranges.is_empty() || !self.take(b']') {
            let low = self.byte()?;
            let high = if !self.rest.starts_with(b"-]") && self.take(b'-') { self.byte()? } else { low };
            // L7-filter lowers the pattern first, so `[a-Z]` is a range there.
            let high = if high < low { high.to_ascii_lowercase() } else { high };
            ranges.push(Some((low, high)).filter(|_| low <= high).ok_or("a range that runs backwards")?);
        }
        Ok(caseless(ranges, is_negated))
    }
}
