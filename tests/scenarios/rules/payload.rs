//! The keywords that search bytes.

use flowmill_traffic::Sender::Client;
use flowmill_traffic::{Capture, Tcp, datagram};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{alerts, check, with, written};
use crate::support::{Seen, seeded, source};

#[track_caller]
fn check_payload(payload: &[u8], cases: &str) {
    let cases: String =
        cases.trim().lines().map(|line| line.trim().replacen(' ', " udp: ", 1) + "\n").collect();
    check(vec![datagram(Client, 7, payload)], &cases);
}

#[test]
fn content_and_its_modifiers() {
    check_payload(
        b"one Two;\"three\" one four\0",
        r#"
        + content:"Two\;\"three\"";
        - content:"two";
        + content:"tWO"; nocase;
        + content:"fo|75 72 00|"; endswith;
        - content:"four"; endswith;
        + content:"one"; startswith;
        - content:"Two"; startswith;
        + content:"Two"; depth:7;
        - content:"Two"; depth:6;
        + content:"Two"; offset:4; depth:3;
        - content:"Two"; offset:5;
        + content:"one"; content:"Two"; distance:1; within:3;
        - content:"one"; content:"Two"; within:3;
        - content:"one"; content:"Two"; distance:2;
        + content:"Two"; content:"one"; distance:-7; within:3;
        + content:"one"; content:"four"; within:5;
        + content:"one"; content:!"Two"; within:5;
        - content:"one"; depth:3; content:!"Two"; within:5;
        + content:!"five";
        - content:!"four";
        + content:"one"; content:!"x"; within:1; content:"four"; within:5;
        + content:"four"; content:"Two"; fast_pattern;
        + content:"four"; isdataat:1,relative;
        - content:"four"; isdataat:2,relative;
        + content:"four"; isdataat:!2,relative;
        + isdataat:24;
        - isdataat:25;
        + dsize:25; content:"one";
        + dsize:24<>26;
        - dsize:25<>27;
        "#,
    );
}

#[test]
fn expressions_mean_what_they_do_in_pcre() {
    check_payload(
        b"id=17 <b>{x}</b> id=42;\xFF\nlast line\n",
        r#"
        + pcre:"/id=\d+\;/";
        + pcre:"/ID=17/i";
        - pcre:"/ID=17/";
        + pcre:!"/id=99/";
        + content:"id="; pcre:"/^42/R";
        - content:"<b>"; pcre:"/^17/R";
        + pcre:"/id=\d\d/"; content:"|3B FF|"; within:2;
        + pcre:"/line$/";
        - pcre:"/line$/E";
        - pcre:"/^last/";
        + pcre:"/^last line$/m";
        - pcre:"/\xff.last/";
        + pcre:"/\xff.last/s";
        + pcre:"/id = 1 7 # a comment/x";
        + pcre:"/id/A";
        - pcre:"/17/A";
        + pcre:"/id=.*=/G"; content:"42"; within:2;
        + pcre:"/\<b\>{x}/";
        + pcre:"/[]{[]x[\]}-]/";
        + pcre:"/[[:digit:]&&]{2}\x20/";
        + pcre:"/\Q<b>{x}\E\074\/b/";
        + pcre:"/<(\w)>.*<\/\1>/";
        + pcre:"/<(?P<tag>\w)>.*<\/(?P=tag)>/";
        - pcre:"/(\d)\1/";
        + pcre:"/id=(?!17)\d+\;\xFF/";
        - pcre:"/id=(?!17|42)/";
        + pcre:"/(?<=id=)42/";
        - pcre:"/\d++7/";
        + pcre:"/(?i)LAST(?-i) line/";
        + pcre:"/=.{16}=/";
        "#,
    );
}

#[test]
fn numbers_in_the_payload() {
    check_payload(
        b"\x00\x05\x01\x02abcde len=0x1f 12 \x03\x00xyzEND",
        r#"
        + byte_test:2,=,5,0;
        + byte_test:2,=,0x0500,0,little;
        + byte_test:4,>,0x50101,0;
        - byte_test:1,<,5,1;
        + byte_test:1,<=,5,1;
        + byte_test:1,!=,4,1;
        + byte_test:1,&,4,1;
        + byte_test:1,!&,2,1;
        + byte_test:1,=,1,1,bitmask 0x0C;
        - byte_test:2,>,0,29;
        + content:"len="; byte_test:4,=,31,0,relative,string,hex;
        + content:"1f "; byte_test:3,=,12,0,relative,string,dec;
        + content:"1f "; byte_test:2,=,10,0,relative,string,oct;
        - content:"len"; byte_test:2,>=,0,0,relative,string,dec;
        + content:"12 "; byte_jump:2,0,relative,little; content:"END"; within:3;
        + byte_jump:2,0,post_offset 2; content:" len"; within:4;
        + byte_jump:1,3,multiplier 2,from_beginning; content:"abc"; within:3;
        + byte_jump:1,2,align; content:"de"; within:2;
        + byte_jump:0,0,from_end,post_offset -3; content:"END"; within:3;
        - byte_jump:2,2; isdataat:0,relative;
        + byte_extract:2,0,size; content:"abcde"; distance:2; within:size;
        + byte_extract:1,3,two; content:"|01|"; offset:two; depth:1;
        + byte_extract:1,1,five; byte_test:1,<,five,3;
        - byte_extract:1,1,five; byte_test:1,>,five,3;
        + byte_math:bytes 1, offset 1, oper +, rvalue 92, result letter; byte_test:1,=,letter,4;
        + byte_math:bytes 1, offset 3, oper <<, rvalue 1, result four; content:"abc"; offset:four; depth:3;
        "#,
    );
}

