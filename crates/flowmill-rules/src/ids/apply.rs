//! The second stage: going through a step's parts, now that their fast patterns are known.

use std::ops::Range;
use std::sync::Arc;

use flowmill_core::staged::{Scanned, Setup};
use flowmill_core::{Context, Direction, Verdict};
use flowmill_match::Hits;
use flowmill_packet::Transport;
use foldhash::HashMap;

use super::Ids;
use super::alert::AlertWriter;
use super::bits::FlowBits;
use super::body::BodyProgress;
use super::judge::{Judge, Room, Scene};
use super::stream::StreamProgress;
use super::submit::{PacketPart, Part};
use super::window::Blocks;
use crate::buffer::{Buffer, Packed};
use crate::condition::PacketHeaders;
use crate::groups::{GroupId, Index, RuleId};
use crate::rule::{Route, Rule, Scope};

/// What the second stage keeps for a flow.
#[derive(Default)]
pub(super) struct Progress {
    streams: [StreamProgress; 2],
    bodies: [BodyProgress; 2],
    bits: FlowBits,
    /// Who sent the latest piece of a stream.
    speaker: Option<Direction>,
}

/// The rules that are worth trying on some bytes.
#[derive(Default)]
pub(super) struct Candidates {
    pub rules: Vec<RuleId>,
    /// For each entry, the last round in which its rules were added.
    rounds: Vec<u64>,
    round: u64,
}

/// An input of the matcher or a part of one, whose first `overlap` bytes are old.
#[derive(Clone, Default)]
pub(super) struct Scan<'a> {
    pub bytes: &'a [u8],
    pub overlap: usize,
    /// The matches of the whole input, and where the bytes start in that.
    hits: Hits<'a>,
    start: usize,
    is_of_body: bool,
}

impl<'a> Scan<'a> {
    pub(super) fn new((bytes, hits): (&'a [u8], Hits<'a>), overlap: u8) -> Self {
        Self { bytes, overlap: overlap.into(), hits, start: 0, is_of_body: false }
    }

    /// The piece of a body that is this range of the new bytes.
    fn of_body(&self, range: Range<usize>, overlap: u8) -> Self {
        let (start, overlap) = (self.overlap + range.start - usize::from(overlap), overlap.into());
        Self {
            bytes: &self.bytes[start..self.overlap + range.end],
            overlap,
            hits: self.hits.clone(),
            start,
            is_of_body: true,
        }
    }

    pub(super) fn fresh(&self) -> &'a [u8] {
        &self.bytes[self.overlap..]
    }
}

impl Candidates {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.rules.clear();
        self.round += 1;
    }

    /// Adds the rules whose fast patterns end in the new bytes, which have `before` others before them.
    #[inline]
    pub(super) fn gather(
        &mut self,
        index: &Index,
        groups: impl Iterator<Item = GroupId>,
        scan: &Scan<'_>,
        before: u64,
    ) {
        let (start, end) = (scan.start + scan.overlap, scan.start + scan.bytes.len());
        for (id, at) in scan.hits.clone().filter(|hit| (start + 1..=end).contains(&(hit.1 as usize))) {
            let entry = &index.entries[id as usize];
            if entry.is_of_body == scan.is_of_body
                && (entry.depth == u32::MAX || before + (at as usize - start) as u64 <= entry.depth.into())
            {
                self.add(index, id);
            }
        }
        for group in groups.map(|group| index.group(group)) {
            match before {
                0 => group.probes.find(scan.fresh(), 0, |entry| self.add(index, entry)),
                _ => group
                    .probes
                    .find(scan.bytes, before as i64 - scan.overlap as i64, |entry| self.add(index, entry)),
            }
        }
    }

    /// Adds the groups' rules that have no fast pattern. An earlier candidate may set the bit that one needs.
    #[inline]
    pub(super) fn add_unpatterned(
        &mut self,
        index: &Index,
        groups: impl Iterator<Item = GroupId> + Clone,
        may_have_bits: bool,
    ) {
        let found = self.rules.len();
        let add = |rules: &mut Vec<RuleId>, has_bits: bool| {
            groups.clone().for_each(|group| rules.extend(index.group(group).unpatterned(has_bits)))
        };
        add(&mut self.rules, false);
        if may_have_bits || self.rules.iter().any(|&id| !index.rule(id).effects.is_empty()) {
            self.rules.truncate(found);
            add(&mut self.rules, true);
        }
    }

    #[inline]
    fn add(&mut self, index: &Index, entry: u32) {
        if std::mem::replace(&mut self.rounds[entry as usize], self.round) != self.round {
            self.rules.extend_from_slice(&index.entries[entry as usize].rules);
        }
    }

    /// Puts them in the order in which they are to be tried.
    #[inline]
    pub(super) fn sort(&mut self) {
        self.rules.sort_unstable();
        self.rules.dedup();
    }
}

