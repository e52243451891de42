//! An input as the turns of one flow. The first byte of each says how it is sent.

use std::cell::RefCell;
use std::thread::LocalKey;

use flowmill::tls::{DecryptingTls, TlsKeys};
use flowmill::{Builder, Pipeline, Timestamp};
use flowmill_traffic::{Frame, Sender, Tcp, datagram, quic};

use crate::{inspecting, parts};

pub const FROM_SERVER: u8 = 0x01;
pub const DATAGRAM: u8 = 0x02;
/// A datagram is sealed as the frames of a QUIC Initial, since no mutation gets past its tag. On TCP, bytes are lost.
pub const SEALED_OR_GAP: u8 = 0x04;
const LAST: u8 = 0x08;
const MIDSTREAM: u8 = 0x10;

fn frames(port: u16, input: &[u8]) -> Vec<Frame> {
    let is_open = input.first().is_some_and(|how| how & (MIDSTREAM | DATAGRAM) == 0);
    let (mut tcp, mut datagrams) = (if is_open { Tcp::open(port) } else { Tcp::midstream(port) }, Vec::new());
    for (&how, bytes) in parts(input).filter_map(<[u8]>::split_first) {
        let sender = if how & FROM_SERVER == 0 { Sender::Client } else { Sender::Server };
        match how & (DATAGRAM | SEALED_OR_GAP) {
            0 => _ = tcp.mss([1460, 1, 5, 64][usize::from(how >> 6)]).send(sender, bytes),
            SEALED_OR_GAP => _ = tcp.unseen(sender, bytes.len()),
            DATAGRAM => datagrams.push(datagram(sender, port, bytes)),
            _ => datagrams.push(datagram(sender, port, quic::initial(1, b"12345678", b"12345678", bytes))),
        }
        if how & (LAST | DATAGRAM) == LAST {
            tcp.fin(sender);
        }
    }
    [tcp.take(), datagrams].concat()
}

/// A pipeline, its clock in seconds, and its totals so far. Making one takes far longer than an input, so it is kept.
type Kept = RefCell<(Pipeline, u64, [u64; 2])>;

fn kept(builder: Builder) -> Kept {
    RefCell::new((builder.into_pipeline().expect("a pipeline"), 1, [0; 2]))
}

/// Returns the messages and the identified flows.
pub fn run(port: u16, input: &[u8]) -> [u64; 2] {
    thread_local!(static KEPT: Kept = kept(inspecting()));
    run_on(&KEPT, port, input)
}

/// The same with the secrets of the recorded sessions. It returns the messages.
pub fn run_decrypting(input: &[u8]) -> u64 {
    thread_local!(static KEPT: Kept = {
        let keys = TlsKeys::new();
        keys.add(include_bytes!("../../tests/captures/suites.keys"));
        kept(inspecting().parser(move || DecryptingTls::new(&keys)))
    });
    run_on(&KEPT, 443, input)[0]
}

fn run_on(kept: &'static LocalKey<Kept>, port: u16, input: &[u8]) -> [u64; 2] {
    kept.with_borrow_mut(|(pipeline, second, before)| {
        frames(port, input)
            .iter_mut()
            .for_each(|frame| _ = pipeline.feed(Timestamp::from_secs(*second), frame));
        *second += 2;
        pipeline.advance(Timestamp::from_secs(*second));
        let report = pipeline.report();
        assert!(report.open_flows == 0 && !pipeline.has_failed());
        let totals = [report.transactions.total(), report.protocols.total() - report.protocols.get("failed")];
        let [messages, flows] = std::mem::replace(before, totals);
        [totals[0] - messages, totals[1] - flows]
    })
}
