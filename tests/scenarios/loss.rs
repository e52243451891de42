//! Every parser goes on after a lost segment, and pairs the later replies rightly.

use flowmill_traffic::Sender::{self, Client, Server};
use flowmill_traffic::{Capture, Frame, Tcp, datagram, fix, quic};
use serde_json::Value;

use crate::http2::{PREFACE, frame, settings};
use crate::support::{Seen, counted, turns};

type Turns = Vec<(Sender, Vec<u8>)>;

const ROUNDS: usize = 5;

/// A conversation: its opening, and what the ends say in each numbered round.
struct Talk {
    event_type: &'static str,
    port: u16,
    opening: Turns,
    round: fn(usize) -> Turns,
}

fn lines(lines: &[String]) -> Turns {
    turns(&lines.iter().map(String::as_bytes).collect::<Vec<_>>())
}

fn http(n: usize) -> Turns {
    let text = format!("text of page {n}");
    let body = match n % 2 {
        0 => format!("Content-Length: {}\r\n\r\n{text}", text.len()),
        _ => format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{text}\r\n0\r\n\r\n", text.len()),
    };
    lines(&[
        format!(">POST /{n} HTTP/1.1\r\nHost: mill.example\r\nContent-Length: 5\r\n\r\nflour"),
        format!("<HTTP/1.1 {} Fine\r\n{body}", 400 + n),
    ])
}

/// Each request adds its path and its host to the table, and refers to that host again.
fn http2(n: usize) -> Turns {
    let stream = 2 * n as u8 + 1;
    let request = [&b"\x82\x44"[..], &counted(1, format!("/{n}")), b"\x41\x04mill\xbe"].concat();
    let response = [&b"\x48"[..], &counted(1, (400 + n).to_string())].concat();
    vec![
        (Client, frame(1, 0x05, stream, &request)),
        (Server, [frame(1, 0x04, stream, &response), frame(0, 0x01, stream, b"some text")].concat()),
    ]
}

fn dns(n: usize) -> Turns {
    let query = crate::dns::query(&format!("host{n}.example"), 1);
    let mut response = [&query[..], &[0xC0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 192, 0, 2, n as u8]].concat();
    response[2..8].copy_from_slice(&[0x81, 0x80, 0, 1, 0, 1]);
    vec![(Client, counted(2, query)), (Server, counted(2, response))]
}

fn fix(n: usize) -> Turns {
    let message = |kind: char| fix::message("FIX.4.4", &format!("35={kind}|34={n}|55=FLOUR|"));
    vec![(Client, message('D')), (Server, message('8'))]
}

/// The text holds what would be commands outside it.
fn smtp(n: usize) -> Turns {
    lines(&[
        format!(">MAIL FROM:<from{n}@x>\r\n"),
        "<250 ok\r\n".into(),
        format!(">RCPT TO:<to{n}@y>\r\n"),
        "<250 ok\r\n".into(),
        ">DATA\r\n".into(),
        "<354 go on\r\n".into(),
        ">Subject: flour\r\n\r\n".into(),
        ">MAIL FROM:<forged@x>\r\n".into(),
        ">.\r\n".into(),
        "<250 queued\r\n".into(),
    ])
}

/// Each mail's end goes out together with the next envelope (RFC 2920, 3.1).
fn pipelined_smtp(n: usize) -> Turns {
    lines(&[
        format!(">MAIL FROM:<from{n}@x>\r\nRCPT TO:<to{n}@y>\r\nDATA\r\n"),
        "<250 queued\r\n250 ok\r\n250 ok\r\n354 go on\r\n".into(),
        ">Subject: flour\r\n.\r\n".into(),
    ])
}

fn ftp(n: usize) -> Turns {
    lines(&[
        ">PASS sesame\r\n".into(),
        "<230-Welcome\r\n230 to the mill\r\n".into(),
        ">EPSV\r\n".into(),
        format!("<229 Entering (|||{}|)\r\n", 6000 + n),
        format!(">RETR file{n}\r\n"),
        "<150 opening\r\n".into(),
        ">NOOP\r\n".into(),
        "<200 fine\r\n".into(),
        "<226 done\r\n".into(),
    ])
}

fn talks() -> Vec<Talk> {
    let talk = |event_type, port, opening, round| Talk { event_type, port, opening, round };
    let hello = || turns(&[b"<220 ready\r\n", b">EHLO wheel\r\n", b"<250 PIPELINING\r\n"]);
    vec![
        talk("http", 80, http(9), http as fn(usize) -> Turns),
        talk("http", 80, vec![(Client, [PREFACE, &settings()].concat()), (Server, settings())], http2),
        talk("dns", 53, dns(9), dns),
        talk("fix", 9878, fix(9), fix),
        talk("smtp", 25, hello(), smtp),
        talk("smtp", 25, hello(), pipelined_smtp),
        talk("ftp", 21, turns(&[b"<220 ready\r\n"]), ftp),
    ]
}

/// The frames of the handshake and the opening, then those of each round, and last those of the close.
fn frames(talk: &Talk, mss: usize, rounds: impl Iterator<Item = usize>) -> Vec<Vec<Frame>> {
    let mut tcp = Tcp::open(talk.port);
    tcp.mss(mss);
    let mut say =
        |turns: &Turns| turns.iter().fold(&mut tcp, |tcp, (sender, bytes)| tcp.send(*sender, bytes)).take();
    let mut parts = vec![say(&talk.opening)];
    parts.extend(rounds.map(|n| say(&(talk.round)(n))));
    parts.push(tcp.close().take());
    parts
}

