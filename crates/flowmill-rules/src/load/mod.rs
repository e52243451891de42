//! Loading a set of rules, and telling what was left out.

mod classes;
mod files;

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flowmill_core::internal::{Protocol, ProtocolSet};
use flowmill_core::{Detector, Parser};
use foldhash::{HashMap, HashSet};

use crate::catalog::Catalog;
use crate::compile::Index;
use crate::rule::Rule;
use crate::syntax::{Fault, Syntax, Variables};
use classes::Classes;

const MAX_RULES: usize = 1 << 20;
const MAX_RULE: usize = 1 << 20;

/// Why no rules were loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RuleError {
    /// A file cannot be read, or is no rule file.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A variable was given a value that is neither addresses nor ports.
    #[error("the variable {name}: {reason}")]
    #[non_exhaustive]
    Variable {
        /// Its name.
        name: String,
        /// What is wrong with the value.
        reason: String,
    },
    /// Loading was [strict](RuleSetLoader::strict), and this is the first rule that cannot be used.
    #[error("{0}")]
    Skipped(SkippedRule),
    /// The rules together are past a limit.
    #[error("{0}")]
    TooLarge(String),
}

/// A rule that was left out, whole.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SkippedRule {
    /// Its file, or `<text>` for rules that were given as text.
    pub path: PathBuf,
    /// Its first line, from 1.
    pub line: usize,
    /// Its `sid`, if that can be read.
    pub sid: Option<u32>,
    /// The keyword at fault, or else `header` or `syntax`.
    pub keyword: String,
    /// What is wrong or not supported.
    pub reason: String,
}

/// Such as `local.rules:7: lua: this keyword is not supported`.
impl fmt::Display for SkippedRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}: {}", self.path.display(), self.line, self.keyword, self.reason)
    }
}

/// Suricata or Snort 2 rules, compiled once and shared by all pipelines. [`Ids`](crate::Ids) runs them.
///
/// The project's `docs/rules.md` has the language. `P` stands for the protocols that they know by default.
#[derive(Clone)]
pub struct RuleSet<P> {
    protocols: PhantomData<fn() -> P>,
    pub(crate) index: Arc<Index>,
    skipped: Vec<SkippedRule>,
    warnings: Vec<String>,
}

impl<P: ProtocolSet> RuleSet<P> {
    /// Loads a file, or each `.rules` file of a folder. Rules that cannot be used are [skipped](Self::skipped).
    pub fn from_path(path: impl AsRef<Path>) -> Result<Self, RuleError> {
        Self::loader().path(path).load()
    }

    /// Loads rules that a program has made or holds, and fails if any cannot be used.
    pub fn parse(text: &str) -> Result<Self, RuleError> {
        Self::loader().strict(true).text(text).load()
    }

    /// Starts on several sources, or on other settings.
    pub fn loader() -> RuleSetLoader<P> {
        RuleSetLoader {
            sources: Vec::new(),
            variables: Vec::new(),
            protocols: P::protocols(),
            is_strict: false,
            dfa_states: 5000,
            known_by_default: PhantomData,
        }
    }

    /// The rules that were loaded, in the order in which they are tried.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Rule> {
        self.index.rules.iter()
    }

    /// The rules that were left out.
    pub fn skipped(&self) -> &[SkippedRule] {
        &self.skipped
    }

    /// A rule that was left out here, and that is or may be one of the `running` rules, as after a typo. Check
    /// for it before a [reload](crate::Ids::reload). A rule that was deleted or commented out does not count.
    pub fn disarms(&self, running: &Self) -> Option<&SkippedRule> {
        let loaded: HashSet<u32> = self.iter().map(Rule::sid).collect();
        let lost: HashSet<u32> = running.iter().map(Rule::sid).filter(|sid| !loaded.contains(sid)).collect();
        let old_faults: HashSet<(&Path, &str)> = running
            .skipped
            .iter()
            .filter(|old| old.sid.is_none())
            .map(|old| (&*old.path, &*old.reason))
            .collect();
        self.skipped.iter().find(|skipped| match skipped.sid {
            Some(sid) => lost.contains(&sid),
            None => !lost.is_empty() && !old_faults.contains(&(&*skipped.path, &*skipped.reason)),
        })
    }

    /// What may not work as the rules' authors meant, though they were loaded.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl<P: ProtocolSet> fmt::Debug for RuleSet<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rules({} loaded, {} skipped)", self.iter().len(), self.skipped.len())
    }
}

