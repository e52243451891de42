//! HTTP/2 without TLS.

use flowmill::testing::Conversation;
use flowmill_traffic::Sender::{self, Client, Server};
use flowmill_traffic::Tcp;

use crate::support::{Seen, counted, scripted, steady, turns};

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&counted(3, payload)[..3], &[kind, flags, 0, 0, 0, stream], payload].concat()
}

pub fn settings() -> Vec<u8> {
    frame(4, 0, 0, &[0, 3, 0, 0, 0, 100])
}

/// Two requests that share their authority through the table, answered in the other order.
pub fn conversation() -> Vec<(Sender, Vec<u8>)> {
    let requests = [
        PREFACE.into(),
        settings(),
        // Padded, with a priority, and continued.
        frame(1, 0x29, 1, b"\x02\0\0\0\0\x10\x82\x04\x02/a\x41\x0cmill\0\0"),
        frame(9, 0x04, 1, b".example"),
        frame(1, 0x04, 3, b"\x83\x04\x02/b\xbe"),
        frame(0, 0x01, 3, b"upload"),
    ];
    let responses = [
        settings(),
        frame(1, 0x04, 1, b"\x08\x03103"),
        frame(1, 0x04, 1, b"\x88"),
        frame(0, 0x08, 1, b"\x03abcd\0\0\0"),
        frame(1, 0x05, 3, b"\x8d"),
        frame(0, 0x00, 1, b"ef"),
        frame(1, 0x05, 1, b"\0\x03sum\x017"),
    ];
    vec![(Client, requests.concat()), (Server, responses.concat())]
}

fn exchanges(seen: &Seen) -> Vec<String> {
    seen.values("http", &["/http/http_method", "/http/hostname", "/http/url", "/http/status", "/http/length"])
}

#[test]
fn streams_become_exchanges_however_they_are_cut() {
    let seen = steady(7001, &conversation(), "http");
    assert_eq!(exchanges(&seen), ["POST mill.example /b 404 0", "GET mill.example /a 200 6"]);
    assert_eq!(seen.values("flow", &["/app_proto"]), ["http2"]);
}

#[test]
fn an_upgrade_goes_on_as_http2() {
    let mut conversation = turns(&[
        b">GET /first HTTP/1.1\r\nUpgrade: h2c\r\n\r\n",
        b"<HTTP/1.1 101 Go\r\nUpgrade: h2c\r\n\r\n",
    ]);
    conversation.extend([
        (Server, [settings(), frame(1, 0x05, 1, b"\x89")].concat()),
        (Client, [PREFACE, &frame(1, 0x05, 3, b"\x82\x84")].concat()),
    ]);
    let seen = Seen::of(&scripted(80, &conversation));
    assert_eq!(exchanges(&seen), ["GET - /first 101 0", "GET - /first 204 0", "GET - / - 0"]);
    assert_eq!(seen.values("flow", &["/app_proto", "/app_proto_orig"]), ["http2 http"]);
}

#[test]
fn a_gap_in_data_is_passed_and_a_status_from_a_lost_entry_stays_unknown() {
    let (mut tcp, data) = (Tcp::open(80), frame(0, 0x01, 1, b"0123456789"));
    tcp.client([PREFACE, &[1, 3, 5].map(|stream| frame(1, 0x05, stream, b"\x82\x84")).concat()].concat());
    tcp.server(frame(1, 0x04, 1, b"\x88"))
        .server(&data[..12])
        .unseen(Server, 7)
        .server(frame(1, 0x05, 3, b"\x89"));
    let seen = Seen::tcp(tcp.unseen(Server, 20).server(frame(1, 0x05, 5, b"\xbe")));
    assert_eq!(exchanges(&seen), ["GET - / 200 10", "GET - / 204 0", "GET - / - 0"]);
}

#[test]
fn a_line_break_in_a_value_makes_no_header() {
    let request = frame(1, 0x05, 1, b"\x82\x84\0\x01x\x0ba\r\nhost: me");
    assert_eq!(
        exchanges(&Seen::of(&Conversation::tcp(80).client([PREFACE, &request].concat()))),
        ["GET - / - 0"]
    );
}
