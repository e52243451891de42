//! The lexer's speed on HTTP heads, and what twenty more rules for headers cost it.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use flowmill::lex::{LexState, Lexer};
use flowmill_benches::print_ratio;
use flowmill_traffic::workload;

const RULES: &str = include_str!("../examples/lexers/http.l");
/// The first four are in every request.
#[rustfmt::skip]
const HEADERS: [&str; 20] = [
    "user-agent", "accept", "accept-language", "cookie", "accept-encoding", "authorization", "cache-control",
    "connection", "content-type", "date", "etag", "expect", "if-modified-since", "if-none-match", "location",
    "origin", "range", "referer", "upgrade", "x-forwarded-for",
];

fn lex(lexer: &Lexer, requests: &[Vec<u8>]) -> Duration {
    let (start, mut state) = (Instant::now(), LexState::default());
    for request in requests {
        lexer.feed(&mut state, request, |token| _ = black_box((token.name(), token.text())));
    }
    start.elapsed()
}

fn main() {
    let payloads = workload::chatty(2000).packets.into_iter().map(|packet| packet.frame[54..].to_vec());
    let requests: Vec<Vec<u8>> = payloads.filter(|payload| payload.starts_with(b"GET ")).collect();
    let more: String = HEADERS
        .iter()
        .map(|name| format!("\"{name}:\"{{SPACE}}  {{ BEGIN(CONTENT); return {name}; }}\n"))
        .collect();
    let [few, many] = [RULES.into(), RULES.replace("<HEADERS>{\n", &format!("<HEADERS>{{\n{more}"))]
        .map(|rules: String| Lexer::new(&rules).expect("sound rules"));

    let mut criterion = Criterion::default().measurement_time(Duration::from_secs(2)).configure_from_args();
    let mut group = criterion.benchmark_group("lexer");
    group.throughput(Throughput::Bits(8 * requests.concat().len() as u64));
    group.bench_function("http", |bencher| bencher.iter(|| lex(&few, &requests)));
    group.finish();
    print_ratio("lexer, speed with twenty more rules", || lex(&many, &requests), || lex(&few, &requests));
}
