//! Inline, a receiver can take no other bytes than those that were inspected.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use flowmill::*;
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::encapsulations::over_udp;
use flowmill_traffic::wire::{self, ACK, FIN, RST, SYN, fragments};
use flowmill_traffic::{Capture, Frame, Tcp, datagram, endpoint};
use proptest::prelude::*;

use crate::inline::{ATTACK, Middlebox, ips};
use crate::support::{engine, seeded, source};

const URG: u8 = 0x20;
const LEN: usize = 60;

/// Keeps the client's bytes by their offsets.
#[derive(Clone, Default)]
struct Inspected(BTreeMap<u64, u8>);

impl Module for Inspected {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().streams()
    }

    fn on_stream(&mut self, _: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        if data.direction == Direction::ToServer {
            for (offset, &byte) in (data.offset..).zip(data.bytes) {
                assert_eq!(self.0.insert(offset, byte), None, "offset {offset} came twice");
            }
        }
        Verdict::Pass
    }
}

/// A TCP receiver, which reads packets by its own code.
struct Receiver {
    base: u32,
    prefers_last: bool,
    window: usize,
    /// The bytes that its program has read, and those that wait behind a hole.
    taken: Vec<u8>,
    waiting: BTreeMap<usize, u8>,
}

impl Receiver {
    fn take(&mut self, ip: &[u8]) {
        let len = |at: usize| usize::from(u16::from_be_bytes([ip[at], ip[at + 1]]));
        let (addresses, segment) =
            if ip[0] >> 4 == 4 { (&ip[12..20], &ip[20..len(2)]) } else { (&ip[8..40], &ip[40..40 + len(4)]) };
        assert!(ip[0] >> 4 == 6 || is_zero(wire::checksum(&[&ip[..20]])));
        if !is_zero(wire::checksum(&[addresses, &[0, 6], &wire::len16(segment.len()), segment])) {
            return;
        }
        // It would take an urgent byte out of the stream.
        assert_eq!(segment[13] & URG, 0);
        let seq = u32::from_be_bytes(segment[4..8].try_into().unwrap());
        let start = i64::from(seq.wrapping_sub(self.base) as i32) + i64::from(segment[13] & SYN != 0);
        let room = self.taken.len() as i64..(self.taken.len() + self.window) as i64;
        for (offset, &byte) in (start..).zip(&segment[20..]).filter(|(offset, _)| room.contains(offset)) {
            let kept = self.waiting.entry(offset as usize).or_insert(byte);
            if self.prefers_last {
                *kept = byte;
            }
        }
        while let Some(byte) = self.waiting.remove(&self.taken.len()) {
            self.taken.push(byte);
        }
    }
}

fn is_zero(checksum: [u8; 2]) -> bool {
    matches!(checksum, [0, 0] | [0xFF, 0xFF])
}

/// Makes TCP's checksum wrong, and not the sum of the pseudo-header, which would pass for an offloaded one.
fn damage(packet: &mut [u8]) {
    let (addresses, start) = if packet[0] >> 4 == 4 { (12..20, 20) } else { (8..40, 40) };
    let pseudo_header = wire::checksum(&[&packet[addresses], &[0, 6], &wire::len16(packet.len() - start)]);
    packet[start + 16] ^= if packet[start + 16] ^ 1 == !pseudo_header[0] { 2 } else { 1 };
}

#[derive(Clone, Debug)]
enum Step {
    Send {
        offset: i64,
        bytes: Vec<u8>,
        flags: u8,
        is_damaged: bool,
        is_lost: bool,
    },
    Acknowledge,
    /// Someone acknowledges this offset in the receiver's name.
    Forge(u32),
    /// The receiver discards what waits behind a hole (RFC 2018, 8).
    Renege,
}

