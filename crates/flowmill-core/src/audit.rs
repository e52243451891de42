//! Comparing the fields that messages write with those that their parser declares.

use std::collections::BTreeSet;

use crate::buffers::{BufferStore, Buffers, WantedFields};
use crate::field::{Field, FieldKind, ROOT_KEY, extend_key};
use crate::flow::Direction;
use crate::message::{Fields, Message, Value};

/// Finds where a parser's [declaration](crate::Parser::FIELDS) and its messages disagree.
///
/// The engine audits a sample of each parser's messages, and [warns](crate::Report::warnings) of undeclared fields.
/// Only a test can know that it has seen every kind of message, so it should also check [`unwritten`](Self::unwritten).
#[derive(Clone, Debug)]
pub struct FieldAudit {
    declared: &'static [Field],
    is_written: Vec<bool>,
    undeclared: BTreeSet<String>,
    /// The name of each open group or list that is a part of the path, and whether it is a list.
    open: Vec<(Option<&'static str>, bool)>,
}

impl FieldAudit {
    /// An audit that has seen no message.
    pub fn new(declared: &'static [Field]) -> Self {
        Self {
            declared,
            is_written: vec![false; declared.len()],
            undeclared: BTreeSet::new(),
            open: Vec::new(),
        }
    }

    /// Notes what `message` writes for events.
    pub fn check_events(&mut self, message: &dyn Message) {
        self.open.clear();
        message.fields(&mut Listener(self));
    }

    /// Notes what `message` writes for events and for rules.
    pub fn check(&mut self, message: &dyn Message) {
        self.check_events(message);
        let mut offered: Vec<Field> = Vec::new();
        for direction in Direction::BOTH {
            let wanted = &WantedFields::default();
            let store = &mut BufferStore::default();
            message.buffers(direction, &mut Buffers { wanted, store, offered: Some(&mut offered) });
        }
        for field in offered {
            if !self.mark(|declared| declared.key == field.key && declared.kind == field.kind) {
                // What is written by its name has only the last part of its path here.
                let is_known = |path: &String| path.rsplit('.').next() == Some(field.path);
                if !self.undeclared.iter().any(is_known) {
                    self.undeclared.insert(field.path.into());
                }
            }
        }
    }

    /// The paths that were written, and are not declared with that type.
    pub fn undeclared(&self) -> impl Iterator<Item = &str> {
        self.undeclared.iter().map(String::as_str)
    }

    /// The paths that are declared, and that no message has written. Bodies do not count.
    pub fn unwritten(&self) -> impl Iterator<Item = &str> {
        let unwritten = self.declared.iter().zip(&self.is_written).filter(|(_, is_written)| !**is_written);
        unwritten
            .filter(|(field, _)| !matches!(field.kind, FieldKind::Body | FieldKind::Files))
            .map(|(field, _)| field.path)
    }

    /// Marks the field that `is_meant` as written, and returns whether there is one.
    fn mark(&mut self, is_meant: impl Fn(&Field) -> bool) -> bool {
        self.declared.iter().position(is_meant).map(|place| self.is_written[place] = true).is_some()
    }

    /// What `name` adds to the path.
    fn part(&self, name: &'static str) -> Option<&'static str> {
        Some(name).filter(|_| !matches!(self.open.last(), Some((_, true))))
    }
}

struct Listener<'a>(&'a mut FieldAudit);

impl Fields for Listener<'_> {
    fn value(&mut self, name: &'static str, value: Value<'_>) {
        let audit = &mut *self.0;
        let kind = FieldKind::of(value);
        let last = audit.part(name);
        let key = audit.open.iter().filter_map(|level| level.0).chain(last).fold(ROOT_KEY, extend_key);
        if !audit.mark(|field| field.key == key && field.kind == kind && field.is_in_events) {
            let names: Vec<&str> = audit.open.iter().filter_map(|level| level.0).chain(last).collect();
            audit.undeclared.insert(names.join("."));
        }
    }

    fn open_group(&mut self, name: &'static str) {
        self.0.open.push((self.0.part(name), false));
    }

    fn open_list(&mut self, name: &'static str) {
        self.0.open.push((self.0.part(name), true));
    }

    fn close(&mut self) {
        self.0.open.pop();
    }
}
