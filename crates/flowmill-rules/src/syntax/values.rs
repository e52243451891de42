//! The forms of value that several keywords share.

use std::time::Duration;

use flowmill_modules::Recorder;
use flowmill_packet::Timestamp;

use super::Parsed;
use crate::condition::{Compare, Occurrence};
use crate::transform::hex;

/// The start of `text`, for a message.
pub(super) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

pub(crate) fn unknown<T>(text: &str) -> Parsed<T> {
    Err(if text.is_empty() {
        "a value is missing".into()
    } else {
        format!("`{}` is not supported here", excerpt(text))
    })
}

/// The parts between commas.
pub(super) fn items(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim)
}

/// The first word in lower case, and the rest.
pub(crate) fn word_and_rest(item: &str) -> (String, &str) {
    let (word, rest) = item.split_once(char::is_whitespace).unwrap_or((item, ""));
    (word.to_ascii_lowercase(), rest.trim())
}

/// Whether `value` starts with `!`, and the rest.
pub(super) fn negation(value: &str) -> (bool, &str) {
    value.strip_prefix('!').map_or((false, value), |rest| (true, rest.trim_start()))
}

/// Decimal, or hexadecimal after `0x`.
pub(crate) fn number<T: TryFrom<i128>>(text: &str) -> Parsed<T> {
    let text = text.trim();
    let number = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => i128::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let number = number.or_else(|_| {
        if text.is_empty() { unknown(text) } else { Err(format!("`{}` is no number", excerpt(text))) }
    })?;
    number.try_into().map_err(|_| format!("{number} is out of range"))
}

pub(crate) fn seconds(text: &str) -> Parsed<Duration> {
    number::<u32>(text).map(|seconds| Duration::from_secs(seconds.into()))
}

/// A number that may have a unit of size, such as `2kb`.
pub(crate) fn size(text: &str) -> Parsed<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let units = [("kb", 10), ("kib", 10), ("mb", 20), ("mib", 20), ("gb", 30), ("gib", 30)];
    match units.iter().find_map(|&(unit, shift)| Some((lower.strip_suffix(unit)?, shift))) {
        Some((digits, shift)) => Ok(u64::from(number::<u32>(digits)?) << shift),
        None => number(text),
    }
}

/// Such as `5`, `>=5`, `!5` or `&0xc0=0x80`. The ranges `3<>9` and `3-9` leave their ends out.
pub(super) fn compare(value: &str) -> Parsed<Compare> {
    match value.trim().strip_prefix('&').and_then(|rest| rest.split_once('=')) {
        Some((mask, wanted)) => {
            let is_negated = mask.ends_with('!');
            Ok(Compare {
                mask: number(mask.trim_end_matches('!'))?,
                is_negated,
                ..Compare::equal(number(wanted)?)
            })
        }
        None => compare_with(value, size),
    }
}

/// The same for numbers that `read` takes from their text.
pub(super) fn compare_with(value: &str, read: impl Fn(&str) -> Parsed<u64>) -> Parsed<Compare> {
    let (is_negated, value) = negation(value.trim());
    let (sign, rest) = value.split_at(value.len() - value.trim_start_matches(['<', '>', '=']).len());
    let above = |text: &str| read(text).map(|low| low.checked_add(1));
    let below = |text: &str| read(text).map(|high| high.checked_sub(1));
    // A date has hyphens of its own.
    let range = rest.split_once("<>").or_else(|| rest.split_once('-').filter(|_| read(rest).is_err()));
    let (least, most) = match (sign, range) {
        ("", Some((low, high))) => (above(low)?, below(high)?),
        ("" | "=" | "==", _) => (Some(read(rest)?), Some(read(rest)?)),
        ("<", _) => (Some(0), below(rest)?),
        ("<=", _) => (Some(0), Some(read(rest)?)),
        (">", _) => (above(rest)?, Some(u64::MAX)),
        (">=", _) => (Some(read(rest)?), Some(u64::MAX)),
        _ => return unknown(sign),
    };
    let (least, most) =
        least.zip(most).filter(|(least, most)| least <= most).ok_or("no number is in this range")?;
    Ok(Compare { least, most, is_negated, mask: u64::MAX })
}

