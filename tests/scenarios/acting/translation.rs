//! Flows that have other ends behind the engine. Each result is compared with a packet that was built that way.

use std::collections::HashSet;
use std::net::SocketAddr;

use flowmill::modules::{EveLog, Firewall, FirewallRules};
use flowmill::*;
use flowmill_traffic::wire::{self, ACK, SYN, ethernet, fragments};
use flowmill_traffic::{Tcp, endpoint};

use super::{Call, REQUEST, RESPONSE, deciding, scripted};
use crate::inline::{Middlebox, ips};
use crate::support::Shared;

/// The client, the address that it knows, and the same two as the server knows them.
fn ends(is_ipv6: bool) -> [SocketAddr; 4] {
    match is_ipv6 {
        false => ["10.0.0.1:999", "192.0.2.1:80", "198.51.100.1:2000", "172.16.0.1:8080"].map(endpoint),
        true => ["[fd00::1]:999", "[2001:db8::1]:80", "[2001:db8::9]:2000", "[fc00::1]:8080"].map(endpoint),
    }
}

fn translating(client: SocketAddr, server: SocketAddr) -> Builder {
    scripted(move |cx, call| {
        if matches!(call, Call::Start) && cx.flow.server().port() == 80 {
            cx.translate(client, server);
        }
    })
}

/// A connection as it arrives, and as it must leave. The frames alternate but for the third, which is the client's.
fn connection([client, public, source, server]: [SocketAddr; 4]) -> [Vec<Vec<u8>>; 2] {
    let [near, far] = [(client, public), (source, server)].map(|(client, server)| {
        Tcp::between(client, server).handshake().client(REQUEST).server(RESPONSE).take()
    });
    let mixed = |first: &[Vec<u8>], second: &[Vec<u8>]| {
        Vec::from_iter(
            (0..5).map(|at| if at == 1 || at == 4 { second[at].clone() } else { first[at].clone() }),
        )
    };
    [mixed(&near, &far), mixed(&far, &near)]
}

#[test]
fn both_directions_are_one_flow_for_the_firewall_the_rules_and_the_log() {
    for ends in [false, true].map(ends) {
        let firewall = Firewall::new(&FirewallRules::parse("accept tcp port 80\ndefault drop").unwrap());
        let rules = ips(&[
            "http: http.method; content:\"GET\"; flowbits:set,a; noalert;",
            "http: flowbits:isset,a; http.stat_code; content:\"200\";",
        ]);
        let log = Shared::default();
        let engine =
            translating(ends[2], ends[3]).module(move |_| firewall.clone()).module(move |_| rules.clone());
        let mut middlebox =
            Middlebox::new(engine.module(|_| EveLog::new().only(["http"])).output(log.clone()));
        let [arriving, leaving] = connection(ends);
        assert_eq!(middlebox.forward(arriving), leaving);
        let report = middlebox.pipeline.finish().unwrap();
        assert_eq!((report.flows, report.alerts), (1, 1));
        let event: serde_json::Value = serde_json::from_str(&log.text()).unwrap();
        assert_eq!(
            (&event["dest_port"], &event["http"]["url"], &event["http"]["status"]),
            (&80.into(), &"/".into(), &200.into())
        );
    }
}

#[test]
fn a_whole_connection_may_come_in_one_batch() {
    let ends = ends(false);
    let [arriving, leaving] = connection(ends);
    let mut batch =
        Vec::from_iter(arriving.into_iter().map(|frame| Frame::new(frame, Timestamp::from_secs(1))));
    Middlebox::new(translating(ends[2], ends[3])).pipeline.forward_batch(&mut batch);
    assert_eq!(Vec::from_iter(batch.into_iter().map(|frame| frame.bytes.into_vec())), leaving);
}

/// An error that says "too big" or "fragmentation needed".
fn error(from: SocketAddr, to: SocketAddr, quoted: &[u8]) -> Vec<u8> {
    let (protocol, kind) = if to.is_ipv6() { (58, [2, 0]) } else { (1, [3, 4]) };
    let mut message = [&kind[..], &[0, 0, 0, 0, 5, 0], quoted].concat();
    let header = wire::ip(from.ip(), to.ip(), protocol, &message);
    let pseudo = if to.is_ipv6() { [&header[8..40], &header[4..6], &[0, 58]].concat() } else { Vec::new() };
    let sum = wire::checksum(&[&pseudo, &message]);
    message[2..4].copy_from_slice(&sum);
    ethernet(&wire::ip(from.ip(), to.ip(), protocol, &message))
}

