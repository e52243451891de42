//! Making IP packets, with their lengths and checksums.

use std::net::{IpAddr, SocketAddr};

use crate::Transport;
use crate::checksum::{fill_in, pseudo_header};
use crate::view::TIMESTAMPS;

const TTL: u8 = 64;

/// What a TCP header has besides its ports.
#[derive(Clone, Copy, Debug, Default)]
pub struct TcpFields {
    /// The sequence number.
    pub seq: u32,
    /// The acknowledgement number.
    pub ack: u32,
    /// The flags.
    pub flags: u8,
    /// The window, before it is scaled.
    pub window: u16,
    /// The sender's timestamp, and the one that it echoes.
    pub timestamps: Option<(u32, u32)>,
}

fn ports(ends: [SocketAddr; 2]) -> Vec<u8> {
    ends.map(|end| end.port().to_be_bytes()).concat()
}

/// A TCP segment from the first of `ends` to the second.
pub fn tcp(ends: [SocketAddr; 2], fields: TcpFields, payload: &[u8]) -> Vec<u8> {
    let TcpFields { seq, ack, flags, window, timestamps } = fields;
    let words: u8 = if timestamps.is_some() { 8 } else { 5 };
    let mut segment = ports(ends);
    segment.extend_from_slice([seq, ack].map(u32::to_be_bytes).as_flattened());
    segment.extend_from_slice(&[words << 4, flags]);
    segment.extend_from_slice([window, 0, 0].map(u16::to_be_bytes).as_flattened());
    if let Some((own, echoed)) = timestamps {
        segment.extend_from_slice(&[1, 1, TIMESTAMPS, 10]);
        segment.extend_from_slice([own, echoed].map(u32::to_be_bytes).as_flattened());
    }
    segment.extend_from_slice(payload);
    with_checksum(ends.map(|end| end.ip()), Transport::TCP, &segment, 16)
}

/// A UDP datagram from the first of `ends` to the second.
pub fn udp(ends: [SocketAddr; 2], payload: &[u8]) -> Vec<u8> {
    let len = (8 + payload.len()) as u16;
    let datagram = [&ports(ends), &len.to_be_bytes()[..], &[0, 0], payload].concat();
    with_checksum(ends.map(|end| end.ip()), Transport::UDP, &datagram, 6)
}

/// An IP packet whose transport has its checksum at the offset `at`.
pub(crate) fn with_checksum(hosts: [IpAddr; 2], transport: Transport, payload: &[u8], at: usize) -> Vec<u8> {
    let mut packet = ip(hosts, transport, payload);
    let initial =
        if transport == Transport::ICMP { 0 } else { pseudo_header(&packet, transport, payload.len()) };
    let start = packet.len() - payload.len();
    fill_in(&mut packet[start..], at, initial);
    packet
}

/// An IP packet without options. It is IPv6 unless both `hosts` have IPv4 addresses.
pub(crate) fn ip(hosts: [IpAddr; 2], transport: Transport, payload: &[u8]) -> Vec<u8> {
    let protocol = transport.number();
    let mut packet = match hosts {
        // The identification is not zero, which a raw socket would replace. It cannot be fragmented.
        [IpAddr::V4(source), IpAddr::V4(destination)] => {
            let start = [0x45, 0, 0, 0, 0, 1, 0x40, 0, TTL, protocol, 0, 0];
            [&start[..], &source.octets(), &destination.octets(), payload].concat()
        }
        _ => {
            let [source, destination] = hosts.map(|host| match host {
                IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                IpAddr::V6(address) => address.octets(),
            });
            [&[0x60, 0, 0, 0, 0, 0, protocol, TTL][..], &source, &destination, payload].concat()
        }
    };
    set_ip_length(&mut packet);
    packet
}

/// Writes the length of a packet without IP options, and for IPv4 the header's checksum.
pub(crate) fn set_ip_length(packet: &mut [u8]) {
    let len = packet.len() as u16;
    if packet[0] >> 4 == 6 {
        packet[4..6].copy_from_slice(&len.wrapping_sub(40).to_be_bytes());
    } else {
        packet[2..4].copy_from_slice(&len.to_be_bytes());
        fill_in(&mut packet[..20], 10, 0);
    }
}
