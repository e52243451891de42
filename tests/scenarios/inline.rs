//! Verdicts that are carried out, the policy at each limit, and new rules in a running pipeline.

use flowmill::modules::{EveLog, Firewall, FirewallRules};
use flowmill::rules::{Ids, Rules};
use flowmill::*;
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::wire::{ACK, FIN, RST, SYN, fragments};
use flowmill_traffic::{Frame, Tcp, datagram};

use crate::rules::written;
use crate::support::{Shared, engine};

/// An inline pipeline, and the loop around it.
pub struct Middlebox {
    pub pipeline: Pipeline,
    now: u64,
}

impl Middlebox {
    pub fn new(builder: Builder) -> Self {
        Self { pipeline: builder.inline(true).into_pipeline().unwrap(), now: 1 }
    }

    pub fn with(module: impl Module + Clone) -> Self {
        Self::new(engine().module(move |_| module.clone()))
    }

    /// The frames that come out.
    pub fn forward(&mut self, frames: impl IntoIterator<Item = Frame>) -> Vec<Frame> {
        let mut out = Vec::new();
        for mut frame in frames {
            self.pipeline.forward(Timestamp::from_secs(self.now), &mut frame, |frame| out.push(frame.into()));
        }
        out
    }

    /// For each frame, `+` if it passes and `-` if not.
    pub fn verdicts(&mut self, frames: impl IntoIterator<Item = Frame>) -> String {
        frames.into_iter().map(|frame| if self.forward([frame]).is_empty() { '-' } else { '+' }).collect()
    }

    /// The replies that the frames draw.
    pub fn replies(&mut self, frames: impl IntoIterator<Item = Frame>) -> Vec<Reply> {
        let mut replies = Vec::new();
        for frame in frames {
            self.forward([frame]);
            replies.extend_from_slice(self.pipeline.replies());
        }
        replies
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.pipeline.report().counters.get(name)
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now += seconds;
        self.pipeline.advance(Timestamp::from_secs(self.now));
        self
    }

    pub fn dropped(&self) -> Vec<(&'static str, u64)> {
        self.pipeline.report().dropped.iter().collect()
    }
}

pub fn ips(rules: &[&str]) -> Ids {
    Ids::new(&Rules::parse(&written(rules.iter().copied())).unwrap()).events(false)
}

pub const ATTACK: &str = r#"drop tcp: content:"attack";"#;

#[test]
fn the_segment_that_completes_a_match_never_passes() {
    let (mut middlebox, mut tcp) = (Middlebox::with(ips(&[ATTACK])), Tcp::open(7));
    assert_eq!(middlebox.verdicts(tcp.client("an att").client("ack").take()), "++++-");
    assert_eq!(
        middlebox.verdicts(tcp.segment(Client, 6, ACK, "ack").segment(Client, 6, ACK, "a").take()),
        "--"
    );
    // The server has seen neither the reset nor the SYN, and would still take the segment.
    assert_eq!(
        middlebox.verdicts(tcp.segment(Client, 6, RST, "").segment(Client, 9999, SYN, "").take()),
        "--"
    );
    assert_eq!(middlebox.wait(600).verdicts(tcp.segment(Client, 6, ACK, "ack").take()), "-");
    assert_eq!(middlebox.dropped(), [("rules", 6)]);
}

#[test]
fn a_connection_that_is_dropped_while_it_closes_stays_dropped() {
    let mut middlebox = Middlebox::with(ips(&[ATTACK]));
    let mut tcp = Tcp::open(7);
    tcp.fin(Client).server("an att").segment(Server, 6, ACK | FIN, "ack");
    assert_eq!(middlebox.verdicts(tcp.take()), "+++++-");
    assert_eq!(middlebox.wait(600).verdicts(tcp.segment(Server, 6, ACK | FIN, "ack").take()), "-");
}

#[test]
fn out_of_order_it_is_the_segment_that_fills_the_hole_however_late() {
    let mut tcp = Tcp::midstream(7);
    let mut middlebox = Middlebox::with(ips(&[ATTACK]));
    assert_eq!(middlebox.verdicts(tcp.client("an ").segment(Client, 6, ACK, "ack").take()), "++");
    assert_eq!(middlebox.wait(100).verdicts(tcp.client("att").take()), "-");
}

#[test]
fn a_segment_that_acknowledges_unseen_bytes_is_inspected_before_it_passes() {
    let frames = Tcp::open(7).unseen(Server, 5).client("attack").take();
    assert_eq!(Middlebox::with(ips(&[ATTACK])).verdicts(frames), "+++-");
}

#[test]
fn frames_without_ip_pass() {
    let arp = [&[0xFF; 12][..], &[8, 6], &[0; 28]].concat();
    assert_eq!(Middlebox::with(ips(&["drop ip:"])).verdicts([arp, datagram(Client, 7, "a")]), "+-");
}

