//! TLS. The expected hashes are `md5sum` and `sha256sum` of the texts that the JA3 and JA4 specifications give.

use flowmill::rules::{Ids, Rules};
use flowmill::testing::Conversation;
use flowmill_traffic::Sender::{self, Client, Server};
use flowmill_traffic::{Capture, Tcp};
use hex_literal::hex;

use crate::support::{Seen, counted, engine, plain, scripted, source, steady};

pub fn record(kind: u8, fragment: &[u8]) -> Vec<u8> {
    [&[kind, 3, 3][..], &counted(2, fragment)].concat()
}

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind][..], &counted(3, body)].concat()
}

fn hello(kind: u8, choices: &[u8], extensions: &[(u16, &[u8])]) -> Vec<u8> {
    let extensions: Vec<u8> = extensions
        .iter()
        .flat_map(|(number, data)| [&number.to_be_bytes()[..], &counted(2, data)].concat())
        .collect();
    message(kind, &[&[3, 3][..], &[0x5A; 32], &[0], choices, &counted(2, extensions)].concat())
}

/// With GREASE among its ciphers, extensions, groups and versions.
pub fn client_hello(name: &str) -> Vec<u8> {
    let name = counted(2, [&[0][..], &counted(2, name)].concat());
    let extensions: [(u16, &[u8]); 7] = [
        (0x1A1A, &[]),
        (0, &name),
        (43, &hex!("06 7a7a 0304 0303")),
        (10, &hex!("0006 2a2a 001d 0017")),
        (11, &hex!("01 00")),
        (16, b"\0\x0c\x02h2\x08http/1.1"),
        (13, &hex!("0004 0804 0403")),
    ];
    hello(1, &hex!("0006 0a0a c02f 1301 01 00"), &extensions)
}

fn server_hello(extensions: &[(u16, &[u8])]) -> Vec<u8> {
    hello(2, &hex!("c02f 00"), extensions)
}

/// The client's hello is cut into records, and the server's messages share one.
pub fn conversation() -> Vec<(Sender, Vec<u8>)> {
    let hello = client_hello("mill.example");
    let flight = [
        server_hello(&[(16, b"\0\x03\x02h2")]),
        message(11, &counted(3, counted(3, "no real certificate"))),
        message(14, &[]),
    ];
    vec![
        (Client, [record(22, &hello[..3]), record(22, &hello[3..60]), record(22, &hello[60..])].concat()),
        (Server, record(22, &flight.concat())),
        (Client, record(23, &[0x5A; 40])),
    ]
}

#[test]
fn a_handshake_across_records_and_segments() {
    let tls = steady(7001, &conversation(), "tls").messages("tls").remove(0);
    assert_eq!(tls["ja3"]["string"], "771,49199-4865,0-43-10-11-16-13,29-23,0");
    assert_eq!(tls["ja3"]["hash"], "e68c051162f9e1a80c3ff8961298b939");
    assert_eq!(tls["ja3s"]["string"], "771,49199,16");
    assert_eq!(tls["ja4"], "t13d0206h2_c1929292aa6b_1c0340dc273e");
    assert_eq!(
        (&tls["sni"], &tls["client_alpns"][1], &tls["server_alpns"][0]),
        (&"mill.example".into(), &"http/1.1".into(), &"h2".into())
    );
    assert!(tls["subject"].is_null() && tls["fingerprint"].as_str().unwrap().starts_with("2a:3c:80:"));
}

#[test]
fn ja4_has_no_underscore_without_signature_algorithms_and_zeros_without_extensions() {
    let ja4 = |extensions: &[(u16, &[u8])]| {
        Seen::of(&Conversation::tcp(443).client(record(22, &hello(1, &hex!("0002 c02f 01 00"), extensions))))
            .values("tls", &["/tls/ja4"])
    };
    assert_eq!(ja4(&[(35, &[]), (16, b"\0\x03\x02\xab\xcd")]), ["t12i0102ad_f06271c2b022_e78b541c01a9"]);
    assert_eq!(ja4(&[]), ["t12i010000_f06271c2b022_000000000000"]);
}

#[test]
fn ja4_ranks_drafts_below_tls_1_3_and_ignores_private_versions() {
    for (versions, expected) in
        [(hex!("04 7f1c 0304"), "t13"), (hex!("04 7f12 0303"), "t00"), (hex!("04 7e01 0303"), "t12")]
    {
        let seen = Seen::of(
            &Conversation::tcp(443)
                .client(record(22, &hello(1, &hex!("0002 c02f 01 00"), &[(43, &versions)]))),
        );
        assert_eq!(&seen.values("tls", &["/tls/ja4"])[0][..3], expected);
    }
}

fn summary(tcp: &mut Tcp) -> Vec<String> {
    let seen = Seen::tcp(tcp);
    let lines = seen
        .values("tls", &["/tls/sni", "/tls/version", "/tls/session_resumed"])
        .into_iter()
        .zip(seen.messages("tls"));
    lines.map(|(line, tls)| format!("{line} {}", tls["ja3"].is_object())).collect()
}

#[test]
fn either_hello_alone_is_logged() {
    assert_eq!(summary(Tcp::open(443).client(record(22, &client_hello("a")))), ["a UNDETERMINED - true"]);
    assert_eq!(
        summary(Tcp::midstream(443).server(record(22, &server_hello(&[(43, &[3, 4])])))),
        ["- TLS 1.3 - false"]
    );
    assert_eq!(summary(Tcp::midstream(443).server(record(23, &[0x5A; 40]))), [""; 0]);
}

