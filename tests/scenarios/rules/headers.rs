//! Which packets and flows a rule is for.

use flowmill::modules::EveLog;
use flowmill::rules::{Ids, Rules};
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::{Capture, Frame, Tcp, datagram, endpoint, wire};
use serde_json::Value;

use super::{alerts, check, run, written};
use crate::support::{Seen, Shared, engine, source};

#[test]
fn addresses_ports_and_directions() {
    check(
        Tcp::open(8080).client("ping").server("pong").close().take(),
        r#"
        + tcp $HOME_NET any -> $EXTERNAL_NET 8080: content:"ping";
        - tcp any any -> any 8080: content:"pong";
        + tcp any any <> any 8080: content:"pong";
        - tcp any any -> any $HTTP_PORTS: content:"ping";
        + tcp any any -> any !$HTTP_PORTS: content:"ping";
        + tcp 10.0.0.0/30 [1024:] -> [10.0.0.2,192.0.2.1] [80,8000:8100]: content:"ping";
        - tcp any any -> any [8000:8100,!8080]: content:"ping";
        - tcp any :1023 -> any any: content:"ping";
        - tcp [10.0.0.0/8,![10.0.0.1,10.0.0.5]] any -> any any: content:"ping";
        + tcp [!10.0.0.2,!10.0.0.3] any -> any any: content:"ping";
        + tcp 10.0.0.0-10.0.0.1 any -> 10.0.0.0/255.255.255.0 any: content:"ping";
        - tcp !$HOME_NET any -> any any: content:"ping";
        + ip 10.0.0.2 any -> [10.0.0.1,10.9.9.9] any:
        - ip 10.0.0.3 any -> any any:
        + ip: content:"pong"; flow:from_server,established;
        - tcp: content:"pong"; flow:to_server;
        - tcp: content:"ping"; flow:not_established;
        - udp: content:"ping";
        - http: content:"ping";
        - ipv6: content:"ping";
        + tcp: flow:to_client; stream_size:client,=,5; content:"pong";
        - tcp: stream_size:both,>,5;
        "#,
    );
    let mut tcp = Tcp::between(endpoint("[2001:db8::1]:40000"), endpoint("[2001:db8:1::2]:80"));
    check(
        tcp.handshake().client("GET / HTTP/1.1\r\n\r\n").server("HTTP/1.1 204 No\r\n\r\n").close().take(),
        r#"
        + tcp 2001:db8::/48 any -> !2001:db8::/48 any: content:"GET";
        - tcp $HOME_NET any -> any any: content:"GET";
        + http: content:"GET";
        + tcp: app-layer-protocol:http;
        - tcp: app-layer-protocol:!http;
        + tcp: ttl:64;
        "#,
    );
}

#[test]
fn fields_of_ip_tcp_and_icmp() {
    check(
        Tcp::open(22).take(),
        r#"
        + tcp: flags:S; flow:to_server,not_established;
        + tcp: flags:SA; flow:to_client; ack:1001;
        + tcp: flags:+S; flow:to_client;
        - tcp: flags:S; flow:to_client;
        + tcp: flags:S,A; flow:to_client;
        - tcp: flow:established;
        - tcp: flags:*FR;
        - tcp: flags:0;
        + tcp: seq:1000; dsize:0; ttl:>63;
        - tcp: ttl:<64;
        + ip: ip_proto:tcp;
        - ip: ip_proto:!6;
        - ip: sameip;
        - ip: ipopts:any;
        - ip: fragbits:R+;
        - tcp: tcp.mss:>0;
        + tcp: tcp.hdr; content:"|00 16|"; offset:2; depth:2;
        + ip: ipv4.hdr; content:"|0A 00 00 02|"; offset:16; depth:4;
        "#,
    );
    let ping = wire::ip([10, 0, 0, 1].into(), [10, 0, 0, 2].into(), 1, b"\x08\0\0\0\x01\x02\0\x07knock");
    check(
        vec![wire::ethernet(&ping)],
        r#"
        + icmp: itype:8; icode:0; icmp_id:258; icmp_seq:7; content:"knock"; startswith;
        - icmp: itype:>8;
        - icmp: icmp_seq:8;
        + ip: dsize:5;
        - ip any any -> any 0:1023: content:"knock";
        "#,
    );
}

