//! A device module's twin, and the module of an ordinary pipeline that calls it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flowmill_core::{Context, Data, Direction, Flow, Forwarded, Gap, Interest, Module, Packet, Verdict};
use flowmill_match::Start;

use crate::module::Hook;
use crate::{DeviceModule, Finding};

/// What a device module does, for the flows that the CPU inspects. A flow may come here in mid-life, with
/// the state that the device has left, so both must keep the same words.
#[allow(unused_variables)]
pub trait Twin: Send + Sync + 'static {
    /// A packet. It may be of any transport.
    fn on_packet(&self, cx: &mut TwinContext<'_>, packet: &Packet<'_>) -> Verdict {
        Verdict::Pass
    }

    /// The next bytes of a TCP stream, which may follow a gap, or the payload of a UDP datagram.
    fn on_stream(&self, cx: &mut TwinContext<'_>, data: &Data<'_>) -> Verdict {
        Verdict::Pass
    }

    /// A packet that has passed all modules.
    fn on_forward(&self, cx: &mut TwinContext<'_>, packet: &mut Forwarded<'_>) {}
}

/// The surroundings of a [`Twin`]'s hook, like `Context` in `flowmill.cuh`.
pub struct TwinContext<'a> {
    /// The flow. Its counts do not cover its time on the device.
    pub flow: &'a Flow,
    /// The flow's packets so far, with the present one.
    pub packets: u64,
    /// The words that the module keeps for this flow.
    pub state: &'a mut [u32],
    /// The words that the module was loaded with.
    pub data: &'a [u32],
    match_states: &'a mut [u32],
    hosted: &'a Hosted,
    direction: Direction,
}

impl TwinContext<'_> {
    /// Adds a [finding](Finding).
    pub fn report(&mut self, code: u32, end: u64) {
        let (flow, mut exchange) = (self.flow, self.hosted.exchange.lock());
        let (module, packet, direction) = (self.hosted.index, exchange.packet, self.direction);
        let (transport, client, server) = (flow.transport(), flow.client(), flow.server());
        exchange.findings.push(Finding { module, packet, transport, client, server, direction, code, end });
    }

    /// Reports the matches of the module's patterns, and returns whether there were any.
    pub fn matches(&mut self, data: &Data<'_>) -> bool {
        let mut is_found = false;
        for (table, laid) in self.hosted.module.laid.iter().enumerate() {
            let word = 2 * table + data.direction as usize;
            let mut state =
                if data.offset == 0 { laid.entry(Start::Fresh, 0) } else { self.match_states[word] };
            for (end, &byte) in (data.offset + 1..).zip(data.bytes) {
                state = laid.table.step(state, byte);
                if state % 2 == 1 {
                    laid.entered(state, |pattern, _| self.report(pattern, end));
                    is_found = true;
                }
            }
            self.match_states[word] = state;
        }
        is_found
    }

    /// Calls `change` with the number under `key` in the twins' own part of the shared table, unless that is full.
    pub fn shared(&mut self, key: u64, change: impl FnOnce(&mut u64)) {
        let mut exchange = self.hosted.exchange.lock();
        if exchange.shared.len() < exchange.shared_room || exchange.shared.contains_key(&key) {
            change(exchange.shared.entry(key).or_default());
        }
    }
}

/// A flow that is being replayed.
#[derive(Default)]
pub(crate) struct Import {
    /// The states of all modules. There are none for a flow that the device has dropped.
    pub words: Vec<u32>,
    /// Its packets on the device, less those of the replay.
    pub more_packets: i64,
    /// What the present packet is to get, and what the first bytes are that it sets free.
    pub verdict: Verdict,
    pub stream_verdict: Verdict,
}

/// What the host and the modules of its pipelines tell each other.
#[derive(Default)]
pub(crate) struct Notes {
    pub import: Option<Import>,
    pub packet: Option<u64>,
    pub findings: Vec<Finding>,
    pub shared: HashMap<u64, u64>,
    pub shared_room: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Exchange(Arc<Mutex<Notes>>);

impl Exchange {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// As the first module, it gives a replayed flow the verdict that it had on the device.
impl Module for Exchange {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().packets().streams()
    }

    fn on_packet(&mut self, _: &mut Context<'_, Self>, _: &Packet<'_>) -> Verdict {
        self.lock().import.as_ref().map_or(Verdict::Pass, |import| import.verdict)
    }

    fn on_stream(&mut self, _: &mut Context<'_, Self>, _: &Data<'_>) -> Verdict {
        self.lock().import.as_ref().map_or(Verdict::Pass, |import| import.stream_verdict)
    }
}

#[derive(Clone)]
pub(crate) struct Hosted {
    pub module: DeviceModule,
    pub twin: Arc<dyn Twin>,
    pub index: usize,
    pub first_word: usize,
    pub exchange: Exchange,
}

#[derive(Default)]
pub(crate) struct Words {
    words: Vec<u32>,
    more_packets: i64,
}

impl Hosted {
    /// The twin does not see replayed packets.
    fn call(
        &self,
        cx: &mut Context<'_, Self>,
        direction: Direction,
        hook: impl FnOnce(&mut TwinContext<'_>) -> Verdict,
    ) -> Verdict {
        if self.exchange.lock().import.is_some() {
            return Verdict::Pass;
        }
        let (flow, (state, match_states)) = (cx.flow, cx.state.words.split_at_mut(self.module.own_words));
        let packets = (flow.packets(direction) + flow.packets(direction.reverse()))
            .saturating_add_signed(cx.state.more_packets);
        hook(&mut TwinContext {
            flow,
            packets,
            state,
            data: &self.module.data,
            match_states,
            hosted: self,
            direction,
        })
    }
}

impl Module for Hosted {
    type FlowState = Words;

    fn interest(&self) -> Interest {
        self.module.hooks.iter().fold(Interest::flows(), |interest, hook| match hook {
            Hook::Packets => interest.packets(),
            Hook::Streams => interest.streams().datagrams(),
            Hook::Forward => interest.forwarded(),
        })
    }

    fn on_flow_start(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        *cx.state = match &self.exchange.lock().import {
            Some(import) if !import.words.is_empty() => Words {
                words: import.words[self.first_word..][..self.module.words()].to_vec(),
                more_packets: import.more_packets,
            },
            _ => Words { words: vec![0; self.module.words()], more_packets: 0 },
        };
        Verdict::Pass
    }

    fn on_packet(&mut self, cx: &mut Context<'_, Self>, packet: &Packet<'_>) -> Verdict {
        self.call(cx, packet.direction(), |cx| self.twin.on_packet(cx, packet))
    }

    fn on_stream(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        self.call(cx, data.direction, |cx| self.twin.on_stream(cx, data))
    }

    fn on_datagram(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        self.on_stream(cx, data)
    }

    fn on_gap(&mut self, cx: &mut Context<'_, Self>, gap: &Gap) -> Verdict {
        self.call(cx, gap.direction, |cx| {
            for (states, laid) in cx.match_states.chunks_mut(2).zip(&self.module.laid) {
                states[gap.direction as usize] = laid.entry(Start::AfterGap, 0);
            }
            Verdict::Pass
        })
    }

    fn on_forward(&mut self, cx: &mut Context<'_, Self>, packet: &mut Forwarded<'_>) -> Verdict {
        self.call(cx, packet.direction(), |cx| {
            self.twin.on_forward(cx, packet);
            Verdict::Pass
        })
    }
}
