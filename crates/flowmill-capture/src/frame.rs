//! A frame that is on its way somewhere, and can be changed or dropped.

use std::num::NonZeroU64;
use std::ops::{Deref, DerefMut};

use flowmill_packet::{LinkType, Timestamp};

use crate::Record;

/// The bytes of a [`Frame`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Buffer<'a> {
    /// In the caller's memory.
    Lent(&'a mut [u8]),
    /// In memory that a port shares with the kernel.
    #[doc(hidden)]
    Chunk(Chunk<'a>),
    /// In a vector of its own.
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

impl<'a> From<&'a mut [u8]> for Buffer<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        Self::Lent(bytes)
    }
}

impl From<Vec<u8>> for Buffer<'_> {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self::Owned(bytes)
    }
}

impl Buffer<'_> {
    /// The bytes in a vector. Only lent ones are copied.
    pub fn into_vec(self) -> Vec<u8> {
        match self {
            Self::Owned(bytes) => bytes,
            lent => lent.to_vec(),
        }
    }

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
    /// Its bytes, which modules may change.
    pub bytes: Buffer<'a>,
    /// When it arrived.
    pub time: Timestamp,
    /// Its length on the wire.
    pub wire_len: u32,
    /// A number by which its source knows it. The engine leaves it alone.
    pub ticket: u32,
    /// Whether it came in through the second of two sides, as of a bridge.
    pub is_from_second: bool,
    /// Whether it is not to be sent on.
    pub is_dropped: bool,
    /// Whether its bytes have been changed.
    pub is_changed: bool,
    /// The mark that a module has given it.
    pub mark: Option<u32>,
    /// What is to be sent in answer to it.
    pub replies: Vec<Reply>,
    /// When it arrived on the monotonic clock, in nanoseconds, from a source with several queues.
    #[doc(hidden)]
    pub stamp: u64,
    /// The index of its port.
    #[doc(hidden)]
    pub port: u16,
    /// Whether it may stay away from its port for long, as a fragment or a parked packet does.
    #[doc(hidden)]
    pub lingers: bool,
    /// If it waits for a hold, the number of its packet.
    #[doc(hidden)]
    pub parked: Option<NonZeroU64>,
}

impl<'a> Frame<'a> {
    /// A whole frame that nothing has been decided on, in a `Vec<u8>` or a `&mut [u8]`. Only its first 4 GiB count.
    #[inline]
    pub fn new(bytes: impl Into<Buffer<'a>>, time: Timestamp) -> Self {
        let bytes = bytes.into();
        Self {
            wire_len: bytes.len().min(u32::MAX as usize) as u32,
            bytes,
            time,
            ticket: 0,
            is_from_second: false,
            is_dropped: false,
            is_changed: false,
            mark: None,
            replies: Vec::new(),
            stamp: 0,
            port: 0,
            lingers: false,
            parked: None,
        }
    }

    /// What an inline source is to send once the frame has its verdict: the frame unless it is dropped, and its replies.
    /// Each comes with whether it leaves through the second side.
    pub fn outgoing(&self) -> impl Iterator<Item = (&[u8], bool)> {
        let own = (!self.is_dropped).then_some((&self.bytes[..], !self.is_from_second));
        let replies =
            self.replies.iter().map(|reply| (&reply.frame[..], reply.is_onward != self.is_from_second));
        own.into_iter().chain(replies)
    }

    /// The same frame with bytes of its own.
    #[doc(hidden)]
    pub fn into_owned(self) -> Frame<'static> {
        let Self {
            bytes,
            time,
            wire_len,
            ticket,
            is_from_second,
            is_dropped,
            is_changed,
            mark,
            replies,
            stamp,
            port,
            lingers,
            parked,
        } = self;
        let bytes = bytes.into_vec().into();
        Frame {
            bytes,
            time,
            wire_len,
            ticket,
            is_from_second,
            is_dropped,
            is_changed,
            mark,
            replies,
            stamp,
            port,
            lingers,
            parked,
        }
    }

    /// The frame as a record in a block of just its bytes.
    #[inline]
    #[doc(hidden)]
    pub fn record(&self, link: LinkType) -> Record {
        let len = self.bytes.len().min(u32::MAX as usize) as u32;
        Record { time: self.time, offset: 0, len, wire_len: self.wire_len, link }
    }
}
