//! What the drops of a set of rules rest on. A limit that keeps that from the rules fails closed.
//!
//! A rule decides if it drops, or if it changes a bit or an integer that a deciding rule tests.

use std::any::TypeId;

use foldhash::HashMap;

use crate::buffer::Buffer;
use crate::catalog::Catalog;
use crate::condition::Condition;
use crate::memory::{Amount, Bit, Effect, Name};
use crate::rule::{Action, Rule, Scope};

#[derive(Default)]
pub(crate) struct Stake {
    /// Whether any rule drops.
    pub has_drops: bool,
    /// Whether a deciding rule needs a flow's protocol.
    pub needs_protocols: bool,
    /// The buffers that deciding rules read.
    pub buffers: Vec<Buffer>,
    /// The types of the messages that have those.
    pub messages: Vec<TypeId>,
    /// Whether one of them is about files.
    pub needs_files: bool,
}

impl Stake {
    /// Also marks the sections of the rules that decide.
    pub(crate) fn of(rules: &mut [Rule], catalog: &Catalog) -> Self {
        let mut setters: HashMap<Name, Vec<usize>> = HashMap::default();
        for (id, rule) in rules.iter().enumerate() {
            for effect in &rule.effects {
                let (Effect::Bit(_, name, ..) | Effect::Integer(name, ..) | Effect::OfTransaction(name, _)) =
                    effect;
                setters.entry(*name).or_default().push(id);
            }
            for name in datasets_of(rule) {
                setters.entry(name).or_default().push(id);
            }
        }
        let mut deciding: Vec<usize> = (0..rules.len()).filter(|&id| rules[id].may(Action::Drop)).collect();
        let mut stake = Self { has_drops: !deciding.is_empty(), ..Self::default() };
        while let Some(id) = deciding.pop() {
            let rule = &mut rules[id];
            stake.needs_protocols |= !rule.protocols.is_empty()
                || rule.conditions.iter().any(|condition| matches!(condition, Condition::Protocol(..)));
            stake.needs_files |= rule.scope == Scope::File;
            for section in &mut rule.sections {
                section.decides = true;
                if !stake.buffers.contains(&section.buffer) {
                    stake.buffers.push(section.buffer);
                }
            }
            for name in rule.bits.iter().flat_map(names_tested).chain(datasets_of(rule)) {
                deciding.extend(setters.remove(&name).unwrap_or_default());
            }
        }
        for protocol in &catalog.protocols {
            let mut buffers = stake.buffers.iter().filter_map(|&buffer| catalog.describe(buffer));
            if buffers.any(|buffer| buffer.protocols().any(|label| label == protocol.label)) {
                stake.messages.extend(protocol.message);
            }
        }
        stake
    }

    pub(crate) fn reads(&self, is_meant: impl Fn(Buffer) -> bool) -> bool {
        self.buffers.iter().copied().any(is_meant)
    }
}

/// The datasets that it uses and that rules change.
fn datasets_of(rule: &Rule) -> impl Iterator<Item = Name> {
    rule.sections.iter().flat_map(|section| section.changing_lookups()).map(|lookup| lookup.dataset.name)
}

pub(crate) fn names_tested(bit: &Bit) -> Vec<Name> {
    match *bit {
        Bit::Is(_, ref names, _) => names.clone(),
        Bit::Integer(name, _, Amount::Integer(other)) => vec![name, other],
        Bit::Integer(name, ..) | Bit::OfTransaction(name, _) => vec![name],
        Bit::StreamSize(..) | Bit::Elephant(_) | Bit::Variable { .. } => Vec::new(),
    }
}
