//! By default, a limit of the parsers or the rules drops a flow exactly where a drop rests on it.

use flowmill::http::HttpExchange;
use flowmill::modules::EveLog;
use flowmill::*;
use flowmill_traffic::{Frame, Tcp};

use crate::inline::{Middlebox, ips};
use crate::support::{counted, engine};

const AGENT: &str = r#"drop http: http.user_agent; content:"evil";"#;
const NAME: &str = r#"drop tls: tls.sni; content:"evil";"#;

fn sent(bytes: impl AsRef<[u8]>) -> Vec<Frame> {
    Tcp::open(80).mss(9000).client(bytes).take()
}

fn long_head() -> Vec<Frame> {
    sent(format!("GET / HTTP/1.1\r\nA: {}\r\nUser-Agent: evil\r\n\r\n", "a".repeat(600_000)))
}

/// What the first drop is counted under.
fn cause(builder: Builder, frames: Vec<Frame>) -> Option<&'static str> {
    let mut middlebox = Middlebox::new(builder);
    middlebox.forward(frames);
    middlebox.dropped().first().map(|dropped| dropped.0)
}

fn logged(rules: &[&str]) -> Builder {
    let ids = ips(rules);
    engine().module(|_| EveLog::new()).module(move |_| ids.clone())
}

/// A request whose headers are `count` of 4,000 bytes, in frames of their own.
fn http2(count: usize) -> Vec<Frame> {
    let frame = |kind: u8, flags: u8, block: &[u8]| {
        [&counted(3, block)[..3], &[kind, flags, 0, 0, 0, 1], block].concat()
    };
    let header = [&[0, 1, b'a', 0x7F, 0xA1, 0x1E][..], &[b'a'; 4000]].concat();
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    sent(
        [
            preface,
            frame(1, 0, &[0x82, 0x84]),
            frame(9, 0, &header).repeat(count),
            frame(9, 4, b"\x0F\x2B\x04evil"),
        ]
        .concat(),
    )
}

#[test]
fn nothing_too_long_for_its_parser_gets_past_a_drop_rule() {
    let long = "a".repeat(600_000);
    let hello = [&[0x16, 3, 1, 0x40, 0, 1, 3, 0, 0, 3, 3][..], &[0; 16_000]].concat();
    let coded = "POST / HTTP/1.1\r\nContent-Encoding: gzip, gzip, gzip, gzip\r\nContent-Length: 1\r\n\r\na";
    for (rule, frames) in [
        (AGENT, long_head()),
        (AGENT, sent(format!("GET /{long} HTTP/1.1\r\nUser-Agent: evil\r\n\r\n"))),
        (AGENT, sent(format!("LOCK /{long} HTTP/1.1\r\nUser-Agent: evil\r\n\r\n"))),
        (AGENT, http2(40)),
        (AGENT, http2(70)),
        (r#"drop http: http.request_body; content:"evil";"#, sent(coded)),
        (NAME, sent(hello)),
        // The head may be that of a tunnel to TLS.
        (NAME, long_head()),
        (r#"drop ssh: ssh.software; content:"evil";"#, sent(format!("SSH-2.0-{}evil\r\n", &long[..2000]))),
        (r#"drop smtp: smtp.rcpt_to; content:"evil";"#, sent(format!("EHLO a\r\nRCPT TO:<evil> {long}\r\n"))),
        (r#"drop ftp: ftp.command_data; content:"evil";"#, sent(format!("SYST\r\nRETR evil{long}\r\n"))),
        (
            r#"drop ftp: ftp.reply; content:"evil";"#,
            Tcp::open(21).client("SYST\r\n").server("215-text\r\n".repeat(5000) + "215 evil\r\n").take(),
        ),
    ] {
        assert_eq!(cause(logged(&[rule]), frames.clone()), Some("limit.parsers"), "{rule}");
        assert_ne!(
            cause(logged(&[rule]).fail_open(Limit::Parsers, true), frames.clone()),
            Some("limit.parsers")
        );
        let unrelated = [rule.strip_prefix("drop ").unwrap(), r#"drop tcp: content:"other";"#];
        assert_eq!(cause(logged(&unrelated), frames), None, "{rule}");
    }
}

#[test]
fn padding_that_servers_allow_hides_no_request() {
    assert_eq!(cause(logged(&[AGENT]), http2(2)), Some("rules"));
    for start in [format!("{}GET", "\r\n".repeat(5000)), format!("GET{}", " ".repeat(50_000))] {
        assert_eq!(
            cause(logged(&[AGENT]), sent(start + " / HTTP/1.1\r\nUser-Agent: evil\r\n\r\n")),
            Some("rules")
        );
    }
}

#[test]
fn a_rule_that_sets_a_bit_for_a_drop_rule_decides_too() {
    let setter = r#"http: http.user_agent; content:"evil"; flowbits:set,first;"#;
    let relay = "tcp: flowbits:isset,first; flowbits:set,second;";
    for (bit, expected) in [("second", Some("limit.parsers")), ("other", None)] {
        let dropper = format!(r#"drop tcp: flowbits:isset,{bit}; content:"x";"#);
        assert_eq!(cause(logged(&[setter, relay, &dropper]), long_head()), expected);
    }
}

#[test]
fn a_drop_rule_that_runs_out_of_steps_drops() {
    let slow = r#"tcp: content:"a"; pcre:"/^(a+)+\1b/";"#;
    let frames = sent("a".repeat(200));
    assert_eq!(cause(logged(&[&format!("drop {slow}")]), frames.clone()), Some("limit.rules"));
    assert_eq!(cause(logged(&[slow, r#"drop tcp: content:"other";"#]), frames), None);
}

#[derive(Clone)]
struct Asking(Interest);

impl Module for Asking {
    type FlowState = ();

    fn interest(&self) -> Interest {
        self.0.clone()
    }
}

#[test]
fn a_module_is_taken_to_decide_unless_it_says_otherwise() {
    let heads = Interest::flows().heads::<HttpExchange>();
    for (interest, expected) in [(heads.clone(), Some("limit.parsers")), (heads.passively(), None)] {
        assert_eq!(cause(engine().module(move |_| Asking(interest.clone())), long_head()), expected);
    }
    assert_eq!(cause(engine().on(|_, _: &HttpExchange| {}), long_head()), None);
}
