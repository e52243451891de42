//! What the application layer keeps in each flow. It has sixteen bytes, so all else lies in pools.

use std::num::NonZeroU32;

use flowmill_packet::Side;

use crate::modules::{Chain, FlowCursor};
use crate::protocol::ProtocolId;

/// The place of a value in a pool.
#[derive(Clone, Copy)]
pub(crate) struct Handle(NonZeroU32);

impl Handle {
    #[inline(always)]
    pub(super) fn new(index: u32) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index))
    }

    #[inline(always)]
    pub(super) fn index(self) -> u32 {
        self.0.get() - 1
    }
}

/// What a TCP flow's search for its protocol may still try. Arrays are indexed by side.
#[derive(Clone, Copy)]
#[repr(Rust, packed(2))]
pub(super) struct StreamSearch {
    /// The bytes that are held back because they may start a message.
    pub held: Option<Handle>,
    /// How much further into each stream a message may start.
    pub bytes_left: [u16; 2],
    /// The segments whose starts may still be tried.
    pub segments_left: [u8; 2],
}

/// The same for a flow of datagrams.
#[derive(Clone, Copy)]
pub(super) struct DatagramSearch {
    pub datagrams_left: [u8; 2],
    pub suspect: Option<Suspect>,
}

/// A protocol that one datagram has made likely, and that a second must confirm.
#[derive(Clone, Copy)]
#[repr(Rust, packed(2))]
pub(super) struct Suspect {
    pub protocol: ProtocolId,
    /// What its probe must say again.
    pub number: u32,
    /// A sum of that datagram, by which a retransmission is told from a second witness.
    pub sum: u8,
}

/// How far a flow has come. A search in a flow that has a protocol is for the one that it goes on in.
#[derive(Clone, Copy, Default)]
pub(super) enum Stage {
    /// It has had no payload.
    #[default]
    New,
    SearchingStream(StreamSearch),
    SearchingDatagrams(DatagramSearch),
    Parsing {
        /// The parser's state, unless that is idle.
        state: Option<Handle>,
        /// The next bytes that the parser does not want to see, and the side that sends them.
        skip: u16,
        skipping: Side,
        /// The id of the flow's next transaction.
        transaction: u32,
    },
    /// Nobody reads its messages. Its parser runs for so many more bytes, in case it hands the flow over.
    Following {
        state: Option<Handle>,
        bytes_left: u16,
    },
    /// Its payload is left alone, after so many transactions.
    Done {
        transactions: u32,
    },
}

bitflags::bitflags! {
    /// What is known of one side's stream.
    #[derive(Clone, Copy, Default)]
    pub(super) struct StreamFlags: u8 {
        /// The next bytes may lie inside a message.
        const OUT_OF_SYNC = 1 << 0;
        /// The held or next bytes follow others that were seen and discarded.
        const PAST_START = 1 << 1;
        /// It has had its one long search, after a pickup in midstream or a gap.
        const RESYNCED = 1 << 2;
        const ENDED = 1 << 3;
        /// It was cut within what may be a PROXY header.
        const IN_PROXY_HEADER = 1 << 4;
        /// Its sender is the protocol's server although it is the flow's client, or the reverse.
        const REVERSED = 1 << 5;
        /// The modules have been told that the flow has no protocol. It is kept with the low side.
        const TOLD_UNKNOWN = 1 << 6;
        /// The parser has carried bytes of another protocol. It is kept with the low side.
        const HAS_CARRIED = 1 << 7;
    }
}

/// A flow's part of the application layer.
#[derive(Default)]
pub(crate) struct App {
    pub(super) stage: Stage,
    /// They are indexed by side.
    pub(super) streams: [StreamFlags; 2],
    /// The protocol that it has or had last.
    pub(super) protocol: ProtocolId,
    /// The matcher's epoch when the flow last gave it work.
    pub match_epoch: u8,
}

impl App {
    #[inline(always)]
    pub(super) fn is(&self, side: Side, flag: StreamFlags) -> bool {
        self.streams[side as usize].contains(flag)
    }

    #[inline(always)]
    pub(super) fn set(&mut self, side: Side, flags: StreamFlags, value: bool) {
        self.streams[side as usize].set(flags, value);
    }

    #[inline(always)]
    pub(crate) fn is_undecided(&self) -> bool {
        matches!(self.stage, Stage::New | Stage::SearchingStream(_) | Stage::SearchingDatagrams(_))
    }

    #[inline(always)]
    pub(crate) fn has_parser(&self) -> bool {
        matches!(self.stage, Stage::Parsing { .. } | Stage::Following { .. })
    }

    /// Whether the flow's messages are read, and none is under way.
    #[inline(always)]
    pub(crate) fn is_between_messages(&self) -> bool {
        matches!(self.stage, Stage::Parsing { state: None, .. })
    }

    #[inline(always)]
    pub(crate) fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done { .. })
    }

    /// The transactions of its latest protocol so far.
    #[inline]
    pub(crate) fn transactions(&self) -> u32 {
        match self.stage {
            Stage::Parsing { transaction: next, .. } | Stage::Done { transactions: next } => next,
            _ => 0,
        }
    }

    /// Leaves its payload alone from now on.
    #[inline]
    pub(super) fn end(&mut self) {
        self.stage = Stage::Done { transactions: self.transactions() };
    }

    #[inline(always)]
    pub(crate) fn is_in_proxy_header(&self, side: Side) -> bool {
        self.is(side, StreamFlags::IN_PROXY_HEADER)
    }

    /// The flow's parser and its state, if it has one that is not idle.
    #[inline(always)]
    pub(crate) fn parser_state(&self) -> Option<(ProtocolId, Handle)> {
        match self.stage {
            Stage::Parsing { state, .. } | Stage::Following { state, .. } => Some((self.protocol, state?)),
            _ => None,
        }
    }

    /// Whether the application layer would pass over the next `len` bytes from `sender`.
    #[inline(always)]
    pub(crate) fn would_skip(&self, sender: Side, len: usize) -> bool {
        match self.stage {
            Stage::Parsing { skip, skipping, .. } => skipping == sender && len <= skip.into(),
            Stage::Done { .. } => !self.is_in_proxy_header(sender),
            _ => false,
        }
    }

    /// Passes over them if so, and returns whether it has.
    #[inline(always)]
    pub(crate) fn skip(&mut self, sender: Side, len: usize) -> bool {
        let skips = self.would_skip(sender, len);
        if skips && let Stage::Parsing { skip, .. } = &mut self.stage {
            *skip -= len as u16;
        }
        skips
    }
}

/// The flow that the application layer is working on, with the modules that get the results.
pub(crate) struct AppCursor<'a> {
    pub at: FlowCursor<'a>,
    pub app: &'a mut App,
    pub chain: &'a mut Chain,
}
