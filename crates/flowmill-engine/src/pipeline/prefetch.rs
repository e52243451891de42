//! Loading what a packet will need while the packets before it are processed.
//!
//! With many flows the main cost is cache misses, and each address comes from the load before it: the index, the
//! flow, the parser's state, and two levels of what that points to. So a batch is cut into groups, and each of those
//! five steps is taken for a group while an earlier one is processed. Asking for a whole batch's at once does not
//! work: a processor drops the prefetches for which it has no free miss buffer.

use flowmill_core::{Direction, Upcoming};
use flowmill_flow::{FlowTable, Slot};
use flowmill_packet::tcp_flags::{FIN, RST};

use super::tracked::TrackedFlow;
use crate::app::{AppLayer, Handle};
use crate::ingress::{DecodedPacket, Frames};
use crate::modules::Chain;
use crate::protocol::ProtocolId;

/// The packets that take each step together. Their loads overlap, and so do the walks of the page table.
pub(super) const GROUP: usize = 8;
/// The steps, and so the number of groups between a packet's first step and its turn.
pub(super) const STEPS: usize = 5;

/// A parser that will most likely get a payload, and its state.
#[derive(Clone, Copy)]
struct ParserForecast {
    parser: (ProtocolId, Handle),
    direction: Direction,
    len: usize,
}

/// How far the loading for one batch has come.
#[derive(Default)]
pub(super) struct Prefetcher {
    /// For the groups under way, the slot that each packet most likely belongs to. It may be any number.
    slots: [[Slot; GROUP]; STEPS.next_power_of_two()],
    /// The parsers that the last step but two has found, and those of the group before that want more loaded.
    parsers: [Vec<ParserForecast>; 2],
}

/// The packets of the group at `index`. There are none beyond either end of the batch.
#[inline(always)]
pub(super) fn group(batch: &[DecodedPacket], index: usize) -> &[DecodedPacket] {
    batch.chunks(GROUP).nth(index).unwrap_or_default()
}

impl Prefetcher {
    /// The slots that the packets of the group at `index` most likely belong to.
    #[inline(always)]
    pub(super) fn guesses(&self, index: usize) -> [Slot; GROUP] {
        self.slots[index % self.slots.len()]
    }

    /// Takes the first step for the group at `newest`, and the later ones for the groups before it.
    #[inline(always)]
    pub(super) fn step(
        &mut self,
        (table, layer, chain): (&FlowTable<TrackedFlow>, &AppLayer, &Chain),
        batch: &[DecodedPacket],
        newest: usize,
        frames: &(impl Frames + ?Sized),
    ) {
        for packet in group(batch, newest) {
            table.prefetch_index(packet.hash);
        }

        let index = newest.wrapping_sub(1);
        let slots = &mut self.slots[index % STEPS.next_power_of_two()];
        for (packet, slot) in group(batch, index).iter().zip(slots) {
            *slot = table.guess(packet.hash);
        }

        let [found, near] = &mut self.parsers;
        for forecast in near.drain(..) {
            layer.prefetch(forecast.parser, Some(forecast.upcoming(true)));
        }
        near.extend(
            found
                .drain(..)
                .filter(|forecast| layer.prefetch(forecast.parser, Some(forecast.upcoming(false)))),
        );

        let index = newest.wrapping_sub(2);
        for (packet, &slot) in group(batch, index).iter().zip(&self.slots[index % STEPS.next_power_of_two()])
        {
            let Some(TrackedFlow { flow, app, .. }) = table.peek(slot) else { continue };
            let headers = &packet.headers;
            let is_closing = (flow.tcp_flags[0] | flow.tcp_flags[1] | headers.flags) & (FIN | RST) != 0;
            table.prefetch_timer(slot, is_closing);
            let len = packet.payload_len();
            chain.prefetch(slot, Some(Upcoming::new(flow.direction(headers.sender), len, false)));
            if len == 0 {
                continue;
            }
            let is_parsed = !app.would_skip(headers.sender, len);
            if is_parsed || chain.reads_payload() {
                frames.prefetch_payload(packet);
            }
            if is_parsed && let Some(parser) = app.parser_state() {
                layer.prefetch(parser, None);
                found.push(ParserForecast { parser, direction: flow.direction(headers.sender), len });
            }
        }
    }
}

impl ParserForecast {
    #[inline(always)]
    fn upcoming(self, is_near: bool) -> Upcoming {
        Upcoming::new(self.direction, self.len, is_near)
    }
}
