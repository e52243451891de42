//! Expressions that run only where a literal near their start has been seen, on automata that are built when first needed.
//!
//! Expressions multiply each other's states, so a long list of them would need many tables, each a pass over the
//! traffic. Here one pass finds those literals, the cues, of all. An expression is then active in its stream for as long
//! as a match of it may be under way. One without a cue is always active.

mod cue;
mod nfa;

use std::sync::OnceLock;

use regex_syntax::hir::Hir;

use crate::compile::literal::Literal;
use crate::compile::regex::table;
use crate::strings::{ROOT, ScanScratch, Strings};
use crate::{Dfa, Start, State};
pub(crate) use cue::Cue;
use nfa::{Nfa, NfaScratch, NfaThread};

/// An expression whose table would be larger runs on its NFA.
const TABLE_BYTES: usize = 1 << 20;

enum Machine {
    /// With the states in which no match is under way.
    Table(Box<Dfa>, Vec<State>),
    Nfa(Nfa),
}

struct Expression {
    id: u32,
    hir: Hir,
    is_always_active: bool,
    /// The reach of its cue.
    reach: usize,
    machine: OnceLock<Machine>,
}

impl Expression {
    fn machine(&self) -> &Machine {
        self.machine.get_or_init(|| {
            // An expression without a cue is here because it has no table.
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
    cue_state: State,
    /// The last bytes: as many as a cue reaches back, and one that tells what that follows.
    history: Vec<u8>,
    /// Whether the history, while it is shorter, begins after a gap.
    is_after_gap: bool,
    /// In the order of their expressions.
    threads: Vec<(u32, Thread)>,
}

#[derive(Default)]
pub(crate) struct LazyScratch {
    /// Each expression with an offset after one of its literals, or with zero if it is active already.
    triggers: Vec<(u32, usize)>,
    threads: Vec<(u32, Thread)>,
    lead: Vec<u8>,
    nfa: NfaScratch,
}

pub(crate) struct LazySet {
    expressions: Vec<Expression>,
    /// Their ids are the indices of the expressions.
    cues: Option<Strings>,
    always_active: Vec<u32>,
    /// The longest reach of a cue.
    reach: usize,
}

/// The byte that stands for what a gap has hidden. It is neither a word's nor the end of a line.
const UNKNOWN_BYTE: u8 = 0xFF;

impl LazySet {
    /// Takes each expression with its id and its cue, which may have no literals.
    pub(crate) fn new(members: Vec<(u32, Hir, Cue)>) -> Self {
        let mut this = Self { expressions: Vec::new(), cues: None, always_active: Vec::new(), reach: 0 };
        let mut all_literals: Vec<Literal> = Vec::new();
        for (index, (id, hir, Cue { literals, reach })) in (0..).zip(members) {
            let is_always_active = literals.is_empty();
            this.always_active.extend(is_always_active.then_some(index));
            this.reach = this.reach.max(reach);
            this.expressions.push(Expression { id, hir, is_always_active, reach, machine: OnceLock::new() });
            all_literals.extend(literals.into_iter().map(|bytes| Literal { id: index, bytes }));
        }
        Self { cues: (!all_literals.is_empty()).then(|| Strings::new(&all_literals, true)), ..this }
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
            stream.cue_state = ROOT;
            stream.history.clear();
            stream.is_after_gap = start == Start::AfterGap;
            stream.threads.clear();
            let before = stream.is_after_gap.then_some(UNKNOWN_BYTE);
            let fresh = |&index: &u32| (index, self.expressions[index as usize].machine().start(before));
            stream.threads.extend(self.always_active.iter().map(fresh));
        }
        triggers.clear();
        triggers.extend(stream.threads.iter().map(|&(index, _)| (index, 0)));
        if let Some(cues) = &self.cues {
            let found = |index: u32, end: usize| triggers.push((index, end));
            stream.cue_state = cues.scan(stream.cue_state, (padded, len, is_last), scan_scratch, found);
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
                    let before = stream.rewind(&bytes[..end], expression.reach, lead);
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
        stream.history.extend_from_slice(&bytes[len.saturating_sub(self.reach + 1)..]);
        stream.history.drain(..stream.history.len().saturating_sub(self.reach + 1));
    }
}

impl LazyStream {
    /// Puts in `lead` the last `reach` bytes up to the end of `bytes`, and returns the one before those.
    fn rewind(&self, bytes: &[u8], reach: usize, lead: &mut Vec<u8>) -> Option<u8> {
        lead.clone_from(&self.history);
        lead.extend_from_slice(&bytes[bytes.len().saturating_sub(reach + 1)..]);
        let passed = lead.len().saturating_sub(reach);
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
