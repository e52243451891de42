//! Several pipelines that read captures together must find exactly the packets that one finds.

use std::io::Cursor;

use flowmill::modules::EveLog;
use flowmill::*;
use flowmill_traffic::{Capture, Frame, Sender::Client, datagram, workload};

use crate::captures::Section;
use crate::support::{Shared, engine, gzip};

/// Runs on several numbers of pipelines, asserts that all agree, and returns the packets and the warnings.
#[track_caller]
fn agreed(open: impl Fn() -> PcapFile) -> (u64, Vec<String>) {
    let run = |count: usize| {
        let log = Shared::default();
        let builder = engine().pipelines(count).module(|_| EveLog::new()).output(log.clone());
        let report = builder.run(open()).unwrap();
        (report.packets, report.warnings, report.bytes, report.skipped, report.counters, log.bytes())
    };
    let expected = run(1);
    for count in [2, 3, 16] {
        assert!(run(count) == expected, "{count} pipelines");
    }
    (expected.0, expected.1)
}

fn in_memory(file: &[u8]) -> impl Fn() -> PcapFile {
    move || PcapFile::from_bytes(file).unwrap()
}

/// Datagrams whose payload is whole records of the capture's own format, as when a capture is sent over the link.
fn carrying(records: &[u8]) -> Vec<Frame> {
    (0..4000).map(|index: u16| datagram(Client, 1000 + index % 50, records)).collect()
}

#[test]
fn records_inside_a_payload_are_not_taken_for_the_captures_own() {
    let inner = vec![datagram(Client, 9, "inner"); 12];
    let pcap = Capture::of(carrying(&Capture::of(inner.clone()).pcap()[24..])).pcap();
    assert_eq!(agreed(in_memory(&pcap)), (4000, vec![]));

    let pcapng = |frames: Vec<Frame>| {
        frames
            .iter()
            .fold(Section::new(false).interface(1, 6), |section, frame| section.packet(0, 5, frame))
            .1
    };
    assert_eq!(agreed(in_memory(&pcapng(carrying(&[&[0; 2], &pcapng(inner)[..]].concat())))), (4000, vec![]));
}

#[test]
fn interfaces_and_sections_may_change_anywhere_in_a_pcapng_file() {
    let frame = |index: u64| datagram(Client, 1000 + index as u16 % 50, [b'x'; 700]);
    let section = |big_endian: bool, resolution: u8| {
        let first = Section::new(big_endian).interface(1, resolution);
        let first = (0..1500).fold(first, |section, index| section.packet(0, index, &frame(index)));
        (1500..3000)
            .fold(first.interface(101, resolution), |section, index| {
                section.packet(1, index, &frame(index)[14..])
            })
            .1
    };
    assert_eq!(
        agreed(in_memory(&[section(false, 6), section(true, 9), section(false, 3)].concat())),
        (9000, vec![])
    );
}

#[test]
fn damage_and_a_cut_end_are_reported_once() {
    let mut file = workload::web(150).pcap();
    for start in (100_000..file.len() - 10_000).step_by(300_007) {
        file[start..start + 4000].fill(0xFF);
    }
    file.pop();
    let (packets, warnings) = agreed(in_memory(&file));
    assert!(packets > 1000 && warnings.len() == 2, "{warnings:?}");
}

#[test]
fn files_that_follow_or_overlap_each_other_give_one_timeline() {
    let capture = workload::chatty(1200);
    let count = capture.packets.len();
    let splits: [&dyn Fn(usize) -> usize; 2] = [&|index| index * 5 / count, &|index| index % 5];
    for (split, is_compressed) in splits.iter().flat_map(|split| [(split, false), (split, true)]) {
        let folder = tempfile::tempdir().unwrap();
        for part in 0..5 {
            let mut piece = Capture::of([]);
            let own = capture.packets.iter().enumerate().filter(|&(index, _)| split(index) == part);
            piece.packets.extend(own.map(|(_, packet)| packet.clone()));
            let bytes = if is_compressed && part != 2 { gzip(&piece.pcap()) } else { piece.pcap() };
            std::fs::write(folder.path().join(format!("{}.pcap", 9 - part)), bytes).unwrap();
        }
        assert_eq!(agreed(|| PcapFile::open(&folder).unwrap()), (count as u64, vec![]));
    }
}

#[test]
fn a_pipe_and_a_limit_on_packets_are_read_alike() {
    let file = workload::chatty(1200).pcap();
    assert_eq!(agreed(|| PcapFile::from_reader("pipe", Cursor::new(file.clone()))), agreed(in_memory(&file)));
    assert_eq!(agreed(|| in_memory(&file)().take(7001)).0, 7001);
}
