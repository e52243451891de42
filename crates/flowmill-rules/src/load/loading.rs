//! The steps of loading: first the files that adjust rules, then the rules, and last their thresholds.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::classes::Classes;
use super::{RuleError, RuleSet, RuleSetLoader, SkippedRule, Source, files};
use crate::catalog::Catalog;
use crate::compile::Index;
use crate::compile::stake::names_tested;
use crate::feeds::Reputations;
use crate::memory::{Bit, Effect, Name};
use crate::rule::{Action, Extras, Rule};
use crate::syntax::{Fault, Syntax, Variables, number_in};
use crate::tuning::{self, Adjustment, FileKind, Selected, Selection, SelectionKind, Settings};

const MAX_RULES: usize = 1 << 20;
const MAX_RULE: usize = 1 << 20;

/// A file, and a line of it.
type Place = (Arc<Path>, usize);

fn too_large(reason: impl ToString) -> RuleError {
    RuleError::TooLarge(reason.to_string())
}

fn bad_file(path: &Path, reason: impl ToString) -> RuleError {
    RuleError::File { path: path.into(), reason: reason.to_string() }
}

fn read(path: &Path) -> Result<Vec<u8>, RuleError> {
    let bytes = files::read(path).map_err(|error| bad_file(path, error))?;
    files::check(&bytes).map_err(|reason| bad_file(path, reason)).map(|()| bytes)
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(super) struct Loading<'a, P> {
    loader: &'a RuleSetLoader<P>,
    syntax: Syntax,
    classes: Classes,
    selection: Selection,
    /// The lines of thresholds, each as its first word and the rest. They may use variables that later files set.
    threshold_lines: Vec<(String, String, Place)>,
    rules: Vec<Rule>,
    /// For each gid and sid, its rule's index and where that stands.
    places: HashMap<(u32, u32), (usize, Place)>,
    /// By gid, sid and rev, the halves for the requests of rules with `=>`.
    request_halves: HashMap<(u32, u32, u32), Rule>,
    /// The rules that are disabled, and that set bits.
    disabled_setters: Vec<Rule>,
    /// The rules whose `requires` is not met.
    unmet: usize,
    skipped: Vec<SkippedRule>,
    warnings: BTreeSet<String>,
}

impl<'a, P> Loading<'a, P> {
    pub(super) fn new(loader: &'a RuleSetLoader<P>) -> Result<Self, RuleError> {
        let catalog = Catalog::new(loader.protocols.clone()).map_err(too_large)?;
        let mut syntax = Syntax::new(catalog, loader.dfa_states);
        loader.variables.iter().for_each(|(name, value)| syntax.variables.set(name, value));
        Ok(Self {
            loader,
            syntax,
            classes: Classes::default(),
            selection: Selection::default(),
            threshold_lines: Vec::new(),
            rules: Vec::new(),
            places: HashMap::default(),
            request_halves: HashMap::default(),
            disabled_setters: Vec::new(),
            unmet: 0,
            skipped: Vec::new(),
            warnings: BTreeSet::new(),
        })
    }

    pub(super) fn run(mut self) -> Result<RuleSet<P>, RuleError> {
        let mut sources: Vec<Source> = Vec::new();
        let mut named: HashSet<PathBuf> = HashSet::default();
        for source in &self.loader.sources {
            let files = match source {
                Source::Path(path) => {
                    files::list(path, &mut self.warnings).map_err(|error| bad_file(path, error))?
                }
                Source::File(path, kind) => vec![(path.clone(), *kind)],
                Source::Text(_) => {
                    sources.push(source.clone());
                    continue;
                }
            };
            named.extend(matches!(source, Source::File(..)).then(|| files[0].0.clone()));
            sources.extend(files.into_iter().map(|(path, kind)| Source::File(path, kind)));
        }
        self.warnings
            .retain(|warning| !named.iter().any(|path| warning.starts_with(&format!("{} ", path.display()))));
        self.read_tuning(&sources)?;
        for source in &sources {
            self.syntax.feeds.folder = self.loader.data_folder.clone();
            match source {
                Source::Text(text) => {
                    let path = Path::new("<text>");
                    files::check(text.as_bytes()).map_err(|reason| bad_file(path, reason))?;
                    self.add(path.into(), text.as_bytes())?;
                }
                Source::File(path, FileKind::Statements) => {
                    self.syntax.feeds.folder.get_or_insert_with(|| folder_of(path).into());
                    self.add(path.as_path().into(), &read(path)?)?;
                }
                _ => {}
            }
        }
        for (name, _) in &self.loader.variables {
            self.syntax
                .variables
                .check(name)
                .map_err(|reason| RuleError::Variable { name: name.clone(), reason })?;
        }
        self.finish()
    }

