//! The keyword `requires`, with which a rule says what engine it is for.

use std::cmp::Ordering;

use super::Parsed;
use super::values::{excerpt, items, unknown, word_and_rest};
use crate::condition::Relation;

/// The release of Suricata whose language this is.
const VERSION: [u32; 3] = [8, 0, 9];
/// The optional parts of Suricata that flowmill has too.
const FEATURES: [&str; 2] = ["ja3", "ja4"];

/// Whether all requirements are met.
pub(super) fn are_met(value: &str, mut has_keyword: impl FnMut(&str) -> bool) -> Parsed<bool> {
    let mut are_met = true;
    for (kind, rest) in items(&value.replacen("version", "version ", 1)).map(word_and_rest) {
        are_met &= match &*kind {
            "feature" => FEATURES.iter().any(|feature| feature.eq_ignore_ascii_case(rest)),
            "keyword" => has_keyword(&rest.to_ascii_lowercase()),
            "version" => rest.split('|').map(fits_version).collect::<Parsed<Vec<bool>>>()?.contains(&true),
            "" => return unknown(""),
            // What a later release may require is not there.
            _ => false,
        };
    }
    Ok(are_met)
}

/// Takes comparisons that must all hold, such as `>= 7.0.4 < 8`.
fn fits_version(mut text: &str) -> Parsed<bool> {
    let is_sign = |letter: char| "<>=".contains(letter);
    let mut fits = true;
    loop {
        let (sign, rest) = text.trim().split_at(text.trim().find(|letter| !is_sign(letter)).unwrap_or(0));
        let (version, rest) = rest.split_at(rest.find(is_sign).unwrap_or(rest.len()));
        let numbers =
            version.trim().split('.').map(|digits| digits.parse().ok()).collect::<Option<Vec<u32>>>();
        let (relation, mut numbers) = Relation::named(sign)
            .zip(numbers)
            .ok_or_else(|| format!("`{}` is not such as `>= 7.0.4`", excerpt(text)))?;
        numbers.resize(VERSION.len(), 0);
        let order: Ordering = VERSION[..].cmp(&numbers);
        fits &= relation.allows(order);
        text = rest;
        if text.is_empty() {
            return Ok(fits);
        }
    }
}