/// The packet of a step.
#[derive(Clone, Copy)]
pub(super) struct Carrier<'a> {
    pub part: PacketPart,
    pub headers: PacketHeaders<'a>,
}

impl Carrier<'_> {
    /// Adds the rules that are tried once for a flow, if this is the packet for them.
    #[inline]
    pub(super) fn add_flow_rules(&self, index: &Index, route: &Route, candidates: &mut Candidates) {
        if self.part.is_first != [false; 2] {
            let is_due = |&id: &RuleId| self.part.is_first[usize::from(!index.rule(id).protocols.is_empty())];
            candidates.rules.extend(index.flows.of(route).filter(is_due));
        }
    }
}

/// What the parts of a step are worked on with.
pub(super) struct Step<'a> {
    pub judge: Judge<'a>,
    pub candidates: &'a mut Candidates,
    pub blocks: &'a mut Blocks,
    /// Room for a window in one piece.
    pub joined: &'a mut [Vec<u8>; 3],
    pub streams: &'a mut [StreamProgress; 2],
    pub bodies: &'a mut [BodyProgress; 2],
    pub speaker: &'a mut Option<Direction>,
}

#[derive(Default)]
pub(super) struct Applier {
    pub room: Room,
    pub candidates: Candidates,
    blocks: Blocks,
    joined: [Vec<u8>; 3],
}

impl Applier {
    pub(super) fn new(index: &Index, is_enforcing: bool, writer: AlertWriter, setup: &mut Setup<'_>) -> Self {
        Self {
            room: Room::new(is_enforcing, setup.shared(), writer),
            candidates: Candidates { rounds: vec![0; index.entries.len()], ..Candidates::default() },
            blocks: Blocks::new(setup.limits.look_back_bytes),
            joined: Default::default(),
        }
    }

