//! What may come before a protocol's first message: PROXY headers, notices and long greetings.

use flowmill::testing::Conversation;
use flowmill_traffic::Sender::{self, Client, Server};
use flowmill_traffic::{Tcp, datagram};

use crate::identification::cases;
use crate::support::{Seen, counted, scripted, steady, turns};

fn proxy_headers() -> [Vec<u8>; 4] {
    let binary = |len: usize| [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11"[..], &counted(2, vec![0x16; len])].concat();
    [
        b"PROXY TCP4 192.0.2.7 198.51.100.7 51000 80\r\n".into(),
        b"PROXY UNKNOWN\r\n".into(),
        binary(12),
        binary(65_535),
    ]
}

#[test]
fn every_protocol_is_recognised_behind_a_proxy_header() {
    for header in proxy_headers() {
        let behind = |(number, mut case): (u16, crate::identification::Case)| {
            case.turns.insert(0, (Client, header.clone()));
            case.frames(number)
        };
        let streams: Vec<_> = cases().into_iter().filter(|case| case.is_tcp).collect();
        let seen = Seen::frames((0..).zip(streams.clone()).flat_map(behind));
        assert_eq!(
            seen.values("flow", &["/app_proto"]),
            streams.iter().map(|case| case.protocol).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_proxy_header_is_passed_over_however_it_is_cut_and_whoever_speaks_first() {
    for header in &proxy_headers()[..3] {
        for (event_type, talk) in [("dns", crate::dns::conversation()), ("ftp", crate::dialogues::transfer())]
        {
            let expected = Seen::of(&scripted(7001, &talk)).messages(event_type);
            let mut behind = talk;
            behind.insert(usize::from(behind[0].0 == Server), (Client, header.clone()));
            let seen = steady(7001, &behind, event_type);
            assert_eq!(seen.messages(event_type), expected);
            assert!(seen.streams[0][0].chars().zip(header).all(|(seen, sent)| seen == char::from(*sent)));
        }
    }
}

#[test]
fn what_only_starts_like_a_proxy_header_is_kept() {
    let seen = Seen::of(&Conversation::tcp(80).segments_of(1).client("PROPFIND /a HTTP/1.1\r\n\r\n"));
    assert_eq!(seen.values("http", &["/http/http_method"]), ["PROPFIND"]);
}

#[test]
fn a_datagram_may_have_a_proxy_header_too() {
    let query = [&proxy_headers()[2][..], &crate::dns::query("mill.example", 1)].concat();
    assert_eq!(
        Seen::frames([datagram(Client, 53, query)]).values("dns", &["/dns/queries/0/rrname"]),
        ["mill.example"]
    );
}

#[test]
fn a_long_notice_or_greeting_hides_no_protocol() {
    let notice = |start: &str| format!("{start}Nur für Befugte, sagt der Müller.\r\n").repeat(300);
    let cut = |turns: &[(Sender, Vec<u8>)], mss| {
        Seen::tcp(
            turns.iter().fold(Tcp::open(7001).mss(mss), |tcp, (sender, bytes)| tcp.send(*sender, bytes)),
        )
    };
    let banner = format!("<{}SSH-2.0-Mill\r\n\0\0\0\x0c", notice(""));
    let greeting = format!("<{}220 ready\r\n", notice("220-"));
    for mss in [7, 1460, 60_000] {
        let ssh = turns(&[banner.as_bytes(), b">SSH-2.0-Wheel\r\n"]);
        for turns in [&ssh[..], &ssh[..1]] {
            assert_eq!(cut(turns, mss).values("ssh", &["/ssh/server/software_version"]), ["Mill"]);
        }
        let ftp = cut(&turns(&[greeting.as_bytes(), b">USER a\r\n", b"<331 more\r\n"]), mss);
        assert_eq!(ftp.values("ftp", &["/ftp/command", "/ftp/completion_code/0"]), ["- 220", "USER 331"]);
        assert_eq!(ftp.messages("ftp")[0]["reply"].as_array().unwrap().len(), 301);
        let smtp = cut(&turns(&[greeting.as_bytes(), b">EHLO wheel\r\n"]), mss);
        assert_eq!(smtp.values("smtp", &["/smtp/helo"]), ["wheel"]);
    }
}
