//! Finding the protocols whose signatures fit some bytes, and asking their probes.
//!
//! For each of the first bytes, a table gives the signatures that allow its value, as bits. Twelve loads
//! thus test 128 signatures, and one multi-string search finds those that may stand further in a stream.

use aho_corasick::{AhoCorasick, Input, MatchKind};
use flowmill_core::internal::Place;
use flowmill_core::{Error, Probe, Sample, Signature};

use super::parsers::DynParser;

/// The most bytes of a stream that a probe sees.
const WINDOW: usize = 2048;
/// The bytes that the tables test.
const DEPTH: usize = 12;

struct Candidate {
    parser: u8,
    len: usize,
    /// The signature, if it goes beyond the tables.
    long: Option<Box<Signature>>,
}

/// Up to 128 signatures, in the order of their parsers.
struct Table {
    allowed: Box<[[u128; 256]; DEPTH]>,
    in_stream: u128,
    candidates: Vec<Candidate>,
}

impl Table {
    fn new(signatures: &[(u8, Signature)]) -> Self {
        let all = u128::MAX >> (128 - signatures.len());
        let mut table = Self { allowed: Box::new([[all; 256]; DEPTH]), in_stream: 0, candidates: Vec::new() };
        for (index, (parser, signature)) in signatures.iter().enumerate() {
            let bit = 1 << index;
            for (column, &byte) in table.allowed.iter_mut().zip(&signature.prefix) {
                column.iter_mut().for_each(|bits| *bits &= !bit);
                column[usize::from(byte)] |= bit;
            }
            for (offset, set) in &signature.conditions {
                let column = table.allowed.get_mut(*offset).into_iter().flatten();
                column.zip(set).for_each(|(bits, &fits)| *bits &= if fits { all } else { !bit });
            }
            table.in_stream |= if signature.place == Place::InStream { bit } else { 0 };
            let ends = signature.conditions.iter().map(|condition| condition.0.saturating_add(1));
            let len = ends.fold(signature.prefix.len(), usize::max);
            table.candidates.push(Candidate {
                parser: *parser,
                len,
                long: (len > DEPTH).then(|| signature.clone().into()),
            });
        }
        table
    }

    /// The signatures that the first of `bytes` do not contradict, as bits.
    #[inline(always)]
    fn fitting(&self, bytes: &[u8]) -> u128 {
        let narrow = |bits: u128, (column, &byte): (&[u128; 256], &u8)| bits & column[usize::from(byte)];
        match bytes.first_chunk::<DEPTH>() {
            Some(bytes) => self.allowed.iter().zip(bytes).fold(u128::MAX, narrow),
            None => self.allowed.iter().zip(bytes).fold(u128::MAX, narrow),
        }
    }
}

impl Candidate {
    /// Whether nothing beyond the tables contradicts it.
    #[inline]
    fn fits(&self, bytes: &[u8]) -> bool {
        self.long.as_deref().is_none_or(|Signature { prefix, conditions, .. }| {
            conditions.iter().rev().all(|(at, set)| bytes.get(*at).is_none_or(|&byte| set[usize::from(byte)]))
                && prefix.iter().zip(bytes).all(|(a, b)| a == b)
        })
    }
}

/// The parsers that may take a flow.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    All,
    Only(u8),
    AllBut(u8),
}

impl Scope {
    #[inline]
    fn has(self, parser: u8) -> bool {
        match self {
            Self::All => true,
            Self::Only(only) => parser == only,
            Self::AllBut(but) => parser != but,
        }
    }
}

/// Bytes to be judged, which are not empty.
#[derive(Clone, Copy)]
pub(super) struct ProbeInput<'a> {
    pub sample: Sample<'a>,
    pub scope: Scope,
    pub parsers: &'a [Box<dyn DynParser>],
}

/// What is known of the place where a stream's bytes start.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Start {
    /// It is the start of the stream.
    Opening,
    /// It is where the stream was picked up.
    PickUp,
    /// It is the start of a later segment, which is judged as it stands.
    Segment,
    /// It is not worth a try.
    Inside,
}

/// The result of a search through a stream's bytes.
pub(super) enum Search {
    /// A parser's message starts at this offset.
    Found { at: usize, parser: u8, probe: Probe },
    /// Nothing starts before this offset, and more bytes are needed to judge from there.
    Undecided { at: usize },
}

pub(super) struct Signatures {
    streams: Vec<Table>,
    datagrams: Vec<Table>,
    prefixes: AhoCorasick,
    starts_prefix: [bool; 256],
}

impl Signatures {
    pub(super) fn new(parsers: &[Box<dyn DynParser>]) -> Result<Self, Error> {
        let all = (0..=u8::MAX)
            .zip(parsers)
            .flat_map(|(index, parser)| std::iter::repeat(index).zip(parser.signatures()));
        let (datagrams, streams): (Vec<_>, Vec<_>) =
            all.partition(|(_, signature)| signature.place == Place::Datagram);
        let prefixes = streams.iter().filter(|(_, signature)| signature.place == Place::InStream);
        let prefixes = prefixes.map(|(_, signature)| &signature.prefix);
        if prefixes.clone().any(Vec::is_empty) {
            return Err(Error::Config(
                "`Signature::message` needs a prefix to search for; without one, use `Signature::stream`"
                    .into(),
            ));
        }
        let mut starts_prefix = [false; 256];
        prefixes.clone().for_each(|prefix| starts_prefix[usize::from(prefix[0])] = true);
        let prefixes = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(prefixes);
        let prefixes =
            prefixes.map_err(|error| Error::Config(format!("the signatures cannot be compiled: {error}")))?;
        let [streams, datagrams] = [streams, datagrams].map(|all| all.chunks(128).map(Table::new).collect());
        Ok(Self { streams, datagrams, prefixes, starts_prefix })
    }

