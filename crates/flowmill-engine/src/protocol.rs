//! What is known of an engine's protocols without an instance of their parsers.

use std::any::TypeId;

use flowmill_core::internal::{Label, Sequel};
use flowmill_core::{Field, Parser};

/// The place of a protocol among those of an engine, in the order in which they are tried.
pub(crate) type ProtocolId = u8;

#[derive(Clone)]
pub(crate) struct Protocol {
    pub name: &'static str,
    pub event_name: &'static str,
    /// The type of its messages. A protocol that is only recognised has none.
    pub message: Option<TypeId>,
    pub fields: &'static [Field],
    /// What a flow may go on to after it.
    pub sequel: Sequel,
    /// Whether its parser announces related flows.
    pub expects_flows: bool,
    /// These are filled in when the engine starts: the two names as labels, and the only sequel that it may have.
    pub label: Label,
    pub event: Label,
    pub only_sequel: Option<ProtocolId>,
}

impl Protocol {
    pub(crate) fn of_detector(name: &'static str, sequel: Sequel) -> Self {
        Self {
            name,
            event_name: name,
            message: None,
            fields: &[],
            sequel,
            expects_flows: false,
            label: Label::NONE,
            event: Label::NONE,
            only_sequel: None,
        }
    }

    pub(crate) fn of_parser<P: Parser>() -> Self {
        let sequel = if P::HANDS_OVER { Sequel::Parsed } else { Sequel::Nothing };
        Self {
            event_name: P::EVENT,
            message: Some(TypeId::of::<P::Message>()),
            fields: P::FIELDS,
            expects_flows: P::EXPECTS_FLOWS,
            ..Self::of_detector(P::PROTOCOL, sequel)
        }
    }
}

/// All names that a flow's protocol may have.
pub(crate) struct Vocabulary {
    pub protocols: Vec<Protocol>,
    /// Those of the L7-filter patterns.
    pub patterns: Vec<Label>,
}
