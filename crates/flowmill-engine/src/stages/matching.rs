//! The modules' patterns on a matching backend.

use std::collections::VecDeque;
use std::sync::Arc;

use flowmill_capture::Block;
use flowmill_flow::Slot;
use flowmill_match::device::{Routing, Usage, Walker};
use flowmill_match::{Input, Matcher, Patterns, Results, Start};
use flowmill_packet::{Side, Timestamp};

use super::device::Venue;
use super::link::Event;
use super::output::{Key, Step};
use crate::api::flow::mark;
use crate::staged::Scanned;
use crate::{Direction, Error, Flow, Interest, Match, MatchOn};

/// The module that gets some results, and the flow and moment that they belong to.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub slot: Slot,
    pub link: u8,
    /// Whether the module's verdict counts.
    pub decides: bool,
    pub time: Timestamp,
    pub key: Key,
}

/// What an input of the matcher is.
#[derive(Clone, Copy)]
pub(crate) enum Tag {
    /// Bytes of a stream or datagram, and their offset in it.
    Piece(Address, Direction, u64),
    /// Bytes that this module gave its scanner.
    Scan(u8),
    /// The end of a step, whose first scan is the input with this index.
    StepEnd(Address, u32),
}

/// What takes a batch's results.
pub(crate) trait Recipient {
    /// Shows a scanning module all of its inputs, before any is delivered.
    fn screen(&mut self, link: u8, scanned: Scanned<'_>, walker: &mut Walker);
    fn deliver(&mut self, delivery: Delivery<'_>);
}

/// A call that results lead to.
pub(crate) struct Delivery<'a> {
    pub to: &'a Address,
    pub event: Event<'a>,
    /// The flow as it was, for a module that must not see how far it has come since.
    pub then: Option<&'a Flow>,
}

/// A module with a scanner.
struct Scanning {
    link: u8,
    decides: bool,
    first_set: usize,
    /// Its first input in the present step.
    first_input: Option<u32>,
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
    /// For the second stage of scanning modules.
    walker: Option<Walker>,
    /// For each pattern set that is matched over streams, its module and whether that module's verdicts count.
    owners: Vec<(u8, bool)>,
    scanning: Vec<Scanning>,
    /// The flow at the end of each step that is not yet delivered.
    snapshots: VecDeque<Flow>,
    /// Whether packets wait for their matches.
    pub decides: bool,
    /// Goes up whenever no work is outstanding. A flow that keeps the value at its last push can tell
    /// whether it still has matches to come.
    pub epoch: u16,
    pub matches: u64,
}

impl Matching {
    /// With `limits_decide`, packets wait for scanning modules even if those give no verdicts.
    pub(crate) fn new(
        interests: &[Interest],
        venue: Venue,
        limits_decide: bool,
    ) -> Result<Option<Self>, Error> {
        let with_patterns = (0..=u8::MAX).zip(interests).filter_map(|(link, interest)| {
            Some((interest.patterns.clone()?, (link, interest.decides_on_matches)))
        });
        let (mut sets, owners): (Vec<Patterns>, Vec<(u8, bool)>) = with_patterns.unzip();
        let mut scanning = Vec::new();
        for (link, interest) in (0..=u8::MAX).zip(interests) {
            let Some(own) = &interest.scans else { continue };
            scanning.push(Scanning {
                link,
                decides: interest.decides_on_matches,
                first_set: sets.len(),
                first_input: None,
            });
            sets.extend_from_slice(own);
        }
        if owners.is_empty() && scanning.is_empty() {
            return Ok(None);
        }
        let venue = if sets.is_empty() { Venue::default() } else { venue };
        let on_device = |device, measures: bool| {
            Matcher::on_device(&sets, owners.len(), device, (!measures).then_some(Routing::DEVICE))
        };
        let matcher = venue.open(on_device)?.unwrap_or_else(|| Matcher::on_cpu(&sets, owners.len()));
        // Asking ahead costs the CPU a second look at the candidates, which no measurement at the start can weigh.
        let screens = venue.match_on == MatchOn::Cuda && !scanning.is_empty();
        let walker = if screens { venue.open(|device, _| Ok(Walker::new(device)))? } else { None };
        let decides = interests.iter().any(|interest| interest.decides_on_matches)
            || limits_decide && !scanning.is_empty();
        Ok(Some(Self {
            matcher,
            walker,
            owners,
            scanning,
            snapshots: VecDeque::new(),
            decides,
            epoch: 1,
            matches: 0,
        }))
    }

