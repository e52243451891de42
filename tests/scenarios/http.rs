//! HTTP/1.

use std::io::{Read, Write};
use std::sync::mpsc::channel;

use flowmill::Direction::{ToClient, ToServer};
use flowmill::Flow;
use flowmill::http::HttpExchange;
use flowmill::testing::Conversation;
use flowmill_traffic::Sender::{self, Client, Server};
use flowmill_traffic::{Capture, Tcp};
use proptest::prelude::*;

use crate::support::{Seen, engine, gzip, mangled, plain, scripted, seeded, source, turns, zstd};

fn exchanges(seen: &Seen) -> Vec<String> {
    seen.values("http", &["/http/http_method", "/http/url", "/http/status", "/http/length"])
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: a.example\r\n\r\n")
}

fn ok(headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let head = format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: {}\r\n\r\n", body.as_ref().len());
    [head.as_bytes(), body.as_ref()].concat()
}

/// Every way in which a body is framed or absent.
pub fn conversation() -> Vec<(Sender, Vec<u8>)> {
    let chunked = "HTTP/1.1 200 OK\r\ntransfer-encoding: Chunked\r\n\r\n3;x=y\r\nabc\r\nA\r\n0123456789\r\n0\r\nSum: 1\r\n\r\n";
    vec![
        (Client, format!("{}HEAD /head HTTP/1.1\r\n\r\n{}", get("/chunks"), get("/cached")).into()),
        (Server, chunked.into()),
        (
            Server,
            "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nHTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n"
                .into(),
        ),
        (Client, "PUT /upload HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 18\r\n\r\n".into()),
        (Server, "HTTP/1.1 100 Continue\r\n\r\n".into()),
        (Client, "GET / HTTP/1.1\r\n\r\n".into()),
        (Server, "HTTP/1.1 204 Done\n\n".into()),
        (Client, format!("\r\n{}{}", get("/packed"), get("/last")).into()),
        (Server, ok("Content-Encoding: gzip\r\n", gzip(b"unpacked"))),
        (Server, "HTTP/1.0 200 OK\r\n\r\nto the close".into()),
    ]
}

#[test]
fn every_framing_in_one_connection_on_an_unusual_port() {
    let seen = Seen::of(&scripted(22, &conversation()));
    let packed = format!("GET /packed 200 {}", gzip(b"unpacked").len());
    let expected = [
        "GET /chunks 200 13",
        "HEAD /head 200 0",
        "GET /cached 304 0",
        "PUT /upload 204 0",
        &packed,
        "GET /last 200 12",
    ];
    assert_eq!(exchanges(&seen), expected);
    assert_eq!(
        seen.bodies,
        ["abc0123456789", "GET / HTTP/1.1\r\n\r\n", "unpacked", "to the close"].map(str::as_bytes)
    );
    assert_eq!(seen.report.counters.total(), 0);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_cutting_reordering_and_duplication_gives_the_same_messages(seed: u64) {
        let [expected, seen] = [plain(80, &conversation()), mangled(80, &conversation(), seed)].map(Seen::frames);
        prop_assert_eq!(seen.messages("http"), expected.messages("http"));
        prop_assert_eq!(seen.bodies, expected.bodies);
    }
}

#[test]
fn a_subscriber_reads_headers_and_trailers() {
    let mut tcp = Tcp::open(80);
    tcp.client("GET http://user@proxied.example:81/x HTTP/1.1\r\nHost: other\r\nX-Long: a\r\n b\r\n\r\n");
    tcp.server("HTTP/1.1 200 OK\r\nContent-Type: text/css ; q=1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nSum: 7\r\n\r\n");
    let (sender, receiver) = channel();
    let keep = move |_: &Flow, http: &HttpExchange| sender.send(http.clone()).unwrap();
    engine().on(keep).run(source(&Capture::of(tcp.take()))).unwrap();
    let http = receiver.recv().unwrap();
    assert_eq!(
        (http.host().unwrap(), http.content_type().unwrap()),
        (&b"proxied.example"[..], &b"text/css"[..])
    );
    assert_eq!(http.request().unwrap().header("x-long").unwrap(), b"a\r\n b");
    assert_eq!(http.response().unwrap().trailers().get("SUM").unwrap(), b"7");
    assert!(http.is_complete());
}

