//! What the commands that read packets have in common: making the engine, and telling its results.

use std::fs::File;
use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use flowmill::modules::{BodySaver, EveLog, Firewall, FirewallRules, StreamSaver};
use flowmill::rules::{Ids, Rules};
use flowmill::{Builder, Error, Interest, L7Patterns, Module, Patterns, Report, Source};

use crate::args::Common;
use crate::log::Log;
use crate::summary::{self, Totals};
use crate::{BadFilter, outputs, rules, tell, warn};

/// How a command stands to its packets.
#[derive(Clone, Copy, PartialEq)]
pub enum Stance {
    Files,
    Profiling,
    Watching,
    Inline { is_dry_run: bool },
}

impl Stance {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Watching | Self::Inline { .. })
    }
}

/// Asks for what the summary counts: every protocol parsed, and the matches that no log is making.
pub struct Census(pub Option<Patterns>);

impl Module for Census {
    type FlowState = ();

    fn interest(&self) -> Interest {
        self.0.iter().fold(Interest::flows().all_messages(), Interest::matches_passively)
    }
}

/// An engine's options, and what they have named.
pub struct Sensor<'a> {
    pub options: &'a Common,
    pub stance: Stance,
    pub ids: Option<(Ids, Rules)>,
    pub firewall: Option<Firewall>,
    pub patterns: Option<Patterns>,
    l7_patterns: Option<L7Patterns>,
}

/// The files that a run writes, besides those of its savers.
pub struct Outputs {
    pub log: Log,
    stats: Option<File>,
}

impl<'a> Sensor<'a> {
    /// Reads the patterns and rules, and returns a builder with the engine's own settings.
    pub fn load(options: &'a Common, stance: Stance, shard: Option<(u16, u16)>) -> Result<(Self, Builder)> {
        let results = &options.results;
        let patterns = results.patterns.as_ref().map(Patterns::from_file).transpose()?;
        let l7_patterns = (!results.l7_patterns.is_empty())
            .then(|| L7Patterns::from_paths(&results.l7_patterns))
            .transpose()?;
        patterns
            .iter()
            .flat_map(Patterns::warnings)
            .chain(l7_patterns.iter().flat_map(L7Patterns::warnings))
            .for_each(warn);
        if results.events.is_some() && !results.has_log() && stance != Stance::Profiling {
            warn("--events has no effect without --output");
        }
        let mut sensor = Self { options, stance, ids: None, firewall: None, patterns, l7_patterns };
        let (index, count) = shard.unwrap_or((1, 1));
        let builder = sensor.builder()?.shard(index.into(), count.into());
        sensor.firewall =
            results.firewall.as_ref().map(FirewallRules::from_file).transpose()?.as_ref().map(Firewall::new);
        let rules =
            (!results.rules.is_empty()).then(|| rules::load(&results.rules, &options.rules)).transpose()?;
        sensor.ids = rules.map(|rules| (Ids::new(&rules).events(results.logs("alert")), rules));
        Ok((sensor, builder))
    }

    /// A builder with the engine's own settings.
    pub fn builder(&self) -> Result<Builder> {
        let results = &self.options.results;
        let period = results.flow_updates.unwrap_or(if self.stance.is_live() { 60 } else { 0 });
        let builder = (self.options.engine.builder())
            .flow_updates(Duration::from_secs(if results.logs("flow_update") { period.into() } else { 0 }))
            .dry_run(self.stance != Stance::Inline { is_dry_run: false });
        let mut builder = self.l7_patterns.iter().fold(builder, Builder::l7_patterns);
        if let Some(filter) = &results.filter {
            builder = checked(builder.filter(filter), filter)?;
        }
        if results.dump.is_some() {
            let filter = results.dump_flows.as_deref().unwrap_or("ipv4 or ipv6");
            builder = checked(builder.dump_flows(filter), filter)?;
        }
        Ok(builder)
    }

    /// The files that the options say to read.
    pub fn files(&self) -> impl Iterator<Item = &'a Path> + use<'a> {
        let Common { results, config, .. } = self.options;
        let named = [&results.patterns, &results.firewall, config].into_iter().flatten();
        named.chain(&results.l7_patterns).chain(&results.rules).map(AsRef::as_ref)
    }

