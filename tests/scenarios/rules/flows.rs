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
