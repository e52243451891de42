//! Real clients and servers, as `cargo xtask record` captured them.

use std::collections::BTreeSet;

use flowmill::Engine;
use serde_json::Value;

use crate::support::{Seen, engine, recording};

const NAMES: &str = "dhcp dns ftp git http2 ike krb5 ldap llmnr memcached modbus mongodb mqtt nats nfs pgsql pop3 pptp quic \
    radius rdp rfb sip smb smtp snmp ssh tftp tls websocket";

fn seen(name: &str) -> Seen {
    Seen::with(engine(), recording(name))
}

#[test]
fn each_flow_gets_its_label() {
    for name in NAMES.split(' ') {
        let labels = seen(name).values("flow", &["/app_proto", "/app_proto_orig"]);
        let labels: BTreeSet<String> = labels.into_iter().filter(|label| label != "- -").collect();
        let others: &[&str] = match name {
            "ftp" => &["ftp -", "ftp-data -"],
            "ldap" => &["ldap -", "tls ldap"],
            "smtp" => &["smtp -", "tls smtp"],
            "websocket" => &["websocket http"],
            _ => &[&format!("{name} -")],
        };
        assert!(labels.iter().eq(others), "{name}: {labels:?}");
    }
}

#[test]
fn dns_records() {
    let answers =
        ["/dns/answers/0/rrtype", "/dns/answers/0/rdata", "/dns/answers/1/rdata", "/dns/answers/0/srv/port"];
    let mut answers = seen("dns").values("dns", &answers);
    answers.retain(|line| !line.starts_with('-'));
    let expected = [
        "CNAME mill.example 192.0.2.1 -",
        "MX post.mill.example - -",
        "TXT waterwheel - -",
        "SRV - - 5060",
        "AAAA 2001:db8::1 - -",
    ];
    assert_eq!(answers, expected);
}

#[test]
fn tls_handshakes() {
    let fields = [
        "/tls/sni",
        "/tls/version",
        "/tls/subject",
        "/tls/subjectaltname/1",
        "/tls/server_alpns/0",
        "/tls/session_resumed",
    ];
    let expected = [
        "mill.example TLS 1.2 O=Mill, CN=mill.example www.mill.example h2 -",
        "mill.example TLS 1.2 - - h2 true",
        "mill.example TLS 1.3 - - - -",
    ];
    assert_eq!(seen("tls").values("tls", &fields), expected);
}

#[test]
fn quic_hellos() {
    let hellos = seen("quic").values("quic", &["/quic/version", "/quic/sni", "/quic/client_alpns/0"]);
    assert_eq!(hellos, ["1 localhost h3", "709a50c4 localhost h3"]);
}

#[test]
fn http2_exchanges() {
    let mut exchanges = seen("http2")
        .values("http", &["/http/url", "/http/status", "/http/http_user_agent", "/http/protocol"]);
    exchanges.sort();
    assert_eq!(
        exchanges,
        ["/missing 404 miller HTTP/2", "/note.txt 200 miller HTTP/2", "/pushed.txt 200 - HTTP/2"]
    );
}

#[test]
fn mail_transfer_and_login() {
    let envelopes = seen("smtp").values("smtp", &["/smtp/helo", "/smtp/mail_from", "/smtp/rcpt_to/1"]);
    assert_eq!(envelopes, ["wheel.example <miller@mill.example> <b@mill.example>", "wheel.example - -"]);
    let commands =
        seen("ftp").values("ftp", &["/ftp/command", "/ftp/command_data", "/ftp/completion_code/1"]);
    assert!(commands.contains(&"RETR note.txt 226".into()), "{commands:?}");
    let banners = seen("ssh").values("ssh", &["/ssh/client/proto_version", "/ssh/server/software_version"]);
    assert_eq!(banners, ["2.0 OpenSSH_9.2p1"]);
}

fn paths(value: &Value, path: String, out: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, value)| paths(value, format!("{path}.{name}"), out))
        }
        Value::Array(values) => values.iter().for_each(|value| paths(value, path.clone(), out)),
        Value::Number(_) => drop(out.insert(format!("{path} > 0"))),
        Value::Bool(_) => drop(out.insert(format!("{path} = true"))),
        _ => drop(out.insert(format!("{path} ~ x"))),
    }
}

#[test]
fn a_filter_can_test_every_field_that_is_logged() {
    let mut tests = BTreeSet::new();
    for seen in NAMES.split(' ').map(seen) {
        for event_type in Engine::builder().event_types() {
            seen.messages(event_type)
                .iter()
                .for_each(|message| paths(message, event_type.into(), &mut tests));
        }
    }
    assert!(tests.len() > 60);
    for test in tests {
        assert!(Engine::builder().filter(&test).check().is_ok(), "{test}");
    }
}
