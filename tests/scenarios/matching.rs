//! Patterns over streams. With the `cuda` feature all of this runs on that backend.

use std::sync::mpsc::channel;

use flowmill::*;
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::{Capture, Tcp, datagram, workload};
use proptest::collection::vec;
use proptest::prelude::*;
use regex::bytes::RegexBuilder;

use crate::support::{engine, mangled, seeded, source};

pub const BACKEND: MatchOn = if cfg!(feature = "cuda") { MatchOn::Cuda } else { MatchOn::Cpu };

type Hit = (Direction, usize, u64);

fn by_flow(builder: Builder, patterns: &Patterns, capture: &Capture) -> Vec<(u64, Hit)> {
    let (sender, receiver) = channel();
    let keep = move |flow: &Flow, found: &Match| {
        sender.send((flow.id(), (found.direction, found.pattern, found.end))).unwrap()
    };
    builder.on_match(patterns, keep).run(source(capture)).unwrap();
    let mut hits: Vec<_> = receiver.iter().collect();
    hits.sort();
    hits
}

fn hits(patterns: &Patterns, capture: &Capture) -> Vec<Hit> {
    by_flow(engine().pipelines(1).match_on(BACKEND), patterns, capture).into_iter().map(|hit| hit.1).collect()
}

fn ends(patterns: &[&str], frames: Vec<Vec<u8>>) -> Vec<(usize, u64)> {
    let hits = hits(&Patterns::new(patterns).unwrap(), &Capture::of(frames));
    hits.into_iter().map(|(_, pattern, end)| (pattern, end)).collect()
}

/// Every offset in `text` at which `expression` can end, by the regex crate on the whole of it.
fn oracle(expression: &str, text: &[u8]) -> Vec<u64> {
    let compile = |text: String| RegexBuilder::new(&text).unicode(false).build().unwrap();
    let (last, before_one) =
        (compile(format!(r"(?:{expression})\z")), compile(format!(r"(?:{expression})(?s:.)\z")));
    let ends_at = |&end: &usize| {
        text.get(..end + 1).map_or_else(|| last.is_match(text), |text| before_one.is_match(text))
    };
    (1..=text.len()).filter(ends_at).map(|end| end as u64).collect()
}

