//! A streaming lexer, described in FLEX's notation.
//!
//! A part of the `flowmill` crate, which re-exports what is stable.
#![forbid(unsafe_code)]

mod expression;
mod rules;
mod scan;
mod table;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use flowmill_match::PatternError;
use flowmill_match::internal::read_text;
pub use scan::{LexState, Token};
use table::Table;

/// Rules that cut a stream into tokens, however its packets are cut. It is compiled once, and a clone
/// shares the table.
///
/// ```
/// # use flowmill_lexer::{LexState, Lexer};
/// let lexer = Lexer::new(
///     r#"
/// DIGIT  [0-9]
/// %x ARGUMENT
/// %%
/// ^"SEEK "            BEGIN(ARGUMENT);
/// <ARGUMENT>{DIGIT}+  { BEGIN(INITIAL); return OFFSET; }
/// <*>.|\n             ;
/// "#,
/// )?;
/// let (mut state, mut offsets) = (LexState::default(), Vec::new());
/// for packet in ["SEEK 12", "34\nSEEK 5\n"] {
///     lexer.feed(&mut state, packet.as_bytes(), |token| offsets.push(token.text().to_vec()));
/// }
/// assert_eq!(offsets, [&b"1234"[..], b"5"]);
/// # Ok::<(), flowmill_match::PatternError>(())
/// ```
///
/// The longest match wins, and among equals the first rule. The project's `docs/lexer.md` has the notation.
#[derive(Clone)]
pub struct Lexer {
    table: Arc<Table>,
    max_token: usize,
}

/// One of a lexer's start conditions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Condition(u8);

impl Condition {
    /// The one that a stream starts in.
    pub const INITIAL: Self = Self(0);
}

impl Lexer {
    /// The name of a byte that no rule matches, which FLEX would echo.
    pub const UNMATCHED: &'static str = "<unmatched>";
    /// The name of as many bytes as [the limit](Self::max_token), after which no match was certain.
    pub const TOO_LONG: &'static str = "<too long>";
    /// The name of a piece of what [`Token::read`] asked for.
    pub const COUNTED: &'static str = "<counted>";

    /// Compiles definitions and rules. An error gives the line and column.
    pub fn new(source: &str) -> Result<Self, PatternError> {
        let table = rules::read(source).and_then(Table::new).map_err(PatternError::in_lines)?;
        Ok(Self { table: table.into(), max_token: 64 << 10 })
    }

    /// Compiles a UTF-8 file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, PatternError> {
        read_text(path.as_ref()).and_then(|text| Self::new(&text)).map_err(|error| error.of(path.as_ref()))
    }

    /// Sets the most bytes that are read in search of one token, and so the most that a stream holds.
    /// The default is 64 KiB.
    #[must_use]
    pub fn max_token(self, bytes: usize) -> Self {
        Self { max_token: bytes.max(1), ..self }
    }

    /// The start condition with this name.
    pub fn condition(&self, name: &str) -> Option<Condition> {
        self.table.conditions.iter().position(|known| known == name).map(|index| Condition(index as u8))
    }
}

impl fmt::Debug for Lexer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lexer").field("rules", &self.table.actions.len()).finish_non_exhaustive()
    }
}