#[test]
fn fragments_are_seen_as_their_datagram() {
    let whole = datagram(Client, 7, "a text that is longer than a fragment");
    let rules = [
        r#"udp: content:"longer than a fragment";"#,
        "ip: fragbits:M+;",
        "ip: fragoffset:>0;",
        "ip: flow:no_frag;",
        "ip: fragoffset:0;",
    ];
    assert_eq!(alerts(&rules, wire::fragments(&whole, 1, 16)), [1, 2, 3, 5]);
    assert_eq!(alerts(&rules, vec![whole]), [1, 4, 5]);
}

#[test]
fn a_rule_without_conditions_matches_once_in_each_direction() {
    let rules = ["ip:", "udp: flow:to_server;", "udp: flow:established;"];
    let frames = [Client, Client, Server, Client].map(|sender| datagram(sender, 7, "x"));
    assert_eq!(alerts(&rules, frames.into()), [1, 2, 2, 1, 3, 2, 3]);
}

#[test]
fn long_lists_of_rules_are_looked_up_by_address_whatever_else_they_say() {
    let ends = ["10.0.0.1:40000", "192.0.2.77:80"].map(flowmill_traffic::endpoint);
    let frames = flowmill_traffic::Tcp::between(ends[0], ends[1])
        .handshake()
        .client("GET /word HTTP/1.1\r\n\r\n")
        .take();
    for (arrow, options) in [
        ("->", "flow:established,to_server;"),
        ("->", "flags:S;"),
        ("->", r#"content:"word";"#),
        ("<>", r#"http.uri; content:"word";"#),
    ] {
        let rule = |host: u32| match arrow {
            "->" => format!("tcp any any -> 192.0.2.{host} 80: {options}"),
            _ => format!("tcp 192.0.2.{host} any <> any any: {options}"),
        };
        let rules: Vec<String> = (1..=200).map(rule).collect();
        let rules: Vec<&str> = rules.iter().map(String::as_str).collect();
        assert_eq!(super::alerts(&rules, frames.clone()), [77], "{options}");
    }
}

#[test]
fn an_icmp_header_has_the_addresses_of_a_router_advertisement() {
    let message = [9, 0, 0, 0, 1, 2, 0, 10, 192, 0, 2, 1, 0, 0, 0, 0, 0xAA];
    let [from, to] = ["10.0.0.1", "10.0.0.2"].map(|text| text.parse().unwrap());
    let frame = flowmill_traffic::wire::ethernet(&flowmill_traffic::wire::ip(from, to, 1, &message));
    let cases = r#"
        + icmp: icmpv4.hdr; content:"|00 0a c0 00 02 01|";
        - icmp: icmpv4.hdr; content:"|aa|";
    "#;
    check(vec![frame], cases);
}

#[test]
fn rules_on_addresses_see_the_ends_of_tunnels_too() {
    let [inner, outer] = [["10.0.0.1:4000", "10.0.0.2:7"], ["203.0.113.1:4000", "192.0.2.1:4789"]]
        .map(|ends| ends.map(endpoint));
    let packet = wire::udp(inner[0], inner[1], b"flour");
    let vxlan = [&[8, 0, 0, 0, 0, 0, 1, 0], &wire::ethernet(&packet)[..]].concat();
    let tunnels = [
        (wire::ip(outer[0].ip(), outer[1].ip(), 4, &packet), "IP-in-IP 0 1"),
        (wire::udp(outer[0], outer[1], &vxlan), "UDP 4789 1"),
    ];
    for (wrapped, shown) in tunnels {
        let ids = Ids::new(&Rules::parse(&written([r#"udp: content:"flour";"#])).unwrap());
        let fields = ["/tunnel/proto", "/tunnel/dest_port", "/tunnel/depth"];
        assert_eq!(run(ids, vec![wire::ethernet(&wrapped)]).values("alert", &fields), [shown]);
        let fired = |rules: &[&str]| {
            let ids = Ids::new(&Rules::parse(&written(rules.iter().copied())).unwrap()).enforce(true);
            let seen = run(ids, vec![wire::ethernet(&wrapped); 2]);
            (seen.values("alert", &["/alert/signature_id", "/src_ip"]), seen.report.dropped.total())
        };
        assert_eq!(fired(&["drop ip 203.0.113.0/24 any -> any any:"]), (vec!["1 203.0.113.1".into()], 2));
        assert_eq!(fired(&["ip:"]).0, ["1 203.0.113.1", "1 10.0.0.1"]);
        assert_eq!(fired(&["ip:", "pass ip 203.0.113.1 any -> any any:"]).0, ["1 10.0.0.1"]);
    }
}

#[test]
fn a_tunnel_of_ip_in_ip_has_one_flow_event_for_all_that_it_carries() {
    let [here, there, elsewhere] =
        ["203.0.113.1:0", "192.0.2.1:0", "192.0.2.9:0"].map(|end| endpoint(end).ip());
    let mut frames: Vec<Frame> = Vec::new();
    for host in 1..=20 {
        let (client, server) = (endpoint(&format!("10.0.0.{host}:4000")), endpoint("10.0.1.1:7"));
        let reply = wire::udp(server, client, b"meal");
        frames.push(wire::ethernet(&wire::ip(here, there, 4, &wire::udp(client, server, b"flour"))));
        // Some replies come back through the tunnel, some through another, and some through none.
        frames.push(wire::ethernet(&match host % 4 {
            0 => reply,
            1 => wire::ip(elsewhere, here, 4, &reply),
            _ => wire::ip(there, here, 4, &reply),
        }));
    }
    // The flows of the first tunnel are dropped at their first packet, and their later packets still count.
    let ids =
        Ids::new(&Rules::parse(&written(["drop ip 203.0.113.1 any -> any any:"])).unwrap()).enforce(true);
    let seen = run(ids.clone(), frames.clone());
    let fields = [
        "/carried_flows",
        "/proto",
        "/src_ip",
        "/flow/pkts_toserver",
        "/flow/pkts_toclient",
        "/flow/bytes_toserver",
        "/flow/alerted",
    ];
    let mut tunnels = seen.values("flow", &fields);
    assert_eq!(tunnels.len(), 22);
    tunnels.retain(|event| !event.starts_with('-'));
    assert_eq!(tunnels, ["5 IP-in-IP 192.0.2.9 5 0 330 false", "20 IP-in-IP 203.0.113.1 20 10 1340 true"]);

    let log = Shared::default();
    let builder = engine().pipelines(3).pin(false).module(move |_| ids.clone()).module(|_| EveLog::new());
    builder.output(log.clone()).run(source(&Capture::of(frames))).unwrap();
    let events: Vec<Value> = log.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(events, seen.events);
}

#[test]
fn only_eight_tunnels_are_counted_for_one_flow() {
    let datagram = wire::udp(endpoint("10.0.0.1:4000"), endpoint("10.0.1.1:7"), b"flour");
    let through = |host: u8| {
        let ends = [format!("203.0.113.{host}:0"), "192.0.2.1:0".into()].map(|end| endpoint(&end).ip());
        wire::ethernet(&wire::ip(ends[0], ends[1], 4, &datagram))
    };
    let seen = Seen::frames((1..=10).map(through));
    assert_eq!(seen.values("flow", &["/carried_flows"]).iter().filter(|flows| *flows == "1").count(), 8);
    assert_eq!(seen.report.counters.get("flow.tunnel_limit"), 2);
}

#[test]
fn checksums_and_calls_of_rpc() {
    let call: Vec<u8> = [7u32, 0, 2, 100_000, 2, 3].into_iter().flat_map(u32::to_be_bytes).collect();
    let frame = wire::ethernet(&wire::udp(endpoint("10.0.0.1:700"), endpoint("10.0.0.2:111"), &call));
    check(
        vec![frame.clone()],
        "+ udp: rpc:100000;
        + udp: rpc:100000, *, 3;
        - udp: rpc:100000, 3;
        - udp: rpc:100003;
        + ip: ipv4-csum:valid; udpv4-csum:valid; tos:!x20;
        - ip: udpv4-csum:invalid;
        - ip: udpv6-csum:valid;
        - ip: tcpv4-csum:valid;
        - ip: ip_proto:vrrp;",
    );
    let mut damaged = frame;
    // The time to live, and the type of the message.
    for place in [22, 49] {
        damaged[place] ^= 1;
    }
    check(vec![damaged], "+ ip: ipv4-csum:invalid; udpv4-csum:invalid;\n- udp: rpc:100000;");
    check(Tcp::open(111).client([&[0x80, 0, 0, 24], &call[..]].concat()).take(), "+ tcp: rpc:100000, 2, 3;");
}
