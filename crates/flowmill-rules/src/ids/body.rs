//! Trying rules on a message, and on its body.
//!
//! A body's rules are tried at its end, since a negation or `endswith` could match a part and not the
//! whole. A long body is tried a window at a time. Each rule matches a message once.

use flowmill_core::Direction;

use super::apply::{Scan, Step};
use super::judge::{Admission, Scene};
use super::stream::StreamProgress;
use super::window::{Blocks, Window};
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
    /// The latest bytes, unless they are in the stream's window, up to this offset of the stream.
    window: Window,
    borrowed_until: Option<u64>,
    /// The bytes so far, and how many of those rules can still see.
    end: u64,
    len: usize,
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

    pub(super) fn renumber(&mut self, new: impl Fn(RuleId) -> Option<RuleId>) {
        self.waiting.retain_mut(|waiting| new(waiting.0).map(|rule| waiting.0 = rule).is_some());
        self.waiting.sort_unstable_by_key(|waiting| waiting.0);
    }

    /// Puts the bytes that rules can still see in `out`. They are fewer if memory has run out.
    fn copy(&self, stream: &StreamProgress, blocks: &Blocks, out: &mut Vec<u8>) {
        out.clear();
        match self.borrowed_until {
            Some(end) => {
                let start = stream.copy(end - self.len as u64, blocks, out);
                out.truncate(end.saturating_sub(start) as usize);
            }
            None => blocks.copy_last(&self.window, self.len, out),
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
        for &id in &self.candidates.rules {
            let rule = index.rule(id);
            if rule.scope == Scope::Message && !reads(rule, |buffer| buffer == Buffer::Payload) {
                self.judge.try_rule(id, &scene);
            } else if self.judge.admits(rule, &scene) != Admission::No && self.judge.may_find(rule, &scene) {
                let has_matched = !reads(rule, Buffer::is_body) && {
                    let payload = self.streams[direction].latest_turn(self.blocks, stream_room);
                    self.judge.try_rule(id, &Scene { payload, ..scene })
                };
                if has_body && rule.scope == Scope::Body && !has_matched {
                    body.wait(id, Wait::ToEnd);
                }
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

    /// Takes a piece of a body, which lies `at` this offset of the stream if it is there as it is.
    #[inline]
    pub(super) fn body(
        &mut self,
        (direction, role): (Direction, Direction),
        scan: &Scan<'_>,
        at: Option<u64>,
        is_last: bool,
    ) {
        let (index, len) = (self.judge.index, scan.fresh().len());
        let at = at.filter(|&at| {
            self.bodies[direction].len == 0 || self.bodies[direction].borrowed_until == Some(at)
        });
        if at.is_none() {
            self.own_body(direction);
        }
        let body = &mut self.bodies[direction];
        let (memory, end) = (body.memory(), body.end + len as u64);
        self.candidates.gather(index, index.bodies[role].into_iter(), scan, body.end);
        if !self.candidates.rules.is_empty() {
            let scene = self.judge.scene(direction);
            let admitted = self
                .candidates
                .rules
                .iter()
                .filter(|&&id| self.judge.admits(index.rule(id), &scene) != Admission::No);
            admitted.for_each(|&id| body.wait(id, Wait::Until(end)));
        }
        body.role = Some(role);
        let is_full = body.len + len >= WINDOW || !self.blocks.has_room(len);
        self.blocks.recount(memory, body.memory());
        if is_last || is_full || self.judge.is_enforcing() {
            self.try_body(direction, scan.fresh(), is_last, is_last || is_full);
        }
        if is_last {
            return self.drop_body(direction);
        }
        let body = &mut self.bodies[direction];
        (body.end, body.len, body.borrowed_until) = (end, body.len + len, at.map(|at| at + len as u64));
        if at.is_none() && !self.blocks.append(&mut body.window, scan.fresh()) {
            body.len = 0;
        }
        if is_full {
            body.len = body.len.min(OVERLAP);
            self.blocks.keep_last(&mut body.window, OVERLAP);
            body.waiting
                .retain(|&(_, wait)| !matches!(wait, Wait::Until(until) if until <= end - body.len as u64));
        }
    }

    /// The bytes before `offset` that the stream's window must keep for the body.
    #[inline]
    pub(super) fn keep_for_body(&mut self, direction: Direction, offset: u64) -> usize {
        if self.bodies[direction].borrowed_until == Some(offset) {
            return self.bodies[direction].len;
        }
        self.own_body(direction);
        0
    }

    /// Gives a body a copy of what it has in the stream's window.
    #[inline]
    pub(super) fn own_body(&mut self, direction: Direction) {
        let (body, room) = (&mut self.bodies[direction], &mut self.joined[2]);
        if body.borrowed_until.is_some() {
            body.copy(&self.streams[direction], self.blocks, room);
            self.blocks.append(&mut body.window, room);
            (body.len, body.borrowed_until) = (body.window.len(), None);
        }
    }

    /// Tries the waiting rules on the window and `bytes`. Before their time, only those are tried that
    /// must stop this packet and that no later byte could talk out of it.
    fn try_body(&mut self, direction: Direction, bytes: &[u8], is_last: bool, is_due: bool) {
        let (index, body, [stream_room, head, text]) =
            (self.judge.index, &mut self.bodies[direction], &mut *self.joined);
        let Some(role) = body.role else { return };
        let (memory, scene) = (body.memory(), self.judge.scene(direction));
        let may_have_bits = self.judge.bits.has_any() || !body.waiting.is_empty();
        for &id in index.bodies[role].iter().flat_map(|&group| index.group(group).unpatterned(may_have_bits))
        {
            if (!body.waiting.is_empty() || self.judge.remembers(index.rule(id), &scene))
                && self.judge.admits(index.rule(id), &scene) == Admission::Yes
            {
                body.wait(id, Wait::ToEnd);
            }
        }
        self.blocks.recount(memory, body.memory());
        if body.waiting.is_empty() {
            return;
        }
        head.clear();
        self.blocks.copy_last(&body.head, usize::MAX, head);
        let (scene, mut is_joined) = (Scene { role, buffers: Packed(head), ..scene }, false);
        for place in 0..body.waiting.len() {
            let (id, wait) = body.waiting[place];
            let rule = index.rule(id);
            let is_tried =
                wait != Wait::Matched && (is_due || rule.action != Action::Alert && rule.is_monotone);
            if !is_tried
                || self.judge.admits(rule, &scene) != Admission::Yes
                || !self.judge.remembers(rule, &scene)
                || !self.judge.may_find(rule, &scene)
            {
                continue;
            }
            if !std::mem::replace(&mut is_joined, true) {
                body.copy(&self.streams[direction], self.blocks, text);
                text.extend_from_slice(bytes);
            }
            let reads_stream = reads(rule, |buffer| buffer == Buffer::Payload);
            let payload = if reads_stream {
                self.streams[direction].latest_turn(self.blocks, stream_room)
            } else {
                &[]
            };
            let skipped = body.end + bytes.len() as u64 - text.len() as u64;
            if self.judge.finds(
                rule,
                &Scene { payload, body: Text { bytes: text, skipped, is_open: !is_last }, ..scene },
            ) && self.judge.fire(id, &scene)
            {
                body.waiting[place].1 = Wait::Matched;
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
