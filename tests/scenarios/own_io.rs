//! Several pipelines on the user's own threads, or on the user's own source.

use std::sync::mpsc::channel;

use flowmill::modules::{EveLog, ScanDetector};
use flowmill::rules::{Ids, Rules};
use flowmill::*;
use flowmill_traffic::wire::{self, SYN};
use flowmill_traffic::{Capture, endpoint, workload};

use crate::support::{Shared, engine, source};

const RULES: &str = r#"
alert tcp any any -> any any (flags:S; threshold:type threshold, track by_src, count 25, seconds 10; sid:1;)
alert tcp any any -> any any (flags:S; detection_filter:track by_dst, count 90, seconds 60; sid:2;)
alert http any any -> any any (http.method; content:"GET"; threshold:type limit, track by_rule, count 7, seconds 60; sid:3;)"#;

/// A scan of 120 ports over half a minute, among other traffic.
fn traffic() -> Capture {
    let probe = |port: u16| {
        wire::ethernet(&wire::tcp([endpoint("10.9.9.9:777"), ([10, 0, 0, 2], port).into()], 1, 0, SYN, b""))
    };
    (0..6).fold(workload::chatty(60), |capture, round| {
        capture.then((1..=20).map(|port| probe(20 * round + port))).wait(5)
    })
}

fn sensor(output: &Shared) -> Builder {
    let ids = Ids::new(&Rules::parse(RULES).unwrap());
    let modules = engine().module(move |_| ids.clone()).module(|_| ScanDetector::new());
    modules.module(|_| EveLog::new().only(["http"])).output(output.clone())
}

/// Flow ids come from the numbers of packets, which pipelines that are fed apart cannot know.
fn events(output: &Shared) -> Vec<serde_json::Value> {
    let mut events: Vec<serde_json::Value> =
        output.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    events.iter_mut().for_each(|event| event["flow_id"] = 0.into());
    events.iter_mut().for_each(|event| event["pcap_cnt"] = 0.into());
    events
}

#[test]
fn four_pipelines_on_threads_of_ones_own_give_the_alerts_and_scans_of_one_run() {
    let (capture, expected, output) = (traffic(), Shared::default(), Shared::default());
    let run = sensor(&expected).pipelines(1).run(source(&capture)).unwrap();
    assert!(run.alerts > 30 && run.counters.get("scan.port_scans") == 1, "{run:?}");

    let (steerer, pipelines) = sensor(&output).into_pipelines(4).unwrap();
    let start = |mut pipeline: Pipeline| {
        let (queue, frames) = channel::<Frame<'static>>();
        let thread = std::thread::spawn(move || {
            while let Ok(first) = frames.recv() {
                pipeline.forward_batch(&mut Vec::from_iter(
                    [first].into_iter().chain(frames.try_iter().take(15)),
                ));
            }
            pipeline.finish()
        });
        (queue, thread)
    };
    let (queues, threads): (Vec<_>, Vec<_>) = pipelines.into_iter().map(start).unzip();
    for packet in capture.packets {
        queues[steerer.pipeline(&packet.frame).unwrap()]
            .send(Frame::new(packet.frame, packet.time.into()))
            .unwrap();
    }
    drop(queues);
    let report =
        threads.into_iter().map(|thread| thread.join().unwrap()).sum::<Result<Report, Error>>().unwrap();
    assert_eq!(events(&output), events(&expected));
    assert_eq!(
        (report.pipelines, report.packets, report.flows, report.alerts),
        (4, run.packets, run.flows, run.alerts)
    );
    assert_eq!(report.counters.get("scan.port_scans"), 1);
}

#[test]
fn asking_one_pipeline_to_be_four_is_refused() {
    let error = engine().pipelines(4).into_pipeline().unwrap_err().to_string();
    assert!(error.contains("into_pipelines"), "{error}");
}

#[cfg(target_os = "linux")]
mod simulated {
    use std::collections::VecDeque;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::sync::{Arc, Mutex};
    use std::time::Duration;

    use flowmill::live::{Nature, PacketIo, Port};

    use super::*;
    use crate::acting::{Call, scripted};

    /// Its servers echo each datagram. The run is stopped once the clients have had so many.
    struct Network {
        waiting: VecDeque<(Vec<u8>, bool)>,
        arrived: Arc<Mutex<Vec<Vec<u8>>>>,
        expected: usize,
        stop: Arc<AtomicBool>,
    }

    impl PacketIo for Network {
        fn nature(&self) -> Nature {
            Nature::inline(LinkType::RAW)
        }

        fn ports(&mut self) -> Vec<Box<dyn Port<'_> + '_>> {
            vec![Box::new(self)]
        }
    }

    impl<'a> Port<'a> for &'a mut Network {
        fn receive(&mut self, frames: &mut Vec<Frame<'a>>, most: usize) -> Result<bool, CaptureError> {
            let taken = self.waiting.drain(..most.min(self.waiting.len()));
            frames.extend(taken.map(|(bytes, is_from_second)| Frame {
                is_from_second,
                ..Frame::new(bytes, Timestamp::now())
            }));
            Ok(self.waiting.is_empty())
        }

        fn settle(&mut self, frame: Frame<'a>) {
            for (packet, is_to_second) in frame.outgoing() {
                let mut packet = packet.to_vec();
                if is_to_second {
                    packet[12..20].rotate_left(4);
                    packet[20..24].rotate_left(2);
                    self.waiting.push_back((packet, true));
                } else {
                    let mut arrived = self.arrived.lock().unwrap();
                    arrived.push(packet);
                    self.stop.store(arrived.len() == self.expected, Relaxed);
                }
            }
        }
    }

    #[test]
    fn a_source_of_ones_own_gets_pipelines_holds_translation_and_answers() {
        let public = endpoint("192.0.2.1:80");
        let clients = || (0..200).map(|port| std::net::SocketAddr::from(([10, 0, 0, 1], 5000 + port)));
        let (queue, holds) = channel::<(Hold, u16)>();
        let checker = std::thread::spawn(move || {
            for (hold, port) in holds {
                if port % 2 == 0 { hold.resolve(Verdict::Pass) } else { hold.reply("no") }
            }
        });
        let engine = scripted(move |cx, call| {
            if matches!(call, Call::Start) {
                cx.translate(cx.flow.client(), endpoint("172.16.0.1:8080"));
                queue
                    .send((cx.hold(Duration::from_secs(60), Verdict::Pass), cx.flow.client().port()))
                    .unwrap();
            }
        });
        let waiting = clients().map(|client| (wire::udp(client, public, b"hi"), false)).collect();
        let network = Network { waiting, arrived: Arc::default(), expected: 200, stop: Arc::default() };
        let arrived = network.arrived.clone();
        let report = engine.pipelines(3).stop_on(network.stop.clone()).run(network).unwrap();
        assert_eq!((report.pipelines, report.flows, report.packets), (3, 200, 300));
        drop(report);
        checker.join().unwrap();
        let mut arrived = Vec::from_iter(arrived.lock().unwrap().iter().map(|packet| packet[12..].to_vec()));
        arrived.sort();
        let expected = clients().map(|client| {
            wire::udp(public, client, if client.port() % 2 == 0 { b"hi" } else { b"no" })[12..].to_vec()
        });
        assert_eq!(arrived, Vec::from_iter(expected));
    }
}
