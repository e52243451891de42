//! The keywords that change a buffer before it is searched.

use super::Parsed;
use super::values::{self, in_quotes, items, look_up, number, size, unknown, word_and_rest};
use crate::regex::{Options, Regex};
use crate::transform::{Base64Mode, Extractor, Transform};

/// The most bytes that a buffer is decompressed to, unless the rule says, and the most that it may say.
const USUAL_INFLATED: u64 = 1 << 10;
const MOST_INFLATED: u64 = 16 << 20;

pub(super) fn transform(keyword: &str, value: &str) -> Parsed<Option<Transform>> {
    Ok(Some(match keyword {
        "dotprefix" => Transform::DotPrefix,
        "strip_whitespace" => Transform::StripWhitespace,
        "compress_whitespace" => Transform::CompressWhitespace,
        "to_lowercase" => Transform::Lowercase,
        "to_uppercase" => Transform::Uppercase,
        "header_lowercase" => Transform::HeaderLowercase,
        "strip_pseudo_headers" => Transform::StripPseudoHeaders,
        "url_decode" => Transform::UrlDecode,
        "to_md5" => Transform::Md5,
        "to_sha1" => Transform::Sha1,
        "to_sha256" => Transform::Sha256,
        "xor" => Transform::Xor(
            Some(values::hex_bytes(in_quotes(value)?)?)
                .filter(|key| !key.is_empty())
                .ok_or("the key is empty")?,
        ),
        "domain" => Transform::Domain,
        "tld" => Transform::PublicSuffix,
        "gunzip" => Transform::Gunzip(inflated_size(value)?),
        "zlib_deflate" => Transform::Inflate(inflated_size(value)?),
        "from_base64" => from_base64(value)?,
        "pcrexform" => {
            let source = in_quotes(value)?;
            let regex = Regex::new(source, Options::default(), 0)?;
            if regex.group_names.is_empty() {
                return Err("its expression has no group".into());
            }
            Transform::Extract(Extractor { source: source.into(), regex: regex.into() })
        }
        _ => return Ok(None),
    }))
}

fn inflated_size(value: &str) -> Parsed<u64> {
    match word_and_rest(value) {
        (word, _) if word.is_empty() => Ok(USUAL_INFLATED),
        (word, rest) if word == "max-size" => Some(size(rest)?)
            .filter(|size| (1..=MOST_INFLATED).contains(size))
            .ok_or_else(|| format!("the size must be from 1 byte to {} MiB", MOST_INFLATED >> 20)),
        (word, _) => unknown(&word),
    }
}

fn from_base64(value: &str) -> Parsed<Transform> {
    let modes = [
        ("rfc4648", Base64Mode::UpToOther),
        ("rfc2045", Base64Mode::SkipOthers),
        ("strict", Base64Mode::Strict),
    ];
    let mut len: usize = 0;
    let mut offset: usize = 0;
    let mut mode = Base64Mode::UpToOther;
    for (word, rest) in items(value).filter(|item| !item.is_empty()).map(word_and_rest) {
        match &*word {
            "bytes" => len = number(rest)?,
            "offset" => offset = number(rest)?,
            "mode" => mode = look_up(&modes, rest)?,
            _ => return unknown(&word),
        }
    }
    Ok(Transform::FromBase64 { offset, len: if len == 0 { usize::MAX } else { len }, mode })
}
