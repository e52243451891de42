//! The keywords about a flow as a whole.

use flowmill::rules::{Ids, Rules};
use flowmill_traffic::{Capture, Tcp};

use super::{alerts, check, fetch, folder, sent_by, sids, written};
use crate::support::{Seen, engine, source};

#[test]
fn sizes_and_protocols_have_their_forms() {
    check(
        fetch("/", ""),
        "+ tcp: flow.pkts:both,>2;
        - tcp: flow.pkts:both,2; flow.pkts:toserver,>2;
        + tcp: app-layer-protocol:tls|http;
        - tcp: app-layer-protocol:!tls|http;
        + tcp: app-layer-protocol:!tls|ssh;
        + tcp: app-layer-protocol:unknown|tls; flags:S;
        - tcp: app-layer-protocol:failed;",
    );
}

#[test]
fn a_negated_protocol_matches_what_is_not_identified_once_that_is_known() {
    let rule = ["tcp: app-layer-protocol:!http; flow:to_server;"];
    assert_eq!(alerts(&rule, Tcp::open(80).client("\0\0 none of them").client("at all").take()), [1]);
    assert_eq!(alerts(&rule, Tcp::open(80).client("G").client("ET / HTTP/1.1\r\n\r\n").take()), [0; 0]);
    check(Tcp::open(80).client("\0\0 none of them").take(), "- tcp: app-layer-protocol:!failed;");
}

#[test]
fn only_a_flow_that_has_changed_its_protocol_has_an_original_one() {
    let mut tcp = Tcp::open(8080);
    tcp.client("CONNECT a:22 HTTP/1.1\r\n\r\n").server("HTTP/1.1 200 OK\r\n\r\n").server("SSH-2.0-Mill\r\n");
    check(tcp.take(), "+ tcp: app-layer-protocol:http,original; app-layer-protocol:ssh,final;");
}

#[test]
fn ciphertext_counts_for_the_size_of_a_stream() {
    let record = [&b"\x17\x03\x03\x00\x5f"[..], &[7; 95]].concat();
    let frames = Tcp::open(443).server(&record).server(&record).server(&record).take();
    check(frames, "+ tls: stream_size:server,>,300;\n- tls: stream_size:server,>,301;");
}

#[test]
fn a_rule_that_asks_only_for_a_protocol_matches_each_direction_once() {
    assert_eq!(alerts(&["tcp: app-layer-protocol:http; flow:established;"], fetch("/", "")), [1, 1]);
}

#[test]
fn passing_what_is_not_identified_does_not_pass_what_follows() {
    let rules = ["pass tcp: app-layer-protocol:failed;", r#"http: http.uri; content:"/a";"#];
    assert_eq!(alerts(&rules, Tcp::open(80).client("G").client("ET /a HTTP/1.1\r\n\r\n").take()), [2]);
}

#[test]
fn a_connection_has_phases() {
    let frames = Tcp::open(7).client("a").close().take();
    let count = |phases: &str| alerts(&[&format!("tcp: tcp.session:{phases};")], frames.clone()).len();
    assert_eq!(count("setup"), 3);
    assert_eq!(count("setup, established"), frames.len());
    assert_eq!(count("closing"), 3);
}

#[test]
fn an_elephant_exceeds_the_rate_within_its_time() {
    let rules = written(["udp: flow.elephant:toserver;", "udp: flow.elephant:both;"]);
    assert!(Rules::parse(&rules).is_err());
    let settings = "flow:\n  rate-tracking:\n    bytes: 4KiB\n    interval: 10\n";
    let folder = folder(&[("a.rules", &rules), ("suricata.yaml", settings)]);
    let ids = Ids::new(&Rules::loader().path(folder.path()).strict(true).load().unwrap());
    let alerts_with_pause = |seconds: u64| {
        let mut capture = Capture::of([]);
        for _ in 0..6 {
            capture = capture.then([sent_by(1, &"x".repeat(1000))]).wait(seconds);
        }
        let ids = ids.clone();
        sids(&Seen::with(engine().module(move |_| ids.clone()), source(&capture)))
    };
    assert_eq!(alerts_with_pause(1), [1, 1, 1]);
    assert_eq!(alerts_with_pause(4), [0; 0]);
}
