//! Packets that wait for a later verdict.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use flowmill::Direction::{ToClient, ToServer};
use flowmill::tcp_flags::{ACK, RST};
use flowmill::testing::Conversation;
use flowmill::*;
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::wire::fragments;
use flowmill_traffic::{Tcp, datagram};

use super::{Call, REQUEST, RESPONSE, scripted, segment};
use crate::inline::Middlebox;

const TIMEOUT: Duration = Duration::from_secs(2);
const CHUNKED: &str = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";

#[derive(Clone, Default)]
struct Desk(Arc<Mutex<Vec<Hold>>>);

impl Desk {
    /// It holds each request's head, and each datagram for port 53.
    fn engine(&self, default: Verdict) -> Builder {
        let desk = self.clone();
        scripted(move |cx, call| {
            let is_held =
                matches!(call, Call::Head) || matches!(call, Call::Datagram) && cx.flow.server().port() == 53;
            if is_held && cx.direction() == Some(ToServer) {
                desk.0.lock().unwrap().push(cx.hold(TIMEOUT, default));
            }
        })
    }

    /// It holds the end of each upload.
    fn scanner(&self) -> Builder {
        let desk = self.clone();
        scripted(move |cx, call| {
            if let Call::Body(body) = call
                && body.direction == ToServer
            {
                cx.withhold();
                if body.is_last {
                    desk.0.lock().unwrap().push(cx.hold(TIMEOUT, Verdict::DropFlow));
                }
            }
        })
    }

    fn take(&self) -> Hold {
        self.0.lock().unwrap().remove(0)
    }

    fn resolving(&self, verdict: Verdict) -> impl Fn() + use<> {
        let desk = self.clone();
        move || {
            let hold = desk.take();
            std::thread::spawn(move || hold.resolve(verdict)).join().unwrap();
        }
    }
}

#[test]
fn packets_wait_in_order_until_another_thread_lets_them_pass() {
    let desk = Desk::default();
    let conversation =
        Conversation::tcp(80).client(REQUEST).server("HTTP/1.1").client("GET").wait(Duration::from_secs(1));
    let transcript = conversation
        .then(desk.resolving(Verdict::Pass))
        .client(" /")
        .run(desk.engine(Verdict::DropFlow))
        .unwrap();
    let late =
        transcript.sent.iter().filter(|frame| frame.elapsed.as_secs() == 1).map(|frame| frame.payload());
    assert_eq!(Vec::from_iter(late), [REQUEST, "HTTP/1.1", "GET", " /"].map(str::as_bytes));
    assert!(!transcript.has_drops());
}

#[test]
fn a_refusal_falls_on_all_of_them_with_exact_resets() {
    let desk = Desk::default();
    let conversation =
        Conversation::tcp(80).client(REQUEST).client("GET").then(desk.resolving(Verdict::Reject));
    let transcript = conversation.run(desk.engine(Verdict::Pass)).unwrap();
    let resets = transcript.sent[3..5]
        .iter()
        .map(|frame| (frame.direction, frame.tcp().unwrap().seq(), frame.tcp().unwrap().flags() & RST));
    assert_eq!(Vec::from_iter(resets), [(ToServer, 1001, RST), (ToClient, 5001, RST)]);
    assert_eq!((transcript.received(ToServer), transcript.report.dropped.total()), (vec![], 2));
}

#[test]
fn the_default_applies_after_the_timeout_or_once_the_hold_is_dropped() {
    for (default, received) in [(Verdict::Pass, REQUEST), (Verdict::DropFlow, "")] {
        let desk = Desk::default();
        let transcript =
            Conversation::tcp(80).client(REQUEST).wait(2 * TIMEOUT).run(desk.engine(default)).unwrap();
        assert_eq!(
            (transcript.received(ToServer), transcript.sent[3].elapsed.as_secs()),
            (received.into(), 2)
        );
        assert_eq!(transcript.report.counters.get("hold.timeouts"), 1);

        let desk = Desk::default();
        let engine = desk.engine(default);
        let transcript =
            Conversation::tcp(80).client(REQUEST).then(move || drop(desk.take())).run(engine).unwrap();
        assert_eq!(
            (transcript.received(ToServer), transcript.sent[3].elapsed.as_secs()),
            (received.into(), 0)
        );
    }
}

