//! The packets in which SQL Server's TDS 7 wraps a TLS handshake (MS-TDS, 2.2.6.5).

use crate::common::wire::{Partial, split_up_to};

pub(super) const PRELOGIN: u8 = 0x12;
/// Older servers answer with this type.
const TABULAR_RESULT: u8 = 0x04;
pub(super) const HEADER: usize = 8;

/// The position among one direction's packets. A record may span several of them.
#[derive(Clone, Copy, Default)]
pub(super) struct Packets {
    header: Partial<HEADER>,
    /// The bytes that are left of the present packet.
    left: u16,
}

impl Packets {
    /// Takes from `bytes`, and returns the next bytes of TLS among them, which may be none.
    pub(super) fn unwrap<'a>(&mut self, bytes: &mut &'a [u8]) -> &'a [u8] {
        if self.left > 0 {
            let content = split_up_to(bytes, self.left.into());
            self.left -= content.len() as u16;
            return content;
        }
        // After the handshake, and after a gap, records come without a packet's header.
        if self.header.is_empty() && !matches!(bytes, [PRELOGIN | TABULAR_RESULT, ..]) {
            return std::mem::take(bytes);
        }
        if let Some([_, _, high, low, ..]) = self.header.fill(bytes) {
            self.left = u16::from_be_bytes([high, low]).saturating_sub(HEADER as u16);
        }
        &[]
    }

    pub(super) fn skip(&mut self, lost: u64) {
        *self = Self { left: u64::from(self.left).saturating_sub(lost) as u16, ..Self::default() };
    }
}
