//! Whole runs over captures in memory. An element is a packet, so `Melem/s` is millions of packets a second.

use std::sync::Arc;
use std::time::Duration;

use criterion::{BenchmarkGroup, Criterion, SamplingMode, Throughput, measurement::WallTime};
use flowmill::modules::EveLog;
use flowmill::{Builder, Dispatch, Engine, Interest, Module, Patterns, PcapFile};
use flowmill_traffic::{Capture, workload};

/// Has every protocol parsed.
struct Parsing;

impl Module for Parsing {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows().all_messages()
    }
}

struct Runs<'a> {
    group: BenchmarkGroup<'a, WallTime>,
    file: Arc<[u8]>,
}

impl Runs<'_> {
    fn time(&mut self, name: &str, builder: impl Fn() -> Builder) {
        let source = || PcapFile::from_bytes(self.file.clone()).expect("a capture");
        self.group.bench_function(name, |bencher| bencher.iter(|| builder().run(source()).expect("a run")));
    }
}

fn runs<'a>(criterion: &'a mut Criterion, name: &str, capture: &Capture, in_bits: bool) -> Runs<'a> {
    let bytes: usize = capture.packets.iter().map(|packet| packet.wire_len).sum();
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).throughput(match in_bits {
        true => Throughput::Bits(8 * bytes as u64),
        false => Throughput::Elements(capture.packets.len() as u64),
    });
    Runs { group, file: capture.pcap().into() }
}

fn measure(criterion: &mut Criterion, name: &str, capture: &Capture) {
    let parsing = || Engine::builder().module(|_| Parsing);
    let patterns = Patterns::new([r"(?i)passw(or)?d=\w+", r"/etc/(passwd|shadow)", r"55=[A-Z]{7}\x01"]);
    let patterns = patterns.expect("sound patterns");
    let cores = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);

    runs(criterion, &format!("{name}/bits"), capture, true).time("parse", || parsing().pipelines(1));
    let mut runs = runs(criterion, &format!("{name}/packets"), capture, false);
    runs.time("flows", || Engine::builder().pipelines(1));
    runs.time("parse", || parsing().pipelines(1));
    runs.time("log", || Engine::builder().pipelines(1).module(|_| EveLog::new()).output(std::io::sink()));
    runs.time("match", || Engine::builder().pipelines(1).on_match(&patterns, |_, _| {}));
    for (mode, dispatch) in [("self", Dispatch::SelfService), ("shortest", Dispatch::Shortest)] {
        for (placement, pin) in [("pinned", true), ("unpinned", false)] {
            let name = format!("parse/{mode}/{cores}/{placement}");
            runs.time(&name, || parsing().pipelines(cores).dispatch(dispatch).pin(pin));
        }
    }
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    measure(&mut criterion, "web", &workload::web(6000));
    measure(&mut criterion, "chatty", &workload::chatty(20_000));
    measure(&mut criterion, "fix", &workload::fix(2000));
    criterion.final_summary();
}
