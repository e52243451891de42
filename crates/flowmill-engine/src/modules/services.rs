//! What all hooks of a pipeline use, and what their verdicts do to a flow.

use flowmill_core::internal::{DropCause, FlowFlags, HookEffects};
use flowmill_core::{Flow, Limit, Output, Verdict};

use super::matching::Matching;
use crate::policy::Policy;

#[derive(Default)]
pub(crate) struct Services {
    pub output: Output,
    pub effects: HookEffects,
    /// It is absent without patterns, and while matches are delivered.
    pub matching: Option<Box<Matching>>,
    pub policy: Policy,
}

/// How much is dropped.
#[derive(Clone, Copy)]
pub(crate) enum DropScope {
    Packet,
    Flow,
}

impl Services {
    /// Drops the flow, or its present packet. The first cause stands.
    #[cold]
    pub(crate) fn refuse(&self, flow: &mut Flow, scope: DropScope, cause: DropCause) {
        if !flow.flags.intersects(FlowFlags::REFUSED) {
            flow.drop_cause = Some(cause);
        }
        flow.flags |= match (scope, self.policy.is_dry_run) {
            (DropScope::Packet, false) => FlowFlags::DROP_PACKET,
            (DropScope::Packet, true) => FlowFlags::WOULD_DROP_PACKET,
            (DropScope::Flow, false) => FlowFlags::DROPPED,
            (DropScope::Flow, true) => FlowFlags::WOULD_DROP,
        };
    }

    /// Carries out the verdict of a `module`. A TCP packet can be dropped alone if `has_left_no_bytes` in its stream.
    #[cold]
    pub(crate) fn apply(&mut self, verdict: Verdict, module: u8, flow: &mut Flow, has_left_no_bytes: bool) {
        let rejected = self.effects.take_rejection(flow);
        let (scope, rejected) = match verdict {
            Verdict::Bypass => return flow.flags.insert(FlowFlags::BYPASSED),
            Verdict::Dump => return flow.flags.insert(FlowFlags::DUMPED),
            Verdict::DropPacket if has_left_no_bytes || !flow.is_tcp() => (DropScope::Packet, rejected),
            Verdict::DropPacket | Verdict::DropFlow => (DropScope::Flow, rejected),
            Verdict::Reject => (DropScope::Flow, rejected | FlowFlags::REJECT_SENDER),
            _ => return,
        };
        flow.flags |= rejected;
        self.refuse(flow, scope, DropCause::Module(module));
    }

    /// Drops a flow that has reached `limit`, if that is the policy where it `matters` to a verdict or does not.
    #[cold]
    pub(crate) fn reach_limit(&self, limit: Limit, matters: bool, flow: &mut Flow) {
        if self.policy.drops_at_if(limit, matters) {
            self.refuse(flow, DropScope::Flow, DropCause::Limit(limit));
        }
    }

    /// Acts on any limit that a module has reached since the last call.
    #[inline(always)]
    pub(super) fn check_rules_limit(&mut self, flow: &mut Flow) {
        if let Some(matters) = self.effects.past_limit {
            self.effects.past_limit = None;
            self.reach_limit(Limit::Rules, matters, flow);
        }
    }
}
