//! Running an expression that has too many states for a table, such as `a.{100}b`, on all paths of its NFA at once.

use regex_automata::nfa::thompson::{self, State, WhichCaptures};
use regex_automata::util::primitives::StateID;
use regex_syntax::hir::{Hir, Look};

/// Whether the byte after a match may decide it.
pub(super) fn looks_ahead(hir: &Hir) -> bool {
    !hir.properties().look_set().remove(Look::Start).remove(Look::StartLF).is_empty()
}

pub(super) struct Nfa {
    /// It is absent only past the size at which expressions are refused.
    automaton: Option<thompson::NFA>,
    looks_ahead: bool,
}

/// The matches that are under way in one stream.
pub(super) struct NfaThread {
    /// The states that the last byte has led to.
    states: Vec<StateID>,
    last_byte: Option<u8>,
}

impl NfaThread {
    pub(super) fn new(last_byte: Option<u8>) -> Self {
        Self { states: Vec::new(), last_byte }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.states.is_empty()
    }
}

#[derive(Default)]
pub(super) struct NfaScratch {
    stack: Vec<StateID>,
    next: Vec<StateID>,
    /// For each state, the last round in which it was visited.
    rounds: Vec<u64>,
    round: u64,
}

impl Nfa {
    pub(super) fn new(hir: &Hir) -> Self {
        let config =
            thompson::Config::new().utf8(false).which_captures(WhichCaptures::None).nfa_size_limit(None);
        let automaton = thompson::Compiler::new().configure(config).build_from_hir(hir).ok();
        Self { automaton, looks_ahead: looks_ahead(hir) }
    }

    /// Follows all that needs no byte from the thread's states and from the start, and then takes `byte` into the
    /// scratch's next states. Returns whether a match ends before that byte.
    fn follow(&self, thread: &NfaThread, byte: Option<u8>, scratch: &mut NfaScratch) -> bool {
        let NfaScratch { stack, next, rounds, round } = scratch;
        next.clear();
        let Some(nfa) = &self.automaton else { return false };
        let pair = [thread.last_byte.unwrap_or(0), byte.unwrap_or(0)];
        let around = &pair[usize::from(thread.last_byte.is_none())..1 + usize::from(byte.is_some())];
        let at = usize::from(thread.last_byte.is_some());
        let mut has_match = false;
        rounds.resize(rounds.len().max(nfa.states().len()), 0);
        *round += 1;
        stack.extend(thread.states.iter().copied().chain([nfa.start_anchored()]));
        while let Some(id) = stack.pop() {
            if std::mem::replace(&mut rounds[id.as_usize()], *round) == *round {
                continue;
            }
            match nfa.state(id) {
                State::ByteRange { trans } => {
                    next.extend(byte.filter(|&byte| trans.matches_byte(byte)).map(|_| trans.next))
                }
                State::Sparse(transitions) => {
                    next.extend(byte.and_then(|byte| transitions.matches_byte(byte)))
                }
                State::Dense(transitions) => {
                    next.extend(byte.and_then(|byte| transitions.matches_byte(byte)))
                }
                State::Look { look, next } => {
                    stack.extend(nfa.look_matcher().matches(*look, around, at).then_some(*next))
                }
                State::Union { alternates } => stack.extend_from_slice(alternates),
                State::BinaryUnion { alt1, alt2 } => stack.extend([*alt1, *alt2]),
                State::Capture { next, .. } => stack.push(*next),
                State::Match { .. } => has_match = true,
                State::Fail => {}
            }
        }
        has_match
    }

    /// Takes a byte. If that shows a match, it returns how many bytes ago the match ended, which is 0 or 1.
    pub(super) fn step(&self, thread: &mut NfaThread, byte: u8, scratch: &mut NfaScratch) -> Option<usize> {
        let has_ended_before = self.follow(thread, Some(byte), scratch);
        thread.states.clone_from(&scratch.next);
        thread.last_byte = Some(byte);
        match self.looks_ahead {
            true => has_ended_before.then_some(1),
            false => (!thread.is_idle() && self.follow(thread, None, scratch)).then_some(0),
        }
    }

    pub(super) fn matches_at_end(&self, thread: &NfaThread, scratch: &mut NfaScratch) -> bool {
        self.looks_ahead && self.follow(thread, None, scratch)
    }
}
