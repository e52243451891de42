//! Writing JSON straight into the output buffer.
//!
//! Wire bytes need not be UTF-8, which rules out serde's strings. A byte that is not becomes the text
//! `\xNN`, as in Suricata. So that nothing is lost, a backslash that would read as the start of such an
//! escape, or of `\x5c`, becomes `\x5c`.

use std::io::Write;

use flowmill_core::internal::password_in;
use flowmill_core::{Fields, Value};

const HEX: &[u8; 16] = b"0123456789abcdef";

pub(super) fn hex(byte: u8) -> [u8; 2] {
    [HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 0xF)]]
}

/// Every value is followed by a comma, and closing takes the last one back.
pub struct Json<'a> {
    out: &'a mut Vec<u8>,
    /// A bit for each open level, the innermost lowest, set for a list.
    lists: u64,
    depth: u32,
    shows_passwords: bool,
}

impl<'a> Json<'a> {
    /// Continues an object that is open in `out`.
    #[inline]
    pub(super) fn inside_object(out: &'a mut Vec<u8>, shows_passwords: bool) -> Self {
        Self { out, lists: 0, depth: 1, shows_passwords }
    }

    /// Appends the members that `write` gives to `out`, for a later call of [`raw`](Self::raw). They show no password.
    pub fn members(out: &mut Vec<u8>, write: impl FnOnce(&mut Json<'_>)) {
        let mut json = Json::inside_object(out, false);
        write(&mut json);
        while json.depth > 1 {
            json.close_level();
        }
    }

    /// Appends text that is valid JSON at this place.
    #[inline(always)]
    pub fn raw(&mut self, text: &[u8]) {
        self.out.extend_from_slice(text);
    }

    /// Appends the first `len` bytes. A copy of a fixed size is a few moves, and any other is a call.
    #[inline(always)]
    pub(super) fn raw_start<const N: usize>(&mut self, text: &[u8; N], len: usize) {
        let end = self.out.len() + len;
        self.out.extend_from_slice(text);
        self.out.truncate(end);
    }

    #[inline(never)]
    pub(super) fn raw_display(&mut self, text: impl std::fmt::Display) {
        let _ = write!(self.out, "{text}");
    }

    /// Up to eight digits are made at once, in the bytes of a word.
    #[inline(always)]
    pub(super) fn raw_number(&mut self, number: u64) {
        if number >= 100_000_000 {
            return self.raw(itoa::Buffer::new().format(number).as_bytes());
        }
        let fours = (number / 10_000) | (number % 10_000) << 32;
        let hundreds = ((fours * 10_486) >> 20) & 0x7F_0000_007F;
        let pairs = hundreds | (fours - hundreds * 100) << 16;
        let tens = ((pairs * 103) >> 10) & 0x000F_000F_000F_000F;
        let digits = tens | (pairs - tens * 10) << 8;
        let zeros = (digits | 1 << 56).trailing_zeros() / 8;
        self.raw_start(&((digits | 0x3030_3030_3030_3030) >> (8 * zeros)).to_le_bytes(), 8 - zeros as usize);
    }

    /// A field whose text is the program's own, and needs no escaping.
    #[inline(always)]
    pub(super) fn word(&mut self, name: &str, text: &[u8]) {
        self.name(name);
        self.out.push(b'"');
        self.raw(text);
        self.raw(b"\",");
    }

    /// Names are the program's own, and need no escaping.
    #[inline(always)]
    pub(super) fn name(&mut self, name: &str) {
        if self.lists & 1 == 0 {
            self.out.push(b'"');
            self.raw(name.as_bytes());
            self.raw(b"\":");
        }
    }

    #[inline(always)]
    fn open(&mut self, name: &str, is_list: bool) {
        self.name(name);
        self.out.push(if is_list { b'[' } else { b'{' });
        (self.lists, self.depth) = (self.lists << 1 | u64::from(is_list), self.depth + 1);
    }

    #[inline(always)]
    fn close_level(&mut self) {
        self.out.pop_if(|last| *last == b',');
        self.raw(if self.lists & 1 == 0 { b"}," } else { b"]," });
        (self.lists, self.depth) = (self.lists >> 1, self.depth - 1);
    }

    /// Starts a member whose name is not the program's own.
    fn foreign_name(&mut self, name: &[u8]) {
        self.string(name);
        self.out.pop();
        self.out.push(b':');
    }

    /// A text whose name is not the program's own.
    pub fn named_bytes(&mut self, name: &[u8], text: &[u8]) {
        self.foreign_name(name);
        self.string(text);
    }

    /// The same for a value that is JSON already.
    pub fn named_json(&mut self, name: &[u8], value: &[u8]) {
        self.foreign_name(name);
        self.raw(value);
        self.out.push(b',');
    }

    /// Starts a list whose name is not the program's own.
    pub fn open_named_list(&mut self, name: &[u8]) {
        self.foreign_name(name);
        self.out.push(b'[');
        (self.lists, self.depth) = (self.lists << 1 | 1, self.depth + 1);
    }

    /// Closes all that is open and ends the line.
    #[inline]
    pub fn finish(mut self) {
        while self.depth > 0 {
            self.close_level();
        }
        self.out.pop();
        self.out.push(b'\n');
    }

    #[inline(always)]
    fn string(&mut self, bytes: &[u8]) {
        self.out.push(b'"');
        // Without an early exit the test is done with vectors.
        let is_special = |byte: u8| (byte.wrapping_sub(0x20) > 0x5E) | (byte == b'"') | (byte == b'\\');
        match bytes.iter().fold(false, |found, &byte| found | is_special(byte)) {
            false => self.raw(bytes),
            true => self.escape(bytes),
        }
        self.raw(b"\",");
    }

    #[inline(never)]
    fn escape(&mut self, bytes: &[u8]) {
        for chunk in bytes.utf8_chunks() {
            let mut text = chunk.valid().as_bytes();
            while let [byte, rest @ ..] = text {
                text = rest;
                match (*byte, rest) {
                    (
                        b'\\',
                        [b'x', b'5', b'c', ..]
                        | [b'x', b'8'..=b'9' | b'a'..=b'f', b'0'..=b'9' | b'a'..=b'f', ..],
                    ) => {
                        self.raw(br"\\x5c");
                    }
                    (b'\\' | b'"', _) => self.raw(&[b'\\', *byte]),
                    (b'\n', _) => self.raw(br"\n"),
                    (b'\r', _) => self.raw(br"\r"),
                    (b'\t', _) => self.raw(br"\t"),
                    (..0x20 | 0x7F, _) => self.raw([*br"\u", *b"00", hex(*byte)].as_flattened()),
                    // The second range of control characters, which terminals obey too.
                    (0xC2, [control @ 0x80..0xA0, rest @ ..]) => {
                        self.raw([*br"\u", *b"00", hex(*control)].as_flattened());
                        text = rest;
                    }
                    _ => self.out.push(*byte),
                }
            }
            for &byte in chunk.invalid() {
                self.raw(br"\\x");
                self.raw(&hex(byte));
            }
        }
    }
}

#[doc(hidden)]
impl Fields for Json<'_> {
    fn value(&mut self, name: &'static str, value: Value<'_>) {
        match value {
            Value::Bytes(bytes) => self.bytes(name, bytes),
            Value::Number(number) => self.number(name, number),
            Value::Flag(flag) => self.flag(name, flag),
            _ => {}
        }
    }

