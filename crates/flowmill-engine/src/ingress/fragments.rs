//! Joining fragments. That comes before a pipeline is chosen, since only a whole datagram has ports.

use flowmill_capture::Record;
use flowmill_flow::{Datagram, DatagramId, Defragmented, Defragmenter, Tick};
use flowmill_packet::{Decoded, Fragment, Skip};

use super::decoder::PacketDecoder;
use super::packet::DecodedPacket;

/// A datagram that came in fragments.
pub(crate) struct JoinedDatagram {
    pub packet: DecodedPacket,
    /// Its frame, with the link header of its first fragment.
    pub bytes: Vec<u8>,
    pub first: Fragment,
}

/// What has become of a fragment.
#[allow(clippy::large_enum_variant, reason = "it is matched at once, and never stored")]
pub(super) enum Joining {
    /// It waits for the rest of its datagram.
    Held(DatagramId),
    Malformed,
    /// It has completed a datagram, whose frame the joiner now has. That is to be inspected, or else is skipped.
    Completed(DatagramId, Result<(DecodedPacket, Fragment), Skip>),
}

pub(crate) struct FragmentJoiner {
    defragmenter: Defragmenter,
    now: Tick,
    /// The frame of the latest whole datagram.
    datagram: Vec<u8>,
    /// The frame of a tunnel's datagram that has turned out to hold another fragment.
    outer: Vec<u8>,
    /// The datagrams whose held fragments will get no verdict from a flow, and why. The caller empties it.
    pub(super) abandoned: Vec<(DatagramId, Skip)>,
}

impl FragmentJoiner {
    /// It keeps at most `memory` bytes.
    pub(crate) fn new(memory: usize) -> Self {
        let defragmenter = Defragmenter::new(memory);
        Self { defragmenter, now: 0, datagram: Vec::new(), outer: Vec::new(), abandoned: Vec::new() }
    }

    /// Takes the `fragment` in the frame of the packet with this `number`.
    pub(super) fn add(
        &mut self,
        decoder: &mut PacketDecoder,
        (record, frame): (&Record, &[u8]),
        number: u64,
        mut fragment: Fragment,
    ) -> Joining {
        // These are the packets and the bytes on the wire that the fragment stands for.
        let mut weight = (1, record.wire_len);
        let mut is_nested = false;
        let joining = loop {
            let frame = if is_nested { &self.outer[..] } else { frame };
            self.datagram.clear();
            let Datagram { id, first, packets, wire_len } =
                match self.defragmenter.add(&fragment, frame, weight, self.now, &mut self.datagram) {
                    Defragmented::Whole(datagram) => datagram,
                    Defragmented::Held(id) => break Joining::Held(id),
                    Defragmented::Malformed => {
                        decoder.count_skipped(Skip::Malformed, weight.0);
                        break Joining::Malformed;
                    }
                };
            match decoder.decode_datagram(&self.datagram, &first, packets) {
                Decoded::Packet(headers) => {
                    let whole = Record { offset: 0, len: self.datagram.len() as u32, wire_len, ..*record };
                    let packet = DecodedPacket { packets, ..decoder.packet(&whole, headers, number) };
                    break Joining::Completed(id, Ok((packet, first)));
                }
                Decoded::Skipped(reason) => break Joining::Completed(id, Err(reason)),
                // This is a fragmented tunnel with fragments inside. The frame that completes the inner
                // datagram gets its verdict, and without that frame the others are of no use.
                Decoded::Fragment(inner) => {
                    self.abandoned.push((id, Skip::TooDeep));
                    std::mem::swap(&mut self.outer, &mut self.datagram);
                    fragment = inner;
                    weight = (packets, wire_len);
                    is_nested = true;
                }
            }
        };
        self.count_given_up(decoder);
        joining
    }

    /// The frame of the datagram that the latest fragment has completed.
    pub(super) fn datagram(&self) -> &[u8] {
        &self.datagram
    }

    /// Moves the clock on to `now`, and gives up the datagrams that have waited too long.
    pub(super) fn advance(&mut self, decoder: &mut PacketDecoder, now: Tick) {
        self.now = now;
        self.defragmenter.expire(now);
        self.count_given_up(decoder);
    }

    /// Gives up the datagram that has waited longest, and returns whether there was one.
    pub(super) fn give_up_oldest(&mut self, decoder: &mut PacketDecoder) -> bool {
        let had_one = self.defragmenter.give_up_oldest();
        self.count_given_up(decoder);
        had_one
    }

    pub(super) fn give_up_all(&mut self, decoder: &mut PacketDecoder) {
        self.defragmenter.expire(Tick::MAX);
        self.count_given_up(decoder);
    }

    fn count_given_up(&mut self, decoder: &mut PacketDecoder) {
        while let Some((id, packets, reason)) = self.defragmenter.pop_given_up() {
            decoder.count_skipped(reason, packets);
            self.abandoned.push((id, reason));
        }
    }
}
