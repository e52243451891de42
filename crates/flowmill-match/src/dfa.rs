//! The table that expressions compile to.

/// The index of a state's row in its table.
pub(crate) type State = u32;

/// What entering a state, or ending a stream in it, says of one pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Report {
    pub pattern: u32,
    pub when: When,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum When {
    /// It ends with the byte just read.
    Now,
    /// It ended a byte earlier, and had to look ahead to know.
    Before,
    /// It ends here if the stream does.
    AtEnd,
}

/// The bytes before a match that an expression may tell from others: one of a word, and those that end a line.
pub(crate) const CONTEXTS: [u8; 3] = *b"a\n\r";

/// A deterministic automaton: the next state is `table[state + classes[byte]]`.
#[derive(Debug)]
pub(crate) struct Dfa {
    /// Bytes that no pattern tells apart share a class, which shortens the rows.
    pub classes: [u8; 256],
    /// A row for each state.
    pub table: Vec<State>,
    /// The state at the start of a stream.
    pub start: State,
    /// The state after a gap, where `^` does not match.
    pub resume: State,
    /// Where an expression can tell them from that, the states behind each of the [`CONTEXTS`].
    pub(crate) behind: Vec<State>,
    /// Entering this state or a higher one ends some pattern.
    pub first_match: State,
    pub(crate) stride: u32,
    /// Where each row's reports start, and where the last row's end.
    pub(crate) report_starts: Vec<u32>,
    pub(crate) reports: Vec<Report>,
}

impl Dfa {
    #[inline(always)]
    pub(crate) fn next(&self, state: State, byte: u8) -> State {
        self.table[state as usize + usize::from(self.classes[usize::from(byte)])]
    }

    /// The state in which no match is under way behind the byte `before`, or at the start of a stream.
    pub(crate) fn start_after(&self, before: Option<u8>) -> State {
        let Some(byte) = before else { return self.start };
        let byte = if regex_syntax::is_word_byte(byte) { b'a' } else { byte };
        let context = CONTEXTS.iter().zip(&self.behind).find(|(context, _)| **context == byte);
        context.map_or(self.resume, |(_, &state)| state)
    }

    /// The states behind a byte in which no match is under way: the starts, and any that cannot be left.
    pub(crate) fn idle_states(&self) -> Vec<State> {
        let rows = (0..self.first_match).step_by(self.stride as usize);
        let is_dead = |&state: &State| {
            self.reports(state).is_empty()
                && self.table[state as usize..][..self.stride as usize].iter().all(|&next| next == state)
        };
        let mut idle: Vec<State> =
            rows.filter(is_dead).chain([self.resume]).chain(self.behind.clone()).collect();
        idle.sort_unstable();
        idle.dedup();
        idle
    }

    fn reports(&self, state: State) -> &[Report] {
        let row = (state / self.stride) as usize;
        &self.reports[self.report_starts[row] as usize..self.report_starts[row + 1] as usize]
    }

    /// The patterns that entering `state` after `read` bytes shows, each with the offset after it.
    pub(crate) fn entered(&self, state: State, read: u32) -> impl Iterator<Item = (u32, u32)> {
        self.reports(state).iter().filter_map(move |report| match report.when {
            When::Now => Some((report.pattern, read)),
            When::Before => Some((report.pattern, read - 1)),
            When::AtEnd => None,
        })
    }

    /// The patterns that match because a stream ends in `state`.
    pub(crate) fn ended(&self, state: State) -> impl Iterator<Item = u32> {
        self.reports(state).iter().filter(|report| report.when == When::AtEnd).map(|report| report.pattern)
    }

    pub(crate) fn looks_ahead(&self) -> bool {
        self.reports.iter().any(|report| report.when != When::Now)
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.table[..]) + size_of_val(&self.reports[..])
    }
}
