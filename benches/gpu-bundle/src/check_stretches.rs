//! Matching a dense capture where it lies gives what the CPU does.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use flowmill::modules::EveLog;
use flowmill::rules::{Ids, Rules};
use flowmill::{Dispatch, Engine, MatchOn, Patterns, PcapFile};
use flowmill_cuda::{CudaOffload, Gpu, Pinned, Routing, failed};
use flowmill_match::{Input, Matcher, Results, Start};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::check_matching::logged;
use crate::driver::Registers;
use crate::{Tally, inputs};

/// Longer than a window that the driver is given.
const TEXT: usize = 10 << 20;

/// For each match, its input's number, its pattern and end, and the last byte that the results show there.
type Found = Vec<(usize, u32, u32, u8)>;

/// Gives each matcher the same inputs in turn: pieces of `text` that lie up to `gap` apart, and a few copies.
fn matches(matchers: &mut [Matcher<usize>], text: &Arc<Vec<u8>>, gap: usize) -> Vec<Found> {
    let (mut rng, mut found, mut at) = (SmallRng::seed_from_u64(3), vec![Found::new(); matchers.len()], 0);
    let keep = |found: &mut Found, results: Results<'_, usize>| {
        for (index, &number) in results.tags().iter().enumerate() {
            let last = |end: u32| results.bytes(index)[..end as usize].last().copied().unwrap_or(0);
            found.extend(results.hits(index).map(|(pattern, end)| (number, pattern, end, last(end))));
        }
    };
    for number in 0.. {
        let len = rng.random_range(0..[4, 100, 6000][number % 3]);
        let Some(bytes) = text.get(at..at + len) else { break };
        let (copy, choice) = (bytes.to_vec(), rng.random_range(0..400));
        let (set, start) = (number % 2, if number < 10 { Start::Fresh } else { Start::Continue });
        let bytes = if choice < 20 { &copy } else { bytes };
        for (matcher, found) in matchers.iter_mut().zip(&mut found) {
            matcher.lend(|| text.clone());
            matcher.push(Input { set, stream: number as u32 % 5, start, bytes, is_last: false }, number);
            match choice {
                20..30 => matcher.push_alone(0..2, [&[], bytes], number),
                30..40 => matcher.push_alone(0..2, [b"e", bytes], number),
                40 => matcher.submit(|results| keep(found, results)),
                _ => {}
            }
        }
        at += len + rng.random_range(0..gap);
    }
    for (matcher, found) in matchers.iter_mut().zip(&mut found) {
        matcher.settle(|results| keep(found, results));
    }
    found
}

/// Two devices share a dense text, one of them with the CPU. A sparse text is packed, and so is one that the driver
/// does not take.
pub fn random_streams(tally: &mut Tally) -> Result<()> {
    let literals = inputs::literals(600);
    let sets = [Patterns::literals(&literals)?, Patterns::new([r"\d{3}[a-z]\b"])?];
    let text = Arc::new(inputs::text(&literals, TEXT));
    let registers = Registers::probe()?;
    for (gap, is_taken, stays) in [(100, false, registers.heap), (20_000, false, false), (1500, true, false)]
    {
        let gpu = Gpu::of(0).map_err(failed)?;
        // SAFETY: the text outlives the registration, and that the matchers.
        let _taken = is_taken.then(|| unsafe { Pinned::new(gpu, text.as_ptr(), TEXT) });
        let mut matchers = vec![Matcher::on_cpu(&sets, 2)];
        for (index, routing) in [Routing::DEVICE, Routing { least_batch: 300_000, least_chunk: [40_000; 2] }]
            .into_iter()
            .enumerate()
        {
            matchers.push(Matcher::offloaded(
                &sets,
                2,
                &CudaOffload { pipeline: index, routing: Some(routing) },
            )?);
        }
        let found = matches(&mut matchers, &text, gap);
        for (matcher, own) in matchers.iter().zip(&found).skip(1) {
            ensure!(!own.is_empty() && *own == found[0], "gaps of {gap} give other matches");
            let usage = matcher.usage();
            let is_expected = if stays { usage.bytes_in_place > 0 } else { usage.bytes_in_place == 0 };
            ensure!(is_expected || usage.failure.is_some(), "with gaps of {gap}, {usage:?}");
            tally.work += usage.bytes;
            tally.failures.extend(usage.failure);
        }
    }
    Ok(())
}

/// The event log is the same bytes, from memory and from a mapped file, and behind a dispatcher.
pub fn events(tally: &mut Tally) -> Result<()> {
    let literals = inputs::literals(100);
    let (rules, patterns) = (Rules::parse(&inputs::rules(&literals))?, Patterns::literals(&literals)?);
    // Of three flows, one of two pipelines has at least two.
    let text = inputs::text(&literals, 3 * 1000 * 1460);
    let capture: Arc<[u8]> = inputs::long_downloads(&text, 1460, 1000).pcap().into();
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(&capture)?;
    let run = |match_on: MatchOn, pipelines: usize, dispatch: Dispatch, source: PcapFile| {
        let (ids, log) = (Ids::new(&rules), EveLog::new().matches(&patterns));
        let builder = Engine::builder().pipelines(pipelines).dispatch(dispatch).match_on(match_on);
        logged(builder.module(move |_| ids.clone()).module(move |_| log.clone()), source)
    };
    let (expected, report) = run(MatchOn::Cpu, 1, Dispatch::SelfService, PcapFile::open(file.path())?)?;
    ensure!(report.alerts > 0 && report.matches > 0, "the capture shows nothing");
    let registers = Registers::probe()?;
    for (pipelines, dispatch, source, stays) in [
        (1, Dispatch::SelfService, PcapFile::from_bytes(capture)?, registers.heap),
        (2, Dispatch::SelfService, PcapFile::open(file.path())?, registers.mapped_files),
        (2, Dispatch::Hash, PcapFile::open(file.path())?, registers.mapped_files),
    ] {
        let (log, report) = run(MatchOn::Cuda, pipelines, dispatch, source)?;
        ensure!(log == expected, "{dispatch:?} on {pipelines} gives other events");
        let in_place = report.counters.get("device.bytes_in_place");
        ensure!(
            if stays { in_place > 2 << 20 } else { in_place == 0 } || !report.warnings.is_empty(),
            "{dispatch:?} left {in_place} bytes in place"
        );
        tally.work += report.counters.get("device.bytes");
        tally.failures.extend(report.warnings);
    }
    Ok(())
}
