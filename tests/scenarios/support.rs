//! What the scenarios share: running a capture, and seeing all that came of it.

use std::io::Write;
use std::process::Command;
use std::sync::{Arc, Mutex};

use flowmill::modules::EveLog;
use flowmill::testing::Conversation;
use flowmill::*;
use flowmill_traffic::wire::ACK;
use flowmill_traffic::{Capture, Frame, Sender, Tcp};
use proptest::test_runner::{Config, RngSeed};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use serde_json::Value;

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

pub fn source(capture: &Capture) -> PcapFile {
    PcapFile::from_bytes(capture.pcap()).unwrap()
}

/// Whether `program` is installed. If not, the calling test cannot run: under CI that fails it.
pub fn has_tool(program: &str) -> bool {
    let is_there = Command::new(program).arg("--version").output().is_ok();
    if !is_there {
        assert!(std::env::var_os("CI").is_none(), "{program} is not installed");
        // Past the harness, which hides what a passing test prints.
        let _ =
            writeln!(std::io::stderr(), "\n*** NOT RUN: a test needs {program}, which is not installed ***");
    }
    is_there
}

/// A writer whose bytes the test can still reach.
#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<Vec<u8>>>);

impl Shared {
    pub fn bytes(&self) -> Vec<u8> {
        self.0.lock().unwrap().clone()
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }
}

impl Write for Shared {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct Recorder {
    streams: Vec<[String; 2]>,
    datagrams: Vec<Vec<u8>>,
    bodies: Vec<Vec<u8>>,
}

#[derive(Default)]
struct Recorded {
    streams: [String; 2],
    bodies: [Vec<u8>; 2],
}

impl Module for Recorder {
    type FlowState = Recorded;

    fn interest(&self) -> Interest {
        Interest::flows().streams().datagrams().all_bodies().passively()
    }

    fn on_stream(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        cx.state.streams[data.direction].extend(data.bytes.iter().map(|&byte| char::from(byte)));
        Verdict::Pass
    }

    fn on_gap(&mut self, cx: &mut Context<'_, Self>, gap: &Gap) -> Verdict {
        cx.state.streams[gap.direction] += &format!("<{} lost>", gap.len);
        Verdict::Pass
    }

    fn on_datagram(&mut self, _: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
        self.datagrams.push(data.bytes.to_vec());
        Verdict::Pass
    }

    fn on_body(&mut self, cx: &mut Context<'_, Self>, body: &Body<'_>) -> Verdict {
        let bytes = &mut cx.state.bodies[body.direction];
        bytes.extend_from_slice(body.bytes);
        self.bodies.extend(body.is_last.then(|| std::mem::take(bytes)));
        Verdict::Pass
    }

    fn on_flow_end(&mut self, cx: &mut Context<'_, Self>) {
        self.streams.push(std::mem::take(&mut cx.state.streams));
    }
}

/// All that came of a run on one pipeline.
pub struct Seen {
    /// For each flow as it ended, the client's and the server's stream, a character for each byte.
    pub streams: Vec<[String; 2]>,
    pub datagrams: Vec<Vec<u8>>,
    pub bodies: Vec<Vec<u8>>,
    pub events: Vec<Value>,
    pub report: Report,
}

impl Seen {
    pub fn with(builder: Builder, source: PcapFile) -> Self {
        let log = Shared::default();
        let report = Self::watching(builder).pipelines(1).pin(false).output(log.clone()).run(source).unwrap();
        Self::new(report, &log.bytes())
    }

    pub fn of(conversation: &Conversation) -> Self {
        let transcript = conversation.run(Self::watching(engine())).unwrap();
        Self::new(transcript.report, &transcript.output)
    }

    fn watching(builder: Builder) -> Builder {
        builder.module(|_| Recorder::default()).module(|_| EveLog::new())
    }

    fn new(mut report: Report, log: &[u8]) -> Self {
        let Recorder { streams, datagrams, bodies } = report.take_modules().remove(0);
        let events =
            str::from_utf8(log).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        Self { streams, datagrams, bodies, events, report }
    }

    pub fn capture(capture: &Capture) -> Self {
        Self::with(engine(), source(capture))
    }

    pub fn frames(frames: impl IntoIterator<Item = Frame>) -> Self {
        Self::capture(&Capture::of(frames))
    }

    pub fn tcp(tcp: &mut Tcp) -> Self {
        Self::frames(tcp.take())
    }

    /// For each event of one type, the values at these JSON pointers with spaces between. `-` is none.
    pub fn values(&self, event_type: &str, pointers: &[&str]) -> Vec<String> {
        let text = |event: &Value, pointer: &str| match event.pointer(pointer) {
            Some(Value::String(text)) => text.clone(),
            value => value.map_or("-".into(), Value::to_string),
        };
        (self.events.iter().filter(|event| event["event_type"] == event_type))
            .map(|event| pointers.iter().map(|pointer| text(event, pointer)).collect::<Vec<_>>().join(" "))
            .collect()
    }

    /// Leaves out the events of tunnels, whose packets count in the flows inside as well.
    pub fn without_tunnels(mut self) -> Self {
        self.events.retain(|event| event.get("carried_flows").is_none());
        self
    }

