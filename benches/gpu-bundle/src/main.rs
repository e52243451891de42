//! Compares a GPU's results with the CPU's, and then measures it. It needs only NVIDIA's driver.

#[allow(unsafe_code)]
mod check_ciphers;
mod check_firewall;
mod check_matching;
#[allow(unsafe_code)]
mod check_overlap;
mod check_pipeline;
#[allow(unsafe_code)]
mod check_stretches;
#[allow(unsafe_code)]
mod check_threads;
mod cipher_vectors;
#[allow(unsafe_code)]
mod driver;
mod figures;
mod inputs;
#[allow(unsafe_code)]
mod launch;
#[allow(unsafe_code)]
mod measure_device;
mod measure_engine;
mod measure_pipelines;
#[allow(unsafe_code)]
mod quota;
mod rough_traffic;

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use flowmill_cuda::{Gpu, failed};

use driver::Registers;
use figures::Gaps;

const USAGE: &str =
    "usage: flowmill-gpu-bundle [--check | --check-less | --check-failing | --brief] [--rules PATH]
  --check          only compare results
  --check-less     the same with fewer random cases, for a sanitizer
  --check-failing  the same, on a driver that is meant to fail
  --brief          only measure, with a sliver of the data, to see that it works
  --rules PATH     measure the rule engine with these rules, not with made-up ones";

/// What the device has done over one check.
#[derive(Default)]
struct Tally {
    /// Whether the check is to make do with fewer random cases.
    is_hurried: bool,
    /// Bytes or packets.
    work: u64,
    failures: Vec<String>,
}

/// Runs every check, whatever the earlier ones have found.
fn check(mode: &str) -> Result<()> {
    type Check = fn(&mut Tally) -> Result<()>;
    let checks: [(&str, Check); 18] = [
        ("shared memory and a barrier", check_threads::at_a_barrier),
        ("matcher, random streams", check_matching::random_streams),
        ("engine, events of rules and patterns", check_matching::events),
        ("matcher, the threads of a full batch", check_threads::of_a_full_batch),
        ("matcher, long matches and streams", check_threads::with_long_matches),
        ("matcher, after a panic", check_matching::after_a_panic),
        ("matcher, a text in place", check_stretches::random_streams),
        ("engine, a capture in place", check_stretches::events),
        ("engine, rules while the device works ahead", check_overlap::on_1_and_16_pipelines),
        ("engine, rules on the wire while the device works ahead", check_overlap::on_the_wire),
        ("device pipeline, rough traffic against the twins", check_pipeline::against_twins),
        ("device pipeline, against the ordinary modules", check_pipeline::against_engine),
        ("device pipeline, a capture in place", check_pipeline::in_place),
        ("device pipeline, retransmissions", check_pipeline::with_retransmissions),
        ("device pipeline, twins while the device works ahead", check_overlap::in_device_pipeline),
        ("device pipeline, too many findings", check_pipeline::with_too_many_findings),
        ("device pipeline, random firewall rules", check_firewall::random_rules),
        ("ciphers, against test vectors and RustCrypto", check_ciphers::all),
    ];
    let is_failing = mode == "--check-failing";
    let mut failures: usize = 0;
    let mut faults: usize = 0;
    for (name, check) in checks {
        let mut tally = Tally { is_hurried: mode == "--check-less", ..Tally::default() };
        let result = check(&mut tally).and_then(|()| {
            ensure!(is_failing || tally.failures.is_empty(), "{}", tally.failures[0]);
            ensure!(is_failing || tally.work > 0, "the device did nothing");
            Ok(())
        });
        match &result {
            Ok(()) => println!(
                "same as the CPU: {name} ({} on the device, {} failures)",
                tally.work,
                tally.failures.len()
            ),
            Err(error) => println!("FAILED: {name}: {error:#}"),
        }
        faults += usize::from(result.is_err());
        failures += tally.failures.len();
    }
    ensure!(faults == 0, "{faults} of the checks have failed");
    ensure!(!is_failing || failures > 0, "the driver never failed");
    Ok(())
}

fn measure(bytes: usize, rules: Option<&str>) -> Result<()> {
    let mut gaps = Gaps::default();
    measure_pipelines::all(4 * bytes, &mut gaps);
    measure_device::all(bytes, &mut gaps)?;
    measure_engine::all(bytes, rules, &mut gaps)?;
    println!();
    gaps.print();
    Ok(())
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
    println!("{:?}", Registers::probe()?);
    match mode {
        [] => check("--check").and(measure(256 << 20, rules))?,
        [mode @ ("--check" | "--check-less" | "--check-failing")] => check(mode)?,
        ["--brief"] => measure(1 << 20, rules)?,
        _ => bail!("{USAGE}"),
    }
    println!("Done in {:.0} s", start.elapsed().as_secs_f64());
    Ok(())
}
