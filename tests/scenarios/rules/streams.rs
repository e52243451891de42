//! Rules over streams and bodies, however those are cut.

use flowmill::rules::{Ids, Rules};
use flowmill::{Dispatch, MatchOn, Outcome, Timestamp};
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::wire::ACK;
use flowmill_traffic::{Capture, Frame, Tcp, datagram, workload};

use super::{alerts, check, sids, with, written};
use crate::matching::BACKEND;
use crate::support::{Seen, Shared, engine, gzip, mangled, plain, source, turns};
use crate::tls::{conversation, record};

#[test]
fn a_bad_network_changes_no_alert() {
    let page = [&b"<html>"[..], &[b'.'; 300], b"the quick brown fox jumps over the lazy dog</html>"].concat();
    let (packed, plain_head) =
        (gzip(&page), format!("<HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", page.len()));
    let chunked_head = format!(
        "<HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n",
        packed.len()
    );
    let turns = turns(&[
        b">GET /first HTTP/1.1\r\nUser-Agent: a rather long name for a program\r\n\r\n",
        &[plain_head.as_bytes(), &page].concat(),
        b">POST /second HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n5\r\npass=\r\n6\r\nsecret\r\n0\r\n\r\n",
        &[chunked_head.as_bytes(), &packed, b"\r\n0\r\n\r\n"].concat(),
    ]);
    let rules = [
        r#"tcp: content:"GET /f"; depth:6; content:"program|0D 0A|"; distance:0;"#,
        r#"http: content:"Agent"; content:"a rather long name for a program"; distance:2; fast_pattern;"#,
        r#"http: file.data; content:"<h"; depth:2; content:"quick brown fox jumps over the lazy"; content:"</html>"; endswith;"#,
        r#"http: http.uri; content:"/second"; http.request_body; content:"pass=secret"; bsize:11;"#,
        r#"http: file.data; content:"<html>"; content:!"dog";"#,
        r#"tcp: content:"lazy"; pcre:"/^ dog<.html>/R";"#,
        r#"http: file.data; content:"ml"; offset:3; depth:2;"#,
    ];
    let sorted = |frames: Vec<Frame>| {
        let mut found = alerts(&rules, frames);
        found.sort();
        found
    };
    assert_eq!(sorted(plain(80, &turns)), [1, 2, 3, 3, 4, 6, 7, 7]);
    for seed in 0..if cfg!(feature = "cuda") { 8 } else { 60 } {
        assert_eq!(sorted(mangled(80, &turns, seed)), [1, 2, 3, 3, 4, 6, 7, 7], "{seed}");
    }
}

#[test]
fn packets_streams_and_gaps() {
    let mut tcp = Tcp::open(7);
    tcp.client("first half, ")
        .segment(Client, 0, ACK, "other bytes ")
        .client("second half")
        .unseen(Client, 5);
    check(
        tcp.client("after").server("ok").client("new ").client("turn").close().take(),
        r#"
        + tcp: content:"half, second";
        + tcp-stream: content:"half, second";
        - tcp-pkt: content:"half, second";
        - tcp: content:"half, second"; dsize:>0;
        + tcp-pkt: content:"other";
        - tcp-stream: content:"other";
        + tcp: content:"second"; startswith;
        + tcp: content:"new turn"; startswith;
        - tcp: content:"halfafter";
        "#,
    );
}

