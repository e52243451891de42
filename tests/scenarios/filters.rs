//! Filters.

use std::sync::mpsc::channel;

use flowmill::http::HttpExchange;
use flowmill::modules::{EveLog, StreamSaver};
use flowmill::tls::TlsHandshake;
use flowmill::*;
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::{Capture, Tcp, datagram, interleave, workload};
use proptest::prelude::*;
use serde_json::Value;

use crate::support::{Shared, engine, plain, seeded, source, turns};

fn traffic() -> Capture {
    let tunnel = turns(&[b">CONNECT a:443 HTTP/1.1\r\n\r\n", b"<HTTP/1.1 200 OK\r\n\r\n"]);
    let flows = [
        plain(80, &crate::http::conversation()),
        plain(443, &crate::tls::conversation()),
        plain(3128, &[tunnel, crate::tls::conversation()].concat()),
        plain(8080, &crate::http2::conversation()),
        plain(53, &crate::dns::conversation()),
        plain(25, &crate::dialogues::mail()),
        Tcp::open(444).client(crate::tls::record(22, &crate::tls::client_hello("other.test"))).take(),
        Tcp::midstream(50_000).server("HTTP/1.1 404 No\r\n\r\n").take(),
        Tcp::open(7).client("unknown\0").take(),
        Tcp::open(9).take(),
        vec![datagram(Client, 53, crate::dns::query("b.example", 1)), datagram(Server, 54, "?")],
    ];
    Capture::of(interleave(flows, 4))
}

fn events(builder: Builder) -> Vec<Value> {
    let out = Shared::default();
    builder.pipelines(2).module(|_| EveLog::new()).output(out.clone()).run(source(&traffic())).unwrap();
    out.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A filter's text, and its meaning for an event whose flow has had these protocols so far.
#[derive(Clone, Debug)]
enum Rule {
    Atom(&'static str, fn(&Value, &[&str]) -> bool),
    Not(Box<Rule>),
    Join(bool, Box<[Rule; 2]>),
}

impl Rule {
    fn text(&self) -> String {
        match self {
            Self::Atom(text, _) => (*text).into(),
            Self::Not(inner) => format!("not ({})", inner.text()),
            Self::Join(is_and, parts) => {
                format!("({}) {} ({})", parts[0].text(), if *is_and { "AND" } else { "||" }, parts[1].text())
            }
        }
    }

    fn holds(&self, event: &Value, protocols: &[&str]) -> bool {
        match self {
            Self::Atom(_, holds) => holds(event, protocols),
            Self::Not(inner) => !inner.holds(event, protocols),
            Self::Join(true, parts) => parts.iter().all(|part| part.holds(event, protocols)),
            Self::Join(false, parts) => parts.iter().any(|part| part.holds(event, protocols)),
        }
    }
}

/// The `ip` or `port` of an event's server or client. A DNS response goes from the server, as these files do.
fn end<'a>(event: &'a Value, is_server: bool, part: &str) -> &'a Value {
    let is_from_server = event["dns"]["qr"] == true
        || event["event_type"] == "fileinfo" && event["dest_port"].as_u64() >= Some(40_000);
    &event[format!("{}_{part}", if is_server == is_from_server { "src" } else { "dest" })]
}

