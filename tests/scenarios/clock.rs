//! Stray timestamps, and real jumps of the clock.

use std::io::Cursor;
use std::time::Duration;

use flowmill::PcapFile;
use flowmill_traffic::Sender::Client;
use flowmill_traffic::{Capture, Tcp, datagram};

use crate::support::{Seen, engine, gzip};

const DAY: Duration = Duration::from_secs(86_400);

/// A download, and two minutes after it two datagrams that are two minutes apart.
fn traffic() -> Capture {
    let download = Tcp::open(7).client("get").mss(10).server([b'x'; 500]).close().take();
    let ping = || [datagram(Client, 9, "ping")];
    Capture::of(download).wait(120).then(ping()).wait(120).then(ping())
}

fn flows(seen: &Seen) -> Vec<String> {
    seen.values("flow", &["/dest_port", "/flow/age", "/flow/reason"])
}

const USUAL: [&str; 3] = ["7 0 timeout", "9 0 timeout", "9 0 shutdown"];

#[test]
fn a_stray_timestamp_ends_no_flow_and_stops_no_timeout() {
    let ahead: fn(Duration) -> Duration = |time| time + DAY;
    let a_minute_ahead: fn(Duration) -> Duration = |time| time + Duration::from_secs(70);
    let in_1970: fn(Duration) -> Duration = |_| Duration::ZERO;
    for (strays, shift) in
        [(0..1, ahead), (1..2, a_minute_ahead), (9..10, in_1970), (9..10, ahead), (5..37, ahead)]
    {
        let mut capture = traffic();
        capture.packets[strays.clone()].iter_mut().for_each(|packet| packet.time = shift(packet.time));
        let file = capture.pcap();
        let mapped = PcapFile::from_bytes(file.clone()).unwrap();
        let compressed = PcapFile::from_bytes(gzip(&file)).unwrap();
        for source in [mapped, compressed, PcapFile::from_reader("pipe", Cursor::new(file))] {
            let seen = Seen::with(engine(), source);
            assert_eq!(flows(&seen), USUAL, "{strays:?}");
            assert_eq!(seen.report.counters.get("clock.stray_timestamps"), strays.len() as u64);
        }
    }
}

#[test]
fn a_stray_timestamp_does_not_hold_its_file_back_in_a_merge() {
    let folder = tempfile::tempdir().unwrap();
    let mut first = traffic();
    let mut second = first.clone();
    second.packets = first.packets.split_off(20);
    first.packets[10].time += DAY;
    std::fs::write(folder.path().join("1"), first.pcap()).unwrap();
    std::fs::write(folder.path().join("2"), second.pcap()).unwrap();
    let seen = Seen::with(engine(), PcapFile::open(&folder).unwrap());
    assert_eq!(flows(&seen), USUAL);
    assert_eq!(seen.report.counters.get("tcp.out_of_order"), 0);
}

#[test]
fn a_real_jump_ahead_takes_effect() {
    let mut capture = traffic();
    capture.packets[20..].iter_mut().for_each(|packet| packet.time += DAY);
    let seen = Seen::capture(&capture);
    assert_eq!(flows(&seen), [&["7 0 timeout"][..], &USUAL].concat());
    assert_eq!(seen.report.counters.get("clock.stray_timestamps"), 0);
}

#[test]
fn after_a_jump_back_flows_go_on_and_still_time_out() {
    let mut capture = traffic();
    capture.packets[20..].iter_mut().for_each(|packet| packet.time -= DAY);
    assert_eq!(flows(&Seen::capture(&capture)), USUAL);
}

#[test]
fn two_clocks_that_take_turns_end_no_flow() {
    let mut capture = Capture::of(Tcp::open(7).mss(1).server([b'x'; 400]).take());
    for stretch in capture.packets.chunks_mut(50).skip(1).step_by(2) {
        stretch.iter_mut().for_each(|packet| packet.time -= DAY);
    }
    assert_eq!(Seen::capture(&capture).report.flows, 1);
}
