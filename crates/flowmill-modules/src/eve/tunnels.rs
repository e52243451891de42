//! The `flow` events of tunnels of IP in IP.
//!
//! Anyone can write any addresses inside such a tunnel, so without these events the log would not show who has sent its packets.
//! The flows that a tunnel carries may be on any pipelines. So each counts its own share of the tunnel's packets,
//! and the output stage adds the shares up. The event is written when the last of those flows has ended.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use flowmill_core::Direction::ToServer;
use flowmill_core::internal::Alerted;
use flowmill_core::{Collector, Context, Counts, Fields, Flow, FlowPhase, Module, Note, Packet};
use flowmill_packet::{Side, Transport};
use lru::LruCache;

use super::flow::{self, Outcome};
use super::record::{Origin, Recorder};

/// The most tunnels that are counted for one flow.
const MOST_TUNNELS: usize = 8;
/// The most tunnels whose shares are being added up. Beyond it, the longest unused one has its event early.
const MOST_OPEN: usize = 1 << 17;
const LIMIT_COUNTER: &str = "flow.tunnel_limit";

/// The codes of the notes, which say what a carried flow has done.
const ENTERED: u64 = 0;
const ENDED: u64 = 1;

/// The subject of the note on a flow that has ended.
type Ending = (Origin, Alerted);

/// By their serials, what one pipeline's open flows have sent through each of their tunnels.
#[derive(Clone, Debug, Default)]
pub(super) struct TunnelShares(HashMap<u64, Vec<Flow>>);

impl TunnelShares {
    /// Counts a packet for each tunnel of IP in IP around it.
    pub(super) fn count(&mut self, packet: &Packet<'_>, cx: &mut Context<'_, impl Module>) {
        let tunnels = flowmill_packet::tunnels(packet.link, packet.frame, packet.headers.network as usize);
        for headers in tunnels.filter(|headers| headers.key.transport().is_ip_in_ip()) {
            let shares = self.0.entry(cx.flow.serial).or_default();
            let place = shares.iter().position(|share| share.key == headers.key).unwrap_or(shares.len());
            if place == MOST_TUNNELS {
                cx.count(LIMIT_COUNTER);
                continue;
            } else if place == shares.len() {
                shares.reserve_exact(1);
                shares.push(Flow::new(&headers, cx.time, cx.flow.serial));
                cx.note_about(&shares[place], ENTERED, None, |_| {});
            }
            shares[place].count(&headers, cx.time, packet.fragments, packet.wire_len);
        }
    }

    /// Hands the shares of a flow that has ended to the output stage.
    #[inline]
    pub(super) fn end_flow(&mut self, cx: &mut Context<'_, impl Module>) {
        if self.0.is_empty() {
            return;
        }
        for mut share in self.0.remove(&cx.flow.serial).unwrap_or_default() {
            share.end_reason = cx.flow.end_reason;
            let mut tunnels =
                cx.effects.findings_of(cx.flow).into_iter().flat_map(|findings| &findings.tunnels);
            let alerted = tunnels.find(|tunnel| tunnel.0 == share.key).map(|tunnel| tunnel.1.clone());
            let ending: Ending = (Origin::of(cx), alerted.unwrap_or_default());
            cx.note_about(&share, ENDED, Some(Arc::new(ending)), |_| {});
        }
    }
}

/// A tunnel that carries open flows.
struct Tunnel {
    /// The sum of the shares of the flows that have ended.
    total: Flow,
    open_flows: u64,
    ended_flows: u64,
    is_alerted: bool,
    origin: Origin,
}

impl Tunnel {
    fn new(first_share: &Flow) -> Self {
        let total = Flow { packets: [0; 2], bytes: [0; 2], ..first_share.clone() };
        Self { total, open_flows: 0, ended_flows: 0, is_alerted: false, origin: Origin::default() }
    }

    /// Adds the share of a flow that has ended.
    fn add(&mut self, Note { flow: share, subject, .. }: &Note) {
        for side in 0..2 {
            self.total.packets[side] += share.packets[side];
            self.total.bytes[side] += share.bytes[side];
        }
        if !self.total.packets.contains(&0) {
            self.total.phase = FlowPhase::Established;
        }
        self.total.last_seen = self.total.last_seen.max(share.last_seen);
        self.total.end_reason = share.end_reason;
        if let Some((origin, alerted)) =
            subject.as_deref().and_then(|subject| subject.downcast_ref::<Ending>())
        {
            self.origin = *origin;
            self.is_alerted |= alerted.get();
        }
        // The flow has not been counted as open if the tunnel has had its event early.
        self.open_flows = self.open_flows.saturating_sub(1);
        self.ended_flows += 1;
    }

    fn write(&self, recorder: &mut Recorder, out: &mut Vec<u8>) {
        let Self { total, ended_flows, is_alerted, origin, .. } = self;
        let times = [total.first_seen(), total.last_seen()].map(|time| recorder.time(time));
        let mut json = recorder.start((total, ToServer), (total.last_seen(), *origin), "flow", out);
        json.number("carried_flows", *ended_flows);
        let outcome = Outcome {
            is_dry_run: false,
            is_alerted: *is_alerted,
            is_passed: false,
            progress: Default::default(),
        };
        flow::summary(total, times, outcome, &mut json);
        json.finish();
    }
}

/// It adds the shares up, in the output stage.
pub(super) struct TunnelLog {
    tunnels: LruCache<(Transport, [SocketAddr; 2]), Tunnel>,
    recorder: Recorder,
    closed_early: u64,
}

impl TunnelLog {
    pub(super) fn new() -> Self {
        Self { tunnels: LruCache::unbounded(), recorder: Recorder::default(), closed_early: 0 }
    }
}

impl Collector for TunnelLog {
    fn take(&mut self, note: &Note, out: &mut Vec<u8>) -> bool {
        let key = (note.flow.transport(), [Side::Low, Side::High].map(|side| note.flow.key.endpoint(side)));
        let tunnel = self.tunnels.get_or_insert_mut(key, || Tunnel::new(&note.flow));
        if note.code == ENTERED {
            tunnel.open_flows += 1;
        } else {
            tunnel.add(note);
        }
        let closed = if tunnel.open_flows == 0 {
            self.tunnels.pop(&key)
        } else if self.tunnels.len() > MOST_OPEN {
            self.closed_early += 1;
            self.tunnels.pop_lru().map(|(_, tunnel)| tunnel)
        } else {
            None
        };
        if let Some(tunnel) = closed.filter(|tunnel| tunnel.ended_flows > 0) {
            tunnel.write(&mut self.recorder, out);
        }
        false
    }

    fn count(&self, counters: &mut Counts) {
        counters.note(LIMIT_COUNTER, self.closed_early);
    }
}
