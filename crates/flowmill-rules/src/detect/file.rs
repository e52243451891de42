//! Trying rules on the files of any protocol. Each has the progress of a body, and several may be under way in a flow.

use std::collections::BTreeMap;

use flowmill_core::internal::MessageInfo;
use flowmill_core::{Direction, File, FilePiece};
use foldhash::HashMap;

use super::body::{BodyProgress, Content, Wait};
use super::evaluator::{Admission, MatchInput};
use super::state::Inspection;
use crate::compile::RuleId;
use crate::file_test::Filestore;
use crate::rule::Route;

/// The files under way, by their flows' serials and their numbers. Each has the offset of its next byte.
#[derive(Default)]
pub(super) struct OpenFiles(BTreeMap<(u64, u32), (BodyProgress, u64)>);

impl OpenFiles {
    pub(super) fn renumber(&mut self, new: impl Fn(RuleId) -> Option<RuleId> + Copy) {
        self.0.values_mut().for_each(|(progress, _)| progress.renumber(new));
    }
}

/// By the flows' serials, the further files that `filestore` has asked for.
#[derive(Default)]
pub(super) struct WantedFiles(HashMap<u64, Wanted>);

#[derive(Default)]
struct Wanted {
    /// By direction, whether all are, and else the latest transactions whose files are.
    all: [bool; 2],
    transactions: [Vec<u32>; 2],
}

impl WantedFiles {
    const MOST_TRANSACTIONS: usize = 16;

    /// Carries out the `filestore` of a match.
    pub(super) fn add(&mut self, scope: Filestore, serial: u64, input: &MatchInput<'_>) {
        let (Filestore::Transaction(directions) | Filestore::Flow(directions)) = scope else {
            return input.file.map_or((), File::mark);
        };
        let wanted = self.0.entry(serial).or_default();
        for direction in Direction::BOTH.into_iter().filter(|&direction| directions[direction]) {
            let transactions = &mut wanted.transactions[direction];
            match input.message.filter(|_| matches!(scope, Filestore::Transaction(_))) {
                None => wanted.all[direction] = true,
                Some((_, info)) if transactions.contains(&info.transaction) => {}
                Some((_, info)) => {
                    transactions.truncate(Self::MOST_TRANSACTIONS - 1);
                    transactions.insert(0, info.transaction);
                }
            }
        }
    }

    fn has(&self, serial: u64, info: &MessageInfo) -> bool {
        let is_wanted = |wanted: &Wanted| {
            wanted.all[info.direction] || wanted.transactions[info.direction].contains(&info.transaction)
        };
        self.0.get(&serial).is_some_and(is_wanted)
    }

    #[inline]
    pub(super) fn end_flow(&mut self, serial: u64) {
        if !self.0.is_empty() {
            self.0.remove(&serial);
        }
    }
}

impl Inspection<'_> {
    pub(super) fn file(&mut self, piece: &FilePiece<'_>, info: &MessageInfo) {
        let key = (self.evaluator.flow.serial, piece.file.number());
        if let Some(group) = self.evaluator.index.bodies[info.role] {
            let (mut progress, expected) =
                self.work.files.0.remove(&key).unwrap_or_else(|| (self.start_file(piece, info), 0));
            let no_bytes = Content {
                message: Some((piece.message, info)),
                file: Some(piece.file),
                ..Content::default()
            };
            let mut inspection = self.body(info.direction);
            inspection.body = &mut progress;
            if piece.offset > expected && !piece.is_last {
                inspection.skip(&no_bytes, piece.offset - expected);
            }
            if piece.is_last {
                inspection.end(&no_bytes);
            } else {
                inspection.take(&Content { bytes: piece.bytes, ..no_bytes }, info.role, group);
                self.work
                    .files
                    .0
                    .insert(key, (progress, piece.offset.saturating_add(piece.bytes.len() as u64)));
            }
        }
        if self.evaluator.scratch.wanted_files.has(key.0, info) {
            piece.file.mark();
        }
    }

    /// Makes the rules wait for a new file whose fast patterns are in its message.
    fn start_file(&mut self, piece: &FilePiece<'_>, info: &MessageInfo) -> BodyProgress {
        let index = self.evaluator.index;
        let mut progress = BodyProgress::new(info.role);
        let Some(protocol) = index.protocol(self.evaluator.flow) else { return progress };
        let route = Route::of(self.evaluator.flow, info.direction);
        self.evaluator.scratch.begin_input();
        self.work.buffers.load(piece.message, None, info.role, &protocol.wanted[info.role]);
        self.gather_in_buffers(info, &route);
        let input = MatchInput::new(info.direction, &route);
        for &id in &self.work.candidates.rules {
            let rule = index.rule(id);
            if rule.is_tried_on_files(protocol.has_bodies)
                && self.evaluator.admits(rule, &input) != Admission::No
            {
                progress.wait(id, Wait::ToEnd);
            }
        }
        self.work.windows.blocks.recount(0, progress.memory());
        progress
    }

    /// Forgets the files that a flow has left unfinished.
    #[inline]
    pub(super) fn forget_files(&mut self) {
        if !self.work.files.0.is_empty() {
            let serial = self.evaluator.flow.serial;
            for (_, (mut progress, _)) in
                self.work.files.0.extract_if((serial, 0)..=(serial, u32::MAX), |_, _| true)
            {
                progress.clear(&mut self.work.windows);
            }
        }
    }
}
