//! A module of the device pipeline: its kernels, their data, and its twin on the CPU.

use std::fmt;
use std::sync::Arc;

use flowmill_core::Error;
use flowmill_match::for_backends::{FlatAutomaton, Table};
use flowmill_match::{Patterns, Start};
use flowmill_modules::{Cipher, Firewall};

use crate::Twin;

/// What stands in for a module on the CPU.
#[derive(Clone)]
pub(crate) enum StandIn {
    Twin(Arc<dyn Twin>),
    /// These two find their states in the replayed packets.
    Firewall(Firewall),
    Cipher(Cipher),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hook {
    Packets,
    Streams,
    Forward,
}

/// Code for [the device](crate::DevicePipeline), written against `flowmill.cuh`, and its twin for the CPU.
#[derive(Clone)]
pub struct DeviceModule {
    pub(crate) ptx: Arc<str>,
    pub(crate) name: String,
    pub(crate) hooks: &'static [Hook],
    pub(crate) data: Arc<[u32]>,
    pub(crate) tables: Vec<Arc<Table>>,
    /// The automata of its patterns, whose tables those then are.
    pub(crate) laid: Vec<Arc<FlatAutomaton>>,
    /// The words of its own state. Those of its automata follow.
    pub(crate) own_words: usize,
    pub(crate) stand_in: StandIn,
}

impl DeviceModule {
    pub(crate) fn new(ptx: &str, name: &str, hooks: &'static [Hook], stand_in: StandIn) -> Self {
        let (data, tables, laid, own_words) = Default::default();
        Self { ptx: ptx.into(), name: name.into(), hooks, data, tables, laid, own_words, stand_in }
    }

    /// The module that `FLOWMILL_MODULE(name, ...)` has put in `ptx`. `twin` must do the same on the CPU.
    ///
    /// # Safety
    /// Nothing checks a kernel, and it can reach all memory that the driver knows, the host's included. `ptx` must be
    /// compiled against this release's `flowmill.cuh`. Its hooks must keep to what their context gives them: their
    /// packet, and as many words of state and data as the module has been given when its pipeline is built.
    #[allow(unsafe_code)]
    pub unsafe fn from_ptx(ptx: &str, name: &str, twin: impl Twin) -> Self {
        Self::new(ptx, name, &[Hook::Packets, Hook::Streams, Hook::Forward], StandIn::Twin(Arc::new(twin)))
    }

    /// Sets the words that `cx.data()` gives.
    #[must_use]
    pub fn data(self, words: &[u32]) -> Self {
        Self { data: words.into(), ..self }
    }

    /// Sets how many words `cx.state()` gives for each flow. All modules together may have 1,024.
    #[must_use]
    pub fn state_words(self, count: usize) -> Self {
        Self { own_words: count, ..self }
    }

    /// Sets the patterns that `cx.match()` reports. They must not look ahead, as `$` and `\b` do.
    pub fn patterns(self, patterns: &Patterns) -> Result<Self, Error> {
        if patterns.looks_ahead() {
            return Err(Error::Config(
                r"the device pipeline's patterns cannot look ahead, as `$` and `\b` do".into(),
            ));
        }
        let too_large = || {
            Error::Config("the device pipeline's patterns must fit tables, which wide repeats do not".into())
        };
        let laid = patterns.in_tables().ok_or_else(too_large)?.flat_automata().to_vec();
        Ok(Self { tables: laid.iter().map(|laid| laid.table.clone()).collect(), laid, ..self })
    }

    pub(crate) fn words(&self) -> usize {
        self.own_words.saturating_add(2 * self.laid.len())
    }

    /// The first states of its automata, last first, and then its data.
    pub(crate) fn loaded_words(&self) -> Vec<u32> {
        self.laid
            .iter()
            .rev()
            .map(|laid| laid.entry(Start::Fresh, 0))
            .chain(self.data.iter().copied())
            .collect()
    }
}

impl fmt::Debug for DeviceModule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DeviceModule").field(&self.name).finish()
    }
}
