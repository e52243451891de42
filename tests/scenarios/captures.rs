//! Capture files in every form.

use std::io::Cursor;

use flowmill::{CaptureFault, LinkType, PcapFile, PcapWriter, Timestamp};
use flowmill_traffic::{Capture, Frame, Sender::Client, Tcp, datagram};

use crate::support::{Seen, engine, gzip, source};

fn read(file: Vec<u8>) -> Seen {
    Seen::with(engine(), PcapFile::from_bytes(file).unwrap())
}

fn times(seen: &Seen) -> Vec<String> {
    seen.values("flow", &["/flow/start"])
}

fn hello(port: u16) -> Frame {
    datagram(Client, port, "hello")
}

fn words(big_endian: bool, words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| if big_endian { word.to_be_bytes() } else { word.to_le_bytes() }).collect()
}

#[test]
fn pcap_in_either_byte_order_and_time_unit() {
    for big_endian in [false, true] {
        for (magic, fraction) in [(0xA1B2_C3D4, 123_456), (0xA1B2_3C4D, 123_456_789)] {
            let len = hello(7).len() as u32;
            let header = words(big_endian, &[magic, 0x0002_0004, 0, 0, 65_535, 1, 60, fraction, len, len]);
            assert_eq!(times(&read([header, hello(7)].concat())), ["1970-01-01T00:01:00.123456+0000"]);
        }
    }
}

pub struct Section(bool, pub Vec<u8>);

impl Section {
    pub fn new(big_endian: bool) -> Self {
        let section = Self(big_endian, Vec::new());
        let body = [words(big_endian, &[0x1A2B_3C4D]), section.halves(1, 0), vec![0xFF; 8]].concat();
        section.block(0x0A0D_0D0A, body)
    }

    fn halves(&self, first: u32, second: u32) -> Vec<u8> {
        words(self.0, &[if self.0 { first << 16 | second } else { second << 16 | first }])
    }

    fn block(mut self, kind: u32, mut body: Vec<u8>) -> Self {
        body.resize(body.len().next_multiple_of(4), 0);
        let len = body.len() as u32 + 12;
        self.1.extend([words(self.0, &[kind, len]), body, words(self.0, &[len])].concat());
        self
    }

    pub fn interface(self, link: u32, resolution: u8) -> Self {
        let body = [self.halves(link, 0), vec![0; 4], self.halves(9, 1), vec![resolution, 0, 0, 0]].concat();
        self.block(1, body)
    }

    pub fn packet(self, interface: u32, time: u64, frame: &[u8]) -> Self {
        let len = frame.len() as u32;
        let header = words(self.0, &[interface, (time >> 32) as u32, time as u32, len, len]);
        self.block(6, [&header, frame].concat())
    }
}

#[test]
fn pcapng_with_several_sections_interfaces_and_time_units() {
    let first = (Section::new(false).interface(1, 3).interface(101, 9).interface(147, 6))
        .packet(0, 1500, &hello(1))
        .block(0x0BAD, vec![1; 10])
        .packet(1, 2_250_000_000, &hello(2)[14..])
        .packet(2, 2_500_000, b"private");
    let second = Section::new(true).interface(1, 0x80 | 10).packet(0, 3 * 1024 + 768, &hello(3));
    let seen = read([first.1, second.1].concat());
    let seconds: Vec<String> = times(&seen).iter().map(|time| time[17..23].into()).collect();
    assert_eq!(seconds, ["01.500", "02.250", "03.750"]);
    assert_eq!(seen.report.skipped.get("unknown_link"), 1);
    assert!(seen.report.warnings[0].contains("link type 147"));
}

#[test]
fn a_pipe_gives_the_same_as_a_file() {
    let capture = flowmill_traffic::workload::web(30);
    let (file, expected) = (capture.pcap(), Seen::capture(&capture).events);
    assert_eq!(Seen::with(engine(), PcapFile::from_reader("pipe", Cursor::new(file))).events, expected);
}