fn expression() -> impl Strategy<Value = String> {
    let leaf = prop::sample::select(&["a", "b", "ab", "aba", "(?i:A)", ".", "[^a]", r"\s", r"\xff"][..]);
    let body = leaf.prop_map(String::from).prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), inner, 0..5).prop_map(|(x, y, form)| match form {
            0 => format!("(?:{x}|{y})"),
            1 => format!("(?:{x})*{y}"),
            2 => format!("{x}(?:{y}){{0,2}}"),
            _ => format!("{x}{y}"),
        })
    });
    let look = |choices: &'static [&'static str]| prop::sample::select(choices);
    (look(&["", "", "", "^", "(?m:^)", r"\b"]), body, look(&["", "", "", "$", "(?m:$)", r"\b"]))
        .prop_map(|(before, body, after)| format!("{before}{body}{after}"))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn matches_equal_those_of_the_regex_crate_however_the_stream_arrives(
        expressions in vec(expression(), 1..5),
        texts in [vec(prop::sample::select(&b"aaabbA \n\xff"[..]), 1..60), vec(prop::sample::select(&b"ab"[..]), 1..60)],
        seed: u64,
    ) {
        let mut expected = Vec::new();
        for direction in Direction::BOTH {
            for (id, expression) in expressions.iter().enumerate() {
                expected.extend(oracle(expression, &texts[direction]).into_iter().map(|end| (direction, id, end)));
            }
        }
        let frames = mangled(7, &[(Client, texts[0].clone()), (Server, texts[1].clone())], seed);
        prop_assert_eq!(hits(&Patterns::new(&expressions).unwrap(), &Capture::of(frames)), expected);
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    /// Few letters make strings overlap, and text of only `a` makes the matcher leave its prefilter.
    #[test]
    fn literals_match_as_in_the_aho_corasick_crate_however_the_stream_is_cut(
        literals in vec(vec(prop::sample::select(&b"aaaaaabA!\x01"[..]), 1..14), 1..30),
        runs in vec((any::<prop::sample::Index>(), 0..16usize, 1..4usize, 0..40usize), 1..200),
        mss in prop::sample::select(&[1, 2, 3, 5, 11, 40, 1460, 9000][..]),
        is_caseless: bool,
    ) {
        let piece = |(index, len, times, filler): &(prop::sample::Index, usize, usize, usize)| {
            let literal = index.get(&literals);
            [literal[..literal.len().min(*len)].repeat(*times), vec![b"aA-"[len % 3]; *filler * (times - 1)]].concat()
        };
        let text: Vec<u8> = runs.iter().flat_map(piece).collect();
        let oracle = aho_corasick::AhoCorasick::builder().ascii_case_insensitive(is_caseless).build(&literals).unwrap();
        let mut expected: Vec<Hit> =
            oracle.find_overlapping_iter(&text).map(|found| (Direction::ToServer, found.pattern().as_usize(), found.end() as u64)).collect();
        expected.sort();
        expected.dedup();
        let patterns = match is_caseless {
            true => Patterns::new(literals.iter().map(|literal| format!("(?i){}", literal.escape_ascii()))),
            false => Patterns::literals(&literals),
        };
        prop_assert_eq!(hits(&patterns.unwrap(), &Capture::of(Tcp::open(7).mss(mss).client(text).take())), expected);
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    /// So many expressions with literals near their starts run behind the literal matcher, and those that end widely on their NFAs.
    #[test]
    fn a_long_list_matches_as_the_regex_crate_does_however_the_stream_arrives(
        parts in vec((
            prop::sample::select(&["", "", "^", "(?m:^)", r"\b", r"\B", "[^ ]+", "[^b]{2,}", ".*A?", r"\b.{0,9}", "(?m:^).{2}"][..]),
            prop::sample::select(&["abab", "(?i:aaAb)", "(?:baab|aabaab)", "aaaabaaaab"][..]),
            prop_oneof![9 => expression(), 1 => Just("[^ ]*a.{13}b".to_owned())],
        ), 17..20),
        text in vec(prop::sample::select(&["abab", "aaab", "aab", "a", "b", "A", " ", "\n"][..]), 1..50),
        seed: u64,
    ) {
        let text = text.concat().into_bytes();
        let expressions: Vec<String> = parts.iter().map(|(look, prefix, rest)| format!("{look}{prefix}{rest}")).collect();
        let ends = |(id, expression): (usize, &String)| oracle(expression, &text).into_iter().map(move |end| (Direction::ToServer, id, end));
        let expected: Vec<Hit> = expressions.iter().enumerate().flat_map(ends).collect();
        let capture = Capture::of(mangled(7, &[(Client, text.clone())], seed));
        let found = by_flow(engine().pipelines(1).match_on(MatchOn::Cpu), &Patterns::new(&expressions).unwrap(), &capture);
        prop_assert_eq!(found.into_iter().map(|hit| hit.1).collect::<Vec<Hit>>(), expected);
    }
}

#[test]
fn wide_repeats_match_across_segments_and_not_across_a_gap() {
    let patterns = ["a.{50}b", r"token.{50}b\b"];
    let text = format!("token{}b a{}b", "a".repeat(50), "-".repeat(50));
    assert_eq!(ends(&patterns, Tcp::open(7).mss(7).client(&text).take()), [(0, 109), (1, 56)]);
    assert_eq!(ends(&patterns, Tcp::open(7).client(&text[..56]).close().take()), [(1, 56)]);
    assert_eq!(
        ends(&patterns, Tcp::open(7).client(&text[..9]).unseen(Client, 1).client(&text[9..57]).take()),
        []
    );
}

#[test]
fn no_match_spans_a_gap_a_datagrams_end_or_two_connections() {
    let gap = Tcp::open(7).client("sec").unseen(Client, 4).client("ret secret").take();
    assert_eq!(ends(&["secret", "^ret"], gap), [(0, 17)]);
    let datagrams = ["sec", "ret", "secret"].map(|text| datagram(Client, 7, text)).into();
    assert_eq!(ends(&["secret", "^ret$"], datagrams), [(0, 6), (1, 3)]);
    let second = Tcp::midstream(7).numbers(9, 9).handshake().client("ret").take();
    assert_eq!(ends(&["secret"], [Tcp::open(7).client("sec").close().take(), second].concat()), []);
}

#[test]
fn many_flows_and_batches_give_what_one_cpu_pipeline_does() {
    // Some batches have more matches than a device has room for.
    let (patterns, capture) =
        (Patterns::new(["[a-c]{2}", r"items/\d+ ", "(?i)HOST"]).unwrap(), workload::web(400));
    let expected = by_flow(engine().pipelines(1), &patterns, &capture);
    let requests = expected.iter().filter(|(_, hit)| hit.1 == 1).count();
    assert_eq!(
        requests,
        capture.packets.iter().filter(|packet| packet.frame[54..].starts_with(b"GET /")).count()
    );
    assert!(by_flow(engine().pipelines(3).match_on(BACKEND), &patterns, &capture) == expected);
}

struct Guard(Patterns);

impl Module for Guard {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().matches(&self.0)
    }

    fn on_match(&mut self, _: &mut Context<'_, Self>, _: &Match) -> Verdict {
        Verdict::DropFlow
    }
}

