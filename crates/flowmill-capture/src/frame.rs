//! A frame that is on its way somewhere, and can be changed or dropped.

use std::ops::{Deref, DerefMut};

use flowmill_packet::{LinkType, Timestamp};

use crate::Record;

/// The bytes of a [`Frame`].
#[derive(Debug)]
pub enum Buffer<'a> {
    /// In the caller's memory.
    Lent(&'a mut [u8]),
    /// In memory that a port shares with the kernel.
    Chunk(Chunk<'a>),
    /// A copy.
    Owned(Vec<u8>),
}

/// A frame in a port's own memory. Only a port can make one, and it cannot be split or copied. So a port
/// that gets one back knows that nothing else refers to that memory.
#[derive(Debug)]
pub struct Chunk<'a>(pub(crate) &'a mut [u8]);

impl Deref for Buffer<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Lent(bytes) | Self::Chunk(Chunk(bytes)) => bytes,
            Self::Owned(bytes) => bytes,
        }
    }
}

impl DerefMut for Buffer<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Lent(bytes) | Self::Chunk(Chunk(bytes)) => bytes,
            Self::Owned(bytes) => bytes,
        }
    }
}

impl Buffer<'_> {
    /// Keeps the first `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        match self {
            Self::Lent(bytes) | Self::Chunk(Chunk(bytes)) => {
                let len = len.min(bytes.len());
                *bytes = &mut std::mem::take(bytes)[..len];
            }
            Self::Owned(bytes) => bytes.truncate(len),
        }
    }
}

/// A frame of the engine's own making, such as a reset, in answer to one that was dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// The frame, of the same link type as the one that it answers.
    pub frame: Vec<u8>,
    /// Whether it goes where that one was going. Otherwise it goes back to where that one came from.
    pub is_onward: bool,
}

impl Reply {
    #[doc(hidden)]
    pub fn new(frame: Vec<u8>, is_onward: bool) -> Self {
        Self { frame, is_onward }
    }
}

/// A frame, where it came from, and what is to become of it.
#[derive(Debug)]
pub struct Frame<'a> {
    /// What was captured.
    pub bytes: Buffer<'a>,
    /// When it arrived.
    pub time: Timestamp,
    /// The same on the monotonic clock, in nanoseconds, from a source with several queues.
    pub stamp: u64,
    /// Its length on the wire.
    pub wire_len: u32,
    /// What its port knows it by.
    pub ticket: u32,
    /// The mark that netfilter is to give it.
    pub mark: Option<u32>,
    /// The index of its port.
    pub port: u16,
    /// Whether it came in through a bridge's second interface.
    pub is_from_second: bool,
    /// Whether it is a fragment, which may stay away from its port for long.
    pub is_fragment: bool,
    /// Whether its bytes have been changed.
    pub is_changed: bool,
    /// Whether it is not to be forwarded.
    pub is_dropped: bool,
    /// What an inline port is to send in answer to it.
    pub replies: Vec<Reply>,
}

impl<'a> Frame<'a> {
    /// A whole frame that nothing has been decided on. Only its first 4 GiB count.
    #[inline]
    pub fn new(bytes: Buffer<'a>, time: Timestamp) -> Self {
        let (stamp, ticket, mark, port) = Default::default();
        let [is_from_second, is_fragment, is_changed, is_dropped] = [false; 4];
        let wire_len = bytes.len().min(u32::MAX as usize) as u32;
        Self {
            bytes,
            time,
            stamp,
            wire_len,
            ticket,
            mark,
            port,
            is_from_second,
            is_fragment,
            is_changed,
            is_dropped,
            replies: Vec::new(),
        }
    }

    /// The frame as a record in a block of just its bytes.
    #[inline]
    pub fn record(&self, link: LinkType) -> Record {
        let len = self.bytes.len().min(u32::MAX as usize) as u32;
        Record { time: self.time, offset: 0, len, wire_len: self.wire_len, link }
    }
}
