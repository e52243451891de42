//! Trying rules on a TCP stream, with a window on the bytes before the latest piece.
//!
//! A rule whose fast pattern has been found waits for the rest of what it needs, for as long as that
//! pattern is in the window. Offsets count from the start of a segment, or of the sender's turn.

use flowmill_core::internal::Captures;
use flowmill_core::{Data, Direction, Packet, SegmentKind};

use super::evaluator::{Admission, MatchInput};
use super::scan::Tail;
use super::state::{Half, Inspection, Workspace};
use super::texts::{Text, TextId};
use super::window::{Window, WindowPool};
use crate::compile::{Occasion, RuleId};
use crate::memory::BitSummary;
use crate::packet_headers::PacketHeaders;
use crate::rule::{Route, Rule, Scope};

/// How far into an unidentified stream the patterns of all protocols are looked for.
const UNDECIDED_BYTES: u64 = 1024;
/// The bytes before a piece that rules can see.
const LOOK_BACK: usize = 4096;
/// How far into a turn a short pattern is looked for at its offset from the turn's start.
const ANCHOR_REACH: u64 = 1024;
/// Waiting rules are tried again once there are this many new bytes for each, or the turn is over.
/// So tiny segments do not multiply the work.
const BYTES_PER_RETRY: usize = 4;

#[derive(Clone, Copy)]
struct Waiting {
    rule: RuleId,
    /// False once it has matched, until its fast pattern is found again.
    is_open: bool,
    /// Whether its match may change what rules remember.
    has_effects: bool,
    /// The start and end of the latest piece with its fast pattern.
    seen: [u64; 2],
    /// Where its last match ended. It does not see those bytes again.
    floor: u64,
}

#[derive(Default)]
pub(super) struct StreamProgress {
    window: Window,
    tail: Tail,
    /// The bytes since the waiting rules were tried.
    untried: u32,
    /// The offsets of the end of the window, of its last piece, and of the first byte since the other end sent any.
    end: u64,
    piece: u64,
    turn: u64,
    /// In the order of their rules.
    waiting: Vec<Waiting>,
}

impl StreamProgress {
    fn start(&self) -> u64 {
        self.end - self.window.len().min(LOOK_BACK) as u64
    }

    /// The bytes since the turn began, as far as rules may look back. They are put in `joined`, unless that has them.
    pub(super) fn latest_turn<'a>(
        &self,
        windows: &WindowPool,
        captures: &Captures,
        joined: &'a mut Vec<u8>,
    ) -> Text<'a> {
        if joined.is_empty() {
            let start = self.turn.max(self.piece.saturating_sub(LOOK_BACK as u64));
            windows.copy_last(&self.window, self.end.saturating_sub(start) as usize, captures, joined);
        }
        Text::new(TextId::Stream, joined)
    }

    fn wait(&mut self, (rule, has_effects): (RuleId, bool), seen: [u64; 2]) {
        match self.waiting.binary_search_by_key(&rule, |waiting| waiting.rule) {
            Ok(place) => {
                self.waiting[place] = Waiting { is_open: true, has_effects, seen, ..self.waiting[place] }
            }
            Err(place) => {
                self.waiting.insert(place, Waiting { rule, is_open: true, has_effects, seen, floor: 0 })
            }
        }
    }

    /// Whether a waiting rule may yet change what rules remember.
    fn awaits_effects(&self) -> bool {
        self.waiting.iter().any(|waiting| waiting.is_open && waiting.has_effects)
    }

    pub(super) fn renumber(&mut self, new: impl Fn(RuleId) -> Option<RuleId>) {
        self.waiting.retain_mut(|waiting| new(waiting.rule).map(|rule| waiting.rule = rule).is_some());
        self.waiting.sort_unstable_by_key(|waiting| waiting.rule);
    }

    /// Where the texts start that a waiting rule is tried on.
    fn views(&self, rule: &Rule, waiting: &Waiting) -> impl Iterator<Item = u64> + use<> {
        let earliest = self.start().max(waiting.floor);
        let [first, second] = match rule.is_anchored {
            true => [waiting.seen[0], self.turn],
            false if rule.is_monotone => [earliest; 2],
            // What an earlier turn holds must not hide a match in this one.
            false => [self.turn, earliest],
        };
        [first].into_iter().chain((second != first).then_some(second)).filter(move |&start| start >= earliest)
    }

    fn memory(&self) -> usize {
        self.waiting.capacity() * size_of::<Waiting>()
    }
}