    /// Asks each parser whose signature fits, until `accept` makes a result of an opinion other than no.
    #[inline(always)]
    fn poll<T>(
        tables: &[Table],
        input: &ProbeInput<'_>,
        in_stream: bool,
        mut accept: impl FnMut(u8, Probe) -> Option<T>,
    ) -> Option<T> {
        let ProbeInput { sample, scope, parsers } = input;
        let mut asked: Option<u8> = None;
        for table in tables.iter().filter(|table| !in_stream || table.in_stream != 0) {
            let mut bits = table.fitting(sample.bytes) & if in_stream { table.in_stream } else { u128::MAX };
            while let Some(candidate @ &Candidate { parser, len, .. }) =
                table.candidates.get(bits.trailing_zeros() as usize)
            {
                bits &= bits - 1;
                let probe = match () {
                    () if !scope.has(parser) || !candidate.fits(sample.bytes) => Probe::No,
                    () if sample.bytes.len() < len => Probe::NeedMore,
                    () if asked.replace(parser) == Some(parser) => Probe::No,
                    () => parsers[usize::from(parser)].probe(sample),
                };
                if probe != Probe::No
                    && let Some(result) = accept(parser, probe)
                {
                    return Some(result);
                }
            }
        }
        None
    }

    /// The first parser that says yes or repeats what it said as the `suspect`, or else the first that
    /// finds itself likely.
    pub(super) fn datagram(
        &self,
        input: ProbeInput<'_>,
        suspect: Option<(u8, Probe)>,
    ) -> Option<(u8, Probe)> {
        let mut likely = None;
        let certain = Self::poll(&self.datagrams, &input, false, |parser, probe| match probe {
            Probe::NeedMore => None,
            _ if suspect == Some((parser, probe)) => Some((parser, Probe::Yes)),
            Probe::Likely(_) => {
                likely.get_or_insert((parser, probe));
                None
            }
            _ => Some((parser, probe)),
        });
        certain.or(likely)
    }

    /// Judges the bytes from `at` on. A yes counts even while another parser needs more.
    fn probe_at(&self, mut input: ProbeInput<'_>, at: usize, in_stream: bool) -> Option<Search> {
        let bytes = &input.sample.bytes[at..];
        let mut waits = false;
        input.sample.bytes = &bytes[..bytes.len().min(WINDOW)];
        input.sample.is_opening &= at == 0;
        let found = Self::poll(&self.streams, &input, in_stream, |parser, probe| {
            waits |= probe == Probe::NeedMore && bytes.len() < WINDOW;
            (!matches!(probe, Probe::NeedMore | Probe::Likely(_))).then_some(Search::Found {
                at,
                parser,
                probe,
            })
        });
        found.or(waits.then_some(Search::Undecided { at }))
    }

    /// The parser that says yes to the first bytes of a stream.
    #[inline]
    pub(super) fn opening(&self, input: ProbeInput<'_>) -> Option<u8> {
        match self.probe_at(input, 0, false)? {
            Search::Found { parser, .. } => Some(parser),
            Search::Undecided { .. } => None,
        }
    }

    /// Looks for a message that starts within the first `reach` bytes.
    #[inline]
    pub(super) fn stream(&self, input: ProbeInput<'_>, start: Start, reach: usize) -> Search {
        match (start != Start::Inside).then(|| self.probe_at(input, 0, false)).flatten() {
            Some(found @ Search::Found { .. }) => found,
            Some(waiting) if start == Start::Opening => waiting,
            Some(waiting) if start == Start::PickUp => match self.search_within(input, reach) {
                found @ Search::Found { .. } => found,
                Search::Undecided { .. } => waiting,
            },
            _ => self.search_within(input, reach),
        }
    }

    /// Judges a server's first bytes as lines of text, of which the first `seen` were judged before. Any line
    /// may start a message. Until one does they are all kept, since the client's answer may show whose
    /// greeting they are. There is no result if they are not text.
    #[inline(never)]
    pub(super) fn notice(&self, input: ProbeInput<'_>, seen: usize) -> Option<Search> {
        /// How far back a line may start that was too short to judge.
        const LOOK_BACK: usize = 256;
        let bytes = input.sample.bytes;
        let is_control = |byte: u8| byte < b' ' && !matches!(byte, 0x07..=b'\r' | 0x1B);
        for (at, &byte) in bytes.iter().enumerate().skip(seen.saturating_sub(LOOK_BACK)) {
            if is_control(byte) {
                return None;
            } else if bytes[..at].ends_with(b"\n")
                && self.starts_prefix[usize::from(byte)]
                && let Some(found @ Search::Found { .. }) = self.probe_at(input, at, true)
            {
                return Some(found);
            }
        }
        Some(Search::Undecided { at: 0 })
    }

    #[inline(never)]
    fn search_within(&self, input: ProbeInput<'_>, reach: usize) -> Search {
        // A prefix that the end of the bytes cuts short is not found by the search, so the last few
        // offsets are tried one by one.
        let bytes = input.sample.bytes;
        let longest = self.prefixes.max_pattern_len().max(1);
        let reach = reach.min(bytes.len());
        let tail = bytes.len().saturating_sub(longest - 1).min(reach);
        let mut at: usize = 0;
        while at < reach {
            if at < tail {
                let found = self.prefixes.find(Input::new(bytes).range(at..tail + longest - 1));
                at = found.map_or(tail, |prefix| prefix.start().min(tail));
            }
            if at < reach
                && self.starts_prefix[usize::from(bytes[at])]
                && let Some(search) = self.probe_at(input, at, true)
            {
                return search;
            }
            at += 1;
        }
        Search::Undecided { at: bytes.len() }
    }
}
