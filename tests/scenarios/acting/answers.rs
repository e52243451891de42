//! Bytes that are sent in a connection's name.

use flowmill::Direction::{ToClient, ToServer};
use flowmill::tcp_flags::{ACK, FIN, RST};
use flowmill::testing::Conversation;
use flowmill::*;
use flowmill_traffic::Sender::Client;
use flowmill_traffic::{Tcp, endpoint, wire};

use super::{Call, REQUEST, RESPONSE, scripted, segment};
use crate::inline::Middlebox;

fn answering(page: Vec<u8>) -> Builder {
    scripted(move |cx, call| {
        if matches!(call, Call::Head | Call::Datagram) {
            cx.reply(page.clone());
        }
    })
}

#[test]
fn the_client_gets_the_page_and_a_fin_and_the_server_a_reset_however_the_request_is_cut() {
    let ipv6 = Conversation::tcp(80).between(endpoint("[fe80::1]:999"), endpoint("[fe80::2]:80"));
    for conversation in
        [Conversation::tcp(80), ipv6].into_iter().flat_map(|plain| plain.client(REQUEST).cuttings())
    {
        let transcript = conversation.run(answering(b"403".into())).unwrap();
        let last_flags = |direction| {
            transcript.sent.iter().rfind(|frame| frame.direction == direction).unwrap().tcp().unwrap().flags()
        };
        assert_eq!(transcript.received(ToClient), b"403", "{conversation:?}");
        assert!(transcript.received(ToServer).len() < REQUEST.len());
        assert_eq!([last_flags(ToClient) & (FIN | RST), last_flags(ToServer) & RST], [FIN, RST]);
    }
}

#[test]
fn a_page_takes_the_place_of_a_response_and_follows_earlier_ones() {
    let engine = scripted(|cx, call| {
        if matches!(call, Call::Head) && cx.direction() == Some(ToClient) && cx.transaction() == Some(1) {
            cx.reply_to(ToServer, "no");
        }
    });
    let transcript = Conversation::tcp(80)
        .client(REQUEST)
        .server(RESPONSE)
        .client(REQUEST)
        .server(RESPONSE)
        .run(engine)
        .unwrap();
    assert_eq!(transcript.received(ToClient), [RESPONSE, "no"].concat().as_bytes());
    assert_eq!(transcript.sent.last().unwrap().tcp().unwrap().flags(), RST);
}

#[test]
fn a_long_page_arrives_whole_whichever_segment_is_lost() {
    let page = Vec::from_iter((0..12_000u32).map(|at| (at % 251) as u8));
    for lost in 0..24 {
        let mut middlebox = Middlebox::new(answering(page.clone()));
        let from_client = |seq: usize, got: usize, payload: &str| {
            let ends = ["10.0.0.1:40000", "10.0.0.2:80"].map(endpoint);
            wire::ethernet(&wire::tcp(ends, 1001 + seq as u32, 5001 + got as u32, ACK, payload.as_bytes()))
        };
        let (mut got, mut is_closed, mut is_acknowledged, mut count) = (Vec::new(), false, false, 0);
        let mut outgoing = Tcp::open(80).client(REQUEST).take();
        for _ in 0..20 {
            let replies = middlebox.replies(std::mem::take(&mut outgoing));
            for reply in replies.iter().filter(|reply| !reply.is_onward) {
                let (seq, ack, flags, payload) = segment(&reply.frame);
                count += 1;
                assert_eq!(flags & RST, 0);
                is_acknowledged |= ack as usize == 1001 + REQUEST.len();
                if count - 1 != lost && seq as usize == 5001 + got.len() && !is_closed {
                    got.extend_from_slice(payload);
                    is_closed = flags & FIN != 0;
                    outgoing.push(from_client(REQUEST.len(), got.len() + usize::from(is_closed), ""));
                }
            }
            if outgoing.is_empty() && !is_acknowledged {
                outgoing.push(from_client(0, got.len() + usize::from(is_closed), REQUEST));
            }
        }
        assert!(got == page && is_closed && is_acknowledged, "{lost}: {}", got.len());
    }
}

#[test]
fn each_datagram_gets_its_own_answer_within_the_rate() {
    let engine = answering(b"no".into()).limits(|limits| limits.replies_per_second = 2);
    let transcript = Conversation::udp(53).client("a").client("b").client("c").run(engine).unwrap();
    assert_eq!([ToServer, ToClient].map(|direction| transcript.received(direction)), [&b""[..], b"nono"]);
    assert_eq!(transcript.sent[0].source(), endpoint("10.0.0.2:53"));
    assert_eq!(transcript.report.counters.get("reply.rate_limit"), 1);
}

#[test]
fn what_cannot_be_answered_is_rejected() {
    let early = scripted(|cx, call| {
        if matches!(call, Call::Start) {
            cx.reply("no");
        }
    });
    for (engine, counter) in [(early, "reply.unanswerable"), (answering(vec![0; 70_000]), "reply.size_limit")]
    {
        let transcript = Conversation::tcp(80).client(REQUEST).run(engine).unwrap();
        let is_reset = |frame: &testing::SentFrame| {
            frame.direction == ToClient && frame.tcp().unwrap().flags() & RST != 0
        };
        assert!(transcript.sent.iter().any(is_reset) && transcript.received(ToClient).is_empty());
        assert_eq!(transcript.report.counters.get(counter), 1);
    }
}

#[test]
fn a_dry_run_sends_nothing() {
    let mut middlebox = Middlebox::new(answering(b"no".into()).dry_run(true));
    assert_eq!(middlebox.replies([flowmill_traffic::datagram(Client, 7, "a")]), []);
    assert_eq!(middlebox.dropped(), [("module", 1)]);
}
