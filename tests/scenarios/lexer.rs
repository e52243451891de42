//! The lexer, against FLEX itself and against the built-in parsers.

#[path = "../../examples/lexers/fix.rs"]
mod lexed_fix;
#[path = "../../examples/lexers/http.rs"]
mod lexed_http;

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

use flowmill::lex::{LexState, Lexer, Token};
use flowmill_traffic::{Capture, workload};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{Seen, engine, has_tool, mangled, source};

fn show(token: &Token<'_>) -> String {
    format!("{} {};", token.name(), token.text().len())
}

fn tokens<'a>(lexer: &Lexer, pieces: impl IntoIterator<Item = &'a [u8]>) -> String {
    let (mut state, mut shown, mut read, mut fed) =
        (LexState::default(), String::new(), Vec::new(), Vec::new());
    let mut take = |token: &mut Token<'_>| {
        shown += &show(token);
        read.push(token.text().to_vec());
    };
    for piece in pieces {
        fed.extend_from_slice(piece);
        assert_eq!(lexer.feed(&mut state, piece, &mut take), None);
    }
    lexer.finish(&mut state, take);
    assert!(read.iter().all(|text| fed.windows(text.len()).any(|window| window == text)));
    shown
}

/// What the scanner that FLEX makes of `rules` says of each text.
fn by_flex(rules: &str, texts: &[Vec<u8>]) -> Vec<String> {
    let names: BTreeSet<&str> =
        rules.split("return ").skip(1).map(|rest| rest.split(';').next().unwrap()).collect();
    let defines: String =
        names.iter().map(|name| format!("#define {name} (name = \"{name}\", 1)\n")).collect();
    let source = format!(
        r#"%option noyywrap 8bit
%{{
static const char *name;
#define ECHO printf("<unmatched> 1;")
{defines}%}}
{rules}
%%
int main(void) {{
    char text[256];
    for (int len; (len = getchar()) > 0; puts("")) {{
        yy_scan_bytes(text, fread(text, 1, len, stdin));
        BEGIN(INITIAL);
        while (yylex()) printf("%s %d;", name, (int)yyleng);
    }}
}}
"#
    );
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rules.l"), source).unwrap();
    std::fs::File::create(folder.path().join("texts"))
        .unwrap()
        .write_all(&texts.iter().flat_map(|text| crate::support::counted(1, text)).collect::<Vec<_>>())
        .unwrap();
    let script = "flex -w rules.l && cc -w lex.yy.c && ./a.out <texts";
    let output = Command::new("sh")
        .args(["-c", script])
        .current_dir(&folder)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success(), "{rules}");
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

fn pattern(rng: &mut SmallRng, depth: u32) -> String {
    let atoms = [
        "a",
        "b",
        "c",
        r#""ab""#,
        r"\n",
        r"\x62",
        r"\141",
        ".",
        "[^a]",
        "[a-b]",
        "[[:upper:]]",
        "{EITHER}",
        "(?i:a)",
        "(?s:.)",
        "[a-c]{-}[b]",
    ];
    if depth == 0 || rng.random_ratio(1, 4) {
        return (*atoms.choose(rng).unwrap()).into();
    }
    let (x, y) = (pattern(rng, depth - 1), pattern(rng, depth - 1));
    match rng.random_range(0..8) {
        0 => format!("({x}|{y})"),
        1 => format!("({x})*{y}"),
        2 => format!("({x})+"),
        3 => format!("{x}({y})?"),
        4 => format!("({x}){{2,3}}"),
        _ => format!("{x}{y}"),
    }
}

