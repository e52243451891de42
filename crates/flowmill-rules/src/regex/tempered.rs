//! Expressions that start with a tempered dot, as `^((?!</applet>).)+?value` does.
//!
//! Rules use that to look for something before an end mark. A backtracking engine takes many steps for each byte of
//! it. The same comes of two plain searches: one for the end mark, and one for the rest, which may not start after it.

use super::{Engine, Exhausted};

pub(super) struct Tempered {
    /// What the dot may not go beyond.
    stop: Engine,
    rest: Engine,
    /// The fewest bytes that the dot takes.
    least: usize,
    /// A greedy dot matches the same texts, but may end elsewhere.
    pub is_lazy: bool,
}

/// The offset of the first of `marks` that is in no group. A translated pattern has all literal punctuation escaped.
fn find_outside_groups(pattern: &str, marks: &[u8]) -> Option<usize> {
    let mut depth: usize = 0;
    pattern.bytes().position(|byte| {
        let is_found = depth == 0 && marks.contains(&byte);
        match byte {
            b'(' => depth += 1,
            b')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        is_found
    })
}

fn engine_for(pattern: String) -> Option<Engine> {
    // The linear engines would take a possessive repetition for a repetition of one.
    let is_possessive = ["++", "*+", "?+", "}+"].iter().any(|mark| pattern.contains(mark));
    let linear = (!is_possessive).then(|| Engine::linear(pattern.clone(), 0).ok()).flatten();
    linear.or_else(|| Engine::backtracking(&pattern).ok())
}

impl Tempered {
    /// Takes a translated pattern, which is one group with its flags. There is none if it has another shape.
    pub(super) fn of(pattern: &str) -> Option<Self> {
        let (flags, body) = pattern.strip_prefix("(?")?.strip_suffix(')')?.split_once(':')?;
        let group = body.strip_prefix(r"\A(").filter(|_| find_outside_groups(body, b"|)").is_none())?;
        let is_captured = !group.starts_with("?:");
        let inside = group.strip_prefix(if is_captured { "(?!" } else { "?:(?!" })?;
        let (stop, after) = inside.split_at(find_outside_groups(inside, b")")?);
        let (repeat, after) = after.strip_prefix(").)")?.split_at_checked(1)?;
        let least = ["*", "+"].iter().position(|&known| known == repeat)?;
        let rest = after.strip_prefix('?').unwrap_or(after);
        // The rest's groups must keep their numbers, and it must need nothing of what the dot has taken.
        let has_groups = stop.match_indices('(').any(|(at, _)| !stop[at..].starts_with("(?"));
        if has_groups || rest.starts_with(['+', '*', '?', '{']) || is_captured && rest.contains(r"\1") {
            return None;
        }
        let line_end = if flags.contains('s') { "" } else { r"|\x0A" };
        let placeholder = if is_captured { "()" } else { "" };
        Some(Self {
            stop: engine_for(format!("(?{flags}:{stop}{line_end})"))?,
            rest: engine_for(format!("(?{flags}:{placeholder}{rest})"))?,
            least,
            is_lazy: rest.len() < after.len(),
        })
    }

    /// Where the match ends that a lazy dot would give.
    pub(super) fn end(&self, subject: &[u8]) -> Result<Option<usize>, Exhausted> {
        let stop = self.stop.find(subject, 0)?.map_or(subject.len(), |found| found.start);
        if stop < self.least {
            return Ok(None);
        }
        Ok(self.rest.find(subject, self.least)?.filter(|found| found.start <= stop).map(|found| found.end))
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Options, Regex};
    use super::*;

    #[test]
    fn two_searches_end_where_backtracking_does() {
        let sources = [
            r"^((?!ba).)+?bb",
            r"^(?:(?!b|aa).)*?A",
            r"^((?!(?i:aa)).)*?(a|b)\2",
            r"^((?!bb).)+?(?<=a)b+$",
            r"^(?:(?!ab).)+(?!a)\w",
            r"^((?!bA).)+?a++[ab]",
        ];
        for (source, flags) in sources.iter().flat_map(|source| ["", "s", "is"].map(|flags| (source, flags)))
        {
            let options = Options {
                is_caseless: flags.contains('i'),
                is_dot_all: flags.contains('s'),
                ..Options::default()
            };
            let Engine::Backtracking(whole) = Regex::new(source, options, 5000).unwrap().engine else {
                panic!()
            };
            let tempered = Tempered::of(whole.as_str()).expect(source);
            for number in 0..4096usize {
                let text: Vec<u8> =
                    (0..number % 7).map(|place| b"abA\n"[number >> (2 * place) & 3]).collect();
                let expected = whole.find(&text[..]).unwrap().map(|found| found.end());
                let end = tempered.end(&text).unwrap();
                assert!(
                    end.is_some() == expected.is_some() && (!tempered.is_lazy || end == expected),
                    "{source} {text:?}"
                );
            }
        }
    }

    #[test]
    fn other_shapes_are_left_alone() {
        for source in [
            r"^((?!a).)+?b|c",
            r"^((?!a).)+?\1",
            r"^((?!a).)++b",
            r"^((?!(a)).)+?b",
            r"((?!a).)+b",
            r"^((?!a).){2}b",
        ] {
            let Engine::Backtracking(whole) = Regex::new(source, Options::default(), 5000).unwrap().engine
            else {
                panic!()
            };
            assert!(Tempered::of(whole.as_str()).is_none(), "{source}");
        }
    }
}
