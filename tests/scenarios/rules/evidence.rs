//! What alerts and other events show of a match, and the flows that they choose for the dump.

use flowmill::rules::{Ids, Rules};
use flowmill::{Engine, PcapFile};
use flowmill_traffic::Sender::Client;
use flowmill_traffic::{Capture, Tcp, datagram};
use serde_json::json;

use super::{fetch, run, sent_by, with, written};
use crate::support::{Seen, Shared, conversations, engine, plain, source};

fn ids(rules: &[&str]) -> Ids {
    Ids::new(&Rules::parse(&written(rules.iter().copied())).unwrap())
}

#[test]
fn an_alert_has_its_packet_number_its_flow_and_what_rules_remember() {
    let rule = r#"http: http.uri; pcre:"/^\/(\w)(\w)/,alert:first,flow:second"; flowbits:set,seen; flowint:count,=,3;"#;
    let seen = run(ids(&[rule]), fetch("/ab", ""));
    let fields = [
        "/pcap_cnt",
        "/ip_v",
        "/flow/pkts_toserver",
        "/flow/dest_port",
        "/alert/context/first",
        "/verdict/action",
        "/payload",
        "/packet",
    ];
    assert_eq!(seen.values("alert", &fields), ["4 4 3 80 a alert - -"]);
    let alert = seen.events.iter().find(|event| event["event_type"] == "alert").unwrap();
    assert_eq!(
        alert["metadata"],
        json!({"flowbits": ["seen"], "flowints": {"count": 3}, "flowvars": [{"second": "b"}]})
    );
    assert_eq!(seen.values("flow", &["/flow/alerted", "/tcp/syn", "/tcp/rst"]), ["true true -"]);
}

