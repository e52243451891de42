//! TCP streams.

use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::wire::{ACK, RST, SYN};
use flowmill_traffic::{Capture, Tcp};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::{Seen, engine, mangled, plain, seeded, source};

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_cutting_reordering_and_duplication_gives_the_same_bytes(
        turns in vec((prop::sample::select(&[Client, Server][..]), vec(any::<u8>(), 1..200)), 1..6),
        seed: u64,
    ) {
        let sent = [Client, Server].map(|sender| -> String {
            turns.iter().filter(|turn| turn.0 == sender).flat_map(|turn| &turn.1).map(|&b| char::from(b)).collect()
        });
        prop_assert_eq!(Seen::frames(plain(7, &turns)).streams, [sent.clone()]);
        prop_assert_eq!(Seen::frames(mangled(7, &turns, seed)).streams, [sent]);
    }
}

#[test]
fn of_overlapping_segments_the_first_stands() {
    let mut tcp = Tcp::open(7);
    tcp.segment(Client, 2, ACK, "22").segment(Client, 1, ACK, "bbbb").segment(Client, 0, ACK, "cccccc");
    assert_eq!(Seen::tcp(&mut tcp).streams, [["cb22bc", ""]]);
}

#[test]
fn a_lost_segment_is_a_gap_and_the_rest_is_delivered() {
    let seen = Seen::tcp(Tcp::open(7).client("one").unseen(Client, 5).client("two").server("ok").close());
    assert_eq!(seen.streams, [["one<5 lost>two", "ok"]]);
    assert_eq!((seen.report.stream_bytes, seen.report.counters.get("tcp.gap_bytes")), (8, 5));
}

#[test]
fn a_hole_that_the_receiver_has_too_waits_for_its_retransmission() {
    let mut tcp = Tcp::open(7);
    let early = tcp.client("a").ack(Server).segment(Client, 2, ACK, "c").ack(Server).take();
    let capture = Capture::of(early).wait(120).then(tcp.client("b").take());
    assert_eq!(Seen::capture(&capture).streams, [["abc", ""]]);
}

#[test]
fn beyond_its_memory_a_flow_stops_waiting() {
    let mut tcp = Tcp::open(7);
    tcp.unseen(Client, 1).mss(100).client([b'x'; 5000]).segment(Client, 0, ACK, "!");
    let builder = engine().limits(|limits| limits.flow_reorder_bytes = 2000);
    let seen = Seen::with(builder, source(&Capture::of(tcp.take())));
    assert_eq!(seen.streams[0][0], format!("<1 lost>{}", "x".repeat(5000)));
    assert_eq!(seen.report.counters.get("tcp.reorder_limit"), 1);
}

#[test]
fn bytes_that_the_snapshot_length_cut_off_are_a_gap() {
    let mut capture = Capture::of(Tcp::open(7).client("0123456789").client("next").take());
    capture.packets[3].frame.truncate(54 + 4);
    assert_eq!(Seen::capture(&capture).streams, [["0123<6 lost>next", ""]]);
}

#[test]
fn data_in_the_syn_starts_the_stream_whether_or_not_it_is_accepted() {
    let mut refused = Tcp::midstream(7);
    refused.segment(Client, -1, SYN, "fast").segment(Server, -1, SYN | ACK, "").client("fast open");
    let mut accepted = Tcp::midstream(7);
    accepted
        .segment(Client, -1, SYN, "fast")
        .unseen(Client, 4)
        .segment(Server, -1, SYN | ACK, "")
        .client(" open");
    for mut tcp in [refused, accepted] {
        assert_eq!(Seen::tcp(&mut tcp).streams, [["fast open", ""]]);
    }
}

#[test]
fn a_keep_alive_adds_nothing() {
    let seen = Seen::tcp(Tcp::open(7).client("ab").segment(Client, 1, ACK, "\0").client("c"));
    assert_eq!(seen.streams, [["abc", ""]]);
    let seen = Seen::tcp(Tcp::midstream(7).segment(Client, -1, ACK, "\0").ack(Server).client("c"));
    assert_eq!(seen.streams, [["c", ""]]);
}

#[test]
fn a_reset_carries_no_data_and_what_was_in_flight_still_counts() {
    let seen = Seen::tcp(Tcp::open(7).server("a").segment(Client, 0, RST, "go away").server("b"));
    assert_eq!(seen.streams, [["", "ab"]]);
}

#[test]
fn reused_ports_make_a_new_flow_and_a_stray_syn_does_not() {
    let first = Tcp::open(7).client("first").segment(Client, 9999, SYN, "").client("!").take();
    let second = Tcp::midstream(7).numbers(77_000, 88_000).handshake().client("second").take();
    let seen = Seen::frames([first, second].concat());
    assert_eq!(seen.streams, [["first!", ""], ["second", ""]]);
    assert_eq!(seen.values("flow", &["/flow/reason"]), ["tcp_reuse", "shutdown"]);
}

#[test]
fn streams_are_picked_up_midway_and_from_one_side() {
    assert_eq!(Seen::tcp(Tcp::midstream(7).server("late").client("comer")).streams, [["comer", "late"]]);
    let mut frames = Tcp::open(7).client("a").server("unseen").client("b").close().take();
    frames.retain(|frame| frame[29] == 1);
    assert_eq!(Seen::frames(frames).streams, [["ab", ""]]);
}
