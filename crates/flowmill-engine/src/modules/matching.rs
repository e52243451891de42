//! The modules' patterns on a matching backend.
//!
//! Bytes are gathered in a batch, and their matches come back later, each with the flow and moment that it belongs to.

use std::collections::VecDeque;
use std::sync::Arc;

use flowmill_capture::Block;
use flowmill_core::internal::{FlowFlags, Moment, Step};
use flowmill_core::staged::{InputTag, Recipient, ScanQueue, Scanned};
use flowmill_core::{Error, Flow, Interest, Match};
use flowmill_match::device::{Routing, Usage, Walker};
use flowmill_match::{Input, Matcher, Patterns, Results, Start};
use flowmill_packet::Side;

use super::device::MatcherConfig;
use super::hook::{FlowCursor, Hook};
use crate::options::MatchOn;

/// What takes a batch's results.
pub(super) trait ResultSink {
    /// Shows a scanning module all of its inputs, before any is delivered.
    fn preview_batch(&mut self, module: u8, scanned: Scanned<'_>, walker: &mut Walker);
    /// Makes a call that results lead to. A module that must not see how far the flow has come gets a `snapshot`.
    fn deliver(&mut self, to: &Recipient, hook: Hook<'_>, snapshot: Option<&Flow>);
}

/// A module whose patterns are matched over streams and datagrams.
#[derive(Clone, Copy)]
struct PatternOwner {
    module: u8,
    /// Whether its verdicts count.
    decides: bool,
}

/// A module with a scanner.
struct ScanningModule {
    module: u8,
    decides: bool,
    first_set: usize,
    /// Its first input in the present step.
    first_input: Option<u32>,
}

/// What a flow has next for the matcher.
#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
    Stream(&'a [u8]),
    Gap,
    End,
    Datagram(&'a [u8]),
}

pub(crate) struct Matching {
    matcher: Matcher<InputTag>,
    /// It serves the second stage of scanning modules.
    walker: Option<Walker>,
    /// The owner of each pattern set that is matched over streams.
    owners: Vec<PatternOwner>,
    scanning: Vec<ScanningModule>,
    /// The flow at the end of each step that is not yet delivered.
    snapshots: VecDeque<Flow>,
    /// Whether packets wait for their matches.
    pub decides: bool,
    /// It goes up whenever no work is outstanding. A flow that keeps the value at its last push can tell
    /// whether it still has matches to come.
    pub epoch: u8,
    pub(super) matches: u64,
}

impl ScanQueue for Matching {
    fn scan(&mut self, module: u8, sets: &[u32], parts: [&[u8]; 2]) {
        if let Some(owner) = self.scanning.iter_mut().find(|owner| owner.module == module) {
            owner.first_input.get_or_insert(self.matcher.open_inputs() as u32);
            let sets = sets.iter().map(|&set| owner.first_set + set as usize);
            self.matcher.push_alone(sets, parts, InputTag::Scan(module));
        }
    }

    fn has_begun(&self, module: u8) -> bool {
        self.scanning.iter().any(|owner| owner.module == module && owner.first_input.is_some())
    }
}

#[inline]
fn recipient(cursor: &FlowCursor<'_>, module: u8, decides: bool) -> Recipient {
    let moment = Moment { key: cursor.moment.key.step(Step::Match), ..cursor.moment };
    Recipient { slot: cursor.slot, module, decides, moment }
}

impl Matching {
    /// With `limits_decide`, packets wait for scanning modules even if those give no verdicts.
    pub(super) fn new(
        interests: &[Interest],
        config: MatcherConfig,
        limits_decide: bool,
    ) -> Result<Option<Self>, Error> {
        let with_patterns = (0..=u8::MAX).zip(interests).filter_map(|(module, interest)| {
            Some((interest.patterns.clone()?, PatternOwner { module, decides: interest.decides_on_matches }))
        });
        let (mut sets, owners): (Vec<Patterns>, Vec<PatternOwner>) = with_patterns.unzip();
        let mut scanning: Vec<ScanningModule> = Vec::new();
        for (module, interest) in (0..=u8::MAX).zip(interests) {
            let Some(own) = &interest.scans else { continue };
            let decides = interest.decides_on_matches;
            scanning.push(ScanningModule { module, decides, first_set: sets.len(), first_input: None });
            sets.extend_from_slice(own);
        }
        if owners.is_empty() && scanning.is_empty() {
            return Ok(None);
        }
        let config = if sets.is_empty() { MatcherConfig::default() } else { config };
        let on_device = |device, measures: bool| {
            Matcher::on_device(&sets, owners.len(), device, (!measures).then_some(Routing::DEVICE))
        };
        let matcher = config.open(on_device)?.unwrap_or_else(|| Matcher::on_cpu(&sets, owners.len()));
        // Asking ahead costs the CPU a second look at the candidates, which no measurement at the start can weigh.
        let asks_ahead = config.match_on == MatchOn::Cuda && !scanning.is_empty();
        let walker = if asks_ahead { config.open(|device, _| Ok(Walker::new(device)))? } else { None };
        let decides = interests.iter().any(|interest| interest.decides_on_matches)
            || limits_decide && !scanning.is_empty();
        let snapshots = VecDeque::new();
        Ok(Some(Self { matcher, walker, owners, scanning, snapshots, decides, epoch: 1, matches: 0 }))
    }

    /// Goes on where an `earlier` one has left off, and returns whether that holds for the streams too.
    pub(super) fn succeed(&mut self, earlier: &mut Self) -> bool {
        self.matches = earlier.matches;
        self.matcher.take_streams_of(&mut earlier.matcher)
    }

    /// Learns where the next packets lie, so that a device can read them there.
    pub(crate) fn lend(&mut self, block: &Arc<Block>) {
        self.matcher.lend(|| block.clone());
    }

    /// Ends a step, and returns whether it made any work. A batch is never submitted within a step.
    #[inline]
    pub(super) fn end_step(&mut self, cursor: &FlowCursor<'_>) -> bool {
        let queued = self.snapshots.len();
        for ScanningModule { module, decides, first_input, .. } in &mut self.scanning {
            let Some(first) = first_input.take() else { continue };
            let tag = InputTag::StepEnd(recipient(cursor, *module, *decides), first);
            self.matcher.push_alone(std::iter::empty(), [&[]; 2], tag);
            self.snapshots.push_back(cursor.flow.clone());
        }
        self.snapshots.len() > queued
    }

    /// Queues what `sender` has at `offset` for every pattern set, and returns whether that made any work.
    pub(crate) fn push(
        &mut self,
        cursor: &mut FlowCursor<'_>,
        sender: Side,
        offset: u64,
        payload: Payload<'_>,
    ) -> bool {
        let has_state = cursor.flow.flags.contains(FlowFlags::matching(sender));
        let (start, bytes, is_last) = match payload {
            Payload::Datagram(bytes) => (Start::Fresh, bytes, true),
            Payload::Gap => (Start::AfterGap, &[][..], false),
            Payload::Stream(bytes) if !has_state => (Start::Fresh, bytes, false),
            Payload::Stream(bytes) => (Start::Continue, bytes, false),
            Payload::End if !has_state => return false,
            Payload::End => (Start::Continue, &[][..], true),
        };
        cursor.flow.flags.set(FlowFlags::matching(sender), !is_last);
        let direction = cursor.flow.direction(sender);
        let stream = cursor.slot * 2 + sender as u32;
        let mut has_pushed = false;
        for (set, &PatternOwner { module, decides }) in self.owners.iter().enumerate() {
            let input = match payload {
                Payload::End if !self.matcher.looks_ahead(set) => continue,
                // To a module that is skipped, the bytes are a gap.
                _ if module > cursor.last_module => {
                    Input { set, stream, start: Start::AfterGap, bytes: &[], is_last: false }
                }
                _ => Input { set, stream, start, bytes, is_last },
            };
            self.matcher
                .push(input, InputTag::Payload(recipient(cursor, module, decides), direction, offset));
            has_pushed = true;
        }
        has_pushed
    }

    /// Whether the matcher keeps anything for streams.
    pub(crate) fn has_streams(&self) -> bool {
        !self.owners.is_empty()
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.matcher.is_full()
    }

    pub(super) fn usage(&self) -> Usage {
        let mut usage = self.matcher.usage();
        if let Some(walker) = &self.walker {
            usage.add(walker.usage());
        }
        usage
    }

    /// Submits the open batch, or with `wait` finishes all work.
    pub(super) fn collect(&mut self, wait: bool, mut sink: impl ResultSink) {
        let deliver = |results: Results<'_, InputTag>| {
            if let Some(walker) = &mut self.walker {
                for &ScanningModule { module, .. } in &self.scanning {
                    let scanned =
                        Scanned { results: results.clone(), inputs: 0..results.tags().len(), module };
                    sink.preview_batch(module, scanned, walker);
                }
            }
            for (input, tag) in results.tags().iter().enumerate() {
                match tag {
                    InputTag::Payload(to, direction, offset) => {
                        for (pattern, end) in results.hits(input) {
                            self.matches += 1;
                            let found = Match::new(pattern as usize, *direction, offset + u64::from(end));
                            sink.deliver(to, Hook::Match(&found), None);
                        }
                    }
                    InputTag::Scan(_) => {}
                    InputTag::StepEnd(to, first) => {
                        let inputs = *first as usize..input;
                        let scanned = Scanned { results: results.clone(), inputs, module: to.module };
                        sink.deliver(to, Hook::Scanned(&scanned), self.snapshots.front());
                        self.snapshots.pop_front();
                    }
                }
            }
        };
        if wait {
            self.matcher.settle(deliver);
            self.epoch = self.epoch.wrapping_add(1);
        } else {
            self.matcher.submit(deliver);
        }
    }
}
