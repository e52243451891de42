//! What rules remember: bits and integers of a flow, and bits of hosts.

use flowmill_core::Direction;
use flowmill_core::internal::Turn;
use flowmill_packet::Timestamp;

use super::shared::Shared;

use crate::memory::{Amount, Bit, BitSummary, Effect, Holder, Name, Once};
use crate::rule::Route;

/// Rules remember so many transactions of a flow, which is more than a parser keeps open.
pub(super) const OPEN_TRANSACTIONS: u32 = 1024;

/// The name under which a bit of a transaction is kept. Its value is the transaction.
fn in_transaction(name: Name, transaction: u32) -> Name {
    name.wrapping_add((transaction % OPEN_TRANSACTIONS).into())
}

/// The name under which one direction's bit is kept. It is below those of the transactions of `name`.
fn in_direction(name: Name, direction: Direction) -> Name {
    name.wrapping_sub((1 + direction as Name) * Name::from(OPEN_TRANSACTIONS))
}

/// Where and when a rule is tried.
#[derive(Clone, Copy)]
pub(super) struct BitScope<'a> {
    pub route: &'a Route,
    pub time: Timestamp,
    /// That of the message, if one is at hand.
    pub transaction: Option<u32>,
    pub shared: &'a Shared,
    pub turn: Turn<'a>,
}

impl BitScope<'_> {
    fn key(&self, holder: Holder, name: Name) -> (Name, [u128; 2]) {
        let [source, target] = self.route.addresses;
        match holder {
            Holder::Source => (name, [u128::MAX, source]),
            Holder::Destination => (name, [u128::MAX, target]),
            _ => (name, [source.min(target), source.max(target)]),
        }
    }
}

#[derive(Default)]
pub(super) struct FlowBits {
    /// The bits that are set and the integers that have a value, in order.
    pub values: Vec<(Name, u32)>,
    /// The bytes of each stream so far.
    pub sent: [u64; 2],
    /// Whether a `pass` rule has let the rest of the flow go.
    pub is_passed: bool,
    pub is_elephant: [bool; 2],
    /// Whether its first bytes have been found to start no protocol.
    pub is_unidentified: bool,
}

impl FlowBits {
    #[inline]
    fn get(&self, name: Name) -> Option<u32> {
        self.values.binary_search_by_key(&name, |entry| entry.0).ok().map(|place| self.values[place].1)
    }

    #[inline]
    pub(super) fn summary(&self) -> BitSummary {
        BitSummary::of(self.values.iter().map(|entry| entry.0))
    }

    /// Returns whether the value is another than before.
    fn set(&mut self, name: Name, value: Option<u32>) -> bool {
        match (self.values.binary_search_by_key(&name, |entry| entry.0), value) {
            (Ok(place), Some(value)) => return std::mem::replace(&mut self.values[place].1, value) != value,
            (Ok(place), None) => _ = self.values.remove(place),
            (Err(place), Some(value)) => self.values.insert(place, (name, value)),
            (Err(_), None) => return false,
        }
        true
    }

    fn amount(&self, amount: Amount) -> Option<u32> {
        match amount {
            Amount::Number(number) => Some(number),
            Amount::Integer(name) => self.get(name),
        }
    }

    #[inline]
    fn is_set(&self, holder: Holder, name: Name, at: BitScope<'_>) -> bool {
        match holder {
            Holder::Flow => self.get(name).is_some(),
            _ => at.shared.lock(at.turn).host_bits.get(&at.key(holder, name), at.time) == Some(&true),
        }
    }

    #[inline]
    pub(super) fn holds(&self, bit: &Bit, at: BitScope<'_>) -> bool {
        match bit {
            Bit::Is(holder, names, wanted) => {
                names.iter().any(|&name| self.is_set(*holder, name, at) == *wanted)
            }
            Bit::Integer(name, relation, amount) => self
                .get(*name)
                .zip(self.amount(*amount))
                .is_some_and(|(left, right)| relation.holds(left.into(), right.into())),
            Bit::OfTransaction(name, wanted) => {
                at.transaction.is_none_or(|id| self.is_set_in(*name, id) == *wanted)
            }
            // The evaluator has the variables.
            Bit::Variable { .. } => true,
            Bit::StreamSize(directions, compare) => {
                directions.pass(|direction| compare.holds(self.sent[direction] + 1))
            }
            Bit::Elephant(directions) => directions.pass(|direction| self.is_elephant[direction]),
        }
    }

    fn is_set_in(&self, name: Name, transaction: u32) -> bool {
        self.get(in_transaction(name, transaction)) == Some(transaction)
    }

    fn set_in(&mut self, name: Name, transaction: u32, is_set: bool) {
        self.set(in_transaction(name, transaction), is_set.then_some(transaction));
    }

    /// Notes a match of a rule that has only one, and returns whether it is the first.
    pub(super) fn is_first(&mut self, once: Once, direction: Direction, transaction: Option<u32>) -> bool {
        let (name, transaction) = match once {
            Once::PerFlow(name) => (name, 0),
            Once::PerTransaction(name) => (name, transaction.unwrap_or(0)),
        };
        let name = in_direction(name, direction);
        let is_first = !self.is_set_in(name, transaction);
        self.set_in(name, transaction, true);
        is_first
    }

    /// Notes an anomaly. Without a `transaction`, it waits for the next message in its direction.
    pub(super) fn note_anomaly(&mut self, name: Name, direction: Direction, transaction: Option<u32>) {
        match transaction {
            Some(transaction) => self.set_in(name, transaction, true),
            None => _ = self.set(in_direction(name, direction), Some(1)),
        }
    }

    /// Gives the transaction of a new message an anomaly, if that waits for it.
    pub(super) fn adopt_anomaly(&mut self, name: Name, direction: Direction, transaction: u32) {
        if self.get(in_direction(name, direction)).is_some() {
            self.set(in_direction(name, direction), None);
            self.set_in(name, transaction, true);
        }
    }

    /// Returns whether it has changed a bit or an integer of the flow.
    pub(super) fn apply(&mut self, effect: &Effect, at: BitScope<'_>) -> bool {
        match *effect {
            Effect::Bit(holder, name, value, lifetime) => {
                let value = value.unwrap_or_else(|| !self.is_set(holder, name, at));
                if holder == Holder::Flow {
                    return self.set(name, value.then_some(1));
                }
                *at.shared.lock(at.turn).host_bits.entry(at.key(holder, name), at.time) =
                    (at.time.after(lifetime), value);
                false
            }
            Effect::OfTransaction(name, value) => {
                if let Some(id) = at.transaction {
                    self.set_in(name, id, value.unwrap_or_else(|| !self.is_set_in(name, id)));
                }
                false
            }
            Effect::Integer(name, sign, amount) => {
                let (old, amount) = (self.get(name).unwrap_or(0), self.amount(amount).unwrap_or(0));
                let new = match sign {
                    '+' => old.wrapping_add(amount),
                    '-' => old.wrapping_sub(amount),
                    _ => amount,
                };
                self.set(name, Some(new))
            }
        }
    }
}
