//! Choosing, for each rule, bytes without which it cannot match.

use foldhash::HashMap;

use crate::buffer::Buffer;
use crate::program::{Content, Op};
use crate::rule::{Rule, Scope, Section};

/// The most bytes of a content that are looked for. So much of a stream, less one, is scanned twice.
pub(crate) const LONGEST: usize = 24;
/// A pattern of fewer bytes would cost a pass of its own.
pub(super) const SHORTEST: usize = 4;

/// Repeats, and the bytes that fill most traffic, say little.
pub(super) fn strength(bytes: &[u8]) -> usize {
    let mut seen = [false; 256];
    let weight = |&byte: &u8| match byte {
        _ if std::mem::replace(&mut seen[usize::from(byte)], true) => {
            usize::from(!matches!(byte, 0 | b' ' | 0xFF))
        }
        0 | 1 | b' ' | b'\r' | b'\n' | 0xFF => 2,
        _ if byte.is_ascii_alphabetic() => 3,
        _ => 4,
    };
    bytes.iter().take(2 * LONGEST).map(weight).sum()
}

/// Whether the rule is tried at a moment when the matches in this section are known.
fn is_scanned(rule: &Rule, section: &Section) -> bool {
    match rule.scope {
        Scope::Message | Scope::Body => {
            !section.buffer.protocols().is_empty()
                && (!section.buffer.is_body() || section.transforms.is_empty())
        }
        _ => section.buffer == Buffer::Payload,
    }
}

/// The content that the rule names, unless it is too short, or else its strongest.
pub(super) fn choose(rule: &Rule) -> Option<(&Section, &Content)> {
    let sections = rule.sections.iter().filter(|section| is_scanned(rule, section));
    let contents = sections.flat_map(|section| {
        section.ops.iter().filter_map(move |op| match op {
            Op::Content(content) if !content.is_negated => Some((section, content)),
            _ => None,
        })
    });
    contents.rev().max_by_key(|(section, content)| {
        let is_long = content.bytes.len() >= SHORTEST;
        (content.is_preferred && is_long, !section.buffer.is_common(), is_long, strength(&content.bytes))
    })
}

/// How often each four bytes occur in all the chosen contents, which hints at how often they do in traffic.
#[derive(Default)]
pub(super) struct Grams(HashMap<[u8; 4], u32>);

impl Grams {
    pub(super) fn add(&mut self, bytes: &[u8]) {
        bytes.to_ascii_lowercase().array_windows().for_each(|gram| *self.0.entry(*gram).or_default() += 1);
    }

    /// The rarest part of `bytes`, in lower case. Its start counts most, since that is what the sieve tests.
    pub(super) fn rarest(&self, bytes: &[u8]) -> Vec<u8> {
        let bytes = bytes.to_ascii_lowercase();
        if bytes.len() <= LONGEST {
            return bytes;
        }
        let costs: Vec<u32> = bytes
            .array_windows()
            .map(|gram| self.0.get(gram).map_or(0, |count| (count + 1).ilog2()))
            .collect();
        let windows = costs.windows(LONGEST - 3).enumerate();
        let start = windows
            .min_by_key(|(_, costs)| 4 * costs[0] + costs.iter().sum::<u32>())
            .map_or(0, |(start, _)| start);
        bytes[start..start + LONGEST].into()
    }
}