    /// Reads all that must be known before the first rule.
    fn read_tuning(&mut self, sources: &[Source]) -> Result<(), RuleError> {
        let mut reputations = Reputations::default();
        let mut pending: Vec<Source> =
            sources.iter().rev().filter(|source| matches!(source, Source::File(..))).cloned().collect();
        while let Some(Source::File(path, kind)) = pending.pop() {
            match kind {
                FileKind::Statements => {}
                FileKind::Selection(kind) => self.read_selection(&path, kind)?,
                FileKind::Settings => pending.extend(self.read_settings(&path)?),
                FileKind::Categories => {
                    reputations.add_categories(&path).map_err(|reason| bad_file(&path, reason))?
                }
                FileKind::Scores => {
                    reputations.add_scores(&path).map_err(|reason| bad_file(&path, reason))?
                }
            }
        }
        reputations.seal();
        self.syntax.feeds.reputations = reputations.into();
        Ok(())
    }

    /// A line that cannot be read is an error, since a `drop.conf` that is passed over would let attacks through.
    fn read_selection(&mut self, path: &Path, kind: SelectionKind) -> Result<(), RuleError> {
        files::statements(&read(path)?).try_for_each(|(line, text)| {
            let added = self.selection.add(kind, String::from_utf8_lossy(&text).trim());
            added.map_err(|reason| bad_file(path, format!("line {line}: {reason}")))
        })
    }

    /// Returns the files of reputations that it names, the last first.
    fn read_settings(&mut self, path: &Path) -> Result<Vec<Source>, RuleError> {
        let folder = folder_of(path);
        let settings = Settings::read(
            &String::from_utf8_lossy(&read(path)?),
            folder,
            self.loader.data_folder.as_deref().unwrap_or(folder),
        );
        let Settings { variables, datasets, categories, scores, countries, elephant_rate, includes } =
            settings.map_err(|reason| bad_file(path, reason))?;
        variables.iter().for_each(|(name, value)| self.set_variable(name, value));
        self.syntax.feeds.configured.extend(datasets);
        if countries.is_some() {
            self.syntax.feeds.country_file = countries;
        }
        if elephant_rate.bytes > 0 && elephant_rate.seconds > 0 {
            self.syntax.elephant_rate = Some(elephant_rate);
        }
        self.warnings.extend(includes.iter().map(|name| {
            format!("{}: {name} is included, and is not read unless it is named too", path.display())
        }));
        let scores = scores.into_iter().rev().map(|path| Source::File(path, FileKind::Scores));
        Ok(scores.chain(categories.map(|path| Source::File(path, FileKind::Categories))).collect())
    }

    /// The caller's own variables outweigh those of files.
    fn set_variable(&mut self, name: &str, value: &str) {
        if self.loader.variables.iter().all(|given| given.0 != Variables::key(name)) {
            self.syntax.variables.set(name, value);
        }
    }

    fn add(&mut self, path: Arc<Path>, bytes: &[u8]) -> Result<(), RuleError> {
        for (line, statement) in files::statements(bytes) {
            if let Err((place, fault)) = self.statement(&statement, (path.clone(), line)) {
                self.skip(place, number_in(&String::from_utf8_lossy(&statement), "sid"), fault);
            }
            self.check_count(&path)?;
        }
        let commented = if self.selection.enables_any() { bytes } else { &[] };
        for (line, text) in files::commented_rules(commented) {
            if let Err((place, fault)) = self.add_rule(text, true, (path.clone(), line)) {
                self.skip(place, number_in(text, "sid"), fault);
            }
            self.check_count(&path)?;
        }
        Ok(())
    }

    fn skip(&mut self, (path, line): Place, sid: Option<u32>, Fault { keyword, reason }: Fault) {
        self.skipped.push(SkippedRule { path: path.to_path_buf(), line, sid, keyword, reason });
    }

