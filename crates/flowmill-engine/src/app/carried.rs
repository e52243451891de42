//! What is kept for protocols that another one carries, such as the plain text inside a cipher.

use flowmill_core::Flow;
use flowmill_core::internal::Label;
use flowmill_packet::Side;

use super::state::App;

/// The most protocols that are carried within each other.
pub(super) const MOST_LAYERS: u8 = 3;

/// The bytes that a parser has carried in one call.
#[derive(Default)]
pub(super) struct Cargo {
    bytes: Vec<u8>,
    /// The sender and the length of each piece. An empty one is a gap.
    pieces: Vec<(Side, usize)>,
}

impl Cargo {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub(super) fn push(&mut self, sender: Side, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.pieces.push((sender, bytes.len()));
    }

    pub(super) fn pieces(&self) -> impl Iterator<Item = (Side, &[u8])> {
        let mut rest = &self.bytes[..];
        self.pieces.iter().map(move |&(sender, len)| (sender, rest.split_off(..len).unwrap_or_default()))
    }

    pub(super) fn clear(&mut self) {
        const MOST_SPARE: usize = 256 << 10;
        self.bytes.clear();
        self.bytes.shrink_to(MOST_SPARE);
        self.pieces.clear();
    }
}

/// A second application layer of a flow, with the labels that the flow has while that is at work.
pub(super) struct CarriedLayer {
    pub app: App,
    /// For each direction, where its next bytes stand among those that were carried.
    pub offsets: [u64; 2],
    protocol: Label,
    original_protocol: Label,
    handovers: u8,
}

impl CarriedLayer {
    pub(super) fn within(carrier: Label) -> Self {
        Self {
            app: App::default(),
            offsets: [0; 2],
            protocol: Label::NONE,
            original_protocol: carrier,
            handovers: 0,
        }
    }

    /// Gives the flow this layer's labels, or takes them back.
    pub(super) fn swap_labels(&mut self, flow: &mut Flow) {
        std::mem::swap(&mut self.protocol, &mut flow.protocol);
        std::mem::swap(&mut self.original_protocol, &mut flow.original_protocol);
        std::mem::swap(&mut self.handovers, &mut flow.handovers);
    }
}
