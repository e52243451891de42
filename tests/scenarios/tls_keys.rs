//! TLS with its keys, on what curl, nginx, OpenSSL and GnuTLS sent.

use std::io::Write;
use std::sync::{Arc, Mutex};

use flowmill::modules::EveLog;
use flowmill::tls::{DecryptingTls, TlsKeys};
use flowmill::{Builder, Context, Data, Direction, Interest, Module, Timestamp, Verdict};
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::{Capture, Frame, Sender, Tcp};

use crate::rules::{as_saved, sids, with, written};
use crate::support::{Seen, Shared, conversations, engine, mangled, plain, recording, scripted, source};

fn key_log(name: &str) -> String {
    std::fs::read_to_string(format!("{}/captures/{name}.keys", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn keys(log: &str) -> TlsKeys {
    let keys = TlsKeys::new();
    keys.add(log.as_bytes());
    keys
}

fn decrypting(builder: Builder, keys: &TlsKeys) -> Builder {
    let parser = DecryptingTls::new(keys);
    builder.parser(move || parser.clone())
}

fn seen(log: &str, frames: Vec<Frame>) -> Seen {
    Seen::with(decrypting(engine(), &keys(log)), source(&Capture::of(frames)))
}

/// Gathers what each client has sent within TLS.
struct Said(Arc<Mutex<Vec<String>>>);

impl Module for Said {
    type FlowState = String;

    fn interest(&self) -> Interest {
        Interest::flows().carried()
    }

    fn on_carried(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        if data.direction == Direction::ToServer {
            assert_eq!(data.offset, cx.state.len() as u64);
            cx.state.push_str(str::from_utf8(data.bytes).unwrap());
        }
        Verdict::Pass
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        self.0.lock().unwrap().push(cx.state.split_whitespace().collect::<Vec<_>>().join(" "));
    }
}

#[test]
fn http_within_both_versions_gives_its_events_and_files() {
    let seen = Seen::with(decrypting(engine(), &keys(&key_log("https"))), recording("https"));
    let files = seen.values("fileinfo", &["/app_proto", "/http/url", "/fileinfo/size", "/fileinfo/state"]);
    let download = |protocol: &str| format!("{protocol} /ledger.txt 13893 CLOSED");
    assert_eq!(files[..4], ["http", "http2", "http", "http2"].map(download));
    assert_eq!(files[4..], ["http2 /upload.txt 13893 CLOSED"]);
    assert_eq!(
        seen.values("tls", &["/tls/version", "/tls/subject", "/tls/server_alpns/0"])[2..4],
        ["TLS 1.3 O=Mill, CN=mill.example http/1.1", "TLS 1.3 O=Mill, CN=mill.example h2"]
    );
    assert_eq!(seen.values("flow", &["/app_proto"]), ["tls"; 5]);
}

#[test]
fn each_aead_suite_and_each_change_of_keys_is_followed() {
    let said: Arc<Mutex<Vec<String>>> = Arc::default();
    let kept = said.clone();
    let builder = decrypting(engine(), &keys(&key_log("suites"))).module(move |_| Said(kept.clone()));
    let seen = Seen::with(builder, recording("suites"));
    let mut said = said.lock().unwrap().clone();
    said.sort();
    let mut expected =
        vec!["", "Before After ^rekey^", "Before After ^renegotiate^", "Camellia 128", "Camellia 256"];
    expected.extend(["GET /note.txt HTTP/1.0"; 17]);
    // Early data that the server refuses is sent again, and counts once.
    expected.extend(["GET /note.txt?refused HTTP/1.0", "GET /note.txt?taken HTTP/1.0"]);
    assert_eq!(said, expected);
    assert_eq!(seen.values("http", &["/http/status"]), ["200"; 19]);
    let counts = ["decrypted", "cipher_unsupported", "record_unreadable"];
    assert_eq!(counts.map(|name| seen.report.counters.get(&format!("tls.{name}"))), [23, 1, 0]);
    assert_eq!(seen.values("tls", &["/tls/client/subject"]).iter().filter(|name| *name != "-").count(), 1);
}

#[test]
fn no_cut_and_no_bad_network_changes_the_result() {
    let log = key_log("https");
    for turns in conversations("https") {
        let result = |seen: Seen| ["tls", "http", "fileinfo"].map(|kind| seen.messages(kind));
        let expected = result(seen(&log, plain(443, &turns)));
        assert!(expected.iter().all(|messages| messages.len() == 1));
        (0..6)
            .for_each(|seed| assert_eq!(result(seen(&log, mangled(443, &turns, seed))), expected, "{seed}"));
    }
}

#[test]
fn rules_see_the_plain_text_once() {
    let rules = written([
        r#"tls: tls.sni; content:"mill.example";"#,
        r#"tls: tls.cert_subject; content:"O=Mill";"#,
        r#"tls: ja3s.string; content:"771,";"#,
        r#"http: http.uri; content:"/ledger.txt";"#,
        r#"http: file.data; content:"|0a|2999|0a|";"#,
        r#"tcp: content:"GET /ledger"; depth:11;"#,
        r#"http: content:"Server: nginx";"#,
        r#"tcp: content:"absent from it";"#,
    ]);
    let turns = &conversations("https")[2];
    let builder = decrypting(with(&rules), &keys(&key_log("https")));
    let mut fired = sids(&Seen::with(builder, source(&Capture::of(plain(443, turns)))));
    fired.sort();
    assert_eq!(fired, [1, 2, 3, 4, 5, 6, 7]);
}

#[test]
fn a_rule_keeps_a_request_from_its_server() {
    let turns = &conversations("https")[2];
    let delivered = |uri: &str| {
        let rules = written([&*format!(r#"drop http: http.uri; content:"{uri}";"#)]);
        let builder = decrypting(with(&rules).inline(true), &keys(&key_log("https")));
        scripted(443, turns).run(builder).unwrap().report.dropped.total()
    };
    assert!(delivered("/ledger") > 0 && delivered("/other") == 0);
}

#[test]
fn a_session_without_its_keys_is_logged_as_before() {
    let without = Seen::with(engine(), recording("https"));
    let with_others = Seen::with(decrypting(engine(), &keys(&key_log("suites"))), recording("https"));
    assert_eq!(with_others.events, without.events);
    assert_eq!(with_others.report.counters.get("tls.keys_missing"), 5);

    let falsified = |line: &str| format!("{}{}\n", &line[..line.len() - 16], "0".repeat(16));
    let wrong = keys(&key_log("https").lines().map(falsified).collect::<String>());
    let with_wrong = Seen::with(decrypting(engine(), &wrong), recording("https"));
    assert_eq!(with_wrong.messages("tls"), without.messages("tls"));
    assert!(
        with_wrong.messages("http").is_empty() && with_wrong.report.counters.get("tls.record_unreadable") > 5
    );
}

#[test]
fn the_traffic_secrets_alone_are_enough() {
    let log: String =
        key_log("https").split_inclusive('\n').filter(|line| !line.contains("HANDSHAKE")).collect();
    assert_eq!(seen(&log, plain(443, &conversations("https")[2])).values("http", &["/http/status"]), ["200"]);
}

/// The records of a conversation, each as a turn.
fn records(turns: &[(Sender, Vec<u8>)]) -> Vec<(Sender, Vec<u8>)> {
    let mut records = Vec::new();
    let mut unread = [Vec::new(), Vec::new()];
    for (sender, bytes) in turns {
        let unread = &mut unread[*sender as usize];
        unread.extend(bytes);
        while let [_, _, _, high, low, ref rest @ ..] = unread[..]
            && let len = usize::from(u16::from_be_bytes([high, low]))
            && len <= rest.len()
        {
            records.push((*sender, unread.drain(..5 + len).collect()));
        }
    }
    records
}

#[test]
fn decryption_goes_on_after_a_loss() {
    let records = records(&conversations("https")[2]);
    // These are the server's two tickets, which come before its response.
    let response = records.iter().position(|(_, record)| record.len() > 10_000).unwrap();
    let tickets: Vec<usize> =
        (0..response).rev().filter(|&place| records[place].0 == Server).take(2).collect();
    for (kept_before, kept_after) in [(0, 0), (3, 0), (20, 20), (0, 20)] {
        let mut tcp = Tcp::open(443);
        for (place, (sender, record)) in records.iter().enumerate() {
            if tickets.contains(&place) {
                tcp.send(Server, &record[..kept_before])
                    .unseen(Server, record.len() - kept_before - kept_after);
                tcp.send(Server, &record[record.len() - kept_after..]);
            } else {
                tcp.send(*sender, record);
            }
        }
        let seen = seen(&key_log("https"), tcp.close().take());
        assert_eq!(seen.values("fileinfo", &["/fileinfo/size"]), ["13893"], "{kept_before} {kept_after}");
    }
}

#[test]
fn a_key_log_is_read_as_people_save_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |text: &[u8]| {
        std::fs::write(&file, text).unwrap();
        TlsKeys::from_file(&file).map(|keys| (format!("{keys:?}"), keys.damaged_lines()))
    };
    let log = key_log("https");
    let others = [log.to_uppercase(), log.to_lowercase(), log.trim_end().into(), log.replace(' ', "\t")];
    for text in as_saved(&log).into_iter().chain(others) {
        assert_eq!(read(text.as_bytes()).unwrap(), ("TlsKeys(14 secrets)".into(), 0));
    }
    assert_eq!(read(format!("{log}CLIENT_RANDOM 01 02\n").as_bytes()).unwrap().1, 1);
    let wide: Vec<u8> = log.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [&b"-----BEGIN PRIVATE KEY-----\nAAAA\n"[..], &wide] {
        assert!(read(text).unwrap_err().to_string().contains("is not a key log"));
    }
}

#[test]
fn records_wait_for_secrets_that_are_logged_late() {
    let turns = &conversations("https")[2];
    let last_of_client = turns.iter().rposition(|turn| turn.0 == Client).unwrap();
    let mut file = tempfile::NamedTempFile::new().unwrap();
    let keys = TlsKeys::following(&file).unwrap();
    let output = Shared::default();
    let builder = decrypting(engine(), &keys).module(|_| EveLog::new().only(["http"])).output(output.clone());
    let mut pipeline = builder.into_pipeline().unwrap();
    let mut tcp = Tcp::open(443);
    let log = key_log("https");
    for (place, (sender, bytes)) in turns.iter().enumerate() {
        // A line may be read while it is half written.
        match place {
            1 => file.write_all(&log.as_bytes()[..40]).unwrap(),
            _ if place == last_of_client => file.write_all(&log.as_bytes()[40..]).unwrap(),
            _ => {}
        }
        for mut frame in tcp.send(*sender, bytes).take() {
            _ = pipeline.feed(Timestamp::from_secs(1), &mut frame);
        }
    }
    pipeline.finish().unwrap();
    assert!(output.text().contains(r#""status":200"#) && keys.damaged_lines() == 0);
}