    /// Adds the modules and creates the outputs, none of which may be among `inputs`.
    /// With `is_lenient`, events that cannot be written are counted, and the run goes on.
    pub fn equip(&self, builder: Builder, inputs: &[&Path], is_lenient: bool) -> Result<(Builder, Outputs)> {
        let (results, mut builder) = (&self.options.results, self.add_modules(builder)?);
        let mut others: Vec<&Path> = self.files().chain(inputs.iter().copied()).collect();
        let log = Log::open(results, self.stance.is_live(), is_lenient, others.iter().copied())?;
        if results.has_log() {
            builder = builder.output(log.clone());
        }
        others.extend(results.output.as_deref());
        if let Some(path) = &results.dump {
            builder = builder.dump(outputs::create(path, false, others.iter().copied())?);
            others.push(path);
        }
        let stats = results
            .stats
            .as_ref()
            .map(|path| outputs::create(path, false, others.into_iter()))
            .transpose()?;
        Ok((builder, Outputs { log, stats }))
    }

    fn add_modules(&self, mut builder: Builder) -> Result<Builder> {
        let (results, patterns) = (&self.options.results, self.patterns.as_ref());
        if let Some(firewall) = &self.firewall {
            builder = add(builder, firewall.clone());
        }
        let unlogged = patterns.filter(|_| !results.has_log()).cloned();
        builder = builder.module(move |_| Census(unlogged.clone()));
        if results.has_log() {
            let log = patterns.into_iter().fold(EveLog::new(), EveLog::matches);
            builder = add(builder, results.events.iter().fold(log, EveLog::only));
        }
        if let Some((ids, _)) = &self.ids {
            builder = add(builder, ids.clone());
        }
        if results.logs("scan") {
            builder = add(builder, self.options.scans.detector());
        }
        if let Some(folder) = &results.save_streams {
            builder = add(builder, StreamSaver::new(folder).context(outputs::name(folder))?);
        }
        if let Some(folder) = &results.save_bodies {
            builder = add(builder, BodySaver::new(folder).context(outputs::name(folder))?);
        }
        Ok(builder)
    }

    /// Whether a line that is redrawn on standard error would be seen, and disturb no events.
    pub fn has_terminal(&self) -> bool {
        let events_share_it =
            self.options.results.output.as_deref() == Some(Path::new("-")) && std::io::stdout().is_terminal();
        std::io::stderr().is_terminal() && !events_share_it
    }

    /// The rules that run, and those that were skipped.
    pub fn rule_counts(&self) -> Option<[u64; 2]> {
        self.ids.as_ref().map(|(_, rules)| [rules.iter().len() as u64, rules.skipped().len() as u64])
    }

    pub fn totals(&self, outputs: &Outputs, report: Report) -> Totals {
        Totals { report, rules: self.rule_counts(), stance: self.stance, more: outputs.log.counters() }
    }

    /// Writes the final counters and the summary.
    pub fn conclude(&self, outputs: Outputs, totals: &Totals, elapsed: Duration) -> Result<()> {
        totals.report.warnings.iter().for_each(warn);
        if let Some((file, path)) = outputs.stats.zip(self.options.results.stats.as_deref()) {
            outputs::write_whole(file, path, &format!("{}\n", totals.json()))?;
        }
        summary::lines(totals, elapsed, self.patterns.is_some()).iter().for_each(tell);
        Ok(())
    }
}

/// Gives each pipeline a clone of `module`.
pub fn add(builder: Builder, module: impl Module + Clone) -> Builder {
    builder.module(move |_| module.clone())
}

/// Blames a fault on the filter that was added last.
fn checked(builder: Builder, filter: &str) -> Result<Builder> {
    match builder.check() {
        Err(Error::Filter(error)) => Err(BadFilter { filter: filter.into(), error }.into()),
        checked => Ok(checked.map(|()| builder)?),
    }
}

/// Runs the engine, and names the file that could not be written if that is why it failed.
pub fn run(builder: Builder, source: impl Source, options: &Common) -> Result<Report> {
    match (builder.run(source), &options.results.output, &options.results.dump) {
        (Err(Error::Output(error)), Some(path), _) | (Err(Error::Dump(error)), _, Some(path)) => {
            Err(error).context(outputs::name(path))
        }
        (result, ..) => Ok(result?),
    }
}
