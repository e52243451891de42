//! A WebSocket frame, as subscribers get it.

/// A frame, with the whole message if it is the last of one.
#[derive(Clone, Debug, Default)]
pub struct WebSocketFrame {
    pub(super) first_byte: u8,
    pub(super) mask: Option<u32>,
    pub(super) payload: Option<Vec<u8>>,
}

impl WebSocketFrame {
    /// 0 for a continuation, 1 for text, 2 for binary data, 8 for a close, 9 for a ping and 10 for a pong.
    pub fn opcode(&self) -> u8 {
        self.first_byte & 0x0F
    }

    /// Whether it ends its message.
    pub fn is_final(&self) -> bool {
        self.first_byte & 0x80 != 0
    }

    /// The first MiB of the message that it ends: unmasked, joined from all fragments, and decompressed.
    pub fn payload(&self) -> Option<&[u8]> {
        self.payload.as_deref()
    }
}