#[derive(Clone, Debug)]
enum Source {
    Path(PathBuf),
    Text(String),
}

/// Where rules come from and how they are read. It ends in [`load`](Self::load).
#[derive(Clone, Debug)]
#[must_use]
pub struct RuleSetLoader<P> {
    sources: Vec<Source>,
    variables: Vec<(String, String)>,
    protocols: Vec<Protocol>,
    is_strict: bool,
    dfa_states: usize,
    known_by_default: PhantomData<fn() -> P>,
}

impl<P> RuleSetLoader<P> {
    /// Adds a file, or the `.rules` files and the `classification.config` of a folder.
    pub fn path(mut self, path: impl AsRef<Path>) -> Self {
        self.sources.push(Source::Path(path.as_ref().into()));
        self
    }

    /// Adds what could be the text of a file.
    pub fn text(mut self, text: impl Into<String>) -> Self {
        self.sources.push(Source::Text(text.into()));
        self
    }

    /// Sets a variable, as in `.var("HOME_NET", "[192.0.2.0/24, 2001:db8::/32]")`, whatever the files say.
    pub fn var(mut self, name: &str, value: &str) -> Self {
        self.variables.push((Variables::key(name), value.into()));
        self
    }

    /// Lets rules name the protocol of a parser that the engine will have, and use its fields as keywords.
    /// As in the engine, it replaces any protocol with the same name.
    pub fn parser<T: Parser>(self) -> Self {
        self.protocol(Protocol::of_parser::<T>())
    }

    /// The same for a protocol that is only recognised.
    pub fn detector(self, detector: &Detector) -> Self {
        self.protocol(Protocol::of_detector(detector))
    }

    fn protocol(mut self, protocol: Protocol) -> Self {
        self.protocols.retain(|earlier| earlier.name != protocol.name);
        self.protocols.push(protocol);
        self
    }

    /// Whether a rule that cannot be used fails the loading. The default is no: it is skipped.
    pub fn strict(self, is_strict: bool) -> Self {
        Self { is_strict, ..self }
    }

    /// Sets the most states in an expression's DFA. Larger ones run on slower engines, with the same
    /// results. The default is 5,000.
    pub fn dfa_states(self, dfa_states: usize) -> Self {
        Self { dfa_states, ..self }
    }

    /// Reads and compiles the rules.
    pub fn load(self) -> Result<RuleSet<P>, RuleError> {
        let catalog = Catalog::new(self.protocols.clone()).map_err(too_large)?;
        let mut syntax = Syntax::new(catalog, self.dfa_states);
        self.variables.iter().for_each(|(name, value)| syntax.variables.set(name, value));
        let mut loading = Loading {
            settings: &self,
            syntax,
            classes: Classes::default(),
            rules: Vec::new(),
            places: HashMap::default(),
            skipped: Vec::new(),
        };
        for source in &self.sources {
            match source {
                Source::Text(text) => loading.add(Path::new("<text>").into(), text.as_bytes())?,
                Source::Path(path) => {
                    for file in files::list(path).map_err(|error| bad_file(path, error))? {
                        let bytes = files::read(&file).map_err(|error| bad_file(&file, error))?;
                        loading.add(file.into(), &bytes)?;
                    }
                }
            }
        }
        for (name, _) in &self.variables {
            loading
                .syntax
                .variables
                .check(name)
                .map_err(|reason| RuleError::Variable { name: name.clone(), reason })?;
        }
        loading.finish()
    }
}

/// Finds the `sid` in a rule that cannot be parsed.
fn sid_of(statement: &[u8]) -> Option<u32> {
    String::from_utf8_lossy(statement).rsplit([';', '(']).find_map(|option| {
        let (keyword, value) = option.split_once(':')?;
        keyword.trim().eq_ignore_ascii_case("sid").then(|| value.trim().parse().ok())?
    })
}

fn too_large(reason: impl ToString) -> RuleError {
    RuleError::TooLarge(reason.to_string())
}

fn bad_file(path: &Path, reason: impl ToString) -> RuleError {
    RuleError::File { path: path.into(), reason: reason.to_string() }
}

/// A file, and a line of it.
type Place = (Arc<Path>, usize);