/// A test, and after a comma which of several values it is about: `any`, `all` or an index.
pub(super) fn occurrence(value: &str) -> Parsed<(&str, Occurrence)> {
    let (test, which) = value.split_once(',').unwrap_or((value, "any"));
    let named = look_up(&[("any", Occurrence::Any), ("all", Occurrence::All)], which.trim());
    Ok((test, named.or_else(|_| number(which).map(Occurrence::At))?))
}

/// A time in UTC from `2015` to `2015-10-22T23:59:59`, as the number 20151022235959. What is left out is its start.
/// A greater number than a year counts the seconds since 1970.
pub(super) fn date(text: &str) -> Parsed<u64> {
    const PARTS: [(u64, u64); 6] = [(1000, 9999), (1, 12), (1, 31), (0, 23), (0, 59), (0, 60)];
    if let Ok(seconds @ 10_000..) = text.trim().parse::<u32>() {
        let written = Recorder::default().time(Timestamp::from_secs(seconds.into()));
        return date(&String::from_utf8_lossy(&written[.."2015-10-22T23:59:59".len()]));
    }
    let mut given = text.trim().split(['-', 'T', ' ', ':']);
    let date = PARTS.iter().try_fold(0, |date, &(least, most)| {
        let part = given.next().map_or(Some(least), |digits| digits.parse().ok());
        Some(date * 100 + part.filter(|part| (least..=most).contains(part))?)
    });
    date.filter(|_| given.next().is_none())
        .ok_or_else(|| format!("`{}` is no date such as 2015-10-22", excerpt(text)))
}

pub(super) fn in_quotes(value: &str) -> Parsed<&str> {
    let inner = value.strip_prefix('"').and_then(|value| value.strip_suffix('"'));
    inner.ok_or_else(|| r#"the value must be in straight double quotes, with `\;` for a semicolon"#.into())
}

/// Text that may be in quotes, without its backslashes.
pub(super) fn text(value: &str) -> Parsed<String> {
    let mut letters = if value.starts_with('"') { in_quotes(value)? } else { value }.chars().peekable();
    Ok(std::iter::from_fn(|| {
        let letter = letters.next()?;
        Some(letters.next_if(|next| letter == '\\' && "\";:\\".contains(*next)).unwrap_or(letter))
    })
    .collect())
}

/// Pairs of hexadecimal digits, with any spaces.
pub(super) fn hex_bytes(text: &str) -> Parsed<Vec<u8>> {
    let digits: Vec<u8> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let bytes = digits.chunks(2).map(|pair| hex(pair).filter(|_| pair.len() == 2).map(|byte| byte as u8));
    bytes
        .collect::<Option<_>>()
        .ok_or_else(|| format!("`{}` is not pairs of hexadecimal digits", excerpt(text)))
}

/// A content in quotes: text, with hexadecimal between bars.
pub(super) fn content(value: &str) -> Parsed<Vec<u8>> {
    let (mut rest, mut bytes) = (in_quotes(value)?, Vec::new());
    while let Some(at) = rest.find(['|', '\\', '"']) {
        bytes.extend_from_slice(&rest.as_bytes()[..at]);
        rest = match rest.as_bytes()[at..] {
            [b'|', ..] => {
                let (digits, after) = rest[at + 1..].split_once('|').ok_or("a `|` is not closed")?;
                bytes.append(&mut hex_bytes(digits)?);
                after
            }
            [b'\\', escaped @ (b'"' | b';' | b':' | b'\\' | b'|'), ..] => {
                bytes.push(escaped);
                &rest[at + 2..]
            }
            _ => return Err(r#"write `\"` or |22| for a quote, and `\\` or |5c| for a backslash"#.into()),
        };
    }
    bytes.extend_from_slice(rest.as_bytes());
    if bytes.is_empty() { Err("it is empty".into()) } else { Ok(bytes) }
}

/// The value for a name, whatever its letter case.
pub(crate) fn look_up<T: Copy>(table: &[(&str, T)], name: &str) -> Parsed<T> {
    table
        .iter()
        .find(|entry| entry.0.eq_ignore_ascii_case(name))
        .map_or_else(|| unknown(name), |entry| Ok(entry.1))
}