    fn check_count(&self, path: &Path) -> Result<(), RuleError> {
        match self.rules.len() + self.skipped.len() + self.disabled_setters.len() + self.threshold_lines.len()
        {
            ..=MAX_RULES => Ok(()),
            _ => Err(bad_file(path, format!("there are more than {MAX_RULES} rules"))),
        }
    }

    /// On failure it tells which rule is left out, which may be an earlier one.
    fn statement(&mut self, bytes: &[u8], place: Place) -> Result<(), (Place, Fault)> {
        let fault = |keyword: &str, reason: &str| (place.clone(), Fault::new(keyword, reason));
        let text = str::from_utf8(bytes)
            .map_err(|_| fault("syntax", "it is not UTF-8; write other bytes as |XX|"))?
            .trim();
        let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        match (&*word.to_ascii_lowercase(), rest.trim_start()) {
            _ if text.len() > MAX_RULE => Err(too_long(place)),
            ("var" | "ipvar" | "portvar", rest) => {
                let (name, value) = rest
                    .split_once(char::is_whitespace)
                    .ok_or_else(|| fault("var", "it must be `var NAME VALUE`"))?;
                self.set_variable(name, value.split('#').next().unwrap_or_default());
                Ok(())
            }
            // `config` is also an action, and a rule has a sid.
            ("config", rest) if number_in(rest, "sid").is_none() => {
                let class = rest
                    .split_once(':')
                    .filter(|(what, _)| what.trim().eq_ignore_ascii_case("classification"));
                let defined = class.and_then(|(_, class)| self.classes.define(class.split('#').next()?));
                defined.ok_or_else(|| {
                    fault("config", "only `config classification: NAME, DESCRIPTION, PRIORITY` is supported")
                })
            }
            (word, rest) if Adjustment::WORDS.contains(&word) => {
                self.threshold_lines.push((word.into(), rest.into(), place));
                Ok(())
            }
            _ => self.add_rule(text, false, place),
        }
    }

    fn add_rule(&mut self, text: &str, is_commented: bool, place: Place) -> Result<(), (Place, Fault)> {
        let file_name = place.0.file_name().unwrap_or_default().to_string_lossy();
        let Some(Selected { text, is_disabled }) = self.selection.select(text, &file_name, is_commented)
        else {
            return Ok(());
        };
        if text.len() > MAX_RULE {
            return Err(too_long(place));
        }
        // Only variables that the caller has set can be mistyped, and mostly there are none.
        if !self.loader.variables.is_empty() {
            self.syntax.variables.note_mentions(text.split('(').next().unwrap_or_default());
        }
        if is_disabled {
            let parsed = text.contains("bits").then(|| self.syntax.rules(&text).ok()).flatten();
            self.disabled_setters.extend(parsed.filter(|halves| halves.len() == 1).into_iter().flatten());
            return Ok(());
        }
        let mut halves = self.syntax.rules(&text).map_err(|fault| (place.clone(), fault))?;
        let Some(rule) = halves.pop() else {
            self.unmet += 1;
            return Ok(());
        };
        if let Some(half) = halves.pop() {
            self.request_halves.entry((rule.gid(), rule.sid(), rule.rev())).or_insert(half);
        }
        self.keep(rule, place)
    }

