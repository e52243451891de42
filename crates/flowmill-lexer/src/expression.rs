//! FLEX's patterns, and the cursor that all of a lexer's source is read with.

use std::collections::HashMap;

use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, Hir, Repetition};

use flowmill_match::PatternError;

const MAX_DEPTH: usize = 100;
const MAX_REPEAT: u32 = 10_000;
/// The most atoms in all patterns with their definitions written out, which may double at each level.
const MAX_ATOMS: usize = 1 << 20;

pub(crate) type Read<T> = Result<T, PatternError>;

/// A place in a line.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    pub number: u32,
    line: &'a str,
    pub rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub(crate) fn new((number, line): (u32, &'a str)) -> Self {
        Self { number, line, rest: line.as_bytes() }
    }

    pub(crate) fn fault(&self, reason: impl ToString) -> PatternError {
        let read = self.line.len() - self.rest.len();
        let column = self.line.char_indices().take_while(|&(at, _)| at < read).count() + 1;
        PatternError::new(Some(self.number), reason).at_column(column)
    }

    pub(crate) fn take(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    /// `fits` must take only ASCII.
    pub(crate) fn take_while(&mut self, most: usize, fits: impl Fn(&u8) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.iter().take(most).take_while(|byte| fits(byte)).count());
        str::from_utf8(taken).unwrap_or_default()
    }

    pub(crate) fn name(&mut self) -> &'a str {
        self.take_while(usize::MAX, |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
    }

    pub(crate) fn skip_spaces(&mut self) -> &mut Self {
        self.rest = self.rest.trim_ascii_start();
        self
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Flags {
    pub is_caseless: bool,
    dot_takes_newline: bool,
    depth: usize,
}

/// Reads patterns. A definition is read where it is used, since the flags there apply to it.
#[derive(Default)]
pub(crate) struct Expressions<'a> {
    pub definitions: HashMap<&'a str, Cursor<'a>>,
    atoms: usize,
}

fn set(ranges: impl IntoIterator<Item = (u8, u8)>, flags: Flags) -> ClassBytes {
    let mut class = ClassBytes::new(ranges.into_iter().map(|(low, high)| ClassBytesRange::new(low, high)));
    if flags.is_caseless {
        class.case_fold_simple();
    }
    class
}

fn literal(byte: u8, flags: Flags) -> Hir {
    Hir::class(Class::Bytes(set([(byte, byte)], flags)))
}

impl<'a> Expressions<'a> {
    /// Reads up to white space, `)`, `/` or a final `$`.
    pub(crate) fn alternatives(&mut self, at: &mut Cursor<'a>, mut flags: Flags) -> Read<Hir> {
        flags.depth += 1;
        if flags.depth > MAX_DEPTH {
            return Err(at.fault("is nested too deeply, or a definition uses itself"));
        }
        let mut branches = Vec::new();
        loop {
            let mut pieces = Vec::new();
            while !matches!(
                at.rest,
                [] | [b'|' | b')' | b'/' | b' ' | b'\t', ..] | [b'$'] | [b'$', b' ' | b'\t', ..]
            ) {
                let atom = self.atom(at, flags)?;
                pieces.push(repeats(atom, at)?);
            }
            if pieces.is_empty() {
                return Err(at.fault("a pattern is missing here"));
            }
            branches.push(Hir::concat(pieces));
            if !at.take("|") {
                return Ok(Hir::alternation(branches));
            }
        }
    }

    fn atom(&mut self, at: &mut Cursor<'a>, mut flags: Flags) -> Read<Hir> {
        let start = *at;
        self.atoms += 1;
        if self.atoms > MAX_ATOMS {
            Err(at.fault("the patterns are too long once their definitions are written out"))
        } else if at.take("\"") {
            let mut bytes = Vec::new();
            while !at.take("\"") {
                bytes.push(literal(
                    byte(at)?.ok_or_else(|| start.fault("this quote is never closed"))?,
                    flags,
                ));
            }
            self.atoms += bytes.len();
            Ok(Hir::concat(bytes))
        } else if at.take("(") {
            read_flags(at, &mut flags)?;
            let inner = self.alternatives(at, flags)?;
            at.take(")")
                .then_some(inner)
                .ok_or_else(|| start.fault(r#"this ( is never closed; write a space as " ", and / as "/""#))
        } else if at.take("{") {
            let name =
                Some(at.name()).filter(|_| at.take("}")).ok_or_else(|| start.fault("expected {NAME}"))?;
            let mut definition =
                *self.definitions.get(name).ok_or_else(|| start.fault(format!("{name} is not defined")))?;
            let inner = self.alternatives(&mut definition, flags)?;
            let is_whole = matches!(definition.skip_spaces().rest, [] | [b'/', b'*', ..]);
            is_whole
                .then_some(inner)
                .ok_or_else(|| definition.fault("a definition is one pattern, without anchors"))
        } else if at.take(".") {
            let ranges =
                if flags.dot_takes_newline { [(0, 255); 2] } else { [(0, b'\n' - 1), (b'\n' + 1, 255)] };
            Ok(Hir::class(Class::Bytes(set(ranges, flags))))
        } else if at.rest.starts_with(b"[") {
            let mut joined = class(at, flags)?;
            loop {
                match (at.take("{-}"), at.take("{+}")) {
                    (true, _) => joined.difference(&class(at, flags)?),
                    (_, true) => joined.union(&class(at, flags)?),
                    _ => return Ok(Hir::class(Class::Bytes(joined))),
                }
            }
        } else if let [b'*' | b'+' | b'?', ..] = at.rest {
            Err(at.fault("there is nothing to repeat"))
        } else {
            Ok(literal(byte(at)?.unwrap_or_default(), flags))
        }
    }
}

/// The `?is-s:` of a group.
fn read_flags(at: &mut Cursor<'_>, flags: &mut Flags) -> Read<()> {
    let mut value = true;
    if at.take("?") {
        while !at.take(":") {
            match () {
                () if at.take("i") => flags.is_caseless = value,
                () if at.take("s") => flags.dot_takes_newline = value,
                () if at.take("-") => value = false,
                () => return Err(at.fault("a group's flags are i and s, and end with a colon")),
            }
        }
    }
    Ok(())
}

fn repeats(mut hir: Hir, at: &mut Cursor<'_>) -> Read<Hir> {
    for _ in 0..4 {
        let start = *at;
        let (min, max) = match start.rest {
            _ if at.take("*") => (0, None),
            _ if at.take("+") => (1, None),
            _ if at.take("?") => (0, Some(1)),
            [b'{', b'0'..=b'9', ..] => {
                let number = |at: &mut Cursor<'_>| at.take_while(9, u8::is_ascii_digit).parse::<u32>().ok();
                at.take("{");
                let min = number(at).unwrap_or_default();
                let max = if at.take(",") { number(at) } else { Some(min) };
                if !at.take("}") || !(min..=MAX_REPEAT).contains(&max.unwrap_or(min)) {
                    return Err(start
                        .fault(format!("expected {{N}}, {{N,}} or {{N,M}}, with N <= M <= {MAX_REPEAT}")));
                }
                (min, max)
            }
            _ => break,
        };
        hir = Hir::repetition(Repetition { min, max, greedy: true, sub: hir.into() });
    }
    Ok(hir)
}

/// A character or an escape, unless the line has ended.
fn byte(at: &mut Cursor<'_>) -> Read<Option<u8>> {
    let start = *at;
    if !at.take("\\") {
        return Ok(at.rest.split_off_first().copied());
    }
    let number = |digits: &str, radix: u32| {
        u8::from_str_radix(digits, radix).map_err(|_| start.fault("is not a byte"))
    };
    Ok(Some(match &start.rest[1..] {
        [b'0'..=b'7', ..] => number(at.take_while(3, |digit| (b'0'..=b'7').contains(digit)), 8)?,
        _ if at.take("x") => number(at.take_while(2, u8::is_ascii_hexdigit), 16)?,
        _ => {
            let letter =
                *at.rest.split_off_first().ok_or_else(|| start.fault("a backslash ends the line"))?;
            b"abtnvfr".iter().position(|&known| known == letter).map_or(letter, |place| 7 + place as u8)
        }
    }))
}

fn class(at: &mut Cursor<'_>, flags: Flags) -> Read<ClassBytes> {
    let start = *at;
    let member = |at: &mut Cursor<'_>| byte(at)?.ok_or_else(|| start.fault("this [ is never closed"));
    at.take("[").then_some(()).ok_or_else(|| start.fault("expected a class"))?;
    let (is_negated, mut ranges) = (at.take("^"), Vec::new());
    while ranges.is_empty() || !at.take("]") {
        let place = *at;
        if at.take("[:") {
            let (wanted, name) = (!at.take("^"), at.name());
            let fits = named_class(name)
                .filter(|_| at.take(":]"))
                .ok_or_else(|| place.fault("is not a class such as [:alpha:]"))?;
            ranges.extend((0..=255).filter(|byte| fits(byte) == wanted).map(|byte| (byte, byte)));
        } else {
            let low = member(at)?;
            let high = if !at.rest.starts_with(b"-]") && at.take("-") { member(at)? } else { low };
            ranges.push(
                Some((low, high))
                    .filter(|_| low <= high)
                    .ok_or_else(|| place.fault("this range runs backwards"))?,
            );
        }
    }
    let mut class = set(ranges, flags);
    if is_negated {
        class.negate();
    }
    Ok(class)
}

fn named_class(name: &str) -> Option<fn(&u8) -> bool> {
    Some(match name {
        "alnum" => u8::is_ascii_alphanumeric,
        "alpha" => u8::is_ascii_alphabetic,
        "blank" => |byte| matches!(byte, b' ' | b'\t'),
        "cntrl" => u8::is_ascii_control,
        "digit" => u8::is_ascii_digit,
        "graph" => u8::is_ascii_graphic,
        "lower" => u8::is_ascii_lowercase,
        "print" => |byte| matches!(byte, b' '..=b'~'),
        "punct" => u8::is_ascii_punctuation,
        "space" => |byte| matches!(byte, b' ' | b'\t'..=b'\r'),
        "upper" => u8::is_ascii_uppercase,
        "xdigit" => u8::is_ascii_hexdigit,
        _ => return None,
    })
}
