//! Rules on the faults that parsers find, alone and together with a search.

use flowmill_traffic::{Frame, Tcp};

use super::{alerts, check};
use crate::support::Seen;

fn post(uri: &str, header: &str, body: &str) -> String {
    format!("POST {uri} HTTP/1.1\r\n{header}\r\n\r\n{body}")
}

fn anomalies(frames: Vec<Frame>) -> Vec<String> {
    Seen::frames(frames).values("anomaly", &["/anomaly/event"])
}

#[test]
fn framing_that_proxies_read_differently_is_an_anomaly() {
    let of_request = |header: &str| anomalies(Tcp::open(80).client(post("/", header, "")).take());
    for codings in ["chunked, chunked", ",\tchunked,", "xchunked", "gzip", "chunked, gzip", "other, chunked"]
    {
        assert_eq!(
            of_request(&format!("Transfer-Encoding: {codings}")),
            ["bad_transfer_encoding"],
            "{codings}"
        );
    }
    assert_eq!(of_request("Content-Length: ten"), ["bad_content_length"]);
    for header in ["Transfer-Encoding: Chunked", "Transfer-Encoding: gzip , chunked", "Content-Length: 0"] {
        assert_eq!(of_request(header), [""; 0], "{header}");
    }
    let response = |codings: &str| {
        let head = format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: {codings}\r\n\r\n");
        Tcp::open(80).client("GET / HTTP/1.1\r\n\r\n").server(head).take()
    };
    assert_eq!(anomalies(response("gzip")), [""; 0]);
    check(
        response("chunked, chunked"),
        "+ http: app-layer-event:http.invalid_transfer_encoding_value_in_response;
        - http: app-layer-event:http.invalid_transfer_encoding_value_in_request;
        + http: app-layer-event:http.bad_transfer_encoding;",
    );
}

#[test]
fn an_anomaly_goes_with_the_buffers_of_its_own_transaction() {
    let requests = [
        post("/before", "Content-Length: 1", "a"),
        post("/smuggled", "Transfer-Encoding: chunked, chunked", "5\r\ninner\r\n0\r\n\r\n"),
        post("/after", "Content-Length: 1", "a"),
        post("/broken", "Transfer-Encoding: chunked", "1\r\na\r\nzz\r\n"),
        post("/last", "Content-Length: 1", "a"),
    ];
    let mut tcp = Tcp::open(80);
    for request in requests {
        tcp.client(request).server("HTTP/1.1 204 Done\r\n\r\n");
    }
    check(
        tcp.take(),
        r#"
        + http: app-layer-event:http.bad_transfer_encoding; http.uri; content:"/smuggled";
        - http: app-layer-event:http.bad_transfer_encoding; http.uri; content:"/before";
        - http: app-layer-event:http.bad_transfer_encoding; http.uri; content:"/after";
        + http: app-layer-event:http.bad_transfer_encoding; content:"inner"; http.method; content:"POST";
        + http: app-layer-event:http.bad_transfer_encoding; http.request_body; content:"inner";
        + http: app-layer-event:http.bad_chunk; http.uri; content:"/broken";
        - http: app-layer-event:http.bad_chunk; http.uri; content:"/last";
        "#,
    );
}

#[test]
fn an_anomaly_goes_with_a_search_of_the_payload_alone() {
    let rule = r#"http: app-layer-event:http.bad_content_length; content:"inner";"#;
    let sent =
        |length: &str| Tcp::open(80).client(post("/", &format!("Content-Length: {length}"), "inner")).take();
    assert_eq!(alerts(&[rule], sent("five")), [1]);
    assert_eq!(alerts(&[rule], sent("5")), [0; 0]);
}

#[test]
fn the_ends_of_a_connection_may_speak_different_protocols() {
    let request = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
    let banner = "SSH-2.0-Mill\r\n";
    let frames = || Tcp::open(22).client(request).server(banner).close().take();
    check(
        frames(),
        "+ tcp: app-layer-protocol:http1,to_server; app-layer-protocol:ssh,to_client;
        + tcp: app-layer-protocol:ssh; flow:to_client;
        - tcp: app-layer-protocol:ssh; flow:to_server;
        + tcp: app-layer-protocol:ssh,either; flow:to_server;
        - tcp: app-layer-protocol:ssh,final;
        + ip: app-layer-event:applayer_mismatch_protocol_both_directions;",
    );
    let protocols =
        |frames| Seen::frames(frames).values("flow", &["/app_proto", "/app_proto_ts", "/app_proto_tc"]);
    assert_eq!(protocols(frames()), ["http - ssh"]);
    assert_eq!(anomalies(frames())[0], "APPLAYER_MISMATCH_PROTOCOL_BOTH_DIRECTIONS");
    assert_eq!(protocols(Tcp::open(22).server(banner).client(request).take()), ["ssh http -"]);
    assert_eq!(protocols(Tcp::open(22).server(banner).client(banner).take()), ["ssh - -"]);
}