#[test]
fn the_rounds_after_any_one_lost_segment_are_parsed_as_without_it() {
    for (talk, mss) in talks().iter().flat_map(|talk| [3, 11, 1460].map(|mss| (talk, mss))) {
        let messages = |frames: Vec<Frame>| Seen::frames(frames).messages(talk.event_type);
        let parts = frames(talk, mss, 0..ROUNDS);
        let whole = messages(parts.concat());
        for damaged in [0, 1] {
            let earlier = messages(frames(talk, mss, 0..=damaged).concat()).len();
            let later: &[Value] = &whole[earlier..];
            assert!(later.len() >= ROUNDS - 2);
            for lost in 0..parts[1 + damaged].len() {
                let mut parts = parts.clone();
                parts[1 + damaged].remove(lost);
                let seen = messages(parts.concat());
                let mut rest = seen.iter();
                let context = format!(
                    "port {}, segment {lost} of {mss} bytes in round {damaged}: {seen:#?}",
                    talk.port
                );
                assert!(later.iter().all(|message| rest.any(|seen| seen == message)), "{context}");
                assert!(!context.contains("forged") && !context.contains("AME"), "{context}");
            }
        }
    }
}

#[test]
fn a_handshake_that_loses_a_segment_keeps_what_the_other_end_said() {
    let ssh = turns(&[
        b"<Mind the wheel\r\nSSH-2.0-Mill\r\n",
        b">SSH-2.0-Wheel\r\n",
        b"<\0\0\0\x0c",
        b">\0\0\0\x0c",
    ]);
    for (event_type, opening, pointers) in [
        ("ssh", ssh, ["/ssh/client/software_version", "/ssh/server/software_version"]),
        ("tls", crate::tls::conversation(), ["/tls/ja4", "/tls/ja3s/hash"]),
    ] {
        let whole = frames(&Talk { event_type, port: 7001, opening, round: dns }, 11, 0..0).concat();
        let said =
            |frames: Vec<Frame>, sender: usize| Seen::frames(frames).values(event_type, &[pointers[sender]]);
        for lost in 3..whole.len() {
            let other = usize::from(whole[lost][29] == 1);
            let rest = [&whole[..lost], &whole[lost + 1..]].concat();
            assert_eq!(said(rest, other), said(whole.clone(), other), "{event_type} without frame {lost}");
        }
    }
}

#[test]
fn a_quic_connection_that_loses_a_datagram_takes_no_other_with_it() {
    let halves = |n: u8| {
        let hello = crate::tls::client_hello(&format!("host{n}"));
        [quic::crypto(0, &hello[..50]), quic::crypto(50, &hello[50..])]
            .map(|frames| datagram(Client, 443, quic::initial(1, &[n; 8], &[n; 8], &frames)))
    };
    for lost in 0..6 {
        let mut frames = [1, 2, 3].map(halves).concat();
        frames.remove(lost);
        let seen = Seen::frames(frames);
        let names = seen.values("quic", &["/quic/sni"]);
        assert!((1..=3).all(|n| names.contains(&format!("host{n}")) == (n != lost / 2 + 1)), "{names:?}");
        assert_eq!(seen.report.counters.get("quic.hello_unread"), 1);
    }
}

#[test]
fn a_gap_that_is_reported_after_its_reply_shifts_nothing() {
    let mut tcp = Tcp::open(21);
    let early = tcp.server("220 ready\r\n").unseen(Client, 9).server("250 moved\r\n").take();
    let late = tcp.client("DELE a\r\n").server("550 no\r\n").client("NOOP\r\n").server("200 ok\r\n").take();
    let seen = Seen::capture(&Capture::of(early).wait(9).then(late));
    let pairs = seen.values("ftp", &["/ftp/command", "/ftp/completion_code/0"]);
    assert_eq!(pairs, ["- 220", "- 250", "DELE 550", "NOOP 200"]);

    let mut tcp = Tcp::open(25);
    tcp.client("MAIL FROM:<a>\r\nDATA\r\n")
        .server("250 ok\r\n354 go on\r\n")
        .client("text")
        .unseen(Client, 5);
    let early = tcp.server("250 queued\r\n").take();
    let seen = Seen::capture(&Capture::of(early).wait(9).then(tcp.client("MAIL FROM:<b>\r\n").take()));
    assert_eq!(seen.values("smtp", &["/smtp/mail_from"]), ["<a>", "<b>"]);
}

#[test]
fn a_request_line_that_is_cut_short_is_a_partial_request() {
    let requests = |tcp: &mut Tcp| {
        Seen::tcp(tcp)
            .values("http", &["/http/url", "/http/protocol", "/http/request_partial", "/http/status"])
    };
    let response = "HTTP/1.1 204 Done\r\n\r\n";
    for line in ["GET /cut", "GET /cut ", "GET /cut HT"] {
        assert_eq!(requests(Tcp::open(80).client(line).reset(Client)), ["/cut - true -"], "{line}");
        assert_eq!(requests(Tcp::open(80).client(line).close()), ["/cut - true -"], "{line}");
    }
    let mut snapped = Tcp::open(80);
    for line in ["GET /one", "GET /two HTTP/1.1\r"] {
        snapped.client(line).unseen(Client, 100).client("\r\n").server(response);
    }
    assert_eq!(requests(&mut snapped), ["/one - true 204", "/two HTTP/1.1 true 204"]);
    assert_eq!(requests(Tcp::open(80).client("GET it").close()), [""; 0]);
}
