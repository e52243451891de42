//! A flow's search for its protocol: what it may still try, and the bytes that it holds back meanwhile.

use flowmill_core::{Error, Flow, Probe, Sample};
use flowmill_flow::Slab;
use flowmill_packet::Side;

use super::budget::MemoryHolder;
use super::host::Replay;
use super::parsers::DynParser;
use super::signatures::{ProbeInput, Scope, Search, Signatures, Start};
use super::state::{App, DatagramSearch, Handle, Stage, StreamFlags, StreamSearch, Suspect};
use crate::protocol::ProtocolId;

/// How far into a stream that was seen from its start a message is looked for.
const PREAMBLE: u16 = 256;
/// The same after a midstream pickup or a gap.
const RESYNC_BYTES: u16 = u16::MAX;
/// The most text that a server may send before its protocol shows, such as a legal notice.
const NOTICE: usize = 64 << 10;
/// The datagrams, or starts of segments, that are tried in each direction.
const TRIES: u8 = 8;
/// The bytes and the datagrams in each direction in which a labelled flow may go on to another protocol.
const SEQUEL_BYTES: u16 = 4096;
const SEQUEL_DATAGRAMS: u8 = 32;

/// Whose payload is to be identified, and which protocols it may be in.
#[derive(Clone, Copy)]
pub(super) struct Candidates<'a> {
    pub flow: &'a Flow,
    pub sender: Side,
    pub scope: Scope,
    pub parsers: &'a [Box<dyn DynParser>],
}

impl<'a> Candidates<'a> {
    fn input(self, bytes: &'a [u8], peer: &'a [u8], is_opening: bool) -> ProbeInput<'a> {
        let Self { flow, sender, scope, parsers } = self;
        ProbeInput {
            sample: Sample { bytes, peer, flow, sender, is_opening, is_cut_short: false },
            scope,
            parsers,
        }
    }
}

/// The protocol that a search has found.
pub(super) struct Identified<'a> {
    pub protocol: ProtocolId,
    /// What its probe has said of the roles.
    pub probe: Probe,
    /// The part of the latest payload that its parser is to get, after what was held back.
    pub rest: &'a [u8],
}

/// Starts a search for a flow's protocol, or with `is_sequel` for the one that a labelled flow goes on in.
pub(super) fn start_search(app: &mut App, flow: &Flow, is_sequel: bool) {
    app.stage = if flow.is_tcp() {
        let bytes_left = [if is_sequel { SEQUEL_BYTES } else { PREAMBLE }; 2];
        Stage::SearchingStream(StreamSearch { held: None, bytes_left, segments_left: [TRIES; 2] })
    } else {
        let datagrams_left = [if is_sequel { SEQUEL_DATAGRAMS } else { TRIES }; 2];
        Stage::SearchingDatagrams(DatagramSearch { datagrams_left, suspect: None })
    };
    for stream in &mut app.streams {
        stream.set(StreamFlags::OUT_OF_SYNC | StreamFlags::RESYNCED | StreamFlags::PAST_START, is_sequel);
    }
}

/// Notes that a stream goes on at an unknown place, unless the search has given it up.
pub(super) fn resync(app: &mut App, side: Side) {
    let stream = &mut app.streams[side as usize];
    if let Stage::SearchingStream(search) = &mut app.stage
        && search.bytes_left[side as usize] > 0
    {
        if !stream.contains(StreamFlags::RESYNCED) {
            search.bytes_left[side as usize] = RESYNC_BYTES;
        }
        stream.insert(StreamFlags::OUT_OF_SYNC | StreamFlags::RESYNCED);
        stream.remove(StreamFlags::PAST_START);
    }
}

/// Whether the search may still try what `side` sends.
#[inline]
pub(super) fn may_try(app: &App, side: Side) -> bool {
    match &app.stage {
        Stage::SearchingStream(search) => search.bytes_left[side as usize] > 0,
        Stage::SearchingDatagrams(search) => search.datagrams_left[side as usize] > 0,
        _ => false,
    }
}

