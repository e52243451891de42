//! The totals of a run, for people and as JSON.

use std::time::Duration;

use flowmill::{Counts, Report};
use indicatif::{DecimalBytes, HumanCount};
use serde_json::{Map, Value, json};

use crate::sensor::Stance;

/// A report, and what the command knows besides.
pub struct Totals {
    pub report: Report,
    /// Those loaded, and those skipped.
    pub rules: Option<[u64; 2]>,
    pub stance: Stance,
    /// More of its counters.
    pub more: Vec<(&'static str, u64)>,
}

/// `with_matches` says whether patterns were given.
pub fn lines(totals: &Totals, elapsed: Duration, with_matches: bool) -> Vec<String> {
    let &Totals { ref report, rules, stance, .. } = totals;
    let is_inline = matches!(stance, Stance::Inline { .. });
    let span = report.span.map_or(Duration::ZERO, |(first, last)| last.since(first));
    let seconds = elapsed.as_secs_f64().max(1e-9);
    let (mpps, gbits) = (report.packets as f64 / seconds / 1e6, report.bytes as f64 * 8.0 / seconds / 1e9);
    let pipelines = format!("{} pipeline{}", report.pipelines, if report.pipelines == 1 { "" } else { "s" });
    let [loaded, skipped] = rules.unwrap_or_default().map(HumanCount);
    let rows = [
        ("packets", Some(report.packets), format!("{} over {}", DecimalBytes(report.bytes), duration(span))),
        ("kernel drops", stance.is_live().then_some(report.kernel_drops), String::new()),
        ("forwarded", is_inline.then_some(report.forwarded), String::new()),
        (
            if totals.really_drops() { "dropped" } else { "would drop" },
            Some(report.dropped.total()).filter(|&total| total > 0 || is_inline),
            list(report.dropped.iter()),
        ),
        ("flows", Some(report.flows), list(report.protocols.iter())),
        ("stream bytes", Some(report.stream_bytes), String::new()),
        ("messages", Some(report.transactions.total()), list(report.transactions.iter())),
        ("matches", with_matches.then_some(report.matches), String::new()),
        ("alerts", rules.map(|_| report.alerts), format!("rules loaded {loaded}, skipped {skipped}")),
        (
            "not inspected",
            Some(report.skipped.total()).filter(|&total| total > 0),
            list(report.skipped.iter()),
        ),
    ];
    let width =
        rows.iter().filter_map(|row| row.1).max().map_or(0, |most| HumanCount(most).to_string().len());
    let row = |(name, count, detail): (&str, Option<u64>, String)| {
        Some(format!("{name:<14}{:>width$}  {detail}", HumanCount(count?).to_string()).trim_end().to_owned())
    };
    let unusual = Some(list(totals.counters()))
        .filter(|noted| !noted.is_empty())
        .map(|noted| format!("{:<14}{noted}", "noted"));
    let speed =
        format!("{:<14}{} on {pipelines}: {mpps:.2} Mpps, {gbits:.2} Gbit/s", "took", duration(elapsed));
    rows.into_iter().filter_map(row).chain(unusual).chain([speed]).collect()
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        ..120 => format!("{:.3} s", duration.as_secs_f64()),
        seconds @ ..7200 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// The largest first.
fn list(counts: impl Iterator<Item = (&'static str, u64)>) -> String {
    let mut counts: Vec<(&str, u64)> = counts.filter(|&(_, count)| count > 0).collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts.iter().map(|&(name, count)| format!("{name} {}", HumanCount(count))).collect::<Vec<_>>().join(", ")
}

impl Totals {
    pub fn really_drops(&self) -> bool {
        self.stance == Stance::Inline { is_dry_run: false }
    }

    fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.report.counters.iter().chain(self.more.iter().copied())
    }

    pub fn json(&self) -> Value {
        fn object(counts: impl Iterator<Item = (&'static str, u64)>) -> Map<String, Value> {
            counts.map(|(name, count)| (name.to_owned(), count.into())).collect()
        }
        let (report, [loaded, skipped], none) =
            (&self.report, self.rules.unwrap_or_default(), Counts::default());
        let [dropped, would_drop] =
            if self.really_drops() { [&report.dropped, &none] } else { [&none, &report.dropped] };
        json!({
            "packets": report.packets,
            "bytes": report.bytes,
            "kernel_drops": report.kernel_drops,
            "forwarded": report.forwarded,
            "dropped": object(dropped.iter()),
            "would_drop": object(would_drop.iter()),
            "flows": report.flows,
            "open_flows": report.open_flows,
            "stream_bytes": report.stream_bytes,
            "transactions": object(report.transactions.iter()),
            "protocols": object(report.protocols.iter()),
            "matches": report.matches,
            "alerts": report.alerts,
            "rules": { "loaded": loaded, "skipped": skipped },
            "skipped": object(report.skipped.iter()),
            "counters": object(self.counters()),
        })
    }
}
