//! The targets whose inputs users write. What compiles is then run on a little traffic.

use std::sync::LazyLock;

use flowmill::lex::{LexState, Lexer};
use flowmill::modules::{Firewall, FirewallRules};
use flowmill::rules::{Ids, Rules};
use flowmill::{Builder, L7Patterns, Patterns};
use flowmill_traffic::{Frame, Sender, Tcp, datagram};

use crate::{feed, logging};

const REQUEST: &str = "POST /a/../b%41?c=d HTTP/1.1\r\nHost: example.org\r\nCookie: e=f\r\nContent-Length: 12\r\n\r\n0012 YWJjZA=";

/// The traffic also holds the input itself, so that some of its patterns match.
fn run(builder: Builder, text: &str) -> u64 {
    static QUERY: LazyLock<Frame> = LazyLock::new(|| {
        datagram(Sender::Client, 53, b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x07example\x03org\0\0\x01\0\x01")
    });
    let frames =
        Tcp::open(80).client(REQUEST).server("HTTP/1.1 200 OK\r\n\r\n").mss(100).server(text).close().take();
    feed(builder, frames.into_iter().chain([QUERY.clone()])).map_or(0, |report| report.flows)
}

pub fn rules(text: &str) -> u64 {
    Rules::parse(text).map_or(0, |rules| run(logging().module(move |_| Ids::new(&rules)), text))
}

/// The lines are both regular expressions and L7-filter patterns.
pub fn patterns(text: &str) -> u64 {
    let (lines, small) =
        (|| text.lines().take(4), || Builder::without_parsers().limits(|limits| limits.flows = 4));
    Patterns::new(lines()).map_or(0, |patterns| run(small().on_match(&patterns, |_, _| {}), text))
        + L7Patterns::new(lines().map(|line| ("own", line)))
            .map_or(0, |patterns| run(small().l7_patterns(&patterns), text))
}

/// The tokens must not depend on where the stream is cut.
pub fn lexer(text: &str) -> u64 {
    let Ok(lexer) = Lexer::new(text) else { return 0 };
    let [whole, cut] = [usize::MAX, 3].map(|len: usize| {
        let (mut state, mut tokens) = (LexState::default(), Vec::new());
        let mut keep = |token: &mut flowmill::lex::Token<'_>| {
            if token.name() != Lexer::UNMATCHED {
                tokens.push((token.name().to_owned(), token.text().to_vec()));
            }
        };
        [REQUEST, text]
            .concat()
            .as_bytes()
            .chunks(len)
            .for_each(|piece| drop(lexer.feed(&mut state, piece, &mut keep)));
        lexer.finish(&mut state, keep);
        tokens
    });
    assert_eq!(whole, cut);
    whole.len() as u64
}

pub fn filter(text: &str) -> u64 {
    run(logging().filter(text), text)
}

pub fn firewall(text: &str) -> u64 {
    FirewallRules::parse(text)
        .map_or(0, |rules| run(logging().inline(true).module(move |_| Firewall::new(&rules)), text))
}
