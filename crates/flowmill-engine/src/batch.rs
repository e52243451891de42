//! Frames on their way through one pipeline: a batch that is inspected together, and those that stay parked after it.

use flowmill_capture::Frame;
use flowmill_packet::{Fragment, LinkType, amend_fragment};
use foldhash::HashMap;

use crate::ingress::{DecodedPacket, JoinedDatagram};
use crate::pipeline::Worker;

/// The frames of one packet.
pub(crate) enum Carrier<'a> {
    Whole(Frame<'a>),
    /// The fragments of a datagram that was put together behind the headers of `first`.
    Fragments {
        frames: Vec<Frame<'a>>,
        link: LinkType,
        first: Box<Fragment>,
    },
}

impl<'a> Carrier<'a> {
    pub(crate) fn frames_mut(&mut self) -> &mut [Frame<'a>] {
        match self {
            Self::Whole(frame) => std::slice::from_mut(frame),
            Self::Fragments { frames, .. } => frames,
        }
    }

    pub(crate) fn into_owned(self) -> Carrier<'static> {
        match self {
            Self::Whole(frame) => Carrier::Whole(frame.into_owned()),
            Self::Fragments { frames, link, first } => Carrier::Fragments {
                frames: frames.into_iter().map(Frame::into_owned).collect(),
                link,
                first,
            },
        }
    }

    /// Gives each frame the verdict on `decided`, which is the whole packet, and its part of any changes.
    pub(crate) fn conclude(self, mut decided: Frame<'_>, rewrites: bool, mut done: impl FnMut(Frame<'a>)) {
        let mut finish = |mut frame: Frame<'a>, decided: &mut Frame<'_>| {
            frame.replies.append(&mut decided.replies);
            done(Frame { mark: decided.mark, is_dropped: decided.is_dropped, parked: None, ..frame });
        };
        match self {
            Self::Whole(mut frame) => {
                if decided.is_changed {
                    frame.bytes.copy_from_slice(&decided.bytes);
                    frame.is_changed = true;
                }
                finish(frame, &mut decided);
            }
            Self::Fragments { frames, link, first } => {
                for mut frame in frames {
                    frame.is_changed =
                        rewrites && amend_fragment(link, &mut frame.bytes, &first, &decided.bytes);
                    finish(frame, &mut decided);
                }
            }
        }
    }
}

/// What has become of a packet of a batch.
pub(crate) enum Passage<'a> {
    /// This frame has its verdict.
    Decided(Frame<'a>),
    /// These wait for the packet with this number to leave its pipeline.
    Parked(u64, Carrier<'a>),
}

#[derive(Default)]
pub(crate) struct Batch<'a> {
    packets: Vec<DecodedPacket>,
    frames: Vec<Frame<'a>>,
    /// The datagrams, each with the number of packets before it and its fragments.
    datagrams: Vec<(usize, Box<JoinedDatagram>, Vec<Frame<'a>>)>,
}

impl<'a> Batch<'a> {
    pub(crate) fn with_capacity(frames: usize) -> Self {
        Self {
            packets: Vec::with_capacity(frames),
            frames: Vec::with_capacity(frames),
            datagrams: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, packet: DecodedPacket, frame: Frame<'a>) {
        self.packets.push(DecodedPacket { offset: self.frames.len(), ..packet });
        self.frames.push(frame);
    }

    pub(crate) fn push_datagram(&mut self, datagram: Box<JoinedDatagram>, fragments: Vec<Frame<'a>>) {
        self.datagrams.push((self.packets.len(), datagram, fragments));
    }

    /// Has the pipeline decide on all frames, and hands them on in the order in which they came.
    #[inline]
    pub(crate) fn run(&mut self, worker: &mut Worker, mut done: impl FnMut(Passage<'a>)) {
        let mut wholes: Vec<(usize, Frame<'static>, Carrier<'a>)> = Vec::new();
        let mut start: usize = 0;
        for (end, datagram, frames) in self.datagrams.drain(..) {
            worker.process(&self.packets[start..end], &mut self.frames[..]);
            let JoinedDatagram { packet, bytes, first } = *datagram;
            let is_from_second = frames.last().is_some_and(|frame| frame.is_from_second);
            let mut whole = Frame { is_from_second, ..Frame::new(bytes, packet.time) };
            worker.process(&[packet], std::slice::from_mut(&mut whole));
            wholes.push((end, whole, Carrier::Fragments { frames, link: packet.link, first: first.into() }));
            start = end;
        }
        worker.process(&self.packets[start..], &mut self.frames[..]);
        self.packets.clear();

        let mut plain = self.frames.drain(..).map(|frame| match frame.parked {
            None => Passage::Decided(frame),
            Some(number) => Passage::Parked(number.get(), Carrier::Whole(frame)),
        });
        start = 0;
        for (end, whole, fragments) in wholes {
            plain.by_ref().take(end - start).for_each(&mut done);
            match whole.parked {
                None => fragments.conclude(whole, worker.rewrites(), |frame| done(Passage::Decided(frame))),
                Some(number) => done(Passage::Parked(number.get(), fragments)),
            }
            start = end;
        }
        plain.for_each(done);
    }
}

/// The frames of a pipeline's parked packets, by their numbers.
pub(crate) type Parked<'a> = HashMap<u64, Carrier<'a>>;
