//! The keywords about files that are not buffers: `fileext`, `filesize`, the lists of hashes and `filestore`.

use flowmill_core::{Direction, FileHash};

use super::Parsed;
use super::draft::Draft;
use super::values::{compare, in_quotes, items, look_up, negation};
use crate::file_test::{FileTest, Filestore};

const DIRECTIONS: &[(&str, [bool; 2])] = &[
    ("request", [true, false]),
    ("to_server", [true, false]),
    ("response", [false, true]),
    ("to_client", [false, true]),
    ("both", [true; 2]),
];

/// The direction that the value of a rule with `=>` may start with, and the rest.
pub(super) fn direction_of(value: &str) -> (Option<Direction>, &str) {
    let named = |(word, rest): (&str, _)| {
        Direction::BOTH
            .into_iter()
            .find(|direction| direction.name() == word.trim())
            .map(|direction| (Some(direction), rest))
    };
    value.split_once(',').and_then(named).unwrap_or((None, value))
}

impl Draft<'_> {
    /// Returns whether the keyword is one of these.
    pub(super) fn file_option(&mut self, keyword: &str, value: &str) -> Parsed<bool> {
        let test = match keyword {
            "fileext" => return self.add_extension(value).map(|()| true),
            "filestore" => return self.set_filestore(value).map(|()| true),
            "filesize" => FileTest::Size(compare(direction_of(value).1)?),
            "filemd5" => self.hash_test(FileHash::Md5, value)?,
            "filesha1" => self.hash_test(FileHash::Sha1, value)?,
            "filesha256" => self.hash_test(FileHash::Sha256, value)?,
            _ => return Ok(false),
        };
        self.rule.extras_mut().file_tests.push(test);
        Ok(true)
    }

    fn add_extension(&mut self, value: &str) -> Parsed {
        let (is_negated, value) = negation(value);
        let extension = in_quotes(value).unwrap_or(value);
        let content = format!("{}\".{extension}\"", if is_negated { "!" } else { "" });
        match self.buffer_option("filename", &content)? {
            true => self.payload_option("endswith", "").map(drop),
            false => Err("no protocol has files".into()),
        }
    }

    fn hash_test(&mut self, kind: FileHash, value: &str) -> Parsed<FileTest> {
        let (is_negated, name) = negation(value);
        let list = self.syntax.feeds.digests(name.trim().trim_matches('"'), kind)?;
        Ok(FileTest::Hash { kind, list, is_negated })
    }

    fn set_filestore(&mut self, value: &str) -> Parsed {
        let mut items = items(value).filter(|item| !item.is_empty());
        let directions = items.next().map_or(Ok([true; 2]), |word| look_up(DIRECTIONS, word))?;
        let scopes = [
            ("file", Filestore::File),
            ("tx", Filestore::Transaction(directions)),
            ("flow", Filestore::Flow(directions)),
            ("ssn", Filestore::Flow(directions)),
        ];
        self.rule.extras_mut().filestore =
            Some(items.next().map_or(Ok(Filestore::File), |word| look_up(&scopes, word))?);
        Ok(())
    }
}
