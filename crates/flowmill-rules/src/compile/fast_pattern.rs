//! Choosing, for each rule, bytes without which it cannot match.

use foldhash::HashMap;

use crate::buffer::Buffer;
use crate::catalog::Catalog;
use crate::program::{Content, Op, Operand};
use crate::rule::{Absence, Rule, Scope, Section};

/// The most bytes of a content that are looked for. So much of a stream, less one, is scanned twice.
pub(crate) const LONGEST: usize = 24;
/// The matcher has room for few patterns below the first length, and is fastest with few below the second.
pub(super) const SHORTEST: usize = 4;
const AMPLE: usize = 7;
/// A pattern is not cut shorter than this for the sake of a rarer start.
const SUFFICIENT: usize = 8;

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
        Scope::Message | Scope::Body | Scope::File => {
            section.buffer.id().is_some()
                // A file's type is not known when it starts.
                && !matches!(section.buffer, Buffer::FileField(_))
                && section.absence == Absence::Fails
                && (!section.buffer.is_body() || section.transforms.is_empty())
        }
        _ => section.buffer == Buffer::Payload,
    }
}

/// A content that a rule must find.
#[derive(Clone, Copy)]
pub(super) struct Needed<'a> {
    pub section: &'a Section,
    pub content: &'a Content,
    /// The offsets between which it lies.
    pub span: (u32, u32),
}

/// A section's contents. One that is relative to a content with known offsets has known offsets too.
fn needed(section: &Section) -> impl Iterator<Item = Needed<'_>> {
    const ANYWHERE: i64 = u32::MAX as i64;
    // The earliest and the latest place of the cursor.
    let mut cursor = (0, 0);
    section.ops.iter().filter(|op| op.moves()).filter_map(move |op| {
        let (earliest, latest) = std::mem::replace(&mut cursor, (0, ANYWHERE));
        let Op::Content(content) = op else { return None };
        let (earliest, latest) = if content.is_relative { (earliest, latest) } else { (0, 0) };
        let (start, end) = match (content.skip.unwrap_or_default(), content.reach) {
            (Operand::Number(skip), Some(Operand::Number(reach))) if latest < ANYWHERE => {
                (earliest + skip, latest + skip + reach)
            }
            _ => (0, ANYWHERE),
        };
        let len = content.bytes.len() as i64;
        let start = start.clamp(0, ANYWHERE - len);
        cursor = (start + len, end.clamp(start + len, ANYWHERE));
        Some(Needed { section, content, span: (start as u32, cursor.1 as u32) })
    })
}

/// The content that the rule names, unless it would be found too often, or else its strongest.
pub(super) fn choose<'a>(rule: &'a Rule, catalog: &Catalog) -> Option<Needed<'a>> {
    let contents = rule.sections.iter().filter(|section| is_scanned(rule, section)).flat_map(needed);
    contents.max_by_key(|Needed { section, content, span }| {
        let (bytes, is_pinned) = (&content.bytes, (span.1 - span.0) as usize == content.bytes.len());
        // Zeros match at every byte of any padding. Three bytes that have only one place are seldom there.
        let is_rare = bytes.len() + usize::from(is_pinned && content.is_preferred) >= SHORTEST
            && bytes.iter().any(|&byte| byte != 0);
        (
            content.is_preferred && is_rare,
            !catalog.is(section.buffer, |field| field.is_common),
            is_rare,
            strength(bytes),
        )
    })
}

impl Needed<'_> {
    /// In the bulk of the traffic, a bit that few flows have is a better filter than a few bytes.
    pub(super) fn is_outdone_by_bit(&self, rule: &Rule) -> bool {
        self.section.buffer.is_bulk()
            && !rule.needed_bits().is_empty()
            && self.content.bytes.len() < AMPLE
            && self.span.1 == u32::MAX
    }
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
        if bytes.len() <= SUFFICIENT {
            return bytes;
        }
        let cost = |gram: &[u8; 4]| {
            let common = gram.iter().filter(|byte| matches!(byte, b'a'..=b'z' | b' ' | 0)).count() as u32;
            self.0.get(gram).map_or(0, |count| (count + 1).ilog2()) + common
        };
        let costs: Vec<u32> = bytes.array_windows().map(cost).collect();
        // What is cut off costs as much as a common gram.
        let of_start = |&start: &usize| {
            let rest = (start + 4..start + LONGEST - 3).map(|at| costs.get(at).copied().unwrap_or(9));
            4 * costs[start..start + 4].iter().sum::<u32>() + rest.sum::<u32>()
        };
        let start = (0..=bytes.len() - SUFFICIENT).min_by_key(of_start).unwrap_or(0);
        bytes[start..bytes.len().min(start + LONGEST)].into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::Syntax;

    #[test]
    fn a_start_that_many_rules_share_is_cut_off() {
        let mut grams = Grams::default();
        (0..200).for_each(|n| grams.add(format!("class=\"{n}\"").as_bytes()));
        assert!(!grams.rarest(b"class=\"Qz_7x").starts_with(b"class"));
        assert_eq!(grams.rarest(b"Qz_7x class=\""), b"qz_7x class=\"");
    }

    #[test]
    fn zeros_give_way_to_a_named_pattern_with_one_place() {
        let text = r#"alert tcp any any -> any any (content:"|05 00 00|"; startswith; fast_pattern; content:"|00 00 00 00 00 00|"; sid:1;)"#;
        let rule = Syntax::new(Catalog::default(), 0).rules(text).ok().unwrap().remove(0);
        assert_eq!(choose(&rule, &Catalog::default()).unwrap().content.bytes, [5, 0, 0]);
    }
}
