//! Link layers, tunnels, fragments and checksums.

use flowmill_traffic::encapsulations::{self, capwap_fragments, inner, inner6, over_ip, over_udp};
use flowmill_traffic::wire::{self, MACS, ethernet, fragments};
use flowmill_traffic::{
    Capture, Frame,
    Sender::{Client, Server},
    Tcp, datagram, endpoint,
};

use crate::inline::{Middlebox, ips};
use crate::support::{Seen, engine, source};

#[test]
fn every_encapsulation_leads_to_the_inner_flow() {
    for (name, link, frame) in encapsulations::all() {
        let seen = Seen::capture(&Capture::of([frame]).link(link)).without_tunnels();
        assert_eq!(seen.datagrams, [b"inner"], "{name}");
        assert_eq!(seen.values("flow", &["/src_port", "/dest_port"]), ["40000 7"], "{name}");
    }
}

#[test]
fn a_datagram_to_a_tunnels_port_that_holds_no_packet_is_its_own_flow() {
    for port in [1701, 4789, 5247, 37008] {
        assert_eq!(Seen::frames([over_udp(port, &[], b"just text")]).datagrams, [b"just text"]);
    }
}

#[test]
fn capwap_fragments_are_joined_in_any_order_and_within_ip_fragments() {
    let payloads = [[b'a'; 300], [b'b'; 300]];
    let [first, mut second] =
        [0, 1].map(|id| capwap_fragments(&datagram(Client, 7, payloads[usize::from(id)]), id, 128));
    second.reverse();
    let interleaved: Vec<Frame> = first.into_iter().zip(second).flat_map(<[Frame; 2]>::from).collect();
    let nested = (1..).zip(&interleaved).flat_map(|(id, frame)| fragments(frame, id, 64)).collect();
    for frames in [interleaved, nested] {
        let seen = Seen::with(engine().verify_checksums(true), source(&Capture::of(frames)));
        assert_eq!(seen.datagrams, payloads);
        assert_eq!((seen.report.flows, seen.report.skipped.iter().count()), (1, 0));
    }
}

#[test]
fn inline_capwap_fragments_wait_for_their_verdict_and_leave_as_they_were_inspected() {
    let cut = |payload: &str, id| capwap_fragments(&datagram(Client, 7, payload), id, 48);
    let mut middlebox = Middlebox::with(ips(&[r#"drop udp: content:"attack";"#]));
    let harmless = cut("an apple a day", 1);
    let overlapping = [harmless[1].clone(), cut("an attack, yes", 1).remove(1), harmless[0].clone()];
    assert_eq!(middlebox.forward(overlapping), [1, 1, 0].map(|index| harmless[index].clone()));
    assert_eq!(middlebox.verdicts(cut("an attack", 2)), "--");
}

#[test]
fn encrypted_macsec_is_counted() {
    let frame = [&MACS[..], &[0x88, 0xE5, 0x0C, 0, 0, 0, 0, 1, 8, 0], &inner()].concat();
    assert_eq!(Seen::frames([frame]).report.skipped.get("encrypted"), 1);
}

#[test]
fn big_tcp_has_no_length_in_the_ipv6_tunnel_around_it_either() {
    let mut segment = Tcp::midstream(7).client("x").take().remove(0);
    segment[16..18].fill(0);
    segment.extend([b'x'; 99_999]);
    let vxlan = [&[0xC3, 0x50, 0x12, 0xB5, 0, 0, 0, 0, 8, 0, 0, 0, 0, 0, 1, 0][..], &segment].concat();
    let gre = [&[0, 0, 8, 0][..], &segment[14..]].concat();
    for (protocol, payload) in [(17, &vxlan[..]), (47, &gre), (4, &segment[14..])] {
        let header = wire::ip("2001:db8::1".parse().unwrap(), "2001:db8::2".parse().unwrap(), protocol, &[]);
        let seen = Seen::frames([ethernet(&[&header, payload].concat())]);
        assert_eq!(seen.report.stream_bytes, 100_000, "protocol {protocol}");
    }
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
    // A datagram and its answer.
    let vlans = [(Client, 5), (Server, 6)]
        .map(|(sender, id)| [&MACS[..], &[0x81, 0, 0, id], &datagram(sender, 7, "?")[12..]].concat());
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
