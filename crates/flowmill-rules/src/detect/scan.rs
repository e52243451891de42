//! Searching bytes for fast patterns, and gathering the rules that are worth trying on them.
//!
//! Each piece of a stream or body is scanned behind the last bytes of the one before. So a pattern is found across a
//! cut, no automaton's state is kept for a flow, and a stream can change its group.

use std::ops::Range;

use flowmill_match::{Literals, ScanScratch};

use crate::compile::{EntryId, Group, GroupList, Index, LONGEST, Occasion, RuleId};
use crate::memory::BitSummary;
use crate::rule::Route;

/// The last bytes of a stream or body, at the end of the array.
#[derive(Clone, Copy, Default)]
pub(super) struct Tail {
    bytes: [u8; LONGEST - 1],
    len: u8,
}

impl Tail {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.into()
    }

    #[inline]
    pub(super) fn push(&mut self, bytes: &[u8]) {
        match bytes.last_chunk() {
            Some(last) => self.bytes = *last,
            None => {
                self.bytes.copy_within(bytes.len().., 0);
                self.bytes[LONGEST - 1 - bytes.len()..].copy_from_slice(bytes);
            }
        }
        self.len = (self.len() + bytes.len()).min(LONGEST - 1) as u8;
    }
}

/// Where new bytes start in a scanner's text. That leaves room for a tail, and makes their copy an aligned one.
const FRESH_START: usize = 32;

/// Scans one piece at a time. The vector instructions need it behind its tail and before some padding, so it is
/// copied to memory that stays in the first-level cache.
#[derive(Default)]
pub(super) struct Scanner {
    text: Vec<u8>,
    /// The lengths of the tail and of the piece.
    overlap: usize,
    len: usize,
    /// Each entry that was found, with the offset after it in the piece.
    matches: Vec<(EntryId, u32)>,
}

impl Scanner {
    /// Searches `bytes` behind `tail` for the literals of `groups`. If a device has `prefiltered` the bytes, only the
    /// seam is searched here.
    #[inline]
    pub(super) fn scan(
        &mut self,
        (index, groups): (&Index, GroupList<'_>),
        (tail, bytes): (&Tail, &[u8]),
        prefiltered: Option<&[(u32, u32)]>,
        scratch: &mut ScanScratch,
    ) {
        if self.text.len() < FRESH_START + bytes.len() + Literals::PADDING {
            self.text.resize(FRESH_START + bytes.len() + Literals::PADDING, 0);
        }
        self.text[FRESH_START - tail.bytes.len()..FRESH_START].copy_from_slice(&tail.bytes);
        self.text[FRESH_START..][..bytes.len()].copy_from_slice(bytes);
        self.overlap = tail.len();
        self.len = bytes.len();
        self.matches.clear();
        let padded = &self.text[FRESH_START - self.overlap..];
        let searched = if prefiltered.is_some() { bytes.len().min(tail.len()) } else { bytes.len() };
        groups.for_each(index, |group| {
            let Some(literals) = &group.literals else { return };
            literals.find(padded, self.overlap + searched, scratch, |entry, end| {
                if end > self.overlap {
                    self.matches.push((entry, (end - self.overlap) as u32));
                }
            });
            for &(pattern, end) in prefiltered.unwrap_or_default() {
                self.matches.extend(group.entries_of(pattern).map(|entry| (entry, end)));
            }
        });
    }

    /// The piece that was scanned last.
    #[inline]
    pub(super) fn piece(&self, is_of_body: bool) -> Scan<'_> {
        Scan { is_of_body, ..self.body_within(0..self.len, self.overlap) }
    }

    /// A part of that piece that is a piece of a body, with `overlap` earlier bytes of that body before it.
    #[inline]
    pub(super) fn body_within(&self, range: Range<usize>, overlap: usize) -> Scan<'_> {
        let bytes = &self.text[FRESH_START + range.start - overlap..FRESH_START + range.end];
        Scan { bytes, overlap, matches: &self.matches, start: range.start, is_of_body: true }
    }

    /// The earlier bytes that the last piece was scanned behind.
    #[inline]
    pub(super) fn overlap(&self) -> usize {
        self.overlap
    }
}

