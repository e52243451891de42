//! `flowmill analyze`.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result};
use flowmill::modules::{BodySaver, EveLog, StreamSaver};
use flowmill::rules::{Ids, Rules};
use flowmill::{Builder, Error, Interest, L7Patterns, Module, Patterns, PcapFile};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::args::{Analyze, Results};
use crate::{BadFilter, outputs, progress, rules, summary, tell, warn};

/// Asks for what the summary counts: every protocol parsed, and the matches that no log is making.
struct Census(Option<Patterns>);

impl Module for Census {
    type FlowState = ();

    fn interest(&self) -> Interest {
        self.0.iter().fold(Interest::flows().all_messages(), Interest::matches_passively)
    }
}

pub fn run(options: &Analyze) -> Result<()> {
    let results = &options.results;
    let patterns = results.patterns.as_ref().map(Patterns::from_file).transpose()?;
    patterns.iter().flat_map(Patterns::warnings).for_each(warn);
    if results.events.is_some() && results.output.is_none() {
        warn("--events has no effect without --output");
    }
    let builder = select(options.engine.builder(), results)?;
    let rules =
        (!results.rules.is_empty()).then(|| rules::load(&results.rules, &options.rules)).transpose()?;
    // The inputs come first, so that a mistyped capture does not cost an earlier run's results.
    let source = PcapFile::open_all(&options.captures)?;
    let inputs = || {
        options
            .captures
            .iter()
            .chain(&results.patterns)
            .chain(&results.l7_patterns)
            .chain(&results.rules)
            .map(AsRef::as_ref)
    };
    let mut builder = add_modules(builder, options, patterns.as_ref(), rules.as_ref())?;
    if let Some(path) = &results.output {
        builder = builder.output(outputs::create(path, inputs())?);
    }
    let others = inputs().chain(results.output.as_deref());
    let stats = results
        .stats
        .as_deref()
        .map(|path| anyhow::Ok((outputs::create(path, others)?, path)))
        .transpose()?;

    let stop = stop_on_signals().context("cannot handle signals")?;
    let (builder, reading, started) = (builder.stop_on(stop.clone()), source.progress(), Instant::now());
    let events_share_terminal =
        results.output.as_deref() == Some(Path::new("-")) && std::io::stdout().is_terminal();
    let result = if events_share_terminal {
        builder.run(source)
    } else {
        progress::show(&reading, || builder.run(source))
    };
    let report = match (result, &results.output) {
        (Err(Error::Output(error)), Some(path)) => return Err(error).context(outputs::name(path)),
        (result, _) => result?,
    };

    let elapsed = started.elapsed();
    if let Some((mut file, path)) = stats {
        file.write_all(format!("{}\n", summary::json(&report, rules.as_ref())).as_bytes())
            .context(outputs::name(path))?;
    }
    report.warnings.iter().for_each(warn);
    if stop.load(Relaxed) {
        warn("stopped by a signal; the results cover what was read");
    }
    summary::lines(&report, elapsed, patterns.is_some(), rules.as_ref()).iter().for_each(tell);
    Ok(())
}

/// Adds the L7-filter patterns, and the filter, which may name them.
fn select(mut builder: Builder, results: &Results) -> Result<Builder> {
    if !results.l7_patterns.is_empty() {
        let patterns = L7Patterns::from_paths(&results.l7_patterns)?;
        patterns.warnings().iter().for_each(warn);
        builder = builder.l7_patterns(&patterns);
    }
    let Some(filter) = &results.filter else { return Ok(builder) };
    builder = builder.filter(filter);
    match builder.check() {
        Err(Error::Filter(error)) => Err(BadFilter { filter: filter.clone(), error }.into()),
        checked => Ok(checked.map(|()| builder)?),
    }
}

fn add_modules(
    mut builder: Builder,
    options: &Analyze,
    patterns: Option<&Patterns>,
    rules: Option<&Rules>,
) -> Result<Builder> {
    let results = &options.results;
    let unlogged = patterns.filter(|_| results.output.is_none()).cloned();
    builder = builder.module(move |_| Census(unlogged.clone()));
    if results.output.is_some() {
        let log = patterns.into_iter().fold(EveLog::new(), EveLog::matches);
        let log = results.events.iter().fold(log, EveLog::only);
        builder = builder.module(move |_| log.clone());
    }
    if let Some(ids) = rules.map(Ids::new) {
        let ids = if results.logs("alert") { ids } else { ids.on_alert(|_| {}) };
        builder = builder.module(move |_| ids.clone());
    }
    if results.logs("scan") {
        let detector = options.scans.detector();
        builder = builder.module(move |_| detector.clone());
    }
    if let Some(folder) = &results.save_streams {
        let saver = StreamSaver::new(folder).context(outputs::name(folder))?;
        builder = builder.module(move |_| saver.clone());
    }
    if let Some(folder) = &results.save_bodies {
        let saver = BodySaver::new(folder).context(outputs::name(folder))?;
        builder = builder.module(move |_| saver.clone());
    }
    Ok(builder)
}

/// The first SIGINT or SIGTERM asks for a clean finish, and a second ends the process.
fn stop_on_signals() -> std::io::Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(stop)
}
