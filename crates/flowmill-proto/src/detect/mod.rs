//! Protocols that are recognised and not parsed, and what all probes are written with.
//!
//! A flow is tried up to sixteen times, so a probe should rest on twenty bits of evidence or more: fixed
//! bytes, lengths that add up, checksums. A port may settle what the content leaves open, never more.

pub(crate) mod databases;
pub(crate) mod files;
pub(crate) mod industrial;
pub(crate) mod management;
pub(crate) mod media;
pub(crate) mod messaging;
pub(crate) mod remote;
pub(crate) mod tunnels;

use flowmill_core::{Probe, Sample, Signature};

use crate::common::text::strip_caseless;
use crate::common::wire::{Reader, Short};
pub(crate) use databases::is_sql;
pub(crate) use management::netbios_name;
pub(crate) use media::{capitals, like_http};

/// A probe's result, in which `?` leaves with "no" or "need more".
pub(crate) type Judged = Result<Probe, Probe>;

pub(crate) fn settle(judged: Judged) -> Probe {
    judged.unwrap_or_else(|probe| probe)
}

/// `detector!("name", signatures, probe)`, where the probe gives a [`Judged`].
macro_rules! detector {
    ($name:literal, $signatures:expr, $probe:expr) => {
        flowmill_core::Detector::new($name, $signatures, |sample| {
            let probe: fn(&flowmill_core::Sample<'_>) -> $crate::detect::Judged = $probe;
            $crate::detect::settle(probe(sample))
        })
    };
}
use detector;

#[inline]
pub(crate) fn require(condition: bool) -> Result<(), Probe> {
    if condition { Ok(()) } else { Err(Probe::No) }
}

#[inline]
pub(crate) fn only_if(condition: bool, probe: Probe) -> Judged {
    require(condition).map(|()| probe)
}

pub(crate) fn role(is_client: bool) -> Probe {
    if is_client { Probe::FromClient } else { Probe::FromServer }
}

/// A reader of the sample from `offset` on.
#[inline]
pub(crate) fn at<'a>(sample: &Sample<'a>, offset: usize) -> Reader<'a> {
    Reader(sample.bytes()).at(offset)
}

/// Wants a message of `len` bytes to be all that there is. A stream may yet get there.
#[inline]
pub(crate) fn fills(sample: &Sample<'_>, len: usize) -> Result<(), Probe> {
    match sample.bytes().len() {
        seen if seen < len && len <= 2048 => Err(Probe::NeedMore),
        seen => require(seen == len),
    }
}

/// The same, or that what follows it `starts_next`.
pub(crate) fn ends_at(
    sample: &Sample<'_>,
    len: usize,
    starts_next: impl Fn(&[u8]) -> bool,
) -> Result<(), Probe> {
    match sample.bytes().get(len..) {
        Some(next @ [_, ..]) => require(starts_next(next)),
        _ => fills(sample, len),
    }
}

pub(crate) fn is_text(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\t' | b'\r' | b'\n'))
}

/// The first line without its ending. Control characters before that mean no.
pub(crate) fn line(bytes: &[u8]) -> Result<&[u8], Probe> {
    let end = bytes.iter().position(|&byte| byte < b' ' && byte != b'\t' && byte != b'\r').ok_or(Short)?;
    require(bytes[end] == b'\n').map(|()| bytes[..end].trim_ascii_end())
}

pub(crate) fn contains(text: &[u8], part: &str) -> bool {
    text.windows(part.len()).any(|window| window.eq_ignore_ascii_case(part.as_bytes()))
}

pub(crate) fn starts_with_any(text: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| strip_caseless(text, start.as_bytes()).is_some())
}

pub(crate) fn streams<T: AsRef<[u8]>>(prefixes: impl IntoIterator<Item = T>) -> Vec<Signature> {
    prefixes.into_iter().map(Signature::stream).collect()
}

/// The same signature for streams and datagrams.
pub(crate) fn either(prefix: impl AsRef<[u8]>, refine: impl Fn(Signature) -> Signature) -> [Signature; 2] {
    [Signature::stream(&prefix), Signature::datagram(&prefix)].map(refine)
}

/// Streams that start with one of the words, in any letter case.
pub(crate) fn commands(words: &[&str]) -> Vec<Signature> {
    let caseless = |signature: Signature, (at, letter): (usize, u8)| {
        signature.byte(at, |byte| byte.eq_ignore_ascii_case(&letter))
    };
    words.iter().map(|word| word.bytes().enumerate().fold(Signature::stream([]), caseless)).collect()
}

/// Reads a BER tag and length (X.690, 8.1), of which the content need not be there yet.
pub(crate) fn ber(reader: &mut Reader<'_>) -> Result<(u8, usize), Probe> {
    match reader.array()? {
        [tag, len @ ..=0x7F] => Ok((tag, len.into())),
        [tag, width @ 0x81..=0x84] => Ok((tag, reader.len((width & 7).into())?)),
        _ => Err(Probe::No),
    }
}
