//! Expressions that run only where their first bytes have been seen, on automata that are built when first needed.
//!
//! Expressions multiply each other's states, so a long list of them would need many tables, each a pass over the
//! traffic. Here one pass finds the literal prefixes of all. An expression is then active in its stream for as long as
//! a match of it may be under way. One without a prefix is always active.

mod nfa;

use std::sync::OnceLock;

use regex_syntax::hir::Hir;
use regex_syntax::hir::literal::Extractor;

use crate::compile::literal::Literal;
use crate::compile::regex::table;
use crate::strings::{ROOT, SHORTEST, ScanScratch, Strings};
use crate::{Dfa, Start, State};
use nfa::{Nfa, NfaScratch, NfaThread};

/// The most bytes of a prefix, and the most prefixes of one expression.
const LONGEST_PREFIX: usize = 8;
const MOST_PREFIXES: usize = 64;
/// An expression whose table would be larger runs on its NFA.
const TABLE_BYTES: usize = 1 << 20;

/// Strings in lower case, one of which starts every match of `hir`.
pub(crate) fn prefixes(hir: &Hir) -> Option<Vec<Vec<u8>>> {
    // Each letter of a caseless expression doubles the strings, until they are folded.
    let found =
        Extractor::new().limit_literal_len(LONGEST_PREFIX).limit_total(4 << LONGEST_PREFIX).extract(hir);
    let mut prefixes: Vec<Vec<u8>> =
        found.literals()?.iter().map(|literal| literal.as_bytes().to_ascii_lowercase()).collect();
    prefixes.sort_unstable();
    prefixes.dedup();
    let are_rare = prefixes.iter().all(|prefix| prefix.len() >= SHORTEST);
    (are_rare && (1..=MOST_PREFIXES).contains(&prefixes.len())).then_some(prefixes)
}

enum Machine {
    /// With the states in which no match is under way.
    Table(Box<Dfa>, Vec<State>),
    Nfa(Nfa),
}

struct Expression {
    id: u32,
    hir: Hir,
    is_always_active: bool,
    machine: OnceLock<Machine>,
}

impl Expression {
    fn machine(&self) -> &Machine {
        self.machine.get_or_init(|| {
            // An expression without a prefix is here because it has no table.
            match (!self.is_always_active).then(|| table(&[(self.id, &self.hir)], TABLE_BYTES)).flatten() {
                Some(dfa) => {
                    let idle = dfa.idle_states();
                    Machine::Table(dfa.into(), idle)
                }
                None => Machine::Nfa(Nfa::new(&self.hir)),
            }
        })
    }
}

/// Where an active expression stands.
enum Thread {
    Table(State),
    Nfa(NfaThread),
}

/// What carries over from one chunk of a stream to the next.
#[derive(Default)]
pub(crate) struct LazyStream {
    prefix_state: State,
    /// The last bytes: as many as a prefix has, and one that tells what that follows.
    history: Vec<u8>,
    /// Whether the history, while it is shorter, begins after a gap.
    is_after_gap: bool,
    /// In the order of their expressions.
    threads: Vec<(u32, Thread)>,
}

#[derive(Default)]
pub(crate) struct LazyScratch {
    /// Each expression with an offset after one of its prefixes, or with zero if it is active already.
    triggers: Vec<(u32, usize)>,
    threads: Vec<(u32, Thread)>,
    lead: Vec<u8>,
    nfa: NfaScratch,
}

pub(crate) struct LazySet {
    expressions: Vec<Expression>,
    /// Their ids are the indices of the expressions.
    prefixes: Option<Strings>,
    always_active: Vec<u32>,
}

/// The byte that stands for what a gap has hidden. It is neither a word's nor the end of a line.
const UNKNOWN_BYTE: u8 = 0xFF;

impl LazySet {
    /// Takes each expression with its id and its prefixes, if it has any.
    pub(crate) fn new(members: Vec<(u32, Hir, Vec<Vec<u8>>)>) -> Self {
        let mut this = Self { expressions: Vec::new(), prefixes: None, always_active: Vec::new() };
        let mut literals: Vec<Literal> = Vec::new();
        for (index, (id, hir, prefixes)) in (0..).zip(members) {
            let is_always_active = prefixes.is_empty();
            this.always_active.extend(is_always_active.then_some(index));
            this.expressions.push(Expression { id, hir, is_always_active, machine: OnceLock::new() });
            literals.extend(prefixes.into_iter().map(|bytes| Literal { id: index, bytes }));
        }
        Self { prefixes: (!literals.is_empty()).then(|| Strings::new(&literals, true)), ..this }
    }

    pub(crate) fn looks_ahead(&self) -> bool {
        self.expressions.iter().any(|expression| nfa::looks_ahead(&expression.hir))
    }