#[test]
fn each_limit_fails_open_or_closed() {
    let two_flows = [Tcp::open(7).take(), Tcp::open(8).take()].concat();
    let holes = Tcp::open(7).segment(Client, 10, ACK, [0; 500]).segment(Client, 1000, ACK, [0; 900]).take();
    let after_end = Tcp::open(7).fin(Client).client("more").take();
    let halves = (0..3).map(|id| fragments(&datagram(Client, 7, [0; 1200]), id, 1000).remove(0)).collect();
    let cut = vec![datagram(Client, 7, "a")[..30].to_vec()];
    let head = Tcp::open(80).mss(60_000).client("GET / HTTP/1.1\r\nA: ").client(vec![b'a'; 540_000]).take();
    let stream = Tcp::open(7).client([b'a'; 1400]).client([b'a'; 1400]).take();
    // The frames that come out when it fails open and closed, and those that are counted in the second case.
    for (limit, frames, expected) in [
        (Limit::Flows, two_flows, (6, 3, 3)),
        (Limit::Reassembly, holes, (5, 4, 1)),
        (Limit::Reassembly, after_end, (5, 4, 1)),
        (Limit::Fragments, halves, (1, 0, 1)),
        (Limit::Decoding, cut, (1, 0, 1)),
        (Limit::Parsers, head, (13, 12, 1)),
        (Limit::Rules, stream, (5, 4, 1)),
    ] {
        let [open, closed] = [true, false].map(|is_open| {
            let builder = engine()
                .fail_open(Limit::Rules, true)
                .fail_open(limit, is_open)
                .module(|_| EveLog::new())
                .module(|_| ips(&[ATTACK]));
            let mut middlebox = Middlebox::new(builder.limits(|limits| {
                (limits.flows, limits.flow_reorder_bytes, limits.fragment_bytes, limits.look_back_bytes) =
                    (1, 2000, 2000, 3000);
            }));
            (middlebox.forward(frames.clone()).len(), middlebox.pipeline.report().dropped)
        });
        assert_eq!((open.0, closed.0, closed.1.get(&format!("limit.{limit}"))), expected, "{limit}");
        assert_eq!((open.1.total(), closed.1.total()), (0, expected.2), "{limit}");
    }
}

#[test]
fn a_full_table_that_fails_closed_still_makes_room_among_half_open_flows() {
    let mut middlebox = Middlebox::new(engine().limits(|limits| limits.flows = 2));
    let flood = (100..110).flat_map(|port| Tcp::midstream(port).segment(Client, -1, SYN, "").take());
    assert_eq!(middlebox.forward(Tcp::open(7).take().into_iter().chain(flood)).len(), 13);
}

#[test]
fn a_dry_run_passes_everything_and_says_what_it_would_drop() {
    let (log, ids) = (Shared::default(), Ids::new(&Rules::parse(&written([ATTACK])).unwrap()).enforce(true));
    let builder = engine().dry_run(true).module(move |_| ids.clone()).module(|_| EveLog::new());
    let mut middlebox = Middlebox::new(builder.output(log.clone()));
    let frames =
        [Tcp::open(7).client("attack").client("!").take(), vec![datagram(Client, 7, "a")[..30].to_vec()]]
            .concat();
    assert_eq!(middlebox.forward(frames.clone()), frames);
    assert_eq!(middlebox.dropped(), [("limit.decoding", 1), ("rules", 2)]);
    middlebox.pipeline.finish().unwrap();
    for expected in [r#""action":"allowed","would_block":true"#, r#""action":"would_drop""#] {
        assert!(log.text().contains(expected), "{}", log.text());
    }
}

#[test]
fn what_a_dry_run_would_drop_is_still_inspected() {
    let firewall = Firewall::new(&FirewallRules::parse("reject tcp port 80").unwrap());
    let builder = engine().dry_run(true).module(move |_| firewall.clone()).module(|_| ips(&[ATTACK]));
    let mut middlebox = Middlebox::new(builder.module(|_| EveLog::new()));
    let frames =
        Tcp::open(80).client("GET /attack HTTP/1.1\r\n\r\n").server("HTTP/1.1 204 OK\r\n\r\n").take();
    assert_eq!(middlebox.replies(frames), []);
    let report = middlebox.pipeline.finish().unwrap();
    assert_eq!((report.alerts, report.transactions.get("http"), report.dropped.get("firewall")), (1, 1, 5));
}

#[test]
fn of_overlapping_fragments_the_receiver_gets_the_bytes_that_were_inspected() {
    let [benign, hostile] = [b'a', b'x'].map(|byte| fragments(&datagram(Client, 7, [byte; 100]), 1, 64));
    let out = Middlebox::new(engine()).forward([benign[0].clone(), hostile[0].clone(), benign[1].clone()]);
    assert_eq!(out, [benign[0].clone(), benign[0].clone(), benign[1].clone()]);
}

