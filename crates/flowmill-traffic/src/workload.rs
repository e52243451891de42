//! Seeded mixes of many flows.

use std::net::SocketAddr;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{Capture, Frame, Sender, Tcp, fix, interleave, wire};

/// The connection `number` to `port`, after its handshake.
pub fn connection(number: u32, port: u16) -> Tcp {
    let [_, high, middle, low] = number.to_be_bytes();
    let client = ([10, high, middle, low], 32_768 + (number % 20_011) as u16);
    let mut tcp = Tcp::between(client.into(), ([192, 0, 2, 1 + (number % 200) as u8], port).into());
    tcp.numbers(number.wrapping_mul(0x9E37_79B9), number.wrapping_mul(0x85EB_CA6B)).handshake();
    tcp
}

/// `flows` connections, a quarter of them open at a time, each of which `talk` fills.
fn mix(flows: u32, port: u16, mut talk: impl FnMut(&mut Tcp, &mut SmallRng)) -> Capture {
    let mut rng = SmallRng::seed_from_u64(flows.into());
    let flow = |number: u32| -> Vec<Frame> {
        let mut tcp = connection(number, port);
        talk(&mut tcp, &mut rng);
        tcp.close().take()
    };
    Capture::of(interleave((0..flows).map(flow), flows.div_ceil(4) as usize))
}

fn exchange(tcp: &mut Tcp, rng: &mut SmallRng, len: usize) {
    let (item, site): (u32, u8) = rng.random();
    tcp.client(format!(
        "GET /items/{item} HTTP/1.1\r\nHost: site{site}.example\r\nUser-Agent: workload/1.0\r\n\
         Accept: */*\r\nAccept-Language: en\r\nCookie: visit={item:08x}\r\n\r\n"
    ));
    let head = format!(
        "HTTP/1.1 200 OK\r\nServer: workload\r\nContent-Type: text/plain\r\nContent-Length: {len}\r\n\r\n"
    );
    let letters: Vec<u8> = (0..len.min(251)).map(|_| rng.random_range(b'a'..=b'z')).collect();
    tcp.server([head.as_bytes(), &letters.repeat(len / 251 + 1)[..len]].concat()).ack(Sender::Client);
}

/// HTTP with bodies of up to 32 KB: mostly full segments.
pub fn web(flows: u32) -> Capture {
    mix(flows, 80, |tcp, rng| {
        for _ in 0..rng.random_range(1..=3) {
            let len = rng.random_range(0..32_000);
            exchange(tcp, rng, len);
        }
    })
}

/// HTTP with short bodies: a head in most segments.
pub fn chatty(flows: u32) -> Capture {
    mix(flows, 8080, |tcp, rng| {
        for _ in 0..rng.random_range(1..=8) {
            let len = rng.random_range(0..300);
            exchange(tcp, rng, len);
        }
    })
}

/// FIX sessions of a hundred trades each.
pub fn fix(flows: u32) -> Capture {
    mix(flows, 9878, |tcp, rng| {
        for seq in 1..=100 {
            let [order, report] = fix::trade(rng, seq);
            tcp.client(order).server(report);
        }
    })
}

/// Flows of random bytes, eight packets each: a third over UDP, a third over TCP, and a third picked up
/// midstream. Half go to well-known ports.
pub fn noise(flows: u32) -> Capture {
    const PORTS: [u16; 24] = [
        21, 23, 25, 53, 80, 110, 119, 123, 137, 443, 502, 547, 1080, 1194, 1433, 1812, 1883, 1935, 2404,
        3389, 5353, 5683, 9092, 11_211,
    ];
    let mut rng = SmallRng::seed_from_u64(flows.into());
    let flow = |number: u32| {
        let port = if rng.random() { PORTS[rng.random_range(0..PORTS.len())] } else { rng.random() };
        let ends: [SocketAddr; 2] =
            [((0x0A00_0000 + number).to_be_bytes(), 40_000).into(), ([192, 0, 2, 1], port).into()];
        let (mut tcp, mut datagrams) = (Tcp::between(ends[0], ends[1]), Vec::new());
        if number % 3 == 1 {
            tcp.handshake();
        }
        for _ in 0..8 {
            let longest = [16, 100, 1400][rng.random_range(0..3)];
            let (sender, mut payload) = (rng.random_range(0..2), vec![0; rng.random_range(1..=longest)]);
            rng.fill(&mut payload[..]);
            if number.is_multiple_of(3) {
                datagrams.push(wire::ethernet(&wire::udp(ends[sender], ends[1 - sender], &payload)));
            } else {
                tcp.send([Sender::Client, Sender::Server][sender], payload);
            }
        }
        [datagrams, tcp.take()].concat()
    };
    Capture::of((0..flows).flat_map(flow))
}