#[test]
fn every_content_coding_is_undone_byte_by_byte() {
    let text = "the wheel turns; ".repeat(2000).into_bytes();
    let level = flate2::Compression::fast();
    let read = |reader: &mut dyn Read| {
        let mut packed = Vec::new();
        reader.read_to_end(&mut packed).unwrap();
        packed
    };
    let mut brotli = brotli::CompressorWriter::new(Vec::new(), 4096, 5, 20);
    brotli.write_all(&text).unwrap();
    for (coding, packed) in [
        ("gzip", gzip(&text)),
        ("GZIP", [gzip(&text[..9]), gzip(&text[9..])].concat()),
        ("deflate", read(&mut flate2::read::ZlibEncoder::new(&text[..], level))),
        ("deflate", read(&mut flate2::read::DeflateEncoder::new(&text[..], level))),
        ("br", brotli.into_inner()),
        ("zstd", zstd(&text)),
        ("zstd, gzip", gzip(&zstd(&text))),
    ] {
        for mss in [1, 1460] {
            let response = ok(&format!("Content-Encoding: {coding}\r\n"), &packed);
            let seen = Seen::of(&Conversation::tcp(80).segments_of(mss).client(get("/")).server(response));
            assert!(seen.bodies == std::slice::from_ref(&text), "{coding} in segments of {mss}");
        }
    }
}

#[test]
fn a_decompression_bomb_is_cut_short_and_counted() {
    let bomb = gzip(&gzip(&gzip(&vec![0; 1 << 20]).repeat(200)));
    let response = ok("Content-Encoding: gzip, gzip, gzip\r\n", bomb);
    let seen = Seen::of(&Conversation::tcp(80).client(get("/")).server(response));
    assert_eq!(seen.report.counters.get("http.decoded_too_large"), 1);
    assert!(seen.bodies[0].len() < 32 << 20);
}

#[test]
fn a_gap_within_a_body_loses_only_those_bytes() {
    let script = Conversation::tcp(80)
        .client(get("/a"))
        .server("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nab")
        .gap(ToClient, 2)
        .server("ef");
    let seen = Seen::of(&script.client(get("/b")).server(ok("", "next")).close());
    assert_eq!(exchanges(&seen), ["GET /a 200 6", "GET /b 200 4"]);
    assert_eq!(seen.bodies, [b"abef", b"next"]);
}

#[test]
fn after_a_lost_head_responses_still_meet_their_requests() {
    let script = Conversation::tcp(80)
        .client(get("/a"))
        .gap(ToClient, 40)
        .server("tail")
        .client(get("/b"))
        .server(ok("", "b"));
    let seen = Seen::of(
        &script.gap(ToServer, 30).server(ok("", "cc")).client(get("/d")).server(ok("", "ddd")).close(),
    );
    assert_eq!(exchanges(&seen), ["GET /a - 4", "GET /b 200 1", "- - 200 2", "GET /d 200 3"]);
}

#[test]
fn picked_up_inside_a_body_the_next_message_is_found() {
    let seen =
        Seen::tcp(Tcp::midstream(80).client("end of an upload").client(get("/next")).server(ok("", "")));
    assert_eq!(exchanges(&seen), ["GET /next 200 0"]);
}

#[test]
fn either_side_alone_is_logged() {
    assert_eq!(
        exchanges(&Seen::tcp(Tcp::midstream(80).client(get("/a") + &get("/b")))),
        ["GET /a - 0", "GET /b - 0"]
    );
    let responses = [b"HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n".to_vec(), ok("", "x")].concat();
    assert_eq!(exchanges(&Seen::tcp(Tcp::midstream(80).server(responses))), ["- - 200 0", "- - 200 1"]);
}

#[test]
fn requests_that_bend_the_grammar_as_servers_allow() {
    for (request, response, expected) in [
        ("GET /old\r\n", "<html>", "GET /old - 6"),
        ("GET /a b HTTP/1.1\r\n\r\n", "HTTP/1.1 400\r\n\r\n", "GET /a b 400 0"),
        ("GET /x HTTP/1.10\r\n\r\n", "HTTP/1.1 505 No\r\n\r\n", "GET /x 505 0"),
        ("TEA_POST /pot HTTP/1.1\r\n\r\n", "HTTP/1.1 418 Tea\r\n\r\n", "TEA_POST /pot 418 0"),
        ("CONNECT a:1 x HTTP/1.1\r\n\r\n", "HTTP/1.1 403 No\r\n\r\n", "CONNECT a:1 403 0"),
        ("GET /bare HTTP/1.1\r\n\r\n", "no head", "GET /bare - 7"),
    ] {
        assert_eq!(
            exchanges(&Seen::of(&Conversation::tcp(80).client(request).server(response).close())),
            [expected]
        );
    }
}

#[test]
fn a_tunnel_is_identified_anew_with_what_the_client_sent_early() {
    let order = flowmill_traffic::fix::message("FIX.4.2", "35=D|");
    let script =
        Conversation::tcp(3128).client([b"CONNECT venue:9878 HTTP/1.1\r\n\r\n", &order[..]].concat());
    let seen = Seen::of(&script.server([b"HTTP/1.1 200 OK\r\n\r\n", &order[..]].concat()));
    assert_eq!(seen.values("http", &["/http/hostname", "/http/http_port"]), ["venue 9878"]);
    assert_eq!(seen.messages("fix").len(), 2);
    assert_eq!(seen.values("flow", &["/app_proto", "/app_proto_orig"]), ["fix http"]);
}

