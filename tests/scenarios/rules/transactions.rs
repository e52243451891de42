//! The keywords that are about a transaction as a whole, or about its later states.

use flowmill::rules::{Ids, Rules};
use flowmill_traffic::{Frame, Tcp};

use super::{alerts, check, check_source, sids, with, written};
use crate::support::{Seen, engine, recording, source};

fn two_exchanges() -> Vec<Frame> {
    Tcp::open(80)
        .client("GET /a HTTP/1.1\r\n\r\nPOST /b HTTP/1.1\r\nContent-Length: 3\r\n\r\nxyz")
        .server("HTTP/1.1 304 Same\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
        .take()
}

#[test]
fn a_body_may_be_absent() {
    check(
        two_exchanges(),
        r#"
        + http: http.uri; content:"/a"; http.request_body; absent;
        - http: http.uri; content:"/b"; http.request_body; absent;
        + http: http.uri; content:"/a"; http.request_body; absent: or_else; content:!"xyz";
        - http: http.uri; content:"/b"; http.request_body; absent: or_else; content:!"xyz";
        + http: http.uri; content:"/b"; http.request_body; absent: or_else; content:!"abc";
        + http: http.stat_code; content:"304"; file.data; absent;
        - http: http.stat_code; content:"200"; file.data; absent;
        "#,
    );
    assert_eq!(alerts(&["http: http.request_body; absent;"], two_exchanges()), [1]);
    assert_eq!(
        alerts(&[r#"http: http.request_body; absent: or_else; content:"xyz";"#], two_exchanges()),
        [1, 1]
    );
}

#[test]
fn a_bit_of_a_transaction_stays_in_it() {
    check(
        two_exchanges(),
        r#"
        - http: http.uri; content:"/a"; xbits:set,wanted,track tx; noalert;
        + http: http.stat_code; content:"304"; xbits:isset,wanted,track tx;
        - http: http.stat_code; content:"200"; xbits:isset,wanted,track tx;
        + http: http.stat_code; content:"200"; xbits:isnotset,wanted,track tx;
        "#,
    );
    assert!(Rules::parse(&written(["tcp: xbits:isset,wanted,track tx;"])).is_err());
}

#[test]
fn a_config_rule_turns_off_the_event_of_its_transaction() {
    let rule = r#"config http any any -> any any (http.uri; content:"/a"; config:logging disable, type tx, scope tx; sid:1;)"#;
    let seen = Seen::with(with(rule), source(&flowmill_traffic::Capture::of(two_exchanges())));
    assert_eq!(seen.values("http", &["/http/url"]), ["/b"]);
    assert!(seen.messages("alert").is_empty());
}

#[test]
fn a_command_of_ftp_may_go_unanswered() {
    let frames = Tcp::open(21)
        .server("220 FTP ready\r\n")
        .client("USER a\r\n")
        .server("331 Go on\r\n")
        .client("QUIT\r\n")
        .close()
        .take();
    check(
        frames,
        r#"
        + ftp: ftp.reply_received:no; ftp.command; content:"QUIT";
        - ftp: ftp.reply_received:no; ftp.command; content:"USER";
        + ftp: ftp.reply_received:yes; ftp.completion_code; content:"331";
        "#,
    );
}

#[test]
fn a_handshake_has_states_after_its_hellos() {
    check_source(
        recording("tls"),
        "+ tls: ssl_state:server_keyx; flow:to_client;
        + tls: ssl_state:client_keyx; flow:to_server;
        - tls: ssl_state:client_keyx; flow:to_client;
        + tls: ssl_state:unknown|client_hello;
        - tls: ssl_state:unknown;
        + tls: tls_cert_notafter:>1430000000;
        - tls: tls_cert_notafter:<1430000000;",
    );
}

#[test]
fn the_version_of_a_client_is_the_highest_that_it_offers() {
    let versions = |rule: &str| sids(&Seen::with(with(&written([rule])), recording("tls"))).len();
    let chosen = versions("tls: ssl_version:tls1.3; flow:to_client;");
    assert!(chosen > 0);
    assert!(versions("tls: ssl_version:tls1.3; flow:to_server;") >= chosen);
}

#[test]
fn certificates_are_stored_under_their_fingerprints() {
    let folder = tempfile::tempdir().unwrap();
    let stored = |rule: &str| {
        let ids =
            Ids::new(&Rules::parse(&written([rule])).unwrap()).save_certificates(folder.path()).unwrap();
        let seen = Seen::with(engine().module(move |_| ids.clone()), recording("tls"));
        let name = format!("{}.der", seen.values("tls", &["/tls/fingerprint"])[0].replace(':', ""));
        std::fs::read(folder.path().join(name)).ok()
    };
    assert_eq!(stored(r#"tls: tls.subject:"nobody"; tls.store;"#), None);
    assert_eq!(stored("tls: tls.store; noalert;").unwrap()[0], 0x30);
}
