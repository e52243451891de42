//! Finding the parser for some bytes.
//!
//! The first byte picks the few signatures that can start there, and one multi-string search finds
//! those that may stand further in. So the cost does not grow with the number of parsers.

use aho_corasick::{AhoCorasick, Input, MatchKind};

use super::parsers::AnyParser;
use crate::api::parser::Place;
use crate::{Error, Probe};

/// The most bytes that a probe sees.
const WINDOW: usize = 2048;

struct Candidate {
    prefix: Box<[u8]>,
    parser: u8,
}

/// Candidates by their first byte, each list in the order of the parsers.
struct Table(Vec<Vec<Candidate>>);

impl Table {
    fn new() -> Self {
        Self((0..256).map(|_| Vec::new()).collect())
    }

    fn add(&mut self, prefix: &[u8], parser: u8) {
        for first in prefix.first().map_or(0..=255, |&first| first..=first) {
            self.0[usize::from(first)].push(Candidate { prefix: prefix.into(), parser });
        }
    }

    /// The first parser that does not say no to `bytes`, which are not empty.
    #[inline]
    fn judge(
        &self,
        bytes: &[u8],
        more_may_come: bool,
        parsers: &[Box<dyn AnyParser>],
    ) -> Option<(u8, Probe)> {
        let (can_wait, bytes) = (more_may_come && bytes.len() < WINDOW, &bytes[..bytes.len().min(WINDOW)]);
        let mut refused = None;
        for &Candidate { ref prefix, parser } in &self.0[usize::from(bytes[0])] {
            if refused == Some(parser) || prefix.iter().zip(bytes).any(|(a, b)| a != b) {
                continue;
            }
            let is_whole = bytes.len() >= prefix.len();
            match if is_whole { parsers[usize::from(parser)].probe(bytes) } else { Probe::NeedMore } {
                Probe::No => refused = Some(parser),
                Probe::NeedMore if !can_wait => {}
                probe => return Some((parser, probe)),
            }
        }
        None
    }
}

/// The result of a search through a stream's bytes.
pub(super) enum Search {
    /// A parser's message starts at this offset.
    Found { at: usize, parser: u8, probe: Probe },
    /// Nothing starts before this offset, and more bytes are needed to judge from there.
    Undecided { at: usize },
}

pub(super) struct Identifier {
    stream_starts: Table,
    in_stream: Table,
    datagrams: Table,
    marks: AhoCorasick,
}

impl Identifier {
    pub(super) fn new(parsers: &[Box<dyn AnyParser>]) -> Result<Self, Error> {
        let (mut stream_starts, mut in_stream, mut datagrams) = (Table::new(), Table::new(), Table::new());
        let mut marks = Vec::new();
        for (index, parser) in (0..=u8::MAX).zip(parsers) {
            for signature in parser.signatures() {
                let table =
                    if signature.place == Place::Datagram { &mut datagrams } else { &mut stream_starts };
                table.add(&signature.prefix, index);
                if signature.place == Place::InStream && !signature.prefix.is_empty() {
                    in_stream.add(&signature.prefix, index);
                    marks.push(signature.prefix);
                }
            }
        }
        let marks = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(marks);
        let marks =
            marks.map_err(|error| Error::Config(format!("the signatures cannot be compiled: {error}")))?;
        Ok(Self { stream_starts, in_stream, datagrams, marks })
    }

    pub(super) fn datagram(&self, bytes: &[u8], parsers: &[Box<dyn AnyParser>]) -> Option<(u8, Probe)> {
        self.datagrams.judge(bytes, false, parsers)
    }

    /// Looks for a message that starts within the first `reach` of `bytes`, which are not empty.
    #[inline]
    pub(super) fn stream(
        &self,
        bytes: &[u8],
        is_start: bool,
        reach: usize,
        parsers: &[Box<dyn AnyParser>],
    ) -> Search {
        let result = |at: usize, (parser, probe): (u8, Probe)| match probe {
            Probe::NeedMore => Search::Undecided { at },
            _ => Search::Found { at, parser, probe },
        };
        if is_start && let Some(judged) = self.stream_starts.judge(bytes, true, parsers) {
            return result(0, judged);
        }
        // A mark that the end of the bytes cuts short is not found by the search, so the last few
        // offsets are tried one by one.
        let (reach, longest) = (reach.min(bytes.len()), self.marks.max_pattern_len().max(1));
        let tail = bytes.len().saturating_sub(longest).min(reach);
        let mut at = usize::from(is_start);
        while at < reach {
            if at < tail {
                let found = self.marks.find(Input::new(bytes).range(at..tail + longest - 1));
                at = found.map_or(tail, |mark| mark.start().min(tail));
            }
            if at < reach
                && let Some(judged) = self.in_stream.judge(&bytes[at..], true, parsers)
            {
                return result(at, judged);
            }
            at += 1;
        }
        Search::Undecided { at: bytes.len() }
    }
}
