//! A rule while its options are read, and what follows from all of them together.

use flowmill_core::Direction;
use flowmill_core::internal::Label;

use super::values::{self, number, text, unknown};
use super::{Fault, Parsed, Syntax};
use crate::buffer::Buffer;
use crate::catalog::MessageBuffer;
use crate::condition::Condition;
use crate::file_test::Filestore;
use crate::memory::{Bit, Effect, Once, anomaly_bit, name_of};
use crate::program::Op;
use crate::rule::{Absence, Rule, Scope, Section};
use crate::transform::Transforms;

pub(super) const UNKNOWN_KEYWORD: &str = "this keyword is not supported";

/// A section's index, and that of a step in it.
pub(super) type Place = (usize, usize);

pub(super) struct Draft<'a> {
    pub syntax: &'a mut Syntax,
    pub rule: Rule,
    /// Set by `tcp-pkt`, `only_stream` and their like.
    pub scope: Option<Scope>,
    /// The section of the last sticky keyword, or else the payload's, which is the first.
    pub sticky: usize,
    /// The section with the last step that moves the cursor.
    pub latest: usize,
    /// Where the last content and the last `base64_decode` are.
    pub content: Option<Place>,
    pub decoder: Option<Place>,
    /// Each section that follows `base64_data`, and its decoder.
    pub decoded: Vec<(usize, Place)>,
    /// The name of each variable, and the section that sets it.
    pub variables: Vec<(String, usize)>,
    /// Whether a section uses another's variable, so that they must keep their order.
    pub is_ordered: bool,
    /// For a rule with `=>`, which half this is, and whether the last sticky buffer was the other's.
    pub half: Option<Direction>,
    pub is_in_other_half: bool,
    /// Whether a modifier has taken a content out of a sticky buffer, which may then be left empty.
    pub has_moved_from_sticky: bool,
    has_sid: bool,
}

impl<'a> Draft<'a> {
    pub(super) fn new(syntax: &'a mut Syntax, half: Option<Direction>) -> Self {
        let payload = Section::new(Buffer::Payload, Transforms::default());
        let directions = Direction::BOTH.map(|direction| half.is_none_or(|half| half == direction));
        let mut rule = Rule { directions, sections: vec![payload], ..Rule::default() };
        rule.about.gid = 1;
        Self {
            syntax,
            rule,
            scope: None,
            sticky: 0,
            latest: 0,
            content: None,
            decoder: None,
            decoded: Vec::new(),
            variables: Vec::new(),
            is_ordered: false,
            half,
            is_in_other_half: false,
            has_moved_from_sticky: false,
            has_sid: false,
        }
    }

    pub(super) fn option(&mut self, keyword: &str, value: &str) -> Parsed {
        let about = &mut self.rule.about;
        match keyword {
            "" if value.is_empty() => {}
            "msg" => about.message = text(value)?,
            "sid" => (about.sid, self.has_sid) = (number(value.trim_matches('"'))?, true),
            "gid" => about.gid = number(value)?,
            "rev" => about.rev = number(value.trim_matches('"'))?,
            "classtype" => about.class = Some(value.to_ascii_lowercase()),
            "priority" => about.priority = Some(number(value)?),
            "reference" => about.references.push(value.into()),
            "metadata" if about.metadata.is_empty() => about.metadata = value.into(),
            "metadata" => about.metadata.extend([",", value]),
            "target" => {
                about.is_source_target = Some(match &*value.to_ascii_lowercase() {
                    "src_ip" => true,
                    "dest_ip" => false,
                    _ => return unknown(value),
                })
            }
            "requires" => {}
            _ => return self.test(keyword, value),
        }
        Ok(())
    }

    /// An option that does not describe the rule.
    fn test(&mut self, keyword: &str, value: &str) -> Parsed {
        let is_known = self.half.map_or(Ok(false), |own| self.is_for_other_half(own, keyword, value))?
            || self.payload_option(keyword, value)?
            || self.flow_option(keyword, value)?
            || self.condition(keyword, value)?
            || self.buffer_option(keyword, value)?
            || self.file_option(keyword, value)?
            || self.feed_option(keyword, value)?
            || self.shorthand(keyword, value)?;
        if is_known { Ok(()) } else { Err(UNKNOWN_KEYWORD.into()) }
    }

    /// Returns whether the keyword is one that a protocol turns into others.
    fn shorthand(&mut self, keyword: &str, value: &str) -> Parsed<bool> {
        let mut all = self.syntax.catalog.protocols.iter().flat_map(|protocol| protocol.shorthands);
        let Some(&(_, expand)) = all.find(|known| known.0 == keyword) else { return Ok(false) };
        for (keyword, value) in expand(value.trim_matches('"'))? {
            let is_known = self.half.map_or(Ok(false), |own| self.is_for_other_half(own, keyword, &value))?
                || self.buffer_option(keyword, &value)?;
            if !is_known {
                return Err(format!("it stands for `{keyword}`, which no field has"));
            }
        }
        Ok(true)
    }