impl Inspection<'_> {
    /// Takes the next piece of a stream. With the `packet` whose whole payload it is, that is tried too.
    #[inline]
    pub(super) fn stream(&mut self, data: &Data<'_>, packet: Option<Packet<'_>>) {
        let direction = data.direction;
        self.evaluator.bits.sent[direction] = data.offset + data.bytes.len() as u64;
        self.work.step.covered_offset = None;
        match self.segment_kind(data.bytes) {
            _ if self.marks.is_carrier => return,
            SegmentKind::Clear => {}
            _ if self.marks.is_encrypted[direction] => return self.break_stream(direction),
            kind => self.marks.is_encrypted[direction] = kind == SegmentKind::Ciphertext,
        }
        self.piece(data, packet);
    }

    /// Takes the next piece of a carried stream. From the first one on, those take the place of the wire's.
    pub(super) fn carried(&mut self, data: &Data<'_>) {
        if !std::mem::replace(&mut self.marks.is_carrier, true) {
            Direction::BOTH.into_iter().for_each(|direction| self.break_stream(direction));
        }
        self.piece(data, None);
    }

    #[inline]
    fn piece(&mut self, data: &Data<'_>, packet: Option<Packet<'_>>) {
        let Data { direction, offset, bytes, .. } = *data;
        let index = self.evaluator.index;
        let flow = self.evaluator.flow;
        self.enter_piece(direction, offset);

        let route = Route::of(flow, direction);
        let groups = index.payload_groups(
            (flow, direction),
            (&route, &mut self.marks.ports),
            offset < UNDECIDED_BYTES,
        );
        let Workspace { step, candidates, payload_scanner, scan_scratch, .. } = &mut *self.work;
        let Half { stream, body } = &mut self.halves[direction];
        stream.window.prefetch();
        body.window.prefetch();
        let end = offset + bytes.len() as u64;
        let prefiltered = self.prefiltered.filter(|_| packet.is_some());
        payload_scanner.scan((index, groups), (&stream.tail, bytes), prefiltered, scan_scratch);
        stream.tail.push(bytes);
        step.has_streamed = true;
        step.has_tried_packet |= packet.is_some();
        step.covered_offset = (packet.is_some() && index.group(groups.main).covers_body).then_some(offset);

        let scan = payload_scanner.piece(false);
        candidates.clear();
        candidates.gather((index, groups), &route, &scan, 0);
        if (1..ANCHOR_REACH).contains(&(offset - stream.turn)) {
            candidates.gather((index, groups), &route, &scan, offset - stream.turn);
        }
        let start = stream.start();
        stream.waiting.retain(|waiting| waiting.seen[1].max(waiting.floor) > start);
        let has_waiting = !stream.waiting.is_empty();
        if let Some(packet) = &packet {
            self.add_flow_rules(packet, &route);
        }
        let stream = &self.halves[direction].stream;
        let possible =
            || if stream.awaits_effects() { BitSummary::ALL } else { self.evaluator.bits.summary() };
        self.work.candidates.add_unpatterned((index, groups), &route, Occasion::Bytes, possible);
        if has_waiting || !self.work.candidates.rules.is_empty() {
            self.try_piece(data, packet, &route);
        }

        let stream = &mut self.halves[direction].stream;
        stream.piece = offset;
        stream.end = end;
        let is_wanted_again = stream.waiting.iter().any(|waiting| waiting.is_open);
        let is_kept =
            self.work.windows.append(&mut stream.window, LOOK_BACK, bytes, is_wanted_again, self.captures);
        if stream.memory() > 0 && (!is_kept || stream.waiting.is_empty()) {
            self.work.windows.blocks.recount(stream.memory(), 0);
            stream.waiting = Vec::new();
        }
    }

    /// Notes a gap or a new turn before the piece at `offset`.
    #[inline]
    fn enter_piece(&mut self, direction: Direction, offset: u64) {
        if self.halves[direction].stream.end != offset {
            self.break_stream(direction);
            self.halves[direction].stream.end = offset;
            self.halves[direction].stream.turn = offset;
        }
        if self.marks.speaker.replace(direction) != Some(direction) {
            self.retry(direction.reverse());
            let stream = &mut self.halves[direction].stream;
            stream.turn = offset;
            stream.waiting.retain(|waiting| !self.evaluator.index.rule(waiting.rule).is_anchored);
        }
    }

    /// Makes the candidates for the stream wait, and tries the others and those waiting rules that are due.
    fn try_piece(&mut self, data: &Data<'_>, packet: Option<Packet<'_>>, route: &Route) {
        let index = self.evaluator.index;
        let Workspace { candidates, payload_scanner, windows, .. } = &mut *self.work;
        let stream = &mut self.halves[data.direction].stream;
        let headers = packet.map(|packet| PacketHeaders::of(&packet, self.evaluator.flow));
        let payload = Text::new(TextId::Payload, data.bytes);
        let input =
            MatchInput { packet: headers.as_ref(), payload, ..MatchInput::new(data.direction, route) };
        let scan = payload_scanner.piece(false);
        let memory = stream.memory();
        let may_set_bits =
            stream.awaits_effects() || candidates.rules.iter().any(|&id| !index.rule(id).effects.is_empty());
        candidates.rules.retain(|&id| match index.rule(id) {
            rule if rule.scope != Scope::Stream => packet.is_some(),
            // The bit that it needs is not set, and no rule that comes before it here can set it.
            rule if !may_set_bits && !self.evaluator.remembers(rule, &input) => false,
            rule if self.evaluator.admits(rule, &input) == Admission::No => false,
            _ if index.lacks_cue(id, scan.bytes, scan.overlap) => false,
            rule => {
                stream.wait(
                    (id, !rule.effects.is_empty()),
                    [data.offset, data.offset + data.bytes.len() as u64],
                );
                true
            }
        });
        windows.blocks.recount(memory, stream.memory());
        if !stream.waiting.is_empty() {
            stream.untried = stream.untried.saturating_add(data.bytes.len() as u32);
            let is_due = stream.untried as usize >= BYTES_PER_RETRY * (stream.waiting.len() - 1);
            let open = stream.waiting.iter().filter(|waiting| waiting.is_open).map(|waiting| waiting.rule);
            if is_due {
                candidates.rules.extend(open);
                stream.untried = 0;
            } else if self.evaluator.is_enforcing() {
                candidates.rules.extend(open.filter(|&id| index.rule(id).may_act()));
            }
        }
        candidates.sort();
        self.try_candidates(&input);
    }

    /// The input's payload is the piece after the window.
    fn try_candidates(&mut self, input: &MatchInput<'_>) {
        let Workspace { candidates, windows, joined_stream: joined, .. } = &mut *self.work;
        let stream = &mut self.halves[input.direction].stream;
        let end = stream.end + input.payload.whole.len() as u64;
        self.evaluator.scratch.begin_input();
        joined.clear();
        for &id in &candidates.rules {
            let Ok(place) = stream.waiting.binary_search_by_key(&id, |waiting| waiting.rule) else {
                self.evaluator.try_rule(id, input);
                continue;
            };
            let rule = self.evaluator.index.rule(id);
            match self.evaluator.admits(rule, input) {
                Admission::NotYet => continue,
                Admission::Yes if self.evaluator.remembers(rule, input) => {}
                _ => {
                    stream.waiting[place].is_open = false;
                    continue;
                }
            }
            for start in stream.views(rule, &stream.waiting[place]) {
                if start < stream.end && joined.is_empty() {
                    windows.copy_last(&stream.window, LOOK_BACK, self.captures, joined);
                    joined.extend_from_slice(input.payload.whole);
                }
                let text = if start < stream.end { Text::new(TextId::Stream, joined) } else { input.payload };
                let payload = Text { start: text.whole.len() - (end - start) as usize, ..text };
                if self.evaluator.finds(rule, &MatchInput { payload, ..*input }) {
                    self.evaluator.fire(id, input);
                    stream.waiting[place] = Waiting { is_open: false, floor: end, ..stream.waiting[place] };
                    break;
                }
            }
        }
    }

    /// Tries the waiting rules on the bytes that they have not seen.
    #[inline]
    fn retry(&mut self, direction: Direction) {
        let stream = &mut self.halves[direction].stream;
        if std::mem::take(&mut stream.untried) > 0 {
            let open = stream.waiting.iter().filter(|waiting| waiting.is_open).map(|waiting| waiting.rule);
            self.work.candidates.clear();
            self.work.candidates.rules.extend(open);
            self.try_candidates(&MatchInput::new(direction, &Route::of(self.evaluator.flow, direction)));
        }
    }

    /// Ends the look-back on a stream that may now idle, unless a rule has found its fast pattern and awaits the rest.
    #[inline]
    pub(super) fn rest_stream(&mut self, direction: Direction) {
        self.retry(direction);
        let stream = &self.halves[direction].stream;
        let is_under_way = |waiting: &Waiting| {
            waiting.is_open
                && waiting.seen[1] > stream.start()
                && !self.evaluator.index.rule(waiting.rule).is_anchored
        };
        if !stream.waiting.iter().any(is_under_way) {
            self.break_stream(direction);
        }
    }

    /// Ends the look-back on a stream, so that no rule sees its bytes so far together with later ones.
    #[inline]
    pub(super) fn break_stream(&mut self, direction: Direction) {
        self.retry(direction);
        let stream = &mut self.halves[direction].stream;
        self.work.windows.clear(&mut stream.window);
        self.work.windows.blocks.recount(stream.memory(), 0);
        stream.waiting = Vec::new();
        stream.tail = Tail::default();
    }
}
