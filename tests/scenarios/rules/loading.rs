//! Rule files, and what is said of rules that cannot be used.

use flowmill::rules::{Ids, RuleError, Rules};
use flowmill_traffic::Sender::Client;
use flowmill_traffic::{Capture, Tcp, datagram};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{sids, written};
use crate::support::{Seen, engine, source};

fn fired(rules: &Rules, capture: &Capture) -> Vec<u64> {
    let ids = Ids::new(rules);
    sids(&Seen::with(engine().module(move |_| ids.clone()), source(capture)))
}

#[test]
fn each_skipped_rule_has_its_line_keyword_and_reason() {
    let cases = [
        (r#"tcp: content:"a"; lua:x.lua;"#, "lua: this keyword is not supported"),
        (r#"tcp: content:"abc"; depth:2;"#, "depth: 2 is less than the content's 3 bytes"),
        (
            r#"tcp: content:"a"; depth:2; within:2;"#,
            "within: a content is either relative or placed from the start, not both",
        ),
        (r#"tcp: content:"|4|";"#, "content: `4` is not pairs of hexadecimal digits"),
        (
            "tcp: content:\u{201C}a\u{201D};",
            r"content: the value must be in straight double quotes, with `\;` for a semicolon",
        ),
        ("tcp: nocase;", "nocase: no content comes before it"),
        (r#"tcp: pcre:"/(a/";"#, "pcre: a group is not closed"),
        (r#"tcp: pcre:"/(?R)/";"#, "pcre: recursion, conditions and other special groups are not supported"),
        (r#"tcp: pcre:"/(a{999}){999}/";"#, "pcre: its repetitions need more than 200000 states"),
        ("tcp: byte_test:4,>,size,0;", "byte_test: `size` is neither a number nor a variable"),
        ("tcp: byte_jump:4,0,middle;", "byte_jump: `middle` is not supported here"),
        ("tcp: threshold:type limit, count 1, seconds 1;", "threshold: `track` is missing"),
        (r#"ssh: file.data; content:"a";"#, "file.data: this buffer is not supported for ssh"),
        (
            r#"http: flow:to_client; http.uri; content:"a";"#,
            "http.uri: this buffer does not go in the direction of the rest of the rule",
        ),
        (
            r#"http: content:"a"; http.uri;"#,
            "syntax: nothing follows the last buffer's keyword; put it before its content",
        ),
        ("tcp $NOWHERE any -> any any:", "header: the variable $NOWHERE is not defined"),
        ("tcp !any any -> any any:", "header: `!any` leaves nothing"),
        ("tcp any 70000 -> any any:", "header: 70000 is out of range"),
        ("gopher:", "header: `gopher` is no protocol that flowmill identifies"),
    ];
    let text = written(cases.iter().map(|case| case.0).chain([r#"udp: content:"fine";"#]));
    let rules = Rules::loader().text(&text).load().unwrap();
    let said: Vec<String> = rules.skipped().iter().map(ToString::to_string).collect();
    assert_eq!(
        said,
        (1..).zip(cases).map(|(line, case)| format!("<text>:{line}: {}", case.1)).collect::<Vec<_>>()
    );
    assert_eq!(fired(&rules, &Capture::of([datagram(Client, 7, "fine")])), [cases.len() as u64 + 1]);
    assert!(matches!(Rules::parse(&text), Err(RuleError::Skipped(first)) if first.line == 1));
}

#[test]
fn files_as_people_save_them() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
    write("classification.config", b"config classification: Local, Ours, truly, 1\n");
    write("notes.txt", b"not rules");
    write(
        "a.RULES",
        b"\xEF\xBB\xBF# caf\xE9 \\\r\n\r\n  ipvar LAB [10.0.0.0/24, !10.0.0.2]\r\nportvar ECHO 9\r\n\
          \tALERT UDP $LAB Any -> any $echo ( Content : \"One\" ; NoCase; \\  \r\n  classtype:local; SID:1 ) # trailing\r\n\
          alert udp any any -> any any (content:\"old\"; sid:2; rev:1;)",
    );
    write("b.rules", b"alert udp any any -> any any (content:\"one\"; classtype:new; sid:2; rev:2;)\n");
    let rules = Rules::loader().path(folder.path()).var("ECHO", "7").load().unwrap();
    assert_eq!(fired(&rules, &Capture::of([datagram(Client, 7, "one")])), [1, 2]);
    assert_eq!(
        rules.iter().map(|rule| (rule.category(), rule.severity())).collect::<Vec<_>>(),
        [("Ours, truly", 1), ("new", 3)]
    );
    assert!(
        matches!(rules.skipped(), [old] if old.line == 7 && old.reason.ends_with("b.rules:1")),
        "{:?}",
        rules.skipped()
    );
    assert!(matches!(rules.warnings(), [warning] if warning.contains("`new`")));

    for (bytes, cause) in [(&b"\xFF\xFEa\0l\0"[..], "UTF-8"), (b"# old Mac\ralert", "carriage return")] {
        write("b.rules", bytes);
        let error = Rules::from_path(folder.path()).unwrap_err().to_string();
        assert!(error.contains("b.rules") && error.contains(cause), "{error}");
    }
    for value in ["10.0.0.0/33", "$HOME_NET"] {
        assert!(matches!(Rules::loader().var("HOME_NET", value).load(), Err(RuleError::Variable { .. })));
    }
}

#[test]
fn the_state_budget_changes_no_result() {
    let text = written([
        r#"udp: pcre:"/a.{3}b$/";"#,
        r#"udp: pcre:"/x+/"; content:"b"; within:1;"#,
        r#"udp: pcre:"/ab/";"#,
    ]);
    for states in [0, 5000] {
        let rules = Rules::loader().text(&text).dfa_states(states).load().unwrap();
        assert_eq!(fired(&rules, &Capture::of([datagram(Client, 7, "x.aaxxxb")])), [1, 2]);
    }
}

#[test]
fn damaged_rules_are_refused_or_run_and_never_panic() {
    let seeds = [
        r#"http [10.0.0.0/8,!10.1.0.0/16] [1:] <> any [1:90,443]: http.uri; url_decode; content:"/a|20|"; offset:0; depth:9; pcre:"/^(?P<x>[a-z\]]{1,3})\1$/Ri";"#,
        r#"tcp: content:"GET"; byte_extract:1,1,n,relative; byte_jump:n,-2,relative,string,hex,post_offset -9; content:!"a"; distance:-5; within:n; isdataat:!n,relative;"#,
        r#"tcp: byte_math:bytes 8, offset 2, oper *, rvalue 99, result n; byte_test:n,!&,0xFF,n,bitmask 0; base64_decode:bytes 9, offset 1; base64_data; bsize:1<>9;"#,
        r#"http: flowint:a,-,9; xbits:toggle,b,track ip_pair,expire 9; file.data; content:"b"; distance:9; within:1; content:"y"; distance:-9; within:9; threshold:type both, track by_flow, count 0, seconds 0;"#,
    ];
    let pieces = [
        "",
        "0",
        "-1",
        "2147483647",
        "-2147483648",
        "18446744073709551615",
        "\\",
        "\"",
        ";",
        ",",
        "|",
        "[",
        "]",
        "!",
        "(",
        ")",
        "\u{e9}",
        " ",
        ":",
        "/",
    ];
    let (mut rng, text) = (SmallRng::seed_from_u64(1), written(seeds.iter().copied().cycle().take(6000)));
    let damage = |line: &str| {
        let (at, len) = (rng.random_range(0..line.len() - 3), rng.random_range(0..3));
        format!("{}{}{}\n", &line[..at], pieces.choose(&mut rng).unwrap(), &line[at + len..])
    };
    let rules = Rules::loader().text(text.lines().map(damage).collect::<String>()).load().unwrap();
    let frames = Tcp::open(80)
        .client("GET /a%20bb HTTP/1.1\r\n\r\n")
        .server("HTTP/1.1 200 OK\r\n\r\na long body")
        .close()
        .take();
    assert!(rules.iter().len() > 300 && !fired(&rules, &Capture::of(frames)).is_empty());
}