fn random_rules(rng: &mut SmallRng) -> String {
    let mut rules =
        format!("{}EITHER a|cb\n%x APART\n%s BESIDE\n%%\n", ["", "%option caseless\n"].choose(rng).unwrap());
    for number in 0..rng.random_range(3..12) {
        let pattern = pattern(rng, 3);
        let mut pick = |choices: &[&'static str]| *choices.choose(rng).unwrap();
        let conditions = pick(&["", "", "<APART>", "<BESIDE>", "<INITIAL,APART>", "<*>"]);
        let (start, end) = (pick(&["", "", "", "^"]), pick(&["", "", "", "", "$", "/b", "/[ab]c"]));
        let begin = pick(&["", "", "BEGIN(APART);", "BEGIN BESIDE;", "BEGIN(INITIAL);"]);
        let name = if rng.random_ratio(1, 5) { String::new() } else { format!("return T{number};") };
        rules += &format!("{conditions}{start}{pattern}{end}  {{ {begin} {name} }}\n");
    }
    rules
}

fn agrees_with_flex(rules: &str, texts: &[Vec<u8>]) {
    let (lexer, expected) = (Lexer::new(rules).unwrap(), by_flex(rules, texts));
    assert_eq!(expected.len(), texts.len());
    for (text, expected) in texts.iter().zip(expected) {
        // Every way to split a short text. For a long one, every single cut and every even spacing.
        let is_short = text.len() <= 9;
        for way in 0..if is_short { 1 << (text.len() - 1) } else { 2 * text.len() } {
            let is_cut = |at: usize| match is_short {
                true => way >> (at - 1) & 1 == 1,
                false => at == way || way >= text.len() && at.is_multiple_of(way - text.len() + 1),
            };
            let cuts: Vec<usize> =
                (0..=text.len()).filter(|&at| at == 0 || at == text.len() || is_cut(at)).collect();
            let pieces = cuts.windows(2).map(|pair| &text[pair[0]..pair[1]]);
            assert_eq!(tokens(&lexer, pieces), expected, "{rules}\n{} at {cuts:?}", text.escape_ascii());
        }
    }
}

#[test]
fn tokens_equal_those_of_flex_under_every_split() {
    if !has_tool("flex") {
        return;
    }
    let mut rng = SmallRng::seed_from_u64(1);
    for _ in 0..40 {
        let mut text =
            |len: usize| (0..len).map(|_| *b"aaabbbcA\n\xff".choose(&mut rng).unwrap()).collect::<Vec<u8>>();
        let mut texts = [9, 9, 9, 9, 8, 7, 6, 3, 1, 40, 60].map(&mut text).to_vec();
        texts.extend([1, 2, 3].map(|period| [text(period).repeat(150 / period), text(4)].concat()));
        agrees_with_flex(&random_rules(&mut rng), &texts);
    }
    // Long stretches that must be read again.
    let texts = ["a".repeat(201) + "c", "a".repeat(201) + "b", "ab".repeat(100)].map(String::into_bytes);
    agrees_with_flex("%%\n(aa)*b return EVEN;\n(ab)+c return PAIRS;\na |\nc return ONE;", &texts);
    let request = b"GET /a HTTP/1.1\r\nHOST:  b\r\nHostile: c\r\n d\r\n\r\nHTTP/1.1 200 OK\r\n\r\n";
    agrees_with_flex(include_str!("../../examples/lexers/http.l"), &[request.into()]);
}

#[test]
fn backing_up_does_not_make_the_work_quadratic() {
    // Read again from each offset, this would take a hundred thousand million steps.
    let lexer = Lexer::new("%%\n(aa)*b return EVEN;\na return ONE;").unwrap().max_token(1 << 20);
    let (mut state, mut count) = (LexState::default(), 0);
    for piece in [&[b'a'; 500_000][..], b"c"] {
        lexer.feed(&mut state, piece, |_| count += 1);
    }
    assert_eq!(count, 500_001);
}

#[test]
fn a_token_is_lent_from_its_packet_and_comes_as_soon_as_it_is_certain() {
    let (lexer, mut state) = (Lexer::new("%%\n[^\\n]*\\n return LINE;").unwrap(), LexState::default());
    let mut is_lent = Vec::new();
    for packet in [&b"one\ntw"[..], b"o\nthree\n"] {
        lexer.feed(&mut state, packet, |token| {
            is_lent.push(packet.as_ptr_range().contains(&token.text().as_ptr()))
        });
    }
    assert_eq!(is_lent, [true, false, true]);
    assert!(state.is_idle() && size_of::<LexState>() <= 24);
}

#[test]
fn counted_runs_limits_and_stops_do_not_depend_on_the_cuts() {
    let lexer = Lexer::new("%%\ns[0-9]+ return SKIP;\nr[0-9]: return READ;\n^x+ return X;\n!+ return STOP;")
        .unwrap()
        .max_token(5);
    let text = b"s3!!!xr2:!!xxxxxxx\n!!rest";
    for len in 1..=text.len() {
        let (mut state, mut shown, mut pieces) = (LexState::default(), Vec::new(), text.chunks(len));
        let rest = pieces.find_map(|piece| {
            lexer.feed(&mut state, piece, |token| {
                match token.name() {
                    "SKIP" => token.skip(3),
                    "READ" => token.read(2),
                    "STOP" => token.stop(),
                    Lexer::COUNTED => return shown.extend(token.text().iter().map(|_| "+".into())),
                    _ => {}
                }
                shown.push(show(token));
            })
        });
        assert_eq!(
            shown.concat(),
            "SKIP 2;X 1;READ 3;++<too long> 5;<unmatched> 1;<unmatched> 1;<unmatched> 1;STOP 2;"
        );
        assert_eq!(rest.unwrap().iter().chain(pieces.flatten()).copied().collect::<Vec<u8>>(), b"rest");
    }
}

#[test]
fn an_error_gives_line_and_column() {
    for (rules, expected) in [
        ("%%\nab[cd return X;", "line 2, column 3: this [ is never closed"),
        ("A a\n%%\n\n\"é\"{B} ;", "line 4, column 4: B is not defined"),
        ("A a(\n%%\n{A} ;", "line 1, column 5: a pattern is missing"),
        ("A {A}\n%%\n{A} ;", "line 1, column 3: is nested too deeply"),
        ("%%\n<NO>a ;", "line 2, column 2: `NO` is no start condition"),
        ("%%\na { puts(yytext); }", "line 2, column 5: an action holds only"),
        ("%%\na { return X;\n", "line 2, column 3: this { is never closed"),
        ("%%\na/b+ ;", "line 2, column 1: trailing context must have a fixed length"),
        ("%option yylineno\n%%\na ;", "line 1, column 9: the option yylineno is not supported"),
        ("A a\n", "holds no rule"),
        ("%%\n.*a.{40} ;", "the rules need a table of more than"),
    ] {
        let error = Lexer::new(rules).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn rules_read_the_same_however_their_file_was_saved() {
    let rules =
        "/* A comment\n   of two lines */\nD [0-9]\n%%\n{D}+ {\n  return NUMBER; // Why\n}\n\" \" ;\n";
    let saved = format!("\u{feff}{}", rules.replace('\n', " \r\n\r\n"));
    for rules in [rules, &saved] {
        assert_eq!(tokens(&Lexer::new(rules).unwrap(), [&b"12 3"[..]]), "NUMBER 2;NUMBER 1;");
    }
}

#[test]
fn the_examples_agree_with_the_built_in_parsers() {
    let (http, fix) = (lexed_http::LexedHttp::new().unwrap(), lexed_fix::LexedFix::new().unwrap());
    let made_up = [workload::web(10), workload::chatty(30), workload::fix(2)];
    let cut = (0..20).flat_map(|seed| {
        [crate::http::conversation(), crate::fix::conversation()]
            .map(|turns| Capture::of(mangled(80, &turns, seed)))
    });
    for capture in made_up.into_iter().chain(cut) {
        let (http, fix) = (http.clone(), fix.clone());
        let lexed =
            Seen::with(engine().parser(move || http.clone()).parser(move || fix.clone()), source(&capture));
        let [lexed, built_in] = [lexed, Seen::capture(&capture)].map(|seen| {
            let exchanges =
                seen.values("http", &["/http/http_method", "/http/url", "/http/status", "/http/length"]);
            // The example knows an exchange as soon as its length, and the built-in parser at its end.
            let mut all = [exchanges, seen.values("fix", &["/fix/fields"])].concat();
            all.sort();
            all
        });
        assert!(!built_in.is_empty());
        assert_eq!(lexed, built_in);
    }
}
