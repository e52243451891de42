//! Recognising protocols by their content. Each sample is made from its specification.

use std::collections::BTreeSet;

use flowmill::{Detector, Engine, Probe, Signature};
use flowmill_traffic::Sender::{self, Client, Server};
use flowmill_traffic::{Capture, Frame, Tcp, datagram, wire, workload};
use hex_literal::hex;

use crate::support::{Seen, engine, plain, source, turns};

/// A port that no protocol owns.
const ANY: u16 = 7001;

#[derive(Clone)]
pub struct Case {
    pub protocol: &'static str,
    pub is_tcp: bool,
    port: u16,
    pub turns: Vec<(Sender, Vec<u8>)>,
}

impl Case {
    pub fn frames(&self, number: u16) -> Vec<Frame> {
        self.cut(number, 1460)
    }

    fn cut(&self, number: u16, mss: usize) -> Vec<Frame> {
        let ends = [([10, 0, 0, 1], 40_000 + number).into(), ([10, 0, 0, 2], self.port).into()];
        let udp = |(sender, bytes): &(Sender, Vec<u8>)| {
            wire::ethernet(&wire::udp(ends[*sender as usize], ends[1 - *sender as usize], bytes))
        };
        match self.is_tcp {
            true => self
                .turns
                .iter()
                .fold(Tcp::between(ends[0], ends[1]).handshake().mss(mss), |tcp, turn| {
                    tcp.send(turn.0, &turn.1)
                })
                .take(),
            false => self.turns.iter().map(udp).collect(),
        }
    }
}

fn padded(start: &[u8], fill: u8, len: usize) -> Vec<u8> {
    start.iter().copied().chain(std::iter::repeat(fill)).take(len).collect()
}

