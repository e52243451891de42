//! Link layers, tunnels, fragments and checksums.

use flowmill_traffic::wire::{self, MACS, ethernet, fragments};
use flowmill_traffic::{Capture, Frame, Sender::Client, Tcp, datagram, endpoint};

use crate::support::{Seen, engine, source};

fn inner() -> Vec<u8> {
    datagram(Client, 7, "inner")[14..].to_vec()
}

fn over_ip(protocol: u8, header: &[u8], payload: &[u8]) -> Frame {
    ethernet(&wire::ip([192, 0, 2, 1].into(), [192, 0, 2, 2].into(), protocol, &[header, payload].concat()))
}

fn over_udp(port: u16, header: &[u8], payload: &[u8]) -> Frame {
    let to = endpoint(&format!("192.0.2.2:{port}"));
    ethernet(&wire::udp(endpoint("192.0.2.1:50000"), to, &[header, payload].concat()))
}

fn inner6() -> Vec<u8> {
    wire::udp(endpoint("[2001:0:1::1]:40000"), endpoint("[2001:db8::2]:7"), b"inner")
}

/// Every encapsulation, as its name, link type and frame.
pub fn encapsulations() -> Vec<(&'static str, u32, Frame)> {
    let (ip, frame) = (inner(), ethernet(&inner()));
    let link = |header: &[u8]| [header, &ip].concat();
    let tagged = |tags: &[u8]| [&MACS, tags, &ip].concat();
    let snap = [0xAA, 0xAA, 3, 0, 0, 0, 8, 0];
    let extended = |protocol: u8, headers: &[u8]| {
        let (from, to) = ("2001:db8::1".parse().unwrap(), "2001:db8::2".parse().unwrap());
        ethernet(&wire::ip(from, to, protocol, &[headers, &ip[20..]].concat()))
    };
    vec![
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

#[test]
fn every_encapsulation_leads_to_the_inner_flow() {
    for (name, link, frame) in encapsulations() {
        let seen = Seen::capture(&Capture::of([frame]).link(link));
        assert_eq!(seen.datagrams, [b"inner"], "{name}");
        assert_eq!(seen.values("flow", &["/src_port", "/dest_port"]), ["40000 7"], "{name}");
    }
}

#[test]
fn a_datagram_to_a_tunnels_port_that_holds_no_packet_is_its_own_flow() {
    assert_eq!(Seen::frames([over_udp(4789, &[], b"just text")]).datagrams, [b"just text"]);
}

#[test]
fn what_is_not_inspected_is_counted_by_reason() {
    let mut backwards = ethernet(&inner());
    backwards[14] = 0x44;
    let nested = (0..60).fold(inner(), |packet, _| over_ip(4, &[], &packet)[14..].to_vec());
    let seen = Seen::frames([
        [&MACS[..], &[8, 6], &[0; 28]].concat(),
        ethernet(&inner())[..30].to_vec(),
        backwards,
        ethernet(&nested),
        fragments(&datagram(Client, 7, [0; 100]), 1, 64).remove(0),
    ]);
    let reasons = ["fragment_incomplete", "malformed", "not_ip", "too_deep", "truncated"];
    assert!(seen.report.skipped.iter().eq(reasons.map(|reason| (reason, 1))), "{:?}", seen.report);
    assert_eq!((seen.report.packets, seen.report.flows), (5, 0));
}

#[test]
fn vlan_and_tunnel_ids_join_the_key_only_when_asked() {
    let vlans = [5, 6].map(|id| [&MACS[..], &[0x81, 0, 0, id, 8, 0], &inner()].concat());
    let tunnels = [5, 6].map(|id| over_udp(4789, &[8, 0, 0, 0, 0, 0, id, 0], &ethernet(&inner())));
    let flows = |frames: &[Frame], vlan, tunnel| {
        let builder = engine().key_by_vlan(vlan).key_by_tunnel(tunnel);
        Seen::with(builder, source(&Capture::of(frames.to_vec()))).report.flows
    };
    assert_eq!([flows(&vlans, false, true), flows(&vlans, true, false)], [1, 2]);
    assert_eq!([flows(&tunnels, true, false), flows(&tunnels, false, true)], [1, 2]);
}

#[test]
fn checksums_are_verified_only_when_asked() {
    let mut tcp = Tcp::open(7);
    let (mut frames, mut retransmitted) = (tcp.clone().client("odd").take(), tcp.client("odd").take());
    *frames[3].last_mut().unwrap() = b'!';
    frames.extend([retransmitted.remove(3), ethernet(&inner()), ethernet(&inner6())]);
    let capture = Capture::of(frames);
    assert_eq!(Seen::capture(&capture).streams[0][0], "od!");
    let seen = Seen::with(engine().verify_checksums(true), source(&capture));
    assert_eq!((&*seen.streams[0][0], seen.datagrams.len(), seen.report.skipped.total()), ("odd", 2, 1));
}

#[test]
fn fragments_join_in_any_order_and_with_repeats() {
    let payload: Vec<u8> = (0..=255).collect();
    for ends in [["10.0.0.1:1", "10.0.0.2:2"], ["[2001:db8::1]:1", "[2001:db8::2]:2"]] {
        let pieces = fragments(&ethernet(&wire::udp(endpoint(ends[0]), endpoint(ends[1]), &payload)), 1, 96);
        for order in [[0, 0, 1, 2], [2, 1, 1, 0], [1, 2, 2, 0]] {
            let capture = Capture::of(order.map(|index| pieces[index].clone()));
            let seen = Seen::with(engine().verify_checksums(true), source(&capture));
            assert_eq!(seen.datagrams, std::slice::from_ref(&payload));
            assert_eq!(seen.values("flow", &["/flow/pkts_toserver"]), ["4"]);
        }
    }
}

#[test]
fn of_overlapping_fragments_the_first_stands() {
    let [first, second] = [b'a', b'b'].map(|byte| datagram(Client, 7, [byte; 24]));
    let frames = [&fragments(&first, 1, 16)[..1], &fragments(&second, 1, 24)].concat();
    assert_eq!(Seen::frames(frames).datagrams, [b"aaaaaaaabbbbbbbbbbbbbbbb"]);
}

#[test]
fn fragments_inside_a_fragmented_tunnel() {
    let outer = |(id, frame): (u16, Frame)| fragments(&over_ip(4, &[], &frame[14..]), id, 40);
    let frames = (1..).zip(fragments(&datagram(Client, 7, [9; 200]), 1, 96)).flat_map(outer);
    assert_eq!(Seen::frames(frames).datagrams, [[9; 200]]);
}

#[test]
fn fragments_expire_and_stay_within_their_memory() {
    let pieces = |id| fragments(&datagram(Client, 7, [0; 2000]), id, 1024);
    let late = Capture::of([pieces(1).remove(0)]).wait(62).then([pieces(1).remove(1)]);
    assert_eq!(Seen::capture(&late).report.skipped.get("fragment_incomplete"), 2);

    let flood = Capture::of((0..100).map(|id| pieces(id).remove(0))).then(pieces(100));
    let seen = Seen::with(engine().limits(|limits| limits.fragment_bytes = 8000), source(&flood));
    assert_eq!((seen.datagrams.len(), seen.report.skipped.total()), (1, 100));
    assert!(seen.report.skipped.get("fragment_limit") > 90);
}
