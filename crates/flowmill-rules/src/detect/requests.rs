//! What matches ask for besides alerts and verdicts. It is carried out at the end of their hook, so that the modules
//! after this one know of it when they get the same message.

use std::path::Path;

use flowmill_core::Context;

use super::bits::OPEN_TRANSACTIONS;
use super::step::Scratch;
use super::{Ids, store};
use crate::alert::write_memory;
use crate::compile::Index;

#[derive(Default)]
pub(super) struct Requests {
    /// The transactions whose events have been turned off.
    pub unlogged: Vec<u32>,
    /// The buffers that are to be saved.
    pub stored: Vec<Vec<u8>>,
    /// Whether the flow's bits, integers or variables have changed, which its later events show.
    pub has_new_memory: bool,
}

impl Requests {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        !self.has_new_memory && self.unlogged.is_empty() && self.stored.is_empty()
    }
}

impl Scratch {
    /// Buffers are saved only if there is a `folder` for them.
    #[inline(never)]
    pub(super) fn carry_out_requests(
        &mut self,
        index: &Index,
        folder: Option<&Path>,
        cx: &mut Context<'_, Ids>,
    ) {
        let serial = cx.flow.serial;
        for transaction in self.requests.unlogged.drain(..) {
            let unlogged = &mut cx.effects.findings.entry(serial).or_default().unlogged;
            unlogged.truncate(OPEN_TRANSACTIONS as usize - 1);
            unlogged.push_front(transaction);
        }
        for bytes in self.requests.stored.drain(..) {
            if let Some(folder) = folder
                && let Err(error) = store::save(folder, &bytes)
            {
                cx.fail(format!("{}: {error}", folder.display()));
            }
        }
        if std::mem::take(&mut self.requests.has_new_memory) {
            let memory = &mut cx.effects.findings.entry(serial).or_default().memory;
            memory.clear();
            write_memory(index, &cx.state.common.bits.values, [self.variables.of_flow(serial), &[]], memory);
        }
    }
}
