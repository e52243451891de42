//! Made-up patterns, rules and text.

use std::fmt::Write;

use flowmill::modules::{Firewall, FirewallRules};
use flowmill::{Builder, L7Patterns};
use flowmill_traffic::{Capture, Sender, interleave, workload};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// Letters about as often as markup has them.
const LETTERS: &[u8] = b"eeeeettttaaaoooiiinnnssrrhhlldcumfpgwybvkx    //..==<>-_0123456789";
pub const FIREWALL: &str = "drop tcp port 23\ndrop udp from 192.0.2.0/24 sport 1-60\ndrop udp to 192.0.2.1 port 61\n\
    accept tcp,udp from 10.0.0.0/8,2001:db8::/64,192.0.2.1\naccept icmp\ndefault drop";
pub const L7: [(&str, &str); 3] = [("web", "^get /.* http/1"), ("pair", "^a.?b.*cc"), ("late", "bbba")];

pub fn drawn(rng: &mut SmallRng, letters: &[u8], len: usize) -> Vec<u8> {
    (0..len).filter_map(|_| letters.choose(rng).copied()).collect()
}

/// Strings of 6 to 24 letters, as long as the fast patterns of a public rule set.
pub fn literals(count: usize) -> Vec<Vec<u8>> {
    let mut rng = SmallRng::seed_from_u64(1);
    (0..count).map(|index| drawn(&mut rng, LETTERS, 6 + index % 19)).collect()
}

/// Text that has a part of one of `literals` in every 200 bytes, and a whole one in every 20,000.
pub fn text(literals: &[Vec<u8>], len: usize) -> Vec<u8> {
    let (mut rng, mut text) = (SmallRng::seed_from_u64(2), Vec::new());
    while text.len() < len.min(8 << 20) {
        let literal = &literals[rng.random_range(0..literals.len())];
        text.extend(drawn(&mut rng, LETTERS, 193));
        text.extend(&literal[..if rng.random_ratio(1, 100) { literal.len() } else { literal.len() / 2 }]);
    }
    text.into_iter().cycle().take(len).collect()
}

/// A rule for each literal, of the kinds that are most common.
pub fn rules(literals: &[Vec<u8>]) -> String {
    let mut text = String::new();
    for (sid, literal) in (1..).zip(literals) {
        let (content, start) = (literal.escape_ascii(), sid % 10);
        let _ = match sid % 4 {
            0 => writeln!(text, r#"alert tcp any any -> any any (content:"{content}"; sid:{sid};)"#),
            1 => writeln!(
                text,
                r#"alert http any any -> any any (file.data; content:"{content}"; nocase; sid:{sid};)"#
            ),
            2 => {
                writeln!(text, r#"alert http any any -> any any (http.uri; content:"{content}"; sid:{sid};)"#)
            }
            _ => writeln!(
                text,
                r#"alert tcp any any -> any any (content:"{content}"; pcre:"/{start}[a-z]{{3}} /"; sid:{sid};)"#
            ),
        };
    }
    text + r#"alert http any any -> any any (http.uri; content:"/page/"; pcre:"/\/page\/\d*7$/"; sid:9000000;)"#
}

/// `text` as the bodies of HTTP responses, each of sixteen segments of `mss` bytes.
pub fn downloads(text: &[u8], mss: usize) -> Capture {
    long_downloads(text, mss, 16)
}

/// The same with so many `segments`.
pub fn long_downloads(text: &[u8], mss: usize, segments: usize) -> Capture {
    let flow = |(number, body): (u32, &[u8])| {
        let mut tcp = workload::connection(number, 80);
        tcp.client(format!("GET /page/{number} HTTP/1.1\r\nHost: example.com\r\n\r\n"));
        tcp.server(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()));
        tcp.mss(mss).server(body).ack(Sender::Client).close().take()
    };
    Capture::of(interleave((0..).zip(text.chunks(segments * mss)).map(flow), 16_384))
}

/// An ordinary inline engine that does what the device's first two modules do.
pub fn inline_engine(rules: &FirewallRules, l7: &L7Patterns) -> Builder {
    let firewall = Firewall::new(rules);
    Builder::without_parsers().inline(true).l7_patterns(l7).module(move |_| firewall.clone())
}
