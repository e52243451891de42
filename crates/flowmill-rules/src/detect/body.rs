//! Trying rules on a body, or on a file.
//!
//! A body's rules are tried at its end, since a negation or `endswith` could match a part and not the
//! whole. A long body is tried a window at a time. Each rule matches a message once.

use flowmill_core::internal::{Captures, MessageInfo};
use flowmill_core::{Direction, File, Message};

use super::evaluator::{Admission, Evaluator, MatchInput};
use super::scan::Tail;
use super::state::{Half, Inspection, Workspace};
use super::stream::StreamProgress;
use super::texts::{Text, TextId};
use super::window::{Window, WindowPool};
use crate::buffer::Buffer;
use crate::compile::{GroupId, GroupList, Occasion, RuleId};
use crate::memory::BitSummary;
use crate::rule::Route;

/// A body is tried when this much has gathered, and then so much is kept. Suricata's are the same.
const WINDOW: usize = 40 << 10;
const OVERLAP: usize = 16 << 10;
/// A gap takes a file no further than this, which leaves room to count on.
const FURTHEST: u64 = 1 << 60;
const _: () = assert!(WINDOW <= u16::MAX as usize);

/// How long a rule waits for the body.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wait {
    /// Its fast pattern is in the head.
    ToEnd,
    /// Its fast pattern ended by this offset, so until the window has moved past that.
    Until(u64),
    Matched,
}

#[derive(Default)]
pub(super) struct BodyProgress {
    pub window: Window,
    tail: Tail,
    /// The bytes so far, and how many of those rules can still see.
    end: u64,
    len: u16,
    /// The direction by the protocol's roles, once the body has begun.
    role: Option<Direction>,
    /// Where in the stream the last piece ended, if it was scanned as a part of that and the offset fits.
    /// Otherwise it is zero.
    stream_end: u32,
    /// In the order of their rules.
    waiting: Vec<(RuleId, Wait)>,
}

impl BodyProgress {
    pub(super) fn wait(&mut self, rule: RuleId, wait: Wait) {
        match self.waiting.binary_search_by_key(&rule, |waiting| waiting.0) {
            Ok(place) if self.waiting[place].1 == Wait::Matched => {}
            Ok(place) => self.waiting[place].1 = wait,
            Err(place) => self.waiting.insert(place, (rule, wait)),
        }
    }

    pub(super) fn renumber(&mut self, new: impl Fn(RuleId) -> Option<RuleId>) {
        self.waiting.retain_mut(|waiting| new(waiting.0).map(|rule| waiting.0 = rule).is_some());
        self.waiting.sort_unstable_by_key(|waiting| waiting.0);
    }

    /// One that begins in the direction `role`.
    pub(super) fn new(role: Direction) -> Self {
        Self { role: Some(role), ..Self::default() }
    }

    #[inline]
    pub(super) fn clear(&mut self, windows: &mut WindowPool) {
        if self.role.is_some() || self.memory() > 0 {
            windows.clear(&mut self.window);
            windows.blocks.recount(self.memory(), 0);
            *self = Self::default();
        }
    }

    pub(super) fn memory(&self) -> usize {
        self.waiting.capacity() * size_of::<(RuleId, Wait)>()
    }
}

/// How far a body has come when its rules are tried.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Only those rules are tried that must stop this packet, and that no later byte could talk out of it.
    Early,
    WindowFull,
    Ended,
}

/// The next bytes of a body or a file, and what they belong to.
#[derive(Clone, Copy, Default)]
pub(super) struct Content<'a> {
    pub bytes: &'a [u8],
    pub offset_in_payload: Option<usize>,
    /// There is none if the flow has ended without one.
    pub message: Option<(&'a dyn Message, &'a MessageInfo)>,
    pub file: Option<&'a File>,
}

/// The work of one hook on one body or file.
pub(super) struct BodyInspection<'a, 'b> {
    pub evaluator: &'a mut Evaluator<'b>,
    pub work: &'a mut Workspace,
    pub captures: &'a Captures,
    /// Which way it goes on the wire, whether that end has sent the stream's latest piece, and its stream.
    pub direction: Direction,
    pub is_speaker: bool,
    pub stream: &'a mut StreamProgress,
    pub body: &'a mut BodyProgress,
}

