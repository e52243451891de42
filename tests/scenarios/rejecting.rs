//! The resets and ICMP errors that tell the ends of a flow of its drop.

use flowmill::modules::{Firewall, FirewallRules, Rewriter};
use flowmill::rules::{Ids, Rules};
use flowmill::*;
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::encapsulations::{self, over_ip, over_udp};
use flowmill_traffic::wire::{self, ACK, MACS, RST, SYN, ethernet};
use flowmill_traffic::{Frame, Tcp, datagram, endpoint};

use crate::inline::Middlebox;
use crate::support::engine;

fn ruled(action: &str) -> Builder {
    let rule = format!(r#"{action} ip any any -> any any (content:"attack"; sid:1;)"#);
    let ids = Ids::new(&Rules::parse(&rule).unwrap());
    engine().module(move |_| ids.clone())
}

fn firewall(rules: &str) -> Builder {
    let firewall = Firewall::new(&FirewallRules::parse(rules).unwrap());
    engine().module(move |_| firewall.clone())
}

/// Each reply to plain IPv4, after checking its checksums and that its addresses lead where it goes.
fn told(replies: &[Reply]) -> Vec<String> {
    let describe = |reply: &Reply| {
        let frame = &reply.frame;
        assert_eq!(Middlebox::new(engine()).verdicts([frame.clone()]), "+");
        assert_eq!(frame[..12] == MACS, reply.is_onward);
        let number = |at: usize| u32::from_be_bytes(frame[at..at + 4].try_into().unwrap());
        let to = if frame[33] == 1 { "client" } else { "server" };
        match frame[23] {
            6 if frame[47] == RST => format!("{to}: reset {}", number(38)),
            6 => format!("{to}: reset {} ack {}", number(38), number(42)),
            _ => format!("{to}: icmp {}/{} about .{}", frame[34], frame[35], frame[57]),
        }
    };
    replies.iter().map(describe).collect()
}

#[test]
fn a_drop_resets_the_receiver_and_each_reject_tells_its_ends() {
    let (server, client) = ("server: reset 1004 ack 5001", "client: reset 5001");
    let (about_client, about_server) = ("client: icmp 3/3 about .1", "server: icmp 3/3 about .2");
    for (action, resets, errors) in [
        ("drop", &[server][..], &[][..]),
        ("reject", &[server, client], &[about_client]),
        ("rejectsrc", &[server, client], &[about_client]),
        ("rejectdst", &[server], &[about_server]),
        ("REJECTBOTH", &[server, client], &[about_server, about_client]),
    ] {
        let mut middlebox = Middlebox::new(ruled(action));
        assert_eq!(
            told(&middlebox.replies(Tcp::open(7).client("an ").client("attack").take())),
            resets,
            "{action}"
        );
        assert_eq!(told(&middlebox.replies([datagram(Client, 7, "attack")])), errors, "{action}");
        assert_eq!(middlebox.verdicts([datagram(Client, 7, "benign")]), "+");
    }
}

#[test]
fn a_receiver_that_has_missed_its_reset_gets_an_exact_one() {
    let (mut middlebox, mut tcp) = (Middlebox::new(ruled("drop")), Tcp::open(7));
    middlebox.forward(tcp.client("an ").take());
    let challenge = tcp.ack(Server).take();
    middlebox.forward(tcp.client("attack").take());
    assert_eq!(told(&middlebox.replies(challenge)), ["server: reset 1004"]);
    assert_eq!(
        told(&middlebox.replies(tcp.segment(Client, 3, ACK, "attack").take())),
        ["server: reset 1004 ack 5001"]
    );
    assert_eq!(middlebox.replies(tcp.reset(Server).take()), []);
}

#[test]
fn the_firewall_refuses_a_syn_as_a_closed_port_does_and_a_drop_stays_silent() {
    let mut middlebox = Middlebox::new(firewall("drop port 8\naccept port 80\ndefault reject"));
    let syn = |port: u16| Tcp::midstream(port).segment(Client, -1, SYN, "").take();
    assert_eq!(
        told(&middlebox.replies([syn(7), syn(7), syn(8), syn(80)].concat())),
        ["client: reset 0 ack 1001"; 2]
    );
    let [client, server, group] = ["10.0.0.1:1", "10.0.0.2:7", "224.0.0.9:7"].map(endpoint);
    let icmp = |kind: u8| {
        let message = [&[kind, 0][..], &wire::checksum(&[&[kind, 0]]), &[0; 4]].concat();
        ethernet(&wire::ip(client.ip(), server.ip(), 1, &message))
    };
    assert_eq!(told(&middlebox.replies([icmp(8)])), ["client: icmp 3/13 about .1"]);
    let unanswerable = [
        icmp(3),
        ethernet(&wire::udp(client, group, b"a")),
        Tcp::midstream(9).reset(Client).take().remove(0),
    ];
    assert_eq!(middlebox.replies(unanswerable), []);

    let mut middlebox = Middlebox::new(firewall("reject app ssh"));
    let replies = middlebox.replies(Tcp::open(22).server("SSH-2.0-x\r\n").take());
    assert_eq!(told(&replies), ["client: reset 5001 ack 1001", "server: reset 1001"]);
}

#[derive(Clone)]
struct RejectAll;

impl Module for RejectAll {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().packets()
    }

    fn on_packet(&mut self, _: &mut Context<'_, Self>, _: &Packet<'_>) -> Verdict {
        Verdict::Reject
    }
}

