//! Rules with `=>`, which look at a request and at its response.
//!
//! Such a rule is read twice. Each half takes the buffers of its own direction. That of the request only notes its
//! transaction, and that of the response needs the note and has all else.

use flowmill_core::Direction;

use super::Parsed;
use super::draft::Draft;
use super::files::direction_of;
use super::values::unknown;
use crate::catalog::Usage;
use crate::memory::{Bit, Effect};
use crate::rule::{Action, Extras};

impl Draft<'_> {
    /// Whether an option is a search that belongs to the other half than `own`.
    pub(super) fn is_for_other_half(&mut self, own: Direction, keyword: &str, value: &str) -> Parsed<bool> {
        if keyword == "filesize" {
            let direction =
                direction_of(value).0.ok_or("in a rule with `=>`, it needs `to_server,` or `to_client,`")?;
            return Ok(direction != own);
        }
        let catalog = &self.syntax.catalog;
        let length =
            || catalog.lengths.iter().find(|known| known.0 == keyword).map(|known| (known.2, Usage::Number));
        let Some((buffer, usage)) = catalog.keywords.get(keyword).copied().or_else(length) else {
            return Ok(self.is_in_other_half
                && !matches!(
                    keyword,
                    "flow"
                        | "flowbits"
                        | "xbits"
                        | "flowint"
                        | "threshold"
                        | "noalert"
                        | "app-layer-event"
                        | "config"
                ));
        };
        let known =
            catalog.describe(buffer).ok_or("a rule with `=>` can search only the buffers of messages")?;
        let direction = match (usage, value, Direction::BOTH.map(|direction| known.goes(direction))) {
            (Usage::Modifier, ..) => return Err("a rule with `=>` needs sticky buffers".into()),
            (Usage::Sticky, "to_server", _) | (_, _, [true, false]) => Direction::ToServer,
            (Usage::Sticky, "to_client", _) | (_, _, [false, true]) => Direction::ToClient,
            (Usage::Sticky, "", _) => {
                return Err("in a rule with `=>`, this buffer needs `: to_server` or `: to_client`".into());
            }
            _ => return unknown(value),
        };
        if usage == Usage::Sticky {
            self.is_in_other_half = direction != own;
        }
        Ok(direction != own)
    }

    /// Links a half that has been read to the other.
    pub(super) fn link_half(&mut self, own: Direction) -> Parsed {
        let name = self.syntax.name('r', &format!("{}:{}", self.rule.gid(), self.rule.sid()))?;
        let rule = &mut self.rule;
        if !rule.scope.has_message() {
            return Err("a rule with `=>` needs a buffer of the request and one of the response".into());
        } else if own == Direction::ToClient {
            rule.bits.push(Bit::OfTransaction(name, true));
            return Ok(());
        }
        rule.is_request_half = true;
        rule.is_silent = true;
        rule.action = Action::Alert;
        rule.threshold = None;
        let file_tests = rule.extras.take().map(|extras| extras.file_tests).filter(|tests| !tests.is_empty());
        rule.extras = file_tests.map(|file_tests| Extras { file_tests, ..Extras::default() }.into());
        rule.bits.clear();
        rule.effects = vec![Effect::OfTransaction(name, Some(true))];
        Ok(())
    }
}