#[test]
fn base64_is_decoded_up_to_what_is_none() {
    check_payload(
        b"key=bm9uZQ&key=dXNlcjpzZWNyZXQ=&x",
        r#"
        + content:"&key="; base64_decode:relative; base64_data; content:"user:secret"; endswith;
        + content:"key="; base64_decode:relative; base64_data; content:"user"; content:":"; within:1;
        + base64_decode:bytes 4, offset 4; base64_data; content:"non"; endswith;
        - content:"&key="; base64_decode:bytes 8, relative; base64_data; content:"secret";
        "#,
    );
}

#[test]
fn a_search_that_would_take_too_long_is_counted() {
    let rules = [
        r#"udp: content:"a"; pcre:"/^a*b/R";"#,
        r#"udp: pcre:"/^(a+)+\1b/";"#,
        r#"udp: content:"a"; content:"a"; distance:0; content:"a"; within:900; content:"c"; within:1;"#,
    ];
    let capture = Capture::of([datagram(Client, 7, "a".repeat(30_000) + "cb aab")]);
    let seen = Seen::with(with(&written(rules)), source(&capture));
    let counters = ["rules.search_limit", "rules.backtrack_limit"].map(|name| seen.report.counters.get(name));
    assert_eq!((super::sids(&seen), counters), (vec![3], [1, 1]));
}

/// A content, whether it is negated and relative, its skip and its reach beyond its length.
type Step = (Vec<u8>, bool, bool, i64, Option<i64>);

fn model(steps: &[Step], text: &[u8], cursor: i64) -> bool {
    let [(bytes, is_negated, is_relative, skip, spare), rest @ ..] = steps else { return true };
    let from = if *is_relative { cursor + skip } else { skip.abs() };
    let mut starts = (from.max(0)..=spare.map_or(text.len() as i64, |spare| from + spare))
        .filter(|&start| text.get(start as usize..).is_some_and(|text| text.starts_with(bytes)));
    match is_negated {
        true => starts.next().is_none() && model(rest, text, cursor),
        false => starts.any(|start| model(rest, text, start + bytes.len() as i64)),
    }
}

proptest! {
    #![proptest_config(seeded(60))]
    #[test]
    fn chains_of_contents_match_as_a_search_of_all_ways_does(
        rules in vec(vec((vec(b'a'..=b'b', 1..9), prop::bool::weighted(0.2), prop::bool::weighted(0.7), -3..6i64, prop::option::of(0..20i64)), 1..5), 40),
        text in vec(b'a'..=b'b', 1..150),
    ) {
        let options = |(bytes, is_negated, is_relative, skip, spare): &Step| {
            let (names, skip) = if *is_relative { (["distance", "within"], *skip) } else { (["offset", "depth"], skip.abs()) };
            let reach = spare.map(|spare| format!("{}:{};", names[1], spare + bytes.len() as i64)).unwrap_or_default();
            format!(r#"content:{}"{}"; {}:{skip}; {reach}"#, if *is_negated { "!" } else { "" }, bytes.escape_ascii(), names[0])
        };
        let lines: Vec<String> = rules.iter().map(|steps| format!("udp: {}", steps.iter().map(options).collect::<String>())).collect();
        let expected: Vec<u64> = (1..).zip(&rules).filter(|(_, steps)| model(steps, &text, 0)).map(|(sid, _)| sid).collect();
        prop_assert_eq!(alerts(&lines.iter().map(String::as_str).collect::<Vec<_>>(), vec![datagram(Client, 7, &text)]), expected);
    }
}

#[test]
fn asn1_finds_what_overflows_decoders() {
    let sent = |element: &[u8]| Tcp::open(7).client([b"at:\x30\x80\x02\x01\x05", element].concat()).take();
    check(
        sent(b"\x03\x01\x09"),
        r#"
        + tcp: asn1:bitstring_overflow, absolute_offset 3;
        + tcp: content:"t:"; asn1:double_overflow, bitstring_overflow, relative_offset 0;
        - tcp: content:"t:"; asn1:bitstring_overflow, relative_offset -9;
        - tcp: asn1:double_overflow, oversize_length 1, absolute_offset 3;
        "#,
    );
    check(sent(b"\x03\x02\x07\x80"), "- tcp: asn1:bitstring_overflow, absolute_offset 3;");
    check(
        sent(&[&b"\x09\x82\x01\x2c\x01"[..], &[b'1'; 299]].concat()),
        "+ tcp: asn1:double_overflow absolute_offset 3;
        + tcp: asn1:oversize_length 299, absolute_offset 3;
        - tcp: asn1:oversize_length 300, absolute_offset 3;",
    );
}
