//! Cutting a stream into tokens.
//!
//! A walk runs until no rule can match more. Nearly always a rule matches just there; if not, a second
//! walk finds where one last did. Only a token that the end of the bytes cuts is copied.

use std::collections::HashSet;

use crate::rules::Action;
use crate::table::{State, Table};
use crate::{Condition, Lexer};

/// A walk that has to back up notes its state at every offset that is a multiple of this.
const CHECKPOINT: usize = 32;

/// Where a lexer stands in one stream. Use it with one lexer only.
#[derive(Clone, Debug, Default)]
pub struct LexState {
    /// The bytes that are still to be skipped or read.
    counted: u64,
    /// The start of a token that was cut.
    #[allow(clippy::box_collection, reason = "most streams never need it, and it keeps their state small")]
    carried: Option<Box<Vec<u8>>>,
    /// Where the walk stands after that.
    walk: State,
    condition: Condition,
    is_inside_line: bool,
    reads_counted: bool,
    is_stopping: bool,
}

impl LexState {
    /// The start condition.
    pub fn condition(&self) -> Condition {
        self.condition
    }

    /// The memory that it keeps for a token that was cut.
    pub fn memory(&self) -> usize {
        self.carried.as_deref().map_or(0, Vec::capacity)
    }

    /// Whether it is as at the start of a stream.
    pub fn is_idle(&self) -> bool {
        self.counted == 0
            && self.condition == Condition::INITIAL
            && !self.is_inside_line
            && self.carried().is_empty()
    }

    fn carried(&self) -> &[u8] {
        self.carried.as_deref().map_or(&[], Vec::as_slice)
    }

    /// Forgets any token or counted run that is under way, and goes on in `condition` as at a line's start.
    pub fn restart(&mut self, condition: Condition) {
        self.carried.iter_mut().for_each(|carried| carried.clear());
        *self = Self { carried: self.carried.take(), condition, ..Self::default() };
    }

    /// Passes over `len` lost bytes if they lie within a counted run, and returns whether they do.
    pub fn bridge(&mut self, len: u64) -> bool {
        self.counted.checked_sub(len).map(|left| self.counted = left).is_some()
    }
}

/// A match of a rule with `return`, and the means to steer what follows it.
#[derive(Debug)]
pub struct Token<'a> {
    name: &'a str,
    text: &'a [u8],
    state: &'a mut LexState,
}

impl<'a> Token<'a> {
    /// What the rule returns, or [`Lexer::UNMATCHED`], [`Lexer::TOO_LONG`] or [`Lexer::COUNTED`].
    #[inline]
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The bytes, which are lent from the packet unless its end cut them.
    #[inline]
    pub fn text(&self) -> &'a [u8] {
        self.text
    }

    /// The start condition for what follows it.
    #[inline]
    pub fn condition(&self) -> Condition {
        self.state.condition
    }

    /// Goes on in another start condition, whatever the rule said.
    #[inline]
    pub fn begin(&mut self, condition: Condition) {
        self.state.condition = condition;
    }

    /// Passes over the next `len` bytes without looking at them. A line starts after them.
    #[inline]
    pub fn skip(&mut self, len: u64) {
        (self.state.counted, self.state.reads_counted, self.state.is_inside_line) = (len, false, false);
    }

    /// The same, but they come in pieces as tokens named [`Lexer::COUNTED`].
    #[inline]
    pub fn read(&mut self, len: u64) {
        self.skip(len);
        self.state.reads_counted = true;
    }

    /// Ends this call of [`feed`](Lexer::feed), which then returns the bytes after this token.
    pub fn stop(&mut self) {
        self.state.is_stopping = true;
    }
}

/// How a walk ended.
enum Walk {
    /// The bytes ran out in this state.
    Open(State),
    /// No rule can match more than this many bytes, after which it was in this state.
    Over(usize, State),
}

/// Offsets and states from which no rule can match. With them, backing up never walks a stretch twice in
/// the same state, so the work stays linear (Reps, "Maximal-munch tokenization in linear time").
type Hopeless = HashSet<(usize, State)>;

