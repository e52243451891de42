//! What the commands that read packets have in common: making the engine, and telling its results.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use flowmill::modules::{BodySaver, EveLog, FileSaver, Firewall, FirewallRules, StreamSaver};
use flowmill::rules::{Ids, Rules};
use flowmill::tls::{DecryptingTls, TlsKeys};
use flowmill::{Builder, Error, Interest, L7Patterns, Module, Patterns, PcapFile, Report, Source};

use crate::args::Common;
use crate::log::Log;
use crate::outputs::{Document, DumpFile, Readers, RotatingDump, Rotation};
use crate::summary::{self, Totals};
use crate::{BadFilter, is_closed_pipe, outputs, rules, tell, warn};

/// How a command stands to its packets.
#[derive(Clone, Copy, PartialEq)]
pub enum Stance {
    Files,
    /// It reads files, and verdicts have the effects that they would have inline.
    Simulating,
    Profiling,
    Watching,
    Inline {
        is_dry_run: bool,
    },
}

impl Stance {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Watching | Self::Inline { .. })
    }
}

/// Asks for what the summary counts, as far as no log does.
#[derive(Clone)]
pub struct Census {
    /// Whether every protocol is parsed, which it is unless the events are chosen and no counters are written.
    pub parses_all: bool,
    pub patterns: Option<Patterns>,
}

impl Module for Census {
    type FlowState = ();

    fn interest(&self) -> Interest {
        let interest =
            if self.parses_all { Interest::flows().all_messages() } else { Interest::flows().protocols() };
        self.patterns.iter().fold(interest.passively(), Interest::matches_passively)
    }
}

/// An engine's options, and what they have named.
pub struct Sensor<'a> {
    pub options: &'a Common,
    pub stance: Stance,
    pub ids: Option<(Ids, Rules)>,
    pub firewall: Option<Firewall>,
    pub patterns: Option<Patterns>,
    /// On the wire, when the dump goes on in a new file.
    pub rotation: Option<Rotation>,
    l7_patterns: Option<L7Patterns>,
    tls_keys: Option<TlsKeys>,
}

