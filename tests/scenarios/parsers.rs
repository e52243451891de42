//! What the engine does for any parser: keywords from its fields, framing, and transactions.

use std::collections::BTreeMap;

use flowmill::rules::{Ids, Rules};
use flowmill::*;
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::{Capture, Frame, Tcp, datagram, talks};

use crate::rules::{sids, written};
use crate::support::{Seen, counted, engine, mangled, plain, source};
use crate::{dns, fix, tls};

/// `Z`, a kind, an id, three bytes of length, and a topic.
struct Note {
    kind: u8,
    topic: Vec<u8>,
}

fields! {
    Note as note {
        kind: number.names(&[("ask", 1), ("tell", 2)]) = note.kind,
        urgent: flag = note.topic.ends_with(b"!"),
        topic: text.to_server() = &note.topic,
    }
}

struct Notes;

impl Parser for Notes {
    const PROTOCOL: &'static str = "notes";
    const FIELDS: &'static [Field] = Note::FIELDS;
    const YIELDS: Yields = Yields::Messages;
    type Message = Note;
    type State = ();

    fn signatures(&self) -> Vec<Signature> {
        vec![Signature::stream("Z\x01")]
    }

    fn parse(&mut self, _: &mut (), mut bytes: &[u8], cx: &mut Parse<'_, Self>) {
        while let &[_, kind, id, high, middle, low, ..] = bytes {
            let len =
                6 + (u32::from_be_bytes([0, high, middle, low]) as usize) * if kind == 9 { 100 } else { 1 };
            let Some(topic) = bytes.get(6..len) else { return cx.need_more(bytes, len) };
            if kind == 1 {
                cx.request(id.into())
            } else {
                cx.response(id.into())
            }
            cx.emit(&Note { kind, topic: topic.into() });
            bytes = &bytes[len..];
        }
        cx.need_more(bytes, 6);
    }

    fn unfinished(&mut self, _: &mut (), _: &[u8], is_gap: bool, cx: &mut Parse<'_, Self>) {
        cx.count(if is_gap { "notes.cut_by_gap" } else { "notes.cut_by_end" });
    }

    fn is_idle(&self, _: &()) -> bool {
        true
    }
}

fn note(kind: u8, id: u8, topic: impl AsRef<[u8]>) -> Vec<u8> {
    [vec![b'Z', kind, id], counted(3, topic)].concat()
}

/// Two questions, which are answered in the opposite order.
fn talk() -> Vec<(flowmill_traffic::Sender, Vec<u8>)> {
    vec![
        (Client, [note(1, 7, "weather"), note(1, 8, "Fire!")].concat()),
        (Server, [note(2, 8, "coming"), note(2, 7, "rain"), note(2, 7, "again")].concat()),
    ]
}

fn seen(builder: Builder, frames: Vec<Frame>) -> Seen {
    Seen::with(builder.parser(|| Notes), source(&Capture::of(frames)))
}

#[test]
fn a_users_fields_are_keywords_of_rules_and_shown_by_their_alerts() {
    let rules = written([
        r#"notes: notes.topic; content:"fire"; nocase; notes.urgent;"#,
        r#"tcp: notes.kind:tell;"#,
        r#"notes: notes.topic; to_uppercase; content:"WEATHER"; startswith; notes.kind:<2;"#,
        r#"notes: notes.topic; content:"rain";"#,
        r#"notes: notes.topic; content:"weather"; notes.urgent;"#,
    ]);
    assert!(Rules::parse(&rules).unwrap_err().to_string().contains("no protocol"));
    let ids = Ids::new(&Rules::loader().parser::<Notes>().text(rules).strict(true).load().unwrap());
    let seen = seen(engine().module(move |_| ids.clone()), plain(7, &talk()));
    assert_eq!(sids(&seen), [3, 1, 2, 2, 2]);
    assert_eq!(seen.values("alert", &["/tx_id", "/notes/topic"])[..3], ["0 weather", "1 Fire!", "1 coming"]);
}

#[test]
fn a_parser_gets_whole_messages_however_the_stream_is_cut_and_replies_find_their_requests() {
    for seed in 0..50 {
        let mut events =
            seen(engine(), mangled(7, &talk(), seed)).values("notes", &["/notes/topic", "/tx_id"]);
        events.sort();
        assert_eq!(events, ["Fire! 1", "again 2", "coming 1", "rain 0", "weather 0"]);
    }
}

#[test]
fn unread_bytes_are_counted_limited_and_given_back() {
    let long = note(1, 1, [b'x'; 50_000]);
    let counter =
        |builder: Builder, tcp: &mut Tcp, name: &str| seen(builder, tcp.take()).report.counters.get(name);
    assert_eq!(counter(engine(), Tcp::open(7).client(&long[..9]), "notes.cut_by_end"), 1);
    assert_eq!(
        counter(engine(), Tcp::open(7).client(&long[..9]).unseen(Client, 5).client("x"), "notes.cut_by_gap"),
        1
    );
    let small = engine().limits(|limits| limits.parser_bytes = 10_000);
    assert_eq!(counter(small, Tcp::open(7).client(&long), "parser.memory_limit"), 1);
    let endless = [note(1, 1, ""), b"Z\x09\x01\xff\xff\xff".into()].concat();
    assert_eq!(counter(engine(), Tcp::open(7).client(endless), "parser.message_limit"), 1);
}

