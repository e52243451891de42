//! Port scans and host sweeps.

use std::sync::mpsc::channel;
use std::time::Duration;

use flowmill::Dispatch;
use flowmill::modules::{ScanDetector, ScanKind};
use flowmill_traffic::Sender::{Client, Server};
use flowmill_traffic::wire::{self, FIN, SYN};
use flowmill_traffic::{Capture, Frame, Tcp, datagram, endpoint};

use crate::support::{Seen, Shared, engine, source};

fn toward(host: u16, port: u16) -> Tcp {
    Tcp::between(endpoint("10.0.0.1:40000"), endpoint(&format!("10.0.1.{host}:{port}")))
}

/// Some ports refuse, and the others say nothing.
fn knock(host: u16, port: u16) -> Vec<Frame> {
    let mut tcp = toward(host, port);
    tcp.segment(Client, -1, SYN, "");
    if (host + port).is_multiple_of(2) { tcp.reset(Server).take() } else { tcp.take() }
}

fn scans(capture: &Capture) -> Vec<String> {
    let seen = Seen::with(engine().module(|_| ScanDetector::new()), source(capture));
    seen.values("scan", &["/scan/type", "/proto", "/src_ip", "/scan/count"])
}

#[test]
fn each_kind_of_probe_is_reported_once() {
    assert_eq!(scans(&Capture::of((1..=100).flat_map(|port| knock(1, port)))), ["port_scan TCP 10.0.0.1 20"]);
    assert_eq!(
        scans(&Capture::of((1..=100).flat_map(|host| knock(host, 22)))),
        ["host_sweep TCP 10.0.0.1 25"]
    );
    let stealthy = (50_000..50_020).flat_map(|port| toward(1, port).segment(Client, 0, FIN, "").take());
    assert_eq!(scans(&Capture::of(stealthy)), ["port_scan TCP 10.0.0.1 20"]);
    assert_eq!(
        scans(&Capture::of((1..=20).map(|port| datagram(Client, port, "")))),
        ["port_scan UDP 10.0.0.1 20"]
    );
    let ping = |host: u8| {
        wire::ethernet(&wire::ip([10, 0, 0, 1].into(), [10, 0, 1, host].into(), 1, b"\x08\0\0\0\0\0\0\0"))
    };
    assert_eq!(scans(&Capture::of((1..=25).map(ping))), ["host_sweep ICMP 10.0.0.1 25"]);
}

#[test]
fn busy_hosts_and_slow_or_small_scans_are_not() {
    let browsing = (1..=100).flat_map(|host| toward(host, 443).handshake().client("hello").close().take());
    let replies = (2000..2100).map(|port| {
        wire::ethernet(&wire::udp(endpoint("10.0.0.2:53"), endpoint(&format!("10.0.0.1:{port}")), b"x"))
    });
    let retries = (0..100).flat_map(|attempt| knock(200, 1 + attempt % 19));
    assert_eq!(scans(&Capture::of(browsing.chain(replies).chain(retries))), [""; 0]);
    let paced = |seconds: u64| {
        (1..=45).fold(Capture::of([]), |capture, port| capture.then(knock(1, port)).wait(seconds))
    };
    assert_eq!([15, 16].map(|seconds| scans(&paced(seconds)).len()), [1, 0]);
}

#[test]
fn pipelines_count_together() {
    let capture = Capture::of((1..=30).flat_map(|host| (1..=30).flat_map(move |port| knock(host, port))))
        .wait(99)
        .then(knock(99, 1));
    let log = |pipelines: usize, dispatch: Dispatch| {
        let log = Shared::default();
        engine()
            .pipelines(pipelines)
            .dispatch(dispatch)
            .module(|_| ScanDetector::new())
            .output(log.clone())
            .run(source(&capture))
            .unwrap();
        log.text()
    };
    let expected = log(1, Dispatch::Hash);
    assert_eq!(expected.lines().count(), 60);
    assert!(
        [Dispatch::SelfService, Dispatch::Hash, Dispatch::Shortest]
            .into_iter()
            .all(|dispatch| log(4, dispatch) == expected)
    );
}

#[test]
fn a_callback_with_other_thresholds() {
    let (sender, receiver) = channel();
    let detector = ScanDetector::new()
        .ports(3)
        .window(Duration::from_secs(10))
        .on_scan(move |scan| sender.send(*scan).unwrap());
    let capture = Capture::of((1..=3).flat_map(|port| knock(1, port)))
        .wait(100)
        .then((4..=6).flat_map(|port| knock(1, port)));
    let report = engine().module(move |_| detector.clone()).run(source(&capture)).unwrap();
    assert_eq!(
        receiver.try_iter().map(|scan| (scan.kind, scan.count)).collect::<Vec<_>>(),
        [(ScanKind::Ports, 3); 2]
    );
    assert_eq!(report.counters.get("scan.port_scans"), 2);
}
