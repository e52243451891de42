//! Ingress for frames that each need a verdict: what is to become of each, one at a time.

use flowmill_capture::Frame;
use flowmill_core::{Counts, Limit, Report};
use flowmill_flow::DatagramId;
use flowmill_packet::tcp_flags::SYN;
use flowmill_packet::{Decoded, Fragment, LinkType, SegmentEditor, Skip, Timestamp, Transport, checksum};

use super::clock::{PacketClock, Second};
use super::decoder::PacketDecoder;
use super::fragments::{FragmentJoiner, JoinedDatagram, Joining};
use super::packet::DecodedPacket;
use super::steering::Share;
use crate::policy::Policy;

/// Where numbers follow the time, a pipeline has one for each so many nanoseconds.
pub(crate) const NUMBER_NANOS: u64 = 256;

/// What a frame needs next.
pub(crate) enum Triaged {
    /// It needs its flow's verdict.
    Packet(DecodedPacket),
    /// It belongs to no flow, for this reason.
    Skipped(Skip),
    /// It is a fragment for the reader with this index.
    Elsewhere(usize),
    /// It waits for the other fragments of its datagram.
    Held(DatagramId),
    /// It needs the verdict on the datagram that it has completed, unless that belongs to no flow.
    Completed(DatagramId, Result<Box<JoinedDatagram>, Skip>),
}

pub(crate) struct FrameTriage {
    decoder: PacketDecoder,
    joiner: FragmentJoiner,
    /// This reader's place among those that join fragments.
    joiners: Share,
    clock: PacketClock,
    /// The second that the clock has entered, until it is taken.
    second: Option<Second>,
    next_number: u64,
    /// Where several pipelines are fed by their user, this one's place. Their numbers then follow the time, so that
    /// their output can be merged.
    pub numbered_as: Option<Share>,
    pub link: LinkType,
    pub policy: Policy,
    /// The length beyond which the source cuts packets short, if it does.
    pub largest_packet: Option<u16>,
    dropped: Counts,
}

impl FrameTriage {
    pub(crate) fn new(
        decoder: PacketDecoder,
        joiner: FragmentJoiner,
        joiners: Share,
        link: LinkType,
        policy: Policy,
    ) -> Self {
        Self {
            decoder,
            joiner,
            joiners,
            clock: PacketClock::default(),
            second: None,
            next_number: 1,
            numbered_as: None,
            link,
            policy,
            largest_packet: None,
            dropped: Counts::default(),
        }
    }

    /// The number that the next frame gets.
    pub(crate) fn next_number(&self) -> u64 {
        self.next_number
    }

    #[inline]
    pub(crate) fn triage(&mut self, frame: &mut Frame<'_>) -> Triaged {
        let record = frame.record(self.link);
        self.advance(record.time);
        let number = self.next_number;
        self.next_number += self.numbered_as.map_or(1, |share| share.count as u64);
        let decoded = match self.decoder.decode_common(&record, &frame.bytes) {
            Some(headers) => Decoded::Packet(headers),
            None => self.decoder.decode_any(&record, &frame.bytes),
        };
        let triaged = match decoded {
            Decoded::Packet(headers) => {
                let mut packet = self.decoder.packet(&record, headers, number);
                if self.policy.is_inline {
                    self.make_whole(&mut packet, frame);
                }
                Triaged::Packet(packet)
            }
            Decoded::Skipped(reason) => Triaged::Skipped(reason),
            Decoded::Fragment(fragment) => self.join(frame, number, fragment),
        };
        if !matches!(triaged, Triaged::Elsewhere(_)) {
            self.decoder.count(&[record]);
        }
        triaged
    }

    #[inline(never)]
    fn join(&mut self, frame: &Frame<'_>, number: u64, fragment: Fragment) -> Triaged {
        // A card may put a datagram's first fragment on another queue than the rest, so its addresses decide.
        let reader = ((fragment.addresses[0] ^ fragment.addresses[1]) % self.joiners.count as u128) as usize;
        if reader != self.joiners.index {
            return Triaged::Elsewhere(reader);
        }
        match self.joiner.add(&mut self.decoder, (&frame.record(self.link), &frame.bytes), number, fragment) {
            Joining::Held(id) => Triaged::Held(id),
            Joining::Malformed => Triaged::Skipped(Skip::Malformed),
            Joining::Completed(id, datagram) => {
                let bytes = self.joiner.datagram();
                let own = |(packet, first)| Box::new(JoinedDatagram { packet, bytes: bytes.to_vec(), first });
                Triaged::Completed(id, datagram.map(own))
            }
        }
    }

