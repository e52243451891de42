//! Flows that other flows announce.

use flowmill::modules::{EveLog, Firewall, FirewallRules};
use flowmill::*;
use flowmill_traffic::{Capture, Frame, Tcp, endpoint};

use crate::inline::Middlebox;
use crate::support::{Seen, Shared, engine, source};

const PASSIVE: &str = "227 Entering Passive Mode (10,0,0,2,195,80)\r\n";

fn connection(client: &str, server: &str) -> Tcp {
    let mut tcp = Tcp::between(endpoint(client), endpoint(server));
    tcp.handshake();
    tcp
}

fn control(client: &str, server: &str, command: &str, reply: &str) -> Vec<Frame> {
    let mut tcp = connection(client, server);
    tcp.server("220 FTP ready\r\n")
        .client("SYST\r\n")
        .server("215 UNIX\r\n")
        .client(command)
        .server(reply)
        .take()
}

/// The file is an HTTP request, which must not decide the label.
fn transfer(client: &str, server: &str) -> Vec<Frame> {
    connection(client, server).client("GET / HTTP/1.1\r\n\r\n").take()
}

fn passive() -> Vec<Frame> {
    control("10.0.0.1:40000", "10.0.0.2:21", "PASV\r\n", PASSIVE)
}

fn download() -> Vec<Frame> {
    transfer("10.0.0.1:40001", "10.0.0.2:50000")
}

fn labels(capture: &Capture) -> Vec<String> {
    Seen::capture(capture).values("flow", &["/app_proto"])
}

#[test]
fn every_form_of_announcement_labels_its_connection_and_names_its_parent() {
    let active = transfer("10.0.0.2:20", "10.0.0.1:50000");
    for (command, reply, data) in [
        ("PASV\r\n", PASSIVE, download()),
        ("EPSV\r\n", "229 Extended (|||50000|)\r\n", download()),
        ("PASV\r\n", "227 Behind a translator (192,168,1,9,195,80)\r\n", download()),
        ("port 10,0,0,1,195,80\r\n", "200 Good\r\n", active.clone()),
        ("EPRT |1|10.0.0.1|50000|\r\n", "200 Good\r\n", active),
    ] {
        let seen = Seen::frames([control("10.0.0.1:40000", "10.0.0.2:21", command, reply), data].concat());
        let parent = &seen.values("flow", &["/flow_id"])[0];
        assert_eq!(
            seen.values("flow", &["/app_proto", "/parent_id"]),
            ["ftp -".into(), format!("ftp-data {parent}")]
        );
    }
}

#[test]
fn an_announcement_holds_for_one_flow_between_its_hosts_and_for_a_minute() {
    let stranger = transfer("10.0.0.3:40001", "10.0.0.2:50000");
    let second = transfer("10.0.0.1:40002", "10.0.0.2:50000");
    let backwards = transfer("10.0.0.2:40003", "10.0.0.1:50000");
    let capture = Capture::of([passive(), stranger, backwards, download(), second].concat());
    assert_eq!(labels(&capture), ["ftp", "http", "http", "ftp-data", "http"]);
    assert_eq!(labels(&Capture::of(passive()).wait(50).then(download())), ["ftp", "ftp-data"]);
    assert_eq!(labels(&Capture::of(passive()).wait(70).then(download())), ["ftp", "http"]);
}

/// The labels of the data connections of 100 clients, each of which has its control connection to `port`.
fn data_flows(builder: Builder, port: u16) -> (usize, Report) {
    let session = |host: u8| {
        let client = |port: u16| format!("10.0.1.{host}:{port}");
        [
            control(&client(40_000), &format!("10.0.0.2:{port}"), "PASV\r\n", PASSIVE),
            transfer(&client(40_001), "10.0.0.2:50000"),
        ]
    };
    let log = Shared::default();
    let builder = builder.module(|_| EveLog::new().only(["flow"])).output(log.clone());
    let report = builder.run(source(&Capture::of((0..100).flat_map(session).flatten()))).unwrap();
    (log.text().matches("\"ftp-data\"").count(), report)
}

