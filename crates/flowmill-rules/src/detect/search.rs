//! Running a rule's steps over one buffer.
//!
//! When a relative step fails, the step that set the cursor goes on to its next occurrence. Each content
//! remembers the stretch that it has searched in vain, so a chain of them takes one pass each, however
//! they backtrack. What cannot be remembered draws on a budget that is linear in the buffer.

use std::ops::Range;
use std::sync::Arc;

use super::asn1;
use super::findings::{Finding, LONGEST_VARIABLE};
use super::texts::{Derived, Text, TextId};
use crate::feeds::Lookup;
use crate::packet_headers::big_endian;
use crate::program::{ByteOrder, Capture, Content, Op, Operand, Origin, Read, Test, VARIABLES};
use crate::regex::{Exhausted, Regex};
use crate::transform::{base64_prefix, is_space};

/// The work that each step may do for each byte of the buffer, in bytes read by an automaton.
const WORK_PER_BYTE: usize = 16;
const FREE_WORK: usize = 16 << 10;
/// A vector search gets through this many bytes for one unit of work.
const SEARCHED_PER_WORK: usize = 8;

/// A text of up to this many bytes is searched that way throughout.
pub(super) const SHORT_TEXT: usize = 48;

/// Before an expression backtracks through this many bytes or more, a linear pass tries to rule it out.
const SCREENED_TEXT: usize = 512;

/// Why the steps from some place on found nothing.
#[derive(Clone, Copy, PartialEq)]
enum Miss {
    /// Another cursor or other variables might help.
    Here,
    Anywhere,
    /// The budget is spent.
    Limit(Exhausted),
}

impl From<Exhausted> for Miss {
    fn from(exhausted: Exhausted) -> Self {
        Self::Limit(exhausted)
    }
}

/// The memory of searches, and the variables of the rule that is being tried.
#[derive(Default)]
pub(super) struct Searcher {
    variables: [u64; VARIABLES],
    /// For each step, starts that lead nowhere.
    failed_ranges: Vec<Range<usize>>,
    /// The steps whose expressions the text has been screened for.
    screened: Vec<usize>,
    /// What the searches of the present rule have found, where they have matched.
    pub findings: Vec<Finding>,
}

impl Searcher {
    /// Without `derived`, the text must be short.
    pub(super) fn matches(
        &mut self,
        ops: &[Op],
        text: Text<'_>,
        mut derived: Option<&mut Derived>,
    ) -> Result<bool, Exhausted> {
        if let Some(grams) = derived.as_mut().and_then(|derived| derived.grams(text.whole)) {
            let is_absent = |op: &Op| matches!(op, Op::Content(content) if !content.is_negated && !grams.may_contain(&content.bytes));
            if ops.iter().any(is_absent) {
                return Ok(false);
            }
        }
        self.screened.clear();
        self.failed_ranges.clear();
        self.failed_ranges.resize(ops.len(), 0..0);
        let earlier_findings = self.findings.len();
        let bytes = text.bytes();
        let budget = FREE_WORK + WORK_PER_BYTE * bytes.len() * ops.len();
        let mut search = Search { searcher: self, ops, text, bytes, derived, budget, has_variables: false };
        let result = search.run(0, search.start());
        if result.is_err() {
            self.findings.truncate(earlier_findings);
        }
        match result {
            Ok(()) => Ok(true),
            Err(Miss::Limit(exhausted)) => Err(exhausted),
            Err(_) => Ok(false),
        }
    }
}

struct Search<'a> {
    searcher: &'a mut Searcher,
    ops: &'a [Op],
    text: Text<'a>,
    /// What the rule sees of the text.
    bytes: &'a [u8],
    derived: Option<&'a mut Derived>,
    budget: usize,
    has_variables: bool,
}

fn require(holds: bool) -> Result<(), Miss> {
    if holds { Ok(()) } else { Err(Miss::Here) }
}

/// A number in digits as C's `strtoull` reads it, and the bytes that it takes.
fn digits(text: &[u8], radix: u32) -> Option<(u64, usize)> {
    let text = &text[..text.len().min(32)];
    let mut at = text.iter().take_while(|&&byte| is_space(byte)).count();
    let is_negative = text.get(at) == Some(&b'-');
    at += usize::from(is_negative || text.get(at) == Some(&b'+'));
    let (radix, at) = match (radix, &text[at..]) {
        (0 | 16, [b'0', b'x' | b'X', digit, ..]) if digit.is_ascii_hexdigit() => (16, at + 2),
        (0, [b'0', ..]) => (8, at),
        (0, _) => (10, at),
        _ => (radix, at),
    };
    let len = text[at..].iter().take_while(|&&byte| char::from(byte).is_digit(radix)).count();
    let number = u64::from_str_radix(str::from_utf8(&text[at..at + len]).ok()?, radix).ok()?;
    Some((if is_negative { number.wrapping_neg() } else { number }, at + len))
}

