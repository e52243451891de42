//! What the scenarios send.

use std::io::Write;
use std::net::{Ipv6Addr, SocketAddr};

use flowmill_traffic::Sender::Client;
use flowmill_traffic::talks::{self, Talk, Turns};
use flowmill_traffic::wire::{self, ACK, SYN};
use flowmill_traffic::{Tcp, endpoint, workload};

use crate::link::{Link, ORDINARY_PORT};

const YEAR: u64 = 365 * 86_400 * 1_000_000_000;

fn source(number: u32) -> SocketAddr {
    ((0x2000_0000 + number).to_be_bytes(), 40_000).into()
}

fn connections(link: &mut Link, count: u32, start: &str) -> Vec<Tcp> {
    let mut flows: Vec<Tcp> = (100..100 + count).map(|number| workload::connection(number, 80)).collect();
    flows.iter_mut().for_each(|tcp| link.send(tcp.client(start).take()));
    flows
}

fn syns(link: &mut Link, numbers: std::ops::Range<u32>) {
    let server = endpoint("192.0.2.1:80");
    link.send(numbers.map(|number| wire::ethernet(&wire::tcp([source(number), server], 1, 0, SYN, b""))));
}

pub fn half_open(link: &mut Link) {
    syns(link, 0..10_000_000);
}

/// Large and tiny segments, none of which ever follows the one before.
pub fn holes(link: &mut Link) {
    let mut flows = connections(link, 2000, "");
    for (round, len) in (1..600).zip([1400, 1].into_iter().cycle()) {
        flows
            .iter_mut()
            .for_each(|tcp| link.send(tcp.segment(Client, round * 1500, ACK, &[b'a'; 1400][..len]).take()));
    }
}

pub fn fragments(link: &mut Link) {
    for number in 0..500_000 {
        let whole = wire::ethernet(&wire::udp(source(number / 1000), endpoint("192.0.2.1:53"), &[0; 1400]));
        link.send(
            wire::fragments(&whole, number as u16, [1400, 704, 8][number as usize % 3]).into_iter().take(1),
        );
    }
}

pub fn endless_header(link: &mut Link) {
    let [line, lines] = &mut connections(link, 2, "GET / HTTP/1.1\r\nCookie: ")[..] else { unreachable!() };
    let headers = "a: b\r\n".repeat(240);
    (0..200_000)
        .for_each(|_| link.send([line.client([b'a'; 1400]).take(), lines.client(&headers).take()].concat()));
}

/// Each stays below the limit for one head.
pub fn many_headers(link: &mut Link) {
    let mut flows = connections(link, 2000, "GET / HTTP/1.1\r\nCookie: ");
    (0..300).for_each(|_| flows.iter_mut().for_each(|tcp| link.send(tcp.client([b'a'; 1400]).take())));
}

fn brotli(len: usize) -> Vec<u8> {
    let mut encoder = brotli::CompressorWriter::new(Vec::new(), 4096, 5, 24);
    (0..len >> 20).for_each(|_| encoder.write_all(&[0; 1 << 20]).unwrap());
    encoder.into_inner()
}

fn respond(link: &mut Link, count: u32, coding: &str, body: &[u8], missing: usize) {
    let head = format!(
        "HTTP/1.1 200 OK\r\nContent-Encoding: {coding}\r\nContent-Length: {}\r\n\r\n",
        body.len() + missing
    );
    for mut tcp in connections(link, count, "GET / HTTP/1.1\r\n\r\n") {
        link.send(tcp.server(&head).server(body).take());
    }
}

/// Five thousand bodies of a few hundred bytes, each of which stands for 64 MiB.
pub fn bombs(link: &mut Link) {
    let gzip = |bytes: &[u8], times: usize| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        (0..times).for_each(|_| encoder.write_all(bytes).unwrap());
        encoder.finish().unwrap()
    };
    respond(link, 5000, "gzip, gzip", &gzip(&gzip(&[0; 1 << 20], 64), 1), 0);
}

/// Bodies that never end, each of which makes its decoder keep a window of 16 MiB.
pub fn open_bombs(link: &mut Link) {
    let body = brotli(17 << 20);
    respond(link, 1000, "br", &body[..body.len() - 2], 1000);
}

/// An address made of the words of the one seed that a sender can know gives all its flows the same hash.
pub fn collisions(link: &mut Link) {
    let own = SocketAddr::from((Ipv6Addr::from(0x3C6E_F372_FE94_F82B_6A09_E667_F3BC_C908), 40_000));
    let peer = |number: u128| SocketAddr::from((Ipv6Addr::from(0xFD << 120 | number), 80));
    link.send((0..500_000).map(|number| wire::ethernet(&wire::tcp([own, peer(number)], 1, 0, SYN, b""))));
}

/// A jump ahead ends every flow, and those that go on are picked up again. After a jump back, nothing times out.
pub fn clock(link: &mut Link) {
    let start = link.now;
    for (round, now) in
        (0..).zip([start + YEAR, start, 0, start + 2 * YEAR, start - YEAR, u64::MAX - YEAR, start])
    {
        link.jump(now);
        syns(link, round * 300_000..(round + 1) * 300_000);
    }
}

/// Connections that are all open at once, each after one exchange.
pub fn million(link: &mut Link) {
    for mut tcp in (100..1_000_100).map(|number| workload::connection(number, 80)) {
        link.send(
            tcp.client("GET / HTTP/1.1\r\nHost: example.org\r\n\r\n")
                .server("HTTP/1.1 204 No Content\r\n\r\n")
                .take(),
        );
    }
    assert!(link.open_flows() >= 1_000_000);
}

/// In each protocol, connections that go through the same `part` of its exchanges again and again.
fn halves(link: &mut Link, protocols: &[Talk], part: impl Fn(usize, Turns) -> Turns) {
    for (talk, first) in protocols.iter().zip((100..).step_by(1000)) {
        let port = if talk.port == ORDINARY_PORT { 80 } else { talk.port };
        for number in first..first + 50 {
            let mut tcp = workload::connection(number, port);
            let rounds =
                (0..20).cycle().take(1200).flat_map(|round| part(number as usize, (talk.round)(round)));
            for (sender, bytes) in talk.opening.iter().cloned().chain(rounds) {
                if talk.is_udp {
                    let mut ends = [source(number), ([192, 0, 2, 1], port).into()];
                    ends.rotate_left(usize::from(sender != Client));
                    link.send([wire::ethernet(&wire::udp(ends[0], ends[1], &bytes))]);
                } else {
                    link.send(tcp.send(sender, bytes).take());
                }
            }
        }
    }
}

/// Clients that ask on and on, and servers that never answer.
pub fn unanswered(link: &mut Link) {
    halves(link, &talks::all(), |_, turns| turns.into_iter().filter(|turn| turn.0 == Client).collect());
}

/// Transfers that break off at each of their steps, and uploads and attachments that stop in the middle.
pub fn unfinished_files(link: &mut Link) {
    halves(link, &["smtp", "pop3", "smb", "nfs", "tftp"].map(talks::named), |number, mut turns| {
        turns.truncate(1 + number % turns.len());
        turns
    });
    let form = "POST / HTTP/1.1\r\nContent-Type: multipart/form-data; boundary=b\r\nContent-Length: 99999\r\n\r\n\
        --b\r\nContent-Disposition: form-data; name=a; filename=b\r\n\r\n";
    for number in 100_000..200_000 {
        link.send(workload::connection(number, 80).client(form).client([b'a'; 1400]).take());
    }
}
