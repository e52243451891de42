//! The page's markup. `maud` escapes all text, and the page forbids scripts and loads.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;

use flowmill::Timestamp;
use indicatif::{DecimalBytes, HumanCount};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::AlertsByRule;
use super::hosts::{Fact, Kind};
use super::ranking::Ranking;
use super::survey::{Conversation, Survey, Transfer};
use crate::args::Analyze;
use crate::printable;
use crate::summary::{Totals, duration};

const ROWS: usize = 20;
/// The rows of the tables of alerts and of hosts.
const LONG_ROWS: usize = 200;
/// The most names, and the most users, that are shown for a host.
const FACTS: usize = 8;

pub fn date(time: Timestamp) -> String {
    let time = jiff::Timestamp::from_nanosecond(time.as_nanos().into()).unwrap_or_default();
    time.strftime("%F %T%.3f").to_string()
}

/// The largest of a ranking. `heads` are those of the `texts` of a key, and then of the `cells` of its counts.
fn ranked<K: std::hash::Hash + Ord, const N: usize, const TEXTS: usize>(
    title: &str,
    ranking: &Ranking<K, N>,
    heads: &[&str],
    texts: impl Fn(&K) -> [String; TEXTS],
    cells: impl Fn([u64; N]) -> Vec<String>,
) -> Markup {
    let all = ranking.sorted();
    html! { section {
        h2 { (title) }
        @if let Some(&(_, largest)) = all.first() {
            table {
                tr { @for head in &heads[..TEXTS] { th { (head) } } @for head in &heads[TEXTS..] { th.number { (head) } } th {} }
                @for &(key, counts) in all.iter().take(ROWS) {
                    tr {
                        @for text in texts(key) { td { (text) } }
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

/// Bytes from the wire. Others than ASCII could pass for letters, or turn the text round.
fn escaped(name: &[u8]) -> String {
    let show = |&byte: &u8| match byte {
        b' '..=b'~' => char::from(byte).to_string(),
        _ => byte.escape_ascii().to_string(),
    };
    name.iter().map(show).collect()
}

fn bytes(bytes: u64) -> String {
    DecimalBytes(bytes).to_string()
}

fn count(count: u64) -> String {
    HumanCount(count).to_string()
}

fn bytes_and_count([all, number]: [u64; 2]) -> Vec<String> {
    vec![bytes(all), count(number)]
}

fn both_ways([all, sent, flows]: [u64; 3]) -> Vec<String> {
    vec![bytes(sent), bytes(all - sent), count(flows)]
}

fn alone(key: &impl Display) -> [String; 1] {
    [key.to_string()]
}

fn names(title: &str, ranking: &Ranking<Vec<u8>, 1>, unit: &str) -> Markup {
    ranked(title, ranking, &["Name", unit], |name| [escaped(name)], |[times]| vec![count(times)])
}

fn conversations(survey: &Survey) -> Markup {
    let heads = ["Client", "Server", "Protocol", "Sent", "Received", "Flows"];
    let texts =
        |talk: &Conversation| [talk.client.to_string(), talk.server.to_string(), talk.protocol.into()];
    ranked("Conversations", &survey.conversations, &heads, texts, both_ways)
}

fn files(survey: &Survey) -> Markup {
    let heads = ["Name", "Type", "Protocol", "From", "To", "Bytes", "Times"];
    let texts = |file: &Transfer| {
        let name = escaped(&file.name) + if file.is_whole { "" } else { " (not whole)" };
        [
            name,
            file.media_type.into(),
            file.protocol.into(),
            file.sender.to_string(),
            file.receiver.to_string(),
        ]
    };
    html! {
        (ranked("Files", &survey.transfers, &heads, texts, bytes_and_count))
        (ranked("Types of files", &survey.media_types, &["Type", "Bytes", "Files"], alone, bytes_and_count))
    }
}

/// The hosts of which something is known: first those with users, then those that named themselves, each by their bytes.
fn hosts(survey: &Survey) -> Markup {
    let mut by_host: BTreeMap<IpAddr, Vec<&Fact>> = BTreeMap::new();
    survey.facts.sorted().into_iter().for_each(|(fact, _)| by_host.entry(fact.host).or_default().push(fact));
    let traffic = |host: &IpAddr| survey.talkers.get(host).map_or(0, |counts| counts[0]);
    let mut hosts: Vec<(IpAddr, Vec<&Fact>)> = by_host.into_iter().collect();
    hosts.sort_by_cached_key(|(host, facts)| {
        (facts.iter().map(|fact| fact.kind).min(), Reverse(traffic(host)))
    });
    let cell = |facts: &[&Fact], are_users: bool| {
        let chosen: Vec<&Fact> =
            facts.iter().copied().filter(|fact| (fact.kind == Kind::User) == are_users).collect();
        html! { td {
            @for fact in chosen.iter().take(FACTS) { (escaped(&fact.text)) " " span.note { (fact.protocol) } br; }
            @if chosen.len() > FACTS { span.note { "And " (chosen.len() - FACTS) " more." } }
        } }
    };
    html! { section {
        h2 { "Hosts" }
        @if hosts.is_empty() { p.none { "No name or user was seen." } }
        @else {
            table {
                tr { th { "Address" } th { "Names" } th { "Users who log in from it" } th.number { "Bytes" } }
                @for (host, facts) in hosts.iter().take(LONG_ROWS) {
                    tr { td { (host) } (cell(facts, false)) (cell(facts, true)) td.number { (bytes(traffic(host))) } }
                }
            }
            @if survey.facts.is_rough { p.note { "There were too many to keep, so some are missing." } }
            @else if hosts.len() > LONG_ROWS { p.note { "And " (count((hosts.len() - LONG_ROWS) as u64)) " more." } }
        }
    } }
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
                @for ((_, sid), own) in sorted.iter().take(LONG_ROWS) {
                    tr {
                        td.number { (own.severity) } td.number { (HumanCount(own.count)) } td.number { (sid) }
                        td { (printable(&own.message)) } td.note { (date(own.first.0)) br; (own.first.1) }
                    }
                }
            }
            @if sorted.len() > LONG_ROWS { p.note { "And those of " (sorted.len() - LONG_ROWS) " more rules." } }
        }
    } }
}

fn not_inspected(totals: &Totals) -> Markup {
    let report = &totals.report;
    let packets = report
        .skipped
        .iter()
        .map(|(reason, count)| (format!("Packets: {}", reason.replace('_', " ")), count));
    let encrypted: u64 = ["tls", "quic", "ssh", "dtls"].map(|name| report.protocols.get(name)).iter().sum();
    let others = [
        ("Flows with payload of no known protocol", report.protocols.get("failed")),
        ("Bytes of TCP that the capture lacks", report.counters.get("tcp.gap_bytes")),
        (
            "Encrypted flows, beyond their handshakes",
            encrypted.saturating_sub(report.counters.get("tls.decrypted")),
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
                    (ranked("Protocols", &survey.protocols, &["Protocol", "Bytes", "Flows"], alone, bytes_and_count))
                    (ranked("Top talkers", &survey.talkers, &["Address", "Sent", "Received", "Flows"], alone, both_ways))
                }
                (conversations(survey))
                (hosts(survey))
                .columns {
                    (names("HTTP hosts", &survey.http_hosts, "Requests"))
                    (names("TLS and QUIC server names", &survey.server_names, "Hellos"))
                    (names("DNS names", &survey.queries, "Queries"))
                }
                (files(survey))
                (alerts(totals, by_rule))
                (not_inspected(totals))
                p.note { "flowmill " (env!("CARGO_PKG_VERSION")) }
            }
        }
    }
}
