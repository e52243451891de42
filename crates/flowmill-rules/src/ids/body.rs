//! Trying rules on a message, and on its body.
//!
//! A body's rules are tried at its end, since a negation or `endswith` could match a part and not the
//! whole. A long body is tried a window at a time. Each rule matches a message once.

use flowmill_engine::Direction;

use super::apply::{Scan, Step};
use super::judge::{Admission, Scene};
use super::window::Window;
use crate::buffer::{Buffer, Packed};
use crate::groups::RuleId;
use crate::rule::{Action, Rule, Scope};
use crate::search::Text;

/// A body is tried when this much has gathered, and then so much is kept. Suricata's are the same.
const WINDOW: usize = 40 << 10;
const OVERLAP: usize = 16 << 10;

/// How long a rule waits for the body.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    /// Its fast pattern is in the head.
    ToEnd,
    /// Its fast pattern ended by this offset, so until the window has moved past that.
    Until(u64),
    Matched,
}

#[derive(Default)]
pub(super) struct BodyProgress {
    /// The buffers of the head, packed.
    head: Window,
    window: Window,
    /// The bytes before the window.
    skipped: u64,
    /// The direction by the protocol's roles, once the body has begun.
    role: Option<Direction>,
    /// In the order of their rules.
    waiting: Vec<(RuleId, Wait)>,
}

impl BodyProgress {
    fn wait(&mut self, rule: RuleId, wait: Wait) {
        match self.waiting.binary_search_by_key(&rule, |waiting| waiting.0) {
            Ok(place) if self.waiting[place].1 == Wait::Matched => {}
            Ok(place) => self.waiting[place].1 = wait,
            Err(place) => self.waiting.insert(place, (rule, wait)),
        }
    }

    fn memory(&self) -> usize {
        self.waiting.capacity() * size_of::<(RuleId, Wait)>()
    }
}

fn reads(rule: &Rule, is_meant: impl Fn(Buffer) -> bool) -> bool {
    rule.sections.iter().any(|section| is_meant(section.buffer))
}

impl Step<'_> {
    /// Tries the candidates on a message's buffers, or leaves them waiting for its body.
    pub(super) fn message(&mut self, scene: Scene<'_>, has_body: bool) {
        let (index, direction) = (self.judge.index, scene.direction);
        self.drop_body(direction);
        self.candidates.sort();
        let (body, [stream_room, kept, _]) = (&mut self.bodies[direction], &mut *self.joined);
        let candidates = self.candidates.rules.iter().map(|&id| (id, index.rule(id)));
        let reads_stream =
            candidates.clone().any(|(_, rule)| reads(rule, |buffer| buffer == Buffer::Payload));
        let payload =
            if reads_stream { self.streams[direction].latest_turn(self.blocks, stream_room) } else { &[] };
        let scene = Scene { payload, ..scene };
        for (id, rule) in candidates {
            let has_matched = !reads(rule, Buffer::is_body) && self.judge.try_rule(id, &scene);
            if has_body
                && rule.scope == Scope::Body
                && !has_matched
                && self.judge.admits(rule, &scene) != Admission::No
            {
                body.wait(id, Wait::ToEnd);
            }
        }
        self.blocks.recount(0, body.memory());
        if has_body && index.bodies[scene.role].is_some() {
            kept.clear();
            for (buffer, text) in scene.buffers.filter(|&(buffer, _)| index.kept[scene.role].has(buffer)) {
                Packed::append(kept, buffer, |out| out.extend_from_slice(text));
            }
            self.blocks.append(&mut body.head, kept);
        }
    }

    #[inline]
    pub(super) fn body(&mut self, direction: Direction, role: Direction, scan: Scan<'_>, is_last: bool) {
        let (index, body, bytes) = (self.judge.index, &mut self.bodies[direction], scan.fresh());
        let (before, memory) = (body.skipped + body.window.len() as u64, body.memory());
        let end = before + bytes.len() as u64;
        body.role = Some(role);
        self.candidates.gather(index, index.bodies[role].into_iter(), &scan, before);
        if !self.candidates.rules.is_empty() {
            let scene = self.judge.scene(direction);
            let admitted = self
                .candidates
                .rules
                .iter()
                .filter(|&&id| self.judge.admits(index.rule(id), &scene) != Admission::No);
            admitted.for_each(|&id| body.wait(id, Wait::Until(end)));
        }
        let is_full = body.window.len() + bytes.len() >= WINDOW || !self.blocks.has_room(bytes.len());
        self.blocks.recount(memory, body.memory());
        if is_last || is_full || self.judge.is_enforcing() {
            self.try_body(direction, bytes, is_last, is_last || is_full);
        }
        if is_last {
            return self.drop_body(direction);
        }
        let body = &mut self.bodies[direction];
        self.blocks.append(&mut body.window, bytes);
        if is_full {
            self.blocks.keep_last(&mut body.window, OVERLAP);
            let start = end - body.window.len() as u64;
            body.waiting.retain(|&(_, wait)| !matches!(wait, Wait::Until(until) if until <= start));
        }
        body.skipped = end - body.window.len() as u64;
    }

    /// Tries the waiting rules on the window and `bytes`. Before their time, only those are tried that
    /// must stop this packet and that no later byte could talk out of it.
    fn try_body(&mut self, direction: Direction, bytes: &[u8], is_last: bool, is_due: bool) {
        let (index, body) = (self.judge.index, &mut self.bodies[direction]);
        let is_tried = |&(id, wait): &(RuleId, Wait)| {
            wait != Wait::Matched
                && (is_due || index.rule(id).action != Action::Alert && index.rule(id).is_monotone)
        };
        let (Some(role), true) = (body.role, body.waiting.iter().any(is_tried)) else { return };
        let [stream_room, head_room, body_room] = &mut *self.joined;
        let reads_stream = body
            .waiting
            .iter()
            .any(|waiting| reads(index.rule(waiting.0), |buffer| buffer == Buffer::Payload));
        let scene = Scene {
            role,
            payload: if reads_stream {
                self.streams[direction].latest_turn(self.blocks, stream_room)
            } else {
                &[]
            },
            buffers: Packed(self.blocks.join(&body.head, &[], head_room)),
            body: Text {
                bytes: self.blocks.join(&body.window, bytes, body_room),
                skipped: body.skipped,
                is_open: !is_last,
            },
            ..self.judge.scene(direction)
        };
        for waiting in &mut body.waiting {
            if is_tried(waiting) && self.judge.try_rule(waiting.0, &scene) {
                waiting.1 = Wait::Matched;
            }
        }
    }

    pub(super) fn end_body(&mut self, direction: Direction) {
        self.try_body(direction, &[], true, true);
        self.drop_body(direction);
    }

    #[inline]
    fn drop_body(&mut self, direction: Direction) {
        let mut body = std::mem::take(&mut self.bodies[direction]);
        self.blocks.clear(&mut body.head);
        self.blocks.clear(&mut body.window);
        self.blocks.recount(body.memory(), 0);
    }
}