#[test]
fn a_flow_carries_on_across_the_files_of_a_folder_whatever_their_names() {
    let (folder, mut tcp) = (tempfile::tempdir().unwrap(), Tcp::open(7));
    std::fs::write(folder.path().join("9.pcap"), Capture::of(tcp.client("one ").take()).pcap()).unwrap();
    let later = Capture::of([]).wait(1).then(tcp.client("two").close().take());
    std::fs::write(folder.path().join("10.pcap.gz"), gzip(&later.pcap())).unwrap();
    std::fs::write(folder.path().join("notes.txt"), "nothing to see").unwrap();
    let seen = Seen::with(engine(), PcapFile::open(folder.path()).unwrap());
    assert_eq!(seen.streams, [["one two", ""]]);
    assert!(seen.report.warnings[0].contains("notes.txt"));
}

#[test]
fn two_taps_are_merged_by_time() {
    let mut capture = Capture::of(Tcp::open(7).client("ping").server("pong").client("!").close().take());
    let folder = tempfile::tempdir().unwrap();
    let paths = ["up", "down"].map(|name| folder.path().join(name));
    let (up, down) = capture.packets.drain(..).partition(|packet| packet.frame[29] == 1);
    for (path, packets) in paths.iter().zip([up, down]) {
        capture.packets = packets;
        std::fs::write(path, capture.pcap()).unwrap();
    }
    let seen = Seen::with(engine(), PcapFile::open_all(&paths).unwrap());
    assert_eq!(seen.streams, [["ping!", "pong"]]);
    assert_eq!(seen.report.counters.total(), 0);
}

#[test]
fn a_file_that_ends_inside_a_packet_gives_the_rest() {
    let mut file = Capture::of([hello(1), hello(2)]).pcap();
    file.pop();
    for seen in [read(gzip(&file)), read(file)] {
        assert_eq!((seen.report.packets, seen.report.skipped.get("damaged_record")), (1, 1));
        assert!(seen.report.warnings[0].ends_with("ends inside a packet"));
    }
}

#[test]
fn reading_goes_on_after_a_damaged_record() {
    let mut file = Capture::of([hello(1), hello(2), hello(3)]).pcap();
    let second = 24 + 16 + hello(1).len();
    file[second + 8..second + 12].fill(0xFF);
    assert_eq!(read(file).values("flow", &["/dest_port"]), ["1", "3"]);
}

#[test]
fn what_is_no_capture_is_refused_when_it_is_opened() {
    assert!(matches!(PcapFile::from_bytes([]).unwrap_err().fault(), CaptureFault::Empty));
    assert!(matches!(PcapFile::from_bytes([7; 99]).unwrap_err().fault(), CaptureFault::NotACapture));
    let folder = tempfile::tempdir().unwrap();
    assert!(matches!(PcapFile::open(&folder).unwrap_err().fault(), CaptureFault::NoCaptures));
    assert_eq!(Seen::with(engine(), source(&Capture::of([]))).report.packets, 0);
}

#[test]
fn what_the_writer_writes_is_read_back() {
    let mut writer = PcapWriter::new(Vec::new(), LinkType::RAW).unwrap();
    writer.write(Timestamp::from_nanos(5_000_000_001), &hello(7)[14..]).unwrap();
    let seen = read(writer.into_inner());
    assert_eq!(seen.datagrams, [b"hello"]);
    assert_eq!(seen.report.span.unwrap().0.as_nanos(), 5_000_000_001);
}

#[test]
fn a_loop_of_ones_own_gets_the_frames_and_the_warnings() {
    let file = Capture::of([hello(1), hello(2), hello(3)]).pcap();
    for (source, count, warnings) in [
        (PcapFile::from_bytes(gzip(&file)).unwrap().take(1), 1, 0),
        (PcapFile::from_bytes(&file[..file.len() - 1]).unwrap(), 2, 1),
    ] {
        let mut frames = Vec::new();
        let keep = |frame: flowmill::CapturedFrame<'_>| {
            frames.push(frame.bytes.to_vec());
            Ok::<(), flowmill::Error>(())
        };
        assert_eq!(source.for_each(keep).unwrap().len(), warnings);
        assert_eq!(frames, [hello(1), hello(2)][..count]);
    }
}
