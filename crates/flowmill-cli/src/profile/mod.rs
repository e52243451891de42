//! `flowmill profile`.

mod measure;
mod model;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Write, stdout};

use anyhow::{Result, bail, ensure};
use flowmill::Builder;
use indicatif::{DecimalBytes, HumanCount};

use crate::args::Profile;
use crate::sensor::{Sensor, Stance};
use crate::{BadUsage, warn};
use measure::Bench;
use model::{Costs, STAGES};

/// With fewer packets, the times are mostly noise.
const ENOUGH_PACKETS: u64 = 100_000;
/// The numbers of pipelines that always have a prediction.
const USUAL_COUNTS: [usize; 5] = [1, 2, 4, 8, 16];

fn print_stages(costs: &Costs, out: &mut impl Write) -> Result<()> {
    let clock = measure::clock_rate();
    let stages = || STAGES.into_iter().zip(costs.stages);
    let total: f64 = stages().filter(|stage| stage.0 != "dispatch").map(|stage| stage.1).sum();
    writeln!(out, "\nFor a packet, at {:.2} GHz\nstage       cycles       ns  share", clock / 1e9)?;
    for (name, cost) in stages().chain([("total", total)]) {
        let remark = match name {
            "dispatch" => "      -  with several pipelines".into(),
            _ => format!("{:6.0}%", 100.0 * cost / total.max(1e-12)),
        };
        writeln!(out, "{name:9}{:9.0}{:9.1}{remark}", cost * clock, cost * 1e9)?;
    }
    Ok(writeln!(
        out,
        "Of the output, {:.0} cycles are on the one thread that writes it.",
        costs.writing * clock
    )?)
}

/// `rates` are those that have been measured, by the number of pipelines.
fn print_rates(
    costs: &Costs,
    rates: &BTreeMap<usize, f64>,
    cores: usize,
    out: &mut impl Write,
) -> Result<()> {
    writeln!(out, "\nMillions of packets a second\npipelines  predicted  measured")?;
    for count in USUAL_COUNTS.into_iter().chain(rates.keys().copied()).collect::<BTreeSet<usize>>() {
        let rate = rates.get(&count);
        let predicted = costs.predict(count, if rate.is_some() { cores } else { usize::MAX }).rate;
        let measured = match rate {
            Some(rate) => format!("{:10.2}  predicted {:+.0}%", rate / 1e6, 100.0 * (predicted / rate - 1.0)),
            None => "         -  with a core for each thread".into(),
        };
        writeln!(out, "{count:9}{:11.2}{measured}", predicted / 1e6)?;
    }
    Ok(())
}

pub fn run(options: &Profile) -> Result<()> {
    let results = &options.common.results;
    let writes_files = [
        &results.stats,
        &results.dump,
        &results.save_streams,
        &results.save_bodies,
        &results.save_files,
        &results.save_certificates,
    ]
    .iter()
    .any(|path| path.is_some());
    if writes_files || results.kafka.is_some() || results.output.as_ref().is_some_and(|path| path == "-") {
        bail!(BadUsage("profile runs many times, so its only output can be a file for --output".into()));
    }
    let mut bench = Bench {
        options,
        sensor: Sensor::load(&options.common, Stance::Profiling, None)?.0,
        packets: options.packets,
    };
    let source = bench.source(options.packets)?;
    if source.progress().bytes_total().is_none() {
        bail!(BadUsage("profile reads its captures many times, so they cannot be pipes".into()));
    }
    let report = Builder::without_parsers().run(source)?;
    report.warnings.iter().for_each(warn);
    ensure!(report.packets > 0, "{}: has no packets", options.captures[0].display());
    if report.packets < ENOUGH_PACKETS {
        warn(format_args!(
            "with fewer than {} packets, the figures are mostly noise",
            HumanCount(ENOUGH_PACKETS)
        ));
    }
    bench.packets = report.packets;
    let (cores, out) = (std::thread::available_parallelism().map_or(1, usize::from), &mut stdout());
    writeln!(
        out,
        "{} packets, {}, {} flows",
        HumanCount(report.packets),
        DecimalBytes(report.bytes),
        HumanCount(report.flows)
    )?;
    let asked = options.common.engine.pipelines.map(usize::from);
    let counts: BTreeSet<usize> =
        USUAL_COUNTS.into_iter().filter(|&count| count <= cores).chain(asked).collect();
    let (costs, mut rates) = bench.costs_and_rates(&counts)?;
    print_stages(&costs, out)?;
    let plan = costs.advise(cores);
    if !counts.contains(&plan.pipelines) {
        rates.insert(plan.pipelines, bench.rate(plan.pipelines)?);
    }
    print_rates(&costs, &rates, cores, out)?;
    let gbits = plan.rate * report.bytes as f64 / report.packets as f64 * 8e-9;
    writeln!(out, "\nBottleneck: {}", plan.bottleneck)?;
    let cores = format!("{cores} core{}", if cores == 1 { "" } else { "s" });
    Ok(writeln!(
        out,
        "Advice for {cores}: --pipelines {}, for about {:.2} Mpps and {gbits:.1} Gbit/s",
        plan.pipelines,
        plan.rate / 1e6
    )?)
}
