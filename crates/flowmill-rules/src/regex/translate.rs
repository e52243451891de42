//! From PCRE's syntax to one that the `regex` crates read with the same meaning.
//!
//! Every literal byte but a letter or digit is written as `\xNN`, since the two differ most in what
//! punctuation means: `\<`, a `{` that starts no count, and `[`, `&&` or `--` within a class.

use std::fmt::Write;

use crate::transform::{hex, is_space};

/// The flags that bear on the expression itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Options {
    pub is_caseless: bool,
    pub is_dot_all: bool,
    pub is_multiline: bool,
    pub is_extended: bool,
    pub is_ungreedy: bool,
    pub is_anchored: bool,
    pub is_dollar_strict: bool,
}

#[derive(Default)]
pub(super) struct Translated {
    pub pattern: String,
    /// Whether it has back-references, look-around, or the atomic groups that amount to it.
    pub backtracks: bool,
    pub looks_behind: bool,
    pub looks_ahead: bool,
    pub group_names: Vec<String>,
}

/// What an escape stands for.
enum Escape {
    Byte(u8),
    /// Text that means the same inside and outside brackets.
    Class(&'static str),
    Other(u8),
}

struct Translator<'a> {
    rest: &'a [u8],
    options: Options,
    /// The options outside each open group.
    outer: Vec<Options>,
    /// The name of each capturing group so far.
    groups: Vec<&'a [u8]>,
    out: Translated,
}