    /// Goes on with other rules. Those that are in both sets, unchanged, keep waiting where they were.
    pub(super) fn switch<'a>(
        &mut self,
        old: &Index,
        new: &Index,
        flows: impl Iterator<Item = &'a mut Progress>,
    ) {
        let identity = |rule: &Rule| (rule.gid(), rule.sid(), rule.rev(), rule.scope as u8);
        let ids: HashMap<_, RuleId> = new.rules.iter().map(identity).zip(0..).collect();
        let renumber = |id: RuleId| ids.get(&identity(old.rule(id))).copied();
        for Progress { streams, bodies, .. } in flows {
            streams.iter_mut().for_each(|stream| stream.renumber(renumber));
            bodies.iter_mut().for_each(|body| body.renumber(renumber));
        }
        self.candidates.rounds = vec![0; new.entries.len()];
    }

    #[inline]
    fn open<'a>(&'a mut self, index: &'a Index, cx: &'a mut Context<'_, Ids>) -> Step<'a> {
        let flow = cx.flow;
        let time = cx.time;
        let (state, turn) = cx.state_and_turn();
        let Progress { streams, bodies, bits, speaker } = &mut state.progress;
        let judge = Judge { index, flow, time, turn, bits, room: &mut self.room };
        Step {
            judge,
            candidates: &mut self.candidates,
            blocks: &mut self.blocks,
            joined: &mut self.joined,
            streams,
            bodies,
            speaker,
        }
    }

    #[inline]
    pub(super) fn step(
        &mut self,
        index: &Arc<Index>,
        cx: &mut Context<'_, Ids>,
        mut parts: impl DoubleEndedIterator<Item = Part> + Clone,
        scanned: Scanned<'_>,
    ) -> Verdict {
        let mut step = self.open(index, cx);
        let mut backwards = parts.clone().rev().zip(scanned.clone().rev());
        let carrier = match backwards.next() {
            Some((Part::Packet(part), (headers, _))) => {
                let ((ip, upper), payload_len) =
                    (headers.split_at(part.ip_len as usize), part.payload_len as usize);
                Some(Carrier {
                    part,
                    headers: PacketHeaders {
                        ip,
                        upper,
                        transport: step.judge.flow.transport(),
                        payload_len,
                        was_fragmented: part.was_fragmented,
                    },
                })
            }
            _ => None,
        };
        if let Some(carrier) = carrier.filter(|carrier| carrier.part.piece.is_none()) {
            let payload =
                backwards.next().filter(|(part, _)| matches!(part, Part::Payload)).map(|(_, input)| input);
            step.packet(&carrier, Scan::new(payload.unwrap_or_default(), 0));
        }
        step.candidates.clear();
        let mut latest = (Scan::default(), 0);
        for input in scanned {
            match parts.next() {
                Some(Part::Stream(piece)) => {
                    latest = (Scan::new(input, piece.overlap), piece.offset);
                    step.stream(piece, &latest.0, carrier.as_ref());
                }
                Some(Part::Break(direction)) => step.break_stream(direction),
                Some(Part::Field(group)) => {
                    step.candidates.gather(index, [group].into_iter(), &Scan::new(input, 0), 0);
                    step.candidates.rules.extend(index.group(group).unpatterned(true));
                    continue;
                }
                Some(Part::Message { direction, role, has_body }) => {
                    let packet = carrier
                        .as_ref()
                        .filter(|carrier| carrier.part.direction == direction)
                        .map(|carrier| &carrier.headers);
                    step.message(
                        Scene { packet, role, buffers: Packed(input.0), ..step.judge.scene(direction) },
                        has_body,
                    );
                }
                Some(Part::Body { direction, role, overlap, within }) => {
                    let is_last =
                        matches!(parts.clone().next(), Some(Part::BodyEnd(ended)) if ended == direction);
                    let scan = match within {
                        Some((start, end)) => latest.0.of_body(start as usize..end as usize, overlap),
                        None => Scan { is_of_body: true, ..Scan::new(input, overlap) },
                    };
                    step.body(
                        (direction, role),
                        &scan,
                        within.map(|(start, _)| latest.1 + u64::from(start)),
                        is_last,
                    );
                }
                Some(Part::BodyEnd(direction)) => step.end_body(direction),
                Some(Part::Payload | Part::Packet(_)) | None => {}
            }
            step.candidates.clear();
        }
        self.close(index, cx)
    }

    pub(super) fn end_flow(&mut self, index: &Arc<Index>, cx: &mut Context<'_, Ids>) {
        let mut step = self.open(index, cx);
        for direction in Direction::BOTH {
            step.end_body(direction);
            step.break_stream(direction);
        }
        self.close(index, cx);
    }

    #[inline]
    fn close(&mut self, index: &Arc<Index>, cx: &mut Context<'_, Ids>) -> Verdict {
        if std::mem::take(&mut self.blocks.was_full) {
            cx.count_limit(
                "rules.look_back_limit",
                self.room.is_enforcing && index.stake.reads(Buffer::is_bulk),
            );
        }
        self.room.conclude(index, cx)
    }
}

impl Step<'_> {
    /// Tries a packet whose payload, if it has any, is no piece of a stream.
    fn packet(&mut self, carrier: &Carrier<'_>, scan: Scan<'_>) {
        let (index, direction, transport) =
            (self.judge.index, carrier.part.direction, self.judge.flow.transport());
        let scene =
            Scene { packet: Some(&carrier.headers), payload: scan.bytes, ..self.judge.scene(direction) };
        self.candidates.clear();
        let groups = index.payload(transport, direction).with_ports(carrier.part.group, &scene.route);
        self.candidates.gather(index, groups.clone(), &scan, 0);
        carrier.add_flow_rules(index, &scene.route, self.candidates);
        self.candidates.add_unpatterned(index, groups, self.judge.bits.has_any());
        self.candidates.sort();
        // The stream's rules see a segment's bytes once, when their turn comes.
        let is_for_streams = transport != Transport::TCP && !scan.bytes.is_empty();
        for &id in &self.candidates.rules {
            if is_for_streams || index.rule(id).scope != Scope::Stream {
                self.judge.try_rule(id, &scene);
            }
        }
    }
}