#[test]
fn errors_about_either_direction_are_translated_with_what_they_quote() {
    for ends @ [client, public, source, server] in [false, true].map(ends) {
        let router = endpoint(if client.is_ipv6() { "[2001:db8::77]:0" } else { "203.0.113.77:0" });
        let header_len = if client.is_ipv6() { 40 } else { 20 };
        for len in [header_len + 8, header_len + 24] {
            let quoted = |from, to| wire::tcp([from, to], 1, 1, ACK, b"data")[..len].to_vec();
            let mut middlebox = Middlebox::new(translating(source, server));
            middlebox.forward(connection(ends)[0].clone());
            for [before, after] in [
                [
                    error(router, source, &quoted(source, server)),
                    error(router, client, &quoted(client, public)),
                ],
                [
                    error(server, source, &quoted(source, server)),
                    error(public, client, &quoted(client, public)),
                ],
                [
                    error(router, public, &quoted(public, client)),
                    error(router, server, &quoted(server, source)),
                ],
                [
                    error(client, public, &quoted(public, client)),
                    error(source, server, &quoted(server, source)),
                ],
            ] {
                assert_eq!(middlebox.forward([before]), [after]);
            }
        }
    }
}

#[test]
fn a_reset_reaches_each_end_under_the_addresses_that_it_knows() {
    let ends @ [client, public, source, server] = ends(false);
    let engine = deciding(move |cx, call| match call {
        Call::Start => {
            cx.translate(source, server);
            Verdict::Pass
        }
        Call::Head if cx.direction() == Some(Direction::ToClient) => {
            assert_eq!(cx.translation(), Some((source, server)));
            Verdict::Reject
        }
        _ => Verdict::Pass,
    });
    let replies = Middlebox::new(engine).replies(connection(ends)[0].clone());
    let route = |frame: &[u8]| frame[26..38].to_vec();
    let expected =
        [[public, client], [source, server]].map(|ends| route(&ethernet(&wire::tcp(ends, 0, 0, 0, b""))));
    assert_eq!(Vec::from_iter(replies.iter().map(|reply| route(&reply.frame))), expected);
}

#[test]
fn a_flow_that_would_take_anothers_ends_is_dropped_until_they_are_free() {
    let [client, public, source, server] = ends(false);
    let syn = |from| ethernet(&wire::tcp([from, public], 1, 0, SYN, b""));
    let other = endpoint("10.0.0.2:999");
    let mut middlebox = Middlebox::new(translating(source, server));
    assert_eq!(middlebox.verdicts([syn(client)]) + &middlebox.wait(40).verdicts([syn(other)]), "+-");
    assert_eq!(
        (middlebox.wait(30).verdicts([syn(other)]), middlebox.counter("translate.conflict")),
        ("+".into(), 1)
    );
    assert_eq!(Middlebox::new(translating(ends(true)[2], server)).verdicts([syn(client)]), "-");
}

#[test]
fn on_several_pipelines_replies_errors_and_fragments_find_their_flows() {
    let [_, public, source, server] = ends(false);
    for keeps_clients in [true, false] {
        let engine = scripted(move |cx, call| {
            if matches!(call, Call::Start) && cx.flow.server() == public {
                cx.translate(
                    if keeps_clients { cx.flow.client() } else { SocketAddr::new(source.ip(), 0) },
                    server,
                );
            }
        });
        let (mut steerer, mut pipelines) = engine.inline(true).into_pipelines(4).unwrap();
        let mut forward = |frames: Vec<Vec<u8>>| {
            let mut out = Vec::new();
            for frame in frames {
                steerer.steer(Frame::new(frame, Timestamp::from_secs(1)), |index, frame| {
                    let mut batch = vec![frame];
                    pipelines[index].forward_batch(&mut batch);
                    out.extend(batch.iter().flat_map(Frame::outgoing).map(|(frame, _)| frame.to_vec()));
                });
            }
            out
        };
        let mut sources = HashSet::new();
        for number in 0..500 {
            let client = SocketAddr::from(([10, 0, 0, number as u8 % 5], 5000 + number));
            let sent = forward(vec![ethernet(&wire::udp(client, public, b"ask"))]).remove(0);
            let seen = SocketAddr::from((
                <[u8; 4]>::try_from(&sent[26..30]).unwrap(),
                u16::from_be_bytes([sent[34], sent[35]]),
            ));
            assert!(sources.insert(seen) && seen.port() >= 1024 && (seen == client) == keeps_clients);
            let reply = |from, to| fragments(&ethernet(&wire::udp(from, to, &[7; 100])), number, 56);
            assert_eq!(forward(reply(server, seen)), reply(public, client));
            assert_eq!(
                forward(vec![error(server, seen, &sent[14..])]),
                [error(public, client, &wire::udp(client, public, b"ask"))]
            );
        }
        assert!(pipelines.iter().all(|pipeline| pipeline.report().flows > 80));
    }
}