impl Lexer {
    /// Takes the next bytes of a stream, and calls `on_token` for each token that is certain.
    /// If that [stops](Token::stop) the lexer, it returns what was not read.
    #[inline]
    pub fn feed(
        &self,
        state: &mut LexState,
        mut bytes: &[u8],
        mut on_token: impl FnMut(&mut Token<'_>),
    ) -> Option<Vec<u8>> {
        if !state.carried().is_empty() {
            let rest = self.resume(state, &mut bytes, &mut on_token);
            if rest.is_some() {
                return rest;
            }
        }
        let read = self.scan(state, bytes, false, &mut on_token);
        if std::mem::take(&mut state.is_stopping) {
            return Some(bytes[read..].to_vec());
        } else if read < bytes.len() {
            state.carried.get_or_insert_default().extend_from_slice(&bytes[read..]);
        }
        None
    }

    /// Ends a stream, which makes its last tokens certain, and leaves `state` as new.
    pub fn finish(&self, state: &mut LexState, mut on_token: impl FnMut(&mut Token<'_>)) {
        if let Some(carried) = state.carried.take() {
            self.scan(state, &carried, true, &mut on_token);
        }
        *state = LexState::default();
    }

    /// Goes on with a token that was cut, until it is finished or `bytes` are all taken.
    #[inline(never)]
    fn resume(
        &self,
        state: &mut LexState,
        bytes: &mut &[u8],
        on_token: &mut dyn FnMut(&mut Token<'_>),
    ) -> Option<Vec<u8>> {
        let mut carried = state.carried.take()?;
        let mut is_first = true;
        while !carried.is_empty() && !bytes.is_empty() && !state.is_stopping {
            let window = &bytes[..bytes.len().min(self.max_token.saturating_sub(carried.len()))];
            let (needed, is_certain) = match self.walk(state.walk, window) {
                Walk::Open(walk) => {
                    state.walk = walk;
                    (window.len(), carried.len() + window.len() >= self.max_token)
                }
                Walk::Over(len, _) => (window.len().min(len + 1), true),
            };
            // Backing up may leave a rest again and again, so each further round takes as much as it holds.
            let taken =
                if is_certain && !is_first { needed.max(carried.len()).min(bytes.len()) } else { needed };
            let before = carried.len();
            carried.extend_from_slice(&bytes[..taken]);
            let read = if is_certain { self.scan(state, &carried, false, on_token) } else { 0 };
            *bytes = &bytes[if read >= before { read - before } else { taken }..];
            carried.drain(..if read >= before { before + taken } else { read });
            is_first = false;
        }
        let rest = std::mem::take(&mut state.is_stopping)
            .then(|| carried.drain(..).chain(bytes.iter().copied()).collect());
        state.carried = Some(carried);
        rest
    }

    /// Delivers the tokens in `bytes`, and returns how many bytes they took. The rest starts a token.
    #[inline]
    fn scan(
        &self,
        state: &mut LexState,
        bytes: &[u8],
        is_last: bool,
        on_token: &mut (impl FnMut(&mut Token<'_>) + ?Sized),
    ) -> usize {
        let (table, mut at, mut hopeless) = (&*self.table, 0, None);
        while at < bytes.len() && !state.is_stopping {
            let rest = &bytes[at..];
            if state.counted > 0 {
                let text = &rest[..state.counted.min(rest.len() as u64) as usize];
                (state.counted, at) = (state.counted - text.len() as u64, at + text.len());
                if state.reads_counted {
                    on_token(&mut Token { name: Self::COUNTED, text, state });
                }
                continue;
            }
            let window = &rest[..rest.len().min(self.max_token)];
            let start = table.starts.get(usize::from(state.condition.0));
            let start = start.map_or(Table::DEAD, |pair| pair[usize::from(!state.is_inside_line)]);
            let walk = match &hopeless {
                None => self.walk(start, window),
                Some(hopeless) => self.walk_warily(start, window, at, hopeless),
            };
            let (len, name) = match walk {
                Walk::Open(_) if window.len() == self.max_token => (window.len(), Some(Self::TOO_LONG)),
                Walk::Open(walk) if !is_last => {
                    state.walk = walk;
                    break;
                }
                _ => {
                    let (len, end) = match walk {
                        Walk::Open(end) => (window.len(), end),
                        Walk::Over(len, end) => (len, end),
                    };
                    let found = table.action(end).filter(|_| len > 0).map(|action| (len, action));
                    match found.or_else(|| self.back_up(start, &window[..len], at, &mut hopeless)) {
                        Some((len, action)) => {
                            state.condition = action.begin.map_or(state.condition, Condition);
                            (len - action.context, action.name.as_deref())
                        }
                        None => (1, Some(Self::UNMATCHED)),
                    }
                }
            };
            (at, state.is_inside_line) = (at + len, window[len - 1] != b'\n');
            if let Some(name) = name {
                on_token(&mut Token { name, text: &window[..len], state });
            }
        }
        at
    }

    #[inline(always)]
    fn walk(&self, mut state: State, bytes: &[u8]) -> Walk {
        let (table, mut at) = (&*self.table, 0);
        while let Some(&byte) = bytes.get(at) {
            let next = table.step(state, byte);
            if next < table.first_ordinary {
                if next == Table::DEAD {
                    return Walk::Over(at, state);
                } else if next < table.first_looping {
                    return Walk::Over(at + 1, next);
                }
                at += table.loops(next, &bytes[at + 1..]);
            }
            (state, at) = (next, at + 1);
        }
        Walk::Open(state)
    }

    /// The same from `offset` in a scan's bytes, up to a place that is known to lead nowhere.
    #[cold]
    fn walk_warily(&self, mut state: State, bytes: &[u8], offset: usize, hopeless: &Hopeless) -> Walk {
        let mut at = 0;
        while at < bytes.len() {
            let end = bytes.len().min((offset + at + 1).next_multiple_of(CHECKPOINT) - offset);
            match self.walk(state, &bytes[at..end]) {
                Walk::Over(len, state) => return Walk::Over(at + len, state),
                Walk::Open(next) if hopeless.contains(&(offset + end, next)) => return Walk::Over(end, next),
                Walk::Open(next) => (state, at) = (next, end),
            }
        }
        Walk::Open(state)
    }

    /// The longest match within `bytes`, which lie at `offset` and which no match goes beyond.
    #[inline(never)]
    fn back_up(
        &self,
        mut state: State,
        bytes: &[u8],
        offset: usize,
        hopeless: &mut Option<Hopeless>,
    ) -> Option<(usize, &Action)> {
        let walk = |state: &mut State, (index, &byte): (usize, &u8)| {
            *state = self.table.step(*state, byte);
            Some((index + 1, *state))
        };
        let mut found = None;
        for (len, reached) in bytes.iter().enumerate().scan(state, walk) {
            if let Some(action) = self.table.action(reached) {
                (found, state) = (Some((len, action)), reached);
            }
        }
        let len = found.map_or(0, |found| found.0);
        if bytes.len() - len > 2 * CHECKPOINT {
            let places = bytes[len..]
                .iter()
                .enumerate()
                .scan(state, walk)
                .map(|(at, state)| (offset + len + at, state));
            hopeless.get_or_insert_default().extend(places.filter(|place| place.0 % CHECKPOINT == 0));
        }
        found
    }
}
