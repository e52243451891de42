//! IEEE 802.11 data frames, and the radio headers that come before them in a capture.

use super::{Layer, Walk, be32};
use crate::Skip;

impl Walk<'_> {
    pub(super) fn radiotap(&mut self) -> Result<Layer, Skip> {
        const PADDED: u8 = 0x20;
        const BAD_FCS: u8 = 0x40;
        let fixed = self.peek::<8>()?;
        let len = usize::from(u16::from_le_bytes([fixed[2], fixed[3]]));
        if len < fixed.len() {
            return Err(Skip::Malformed);
        }
        let header = self.rest().get(..len).ok_or(Skip::Truncated)?;
        let flags = radiotap_flags(header).unwrap_or(0);
        if flags & BAD_FCS != 0 {
            return Err(Skip::Malformed);
        }
        self.at += len;
        self.wifi(flags & PADDED != 0)
    }

    /// Prism and AVS headers both have their length in the second word, in either byte order.
    pub(super) fn prism(&mut self) -> Result<Layer, Skip> {
        let len = be32(self.peek::<8>()?, 4);
        self.skip(len.min(len.swap_bytes()) as usize)?;
        Ok(Layer::Wifi)
    }

    /// `padded` says that the driver aligned the frame's body to four bytes.
    pub(super) fn wifi(&mut self, padded: bool) -> Result<Layer, Skip> {
        self.wifi_frame(*self.peek::<2>()?, padded)
    }

    /// Reads a frame whose frame control field has these two bytes.
    pub(super) fn wifi_frame(&mut self, [kind, flags]: [u8; 2], padded: bool) -> Result<Layer, Skip> {
        let (is_data, has_body, has_qos) = (kind & 0x0F == 0x08, kind & 0x40 == 0, kind & 0x80 != 0);
        if !is_data || !has_body {
            return Err(Skip::NotIp);
        }
        let start = self.at;
        let four_addresses = flags & 0x03 == 0x03;
        self.skip(if four_addresses { 30 } else { 24 })?;
        let aggregated = has_qos && self.take::<2>()?[0] & 0x80 != 0;
        if has_qos && flags & 0x80 != 0 {
            // The high-throughput control field.
            self.skip(4)?;
        }
        if padded {
            self.at = start + (self.at - start).next_multiple_of(4);
        }
        // Controllers that mirror decrypted frames leave the protected bit set.
        let snap_at = |at: usize| self.rest().get(at..at + 6) == Some(&[0xAA, 0xAA, 0x03, 0, 0, 0]);
        if flags & 0x40 != 0 && !snap_at(0) {
            return if snap_at(8) { self.skip(8).map(|()| Layer::Llc) } else { Err(Skip::Encrypted) };
        }
        if aggregated {
            // The header of an A-MSDU's first subframe.
            self.skip(14)?;
        }
        Ok(Layer::Llc)
    }
}

/// The flags field, which follows the presence bitmaps and the aligned 64-bit timer.
fn radiotap_flags(header: &[u8]) -> Option<u8> {
    let present = *header.get(4)?;
    let bitmaps = header[4..].as_chunks::<4>().0.iter().position(|bitmap| bitmap[3] & 0x80 == 0)? + 1;
    let fields = 4 + 4 * bitmaps;
    let at = if present & 1 != 0 { fields.next_multiple_of(8) + 8 } else { fields };
    header.get(at).copied().filter(|_| present & 2 != 0)
}
