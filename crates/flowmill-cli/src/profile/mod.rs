//! `flowmill profile`.

mod measure;
mod model;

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

fn print_rates(bench: &Bench<'_>, costs: &Costs, cores: usize, out: &mut impl Write) -> Result<()> {
    let asked = bench.options.common.engine.pipelines.map(usize::from);
    let mut counts: Vec<usize> =
        [1, 2, 4, 8, 16, costs.advise(cores).pipelines].into_iter().chain(asked).collect();
    counts.sort_unstable();
    counts.dedup();
    writeln!(out, "\nMillions of packets a second\npipelines  predicted  measured")?;
    for count in counts {
        let is_run = count <= cores || Some(count) == asked;
        let predicted = costs.predict(count, if is_run { cores } else { usize::MAX }).rate;
        let measured = match is_run.then(|| bench.rate(count)).transpose()? {
            Some(rate) => format!("{:10.2}  predicted {:+.0}%", rate / 1e6, 100.0 * (predicted / rate - 1.0)),
            None => "         -  with a core for each thread".into(),
        };
        writeln!(out, "{count:9}{:11.2}{measured}", predicted / 1e6)?;
    }
    Ok(())
}

pub fn run(options: &Profile) -> Result<()> {
    let results = &options.common.results;
    let writes_files = [&results.stats, &results.dump, &results.save_streams, &results.save_bodies]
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
    let costs = bench.costs()?;
    print_stages(&costs, out)?;
    print_rates(&bench, &costs, cores, out)?;
    let plan = costs.advise(cores);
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