    /// Goes on where an `earlier` one has left off, and returns whether that holds for the streams too.
    pub(crate) fn succeed(&mut self, earlier: &mut Self) -> bool {
        self.matches = earlier.matches;
        self.matcher.take_streams_of(&mut earlier.matcher)
    }

    pub(crate) fn lend(&mut self, block: &Arc<Block>) {
        self.matcher.lend(|| block.clone());
    }

    #[inline]
    pub(crate) fn scan(&mut self, link: u8, sets: &[u32], parts: [&[u8]; 2]) {
        if let Some(owner) = self.scanning.iter_mut().find(|owner| owner.link == link) {
            owner.first_input.get_or_insert(self.matcher.open_inputs() as u32);
            self.matcher.push_alone(
                sets.iter().map(|&set| owner.first_set + set as usize),
                parts,
                Tag::Scan(link),
            );
        }
    }

    #[inline]
    pub(crate) fn has_begun(&self, link: u8) -> bool {
        self.scanning.iter().any(|owner| owner.link == link && owner.first_input.is_some())
    }

    /// Ends a step, and returns whether it made any work. A batch is never submitted within a step.
    #[inline]
    pub(crate) fn end_step(&mut self, flow: &Flow, slot: Slot, time: Timestamp, key: Key) -> bool {
        let queued = self.snapshots.len();
        for Scanning { link, decides, first_input, .. } in &mut self.scanning {
            let Some(first) = first_input.take() else { continue };
            let to = Address { slot, link: *link, decides: *decides, time, key: key.step(Step::Match) };
            self.matcher.push_alone(std::iter::empty(), [&[]; 2], Tag::StepEnd(to, first));
            self.snapshots.push_back(flow.clone());
        }
        self.snapshots.len() > queued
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
            self.matcher
                .push(input, Tag::Piece(Address { slot, link, decides, time, key }, direction, offset));
            pushed = true;
        }
        pushed
    }

    /// Whether the matcher keeps anything for streams.
    pub(crate) fn has_streams(&self) -> bool {
        !self.owners.is_empty()
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.matcher.is_full()
    }

    pub(crate) fn usage(&self) -> Usage {
        let mut usage = self.matcher.usage();
        self.walker.iter().for_each(|walker| usage.add(walker.usage()));
        usage
    }

    pub(crate) fn collect(&mut self, wait: bool, mut recipient: impl Recipient) {
        let deliver = |results: Results<'_, Tag>| {
            if let Some(walker) = &mut self.walker {
                for &Scanning { link, .. } in &self.scanning {
                    recipient.screen(
                        link,
                        Scanned { results: results.clone(), inputs: 0..results.tags().len(), link },
                        walker,
                    );
                }
            }
            for (input, tag) in results.tags().iter().enumerate() {
                match tag {
                    &Tag::Piece(ref to, direction, offset) => {
                        for (pattern, end) in results.hits(input) {
                            self.matches += 1;
                            let found =
                                Match { pattern: pattern as usize, direction, end: offset + u64::from(end) };
                            recipient.deliver(Delivery { to, event: Event::Match(&found), then: None });
                        }
                    }
                    Tag::Scan(_) => {}
                    Tag::StepEnd(to, first) => {
                        let scanned = Scanned {
                            results: results.clone(),
                            inputs: *first as usize..input,
                            link: to.link,
                        };
                        recipient.deliver(Delivery {
                            to,
                            event: Event::Scanned(&scanned),
                            then: self.snapshots.front(),
                        });
                        self.snapshots.pop_front();
                    }
                }
            }
        };
        if wait {
            self.matcher.settle(deliver)
        } else {
            self.matcher.submit(deliver)
        }
        self.epoch = self.epoch.wrapping_add(wait.into());
    }
}
