//! The first stage for frames that each need a verdict: what is to become of each, one at a time.

use flowmill_capture::Frame;
use flowmill_flow::DatagramId;
use flowmill_packet::tcp_flags::SYN;
use flowmill_packet::{Fragment, LinkType, SegmentEditor, Skip, Timestamp, Transport, checksum};

use super::front::{Admitted, Front, Intake, Job, Second, Share};
use crate::policy::Policy;
use crate::{Counts, Limit, Report};

/// What a frame needs next.
pub(crate) enum Sorted {
    /// Its flow's verdict.
    Packet(Job),
    /// Nothing: it belongs to no flow, and this is why.
    Stray(Skip),
    /// It is a fragment for the reader with this index.
    Elsewhere(usize),
    /// The other fragments of its datagram.
    Held(DatagramId),
    /// The verdict on the datagram that it has completed, unless that belongs to no flow.
    Completed(DatagramId, Result<Box<Joined>, Skip>),
}

/// A datagram that came in fragments.
pub(crate) struct Joined {
    pub job: Job,
    pub bytes: Vec<u8>,
    pub first: Fragment,
}

/// What the front has said since it was last asked.
struct Heard {
    /// Of the readers that put datagrams together.
    share: Share,
    job: Option<Job>,
    datagram: Vec<u8>,
    joiner: usize,
    tick: Option<Second>,
    settled: Vec<(DatagramId, Skip)>,
}

impl Intake for Heard {
    #[inline(always)]
    fn packet(&mut self, job: Job) {
        self.job = Some(job);
    }

    fn datagram(&mut self, _: &[u8], job: Job, frame: &[u8]) {
        (self.job, self.datagram) = (Some(job), frame.to_vec());
    }

    fn tick(&mut self, _: &[u8], _: u64, second: Second) {
        self.tick = Some(second);
    }

    /// A card may put a datagram's first fragment on another queue than the rest, so its addresses decide.
    fn joins(&mut self, fragment: &Fragment) -> bool {
        self.joiner = ((fragment.addresses[0] ^ fragment.addresses[1]) % self.share.count as u128) as usize;
        self.joiner == self.share.index
    }

    fn fragments_settled(&mut self, id: DatagramId, reason: Skip) {
        self.settled.push((id, reason));
    }
}

pub(crate) struct Sorter {
    pub front: Front,
    pub link: LinkType,
    pub policy: Policy,
    /// The length beyond which the source cuts packets short, if it does.
    pub largest_packet: Option<u16>,
    heard: Heard,
    dropped: Counts,
}

impl Sorter {
    pub(crate) fn new(front: Front, link: LinkType, policy: Policy, share: Share) -> Self {
        let (job, datagram, joiner, tick, settled) = Default::default();
        Self {
            front,
            link,
            policy,
            largest_packet: None,
            heard: Heard { share, job, datagram, joiner, tick, settled },
            dropped: Counts::default(),
        }
    }

    #[inline]
    pub(crate) fn sort(&mut self, frame: &mut Frame<'_>) -> Sorted {
        match (
            self.front.admit(&frame.record(self.link), &frame.bytes, &mut self.heard),
            self.heard.job.take(),
        ) {
            (Admitted::Plain, Some(mut job)) => {
                if self.policy.is_inline {
                    self.make_whole(&mut job, frame);
                }
                Sorted::Packet(job)
            }
            (Admitted::Plain, None) => Sorted::Elsewhere(self.heard.joiner),
            (Admitted::Skipped(reason), _) => Sorted::Stray(reason),
            (Admitted::Held(id), _) => Sorted::Held(id),
            (Admitted::Completed(id, Ok(first)), Some(job)) => Sorted::Completed(
                id,
                Ok(Box::new(Joined { job, bytes: std::mem::take(&mut self.heard.datagram), first })),
            ),
            (Admitted::Completed(id, first), _) => {
                Sorted::Completed(id, Err(first.err().unwrap_or(Skip::OtherShard)))
            }
        }
    }

    /// Makes up for what a packet lacks because of the way it came to an inline engine.
    #[inline]
    fn make_whole(&self, job: &mut Job, frame: &mut Frame<'_>) {
        if checksum::is_offloaded(&frame.bytes, &job.headers) {
            checksum::complete(&mut frame.bytes, &job.headers);
            frame.is_changed = true;
        }
        if let Some(largest) = self.largest_packet
            && (job.headers.flags & SYN != 0 || job.is_cut())
            && job.headers.key.transport() == Transport::TCP
            && self.policy.is_enforced()
        {
            self.fit_segment(largest, job, frame);
        }
    }

    /// Has TCP's segments fit into what the source copies. The sender repeats what is cut off one that does not.
    fn fit_segment(&self, largest: u16, job: &mut Job, frame: &mut Frame<'_>) {
        /// The headers of IPv6 and TCP, which an MSS leaves out.
        const HEADERS: u16 = 60;
        let lost = job.wire_len.saturating_sub(job.len);
        let is_shortened = lost > 0
            && lost == job.headers.missing.into()
            && job.headers.network == 0
            && self.policy.drops_at(Limit::Decoding);
        let is_syn = job.headers.flags & SYN != 0;
        let mut editor = SegmentEditor::new(job.link, &mut frame.bytes, &mut job.headers);
        if is_shortened {
            editor.end_where_captured();
            (job.wire_len, frame.wire_len, frame.is_changed) = (job.len, job.len, true);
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

    pub(crate) fn advance(&mut self, now: Timestamp) {
        self.front.advance(now, &[], &mut self.heard);
    }

    /// The second that the clock has entered, if it has since the last call.
    #[inline]
    pub(crate) fn take_tick(&mut self) -> Option<Second> {
        self.heard.tick.take()
    }

    /// A datagram whose held fragments will get no verdict from a flow.
    #[inline]
    pub(crate) fn pop_settled(&mut self) -> Option<(DatagramId, Skip)> {
        self.heard.settled.pop()
    }

    /// Returns whether there was a datagram to give up.
    pub(crate) fn give_up_oldest(&mut self) -> bool {
        self.front.give_up_oldest(&mut self.heard)
    }

    pub(crate) fn give_up_all(&mut self) {
        self.front.give_up_all(&mut self.heard);
    }

    pub(crate) fn report(&self) -> Report {
        Report { dropped: self.dropped.clone(), ..self.front.report() }
    }
}
