//! The forms of value that several keywords share.

use std::time::Duration;

use super::Parsed;
use crate::condition::Compare;
use crate::transform::hex;

/// The start of `text`, for a message.
pub(super) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

pub(super) fn unknown<T>(text: &str) -> Parsed<T> {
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
pub(super) fn word_and_rest(item: &str) -> (String, &str) {
    let (word, rest) = item.split_once(char::is_whitespace).unwrap_or((item, ""));
    (word.to_ascii_lowercase(), rest.trim())
}

/// Whether `value` starts with `!`, and the rest.
pub(super) fn negation(value: &str) -> (bool, &str) {
    value.strip_prefix('!').map_or((false, value), |rest| (true, rest.trim_start()))
}

/// Decimal, or hexadecimal after `0x`.
pub(super) fn number<T: TryFrom<i128>>(text: &str) -> Parsed<T> {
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

pub(super) fn seconds(text: &str) -> Parsed<Duration> {
    number::<u32>(text).map(|seconds| Duration::from_secs(seconds.into()))
}

/// Such as `5`, `>=5` or `!5`. The ranges `3<>9` and `3-9` leave their ends out.
pub(super) fn compare(value: &str) -> Parsed<Compare> {
    let (is_negated, value) = negation(value.trim());
    let (sign, rest) = value.split_at(value.len() - value.trim_start_matches(['<', '>', '=']).len());
    let (above, below) = (
        |text: &str| number::<u64>(text).map(|low| low.checked_add(1)),
        |text: &str| number::<u64>(text).map(|high| high.checked_sub(1)),
    );
    let (least, most) = match (sign, rest.split_once("<>").or(rest.split_once('-'))) {
        ("", Some((low, high))) => (above(low)?, below(high)?),
        ("" | "=" | "==", _) => (Some(number(rest)?), Some(number(rest)?)),
        ("<", _) => (Some(0), below(rest)?),
        ("<=", _) => (Some(0), Some(number(rest)?)),
        (">", _) => (above(rest)?, Some(u64::MAX)),
        (">=", _) => (Some(number(rest)?), Some(u64::MAX)),
        _ => return unknown(sign),
    };
    let (least, most) =
        least.zip(most).filter(|(least, most)| least <= most).ok_or("no number is in this range")?;
    Ok(Compare { least, most, is_negated })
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