#[test]
fn other_flows_go_on_and_each_datagram_has_its_own_verdict() {
    let desk = Desk::default();
    let mut middlebox = Middlebox::new(desk.engine(Verdict::DropPacket));
    let queries = ["a", "b", "c"].map(|query| datagram(Client, 53, query));
    assert_eq!(middlebox.verdicts(queries.clone().into_iter().chain([datagram(Client, 7, "x")])), "---+");
    let [first, second, third] = [(); 3].map(|()| desk.take());
    third.resolve(Verdict::Pass);
    second.reply("no");
    assert_eq!(middlebox.wait(0).pipeline.unparked().count(), 0);
    first.resolve(Verdict::Pass);
    let frames = Vec::from_iter(middlebox.wait(0).pipeline.unparked());
    let sent = frames.iter().flat_map(Frame::outgoing).map(|(frame, _)| frame[42..].to_vec());
    assert_eq!(Vec::from_iter(sent), ["a", "no", "c"].map(str::as_bytes));
}

#[test]
fn a_held_datagram_leaves_in_its_fragments() {
    let pieces = fragments(&datagram(Client, 53, [7; 200]), 5, 56);
    let desk = Desk::default();
    let mut middlebox = Middlebox::new(desk.engine(Verdict::DropPacket));
    assert_eq!(middlebox.forward(pieces.clone()).len(), 0);
    desk.take().resolve(Verdict::Pass);
    assert_eq!(
        Vec::from_iter(middlebox.wait(0).pipeline.unparked().map(|frame| frame.bytes.into_vec())),
        pieces
    );

    let mut batch =
        Vec::from_iter(pieces.iter().map(|piece| Frame::new(piece.clone(), Timestamp::from_secs(1))));
    middlebox.pipeline.forward_batch(&mut batch);
    assert!(batch.is_empty());
    desk.take().resolve(Verdict::Pass);
    assert_eq!(
        Vec::from_iter(middlebox.wait(0).pipeline.unparked().map(|frame| frame.bytes.into_vec())),
        pieces
    );
}

#[test]
fn beyond_the_limit_packets_are_dropped_and_never_overtake() {
    let desk = Desk::default();
    let engine = desk.engine(Verdict::DropFlow).limits(|limits| limits.held_packets = 2);
    let conversation =
        Conversation::tcp(80).client(REQUEST).client("G").client("E").then(desk.resolving(Verdict::Pass));
    let transcript = conversation.run(engine).unwrap();
    assert_eq!(transcript.received(ToServer), [REQUEST, "G"].concat().as_bytes());
    assert_eq!(transcript.report.counters.get("hold.packet_limit"), 1);
}

#[test]
fn the_last_byte_of_an_upload_waits_for_the_verdict_however_it_is_framed_and_cut() {
    let chunked = [CHUNKED, "3\r\nabc\r\n", "2\r\nd!\r\n", "0\r\n", "\r\n"];
    let counted = ["POST / HTTP/1.1\r\nContent-Length: 5\r\n\r\n", "abc", "d!"];
    let whole = chunked.concat();
    for turns in [&chunked[..], &counted, &[&whole]] {
        for conversation in turns.iter().fold(Conversation::tcp(80), Conversation::client).cuttings() {
            let desk = Desk::default();
            let refused = conversation.clone().then({
                let desk = desk.clone();
                move || desk.take().reply("403")
            });
            let transcript = refused.run(desk.scanner()).unwrap();
            assert!(!transcript.received(ToServer).contains(&b'!'), "{refused:?}");
            assert_eq!(transcript.received(ToClient), b"403");
            let transcript = conversation
                .then(desk.resolving(Verdict::Pass))
                .server(RESPONSE)
                .run(desk.scanner())
                .unwrap();
            assert_eq!(
                [ToServer, ToClient].map(|direction| transcript.received(direction)),
                [turns.concat().as_bytes(), RESPONSE.as_bytes()]
            );
        }
    }
}

