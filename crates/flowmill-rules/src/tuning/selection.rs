//! suricata-update's `disable.conf`, `enable.conf`, `drop.conf` and `modify.conf`, which work on the text of rules.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use crate::syntax::number_in;

/// Each expression or pattern of names is tried on each rule.
const MOST_SEARCHES: usize = 2000;
/// A rule that edits have made longer than this is refused later, so they stop here.
const LONGEST_EDITED: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SelectionKind {
    Disable,
    Enable,
    Drop,
    Modify,
}

/// A rule as its file has it.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    /// Its gid and sid.
    id: Option<(u32, u32)>,
    file_name: &'a str,
    text: &'a str,
}

enum Search {
    Text(Regex),
    FileName(Regex),
}

impl Search {
    fn finds(&self, rule: Candidate<'_>) -> bool {
        match self {
            Self::Text(regex) => regex.is_match(rule.text),
            Self::FileName(regex) => regex.is_match(rule.file_name),
        }
    }
}

/// The rules that some lines name.
#[derive(Default)]
struct Matcher {
    ids: HashSet<(u32, u32)>,
    searches: Vec<Search>,
}

fn regex(text: &str, is_caseless: bool) -> Result<Regex, String> {
    // Python lets any punctuation be escaped, and to this engine these two would mean the ends of a word.
    let parts: Vec<String> =
        text.split(r"\\").map(|part| part.replace(r"\<", "<").replace(r"\>", ">")).collect();
    let text = parts.join(r"\\");
    let built = Regex::builder().syntax(syntax::Config::new().case_insensitive(is_caseless)).build(&text);
    built.map_err(|_| {
        "its regular expression is wrong or too large; look-around and back-references are not supported"
            .into()
    })
}

/// Whether a rule has the option `noalert` or `flowbits:noalert`, and not just that word in a text.
fn is_silent(rule: &str) -> bool {
    rule.split([';', '(']).any(|option| {
        let value = option.split_once(':').filter(|(keyword, _)| keyword.trim().ends_with("bits"));
        value.map_or(option, |(_, value)| value).trim().eq_ignore_ascii_case("noalert")
    })
}

/// `SID` or `GID:SID`.
fn parse_id(text: &str) -> Option<(u32, u32)> {
    let (gid, sid) = text.split_once(':').unwrap_or(("1", text));
    gid.trim().parse().ok().zip(sid.trim().parse().ok())
}

impl Matcher {
    fn add(&mut self, line: &str) -> Result<(), String> {
        let (kind, rest) = line.split_once(':').unwrap_or((line, ""));
        let rest = rest.trim();
        // In an expression, quotes stand for themselves.
        let unquoted = rest.trim_matches(['"', '\'']).trim();
        let search = match &*kind.trim().to_ascii_lowercase() {
            "re" | "group" | "filename" | "metadata" if unquoted.is_empty() => {
                return Err(format!("nothing follows `{kind}:`"));
            }
            "*" => Search::Text(regex("", false)?),
            "re" => Search::Text(regex(rest, true)?),
            "group" | "filename" => {
                let name = regex_syntax::escape(unquoted.rsplit('/').next().unwrap_or(unquoted));
                Search::FileName(regex(
                    &format!(r"^{}(\.rules)?$", name.replace(r"\*", ".*").replace(r"\?", ".")),
                    true,
                )?)
            }
            "metadata" => {
                let words: Vec<String> = unquoted.split_whitespace().map(regex_syntax::escape).collect();
                Search::Text(regex(&format!(r"metadata\s*:([^;]*,)?\s*{}\s*[,;]", words.join(r"\s+")), true)?)
            }
            _ => {
                for text in line.split(',').filter(|text| !text.trim().is_empty()) {
                    self.ids.insert(
                        parse_id(text).ok_or("it must be a sid, or start with re:, group: or metadata:")?,
                    );
                }
                return Ok(());
            }
        };
        self.searches.push(search);
        Ok(())
    }

    fn has(&self, rule: Candidate<'_>) -> bool {
        rule.id.is_some_and(|id| self.ids.contains(&id))
            || self.searches.iter().any(|search| search.finds(rule))
    }
}

struct Edit {
    searches: Vec<Search>,
    from: Regex,
    /// Groups are written as `${1}`.
    to: String,
}

impl Edit {
    fn apply(&self, text: &str) -> String {
        let mut edited = String::new();
        let mut end: usize = 0;
        for found in self.from.captures_iter(text) {
            let Some(whole) = found.get_match().filter(|_| edited.len() <= LONGEST_EDITED) else { break };
            edited += &text[end..whole.start()];
            found.interpolate_string_into(text, &self.to, &mut edited);
            end = whole.end();
        }
        edited + &text[end..]
    }
}

