//! L7-filter patterns.

use flowmill::L7Patterns;
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::{Capture, Frame, Tcp, datagram};
use proptest::collection::vec;
use proptest::prelude::*;
use regex::bytes::RegexBuilder;

use crate::matching::BACKEND;
use crate::support::{Seen, engine, seeded, source};

fn run(patterns: &L7Patterns, frames: Vec<Frame>) -> Seen {
    Seen::with(engine().match_on(BACKEND).l7_patterns(patterns), source(&Capture::of(frames)))
}

fn label(expression: &str, frames: Vec<Frame>) -> String {
    run(&L7Patterns::new([("mine", expression)]).unwrap(), frames).values("flow", &["/app_proto"]).remove(0)
}

/// In the syntax that L7-filter and the regex crate share.
fn expression() -> impl Strategy<Value = String> {
    let piece = prop::sample::select(
        &["a", "B", "c", "ab", r"\xff", "[a-b]", "[^A]", ".", ".?", ".*", "(ab|c)+", "(b|ca)?", "d......"][..],
    );
    let branch = (
        prop::sample::select(&["", "^", "^"][..]),
        vec(piece, 2..6),
        prop::sample::select(&["a", "c", "bb", "b$"][..]),
    );
    vec(branch.prop_map(|(start, pieces, end)| format!("{start}{}{end}", pieces.concat())), 1..3)
        .prop_map(|branches| branches.join("|"))
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn the_combined_tables_give_the_label_of_the_first_pattern_that_matches(
        expressions in vec(expression(), 1..24),
        flows in vec(vec(vec(prop::sample::select(&b"abcdAB\0\n\xff"[..]), 1..5), 1..8), 100),
    ) {
        let regexes: Vec<_> = expressions.iter().map(|text| RegexBuilder::new(&format!("(?is){text}")).unicode(false).build().unwrap()).collect();
        let expected = flows.iter().map(|packets| {
            let mut texts = (1..=packets.len()).map(|count| packets[..count].concat().into_iter().filter(|&byte| byte != 0).collect::<Vec<_>>());
            let first = texts.find_map(|text| regexes.iter().position(|regex| regex.is_match(&text)));
            first.map_or("-".into(), |index| format!("p{index}"))
        });
        let patterns = L7Patterns::new(expressions.iter().enumerate().map(|(index, text)| (format!("p{index}"), text))).unwrap();
        let frames = (1..).zip(&flows).flat_map(|(port, packets)| {
            packets.iter().zip([Client, Server].into_iter().cycle()).map(move |(bytes, sender)| datagram(sender, port, bytes))
        });
        prop_assert_eq!(run(&patterns, frames.collect()).values("flow", &["/l7_pattern"]), expected.collect::<Vec<_>>());
    }
}

#[test]
fn only_the_first_ten_packets_and_2048_bytes_count() {
    let late = |packets: usize| {
        (0..packets).fold(&mut Tcp::open(7), |tcp, _| tcp.ack(Server)).client("wheel").take()
    };
    assert_eq!([label("wheel", late(6)), label("wheel", late(7))], ["mine", "failed"]);
    let deep = |len: usize| Tcp::open(7).server([0; 500]).client(vec![0xEE; len]).server("wheel").take();
    assert_eq!([label("wheel", deep(2043)), label("wheel", deep(2044))], ["mine", "failed"]);
}

#[test]
fn the_syntax_is_spencers() {
    for (expression, text) in
        [(r"^a{2}$", "A{2}"), (r"^[]Z][\]$", r"]\"), (r"^\(\x2e\$[x-]", "(.$-"), (r"^\d", "d")]
    {
        assert_eq!(label(expression, vec![datagram(Client, 7, text)]), "mine", "{expression}");
    }
}

#[test]
fn a_built_in_protocol_keeps_its_name_beside_the_patterns() {
    let seen = run(
        &L7Patterns::new([("my-app", "user-agent: mine")]).unwrap(),
        Tcp::open(80).client("GET / HTTP/1.1\r\nUser-Agent: Mine\r\n\r\n").take(),
    );
    assert_eq!(seen.values("flow", &["/app_proto", "/l7_pattern"]), ["http my-app"]);
}

#[test]
fn a_folder_is_read_in_the_order_of_its_names_as_people_save_files() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("b.PAT", "\u{feff}# Comment\r\n\r\nSecond \r\n# More\r\n^wheel\r\nuserspace pattern=^Wheel\r\n"),
        ("a.pat", "unknown\n.\n"),
        ("c.pat", "third\n^w|x "),
        ("README", "no pattern"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let patterns = L7Patterns::from_paths([&folder]).unwrap();
    assert!(matches!(patterns.warnings(), [only] if only.contains("c.pat:2: the white space")));
    assert!(patterns.names().eq(["unknown", "second", "third"]));
    assert_eq!(
        run(&patterns, vec![datagram(Client, 7, "wheel")]).values("flow", &["/app_proto"]),
        ["second"]
    );
}

#[test]
fn a_fault_names_its_file_and_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, expected) in [
        ("# only a comment\n", ": needs a line with the protocol's name"),
        ("^pattern\nname\n", ":1: must be the protocol's name"),
        ("name\n\nab(c\n", ":3: unclosed ("),
        ("name\na\\x00\n", ":2: \\x00 can never match"),
        ("name\na*\n", ":2: can match without a single byte"),
        ("name\na\nother\nb\n", ":3: a file holds one name and one pattern"),
    ] {
        std::fs::write(&file, text).unwrap();
        let error = L7Patterns::from_paths([&file]).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{}{expected}", file.path().display())), "{error}");
    }
}