#[test]
fn the_same_bytes_raise_one_alert() {
    let frames =
        Tcp::open(7).client("bad word").client(" more").server("x").client(" bad").client(" word").take();
    assert_eq!(alerts(&[r#"tcp: content:"bad"; content:"word"; distance:0;"#], frames), [1, 1]);
}

#[test]
fn rules_look_back_a_bounded_way() {
    let rules = [
        r#"tcp: content:"go"; content:"finish"; distance:0; fast_pattern;"#,
        r#"tcp: content:"starting"; content:"sh"; distance:0;"#,
    ];
    let apart = |len: usize| {
        alerts(&rules, Tcp::open(7).mss(500).client(format!("go starting{}finish", ".".repeat(len))).take())
    };
    assert_eq!((apart(4000), apart(5000)), (vec![1, 2], vec![]));
}

#[test]
fn a_long_body_is_tried_a_window_at_a_time() {
    let body = format!("head{0}middle{1}one{0}tail", ".".repeat(150_000), ".".repeat(15_000));
    for (coding, bytes) in [("identity", body.clone().into_bytes()), ("gzip", gzip(body.as_bytes()))] {
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Encoding: {coding}\r\nContent-Length: {}\r\n\r\n",
            bytes.len()
        );
        let frames =
            Tcp::open(80).client("GET / HTTP/1.1\r\n\r\n").server([head.as_bytes(), &bytes].concat()).take();
        let rules = [
            r#"http: file.data; content:"head"; startswith;"#,
            r#"http: file.data; content:"middle"; offset:150004; depth:6; content:"one"; distance:15000;"#,
            r#"http: http.stat_code; content:"200"; file.data; content:"tail"; endswith; bsize:315017;"#,
            r#"http: file.data; content:"head"; content:"tail";"#,
            r#"http: file.data; content:"...."; endswith;"#,
            r#"http: file.data; pcre:"/^\./";"#,
        ];
        assert_eq!(alerts(&rules, frames), [1, 2, 3], "{coding}");
    }
}

#[test]
fn without_memory_to_look_back_each_piece_is_tried_alone() {
    let rules = written([r#"tcp: content:"one"; content:"two";"#, r#"http: file.data; content:"two";"#]);
    let frames = Tcp::open(80)
        .client("GET / HTTP/1.1\r\n\r\n")
        .server("HTTP/1.1 200 OK\r\n\r\none")
        .server("two")
        .server(".")
        .take();
    let seen =
        Seen::with(with(&rules).limits(|limits| limits.look_back_bytes = 0), source(&Capture::of(frames)));
    assert!(sids(&seen) == [2] && seen.report.counters.get("rules.look_back_limit") > 0, "{:?}", sids(&seen));
}

#[test]
fn ciphertext_is_passed_over_and_alert_records_are_not() {
    let more = [(Client, record(23, b"by chance")), (Client, record(21, b"\x02\x28"))];
    let rules = [r#"tcp: content:"chance";"#, r#"tls: content:"|15 03 03|"; startswith; dsize:7;"#];
    assert_eq!(alerts(&rules, plain(443, &[conversation(), more.into()].concat())), [2]);
}

fn outcomes(rules: &[&str], frames: Vec<Frame>) -> String {
    let ids = Ids::new(&Rules::parse(&written(rules.iter().copied())).unwrap()).enforce(true);
    let mut pipeline = engine().match_on(BACKEND).module(move |_| ids.clone()).into_pipeline().unwrap();
    let mut feed = |mut frame: Frame| pipeline.feed(Timestamp::from_secs(1), &mut frame);
    frames.into_iter().map(|frame| if feed(frame) == Outcome::Drop { 'x' } else { '.' }).collect()
}

#[test]
fn an_enforced_drop_stops_the_packet_that_completes_the_match() {
    let post = |rule: &str| {
        let mut tcp = Tcp::midstream(80);
        let frames = tcp
            .client("POST /ev")
            .client("il HTTP/1.1\r\nContent-Length: 9\r\n\r\nat")
            .client("tack")
            .client("...")
            .take();
        outcomes(&[rule], frames)
    };
    assert_eq!(post(r#"drop tcp: content:"/evil";"#), ".xxx");
    assert_eq!(post(r#"drop http: http.uri; content:"/evil";"#), ".xxx");
    assert_eq!(post(r#"drop http: http.request_body; content:"attack";"#), "..xx");
    assert_eq!(post(r#"drop http: http.request_body; content:"attack"; content:!"!";"#), "...x");
    assert_eq!(post(r#"http: http.uri; content:"/evil";"#), "....");

    let datagrams = || ["bad", "good", "bad", "bad ok", "bad"].map(|text| datagram(Client, 7, text)).into();
    assert_eq!(
        outcomes(&[r#"drop udp: content:"bad";"#, r#"pass udp: content:"ok";"#], datagrams()),
        "x.x.x"
    );
    assert_eq!(
        outcomes(
            &[r#"drop udp: content:"bad"; detection_filter:track by_src, count 2, seconds 9;"#],
            datagrams()
        ),
        "...xx"
    );
    assert_eq!(
        outcomes(
            &[r#"drop udp: content:"bad"; threshold:type limit, track by_src, count 1, seconds 9;"#],
            datagrams()
        ),
        "x.xxx"
    );
}

#[test]
fn any_pipelines_and_any_backend_write_the_same_alerts() {
    let rules = written([
        r#"http: http.uri; content:"/items/1"; flowbits:set,one; threshold:type threshold, track by_rule, count 3, seconds 60;"#,
        r#"http: flowbits:isset,one; file.data; content:"ab";"#,
        r#"tcp: content:"site7"; content:"visit=0"; threshold:type limit, track by_dst, count 1, seconds 60;"#,
        r#"tcp: flags:S; detection_filter:track by_dst, count 1, seconds 60;"#,
    ]);
    let capture = workload::web(300);
    let log = |builder: flowmill::Builder| {
        let log = Shared::default();
        let report = builder.output(log.clone()).run(source(&capture)).unwrap();
        assert_eq!(report.alerts as usize, log.text().lines().count());
        log.text()
    };
    let expected = log(with(&rules).match_on(MatchOn::Cpu).pipelines(1));
    assert!((1..=4).all(|sid| expected.contains(&format!(r#""signature_id":{sid},"#))));
    for dispatch in [Dispatch::SelfService, Dispatch::Hash, Dispatch::Shortest] {
        assert!(log(with(&rules).pipelines(3).dispatch(dispatch)) == expected, "{dispatch:?}");
    }
}

#[test]
fn a_server_that_speaks_in_between_does_not_hide_a_pattern() {
    let frames = Tcp::open(7).client("att").send(Server, "?").client("ack").take();
    assert_eq!(alerts(&[r#"tcp: content:"attack";"#], frames), [1]);
}

#[test]
fn look_back_is_the_same_in_a_file_that_is_referred_to_and_in_one_that_is_copied() {
    let rules = written([
        r#"tcp: content:"ab"; content:"a-rare-marker"; distance:3000;"#,
        r#"http: file.data; content:"ab"; content:"a-rare-marker"; distance:15000;"#,
        r#"http: file.data; content:"cd"; content:"a-rare-marker"; distance:0;"#,
    ]);
    let filler = |len: usize| vec![b'.'; len];
    let body =
        [b"cd".into(), filler(70_000), b"ab".into(), filler(12_000), b"ab".into(), filler(3_500)].concat();
    for sizes in [&[1460][..], &[100], &[1460, 1460, 7], &[300, 20, 20, 20], &[30_000]] {
        let mut tcp = flowmill_traffic::Tcp::open(80);
        tcp.client("GET / HTTP/1.1\r\n\r\n").server("HTTP/1.1 200 OK\r\n\r\n").mss(30_000);
        let mut rest = &body[..];
        for &size in sizes.iter().cycle() {
            match rest.split_off(..size.min(rest.len())) {
                Some(piece @ [_, ..]) => tcp.server(piece),
                _ => break,
            };
        }
        let pcap = Capture::of(tcp.server("a-rare-marker").close().take()).pcap();
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [crate::support::gzip(&pcap), pcap] {
            std::fs::write(&file, bytes).unwrap();
            let seen = Seen::with(with(&rules), flowmill::PcapFile::open(file.path()).unwrap());
            assert_eq!(sids(&seen), [1, 2], "{sizes:?}");
        }
    }
}

#[test]
fn look_back_ends_with_an_exchange_unless_a_rule_is_under_way_or_a_drop_rests_on_it() {
    let rules = written([
        r#"drop tcp: content:"/first"; content:"/second-page";"#,
        r#"http: http.uri; content:"/none";"#,
    ]);
    let mut tcp = flowmill_traffic::Tcp::open(80);
    tcp.client("GET /first HTTP/1.1\r\n\r\n")
        .server("HTTP/1.1 204 No\r\n\r\n")
        .client("GET /second-page HTTP/1.1\r\n\r\n");
    let capture = Capture::of(tcp.take());
    assert_eq!(sids(&Seen::with(with(&rules), source(&capture))), [0; 0]);
    let under_way = rules.replace(r#""/first";"#, r#""/first"; fast_pattern;"#);
    assert_eq!(sids(&Seen::with(with(&under_way), source(&capture))), [1]);
    let ids = flowmill::rules::Ids::new(&flowmill::rules::Rules::parse(&rules).unwrap()).enforce(true);
    assert_eq!(
        sids(&Seen::with(crate::support::engine().module(move |_| ids.clone()), source(&capture))),
        [1]
    );
}

#[test]
fn many_rules_on_one_text_match_as_each_does_alone() {
    let rules: Vec<String> = (0..40)
        .map(|number| {
            format!(r#"tcp: content:"a-rare-marker"; fast_pattern; content:"WORD{number}-"; nocase;"#)
        })
        .collect();
    let text = format!("{} word7- a-rare-marker Word31- word2", ".".repeat(500));
    let rules: Vec<&str> = rules.iter().map(String::as_str).collect();
    assert_eq!(super::alerts(&rules, flowmill_traffic::Tcp::open(7).client(text).take()), [8, 32]);
}

#[test]
fn rules_look_back_on_bytes_that_lie_far_behind_in_the_capture() {
    // The first rule waits from the first segment on, and the second only learns of it at the last.
    let rules = written([
        r#"tcp: content:"barley"; fast_pattern; content:"wheat"; distance:0;"#,
        r#"tcp: content:"oats"; content:"wheat"; distance:0; fast_pattern;"#,
    ]);
    for (first, sid) in [("barley", 1), ("oats", 2)] {
        for others in [0, 200] {
            let mut tcp = Tcp::open(7);
            let mut frames = tcp.client(format!("{first:300}")).take();
            frames.extend(vec![datagram(Client, 9, vec![b'.'; 50_000]); others]);
            frames.extend(tcp.client("wheat").take());
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(file.path(), Capture::of(frames).pcap()).unwrap();
            let seen = Seen::with(with(&rules), flowmill::PcapFile::open(file.path()).unwrap());
            assert_eq!(sids(&seen), [sid], "{others} datagrams in between");
        }
    }
}
