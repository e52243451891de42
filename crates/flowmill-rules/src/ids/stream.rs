//! Trying rules on a TCP stream, with a window on the bytes before the latest piece.
//!
//! A rule whose fast pattern has been found waits for the rest of what it needs, for as long as that
//! pattern is in the window. Offsets count from the start of a segment, or of the sender's turn.

use flowmill_core::Direction;
use flowmill_packet::Transport;

use super::apply::{Carrier, Scan, Step};
use super::judge::{Admission, Scene};
use super::submit::Piece;
use super::window::{Blocks, Window};
use crate::groups::RuleId;
use crate::rule::{Action, Rule, Scope};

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
    /// The start and end of the latest piece with its fast pattern.
    seen: [u64; 2],
    /// Where its last match ended. It does not see those bytes again.
    floor: u64,
}

#[derive(Default)]
pub(super) struct StreamProgress {
    window: Window,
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

    /// Appends as much of the stream from `start` on as is in the window, and returns where that starts.
    pub(super) fn copy(&self, start: u64, blocks: &Blocks, out: &mut Vec<u8>) -> u64 {
        let len = self.end.saturating_sub(start).min(self.window.len() as u64);
        blocks.copy_last(&self.window, len as usize, out);
        self.end - len
    }

    /// The bytes since the turn began, as far as rules may look back.
    pub(super) fn latest_turn<'a>(&self, blocks: &Blocks, room: &'a mut Vec<u8>) -> &'a [u8] {
        room.clear();
        self.copy(self.turn.max(self.piece.saturating_sub(LOOK_BACK as u64)), blocks, room);
        room
    }

    fn wait(&mut self, rule: RuleId, seen: [u64; 2]) {
        match self.waiting.binary_search_by_key(&rule, |waiting| waiting.rule) {
            Ok(place) => self.waiting[place] = Waiting { is_open: true, seen, ..self.waiting[place] },
            Err(place) => self.waiting.insert(place, Waiting { rule, is_open: true, seen, floor: 0 }),
        }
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

impl Step<'_> {
    #[inline]
    pub(super) fn stream(&mut self, piece: Piece, scan: &Scan<'_>, carrier: Option<&Carrier<'_>>) {
        let (index, direction, bytes) = (self.judge.index, piece.direction, scan.fresh());
        if self.streams[direction].end != piece.offset {
            self.break_stream(direction);
            (self.streams[direction].end, self.streams[direction].turn) = (piece.offset, piece.offset);
        }
        if self.speaker.replace(direction) != Some(direction) {
            self.retry(direction.reverse());
            self.streams[direction].turn = piece.offset;
            self.streams[direction].waiting.retain(|waiting| !index.rule(waiting.rule).is_anchored);
        }
        let carrier = carrier.filter(|carrier| {
            carrier.part.direction == direction && carrier.part.piece == Some(piece.offset)
        });
        let scene = Scene {
            packet: carrier.map(|carrier| &carrier.headers),
            payload: bytes,
            ..self.judge.scene(direction)
        };
        let (stream, end) = (&mut self.streams[direction], piece.offset + bytes.len() as u64);
        let (memory, start) = (stream.memory(), stream.start());
        self.judge.bits.sent[direction] = end;
        stream.waiting.retain(|waiting| waiting.seen[1].max(waiting.floor) > start);

        self.candidates.clear();
        let groups = index.payload(Transport::TCP, direction).with_ports(piece.group, &scene.route);
        self.candidates.gather(index, groups.clone(), scan, 0);
        if (1..ANCHOR_REACH).contains(&(piece.offset - stream.turn)) {
            self.candidates.gather(index, groups.clone(), scan, piece.offset - stream.turn);
        }
        carrier.inspect(|carrier| carrier.add_flow_rules(index, &scene.route, self.candidates));
        self.candidates.add_unpatterned(
            index,
            groups,
            self.judge.bits.has_any() || !stream.waiting.is_empty(),
        );
        self.candidates.sort();
        let may_set_bits = !stream.waiting.is_empty()
            || self.candidates.rules.iter().any(|&id| !index.rule(id).effects.is_empty());
        self.candidates.rules.retain(|&id| match index.rule(id) {
            rule if rule.scope != Scope::Stream => carrier.is_some(),
            rule if self.judge.admits(rule, &scene) == Admission::No => false,
            // The bit that it needs is not set, and no rule that comes before it here can set it.
            rule if !may_set_bits && !self.judge.remembers(rule, &scene) => false,
            _ if index.lacks_cue(id, scan.bytes, scan.overlap) => false,
            _ => {
                stream.wait(id, [piece.offset, end]);
                true
            }
        });
        if !stream.waiting.is_empty() {
            stream.untried = stream.untried.saturating_add(bytes.len() as u32);
            let is_due = stream.untried as usize >= BYTES_PER_RETRY * (stream.waiting.len() - 1);
            let is_urgent =
                |id: &RuleId| is_due || self.judge.is_enforcing() && index.rule(*id).action != Action::Alert;
            self.candidates.rules.extend(
                stream
                    .waiting
                    .iter()
                    .filter(|waiting| waiting.is_open)
                    .map(|waiting| waiting.rule)
                    .filter(is_urgent),
            );
            self.candidates.sort();
            stream.untried *= u32::from(!is_due);
        }
        self.try_candidates(&scene);

        let kept = self.keep_for_body(direction, piece.offset);
        let stream = &mut self.streams[direction];
        (stream.piece, stream.end) = (piece.offset, end);
        self.blocks.keep_last(&mut stream.window, kept.max(LOOK_BACK.saturating_sub(bytes.len())));
        if !self.blocks.append(&mut stream.window, bytes) || stream.waiting.is_empty() {
            stream.waiting = Vec::new();
        }
        self.blocks.recount(memory, stream.memory());
    }

    /// The scene's payload is the piece after the window.
    #[inline]
    fn try_candidates(&mut self, scene: &Scene<'_>) {
        let (stream, joined) = (&mut self.streams[scene.direction], &mut self.joined[0]);
        let end = stream.end + scene.payload.len() as u64;
        joined.clear();
        for &id in &self.candidates.rules {
            let Ok(place) = stream.waiting.binary_search_by_key(&id, |waiting| waiting.rule) else {
                self.judge.try_rule(id, scene);
                continue;
            };
            let rule = self.judge.index.rule(id);
            match self.judge.admits(rule, scene) {
                Admission::NotYet => continue,
                Admission::Yes if self.judge.remembers(rule, scene) => {}
                _ => {
                    stream.waiting[place].is_open = false;
                    continue;
                }
            }
            for start in stream.views(rule, &stream.waiting[place]) {
                if start < stream.end && joined.is_empty() {
                    self.blocks.copy_last(&stream.window, LOOK_BACK, joined);
                    joined.extend_from_slice(scene.payload);
                }
                let text = if start < stream.end { &joined[..] } else { scene.payload };
                if self
                    .judge
                    .finds(rule, &Scene { payload: &text[text.len() - (end - start) as usize..], ..*scene })
                {
                    self.judge.fire(id, scene);
                    stream.waiting[place] = Waiting { is_open: false, floor: end, ..stream.waiting[place] };
                    break;
                }
            }
        }
    }

    /// Tries the waiting rules on the bytes that they have not seen.
    #[inline]
    fn retry(&mut self, direction: Direction) {
        let stream = &mut self.streams[direction];
        if std::mem::take(&mut stream.untried) > 0 {
            self.candidates.clear();
            self.candidates
                .rules
                .extend(stream.waiting.iter().filter(|waiting| waiting.is_open).map(|waiting| waiting.rule));
            self.try_candidates(&self.judge.scene(direction));
        }
    }

    pub(super) fn break_stream(&mut self, direction: Direction) {
        self.retry(direction);
        self.own_body(direction);
        let stream = &mut self.streams[direction];
        self.blocks.clear(&mut stream.window);
        self.blocks.recount(stream.memory(), 0);
        stream.waiting = Vec::new();
    }
}
