//! Evaluating a filter, on what a flow is now or on all that it may become.

use std::any::TypeId;
use std::ops::RangeInclusive;

use flowmill_core::internal::Label;
use flowmill_core::{CommunityId, Direction, Fields, Flow, Interest, Message, Value};
use flowmill_packet::Transport;
use ipnet::IpNet;
use regex::bytes::Regex;

use crate::modules::Outlook;
use crate::protocol::Vocabulary;

pub(super) enum Condition {
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
    Transport(Transport),
    Ipv6,
    /// Of the end that sends in a direction, or of either.
    Port(Option<Direction>, RangeInclusive<u16>),
    Net(Option<Direction>, IpNet),
    Protocol(Label),
    FlowId(u64),
    CommunityId(String),
    /// A match of the rule with this sid, or of any.
    Alert(Option<u32>),
    /// The index of a field test.
    Field(usize),
}

pub(super) enum Comparison {
    Exists,
    /// The orderings against the operand that hold: less, equal, greater.
    Number([bool; 3], u64),
    Flag(bool),
    /// With whether the expression is to match or not to.
    Text(Regex, bool),
}

pub(super) struct FieldTest {
    pub event: Label,
    pub path: Vec<&'static str>,
    pub comparison: Comparison,
}

impl FieldTest {
    fn holds(&self, value: Value<'_>) -> bool {
        match (&self.comparison, value) {
            (Comparison::Exists, value) => value != Value::Flag(false),
            (Comparison::Number(orders, operand), Value::Number(number)) => {
                orders[(number.cmp(operand) as i8 + 1) as usize]
            }
            (Comparison::Flag(wanted), Value::Flag(flag)) => flag == *wanted,
            (Comparison::Text(regex, wanted), Value::Bytes(bytes)) => regex.is_match(bytes) == *wanted,
            _ => false,
        }
    }
}

/// Conditions that must all hold.
#[derive(Default)]
pub(crate) struct Filter {
    pub(super) conditions: Vec<Condition>,
    pub(super) tests: Vec<FieldTest>,
    /// Whether addresses, ports and the transport are not enough to decide.
    pub(super) needs_payload: bool,
    /// Whether it may ask for alerts, which only the dump's can, and whether it does.
    pub(super) allows_alerts: bool,
    pub(super) has_alerts: bool,
    /// The sids that have matched the present flow.
    pub(super) signatures: Vec<u32>,
    /// Each test's result on the present message.
    results: Vec<bool>,
    /// The groups and lists that are open in that message, and whether each is a list.
    open: Vec<(&'static str, bool)>,
    event: Label,
}

impl Filter {
    pub(super) fn reads(&self, event: Label) -> bool {
        self.tests.iter().any(|test| test.event == event)
    }

    /// The types of the messages whose fields it tests.
    pub(super) fn messages(&self, vocabulary: &Vocabulary) -> Vec<TypeId> {
        vocabulary
            .protocols
            .iter()
            .filter(|parser| self.reads(parser.event))
            .filter_map(|parser| parser.message)
            .collect()
    }

    /// Adds what it takes to decide the filter, given its [`messages`](Self::messages).
    pub(super) fn widen(&self, mut interest: Interest, messages: &[TypeId]) -> Interest {
        interest.protocols |= self.needs_payload;
        interest.messages.extend(messages);
        interest
    }

    pub(super) fn must_hold(&self, flow: &Flow, outlook: Outlook) -> bool {
        self.conditions.iter().all(|condition| self.evaluate(condition, flow, Some(outlook)) == Some(true))
    }

    /// Whether the filter holds for a message of the flow, or for the flow without any fields.
    pub(super) fn holds(&mut self, flow: &Flow, message: Option<(Label, &dyn Message)>) -> bool {
        self.results.clear();
        self.results.resize(self.tests.len(), false);
        if let Some((event, message)) = message.filter(|message| self.reads(message.0)) {
            self.event = event;
            self.open.clear();
            message.fields(self);
        }
        self.conditions.iter().all(|condition| self.evaluate(condition, flow, None) == Some(true))
    }

    pub(super) fn may_hold(&self, flow: &Flow, outlook: Outlook) -> bool {
        self.conditions.iter().all(|condition| self.evaluate(condition, flow, Some(outlook)) != Some(false))
    }

    /// The condition's truth now, or with an outlook for all time to come, where `None` is unknown.
    fn evaluate(&self, condition: &Condition, flow: &Flow, outlook: Option<Outlook>) -> Option<bool> {
        let join = |parts: &[Condition], decisive: bool| {
            let mut result = Some(!decisive);
            for part in parts {
                match self.evaluate(part, flow, outlook) {
                    Some(value) if value == decisive => return Some(decisive),
                    value => result = result.and(value),
                }
            }
            result
        };
        let of_end = |end: Option<Direction>, test: &dyn Fn(Direction) -> bool| match end {
            None => Some(Direction::BOTH.into_iter().any(test)),
            Some(end) if outlook.is_some() && flow.may_swap_roles() && test(end) != test(end.reverse()) => {
                None
            }
            Some(end) => Some(test(end)),
        };
        match condition {
            Condition::Not(inner) => self.evaluate(inner, flow, outlook).map(|value| !value),
            Condition::All(parts) => join(parts, false),
            Condition::Any(parts) => join(parts, true),
            Condition::Transport(transport) => Some(flow.transport() == *transport),
            Condition::Ipv6 => Some(flow.key.is_ipv6()),
            Condition::Port(end, ports) => {
                of_end(*end, &|end| flow.transport().has_ports() && ports.contains(&flow.sender(end).port()))
            }
            Condition::Net(end, net) => of_end(*end, &|end| net.contains(&flow.sender(end).ip())),
            Condition::FlowId(id) => Some(flow.id() == *id),
            Condition::CommunityId(id) => Some(CommunityId::of(flow).as_bytes() == id.as_bytes()),
            Condition::Alert(sid) => {
                let has_matched =
                    sid.map_or(!self.signatures.is_empty(), |sid| self.signatures.contains(&sid));
                (has_matched || outlook.is_none()).then_some(has_matched)
            }
            Condition::Protocol(label) if flow.original_protocol == *label => Some(true),
            Condition::Protocol(label) => (outlook != Some(Outlook::Open)).then(|| flow.label() == *label),
            Condition::Field(index) => match outlook {
                None => Some(self.results[*index]),
                Some(Outlook::Settled(event)) if event != self.tests[*index].event => Some(false),
                Some(_) => None,
            },
        }
    }
}

/// A test holds if it does for any value at its path.
impl Fields for Filter {
    fn value(&mut self, name: &'static str, value: Value<'_>) {
        let in_lists = std::iter::once(false).chain(self.open.iter().map(|level| level.1));
        let names = self.open.iter().map(|level| level.0).chain([name]);
        let path = names.zip(in_lists).filter(|(_, in_list)| !in_list).map(|(name, _)| name);
        for (test, result) in self.tests.iter().zip(&mut self.results) {
            *result = *result
                || test.event == self.event
                    && path.clone().eq(test.path.iter().copied())
                    && test.holds(value);
        }
    }

    fn open_group(&mut self, name: &'static str) {
        self.open.push((name, false));
    }

    fn open_list(&mut self, name: &'static str) {
        self.open.push((name, true));
    }

    fn close(&mut self) {
        self.open.pop();
    }
}