/// Whether the first bytes from `side` have been found to start no protocol.
#[inline]
pub(super) fn has_missed_opening(app: &App, side: Side) -> bool {
    match &app.stage {
        Stage::SearchingStream(search) => {
            search.bytes_left[side as usize] < PREAMBLE && !app.is(side, StreamFlags::RESYNCED)
        }
        Stage::SearchingDatagrams(search) => search.suspect.is_none(),
        _ => false,
    }
}

pub(super) struct Identifier {
    signatures: Signatures,
    /// For each side, bytes that may be the start of a message.
    held: Slab<[Vec<u8>; 2]>,
    /// Buffers that were replayed.
    spare: Vec<Vec<u8>>,
}

impl MemoryHolder for Identifier {
    fn measure(&self, note: &mut dyn FnMut(u32, usize)) {
        self.held.iter().for_each(|(index, [low, high])| note(index, low.capacity() + high.capacity()));
    }

    fn evict(&mut self, index: u32) {
        self.held[index] = Default::default();
    }
}

impl Identifier {
    pub(super) fn new(parsers: &[Box<dyn DynParser>]) -> Result<Self, Error> {
        Ok(Self { signatures: Signatures::new(parsers)?, held: Slab::default(), spare: Vec::new() })
    }

    /// Goes on with a flow's search, which [may try](may_try) these bytes. On success, what was held back goes
    /// to `replay`.
    #[inline]
    pub(super) fn search<'b>(
        &mut self,
        app: &mut App,
        candidates: Candidates<'_>,
        bytes: &'b [u8],
        replay: &mut Replay,
    ) -> Option<Identified<'b>> {
        match &mut app.stage {
            Stage::SearchingStream(search) => {
                self.search_stream(search, &mut app.streams, candidates, bytes, replay)
            }
            Stage::SearchingDatagrams(search) => self.search_datagram(search, candidates, bytes),
            _ => None,
        }
    }

    /// Whether one datagram is enough to identify a protocol.
    pub(super) fn is_sure_of(&self, candidates: Candidates<'_>, datagram: &[u8]) -> bool {
        let found = self.signatures.datagram(candidates.input(datagram, &[], false), None);
        found.is_some_and(|(_, probe)| !matches!(probe, Probe::Likely(_)))
    }

    /// Judges the first bytes of a stream for the last time, if they are held. On success they go to `replay`.
    pub(super) fn search_cut_short(
        &mut self,
        app: &mut App,
        candidates: Candidates<'_>,
        replay: &mut Replay,
    ) -> Option<ProtocolId> {
        let sender = candidates.sender;
        let is_opening = !app.is(sender, StreamFlags::OUT_OF_SYNC);
        let Stage::SearchingStream(search) = &mut app.stage else { return None };
        let held = &self.held[search.held?.index()][sender as usize];
        if held.is_empty() || !is_opening {
            return None;
        }
        let mut input = candidates.input(held, &[], true);
        input.sample.is_cut_short = true;
        let protocol = self.signatures.opening(input)?;
        self.replay_held(search, [sender, sender.other()], replay);
        Some(protocol)
    }

    /// The protocol that a stream's first bytes are enough to identify.
    #[inline]
    pub(super) fn opening(&self, candidates: Candidates<'_>, bytes: &[u8]) -> Option<ProtocolId> {
        self.signatures.opening(candidates.input(bytes, &[], true))
    }

    fn search_datagram<'b>(
        &self,
        search: &mut DatagramSearch,
        candidates: Candidates<'_>,
        bytes: &'b [u8],
    ) -> Option<Identified<'b>> {
        search.datagrams_left[candidates.sender as usize] -= 1;
        let sum = || bytes.iter().fold(0u8, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte));
        let suspect = search.suspect.filter(|suspect| suspect.sum != sum());
        let suspect = suspect.map(|suspect| (suspect.protocol, Probe::Likely(suspect.number)));
        let (protocol, probe) = self.signatures.datagram(candidates.input(bytes, &[], false), suspect)?;
        let Probe::Likely(number) = probe else { return Some(Identified { protocol, probe, rest: bytes }) };
        if search.suspect.is_none_or(|suspect| suspect.protocol != protocol) {
            search.suspect = Some(Suspect { protocol, number, sum: sum() });
        }
        None
    }

    fn search_stream<'b>(
        &mut self,
        search: &mut StreamSearch,
        streams: &mut [StreamFlags; 2],
        candidates: Candidates<'_>,
        bytes: &'b [u8],
        replay: &mut Replay,
    ) -> Option<Identified<'b>> {
        let sender = candidates.sender;
        let side = sender as usize;
        let index = search.held.map(Handle::index);
        let continued = index.filter(|&index| !self.held[index][side].is_empty());
        if let Some(index) = continued {
            self.held[index][side].extend_from_slice(bytes);
        }
        let text = continued.map_or(bytes, |index| &self.held[index][side]);
        let peer = index.map_or(&[][..], |index| &self.held[index][1 - side]);
        let may_try_segment = search.segments_left[side] > 0;
        let start = match streams[side].contains(StreamFlags::PAST_START) {
            false if streams[side].contains(StreamFlags::OUT_OF_SYNC) => Start::PickUp,
            false => Start::Opening,
            true if may_try_segment && continued.is_none() => Start::Segment,
            true => Start::Inside,
        };
        // Servers pass over any number of empty lines before a message, so those are free.
        let blank = text.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        let reach = blank + usize::from(search.bytes_left[side]);
        let mut result =
            self.signatures.stream(candidates.input(text, peer, start == Start::Opening), start, reach);
        let may_be_notice = start == Start::Opening
            && sender != candidates.flow.client
            && !streams[1 - side].contains(StreamFlags::PAST_START)
            && text.len() <= NOTICE;
        if may_be_notice && matches!(result, Search::Undecided { at: 1.. }) {
            let input = candidates.input(text, peer, false);
            result = self.signatures.notice(input, text.len() - bytes.len()).unwrap_or(result);
        }
        // While what is held decides nothing, the new segment may still start a message of its own.
        if matches!(result, Search::Undecided { .. })
            && continued.is_some()
            && may_try_segment
            && let Search::Found { parser, probe, .. } =
                self.signatures.stream(candidates.input(bytes, peer, false), Start::Segment, 0)
        {
            result = Search::Found { at: text.len() - bytes.len(), parser, probe };
        }
        search.segments_left[side] = search.segments_left[side].saturating_sub(1);

        let (Search::Found { at, .. } | Search::Undecided { at }) = result;
        let rest = match continued {
            Some(index) => {
                self.held[index][side].drain(..at);
                &[][..]
            }
            None => &bytes[at..],
        };
        if let Search::Found { parser, probe, .. } = result {
            streams[side].remove(StreamFlags::OUT_OF_SYNC);
            self.replay_held(search, [sender.other(), sender], replay);
            return Some(Identified { protocol: parser, probe, rest });
        }
        if at > 0 {
            streams[side].insert(StreamFlags::OUT_OF_SYNC | StreamFlags::PAST_START);
            search.bytes_left[side] -= at.min(reach).saturating_sub(blank) as u16;
        }
        if !rest.is_empty() {
            let index = index.unwrap_or_else(|| self.held.acquire());
            self.held[index][side].extend_from_slice(rest);
            search.held = Some(Handle::new(index));
        }
        self.release_if_empty(search);
        None
    }

    /// Moves what is held of these `sides` to `replay`, in that order.
    #[inline]
    fn replay_held(&mut self, search: &mut StreamSearch, sides: [Side; 2], replay: &mut Replay) {
        let Some(handle) = search.held else { return };
        for side in sides {
            let held = &mut self.held[handle.index()][side as usize];
            if !held.is_empty() {
                replay.push_back((side, std::mem::replace(held, self.spare.pop().unwrap_or_default())));
            }
        }
        self.release_if_empty(search);
    }

    /// Gives the flow's holding buffers back if both are empty.
    fn release_if_empty(&mut self, search: &mut StreamSearch) {
        if let Some(handle) = search.held
            && self.held[handle.index()].iter().all(Vec::is_empty)
        {
            self.held.release(handle.index());
            search.held = None;
        }
    }

    /// Drops what is held of a stream.
    #[inline]
    pub(super) fn forget(&mut self, app: &mut App, side: Side) {
        if let Stage::SearchingStream(search) = &mut app.stage
            && let Some(handle) = search.held
        {
            self.held[handle.index()][side as usize].clear();
            self.release_if_empty(search);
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
