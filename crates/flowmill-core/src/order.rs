//! The order of all that happens in a run. It depends only on the packets, so any number of pipelines agree on it.

use flowmill_packet::Timestamp;

/// A place in that order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct OrderKey {
    /// It is twice a packet's number for the tick before that packet, and one more for the packet itself.
    position: u64,
    /// The upper bits are the flow's serial, and the lowest two the step.
    flow: u64,
}

/// What follows the inspection of one flow at one position, in order.
#[derive(Clone, Copy)]
pub enum Step {
    /// The matches, which are found later than they belong.
    Match = 1,
    /// The packet's verdict.
    Release,
    /// The flow's end.
    End,
}

impl OrderKey {
    /// The end of the run, at which the remaining flows end.
    pub const SHUTDOWN: Self = Self { position: u64::MAX, flow: 0 };
    /// The key after all others.
    pub const LAST: Self = Self { position: u64::MAX, flow: u64::MAX };

    /// The first key after all packets before `number`.
    #[inline]
    pub fn before(number: u64) -> Self {
        Self { position: number * 2, flow: 0 }
    }

    /// The first key of the packet `number`.
    #[inline]
    pub fn packet(number: u64) -> Self {
        Self { position: number * 2 + 1, flow: 0 }
    }

    /// The number of the first packet that is not wholly before this key.
    pub fn number(self) -> u64 {
        self.position / 2
    }

    /// The key of one flow at this position.
    #[inline]
    pub fn flow(self, serial: u64) -> Self {
        Self { flow: serial << 2, ..self }
    }

    /// The key of a later step for the same flow.
    #[inline]
    pub fn step(self, step: Step) -> Self {
        Self { flow: self.flow & !3 | step as u64, ..self }
    }

    /// The key as one number that sorts in the same way.
    #[inline]
    pub fn to_bits(self) -> u128 {
        u128::from(self.position) << 64 | u128::from(self.flow)
    }
}

/// When a hook is called.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// The time of the packet that causes the call, or else of the flow's latest.
    pub time: Timestamp,
    /// The call's place in the order.
    pub key: OrderKey,
    /// Whether a packet causes it, and not a timeout.
    pub has_packet: bool,
}
