//! The fragments of IP and of CAPWAP, and the headers of the datagram that they make up.

use crate::{PathId, checksum};

/// The protocol that has cut a datagram up. The offsets lie within the decoded frame.
#[derive(Clone, Copy, Debug)]
pub enum FragmentKind {
    /// IPv4 or IPv6.
    Ip {
        /// The protocol of the datagram's payload.
        protocol: u8,
        /// Where the byte lies that must name that protocol in the whole datagram.
        protocol_at: usize,
    },
    /// CAPWAP, which sends each piece in a UDP datagram of its own.
    Capwap {
        /// Where the UDP header starts.
        udp: usize,
    },
}

/// A piece of a datagram. The offsets lie within the decoded frame.
#[derive(Clone, Copy, Debug)]
pub struct Fragment {
    /// Source and destination. IPv4 uses the lowest bits.
    pub addresses: [u128; 2],
    /// The datagram's identification.
    pub id: u32,
    /// The protocol that has made it.
    pub kind: FragmentKind,
    /// Where the frame starts that the innermost tunnel carries, or zero.
    pub inner_frame: u16,
    /// The VLAN and tunnel ids around it, if they are part of the key.
    pub zone: u32,
    /// The VLANs and tunnels that it came through.
    pub path: PathId,
    /// Whether one of those tunnels is IP in IP.
    pub is_in_ip_tunnel: bool,
    /// Whether this is IPv6.
    pub ipv6: bool,
    /// Where the IP header starts.
    pub network: usize,
    /// Where the headers that the whole datagram keeps end.
    pub header_end: usize,
    /// Where the piece starts.
    pub payload: usize,
    /// Where the piece ends.
    pub end: usize,
    /// The piece's place in the datagram's payload.
    pub offset: usize,
    /// Whether pieces follow this one.
    pub more: bool,
}

impl Fragment {
    /// Datagrams between two hosts may have the same id if they differ in this. IPv4 has a space for each protocol.
    pub fn id_space(&self) -> u16 {
        match self.kind {
            FragmentKind::Ip { protocol, .. } if !self.ipv6 => protocol.into(),
            FragmentKind::Ip { .. } => 0x100,
            FragmentKind::Capwap { .. } => 0x200 + u16::from(self.ipv6),
        }
    }

    /// Takes a `frame` with the headers of this first fragment and all the pieces, and makes those headers say
    /// that it was never fragmented.
    pub fn mend_headers(&self, frame: &mut [u8]) {
        // A length beyond 16 bits becomes zero, which the decoder reads as "the rest of the frame".
        let length = |len: usize| u16::try_from(len).unwrap_or(0).to_be_bytes();
        match self.kind {
            FragmentKind::Ip { protocol, protocol_at } => frame[protocol_at] = protocol,
            FragmentKind::Capwap { udp } => {
                let len = length(frame.len() - udp);
                // The UDP length, no checksum, and CAPWAP's flags without those of a fragment.
                frame[udp + 4..udp + 6].copy_from_slice(&len);
                frame[udp + 6..udp + 8].fill(0);
                frame[udp + 11] &= 0x3F;
            }
        }
        let packet = &mut frame[self.network..];
        if self.ipv6 {
            let len = length(packet.len() - 40);
            packet[4..6].copy_from_slice(&len);
        } else {
            let len = length(packet.len());
            packet[2..4].copy_from_slice(&len);
            packet[6..8].fill(0);
            packet[10..12].fill(0);
            let sum = !checksum::sum(&packet[..usize::from(packet[0] & 0x0F) * 4], 0);
            packet[10..12].copy_from_slice(&sum.to_be_bytes());
        }
    }
}
