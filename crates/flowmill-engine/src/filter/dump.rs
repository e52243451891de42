//! The module that chooses flows for the dump.
//!
//! A flow's protocol and fields are known only after some packets, so those are kept until then.

use std::any::{Any, TypeId};

use flowmill_core::internal::pack_for_dump;
use flowmill_core::{Error, Flow, Interest, Verdict};
use flowmill_flow::Slot;

use super::condition::Filter;
use crate::modules::{DynModule, FlowView, Hook, Outlook, Services};
use crate::protocol::Vocabulary;

/// The most that is kept for one flow.
const FLOW_BYTES: usize = 64 << 10;
/// What a kept packet costs besides its frame.
const OVERHEAD: usize = 64;

#[derive(Default)]
struct Candidate {
    /// Its first packets, packed.
    packets: Vec<Vec<u8>>,
    cost: usize,
    /// Whether the last of those is the flow's latest.
    has_latest: bool,
    /// Whether one has been left out, so that no more are kept.
    is_cut: bool,
    is_decided: bool,
    was_tested: bool,
}

pub(crate) struct FlowDump {
    filter: Filter,
    messages: Vec<TypeId>,
    flows: Vec<Candidate>,
    /// The memory that is left for kept packets.
    room: usize,
}

impl FlowDump {
    /// A flow must pass all of `filters`.
    pub(crate) fn new<'a>(
        mut filters: impl Iterator<Item = &'a String>,
        vocabulary: &Vocabulary,
        room: usize,
    ) -> Result<Self, Error> {
        let mut filter = Filter::default();
        filter.allows_alerts = true;
        filters.try_for_each(|text| filter.add(text, vocabulary))?;
        Ok(Self { messages: filter.messages(vocabulary), filter, flows: Vec::new(), room })
    }

    /// Whether the flow is chosen, once that can be said.
    fn decide(&mut self, hook: Hook<'_>, flow: &Flow, slot: Slot) -> Option<bool> {
        let filter = &mut self.filter;
        let candidate = &mut self.flows[slot as usize];
        let passes = match hook {
            Hook::FlowStart if !filter.may_hold(flow, Outlook::Open) => return Some(false),
            Hook::FlowStart => filter.must_hold(flow, Outlook::Open),
            // An alert shows with the flow's next packet. That there is none shows only at its end.
            Hook::Packet(_) if filter.has_alerts => filter.must_hold(flow, Outlook::Open),
            Hook::Stream(_) | Hook::Datagram(_) | Hook::Message(..)
                if filter.has_alerts && filter.signatures.is_empty() =>
            {
                false
            }
            Hook::Stream(_) | Hook::Datagram(_) if filter.needs_payload || filter.has_alerts => {
                flow.protocol().is_some() && filter.tests.is_empty() && filter.holds(flow, None)
            }
            Hook::Stream(_) | Hook::Datagram(_) => return Some(filter.holds(flow, None)),
            Hook::Message(info, message) => {
                candidate.was_tested |= filter.reads(info.event);
                filter.holds(flow, Some((info.event, message)))
            }
            Hook::FlowEnd => return Some(!candidate.was_tested && filter.holds(flow, None)),
            _ => false,
        };
        passes.then_some(true)
    }
}

impl DynModule for FlowDump {
    fn name(&self) -> &'static str {
        "dump"
    }

    fn interest(&self) -> Interest {
        self.filter.widen(Interest::flows().packets().streams().datagrams().passively(), &self.messages)
    }

    fn call(
        &mut self,
        hook: Hook<'_>,
        FlowView { flow, slot, moment, .. }: FlowView<'_>,
        services: &mut Services,
    ) -> Verdict {
        self.flows.resize_with(self.flows.len().max(slot as usize + 1), Candidate::default);
        let candidate = &mut self.flows[slot as usize];
        candidate.is_decided &= !matches!(hook, Hook::FlowStart);
        if candidate.is_decided {
            return Verdict::Pass;
        }
        if let Hook::Packet(packet) = hook {
            let cost = packet.frame.len() + OVERHEAD;
            candidate.is_cut |= cost > self.room || candidate.cost + cost > FLOW_BYTES;
            candidate.has_latest = !candidate.is_cut;
            if candidate.has_latest {
                let mut packed = Vec::with_capacity(packet.frame.len() + OVERHEAD / 4);
                pack_for_dump(moment.time, packet, &mut packed);
                candidate.packets.push(packed);
                candidate.cost += cost;
                self.room -= cost;
            }
        }
        if self.filter.has_alerts {
            services.effects.keeps_signatures = true;
            self.filter.signatures.clear();
            self.filter
                .signatures
                .extend(services.effects.findings_of(flow).iter().flat_map(|found| &found.signatures));
        }
        let Some(is_chosen) = self.decide(hook, flow, slot) else { return Verdict::Pass };
        let decided = Candidate { is_decided: true, ..Candidate::default() };
        let Candidate { packets, cost, has_latest, is_cut, .. } =
            std::mem::replace(&mut self.flows[slot as usize], decided);
        self.room += cost;
        if !is_chosen {
            return Verdict::Pass;
        }
        // The verdict sends the present packet there.
        for packed in &packets[..packets.len() - usize::from(has_latest && moment.has_packet)] {
            services.output.dump_packed(|out| out.extend_from_slice(packed));
        }
        services.effects.counters.note("dump.incomplete_flows", is_cut.into());
        Verdict::Dump
    }

    fn module(&mut self) -> &mut dyn Any {
        self
    }

    fn into_module(self: Box<Self>) -> Box<dyn Any + Send> {
        Box::new(())
    }
}
