//! The keywords on HTTP/2's frames.

use flowmill_traffic::{Frame, Tcp};

use super::{alerts, check};
use crate::http2::{PREFACE, frame};

/// A request that the client cancels, and a server that then goes away.
fn cancelled() -> Vec<Frame> {
    let settings = frame(4, 0, 0, &[0, 1, 0, 1, 0, 0, 0, 2, 0, 0, 0, 0]);
    // It has a priority, and sets the table's size to 1,337.
    let request = frame(1, 0x25, 1, b"\0\0\0\0\x2a\x3f\x9a\x0a\x82\x04\x02/a\0\x07x-agent\x01m");
    let client = [
        PREFACE.into(),
        settings,
        request,
        frame(8, 0, 1, &[0, 0, 0, 9]),
        frame(8, 0, 1, &[0, 0, 0, 9]),
        frame(3, 0, 1, &[0, 0, 0, 8]),
        frame(3, 0, 1, &[0, 0, 0, 5]),
    ];
    let mut tcp = Tcp::open(80);
    for piece in client.concat().chunks(7) {
        tcp.client(piece);
    }
    tcp.server(frame(7, 0, 0, &[0, 0, 0, 1, 0, 0, 0, 11])).take()
}

#[test]
fn each_keyword_reads_its_frame() {
    check(
        cancelled(),
        r#"
        + http2: http2.frametype:GOAWAY; flow:to_client;
        - http2: http2.frametype:GOAWAY; flow:to_server;
        + http2: http2.frametype:RSTSTREAM; http2.frametype:headers;
        - http2: http2.frametype:PUSH_PROMISE;
        + http2: http2.errorcode:ENHANCE_YOUR_CALM;
        + http2: http2.errorcode:STREAM_CLOSED;
        + http2: http2.errorcode:CANCEL; http.uri; content:"/a";
        - http2: http2.errorcode:CANCEL; http.uri; content:"/b";
        - http2: http2.errorcode:NO_ERROR;
        + http2: http2.priority:32-64;
        - http2: http2.priority:>42;
        + http2: http2.window:9;
        - http2: http2.window:>9;
        + http2: http2.size_update:1337;
        + http2: http2.settings:SETTINGS_ENABLE_PUSH=0;
        - http2: http2.settings:SETTINGS_ENABLE_PUSH>0;
        + http2: http2.settings:SETTINGS_HEADER_TABLE_SIZE>4096;
        - http2: http2.settings:SETTINGS_HEADER_TABLE_SIZE<65536;
        + http2: http2.settings:SETTINGS_HEADER_TABLE_SIZE;
        - http2: http2.settings:SETTINGS_MAX_FRAME_SIZE;
        + http2: http2.header_name; content:"agent"; http2.header_name; content:":path";
        - http2: http2.header_name; content:"host";
        + tcp: app-layer-protocol:http;
        + tcp: app-layer-protocol:http2,exact,either;
        - tcp: app-layer-protocol:http,exact;
        "#,
    );
}

#[test]
fn a_stream_is_matched_once_and_its_head_is_not_tried_again() {
    let rules =
        ["http2: http2.window:9;", "http2: http2.frametype:HEADERS;", r#"http2: http.uri; content:"/a";"#];
    let mut sids = alerts(&rules, cancelled());
    sids.sort_unstable();
    assert_eq!(sids, [1, 2, 3]);
}