#[test]
fn built_in_requests_responses_and_alerts_share_their_transaction() {
    let ids = Ids::new(&Rules::parse(&written([r#"http: http.uri; content:"/b";"#])).unwrap());
    let mut tcp = Tcp::open(80);
    tcp.client("GET /a HTTP/1.1\r\n\r\nGET /b HTTP/1.1\r\n\r\n").server("HTTP/1.1 204 No\r\n\r\n".repeat(2));
    let http = seen(engine().module(move |_| ids.clone()), tcp.take());
    assert_eq!(http.values("http", &["/http/url", "/tx_id"]), ["/a 0", "/b 1"]);
    assert_eq!(http.values("alert", &["/http/url", "/tx_id"]), ["/b 1"]);

    let frames =
        [(Client, 5, 0), (Client, 6, 0), (Server, 6, 0x80), (Server, 5, 0x80)].map(|(sender, id, flags)| {
            datagram(sender, 53, [&[0, id, flags, 0], &dns::query("a.example", 1)[4..]].concat())
        });
    assert_eq!(Seen::frames(frames).values("dns", &["/dns/id", "/tx_id"]), ["5 0", "6 1", "6 1", "5 0"]);
}

#[test]
fn every_built_in_protocol_has_keywords() {
    let ftp = Tcp::open(21).server("220 FTP\r\n").client("RETR secret\r\n").server("550 Refused\r\n").take();
    crate::rules::check(
        ftp,
        r#"+ ftp: flow:to_server; ftp.command; content:"RETR"; ftp.command_data; content:"secret";
           + ftp: flow:to_client; ftp.completion_code; content:"550"; ftp.reply; content:"Refused";
           - ftp: ftp.command_data; content:"RETR";"#,
    );
    let mut smtp = Tcp::open(25);
    smtp.server("220 a ESMTP\r\n").client("EHLO b\r\nMAIL FROM:<c@d>\r\nRCPT TO:<e@f>\r\nQUIT\r\n").close();
    crate::rules::check(
        smtp.take(),
        r#"+ smtp: smtp.mail_from; content:"c@d"; smtp.rcpt_to; content:"e@f";
           - smtp: smtp.helo; content:"c@d";"#,
    );
    crate::rules::check(
        plain(9878, &fix::conversation()),
        "+ fix: fix.fields.tag:35;\n- fix: fix.fields.tag:9999;",
    );
}

struct Wants(Interest);

impl Module for Wants {
    type FlowState = ();

    fn interest(&self) -> Interest {
        self.0.clone()
    }
}

#[test]
fn a_subscription_to_what_a_protocol_never_yields_is_refused() {
    let all = Interest::flows;
    for (interest, reason) in [
        (all().heads::<Note>(), "heads of notes"),
        (all().bodies::<flowmill::dns::DnsMessage>(), "bodies of dns"),
        (all().heads::<Undeclared>(), "no parser makes"),
    ] {
        let builder = engine().parser(|| Notes).module(move |_| Wants(interest.clone()));
        let error = builder.run(source(&Capture::of([]))).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

struct Undeclared;

impl Message for Undeclared {
    fn fields(&self, out: &mut dyn Fields) {
        out.open_group("group");
        out.number("count", 1);
    }
}

impl Parser for Undeclared {
    const PROTOCOL: &'static str = "careless";
    const FIELDS: &'static [Field] = &[Field::text("group.count")];
    type Message = Self;
    type State = ();

    fn signatures(&self) -> Vec<Signature> {
        vec![Signature::datagram("careless")]
    }

    fn parse(&mut self, _: &mut (), _: &[u8], cx: &mut Parse<'_, Self>) {
        cx.emit(self);
    }
}

#[test]
fn a_field_that_is_not_declared_as_it_is_written_gets_a_warning() {
    let seen = seen(engine().parser(|| Undeclared), vec![datagram(Client, 7, "careless")]);
    assert!(matches!(&seen.report.warnings[..], [warning] if warning.contains("`group.count`")));
    let mut audit = FieldAudit::new(Undeclared::FIELDS);
    audit.check(&Undeclared);
    assert!(audit.unwritten().eq(["group.count"]));
}

struct Auditor(BTreeMap<&'static str, FieldAudit>);

impl Module for Auditor {
    type FlowState = ();

    fn interest(&self) -> Interest {
        // A QUIC server's hello is only a head.
        Interest::flows().all_messages().heads::<flowmill::quic::QuicHello>()
    }

    fn on_head(&mut self, cx: &mut Context<'_, Self>, message: &dyn Message, _: Direction) -> Verdict {
        self.on_message(cx, message)
    }

    fn on_message(&mut self, cx: &mut Context<'_, Self>, message: &dyn Message) -> Verdict {
        let own = cx.flow.protocol().unwrap_or_default();
        if let Some(audit) = self.0.get_mut(own) {
            audit.check(message);
        }
        Verdict::Pass
    }
}

/// What the recordings lack.
fn rare_fields() -> Vec<Frame> {
    let record =
        |kind: u8, data: &[u8]| [vec![0xC0, 12, 0, kind, 0, 1, 0, 0, 0, 1], counted(2, data)].concat();
    let section = [
        record(1, &[1; 4]),
        record(6, &[0; 22]),
        record(33, &[0; 7]),
        record(2, &[0]),
        record(10, &[0]),
        record(12, &[0]),
        record(44, &[1; 9]),
        record(41, &[0, 10, 0, 1, 7]),
    ]
    .concat();
    let dns =
        [&[0, 1, 0x87, 0xC0, 0, 1, 0, 8, 0, 8, 0, 8], &dns::query("a.example", 1)[12..], &section.repeat(3)]
            .concat();
    let mut http = Tcp::open(8080);
    let common = "Connection: close\r\nContent-Type: a/b\r\nContent-Length: 9\r\n\r\ncut";
    let accepts = "Accept: a\r\nAccept-Encoding: a\r\nAccept-Language: a\r\n";
    http.client(format!(
        "POST / HTTP/1.1\r\nReferer: /\r\nX-Forwarded-For: 192.0.2.1\r\nCookie: a\r\n{accepts}{common}"
    ));
    http.server(format!("HTTP/1.1 302 Found\r\nServer: a\r\nLocation: /\r\n{common}"));
    let hello = [&b"CHLO\x02\0\0\0SNI\0\x01\0\0\0UAID\x02\0\0\0ab"[..], &[0; 1200]].concat();
    let quic = [&b"\x0912345678Q043\x01"[..], &[0; 12], b"\xa0\x01", &counted(2, hello)].concat();
    let (sender, certificates) = std::sync::mpsc::channel();
    let keep = move |_: &Flow, handshake: &flowmill::tls::TlsHandshake| {
        handshake.certificates().for_each(|der| sender.send(der.to_vec()).unwrap())
    };
    engine().on(keep).run(crate::support::recording("tls")).unwrap();
    let mutual = tls::with_client_certificate(&certificates.recv().unwrap());
    let datagrams = vec![datagram(Server, 53, dns), datagram(Client, 443, quic)];
    let range = Tcp::open(8081)
        .client("GET / HTTP/1.1\r\n\r\n")
        .server(format!("HTTP/1.1 206 Part\r\nContent-Range: bytes 0-8/9\r\n{common}"))
        .take();
    let odd = Tcp::open(8082).client("GET / HTTP/1.1\r\n\r\n").server("HTTP/1.1 2XX Fine\r\n\r\n").take();
    let mail = talks::named("smtp").frames(0..1);
    [datagrams, mail, range, odd, http.take(), plain(8443, &mutual), plain(9878, &fix::conversation())]
        .concat()
}

#[test]
fn the_built_in_parsers_write_all_fields_that_they_declare_and_no_others() {
    // The others have fields that no traffic here has.
    let wholly_shown = ["http", "dns", "tls", "quic", "ssh", "smtp", "ftp", "fix"];
    let protocols = Engine::builder().descriptions();
    let audited = protocols.iter().filter(|protocol| !protocol.fields.is_empty());
    let mut audits: BTreeMap<_, _> =
        audited.map(|protocol| (protocol.name, FieldAudit::new(protocol.fields))).collect();
    let recordings = PcapFile::open(concat!(env!("CARGO_MANIFEST_DIR"), "/captures")).unwrap();
    let talks = talks::all().into_iter().map(|talk| source(&Capture::of(talk.frames(0..2))));
    for source in talks.chain([recordings, source(&Capture::of(rare_fields()))]) {
        let report = engine().pipelines(1).module(move |_| Auditor(audits.clone())).run(source).unwrap();
        audits = report.modules::<Auditor>().next().unwrap().0.clone();
    }
    // HTTP/1 declares the fields that it shares with HTTP/2, even if only that writes them.
    let unwritten_by_http2: Vec<&str> = audits["http2"].unwritten().collect();
    let faults: Vec<String> = (audits.iter())
        .flat_map(|(name, audit)| {
            let unwritten = audit.unwritten().filter(|path| {
                wholly_shown.contains(name) && (*name != "http" || unwritten_by_http2.contains(path))
            });
            audit.undeclared().chain(unwritten).map(move |path| format!("{name}.{path}"))
        })
        .collect();
    assert_eq!(faults, [""; 0]);
}
