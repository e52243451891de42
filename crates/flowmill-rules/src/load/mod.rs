//! Loading a set of rules, and telling what was left out.

mod classes;
mod files;
mod loading;

use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flowmill_core::internal::{Protocol, ProtocolSet};
use flowmill_core::{Detector, Parser};
use foldhash::HashSet;

use crate::compile::Index;
use crate::rule::Rule;
use crate::syntax::Variables;
use crate::tuning::FileKind;
pub(crate) use files::read as read_file;
use loading::Loading;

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
            data_folder: None,
            is_strict: false,
            dfa_states: 5000,
            known_by_default: PhantomData,
        }
    }

    /// The rules that were loaded, in the order in which they are tried.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Rule> {
        let rules = &self.index.rules;
        rules[rules.partition_point(|rule| rule.is_request_half)..].iter()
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
    /// A file of this kind, whatever its name.
    File(PathBuf, FileKind),
    Text(String),
}

/// Where rules come from and how they are read. It ends in [`load`](Self::load).
#[derive(Clone, Debug)]
#[must_use]
pub struct RuleSetLoader<P> {
    sources: Vec<Source>,
    variables: Vec<(String, String)>,
    protocols: Vec<Protocol>,
    data_folder: Option<PathBuf>,
    is_strict: bool,
    dfa_states: usize,
    known_by_default: PhantomData<fn() -> P>,
}

impl<P> RuleSetLoader<P> {
    /// Adds a file, or the `.rules` files of a folder. Files of tuning are known by their names, here and in a folder:
    /// `classification.config`, `threshold.config`, `disable.conf`, `enable.conf`, `drop.conf`, `modify.conf`,
    /// `suricata.yaml`, and for `iprep`, `categories.txt` and `reputation.list`.
    pub fn path(mut self, path: impl AsRef<Path>) -> Self {
        self.sources.push(Source::Path(path.as_ref().into()));
        self
    }

    /// Adds a `threshold.config` of any name.
    pub fn threshold_file(mut self, path: impl AsRef<Path>) -> Self {
        self.sources.push(Source::File(path.as_ref().into(), FileKind::Statements));
        self
    }

    /// Takes the variables, the datasets and the files of reputations from a `suricata.yaml` of any name.
    pub fn suricata_config(mut self, path: impl AsRef<Path>) -> Self {
        self.sources.push(Source::File(path.as_ref().into(), FileKind::Settings));
        self
    }

    /// Sets the folder of the files that datasets name. No rule can name one outside it. The default is the folder of
    /// the rule's own file.
    pub fn data_folder(self, path: impl AsRef<Path>) -> Self {
        Self { data_folder: Some(path.as_ref().into()), ..self }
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
        Loading::new(&self)?.run()
    }
}
