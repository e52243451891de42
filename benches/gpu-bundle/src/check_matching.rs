//! Matching on the device gives what the CPU does.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Sender, channel};

use anyhow::{Result, ensure};
use flowmill::modules::EveLog;
use flowmill::rules::{Ids, Rules};
use flowmill::{Builder, Engine, L7Patterns, MatchOn, Patterns, PcapFile, Report};
use flowmill_cuda::{CudaOffload, Routing};
use flowmill_match::{Input, Matcher, Results, Start};
use flowmill_traffic::workload;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{Tally, inputs};

/// Gives a matcher the inputs that `seed` stands for, and returns each match with its input's number.
fn matches(matcher: &mut Matcher<usize>, text: &[u8], seed: u64) -> Vec<(usize, u32, u32)> {
    let (mut rng, mut found, mut is_open) = (SmallRng::seed_from_u64(seed), Vec::new(), [[false; 6]; 3]);
    let mut keep = |results: Results<'_, usize>| {
        for (index, &number) in results.tags().iter().enumerate() {
            found.extend(results.hits(index).map(|(pattern, end)| (number, pattern, end)));
        }
    };
    for number in 0..400 {
        let (set, stream, longest) =
            (rng.random_range(0..3), rng.random_range(0..6), [0, 3, 40, 300, 6000][rng.random_range(0..5)]);
        let bytes = &text[rng.random_range(0..text.len() - longest)..][..rng.random_range(0..=longest)];
        let start = match rng.random_range(0..20) {
            0 => Start::AfterGap,
            _ if is_open[set][stream] => Start::Continue,
            _ => Start::Fresh,
        };
        is_open[set][stream] = rng.random_ratio(9, 10);
        matcher
            .push(Input { set, stream: stream as u32, start, bytes, is_last: !is_open[set][stream] }, number);
        match rng.random_range(0..40) {
            0..4 => matcher.submit(&mut keep),
            4 => matcher.settle(&mut keep),
            5..10 => matcher.push_alone(0..3, [bytes, b"ab"], number),
            _ => {}
        }
    }
    matcher.settle(keep);
    found
}

/// Small and compact tables, chains and split chunks, streams that change sides, and full match buffers.
pub fn random_streams(tally: &mut Tally) -> Result<()> {
    let (literals, mut overflows) = (inputs::literals(4000), 0);
    let large = Patterns::literals(&literals)?;
    for seed in 0..if tally.is_hurried { 6 } else { 24 } {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let small = Patterns::literals((0..20).map(|index| inputs::drawn(rng, b"aab", 4 + index)))?;
        let sets = [large.clone(), small, Patterns::new(["^a+b", r"b\b", "a.{3}ab$", "(?i)B(ab)*a{4}"])?];
        let mut text =
            [inputs::text(&literals, 20_000), inputs::drawn(rng, b"aab ", 20_000), literals[..1000].concat()]
                .concat();
        text.extend(b"aaab".repeat(if seed % 4 == 0 { 20_000 } else { 0 }));
        let routing = [Some(Routing::DEVICE), Some(Routing { least_batch: 3000, least_chunk: [40, 200] })]
            [seed as usize / 4 % 2];
        let mut device = Matcher::offloaded(
            &sets,
            3,
            &CudaOffload { pipeline: seed as usize, routing: routing.filter(|_| seed > 0) },
        )?;
        let expected = matches(&mut Matcher::on_cpu(&sets, 3), &text, seed);
        ensure!(
            !expected.is_empty() && matches(&mut device, &text, seed) == expected,
            "seed {seed} gives other matches"
        );
        let usage = device.usage();
        (tally.work, overflows) = (tally.work + usage.bytes, overflows + usage.overflows);
        tally.failures.extend(usage.failure);
    }
    // The few seeds of a hurried run need not fill a buffer.
    let may_be_none = tally.is_hurried || !tally.failures.is_empty();
    ensure!(overflows > 0 || may_be_none, "no match buffer was ever full");
    Ok(())
}

struct Log(Sender<Vec<u8>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.into()).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The event log of a run, and its report.
pub fn logged(builder: Builder, source: PcapFile) -> Result<(Vec<u8>, Report)> {
    let (sender, receiver) = channel();
    let report = builder.output(Log(sender)).run(source)?;
    Ok((receiver.iter().flatten().collect(), report))
}

/// The event log of three pipelines is the same bytes.
pub fn events(tally: &mut Tally) -> Result<()> {
    let literals = inputs::literals(600);
    let (rules, l7) = (Rules::parse(&inputs::rules(&literals))?, L7Patterns::new(inputs::L7)?);
    let patterns = Patterns::new([r"(?i)host: \w+7\b", r"\d{6}[a-z]", "^HTTP/1.1 200"])?;
    let text = inputs::text(&literals, if tally.is_hurried { 1 << 20 } else { 3 << 20 });
    for (index, capture) in
        [inputs::downloads(&text, 1460), inputs::downloads(&text[..1 << 19], 50), workload::noise(600)]
            .iter()
            .enumerate()
    {
        let run = |match_on: MatchOn| -> Result<(Vec<u8>, Report)> {
            let (ids, log) = (Ids::new(&rules), EveLog::new().matches(&patterns));
            let builder = Engine::builder().pipelines(3).match_on(match_on).l7_patterns(&l7);
            logged(
                builder.module(move |_| ids.clone()).module(move |_| log.clone()),
                PcapFile::from_bytes(capture.pcap())?,
            )
        };
        let (expected, report) = run(MatchOn::Cpu)?;
        ensure!(index == 2 || report.alerts > 0 && report.matches > 0, "capture {index} shows nothing");
        for match_on in [MatchOn::Cuda, MatchOn::Auto].into_iter().take(if index == 0 { 2 } else { 1 }) {
            let (log, report) = run(match_on)?;
            ensure!(log == expected, "capture {index} gives other events with {match_on:?}");
            tally.work += report.counters.get("device.bytes");
            tally.failures.extend(report.warnings);
        }
    }
    Ok(())
}

/// A module that panics leaves the matcher its batch, which is still registered, and fit for the next input.
pub fn after_a_panic(tally: &mut Tally) -> Result<()> {
    let sets = [Patterns::literals(["wheel"])?];
    let mut matcher =
        Matcher::offloaded(&sets, 0, &CudaOffload { pipeline: 0, routing: Some(Routing::DEVICE) })?;
    matcher.push_alone(0..1, [b"a wheel", &[]], 1);
    let settle = AssertUnwindSafe(|| matcher.settle(|_| resume_unwind(Box::new(()))));
    ensure!(catch_unwind(settle).is_err(), "nothing was delivered");
    let mut found: Vec<(u8, (u32, u32))> = Vec::new();
    for tag in [2, 3] {
        matcher.push_alone(0..1, [b"the wheel", &[]], tag);
        matcher.settle(|results| {
            for (input, &tag) in results.tags().iter().enumerate() {
                found.extend(results.hits(input).map(|hit| (tag, hit)));
            }
        });
    }
    ensure!(found == [(2, (0, 9)), (3, (0, 9))], "it then found {found:?}");
    tally.work += matcher.usage().bytes;
    tally.failures.extend(matcher.usage().failure);
    Ok(())
}
