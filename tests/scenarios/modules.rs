//! Modules, their verdicts, and the embedded pipeline.

use flowmill::http::HttpExchange;
use flowmill::modules::{BodySaver, StreamSaver};
use flowmill::*;
use flowmill_traffic::wire::{ACK, fragments};
use flowmill_traffic::{Capture, Frame, Sender::Client, Tcp, datagram};

use crate::support::{Seen, Shared, engine, source};

/// Gives its verdict on a packet whose payload starts with `x`.
struct Judge(Verdict);

impl Module for Judge {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().packets()
    }

    fn on_packet(&mut self, _: &mut Context<'_, Self>, packet: &Packet<'_>) -> Verdict {
        if packet.payload().starts_with(b"x") { self.0 } else { Verdict::Pass }
    }
}

fn judged(verdict: Verdict, frames: Vec<Frame>) -> Seen {
    Seen::with(engine().module(move |_| Judge(verdict)), source(&Capture::of(frames)))
}

fn three() -> Vec<Frame> {
    ["a", "x", "b"].map(|text| datagram(Client, 7, text)).into()
}

#[test]
fn each_verdict_decides_what_later_modules_see() {
    for (verdict, shown, dropped) in [
        (Verdict::Pass, "axb", 0),
        (Verdict::DropPacket, "ab", 1),
        (Verdict::DropFlow, "a", 2),
        (Verdict::SkipRest, "ab", 0),
        (Verdict::Bypass, "a", 0),
        (Verdict::Dump, "axb", 0),
    ] {
        let seen = judged(verdict, three());
        assert_eq!(
            (seen.datagrams.concat(), seen.report.dropped.total()),
            (shown.into(), dropped),
            "{verdict:?}"
        );
        assert_eq!(seen.values("flow", &["/flow/pkts_toserver"]), ["3"]);
    }
}

#[test]
fn the_retransmission_of_a_dropped_segment_counts_as_new() {
    let frames = Tcp::open(7).client("a").segment(Client, 1, ACK, "x").client("b").take();
    assert_eq!(judged(Verdict::DropPacket, frames).streams, [["ab", ""]]);
}

#[test]
fn dumped_packets_form_a_capture() {
    let dump = Shared::default();
    engine().module(|_| Judge(Verdict::Dump)).dump(dump.clone()).run(source(&Capture::of(three()))).unwrap();
    assert_eq!(Seen::with(engine(), PcapFile::from_bytes(dump.bytes()).unwrap()).datagrams, [b"x", b"b"]);
}

#[test]
fn fragments_are_held_until_their_datagram_is_judged() {
    let mut pipeline = engine().module(|_| Judge(Verdict::DropPacket)).into_pipeline().unwrap();
    let now = Timestamp::from_secs(1);
    for (byte, expected) in [(b'x', Outcome::Drop), (b'a', Outcome::Pass)] {
        let mut pieces = fragments(&datagram(Client, 7, [byte; 100]), byte.into(), 64);
        let Outcome::Held(ticket) = pipeline.feed(now, &mut pieces[0]) else { panic!("not held") };
        assert_eq!(pipeline.feed(now, &mut pieces[1]), expected);
        assert_eq!(pipeline.released(), [(ticket, expected)]);
    }
    pipeline.feed(now, &mut fragments(&datagram(Client, 7, [0; 100]), 9, 64)[0]);
    pipeline.advance(Timestamp::from_secs(100));
    assert!(matches!(pipeline.released(), [(_, Outcome::Drop)]));
}

#[derive(Default)]
struct Diary(Vec<String>);

impl Module for Diary {
    type FlowState = u32;

    fn interest(&self) -> Interest {
        Interest::flows().packets().streams().messages::<HttpExchange>()
    }

    fn on_packet(&mut self, cx: &mut Context<'_, Self>, _: &Packet<'_>) -> Verdict {
        *cx.state += 1;
        Verdict::Pass
    }

    fn on_stream_end(&mut self, _: &mut Context<'_, Self>, direction: Direction) -> Verdict {
        self.0.push(format!("end {direction}"));
        Verdict::Pass
    }