/// A replacement with Python's `\1`, or Oinkmaster's `${1}`, for groups. Any other `$` stands for itself.
fn replacement(text: &str) -> String {
    let mut out = String::new();
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next() {
        match (letter, letters.peek()) {
            ('\\', Some('0'..='9')) => out.extend(['$', '{'].into_iter().chain(letters.next()).chain(['}'])),
            ('\\', Some('\\')) => out.extend(letters.next()),
            ('\\', Some('$')) => {}
            ('$', next) if next != Some(&'{') => out += "$$",
            _ => out.push(letter),
        }
    }
    out
}

/// What is to become of a rule.
pub(crate) struct Selected<'a> {
    pub text: Cow<'a, str>,
    pub is_disabled: bool,
}

#[derive(Default)]
pub(crate) struct Selection {
    disabled: Matcher,
    enabled: Matcher,
    dropping: Matcher,
    edits: Vec<Edit>,
    /// The indices of the edits for each id, and of those that search for their rules.
    edits_by_id: HashMap<(u32, u32), Vec<usize>>,
    searching_edits: Vec<usize>,
    searches: usize,
    is_used: bool,
}

impl Selection {
    /// Takes a line of one of the files.
    pub(crate) fn add(&mut self, kind: SelectionKind, line: &str) -> Result<(), String> {
        self.is_used = true;
        let matcher = match kind {
            SelectionKind::Disable => &mut self.disabled,
            SelectionKind::Enable => &mut self.enabled,
            SelectionKind::Drop => &mut self.dropping,
            SelectionKind::Modify => return self.add_edit(line),
        };
        // In an expression, only a `#` after a space starts a comment.
        let is_expression = line.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("re:"));
        let before = matcher.searches.len();
        matcher.add(line.split(if is_expression { " #" } else { "#" }).next().unwrap_or_default().trim())?;
        self.searches += matcher.searches.len() - before;
        self.check_searches()
    }

    fn check_searches(&self) -> Result<(), String> {
        match self.searches {
            ..=MOST_SEARCHES => Ok(()),
            _ => Err(format!("more than {MOST_SEARCHES} lines search for their rules; name them by sid")),
        }
    }

    /// `RULES "FROM" "TO"`, or Oinkmaster's `modifysid RULES "FROM" | "TO"`.
    fn add_edit(&mut self, line: &str) -> Result<(), String> {
        let words = shlex::split(line).ok_or("a quote is not closed")?;
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let ([rules, from, to] | [_, rules, from, "|", to]) = words[..] else {
            return Err(r#"it must be `RULES "FROM" "TO"`"#.into());
        };
        let mut matcher = Matcher::default();
        matcher.add(rules)?;
        for id in matcher.ids {
            self.edits_by_id.entry(id).or_default().push(self.edits.len());
        }
        self.searching_edits.extend((!matcher.searches.is_empty()).then_some(self.edits.len()));
        self.searches += matcher.searches.len();
        self.edits.push(Edit { searches: matcher.searches, from: regex(from, false)?, to: replacement(to) });
        self.check_searches()
    }

    /// Whether a rule that is commented out may be wanted.
    pub(crate) fn enables_any(&self) -> bool {
        !self.enabled.ids.is_empty() || !self.enabled.searches.is_empty()
    }

    /// There is nothing for a rule that `is_commented` out and stays so. As in suricata-update, enabling outweighs disabling.
    pub(crate) fn select<'a>(
        &self,
        text: &'a str,
        file_name: &str,
        is_commented: bool,
    ) -> Option<Selected<'a>> {
        let mut selected = Selected { text: text.into(), is_disabled: false };
        if !self.is_used {
            return Some(selected);
        }
        let id = number_in(text, "sid").map(|sid| (number_in(text, "gid").unwrap_or(1), sid));
        let rule = Candidate { id, file_name, text };
        if is_commented && !(id.is_some() && self.enabled.has(rule)) {
            return None;
        }
        selected.is_disabled = self.disabled.has(rule) && !self.enabled.has(rule);
        // A rule that only sets a bit matches harmless traffic.
        if self.dropping.has(rule)
            && !is_silent(text)
            && let Some((action, rest)) = text.split_once(char::is_whitespace)
            && action.eq_ignore_ascii_case("alert")
        {
            selected.text = format!("drop {rest}").into();
        }
        let searching = self
            .searching_edits
            .iter()
            .filter(|&&edit| self.edits[edit].searches.iter().any(|search| search.finds(rule)));
        let mut edits: Vec<usize> = id
            .and_then(|id| self.edits_by_id.get(&id))
            .into_iter()
            .flatten()
            .chain(searching)
            .copied()
            .collect();
        edits.sort_unstable();
        for edit in edits {
            selected.text = self.edits[edit].apply(&selected.text).into();
        }
        Some(selected)
    }
}
