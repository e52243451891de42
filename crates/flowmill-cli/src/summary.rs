//! The totals of a run, for people and as JSON.

use std::time::Duration;

use flowmill::rules::Rules;
use flowmill::{Counts, Report};
use indicatif::{DecimalBytes, HumanCount};
use serde_json::{Map, Value, json};

/// `with_matches` says whether patterns were given.
pub fn lines(report: &Report, elapsed: Duration, with_matches: bool, rules: Option<&Rules>) -> Vec<String> {
    let span = report.span.map_or(Duration::ZERO, |(first, last)| last.since(first));
    let seconds = elapsed.as_secs_f64().max(1e-9);
    let (mpps, gbits) = (report.packets as f64 / seconds / 1e6, report.bytes as f64 * 8.0 / seconds / 1e9);
    let pipelines = format!("{} pipeline{}", report.pipelines, if report.pipelines == 1 { "" } else { "s" });
    let [loaded, skipped] = rule_counts(rules).map(HumanCount);
    let rows = [
        ("packets", Some(report.packets), format!("{} over {}", DecimalBytes(report.bytes), duration(span))),
        ("flows", Some(report.flows), list(&report.protocols)),
        ("stream bytes", Some(report.stream_bytes), String::new()),
        ("messages", Some(report.transactions.total()), list(&report.transactions)),
        ("matches", with_matches.then_some(report.matches), String::new()),
        ("alerts", rules.map(|_| report.alerts), format!("rules loaded {loaded}, skipped {skipped}")),
        ("not inspected", Some(report.skipped.total()).filter(|&total| total > 0), list(&report.skipped)),
    ];
    let width =
        rows.iter().filter_map(|row| row.1).max().map_or(0, |most| HumanCount(most).to_string().len());
    let row = |(name, count, detail): (&str, Option<u64>, String)| {
        Some(format!("{name:<14}{:>width$}  {detail}", HumanCount(count?).to_string()).trim_end().to_owned())
    };
    let unusual = (report.counters.total() > 0).then(|| format!("{:<14}{}", "noted", list(&report.counters)));
    let speed =
        format!("{:<14}{} on {pipelines}: {mpps:.2} Mpps, {gbits:.2} Gbit/s", "took", duration(elapsed));
    rows.into_iter().filter_map(row).chain(unusual).chain([speed]).collect()
}

/// Those loaded, and those skipped.
fn rule_counts(rules: Option<&Rules>) -> [u64; 2] {
    rules.map_or([0; 2], |rules| [rules.iter().len() as u64, rules.skipped().len() as u64])
}

fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        ..120 => format!("{:.3} s", duration.as_secs_f64()),
        seconds @ ..7200 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// The largest first.
fn list(counts: &Counts) -> String {
    let mut counts: Vec<(&str, u64)> = counts.iter().filter(|&(_, count)| count > 0).collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts.iter().map(|&(name, count)| format!("{name} {}", HumanCount(count))).collect::<Vec<_>>().join(", ")
}

pub fn json(report: &Report, rules: Option<&Rules>) -> Value {
    let [loaded, skipped] = rule_counts(rules);
    let object = |counts: &Counts| {
        counts.iter().map(|(name, count)| (name.to_owned(), count.into())).collect::<Map<_, _>>()
    };
    json!({
        "packets": report.packets,
        "bytes": report.bytes,
        "flows": report.flows,
        "stream_bytes": report.stream_bytes,
        "transactions": object(&report.transactions),
        "protocols": object(&report.protocols),
        "matches": report.matches,
        "alerts": report.alerts,
        "rules": { "loaded": loaded, "skipped": skipped },
        "skipped": object(&report.skipped),
        "counters": object(&report.counters),
    })
}
