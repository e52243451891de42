//! The packets that `tag` has logged after a match.

use std::time::Duration;

use flowmill_core::Context;
use flowmill_packet::Timestamp;

use super::Ids;
use super::step::Scratch;
use crate::compile::Index;
use crate::rule::{Route, Tag, TagMeasure};

/// A host's tag of packets or bytes ends after this long without a packet.
const HOST_TIMEOUT: Duration = Duration::from_secs(3600);

/// How much is still to be logged. A packet is if any of the measures allows it.
#[derive(Default)]
pub(super) struct Allowance {
    packets: u32,
    bytes: u32,
    until: Option<Timestamp>,
}

impl Allowance {
    fn grant(&mut self, &Tag { count, measure, .. }: &Tag, now: Timestamp) {
        match measure {
            TagMeasure::Packets => self.packets = self.packets.max(count),
            TagMeasure::Bytes => self.bytes = self.bytes.max(count),
            TagMeasure::Seconds => {
                self.until = self.until.max(Some(now.after(Duration::from_secs(count.into()))))
            }
        }
    }

    /// Counts a packet, and returns whether it is logged.
    fn spend(&mut self, len: usize, now: Timestamp) -> bool {
        let is_logged = self.packets > 0 || self.bytes > 0 || self.until >= Some(now);
        self.packets = self.packets.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(len as u32);
        is_logged
    }

    fn needed_until(&self, now: Timestamp) -> Timestamp {
        now.after(HOST_TIMEOUT).max(self.until.unwrap_or(now))
    }
}

impl Scratch {
    /// Starts a tag for a match on this `route`.
    pub(super) fn tag(&mut self, tag: &Tag, route: &Route, cx: &mut Context<'_, Ids>) {
        let now = cx.time;
        match tag.host {
            None => self.tagged_flows.entry(cx.flow.serial).or_default().grant(tag, now),
            Some(end) => {
                let mut tables = self.shared.lock(cx.split().turn);
                let (until, allowance) = tables.tagged_hosts.entry(route.addresses[end], now);
                allowance.grant(tag, now);
                *until = allowance.needed_until(now);
            }
        }
    }

    /// Logs the step's packet if an earlier match has tagged its flow or one of its hosts.
    #[inline(never)]
    pub(super) fn log_if_tagged(&mut self, index: &Index, cx: &mut Context<'_, Ids>) {
        let Some(packet) = cx.packet().filter(|_| self.writer.events.packets) else { return };
        let now = cx.time;
        let spend = |allowance: &mut Allowance| allowance.spend(packet.wire_len(), now);
        let mut is_tagged = self.tagged_flows.get_mut(&cx.flow.serial).is_some_and(spend);
        if index.has_host_tags {
            let route = Route::of(cx.flow, packet.direction());
            let mut tables = self.shared.lock(cx.split().turn);
            for address in route.addresses {
                if tables.tagged_hosts.get(&address, now).is_some() {
                    let (until, allowance) = tables.tagged_hosts.entry(address, now);
                    if spend(allowance) {
                        is_tagged = true;
                        *until = allowance.needed_until(now);
                    }
                }
            }
        }
        if is_tagged {
            self.writer.log_packet(&packet, cx);
        }
    }
}
