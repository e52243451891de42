//! The keywords that choose a buffer and search it.

use std::sync::Arc;

use super::Parsed;
use super::draft::Draft;
use super::transforms::transform;
use super::values::{
    self, compare, compare_with, date, excerpt, in_quotes, items, negation, number, occurrence, unknown,
    word_and_rest,
};
use crate::buffer::Buffer;
use crate::catalog::Usage;
use crate::condition::{Compare, Occurrence};
use crate::program::{Capture, CaptureKind, Content, Op, Operand};
use crate::regex::{Options, Regex};
use crate::rule::{Absence, Section};
use crate::transform::{Transform, Transforms};

/// The longest expression, in bytes.
const MAX_REGEX: usize = 64 << 10;

impl Draft<'_> {
    /// Returns whether the keyword is one of these.
    pub(super) fn payload_option(&mut self, keyword: &str, value: &str) -> Parsed<bool> {
        match keyword {
            "content" => self.add_content(self.sticky, value)?,
            "nocase" | "offset" | "depth" | "distance" | "within" | "startswith" | "endswith"
            | "fast_pattern" => self.modify(keyword, value)?,
            // The payload is never normalised, and every rule gets a prefilter.
            "rawbytes" | "prefilter" => Self::bare(value)?,
            "pcre" => self.add_regex(value)?,
            "isdataat" => self.add_data_at(value)?,
            "bsize" => self.push(self.sticky, Op::Size(compare(value)?)),
            "entropy" => self.add_entropy(value)?,
            "absent" => self.set_absence(value)?,
            "asn1" => self.add_asn1(value)?,
            "byte_test" => self.add_test(value)?,
            "byte_jump" => self.add_jump(value)?,
            "byte_extract" => self.add_extract(value)?,
            "byte_math" => self.add_math(value)?,
            "base64_decode" => self.add_decoder(value)?,
            "base64_data" => {
                let decoder = self.decoder.ok_or("no `base64_decode` comes before it")?;
                self.sticky = self.new_section(self.rule.sections[decoder.0].buffer, Transforms::default());
                self.decoded.push((self.sticky, decoder));
            }
            _ => match transform(keyword, value)? {
                Some(transform) => self.add_transform(transform)?,
                None => return Ok(false),
            },
        }
        Ok(true)
    }

    /// Returns whether the keyword names a buffer.
    pub(super) fn buffer_option(&mut self, keyword: &str, value: &str) -> Parsed<bool> {
        let Some(&(buffer, usage)) = self.syntax.catalog.keywords.get(keyword) else {
            return self.length_option(keyword, value);
        };
        if !matches!(usage, Usage::Content { .. } | Usage::Number) && self.half.is_none() {
            Self::bare(value)?;
        }
        match usage {
            Usage::Sticky => self.sticky = self.section(buffer),
            Usage::Modifier => self.move_content(buffer)?,
            Usage::Content { is_caseless } => {
                let section = self.section(buffer);
                self.add_content(section, value)?;
                if is_caseless {
                    self.payload_option("nocase", "")?;
                }
            }
            Usage::Number => self.add_number(buffer, value)?,
            Usage::Store => {
                let section = self.new_section(buffer, Transforms::default());
                self.push(section, Op::Store);
            }
            Usage::Flag => self.add_to(buffer, Op::Number(Compare::equal(1))),
        }
        Ok(true)
    }

    /// A comparison, or a list of numbers and of names that the field gives its values, of which one must be there and none with `!`.
    fn add_number(&mut self, buffer: Buffer, value: &str) -> Parsed {
        let Some(field) = self.syntax.catalog.describe(buffer).map(|known| known.field) else {
            return unknown(value);
        };
        let (value, which) = if field.is_indexed { occurrence(value)? } else { (value, Occurrence::Any) };
        let named = |text: &str| {
            let (is_negated, name) = negation(text.trim().trim_matches('"'));
            let values =
                field.names.iter().filter(|known| known.0.eq_ignore_ascii_case(name)).map(|known| known.1);
            let listed = number::<u64>(name).ok().filter(|_| value.contains([',', '|']));
            Some((is_negated, values.chain(listed).collect::<Vec<u64>>()))
                .filter(|(_, values)| !values.is_empty())
        };
        let op = match value.split([',', '|']).map(named).collect::<Option<Vec<(bool, Vec<u64>)>>>() {
            Some(lists) => {
                // A list that starts with `!` is negated as a whole.
                let (unwanted, wanted): (Vec<_>, Vec<_>) =
                    lists.iter().partition(|list| list.0 || lists[0].0);
                let [wanted, unwanted] =
                    [wanted, unwanted].map(|lists| lists.iter().flat_map(|list| list.1.clone()).collect());
                Op::Named { wanted, unwanted }
            }
            None if field.is_date => Op::Number(compare_with(value, date)?),
            None => Op::Number(compare(value)?),
        };
        let section = self.section(buffer);
        self.rule.sections[section].occurrence = which;
        self.push(section, op);
        Ok(())
    }

    fn add_entropy(&mut self, value: &str) -> Parsed {
        let millionths = |text: &str| match text.trim().parse::<f64>() {
            Ok(bits @ 0.0..=8.0) => Ok((bits * 1e6).round() as u64),
            _ => Err(format!("`{}` is no entropy from 0 to 8", excerpt(text))),
        };
        let mut len: usize = 0;
        let mut offset: usize = 0;
        let mut compare: Option<Compare> = None;
        for (word, rest) in items(value).map(word_and_rest) {
            match &*word {
                "bytes" => len = number(rest)?,
                "offset" => offset = number(rest)?,
                "value" => compare = Some(compare_with(rest, millionths)?),
                _ => return unknown(&word),
            }
        }
        let len = if len == 0 { usize::MAX } else { len };
        self.push(self.sticky, Op::Entropy { offset, len, compare: compare.ok_or("`value` is missing")? });
        Ok(())
    }

    fn set_absence(&mut self, value: &str) -> Parsed {
        let section = &mut self.rule.sections[self.sticky];
        if !matches!(section.buffer, Buffer::Field(_) | Buffer::Body(_) | Buffer::Files(_))
            || !section.ops.is_empty()
        {
            return Err("it must come first after the sticky buffer of a message".into());
        }
        section.absence = match &*value.to_ascii_lowercase() {
            "" => Absence::Needed,
            "or_else" => Absence::Enough,
            _ => return unknown(value),
        };
        Ok(())
    }

    /// Returns whether the keyword compares a buffer's length.
    fn length_option(&mut self, keyword: &str, value: &str) -> Parsed<bool> {
        let mut forms = self.syntax.catalog.lengths.iter().filter(|known| known.0 == keyword).peekable();
        if forms.peek().is_none() {
            return Ok(false);
        }
        let (len, form) = value.split_once(',').map_or((value, None), |(len, form)| (len, Some(form.trim())));
        let Some(&(.., buffer)) =
            forms.find(|known| form.is_none_or(|form| form.eq_ignore_ascii_case(known.1)))
        else {
            return unknown(form.unwrap_or_default());
        };
        self.add_to(buffer, Op::Size(compare(len)?));
        Ok(true)
    }

    fn new_section(&mut self, buffer: Buffer, transforms: Transforms) -> usize {
        self.rule.sections.push(Section::new(buffer, transforms));
        self.rule.sections.len() - 1
    }

    fn is_decoded(&self, section: usize) -> bool {
        self.decoded.iter().any(|decoded| decoded.0 == section)
    }

    /// A buffer that is named again goes on where it left off, unless a message may have several.
    fn section(&mut self, buffer: Buffer) -> usize {
        let is_repeated = self.syntax.catalog.is(buffer, |field| field.is_repeated);
        let is_same = |section: &Section| {
            section.buffer == buffer
                && section.transforms.is_empty()
                && section.absence == Absence::Fails
                && !is_repeated
        };
        let known = (0..self.rule.sections.len())
            .find(|&index| is_same(&self.rule.sections[index]) && !self.is_decoded(index));
        known.unwrap_or_else(|| self.new_section(buffer, Transforms::default()))
    }

    pub(super) fn push(&mut self, section: usize, op: Op) {
        if op.moves() || matches!(op, Op::Content(_) | Op::Regex { .. }) {
            self.latest = section;
        }
        self.rule.sections[section].needs_byte_order |= op.needs_byte_order();
        self.rule.sections[section].ops.push(op);
    }

    fn add_to(&mut self, buffer: Buffer, op: Op) {
        let section = self.section(buffer);
        self.push(section, op);
    }

    /// The section for a step. Without a sticky buffer, a relative one follows the last content's modifier.
    pub(super) fn home(&self, is_relative: bool) -> usize {
        if is_relative && self.sticky == 0 { self.latest } else { self.sticky }
    }

    fn add_transform(&mut self, transform: Transform) -> Parsed {
        if self.sticky == 0 || self.is_decoded(self.sticky) {
            return Err("it must follow a sticky buffer".into());
        }
        let Section { buffer, transforms, ops, .. } = &self.rule.sections[self.sticky];
        if !ops.is_empty() {
            self.sticky = self.new_section(*buffer, transforms.clone());
        }
        let transforms = &mut self.rule.sections[self.sticky].transforms;
        *transforms = std::mem::take(transforms).then(transform);
        Ok(())
    }

    /// A number, or a variable for use in `section`.
    pub(super) fn operand(&mut self, text: &str, section: usize) -> Parsed<Operand> {
        match self.variables.iter().rposition(|variable| variable.0 == text) {
            Some(index) => {
                self.is_ordered |= self.variables[index].1 != section;
                Ok(Operand::Variable(index as u8))
            }
            None if text.starts_with(char::is_alphabetic) => {
                Err(format!("`{}` is neither a number nor a variable", excerpt(text)))
            }
            None => number::<i32>(text).map(|number| Operand::Number(number.into())),
        }
    }

    fn add_content(&mut self, section: usize, value: &str) -> Parsed {
        let (is_negated, value) = negation(value);
        self.content = Some((section, self.rule.sections[section].ops.len()));
        self.push(
            section,
            Op::Content(Content { bytes: values::content(value)?, is_negated, ..Content::default() }),
        );
        Ok(())
    }

    fn move_content(&mut self, buffer: Buffer) -> Parsed {
        let (from, index) = self.content.ok_or("no content comes before it")?;
        if index + 1 != self.rule.sections[from].ops.len() {
            return Err("it must follow its content directly".into());
        }
        // In Snort 2, a modifier takes its content out of `file_data` too.
        self.has_moved_from_sticky |= from == self.sticky;
        let (op, to) = (self.rule.sections[from].ops.remove(index), self.section(buffer));
        self.content = Some((to, self.rule.sections[to].ops.len()));
        self.is_ordered |= !self.variables.is_empty();
        self.push(to, op);
        Ok(())
    }

    fn modify(&mut self, keyword: &str, value: &str) -> Parsed {
        let (section, index) = self.content.ok_or("no content comes before it")?;
        let operand = match keyword {
            "offset" | "depth" | "distance" | "within" => {
                Some(self.operand(value.trim_matches('"'), section)?)
            }
            "fast_pattern" => None,
            _ => Self::bare(value).map(|()| None)?,
        };
        let Op::Content(content) = &mut self.rule.sections[section].ops[index] else { return Ok(()) };
        let (len, is_relative) = (content.bytes.len() as i64, matches!(keyword, "distance" | "within"));
        if operand.is_some() || keyword == "startswith" {
            if content.skip.or(content.reach).is_some() && content.is_relative != is_relative {
                return Err("a content is either relative or placed from the start, not both".into());
            }
            content.is_relative = is_relative;
        }
        match (keyword, operand) {
            ("nocase", _) => {
                (content.is_caseless, content.bytes) = (true, content.bytes.to_ascii_lowercase())
            }
            ("endswith", _) => content.is_at_end = true,
            ("fast_pattern", _) => content.is_preferred = true,
            ("startswith", _) => content.reach = Some(Operand::Number(len)),
            ("offset", Some(Operand::Number(..0))) => return Err("it is negative".into()),
            ("offset" | "distance", _) => content.skip = operand,
            (_, Some(Operand::Number(reach))) if reach < len => {
                return Err(format!("{reach} is less than the content's {len} bytes"));
            }
            _ => content.reach = operand,
        }
        Ok(())
    }

    fn add_regex(&mut self, value: &str) -> Parsed {
        let (is_negated, value) = negation(value);
        let value = if value.starts_with('/') { value } else { in_quotes(value)? };
        let (source, flags) = value
            .strip_prefix('/')
            .and_then(|value| value.rsplit_once('/'))
            .ok_or("it must be `\"/EXPRESSION/FLAGS\"`")?;
        if source.len() > MAX_REGEX {
            return Err(format!("it is longer than {MAX_REGEX} bytes"));
        }
        let (mut options, mut is_relative, mut section) = (Options::default(), false, self.sticky);
        let (flags, variables) = flags.split_once(',').unwrap_or((flags, ""));
        for flag in flags.trim_end().chars() {
            match (flag, self.syntax.catalog.pcre_flags.get(&flag).copied()) {
                ('i', _) => options.is_caseless = true,
                ('s', _) => options.is_dot_all = true,
                ('m', _) => options.is_multiline = true,
                ('x', _) => options.is_extended = true,
                ('A', _) => options.is_anchored = true,
                ('E', _) => options.is_dollar_strict = true,
                ('G', _) => options.is_ungreedy = true,
                ('R', _) => is_relative = true,
                // Raw bytes are what the payload is, and the limits are the same for all expressions.
                ('B' | 'O', _) => {}
                (_, Some(buffer)) => {
                    let own = self.rule.sections[self.sticky].buffer;
                    let is_own = own == buffer || matches!(own, Buffer::Files(_)) && buffer.is_body();
                    section = if is_own { self.sticky } else { self.section(buffer) };
                }
                _ => return Err(format!("the flag `{flag}` is not supported")),
            }
        }
        let key = (source.to_owned(), options);
        let regex = match self.syntax.regexes.get(&key) {
            Some(known) => known.clone(),
            None => {
                let regex = Arc::new(Regex::new(source, options, self.syntax.dfa_states)?);
                self.syntax.regexes.entry(key).or_insert(regex).clone()
            }
        };
        let captures = Self::captures(&regex, variables)?;
        self.push(section, Op::Regex { regex, is_negated, is_relative, captures });
        Ok(())
    }

    /// The variables that an expression's groups fill. They are listed after its flags as `flow:name`, or else the groups
    /// have names such as `flow_name`.
    fn captures(regex: &Regex, listed: &str) -> Parsed<Box<[Capture]>> {
        let kinds =
            [("flow", CaptureKind::Flow), ("pkt", CaptureKind::Packet), ("alert", CaptureKind::Alert)];
        let capture = |(group, text): (usize, &str), separator: char| {
            let (kind, name) = text.split_once(separator)?;
            Some(Capture { group, kind: values::look_up(&kinds, kind).ok()?, name: name.trim().into() })
        };
        if listed.trim().is_empty() {
            let named = regex.group_names.iter().map(String::as_str).enumerate();
            return Ok(named.filter_map(|group| capture(group, '_')).collect());
        }
        let captures = items(listed)
            .enumerate()
            .map(|item| capture(item, ':').filter(|_| item.0 < regex.group_names.len()));
        Ok(captures
            .collect::<Option<_>>()
            .ok_or("each variable needs a group, and `flow:`, `pkt:` or `alert:` before its name")?)
    }

    fn add_data_at(&mut self, value: &str) -> Parsed {
        let (is_negated, value) = negation(value);
        let (mut items, mut is_relative) = (items(value), false);
        let offset = items.next().unwrap_or_default();
        for item in items {
            match &*item.to_ascii_lowercase() {
                "relative" => is_relative = true,
                "rawbytes" => {}
                _ => return unknown(item),
            }
        }
        let section = self.home(is_relative);
        let offset = self.operand(offset, section)?;
        self.push(section, Op::DataAt { offset, is_negated, is_relative });
        Ok(())
    }

    fn add_decoder(&mut self, value: &str) -> Parsed {
        let (mut len, mut offset, mut is_relative) = (0, 0, false);
        for (word, rest) in items(value).filter(|item| !item.is_empty()).map(word_and_rest) {
            match &*word {
                "bytes" => len = number(rest)?,
                "offset" => offset = number::<u32>(rest)?.into(),
                "relative" => is_relative = true,
                _ => return unknown(&word),
            }
        }
        let (section, len) = (self.home(true), if len == 0 { u16::MAX.into() } else { len });
        self.decoder = Some((section, self.rule.sections[section].ops.len()));
        self.push(section, Op::Base64 { len, offset, is_relative, ops: Vec::new() });
        Ok(())
    }
}