/// The Shannon entropy of a byte, in millionths of a bit.
fn entropy(bytes: &[u8]) -> u64 {
    let mut counts = [0u32; 256];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    let shares =
        counts.into_iter().filter(|&count| count > 0).map(|count| f64::from(count) / bytes.len() as f64);
    (shares.map(|share| -share * share.log2()).sum::<f64>() * 1e6).round() as u64
}

impl Search<'_> {
    /// Where the buffer starts. Places count from the start of the window.
    fn start(&self) -> i64 {
        -(self.text.skipped as i64)
    }

    fn len(&self) -> i64 {
        self.bytes.len() as i64
    }

    #[inline]
    fn value(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Number(number) => number as u64,
            Operand::Variable(variable) => self.searcher.variables[usize::from(variable)],
        }
    }

    #[inline]
    fn distance(&self, operand: Operand) -> i64 {
        match operand {
            Operand::Number(number) => number,
            Operand::Variable(_) => self.value(operand).min(u32::MAX.into()) as i64,
        }
    }

    #[inline]
    fn spend(&mut self, work: usize) -> Result<(), Miss> {
        self.budget = self.budget.checked_sub(work).ok_or(Exhausted::Search)?;
        Ok(())
    }

    /// Runs the steps from `index` on.
    fn run(&mut self, index: usize, cursor: i64) -> Result<(), Miss> {
        let Some(op) = self.ops.get(index) else { return Ok(()) };
        let base = if op.is_relative() { cursor } else { self.start() };
        let result = match op {
            Op::Content(content) if !content.is_negated => self.content(index, content, base),
            Op::Regex { regex, is_negated: false, is_relative, captures } => {
                self.regex(index, (regex, captures), base, *is_relative)
            }
            Op::Jump { read, origin, further } => self.jump(index, read, base, (*origin, *further)),
            Op::Extract { read, then, variable } => self.read(read, base).and_then(|(number, end)| {
                let number = then.map_or(Some(number), |(apply, right)| apply(number, self.value(right)));
                self.searcher.variables[usize::from(*variable)] = number.ok_or(Miss::Here)?;
                self.has_variables = true;
                self.searcher.failed_ranges[index..].fill(0..0);
                self.run(index + 1, end)
            }),
            _ if self.holds(index, base)? => return self.run(index + 1, cursor),
            _ => Err(Miss::Here),
        };
        match result {
            Err(Miss::Here) if !op.is_relative() && !self.has_variables => Err(Miss::Anywhere),
            result => result,
        }
    }

    /// Runs a step that leaves the cursor alone.
    fn holds(&mut self, index: usize, base: i64) -> Result<bool, Miss> {
        let Text { skipped, is_open, .. } = self.text;
        let bytes = self.bytes;
        Ok(match &self.ops[index] {
            Op::Content(content) => {
                let starts = self.starts(index, content, base);
                self.next_occurrence(index, content, starts.end)?.is_none()
            }
            Op::Regex { regex, is_relative, .. } => {
                let (start, from) = self.subject(base, *is_relative);
                regex.end(&bytes[start..], from, true, &mut self.budget)?.is_none()
            }
            &Op::DataAt { offset, is_negated, is_relative } => {
                // As in Suricata, a relative offset counts bytes and an absolute one names a byte.
                let is_there = base + self.distance(offset) + i64::from(!is_relative) <= self.len();
                if is_negated { !is_there && !is_open } else { is_there }
            }
            Op::Size(compare) => {
                let is_settled = !is_open || compare.most == u64::MAX && !compare.is_negated;
                is_settled && compare.holds(skipped + bytes.len() as u64)
            }
            Op::Number(compare) => compare.holds(big_endian(bytes)),
            Op::Named { wanted, unwanted } => {
                let number = big_endian(bytes);
                !unwanted.contains(&number) && (wanted.is_empty() || wanted.contains(&number))
            }
            &Op::Entropy { offset, len, compare } => {
                let start = offset.saturating_sub(skipped as usize).min(bytes.len());
                let end = offset.saturating_add(len).saturating_sub(skipped as usize).min(bytes.len());
                self.spend(64 + end - start)?;
                start < end && compare.holds(entropy(&bytes[start..end]))
            }
            Op::Lookup(lookup) => self.look_up(lookup),
            Op::Store => {
                self.searcher.findings.push(Finding::Stored(bytes.into()));
                true
            }
            &Op::Asn1 { faults, offset, .. } => {
                self.spend(asn1::MOST_ELEMENTS)?;
                let start = usize::try_from(base + offset).ok();
                start.and_then(|start| bytes.get(start..)).is_some_and(|rest| asn1::has_fault(rest, faults))
            }
            Op::Test { read, test, is_negated, value } => self.read(read, base).is_ok_and(|(number, _)| {
                *is_negated
                    != match test {
                        Test::Is(relation) => relation.holds(number, self.value(*value)),
                        Test::And => number & self.value(*value) != 0,
                        Test::Xor => number != self.value(*value),
                    }
            }),
            Op::Base64 { len, offset, ops, .. } => {
                let encoded = usize::try_from(base + offset)
                    .ok()
                    .and_then(|start| bytes.get(start..))
                    .unwrap_or_default();
                let decoded = base64_prefix(&encoded[..encoded.len().min(*len)]);
                self.spend(32 + decoded.len())?;
                let mut inner = Searcher { variables: self.searcher.variables, ..Searcher::default() };
                let text = Text::new(TextId::Payload, &decoded);
                let is_found =
                    !decoded.is_empty() && inner.matches(ops, text, Some(&mut Derived::default()))?;
                self.searcher.findings.append(&mut inner.findings);
                is_found
            }
            Op::Jump { .. } | Op::Extract { .. } => true,
        })
    }

    /// Where a content may start. Its failed range is made to begin there, or else before.
    #[inline]
    fn starts(&mut self, index: usize, content: &Content, base: i64) -> Range<usize> {
        let (len, from) =
            (content.bytes.len() as i64, base + content.skip.map_or(0, |skip| self.distance(skip)));
        let end = content.reach.map_or(self.len(), |reach| self.len().min(from + self.distance(reach)));
        let from =
            if content.is_at_end { from.max(self.len() - len + i64::from(self.text.is_open)) } else { from };
        let (starts, failed) =
            (from.max(0) as usize..(end - len + 1).max(0) as usize, &mut self.searcher.failed_ranges[index]);
        if !(failed.start..=failed.end).contains(&starts.start) {
            *failed = starts.start..starts.start;
        }
        starts
    }

    /// The first start after the content's failed range and before `end`, up to which that is extended.
    #[inline]
    fn next_occurrence(
        &mut self,
        index: usize,
        content: &Content,
        end: usize,
    ) -> Result<Option<usize>, Miss> {
        let (needle, from) = (&content.bytes[..], self.searcher.failed_ranges[index].end);
        if from >= end {
            return Ok(None);
        }
        let range = from..end + needle.len() - 1;
        let mut windows = self.bytes[range.clone()].windows(needle.len());
        let finder = content.finder.as_deref().filter(|_| end - from > Content::FEW_STARTS);
        let found = match (finder.zip(self.derived.as_mut()), content.is_caseless) {
            (None, false) => windows.position(|window| window[0] == needle[0] && window == needle),
            (None, true) => windows.position(|window| {
                window[0].to_ascii_lowercase() == needle[0] && window.eq_ignore_ascii_case(needle)
            }),
            (Some((finder, _)), false) => finder.find(&self.bytes[range]),
            (Some((finder, Derived { lowered, .. })), true) => {
                if lowered.is_empty() {
                    lowered.extend(self.text.whole.iter().map(u8::to_ascii_lowercase));
                }
                finder.find(&lowered[self.text.start..][range])
            }
        };
        let searched = found.unwrap_or(end - from);
        self.searcher.failed_ranges[index].end += searched;
        self.spend(4 + searched / SEARCHED_PER_WORK)?;
        Ok(found.map(|found| from + found))
    }

    fn content(&mut self, index: usize, content: &Content, base: i64) -> Result<(), Miss> {
        let starts = self.starts(index, content, base);
        while let Some(start) = self.next_occurrence(index, content, starts.end)? {
            match self.run(index + 1, (start + content.bytes.len()) as i64) {
                Err(Miss::Here) => self.searcher.failed_ranges[index].end = start + 1,
                result => return result,
            }
        }
        Err(Miss::Here)
    }

    /// Where an expression's subject starts, and where in that its search does. Within a long buffer,
    /// the window's first byte only keeps `^` from matching.
    fn subject(&self, base: i64, is_relative: bool) -> (usize, usize) {
        let start = if is_relative { base.clamp(0, self.len()) as usize } else { 0 };
        (start, usize::from(base < 0))
    }

    fn regex(
        &mut self,
        index: usize,
        (regex, captures): (&Regex, &[Capture]),
        base: i64,
        is_relative: bool,
    ) -> Result<(), Miss> {
        let (start, mut from) = self.subject(base, is_relative);
        let (subject, is_last) = (&self.bytes[start..], index + 1 == self.ops.len());
        require(!self.searcher.failed_ranges[index].contains(&start))?;
        if subject.len() >= SCREENED_TEXT && !self.searcher.screened.contains(&index) {
            self.searcher.screened.push(index);
            if regex.is_ruled_out(self.bytes) {
                return Err(Miss::Anywhere);
            }
        }
        while let Some(end) = regex.end(subject, from, is_last, &mut self.budget)? {
            match self.run(index + 1, (start + end) as i64) {
                Err(Miss::Here) => from = regex.start(subject, from..end, &mut self.budget)? + 1,
                Ok(()) if !captures.is_empty() => {
                    self.capture(&regex.groups(subject, from), captures);
                    return Ok(());
                }
                result => return result,
            }
        }
        if !regex.looks_behind {
            self.searcher.failed_ranges[index] = start..usize::MAX;
        }
        Err(Miss::Here)
    }

    #[cold]
    fn capture(&mut self, groups: &[Option<&[u8]>], captures: &[Capture]) {
        for Capture { group, kind, name } in captures {
            if let Some(Some(text)) = groups.get(*group) {
                let variable = (name.clone(), text[..text.len().min(LONGEST_VARIABLE)].to_vec());
                self.searcher.findings.push(Finding::Captured(*kind, variable));
            }
        }
    }

    /// A lookup in a dataset that rules change is put off, and holds for now.
    fn look_up(&mut self, lookup: &Arc<Lookup>) -> bool {
        let dataset = &lookup.dataset;
        let is_whole = self.text.skipped == 0 && !self.text.is_open;
        let Some(key) = dataset.key_type.key_of(self.bytes).filter(|_| is_whole) else { return false };
        if dataset.is_changing() {
            self.searcher.findings.push(Finding::Key(lookup.clone(), key.into()));
            return true;
        }
        let value = lookup.keys(&key).find_map(|key| dataset.loaded.get(key));
        if let Some((name, json)) = lookup.context_key.as_ref().zip(value) {
            self.searcher.findings.push(Finding::Context((name.clone(), json.into())));
        }
        lookup.holds(value)
    }

    /// A number, and the place after it.
    fn read(&self, read: &Read, base: i64) -> Result<(u64, i64), Miss> {
        let (at, len) = (base + self.distance(read.offset), self.distance(read.len) as usize);
        let bytes =
            usize::try_from(at).ok().and_then(|at| self.bytes.get(at..)?.get(..len)).ok_or(Miss::Here)?;
        let is_little_endian = read.byte_order == ByteOrder::Little
            || read.byte_order == ByteOrder::OfMessage && self.text.is_little_endian;
        let (number, len) = match read.radix {
            Some(radix) if len == 0 && read.is_open => {
                digits(&self.bytes[at as usize..], radix).ok_or(Miss::Here)?
            }
            _ if len == 0 => (0, 0),
            Some(radix) => digits(bytes, radix).ok_or(Miss::Here)?,
            None if len > 8 => return Err(Miss::Here),
            None if is_little_endian => (big_endian(bytes).swap_bytes() >> (64 - 8 * len), len),
            None => (big_endian(bytes), len),
        };
        let number = read.mask.map_or(number, |mask| (number & mask) >> (mask.trailing_zeros() % 64));
        let number = number.checked_mul(read.multiplier.unwrap_or(1));
        let number = number.and_then(|number| number.checked_next_multiple_of(read.alignment.unwrap_or(1)));
        Ok((number.ok_or(Miss::Here)?, at + len as i64))
    }

    fn jump(
        &mut self,
        index: usize,
        read: &Read,
        base: i64,
        (origin, further): (Origin, i64),
    ) -> Result<(), Miss> {
        let (number, after) = self.read(read, base)?;
        let from = match origin {
            Origin::Number => after,
            Origin::Beginning => self.start(),
            Origin::End => require(!self.text.is_open).map(|()| self.len())?,
        };
        let target = (from + number.min(u32::MAX.into()) as i64 + further).max(self.start());
        require(target <= self.len())?;
        self.run(index + 1, target)
    }
}
