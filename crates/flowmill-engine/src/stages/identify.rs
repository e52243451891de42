//! A flow's search for its protocol: what it may still try, and the bytes that it holds back meanwhile.

use flowmill_flow::Slab;
use flowmill_packet::Side;

use super::app::{App, fact};
use super::budget::Keeper;
use super::parsers::{AnyParser, Replay};
use super::signatures::{Question, Scope, Search, Signatures, Start};
use crate::{Error, Flow, Probe, Sample};

/// How far into a stream that was seen from its start a message is looked for.
const PREAMBLE: u16 = 256;
/// The same after a midstream pickup or a gap.
const HUNT: u16 = u16::MAX;
/// The most text that a server may send before its protocol shows, such as a legal notice.
const NOTICE: usize = 64 << 10;
/// The datagrams, or starts of segments, that are tried in each direction.
const TRIES: u8 = 8;
/// The bytes and the datagrams in each direction in which a labelled flow may go on to another protocol.
const SEQUEL_BYTES: u16 = 4096;
const SEQUEL_DATAGRAMS: u16 = 32;

/// What a flow's next payload is judged with.
#[derive(Clone, Copy)]
pub(super) struct Inquiry<'a> {
    pub flow: &'a Flow,
    pub sender: Side,
    pub scope: Scope,
    pub parsers: &'a [Box<dyn AnyParser>],
}

impl<'a> Inquiry<'a> {
    fn about(self, bytes: &'a [u8], peer: &'a [u8], is_opening: bool) -> Question<'a> {
        let Self { flow, sender, scope, parsers } = self;
        Question { sample: Sample { bytes, peer, flow, sender, is_opening }, scope, parsers }
    }
}

/// Sets a flow up for a search, which for a labelled one is for its sequel.
pub(super) fn begin(app: &mut App, flow: &Flow, is_sequel: bool) {
    let budget = match (flow.is_tcp(), is_sequel) {
        (true, false) => PREAMBLE,
        (true, true) => SEQUEL_BYTES,
        (false, false) => TRIES.into(),
        (false, true) => SEQUEL_DATAGRAMS,
    };
    (app.budget, app.tries, app.handle) = ([budget; 2], [if flow.is_tcp() { TRIES } else { 0 }; 2], 0);
    for side in [Side::Low, Side::High] {
        app.set(side, fact::ADRIFT | fact::HUNTED, is_sequel);
        app.set(side, fact::PAST_START, is_sequel);
    }
}

/// Notes that a stream goes on at an unknown place.
pub(super) fn hunt(app: &mut App, side: Side) {
    if !app.is(side, fact::HUNTED) {
        app.budget[side as usize] = HUNT;
    }
    app.set(side, fact::ADRIFT | fact::HUNTED, true);
    app.set(side, fact::PAST_START, false);
}

pub(super) struct Identifier {
    signatures: Signatures,
    /// For each side, bytes that may be the start of a message.
    held: Slab<[Vec<u8>; 2]>,
    /// Buffers that were replayed.
    spare: Vec<Vec<u8>>,
}

impl Keeper for Identifier {
    fn measure(&self, note: &mut dyn FnMut(u32, usize)) {
        self.held.iter().for_each(|(index, [low, high])| note(index, low.capacity() + high.capacity()));
    }

    fn evict(&mut self, index: u32) {
        self.held[index] = Default::default();
    }
}

impl Identifier {
    pub(super) fn new(parsers: &[Box<dyn AnyParser>]) -> Result<Self, Error> {
        Ok(Self { signatures: Signatures::new(parsers)?, held: Slab::default(), spare: Vec::new() })
    }

