//! What rules remember, thresholds, and what an alert says.

use std::sync::mpsc::channel;

use flowmill::Direction;
use flowmill::rules::{Ids, Rules};
use flowmill_traffic::Sender::Client;
use flowmill_traffic::{Capture, Tcp, datagram, endpoint, wire};
use serde_json::json;

use super::{alerts, sids, with, written};
use crate::support::{Seen, engine, source};

#[test]
fn bits_and_integers_follow_the_order_of_the_stream() {
    let rules = [
        r#"tcp: content:"data"; flowbits:isset,in;"#,
        r#"tcp: content:"data"; flowbits:isnotset,in;"#,
        r#"tcp: content:"login"; flowbits:set,in; flowbits:noalert;"#,
        r#"tcp: content:"logout"; flowbits:unset,in; noalert;"#,
        r#"tcp: content:"data"; flowint:count,+,1; noalert;"#,
        r#"tcp: content:"data"; flowint:count,==,3;"#,
        r#"tcp: content:"flip"; flowbits:toggle,in; noalert;"#,
        r#"tcp: content:"end"; flowbits:isset,other|in;"#,
    ];
    let mut tcp = Tcp::open(7);
    let frames = ["data.", "login data.", "logout.", "data.", "end.", "flip.", "end."]
        .iter()
        .fold(&mut tcp, |tcp, text| tcp.client(text).server("ok"));
    assert_eq!(alerts(&rules, frames.take()), [2, 1, 2, 6, 8]);
}

#[test]
fn a_bit_of_a_request_is_seen_by_its_response() {
    let rules = [
        r#"http: flowbits:isset,exe; file.data; content:"MZ"; depth:2;"#,
        r#"http: http.uri; content:".jpg"; flowbits:set,exe; noalert;"#,
    ];
    let fetch = |name: &str| {
        Tcp::open(80)
            .client(format!("GET /{name} HTTP/1.1\r\n\r\n"))
            .server("HTTP/1.1 200 OK\r\n\r\nMZ..")
            .close()
            .take()
    };
    assert_eq!((alerts(&rules, fetch("a.jpg")), alerts(&rules, fetch("a.exe"))), (vec![1], vec![]));
}

fn from(host: u8, port: u16, text: &str) -> Vec<u8> {
    wire::ethernet(&wire::udp(
        endpoint(&format!("10.0.0.{host}:{port}")),
        endpoint("10.0.0.99:7"),
        text.as_bytes(),
    ))
}

#[test]
fn a_hosts_bit_spans_flows_until_it_expires() {
    let rules = written([
        r#"udp: content:"knock"; xbits:set,seen,track ip_src,expire 10; noalert;"#,
        r#"udp: content:"enter"; xbits:isset,seen,track ip_src;"#,
    ]);
    let capture = Capture::of([
        from(1, 1000, "enter"),
        from(1, 1001, "knock"),
        from(2, 1002, "enter"),
        from(1, 1003, "enter"),
    ]);
    let seen = Seen::with(with(&rules), source(&capture.wait(11).then([from(1, 1004, "enter")])));
    assert_eq!(seen.values("alert", &["/src_port"]), ["1003"]);
}

#[test]
fn thresholds_choose_among_the_matches_of_their_time() {
    let burst =
        |first: u16| (first..first + 5).map(|port| from(1, port, "x")).chain([from(2, first + 5, "x")]);
    let capture = Capture::of(burst(1)).wait(61).then(burst(11));
    for (option, ports) in [
        ("threshold:type limit, track by_src, count 2", "1 2 6 11 12 16"),
        ("threshold:type limit, track by_dst, count 2", "1 2 11 12"),
        ("threshold:type threshold, track by_src, count 2", "2 4 12 14"),
        ("threshold:type both, track by_both, count 2", "2 12"),
        ("threshold:type both, track by_rule, count 6", "6 16"),
        ("detection_filter:track by_src, count 3", "4 5 14 15"),
    ] {
        let rules = written([&*format!(r#"udp: content:"x"; {option}, seconds 60;"#)]);
        assert_eq!(
            Seen::with(with(&rules), source(&capture)).values("alert", &["/src_port"]).join(" "),
            ports,
            "{option}"
        );
    }
}

#[test]
fn a_pass_spares_its_packet_or_the_rest_of_its_flow() {
    let rules = [r#"ip: content:"bad";"#, r#"pass ip: content:"friend";"#];
    assert_eq!(
        alerts(&rules, ["bad", "bad friend", "bad"].map(|text| datagram(Client, 7, text)).into()),
        [1, 1]
    );
    assert_eq!(alerts(&rules, Tcp::open(7).client("bad").client("bad friend").server("bad").take()), [1]);
}

const RULE: &str = r#"drop http any any -> any any (msg:"Say \"no\"\; twice"; http.stat_code; content:"403"; target:dest_ip;
    classtype:policy-violation; reference:url,example.org; metadata:tag b, kind "c", tag a; gid:2; sid:7; rev:3;)"#;

fn refusal() -> Capture {
    Capture::of(
        Tcp::open(80)
            .client("GET /x HTTP/1.1\r\nHost: h\r\n\r\n")
            .server("HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n")
            .take(),
    )
}

#[test]
fn an_alert_follows_its_packet_and_describes_its_rule() {
    let rules = RULE.replace('\n', "") + "\n" + &written([r#"http: http.uri; content:"/x"; priority:2;"#]);
    let seen = Seen::with(with(&rules), source(&refusal()));
    assert_eq!(sids(&seen), [1, 7]);
    assert_eq!(
        seen.values(
            "alert",
            &[
                "/src_port",
                "/direction",
                "/app_proto",
                "/http/hostname",
                "/http/url",
                "/http/status",
                "/alert/severity"
            ]
        ),
        ["40000 to_server http h /x 403 2", "80 to_client http h /x 403 1"]
    );
    assert_eq!(
        seen.messages("alert")[1],
        json!({
            "action": "allowed", "gid": 2, "signature_id": 7, "rev": 3, "signature": "Say \"no\"; twice",
            "category": "Potential Corporate Privacy Violation", "severity": 1,
            "source": { "ip": "10.0.0.2", "port": 80 }, "target": { "ip": "10.0.0.1", "port": 40000 },
            "metadata": { "kind": ["\"c\""], "tag": ["b", "a"] },
        })
    );
}

#[test]
fn a_callback_gets_alerts_without_any_output() {
    let (sender, receiver) = channel();
    let ids =
        Ids::new(&Rules::parse(&RULE.replace('\n', "")).unwrap()).enforce(true).on_alert(move |alert| {
            sender
                .send((alert.rule.references().collect::<String>(), alert.direction, alert.is_blocked))
                .unwrap()
        });
    let report = engine().pipelines(2).module(move |_| ids.clone()).run(source(&refusal())).unwrap();
    assert_eq!(
        receiver.try_iter().collect::<Vec<_>>(),
        [("url,example.org".into(), Direction::ToClient, true)]
    );
    assert_eq!((report.alerts, report.dropped.get("rules")), (1, 1));
}

#[test]
fn a_bit_that_a_body_sets_is_seen_by_rules_on_that_body_without_a_pattern() {
    super::check(
        super::fetch("/", ""),
        r#"+ http: flow:to_client; file.data; content:"abcd"; flowbits:set,first;
        + http: flow:to_client; flowbits:isset,first; file.data; bsize:4; flowbits:set,second;
        + http: flow:to_client; flowbits:isset,second; file.data; bsize:4;
        - http: flow:to_client; flowbits:isset,never; file.data; bsize:4;"#,
    );
}
