//! The sections of a lexer's source: definitions, then rules with their conditions and actions.

use regex_syntax::hir::Hir;

use crate::expression::{Cursor, Expressions, Flags, Read};
use flowmill_match::PatternError;
use flowmill_match::internal::all_lines;

const MAX_CONDITIONS: usize = 128;
/// Options that only shape the C code that FLEX writes.
const HARMLESS_OPTIONS: [&str; 10] = [
    "noyywrap",
    "8bit",
    "nounput",
    "noinput",
    "nodefault",
    "warn",
    "batch",
    "interactive",
    "never-interactive",
    "reentrant",
];

/// What a rule does when it wins.
#[derive(Clone, Default)]
pub(crate) struct Action {
    pub begin: Option<u8>,
    pub name: Option<Box<str>>,
    /// The bytes at the end of the match that are only context.
    pub context: usize,
}

pub(crate) struct Rule {
    pub conditions: Vec<u8>,
    pub needs_line_start: bool,
    pub pattern: Hir,
    pub action: Action,
}

pub(crate) struct Rules {
    pub conditions: Vec<String>,
    pub rules: Vec<Rule>,
}

struct Reader<'a> {
    lines: std::vec::IntoIter<(u32, &'a str)>,
    expressions: Expressions<'a>,
    flags: Flags,
    /// With whether rules without conditions apply in each.
    conditions: Vec<(&'a str, bool)>,
    rules: Vec<Rule>,
}

pub(crate) fn read(source: &str) -> Read<Rules> {
    let lines = all_lines(source)?.collect::<Vec<_>>().into_iter();
    let (expressions, flags, rules) = Default::default();
    let mut reader = Reader { lines, expressions, flags, conditions: vec![("INITIAL", true)], rules };
    reader.definitions()?;
    reader.rules()?;
    if reader.rules.is_empty() {
        return Err(PatternError::new(None, "holds no rule; rules follow a line of %%"));
    }
    Ok(Rules {
        conditions: reader.conditions.iter().map(|condition| condition.0.into()).collect(),
        rules: reader.rules,
    })
}

impl<'a> Reader<'a> {
    /// Skips white space and comments, which may go on over lines.
    fn skip_blank(&mut self, at: &mut Cursor<'a>) -> Read<()> {
        loop {
            let start = *at.skip_spaces();
            if at.take("//") {
                at.rest = &[];
            } else if !at.take("/*") {
                return Ok(());
            } else {
                while !at.take("*/") {
                    if at.rest.split_off_first().is_none() {
                        *at = Cursor::new(
                            self.lines.next().ok_or_else(|| start.fault("this comment is never closed"))?,
                        );
                    }
                }
            }
        }
    }

    /// The next line with more than comments. A block of C between `%{` and `%}` is passed over.
    fn line(&mut self) -> Read<Option<Cursor<'a>>> {
        while let Some(mut at) = self.lines.next().map(Cursor::new) {
            self.skip_blank(&mut at)?;
            if at.rest.starts_with(b"%{") {
                self.lines
                    .find(|line| line.1.trim() == "%}")
                    .ok_or_else(|| at.fault("this %{ is never closed"))?;
            } else if !at.rest.is_empty() {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    fn definitions(&mut self) -> Read<()> {
        while let Some(mut at) = self.line()?.filter(|at| !at.rest.starts_with(b"%%")) {
            let start = at;
            let (is_directive, name) = (at.take("%"), at.name());
            if is_directive {
                self.directive(name, start, at)?;
            } else if name.is_empty() || !at.rest.starts_with(b" ") && !at.rest.starts_with(b"\t") {
                return Err(start.fault("expected a name and its pattern; rules follow a line of %%"));
            } else if self.expressions.definitions.insert(name, *at.skip_spaces()).is_some() {
                return Err(start.fault(format!("{name} is defined twice")));
            }
        }
        Ok(())
    }

    fn directive(&mut self, directive: &str, start: Cursor<'a>, mut at: Cursor<'a>) -> Read<()> {
        loop {
            self.skip_blank(&mut at)?;
            let (place, word) = (at, at.name());
            match (directive.to_ascii_lowercase().as_str(), word) {
                ("x" | "s" | "option", "") if at.rest.is_empty() => return Ok(()),
                ("x" | "s" | "option", "") => return Err(place.fault("expected a name")),
                ("x" | "s", _) if self.conditions.iter().any(|known| known.0 == word) => {
                    return Err(place.fault(format!("{word} is declared twice")));
                }
                ("x" | "s", _) if self.conditions.len() == MAX_CONDITIONS => {
                    return Err(place.fault(format!("there are more than {MAX_CONDITIONS} start conditions")));
                }
                (kind @ ("x" | "s"), _) => self.conditions.push((word, kind == "s")),
                ("option", "caseless" | "case-insensitive") => self.flags.is_caseless = true,
                ("option", _) if HARMLESS_OPTIONS.contains(&word) => {}
                ("option", _) => return Err(place.fault(format!("the option {word} is not supported"))),
                _ => return Err(start.fault("expected %x, %s, %option or %%")),
            }
        }
    }

    fn condition(&self, at: &mut Cursor<'a>) -> Read<u8> {
        let (start, name) = (*at, at.name());
        let place = self.conditions.iter().position(|known| known.0 == name).or((name == "0").then_some(0));
        place
            .map(|place| place as u8)
            .ok_or_else(|| start.fault(format!("`{name}` is no start condition; declare it with %x or %s")))
    }

    /// `<A,B>` or `<*>`, if that comes next.
    fn condition_list(&self, at: &mut Cursor<'a>) -> Read<Vec<u8>> {
        let mut list = Vec::new();
        if at.take("<*>") {
            list.extend(0..self.conditions.len() as u8);
        } else if !at.rest.starts_with(b"<<") && at.take("<") {
            while list.is_empty() || at.take(",") {
                list.push(self.condition(at)?);
            }
            at.take(">").then_some(()).ok_or_else(|| at.fault("expected , or >"))?;
        }
        Ok(list)
    }

    fn rules(&mut self) -> Read<()> {
        // The open `<A>{` scopes, and how many rules wait for the action after their `|`.
        let (mut scopes, mut waiting): (Vec<(Vec<u8>, Cursor<'a>)>, _) = (Vec::new(), Vec::new());
        while let Some(mut at) = self.line()?.filter(|at| !at.rest.starts_with(b"%%")) {
            let start = at;
            if at.rest.trim_ascii_end() == b"}" && scopes.pop().is_some() {
                continue;
            }
            let mut conditions = self.condition_list(&mut at)?;
            if !conditions.is_empty() && matches!(at.rest.trim_ascii(), [b'{'] | [b'{', b' ' | b'\t', ..]) {
                scopes.push((conditions, start));
                continue;
            }
            conditions.extend(scopes.iter().flat_map(|scope| &scope.0));
            if conditions.is_empty() {
                conditions
                    .extend((0..).zip(&self.conditions).filter(|(_, known)| known.1).map(|(index, _)| index));
            }
            let needs_line_start = at.take("^");
            let (pattern, context) = self.pattern(&mut at)?;
            self.rules.push(Rule {
                conditions,
                needs_line_start,
                pattern,
                action: Action { context, ..Action::default() },
            });
            waiting.push(start);
            if !at.skip_spaces().take("|") {
                let action = self.action(at)?;
                for rule in self.rules.iter_mut().rev().take(std::mem::take(&mut waiting).len()) {
                    rule.action = Action { context: rule.action.context, ..action.clone() };
                }
            }
        }
        match (scopes.last(), waiting.last()) {
            (Some((_, start)), _) => Err(start.fault("this scope is never closed")),
            (_, Some(start)) => Err(start.fault("no rule follows whose action this one could share")),
            _ => Ok(()),
        }
    }

    /// A pattern with its trailing context, and the length of that.
    fn pattern(&mut self, at: &mut Cursor<'a>) -> Read<(Hir, usize)> {
        let start = *at;
        if at.rest.starts_with(b"<<EOF>>") {
            return Err(at.fault("<<EOF>> is not supported; the end of a stream is a call of `finish`"));
        }
        let head = self.expressions.alternatives(at, self.flags)?;
        let tail = match () {
            () if at.take("$") => Hir::literal(*b"\n"),
            () if at.take("/") => self.expressions.alternatives(at, self.flags)?,
            () => Hir::empty(),
        };
        let context =
            tail.properties().maximum_len().filter(|&len| Some(len) == tail.properties().minimum_len());
        match (context, at.rest) {
            (_, [other, ..]) if !other.is_ascii_whitespace() => {
                Err(at.fault("this ends nothing; quote it to match it"))
            }
            (None, _) => Err(start.fault("trailing context must have a fixed length")),
            (Some(1..), _) if head.properties().minimum_len() == Some(0) => {
                Err(start.fault("what comes before trailing context must not be able to be empty"))
            }
            (Some(context), _) => Ok((Hir::concat(vec![head, tail]), context)),
        }
    }

    fn action(&mut self, mut at: Cursor<'a>) -> Read<Action> {
        let (start, is_block, mut action) = (at, at.take("{"), Action::default());
        loop {
            self.skip_blank(&mut at)?;
            let place = at;
            if at.rest.is_empty() && is_block {
                at = Cursor::new(self.lines.next().ok_or_else(|| start.fault("this { is never closed"))?);
            } else if at.rest.is_empty() {
                return Ok(action);
            } else if is_block && at.take("}") {
                at.take(";");
                self.skip_blank(&mut at)?;
                return at
                    .rest
                    .is_empty()
                    .then_some(action)
                    .ok_or_else(|| at.fault("expected the end of the line"));
            } else if !at.take(";") {
                let verb = at.name();
                let is_bracketed = at.skip_spaces().take("(");
                match (verb, at.skip_spaces()) {
                    _ if action.name.is_some() => return Err(place.fault("nothing runs after `return`")),
                    ("BEGIN", at) => action.begin = Some(self.condition(at)?),
                    ("return", at) => {
                        action.name = Some(
                            Some(at.name())
                                .filter(|name| !name.is_empty())
                                .ok_or_else(|| at.fault("expected a token's name"))?
                                .into(),
                        );
                    }
                    _ => {
                        return Err(
                            place.fault("an action holds only `BEGIN(CONDITION);` and `return NAME;`")
                        );
                    }
                }
                if is_bracketed && !at.skip_spaces().take(")") {
                    return Err(at.fault("expected )"));
                }
            }
        }
    }
}