impl<'b> Inspection<'b> {
    /// The work on the body that goes in `direction`.
    #[inline]
    pub(super) fn body(&mut self, direction: Direction) -> BodyInspection<'_, 'b> {
        let Half { stream, body } = &mut self.halves[direction];
        BodyInspection {
            evaluator: &mut self.evaluator,
            work: self.work,
            captures: self.captures,
            direction,
            is_speaker: self.marks.speaker == Some(direction),
            stream,
            body,
        }
    }
}

impl BodyInspection<'_, '_> {
    /// Takes a piece that has bytes, goes in the direction `role`, and has the rules of `group`.
    #[inline]
    pub(super) fn take(&mut self, piece: &Content<'_>, role: Direction, group: GroupId) {
        let index = self.evaluator.index;
        let direction = self.direction;
        let bytes = piece.bytes;
        let route = Route::of(self.evaluator.flow, direction);
        let Workspace { step, candidates, payload_scanner, body_scanner, scan_scratch, windows, .. } =
            &mut *self.work;
        let body = &mut *self.body;
        let groups = (index, GroupList::only(group));

        // A body that is neither chunked nor compressed has been scanned already, as a part of the stream.
        let place = piece.offset_in_payload.zip(step.covered_offset).filter(|&(start, offset)| {
            let follows = u64::from(body.stream_end) == offset + start as u64
                && body.tail.len() <= payload_scanner.overlap();
            role == direction && self.is_speaker && (body.tail.len() == 0 || follows)
        });
        let scan = match place {
            Some((start, _)) => payload_scanner.body_within(start..start + bytes.len(), body.tail.len()),
            None => {
                body_scanner.scan(groups, (&body.tail, bytes), None, scan_scratch);
                body_scanner.piece(true)
            }
        };
        let stream_end = place.map_or(0, |(start, offset)| offset + (start + bytes.len()) as u64);
        body.stream_end = stream_end.try_into().unwrap_or(0);
        body.tail.push(bytes);
        body.role = Some(role);
        let end = body.end + bytes.len() as u64;
        candidates.clear();
        candidates.gather(groups, &route, &scan, body.end);
        if !candidates.rules.is_empty() {
            let memory = body.memory();
            let input = MatchInput::new(direction, &route);
            for &id in &candidates.rules {
                if self.evaluator.admits(index.rule(id), &input) != Admission::No {
                    body.wait(id, Wait::Until(end));
                }
            }
            windows.blocks.recount(memory, body.memory());
        }

        let is_full = body.len as usize + bytes.len() >= WINDOW || !windows.blocks.has_room(bytes.len());
        if is_full || self.evaluator.is_enforcing() {
            let stage = if is_full { Stage::WindowFull } else { Stage::Early };
            self.try_rules(piece, stage);
        }
        let body = &mut *self.body;
        let len = (body.len as usize + bytes.len()).min(if is_full { OVERLAP } else { WINDOW });
        let added = &bytes[bytes.len().saturating_sub(len)..];
        let is_kept =
            self.work.windows.append(&mut body.window, len - added.len(), added, false, self.captures);
        body.len = if is_kept { len as u16 } else { 0 };
        body.end = end;
        if is_full {
            let start = end - u64::from(body.len);
            body.waiting.retain(|&(_, wait)| !matches!(wait, Wait::Until(until) if until <= start));
        }
    }

