//! `flowmill analyze`.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result};
use flowmill::PcapFile;

use crate::args::Analyze;
use crate::report::Page;
use crate::sensor::{self, Sensor, Stance};
use crate::{progress, signals};

pub fn run(options: &Analyze) -> Result<()> {
    let stance = if options.simulate_ips { Stance::Simulating } else { Stance::Files };
    let (mut sensor, mut builder) = Sensor::load(&options.common, stance, options.shard)?;
    let source = PcapFile::open_all(&options.captures)?;
    sensor.take_secrets_of(&source);
    let captures = || options.captures.iter().map(AsRef::as_ref);
    let page =
        options.report.as_deref().map(|path| Page::create(path, &mut sensor, captures())).transpose()?;
    let others: Vec<&Path> = captures().chain(options.report.as_deref()).collect();
    let outputs;
    (builder, outputs) = sensor.equip(builder, &others, false)?;
    builder = page.iter().fold(builder, |builder, page| sensor::add(builder, page.survey()));

    let stop = signals::stop_flag().context("cannot handle signals")?;
    let (reading, started) = (source.progress(), Instant::now());
    let run = || sensor::run(builder.stop_on(stop.clone()), source, &options.common);
    let ran = if sensor.has_terminal() { progress::show(&reading, run) } else { run() };
    let (elapsed, delivered) = (started.elapsed(), outputs.log.finish(|| true));
    let (report, failure) = ran?;
    let mut totals = sensor.totals(&outputs, report);
    if stop.load(Relaxed) {
        totals.report.warnings.push("stopped by a signal; the results cover what was read".into());
    }
    let cut_short = failure
        .as_ref()
        .map(|failure| format!("stopped early; the results cover what was read: {failure:#}"));
    let concluded = sensor.conclude(outputs, &totals, elapsed, failure);
    totals.report.warnings.extend(cut_short);
    let reported = page.map_or(Ok(()), |page| page.write(options, totals));
    // Freeing a large set of rules takes a tenth of a second, and the process ends now.
    std::mem::forget(sensor);
    sensor::gravest([concluded, reported, delivered.map_err(Into::into)])
}
