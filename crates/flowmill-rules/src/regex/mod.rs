//! A rule's regular expression, on the fastest engine that can run it.
//!
//! Few of a rule set's expressions are ever reached, so each automaton is built when it is first needed,
//! and a whole DFA only for an expression that is busy enough to repay it.

mod relax;
mod tempered;
mod translate;

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::{Input, meta};
use regex_syntax::hir::{Hir, HirKind};

use tempered::Tempered;
pub(crate) use translate::Options;

/// The most states in an expression's NFA.
const MAX_SIZE: u64 = 200_000;
/// The steps back that a search may take, besides one for each place where it may start.
const BACKTRACKS: usize = 100_000;

/// The bytes that an expression searches before it gets its DFA, where a search counts as at least 256.
const WARM_UP: usize = 256 << 10;

/// Only in a subject of so many bytes does a tempered dot repay the engines for its two searches.
const LONG_SUBJECT: usize = 512;

/// Which limit a search has reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exhausted {
    Search,
    Backtracking,
}

struct Linear {
    /// In the syntax of `regex-syntax`.
    pattern: String,
    most_states: usize,
    searched: AtomicUsize,
    /// Absent where it would have too many states.
    dfa: OnceLock<Option<dense::DFA<Vec<u32>>>>,
    other: OnceLock<Option<meta::Regex>>,
    with_groups: OnceLock<Option<Box<meta::Regex>>>,
}

enum Engine {
    Linear(Box<Linear>),
    Backtracking(Box<fancy_regex::Regex>),
}

pub(crate) struct Regex {
    engine: Engine,
    /// For one that backtracks, a linear expression that matches wherever it does.
    relaxed: OnceLock<Option<Box<Linear>>>,
    /// For one that backtracks, a faster way to its matches, if its shape allows that.
    tempered: OnceLock<Option<Box<Tempered>>>,
    /// Whether it has a `^` that is not for every line.
    pub is_anchored: bool,
    /// Whether it may depend on what comes before a match, or after it.
    pub looks_behind: bool,
    pub looks_ahead: bool,
    /// The name of each group, which may be empty.
    pub group_names: Vec<String>,
}

fn parse(pattern: &str) -> Result<Hir, String> {
    let parsed = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern);
    parsed.map_err(|error| match error {
        regex_syntax::Error::Parse(error) => error.kind().to_string(),
        regex_syntax::Error::Translate(error) => error.kind().to_string(),
        error => error.to_string(),
    })
}

/// About how many states an NFA needs.
fn size(hir: &Hir) -> u64 {
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.len() as u64,
        HirKind::Repetition(repetition) => (size(&repetition.sub) + 1)
            .saturating_mul(repetition.max.unwrap_or(repetition.min).max(1).into())
            .min(u32::MAX.into()),
        kind => kind.subs().iter().map(size).sum::<u64>() + 1,
    }
}

fn spend(budget: &mut usize, work: usize) -> Result<(), Exhausted> {
    *budget = budget.checked_sub(work).ok_or(Exhausted::Search)?;
    Ok(())
}

impl Linear {
    /// The leftmost match within `range`.
    fn find(&self, subject: &[u8], range: Range<usize>) -> Option<Range<usize>> {
        self.other()?.find(Input::new(subject).range(range)).map(|found| found.range())
    }

    /// An engine that tells where groups lie, which costs the others memory and time.
    fn with_groups(&self) -> Option<&meta::Regex> {
        let config = meta::Config::new().utf8_empty(false);
        let build = || {
            meta::Builder::new()
                .configure(config)
                .build_from_hir(&parse(&self.pattern).ok()?)
                .ok()
                .map(Box::new)
        };
        self.with_groups.get_or_init(build).as_deref()
    }

    fn new(pattern: String, most_states: usize) -> Self {
        Self {
            pattern,
            most_states,
            searched: AtomicUsize::new(0),
            dfa: OnceLock::new(),
            other: OnceLock::new(),
            with_groups: OnceLock::new(),
        }
    }

    /// The DFA for a search of `len` bytes.
    fn dfa(&self, len: usize) -> Option<&dense::DFA<Vec<u32>>> {
        if self.dfa.get().is_none() && self.searched.fetch_add(len.max(256), Relaxed) + len < WARM_UP {
            return None;
        }
        let build = || {
            let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
            let nfa = thompson::Compiler::new()
                .configure(config)
                .build_from_hir(&parse(&self.pattern).ok()?)
                .ok()?;
            let bytes = self.most_states.saturating_mul(size_of::<u32>() << nfa.byte_classes().stride2());
            let config = dense::Config::new().start_kind(StartKind::Unanchored).accelerate(false);
            let config = config
                .dfa_size_limit(Some(bytes))
                .determinize_size_limit(Some(self.most_states.saturating_mul(256)));
            dense::Builder::new().configure(config).build_from_nfa(&nfa).ok()
        };
        self.dfa.get_or_init(build).as_ref()
    }

