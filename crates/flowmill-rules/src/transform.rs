//! What may be done to a buffer before it is searched.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::sync::Arc;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use flate2::read::{GzDecoder, ZlibDecoder};
use md5::{Digest, Md5};
use memchr::memchr;
use sha1::Sha1;
use sha2::Sha256;

use crate::regex::Regex;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Transform {
    DotPrefix,
    StripWhitespace,
    CompressWhitespace,
    Lowercase,
    Uppercase,
    /// Only the names of the headers.
    HeaderLowercase,
    StripPseudoHeaders,
    UrlDecode,
    Md5,
    Sha1,
    Sha256,
    /// The key is not empty.
    Xor(Vec<u8>),
    /// The part of a name that can be registered, such as `bbc.co.uk`, and the public suffix of that.
    Domain,
    PublicSuffix,
    /// Both give at most so many bytes.
    Gunzip(u64),
    Inflate(u64),
    FromBase64 {
        offset: usize,
        len: usize,
        mode: Base64Mode,
    },
    /// The first group of an expression.
    Extract(Extractor),
}

/// What is done about bytes that are not of base64's alphabet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Base64Mode {
    UpToOther,
    SkipOthers,
    Strict,
}

/// An expression, which is known by its source.
#[derive(Clone)]
pub(crate) struct Extractor {
    pub source: String,
    pub regex: Arc<Regex>,
}

impl PartialEq for Extractor {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Extractor {}

impl Hash for Extractor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source.hash(state);
    }
}

/// As C's `isspace`.
pub(crate) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// The number that all of `digits` make in hexadecimal.
#[inline]
pub(crate) fn hex(digits: &[u8]) -> Option<u32> {
    digits
        .iter()
        .try_fold(0u32, |value, &digit| Some(value.checked_mul(16)? | char::from(digit).to_digit(16)?))
}

impl Transform {
    /// Appends what becomes of `text`. One that a transform does not fit stays as it is, as in Suricata.
    fn apply(&self, mut text: &[u8], out: &mut Vec<u8>) {
        let lines = text.split_inclusive(|&byte| byte == b'\n');
        match self {
            Self::DotPrefix => {
                out.push(b'.');
                out.extend_from_slice(text);
            }
            Self::StripWhitespace => out.extend(text.iter().filter(|&&byte| !is_space(byte))),
            Self::CompressWhitespace => {
                out.extend(text.chunk_by(|&a, &b| is_space(a) && is_space(b)).map(|run| run[0]))
            }
            Self::Lowercase => out.extend(text.iter().map(u8::to_ascii_lowercase)),
            Self::Uppercase => out.extend(text.iter().map(u8::to_ascii_uppercase)),
            Self::HeaderLowercase => {
                for (name, rest) in lines.map(|line| line.split_at(memchr(b':', line).unwrap_or(line.len())))
                {
                    out.extend(name.iter().map(u8::to_ascii_lowercase));
                    out.extend_from_slice(rest);
                }
            }
            Self::StripPseudoHeaders => out.extend(lines.filter(|line| !line.starts_with(b":")).flatten()),
            Self::UrlDecode => {
                while let [first, rest @ ..] = text {
                    let escaped = rest.get(..2).filter(|_| *first == b'%').and_then(hex);
                    out.push(escaped.map_or(if *first == b'+' { b' ' } else { *first }, |byte| byte as u8));
                    text = if escaped.is_some() { &rest[2..] } else { rest };
                }
            }
            Self::Md5 => out.extend_from_slice(&Md5::digest(text)),
            Self::Sha1 => out.extend_from_slice(&Sha1::digest(text)),
            Self::Sha256 => out.extend_from_slice(&Sha256::digest(text)),
            Self::Xor(key) => out.extend(text.iter().zip(key.iter().cycle()).map(|(byte, key)| byte ^ key)),
            Self::Domain => out.extend_from_slice(psl::domain(text).map_or(text, |domain| domain.as_bytes())),
            Self::PublicSuffix => {
                out.extend_from_slice(psl::suffix(text).map_or(text, |suffix| suffix.as_bytes()))
            }
            // What has come out before any damage is kept.
            Self::Gunzip(most) => _ = GzDecoder::new(text).take(*most).read_to_end(out),
            Self::Inflate(most) => _ = ZlibDecoder::new(text).take(*most).read_to_end(out),
            Self::FromBase64 { offset, len, mode } => {
                let encoded = text.get(*offset..).unwrap_or_default();
                let decoded = mode.decode(&encoded[..encoded.len().min(*len)]);
                out.extend_from_slice(if decoded.is_empty() { text } else { &decoded });
            }
            Self::Extract(Extractor { regex, .. }) => {
                out.extend_from_slice(regex.groups(text, 0).into_iter().next().flatten().unwrap_or(text))
            }
        }
    }
}

/// Transforms in the order in which they are applied.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Transforms {
    steps: Vec<Transform>,
    /// A hash of the steps, by which their results are cached. It is zero for none.
    key: u64,
}

impl Transforms {
    pub(crate) fn then(mut self, transform: Transform) -> Self {
        self.steps.push(transform);
        self.key = BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.steps) | 1;
        self
    }

    #[inline]
    pub(crate) fn key(&self) -> u64 {
        self.key
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.key == 0
    }

    /// Appends what becomes of `text` to the empty `out`.
    pub(crate) fn apply(&self, text: &[u8], out: &mut Vec<u8>, spare: &mut Vec<u8>) {
        let [first, rest @ ..] = &self.steps[..] else { return out.extend_from_slice(text) };
        first.apply(text, out);
        for transform in rest {
            spare.clear();
            transform.apply(out, spare);
            std::mem::swap(out, spare);
        }
    }
}

fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}

impl Base64Mode {
    fn decode(self, text: &[u8]) -> Vec<u8> {
        match self {
            Self::UpToOther => base64_prefix(&text[..text.iter().take_while(|byte| is_base64(byte)).count()]),
            Self::SkipOthers => base64_prefix(&text.iter().copied().filter(is_base64).collect::<Vec<u8>>()),
            Self::Strict => base64::prelude::BASE64_STANDARD.decode(text).unwrap_or_default(),
        }
    }
}

/// Decodes the base64 at the start of `text`. Line breaks are passed over, and any other byte ends it.
pub(crate) fn base64_prefix(text: &[u8]) -> Vec<u8> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let unbroken = text.iter().copied().filter(|byte| !matches!(byte, b'\r' | b'\n'));
    let mut digits: Vec<u8> = unbroken.take_while(is_base64).collect();
    // A last digit on its own makes no byte.
    digits.truncate(digits.len() - usize::from(digits.len() % 4 == 1));
    LENIENT.decode(digits).unwrap_or_default()
}
