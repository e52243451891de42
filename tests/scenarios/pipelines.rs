//! Threads: dispatch, ordered output, failure and shutdown.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::channel;
use std::time::Duration;

use flowmill::http::HttpExchange;
use flowmill::modules::EveLog;
use flowmill::*;
use flowmill_traffic::wire::fragments;
use flowmill_traffic::{Capture, Frame, Tcp, endpoint, interleave, workload};

use crate::rules::{with, written};
use crate::support::{Shared, engine, source};

const MODES: [Dispatch; 3] = [Dispatch::SelfService, Dispatch::Hash, Dispatch::Shortest];

/// Loss, fragments, and pauses in which flows time out.
fn rough_traffic() -> Capture {
    let packets =
        [workload::chatty(900), workload::web(60), workload::fix(9)].map(|capture| capture.packets).concat();
    (0..).zip(packets).fold(Capture::of([]), |capture, (number, packet): (u16, _)| match number % 997 {
        0 => capture.wait(3),
        1..20 => capture.then(fragments(&packet.frame, number, 16)),
        _ => capture.then([packet.frame]),
    })
}

#[test]
fn any_number_of_pipelines_writes_the_same_bytes() {
    let (capture, patterns) = (rough_traffic(), Patterns::new([r"items/\d+5 "]).unwrap());
    let run = |count, dispatch| {
        let (out, log) = (Shared::default(), EveLog::new().matches(&patterns));
        let builder = engine().pipelines(count).dispatch(dispatch).module(move |_| log.clone());
        let report = builder.output(out.clone()).run(source(&capture)).unwrap();
        (out.text(), report.packets, report.flows, report.stream_bytes, report.transactions, report.counters)
    };
    let expected = run(1, Dispatch::Hash);
    assert!(["timeout", "\"match\"", "\"fix\""].iter().all(|text| expected.0.contains(text)));
    for dispatch in MODES {
        for count in [2, 3, 16] {
            assert!(run(count, dispatch) == expected, "{count} pipelines by {dispatch:?}");
        }
    }
}

#[derive(Default)]
struct Flows(u32);

impl Module for Flows {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows()
    }

    fn on_flow_end(&mut self, _: &mut Context<'_, Self>) {
        self.0 += 1;
    }
}

#[test]
fn every_pipeline_gets_flows_and_hands_back_its_module() {
    for dispatch in MODES {
        let builder = engine().pipelines(3).dispatch(dispatch).module(|_| Flows::default());
        let report = builder.run(source(&workload::chatty(600))).unwrap();
        let shares: Vec<u32> = report.modules::<Flows>().map(|flows| flows.0).collect();
        assert!(shares.len() == 3 && !shares.contains(&0) && shares.iter().sum::<u32>() == 600, "{shares:?}");
    }
}

#[test]
fn a_panic_in_one_pipeline_ends_the_run_with_an_error() {
    let capture = workload::chatty(2000);
    for dispatch in MODES {
        let builder =
            engine().pipelines(3).dispatch(dispatch).module(|_| EveLog::new()).output(std::io::sink());
        let faulty = |flow: &Flow, _: &HttpExchange| assert!(flow.client().port() != 32_768 + 700, "a bug");
        assert!(
            matches!(builder.on(faulty).run(source(&capture)), Err(Error::Panic(text)) if text == "a bug")
        );
    }
}

#[test]
fn a_full_disk_ends_the_run_with_an_error() {
    for dispatch in MODES {
        let builder = engine().pipelines(2).dispatch(dispatch).module(|_| EveLog::new());
        let result = builder.output(std::io::Cursor::new([0; 100])).run(source(&workload::chatty(2000)));
        assert!(matches!(result, Err(Error::Output(_))));
    }
}

#[test]
fn a_trickle_through_a_pipe_is_not_held_back_and_a_stop_flushes_its_flows() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let ((sender, exchanges), stop) = (channel(), Arc::new(AtomicBool::new(false)));
    let flag = stop.clone();
    let run = std::thread::spawn(move || {
        let builder = engine().pipelines(2).stop_on(flag).module(|_| Flows::default());
        builder
            .on(move |_: &Flow, _: &HttpExchange| sender.send(()).unwrap())
            .run(PcapFile::from_reader("pipe", reader))
    });
    let mut tcp = workload::connection(1, 80);
    writer
        .write_all(
            &Capture::of(tcp.client("GET / HTTP/1.1\r\n\r\n").server("HTTP/1.1 204 OK\r\n\r\n").take())
                .pcap(),
        )
        .unwrap();
    // The limit only turns a hang into a failure.
    exchanges.recv_timeout(Duration::from_secs(60)).unwrap();
    stop.store(true, Ordering::Relaxed);
    assert_eq!(run.join().unwrap().unwrap().modules::<Flows>().map(|flows| flows.0).sum::<u32>(), 1);
}

#[test]
fn impossible_settings_are_refused_before_any_packet() {
    struct Unparsed;
    impl Message for Unparsed {
        fn fields(&self, _: &mut dyn Fields) {}
    }
    for builder in [engine().pipelines(0), engine().on(|_: &Flow, _: &Unparsed| {})] {
        assert!(matches!(builder.run(source(&Capture::of([]))), Err(Error::Config(_))));
    }
}

