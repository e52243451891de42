//! Loading rules for any command, and `flowmill rules check`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use flowmill::rules::{RuleLoader, Rules};

use crate::args::{Check, RuleOptions};
use crate::{printable, warn};

/// More skipped rules than this are only counted, except by `rules check`.
const MOST_LISTED: usize = 5;

fn loader(paths: &[PathBuf], options: &RuleOptions) -> RuleLoader {
    let loader = paths.iter().fold(Rules::loader(), RuleLoader::path).dfa_states(options.dfa_states as usize);
    let loader = options.threshold_file.iter().fold(loader, RuleLoader::threshold_file);
    let loader = options.suricata_config.iter().fold(loader, RuleLoader::suricata_config);
    let loader = options.data_dir.iter().fold(loader, RuleLoader::data_folder);
    options.variables.iter().fold(loader, |loader, (name, value)| loader.var(name, value))
}

/// Loads the rules for a run, and warns of those that it leaves out.
pub fn load(paths: &[PathBuf], options: &RuleOptions) -> Result<Rules> {
    let rules = loader(paths, options).strict(options.strict).load()?;
    // Compiling frees many megabytes that the threads of the pipelines would not use again.
    crate::ALLOCATOR.trim();
    rules.skipped().iter().take(MOST_LISTED).for_each(|skipped| warn(format_args!("skipped {skipped}")));
    if let more @ 1.. = rules.skipped().len().saturating_sub(MOST_LISTED) {
        warn(format_args!("skipped {more} more; `flowmill rules check` lists them all"));
    }
    rules.warnings().iter().for_each(warn);
    require_some(&rules, paths).map(|()| rules)
}

fn require_some(rules: &Rules, paths: &[PathBuf]) -> Result<()> {
    if rules.iter().len() == 0 {
        let names: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
        bail!("{}: holds no rule that can be used", names.join(", "));
    }
    Ok(())
}

pub fn check(options: &Check) -> Result<()> {
    let rules = loader(&options.paths, &options.rules).load()?;
    let (mut out, mut counts) = (io::BufWriter::new(io::stdout().lock()), BTreeMap::<&str, usize>::new());
    for skipped in rules.skipped() {
        writeln!(out, "{}", printable(skipped))?;
        *counts.entry(&skipped.keyword).or_default() += 1;
    }
    let (loaded, skipped) = (rules.iter().len(), rules.skipped().len());
    writeln!(out, "{loaded} rule{} loaded, {skipped} skipped", if loaded == 1 { "" } else { "s" })?;
    let mut counts: Vec<(&str, usize)> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts.iter().try_for_each(|(keyword, count)| writeln!(out, "{count:>7}  {keyword}"))?;
    out.flush()?;
    rules.warnings().iter().for_each(warn);
    match rules.skipped() {
        [first, ..] if options.rules.strict => bail!("{first}"),
        _ => require_some(&rules, &options.paths),
    }
}