struct Loading<'a, P> {
    settings: &'a RuleSetLoader<P>,
    syntax: Syntax,
    classes: Classes,
    rules: Vec<Rule>,
    /// For each gid and sid, its rule's index and where that stands.
    places: HashMap<(u32, u32), (usize, Place)>,
    skipped: Vec<SkippedRule>,
}

impl<P> Loading<'_, P> {
    fn add(&mut self, path: Arc<Path>, bytes: &[u8]) -> Result<(), RuleError> {
        files::check(bytes).map_err(|reason| bad_file(&path, reason))?;
        for (line, statement) in files::statements(bytes) {
            if let Err(((path, line), Fault { keyword, reason })) =
                self.statement(&statement, (path.clone(), line))
            {
                self.skipped.push(SkippedRule {
                    path: path.to_path_buf(),
                    line,
                    sid: sid_of(&statement),
                    keyword,
                    reason,
                });
            }
            if self.rules.len() + self.skipped.len() > MAX_RULES {
                return Err(bad_file(&path, format!("there are more than {MAX_RULES} rules")));
            }
        }
        Ok(())
    }

    /// On failure it tells which rule is left out, which may be an earlier one.
    fn statement(&mut self, bytes: &[u8], place: Place) -> Result<(), (Place, Fault)> {
        let fault = |keyword: &str, reason: &str| (place.clone(), Fault::new(keyword, reason));
        if bytes.len() > MAX_RULE {
            return Err(fault("syntax", &format!("it is longer than {MAX_RULE} bytes")));
        }
        let text = str::from_utf8(bytes)
            .map_err(|_| fault("syntax", "it is not UTF-8; write other bytes as |XX|"))?
            .trim();
        let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        match (&*word.to_ascii_lowercase(), rest.trim_start()) {
            ("var" | "ipvar" | "portvar", rest) => {
                let (name, value) = rest
                    .split_once(char::is_whitespace)
                    .ok_or_else(|| fault("var", "it must be `var NAME VALUE`"))?;
                if self.settings.variables.iter().all(|given| given.0 != Variables::key(name)) {
                    self.syntax.variables.set(name, value.split('#').next().unwrap_or_default());
                }
                Ok(())
            }
            ("config", rest) => {
                let class = rest
                    .split_once(':')
                    .filter(|(what, _)| what.trim().eq_ignore_ascii_case("classification"));
                let defined = class.and_then(|(_, class)| self.classes.define(class.split('#').next()?));
                defined.ok_or_else(|| {
                    fault("config", "only `config classification: NAME, DESCRIPTION, PRIORITY` is supported")
                })
            }
            (_, rest) => {
                // Only variables that the caller has set can be mistyped, and mostly there are none.
                if !self.settings.variables.is_empty() {
                    self.syntax.variables.note_mentions(rest.split('(').next().unwrap_or_default());
                }
                let rule = self.syntax.rule(text).map_err(|fault| (place.clone(), fault))?;
                self.keep(rule, place)
            }
        }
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

    fn finish(mut self) -> Result<RuleSet<P>, RuleError> {
        if self.settings.is_strict && !self.skipped.is_empty() {
            return Err(RuleError::Skipped(self.skipped.swap_remove(0)));
        }
        let mut unknown = BTreeSet::new();
        for about in self.rules.iter_mut().map(|rule| &mut *rule.about) {
            let Some(name) = about.class.take() else { continue };
            match self.classes.get(&name) {
                Some((priority, text)) => {
                    (about.priority, about.category) = (about.priority.or(Some(*priority)), text.clone())
                }
                None => {
                    unknown.insert(format!(
                        "the classtype `{name}` is not defined, so it stands for itself, with priority 3"
                    ));
                    about.category = name;
                }
            }
        }
        for (name, _) in
            self.settings.variables.iter().filter(|(name, _)| !self.syntax.variables.is_known(name))
        {
            unknown.insert(format!("the variable {name} has no effect, since no rule uses it"));
        }
        self.rules.sort_by_cached_key(Rule::rank);
        let index = Index::new(self.rules, &self.syntax.catalog).map_err(too_large)?;
        Ok(RuleSet {
            protocols: PhantomData,
            index: index.into(),
            skipped: self.skipped,
            warnings: unknown.into_iter().collect(),
        })
    }
}
