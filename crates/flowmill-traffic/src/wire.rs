//! Headers, each put before the bytes that it carries.

use std::net::{IpAddr, SocketAddr};

use crate::Frame;

/// TCP's FIN flag.
pub const FIN: u8 = 0x01;
/// TCP's SYN flag.
pub const SYN: u8 = 0x02;
/// TCP's RST flag.
pub const RST: u8 = 0x04;
/// TCP's ACK flag.
pub const ACK: u8 = 0x10;

/// The two addresses that an Ethernet frame starts with.
pub const MACS: [u8; 12] = [2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1];

/// The Internet checksum of `parts`, of which only the last may have an odd length.
pub fn checksum(parts: &[&[u8]]) -> [u8; 2] {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let sum: u32 = parts.iter().flat_map(|part| part.chunks(2)).map(word).sum();
    let sum = (sum & 0xFFFF) + (sum >> 16);
    (!((sum + (sum >> 16)) as u16)).to_be_bytes()
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// A length in two bytes.
pub fn len16(len: usize) -> [u8; 2] {
    (len as u16).to_be_bytes()
}

/// The Ethernet frame of an IPv4 or IPv6 packet.
pub fn ethernet(packet: &[u8]) -> Frame {
    [&MACS[..], if packet[0] >> 4 == 4 { &[0x08, 0x00] } else { &[0x86, 0xDD] }, packet].concat()
}

/// An IP packet of the addresses' version.
pub fn ip(from: IpAddr, to: IpAddr, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let addresses = [octets(from), octets(to)].concat();
    if from.is_ipv6() {
        return [&[0x60, 0, 0, 0][..], &len16(payload.len()), &[protocol, 64], &addresses, payload].concat();
    }
    let start = [&[0x45, 0][..], &len16(20 + payload.len()), &[0, 0, 0, 0, 64, protocol]].concat();
    [&start[..], &checksum(&[&start, &addresses]), &addresses, payload].concat()
}

/// `header` starts with room for the ports, and has its checksum at `at`.
fn transport(ends: [SocketAddr; 2], protocol: u8, header: &[u8], at: usize, payload: &[u8]) -> Vec<u8> {
    let [from, to] = ends;
    let mut segment = [&from.port().to_be_bytes()[..], &to.port().to_be_bytes(), header, payload].concat();
    let len = len16(segment.len());
    let sum = checksum(&[&octets(from.ip()), &octets(to.ip()), &[0, protocol], &len, &segment]);
    segment[at..at + 2].copy_from_slice(&sum);
    ip(from.ip(), to.ip(), protocol, &segment)
}

/// The IP packet of a UDP datagram.
pub fn udp(from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Vec<u8> {
    transport([from, to], 17, [len16(8 + payload.len()), [0, 0]].as_flattened(), 6, payload)
}

/// The IP packet of a TCP segment.
pub fn tcp(ends: [SocketAddr; 2], seq: u32, ack: u32, flags: u8, payload: &[u8]) -> Vec<u8> {
    let header = [seq.to_be_bytes(), ack.to_be_bytes(), [0x50, flags, 0xFF, 0xFF], [0; 4]];
    transport(ends, 6, header.as_flattened(), 16, payload)
}

/// The fragments of an Ethernet frame's packet, with `size` bytes in each, a multiple of eight.
pub fn fragments(frame: &[u8], id: u16, size: usize) -> Vec<Frame> {
    let is_ipv4 = frame[14] >> 4 == 4;
    let (header, payload) = frame[14..].split_at(if is_ipv4 { 20 } else { 40 });
    let fragment = |(index, piece): (usize, &[u8])| {
        let (mut header, offset) = (header.to_vec(), index * size);
        let more = usize::from(offset + size < payload.len());
        if is_ipv4 {
            let fields = [len16(20 + piece.len()), id.to_be_bytes(), len16((more << 13) | (offset / 8))];
            header[2..8].copy_from_slice(fields.as_flattened());
            let sum = checksum(&[&header[..10], &header[12..]]);
            header[10..12].copy_from_slice(&sum);
        } else {
            let next = std::mem::replace(&mut header[6], 44);
            header[4..6].copy_from_slice(&len16(8 + piece.len()));
            header.extend([[next, 0], len16(offset | more), [0, 0], id.to_be_bytes()].as_flattened());
        }
        ethernet(&[&header, piece].concat())
    };
    payload.chunks(size).enumerate().map(fragment).collect()
}
