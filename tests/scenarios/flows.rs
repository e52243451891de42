//! When flows start and end, and what their events say.

use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::wire::{self, SYN};
use flowmill_traffic::{Capture, Tcp, datagram, endpoint, interleave, workload};

use crate::support::{Seen, engine, source};

#[test]
fn a_flow_event_counts_each_direction() {
    let seen = Seen::tcp(Tcp::open(7).client("12345").server("6").close());
    let fields = ["/timestamp", "/src_ip", "/dest_port", "/proto", "/app_proto", "/flow/state"];
    assert_eq!(
        seen.values("flow", &fields),
        ["2026-01-01T00:00:00.000070+0000 10.0.0.1 7 TCP failed closed"]
    );
    let counts =
        ["/flow/pkts_toserver", "/flow/pkts_toclient", "/flow/bytes_toserver", "/flow/bytes_toclient"];
    assert_eq!(seen.values("flow", &counts), ["5 3 275 163"]);
    assert!(seen.events[0]["flow_id"].as_u64().unwrap() < 1 << 51);
}

#[test]
fn each_kind_of_flow_outlasts_its_timeout_and_no_more() {
    let udp = [datagram(Client, 7, "?"), datagram(Server, 7, "!")];
    let mut open = Tcp::open(7);
    let later = open.clone().ack(Client).take().remove(3);
    for (frames, later, timeout) in [
        (open.clone().take(), &later, 3600),
        (open.close().take(), &later, 5),
        (Tcp::open(7).take()[..1].to_vec(), &later, 60),
        (udp[..1].to_vec(), &udp[0], 60),
        (udp.to_vec(), &udp[0], 300),
    ] {
        let after = |wait| Seen::capture(&Capture::of(frames.clone()).wait(wait).then([later.clone()]));
        assert_eq!(after(timeout).values("flow", &["/flow/reason"]), ["shutdown"]);
        assert_eq!(after(timeout + 2).values("flow", &["/flow/reason"]), ["timeout", "shutdown"]);
    }
}

#[test]
fn a_flood_of_syns_evicts_its_own_kind_first() {
    let mut kept = Tcp::open(7);
    let syn = |port: u16| {
        let client = endpoint(&format!("10.9.9.9:{port}"));
        Tcp::between(client, endpoint("10.0.0.2:80")).segment(Client, -1, SYN, "").take()
    };
    let capture = Capture::of(kept.client("still ").take()).then((1..=100).flat_map(syn));
    let builder = engine().limits(|limits| limits.flows = 10);
    let seen = Seen::with(builder, source(&capture.then(kept.client("here").take())));
    assert_eq!(seen.report.counters.get("flow.evicted"), 91);
    assert!(seen.streams.iter().any(|streams| streams[0] == "still here"));
}

#[test]
fn flows_stay_apart_while_the_table_grows() {
    let talk = |number: u32| workload::connection(number, 7).client("n").client(number.to_string()).take();
    let capture = Capture::of(interleave((0..20_000).map(talk), 5000));
    let builder = engine().limits(|limits| limits.flows = 30_000);
    let seen = Seen::with(builder, source(&capture));
    assert!(seen.streams.iter().map(|streams| streams[0].clone()).eq((0..20_000).map(|n| format!("n{n}"))));
}

#[test]
fn an_echo_and_its_reply_are_one_flow() {
    let icmp = |from: u8, to: u8, kind: u8| {
        wire::ethernet(&wire::ip(
            [10, 0, 0, from].into(),
            [10, 0, 0, to].into(),
            1,
            &[kind, 0, 0, 0, 0, 1, 0, 1],
        ))
    };
    let seen = Seen::frames([icmp(2, 1, 8), icmp(1, 2, 0)]);
    let fields = ["/proto", "/src_ip", "/src_port", "/icmp_type", "/flow/pkts_toclient"];
    assert_eq!(seen.values("flow", &fields), ["ICMP 10.0.0.2 - 8 1"]);
}

#[test]
fn the_protocol_corrects_the_guess_of_who_the_client_is() {
    let mut tcp = Tcp::between(endpoint("10.0.0.1:999"), endpoint("10.0.0.2:60000"));
    let seen = Seen::tcp(tcp.server("HTTP/1.1 204 No Content\r\n\r\n"));
    assert_eq!(seen.values("flow", &["/src_port", "/app_proto"]), ["999 http"]);
}
