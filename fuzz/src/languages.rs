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

/// The input is one of the files that adjust rules or that they look things up in, which `kind` chooses.
pub fn tuning(kind: u8, input: &[u8]) -> u64 {
    const FILES: [&str; 12] = [
        "threshold.config",
        "disable.conf",
        "enable.conf",
        "drop.conf",
        "modify.conf",
        "suricata.yaml",
        "categories.txt",
        "reputation.list",
        "strings.lst",
        "addresses.lst",
        "objects.json",
        "objects.ndjson",
    ];
    const RULES: &str = r#"
alert http $HOME_NET any -> any $HTTP_PORTS (http.host; content:"example"; flowbits:set,seen; metadata:kind web; sid:1;)
#alert tcp any any -> any any (flowbits:isset,seen; sid:2;)
alert ip any any -> any any (iprep:any,bad,>,0; sid:3;)
alert http any any -> any any (http.host; dataset:isset,strings,type string,load strings.lst; sid:4;)
alert tcp any any -> any any (ip.src; datarep:addresses,>,1,type ip,load addresses.lst; sid:5;)
alert http any any -> any any (http.host; dataset:isset,array,type string,load objects.json,format json,value_key a.b,context_key c; sid:6;)
alert http any any -> any any (http.host; dataset:isset,lines,type string,load objects.ndjson,format ndjson,value_key a,remove_key; sid:7;)
"#;
    let name = FILES[usize::from(kind) % FILES.len()];
    // Settings may name any file of this machine, so those with a path are left out.
    if name == "suricata.yaml" && input.iter().any(|byte| matches!(byte, b'/' | b'\\')) {
        return 0;
    }
    let folder = tempfile::tempdir().expect("a folder");
    for (name, bytes) in [("own.rules", RULES.as_bytes()), ("categories.txt", b"1,bad,\n"), (name, input)] {
        std::fs::write(folder.path().join(name), bytes).expect("a file");
    }
    let rules = Rules::loader().path(folder.path()).load();
    rules.map_or(0, |rules| run(logging().module(move |_| Ids::new(&rules)), ""))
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
