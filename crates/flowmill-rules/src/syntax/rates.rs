//! The values of `threshold`, `detection_filter` and `tag`.

use std::time::Duration;

use super::Parsed;
use super::values::{items, look_up, number, seconds, unknown};
use crate::rule::{Rate, Tag, TagMeasure, Threshold, Track};

pub(crate) const TRACKS: &[(&str, Track)] = &[
    ("by_src", Track::Source),
    ("by_dst", Track::Destination),
    ("by_both", Track::Pair),
    ("by_rule", Track::Rule),
    ("by_flow", Track::Flow),
];

/// Takes each part as its first word and the rest. A detection filter brings its own `rate`.
pub(crate) fn threshold<'a>(
    parts: impl Iterator<Item = (String, &'a str)>,
    mut rate: Option<Rate>,
) -> Parsed<Threshold> {
    const RATES: &[(&str, Rate)] = &[
        ("limit", Rate::First),
        ("threshold", Rate::Every),
        ("both", Rate::Once),
        ("backoff", Rate::Backoff(0)),
    ];
    let mut track: Option<Track> = None;
    let mut count: Option<u32> = None;
    let mut time: Option<Duration> = None;
    let mut multiplier: Option<u32> = None;
    for (word, rest) in parts {
        match &*word {
            "type" if rate.is_none() => rate = Some(look_up(RATES, rest)?),
            "track" => track = Some(look_up(TRACKS, rest)?),
            "count" => count = Some(number(rest)?),
            "seconds" => time = Some(seconds(rest)?),
            "multiplier" => multiplier = Some(number(rest)?),
            _ => return unknown(&word),
        }
    }
    let missing = |part: &str| format!("`{part}` is missing");
    if let Some(Rate::Backoff(factor)) = &mut rate {
        *factor = multiplier.filter(|&factor| factor > 1).ok_or("`multiplier` must be at least 2")?;
        time = Some(Duration::from_secs(u32::MAX.into()));
    }
    Ok(Threshold {
        rate: rate.ok_or_else(|| missing("type"))?,
        track: track.ok_or_else(|| missing("track"))?,
        count: count.ok_or_else(|| missing("count"))?,
        time: time.ok_or_else(|| missing("seconds"))?,
    })
}

/// `session` or `host`, perhaps with a count, its measure, and for a host its side.
pub(super) fn tag(value: &str) -> Parsed<Tag> {
    /// The packets that are tagged unless the rule says.
    const USUAL_PACKETS: u32 = 256;
    let measures =
        [("packets", TagMeasure::Packets), ("bytes", TagMeasure::Bytes), ("seconds", TagMeasure::Seconds)];
    let mut items = items(value);
    let is_host = look_up(&[("session", false), ("host", true)], items.next().unwrap_or_default())?;
    let (count, measure) = match items.next() {
        Some(count) => (number(count)?, look_up(&measures, items.next().unwrap_or_default())?),
        None => (USUAL_PACKETS, TagMeasure::Packets),
    };
    let host = look_up(&[("src", 0), ("dst", 1)], items.next().unwrap_or("dst"))?;
    Ok(Tag { host: is_host.then_some(host), count, measure })
}