#[test]
fn related_flows_meet_on_any_number_of_pipelines() {
    for (count, dispatch) in
        [(1, Dispatch::SelfService), (16, Dispatch::SelfService), (3, Dispatch::Shortest)]
    {
        let builder = || engine().pipelines(count).dispatch(dispatch);
        assert_eq!([21, 2121].map(|port| data_flows(builder(), port).0), [100, 100]);
        let (found, report) = data_flows(builder(), 8080);
        assert_eq!((found, report.counters.get("related.spread_port")), (0, 100));
        assert_eq!(data_flows(builder().spread_port(8080, false), 8080).0, 100);
    }
}

#[test]
fn shards_by_hosts_keep_related_flows_together() {
    let found = [1, 2, 3].map(|index| data_flows(engine().shard(index, 3).shard_by_hosts(true), 21).0);
    assert!(found.iter().sum::<usize>() == 100 && !found.contains(&0), "{found:?}");
}

#[test]
fn the_firewall_lets_the_data_connection_of_an_accepted_session_through() {
    let verdicts = |rules: &str, control: Vec<Frame>, data: Vec<Frame>| {
        let mut middlebox = Middlebox::with(Firewall::new(&FirewallRules::parse(rules).unwrap()));
        middlebox.forward(control);
        middlebox.verdicts(data)
    };
    let rules = "accept tcp port 21\ndefault drop";
    assert_eq!(verdicts(rules, passive(), download()), "++++");
    assert_eq!(verdicts(rules, Vec::new(), download()), "----");
    assert_eq!(verdicts(rules, passive(), transfer("10.0.0.1:40001", "10.0.0.2:50001")), "----");
    assert_eq!(verdicts("accept tcp port 22\ndefault drop", passive(), download()), "----");
    assert_eq!(verdicts(&format!("drop app ftp-data\n{rules}"), passive(), download()), "----");
    let bounce = control("10.0.0.1:40000", "10.0.0.2:21", "PORT 10,0,0,1,0,111\r\n", "200 Good\r\n");
    assert_eq!(verdicts(rules, bounce, transfer("10.0.0.2:20", "10.0.0.1:111")), "----");
}

/// A protocol whose every datagram announces a flow back to the port in its last two bytes.
struct CallMe;

struct Unused;

impl Message for Unused {
    fn fields(&self, _: &mut dyn Fields) {}
}

impl Parser for CallMe {
    const PROTOCOL: &'static str = "callme";
    const EXPECTS_FLOWS: bool = true;
    type Message = Unused;
    type State = ();

    fn signatures(&self) -> Vec<Signature> {
        vec![Signature::datagram("CALL")]
    }

    fn parse(&mut self, _: &mut (), bytes: &[u8], cx: &mut Parse<'_, Self>) {
        let port = u16::from_be_bytes(*bytes.last_chunk().unwrap());
        cx.expect_flow("http", Transport::TCP, cx.direction().reverse(), port);
    }
}

#[derive(Default)]
struct Parents(Vec<String>);

impl Module for Parents {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().related()
    }

    fn on_flow_start(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        self.0.extend(
            cx.parent().map(|parent| format!("{:?} from {:?}", cx.flow.protocol(), parent.protocol())),
        );
        Verdict::Pass
    }
}

#[test]
fn a_parser_of_ones_own_announces_flows_and_a_module_sees_their_parent_from_the_start() {
    let call = |port: u16| {
        flowmill_traffic::datagram(
            flowmill_traffic::Sender::Client,
            7777,
            [&b"CALL"[..], &port.to_be_bytes()].concat(),
        )
    };
    let back = |port: u16| transfer("10.0.0.2:40000", &format!("10.0.0.1:{port}"));
    let capture = Capture::of((20_000..20_300).map(call)).then(back(20_000)).then(back(20_299));
    let builder = engine().pipelines(4).parser(|| CallMe).module(|_| Parents::default());
    let report = builder.run(source(&capture)).unwrap();
    let parents: Vec<&String> = report.modules::<Parents>().flat_map(|parents| &parents.0).collect();
    assert_eq!(parents, [r#"Some("http") from Some("callme")"#]);
    assert_eq!(report.counters.get("related.limit"), 300 - 256);
}
