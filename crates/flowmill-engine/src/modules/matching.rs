//! The modules' patterns on a matching backend.
//!
//! Bytes are gathered in a batch, and their matches come back later, each with the flow and moment that it belongs to.

use std::sync::Arc;

use flowmill_capture::Block;
use flowmill_core::internal::{FlowFlags, Moment, Step};
use flowmill_core::{Direction, Error, Interest, Match, Packet};
use flowmill_flow::Slot;
use flowmill_match::{Input, Matcher, Patterns, Results, Start, Usage};
use flowmill_packet::Side;

use super::device::MatcherConfig;
use super::hook::FlowCursor;
use super::kept_packet::{KeptPacket, PacketKeeper};

/// The module that gets an input's matches, and the flow and the moment that they belong to.
#[derive(Clone, Copy)]
pub(super) struct Recipient {
    pub slot: Slot,
    /// The module's place in the chain.
    pub module: u8,
    /// Whether the module's verdict counts.
    pub decides: bool,
    /// When the bytes were seen.
    pub moment: Moment,
}

/// What comes back with an input's matches.
struct InputTag {
    recipient: Recipient,
    direction: Direction,
    /// Where the input starts in its stream.
    offset: u64,
    packet: Option<KeptPacket>,
}

/// A module whose patterns are matched over streams and datagrams.
#[derive(Clone, Copy)]
struct PatternOwner {
    module: u8,
    /// Whether its verdicts count.
    decides: bool,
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
    /// The owner of each pattern set that is matched over streams.
    owners: Vec<PatternOwner>,
    /// Whether packets wait for their matches.
    pub decides: bool,
    /// It goes up whenever no work is outstanding. A flow that keeps the value at its last push can tell
    /// whether it still has matches to come.
    pub epoch: u8,
    pub(super) matches: u64,
    keeper: PacketKeeper,
    /// The frame of the packet whose matches are being delivered.
    frame: Vec<u8>,
}

#[inline]
fn recipient(cursor: &FlowCursor<'_>, module: u8, decides: bool) -> Recipient {
    let moment = Moment { key: cursor.moment.key.step(Step::Match), ..cursor.moment };
    Recipient { slot: cursor.slot, module, decides, moment }
}

impl Matching {
    pub(super) fn new(interests: &[Interest], config: MatcherConfig) -> Result<Option<Self>, Error> {
        let with_patterns = (0..=u8::MAX).zip(interests).filter_map(|(module, interest)| {
            Some((interest.patterns.clone()?, PatternOwner { module, decides: interest.decides_on_matches }))
        });
        let (sets, owners): (Vec<Patterns>, Vec<PatternOwner>) = with_patterns.unzip();
        if owners.is_empty() {
            return Ok(None);
        }
        let offloaded = config.open(|offload| Matcher::offloaded(&sets, owners.len(), offload))?;
        let matcher = offloaded.unwrap_or_else(|| Matcher::on_cpu(&sets, owners.len()));
        let decides = owners.iter().any(|owner| owner.decides);
        Ok(Some(Self {
            matcher,
            owners,
            decides,
            epoch: 1,
            matches: 0,
            keeper: PacketKeeper::default(),
            frame: Vec::new(),
        }))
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
            let packet = cursor.packet.map(|packet| self.keeper.keep(&packet, input.bytes));
            let recipient = recipient(cursor, module, decides);
            self.matcher.push(input, InputTag { recipient, direction, offset, packet });
            has_pushed = true;
        }
        has_pushed
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.matcher.is_full()
    }

    pub(super) fn usage(&self) -> Usage {
        self.matcher.usage()
    }

    /// Submits the open batch, or with `wait` finishes all work.
    pub(super) fn collect(
        &mut self,
        wait: bool,
        mut on_match: impl FnMut(&Recipient, &Match, Option<&Packet<'_>>),
    ) {
        let deliver = |results: Results<'_, InputTag>| {
            for (input, tag) in results.tags().iter().enumerate() {
                let mut hits = results.hits(input).peekable();
                let kept = tag.packet.as_ref().filter(|_| hits.peek().is_some());
                let packet = kept.map(|kept| kept.restore(results.bytes(input), &mut self.frame));
                for (pattern, end) in hits {
                    self.matches += 1;
                    let found = Match::new(pattern as usize, tag.direction, tag.offset + u64::from(end));
                    on_match(&tag.recipient, &found, packet.as_ref());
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