    /// Puts the sections of `base64_data` in their decoders, and drops the empty ones.
    fn close_sections(&mut self) {
        let sections = &mut self.rule.sections;
        for &(inner, (section, op)) in self.decoded.iter().rev() {
            let inner = std::mem::take(&mut sections[inner].ops);
            if let Op::Base64 { ops, .. } = &mut sections[section].ops[op] {
                ops.splice(..0, inner);
            }
        }
        sections.retain(|section| !section.is_empty());
        sections.iter_mut().for_each(|section| section.ops.shrink_to_fit());
        sections.shrink_to_fit();
        if !self.is_ordered {
            sections.sort_by_key(|section| section.buffer.is_bulk());
        }
    }

    /// Whether it asks more of a file than its content. A rule that has others saved needs no file if it has a buffer.
    fn is_about_files(&self) -> bool {
        let rule = &self.rule;
        rule.reads(|buffer| matches!(buffer, Buffer::FileField(_)))
            || !rule.file_tests().is_empty()
            || rule.filestore().is_some_and(|scope| {
                scope == Filestore::File || rule.sections.is_empty() || rule.reads(Buffer::is_body)
            })
    }

    /// Keeps the protocols and directions in which all of the rule's buffers are to be had.
    fn narrow(&mut self) -> Result<(), Fault> {
        if self.is_about_files() {
            let with_files: Vec<Label> = self.syntax.catalog.with_files().collect();
            let protocols = &mut self.rule.protocols;
            *protocols = if protocols.is_empty() {
                with_files.into()
            } else {
                with_files.into_iter().filter(|label| protocols.contains(label)).collect()
            };
            if protocols.is_empty() {
                return Err(Fault::new("header", "this protocol has no files"));
            }
        }
        let Rule { sections, protocols, directions, .. } = &mut self.rule;
        let buffers = || sections.iter().filter_map(|section| self.syntax.catalog.describe(section.buffer));
        for buffer in buffers() {
            let is_had = |label: &Label| buffer.protocols().any(|own| own == *label);
            if protocols.is_empty() {
                protocols.extend(buffer.protocols());
            } else if protocols.iter().any(is_had) {
                protocols.retain(|label| is_had(label));
            } else {
                let names: Vec<&str> = protocols.iter().filter_map(|label| label.name()).collect();
                return Err(Fault::new(
                    &buffer.name,
                    format!("this buffer is not supported for {}", names.join(" or ")),
                ));
            }
            *directions = Direction::BOTH.map(|direction| directions[direction] && buffer.goes(direction));
            if *directions == [false; 2] {
                let reason = "this buffer does not go in the direction of the rest of the rule";
                return Err(Fault::new(&buffer.name, reason));
            }
        }
        protocols.dedup();
        if sections.iter().any(|section| section.buffer.is_body() && section.absence != Absence::Fails) {
            protocols.retain(|label| self.syntax.catalog.announces_bodies(*label));
            if protocols.is_empty() {
                return Err(Fault::new(
                    "absent",
                    "the messages of this protocol do not say whether they have a body",
                ));
            }
        }
        // Each head is tried as it arrives.
        let is_apart =
            |buffer: &&MessageBuffer| buffer.field.apart.is_some_and(|apart| !directions[apart.reverse()]);
        match buffers().find(is_apart) {
            Some(buffer) if !buffers().all(|other| is_apart(&other)) => Err(Fault::new(
                &buffer.name,
                "this buffer comes later than the rule's others, and cannot be matched together with them",
            )),
            _ => Ok(()),
        }
    }

    fn is_in_updates(&self, buffer: Buffer) -> bool {
        self.syntax.catalog.is(buffer, |field| field.is_in_updates)
    }

    fn scope(&self) -> Scope {
        let rule = &self.rule;
        let has = |is_meant: fn(Buffer) -> bool| rule.reads(is_meant);
        let is_of_message = has(|buffer| buffer.id().is_some());
        let needs_packet =
            rule.conditions.iter().any(Condition::needs_packet) || has(|buffer| buffer != Buffer::Payload);
        let is_of_flow = !rule.needs_established
            && rule.conditions.iter().all(|condition| {
                matches!(
                    condition,
                    Condition::Ipv6(_)
                        | Condition::Transport(_)
                        | Condition::Reputation(_)
                        | Condition::Country(_)
                )
            });
        let has_anomaly = rule.extras.as_ref().is_some_and(|extras| extras.anomaly.is_some());
        let has_bodies = rule.protocols.iter().any(|&label| self.syntax.catalog.has_bodies(label));
        match self.scope {
            _ if self.is_about_files() => Scope::File,
            _ if has_anomaly && rule.sections.is_empty() => Scope::Anomaly,
            _ if has(Buffer::is_body) => Scope::Body,
            _ if rule.reads(|buffer| self.is_in_updates(buffer)) => Scope::Update,
            // What it looks for in the stream may come after the head, and so may an anomaly.
            _ if has_bodies && (has_anomaly || is_of_message && has(|buffer| buffer == Buffer::Payload)) => {
                Scope::Body
            }
            _ if is_of_message || has_anomaly => Scope::Message,
            _ if needs_packet => Scope::Packet,
            scope if !rule.sections.is_empty() => scope.unwrap_or(Scope::Stream),
            None if is_of_flow && rule.bits.is_empty() && rule.directions == [true; 2] => Scope::Flow,
            _ => Scope::Packet,
        }
    }

