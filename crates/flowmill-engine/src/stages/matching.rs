//! The modules' patterns on a matching backend.

use flowmill_flow::Slot;
use flowmill_match::{BackendError, Input, Matcher, Patterns, Start};
use flowmill_packet::{Side, Timestamp};

use super::output::{Key, Step};
use crate::api::flow::mark;
use crate::{Direction, Error, Flow, Interest, Match, MatchOn};

/// Where matched bytes came from.
#[derive(Clone, Copy)]
pub(crate) struct Tag {
    pub slot: Slot,
    pub link: u8,
    direction: Direction,
    decides: bool,
    offset: u64,
    pub time: Timestamp,
    pub key: Key,
}

/// What a flow has next for the matcher.
#[derive(Clone, Copy)]
pub(crate) enum Piece<'a> {
    Stream(&'a [u8]),
    Gap,
    End,
    Datagram(&'a [u8]),
}

/// Where and when a piece was seen.
pub(crate) struct Origin {
    pub slot: Slot,
    pub sender: Side,
    pub offset: u64,
    pub time: Timestamp,
    pub key: Key,
    /// The last module that may see it.
    pub last_link: u8,
}

pub(crate) struct Matching {
    matcher: Matcher<Tag>,
    /// For each pattern set, its module and whether that module's verdicts count.
    owners: Vec<(u8, bool)>,
    /// Whether packets wait for their matches.
    pub decides: bool,
    /// Goes up whenever no work is outstanding. A flow that keeps the value at its last push can tell
    /// whether it still has matches to come.
    pub epoch: u16,
    pub matches: u64,
}

impl Matching {
    pub(crate) fn new(interests: &[Interest], match_on: MatchOn) -> Result<Option<Self>, Error> {
        let with_patterns = (0..=u8::MAX).zip(interests).filter_map(|(link, interest)| {
            Some((interest.patterns.clone()?, (link, interest.decides_on_matches)))
        });
        let (sets, owners): (Vec<Patterns>, Vec<(u8, bool)>) = with_patterns.unzip();
        if sets.is_empty() {
            return Ok(None);
        }
        let matcher = match match_on {
            MatchOn::Cpu => Matcher::on_cpu(&sets),
            MatchOn::Cuda => on_cuda(&sets).map_err(|error| Error::Matcher(error.0))?,
            MatchOn::Auto => on_cuda(&sets).unwrap_or_else(|_| Matcher::on_cpu(&sets)),
        };
        Ok(Some(Self { matcher, decides: owners.iter().any(|owner| owner.1), owners, epoch: 1, matches: 0 }))
    }

    /// Queues a piece for every pattern set, and returns whether that made any work.
    pub(crate) fn push(&mut self, flow: &mut Flow, origin: &Origin, piece: Piece<'_>) -> bool {
        let started = mark::MATCHING << origin.sender as u8;
        let (start, bytes, is_last) = match piece {
            Piece::Datagram(bytes) => (Start::Fresh, bytes, true),
            Piece::Gap => (Start::AfterGap, &[][..], false),
            Piece::Stream(bytes) if flow.marks & started == 0 => (Start::Fresh, bytes, false),
            Piece::Stream(bytes) => (Start::Continue, bytes, false),
            Piece::End if flow.marks & started == 0 => return false,
            Piece::End => (Start::Continue, &[][..], true),
        };
        flow.marks = if is_last { flow.marks & !started } else { flow.marks | started };
        let &Origin { slot, offset, time, .. } = origin;
        let (direction, key) = (flow.direction(origin.sender), origin.key.step(Step::Match));
        let (stream, mut pushed) = (slot * 2 + origin.sender as u32, false);
        for (set, &(link, decides)) in self.owners.iter().enumerate() {
            let input = match piece {
                Piece::End if !self.matcher.looks_ahead(set) => continue,
                // To a module that is skipped, the bytes are a gap.
                _ if link > origin.last_link => {
                    Input { set, stream, start: Start::AfterGap, bytes: &[], is_last: false }
                }
                _ => Input { set, stream, start, bytes, is_last },
            };
            self.matcher.push(input, Tag { slot, link, direction, decides, offset, time, key });
            pushed = true;
        }
        pushed
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.matcher.is_full()
    }

    /// `deliver` is also told whether the module's verdict counts.
    pub(crate) fn collect(
        &mut self,
        wait: bool,
        mut deliver: impl FnMut(&Tag, &Match, bool),
    ) -> Result<(), Error> {
        let deliver = |tag: &Tag, pattern: u32, end: u32| {
            self.matches += 1;
            let found = Match {
                pattern: pattern as usize,
                direction: tag.direction,
                end: tag.offset + u64::from(end),
            };
            deliver(tag, &found, tag.decides);
        };
        let result = if wait { self.matcher.settle(deliver) } else { self.matcher.submit(deliver) };
        self.epoch = self.epoch.wrapping_add(wait.into());
        result.map_err(|error| Error::Matcher(error.0))
    }
}

#[cfg(feature = "cuda")]
fn on_cuda(sets: &[Patterns]) -> Result<Matcher<Tag>, BackendError> {
    Matcher::on_tables(sets, |tables| Ok(Box::new(flowmill_cuda::CudaBackend::new(tables)?)))
}

#[cfg(not(feature = "cuda"))]
fn on_cuda(_: &[Patterns]) -> Result<Matcher<Tag>, BackendError> {
    Err(BackendError("this build cannot match on CUDA; build with `--features cuda`".into()))
}