    /// Counts a frame that is not to be looked at.
    pub(crate) fn pass_over(&mut self, frame: &Frame<'_>, reason: Skip) {
        self.decoder.count(&[frame.record(self.link)]);
        self.decoder.count_skipped(reason, 1);
    }

    /// Makes up for what a packet lacks because of the way it came to an inline engine.
    #[inline]
    fn make_whole(&self, packet: &mut DecodedPacket, frame: &mut Frame<'_>) {
        if checksum::is_offloaded(&frame.bytes, &packet.headers) {
            checksum::complete(&mut frame.bytes, &packet.headers);
            frame.is_changed = true;
        }
        if let Some(largest) = self.largest_packet
            && (packet.headers.flags & SYN != 0 || packet.is_cut())
            && packet.headers.key.transport() == Transport::TCP
            && self.policy.is_enforced()
        {
            self.fit_segment(largest, packet, frame);
        }
    }

    /// Has TCP's segments fit into what the source copies. The sender repeats what is cut off one that does not.
    fn fit_segment(&self, largest: u16, packet: &mut DecodedPacket, frame: &mut Frame<'_>) {
        /// The headers of IPv6 and TCP, which an MSS leaves out.
        const HEADERS: u16 = 60;
        let lost = packet.wire_len.saturating_sub(packet.len);
        let is_shortened = lost > 0
            && lost == packet.headers.missing.into()
            && packet.headers.network == 0
            && self.policy.drops_at(Limit::Decoding);
        let is_syn = packet.headers.flags & SYN != 0;
        let mut editor = SegmentEditor::new(packet.link, &mut frame.bytes, &mut packet.headers);
        if is_shortened {
            editor.end_where_captured();
            (packet.wire_len, frame.wire_len, frame.is_changed) = (packet.len, packet.len, true);
        }
        frame.is_changed |= is_syn && editor.clamp_mss(largest - HEADERS);
    }

    /// Whether frames are dropped that belong to no flow for this reason. If so, they are counted.
    pub(crate) fn drops(&mut self, reason: Skip, frames: usize) -> bool {
        let limit = match reason {
            Skip::NotIp | Skip::OtherShard | Skip::Overload => return false,
            Skip::FragmentIncomplete => None,
            Skip::FragmentLimit if !self.policy.is_inline => None,
            Skip::FragmentLimit => Some(Limit::Fragments),
            _ => Some(Limit::Decoding),
        };
        let is_dropped = limit.is_none_or(|limit| self.policy.drops_at(limit));
        if is_dropped && self.policy.is_inline {
            self.dropped.note(limit.map_or(reason.name(), Limit::cause), frames as u64);
        }
        is_dropped
    }

    /// Moves the clock on if `now` lies in a later second.
    #[inline]
    pub(crate) fn advance(&mut self, now: Timestamp) {
        if let Some(Share { index, count }) = self.numbered_as {
            // Order keys need three bits above a number.
            let step = (1 + now.as_nanos() / NUMBER_NANOS).min((1 << 61) / count as u64);
            self.next_number = self.next_number.max(step * count as u64 + index as u64);
        }
        if let Some(second) = self.clock.advance(now) {
            self.joiner.advance(&mut self.decoder, second.tick);
            self.second = Some(second);
        }
    }

    /// Whether the clock has entered a second that has not been taken.
    #[inline]
    pub(crate) fn has_new_second(&self) -> bool {
        self.second.is_some()
    }

    /// The second that the clock has entered, if it has since the last call.
    #[inline]
    pub(crate) fn take_second(&mut self) -> Option<Second> {
        self.second.take()
    }

    /// A datagram whose held fragments will get no verdict from a flow.
    #[inline]
    pub(crate) fn pop_abandoned(&mut self) -> Option<(DatagramId, Skip)> {
        self.joiner.abandoned.pop()
    }

    /// Returns whether there was a datagram to give up.
    pub(crate) fn give_up_oldest(&mut self) -> bool {
        self.joiner.give_up_oldest(&mut self.decoder)
    }

    pub(crate) fn give_up_all(&mut self) {
        self.joiner.give_up_all(&mut self.decoder);
    }

    pub(crate) fn report(&self) -> Report {
        Report { dropped: self.dropped.clone(), ..self.decoder.report() }
    }
}