#[test]
fn an_alert_on_the_payload_of_a_datagram_shows_its_message() {
    let rules = [r#"tftp: content:"boot";"#, r#"udp: content:"boot";"#];
    let frames =
        ["boot.img", "other", "reboot"].map(|name| datagram(Client, 69, format!("\0\x01{name}\0octet\0")));
    let seen = run(ids(&rules), frames.into());
    assert_eq!(
        seen.values("alert", &["/alert/signature_id", "/tftp/file"]),
        ["1 boot.img", "2 -", "1 reboot", "2 -"]
    );
}

#[test]
fn bytes_of_packets_are_logged_only_on_request() {
    let rules = [r#"udp: content:"hi"; tag:session,1,packets;"#];
    let frames = || ["hi\0", "b", "c"].map(|text| sent_by(1, text)).into();
    assert_eq!(run(ids(&rules), frames()).values("packet", &["/pcap_cnt", "/packet"]), ["2 -"]);
    let seen = run(ids(&rules).payloads(true).frames(true), frames());
    assert_eq!(
        seen.values("alert", &["/payload", "/payload_printable", "/packet_info/linktype"]),
        ["aGkA hi. 1"]
    );
    assert_eq!(seen.values("packet", &["/packet_info/linktype"]), ["1"]);
}

#[test]
fn verdicts_and_drops() {
    let rules =
        [r#"udp: content:"a";"#, r#"drop udp: content:"b";"#, r#"pass udp 10.0.0.3 any -> any any: alert;"#];
    let seen = run(ids(&rules).enforce(true), vec![sent_by(1, "ab"), sent_by(2, "c"), sent_by(3, "ab")]);
    let fields = ["/alert/signature_id", "/alert/action", "/verdict/action"];
    assert_eq!(seen.values("alert", &fields), ["2 blocked drop", "1 allowed drop", "3 allowed pass"]);
    assert_eq!(seen.values("drop", &["/alert/signature_id", "/drop/len", "/drop/reason"]), ["2 30 rules"]);
    assert_eq!(
        seen.values("flow", &["/flow/action", "/flow/alerted"]),
        ["drop true", "- false", "pass true"]
    );
}

#[test]
fn events_have_their_flows_vlans() {
    let tagged = |frame: Vec<u8>| [&frame[..12], b"\x88\xA8\0\x05\x81\0\0\x06", &frame[12..]].concat();
    let seen =
        run(ids(&[r#"udp: vlan.id:6,-1; vlan.id:5,0;"#]), vec![tagged(sent_by(1, "a")), sent_by(2, "a")]);
    assert_eq!(seen.values("alert", &["/vlan"]), ["[5,6]"]);
    assert_eq!(seen.values("flow", &["/vlan"]), ["[5,6]", "-"]);
}

#[test]
fn the_dump_chooses_by_alert_signature_and_id() {
    let frames = || {
        [(1, "x"), (2, "x"), (3, "x"), (1, "a"), (2, "b"), (1, "x")].map(|(host, text)| sent_by(host, text))
    };
    let dumped = |filter: &str| {
        let (dump, ids) = (Shared::default(), ids(&[r#"udp: content:"a";"#, r#"udp: content:"b";"#]));
        let builder = engine()
            .pipelines(1)
            .pin(false)
            .dump_flows(filter)
            .dump(dump.clone())
            .module(move |_| ids.clone());
        builder.run(source(&Capture::of(frames()))).unwrap();
        engine().run(PcapFile::from_bytes(dump.bytes()).unwrap()).unwrap().packets
    };
    assert_eq!(["alert", "sid 1", "sid = 2", "not alert"].map(dumped), [5, 3, 2, 1]);
    let seen = Seen::frames(frames());
    assert_eq!(dumped(&format!("flow_id {}", seen.values("flow", &["/flow_id"])[0])), 3);
    assert_eq!(dumped(&format!("community_id '{}'", seen.values("flow", &["/community_id"])[1])), 2);
    assert!(Engine::builder().filter("alert").check().is_err());
}

#[test]
fn a_flows_event_has_the_bits_that_silent_rules_set() {
    let rules = written([r#"tcp: content:"flour"; flowbits:set,milled; noalert;"#]);
    let seen = Seen::with(
        super::with(&rules),
        source(&Capture::of(flowmill_traffic::Tcp::open(7).client("flour").close().take())),
    );
    assert_eq!(seen.values("flow", &["/metadata/flowbits/0", "/flow/alerted"]), ["milled false"]);
}

#[test]
fn an_alert_shows_nothing_of_an_earlier_flow() {
    let after_starttls = conversations("smtp").remove(1);
    let frames = [plain(25, &after_starttls), plain(443, &conversations("tls")[0])].concat();
    let rules = written([r#"tls: flow:to_server; ja3.string; content:"771,";"#]);
    let seen = Seen::with(with(&rules), source(&Capture::of(frames)));
    assert_eq!(seen.values("alert", &["/tls/from_proto"]), ["smtp", "-"]);
}

#[test]
fn an_alert_on_a_request_shows_the_response_unless_rules_are_enforced() {
    let rules = [r#"http: http.uri; content:"/ab";"#, r#"http: http.stat_code; content:"200";"#];
    let fields = ["/alert/signature_id", "/pcap_cnt", "/http/url", "/http/status", "/http/length"];
    assert_eq!(
        run(ids(&rules), fetch("/ab", "")).values("alert", &fields),
        ["1 4 /ab 200 4", "2 5 /ab 200 4"]
    );
    assert_eq!(
        run(ids(&rules).enforce(true), fetch("/ab", "")).values("alert", &fields),
        ["1 4 /ab - 0", "2 5 /ab 200 0"]
    );
}

#[test]
fn pipelined_requests_get_their_own_responses_and_one_threshold() {
    let rules = [r#"http: http.uri; content:"/"; threshold:type threshold,track by_src,count 2,seconds 60;"#];
    let mut tcp = Tcp::open(80);
    for number in 1..=4 {
        tcp.client(format!("GET /{number} HTTP/1.1\r\n\r\n"));
    }
    for number in 1..=3 {
        tcp.server(format!("HTTP/1.1 40{number} No\r\nContent-Length: 0\r\n\r\n"));
    }
    let seen = run(ids(&rules), tcp.take());
    assert_eq!(seen.values("alert", &["/http/url", "/http/status"]), ["/2 402", "/4 -"]);
    assert_eq!(seen.report.alerts, 2);
}

#[test]
fn an_alert_waits_two_seconds_at_most_and_shows_what_has_come_by_then() {
    let mut tcp = Tcp::open(80);
    tcp.client("GET /ab HTTP/1.1\r\n\r\n").server("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nab");
    let capture = Capture::of(tcp.take()).wait(2).then([sent_by(1, "hi")]).then(tcp.server("cd").take());
    let rules = written([r#"http: http.uri; content:"/ab";"#, r#"udp: content:"hi";"#]);
    let seen = Seen::with(with(&rules), source(&capture));
    assert_eq!(
        seen.values("alert", &["/alert/signature_id", "/http/status", "/http/length"]),
        ["1 200 0", "2 - -"]
    );
}

#[test]
fn an_alert_without_room_to_wait_is_written_at_once() {
    let requests = "GET /ab HTTP/1.1\r\n\r\n".repeat(70);
    let seen = run(ids(&[r#"http: http.uri; content:"/ab";"#]), Tcp::open(80).client(requests).take());
    assert_eq!(seen.values("alert", &["/http/url"]), ["/ab"; 70]);
    assert_eq!(seen.report.counters.get("rules.waiting_alert_limit"), 6);
}

#[test]
fn alerts_do_not_wait_beyond_their_share_of_memory() {
    let rules = written([r#"http: http.uri; content:"/ab";"#]);
    let builder = with(&rules).limits(|limits| limits.look_back_bytes = 1 << 10);
    let seen = Seen::with(builder, source(&Capture::of(fetch("/ab", ""))));
    assert_eq!(seen.values("alert", &["/http/url", "/http/status"]), ["/ab -"]);
    assert_eq!(seen.report.counters.get("rules.waiting_alert_limit"), 1);
}

#[test]
fn a_verdict_names_whom_a_reject_tells() {
    let rules = "rejectdst udp any any -> any any (sid:1;)";
    let seen = run(Ids::new(&Rules::parse(rules).unwrap()).enforce(true), vec![sent_by(1, "a")]);
    assert_eq!(
        seen.values("alert", &["/verdict/reject-target", "/verdict/reject/0"]),
        ["to_server icmp-prohib"]
    );
}

#[test]
fn a_flow_whose_match_a_threshold_holds_back_is_not_alerted() {
    let rule = written([r#"udp: content:"a"; threshold:type threshold,track by_dst,count 2,seconds 60;"#]);
    for pipelines in [1, 3] {
        let frames = (1..=4).map(|host| sent_by(host, "a"));
        let seen = Seen::with(with(&rule).pipelines(pipelines), source(&Capture::of(frames)));
        assert_eq!(seen.values("alert", &["/src_ip", "/app_proto"]), ["10.0.0.2 failed", "10.0.0.4 failed"]);
        assert_eq!(seen.values("flow", &["/flow/alerted"]), ["false", "true", "false", "true"]);
    }
}

#[test]
fn the_event_of_a_message_has_the_bits_that_are_set_by_then() {
    let rules = [
        r#"http: http.uri; content:"/in"; flowbits:set,inside; flowint:visits,+,1; noalert;"#,
        r#"http: http.uri; content:"/out"; flowbits:unset,inside; noalert;"#,
    ];
    let mut tcp = Tcp::open(80);
    for uri in ["/", "/in", "/out"] {
        tcp.client(format!("GET {uri} HTTP/1.1\r\n\r\n")).server("HTTP/1.1 204 Done\r\n\r\n");
    }
    assert_eq!(
        run(ids(&rules), tcp.take()).values("http", &["/metadata/flowbits/0", "/metadata/flowints/visits"]),
        ["- -", "inside 1", "- 1"]
    );
}
