//! The data channel of CAPWAP (RFC 5415), between an access point and its controller.

use super::{Layer, Walk, be32};
use crate::Skip;

const NATIVE_FRAME: u32 = 0x100;
const FRAGMENT: u32 = 0x80;
const KEEP_ALIVE: u32 = 0x08;
const IEEE_802_11: u32 = 1;

impl Walk<'_> {
    /// RFC 5415, 4.3. A first fragment reads as a packet that was cut short, and the others hold no header.
    pub(super) fn capwap(&mut self) -> Result<Layer, Skip> {
        let header = self.peek::<8>()?;
        // Any other preamble announces DTLS.
        if header[0] != 0 {
            return Err(Skip::Encrypted);
        }
        let bits = be32(header, 0);
        let len = usize::from(header[1] >> 3) * 4;
        let is_later_fragment = bits & FRAGMENT != 0 && be32(header, 4) & 0xFFF8 != 0;
        if len < header.len() || is_later_fragment || bits & KEEP_ALIVE != 0 {
            return Err(Skip::NotIp);
        }
        self.skip(len)?;
        let binding = bits >> 9 & 0x1F;
        if bits & NATIVE_FRAME == 0 {
            return Ok(Layer::Ethernet);
        } else if binding != IEEE_802_11 {
            return Err(Skip::NotIp);
        }
        // Cisco swaps the bytes of the frame control field. Only one order makes it a data frame of version 0.
        let [first, second] = *self.peek::<2>()?;
        self.wifi_frame(if first & 0x0F == 0x08 { [first, second] } else { [second, first] }, false)
    }
}
