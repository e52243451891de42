//! The script of one flow, and the packets that it makes.

use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use flowmill_core::{Direction, Error};
use flowmill_engine::Builder;
use flowmill_packet::Transport;
use flowmill_packet::build::{self, TcpFields};
use flowmill_packet::tcp_flags::{ACK, FIN, SYN};

use super::transcript::{Bench, Transcript};

/// The longest segment, unless the conversation is cut otherwise.
const MSS: usize = 1460;
/// The sequence numbers of the two SYNs.
const INITIAL: [u32; 2] = [1000, 5000];

#[derive(Clone)]
enum Step {
    Send(Direction, Rc<[u8]>),
    Gap(Direction, usize),
    Wait(Duration),
    Call(Rc<dyn Fn()>),
    Close,
}

/// What a client and a server send, in order. They keep to the script whatever the engine does.
#[derive(Clone)]
#[must_use]
pub struct Conversation {
    transport: Transport,
    ends: [SocketAddr; 2],
    steps: Vec<Step>,
    /// The most bytes in the first segment of each turn, and in each later one.
    first_len: usize,
    later_len: usize,
}

impl Conversation {
    /// A connection from 10.0.0.1:40000 to `port` of 10.0.0.2, which starts with a handshake.
    pub fn tcp(port: u16) -> Self {
        let ends: [SocketAddr; 2] = [([10, 0, 0, 1], 40_000).into(), ([10, 0, 0, 2], port).into()];
        Self { transport: Transport::TCP, ends, steps: Vec::new(), first_len: MSS, later_len: MSS }
    }

    /// The same in UDP, where each turn is one datagram.
    pub fn udp(port: u16) -> Self {
        Self { transport: Transport::UDP, ..Self::tcp(port) }
    }

    /// Gives it other ends.
    pub fn between(self, client: SocketAddr, server: SocketAddr) -> Self {
        Self { ends: [client, server], ..self }
    }

    fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// A turn in which `bytes` go in `direction`.
    pub fn send(self, direction: Direction, bytes: impl AsRef<[u8]>) -> Self {
        self.step(Step::Send(direction, bytes.as_ref().into()))
    }

    /// A turn of the client.
    pub fn client(self, bytes: impl AsRef<[u8]>) -> Self {
        self.send(Direction::ToServer, bytes)
    }

    /// A turn of the server.
    pub fn server(self, bytes: impl AsRef<[u8]>) -> Self {
        self.send(Direction::ToClient, bytes)
    }

    /// So many bytes go in `direction`, and the engine does not see them.
    pub fn gap(self, direction: Direction, len: usize) -> Self {
        self.step(Step::Gap(direction, len))
    }

    /// Nothing is sent for a while. It takes no real time.
    pub fn wait(self, duration: Duration) -> Self {
        self.step(Step::Wait(duration))
    }

    /// Calls `work` at this point, as to resolve a [hold](crate::Context::hold).
    pub fn then(self, work: impl Fn() + 'static) -> Self {
        self.step(Step::Call(Rc::new(work)))
    }

    /// Both ends of a connection send their FINs.
    pub fn close(self) -> Self {
        self.step(Step::Close)
    }

    /// Cuts each turn of a connection into segments of at most `len` bytes.
    pub fn segments_of(self, len: usize) -> Self {
        let len = len.clamp(1, 60_000);
        Self { first_len: len, later_len: len, ..self }
    }

    /// The conversation as it is, in segments of one to three bytes, and with its turns cut in two at each place in their
    /// first 1,460 bytes. A parser should make the same messages of them all.
    pub fn cuttings(&self) -> impl Iterator<Item = Self> + use<> {
        let lens =
            self.steps.iter().map(|step| if let Step::Send(_, bytes) = step { bytes.len() } else { 0 });
        let longest = lens.max().filter(|_| self.transport == Transport::TCP).unwrap_or(0);
        let tiny = (1..longest.min(4)).map(|len| (len, len));
        let halved = (1..longest.min(MSS)).map(|len| (len, MSS));
        let whole = self.clone();
        let cut = move |(first_len, later_len)| Self { first_len, later_len, ..whole.clone() };
        [(self.first_len, self.later_len)].into_iter().chain(tiny).chain(halved).map(cut)
    }

    /// Runs it through one pipeline of `engine`, and ends that. The pipeline is [inline](Builder::inline) unless the
    /// conversation has a gap, which only a sensor that watches can have.
    pub fn run(&self, engine: Builder) -> Result<Transcript, Error> {
        let has_gap = self.steps.iter().any(|step| matches!(step, Step::Gap(..)));
        let mut ends =
            Ends { conversation: self, bench: Bench::new(engine.inline(!has_gap))?, next: INITIAL };
        ends.segment(Direction::ToServer, SYN, &[]);
        ends.segment(Direction::ToClient, SYN | ACK, &[]);
        ends.segment(Direction::ToServer, ACK, &[]);
        self.steps.iter().for_each(|step| ends.take(step));
        ends.bench.finish()
    }
}

impl fmt::Debug for Conversation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { transport, ends: [client, server], first_len, later_len, .. } = self;
        write!(
            f,
            "Conversation({transport} {client} -> {server}, cut after {first_len} and then every {later_len})"
        )
    }
}

/// The two ends during a run.
struct Ends<'a> {
    conversation: &'a Conversation,
    bench: Bench,
    /// By direction, the next sequence number.
    next: [u32; 2],
}

impl Ends<'_> {
    fn route(&self, direction: Direction) -> [SocketAddr; 2] {
        [direction, direction.reverse()].map(|sender| self.conversation.ends[sender])
    }

    /// It does nothing in UDP.
    fn segment(&mut self, direction: Direction, flags: u8, payload: &[u8]) {
        if self.conversation.transport == Transport::TCP {
            let ack = if flags & ACK == 0 { 0 } else { self.next[direction.reverse()] };
            let fields =
                TcpFields { seq: self.next[direction], ack, flags, window: u16::MAX, timestamps: None };
            self.bench.send(direction, build::tcp(self.route(direction), fields, payload));
            self.skip(direction, payload.len() + usize::from(flags & (SYN | FIN) != 0));
        }
    }

    fn skip(&mut self, direction: Direction, len: usize) {
        self.next[direction] = self.next[direction].wrapping_add(len as u32);
    }

    fn take(&mut self, step: &Step) {
        let Conversation { transport, first_len, later_len, .. } = *self.conversation;
        match *step {
            Step::Send(direction, ref bytes) if transport == Transport::UDP => {
                self.bench.send(direction, build::udp(self.route(direction), bytes));
            }
            Step::Send(direction, ref bytes) => {
                let (first, rest) = bytes.split_at(first_len.min(bytes.len()));
                for payload in [first].into_iter().chain(rest.chunks(later_len)) {
                    self.segment(direction, ACK, payload);
                }
            }
            Step::Gap(direction, len) => self.skip(direction, len),
            Step::Wait(duration) => self.bench.wait(duration),
            Step::Call(ref work) => {
                work();
                self.bench.wait(Duration::ZERO);
            }
            Step::Close => {
                self.segment(Direction::ToServer, FIN | ACK, &[]);
                self.segment(Direction::ToClient, FIN | ACK, &[]);
                self.segment(Direction::ToServer, ACK, &[]);
            }
        }
    }
}