#[test]
fn a_hello_that_loses_its_end_keeps_its_name_and_has_no_fingerprint() {
    let hello = record(22, &client_hello("a"));
    let mut tcp = Tcp::open(443);
    tcp.client(&hello[..80])
        .unseen(Client, hello.len() - 80)
        .server(record(22, &server_hello(&[])))
        .server(record(20, &[1]));
    assert_eq!(summary(&mut tcp), ["a TLS 1.2 true false"]);
}

#[test]
fn early_data_and_a_warning_do_not_end_the_handshake() {
    let mut tcp = Tcp::open(443);
    tcp.client([record(22, &client_hello("a")), record(20, &[1]), record(23, &[0x5A; 30])].concat());
    tcp.server([record(21, &[1, 112]), record(22, &server_hello(&[(41, &[0, 0]), (43, &[3, 4])]))].concat());
    assert_eq!(summary(&mut tcp), ["a TLS 1.3 true true"]);
}

#[test]
fn a_hello_in_the_format_of_ssl_2() {
    let hello = [&hex!("801c 01 0301 0003 0000 0010 00002f")[..], &[0x5A; 16]].concat();
    assert_eq!(
        summary(Tcp::open(443).client(hello).server(record(22, &server_hello(&[])))),
        ["- TLS 1.2 - false"]
    );
}

#[test]
fn any_record_version_of_three_has_its_name_read() {
    for minor in [0, 5, 0x7F, 0xFF] {
        let mut turns = conversation();
        turns[0].1 = record(22, &client_hello("mill.example"));
        turns[0].1[2] = minor;
        let seen = steady(7001, &turns[..1], "tls");
        assert_eq!(seen.values("tls", &["/tls/sni"]), ["mill.example"]);
        assert_eq!(seen.report.counters.get("tls.hello_unread"), 0);
    }
}

#[test]
fn a_flow_whose_hello_cannot_be_read_is_counted() {
    let hello = record(22, &client_hello("mill.example"));
    for frames in [
        Tcp::open(443).client(&hello[..60]).take(),
        Tcp::open(443).unseen(Client, hello.len()).server(&conversation()[1].1).take(),
        Tcp::midstream(443).client(record(23, &[0x5A; 40])).take(),
    ] {
        assert_eq!(Seen::frames(frames).report.counters.get("tls.hello_unread"), 1);
    }
}

#[test]
fn a_handshake_inside_tds_is_read_across_its_packets() {
    let packets = |kind: u8, bytes: &[u8]| -> Vec<u8> {
        let packet = |piece: &[u8]| [&[kind, 1, 0, 8 + piece.len() as u8, 0, 0, 1, 0][..], piece].concat();
        bytes.chunks(50).flat_map(packet).collect()
    };
    let options = hex!("00 0006 0006 ff 0f0007d00000");
    let mut turns = vec![(Client, packets(0x12, &options)), (Server, packets(4, &options))];
    turns.push((Client, packets(0x12, &record(22, &client_hello("mill.example")))));
    turns.push((Server, packets(0x12, &conversation()[1].1)));
    let seen = steady(1433, &turns, "tls");
    let mut expected = Seen::of(&scripted(443, &conversation())).messages("tls");
    expected[0]["from_proto"] = "tds".into();
    assert_eq!(seen.messages("tls"), expected);
    assert_eq!(seen.values("flow", &["/app_proto", "/app_proto_orig"]), ["tls tds"]);
}

/// A handshake in which the server asks for the client's certificate.
fn mutual() -> Vec<(Sender, Vec<u8>)> {
    with_client_certificate(b"the client's")
}

pub fn with_client_certificate(der: &[u8]) -> Vec<(Sender, Vec<u8>)> {
    let chain = |name: &[u8]| message(11, &counted(3, counted(3, name)));
    let flight = [
        server_hello(&[]),
        chain(b"the server's"),
        message(12, b"key"),
        message(13, b"any"),
        message(14, &[]),
    ];
    vec![
        (Client, record(22, &client_hello("mill.example"))),
        (Server, record(22, &flight.concat())),
        (Client, record(22, &[chain(der), message(16, b"key")].concat())),
    ]
}

#[test]
fn a_clients_certificate_is_logged_and_matched_in_its_own_direction() {
    let logged = steady(7001, &mutual(), "tls").messages("tls").remove(0);
    assert!(
        logged["client"]["fingerprint"].is_string()
            && logged["client"]["fingerprint"] != logged["fingerprint"]
    );

    let rules = Rules::parse(
        r#"alert tls any any -> any any (tls.sni; content:"mill"; sid:1;)
        alert tls any any -> any any (tls.certs; content:"server's"; sid:2;)
        alert tls any any -> any any (flow:to_server; tls.certs; content:"client's"; sid:3;)
        alert tls any any -> any any (flow:to_client; tls.certs; content:"client's"; sid:4;)"#,
    );
    let ids = Ids::new(&rules.unwrap());
    let capture = Capture::of(plain(443, &mutual()));
    let seen = Seen::with(engine().module(move |_| ids.clone()), source(&capture));
    assert_eq!(
        seen.values("alert", &["/alert/signature_id", "/direction"]),
        ["1 to_server", "2 to_client", "3 to_server"]
    );
}