/// Bytes that have been scanned, of which the first `overlap` are old.
pub(super) struct Scan<'a> {
    pub bytes: &'a [u8],
    pub overlap: usize,
    /// The matches in the scanner's whole piece, and where the new bytes start in that.
    matches: &'a [(EntryId, u32)],
    start: usize,
    is_of_body: bool,
}

/// The rules that are worth trying on some bytes.
#[derive(Default)]
pub(super) struct Candidates {
    pub rules: Vec<RuleId>,
    /// For each entry, the last round in which its rules were added.
    rounds: Vec<u64>,
    round: u64,
}

impl Candidates {
    pub(super) fn new(index: &Index) -> Self {
        Self { rounds: vec![0; index.entries.len()], ..Self::default() }
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.rules.clear();
        self.round += 1;
    }

    /// Adds the rules whose fast patterns end in the new bytes, which have `before` others before them.
    #[inline]
    pub(super) fn gather(
        &mut self,
        (index, groups): (&Index, GroupList<'_>),
        route: &Route,
        scan: &Scan<'_>,
        before: u64,
    ) {
        let fresh = &scan.bytes[scan.overlap..];
        for &(id, end) in scan.matches {
            let entry = &index.entries[id as usize];
            if let Some(end @ 1..) = (end as usize).checked_sub(scan.start)
                && end <= fresh.len()
                && entry.is_of_body == scan.is_of_body
                && (entry.depth == u32::MAX || before + end as u64 <= entry.depth.into())
            {
                self.add(index, id, route);
            }
        }
        let (bytes, offset) =
            if before == 0 { (fresh, 0) } else { (scan.bytes, before as i64 - scan.overlap as i64) };
        groups
            .for_each(index, |group| group.probes.find(bytes, offset, |entry| self.add(index, entry, route)));
    }

    /// Adds a group's rules for a message's buffer, which is the first `len` bytes of `padded`.
    #[inline]
    pub(super) fn gather_in_buffer(
        &mut self,
        (index, group): (&Index, &Group),
        route: &Route,
        (padded, len): (&[u8], usize),
        scratch: &mut ScanScratch,
    ) {
        if let Some(literals) = &group.literals {
            literals.find(padded, len, scratch, |id, end| {
                if end <= index.entries[id as usize].depth as usize {
                    self.add(index, id, route);
                }
            });
        }
        group.probes.find(&padded[..len], 0, |entry| self.add(index, entry, route));
    }

    /// Adds the groups' rules that have no fast pattern. Those that need a flow bit are added only if it may be among
    /// the `possible` ones, or an earlier candidate may set it.
    #[inline]
    pub(super) fn add_unpatterned(
        &mut self,
        (index, groups): (&Index, GroupList<'_>),
        route: &Route,
        occasion: Occasion,
        possible: impl FnOnce() -> BitSummary,
    ) {
        let mut gates = BitSummary::default();
        groups.for_each(index, |group| {
            group.unpatterned(occasion).free.append_to(&mut self.rules, route);
            gates = gates.with(group.unpatterned(occasion).gates);
        });
        if !gates.is_empty() && gates.meets(possible().with(self.set_bits(index))) {
            groups
                .for_each(index, |group| group.unpatterned(occasion).gated.append_to(&mut self.rules, route));
        }
    }

    /// The flow bits that these rules may set.
    #[inline]
    pub(super) fn set_bits(&self, index: &Index) -> BitSummary {
        self.rules.iter().fold(BitSummary::default(), |bits, &id| bits.with(index.rule(id).set_bits()))
    }

    #[inline]
    fn add(&mut self, index: &Index, entry: EntryId, route: &Route) {
        if std::mem::replace(&mut self.rounds[entry as usize], self.round) != self.round {
            index.entries[entry as usize].rules.append_to(&mut self.rules, route);
        }
    }

    /// Puts them in the order in which they are to be tried.
    #[inline]
    pub(super) fn sort(&mut self) {
        if self.rules.len() > 1 {
            self.rules.sort_unstable();
            self.rules.dedup();
        }
    }
}
