//! What the search of one rule finds besides its result, and the variables that rules have captured.

use std::sync::Arc;

use foldhash::HashMap;

use crate::feeds::Lookup;
use crate::program::CaptureKind;

/// The most bytes of one variable. The rest of a longer group is cut off.
pub(super) const LONGEST_VARIABLE: usize = 1024;
/// The most bytes that the variables of a pipeline's flows take.
const MOST_BYTES: usize = 64 << 20;
/// What a variable costs besides its text.
const OVERHEAD: usize = 96;
/// What each byte of the text may cost: itself, and an escape in the JSON that is kept for the flow's events.
const COST_OF_BYTE: usize = 7;

pub(super) enum Finding {
    Captured(CaptureKind, Variable),
    /// A dataset's JSON, under the name by which the alert shows it.
    Context(Variable),
    /// A key for a dataset that rules change. It is looked up once all else has matched.
    Key(Arc<Lookup>, Vec<u8>),
    /// A buffer that is to be saved.
    Stored(Vec<u8>),
}

/// A name and its bytes.
pub(crate) type Variable = (Arc<str>, Vec<u8>);

#[derive(Default)]
pub(super) struct Variables {
    /// By the flows' serials.
    of_flows: HashMap<u64, Vec<Variable>>,
    bytes: usize,
    pub of_packet: Vec<Variable>,
}

fn cost(variables: &[Variable]) -> usize {
    variables.iter().map(|variable| OVERHEAD + COST_OF_BYTE * variable.1.len()).sum()
}

/// Adds a variable in place of any with its name.
pub(super) fn assign(variables: &mut Vec<Variable>, variable: Variable) {
    variables.retain(|other| other.0 != variable.0);
    variables.push(variable);
}

impl Variables {
    pub(super) fn of_flow(&self, serial: u64) -> &[Variable] {
        self.of_flows.get(&serial).map_or(&[], Vec::as_slice)
    }

    /// Returns whether there was room.
    pub(super) fn assign_to_flow(&mut self, serial: u64, variable: Variable) -> bool {
        if self.bytes >= MOST_BYTES {
            return false;
        }
        let variables = self.of_flows.entry(serial).or_default();
        self.bytes -= cost(variables);
        assign(variables, variable);
        self.bytes += cost(variables);
        true
    }

    #[inline]
    pub(super) fn end_flow(&mut self, serial: u64) {
        if self.bytes > 0 {
            self.bytes -= self.of_flows.remove(&serial).map_or(0, |variables| cost(&variables));
        }
    }
}
