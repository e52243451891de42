//! What is known of a protocol without an instance of its parser.

use std::any::TypeId;

use crate::detector::{Detector, Sequel};
use crate::field::{Field, Shorthand};
use crate::flow::Flow;
use crate::label::Label;
use crate::parser::{Parser, SegmentKind, Yields};

/// The place of a protocol among those of an engine, in the order in which they are tried.
pub type ProtocolId = u8;

/// The constants of a parser or a detector.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the others are named as the constants of `Parser`")]
pub struct Protocol {
    pub name: &'static str,
    pub event_name: &'static str,
    pub rule_names: &'static [&'static str],
    /// The type of its messages. A protocol that is only recognised has none.
    pub message: Option<TypeId>,
    pub fields: &'static [Field],
    pub shorthands: &'static [Shorthand],
    pub anomalies: &'static [(&'static str, &'static [&'static str])],
    pub yields: Yields,
    pub has_files: bool,
    pub segment_kind: fn(&Flow, &[u8]) -> SegmentKind,
    /// What a flow may go on to after it.
    pub sequel: Sequel,
    pub expects_flows: bool,
    pub carries: bool,
    pub home_port: Option<u16>,
    /// These are filled in when the engine starts: the two names as labels, and the only sequel that it may have.
    pub label: Label,
    pub event: Label,
    pub only_sequel: Option<ProtocolId>,
}

impl Protocol {
    fn named(name: &'static str, rule_names: &'static [&'static str], sequel: Sequel) -> Self {
        Self {
            name,
            event_name: name,
            rule_names,
            message: None,
            fields: &[],
            shorthands: &[],
            anomalies: &[],
            yields: Yields::Unstated,
            has_files: false,
            segment_kind: |_, _| SegmentKind::Clear,
            sequel,
            expects_flows: false,
            carries: false,
            home_port: None,
            label: Label::NONE,
            event: Label::NONE,
            only_sequel: None,
        }
    }

    /// The protocol that `detector` recognises.
    pub fn of_detector(detector: &Detector) -> Self {
        Self::named(detector.protocol, detector.rule_names, detector.sequel)
    }

    /// The protocol that `P` parses.
    pub fn of_parser<P: Parser>() -> Self {
        let sequel = if P::HANDS_OVER { Sequel::Parsed } else { Sequel::Nothing };
        Self {
            event_name: P::EVENT,
            message: Some(TypeId::of::<P::Message>()),
            fields: P::FIELDS,
            shorthands: P::SHORTHANDS,
            anomalies: P::ANOMALIES,
            yields: P::YIELDS,
            has_files: P::HAS_FILES,
            segment_kind: P::segment_kind,
            expects_flows: P::EXPECTS_FLOWS,
            carries: P::CARRIES,
            home_port: P::HOME_PORT,
            ..Self::named(P::PROTOCOL, P::RULE_NAMES, sequel)
        }
    }
}

/// The protocols that rules know without being told.
pub trait ProtocolSet: 'static {
    /// Lists them.
    fn protocols() -> Vec<Protocol>;
}
