//! What traffic that is made to come close to the rules costs, beside ordinary traffic and at several lengths.
//!
//! `cargo bench --bench rules -- FILE.rules`. Without a file, it makes up rules.

use std::time::Instant;

use anyhow::Result;
use flowmill::rules::{Ids, Rules};
use flowmill::{Engine, PcapFile};
use flowmill_traffic::{Capture, Frame, workload};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

const FLOWS: u32 = 8;
/// The bytes of each flow.
const LENGTHS: [usize; 3] = [128 << 10, 512 << 10, 2 << 20];

fn made_up(rng: &mut SmallRng) -> String {
    let mut word = || (0..rng.random_range(4..16)).map(|_| rng.random_range('a'..='z')).collect::<String>();
    let rule = |(sid, buffer): (u32, &str)| {
        let (first, second) = (word(), word());
        format!(
            r#"alert http any any -> any any ({buffer}; content:"{first}"; content:"{second}"; within:40; pcre:"/^\d+=/R"; sid:{sid};)"#
        ) + "\n"
    };
    (1..=6000).zip(["pkt_data", "http.uri", "file.data"].into_iter().cycle()).map(rule).collect()
}

/// What the rules look for, of four bytes or more.
fn contents(rules: &str) -> Vec<Vec<u8>> {
    let decode = |(index, part): (usize, &str)| -> Vec<u8> {
        let digits: Vec<u8> = part.chars().filter_map(|digit| Some(digit.to_digit(16)? as u8)).collect();
        match index % 2 {
            0 => part.bytes().filter(|&byte| byte != b'\\').collect(),
            _ => digits.as_chunks().0.iter().map(|[high, low]| high << 4 | low).collect(),
        }
    };
    let texts = rules.split("content:\"").skip(1).filter_map(|rest| rest.split("\";").next());
    texts
        .map(|text| text.split('|').enumerate().flat_map(decode).collect::<Vec<u8>>())
        .filter(|bytes| bytes.len() >= 4)
        .collect()
}

/// A connection with `text` in the targets of its requests, and in the body of its last response.
fn connection(number: u32, text: &[u8], mss: usize) -> Vec<Frame> {
    let (mut tcp, (targets, body)) = (workload::connection(number, 80), text.split_at(text.len() / 16));
    for target in targets.chunks(200) {
        let escaped: String = target
            .iter()
            .map(
                |byte| {
                    if byte.is_ascii_graphic() { char::from(*byte).into() } else { format!("%{byte:02x}") }
                },
            )
            .collect();
        tcp.mss(mss)
            .client(format!("GET /{escaped} HTTP/1.1\r\nHost: a.example\r\n\r\n"))
            .server("HTTP/1.1 204 No\r\n\r\n");
    }
    tcp.client("GET / HTTP/1.1\r\n\r\n").server("HTTP/1.1 200 OK\r\n\r\n").server(body).close().take()
}

/// Nanoseconds for each byte of the streams, in the best of three runs.
fn cost(rules: &Rules, capture: &Capture) -> Result<f64> {
    let (file, mut best) = (std::sync::Arc::<[u8]>::from(capture.pcap()), f64::MAX);
    for _ in 0..3 {
        let (ids, source, start) = (Ids::new(rules), PcapFile::from_bytes(file.clone())?, Instant::now());
        let report = Engine::builder()
            .pipelines(1)
            .limits(|limits| limits.flows = 4096)
            .module(move |_| ids.clone())
            .run(source)?;
        best = best.min(start.elapsed().as_nanos() as f64 / report.stream_bytes as f64);
    }
    Ok(best)
}

fn main() -> Result<()> {
    let mut rng = SmallRng::seed_from_u64(1);
    let path = std::env::args().skip(1).find(|argument| argument.ends_with(".rules"));
    let text = path.map_or_else(|| Ok(made_up(&mut rng)), std::fs::read_to_string)?;
    let (rules, contents) = (Rules::loader().text(&text).load()?, contents(&text));
    let ordinary = cost(&rules, &workload::web(1000))?;
    println!("{} rules; ordinary web traffic takes {ordinary:.1} ns a byte", rules.iter().len());
    println!("times that, for flows of {LENGTHS:?} bytes:");
    for (name, cut, mss) in [
        ("contents less their last byte", 1, 1460),
        ("whole contents, in any order", 0, 1460),
        ("the same in segments of 16 bytes", 0, 16),
    ] {
        print!("{name:<36}");
        for len in LENGTHS {
            let mut text = || -> Vec<u8> {
                let pieces = std::iter::from_fn(|| contents.choose(&mut rng))
                    .flat_map(|content| &content[..content.len() - cut]);
                pieces.copied().take(len).collect()
            };
            let capture = Capture::of((0..FLOWS).flat_map(|number| connection(number, &text(), mss)));
            print!("{:>8.1}", cost(&rules, &capture)? / ordinary);
        }
        println!();
    }
    Ok(())
}