/// The files that a run writes, besides those of its savers.
pub struct Outputs {
    pub log: Log,
    pub dump: Option<RotatingDump>,
    stats: Option<Document>,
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
        let tls_keys = results.tls_keys.as_deref().map(|path| read_tls_keys(path, stance)).transpose()?;
        let mut sensor = Self {
            options,
            stance,
            ids: None,
            firewall: None,
            patterns,
            rotation: None,
            l7_patterns,
            tls_keys,
        };
        let (index, count) = shard.unwrap_or((1, 1));
        let builder = sensor.builder()?.shard(index.into(), count.into());
        sensor.firewall =
            results.firewall.as_ref().map(FirewallRules::from_file).transpose()?.as_ref().map(Firewall::new);
        let rules =
            (!results.rules.is_empty()).then(|| rules::load(&results.rules, &options.rules)).transpose()?;
        sensor.ids = rules.map(|rules| {
            let ids = Ids::new(&rules).events_if(|event_type| results.logs(event_type));
            let ids = ids.payloads(results.log_payloads).frames(results.log_packets);
            (if stance == Stance::Simulating { ids.enforce(true) } else { ids }, rules)
        });
        Ok((sensor, builder))
    }

    /// A builder with the engine's own settings.
    pub fn builder(&self) -> Result<Builder> {
        let results = &self.options.results;
        let period = results.flow_updates.unwrap_or(if self.stance.is_live() { 60 } else { 0 });
        let is_watching = !matches!(self.stance, Stance::Inline { .. });
        let builder = (self.options.engine.builder())
            .flow_updates(Duration::from_secs(if results.logs("flow_update") { period.into() } else { 0 }))
            .key_by_spi(is_watching && results.firewall.is_none())
            .dry_run(!matches!(self.stance, Stance::Simulating | Stance::Inline { is_dry_run: false }));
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

    /// Takes the secrets of TLS sessions that the captures hold.
    pub fn take_secrets_of(&mut self, captures: &PcapFile) {
        let secrets = captures.tls_secrets();
        if !secrets.is_empty() {
            self.tls_keys.get_or_insert_default().add(&secrets);
        }
    }

    /// The files that the options say to read.
    pub fn files(&self) -> impl Iterator<Item = &'a Path> + use<'a> {
        let Common { results, config, rules, .. } = self.options;
        let named = [
            &results.patterns,
            &results.firewall,
            &results.tls_keys,
            config,
            &rules.threshold_file,
            &rules.suricata_config,
        ]
        .into_iter()
        .flatten();
        named.chain(&results.l7_patterns).chain(&results.rules).map(AsRef::as_ref)
    }

    /// Adds the modules and opens the outputs, none of which may be among `other_files`.
    /// With `is_lenient`, events that cannot be written are counted, and the run goes on.
    pub fn equip(
        &self,
        builder: Builder,
        other_files: &[&Path],
        is_lenient: bool,
    ) -> Result<(Builder, Outputs)> {
        let results = &self.options.results;
        let written: Vec<&Path> = [&results.output, &results.dump, &results.stats]
            .into_iter()
            .flatten()
            .map(AsRef::as_ref)
            .collect();
        let others: Vec<&Path> = self.files().chain(other_files.iter().copied()).collect();
        // A sensor on the wire moves its earlier dump aside.
        let rotated = results.dump.as_deref().filter(|_| self.rotation.is_some());
        outputs::check(&written, &others, rotated)?;
        let mut builder = self.add_modules(builder)?;
        let stats =
            results.stats.as_ref().map(|path| Document::prepare(path, Readers::Anyone)).transpose()?;
        let log = Log::open(results, self.stance.is_live(), is_lenient)?;
        if results.has_log() {
            builder = builder.output(log.clone());
        }
        let mut dump: Option<RotatingDump> = None;
        if let Some(path) = &results.dump {
            let file: Box<dyn Write + Send> = match self.rotation {
                Some(rotation) => {
                    Box::new(dump.insert(RotatingDump::open(path, rotation, is_lenient)?).clone())
                }
                None => Box::new(DumpFile::open(path)?),
            };
            let is_pcapng =
                path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pcapng"));
            builder = if is_pcapng { builder.dump_pcapng(file) } else { builder.dump(file) };
        }
        Ok((builder, Outputs { log, dump, stats }))
    }

    fn add_modules(&self, mut builder: Builder) -> Result<Builder> {
        let (results, patterns) = (&self.options.results, self.patterns.as_ref());
        if let Some(parser) = self.tls_keys.as_ref().map(DecryptingTls::new) {
            builder = builder.parser(move || parser.clone());
        }
        if let Some(firewall) = &self.firewall {
            builder = add(builder, firewall.clone());
        }
        let unlogged = patterns.filter(|_| !results.has_log()).cloned();
        let parses_all = results.events.is_none() || !results.has_log() || results.stats.is_some();
        builder = add(builder, Census { parses_all, patterns: unlogged });
        // Rules mark a file before it is saved, and its event says whether it was.
        if let Some((ids, _)) = &self.ids {
            let ids = match &results.save_certificates {
                Some(folder) => ids.clone().save_certificates(folder).context(outputs::name(folder))?,
                None => ids.clone(),
            };
            builder = add(builder, ids);
        }
        if let Some(folder) = &results.save_files {
            let saver = FileSaver::new(folder).context(outputs::name(folder))?;
            builder = add(builder, if results.only_filestore { saver.only_marked() } else { saver });
        }
        if results.has_log() {
            let log =
                patterns.into_iter().fold(EveLog::new().passwords(results.log_passwords), EveLog::matches);
            let log = results.file_hashes.iter().copied().fold(log, EveLog::file_hash);
            builder = add(builder, results.events.iter().fold(log, EveLog::only));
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
        let more =
            outputs.log.counters().into_iter().chain(outputs.dump.iter().flat_map(RotatingDump::counter));
        Totals { report, rules: self.rule_counts(), stance: self.stance, more: more.collect() }
    }

    /// Writes the final counters, and after a run without `failure` the summary. Returns the gravest failure.
    pub fn conclude(
        &self,
        outputs: Outputs,
        totals: &Totals,
        elapsed: Duration,
        failure: Option<anyhow::Error>,
    ) -> Result<()> {
        totals.report.warnings.iter().for_each(warn);
        let started = outputs.log.start();
        let written = outputs.stats.map_or(Ok(()), |stats| stats.write(&format!("{}\n", totals.json())));
        gravest([failure.map_or(Ok(()), Err), started, written])?;
        summary::lines(totals, elapsed, self.patterns.is_some()).iter().for_each(tell);
        Ok(())
    }
}

/// The first failure, where a closed pipe counts only if there is no other.
pub fn gravest(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    results.into_iter().filter_map(Result::err).min_by_key(is_closed_pipe).map_or(Ok(()), Err)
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

/// Runs the engine. It is an error if that cannot start. A later failure comes with the totals so far.
pub fn run(
    builder: Builder,
    source: impl Source,
    options: &Common,
) -> Result<(Report, Option<anyhow::Error>)> {
    let (report, failure) = builder.run_keeping_totals(source);
    let failure = failure.map(|failure| match (failure, &options.results.output, &options.results.dump) {
        (Error::Output(error), Some(path), _) | (Error::Dump(error), _, Some(path)) => {
            anyhow::Error::from(error).context(outputs::name(path))
        }
        (failure, ..) => failure.into(),
    });
    match failure {
        Some(failure) if report.packets == 0 => Err(failure),
        failure => Ok((report, failure)),
    }
}

/// Reads a key log. On the wire, it is read on as it grows.
fn read_tls_keys(path: &Path, stance: Stance) -> Result<TlsKeys> {
    let keys = if stance.is_live() { TlsKeys::following(path) } else { TlsKeys::from_file(path) };
    let keys = keys.context(outputs::name(path))?;
    match keys.damaged_lines() {
        0 if keys.is_empty() && !stance.is_live() => warn(format!("{}: has no secrets", outputs::name(path))),
        0 => {}
        lines => warn(format!("{}: damaged lines are left out: {lines}", outputs::name(path))),
    }
    Ok(keys)
}