    /// Reports each expression that ends in a chunk, with the offset after it. The chunk is the first `len` bytes,
    /// and the sieve's slack must follow.
    pub(crate) fn scan(
        &self,
        (stream, start): (&mut LazyStream, Start),
        (padded, len, is_last): (&[u8], usize, bool),
        (scratch, scan_scratch): (&mut LazyScratch, &mut ScanScratch),
        mut report: impl FnMut(u32, usize),
    ) {
        let bytes = &padded[..len];
        let LazyScratch { triggers, threads, lead, nfa } = scratch;
        if start != Start::Continue {
            stream.prefix_state = ROOT;
            stream.history.clear();
            stream.is_after_gap = start == Start::AfterGap;
            stream.threads.clear();
            let before = stream.is_after_gap.then_some(UNKNOWN_BYTE);
            let fresh = |&index: &u32| (index, self.expressions[index as usize].machine().start(before));
            stream.threads.extend(self.always_active.iter().map(fresh));
        }
        triggers.clear();
        triggers.extend(stream.threads.iter().map(|&(index, _)| (index, 0)));
        if let Some(prefixes) = &self.prefixes {
            let found = |index: u32, end: usize| triggers.push((index, end));
            stream.prefix_state =
                prefixes.scan(stream.prefix_state, (padded, len, is_last), scan_scratch, found);
        }
        triggers.sort_unstable();

        std::mem::swap(threads, &mut stream.threads);
        let mut earlier = threads.drain(..).map(|(_, thread)| thread);
        for own in triggers.chunk_by(|a, b| a.0 == b.0) {
            let index = own[0].0;
            let expression = &self.expressions[index as usize];
            let machine = expression.machine();
            let mut read: Option<usize> = None;
            for &(_, end) in own {
                if read >= Some(end) {
                    continue;
                }
                let thread = if end == 0 {
                    earlier.next()
                } else {
                    let before = stream.rewind(&bytes[..end], lead);
                    let mut thread = machine.start(before);
                    machine.run(&mut thread, &lead[..lead.len() - 1], false, nfa, |_| {});
                    Some(thread)
                };
                let Some(mut thread) = thread else { continue };
                let from = end.saturating_sub(1);
                let may_rest = !expression.is_always_active;
                let found = |end: usize| report(expression.id, from + end);
                read = machine.run(&mut thread, &bytes[from..], may_rest, nfa, found).map(|len| from + len);
                if read.is_none() {
                    if is_last && machine.matches_at_end(&thread, nfa) {
                        report(expression.id, len);
                    }
                    stream.threads.extend((!is_last).then_some((index, thread)));
                    break;
                }
            }
        }
        stream.history.extend_from_slice(&bytes[len.saturating_sub(LONGEST_PREFIX + 1)..]);
        stream.history.drain(..stream.history.len().saturating_sub(LONGEST_PREFIX + 1));
    }
}

impl LazyStream {
    /// Puts in `lead` the bytes that a prefix may have which ends with `bytes`, and returns the one before those.
    fn rewind(&self, bytes: &[u8], lead: &mut Vec<u8>) -> Option<u8> {
        lead.clone_from(&self.history);
        lead.extend_from_slice(&bytes[bytes.len().saturating_sub(LONGEST_PREFIX + 1)..]);
        let passed = lead.len().saturating_sub(LONGEST_PREFIX);
        lead.drain(..passed).next_back().or(self.is_after_gap.then_some(UNKNOWN_BYTE))
    }
}

impl Machine {
    /// A thread behind the byte `before`, or at the start of a stream.
    fn start(&self, before: Option<u8>) -> Thread {
        match self {
            Self::Table(dfa, _) => Thread::Table(dfa.start_after(before)),
            Self::Nfa(_) => Thread::Nfa(NfaThread::new(before)),
        }
    }

    /// Reports the ends of matches in `bytes`. If it `may_rest`, it stops once no match is under way, and returns
    /// how many bytes it has read.
    fn run(
        &self,
        thread: &mut Thread,
        bytes: &[u8],
        may_rest: bool,
        scratch: &mut NfaScratch,
        mut report: impl FnMut(usize),
    ) -> Option<usize> {
        match (self, thread) {
            (Self::Table(dfa, idle), Thread::Table(state)) => (1..).zip(bytes).find_map(|(read, &byte)| {
                *state = dfa.next(*state, byte);
                if *state >= dfa.first_match {
                    dfa.entered(*state, read).for_each(|(_, end)| report(end as usize));
                }
                (may_rest && idle.contains(state)).then_some(read as usize)
            }),
            (Self::Nfa(nfa), Thread::Nfa(thread)) => (1..).zip(bytes).find_map(|(read, &byte)| {
                if let Some(back) = nfa.step(thread, byte, scratch) {
                    report(read - back);
                }
                (may_rest && thread.is_idle()).then_some(read)
            }),
            _ => Some(bytes.len()),
        }
    }

    /// Whether the expression matches because its stream ends here.
    fn matches_at_end(&self, thread: &Thread, scratch: &mut NfaScratch) -> bool {
        match (self, thread) {
            (Self::Table(dfa, _), Thread::Table(state)) => dfa.ended(*state).next().is_some(),
            (Self::Nfa(nfa), Thread::Nfa(thread)) => nfa.matches_at_end(thread, scratch),
            _ => false,
        }
    }
}
