//! Which segments open and end a TCP connection, and which connection a segment belongs to.

use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::encapsulations::{over_ip, over_udp};
use flowmill_traffic::wire::{ACK, RST, SYN};
use flowmill_traffic::{Capture, Frame, Tcp, interleave};

use crate::support::{Seen, engine, source};

fn numbered(client: u32, server: u32) -> Tcp {
    Tcp::midstream(7).numbers(client, server).clone()
}

fn on_vlan(id: u8, frames: Vec<Frame>) -> Vec<Frame> {
    frames.iter().map(|frame| [&frame[..12], &[0x81, 0, 0, id], &frame[12..]].concat()).collect()
}

/// The state of the connection, and why its flow ended, if nothing but another flow's packet follows.
fn fate(tcp: &mut Tcp) -> String {
    let other = flowmill_traffic::datagram(Client, 9, "later");
    let seen = Seen::capture(&Capture::of(tcp.take()).wait(100).then([other]));
    seen.values("flow", &["/flow/state", "/flow/reason"]).remove(0)
}

#[test]
fn only_a_reset_with_the_expected_number_ends_a_connection() {
    let talk = || Tcp::open(7).client("ask").server("answer").ack(Client).clone();
    assert_eq!(fate(talk().reset(Server)), "closed timeout");
    assert_eq!(fate(talk().fin(Server).reset(Server)), "closed timeout");
    assert_eq!(fate(talk().fin(Server).ack(Client).segment(Server, 6, RST, "")), "closed timeout");
    for offset in [-100_000, 5, 7, 900, 1 << 29] {
        assert_eq!(fate(talk().segment(Server, offset, RST, "")), "established shutdown", "{offset}");
    }
    let seen = Seen::tcp(talk().segment(Client, 900, RST | ACK, ""));
    assert_eq!(seen.report.counters.get("tcp.ignored_resets"), 1);
}

#[test]
fn a_reset_counts_where_the_capture_lost_data_before_it() {
    assert_eq!(fate(Tcp::open(7).unseen(Server, 500).ack(Client).reset(Server)), "closed timeout");
    assert_eq!(fate(Tcp::open(7).unseen(Server, 500).server("end").reset(Server)), "closed timeout");
}

#[test]
fn a_refusal_must_acknowledge_the_syn() {
    let syn = || Tcp::midstream(7).segment(Client, -1, SYN, "").clone();
    assert_eq!(fate(syn().reset(Server)), "closed timeout");
    assert_eq!(fate(syn().unseen(Client, 99).reset(Server)), "new timeout");
}

#[test]
fn data_that_goes_on_after_a_reset_shows_that_it_was_ignored() {
    let reset = || Tcp::open(7).client("ask").server("one").reset(Client).clone();
    assert_eq!(fate(reset().client("again")), "established shutdown");
    assert_eq!(fate(reset().server("two").ack(Client)), "established shutdown");
    assert_eq!(fate(reset().server("in flight").reset(Client)), "closed timeout");

    let mut tcp = reset();
    let capture = Capture::of(tcp.server("two").take()).wait(600).then(tcp.server("three").take());
    assert_eq!(Seen::capture(&capture).streams, [["ask", "onetwothree"]]);
}

#[test]
fn of_several_syn_acks_the_acknowledged_one_counts() {
    for numbers in [[5000, 3_000_000_000, 77], [5000, 5100, 4900]] {
        for chosen in numbers {
            let mut frames = numbered(1000, 0).segment(Client, -1, SYN, "").take();
            frames.extend(
                numbers.map(|n| numbered(1000, n).segment(Server, -1, SYN | ACK, "").take()).concat(),
            );
            frames.extend(numbered(1000, chosen).ack(Client).client("ask").server("answer").close().take());
            assert_eq!(Seen::frames(frames).streams, [["ask", "answer"]], "{chosen} of {numbers:?}");
        }
    }
}

#[test]
fn a_syn_or_syn_ack_that_nobody_acknowledges_changes_nothing() {
    let talk = Tcp::open(7).client("ask").server("answer").client(" more").close().take();
    let strays = [
        numbered(1000, 9_000_000).segment(Server, -1, SYN | ACK, "").take(),
        numbered(7_000_000, 9_000_000).segment(Server, -1, SYN | ACK, "junk").take(),
        numbered(7_000_000, 0).segment(Client, -1, SYN, "junk").take(),
    ];
    for stray in strays {
        for at in 2..=6 {
            let frames = [&talk[..at], &stray, &talk[at..]].concat();
            assert_eq!(Seen::frames(frames).streams, [["ask more", "answer"]], "before frame {at}");
        }
    }
}

