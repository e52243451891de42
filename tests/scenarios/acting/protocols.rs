//! Hearing of a flow's protocol, and what every hook can tell.

use flowmill::Direction::{ToClient, ToServer};
use flowmill::testing::Conversation;
use flowmill::*;

use super::{Call, REQUEST, RESPONSE, deciding, scripted};
use crate::support::counted;
use crate::tls::client_hello;

fn told(conversation: &Conversation) -> String {
    let engine = scripted(|cx, call| {
        if matches!(call, Call::Protocol) {
            cx.output.line(cx.flow.protocol().unwrap_or("none"));
        }
    });
    String::from_utf8(conversation.run(engine).unwrap().output).unwrap().trim().replace('\n', " ")
}

#[test]
fn each_protocol_is_told_once_however_it_is_cut() {
    let tunnel =
        Conversation::tcp(80).client("CONNECT a:443 HTTP/1.1\r\n\r\n").server("HTTP/1.1 200 OK\r\n\r\n");
    for (conversation, expected) in [
        (Conversation::tcp(7).client(REQUEST).server(RESPONSE), "http"),
        (Conversation::tcp(7).client(["\r\n", REQUEST].concat()), "http"),
        (Conversation::tcp(7).server("220 mail ESMTP\r\n").client("EHLO a\r\n"), "smtp"),
        (Conversation::tcp(7).client("\x7f\x01 something else").server("\x7f\x02"), "none"),
        (Conversation::tcp(7).close(), "none"),
        (Conversation::udp(7).client("\x7f").client("\x7e"), "none"),
        (tunnel.clone().client([&[22, 3, 1][..], &counted(2, client_hello("a"))].concat()), "http tls"),
        (tunnel.client("\x7f\x01 something else"), "http none"),
    ] {
        for cut in conversation.cuttings().take(40) {
            assert_eq!(told(&cut), expected, "{cut:?}");
        }
    }
}

#[test]
fn a_verdict_on_an_unknown_protocol_stops_its_first_packet() {
    for conversation in [Conversation::tcp(7), Conversation::udp(7)] {
        let engine = deciding(|cx, call| match call {
            Call::Protocol if cx.flow.protocol().is_none() => Verdict::DropFlow,
            _ => Verdict::Pass,
        });
        assert_eq!(
            conversation.client("\x7f\x01 something else").run(engine).unwrap().received(ToServer),
            b""
        );
    }
}

#[test]
fn hooks_know_their_direction_and_their_packet() {
    let engine = scripted(|cx, call| {
        let len = cx.packet().map(|packet| packet.payload().len());
        let expected = match call {
            Call::Start => (Some(ToServer), Some(0)),
            Call::Protocol => (Some(ToServer), Some(REQUEST.len())),
            Call::Head if *cx.state == 2 => (Some(ToServer), Some(REQUEST.len())),
            Call::Head | Call::Body(_) => (Some(ToClient), Some(RESPONSE.len())),
            _ => (None, None),
        };
        *cx.state += 1;
        assert_eq!((cx.direction(), len), expected);
        cx.output.push(b".");
    });
    assert_eq!(
        Conversation::tcp(80).client(REQUEST).server(RESPONSE).run(engine).unwrap().output,
        b"......."
    );
}
