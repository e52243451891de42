//! The lines of a `threshold.config`: `suppress`, `threshold`, `event_filter` and `rate_filter`.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use crate::rule::{Action, RateFilter, Rule, Suppression, Threshold};
use crate::syntax::rates::{self, TRACKS};
use crate::syntax::values::{look_up, number, seconds, unknown, word_and_rest};
use crate::syntax::{Variables, split_outside};

/// Each line for all rules is applied to each rule.
const MOST_FOR_ALL: usize = 1000;

enum Change {
    Threshold(Threshold),
    /// Without ends, it holds for all.
    Suppress(Option<Arc<Suppression>>),
    Rate(RateFilter),
}

/// One line. An id of 0 stands for any.
pub(crate) struct Adjustment {
    gid: u32,
    sid: u32,
    change: Change,
}

impl Adjustment {
    pub(crate) const WORDS: [&str; 4] = ["suppress", "threshold", "event_filter", "rate_filter"];

    /// Reads what follows one of the [`WORDS`](Self::WORDS).
    pub(crate) fn parse(word: &str, rest: &str, variables: &mut Variables) -> Result<Self, String> {
        let rest = rest.split('#').next().unwrap_or_default().trim().trim_end_matches(';');
        let mut parts: Vec<(String, &str)> =
            split_outside(rest, |letter| letter == ',').map(|part| word_and_rest(part.trim())).collect();
        let mut take =
            |name: &str| parts.iter().position(|part| part.0 == name).map(|place| parts.remove(place).1);
        let mut need = |name: &str| take(name).ok_or_else(|| format!("`{name}` is missing"));
        let gid = number(need("gen_id")?)?;
        let sid = number(need("sig_id")?)?;
        let change = match word {
            "suppress" => match need("track") {
                Ok(track) => {
                    let sides =
                        [("by_src", [true, false]), ("by_dst", [false, true]), ("by_either", [true; 2])];
                    let addresses = variables.addresses(need("ip")?)?;
                    Change::Suppress(Some(Suppression { ends: look_up(&sides, track)?, addresses }.into()))
                }
                Err(_) => Change::Suppress(None),
            },
            "rate_filter" => {
                let actions = [
                    ("alert", (Action::Alert, false)),
                    ("pass", (Action::Pass, false)),
                    ("drop", (Action::Drop, false)),
                    ("reject", (Action::Drop, true)),
                ];
                let (action, rejects) = look_up(&actions, need("new_action")?)?;
                Change::Rate(RateFilter {
                    track: look_up(TRACKS, need("track")?)?,
                    count: number(need("count")?)?,
                    time: seconds(need("seconds")?)?,
                    timeout: seconds(need("timeout")?)?,
                    action,
                    rejects: [rejects, false],
                })
            }
            _ => Change::Threshold(rates::threshold(parts.drain(..), None)?),
        };
        match parts.first() {
            Some((name, _)) => unknown(name),
            None => Ok(Self { gid, sid, change }),
        }
    }

    /// The rules that it gives a rate filter, if it is one.
    pub(crate) fn rate_filtered(&self) -> Option<(u32, u32)> {
        matches!(self.change, Change::Rate(_)).then_some((self.gid, self.sid))
    }

    fn apply(&self, rule: &mut Rule) {
        match &self.change {
            // A line for all rules leaves a rule its own threshold.
            Change::Threshold(_) if self.sid == 0 && rule.threshold.is_some() => {}
            Change::Threshold(threshold) => rule.threshold = Some(*threshold),
            Change::Suppress(None) => rule.is_silent = true,
            Change::Suppress(Some(suppression)) => rule.extras_mut().suppressions.push(suppression.clone()),
            Change::Rate(filter) => rule.extras_mut().rate_filter = Some(*filter),
        }
    }
}

/// Applies all lines to the rules that they name. Returns the sids that lines name and no rule has, in order.
pub(crate) fn adjust(rules: &mut [Rule], adjustments: &[Adjustment]) -> Result<BTreeSet<u32>, String> {
    let mut by_sid: HashMap<u32, Vec<&Adjustment>> = HashMap::default();
    for adjustment in adjustments {
        by_sid.entry(adjustment.sid).or_default().push(adjustment);
    }
    let for_all = by_sid.remove(&0).unwrap_or_default();
    if for_all.len() > MOST_FOR_ALL {
        return Err(format!(
            "more than {MOST_FOR_ALL} lines have `sig_id 0`; put their addresses in one list"
        ));
    }
    let mut unknown: BTreeSet<u32> = by_sid.keys().copied().collect();
    for rule in rules.iter_mut().filter(|rule| !rule.is_request_half) {
        let gid = rule.gid();
        let own = by_sid.get(&rule.sid()).into_iter().flatten();
        for adjustment in
            for_all.iter().chain(own).filter(|adjustment| adjustment.gid == 0 || adjustment.gid == gid)
        {
            adjustment.apply(rule);
            unknown.remove(&adjustment.sid);
        }
    }
    Ok(unknown)
}
