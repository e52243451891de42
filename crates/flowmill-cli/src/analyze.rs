//! `flowmill analyze`.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result};
use flowmill::PcapFile;

use crate::args::Analyze;
use crate::sensor::{self, Sensor, Stance};
use crate::{progress, warn};

pub fn run(options: &Analyze) -> Result<()> {
    let (sensor, builder) = Sensor::load(&options.common, Stance::Files, options.shard)?;
    // The inputs come first, so that a mistyped capture does not cost an earlier run's results.
    let source = PcapFile::open_all(&options.captures)?;
    let captures: Vec<&Path> = options.captures.iter().map(AsRef::as_ref).collect();
    let (builder, outputs) = sensor.equip(builder, &captures, false)?;

    let stop = sensor::stop_on_signals().context("cannot handle signals")?;
    let (reading, started) = (source.progress(), Instant::now());
    let run = || sensor::run(builder.stop_on(stop.clone()), source, &options.common);
    let report = if sensor.has_terminal() { progress::show(&reading, run) } else { run() };
    let (elapsed, delivered) = (started.elapsed(), outputs.log.finish(|| true));
    let report = report?;
    if stop.load(Relaxed) {
        warn("stopped by a signal; the results cover what was read");
    }
    sensor.conclude(outputs, report, elapsed)?;
    Ok(delivered?)
}