    /// Makes the rules without a fast pattern wait, as far as the flow's bits allow them to match.
    fn add_unpatterned(&mut self, group: GroupId, route: &Route) {
        let index = self.evaluator.index;
        let Workspace { candidates, windows, .. } = &mut *self.work;
        let body = &mut *self.body;
        let unpatterned = index.group(group).unpatterned(Occasion::Bytes);
        candidates.clear();
        unpatterned.free.append_to(&mut candidates.rules, route);
        // A rule that waits already may set the bit that another needs.
        let waiting = body.waiting.iter().map(|&(id, _)| index.rule(id).set_bits());
        let mut possible = waiting.fold(self.evaluator.bits.summary(), BitSummary::with);
        if unpatterned.gates.meets(possible.with(candidates.set_bits(index))) {
            unpatterned.gated.append_to(&mut candidates.rules, route);
        }
        candidates.sort();
        let memory = body.memory();
        let input = MatchInput::new(self.direction, route);
        for &id in &candidates.rules {
            let rule = index.rule(id);
            let needed = rule.needed_bits();
            if (needed.is_empty() || needed.meets(possible))
                && (!body.waiting.is_empty() || self.evaluator.remembers(rule, &input))
                && self.evaluator.admits(rule, &input) == Admission::Yes
            {
                body.wait(id, Wait::ToEnd);
                possible = possible.with(rule.set_bits());
            }
        }
        windows.blocks.recount(memory, body.memory());
    }

    /// Tries the waiting rules on the window and the bytes of `piece`.
    fn try_rules(&mut self, piece: &Content<'_>, stage: Stage) {
        let index = self.evaluator.index;
        let Content { bytes, message, file, .. } = *piece;
        let Some(role) = self.body.role else { return };
        let direction = self.direction;
        let route = Route::of(self.evaluator.flow, direction);
        if let Some(group) = index.bodies[role] {
            self.add_unpatterned(group, &route);
        }
        let protocol = index.protocol(self.evaluator.flow);
        let has_bodies = protocol.is_none_or(|protocol| protocol.has_bodies);
        let Workspace { windows, buffers, joined_stream, joined_body, .. } = &mut *self.work;
        let Self { stream, body, .. } = self;
        let mut has_buffers = false;
        self.evaluator.scratch.begin_input();
        buffers.clear();
        joined_stream.clear();
        joined_body.clear();
        for (id, wait) in &mut body.waiting {
            let rule = index.rule(*id);
            let input = MatchInput { message, file, ..MatchInput::new(direction, &route) };
            let is_due = stage != Stage::Early || rule.may_act() && rule.is_monotone;
            if *wait == Wait::Matched
                || !is_due
                || rule.is_tried_on_files(has_bodies) != file.is_some()
                || !rule.file_tests().iter().all(|test| file.is_some_and(|file| test.holds(file)))
                || self.evaluator.admits(rule, &input) != Admission::Yes
                || !self.evaluator.remembers(rule, &input)
            {
                continue;
            }
            if rule.reads(|buffer| matches!(buffer, Buffer::Field(_) | Buffer::FileField(_)))
                && !std::mem::replace(&mut has_buffers, true)
                && let Some(((message, _), protocol)) = message.zip(protocol)
            {
                buffers.load(message, file, role, &protocol.wanted[role]);
            }
            let mut input = MatchInput { buffers: Some(buffers), ..input };
            if !self.evaluator.may_find(rule, &input) {
                continue;
            }
            if joined_body.is_empty() && rule.reads(Buffer::is_body) {
                windows.copy_last(&body.window, body.len as usize, self.captures, joined_body);
                joined_body.extend_from_slice(bytes);
            }
            if rule.reads(|buffer| buffer == Buffer::Payload) {
                input.payload = stream.latest_turn(windows, self.captures, joined_stream);
            }
            let skipped = body.end + bytes.len() as u64 - joined_body.len() as u64;
            input.body =
                Text { skipped, is_open: stage != Stage::Ended, ..Text::new(TextId::Body, joined_body) };
            if self.evaluator.finds(rule, &input) && self.evaluator.fire(*id, &input) {
                *wait = Wait::Matched;
            }
        }
    }

    /// Tries the rules for the last time. `piece` has no bytes.
    pub(super) fn end(&mut self, piece: &Content<'_>) {
        self.try_rules(piece, Stage::Ended);
        self.body.clear(&mut self.work.windows);
    }

    /// Tries the rules on what has come before lost bytes, so that no content is found across them.
    pub(super) fn skip(&mut self, piece: &Content<'_>, len: u64) {
        self.try_rules(piece, Stage::WindowFull);
        self.work.windows.clear(&mut self.body.window);
        self.body.len = 0;
        self.body.tail = Tail::default();
        self.body.end = self.body.end.saturating_add(len).min(FURTHEST);
    }
}