pub(super) fn translate(source: &str, options: Options) -> Result<Translated, String> {
    let mut this = Translator {
        rest: source.as_bytes(),
        options,
        outer: Vec::new(),
        groups: Vec::new(),
        out: Translated::default(),
    };
    if options.is_anchored {
        this.assertion(r"\A", true, false);
    }
    this.put("(?");
    for (flag, is_on) in [("i", options.is_caseless), ("s", options.is_dot_all), ("U", options.is_ungreedy)] {
        this.put(if is_on { flag } else { "" });
    }
    this.put(":");
    while let Some(byte) = this.next() {
        this.token(byte)?;
    }
    this.put(")");
    this.out.group_names = this.groups.iter().map(|name| String::from_utf8_lossy(name).into()).collect();
    if this.outer.is_empty() { Ok(this.out) } else { Err("a group is not closed".into()) }
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, most: usize, fits: impl Fn(&u8) -> bool) -> &'a [u8] {
        let len = self.rest.iter().take(most).take_while(|byte| fits(byte)).count();
        self.rest.split_off(..len).unwrap_or_default()
    }

    /// The text before `end`, which is passed too.
    fn until(&mut self, end: u8) -> Result<&'a [u8], String> {
        let text = self.take_while(usize::MAX, |&byte| byte != end);
        self.next().map(|_| text).ok_or_else(|| format!("a `{}` is missing", char::from(end)))
    }

    fn put(&mut self, text: &str) {
        self.out.pattern.push_str(text);
    }

    fn literal(&mut self, byte: u8) {
        match byte.is_ascii_alphanumeric() {
            true => self.out.pattern.push(byte.into()),
            false => drop(write!(self.out.pattern, r"\x{byte:02X}")),
        }
    }

    fn assertion(&mut self, text: &str, looks_behind: bool, looks_ahead: bool) {
        self.put(text);
        self.out.looks_behind |= looks_behind;
        self.out.looks_ahead |= looks_ahead;
    }

    fn token(&mut self, byte: u8) -> Result<(), String> {
        match byte {
            b'\\' => match self.escape()? {
                Escape::Byte(byte) => self.literal(byte),
                Escape::Class(class) => self.put(class),
                Escape::Other(letter) => self.special(letter)?,
            },
            b'[' => self.class()?,
            b'(' => self.group()?,
            b')' => {
                self.options = self.outer.pop().ok_or("a `)` closes no group")?;
                self.put(")");
            }
            b'^' => self.assertion(if self.options.is_multiline { "(?m:^)" } else { r"\A" }, true, false),
            b'$' if self.options.is_multiline => self.assertion("(?m:$)", false, true),
            b'$' => self.special(if self.options.is_dollar_strict { b'z' } else { b'Z' })?,
            b'.' | b'|' => self.out.pattern.push(byte.into()),
            b'*' | b'+' | b'?' => self.quantifier(&[byte]),
            b'{' => {
                let len = self.rest.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b',')).count();
                match self.rest.split_at(len) {
                    (counts @ [b'0'..=b'9', ..], [b'}', rest @ ..]) => {
                        self.rest = rest;
                        self.quantifier(&[b"{", counts, b"}"].concat());
                    }
                    _ => self.literal(byte),
                }
            }
            b'#' if self.options.is_extended => self.rest = &[],
            _ if self.options.is_extended && is_space(byte) => {}
            _ => self.literal(byte),
        }
        Ok(())
    }

    fn quantifier(&mut self, text: &[u8]) {
        self.out.pattern.extend(text.iter().map(|&byte| char::from(byte)));
        if self.eat("?") {
            self.put("?");
        } else if self.eat("+") {
            self.put("+");
            self.out.backtracks = true;
        }
    }

    /// Reads what follows a backslash.
    fn escape(&mut self) -> Result<Escape, String> {
        let byte = |code: Option<u32>| {
            code.and_then(|code| code.try_into().ok()).map(Escape::Byte).ok_or("an escape is no byte")
        };
        let decimal = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let group =
            str::from_utf8(&self.rest[..decimal]).ok().and_then(|digits| digits.parse::<usize>().ok());
        if matches!(self.rest, [b'0', ..])
            || matches!(self.rest, [b'1'..=b'7', ..]) && group > Some(self.groups.len().max(9))
        {
            let digits = self.take_while(3, |digit| matches!(digit, b'0'..=b'7'));
            return Ok(byte(Some(digits.iter().fold(0, |code, digit| code * 8 + u32::from(digit - b'0'))))?);
        }
        Ok(match self.next().ok_or("it ends with a backslash")? {
            b'x' if self.eat("{") => byte(hex(self.until(b'}')?))?,
            b'x' => byte(hex(self.take_while(2, u8::is_ascii_hexdigit)))?,
            b'c' => byte(self.next().map(|letter| (letter.to_ascii_uppercase() ^ 0x40).into()))?,
            b'a' => Escape::Byte(7),
            b't' => Escape::Byte(b'\t'),
            b'n' => Escape::Byte(b'\n'),
            b'f' => Escape::Byte(0x0C),
            b'r' => Escape::Byte(b'\r'),
            b'e' => Escape::Byte(0x1B),
            b'd' => Escape::Class("[0-9]"),
            b'D' => Escape::Class("[^0-9]"),
            b'w' => Escape::Class("[0-9A-Za-z_]"),
            b'W' => Escape::Class("[^0-9A-Za-z_]"),
            b's' => Escape::Class(r"[\x09-\x0D\x20]"),
            b'S' => Escape::Class(r"[^\x09-\x0D\x20]"),
            b'h' => Escape::Class(r"[\x09\x20\xA0]"),
            b'H' => Escape::Class(r"[^\x09\x20\xA0]"),
            b'v' => Escape::Class(r"[\x0A-\x0D\x85]"),
            b'V' => Escape::Class(r"[^\x0A-\x0D\x85]"),
            letter if letter.is_ascii_alphanumeric() => Escape::Other(letter),
            other => Escape::Byte(other),
        })
    }

    /// An escape that has a meaning only outside brackets.
    fn special(&mut self, letter: u8) -> Result<(), String> {
        match letter {
            b'A' | b'G' => self.assertion(r"\A", true, false),
            b'z' => self.assertion(r"\z", false, true),
            // Without look-ahead, the match takes in the last line feed that it may stand before.
            b'Z' => self.assertion(r"(?:\x0A?\z)", false, true),
            b'b' => self.assertion(r"\b", true, true),
            b'B' => self.assertion(r"\B", true, true),
            b'N' => self.put(r"[^\x0A]"),
            b'R' => self.put(r"(?:\x0D\x0A|[\x0A-\x0D\x85])"),
            b'Q' => {
                while !self.eat(r"\E")
                    && let Some(byte) = self.next()
                {
                    self.literal(byte);
                }
            }
            b'E' => {}
            b'1'..=b'9' => {
                let name = [&[letter], self.take_while(2, u8::is_ascii_digit)].concat();
                self.reference(&name)?;
            }
            b'g' | b'k' => {
                let name = match letter {
                    _ if self.eat("{") => self.until(b'}')?,
                    b'k' if self.eat("<") => self.until(b'>')?,
                    b'k' if self.eat("'") => self.until(b'\'')?,
                    _ => self.take_while(4, |&byte| byte.is_ascii_digit() || byte == b'-'),
                };
                self.reference(name)?;
            }
            _ => return Err(format!("`\\{}` is not supported", char::from(letter))),
        }
        Ok(())
    }

    fn reference(&mut self, name: &[u8]) -> Result<(), String> {
        let number = match str::from_utf8(name).unwrap_or_default().parse::<isize>() {
            Ok(back @ ..0) => (self.groups.len() + 1).checked_add_signed(back),
            Ok(number) => Some(number as usize),
            Err(_) => {
                self.groups.iter().position(|&group| group == name && !name.is_empty()).map(|index| index + 1)
            }
        };
        let number = number.ok_or_else(|| format!("there is no group `{}`", name.escape_ascii()))?;
        self.put(&format!(r"(?:\{number})"));
        self.out.backtracks = true;
        Ok(())
    }

    fn group(&mut self) -> Result<(), String> {
        if self.eat("?#") {
            return self.until(b')').map(drop);
        } else if self.eat("?P=") {
            let name = self.until(b')')?;
            return self.reference(name);
        }
        self.outer.push(self.options);
        if let Some(kind) = ["?=", "?!", "?<=", "?<!", "?>"].into_iter().find(|kind| self.eat(kind)) {
            self.assertion(&format!("({kind}"), kind.contains('<'), !kind.contains('<'));
            self.out.backtracks = true;
            return Ok(());
        }
        let name = match () {
            () if self.eat("?P<") || self.eat("?<") => self.until(b'>')?,
            () if self.eat("?'") => self.until(b'\'')?,
            () if self.eat("?") => return self.flags(),
            () => &[],
        };
        self.groups.push(name);
        self.put("(");
        Ok(())
    }

    /// Reads the rest of `(?i-s)` or `(?i-s:`.
    fn flags(&mut self) -> Result<(), String> {
        let (mut is_on, mut kept) = (true, String::new());
        for &flag in self.take_while(usize::MAX, |flag| b"imsxU-".contains(flag)) {
            match flag {
                b'm' => self.options.is_multiline = is_on,
                b'x' => self.options.is_extended = is_on,
                _ => kept.push(flag.into()),
            }
            is_on &= flag != b'-';
        }
        let kept = kept.trim_end_matches('-');
        match self.next() {
            Some(b':') => self.put(&format!("(?{kept}:")),
            Some(b')') if kept.is_empty() => drop(self.outer.pop()),
            Some(b')') => {
                self.outer.pop();
                self.put(&format!("(?{kept})"));
            }
            _ => return Err("recursion, conditions and other special groups are not supported".into()),
        }
        Ok(())
    }

    fn class(&mut self) -> Result<(), String> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.put(opening);
        let (mut is_first, mut may_start_range) = (true, false);
        loop {
            let byte = self.next().ok_or("a `[` is not closed")?;
            let named = self
                .rest
                .iter()
                .skip(1)
                .take_while(|&&byte| byte.is_ascii_lowercase() || byte == b'^')
                .count();
            let member = match byte {
                b']' if !is_first => break,
                b'[' if self.rest.starts_with(b":") && self.rest[1 + named..].starts_with(b":]") => {
                    let name = self.until(b']')?.escape_ascii();
                    self.put(&format!("[{name}]"));
                    Escape::Class("")
                }
                b'-' if may_start_range
                    && !matches!(
                        self.rest,
                        [b']', ..] | [b'\\', b'd' | b'D' | b'w' | b'W' | b's' | b'S', ..]
                    ) =>
                {
                    self.put("-");
                    match self.next() {
                        Some(b'\\') => match self.escape()? {
                            Escape::Byte(byte) => self.literal(byte),
                            _ => return Err("a range ends with a class".into()),
                        },
                        byte => self.literal(byte.unwrap_or_default()),
                    }
                    Escape::Class("")
                }
                b'\\' => self.escape()?,
                _ => Escape::Byte(byte),
            };
            (is_first, may_start_range) = (false, !matches!(member, Escape::Class(_)));
            match member {
                Escape::Byte(byte) => self.literal(byte),
                Escape::Class(class) => self.put(class),
                Escape::Other(b'b') => self.literal(8),
                Escape::Other(digit @ b'1'..=b'7') => self.literal(digit - b'0'),
                Escape::Other(letter) => {
                    return Err(format!("`\\{}` is not supported in a class", char::from(letter)));
                }
            }
        }
        self.put("]");
        Ok(())
    }
}
