//! What comes back from the device pipeline.

use std::collections::HashMap;
use std::net::SocketAddr;

use flowmill_capture::Reply;
use flowmill_core::Direction;
use flowmill_engine::Outcome;
use flowmill_packet::Transport;

/// Something that a module has reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The module's place in the chain, from 0.
    pub module: usize,
    /// The packet that led to it, counted from 0 over all batches. There is none for data that waited
    /// until its flow ended.
    pub packet: Option<u64>,
    /// The flow's transport.
    pub transport: Transport,
    /// The end that opened the flow.
    pub client: SocketAddr,
    /// The other.
    pub server: SocketAddr,
    /// Which way the packet or data went.
    pub direction: Direction,
    /// The module's own number, or the id of a pattern.
    pub code: u32,
    /// For a match, the offset after it in its stream or datagram.
    pub end: u64,
}

/// The results of a batch. They are the same wherever its flows were inspected.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdicts {
    /// For each frame, what to do with it. The pipeline keeps a copy of one that is [held](Outcome::Held).
    pub outcomes: Vec<Outcome>,
    /// What the modules have reported, in the order of the packets.
    pub findings: Vec<Finding>,
    /// The held fragments that are now to be sent on.
    pub released: Vec<Vec<u8>>,
    /// The resets that are to be sent, each with the number of the packet that has drawn it.
    pub replies: Vec<(u64, Reply)>,
}

/// What a device pipeline has done.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Totals {
    /// Frames taken in.
    pub packets: u64,
    /// Those that the device decided on.
    pub on_device: u64,
    /// Those that it read where they lay in the capture, without a copy on the host.
    pub in_place: u64,
    /// Flows that began on the device and went on on the CPU.
    pub handovers: u64,
    /// The table that the modules share: for each key, the sum of the device's number and the twins'.
    pub shared: HashMap<u64, u64>,
    /// What the user should know, such as why the CPU has taken over from the device.
    pub warnings: Vec<String>,
}
