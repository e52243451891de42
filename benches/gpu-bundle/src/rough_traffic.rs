//! Flows that meet all that a network and a careless sender can do to them.

use std::net::SocketAddr;

use flowmill::Timestamp;
use flowmill::tcp_flags::URG;
use flowmill_packet::{Decoded, Decoder, LinkType, Transport, checksum};
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::wire::{self, ACK, FIN, RST, SYN};
use flowmill_traffic::{Frame, Tcp, endpoint};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::inputs::drawn;

fn pick<T: Copy>(rng: &mut SmallRng, choices: &[T]) -> T {
    *choices.choose(rng).expect("a choice")
}

fn payload(rng: &mut SmallRng) -> Vec<u8> {
    let longest = pick(rng, &[4, 4, 30, 30, 30, 300, 3000]);
    let len = rng.random_range(1..=longest);
    drawn(rng, b"aaabbbccdefg \0", len)
}

/// Some flows have the same ends.
fn ends(rng: &mut SmallRng, ports: &[u16]) -> [SocketAddr; 2] {
    let (host, own, port) = (rng.random_range(1..6), rng.random_range(40_000..40_010), pick(rng, ports));
    match rng.random_range(0..8) {
        0 | 1 => [format!("[2001:db8::{host}]:{own}"), format!("[2001:db8:1::1]:{port}")],
        2 => [format!("172.16.0.{host}:{own}"), format!("192.0.2.1:{port}")],
        _ => [format!("10.0.0.{host}:{own}"), format!("192.0.2.1:{port}")],
    }
    .map(|text| endpoint(&text))
}

fn connection(rng: &mut SmallRng, is_wild: bool) -> Vec<Frame> {
    let ([client, server], mut sent) = (ends(rng, &[80, 80, 80, 443, 23]), [0; 2]);
    let mut tcp = Tcp::between(client, server);
    tcp.numbers(u32::MAX - rng.random_range(0..300), rng.random()).mss(pick(rng, &[7, 200, 1460, 9000]));
    match rng.random_range(0..20) {
        0 => return tcp.segment(Client, -1, SYN, "").reset(Server).take(),
        1 => &mut tcp,
        _ => tcp.handshake(),
    };
    for _ in 0..rng.random_range(0..10) {
        let (sender, bytes) = (pick(rng, &[Client, Server]), payload(rng));
        let offset = sent[sender as usize] + rng.random_range(-6..6);
        match rng.random_range(0..30) {
            0 if is_wild => tcp.segment(
                sender,
                offset,
                pick(rng, &[ACK, ACK, ACK | FIN, SYN, SYN | ACK, RST, 0]),
                payload(rng),
            ),
            1 if is_wild => {
                tcp.segment(sender, offset, pick(rng, &[ACK, ACK | FIN, SYN, SYN | ACK, RST]), "")
            }
            2 if is_wild => tcp.segment(sender, offset - 8, pick(rng, &[ACK, ACK, ACK | URG]), payload(rng)),
            2..8 => tcp.ack(sender),
            _ => {
                sent[sender as usize] += bytes.len() as i64;
                tcp.send(sender, &bytes[..])
            }
        };
    }
    let last = pick(rng, &[Client, Server]);
    match rng.random_range(0..6) {
        0 => tcp.reset(last),
        1 => tcp.fin(last),
        2 => &mut tcp,
        _ => tcp.close(),
    }
    .take()
}

fn datagrams(rng: &mut SmallRng) -> Vec<Frame> {
    let ends = ends(rng, &[53, 61, 443]);
    let datagram = |rng: &mut SmallRng| {
        let (own, bytes) =
            (rng.random_range(0..2), if rng.random_ratio(1, 10) { Vec::new() } else { payload(rng) });
        wire::ethernet(&wire::udp(ends[own], ends[1 - own], &bytes))
    };
    (0..rng.random_range(1..14)).map(|_| datagram(rng)).collect()
}

/// Gives a segment over IPv6 another window, and perhaps a lower time to live or a scale for windows.
fn vary_header(rng: &mut SmallRng, frame: &mut Frame) {
    let decode = |frame: &Frame| match Decoder::default().decode(LinkType::ETHERNET, frame) {
        Decoded::Packet(headers) if headers.key.transport() == Transport::TCP && headers.key.is_ipv6() => {
            Some(headers)
        }
        _ => None,
    };
    let Some(headers) = decode(frame) else { return };
    let (ip, tcp) = (headers.network as usize, headers.transport as usize);
    frame[ip + 7] = pick(rng, &[64, 64, 63]);
    frame[tcp + 14..tcp + 16].copy_from_slice(&pick(rng, &[0u16, 9, 20, 300]).to_be_bytes());
    if headers.flags & SYN != 0 && frame.len() == tcp + 20 {
        frame.extend([1, 3, 3, pick(rng, &[0, 2, 9, 15])]);
        frame[ip + 5] += 4;
        frame[tcp + 12] += 0x10;
    }
    if let Some(headers) = decode(frame) {
        checksum::complete(frame, &headers);
    }
}

/// Loses, repeats, swaps, damages, tags, wraps, cuts and fragments some of a flow's frames.
fn roughen(rng: &mut SmallRng, flow: Vec<Frame>) -> Vec<Frame> {
    let (mut frames, rarity): (Vec<Frame>, u32) = (Vec::new(), pick(rng, &[40, 150, 10_000]));
    let tunnel = ["10.9.9.1:5000", "10.9.9.2:4789"].map(endpoint);
    for mut frame in flow {
        vary_header(rng, &mut frame);
        match rng.random_range(0..rarity) {
            0 | 1 => {}
            2 | 3 => frames.extend(frames.choose(rng).cloned().into_iter().chain([frame])),
            4..10 => frames.insert(frames.len().saturating_sub(rng.random_range(1..4)), frame),
            10 => frames.push([&frame[..12], &[0x81, 0, 0, 7], &frame[12..]].concat()),
            11 => frames.push(wire::ethernet(&wire::udp(
                tunnel[0],
                tunnel[1],
                &[&[8, 0, 0, 0, 0, 0, 1, 0], &frame[..]].concat(),
            ))),
            12 => frames.push(frame[..rng.random_range(0..frame.len())].to_vec()),
            13 => frames.extend(wire::fragments(&frame, rng.random(), 8 + frame.len() / 32 * 8)),
            14 => {
                let mut damaged = frame.clone();
                damaged[rng.random_range(14..frame.len())] ^= 0x10;
                frames.extend([damaged, frame]);
            }
            _ => frames.push(frame),
        }
    }
    frames
}

/// Flows that are open at the same time, with pauses as long as each timeout. Wild ones break TCP's rules.
pub fn traffic(seed: u64, flows: usize, is_wild: bool) -> Vec<(Timestamp, Frame)> {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let flow = |_| {
        let flow = if rng.random_ratio(1, 4) { datagrams(rng) } else { connection(rng, is_wild) };
        roughen(rng, flow).into_iter()
    };
    let (mut waiting, mut second, mut frames): (Vec<_>, u64, _) =
        ((0..flows).map(flow).collect(), 1_800_000_000, Vec::new());
    while !waiting.is_empty() {
        let index = waiting.len() - 1 - rng.random_range(0..waiting.len().min(12));
        second +=
            if rng.random_ratio(1, 150) { pick(rng, &[1, 1, 5, 6, 60, 61, 300, 301, 3600, 3601]) } else { 0 };
        match waiting[index].next() {
            Some(frame) => {
                frames.push((Timestamp::from_secs(second - u64::from(rng.random_ratio(1, 50))), frame))
            }
            None => drop(waiting.remove(index)),
        }
    }
    frames
}