#[test]
fn the_packet_with_the_last_byte_of_a_match_is_the_first_to_be_dropped() {
    let frames = Tcp::open(7).client("harmless at").client("tack 1").server("reply").take();
    let guarded = || engine().match_on(BACKEND).module(|_| Guard(Patterns::new([r"attack \d"]).unwrap()));
    assert_eq!(guarded().run(source(&Capture::of(frames.clone()))).unwrap().dropped.total(), 2);
    let mut pipeline = guarded().into_pipeline().unwrap();
    let outcomes = frames.into_iter().map(|mut frame| pipeline.feed(Timestamp::from_secs(1), &mut frame));
    assert_eq!(outcomes.skip(3).collect::<Vec<_>>(), [Outcome::Pass, Outcome::Drop, Outcome::Drop]);
}

#[test]
fn a_pattern_file_counts_lines_whatever_its_line_endings() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for text in ["# comment\none\n\ntwo", "\u{feff}# comment\r\none\r\n \r\ntwo\r\n"] {
        std::fs::write(&file, text).unwrap();
        let found =
            hits(&Patterns::from_file(&file).unwrap(), &Capture::of([datagram(Client, 7, "one two")]));
        assert_eq!(found, [(Direction::ToServer, 2, 3), (Direction::ToServer, 4, 7)]);
    }
}

#[test]
fn patterns_that_cannot_work_are_refused_with_their_place() {
    for (pattern, reason) in [("a(b", "unclosed group, at column 2"), ("x*", "everywhere"), ("", "is empty")]
    {
        let error = Patterns::new(["fine", pattern]).unwrap_err();
        assert!(error.pattern() == Some(1) && error.to_string().contains(reason), "{error}");
    }
}

/// It keeps the frame of each match's packet.
struct Witness(Patterns, Vec<Vec<u8>>);

impl Module for Witness {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().matches(&self.0)
    }

    fn on_match(&mut self, cx: &mut Context<'_, Self>, _: &Match) -> Verdict {
        self.1.extend(cx.packet().map(|packet| packet.frame().to_vec()));
        Verdict::Pass
    }
}

#[test]
fn a_match_comes_with_the_packet_that_has_completed_it() {
    let mut tcp = Tcp::open(7);
    tcp.client("sec").client("ret").segment(Client, 7, tcp_flags::ACK, "secret").client(" ");
    let mut frames = [tcp.take(), vec![datagram(Client, 9, "a secret")]].concat();
    frames[4].extend([0; 3]);
    let witness = |_| Witness(Patterns::new(["secret"]).unwrap(), Vec::new());
    let builder = engine().pipelines(1).match_on(BACKEND).module(witness);
    let mut report = builder.run(source(&Capture::of(frames.clone()))).unwrap();
    assert_eq!(report.take_modules::<Witness>()[0].1, [4, 6, 7].map(|index| frames[index].clone()));
}