    fn on_message(&mut self, cx: &mut Context<'_, Self>, _: &dyn Message) -> Verdict {
        self.0.push(format!("message at packet {}", cx.state));
        Verdict::Pass
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        self.0.push(format!("{} packets", cx.state));
    }

    fn on_tick(&mut self, now: Timestamp, _: &mut Output) {
        self.0.push(format!("tick {}", now.as_secs() % 100));
    }
}

fn fetch() -> Vec<Frame> {
    Tcp::open(80)
        .client("GET / HTTP/1.1\r\n\r\n")
        .server("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")
        .close()
        .take()
}

#[test]
fn hooks_come_in_order_and_each_flow_starts_with_fresh_state() {
    let capture = Capture::of(fetch()).wait(10).then([datagram(Client, 7, "a")]);
    let report = engine().pipelines(1).module(|_| Diary::default()).run(source(&capture)).unwrap();
    let expected = "tick 0, message at packet 5, end to_server, end to_client, tick 10, 8 packets, 1 packets";
    assert_eq!(report.modules::<Diary>().next().unwrap().0.join(", "), expected);
}

#[test]
fn without_a_subscriber_nothing_is_reassembled_or_parsed() {
    let report = engine().run(source(&Capture::of(fetch()))).unwrap();
    assert_eq!((report.flows, report.stream_bytes, report.transactions.total()), (1, 0, 0));
}

#[test]
fn the_savers_write_a_file_for_each_stream_and_body() {
    let folder = tempfile::tempdir().unwrap();
    let (streams, bodies) = (StreamSaver::new(&folder).unwrap(), BodySaver::new(&folder).unwrap());
    let builder = engine().module(move |_| streams.clone()).module(move |_| bodies.clone());
    builder.run(source(&Capture::of(fetch()))).unwrap();
    let mut files: Vec<(String, u64)> = (folder.path().read_dir().unwrap().map(Result::unwrap))
        .map(|file| {
            (
                file.file_name().to_str().unwrap().split_once('-').unwrap().1.into(),
                file.metadata().unwrap().len(),
            )
        })
        .collect();
    files.sort();
    let (up, down) = ("10.0.0.1.40000-10.0.0.2.80", "10.0.0.2.80-10.0.0.1.40000");
    assert_eq!(files, [(up.into(), 18), (down.into(), 40), (format!("{down}-1"), 2)]);
}

#[test]
fn a_signature_that_could_never_be_searched_for_is_refused() {
    let detector = Detector::new("own", [Signature::message("").at(2, [0])], |_| Probe::Yes);
    assert!(engine().detector(detector).into_pipeline().unwrap_err().to_string().contains("needs a prefix"));
}

/// It numbers the flows of all pipelines twice: in turns at a shared counter, and through its collector.
#[derive(Default)]
struct Numbering(std::sync::Arc<std::sync::atomic::AtomicU64>);

struct NumberWriter(u64);

impl Collector for NumberWriter {
    fn take(&mut self, note: &Note, out: &mut Vec<u8>) -> bool {
        out.extend(format!("{} {}\n", self.0, note.code).bytes());
        self.0 += 1;
        false
    }
}

impl Module for Numbering {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().in_packet_order()
    }

    fn prepare(&mut self, setup: &mut Setup<'_>) {
        self.0 = setup.shared();
        setup.collect(|| NumberWriter(0));
    }

    fn on_flow_start(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        cx.wait_for_turn();
        cx.note(self.0.fetch_add(1, std::sync::atomic::Ordering::Relaxed), None, |_| {});
        Verdict::Pass
    }
}

#[test]
fn turns_and_a_collector_both_follow_the_order_of_the_packets() {
    let log = crate::support::Shared::default();
    let builder = engine().pipelines(4).module(|_| Numbering::default()).output(log.clone());
    let report = builder.run(source(&flowmill_traffic::workload::web(100))).unwrap();
    assert_eq!(
        log.text(),
        (0..report.flows).map(|number| format!("{number} {number}\n")).collect::<String>()
    );
}
