//! Threads: dispatch, ordered output, failure and shutdown.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::time::Duration;

use flowmill::http::HttpExchange;
use flowmill::modules::EveLog;
use flowmill::*;
use flowmill_traffic::wire::fragments;
use flowmill_traffic::{Capture, workload};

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
        for count in [2, 5] {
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