#[test]
fn a_sender_that_stalls_on_a_withheld_segment_is_acknowledged_and_no_byte_is_lost() {
    let mut middlebox = Middlebox::new(Desk::default().scanner());
    let (mut tcp, start) = (Tcp::open(80), CHUNKED.len());
    assert_eq!(middlebox.verdicts(tcp.client(CHUNKED).ack(Server).client("1\r\na\r\n").take()), "+++++-");
    let replies = middlebox.replies(tcp.segment(Client, start as i64, ACK, "1\r\na\r\n").take());
    assert_eq!((replies[0].is_onward, segment(&replies[0].frame).1), (false, 1001 + start as u32 + 6));

    // The first chunk leaves for the second, and is lost. Its sender has forgotten it, and repeats only the second.
    let left = middlebox.forward(tcp.client("1\r\nb\r\n").take());
    assert_eq!(Vec::from_iter(left.iter().map(|frame| segment(frame).3)), [b"1\r\na\r\n"]);
    let replies = middlebox.replies(tcp.segment(Client, start as i64 + 6, ACK, "1\r\nb\r\n").take());
    let onward = replies.iter().filter(|reply| reply.is_onward).map(|reply| segment(&reply.frame).3);
    assert_eq!(Vec::from_iter(onward), [b"1\r\na\r\n"]);
}

#[test]
fn a_retransmission_passes_only_up_to_the_withheld_bytes() {
    let mut middlebox = Middlebox::new(Desk::default().scanner());
    let mut tcp = Tcp::open(80);
    middlebox.forward(tcp.client(CHUNKED).client("1\r\n!\r\n").take());
    let left = middlebox.forward(tcp.segment(Client, 0, ACK, [CHUNKED, "1\r\n!\r\n"].concat()).take());
    assert_eq!(Vec::from_iter(left.iter().map(|frame| segment(frame).3)), [CHUNKED.as_bytes()]);
}

#[test]
fn a_long_batch_of_one_upload_loses_nothing() {
    let mut middlebox = Middlebox::new(Desk::default().scanner());
    let mut tcp = Tcp::open(80);
    tcp.client(CHUNKED);
    for _ in 0..200 {
        tcp.client("1\r\na\r\n");
    }
    let mut batch =
        Vec::from_iter(tcp.take().into_iter().map(|frame| Frame::new(frame, Timestamp::from_secs(1))));
    middlebox.pipeline.forward_batch(&mut batch);
    batch.extend(middlebox.pipeline.unparked());
    assert_eq!(batch.iter().flat_map(Frame::outgoing).count(), 3 + 1 + 199);
}

#[test]
fn a_reply_outlasts_a_window_of_retransmissions() {
    let desk = Desk::default();
    let mut middlebox = Middlebox::new(desk.scanner());
    let mut tcp = Tcp::open(80);
    tcp.client(CHUNKED);
    for _ in 0..30 {
        tcp.client("1\r\na\r\n");
    }
    middlebox.forward(tcp.client("0\r\n\r\n").take());
    for chunk in 0..20 {
        middlebox.forward(tcp.segment(Client, (CHUNKED.len() + 6 * chunk) as i64, ACK, "1\r\na\r\n").take());
    }
    desk.take().reply("403");
    let frames = Vec::from_iter(middlebox.wait(0).pipeline.unparked());
    let to_client = frames
        .iter()
        .flat_map(Frame::outgoing)
        .map(|(frame, _)| segment(frame))
        .filter(|sent| sent.0 >= 5001);
    assert_eq!(Vec::from_iter(to_client.map(|sent| sent.3)), [b"403"; 2]);
}
