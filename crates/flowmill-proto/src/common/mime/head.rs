//! The headers of a mail or of a part, and the parameters in their values.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter};

use super::encoding::{Decoder, hex_byte};
use crate::common::text::{decimal, strip_caseless};

/// Header lines as they were sent.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a>(pub &'a [u8]);

impl<'a> Head<'a> {
    /// Each name with its value, in which folded lines are joined (RFC 5322, 2.2.3).
    pub(crate) fn iter(self) -> impl Iterator<Item = (&'a [u8], Cow<'a, [u8]>)> {
        self.lines().filter_map(name_and_value)
    }

    /// Each header with the lines that it is folded onto.
    fn lines(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let end = memchr_iter(b'\n', rest).find(|&at| !matches!(rest.get(at + 1), Some(b' ' | b'\t')));
            rest.split_off(..end.map_or(rest.len(), |end| end + 1)).filter(|line| !line.is_empty())
        })
    }

    /// The values of the headers with this name, whatever its letter case.
    pub(crate) fn all(self, name: &str) -> impl Iterator<Item = Cow<'a, [u8]>> {
        let has_name = move |line: &&[u8]| {
            let rest = strip_caseless(line.trim_ascii_start(), name.as_bytes());
            rest.is_some_and(|rest| rest.trim_ascii_start().starts_with(b":"))
        };
        self.lines().filter(has_name).filter_map(name_and_value).map(|header| header.1)
    }

    pub(crate) fn get(self, name: &str) -> Option<Cow<'a, [u8]>> {
        self.all(name).next()
    }

    /// The name under which the part is to be saved, if it has one.
    pub(crate) fn file_name(self) -> Option<Vec<u8>> {
        let disposed = self.get("content-disposition").and_then(|value| file_name(&value));
        disposed.or_else(|| extended_parameter(&self.get("content-type")?, "name"))
    }
}

fn name_and_value(line: &[u8]) -> Option<(&[u8], Cow<'_, [u8]>)> {
    let colon = memchr(b':', line)?;
    let value = line[colon + 1..].trim_ascii();
    let unfolded = || value.iter().copied().filter(|byte| !matches!(byte, b'\r' | b'\n')).collect();
    Some((
        line[..colon].trim_ascii(),
        if value.contains(&b'\n') { Cow::Owned(unfolded()) } else { value.into() },
    ))
}

/// A value without its parameters.
pub(crate) fn media_type(value: &[u8]) -> &[u8] {
    value[..memchr(b';', value).unwrap_or(value.len())].trim_ascii()
}

/// The pieces of `text` between the separators that are not in quotes.
pub(crate) fn split_unquoted(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    let pieces = text.split(move |&byte| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && is_quoted && !is_escaped;
        byte == separator && !is_quoted
    });
    pieces.map(<[u8]>::trim_ascii).filter(|piece| !piece.is_empty())
}

/// Each parameter's name and value. Windows' paths are sent with bare backslashes, so only `\"` is an escape.
fn parameters(value: &[u8]) -> impl Iterator<Item = (&[u8], Vec<u8>)> {
    split_unquoted(value, b';').filter_map(|parameter| {
        let (name, value) = parameter.split_at(memchr(b'=', parameter)?);
        let value = value[1..].trim_ascii();
        let Some(quoted) = value.strip_prefix(b"\"") else { return Some((name.trim_ascii(), value.into())) };
        let quoted = &quoted[..memchr::memrchr(b'"', quoted).unwrap_or(quoted.len())];
        let kept = (0..quoted.len()).filter(|&at| !quoted[at..].starts_with(b"\\\""));
        Some((name.trim_ascii(), kept.map(|at| quoted[at]).collect()))
    })
}

fn parameter(value: &[u8], name: &str) -> Option<Vec<u8>> {
    parameters(value)
        .find(|parameter| parameter.0.eq_ignore_ascii_case(name.as_bytes()))
        .map(|parameter| parameter.1)
}

pub(super) fn boundary(content_type: &[u8]) -> Option<Vec<u8>> {
    strip_caseless(content_type.trim_ascii_start(), b"multipart/")?;
    joined_parameter(content_type, "boundary")
        .or_else(|| parameter(content_type, "boundary"))
        .filter(|text| !text.is_empty())
}

/// The file's name in a `Content-Disposition`.
pub(crate) fn file_name(disposition: &[u8]) -> Option<Vec<u8>> {
    extended_parameter(disposition, "filename")
}

/// A parameter in any of the forms that mail programs use for names. Its bytes stay in their character set.
fn extended_parameter(value: &[u8], name: &str) -> Option<Vec<u8>> {
    joined_parameter(value, name).or_else(|| Some(decode_words(&parameter(value, name)?)))
}

/// A parameter in sections such as `name*0*=utf-8''a%20` and `name*1=b` (RFC 2231).
fn joined_parameter(value: &[u8], name: &str) -> Option<Vec<u8>> {
    let section = |(own, text): (&[u8], Vec<u8>)| {
        let suffix = strip_caseless(own, name.as_bytes())?.strip_prefix(b"*")?;
        let number =
            if suffix.is_empty() { 0 } else { decimal(suffix.strip_suffix(b"*").unwrap_or(suffix))? };
        Some(match (number, own.ends_with(b"*")) {
            (0, true) => (number, percent_decoded(text.splitn(3, |&byte| byte == b'\'').last()?)),
            (_, true) => (number, percent_decoded(&text)),
            (_, false) => (number, text),
        })
    };
    let mut sections: Vec<(u64, Vec<u8>)> = parameters(value).filter_map(section).collect();
    sections.sort_by_key(|section| section.0);
    (!sections.is_empty()).then(|| sections.into_iter().flat_map(|section| section.1).collect())
}

fn percent_decoded(mut text: &[u8]) -> Vec<u8> {
    let mut out: Vec<u8> = Vec::new();
    while let [first, rest @ ..] = text {
        let (byte, rest) = match (first, rest) {
            (b'%', [high, low, after @ ..]) if let Some(byte) = hex_byte(*high, *low) => (byte, after),
            _ => (*first, rest),
        };
        out.push(byte);
        text = rest;
    }
    out
}

/// Undoes words such as `=?utf-8?B?YS5leGU=?=`, and drops the white space between two of them (RFC 2047).
fn decode_words(mut text: &[u8]) -> Vec<u8> {
    let mut out: Vec<u8> = Vec::new();
    while let [first, rest @ ..] = text {
        match decode_word(text) {
            Some((word, after)) => {
                out.extend(word);
                text = if after.trim_ascii_start().starts_with(b"=?") {
                    after.trim_ascii_start()
                } else {
                    after
                };
            }
            None => {
                out.push(*first);
                text = rest;
            }
        }
    }
    out
}

/// The word at the start of `text`, and what follows it.
fn decode_word(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut parts = text.strip_prefix(b"=?")?.splitn(4, |&byte| byte == b'?').skip(1);
    let (encoding, encoded, after) = (parts.next()?, parts.next()?, parts.next()?.strip_prefix(b"=")?);
    let (mut decoder, encoded): (Decoder, Vec<u8>) = match encoding {
        b"B" | b"b" => (Decoder::BASE64, encoded.into()),
        b"Q" | b"q" => (
            Decoder::named(b"quoted-printable"),
            encoded.iter().map(|&byte| if byte == b'_' { b' ' } else { byte }).collect(),
        ),
        _ => return None,
    };
    Some((decoder.decode(&encoded, &mut Vec::new()).into(), after))
}
