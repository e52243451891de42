//! When flows start and end, and what their events say.

use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::encapsulations::{over_ip, over_udp};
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

#[test]
fn a_flow_event_has_the_state_of_tcp_and_its_gaps() {
    let state = |tcp: &mut Tcp| Seen::tcp(tcp).values("flow", &["/tcp/state"]).remove(0);
    let handshake = Tcp::open(7).take();
    let opening =
        |len: usize| Seen::frames(handshake[..len].to_vec()).values("flow", &["/tcp/state"]).remove(0);
    assert_eq!([1, 2, 3].map(opening), ["syn_sent", "syn_recv", "established"]);
    let talk = || Tcp::open(7).client("ask").server("answer").clone();
    assert_eq!(state(talk().fin(Client)), "fin_wait1");
    assert_eq!(state(talk().fin(Client).ack(Server)), "fin_wait2");
    assert_eq!(state(talk().fin(Client).fin(Server)), "time_wait");
    assert_eq!(state(talk().fin(Server)), "close_wait");
    assert_eq!(state(talk().fin(Server).fin(Client)), "last_ack");
    assert_eq!(state(talk().close()), "closed");
    assert_eq!(state(talk().reset(Server)), "closed");

    let gaps =
        |tcp: &mut Tcp| Seen::tcp(tcp).values("flow", &["/tcp/ts_gap", "/tcp/tc_gap", "/tcp/ts_partial"]);
    assert_eq!(gaps(talk().unseen(Server, 5).server("more")), ["- true true"]);
}

#[test]
fn a_flow_event_counts_the_transactions() {
    let mut tcp = Tcp::open(80);
    tcp.client("GET /a HTTP/1.1\r\n\r\n")
        .server("HTTP/1.1 204 Done\r\n\r\n")
        .client("GET /b HTTP/1.1\r\n\r\n");
    assert_eq!(Seen::tcp(&mut tcp).values("flow", &["/flow/tx_cnt"]), ["2"]);
    assert_eq!(Seen::tcp(Tcp::open(7).client("?")).values("flow", &["/flow/tx_cnt"]), ["-"]);
}

#[test]
fn each_association_of_esp_is_a_flow_on_request() {
    let [near, far] = ["10.0.0.1", "10.0.0.2"].map(|address| address.parse().unwrap());
    let packet =
        |from, to, spi: u32| wire::ethernet(&wire::ip(from, to, 50, &[spi.to_be_bytes(); 6].concat()));
    let frames = [packet(near, far, 0x1234_5678), packet(far, near, 9), packet(near, far, 0x1234_5678)];
    let fields = ["/src_ip", "/spi", "/flow/pkts_toserver", "/flow/pkts_toclient"];
    let seen = Seen::with(engine().key_by_spi(true), source(&Capture::of(frames.clone())));
    assert_eq!(seen.values("flow", &fields), ["10.0.0.1 305419896 2 0", "10.0.0.2 9 1 0"]);
    let ids = seen.values("flow", &["/community_id"]);
    assert_eq!(ids[0], ids[1]);
    assert_eq!(Seen::frames(frames).values("flow", &fields), ["10.0.0.1 - 2 1"]);
}

#[test]
fn bytes_leave_out_the_tunnels_around_a_flow() {
    let frame = datagram(Client, 7, [0; 100]);
    let bytes = |frames: Vec<_>| Seen::frames(frames).values("flow", &["/flow/bytes_toserver"]);
    let in_vxlan = over_udp(4789, &[8, 0, 0, 0, 0, 0, 1, 0], &frame);
    assert_eq!(bytes(vec![frame.clone()]), ["142"]);
    assert_eq!(bytes(wire::fragments(&in_vxlan, 1, 64)), ["142"]);
    assert_eq!(bytes(vec![in_vxlan]), ["142"]);
    assert_eq!(bytes(vec![over_ip(47, &[0, 0, 8, 0], &frame[14..])]), ["128"]);
}