fn rule() -> impl Strategy<Value = Rule> {
    let atoms = vec![
        Rule::Atom("port 443", |event, _| end(event, true, "port") == 443),
        Rule::Atom("server port 1-100", |event, _| end(event, true, "port").as_u64() <= Some(100)),
        Rule::Atom("src net 10.0.0.0/31", |event, _| end(event, false, "ip") == "10.0.0.1"),
        Rule::Atom("udp", |event, _| event["proto"] == "UDP"),
        Rule::Atom("tls", |_, protocols| protocols.contains(&"tls")),
        Rule::Atom("http", |_, protocols| protocols.contains(&"http")),
        Rule::Atom(r"tls.sni ~ '\.example$'", |event, _| event["tls"]["sni"] == "mill.example"),
        Rule::Atom("http.status >= 300", |event, _| event["http"]["status"].as_u64() >= Some(300)),
        Rule::Atom("http.http_method != GET", |event, _| {
            event["http"]["http_method"].as_str().is_some_and(|method| method != "GET")
        }),
        Rule::Atom("dns.answers.rdata = \"192.0.2.1\"", |event, _| {
            event["dns"]["answers"][1]["rdata"] == "192.0.2.1"
        }),
        Rule::Atom("smtp.rcpt_to contains c@", |event, _| event["smtp"]["rcpt_to"][1] == "c@y"),
        Rule::Atom("dns.qr", |event, _| event["dns"]["qr"] == true),
    ];
    prop::sample::select(atoms).prop_recursive(3, 8, 2, |inner| {
        prop_oneof![
            inner.clone().prop_map(|inner| Rule::Not(inner.into())),
            (any::<bool>(), [inner.clone(), inner])
                .prop_map(|(is_and, parts)| Rule::Join(is_and, parts.into())),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_filtered_run_gives_exactly_the_matching_part_of_an_unfiltered_one(rule in rule()) {
        let all = events(engine());
        let of_flow = |event: &Value| all.iter().filter(|other| other["flow_id"] == event["flow_id"]).collect::<Vec<_>>();
        let holds = |event: &Value| {
            let flow = *of_flow(event).last().unwrap();
            let protocols: Vec<&str> = ["app_proto_orig", "app_proto"].iter().filter_map(|key| flow[key].as_str()).collect();
            // A message from before a change of protocol knows nothing of it.
            rule.holds(event, if event["event_type"] == flow["app_proto_orig"] { &protocols[..1] } else { &protocols })
        };
        let passes = |event: &&Value| {
            let messages = of_flow(event).into_iter().filter(|other| other["event_type"] != "flow");
            let is_tested = |message: &Value| rule.text().contains(&format!("{}.", message["event_type"].as_str().unwrap()));
            match event["event_type"] == "flow" {
                true => messages.clone().any(holds) || !messages.clone().any(is_tested) && holds(event),
                false => holds(event),
            }
        };
        prop_assert_eq!(events(engine().filter(&rule.text())), all.iter().filter(passes).cloned().collect::<Vec<_>>(), "{}", rule.text());
    }
}

#[test]
fn each_subscription_has_its_own_filter() {
    let (sender, receiver) = channel();
    let other = sender.clone();
    engine()
        .pipelines(1)
        .on_where(r"tls.sni ~ '\.example$' and port 443", move |flow: &Flow, tls: &TlsHandshake| {
            sender.send(format!("{} {tls}", flow.server().port())).unwrap()
        })
        .on_where("http.url = /b", move |flow: &Flow, http: &HttpExchange| {
            other.send(format!("{} {http}", flow.server().port())).unwrap()
        })
        .run(source(&traffic()))
        .unwrap();
    assert_eq!(
        receiver.iter().collect::<Vec<_>>(),
        ["443 mill.example TLS 1.2", "8080 POST mill.example /b 404"]
    );
}

#[test]
fn a_flow_that_cannot_match_is_neither_parsed_nor_reassembled() {
    let run = |filter: &str, capture| {
        engine().filter(filter).module(|_| EveLog::new()).run(source(&capture)).unwrap()
    };
    let report = run("port 1 and http.status = 200", workload::web(5));
    assert_eq!((report.flows, report.stream_bytes, report.transactions.total()), (5, 0, 0));
    let report = run("tls.sni", workload::fix(5));
    assert!(report.stream_bytes < 5 * 200 && report.transactions.total() == 0, "{report:?}");
}

#[test]
fn bodies_are_selected_by_their_message_and_streams_only_by_address() {
    let folder = tempfile::tempdir().unwrap();
    let (bodies, streams) = (modules::BodySaver::new(&folder).unwrap(), StreamSaver::new(&folder).unwrap());
    let saved = || {
        folder
            .path()
            .read_dir()
            .unwrap()
            .map(|file| std::fs::read(file.unwrap().path()).unwrap())
            .collect::<Vec<_>>()
    };
    engine().filter("http.url = /packed").module(move |_| bodies.clone()).run(source(&traffic())).unwrap();
    assert_eq!(saved(), [b"unpacked"]);
    let saving = |filter| {
        let streams = streams.clone();
        engine().filter(filter).module(move |_| streams.clone()).run(source(&traffic()))
    };
    assert!(matches!(saving("tls"), Err(Error::Config(_))));
    saving("tcp port 7").unwrap();
    assert!(saved().len() == 2 && saved().contains(&b"unknown\0".to_vec()));
}

#[test]
fn an_error_points_at_its_cause() {
    for (filter, column, reason) in [
        ("", 1, "expected a condition, and the filter ends"),
        ("port 80 and tsl.sni", 13, "there is no protocol `tsl`"),
        ("tls.snii = x", 5, "tls has no field `snii`; it has sni, "),
        ("redis.key", 7, "it has none"),
        ("tls.sni > 3", 9, "`>` does not apply to sni, which is text"),
        ("tls.sni ~ 'é(' ", 11, "unclosed group"),
        ("tls.sni = 'é' x", 15, "expected `and` or `or`, not `x`"),
        ("tls.sni = 'open", 11, "never closed"),
        ("(tls or dns", 12, "expected `and`, `or` or `)`"),
        ("port 70000", 6, "expected a port"),
        ("host example.org", 6, "expected an address"),
        (&"(".repeat(5000), 101, "nested more than 100 deep"),
    ] {
        let Err(Error::Filter(error)) = engine().filter(filter).check() else { panic!("{filter} was taken") };
        assert!(error.column() == column && error.to_string().contains(reason), "{filter}: {error}");
    }
}
