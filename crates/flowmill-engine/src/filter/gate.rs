//! A filter in front of a module.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;

use flowmill_core::internal::Label;
use flowmill_core::{Error, Flow, Forwarded, Interest, Output, Upcoming, Verdict};
use flowmill_flow::Slot;
use flowmill_packet::Timestamp;

use super::condition::Filter;
use crate::modules::{DynModule, EditHook, FlowView, Hook, Outlook, Services};
use crate::protocol::Vocabulary;

#[derive(Clone, Copy, Default)]
struct History {
    /// Whether the module has been told of the flow.
    is_started: bool,
    /// Whether the flow has had a message with fields that the filter tests, and whether any message passed.
    was_tested: bool,
    has_passed: bool,
    /// For each direction, whether the body under way passes.
    bodies: [Option<bool>; 2],
}

/// The module hears of a flow's start just before the first thing that passes, and of its end if
/// anything did. So a flow passes with any of its messages, or else on its own.
pub(crate) struct Gate {
    inner: Box<dyn DynModule>,
    filter: Filter,
    /// What the module asks for, and the messages that the filter needs besides.
    own: Interest,
    tested: Vec<TypeId>,
    flows: Vec<History>,
    /// By their flows' serials and their numbers, whether the files under way pass.
    files: BTreeMap<(u64, u32), bool>,
}

impl Gate {
    /// Puts the module behind its own filters and the engine's, if there are any.
    pub(crate) fn guard(
        inner: Box<dyn DynModule>,
        common: &[String],
        vocabulary: &Vocabulary,
    ) -> Result<Box<dyn DynModule>, Error> {
        let own = inner.interest();
        let mut filter = Filter::default();
        common.iter().chain(&own.filters).try_for_each(|text| filter.add(text, vocabulary))?;
        if filter.conditions.is_empty() {
            return Ok(inner);
        } else if filter.needs_payload
            && (own.packets || own.streams || own.datagrams || own.patterns.is_some() || own.steps)
        {
            return Err(Error::Config(
                "a filter on protocols or fields cannot select packets, streams, matches or rules, which come \
                 before it is decided; filter those by address and port"
                    .into(),
            ));
        }
        let tested = filter.messages(vocabulary);
        Ok(Box::new(Self { inner, filter, own, tested, flows: Vec::new(), files: BTreeMap::new() }))
    }

    /// Tells the module of the flow if it has not heard of it.
    fn start(&mut self, at: FlowView<'_>, services: &mut Services) -> Verdict {
        match std::mem::replace(&mut self.flows[at.slot as usize].is_started, true) {
            true => Verdict::Pass,
            false => self.inner.call(Hook::FlowStart, at, services),
        }
    }
}

impl DynModule for Gate {
    fn name(&self) -> &'static str {
        self.inner.name()
    }

    fn interest(&self) -> Interest {
        self.filter.widen(self.own.clone(), &self.tested)
    }

    fn edit(
        &mut self,
        hook: EditHook,
        packet: &mut Forwarded<'_>,
        at: FlowView<'_>,
        services: &mut Services,
    ) -> Verdict {
        let FlowView { flow, slot, .. } = at;
        if !self.flows[slot as usize].has_passed && !self.filter.holds(flow, None) {
            return Verdict::Pass;
        }
        match self.start(at, services) {
            Verdict::Pass => self.inner.edit(hook, packet, at, services),
            verdict => verdict,
        }
    }

    fn call(&mut self, hook: Hook<'_>, at: FlowView<'_>, services: &mut Services) -> Verdict {
        let FlowView { flow, slot, .. } = at;
        self.flows.resize(self.flows.len().max(slot as usize + 1), History::default());
        if matches!(hook, Hook::FlowEnd) && !self.files.is_empty() {
            self.files.extract_if((flow.serial, 0)..=(flow.serial, u32::MAX), |_, _| true).for_each(drop);
        }
        let history = &mut self.flows[slot as usize];
        let filter = &mut self.filter;
        let passes = match hook {
            Hook::FlowStart => {
                *history = History::default();
                filter.must_hold(flow, Outlook::Open)
            }
            Hook::Message(info, message) => {
                let passes = filter.holds(flow, Some((info.event, message)));
                history.was_tested |= filter.reads(info.event);
                history.has_passed |= passes;
                let is_named = |wanted: &String| info.event.name() == Some(wanted);
                passes
                    && (self.own.all_messages
                        || self.own.messages.contains(&(message as &dyn Any).type_id())
                        || self.own.event_types.iter().any(is_named))
            }
            Hook::Head(info, message) => filter.holds(flow, Some((info.event, message))),
            Hook::Body(info, body) => {
                let decided = history.bodies[body.direction];
                let passes = decided.unwrap_or_else(|| filter.holds(flow, Some((info.event, body.message))));
                history.bodies[body.direction] = (!body.is_last).then_some(passes);
                passes
            }
            Hook::File(info, piece) => {
                let key = (flow.serial, piece.file.number());
                let decided = self.files.remove(&key);
                let passes = decided.unwrap_or_else(|| filter.holds(flow, Some((info.event, piece.message))));
                self.files.extend((!piece.is_last).then_some((key, passes)));
                passes
            }
            Hook::Protocol | Hook::Timer => history.is_started,
            Hook::FlowUpdate | Hook::FlowEnd => {
                history.is_started || history.has_passed || !history.was_tested && filter.holds(flow, None)
            }
            _ => filter.holds(flow, None),
        };
        if !passes {
            return Verdict::Pass;
        }
        let verdict = self.start(at, services);
        if matches!(hook, Hook::FlowStart) || verdict != Verdict::Pass && !matches!(hook, Hook::FlowEnd) {
            return verdict;
        }
        self.inner.call(hook, at, services)
    }

    fn may_want(&self, flow: &Flow, slot: Slot, outlook: Outlook) -> bool {
        let history = self.flows[slot as usize];
        // Once a flow has passed, its end must be reported as without a filter.
        history.is_started
            || history.has_passed
            || self.filter.may_hold(flow, outlook) && {
                !history.was_tested || outlook != Outlook::Settled(Label::NONE)
            }
    }

    fn prefetch(&self, slot: Slot, upcoming: Option<Upcoming>) -> bool {
        self.inner.prefetch(slot, upcoming)
    }

    fn tick(&mut self, now: Timestamp, output: &mut Output) {
        self.inner.tick(now, output);
    }

    fn is_stale(&self) -> bool {
        self.inner.is_stale()
    }

    fn refresh(&mut self) {
        self.inner.refresh();
        self.own = self.inner.interest();
    }

    fn module(&mut self) -> &mut dyn Any {
        self.inner.module()
    }

    fn into_module(self: Box<Self>) -> Box<dyn Any + Send> {
        self.inner.into_module()
    }
}