    fn password(&mut self, name: &'static str, bytes: &[u8]) {
        if self.shows_passwords {
            self.bytes(name, bytes);
        }
    }

    #[inline]
    fn url(&mut self, name: &'static str, url: &[u8]) {
        match password_in(url).filter(|_| !self.shows_passwords) {
            Some(password) => self.bytes(name, &[&url[..password.start], &url[password.end..]].concat()),
            None => self.bytes(name, url),
        }
    }

    #[inline(always)]
    fn bytes(&mut self, name: &'static str, bytes: &[u8]) {
        self.name(name);
        self.string(bytes);
    }

    #[inline(always)]
    fn number(&mut self, name: &'static str, number: u64) {
        self.name(name);
        self.raw_number(number);
        self.out.push(b',');
    }

    #[inline(always)]
    fn flag(&mut self, name: &'static str, flag: bool) {
        self.name(name);
        self.raw(if flag { b"true," } else { b"false," });
    }

    #[inline(always)]
    fn open_group(&mut self, name: &'static str) {
        self.open(name, false);
    }

    #[inline(always)]
    fn open_list(&mut self, name: &'static str) {
        self.open(name, true);
    }

    /// JSON has no infinity and no NaN.
    fn real(&mut self, name: &'static str, number: f64) {
        if number.is_finite() {
            self.name(name);
            self.raw_display(format_args!("{number},"));
        }
    }

    fn open_section(&mut self, name: &'static str) {
        while self.depth > 1 {
            self.close_level();
        }
        self.open(name, false);
    }

    /// A message that closes too much cannot close the record itself.
    #[inline(always)]
    fn close(&mut self) {
        if self.depth > 1 {
            self.close_level();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn written(bytes: &[u8]) -> String {
        let mut out = b"{".to_vec();
        let mut json = Json::inside_object(&mut out, false);
        json.bytes("text", bytes);
        json.finish();
        serde_json::from_slice::<serde_json::Value>(&out).unwrap()["text"].as_str().unwrap().to_owned()
    }

    /// What the documentation tells a reader to do.
    fn unescaped(text: &str) -> Vec<u8> {
        let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
        while let [byte, after @ ..] = rest {
            let digits = rest.strip_prefix(br"\x").and_then(|rest| str::from_utf8(rest.get(..2)?).ok());
            let lower = digits.filter(|digits| digits.bytes().all(|digit| HEX.contains(&digit)));
            match lower.map(|digits| u8::from_str_radix(digits, 16).unwrap()) {
                Some(escaped @ (0x80.. | 0x5C)) => (bytes.push(escaped), rest = &rest[4..]),
                _ => (bytes.push(*byte), rest = after),
            };
        }
        bytes
    }

    #[test]
    fn numbers_of_every_length() {
        let edges = (0..20).flat_map(|power| [10u64.pow(power) - 1, 10u64.pow(power)]);
        for number in (0..20_000).chain((0..100_000_000).step_by(9973)).chain(edges) {
            let mut out = Vec::new();
            Json::inside_object(&mut out, false).raw_number(number);
            assert_eq!(out, number.to_string().as_bytes());
        }
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        assert_eq!(
            written("caf\u{e9} \"C:\\x41\\dir\"\r\n\u{1b}\u{9b}".as_bytes()),
            "caf\u{e9} \"C:\\x41\\dir\"\r\n\u{1b}\u{9b}"
        );
        assert_eq!(written(b"\xff\\xff"), r"\xff\x5cxff");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default() })]
        #[test]
        fn no_byte_is_lost(bytes in prop::collection::vec(prop::sample::select(&b"\\\\xx5cf8\"\0\x80\xc2\xff"[..]), 0..12)) {
            prop_assert_eq!(unescaped(&written(&bytes)), bytes);
        }
    }
}