#[rustfmt::skip]
pub fn cases() -> Vec<Case> {
    let case = |protocol, is_tcp, port, sender, bytes: &[u8]| Case { protocol, is_tcp, port, turns: vec![(sender, bytes.to_vec())] };
    let tcp = |protocol, sender, bytes: &[u8]| case(protocol, true, ANY, sender, bytes);
    let udp = |protocol, bytes: &[u8]| case(protocol, false, ANY, Client, bytes);
    let then = |mut case: Case, sender, bytes: &[u8]| { case.turns.push((sender, bytes.to_vec())); case };
    let query = crate::dns::query("mill.example", 1);
    let name = [&b" "[..], &b"EB".repeat(16), b"\0"].concat();
    vec![
        tcp("ajp", Client, &[&hex!("1234 0040 02 02 0008")[..], b"HTTP/1.1\0"].concat()),
        tcp("ajp", Server, &hex!("4142 000a 04 00c8 0002 4f4b 00 0000")),
        tcp("icap", Client, b"REQMOD icap://scan.example/req ICAP/1.0\r\nEncapsulated: req-hdr=0\r\n\r\nGET / HTTP/1.1\r\n\r\n"),
        tcp("icap", Server, b"ICAP/1.0 200 OK\r\nEncapsulated: res-hdr=0\r\n\r\nHTTP/1.1 200 OK\r\n\r\n"),
        case("ike", false, 500, Client, &padded(&hex!("2a11223344556677 0000000000000000 01 10 02 00 00000000 00000040"), 1, 64)),
        udp("ike", &padded(&hex!("00000000 2a11223344556677 8899aabbccddeeff 2e 20 23 08 00000001 00000040"), 1, 68)),
        tcp("amqp", Client, b"AMQP\0\0\x09\x01"),
        tcp("amqp", Server, &hex!("01 0001 00000004 0014 000b ce")),
        udp("bacnet", &hex!("810b 0008 0100 1008")),
        tcp("bgp", Client, &[&[0xFF; 16][..], &hex!("0013 04")].concat()),
        tcp("bitcoin", Client, &[&hex!("f9beb4d9")[..], b"verack\0\0\0\0\0\0", &hex!("00000000 5df6e0e2")].concat()),
        tcp("bittorrent", Client, &padded(b"\x13BitTorrent protocol", 7, 68)),
        udp("bittorrent", b"d1:ad2:id20:aaaaaaaaaaaaaaaaaaaae1:q4:ping1:t2:xy1:y1:qe"),
        udp("bittorrent", &hex!("4100 1234 01020304 00000000 00100000 0007 0000")),
        then(udp("bittorrent", &hex!("2100 1234 01020304 00000500 00100000 0007 0008")), Client, &hex!("2100 1234 01020399 00000500 00100000 0007 0009")),
        tcp("cassandra", Client, &[&hex!("04 00 0001 01 00000016 0001 000b")[..], b"CQL_VERSION\0\x053.0.0"].concat()),
        udp("coap", b"\x41\x01\x12\x34\x77\xb7sensors\x04heat"),
        tcp("dcerpc", Client, &padded(&hex!("05 00 0b 03 10000000 4800 0000"), 0, 72)),
        udp("dcerpc", &padded(&hex!("04 00 20 00 100000"), 0, 80)),
        udp("dhcp", &[&padded(&hex!("01 01 06 00"), 0, 236)[..], &hex!("63825363 350101 ff")].concat()),
        udp("dhcpv6", &hex!("01 123456 0001 000a 0003 0001 020000000001")),
        tcp("diameter", Client, &hex!("01 000020 80 000101 00000000 00000001 00000002 00000108 40 00000c 6d696c6c")),
        tcp("dnp3", Client, &hex!("0564 05 c0 0100 0004 e921")),
        udp("dns", &query),
        tcp("dns", Client, &crate::support::counted(2, &query)),
        case("dns", false, 53, Server, &hex!("1234 8105 0000 0000 0000 0000")),
        udp("dtls", &hex!("16 fefd 0000 000000000000 0004 01000000")),
        tcp("edonkey", Client, &padded(&hex!("e3 22000000 01 10"), 9, 39)),
        tcp("enip", Client, &hex!("6500 0400 00000000 00000000 0000000000000000 00000000 0100 0000")),
        tcp("fix", Client, &flowmill_traffic::fix::message("FIX.4.4", "35=0|")),
        then(tcp("ftp", Server, b"220 Welcome\r\n"), Client, b"USER miller\r\n"),
        tcp("ftp", Server, b"220 Welcome\r\n331 Password, please\r\n"),
        tcp("ftp", Client, b"USER miller\r\nPASS flour\r\nSYST\r\n"),
        tcp("git", Client, b"001egit-upload-pack /mill.git\0"),
        tcp("gnutella", Client, b"GNUTELLA CONNECT/0.6\r\n\r\n"),
        udp("gnutella", &[&[7; 16][..], &hex!("00 01 00 03000000 c38000")].concat()),
        case("hsrp", false, 1985, Client, &[&hex!("00 00 10 03 0a 64 01 00")[..], b"cisco\0\0\0\x0a\0\0\x09"].concat()),
        tcp("http", Client, b"GET / HTTP/1.1\r\n\r\n"),
        tcp("http2", Client, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
        tcp("http2", Server, &hex!("000006 04 00 00000000 0003 00000064")),
        tcp("iec104", Client, &hex!("68 04 07000000")),
        tcp("imap", Server, b"* OK ready\r\n"),
        tcp("imap", Client, b"a1 login miller flour\r\n"),
        tcp("irc", Client, b"NICK miller\r\n"),
        tcp("irc", Server, b":chat.example 001 miller :Welcome\r\n"),
        tcp("kafka", Client, &[&hex!("0000000e 0012 0000 00000001 0004")[..], b"mill"].concat()),
        udp("krb5", &hex!("6a 0c 30 0a a103020105 a20302010a")),
        tcp("krb5", Server, &hex!("0000000e 7e 0c 30 0a a003020105 a10302011e")),
        tcp("ldap", Client, &hex!("30 0c 020101 60 07 020103 0400 8000")),
        case("llmnr", false, 5355, Client, &query),
        case("mdns", false, 5353, Client, &query),
        tcp("memcached", Client, b"set wheel 0 0 2\r\n"),
        then(tcp("memcached", Client, b"get wheel\r\n"), Server, b"VALUE wheel 0 2\r\n"),
        udp("mgcp", b"AUEP 1200 line/1@mill.example MGCP 1.0\r\n"),
        then(tcp("modbus", Client, &hex!("0001 0000 0006 01 03 0000 0001")), Server, &hex!("0001 0000 0005 01 03 02 0007")),
        tcp("mongodb", Client, &hex!("1a000000 01000000 00000000 dd070000 00000000 00 0500000000")),
        tcp("mqtt", Client, b"\x10\x0d\0\x04MQTT\x04\x02\0\x3c\0\x01m"),
        tcp("mysql", Server, &padded(b"\x4a\0\0\0\x0a8.0.1\0\x01\0\0\0abcdefgh\0", 1, 78)),
        tcp("nats", Server, b"INFO {\"server_id\":\"N1\"}\r\n"),
        udp("netbios", &[&hex!("1234 0110 0001 0000 0000 0000")[..], &name, &hex!("0020 0001")].concat()),
        udp("netbios", &[&hex!("11 02 1234 0a000001 008a 0044 0000")[..], &name, &name].concat()),
        udp("netflow", &padded(&hex!("0005 0001"), 3, 72)),
        udp("netflow", &hex!("000a 001c 00000001 00000002 00000003 0002 000c 0100 0001 0008 0004")),
        tcp("nfs", Client, &padded(&hex!("80000028 12345678 00000000 00000002 000186a3 00000004"), 0, 44)),
        udp("nfs", &padded(&hex!("12345678 00000000 00000002 000186a0 00000002"), 0, 40)),
        tcp("nntp", Server, b"200 NNTP service ready, posting permitted\r\n"),
        udp("ntp", &[&padded(&[0x23], 0, 40)[..], &[9; 8]].concat()),
        tcp("opcua", Client, &padded(b"HELF\x20\0\0\0", 0, 32)),
        udp("openvpn", &hex!("38 0102030405060708 00 00000000")),
        tcp("openvpn", Client, &padded(&hex!("0036 38 0102030405060708 00000001 69000000"), 0x5A, 56)),
        tcp("pgsql", Client, b"\0\0\0\x15\0\x03\0\0user\0miller\0\0"),
        tcp("pop3", Server, b"+OK ready\r\n"),
        tcp("pptp", Client, &padded(&hex!("009c 0001 1a2b3c4d 0001"), 0, 156)),
        udp("quic", &flowmill_traffic::quic::initial(1, b"12345678", b"12345678", &[1])),
        then(case("quic", false, 443, Client, &padded(b"\x43abcdefgh", 1, 40)), Client, &padded(b"\x5eabcdefgh", 2, 40)),
        udp("radius", &[&hex!("01 07 001a")[..], &[5; 16], b"\x01\x06mill"].concat()),
        tcp("rdp", Client, &hex!("0300 0013 0e e0 0000 0000 00 01 00 0800 03000000")),
        tcp("redis", Client, b"*2\r\n$3\r\nGET\r\n$5\r\nwheel\r\n"),
        tcp("rfb", Server, b"RFB 003.008\n"),
        tcp("rsync", Server, b"@RSYNCD: 31.0\n"),
        tcp("rtmp", Client, &padded(&hex!("03 00000000 00000000"), 0x5A, 1537)),
        tcp("rtsp", Client, b"OPTIONS rtsp://mill.example/ RTSP/1.0\r\n"),
        then(tcp("s7comm", Client, &hex!("0300 000e 09 e0 0000 0001 00 c0010a")), Client, &hex!("0300 0019 02f080 32 01 0000 0001 0008 0000 f0000001000101e0")),
        udp("sflow", &hex!("00000005 00000001 0a000001 00000000 00000001 00000002 00000001 00000001")),
        udp("sip", b"OPTIONS sip:mill.example SIP/2.0\r\n\r\n"),
        tcp("sip", Server, b"SIP/2.0 200 OK\r\n"),
        tcp("smb", Client, &padded(b"\0\0\0\x40\xfeSMB\x40", 0, 68)),
        tcp("smtp", Server, b"220 ftp.example ESMTP\r\n"),
        then(tcp("smtp", Server, b"220 Welcome\r\n"), Client, b"ehlo wheel\r\n"),
        udp("snmp", &[&hex!("30 18 020101 0406")[..], b"public", &hex!("a0 0b 020101 020100 020100 3000")].concat()),
        tcp("socks", Client, &hex!("05 02 00 02")),
        tcp("socks", Client, b"\x04\x01\0\x50\0\0\0\x01me\0mill.example\0"),
        udp("ssdp", b"M-SEARCH * HTTP/1.1\r\nST: ssdp:all\r\n\r\n"),
        tcp("ssh", Server, b"SSH-2.0-Mill_1\r\n"),
        tcp("stomp", Client, b"CONNECT\naccept-version:1.2\n\n\0"),
        udp("stun", &padded(&hex!("0001 0000 2112a442"), 7, 20)),
        udp("syslog", b"<13>Jan  1 00:00:00 mill wheel: turns"),
        tcp("syslog", Client, b"23 <13>1 - mill - - - - hi"),
        tcp("tds", Client, &hex!("12 01 0014 0000 01 00 00 0006 0006 ff 100000000000")),
        tcp("telnet", Server, &hex!("fffd18 fffd20")),
        udp("tftp", b"\0\x01wheel\0octet\0"),
        tcp("tls", Client, &crate::tls::record(22, &crate::tls::client_hello("a.example"))),
        tcp("tls", Server, &padded(&hex!("17 0303 0020"), 0x5A, 37)),
        tcp("websocket", Server, b"\x81\x0bwheel turns"),
        udp("wireguard", &padded(&hex!("01000000"), 0x5A, 148)),
        tcp("xmpp", Client, b"<?xml version='1.0'?><stream:stream to='mill.example' xmlns='jabber:client'>"),
        tcp("xmpp", Client, b"<iq type='get'><ping xmlns='urn:xmpp:ping'/></iq>"),
        tcp("zabbix", Client, b"ZBXD\x01\x01\0\0\0\0\0\0\0x"),
    ]
}

/// The protocols that are known only by the flows that announce them.
const ANNOUNCED: [&str; 1] = ["ftp-data"];

fn labels(frames: Vec<Frame>) -> Vec<String> {
    Seen::frames(frames).values("flow", &["/app_proto", "/app_proto_orig"])
}

#[test]
fn every_protocol_has_a_sample_and_each_gets_its_label() {
    let sampled: BTreeSet<&str> = cases().iter().map(|case| case.protocol).chain(ANNOUNCED).collect();
    assert_eq!(sampled, Engine::builder().protocols().collect());
    let wrong = |case: &Case| {
        Some((case.protocol, labels(case.frames(0)))).filter(|(name, got)| *got != [format!("{name} -")])
    };
    assert_eq!(cases().iter().filter_map(wrong).collect::<Vec<_>>(), []);
}

#[test]
fn a_byte_at_a_time_gives_the_same_label() {
    // S7 follows a handshake that it shares with others, and is only looked for where a segment starts.
    let streams = cases().into_iter().filter(|case| case.is_tcp && case.protocol != "s7comm");
    let wrong = |case: Case| {
        Some((case.protocol, labels(case.cut(0, 1)))).filter(|(name, got)| *got != [format!("{name} -")])
    };
    assert_eq!(streams.filter_map(wrong).collect::<Vec<_>>(), []);
}

#[test]
fn under_one_in_a_thousand_random_flows_gets_a_label() {
    let report = Engine::builder().on_flow_end(|_| {}).run(source(&workload::noise(30_000))).unwrap();
    assert!(report.flows == 30_000 && report.protocols.get("failed") > 29_985, "{:?}", report.protocols);
}

#[test]
fn a_port_alone_is_no_evidence_and_content_beats_it() {
    assert_eq!(labels(Tcp::open(443).client("just some words\n").take()), ["failed -"]);
    assert_eq!(labels(Tcp::open(80).server("SSH-2.0-x\r\n").take()), ["ssh -"]);
    assert_eq!(labels(vec![datagram(Client, 53, "just some words, and some more")]), ["failed -"]);
}

#[test]
fn a_repeated_datagram_is_no_second_witness() {
    let ack = |block: u8| datagram(Client, ANY, [0, 4, 0, block]);
    assert_eq!([labels(vec![ack(1), ack(1)]), labels(vec![ack(1), ack(2)])], [["failed -"], ["tftp -"]]);
}

#[test]
fn a_flow_is_given_up_after_a_bounded_search() {
    let query = || datagram(Client, ANY, crate::dns::query("a.example", 1));
    let after =
        |count| labels(vec![datagram(Client, ANY, "?"); count].into_iter().chain([query()]).collect());
    assert_eq!([after(7), after(8)], [["dns -"], ["failed -"]]);
    let after = |len| labels(Tcp::open(80).client(vec![0xEE; len]).client("GET / HTTP/1.1\r\n").take());
    assert_eq!([after(255), after(256)], [["http -"], ["failed -"]]);
}

#[test]
fn midstream_a_later_segment_may_tell() {
    let frames =
        Tcp::midstream(ANY).server([0xEE; 900]).client(padded(&hex!("17 0303 0020"), 0x5A, 37)).take();
    assert_eq!(labels(frames), ["tls -"]);
}

#[test]
fn tls_is_followed_behind_every_way_into_it() {
    for (first, opening) in [
        ("smtp", turns(&[b"<220 a ESMTP\r\n", b">STARTTLS\r\n", b"<220 Go\r\n"])),
        ("ftp", turns(&[b"<220 Hello\r\n", b">AUTH TLS\r\n", b"<234 Go\r\n"])),
        ("imap", turns(&[b"<* OK hi\r\n", b">a STARTTLS\r\n", b"<a OK\r\n"])),
        ("pop3", turns(&[b"<+OK hi\r\n", b">STLS\r\n", b"<+OK\r\n"])),
        ("xmpp", turns(&[b"><stream:stream xmlns='jabber:client'><starttls/>", b"<<proceed/>"])),
        ("pgsql", turns(&[b">\0\0\0\x08\x04\xd2\x16\x2f", b"<S"])),
        (
            "socks",
            turns(&[
                b">\x05\x01\0",
                b"<\x05\0",
                b">\x05\x01\0\x01\x01\x02\x03\x04\x01\xbb",
                b"<\x05\0\0\x01\0\0\0\0\0\0",
            ]),
        ),
        ("http", turns(&[b">CONNECT a:443 HTTP/1.1\r\n\r\n", b"<HTTP/1.1 200 OK\r\n\r\n"])),
    ] {
        let conversation = [opening, crate::tls::conversation()].concat();
        let seen = crate::support::steady(ANY, &conversation, "tls");
        assert_eq!(seen.values("tls", &["/tls/sni", "/tls/version"]), ["mill.example TLS 1.2"], "{first}");
        assert_eq!(seen.values("flow", &["/app_proto", "/app_proto_orig"]), [format!("tls {first}")]);
        // Also when nobody reads the first protocol.
        let builder = engine().on(|_: &flowmill::Flow, _: &flowmill::tls::TlsHandshake| {});
        let report = builder.run(source(&Capture::of(plain(ANY, &conversation)))).unwrap();
        assert_eq!((report.transactions.get("tls"), report.transactions.total()), (1, 1), "{first}");
    }
}

#[test]
fn the_profile_can_identify_without_running_a_parser() {
    let opening = turns(&[b">CONNECT a:443 HTTP/1.1\r\n\r\n", b"<HTTP/1.1 200 OK\r\n\r\n"]);
    let capture = Capture::of(plain(ANY, &[opening, crate::tls::conversation()].concat()));
    let builder = || engine().on(|_: &flowmill::Flow, _: &flowmill::dns::DnsMessage| {});
    for (builder, protocol) in [(builder(), "tls"), (flowmill::probe::without_handovers(builder()), "http")] {
        assert_eq!(builder.run(source(&capture)).unwrap().protocols.get(protocol), 1);
    }
}

#[test]
fn other_sequels() {
    let stun = datagram(Client, ANY, padded(&hex!("0001 0000 2112a442"), 7, 20));
    assert_eq!(
        labels(vec![stun, datagram(Server, ANY, hex!("16 fefd 0000 000000000000 0004 02000000"))]),
        ["dtls stun"]
    );
    let socks = turns(&[
        b">\x05\x01\0",
        b"<\x05\0",
        b">\x05\x01\0\x01\x01\x02\x03\x04\0\x50",
        b">GET / HTTP/1.1\r\n\r\n",
    ]);
    assert_eq!(labels(plain(ANY, &socks)), ["http socks"]);
    let mailbox = turns(&[b"<* OK hi\r\n", b"<* 1 FETCH (BODY {18}\r\n", b"<GET / HTTP/1.1\r\n\r\n"]);
    assert_eq!(labels(plain(ANY, &mailbox)), ["imap -"]);
}

#[test]
fn a_users_detector_goes_first() {
    let own = Detector::new("status-page", [Signature::stream("GET /").at(5, "status-of-the-mill")], |_| {
        Probe::FromClient
    });
    let capture = Capture::of([1, 2].into_iter().zip(["mill", "mine"]).flat_map(|(port, end)| {
        Tcp::open(port).client(format!("GET /status-of-the-{end} HTTP/1.1\r\n\r\n")).take()
    }));
    assert_eq!(
        Seen::with(engine().detector(own), source(&capture)).values("flow", &["/app_proto"]),
        ["status-page", "http"]
    );
}