#[test]
fn a_new_connection_takes_the_ports_of_an_open_one_once_the_client_accepts_it() {
    let first = Tcp::open(7).client("first").server("1").take();
    let with_fixed_number = numbered(1000, 88_000).handshake().client("second").server("2").take();
    let with_lost_syn = numbered(77_000, 88_000).handshake().client("second").server("2").take().split_off(1);
    for second in [with_fixed_number, with_lost_syn] {
        assert_eq!(Seen::frames([first.clone(), second].concat()).streams, [["first", "1"], ["second", "2"]]);
    }
}

#[test]
fn connections_with_one_tuple_on_different_paths_stay_apart() {
    type Path = fn(u8, Vec<Frame>) -> Vec<Frame>;
    let paths: [Path; 3] = [
        on_vlan,
        |id, frames| frames.iter().map(|frame| over_udp(4789, &[8, 0, 0, 0, 0, 0, id, 0], frame)).collect(),
        |id, frames| {
            frames.iter().map(|frame| over_ip(47, &[0x20, 0, 8, 0, 0, 0, 0, id], &frame[14..])).collect()
        },
    ];
    for path in paths {
        for (step, skipped) in [(100, 0), (900_000_000, 0), (900_000_000, 3)] {
            let tenant = |id: u8| {
                let mut tcp = numbered(u32::from(id) * step, 5000 + u32::from(id) * step);
                tcp.handshake()
                    .client("ask ")
                    .client(id.to_string())
                    .server("answer ")
                    .server(id.to_string());
                path(id, tcp.close().take().split_off(skipped))
            };
            let seen = Seen::frames(interleave((0..3).map(tenant), 3));
            assert_eq!(seen.streams, [0, 1, 2].map(|id| [format!("ask {id}"), format!("answer {id}")]));
        }
    }
}

#[test]
fn a_connection_seen_on_several_paths_stays_one() {
    let talk =
        |number: u32| numbered(number, !number).handshake().client("ask").server("answer").close().take();
    let both_sides = |id: u8, number: u32| [on_vlan(id, talk(number)), on_vlan(id + 1, talk(number))];
    assert_eq!(Seen::frames(interleave(both_sides(10, 1), 2)).streams, [["ask", "answer"]]);

    let two_tenants = [both_sides(10, 1), both_sides(20, 900_000_000)].concat();
    assert_eq!(Seen::frames(interleave(two_tenants, 4)).streams, [["ask", "answer"]; 2]);

    let each_way_its_own = talk(1).into_iter().flat_map(|frame| on_vlan(frame[29], vec![frame]));
    assert_eq!(Seen::frames(each_way_its_own).streams, [["ask", "answer"]]);
}

#[test]
fn a_connection_outlives_another_on_its_tuple() {
    let brief = on_vlan(1, Tcp::open(7).client("brief").close().take());
    let mut long = numbered(900_000_000, 77);
    let start = on_vlan(2, long.handshake().client("lo").take());
    let capture = Capture::of(brief).then(start).wait(30).then(on_vlan(2, long.client("ng").take()));
    assert_eq!(Seen::capture(&capture).streams, [["brief", ""], ["long", ""]]);
}

#[test]
fn the_connections_on_one_tuple_are_limited() {
    let syn = |id: u8| on_vlan(id, numbered(u32::from(id) << 24, 0).segment(Client, -1, SYN, "").take());
    let seen = Seen::with(engine(), source(&Capture::of((1..=70).flat_map(syn))));
    assert_eq!((seen.report.flows, seen.report.counters.get("tcp.tuple_limit")), (64, 6));
}

#[test]
fn datagrams_with_one_tuple_are_told_apart_by_their_vlans() {
    let ask = |id: u8| on_vlan(id, vec![flowmill_traffic::datagram(Client, 7, "ask")]);
    let answer = |id: u8| on_vlan(id, vec![flowmill_traffic::datagram(Server, 7, "answer")]);
    let flows = |frames: &[Vec<Frame>]| {
        Seen::frames(frames.concat())
            .values("flow", &["/vlan/0", "/flow/pkts_toserver", "/flow/pkts_toclient"])
    };
    assert_eq!(flows(&[ask(1), ask(2), answer(2), ask(2), ask(1), answer(1), ask(2)]), ["1 2 1", "2 3 1"]);
    assert_eq!(flows(&[ask(1), answer(2), ask(1), answer(2)]), ["1 2 2"]);

    let mut routed = ask(2);
    // The time to live.
    routed[0][26] -= 1;
    assert_eq!(flows(&[ask(1), routed, answer(2), answer(1)]), ["1 2 2"]);

    let seen = Seen::frames((0..70).flat_map(ask));
    assert_eq!((seen.report.flows, seen.report.counters.get("tcp.tuple_limit")), (64, 6));
}