#[test]
fn flows_keep_their_bits_and_earlier_bytes_through_a_reload() {
    let rules = |first: &str| {
        let kept = r#"alert tcp any any -> any any (content:"login"; flowbits:set,in; noalert; sid:1;)
            drop tcp any any -> any 8 (content:"first-half"; fast_pattern; content:"rest"; distance:0; sid:2;)"#;
        Rules::parse(&format!("{first}\n{kept}")).unwrap()
    };
    let (matched, patterns) = (Shared::default(), Patterns::new(["^login", "later"]).unwrap());
    let mut ids = Ids::new(&rules("")).events(false);
    let (module, log) = (ids.clone(), EveLog::new().only(["match"]).matches(&patterns));
    let mut middlebox = Middlebox::new(
        engine().module(move |_| module.clone()).module(move |_| log.clone()).output(matched.clone()),
    );
    let [mut bits, mut waiting, mut spanning, mut other] = [7, 8, 9, 10].map(Tcp::open);
    let before = [
        bits.client("login"),
        waiting.client("first-half"),
        spanning.client("an att"),
        other.client("hello, la"),
    ];
    assert!(!middlebox.verdicts(before.map(Tcp::take).concat()).contains('-'));

    ids.reload(&rules(
        r#"drop tcp any any -> any any (content:"fetch"; flowbits:isset,other; flowbits:set,unused; sid:3;)
        drop tcp any any -> any any (content:"delete"; flowbits:isset,in; sid:4;)
        drop http any any -> any any (http.uri; content:"/new"; sid:5;)
        drop tcp any any -> any any (content:"attack"; sid:6;)"#,
    ));
    let after = [
        bits.client("fetch").client("delete"),
        waiting.client(", rest"),
        spanning.client("ack"),
        other.client("ter login"),
    ];
    assert_eq!(middlebox.wait(1).verdicts(after.map(Tcp::take).concat()), "+---+");
    assert_eq!(middlebox.verdicts(Tcp::open(80).client("GET /new HTTP/1.1\r\n\r\n").take()), "+++-");
    let report = middlebox.pipeline.finish().unwrap();
    assert_eq!((report.flows, report.alerts, report.matches, matched.text().lines().count()), (5, 4, 2, 2));
}

#[test]
fn a_running_rule_that_no_longer_loads_is_told_from_one_that_was_removed() {
    let load = |text: &str| Rules::loader().text(text).load().unwrap();
    let kept =
        "alert tcp any any -> any any (sid:1;)\nalert tcp any any -> any any (lua:x; sid:3;)\nnonsense\n";
    let running = load(&format!("{kept}drop tcp any any -> any any (content:\"a\"; sid:2;)"));
    for (last, is_disarmed) in [
        (r#"drop tcp any any -> any any (contnet:"a"; sid:2;)"#, true),
        (r#"drop tcp any any -> any any (content:"a; sid:2;)"#, true),
        (r#"drop tcp any any -> any any (content:"a"; sdi:2;)"#, true),
        (r#"drop tcp $TYPO any -> any any (content:"a"; SID: 2;)"#, true),
        (r#"# drop tcp any any -> any any (content:"a"; sid:2;)"#, false),
        (r#"drop tcp any any -> any any (lua:x; sid:4;)"#, false),
    ] {
        let skipped = load(&format!("{kept}{last}")).disarms(&running).map(|skipped| skipped.line);
        assert_eq!(skipped, is_disarmed.then_some(4), "{last}");
    }
}

#[test]
fn a_threshold_keeps_its_count_through_a_reload() {
    let rule = r#"drop udp any any -> any any (content:"a"; detection_filter:track by_src, count 2, seconds 60; sid:9;)"#;
    let mut ids = Ids::new(&Rules::parse(rule).unwrap()).enforce(true);
    let mut middlebox = Middlebox::with(ids.clone());
    assert_eq!(middlebox.verdicts([7, 8].map(|port| datagram(Client, port, "a"))), "++");
    ids.reload(&Rules::parse(&format!("{}{rule}", written(["pass tcp:"]))).unwrap());
    assert_eq!(middlebox.wait(1).verdicts([datagram(Client, 9, "a")]), "-");
}

#[derive(Clone)]
struct DropHeads(&'static str);

impl Module for DropHeads {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().heads::<http::HttpExchange>().heads::<tls::TlsHandshake>().filter(self.0)
    }

    fn on_head(&mut self, _: &mut Context<'_, Self>, _: &dyn Message, _: Direction) -> Verdict {
        Verdict::DropFlow
    }
}

#[test]
fn a_verdict_on_a_head_stops_the_packet_that_completes_it() {
    let mut middlebox =
        Middlebox::with(DropHeads("http.hostname = b.example or tls.sni = b.example or http.status = 0x194"));
    for (port, host, expected) in [(80, "a.example", "++++++-"), (81, "b.example", "++++---")] {
        let mut tcp = Tcp::open(port);
        tcp.client("POST / HTTP/1.1\r\nContent-Length: 1\r\n")
            .client(format!("Host: {host}\r\n\r\n"))
            .client("x");
        assert_eq!(
            middlebox.verdicts(tcp.server("HTTP/1.1 404 No\r\nContent-Length: 9\r\n\r\n").take()),
            expected
        );
    }
    for (port, host, expected) in [(443, "a.example", "++++"), (444, "b.example", "+++-")] {
        let record = [&[22, 3, 1][..], &crate::support::counted(2, crate::tls::client_hello(host))].concat();
        assert_eq!(middlebox.verdicts(Tcp::open(port).client(record).take()), expected);
    }
}
