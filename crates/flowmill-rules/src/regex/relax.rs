//! Making a backtracking expression into a linear one that matches at least the same texts.
//!
//! Assertions and look-around are left out, and a back-reference stands for whatever its group may match. Counted
//! repetitions lose their upper bounds, since a DFA would need a state for each combination of their counts.

use fancy_regex::Expr;

/// References to groups with references could make the result grow without bound.
const LONGEST: usize = 16 << 10;

/// The highest count that a repetition keeps.
const MOST_COUNTED: usize = 4;

/// Takes the syntax of `fancy-regex`, and gives that of `regex-syntax`.
pub(super) fn relax(pattern: &str) -> Option<String> {
    relax_part(&Expr::parse_tree(pattern).ok()?.expr, &mut Vec::new())
}

/// The parser has made a character of each `\xNN`. This writes those that `is_escaped` as bytes again.
fn as_bytes(text: &str, is_escaped: impl Fn(char) -> bool) -> String {
    let write =
        |char: char| if is_escaped(char) { format!(r"\x{:02x}", u32::from(char)) } else { char.into() };
    text.chars().map(write).collect()
}

/// `groups` has what each group so far has become, once it is closed.
fn relax_part(part: &Expr, groups: &mut Vec<Option<String>>) -> Option<String> {
    let flags = |is_caseless: &bool| if *is_caseless { "i" } else { "" };
    let mut all =
        |parts: &[Expr]| parts.iter().map(|part| relax_part(part, groups)).collect::<Option<Vec<String>>>();
    let relaxed = match part {
        Expr::Empty | Expr::Assertion(_) => String::new(),
        Expr::Any { .. } => "(?s:.)".into(),
        Expr::Literal { val, casei } => format!("(?{}:{})", flags(casei), as_bytes(val, |_| true)),
        Expr::Delegate { inner, casei } => {
            format!("(?{}:{})", flags(casei), as_bytes(inner, |char| !char.is_ascii()))
        }
        Expr::Concat(parts) => all(parts)?.concat(),
        Expr::Alt(parts) => format!("(?:{})", all(parts)?.join("|")),
        Expr::AtomicGroup(inner) => relax_part(inner, groups)?,
        Expr::LookAround(inner, _) => relax_part(inner, groups).map(|_| String::new())?,
        Expr::Group(inner) => {
            let index = groups.len();
            groups.push(None);
            groups[index] = relax_part(inner, groups);
            groups[index].clone()?
        }
        Expr::Backref { group, casei: false } => groups.get(group.checked_sub(1)?)?.clone()?,
        Expr::Backref { .. } => "(?s:.*)".into(),
        Expr::Repeat { child, lo, hi, .. } if *hi > MOST_COUNTED => {
            format!("(?:{}){{{},}}", relax_part(child, groups)?, MOST_COUNTED.min(*lo))
        }
        Expr::Repeat { child, lo, hi, .. } => format!("(?:{}){{{lo},{hi}}}", relax_part(child, groups)?),
        _ => return None,
    };
    (relaxed.len() <= LONGEST).then_some(relaxed)
}
