//! QUIC. The recordings show that the keys agree with a real implementation's.

use flowmill::quic::QuicHello;
use flowmill::{Context, Direction, Interest, Message, Module, Verdict};
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::datagram;
use flowmill_traffic::quic::{VERSION_2, crypto, initial};
use hex_literal::hex;
use serde_json::json;

use crate::support::{Seen, counted, engine, recording};
use crate::tls::client_hello;

const ID: &[u8] = b"12345678";

fn hellos(datagrams: &[Vec<u8>]) -> Vec<String> {
    Seen::frames(datagrams.iter().map(|bytes| datagram(Client, 7001, bytes)))
        .values("quic", &["/quic/version", "/quic/sni", "/quic/ja4"])
}

#[test]
fn each_version_has_its_own_keys() {
    for (version, name) in [(1, "1"), (VERSION_2, "6b3343cf"), (0xFF00_001D, "ff00001d")] {
        let packet = initial(version, ID, ID, &crypto(0, &client_hello("mill.example")));
        assert_eq!(hellos(&[packet]), [format!("{name} mill.example q13d0206h2_c1929292aa6b_1c0340dc273e")]);
    }
}

#[test]
fn frames_come_in_any_order_over_several_packets() {
    let hello = client_hello("mill.example");
    let piece = |start: usize, end: usize| crypto(start, &hello[start..end]);
    let first = initial(1, ID, ID, &[piece(90, hello.len()), vec![0, 0, 1], piece(10, 30)].concat());
    // After the server's answer the client takes up its id, and keeps the keys.
    let second = initial(1, ID, b"other", &[hex!("02 00 00 00 00").into(), piece(20, 95)].concat());
    let whole = hellos(&[initial(1, ID, ID, &piece(0, hello.len()))]);
    assert_eq!(
        hellos(&[first.clone(), first, [second, initial(1, ID, b"other", &piece(0, 10))].concat()]),
        whole
    );
}

#[test]
fn a_retry_starts_anew_with_other_keys() {
    let (old, new) = (client_hello("old.example"), client_hello("new.example"));
    let retry = [&hex!("f0 00000001 00")[..], &counted(1, "retried!"), b"token", &[0; 16]].concat();
    let seen = Seen::frames([
        datagram(Client, 443, initial(1, ID, ID, &crypto(0, &old[..80]))),
        datagram(Server, 443, retry),
        datagram(Client, 443, initial(1, b"retried!", b"retried!", &crypto(0, &new))),
    ]);
    assert_eq!(seen.values("quic", &["/quic/sni"]), ["new.example"]);
}

#[test]
fn a_packet_that_fails_authentication_gives_only_the_version() {
    let mut packet = initial(1, ID, ID, &crypto(0, &client_hello("mill.example")));
    packet[60] ^= 1;
    assert_eq!(hellos(&[packet]), ["1 - -"]);
}

#[test]
fn googles_early_hello_is_in_the_clear() {
    let hello = b"CHLO\x02\0\0\0PAD\0\x02\0\0\0SNI\0\x0e\0\0\0--mill.example";
    assert_eq!(
        hellos(&[[b"\x09", ID, b"Q043\x01", &[0x5A; 12], b"\xa0\x01\0\x26", hello].concat()]),
        ["Q043 mill.example -"]
    );
}

#[test]
fn each_connection_on_a_port_has_its_own_event_and_a_repeat_has_none() {
    let names = |datagrams: &[&Vec<u8>]| {
        Seen::frames(datagrams.iter().map(|bytes| datagram(Client, 443, bytes)))
            .values("quic", &["/quic/sni"])
    };
    let halves = |id: &[u8], name: &str| {
        let hello = client_hello(name);
        [crypto(0, &hello[..50]), crypto(50, &hello[50..])].map(|frames| initial(1, id, id, &frames))
    };
    let ([a1, a2], [b1, b2]) = (halves(ID, "a.example"), halves(b"other id", "b.example"));
    assert_eq!(names(&[&a1, &a2, &a1, &b1, &b2, &a2, &b2]), ["a.example", "b.example"]);
    assert_eq!(names(&[&a1, &b1, &b2, &a2]), ["b.example", "a.example"]);
    let [c1, c2] = halves(ID, "under the same id");
    assert_eq!(names(&[&a1, &a2, &c1, &c2]), ["a.example", "under the same id"]);
}

#[test]
fn a_hello_that_is_sent_again_after_a_retry_is_one_connection() {
    let hello = crypto(0, &client_hello("mill.example"));
    let retry = [&hex!("f0 00000001 00")[..], &counted(1, "retried!"), b"token", &[0; 16]].concat();
    let seen = Seen::frames([
        datagram(Client, 443, initial(1, ID, ID, &hello)),
        datagram(Server, 443, retry),
        datagram(Client, 443, initial(1, b"retried!", b"retried!", &hello)),
    ]);
    assert_eq!(seen.values("quic", &["/quic/sni"]), ["mill.example"]);
}

#[test]
fn the_head_of_the_server_has_the_name_that_the_client_asked_for() {
    #[derive(Default)]
    struct Names(Vec<(Direction, Option<Vec<u8>>)>);

    impl Module for Names {
        type FlowState = ();

        fn interest(&self) -> Interest {
            Interest::flows().heads::<QuicHello>()
        }

        fn on_head(
            &mut self,
            _: &mut Context<'_, Self>,
            head: &dyn Message,
            direction: Direction,
        ) -> Verdict {
            self.0.push((direction, head.downcast_ref().and_then(QuicHello::sni).map(Vec::from)));
            Verdict::Pass
        }
    }

    let mut report = engine().pipelines(1).module(|_| Names::default()).run(recording("quic")).unwrap();
    let Names(heads) = report.take_modules().remove(0);
    let connection = Direction::BOTH.map(|direction| (direction, Some(b"localhost".to_vec())));
    assert_eq!(heads, [connection.clone(), connection].concat());
}

#[test]
fn the_event_lists_the_extensions_of_the_hello() {
    let packet = initial(1, ID, ID, &crypto(0, &client_hello("mill.example")));
    let seen = Seen::frames([datagram(Client, 443, packet)]);
    let extensions = &seen.messages("quic")[0]["extensions"];
    assert_eq!(extensions[0], json!({"type": 0x1A1A}));
    assert_eq!(extensions[1], json!({"name": "server_name", "type": 0, "values": ["mill.example"]}));
    assert_eq!(extensions[5], json!({"name": "alpn", "type": 16, "values": ["h2", "http/1.1"]}));
    assert_eq!(extensions[6], json!({"name": "signature_algorithms", "type": 13}));
}
