//! The words, operators and quoted texts of a filter.

use flowmill_core::FilterError;

const MAX_FILTER: usize = 256 << 10;
/// The longer before their own beginnings.
const SYMBOLS: [&str; 14] = ["==", "!=", "<=", ">=", "!~", "&&", "||", "=", "<", ">", "~", "!", "(", ")"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Word,
    Symbol,
    Quoted,
    End,
}

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub column: usize,
}

impl Token<'_> {
    pub(super) fn is(&self, spellings: &[&str]) -> bool {
        self.kind != Kind::Quoted && spellings.iter().any(|spelling| self.text.eq_ignore_ascii_case(spelling))
    }

    pub(super) fn fault(&self, reason: impl Into<String>) -> FilterError {
        FilterError { column: self.column, reason: reason.into() }
    }

    pub(super) fn instead_of(&self, wanted: &str) -> FilterError {
        match self.kind {
            Kind::End => self.fault(format!("expected {wanted}, and the filter ends")),
            _ => self.fault(format!("expected {wanted}, not `{}`", self.text)),
        }
    }
}

/// The last token is the end.
pub(super) fn split(mut rest: &str) -> Result<Vec<Token<'_>>, FilterError> {
    if rest.len() > MAX_FILTER {
        return Err(FilterError { column: 1, reason: format!("is longer than {} KiB", MAX_FILTER >> 10) });
    }
    let (mut tokens, mut column) = (Vec::new(), 1);
    while let Some(first) = rest.chars().next() {
        let token = |kind: Kind, text| Token { kind, text, column };
        let len = if first.is_whitespace() {
            first.len_utf8()
        } else if first == '\'' || first == '"' {
            let len = rest[1..]
                .find(first)
                .ok_or_else(|| token(Kind::End, "").fault("this quote is never closed"))?;
            tokens.push(token(Kind::Quoted, &rest[1..=len]));
            len + 2
        } else if let Some(symbol) = SYMBOLS.iter().find(|&symbol| rest.starts_with(symbol)) {
            tokens.push(token(Kind::Symbol, symbol));
            symbol.len()
        } else {
            let ends_word = |c: char| c.is_whitespace() || "=!<>~&|()'\"".contains(c);
            let len = rest.find(ends_word).unwrap_or(rest.len()).max(first.len_utf8());
            tokens.push(token(Kind::Word, &rest[..len]));
            len
        };
        column += rest[..len].chars().count();
        rest = &rest[len..];
    }
    tokens.push(Token { kind: Kind::End, text: "", column });
    Ok(tokens)
}
