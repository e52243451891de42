//! Shards, updates on long flows, the choice of flows for the dump, and watching a run.

use std::io::Write;
use std::time::Duration;

use flowmill::modules::EveLog;
use flowmill::*;
use flowmill_traffic::Sender::Client;
use flowmill_traffic::wire::fragments;
use flowmill_traffic::{Capture, Frame, Tcp, datagram, interleave, workload};

use crate::support::{Seen, Shared, engine, source};

fn events(builder: Builder, capture: &Capture) -> (Vec<String>, Report) {
    let log = Shared::default();
    let report = builder.module(|_| EveLog::new()).output(log.clone()).run(source(capture)).unwrap();
    (log.text().lines().map(String::from).collect(), report)
}

#[test]
fn the_shards_together_give_the_events_of_one_run() {
    let pieces = (1..40).flat_map(|port| {
        [fragments(&datagram(Client, port, [0; 99]), port, 40), vec![datagram(Client, port, "a")]].concat()
    });
    let capture = workload::chatty(300).then(pieces);
    let (mut whole, mut union) = (events(engine(), &capture).0, Vec::new());
    for index in 1..=3 {
        let (own, report) = events(engine().shard(index, 3).pipelines(index), &capture);
        assert!((90..140).contains(&report.flows), "{report:?}");
        assert!(
            report.packets == capture.packets.len() as u64
                && report.skipped.get("other_shard") > report.packets / 2
        );
        union.extend(own);
    }
    whole.sort();
    union.sort();
    assert_eq!(union, whole);
    assert!(engine().shard(0, 3).check().is_err() && engine().shard(4, 3).check().is_err());
}

/// Sensors of different releases must agree.
#[test]
fn a_flows_shard_never_changes() {
    let capture = Capture::of((1..=12).map(|port| datagram(Client, port, "a")));
    let ports = |index| {
        Seen::with(engine().shard(index, 3), source(&capture)).values("flow", &["/dest_port"]).join(" ")
    };
    assert_eq!([1, 2, 3].map(ports), ["2 7 8 9 10", "3 5 6", "1 4 11 12"]);
}

#[test]
fn a_long_flow_is_logged_once_in_each_period_in_which_it_is_active() {
    let (mut tcp, mut capture) = (Tcp::open(7), Capture::of([]));
    for wait in [0, 30, 29, 1, 1, 58, 1, 200] {
        capture = capture.wait(wait).then(tcp.client("a").take());
    }
    let seen = Seen::with(engine().flow_updates(Duration::from_secs(60)), source(&capture));
    assert_eq!(
        seen.values("flow_update", &["/flow/age", "/flow/pkts_toserver", "/flow/reason"]),
        ["60 6 active", "120 9 active", "320 10 active"]
    );
    assert_eq!(seen.values("flow", &["/flow/age"]), ["320"]);
    assert!(Seen::capture(&capture).messages("flow_update").is_empty());
}

#[test]
fn chosen_flows_are_dumped_whole() {
    let web = |port, host: &str| {
        Tcp::open(port)
            .client(format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n"))
            .server("HTTP/1.1 204 No\r\n\r\n")
            .close()
            .take()
    };
    let unanswered = Tcp::open(82).client("GET / HTTP/1.1\r\nHost: c\r\n\r\n").take();
    let flows = [
        web(80, "a"),
        web(81, "b"),
        unanswered,
        Tcp::open(22).server("SSH-2.0-x\r\n").client("b").take(),
        vec![datagram(Client, 7, "a")],
    ];
    let capture = Capture::of(interleave(flows.clone(), 5));
    for (filter, chosen) in [
        ("port 81", &[1][..]),
        ("server port 7 or ssh", &[3, 4]),
        ("http.hostname = 'a'", &[0]),
        ("http.hostname = 'c'", &[2]),
        ("not http", &[3, 4]),
        ("http and not http.hostname = 'a'", &[1, 2]),
    ] {
        let dump = Shared::default();
        engine().pipelines(2).dump_flows(filter).dump(dump.clone()).run(source(&capture)).unwrap();
        let (bytes, mut frames): (_, Vec<Frame>) = (dump.bytes(), Vec::new());
        let mut rest = &bytes[24..];
        while let Some(header) = rest.split_off(..16) {
            frames.push(
                rest.split_off(..u32::from_le_bytes(header[8..12].try_into().unwrap()) as usize)
                    .unwrap()
                    .to_vec(),
            );
        }
        frames.sort_by_key(|frame| flows.iter().position(|flow| flow.contains(frame)));
        assert!(
            frames == chosen.iter().flat_map(|&flow| flows[flow].clone()).collect::<Vec<_>>(),
            "{filter}: {}",
            frames.len()
        );
    }
}

#[test]
fn a_monitor_shows_the_totals_during_a_run() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let mut builder = engine().pipelines(2);
    let monitor = builder.monitor();
    let watcher = std::thread::spawn(move || {
        writer.write_all(&Capture::of([Tcp::open(7).take(), Tcp::open(8).take()].concat()).pcap()).unwrap();
        (0..1000).any(|_| {
            std::thread::sleep(Duration::from_millis(20));
            (monitor.report().packets, monitor.report().open_flows) == (6, 2)
        })
    });
    assert_eq!(builder.run(PcapFile::from_reader("pipe", reader)).unwrap().open_flows, 0);
    assert!(watcher.join().unwrap());
}
