//! The names that protocols give to numbers, for events and for the values of keywords.

use std::borrow::Cow;

/// It has the form that [`Field::names`](flowmill_core::Field::names) takes. Of several names for a number, events
/// get the first.
pub(crate) type Names = &'static [(&'static str, u64)];

/// What a shorthand stands for.
pub(crate) type Expansion = Result<Vec<(&'static str, String)>, String>;

pub(crate) fn name_of(names: Names, number: impl Into<u64>) -> Option<&'static str> {
    let number = number.into();
    names.iter().find(|known| known.1 == number).map(|known| known.0)
}

/// The name, or else the number in decimal.
pub(crate) fn name_or_number(names: Names, number: impl Into<u64>) -> Cow<'static, str> {
    let number = number.into();
    name_of(names, number).map_or_else(|| number.to_string().into(), Cow::Borrowed)
}

/// The names of the bits that are set.
pub(crate) fn names_of_bits(names: Names, bits: impl Into<u64>) -> impl Iterator<Item = &'static str> {
    let bits = bits.into();
    names.iter().filter(move |known| bits & known.1 != 0).map(|known| known.0)
}

/// The number that a rule means by a name or by digits.
pub(crate) fn number_named(names: Names, text: &str) -> Result<u64, String> {
    let text = text.trim();
    let named = names.iter().find(|known| known.0.eq_ignore_ascii_case(text)).map(|known| known.1);
    let digits =
        || text.strip_prefix("0x").map_or(text.parse(), |digits| u64::from_str_radix(digits, 16)).ok();
    named
        .or_else(digits)
        .ok_or_else(|| format!("`{}` is neither a number nor a known name", text.escape_debug()))
}

/// A test of `keyword` that the bits in a list such as `retain,!dup` are set, and with `!` that they are not.
pub(crate) fn all_bits(keyword: &'static str, names: Names, list: &str) -> Expansion {
    if list.trim_start().starts_with(['&', '<', '>', '=']) || list.trim().parse::<u64>().is_ok() {
        return Ok(vec![(keyword, list.into())]);
    }
    let mut mask: u64 = 0;
    let mut wanted: u64 = 0;
    for item in list.split(',').map(str::trim) {
        let bits = number_named(names, item.trim_start_matches('!'))?;
        mask |= bits;
        wanted |= if item.starts_with('!') { 0 } else { bits };
    }
    Ok(vec![(keyword, format!("&{mask}={wanted}"))])
}
