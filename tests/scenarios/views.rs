//! A packet's headers, a flow's measurements, and the forms that times, messages and warnings take in other crates.

use std::sync::Mutex;
use std::time::Duration;

use flowmill::Direction::{ToClient, ToServer};
use flowmill::http::HttpExchange;
use flowmill::testing::Conversation;
use flowmill::*;
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::wire::{self, ACK};
use flowmill_traffic::{Capture, Tcp, endpoint};
use hex_literal::hex;

use crate::support::engine;

struct Looker(fn(&Packet<'_>) -> String, Vec<String>, Option<TcpMetrics>);

impl Module for Looker {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().packets().tcp_metrics()
    }

    fn on_packet(&mut self, cx: &mut Context<'_, Self>, packet: &Packet<'_>) -> Verdict {
        self.1.push(self.0(packet));
        self.2 = cx.tcp_metrics();
        Verdict::Pass
    }
}

/// Each frame comes at so many milliseconds.
fn look(
    builder: Builder,
    frames: impl IntoIterator<Item = (u64, Vec<u8>)>,
    describe: fn(&Packet<'_>) -> String,
) -> Looker {
    let mut pipeline = builder.module(move |_| Looker(describe, Vec::new(), None)).into_pipeline().unwrap();
    for (millis, mut frame) in frames {
        pipeline.feed(Duration::from_millis(millis).into(), &mut frame);
    }
    pipeline.finish().unwrap().take_modules().remove(0)
}

fn describe(packet: &Packet<'_>) -> String {
    let (link, ip, tcp) = (packet.link(), packet.ip(), packet.tcp().unwrap());
    let link = (
        link.source_mac().map(|mac| mac[5]),
        link.destination_mac().map(|mac| mac[5]),
        Vec::from_iter(link.vlans()),
        Vec::from_iter(link.tunnel_ids()),
    );
    let ip = (
        ip.ttl(),
        ip.dscp(),
        ip.ecn(),
        ip.id(),
        ip.may_fragment(),
        ip.flow_label(),
        Vec::from_iter(ip.options()),
    );
    let options = (
        tcp.mss(),
        tcp.window_scale(),
        tcp.timestamps(),
        Vec::from_iter(tcp.sack_blocks()),
        tcp.options().count(),
    );
    format!("{link:?} {ip:?} {:?} {options:?}", (tcp.seq(), tcp.ack(), tcp.flags(), tcp.window()))
}

const TAGGED: [u8; 106] = hex!(
    "020000000002 020000000001 88a8 2064 8100 00c8 0800
     46b90054 12344000 3f060000 0a000001 0a000002 94040000
     03e70050 00000007 00000009 f0121000 00000000
     020405b4 01030307 0101080a 00000005 00000006 0101050a 00000010 00000020 00000000 00000000"
);

#[test]
fn the_fields_and_options_of_each_header_can_be_read() {
    let outer = ["[fe80::a]:5000", "[fe80::b]:4789"].map(endpoint);
    let frame =
        wire::ethernet(&wire::udp(outer[0], outer[1], &[&hex!("08000000 00012c00")[..], &TAGGED].concat()));
    assert_eq!(
        look(engine(), [(0, frame)], describe).1,
        [
            "(Some(1), Some(2), [100, 200], [300]) (63, 46, 1, Some(4660), false, None, [(148, [0, 0])]) (7, 9, 18, 4096) \
          (Some(1460), Some(7), Some((5, 6)), [(16, 32)], 4)"
        ]
    );
}

#[test]
fn no_damage_to_a_header_makes_a_view_panic() {
    let damaged = (12..TAGGED.len()).flat_map(|at| {
        [0, 1, 2, 5, 0x4F, 0xFF].map(|byte| [&TAGGED[..at], &[byte], &TAGGED[at + 1..]].concat())
    });
    let frames = damaged.chain((0..TAGGED.len()).map(|len| TAGGED[..len].to_vec())).map(|frame| (0, frame));
    let seen = look(
        engine(),
        frames,
        |packet| if packet.tcp().is_some() { describe(packet) } else { String::new() },
    );
    assert!(seen.1.len() > 400);
}

#[test]
fn retransmissions_holes_and_the_round_trip_are_measured_with_or_without_reassembly() {
    for builder in [engine(), engine().on_flow_end(|_| {})] {
        let mut tcp = Tcp::open(7);
        tcp.client("ab").segment(Client, 0, ACK, "ab").ack(Server).segment(Client, 1, ACK, "b");
        tcp.unseen(Client, 2).client("ef").segment(Client, 2, ACK, "cd").server("xy");
        let times = [0, 30, 35, 40, 240, 241, 300, 310, 320, 400];
        let seen = look(builder, times.into_iter().zip(tcp.take()), |packet| {
            u8::from(packet.is_retransmission()).to_string()
        });
        let metrics = seen.2.unwrap();
        assert_eq!(seen.1.concat(), "0000100010");
        assert_eq!(
            [ToServer, ToClient]
                .map(|direction| (metrics.retransmissions(direction), metrics.holes(direction))),
            [(2, 1), (0, 0)]
        );
        assert_eq!(
            [metrics.time_to_receiver(ToServer), metrics.round_trip_time()],
            [30, 35].map(|millis| Some(Duration::from_millis(millis)))
        );
    }
}

#[test]
fn a_timestamp_prints_and_converts() {
    let time = Timestamp::from_secs(1_767_323_045) + Duration::from_millis(678);
    assert_eq!(
        format!("{time} {time:.6} {:.0}", Timestamp::from_nanos(u64::MAX)),
        "2026-01-02T03:04:05.678Z 2026-01-02T03:04:05.678000Z 2554-07-21T23:34:33Z"
    );
    assert_eq!((Timestamp::from(Duration::from(time)), time - Timestamp::default()), (time, time.into()));
}

#[test]
fn a_message_serialises_as_its_event_without_passwords() {
    static KEPT: Mutex<Vec<HttpExchange>> = Mutex::new(Vec::new());
    let engine = engine()
        .on(|_, http: &HttpExchange| KEPT.lock().unwrap().push(http.clone()))
        .module(|_| modules::EveLog::new().only(["http"]));
    let conversation = Conversation::tcp(80)
        .client("GET http://user:secret@a/ HTTP/1.1\r\n\r\n")
        .server("HTTP/1.1 204 No\r\n\r\n");
    let event: serde_json::Value = serde_json::from_slice(&conversation.run(engine).unwrap().output).unwrap();
    let serialised = serde_json::to_value(&KEPT.lock().unwrap()[0]).unwrap();
    assert_eq!((&serialised, &serialised["url"]), (&event["http"], &"http://user@a/".into()));
}

#[test]
fn warnings_reach_the_programs_logger() {
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    struct Logger;
    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            LINES.lock().unwrap().push(format!("{} {}", record.level(), record.args()));
        }
        fn flush(&self) {}
    }
    log::set_logger(&Logger).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let mut file = Capture::of(Tcp::open(7).take()).pcap();
    file.pop();
    let report = engine().run(PcapFile::from_bytes(file).unwrap()).unwrap();
    assert!(LINES.lock().unwrap().contains(&format!("WARN {}", report.warnings[0])));
}
