//! The keywords `dataset`, `datarep` and `iprep`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use flowmill_core::Direction;

use super::Parsed;
use super::draft::Draft;
use super::values::{compare, items, look_up, negation, unknown, word_and_rest};
use crate::condition::{Condition, CountryTest, Directions, Reputation};
use crate::feeds::{Definition, KeyType, Lookup, Operation};
use crate::program::Op;

const OPERATIONS: &[(&str, Operation)] = &[
    ("isset", Operation::IsSet(true)),
    ("isnotset", Operation::IsSet(false)),
    ("set", Operation::Set(true)),
    ("unset", Operation::Set(false)),
];
/// Which of the source and the destination must pass. The source stands for the direction to the server.
const ENDS: &[(&str, Directions)] = &[
    ("src", Directions::Only(Direction::ToServer)),
    ("dst", Directions::Only(Direction::ToClient)),
    ("dest", Directions::Only(Direction::ToClient)),
    ("any", Directions::Either),
    ("both", Directions::Both),
];

impl Draft<'_> {
    /// Returns whether the keyword is one of these.
    pub(super) fn feed_option(&mut self, keyword: &str, value: &str) -> Parsed<bool> {
        let mut items = items(value);
        let mut next = || items.next().unwrap_or_default();
        let (name, operation) = match keyword {
            "dataset" => {
                let operation = look_up(OPERATIONS, next())?;
                (next(), operation)
            }
            "datarep" => (next(), Operation::Reputation(compare(&[next(), next()].concat())?)),
            "geoip" => return self.add_countries(value.trim_matches('"')).map(|()| true),
            "iprep" => {
                let ends = look_up(ENDS, next())?;
                let table = self.syntax.feeds.reputations.clone();
                let category = table.category(next()).ok_or("no file of categories has this one")?;
                let test = [next(), next()].concat().to_ascii_lowercase();
                let scores = match &*test {
                    "isset" => Some(compare(">=0")?),
                    "isnotset" => None,
                    _ => Some(compare(&test)?),
                };
                let reputation = Reputation { table, category, ends, scores };
                self.rule.conditions.push(Condition::Reputation(reputation.into()));
                return Ok(true);
            }
            _ => return Ok(false),
        };
        self.add_lookup(name, operation, items).map(|()| true)
    }

    fn add_lookup<'a>(
        &mut self,
        name: &str,
        operation: Operation,
        options: impl Iterator<Item = &'a str>,
    ) -> Parsed {
        if self.sticky == 0 {
            return Err("it must follow a sticky buffer".into());
        }
        let feeds = &self.syntax.feeds;
        let mut definition = Definition::default();
        let mut is_json = false;
        let mut matches_subdomains = false;
        let mut context_key: Option<Arc<str>> = None;
        for (word, rest) in options.map(word_and_rest) {
            match &*word {
                "type" => definition.key_type = Some(KeyType::named(rest)?),
                "load" => definition.load = Some(feeds.locate(rest, false)?),
                "save" => definition.save = Some(feeds.locate(rest, true)?),
                "state" => {
                    definition.save = Some(feeds.locate(rest, true)?);
                    definition.load = definition.save.clone();
                }
                "format" => {
                    let formats =
                        [("csv", (false, false)), ("json", (true, false)), ("ndjson", (true, true))];
                    (is_json, definition.layout.has_json_lines) = look_up(&formats, rest)?;
                }
                "value_key" => definition.layout.value_key = Some(rest.into()),
                "array_key" => definition.layout.array_key = Some(rest.into()),
                "remove_key" => definition.layout.removes_key = true,
                "context_key" => context_key = Some(rest.into()),
                "match" => matches_subdomains = look_up(&[("subdomain", true), ("exact", false)], rest)?,
                // A table takes the memory that its entries need.
                "memcap" | "hashsize" => {}
                _ => return unknown(&word),
            }
        }
        if is_json != definition.layout.value_key.is_some() {
            return Err("`value_key` and a `format` of JSON need each other".into());
        }
        let dataset = self.syntax.feeds.dataset((name, self.syntax.name('d', name)?), definition)?;
        if let Operation::Set(_) = operation {
            if matches_subdomains || dataset.is_json {
                return Err("only `isset` and `isnotset` work with JSON or with subdomains".into());
            }
            dataset.is_changed_by_rules.store(true, Relaxed);
        }
        let context_key = context_key.filter(|_| dataset.is_json);
        self.push(
            self.sticky,
            Op::Lookup(Arc::new(Lookup { dataset, operation, matches_subdomains, context_key })),
        );
        Ok(())
    }

    /// Codes of countries, perhaps after `!`. The end that they are for may come first, and is `any` otherwise.
    fn add_countries(&mut self, value: &str) -> Parsed {
        let named =
            value.split_once(',').and_then(|(word, rest)| Some((look_up(ENDS, word.trim()).ok()?, rest)));
        let (ends, list) = named.unwrap_or((Directions::Either, value));
        let (is_negated, list) = negation(list.trim());
        let codes: Vec<String> = items(list).map(|code| code.trim_start_matches('!').into()).collect();
        if let Some(wrong) = codes.iter().find(|code| code.len() != 2) {
            return unknown(wrong);
        }
        let database = self.syntax.feeds.countries()?;
        self.rule
            .conditions
            .push(Condition::Country(CountryTest { database, ends, codes, is_negated }.into()));
        Ok(())
    }
}
