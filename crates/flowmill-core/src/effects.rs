//! What the hooks of one pipeline leave for the engine besides their verdicts and their output.

use std::collections::HashMap;

use crate::counts::Counts;
use crate::error::Error;
use crate::flow::{Direction, Flow};
use crate::flow_flags::FlowFlags;
use crate::order::OrderKey;

/// The state behind the methods of a [`Context`](crate::Context).
#[derive(Default)]
pub struct HookEffects {
    /// Whether verdicts are only counted.
    pub is_dry_run: bool,
    /// What modules and parsers have counted.
    pub counters: Counts,
    /// The alerts that needed no collector.
    pub alerts: u64,
    /// The first failure of a module.
    pub failure: Option<Error>,
    /// If a scanning module has reached a limit in the present step, whether that matters to its verdicts.
    pub past_limit: Option<bool>,
    /// For each open related flow, by its serial, the flow that announced it.
    pub parents: HashMap<u64, Flow>,
    /// It waits until all other pipelines have passed a key. One pipeline, or a live run, has none.
    pub wait_for_turn: Option<Box<dyn Fn(OrderKey) + Send>>,
    /// The serial of a flow, and the flags for those of its ends that a module wants told of a drop.
    rejection: Option<(u64, FlowFlags)>,
}

impl HookEffects {
    pub(crate) fn reject(&mut self, flow: &Flow, direction: Direction) {
        let flags = self.take_rejection(flow) | FlowFlags::rejected(flow.side(direction));
        self.rejection = Some((flow.serial, flags));
    }

    /// The flags for the ends of `flow` that have been rejected since the last call.
    pub fn take_rejection(&mut self, flow: &Flow) -> FlowFlags {
        match self.rejection.take() {
            Some((serial, flags)) if serial == flow.serial => flags,
            _ => FlowFlags::empty(),
        }
    }
}
