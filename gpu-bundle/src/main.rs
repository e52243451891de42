//! Compares a GPU's results with the CPU's, and then measures it. It needs only NVIDIA's driver.

mod check_matching;
mod check_pipeline;
#[allow(unsafe_code)]
mod check_stretches;
mod inputs;
#[allow(unsafe_code)]
mod measure_device;
mod measure_engine;
mod quota;
mod rough_traffic;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use flowmill_cuda::{Gpu, failed};

const USAGE: &str = "usage: flowmill-gpu-bundle [--check | --check-failing | --brief] [--rules PATH]
  --check          only compare results
  --check-failing  the same, on a driver that is meant to fail
  --brief          only measure, with a sliver of the data, to see that it works
  --rules PATH     measure the rule engine with these rules, not with made-up ones";

/// What the device has done over one check.
#[derive(Default)]
struct Tally {
    /// Bytes or packets.
    work: u64,
    failures: Vec<String>,
}

/// The shortest time that `work` takes in three runs, or in as many as start within a second.
fn best_seconds(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let (first, mut best) = (Instant::now(), f64::INFINITY);
    for _ in (0..3).take_while(|_| first.elapsed() < Duration::from_secs(1)) {
        let start = Instant::now();
        work()?;
        best = best.min(start.elapsed().as_secs_f64());
    }
    Ok(best)
}

fn check(is_failing: bool) -> Result<()> {
    type Check = fn(&mut Tally) -> Result<()>;
    let checks: [(&str, Check); 7] = [
        ("matcher, random streams", check_matching::random_streams),
        ("engine, events of rules and patterns", check_matching::events),
        ("matcher, a text in place", check_stretches::random_streams),
        ("engine, a capture in place", check_stretches::events),
        ("device pipeline, rough traffic against the twins", check_pipeline::against_twins),
        ("device pipeline, against the ordinary modules", check_pipeline::against_engine),
        ("device pipeline, a capture in place", check_pipeline::in_place),
    ];
    let mut failures = 0;
    for (name, check) in checks {
        let mut tally = Tally::default();
        check(&mut tally).context(name)?;
        ensure!(is_failing || tally.failures.is_empty(), "{name}: {}", tally.failures[0]);
        ensure!(is_failing || tally.work > 0, "{name}: the device did nothing");
        println!("same as the CPU: {name} ({} on the device, {} failures)", tally.work, tally.failures.len());
        failures += tally.failures.len();
    }
    ensure!(!is_failing || failures > 0, "the driver never failed");
    Ok(())
}

fn measure(bytes: usize, rules: Option<&str>) -> Result<()> {
    measure_device::all(bytes)?;
    measure_engine::all(bytes, rules)
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let (mode, rules) = match arguments[..] {
        [ref mode @ .., "--rules", path] => (mode, Some(path)),
        ref mode => (mode, None),
    };
    let (start, name) = (Instant::now(), &Gpu::of(0).map_err(failed)?.name);
    println!("Device 1 of {}: {name}", Gpu::count().map_err(failed)?);
    if name.starts_with("stand-in") {
        println!("*** This driver runs on the CPU. NO FIGURE BELOW IS A GPU'S. ***");
    }
    match mode {
        [] => check(false).and_then(|()| measure(256 << 20, rules))?,
        ["--check"] => check(false)?,
        ["--check-failing"] => check(true)?,
        ["--brief"] => measure(1 << 20, rules)?,
        _ => bail!("{USAGE}"),
    }
    println!("Done in {:.0} s", start.elapsed().as_secs_f64());
    Ok(())
}