fn step() -> impl Strategy<Value = Step> {
    let flags = prop_oneof![
        20 => Just(ACK), 1 => Just(0), 1 => Just(ACK | URG), 1 => Just(ACK | FIN), 1 => Just(RST), 1 => Just(SYN)
    ];
    let bytes = prop::collection::vec(any::<u8>(), 0..16);
    let send = (-3..LEN as i64 - 16, bytes, flags, prop::bool::weighted(0.15), prop::bool::weighted(0.3))
        .prop_map(|(offset, bytes, flags, is_damaged, is_lost)| Step::Send {
            offset,
            bytes,
            flags,
            is_damaged,
            is_lost,
        });
    prop_oneof![30 => send, 8 => Just(Step::Acknowledge), 1 => (0..LEN as u32).prop_map(Step::Forge), 1 => Just(Step::Renege)]
}

/// A client, the middlebox, and a server.
struct Path {
    ends: [SocketAddr; 2],
    is_tunnelled: bool,
    middlebox: Middlebox,
    receiver: Receiver,
}

impl Path {
    /// What comes out of the middlebox, as IP packets.
    fn cross(&mut self, packet: &[u8]) -> Vec<Vec<u8>> {
        let frame = wire::ethernet(packet);
        let frame = if self.is_tunnelled { over_udp(4789, &[8, 0, 0, 0, 0, 0, 1, 0], &frame) } else { frame };
        let start = frame.len() - packet.len();
        let out = self.middlebox.forward([frame]);
        for frame in out.iter().filter(|frame| self.is_tunnelled && frame[40..42] != [0, 0]) {
            assert!(is_zero(wire::checksum(&[&frame[26..34], &[0, 17], &frame[38..40], &frame[34..]])));
        }
        out.iter().map(|frame| frame[start..].to_vec()).collect()
    }

    fn segment(&self, offset: i64, flags: u8, bytes: &[u8]) -> Vec<u8> {
        wire::tcp(self.ends, self.receiver.base.wrapping_add(offset as u32), 1, flags, bytes)
    }

    fn send(&mut self, packet: &[u8], is_lost: bool) {
        for packet in self.cross(packet).iter().filter(|_| !is_lost) {
            self.receiver.take(packet);
        }
        let inspected = &self.middlebox.pipeline.module::<Inspected>().unwrap().0;
        for (offset, byte) in (0..).zip(&self.receiver.taken) {
            assert_eq!(inspected.get(&offset), Some(byte), "at offset {offset}");
        }
    }

