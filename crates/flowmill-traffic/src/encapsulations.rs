//! One datagram in every link layer, tag and tunnel.

use crate::Sender::Client;
use crate::wire::{self, MACS, ethernet};
use crate::{Frame, datagram, endpoint};

/// The IPv4 packet that most of them carry: `inner` from port 40000 to port 7.
pub fn inner() -> Vec<u8> {
    datagram(Client, 7, "inner")[14..].to_vec()
}

/// A frame of a tunnel over IP.
pub fn over_ip(protocol: u8, header: &[u8], payload: &[u8]) -> Frame {
    ethernet(&wire::ip([192, 0, 2, 1].into(), [192, 0, 2, 2].into(), protocol, &[header, payload].concat()))
}

/// A frame of a tunnel over UDP.
pub fn over_udp(port: u16, header: &[u8], payload: &[u8]) -> Frame {
    let to = endpoint(&format!("192.0.2.2:{port}"));
    ethernet(&wire::udp(endpoint("192.0.2.1:50000"), to, &[header, payload].concat()))
}

/// The same datagram over IPv6.
pub fn inner6() -> Vec<u8> {
    wire::udp(endpoint("[2001:0:1::1]:40000"), endpoint("[2001:db8::2]:7"), b"inner")
}

/// Every encapsulation, as its name, link type and frame.
pub fn all() -> Vec<(&'static str, u32, Frame)> {
    let (ip, frame) = (inner(), ethernet(&inner()));
    let link = |header: &[u8]| [header, &ip].concat();
    let tagged = |tags: &[u8]| [&MACS, tags, &ip].concat();
    let snap = [0xAA, 0xAA, 3, 0, 0, 0, 8, 0];
    let extended = |protocol: u8, headers: &[u8]| {
        let (from, to) = (endpoint("[2001:db8::1]:0").ip(), endpoint("[2001:db8::2]:0").ip());
        ethernet(&wire::ip(from, to, protocol, &[headers, &ip[20..]].concat()))
    };
    let wifi = |control: [u8; 2]| [&control[..], &[0; 22], &snap, &ip].concat();
    let ppp = link(&[0xFF, 3, 0, 0x21]);
    let padded = |start: &[u8], len: usize| [start, &vec![0; len - start.len()]].concat();
    vec![
        ("E-Tag", 1, tagged(&[0x89, 0x3F, 0, 0, 0, 1, 0, 0, 8, 0])),
        ("Cisco MetaData", 1, tagged(&[0x89, 0x09, 1, 1, 0, 1, 0, 9, 8, 0])),
        ("FabricPath", 1, [&MACS[..], &[0x89, 0x03, 0, 0x60], &frame].concat()),
        ("Arista, 64 bits", 1, tagged(&[0xD2, 0x8B, 0, 1, 0, 0x10, 1, 2, 3, 4, 5, 6, 7, 8, 8, 0])),
        ("Arista, 48 bits", 1, tagged(&[0xD2, 0x8B, 0, 1, 1, 0x20, 1, 2, 3, 4, 5, 6, 8, 0])),
        ("MACsec", 1, [tagged(&[0x88, 0xE5, 0, 0, 0, 0, 0, 1, 8, 0]), vec![7; 16]].concat()),
        ("MACsec with a channel", 1, tagged(&[&padded(&[0x88, 0xE5, 0x20], 16)[..], &[8, 0]].concat())),
        ("pflog", 117, link(&padded(&[61, 2], 64))),
        ("OpenBSD pflog", 117, [padded(&[100, 24], 100), inner6()].concat()),
        ("pktap", 258, [&padded(&[108, 0, 0, 0, 1, 0, 0, 0, 1], 108)[..], &frame].concat()),
        ("pktap of raw IP", 149, link(&padded(&[156, 0, 0, 0, 1, 0, 0, 0, 12], 156))),
        ("PPI", 192, [&[0, 0, 8, 0, 1, 0, 0, 0][..], &frame].concat()),
        ("PPI of 802.11", 192, [padded(&[0, 0, 32, 0, 105, 0, 0, 0, 2, 0, 20], 32), wifi([8, 1])].concat()),
        ("Prism", 119, [padded(&[0x44, 0, 0, 0, 144], 144), wifi([8, 1])].concat()),
        ("AVS", 163, [padded(&[0x80, 0x21, 0x10, 1, 0, 0, 0, 64], 64), wifi([8, 1])].concat()),
        ("TZSP", 1, over_udp(37008, &[1, 0, 0, 1, 0, 10, 1, 1, 1], &frame)),
        ("TZSP of 802.11", 1, over_udp(37008, &[1, 0, 0, 18, 1], &wifi([8, 1]))),
        ("CAPWAP", 1, over_udp(5247, &[0, 0x10, 2, 0, 0, 0, 0, 0], &frame)),
        ("CAPWAP of 802.11", 1, over_udp(5247, &padded(&[0, 0x20, 3, 0x20], 16), &wifi([8, 1]))),
        ("Cisco's CAPWAP", 1, over_udp(5247, &[0, 0x10, 3, 0, 0, 0, 0, 0], &wifi([1, 8]))),
        ("L2TP", 1, over_udp(1701, &[0, 2, 0, 1, 0, 2], &ppp)),
        ("L2TP with all fields", 1, over_udp(1701, &[0x4A, 2, 0, 52, 0, 1, 0, 2, 0, 3, 0, 4, 0, 1, 0], &ppp)),
        ("L2TPv3", 1, over_udp(1701, &[0, 3, 0, 0, 0, 0, 0, 9, 0, 0, 0, 0], &frame)),
        ("L2TPv3 over IP", 1, over_ip(115, &[0, 0, 0, 9, 1, 2, 3, 4, 5, 6, 7, 8], &frame)),
        ("padded Ethernet", 1, [&frame[..], &[0; 13]].concat()),
        ("stacked VLANs", 1, tagged(&[0x88, 0xA8, 0, 5, 0x81, 0, 0, 6, 8, 0])),
        ("VN-Tag", 1, tagged(&[0x89, 0x26, 0, 0, 0, 0, 8, 0])),
        ("LLC/SNAP", 1, tagged(&[&[0, 41][..], &snap].concat())),
        ("MPLS", 1, tagged(&[0x88, 0x47, 0, 1, 0, 64, 0, 2, 1, 64])),
        ("pseudowire", 1, [&MACS[..], &[0x88, 0x47, 0, 2, 1, 64, 0, 0, 0, 0], &frame].concat()),
        ("PPPoE", 1, tagged(&[0x88, 0x64, 0x11, 0, 0, 1, 0, 35, 0, 0x21])),
        ("PPP", 9, link(&[0xFF, 3, 0, 0x21])),
        ("compressed PPP", 9, link(&[0x21])),
        ("raw", 101, link(&[])),
        ("raw IPv6", 229, inner6()),
        ("loopback", 0, link(&[2, 0, 0, 0])),
        ("OpenBSD loopback", 108, link(&[0, 0, 0, 2])),
        ("Cisco HDLC", 104, link(&[0x0F, 0, 8, 0])),
        ("cooked", 113, link(&[0, 0, 0, 1, 0, 6, 2, 0, 0, 0, 0, 1, 0, 0, 8, 0])),
        ("cooked v2", 276, link(&[8, 0, 0, 0, 0, 0, 0, 2, 0, 1, 0, 6, 2, 0, 0, 0, 0, 1, 0, 0])),
        ("NFLOG", 239, link(&[2, 0, 0, 0, 5, 0, 10, 0, 0, 0, 0, 0, 37, 0, 9, 0])),
        ("radiotap", 127, link(&[&[0, 0, 8, 0, 0, 0, 0, 0, 0x88, 1][..], &[0; 24], &snap].concat())),
        ("IPv6 options", 1, extended(0, &[60, 0, 1, 4, 0, 0, 0, 0, 17, 0, 1, 4, 0, 0, 0, 0])),
        ("atomic fragment", 1, extended(44, &[17, 0, 0, 0, 0, 0, 0, 9])),
        ("AH", 1, over_ip(51, &[&[17, 4][..], &[0; 22]].concat(), &ip[20..])),
        ("IP in IP", 1, over_ip(4, &[], &ip)),
        ("6in4", 1, over_ip(41, &[], &inner6())),
        ("GRE", 1, over_ip(47, &[0xB0, 0, 8, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2], &ip)),
        ("ERSPAN I", 1, over_ip(47, &[0, 0, 0x88, 0xBE], &frame)),
        ("ERSPAN II", 1, over_ip(47, &[0x10, 0, 0x88, 0xBE, 0, 0, 0, 1, 0x10, 0, 0, 1, 0, 0, 0, 0], &frame)),
        ("ERSPAN III", 1, over_ip(47, &[&[0, 0, 0x22, 0xEB, 0x20][..], &[0; 11]].concat(), &frame)),
        ("VXLAN", 1, over_udp(4789, &[8, 0, 0, 0, 0, 0, 1, 0], &frame)),
        ("Geneve", 1, over_udp(6081, &[1, 0, 0x65, 0x58, 0, 0, 1, 0, 1, 1, 1, 0], &frame)),
        ("GTP-U", 1, over_udp(2152, &[0x34, 0xFF, 0, 41, 0, 0, 0, 1, 0, 0, 0, 0x85, 1, 0, 9, 0], &ip)),
        ("NSH", 1, tagged(&[0x89, 0x4F, 0x0F, 0xC2, 2, 1, 0, 0, 1, 255])),
        ("Teredo", 1, over_udp(3544, &[0, 0, 1, 2, 3, 4, 5, 6], &inner6())),
        ("Teredo between peers", 1, over_udp(50_001, &[], &inner6())),
    ]
}

/// A frame as CAPWAP fragments with this `id`, each with `size` bytes of it.
pub fn capwap_fragments(frame: &[u8], id: u8, size: usize) -> Vec<Frame> {
    let fragment = |(index, piece): (usize, &[u8])| {
        let flags = if (index + 1) * size < frame.len() { 0x80 } else { 0xC0 };
        let [high, low] = wire::len16(index * size);
        over_udp(5247, &[0, 0x10, 2, flags, 0, id, high, low], piece)
    };
    frame.chunks(size).enumerate().map(fragment).collect()
}