    fn other(&self) -> Option<&meta::Regex> {
        let config = || {
            meta::Config::new()
                .utf8_empty(false)
                .dfa(false)
                .nfa_size_limit(None)
                .which_captures(WhichCaptures::Implicit)
        };
        self.other
            .get_or_init(|| {
                meta::Builder::new().configure(config()).build_from_hir(&parse(&self.pattern).ok()?).ok()
            })
            .as_ref()
    }
}

/// Where the leftmost match ends, and how many bytes it took to know.
fn walk(dfa: &dense::DFA<Vec<u32>>, input: &Input<'_>) -> (Option<usize>, usize) {
    let (Ok(mut state), mut end) = (dfa.start_state_forward(input), None) else { return (None, 0) };
    for (at, &byte) in (input.start()..).zip(&input.haystack()[input.start()..]) {
        state = dfa.next_state(state, byte);
        if dfa.is_special_state(state) {
            end = if dfa.is_match_state(state) { Some(at) } else { end };
            if dfa.is_dead_state(state) || end.is_some() && input.get_earliest() {
                return (end, at - input.start());
            }
        }
    }
    (dfa.is_match_state(dfa.next_eoi_state(state)).then_some(input.end()).or(end), input.get_span().len())
}

impl Engine {
    fn linear(pattern: String, most_states: usize) -> Result<Self, String> {
        if size(&parse(&pattern)?) > MAX_SIZE {
            return Err(format!("its repetitions need more than {MAX_SIZE} states"));
        }
        Ok(Self::Linear(Linear::new(pattern, most_states).into()))
    }

    fn backtracking(pattern: &str) -> Result<Self, String> {
        let mut builder = fancy_regex::RegexBuilder::new(pattern);
        builder.bytes_mode(fancy_regex::BytesMode::Ascii).backtrack_limit(BACKTRACKS).seek(true);
        Ok(Self::Backtracking(builder.build().map_err(|error| error.to_string())?.into()))
    }

    /// The leftmost match from `from` on.
    fn find(&self, subject: &[u8], from: usize) -> Result<Option<Range<usize>>, Exhausted> {
        Ok(match self {
            Self::Linear(linear) => linear.find(subject, from..subject.len()),
            Self::Backtracking(regex) => regex
                .find_from_pos(subject, from)
                .or(Err(Exhausted::Backtracking))?
                .map(|found| found.range()),
        })
    }
}

impl Regex {
    /// Takes an expression in PCRE's syntax, whose DFA may have `most_states`.
    pub(crate) fn new(source: &str, options: Options, most_states: usize) -> Result<Self, String> {
        let translated = translate::translate(source, options)?;
        let is_anchored = translated.pattern.contains(r"\A");
        let engine = if translated.backtracks {
            Engine::backtracking(&translated.pattern)?
        } else {
            Engine::linear(translated.pattern, most_states)?
        };
        Ok(Self {
            engine,
            relaxed: OnceLock::new(),
            tempered: OnceLock::new(),
            is_anchored,
            group_names: translated.group_names,
            looks_behind: translated.looks_behind,
            looks_ahead: translated.looks_ahead,
        })
    }

    /// Whether one linear pass shows that a backtracking expression matches nowhere in `text`, wherever it starts.
    pub(crate) fn is_ruled_out(&self, text: &[u8]) -> bool {
        let Engine::Backtracking(regex) = &self.engine else { return false };
        let relax = || {
            let pattern = relax::relax(regex.as_str())?;
            let hir = parse(&pattern).ok()?;
            let is_useful = hir.properties().minimum_len() > Some(0) && size(&hir) <= MAX_SIZE;
            is_useful.then(|| Linear::new(pattern, 0).into())
        };
        let relaxed = self.relaxed.get_or_init(relax).as_ref().and_then(|relaxed| relaxed.other());
        // Where its search for an inner literal gives up, `is_match` goes on with the slowest engine.
        relaxed.is_some_and(|relaxed| relaxed.search_half(&Input::new(text).earliest(true)).is_none())
    }

    /// Where the leftmost match from `from` on ends. With `is_any_end`, an earlier end of a match will do.
    pub(crate) fn end(
        &self,
        subject: &[u8],
        from: usize,
        is_any_end: bool,
        budget: &mut usize,
    ) -> Result<Option<usize>, Exhausted> {
        if from > subject.len() {
            return Ok(None);
        }
        let input = Input::new(subject).range(from..).earliest(is_any_end);
        let (end, work) = match &self.engine {
            Engine::Linear(linear) => match linear.dfa(subject.len() - from) {
                Some(dfa) => walk(dfa, &input),
                None => {
                    let end = linear
                        .other()
                        .and_then(|regex| regex.search_half(&input))
                        .map(|found| found.offset());
                    // It does not say how far it read. One that starts with `^` mostly stops at once.
                    (end, (end.unwrap_or(subject.len()) - from) / if self.is_anchored { 16 } else { 1 })
                }
            },
            Engine::Backtracking(regex) => {
                let split = || Tempered::of(regex.as_str()).map(Box::new);
                let is_long = from == 0 && subject.len() >= LONG_SUBJECT;
                let tempered = is_long.then(|| self.tempered.get_or_init(split).as_ref()).flatten();
                let tempered = tempered.filter(|tempered| tempered.is_lazy || is_any_end);
                let end = match tempered.map(|tempered| tempered.end(subject)) {
                    Some(Ok(end)) => end,
                    _ => self.engine.find(subject, from)?.map(|found| found.end),
                };
                (end, 128 + (end.unwrap_or(subject.len()) - from) / if self.is_anchored { 16 } else { 1 })
            }
        };
        spend(budget, 8 + work).map(|()| end)
    }

