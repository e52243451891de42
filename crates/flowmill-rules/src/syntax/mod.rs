//! From the text of a rule to a [`Rule`].

mod conditions;
mod draft;
mod feeds;
mod files;
mod flows;
mod halves;
mod header;
mod numbers;
mod payload;
pub(crate) mod rates;
mod requires;
mod transforms;
pub(crate) mod values;

use std::borrow::Cow;
use std::sync::Arc;

use flowmill_core::Direction;
use flowmill_core::internal::Label;
use foldhash::HashMap;

use crate::catalog::Catalog;
use crate::feeds::Feeds;
use crate::memory::{ElephantRate, Name, name_of};
use crate::regex::{Options, Regex};
use crate::rule::Rule;
use draft::{Draft, UNKNOWN_KEYWORD};
pub(crate) use header::{Variables, split_outside};

/// The most options in a rule, which bounds the depth of its search. Real rules have under a hundred.
const MAX_OPTIONS: usize = 1000;

/// Why a rule cannot be used.
pub(crate) struct Fault {
    /// The keyword at fault, or else `header` or `syntax`.
    pub keyword: String,
    pub reason: String,
}

impl Fault {
    pub(crate) fn new(keyword: &str, reason: impl Into<String>) -> Self {
        Self { keyword: keyword.into(), reason: reason.into() }
    }
}

/// What is wrong with a value, if anything.
type Parsed<T = ()> = Result<T, String>;

/// What the rules of a set have in common.
pub(crate) struct Syntax {
    pub variables: Variables,
    dfa_states: usize,
    pub catalog: Catalog,
    pub feeds: Feeds,
    pub elephant_rate: Option<ElephantRate>,
    /// The names of flow bits, and as `true` of integers.
    pub names: HashMap<Name, (Box<str>, bool)>,
    regexes: HashMap<(String, Options), Arc<Regex>>,
}

impl Syntax {
    pub(crate) fn new(catalog: Catalog, dfa_states: usize) -> Self {
        Self {
            variables: Variables::default(),
            dfa_states,
            catalog,
            feeds: Feeds::default(),
            elephant_rate: None,
            names: HashMap::default(),
            regexes: HashMap::default(),
        }
    }

    /// What a text stands for: mostly one rule, for `=>` its two halves, and none if it `requires` what is not there.
    pub(crate) fn rules(&mut self, text: &str) -> Result<Vec<Rule>, Fault> {
        let (header, options) =
            text.split_once('(').ok_or_else(|| Fault::new("syntax", "this is no rule: it has no `(`"))?;
        if options.contains("requires")
            && !self.meets_requirements(options).map_err(|reason| Fault::new("requires", reason))?
        {
            return Ok(Vec::new());
        }
        let halves: &[Option<Direction>] =
            if header.contains("=>") { &Direction::BOTH.map(Some) } else { &[None] };
        halves.iter().map(|&half| self.rule(header, options, half)).collect()
    }

    /// This is asked first, since a rule for another engine may have keywords that this one lacks.
    fn meets_requirements(&mut self, mut options: &str) -> Parsed<bool> {
        while let Some(option) = next_option(&mut options).filter(|option| !option.trim().is_empty()) {
            let mut has_keyword =
                |name: &str| Draft::new(self, None).option(name, "") != Err(UNKNOWN_KEYWORD.into());
            if let Some((keyword, value)) = option.split_once(':')
                && keyword.trim() == "requires"
                && !requires::are_met(value, &mut has_keyword)?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn rule(&mut self, header: &str, mut rest: &str, half: Option<Direction>) -> Result<Rule, Fault> {
        let mut draft = Draft::new(self, half);
        draft.header(header).map_err(|reason| Fault::new("header", reason))?;
        for _ in 0..=MAX_OPTIONS {
            rest = rest.trim_start();
            if let Some(after) = rest.strip_prefix(')').map(str::trim_start) {
                return match after.is_empty() || after.starts_with('#') {
                    true => draft.finish(),
                    false => Err(Fault::new("syntax", "there is more after the closing `)`")),
                };
            }
            let option = next_option(&mut rest).ok_or_else(|| {
                Fault::new("syntax", "the closing `)` is missing; end a line with `\\` to go on in the next")
            })?;
            let (keyword, value) = option.split_once(':').unwrap_or((option, ""));
            let mut keyword = Cow::from(keyword.trim());
            if keyword.bytes().any(|byte| byte.is_ascii_uppercase()) {
                keyword.to_mut().make_ascii_lowercase();
            }
            if !keyword.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
                return Err(Fault::new("syntax", format!("`{}` is no keyword", values::excerpt(&keyword))));
            }
            draft.option(&keyword, value.trim()).map_err(|reason| Fault::new(&keyword, reason))?;
        }
        Err(Fault::new("syntax", format!("it has more than {MAX_OPTIONS} options")))
    }

    /// The [number](name_of) for a name that a rule has written.
    fn name(&self, kind: char, name: &str) -> Parsed<Name> {
        if name.trim().is_empty() {
            return Err("a name is missing".into());
        }
        Ok(name_of(kind, name.trim()))
    }

    /// The same for a name that alerts show if it is one of a flow.
    fn shown_name(&mut self, kind: char, text: &str) -> Parsed<Name> {
        let name = self.name(kind, text)?;
        if kind != 'x' {
            self.names.entry(name).or_insert_with(|| (text.trim().into(), kind == 'i'));
        }
        Ok(name)
    }

    /// The protocols that a rule means by `name`.
    fn protocols(&self, name: &str) -> Parsed<Vec<Label>> {
        let labels: Vec<Label> = self.catalog.protocols_named(name).collect();
        if labels.is_empty() {
            return Err(format!("`{}` is no protocol that flowmill identifies", values::excerpt(name)));
        }
        Ok(labels)
    }
}

/// Takes the text up to the next `;` that has no backslash. The last option may do without.
fn next_option<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let is_escaped =
        |at: usize| rest.as_bytes()[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
    let end = memchr::memchr_iter(b';', rest.as_bytes()).find(|&at| !is_escaped(at));
    let (option, after) = match end {
        Some(end) => (&rest[..end], &rest[end + 1..]),
        None => rest.split_at(rest.rfind(')')?),
    };
    *rest = after;
    Some(option)
}

/// Finds the value of `sid` or `gid` in a rule without parsing it.
pub(crate) fn number_in(rule: &str, keyword: &str) -> Option<u32> {
    rule.rsplit([';', '(']).find_map(|option| {
        let (own, value) = option.split_once(':')?;
        own.trim().eq_ignore_ascii_case(keyword).then(|| value.trim().parse().ok())?
    })
}
