//! The packet that an ICMP error quotes.

use std::net::SocketAddr;

use crate::{Decoded, Decoder, Editor, End, Headers, LinkType, Transport};

/// It has room for an IP header with options or extension headers, and a transport header.
const ROOM: usize = 256;
/// IPv4's flag that says that more fragments follow, in the header's seventh byte.
const MORE_FRAGMENTS: u8 = 0x20;

/// The headers of the packet that an ICMP error is about.
#[derive(Clone, Copy, Debug)]
pub struct QuotedPacket {
    /// Their offsets count from the start of the error's payload.
    pub headers: Headers,
}

/// An error need only quote eight bytes of TCP's header (RFC 792), so the rest is made up.
fn padded(quoted: &[u8]) -> [u8; ROOM] {
    let mut bytes = [0x50; ROOM];
    let len = quoted.len().min(ROOM);
    bytes[..len].copy_from_slice(&quoted[..len]);
    bytes
}

impl QuotedPacket {
    /// What the packet in `frame` quotes, if it is an error about a packet that came from its own destination.
    #[inline]
    pub fn of(frame: &[u8], error: &Headers) -> Option<Self> {
        let is_error = match error.key.transport() {
            Transport::ICMP => matches!(frame[error.transport as usize], 3 | 11 | 12),
            Transport::ICMPV6 => matches!(frame[error.transport as usize], 1..=4),
            _ => false,
        };
        if is_error { Self::decode(error.payload(frame), error) } else { None }
    }

    fn decode(quoted: &[u8], error: &Headers) -> Option<Self> {
        let mut bytes = padded(quoted);
        if bytes[0] >> 4 == 4 {
            // It may be about a first fragment.
            bytes[6] &= !MORE_FRAGMENTS;
        }
        let Decoded::Packet(headers) = Decoder::default().decode(LinkType::RAW, &bytes) else { return None };
        let key = headers.key.in_zone_of(&error.key);
        let this = Self { headers: Headers { key, ..headers } };
        let destination = error.key.endpoint(error.sender.other()).ip();
        (headers.transport as usize + 4 <= quoted.len() && this.ends()[0].ip() == destination).then_some(this)
    }

    /// Its source and its destination.
    pub fn ends(&self) -> [SocketAddr; 2] {
        [self.headers.sender, self.headers.sender.other()].map(|side| self.headers.key.endpoint(side))
    }

    /// Makes the `error` one about a packet with these ends, and sends it to the first (RFC 5508, 4.2).
    pub fn translate(&self, error: &mut Editor<'_>, [source, destination]: [SocketAddr; 2]) {
        error.edit_payload(|quoted| {
            let mut bytes = padded(quoted);
            let mut editor = Editor::new(LinkType::RAW, &mut bytes, &self.headers);
            editor.set_endpoint(End::Source, source);
            editor.set_endpoint(End::Destination, destination);
            let len = quoted.len().min(ROOM);
            quoted[..len].copy_from_slice(&bytes[..len]);
        });
        error.set_endpoint(End::Destination, source);
        if error.endpoint(End::Source).ip() == self.ends()[1].ip() {
            error.set_endpoint(End::Source, destination);
        }
    }
}