#[test]
fn an_upgrade_ends_http_only_if_it_is_accepted() {
    let upgrade = "GET /ws HTTP/1.1\r\nUpgrade: websocket\r\n\r\n";
    let accepted = "HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\n";
    let seen = Seen::of(&Conversation::tcp(80).client(upgrade).server(accepted).client(get("/not")));
    assert_eq!(exchanges(&seen), ["GET /ws 101 0"]);
    let seen = Seen::of(
        &Conversation::tcp(80).client(upgrade).client(get("/so")).server(ok("", "")).server(ok("", "")),
    );
    assert_eq!(exchanges(&seen), ["GET /ws 200 0", "GET /so 200 0"]);
}

#[test]
fn an_endless_head_is_counted_and_the_next_request_found() {
    let head = format!("GET /long HTTP/1.1\r\n{}\r\n", "Padding: xxxxxxxxxxxxxxxx\r\n".repeat(30_000));
    let seen = Seen::of(&Conversation::tcp(80).client(head).client(get("/next")));
    assert_eq!(exchanges(&seen), ["GET /long - 0", "GET /next - 0"]);
    assert_eq!(seen.report.counters.get("http.head_too_long"), 1);
}

#[test]
fn bytes_from_the_wire_stay_text_in_the_log() {
    let seen = Seen::of(&Conversation::tcp(80).client(b"GET /\"\xff\x1b HTTP/1.1\r\n\r\n"));
    assert_eq!(seen.values("http", &["/http/url"]), ["/\"\\xff\u{1b}"]);
}

#[test]
fn bodies_that_nobody_reads_give_the_same_events_as_bodies_that_are_read() {
    use flowmill_traffic::Sender::Server;
    let chunk = format!("1f40\r\n{}\r\n", "c".repeat(8000));
    let sized = format!("HTTP/1.1 200 OK\r\nContent-Length: 70000\r\n\r\n{}", "b".repeat(70_000));
    let chunked =
        format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{}0\r\n\r\n", chunk.repeat(3));
    let mut tcp = Tcp::open(80);
    tcp.client("GET /sized HTTP/1.1\r\n\r\n")
        .server(&sized)
        .client("GET /chunked HTTP/1.1\r\n\r\n")
        .server(chunked);
    tcp.client("POST /early HTTP/1.1\r\nContent-Length: 9000\r\n\r\n").client([b'u'; 4000]);
    tcp.server(&sized[..5000]).client([b'u'; 5000]).server(&sized[5000..]);
    tcp.client("GET /lossy HTTP/1.1\r\n\r\n")
        .server(&sized[..5000])
        .unseen(Server, 3000)
        .server(&sized[8000..]);
    tcp.client("GET /open HTTP/1.1\r\n\r\n").server("HTTP/1.0 200 OK\r\n\r\n").server([b'o'; 9000]);
    let frames = tcp.close().take();
    for len in (5..frames.len()).step_by(7).chain([frames.len()]) {
        let capture = flowmill_traffic::Capture::of(frames[..len].to_vec());
        let log = crate::support::Shared::default();
        let builder =
            crate::support::engine().module(|_| flowmill::modules::EveLog::new()).output(log.clone());
        builder.run(crate::support::source(&capture)).unwrap();
        let events: Vec<serde_json::Value> =
            log.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(events, Seen::capture(&capture).events, "{len}");
    }
}

#[test]
fn headers_without_a_version_and_a_status_with_letters_are_read() {
    let mut tcp = Tcp::open(80);
    tcp.client("GET /gate.php\r\nHost: mill\r\n\r\n")
        .server("HTTP/1.1 2XX Fine\r\nContent-Length: 5\r\n\r\nflour");
    let fields = ["/http/hostname", "/http/status", "/http/status_string", "/http/length"];
    assert_eq!(Seen::tcp(tcp.close()).values("http", &fields), ["mill - 2XX 5"]);
}

#[test]
fn no_cut_parts_a_request_without_a_version_from_its_headers() {
    let turns = turns(&[
        b">POST /gate.php\r\nHost: mill\r\nContent-Length: 2\r\n\r\nhiGET /next\r\nHost: barn\r\n\r\n",
        b"<HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\nHTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n",
    ]);
    let fields = ["/tx_id", "/http/hostname", "/http/status"];
    for cutting in scripted(80, &turns).cuttings() {
        assert_eq!(Seen::of(&cutting).values("http", &fields), ["0 mill 200", "1 barn 404"], "{cutting:?}");
    }
}
