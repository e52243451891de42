//! The sample capture: a little of all that the examples look for.

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use flowmill_traffic::{Capture, Frame, Tcp, endpoint, fix, interleave};
use rand::SeedableRng;
use rand::rngs::SmallRng;

fn open(client: &str, server: &str) -> Tcp {
    Tcp::between(endpoint(client), endpoint(server)).handshake().clone()
}

/// A compressed page in a chunk, and a second request on the same connection.
fn browsing() -> Result<Vec<Frame>> {
    let mut page = GzEncoder::new(Vec::new(), Compression::default());
    page.write_all(b"<!doctype html>\n<title>Mill</title>\n<p>Water turns the wheel.</p>\n")?;
    let page = page.finish()?;
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\nContent-Encoding: gzip\r\n\
                Transfer-Encoding: chunked\r\n\r\n";
    Ok(open("192.0.2.10:49152", "198.51.100.1:80")
        .client("GET / HTTP/1.1\r\nHost: www.example.org\r\nUser-Agent: sample/1.0\r\n\r\n")
        .server([format!("{head}{:x}\r\n", page.len()).as_bytes(), &page, b"\r\n0\r\n\r\n"].concat())
        .client("GET /favicon.ico HTTP/1.1\r\nHost: www.example.org\r\nUser-Agent: sample/1.0\r\n\r\n")
        .server("HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
        .close()
        .take())
}

/// Over IPv6 on an unusual port, with a word cut between two segments that arrive out of order.
fn login() -> Vec<Frame> {
    let mut frames = open("[2001:db8::10]:49153", "[2001:db8::1]:8042")
        .client("POST /login HTTP/1.1\r\nHost: shop.example.com\r\nContent-Length: 32\r\n\r\nuser=guest&pass")
        .client("word=example&go=1")
        .server("HTTP/1.1 303 See Other\r\nLocation: /basket\r\nContent-Length: 0\r\n\r\n")
        .close()
        .take();
    frames.swap(3, 4);
    frames
}

fn trading() -> Vec<Frame> {
    let (mut tcp, mut rng) = (open("192.0.2.20:49154", "203.0.113.5:9878"), SmallRng::seed_from_u64(1));
    for seq in 1..=4 {
        let [order, report] = fix::trade(&mut rng, seq);
        tcp.client(order).server(report);
    }
    tcp.close().take()
}

fn metrics() -> Vec<Frame> {
    open("192.0.2.30:49155", "198.51.100.9:2003")
        .client("mill.wheel.rpm 11.5 1767225600\nmill.flour.k")
        .client("g 240 1767225600\n")
        .close()
        .take()
}

pub fn capture() -> Result<Capture> {
    Ok(Capture::of(interleave([browsing()?, login(), trading(), metrics()], 2)))
}