    pub(super) fn finish(mut self) -> Result<Rule, Fault> {
        if !self.has_sid {
            return Err(Fault::new("sid", "every rule needs one"));
        } else if self.sticky != 0
            && self.rule.sections[self.sticky].is_empty()
            && !self.has_moved_from_sticky
        {
            return Err(Fault::new(
                "syntax",
                "nothing follows the last buffer's keyword; put it before its content",
            ));
        }
        self.close_sections();
        self.narrow()?;
        let (scope, rule) = (self.scope(), &mut self.rule);
        let payload = rule
            .sections
            .iter()
            .find(|section| section.buffer == Buffer::Payload)
            .map_or(&[][..], |section| &section.ops);
        let first_move = payload.iter().position(Op::moves).unwrap_or(payload.len());
        let is_anchored = payload.iter().enumerate().any(|(index, op)| op.is_anchored(index <= first_move));
        rule.is_anchored = is_anchored;
        rule.is_monotone = (rule.sections.iter().filter(|section| section.buffer.is_bulk()))
            .all(|section| section.ops.iter().all(Op::is_monotone));
        rule.scope = scope;
        for op in rule.sections.iter_mut().flat_map(|section| &mut section.ops) {
            if let Op::Content(content) = op {
                content.build_finder();
            }
        }
        self.check_scope()?;
        self.limit_matches();
        if let Some(own) = self.half {
            self.link_half(own).map_err(|reason| Fault::new("header", reason))?;
        }
        Ok(self.rule)
    }

    /// Refuses what cannot be had at the moment when the rule is tried. An anomaly that it combines with a search becomes a test
    /// of that anomaly's bit.
    fn check_scope(&mut self) -> Result<(), Fault> {
        let reads_updates = self.rule.reads(|buffer| self.is_in_updates(buffer));
        let rule = &mut self.rule;
        if reads_updates && (rule.scope != Scope::Update || rule.reads(Buffer::is_bulk)) {
            return Err(Fault::new(
                "syntax",
                "a keyword on frames or on a later state cannot go with a search of the payload, a body or a file",
            ));
        }
        let Some(extras) = &rule.extras else { return self.check_transaction() };
        if let Some(counter) = extras.anomaly.filter(|_| rule.scope != Scope::Anomaly) {
            if rule.protocols.is_empty() {
                return Err(Fault::new(
                    "app-layer-event",
                    "with a search, this anomaly needs an application protocol in the header",
                ));
            }
            rule.bits.push(Bit::OfTransaction(anomaly_bit(counter), true));
        }
        self.check_transaction()
    }

    fn check_transaction(&self) -> Result<(), Fault> {
        let rule = &self.rule;
        let uses_bits = rule.bits.iter().any(|bit| matches!(bit, Bit::OfTransaction(..)))
            || rule.effects.iter().any(|effect| matches!(effect, Effect::OfTransaction(..)));
        let keyword = match &rule.extras {
            _ if rule.scope.has_message() => return Ok(()),
            Some(extras) if extras.stops_logging => "config",
            _ if uses_bits => "xbits",
            _ => return Ok(()),
        };
        Err(Fault::new(keyword, "it is about a transaction, so the rule needs a buffer of a message"))
    }

    /// A rule on updates matches each transaction once. One that asks only for a protocol matches each flow once, as in Suricata.
    fn limit_matches(&mut self) {
        let rule = &mut self.rule;
        let name = || name_of('o', &format!("{}:{}", rule.gid(), rule.sid()));
        // A flow may yet be identified, so the lack of a protocol must not decide on all of it.
        let is_protocol = |condition: &Condition| matches!(condition, Condition::Protocol(test) if !rule.may_act() || !test.has_failed && !test.has_unknown);
        let is_lasting = |condition: &Condition| {
            is_protocol(condition) || matches!(condition, Condition::Ipv6(_) | Condition::Transport(_))
        };
        let once = match rule.scope {
            Scope::Update => Once::PerTransaction(name()),
            Scope::Packet
                if rule.sections.is_empty()
                    && rule.conditions.iter().any(is_protocol)
                    && rule.conditions.iter().all(is_lasting) =>
            {
                Once::PerFlow(name())
            }
            _ => return,
        };
        rule.extras_mut().once = Some(once);
    }

    /// Refuses a value for a keyword that takes none.
    pub(super) fn bare(value: &str) -> Parsed {
        if value.is_empty() {
            Ok(())
        } else {
            Err(format!("it takes no value, and has `{}`", values::excerpt(value)))
        }
    }
}
