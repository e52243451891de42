//! A sensor's link, on which ordinary connections talk between whatever else is sent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use flowmill::http::HttpExchange;
use flowmill::modules::{EveLog, ScanDetector};
use flowmill::rules::{Ids, Rules};
use flowmill::{Engine, Flow, Pipeline, Report, Timestamp};
use flowmill_traffic::{Frame, Sender, Tcp, workload};

const RULES: &str = r#"alert tcp any any -> any any (content:"attack"; content:"again"; distance:0; sid:1;)
    alert http any any -> any any (file.data; content:"malware"; sid:2;)"#;
pub const ORDINARY_PORT: u16 = 8080;
/// One of the ordinary connections has an exchange for so many other packets.
const PERIOD: u64 = 200;
const PACKETS_A_SECOND: u64 = 100_000;

pub struct Link {
    pipeline: Pipeline,
    /// In nanoseconds.
    pub now: u64,
    packets: u64,
    ordinary: Vec<Tcp>,
    /// The rest of an exchange, whose first segment comes late.
    late: Vec<Frame>,
    sent: u64,
    parsed: Arc<AtomicU64>,
}

impl Link {
    /// The limits on bytes are an eighth of the defaults, so that less has to be sent.
    pub fn new(scenario: &str) -> Self {
        let (parsed, ids) = (Arc::new(AtomicU64::new(0)), Ids::new(&Rules::parse(RULES).unwrap()));
        let count = parsed.clone();
        let builder = Engine::builder().limits(|limits| {
            (limits.reorder_bytes, limits.parser_bytes, limits.look_back_bytes) =
                (64 << 20, 128 << 20, 128 << 20);
            limits.flows = if scenario == "clock" { 100_000 } else { flowmill::Limits::default().flows };
        });
        let mut builder = builder.module(|_| EveLog::new()).output(std::io::sink()).on(
            move |flow: &Flow, http: &HttpExchange| {
                count
                    .fetch_add((flow.server().port() == ORDINARY_PORT && http.is_complete()).into(), Relaxed);
            },
        );
        if scenario != "million" {
            builder = builder.module(move |_| ids.clone()).module(|_| ScanDetector::new());
        }
        let (pipeline, now) =
            (builder.into_pipeline().unwrap(), Timestamp::from_secs(1_800_000_000).as_nanos());
        let mut link =
            Self { pipeline, now, packets: 0, ordinary: Vec::new(), late: Vec::new(), sent: 0, parsed };
        for mut tcp in (0..50).map(|number| workload::connection(number, ORDINARY_PORT)) {
            link.feed(tcp.take());
            link.ordinary.push(tcp);
        }
        link
    }

    fn feed(&mut self, frames: impl IntoIterator<Item = Frame>) {
        frames
            .into_iter()
            .for_each(|mut frame| _ = self.pipeline.feed(Timestamp::from_nanos(self.now), &mut frame));
    }

    /// Sets the clock. Each server then sends a keep-alive, since the first segment that is picked up cannot
    /// be known to be early.
    pub fn jump(&mut self, now: u64) {
        self.settle();
        self.now = now;
        let frames: Vec<Frame> =
            self.ordinary.iter_mut().flat_map(|tcp| tcp.ack(Sender::Server).take()).collect();
        self.feed(frames);
    }

    /// Finishes the ordinary exchange that is under way.
    fn settle(&mut self) {
        let late = std::mem::take(&mut self.late);
        self.feed(late);
    }

    pub fn send(&mut self, frames: impl IntoIterator<Item = Frame>) {
        for frame in frames {
            self.feed([frame]);
            (self.packets, self.now) = (self.packets + 1, self.now + 1_000_000_000 / PACKETS_A_SECOND);
            if self.packets.is_multiple_of(PERIOD) {
                self.settle();
                let tcp = &mut self.ordinary[self.sent as usize % 50];
                tcp.client("GET / HTTP/1.1\r\nHost: example.org\r\n\r\n")
                    .server("HTTP/1.1 200 OK\r\nContent-Length: 900\r\n\r\n");
                let mut frames = tcp.server([b'x'; 900]).take();
                (self.late, self.sent) = (vec![frames.remove(1)], self.sent + 1);
                self.feed(frames);
            }
        }
    }

    pub fn open_flows(&self) -> u64 {
        self.pipeline.report().open_flows
    }

    /// The totals, and the ordinary exchanges that were parsed whole and that were sent.
    pub fn finish(mut self) -> (Report, u64, u64) {
        self.settle();
        (self.pipeline.finish().unwrap(), self.parsed.load(Relaxed), self.sent)
    }
}