    /// What each group has in the leftmost match that starts at `from` or later. It is slow, and meant for a subject that is known to match.
    pub(crate) fn groups<'a>(&self, subject: &'a [u8], from: usize) -> Vec<Option<&'a [u8]>> {
        let numbers = 1..=self.group_names.len();
        match &self.engine {
            Engine::Linear(linear) => {
                let Some(regex) = linear.with_groups() else { return Vec::new() };
                let mut found = regex.create_captures();
                regex.captures(Input::new(subject).range(from..), &mut found);
                numbers.map(|number| found.get_group(number).map(|span| &subject[span])).collect()
            }
            Engine::Backtracking(regex) => {
                let Ok(Some(found)) = regex.captures_from_pos(subject, from) else { return Vec::new() };
                numbers.map(|number| found.get(number).map(|group| &subject[group.range()])).collect()
            }
        }
    }

    /// Where the match starts that [`end`](Self::end) has found within `range`.
    pub(crate) fn start(
        &self,
        subject: &[u8],
        range: Range<usize>,
        budget: &mut usize,
    ) -> Result<usize, Exhausted> {
        spend(budget, 8 + range.len())?;
        // Only a linear engine can stop at the end of the range, since the other's look-ahead may need what follows.
        let start = match &self.engine {
            Engine::Linear(linear) => linear.find(subject, range.clone()),
            Engine::Backtracking(_) => self.engine.find(subject, range.start).ok().flatten(),
        };
        Ok(start.map_or(range.end, |found| found.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_expression_gets_the_engine_that_it_needs() {
        let engine = |source: &str| match Regex::new(source, Options::default(), 5000).unwrap().engine {
            Engine::Linear(linear) if linear.dfa(WARM_UP).is_some() => "dfa",
            Engine::Linear(_) => "linear",
            Engine::Backtracking(_) => "backtracking",
        };
        assert_eq!([r"^\w+\.php$", r"\b(?P<name>a|b)", "a.{8}b"].map(engine), ["dfa"; 3]);
        assert_eq!(["a.{16}b", "^.{6000}"].map(engine), ["linear"; 2]);
        assert_eq!([r"(a)\1", "a(?!b)", "(?<=a)b"].map(engine), ["backtracking"; 3]);
    }

    #[test]
    fn a_text_is_ruled_out_only_if_the_expression_matches_nowhere_in_it() {
        let sources = [
            r"^((?!ba).)+?bb",
            r"(a|bb)A\1",
            r"(?=(a))(b|a)\1\2",
            r"(?i)([^a])\1b",
            r"(?<=b)a++\xff$",
            r"(?>[\x80-\xff]|a)b",
        ];
        for source in sources {
            let regex = Regex::new(source, Options::default(), 5000).unwrap();
            let mut ruled_out = 0;
            for number in 0..1024usize {
                let text: Vec<u8> = (0..5).map(|place| b"abA\xff"[number >> (2 * place) & 3]).collect();
                let matches =
                    |start: usize| regex.end(&text[start..], 0, true, &mut 10_000).unwrap().is_some();
                assert!(!regex.is_ruled_out(&text) || !(0..5).any(matches), "{source} {text:?}");
                ruled_out += usize::from(regex.is_ruled_out(&text));
            }
            assert!(ruled_out > 0, "{source}");
        }
    }

    #[test]
    fn the_dfa_finds_the_ends_that_the_other_engine_does() {
        for source in [r"a+b?", r"^a|b$", r"\bab*?", r"(?m)^b+$", "a*"] {
            let [cold, warm] =
                [0, 5000].map(|states| Regex::new(source, Options::default(), states).unwrap());
            let Engine::Linear(linear) = &warm.engine else { unreachable!() };
            assert!(linear.dfa(WARM_UP).is_some());
            for (number, from) in (0..243usize).flat_map(|number| (0..=5).map(move |from| (number, from))) {
                let text: Vec<u8> = (0..5).map(|place| b"ab\n"[number / 3usize.pow(place) % 3]).collect();
                assert_eq!(cold.end(&text, from, false, &mut 1000), warm.end(&text, from, false, &mut 1000));
            }
        }
    }
}
