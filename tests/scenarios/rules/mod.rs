//! Rules. With the `cuda` feature their fast patterns are matched on that backend.

mod anomalies;
mod buffers;
mod evidence;
mod feeds;
mod flows;
mod frames;
mod headers;
mod keywords;
mod loading;
mod payload;
mod state;
mod streams;
mod transactions;
mod tuning;

use std::collections::BTreeSet;

use flowmill::rules::{Ids, Rules};
use flowmill::{Builder, PcapFile};
use flowmill_traffic::{Capture, Frame, Tcp, endpoint, wire};
use tempfile::TempDir;

use crate::matching::BACKEND;
use crate::support::{Seen, engine, source};

/// Whole rules from short ones, numbered from 1. `tcp: OPTIONS` is an alert for any addresses and ports.
pub fn written<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    let whole = |(sid, line): (u32, &str)| {
        let (header, options) = line.split_once(": ").unwrap_or((line.trim_end_matches(':'), ""));
        let action =
            if ["drop", "pass"].iter().any(|action| header.starts_with(action)) { "" } else { "alert " };
        let ends = if header.contains('>') { "" } else { " any any -> any any" };
        format!("{action}{header}{ends} ({options} sid:{sid};)\n")
    };
    (1..).zip(lines).map(whole).collect()
}

pub fn with(rules: &str) -> Builder {
    let ids = Ids::new(&Rules::parse(rules).unwrap());
    engine().match_on(BACKEND).module(move |_| ids.clone())
}

/// The sid of each alert, in order.
pub fn sids(seen: &Seen) -> Vec<u64> {
    seen.messages("alert").iter().map(|alert| alert["signature_id"].as_u64().unwrap()).collect()
}

pub fn alerts(rules: &[&str], frames: Vec<Frame>) -> Vec<u64> {
    sids(&Seen::with(with(&written(rules.iter().copied())), source(&Capture::of(frames))))
}

/// Each line of `cases` is a short rule, after `+` if it must match and `-` if it must not.
#[track_caller]
pub fn check_source(source: PcapFile, cases: &str) {
    let cases: Vec<(&str, &str)> = cases.trim().lines().map(|line| line.trim().split_at(2)).collect();
    let fired: BTreeSet<u64> =
        sids(&Seen::with(with(&written(cases.iter().map(|case| case.1))), source)).into_iter().collect();
    let wrong: Vec<_> =
        (1..).zip(&cases).filter(|(sid, case)| fired.contains(sid) != (case.0 == "+ ")).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[track_caller]
pub fn check(frames: Vec<Frame>, cases: &str) {
    check_source(source(&Capture::of(frames)), cases);
}

/// A folder with these files, each a name and its text.
pub fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    folder
}

/// The ways in which people save the same lines.
pub fn as_saved(text: &str) -> [String; 4] {
    [
        text.into(),
        text.replace('\n', "\r\n"),
        format!("\u{FEFF}{text}"),
        format!("# A note\n\n{}\n\n", text.replace('\n', "  \n\n# Another\n")),
    ]
}

/// A datagram from 10.0.0.`host`.
pub fn sent_by(host: u8, text: &str) -> Frame {
    wire::ethernet(&wire::udp(
        endpoint(&format!("10.0.0.{host}:4000")),
        endpoint("10.0.0.99:7"),
        text.as_bytes(),
    ))
}

/// An HTTP exchange with these headers.
pub fn fetch(uri: &str, headers: &str) -> Vec<Frame> {
    Tcp::open(80)
        .client(format!("GET {uri} HTTP/1.1\r\n{headers}\r\n"))
        .server("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nabcd")
        .close()
        .take()
}

pub fn run(ids: Ids, frames: Vec<Frame>) -> Seen {
    Seen::with(engine().module(move |_| ids.clone()), source(&Capture::of(frames)))
}

pub fn run_folder(folder: &TempDir, frames: Vec<Frame>) -> Seen {
    run(Ids::new(&Rules::loader().path(folder.path()).strict(true).load().unwrap()), frames)
}