    /// A datagram flow holds no bytes, so its handle is the number of a parser that found itself likely,
    /// and its tries are that parser plus one and a sum of that datagram.
    pub(super) fn datagram(&self, app: &mut App, inquiry: Inquiry<'_>, bytes: &[u8]) -> Option<(u8, Probe)> {
        app.budget[inquiry.sender as usize] -= 1;
        let sum = || bytes.iter().fold(0u8, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte));
        // A retransmission is no second witness.
        let suspect = app.tries[0].checked_sub(1).filter(|_| sum() != app.tries[1]);
        let suspect = suspect.map(|parser| (parser, Probe::Likely(app.handle)));
        match self.signatures.datagram(inquiry.about(bytes, &[], false), suspect)? {
            (parser, Probe::Likely(number)) => {
                if app.tries[0] != parser + 1 {
                    (app.tries, app.handle) = ([parser + 1, sum()], number);
                }
                None
            }
            found => {
                app.handle = 0;
                Some(found)
            }
        }
    }

    /// On success, what was held back goes to `replay`, and the rest of `bytes` is returned.
    pub(super) fn stream<'b>(
        &mut self,
        app: &mut App,
        inquiry: Inquiry<'_>,
        bytes: &'b [u8],
        replay: &mut Replay,
    ) -> Option<(u8, Probe, &'b [u8])> {
        let (sender, side) = (inquiry.sender, inquiry.sender as usize);
        let index = app.handle.checked_sub(1);
        let continued = index.filter(|&index| !self.held[index][side].is_empty());
        continued.inspect(|&index| self.held[index][side].extend_from_slice(bytes));
        let text = continued.map_or(bytes, |index| &self.held[index][side]);
        let peer = index.map_or(&[][..], |index| &self.held[index][1 - side]);
        let start = match (app.is(sender, fact::PAST_START), app.is(sender, fact::ADRIFT)) {
            (false, false) => Start::Opening,
            (false, true) => Start::PickUp,
            (true, _) if app.tries[side] > 0 && continued.is_none() => Start::Segment,
            (true, _) => Start::Inside,
        };
        // Servers pass over any number of empty lines before a message, so those are free.
        let blank = text.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        let reach = blank + usize::from(app.budget[side]);
        let mut search =
            self.signatures.stream(inquiry.about(text, peer, start == Start::Opening), start, reach);
        let may_be_notice = start == Start::Opening
            && sender != inquiry.flow.client
            && !app.is(sender.other(), fact::PAST_START)
            && text.len() <= NOTICE;
        if may_be_notice && matches!(search, Search::Undecided { at: 1.. }) {
            let question = inquiry.about(text, peer, false);
            search = self.signatures.notice(question, text.len() - bytes.len()).unwrap_or(search);
        }
        // While what is held decides nothing, the new segment may still start a message of its own.
        if matches!(search, Search::Undecided { .. })
            && continued.is_some()
            && app.tries[side] > 0
            && let Search::Found { parser, probe, .. } =
                self.signatures.stream(inquiry.about(bytes, peer, false), Start::Segment, 0)
        {
            search = Search::Found { at: text.len() - bytes.len(), parser, probe };
        }
        app.tries[side] = app.tries[side].saturating_sub(1);

        let (Search::Found { at, .. } | Search::Undecided { at }) = search;
        let rest = match continued {
            Some(index) => {
                self.held[index][side].drain(..at);
                &[][..]
            }
            None => &bytes[at..],
        };
        if let Search::Found { parser, probe, .. } = search {
            app.set(sender, fact::ADRIFT, false);
            for side in [sender.other(), sender] {
                if let Some(held) =
                    index.map(|index| &mut self.held[index][side as usize]).filter(|held| !held.is_empty())
                {
                    replay.push_back((side, std::mem::replace(held, self.spare.pop().unwrap_or_default())));
                }
            }
            self.release(app);
            return Some((parser, probe, rest));
        }
        if at > 0 {
            app.set(sender, fact::ADRIFT | fact::PAST_START, true);
            app.budget[side] -= at.min(reach).saturating_sub(blank) as u16;
        }
        if !rest.is_empty() {
            let index = index.unwrap_or_else(|| self.held.acquire());
            self.held[index][side].extend_from_slice(rest);
            app.handle = index + 1;
        }
        self.release(app);
        None
    }

    /// Gives the flow's holding buffers back if both are empty.
    fn release(&mut self, app: &mut App) {
        if let Some(index) =
            app.handle.checked_sub(1).filter(|&index| self.held[index].iter().all(Vec::is_empty))
        {
            self.held.release(index);
            app.handle = 0;
        }
    }

    /// Drops what is held of a stream.
    pub(super) fn forget(&mut self, app: &mut App, side: Side) {
        if let Some(index) = app.handle.checked_sub(1) {
            self.held[index][side as usize].clear();
            self.release(app);
        }
    }

    /// Takes back a buffer that was replayed.
    pub(super) fn recycle(&mut self, mut buffer: Vec<u8>) {
        if self.spare.len() < 16 {
            buffer.clear();
            self.spare.push(buffer);
        }
    }
}