#[test]
fn connections_between_two_hosts_on_a_known_port_use_all_pipelines() {
    let shares = |builder: Builder, port: u16| {
        let flow = |client: u16| {
            let ends = [format!("10.0.0.1:{}", 40_000 + client), format!("10.0.0.2:{port}")];
            Tcp::between(endpoint(&ends[0]), endpoint(&ends[1])).handshake().take()
        };
        let capture = Capture::of((0..400).flat_map(flow));
        let report = builder.pipelines(4).module(|_| Flows::default()).run(source(&capture)).unwrap();
        report.modules::<Flows>().filter(|flows| flows.0 > 60).count()
    };
    assert_eq!([443, 8080, 7777].map(|port| shares(engine(), port)), [4, 4, 1]);
    assert_eq!(shares(engine().spread_port(7777, true), 7777), 4);
}

/// Each of many hosts asks for these paths in turn, on a connection for each.
fn visits(paths: &[&str]) -> Capture {
    let visit = |host: u16| -> Vec<Frame> {
        let request = |(port, path): (u16, &&str)| {
            let client = ([10, 1, (host >> 8) as u8, host as u8], port).into();
            let mut tcp = Tcp::between(client, endpoint("10.0.0.2:80"));
            tcp.handshake().client(format!("GET /{path} HTTP/1.1\r\n\r\n")).close().take()
        };
        (40_000..).zip(paths).flat_map(request).collect()
    };
    Capture::of(interleave((0..1000).map(visit), 7))
}

#[test]
fn host_bits_and_deciding_thresholds_are_read_in_packet_order() {
    let rules = written([
        r#"http: http.uri; content:"/set"; xbits:set,b,track ip_src; noalert;"#,
        r#"http: http.uri; content:"/clear"; xbits:unset,b,track ip_src; noalert;"#,
        r#"http: http.uri; content:"/test"; xbits:isset,b,track ip_src;"#,
        r#"pass http: http.uri; content:"/often"; detection_filter:track by_dst, count 600, seconds 60;"#,
        r#"http: http.uri; content:"/often";"#,
    ]);
    let capture = visits(&["test", "set", "test", "clear", "test", "often"]);
    let run = |count: usize, dispatch: Dispatch| {
        let log = Shared::default();
        let builder =
            with(&rules).limits(|limits| limits.flows = 1 << 16).pipelines(count).dispatch(dispatch);
        let report = builder.output(log.clone()).run(source(&capture)).unwrap();
        (report.alerts, log.text())
    };
    let expected = run(1, Dispatch::SelfService);
    assert_eq!(
        (expected.0, expected.1.lines().filter(|line| line.contains("\"src_port\":40002")).count()),
        (1600, 1000)
    );
    for (count, dispatch) in
        [(2, Dispatch::SelfService), (16, Dispatch::SelfService), (3, Dispatch::Shortest)]
    {
        assert!(run(count, dispatch) == expected, "{count} pipelines by {dispatch:?}");
    }
}

/// Writes 20 kB for each packet, and counts all that has been made.
struct Storm(Arc<AtomicUsize>);

impl Module for Storm {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().packets()
    }

    fn on_packet(&mut self, cx: &mut Context<'_, Self>, _: &Packet<'_>) -> Verdict {
        cx.output.push(&[b'x'; 20_000]);
        self.0.fetch_add(20_000, Ordering::Relaxed);
        Verdict::Pass
    }
}

/// Notes the most that had been made and not yet written.
struct Backlog {
    made: Arc<AtomicUsize>,
    written: usize,
    most: Arc<AtomicUsize>,
}

impl Write for Backlog {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.most.fetch_max(self.made.load(Ordering::Relaxed) - self.written, Ordering::Relaxed);
        self.written += bytes.len();
        std::thread::yield_now();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Runs a storm with this rule on 16 pipelines, and returns the most output that has waited.
fn backlog_of_storm(rule: &str) -> usize {
    let [made, most]: [Arc<AtomicUsize>; 2] = Default::default();
    let backlog = Backlog { made: made.clone(), written: 0, most: most.clone() };
    let builder = with(&written([rule])).limits(|limits| limits.flows = 1 << 16).pipelines(16);
    let builder = builder.module(move |_| Storm(made.clone())).output(backlog);
    assert!(builder.run(source(&visits(&["set", "set"]))).unwrap().packets > 12_000);
    most.load(Ordering::Relaxed)
}

#[test]
fn a_storm_of_output_holds_the_pipelines_back() {
    assert!(backlog_of_storm(r#"tcp: content:"none";"#) < 32 << 20);
}

#[test]
fn pipelines_that_wait_for_the_output_and_for_each_other_still_finish() {
    let rule = r#"http: http.uri; content:"/set"; xbits:toggle,b,track ip_src; noalert;"#;
    assert!(backlog_of_storm(rule) < 8192 * 20_000 + (32 << 20));
}