#[test]
fn replies_are_limited_in_each_second_but_never_the_first_reset_of_a_receiver() {
    let mut middlebox =
        Middlebox::new(engine().limits(|limits| limits.replies_per_second = 3).module(|_| RejectAll));
    assert_eq!(middlebox.replies((1..=10).map(|port| datagram(Client, port, "a"))).len(), 3);
    let replies = middlebox.replies((1..=10).flat_map(|port| Tcp::midstream(port).client("a").take()));
    assert_eq!(
        [true, false].map(|way| replies.iter().filter(|reply| reply.is_onward == way).count()),
        [10, 3]
    );
    assert_eq!(
        ["reject.resets", "reject.unreachables", "reject.rate_limit"].map(|name| middlebox.counter(name)),
        [13, 3, 14]
    );
    assert_eq!(middlebox.wait(1).replies([datagram(Client, 1, "a")]).len(), 1);
}

#[test]
fn the_receiver_knows_its_reset_by_the_rewritten_ports() {
    let mut middlebox = Middlebox::new(ruled("reject").module(|_| Rewriter::new().map_port(7, 8)));
    let replies = middlebox.replies(Tcp::open(7).client("attack").take());
    assert_eq!(told(&replies).len(), 2);
    assert_eq!([&replies[0].frame[36..38], &replies[1].frame[34..36]], [[0, 8], [0, 7]]);
}

/// The flows that a watcher finds in a frame whose checksums must all hold.
fn flow_of(link: LinkType, mut frame: Frame) -> String {
    let (sender, flows) = std::sync::mpsc::channel();
    let builder = engine().link_type(link).verify_checksums(true);
    let mut pipeline =
        builder.on_flow_end(move |flow| sender.send(flow.to_string()).unwrap()).into_pipeline().unwrap();
    pipeline.feed(Timestamp::from_secs(1), &mut frame);
    pipeline.finish().unwrap();
    flows.try_iter().collect()
}

#[test]
fn replies_go_through_the_tags_and_tunnels_of_their_packet() {
    let ends = ["[2001:db8::1]:7", "[2001:db8::2]:7"].map(endpoint);
    let packet = wire::tcp(ends, 1, 1, ACK, &[0; 50]);
    let pppoe =
        [&MACS[..], &[0x88, 0x64, 0x11, 0, 0, 1], &wire::len16(packet.len() + 2), &[0, 0x57], &packet]
            .concat();
    let gtp = [&[0x30, 0xFF][..], &wire::len16(packet.len()), &[0, 0, 0, 1]].concat();
    for (frame, has_way_back) in [
        ([&MACS[..], &[0x81, 0, 0, 5, 0x86, 0xDD], &packet].concat(), true),
        (pppoe, true),
        (over_ip(41, &[], &packet), true),
        (over_ip(47, &[0x20, 0, 0x86, 0xDD, 0, 0, 0, 1], &packet), true),
        (over_udp(4789, &[8, 0, 0, 0, 0, 0, 1, 0], &ethernet(&packet)), true),
        (over_udp(2152, &gtp, &packet), false),
    ] {
        let mut middlebox = Middlebox::with(RejectAll);
        let flows: Vec<String> = middlebox
            .replies([frame])
            .into_iter()
            .map(|reply| flow_of(LinkType::ETHERNET, reply.frame))
            .collect();
        let expected = [format!("TCP {} -> {}", ends[0], ends[1]), format!("TCP {} -> {}", ends[1], ends[0])];
        assert_eq!(flows, expected[..1 + usize::from(has_way_back)]);
        assert_eq!(middlebox.counter("reject.unanswerable"), u64::from(!has_way_back));
    }
    for (name, link, frame) in encapsulations::all() {
        let link = LinkType::new(link as u16);
        let builder = engine().link_type(link).verify_checksums(false).module(|_| RejectAll);
        for reply in Middlebox::new(builder).replies([frame]) {
            assert!(flow_of(link, reply.frame).contains("ICMP"), "{name}");
        }
    }
}
