//! What the parser keeps for a connection, and the buffers that connections share.

use flowmill_core::Direction::{self, ToClient, ToServer};
use flowmill_core::Upcoming;
use flowmill_packet::simd::prefetch;

use super::decoder::Decoder;
use super::files::{BodyFiles, Paused};
use super::framing::Framing;
use super::head::Head;
use super::queue::Queue;

/// A segment of this length seldom ends a message.
const FULL_SEGMENT: usize = 1200;

/// Heads that keep their buffers, apart by direction because requests are the longer.
#[derive(Default)]
#[allow(clippy::vec_box, reason = "the boxes move to and from flows")]
pub(super) struct HeadPool {
    heads: [Vec<Box<Head>>; 2],
    memory: usize,
}

impl HeadPool {
    const MOST_MEMORY: usize = 48 << 20;

    #[inline]
    pub(super) fn take(&mut self, direction: Direction) -> Box<Head> {
        self.heads[direction].pop().inspect(|head| self.memory -= head.memory()).unwrap_or_default()
    }

    #[inline]
    pub(super) fn put(&mut self, direction: Direction, head: Option<Box<Head>>) {
        if let Some(mut head) = head.filter(|_| self.memory < Self::MOST_MEMORY) {
            head.clear();
            self.memory += head.memory();
            self.heads[direction].push(head);
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    /// Before a start line.
    #[default]
    Start,
    /// Searching for a start line, after a gap or junk.
    Lost,
    Headers,
    Body(Framing),
    /// Either such a body or a response comes next, and this many bytes of a status line have been seen.
    Doubt(Framing, u8),
    /// The client's bytes are held until the server says whether the protocol changes.
    Paused,
    /// The protocol has changed.
    Over,
}

/// What the server's bytes before its next status line are.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stray {
    /// There have been none.
    #[default]
    Unseen,
    /// They began while no request waited, so they answer none.
    Junk,
    /// They answer the oldest request without a head, as HTTP/0.9 does, unless a status line follows.
    Bare,
    /// They are the rest of the response to the oldest request, whose head was in a gap.
    Beheaded,
}

/// What has become of a request line without a version, whose headers may come in a later segment.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum SimpleRequest {
    /// The client's latest line was not one.
    #[default]
    None,
    /// It has been taken for a whole request of HTTP/0.9.
    Ended,
    /// Its headers are being read, and it keeps this transaction.
    Reopened(u32),
}

#[derive(Default)]
pub(super) struct Half {
    pub phase: Phase,
    pub body_len: u64,
    /// The head being read, or the bytes held in a pause.
    pub head: Option<Box<Head>>,
    pub decoder: Option<Box<Decoder>>,
    /// Whether the modules have had a piece of this body.
    pub has_streamed: bool,
    pub stray: Stray,
}

/// What the HTTP parser keeps for a flow.
#[derive(Default)]
#[repr(align(64))]
pub struct HttpState {
    pub(super) halves: [Half; 2],
    pub(super) exchanges: Queue,
    pub(super) simple_request: SimpleRequest,
    /// It is there once a module has wanted files.
    pub(super) files: Option<Box<Files>>,
}

#[derive(Default)]
pub(super) struct Files {
    pub bodies: [BodyFiles; 2],
    pub paused: Option<Paused>,
}

impl HttpState {
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        let is_idle =
            |half: &Half| matches!(half, Half { phase: Phase::Start, head: None, stray: Stray::Unseen, .. });
        self.exchanges.is_empty()
            && self.halves.iter().all(is_idle)
            && self.files.as_ref().is_none_or(|files| files.paused.is_none())
    }

    pub(super) fn memory(&self) -> usize {
        let heads = self
            .halves
            .iter()
            .map(|half| &half.head)
            .chain(self.exchanges.iter().flat_map(|exchange| &exchange.heads));
        let decoders = self.halves.iter().flat_map(|half| &half.decoder).map(|decoder| decoder.memory());
        let files = self.files.iter().flat_map(|files| {
            files.bodies.iter().map(BodyFiles::memory).chain(files.paused.iter().map(Paused::memory))
        });
        heads.flatten().map(|head| head.memory()).chain(decoders).chain(files).sum()
    }

    /// Whether the only exchange's request is still sending its body.
    #[inline]
    pub(super) fn is_uploading(&self) -> bool {
        matches!(self.halves[ToServer].phase, Phase::Body(_)) && self.exchanges.len() == 1
    }

    #[inline]
    pub(super) fn prefetch(&self, upcoming: Upcoming) -> bool {
        let half = &self.halves[upcoming.direction];
        let answered = self.exchanges.front().filter(|_| upcoming.direction == ToClient);
        let [request, response] = [ToServer, ToClient].map(|direction| answered?.head(direction));
        if upcoming.is_near {
            half.head.as_deref().inspect(|head| head.prefetch_end(upcoming.len));
            request.inspect(|head| head.prefetch_start());
            return false;
        }
        let may_end_message = match half.phase {
            Phase::Body(Framing::Length(left)) => left <= upcoming.len as u64,
            Phase::Body(_) => upcoming.len < FULL_SEGMENT,
            _ => true,
        };
        if may_end_message {
            request.inspect(|&head| prefetch(head));
            half.head.as_deref().or(response).inspect(|&head| prefetch(head));
        }
        may_end_message
    }
}
