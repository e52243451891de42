//! The page's markup. `maud` escapes all text, and the page forbids scripts and loads.

use std::cmp::Reverse;
use std::fmt::Display;

use flowmill::Timestamp;
use indicatif::{DecimalBytes, HumanCount};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::AlertsByRule;
use super::ranking::Ranking;
use super::survey::Survey;
use crate::args::Analyze;
use crate::printable;
use crate::summary::{Totals, duration};

const ROWS: usize = 20;
const ALERT_ROWS: usize = 200;

pub fn date(time: Timestamp) -> String {
    let time = jiff::Timestamp::from_nanosecond(time.as_nanos().into()).unwrap_or_default();
    time.strftime("%F %T%.3f").to_string()
}

/// The largest of a ranking, under `heads` for its key and for each of the `cells` of its counts.
fn ranked<K: std::hash::Hash + Ord, const N: usize>(
    title: &str,
    ranking: &Ranking<K, N>,
    heads: &[&str],
    name: impl Fn(&K) -> String,
    cells: impl Fn([u64; N]) -> Vec<String>,
) -> Markup {
    let all = ranking.sorted();
    html! { section {
        h2 { (title) }
        @if let Some(&(_, largest)) = all.first() {
            table {
                tr { th { (heads[0]) } @for head in &heads[1..] { th.number { (head) } } th {} }
                @for &(key, counts) in all.iter().take(ROWS) {
                    tr {
                        td { (name(key)) }
                        @for cell in cells(counts) { td.number { (cell) } }
                        td.bar { div style=(format!("width:{:.0}%", 100.0 * counts[0] as f64 / largest[0].max(1) as f64)) {} }
                    }
                }
            }
            @if ranking.is_rough {
                p.note { "There were too many to keep, so these counts may be too low." }
            } @else if all.len() > ROWS {
                p.note { "And " (HumanCount((all.len() - ROWS) as u64)) " more." }
            }
        } @else { p.none { "None were seen." } }
    } }
}

fn names(title: &str, ranking: &Ranking<Vec<u8>, 1>, unit: &str) -> Markup {
    // Other bytes than ASCII could pass for letters, or turn the text round.
    let name = |name: &Vec<u8>| name.escape_ascii().to_string().replace(r"\'", "'").replace("\\\"", "\"");
    ranked(title, ranking, &["Name", unit], name, |[count]| vec![HumanCount(count).to_string()])
}

fn alerts(totals: &Totals, alerts: &AlertsByRule) -> Markup {
    let mut sorted: Vec<_> = alerts.iter().collect();
    sorted.sort_by_key(|&(id, own)| (own.severity, Reverse(own.count), id));
    html! { section {
        h2 { "Alerts" }
        @if totals.rules.is_none() { p.none { "No rules were given." } }
        @else if sorted.is_empty() { p.none { "No rule matched." } }
        @else {
            table {
                tr { th.number { "Severity" } th.number { "Alerts" } th.number { "Rule" } th { "Message" } th { "The first" } }
                @for ((_, sid), own) in sorted.iter().take(ALERT_ROWS) {
                    tr {
                        td.number { (own.severity) } td.number { (HumanCount(own.count)) } td.number { (sid) }
                        td { (printable(&own.message)) } td.note { (date(own.first.0)) br; (own.first.1) }
                    }
                }
            }
            @if sorted.len() > ALERT_ROWS { p.note { "And those of " (sorted.len() - ALERT_ROWS) " more rules." } }
        }
    } }
}

fn not_inspected(totals: &Totals) -> Markup {
    let report = &totals.report;
    let packets = report
        .skipped
        .iter()
        .map(|(reason, count)| (format!("Packets: {}", reason.replace('_', " ")), count));
    let others = [
        ("Flows with payload of no known protocol", report.protocols.get("failed")),
        ("Bytes of TCP that the capture lacks", report.counters.get("tcp.gap_bytes")),
        (
            "Encrypted flows, beyond their handshakes",
            ["tls", "quic", "ssh", "dtls"].map(|name| report.protocols.get(name)).iter().sum(),
        ),
        ("Rules that were skipped", totals.rules.unwrap_or_default()[1]),
    ];
    let lost: Vec<(String, u64)> =
        packets.chain(others.map(|(what, count)| (what.into(), count))).filter(|row| row.1 > 0).collect();
    let noted: Vec<(String, u64)> =
        report.counters.iter().map(|(name, count)| (name.into(), count)).collect();
    let table = |rows: &[(String, u64)], none: &str| {
        html! {
            @if rows.is_empty() { p.none { (none) } }
            @else { table { @for (what, count) in rows { tr { td { (what) } td.number { (HumanCount(*count)) } } } } }
        }
    };
    html! { .columns {
        section {
            h2 { "Not inspected" }
            (table(&lost, "Every packet was inspected."))
            @for warning in &report.warnings { p { "Warning: " (printable(warning)) } }
        }
        section { h2 { "Limits and oddities" } (table(&noted, "There were none.")) }
    } }
}

pub fn page(options: &Analyze, totals: &Totals, survey: &Survey, by_rule: &AlertsByRule) -> Markup {
    let (report, more) = (&totals.report, options.captures.len() - 1);
    let first = options.captures[0]
        .file_name()
        .map_or(options.captures[0].display().to_string(), |name| name.display().to_string());
    let title = printable(if more == 0 { first } else { format!("{first} and {more} more") });
    let span = duration(report.span.map(|(first, last)| last.since(first)).unwrap_or_default());
    let figures: [(&str, &dyn Display); 5] = [
        ("Packets", &HumanCount(report.packets)),
        ("Bytes", &DecimalBytes(report.bytes)),
        ("Time", &span),
        ("Flows", &HumanCount(report.flows)),
        ("Alerts", &HumanCount(report.alerts)),
    ];
    let (bytes, count) =
        (|bytes: u64| DecimalBytes(bytes).to_string(), |count: u64| HumanCount(count).to_string());
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width";
                title { (title) " - flowmill" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                dl { @for (name, figure) in figures { div { dt { (name) } dd { (figure) } } } }
                @if let Some(filter) = &options.common.results.filter {
                    p { "The chart and the rankings show only what passes " code { (printable(filter)) } ". A flow's bytes count at its start." }
                }
                section { h2 { "Traffic over time" } (survey.timeline.clone().chart()) }
                .columns {
                    (ranked("Protocols", &survey.protocols, &["Protocol", "Bytes", "Flows"], ToString::to_string, |[all, flows]| vec![bytes(all), count(flows)]))
                    (ranked("Top talkers", &survey.talkers, &["Address", "Sent", "Received", "Flows"], ToString::to_string, |[all, sent, flows]| {
                        vec![bytes(sent), bytes(all - sent), count(flows)]
                    }))
                }
                .columns {
                    (names("HTTP hosts", &survey.http_hosts, "Requests"))
                    (names("TLS and QUIC server names", &survey.server_names, "Hellos"))
                    (names("DNS names", &survey.queries, "Queries"))
                }
                (alerts(totals, by_rule))
                (not_inspected(totals))
                p.note { "flowmill " (env!("CARGO_PKG_VERSION")) }
            }
        }
    }
}
