//! DNS.

use std::sync::mpsc::channel;

use flowmill::Direction::ToServer;
use flowmill::Flow;
use flowmill::dns::{DnsData, DnsMessage};
use flowmill::testing::Conversation;
use flowmill_traffic::Sender::{self, Client, Server};
use flowmill_traffic::{Capture, datagram};
use hex_literal::hex;

use crate::support::{Seen, counted, engine, source, steady};

pub fn query(name: &str, kind: u8) -> Vec<u8> {
    let labels = name.split('.').flat_map(|label| counted(1, label));
    hex!("1234 0100 0001 0000 0000 0000").into_iter().chain(labels).chain([0, 0, kind, 0, 1]).collect()
}

/// An alias and its address, and the zone's SOA, all with compressed names.
fn response() -> Vec<u8> {
    let mut message = query("WWW.mill.example", 1);
    message[2..10].copy_from_slice(&hex!("8180 0001 0002 0001"));
    message.extend(hex!("c00c 0005 0001 0000003c 0002 c010  c010 0001 0001 0000003c 0004 c0000201"));
    message.extend(hex!(
        "c010 0006 0001 0000003c 001b 026e73c010 c00c 00000007 00000001 00000002 00000003 00000004"
    ));
    message
}

pub fn conversation() -> Vec<(Sender, Vec<u8>)> {
    let queries = [query("WWW.mill.example", 1), query("b.example", 65)].map(|query| counted(2, query));
    vec![(Client, queries.concat()), (Server, counted(2, response()))]
}

fn summary(seen: &Seen) -> Vec<String> {
    seen.values(
        "dns",
        &["/dns/type", "/dns/queries/0/rrname", "/dns/queries/0/rrtype", "/dns/answers/1/rdata"],
    )
}

#[test]
fn over_tcp_messages_are_found_however_they_are_cut() {
    let seen = steady(53, &conversation(), "dns");
    assert_eq!(
        summary(&seen),
        [
            "request WWW.mill.example A -",
            "request b.example HTTPS -",
            "response WWW.mill.example A 192.0.2.1"
        ]
    );
    let fields = [
        "/dns/version",
        "/dns/flags",
        "/dns/rcode",
        "/dns/authorities/0/soa/mname",
        "/dns/authorities/0/soa/serial",
    ];
    assert_eq!(seen.values("dns", &fields)[1..], ["3 100 NOERROR - -", "3 8180 NOERROR ns.mill.example 7"]);
}

#[test]
fn a_subscriber_gets_typed_records_and_a_lone_response_shows_who_asked() {
    let (sender, receiver) = channel();
    let keep = move |flow: &Flow, dns: &DnsMessage| sender.send((flow.server().port(), dns.clone())).unwrap();
    engine().on(keep).run(source(&Capture::of([datagram(Server, 53, response())]))).unwrap();
    let (port, dns) = receiver.recv().unwrap();
    let data: Vec<DnsData<'_>> = dns.answers().map(|answer| answer.data).collect();
    assert_eq!(data, [DnsData::Name(b"mill.example"), DnsData::Address([192, 0, 2, 1].into())]);
    assert_eq!((port, dns.to_string()), (53, "A WWW.mill.example NOERROR mill.example 192.0.2.1".into()));
}

#[test]
fn a_loop_of_pointers_and_a_cut_leave_what_came_before() {
    let mut looping = response();
    let alias = query("WWW.mill.example", 1).len() + 12;
    looping[alias + 1] = alias as u8;
    let seen =
        Seen::frames([looping, response()[..70].to_vec()].map(|message| datagram(Server, 53, message)));
    assert_eq!(summary(&seen), ["response WWW.mill.example A -", "response WWW.mill.example A 192.0.2.1"]);
    assert_eq!(seen.report.counters.get("dns.malformed"), 2);
}

#[test]
fn after_a_gap_the_next_message_is_found() {
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| counted(2, query(name, 1)));
    let script = Conversation::tcp(53)
        .client(a)
        .client(&b[..5])
        .gap(ToServer, 3)
        .client([&b[8..], &c].concat())
        .gap(ToServer, 9)
        .client("rest")
        .client(d);
    assert_eq!(Seen::of(&script).values("dns", &["/dns/queries/0/rrname"]), ["a", "c", "d"]);
}

#[test]
fn local_relatives_have_their_own_events() {
    let seen = Seen::frames([5353, 5355].map(|port| datagram(Client, port, query("mill.local", 1))));
    assert_eq!(["dns", "mdns", "llmnr"].map(|name| seen.messages(name).len()), [0, 1, 1]);
}

#[test]
fn the_upper_bits_of_a_response_code_are_in_the_opt_record() {
    let response = |(upper, lower): (u8, u8)| {
        let mut message = [query("mill.example", 1), vec![0, 0, 41, 4, 208, upper, 0, 0, 0, 0, 0]].concat();
        (message[2], message[3], message[11]) = (0x81, lower, 1);
        datagram(Server, 53, message)
    };
    let seen = Seen::frames([(0, 3), (1, 0), (1, 7), (255, 15)].map(response));
    assert_eq!(seen.values("dns", &["/dns/rcode"]), ["NXDOMAIN", "BADVERS", "BADCOOKIE", "4095"]);
}

#[test]
fn no_earlier_datagram_hides_a_query_to_port_53() {
    let snmp = (flowmill_traffic::talks::named("snmp").round)(0).remove(0).1;
    for before in [vec![snmp], vec![b"neither this nor that".to_vec(); 20]] {
        let datagrams = before.into_iter().chain([query("mill.example", 1)]);
        let seen = Seen::frames(datagrams.map(|bytes| datagram(Client, 53, bytes)));
        assert_eq!(seen.values("dns", &["/dns/queries/0/rrname"]), ["mill.example"]);
        assert_eq!(seen.values("flow", &["/app_proto"]), ["dns"]);
    }
}

#[test]
fn a_name_may_point_forward() {
    let message = b"\0\x01\x01\0\0\x02\0\0\0\0\0\0\xC0\x12\0\x01\0\x01\x04mill\0\0\x01\0\x01";
    assert_eq!(
        Seen::frames([datagram(Client, 53, message)]).values("dns", &["/dns/queries/0/rrname"]),
        ["mill"]
    );
}

#[test]
fn answers_with_several_fields_are_grouped_by_type_too() {
    let mut message = query("mill.example", 255);
    message[2..8].copy_from_slice(&hex!("8180 0001 0004"));
    message.extend(hex!("c00c 0021 0001 0000003c 000a 0001 0002 13c4 0161c00c"));
    message
        .extend(hex!("c00c 0006 0001 0000003c 0018 c00c c00c 00000007 00000001 00000002 00000003 00000004"));
    message.extend(hex!("c00c 002c 0001 0000003c 0004 01 02 abcd"));
    message.extend(hex!("c00c 0021 0001 0000003c 000a 0003 0004 13c5 0162c00c"));
    let fields = [
        "/dns/grouped/SRV/0/port",
        "/dns/grouped/SRV/1/name",
        "/dns/grouped/SOA/0/serial",
        "/dns/grouped/SSHFP/0/fingerprint",
    ];
    let seen = Seen::frames([datagram(Server, 53, message)]);
    assert_eq!(seen.values("dns", &fields), ["5060 b.mill.example 7 ab:cd"]);
}