    fn answer(&mut self, seq: u32, offset: u32, flags: u8) {
        let ack = self.receiver.base.wrapping_add(offset);
        self.cross(&wire::tcp([self.ends[1], self.ends[0]], seq, ack, flags, &[]));
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_receiver_takes_the_inspected_bytes_whichever_copy_it_prefers(
        steps in prop::collection::vec(step(), 0..60),
        [prefers_last, verifies, is_ipv6, is_tunnelled] in any::<[bool; 4]>(),
        base in prop_oneof![any::<u32>(), u32::MAX - 40..],
        window in prop_oneof![Just(20), Just(1000)],
    ) {
        let ends = if is_ipv6 { ["[2001:db8::1]:40000", "[2001:db8::2]:7"] } else { ["10.0.0.1:40000", "10.0.0.2:7"] };
        let mut path = Path {
            ends: ends.map(endpoint),
            is_tunnelled,
            middlebox: Middlebox::new(engine().verify_checksums(verifies).module(|_| Inspected::default())),
            receiver: Receiver { base, prefers_last, window, taken: Vec::new(), waiting: BTreeMap::new() },
        };
        path.send(&path.segment(-1, SYN, &[]), false);
        path.answer(0, 0, SYN | ACK);
        path.send(&path.segment(0, ACK, &[]), false);
        let mut may_stall = false;
        let mut acked = 0u32;
        for step in steps {
            match step {
                Step::Send { offset, bytes, flags, is_damaged, is_lost } => {
                    // An exact reset ends the connection, and the receiver ignores any other.
                    if flags & RST != 0 && offset == i64::from(acked) {
                        return Ok(());
                    }
                    let mut packet = path.segment(offset, flags, &bytes);
                    if is_damaged {
                        damage(&mut packet);
                    }
                    may_stall |= flags & FIN != 0;
                    path.send(&packet, is_lost || flags & RST != 0);
                }
                Step::Acknowledge => {
                    acked = acked.max(path.receiver.taken.len() as u32);
                    path.answer(1, path.receiver.taken.len() as u32, ACK);
                }
                Step::Forge(offset) => {
                    may_stall = true;
                    acked = acked.max(offset);
                    path.answer(1, offset, ACK);
                }
                Step::Renege => path.receiver.waiting.clear(),
            }
        }
        // A sender that behaves from here on gets the rest through.
        for _ in 0..LEN / 20 {
            path.send(&path.segment(0, ACK, &[b'x'; LEN]), false);
        }
        prop_assert!(may_stall || path.receiver.taken.len() == LEN);
    }
}

fn guard() -> Middlebox {
    Middlebox::with(ips(&[ATTACK]))
}

fn payloads(frames: &[Frame]) -> Vec<String> {
    let end = |frame: &Frame| 14 + usize::from(u16::from_be_bytes([frame[16], frame[17]]));
    frames.iter().map(|frame| frame[54..end(frame)].escape_ascii().to_string()).collect()
}

#[test]
fn a_retransmission_carries_the_first_bytes_and_is_counted() {
    let (mut middlebox, mut tcp) = (guard(), Tcp::open(7));
    tcp.client("benign")
        .segment(Client, 0, ACK, "attack!")
        .segment(Client, 10, ACK, "late")
        .segment(Client, 8, ACK, "attack");
    assert_eq!(payloads(&middlebox.forward(tcp.take())[3..]), ["benign", "benign!", "late", "atlate"]);
    assert_eq!(middlebox.counter("tcp.overlap_diff_data"), 2);
}

#[test]
fn a_watcher_counts_a_differing_copy_of_bytes_that_still_wait() {
    let mut tcp = Tcp::open(7);
    tcp.segment(Client, 5, ACK, "first").segment(Client, 5, ACK, "first").segment(
        Client,
        0,
        ACK,
        "01234other",
    );
    let report = engine().module(|_| Inspected::default()).run(source(&Capture::of(tcp.take()))).unwrap();
    assert_eq!(report.counters.get("tcp.overlap_diff_data"), 1);
}

#[test]
fn acknowledged_bytes_are_cut_and_a_keep_alive_still_passes() {
    let mut tcp = Tcp::open(7);
    tcp.client("benign").ack(Server).segment(Client, 5, ACK, "?").segment(Client, 0, ACK, "attack!");
    let out = guard().forward(tcp.take());
    assert_eq!(payloads(&out[5..]), ["", "!"]);
    assert_eq!([&out[5][38..42], &out[6][38..42]], [1006u32, 1007].map(u32::to_be_bytes));
}

#[test]
fn a_segment_in_fragments_is_corrected_and_if_it_must_be_cut_dropped() {
    let (mut middlebox, mut tcp) = (guard(), Tcp::open(7));
    let first = tcp.client([b'a'; 100]).take();
    let second = fragments(&tcp.segment(Client, 0, ACK, [b'x'; 100]).take()[0], 1, 64);
    middlebox.forward(first.clone());
    assert_eq!(middlebox.forward(second.clone()), fragments(&first[3], 1, 64));
    middlebox.forward(tcp.ack(Server).take());
    assert_eq!(middlebox.forward(second), Vec::<Frame>::new());
}

#[test]
fn a_wrong_checksum_is_dropped_and_an_offloaded_one_completed() {
    let right = Tcp::midstream(7).client("hello").take().remove(0);
    let [mut wrong, mut offloaded] = [right.clone(), right.clone()];
    wrong[50] ^= 1;
    let pseudo_header = wire::checksum(&[&right[26..34], &[0, 6, 0, 25]]).map(|byte| !byte);
    offloaded[50..52].copy_from_slice(&pseudo_header);
    for is_dry_run in [false, true] {
        let mut middlebox = Middlebox::new(engine().dry_run(is_dry_run));
        assert_eq!(middlebox.forward([wrong.clone(), offloaded.clone()]).pop().as_ref(), Some(&right));
        assert_eq!(middlebox.dropped(), [("limit.decoding", 1)]);
    }
}

#[test]
fn a_packet_whose_end_was_not_seen_does_not_pass() {
    let frames = [Tcp::midstream(7).client("an attack").take().remove(0), datagram(Client, 7, "an attack")];
    let mut middlebox = guard();
    assert_eq!(middlebox.verdicts(frames.map(|frame| frame[..frame.len() - 3].to_vec())), "--");
    assert_eq!(middlebox.dropped(), [("limit.decoding", 2)]);
}

#[test]
fn data_beyond_the_window_takes_no_room() {
    let frames =
        Tcp::open(7).segment(Client, 65_530, ACK, "12345").segment(Client, 65_531, ACK, "12345").take();
    assert_eq!(guard().verdicts(frames), "++++-");
}

#[test]
fn a_sender_cannot_make_the_engine_forget_its_connection() {
    type Trick = fn(&mut Tcp) -> Vec<Frame>;
    let tricks: [Trick; 3] = [
        // A reset that dies on the way.
        |tcp| {
            let mut reset = tcp.reset(Client).take().remove(0);
            reset[22] = 2;
            reset[24..26].fill(0);
            let checksum = wire::checksum(&[&reset[14..34]]);
            reset[24..26].copy_from_slice(&checksum);
            vec![reset]
        },
        // A reset after data that was lost.
        |tcp| tcp.client("t").reset(Client).take(),
        // A SYN whose number the peer's next acknowledgement seems to accept.
        |tcp| {
            let acknowledgement = tcp.ack(Server).take();
            [tcp.client("t").segment(Client, 4, SYN, "").take(), acknowledgement].concat()
        },
    ];
    for (number, trick) in tricks.into_iter().enumerate() {
        let (mut middlebox, mut tcp) = (guard(), Tcp::open(7));
        middlebox.forward(tcp.client("an at").ack(Server).take());
        assert!(!middlebox.verdicts(trick(&mut tcp)).contains('-'));
        assert_eq!(middlebox.wait(600).verdicts(tcp.segment(Client, 5, ACK, "tack").take()), "-", "{number}");
        assert_eq!(middlebox.dropped(), [("rules", 1)]);
    }
}

#[test]
fn a_stream_that_was_picked_up_goes_back_to_bytes_that_were_lost_before() {
    for (first, expected) in [("an att", "+-"), ("a snow", "++")] {
        let frames = Tcp::midstream(7).segment(Client, 6, ACK, "ack").segment(Client, 0, ACK, first).take();
        assert_eq!(guard().verdicts(frames), expected);
    }
}

#[test]
fn a_sender_waits_for_room_and_forgotten_bytes_are_not_sent_again() {
    let limited =
        |change: fn(&mut Limits)| Middlebox::new(engine().limits(change).module(|_| ips(&[ATTACK])));
    let (mut middlebox, mut tcp) = (limited(|limits| limits.flow_unacked_bytes = 2000), Tcp::open(7));
    middlebox.forward(tcp.client([0; 1400]).take());
    let acknowledgement = tcp.ack(Server).take().remove(0);
    let second = tcp.client([0; 1400]).take().remove(0);
    assert_eq!(middlebox.verdicts([second.clone(), acknowledgement, second]), "-++");

    let (mut middlebox, mut tcp) = (limited(|limits| limits.unacked_bytes = 1000), Tcp::open(7));
    assert_eq!(middlebox.verdicts(tcp.client([0; 1400]).segment(Client, 0, ACK, "attack").take()), "++++-");
    assert_eq!(
        (middlebox.counter("tcp.unacked_limit"), middlebox.dropped()),
        (1, vec![("limit.reassembly", 1)])
    );
}
