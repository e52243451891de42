//! Feeding a conversation's packets to a pipeline, and all that comes of it.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use flowmill_capture::Frame;
use flowmill_core::{Context, Direction, Error, Interest, Message, Module, OwnedValue, Report, Verdict};
use flowmill_engine::{Builder, Outcome, Pipeline};
use flowmill_packet::tcp_flags::SYN;
use flowmill_packet::{Decoded, Decoder, Headers, LinkType, TcpHeader, Timestamp, Transport};

/// When a conversation begins: the start of 2026.
const START: Timestamp = Timestamp::from_secs(1_767_225_600);
/// The time from one packet to the next.
const SPACING: Duration = Duration::from_micros(100);

/// An IP packet that the engine has sent: one of the conversation, or one of its own.
#[derive(Clone, Debug)]
pub struct SentFrame {
    /// Which end it goes to.
    pub direction: Direction,
    /// How long after the conversation's start it was sent.
    pub elapsed: Duration,
    /// The packet.
    pub bytes: Vec<u8>,
    headers: Headers,
}

impl SentFrame {
    /// Its transport, which is ICMP for an error.
    pub fn transport(&self) -> Transport {
        self.headers.key.transport()
    }

    /// Its source.
    pub fn source(&self) -> SocketAddr {
        self.headers.key.endpoint(self.headers.sender)
    }

    /// Its destination.
    pub fn destination(&self) -> SocketAddr {
        self.headers.key.endpoint(self.headers.sender.other())
    }

    /// Its TCP header, if it has one.
    pub fn tcp(&self) -> Option<TcpHeader<'_>> {
        (self.transport() == Transport::TCP).then(|| TcpHeader::new(&self.bytes, &self.headers))
    }

    /// What follows its transport header.
    pub fn payload(&self) -> &[u8] {
        self.headers.payload(&self.bytes)
    }
}

/// All that has come of a [conversation](super::Conversation).
#[derive(Debug)]
#[non_exhaustive]
pub struct Transcript {
    /// The type of each message's event, and its fields. Those that an earlier module has dropped are not among them.
    pub messages: Vec<(&'static str, OwnedValue)>,
    /// The direction and the verdict of each packet, those of a handshake included. It is [`Outcome::Parked`] only for
    /// one that was still held at the end.
    pub verdicts: Vec<(Direction, Outcome)>,
    /// What the engine has sent, in order.
    pub sent: Vec<SentFrame>,
    /// What the modules have written.
    pub output: Vec<u8>,
    /// The totals, and the modules.
    pub report: Report,
}

impl Transcript {
    /// What a program at the end of `direction` could read: a TCP stream up to its first hole, or all UDP payloads.
    pub fn received(&self, direction: Direction) -> Vec<u8> {
        let mut bytes: Vec<u8> = Vec::new();
        let mut start: Option<u32> = None;
        for frame in self.sent.iter().filter(|frame| frame.direction == direction) {
            match frame.tcp() {
                Some(tcp) if tcp.flags() & SYN != 0 => start = Some(tcp.seq().wrapping_add(1)),
                Some(tcp) => {
                    let offset = tcp.seq().wrapping_sub(*start.get_or_insert(tcp.seq())) as usize;
                    let known = bytes.len().checked_sub(offset);
                    bytes.extend_from_slice(
                        known.and_then(|known| frame.payload().get(known..)).unwrap_or_default(),
                    );
                }
                None if frame.transport() == Transport::UDP => bytes.extend_from_slice(frame.payload()),
                None => {}
            }
        }
        bytes
    }

    /// Whether any packet was dropped.
    pub fn has_drops(&self) -> bool {
        self.verdicts.iter().any(|(_, outcome)| *outcome == Outcome::Drop)
    }
}

/// The last module, which keeps all messages.
struct Recorder(Vec<(&'static str, OwnedValue)>);

impl Module for Recorder {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().all_messages().passively()
    }

    fn on_message(&mut self, cx: &mut Context<'_, Self>, message: &dyn Message) -> Verdict {
        self.0.push((cx.event_type(), OwnedValue::of(message)));
        Verdict::Pass
    }
}

struct OutputChannel(Sender<Vec<u8>>);

impl Write for OutputChannel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.into()).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A pipeline between two ends. The server is on its second side.
pub(super) struct Bench {
    pipeline: Pipeline,
    now: Timestamp,
    verdicts: Vec<(Direction, Outcome)>,
    sent: Vec<SentFrame>,
    output: Receiver<Vec<u8>>,
}

impl Bench {
    pub(super) fn new(engine: Builder) -> Result<Self, Error> {
        let (sender, output) = channel();
        let engine =
            engine.link_type(LinkType::RAW).pipelines(1).limits(|limits| limits.flows = limits.flows.min(64));
        let pipeline =
            engine.module(|_| Recorder(Vec::new())).output(OutputChannel(sender)).into_pipeline()?;
        Ok(Self { pipeline, now: START, verdicts: Vec::new(), sent: Vec::new(), output })
    }

    pub(super) fn send(&mut self, direction: Direction, packet: Vec<u8>) {
        let ticket = self.verdicts.len() as u32;
        let is_from_second = direction == Direction::ToClient;
        let mut frames = vec![Frame { ticket, is_from_second, ..Frame::new(packet, self.now) }];
        self.verdicts.push((direction, Outcome::Parked));
        self.pipeline.forward_batch(&mut frames);
        self.note(frames);
        self.now = self.now + SPACING;
    }

    /// Time passes in steps of a millisecond, or of a thousandth of the wait, so that timers fire near their times.
    pub(super) fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        loop {
            self.now = end.min(self.now + Duration::from_millis(1).max(duration / 1000));
            self.pipeline.advance(self.now);
            let frames = self.pipeline.unparked().collect();
            self.note(frames);
            if self.now == end {
                break;
            }
        }
    }

    fn note(&mut self, frames: Vec<Frame<'_>>) {
        for frame in frames {
            self.verdicts[frame.ticket as usize].1 =
                if frame.is_dropped { Outcome::Drop } else { Outcome::Pass };
            for (bytes, is_to_second) in frame.outgoing() {
                let direction = if is_to_second { Direction::ToServer } else { Direction::ToClient };
                if let Decoded::Packet(headers) = Decoder::default().decode(LinkType::RAW, bytes) {
                    self.sent.push(SentFrame {
                        direction,
                        elapsed: self.now - START,
                        bytes: bytes.into(),
                        headers,
                    });
                }
            }
        }
    }

    pub(super) fn finish(self) -> Result<Transcript, Error> {
        let mut report = self.pipeline.finish()?;
        let messages =
            report.take_modules::<Recorder>().into_iter().flat_map(|recorder| recorder.0).collect();
        let output = self.output.try_iter().flatten().collect();
        Ok(Transcript { messages, verdicts: self.verdicts, sent: self.sent, output, report })
    }
}