    /// Of rules with one sid, the first with the highest revision stays.
    fn keep(&mut self, rule: Rule, mut place: Place) -> Result<(), (Place, Fault)> {
        let (index, kept) = match self.places.entry((rule.gid(), rule.sid())) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert((self.rules.len(), place));
                self.rules.push(rule);
                return Ok(());
            }
        };
        if rule.rev() > self.rules[*index].rev() {
            self.rules[*index] = rule;
            std::mem::swap(kept, &mut place);
        }
        Err((
            place,
            Fault::new(
                "sid",
                format!("{} is also that of {}:{}", self.rules[*index].sid(), kept.0.display(), kept.1),
            ),
        ))
    }

    /// A disabled rule still sets the bits that others test, as with suricata-update. It raises no alert and drops nothing.
    fn keep_needed_setters(&mut self) {
        let mut setters: HashMap<Name, Vec<usize>> = HashMap::default();
        for (index, rule) in self.disabled_setters.iter().enumerate() {
            for effect in &rule.effects {
                if let Effect::Bit(_, name, ..) | Effect::OfTransaction(name, _) = effect {
                    setters.entry(*name).or_default().push(index);
                }
            }
        }
        let mut disabled: Vec<Option<Rule>> = self.disabled_setters.drain(..).map(Some).collect();
        let mut tested: Vec<Name> =
            self.rules.iter().flat_map(|rule| &rule.bits).flat_map(names_tested).collect();
        while let Some(name) = tested.pop() {
            for rule in setters
                .remove(&name)
                .unwrap_or_default()
                .into_iter()
                .filter_map(|index| disabled[index].take())
            {
                tested.extend(rule.bits.iter().flat_map(names_tested));
                // What decides whether it matches stays.
                let extras = rule.extras.map(|extras| {
                    let Extras { file_tests, anomaly, once, .. } = *extras;
                    Extras { file_tests, anomaly, once, ..Extras::default() }.into()
                });
                self.rules.push(Rule { action: Action::Alert, is_silent: true, extras, ..rule });
            }
        }
    }

    fn apply_thresholds(&mut self) -> Result<(), RuleError> {
        let mut adjustments: Vec<Adjustment> = Vec::new();
        let mut rate_filtered: HashSet<(u32, u32)> = HashSet::default();
        for (word, rest, place) in std::mem::take(&mut self.threshold_lines) {
            match Adjustment::parse(&word, &rest, &mut self.syntax.variables) {
                Ok(adjustment) if adjustment.rate_filtered().is_some_and(|id| !rate_filtered.insert(id)) => {
                    self.skip(
                        place,
                        None,
                        Fault::new(
                            &word,
                            "a rule can have one, and an earlier line has this gen_id and sig_id",
                        ),
                    )
                }
                Ok(adjustment) => adjustments.push(adjustment),
                Err(reason) => self.skip(place, None, Fault::new(&word, reason)),
            }
        }
        let unknown = tuning::adjust(&mut self.rules, &adjustments).map_err(too_large)?;
        if let Some(first) = unknown.first() {
            self.warnings.insert(format!(
                "thresholds or suppressions name sids that no running rule has: {} in all, such as {first}",
                unknown.len()
            ));
        }
        Ok(())
    }

    fn finish(mut self) -> Result<RuleSet<P>, RuleError> {
        self.apply_thresholds()?;
        self.rules.iter_mut().for_each(Rule::widen_scope_for_rates);
        if self.loader.is_strict && !self.skipped.is_empty() {
            return Err(RuleError::Skipped(self.skipped.swap_remove(0)));
        }
        self.keep_needed_setters();
        for about in self.rules.iter_mut().map(|rule| &mut *rule.about) {
            let Some(name) = about.class.take() else { continue };
            match self.classes.get(&name) {
                Some((priority, text)) => {
                    (about.priority, about.category) = (about.priority.or(Some(*priority)), text.clone())
                }
                None => {
                    self.warnings.insert(format!(
                        "the classtype `{name}` is not defined, so it stands for itself, with priority 3"
                    ));
                    about.category = name;
                }
            }
        }
        for (name, _) in
            self.loader.variables.iter().filter(|(name, _)| !self.syntax.variables.is_known(name))
        {
            self.warnings.insert(format!("the variable {name} has no effect, since no rule uses it"));
        }
        if self.unmet > 0 {
            self.warnings.insert(format!("`requires` leaves out {} of the rules", self.unmet));
        }
        let half_of = |rule: &Rule| self.request_halves.remove(&(rule.gid(), rule.sid(), rule.rev()));
        let halves: Vec<Rule> = self.rules.iter().filter_map(half_of).collect();
        self.rules.extend(halves);
        self.rules.sort_by_cached_key(Rule::rank);
        let mut index = Index::new(self.rules, &self.syntax.catalog).map_err(too_large)?;
        index.saved = self.syntax.feeds.saved();
        index.names = self.syntax.names;
        let tests_rate =
            index.rules.iter().flat_map(|rule| &rule.bits).any(|bit| matches!(bit, Bit::Elephant(_)));
        index.elephant_rate = self.syntax.elephant_rate.filter(|_| tests_rate);
        let warnings = self.warnings.into_iter().collect();
        Ok(RuleSet { protocols: PhantomData, index: index.into(), skipped: self.skipped, warnings })
    }
}

fn too_long(place: Place) -> (Place, Fault) {
    (place, Fault::new("syntax", format!("it is longer than {MAX_RULE} bytes")))
}