    /// The message in each event of one type.
    pub fn messages(&self, event_type: &str) -> Vec<Value> {
        let events = self.events.iter().filter(|event| event["event_type"] == event_type);
        events.map(|event| event[event_type].clone()).collect()
    }
}

/// An engine with a small table, which is quick to set up.
pub fn engine() -> Builder {
    Engine::builder().limits(|limits| limits.flows = 4096)
}

/// A connection in which the two ends take these turns.
pub fn plain(port: u16, turns: &[(Sender, Vec<u8>)]) -> Vec<Frame> {
    turns.iter().fold(&mut Tcp::open(port), |tcp, (sender, bytes)| tcp.send(*sender, bytes)).close().take()
}

/// The same connection on a bad network: cut anywhere, with overlapping repeats, in any order, and
/// with sequence numbers that may wrap.
pub fn mangled(port: u16, turns: &[(Sender, Vec<u8>)], seed: u64) -> Vec<Frame> {
    let (mut rng, mut tcp) = (SmallRng::seed_from_u64(seed), Tcp::midstream(port));
    let numbers = [u32::MAX - rng.random_range(0..200), rng.random()];
    let mut frames = tcp.numbers(numbers[0], numbers[1]).handshake().take();
    let (mut sent, longest) = ([0; 2], [1, 3, 20, 400][rng.random_range(0..4)]);
    for (sender, bytes) in turns {
        let mut at = 0;
        while at < bytes.len() {
            let end = bytes.len().min(at + rng.random_range(1..=longest));
            let repeat = rng.random_ratio(1, 4).then(|| rng.random_range(at.saturating_sub(longest)..end));
            for start in std::iter::once(at).chain(repeat) {
                tcp.segment(*sender, (sent[*sender as usize] + start) as i64, ACK, &bytes[start..end]);
            }
            at = end;
        }
        sent[*sender as usize] += bytes.len();
        tcp.unseen(*sender, bytes.len());
    }
    let mut rest = tcp.close().take();
    let reach = [1, 4, 1000][rng.random_range(0..3)];
    rest.chunks_mut(reach).for_each(|near| near.shuffle(&mut rng));
    frames.append(&mut rest);
    frames
}

/// What real programs said, as `cargo xtask record` captured it.
pub fn recording(name: &str) -> PcapFile {
    PcapFile::open(format!("{}/captures/{name}.pcap", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The turns of each TCP connection in a recording, in the order in which those began.
pub fn conversations(name: &str) -> Vec<Vec<(Sender, Vec<u8>)>> {
    #[derive(Default)]
    struct Listener(Vec<Vec<(Sender, Vec<u8>)>>);

    impl Module for Listener {
        type FlowState = Option<usize>;

        fn interest(&self) -> Interest {
            Interest::flows().streams()
        }

        fn on_stream(&mut self, cx: &mut Context<'_, Self>, data: &Data<'_>) -> Verdict {
            let place = *cx.state.get_or_insert(self.0.len());
            self.0.resize(self.0.len().max(place + 1), Vec::new());
            let sender = if data.direction == Direction::ToServer { Sender::Client } else { Sender::Server };
            self.0[place].push((sender, data.bytes.to_vec()));
            Verdict::Pass
        }
    }

    let mut report = engine().pipelines(1).module(|_| Listener::default()).run(recording(name)).unwrap();
    report.take_modules::<Listener>().remove(0).0
}

/// Turns from text, where `>` starts the client's and `<` the server's.
pub fn turns(turns: &[&[u8]]) -> Vec<(Sender, Vec<u8>)> {
    turns
        .iter()
        .map(|turn| (if turn[0] == b'>' { Sender::Client } else { Sender::Server }, turn[1..].to_vec()))
        .collect()
}

/// The script of a connection in which the two ends take these turns.
pub fn scripted(port: u16, turns: &[(Sender, Vec<u8>)]) -> Conversation {
    let take = |script: Conversation, (sender, bytes): &(Sender, Vec<u8>)| match sender {
        Sender::Client => script.client(bytes),
        Sender::Server => script.server(bytes),
    };
    turns.iter().fold(Conversation::tcp(port), take).close()
}

/// Asserts that neither a cut nor a bad network changes a conversation's messages, and returns the plain run.
pub fn steady(port: u16, turns: &[(Sender, Vec<u8>)], event_type: &str) -> Seen {
    let script = scripted(port, turns);
    let expected = Seen::of(&script);
    for cutting in script.cuttings().take(200) {
        assert_eq!(Seen::of(&cutting).messages(event_type), expected.messages(event_type), "{cutting:?}");
    }
    for seed in 0..60 {
        assert_eq!(
            Seen::frames(mangled(port, turns, seed)).messages(event_type),
            expected.messages(event_type),
            "{seed}"
        );
    }
    expected
}

/// `bytes` behind their length, which takes `width` bytes.
pub fn counted(width: usize, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&(bytes.as_ref().len() as u32).to_be_bytes()[4 - width..], bytes.as_ref()].concat()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Fastest)
}
