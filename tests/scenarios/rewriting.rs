//! Changing packets. Each result is compared with a packet that was built that way, checksums and all.

use flowmill::modules::Rewriter;
use flowmill::*;
use flowmill_traffic::Sender::Client;
use flowmill_traffic::wire::{self, ACK, ethernet, fragments};
use flowmill_traffic::{Frame, Tcp, datagram, endpoint};

use crate::inline::Middlebox;
use crate::support::engine;

#[derive(Clone)]
struct Shout;

impl Module for Shout {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().forwarded()
    }

    fn on_forward(&mut self, _: &mut Context<'_, Self>, packet: &mut Forwarded<'_>) -> Verdict {
        packet.edit_payload(<[u8]>::make_ascii_uppercase);
        Verdict::Pass
    }
}

fn translator() -> Middlebox {
    let rewriter = Rewriter::new().map_port(80, 8080).map_address("192.0.2.0/24", "10.1.1.0/24").unwrap();
    let rewriter = rewriter.map_address("2001:db8::/64", "fd00::/64").unwrap();
    Middlebox::new(engine().module(move |_| rewriter.clone()).module(|_| Shout))
}

/// Packets of TCP and UDP in both versions and directions, before and after the translator.
fn pairs(len: usize) -> Vec<[Vec<u8>; 2]> {
    let payload = |letter: u8| Vec::from_iter((0..len).map(|at| letter + (at % 26) as u8));
    let ends = [
        ["198.51.100.1:999", "192.0.2.7:80", "10.1.1.7:8080"],
        ["[fe80::1]:999", "[2001:db8::7]:80", "[fd00::7]:8080"],
    ];
    let routes = ends.map(|ends| ends.map(endpoint)).map(|[client, public, private]| {
        [[[client, public], [client, private]], [[private, client], [public, client]]]
    });
    let both = |routes: &[[_; 2]; 2]| {
        let payloads = [payload(b'a'), payload(b'A')];
        [
            [0, 1].map(|at| wire::tcp(routes[at], 1, 1, ACK, &payloads[at])),
            [0, 1].map(|at| wire::udp(routes[at][0], routes[at][1], &payloads[at])),
        ]
    };
    routes.as_flattened().iter().flat_map(both).collect()
}

#[test]
fn addresses_ports_and_payloads_change_with_their_checksums() {
    for [before, after] in [0, 1, 2, 77].into_iter().flat_map(pairs) {
        assert_eq!(translator().forward([ethernet(&before)]), [ethernet(&after)]);
    }
}

#[test]
fn fragments_each_get_their_part_in_any_order() {
    for pair in pairs(200) {
        let [mut before, mut after] = pair.map(|packet| fragments(&ethernet(&packet), 5, 56));
        before.rotate_left(1);
        after.rotate_left(1);
        assert_eq!(translator().forward(before), after);
    }
}

#[test]
fn the_checksums_of_tunnels_stay_right() {
    let outer = ["[fe80::a]:5000", "[fe80::b]:4789"].map(endpoint);
    let vxlan = |frame: Frame| {
        ethernet(&wire::udp(outer[0], outer[1], &[&[8, 0, 0, 0, 0, 0, 1, 0][..], &frame].concat()))
    };
    let gre = |frame: Frame| {
        let sum = wire::checksum(&[&[0x80, 0, 0x65, 0x58], &frame]);
        ethernet(&wire::ip(
            outer[0].ip(),
            outer[1].ip(),
            47,
            &[&[0x80, 0, 0x65, 0x58, sum[0], sum[1], 0, 0][..], &frame].concat(),
        ))
    };
    for pair in pairs(101) {
        let [before, after] = pair.map(|packet| {
            let whole = ethernet(&packet);
            fragments(&whole, 5, 56)
                .into_iter()
                .chain([whole])
                .map(|frame| vxlan(gre(frame)))
                .collect::<Vec<_>>()
        });
        assert_eq!(translator().forward(before), after);
    }
}

#[test]
fn a_wrong_checksum_stays_wrong_and_an_absent_one_absent() {
    let [mut before, mut after] = pairs(10).remove(1).map(|packet| ethernet(&packet));
    for frame in [&mut before, &mut after] {
        frame[45] = b'!';
    }
    let mut trusting =
        Middlebox::new(engine().verify_checksums(false).module(|_| Rewriter::new().map_port(80, 8)));
    let out = trusting.forward([before.clone()]).remove(0);
    assert_eq!((&out[36..38], &out[42..]), (&[0, 8][..], &before[42..]));
    assert_eq!(Middlebox::new(engine()).verdicts([out]), "-");
    for frame in [&mut before, &mut after] {
        frame[40..42].fill(0);
    }
    assert_eq!(translator().forward([before]), [after]);
}

#[test]
fn a_protocols_packets_get_their_class_from_the_one_that_shows_it() {
    for (ends, ttl_at, class) in [
        (["10.0.0.1:999", "10.0.0.2:80"], 22, [0x45, 0xB8]),
        (["[fe80::1]:999", "[fe80::2]:80"], 21, [0x6B, 0x80]),
    ] {
        let frames = Tcp::between(endpoint(ends[0]), endpoint(ends[1]))
            .handshake()
            .client("GET / HTTP/1.1\r\n\r\n")
            .server("a")
            .take();
        let out = Middlebox::with(Rewriter::new().dscp("http", 46).ttl(9)).forward(frames);
        assert_eq!(
            Vec::from_iter(out.iter().map(|frame| (frame[14..16] == class, frame[ttl_at]))),
            [false, false, false, true, true].map(|is| (is, 9))
        );
        assert_eq!(Middlebox::new(engine().verify_checksums(true)).verdicts(out), "+++++");
    }
}

#[test]
fn a_dry_run_changes_nothing() {
    let frames = [datagram(Client, 7, "quiet")];
    assert_eq!(Middlebox::new(engine().dry_run(true).module(|_| Shout)).forward(frames.clone()), frames);
}
