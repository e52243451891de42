//! What rules remember across flows, which all pipelines share since a verdict cannot wait for the output stage.

use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use flowmill_core::internal::Turn;
use flowmill_modules::Recent;
use foldhash::HashMap;

use super::tags::Allowance;
use crate::alert::Thresholds;
use crate::compile::Index;
use crate::feeds::{Changes, Dataset, Lookup, Operation};
use crate::memory::Name;

const MOST_HOST_BITS: usize = 1 << 20;
const MOST_TAGGED_HOSTS: usize = 1 << 16;
/// The most bytes that rules add to all datasets.
const MOST_ADDED_BYTES: usize = 256 << 20;
/// What an added key costs besides its bytes.
const KEY_OVERHEAD: usize = 64;

pub(super) struct Tables {
    /// Whether each bit is set.
    pub host_bits: Recent<(Name, [u128; 2]), bool>,
    /// Of the rules whose action depends on their threshold or their rate.
    pub thresholds: Thresholds,
    pub tagged_hosts: Recent<u128, Allowance>,
    /// By dataset. They outlast a reload.
    changes: HashMap<Name, Changes>,
    added_bytes: usize,
    /// The datasets of the latest rules that are written at the end.
    saved: Vec<Arc<Dataset>>,
}

pub(crate) struct Shared(Mutex<Tables>);

impl Default for Shared {
    fn default() -> Self {
        Self(Mutex::new(Tables {
            host_bits: Recent::new(MOST_HOST_BITS),
            thresholds: Thresholds::default(),
            tagged_hosts: Recent::new(MOST_TAGGED_HOSTS),
            changes: HashMap::default(),
            added_bytes: 0,
            saved: Vec::new(),
        }))
    }
}

impl Shared {
    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The tables as they are after all earlier packets of a capture, and before all later ones.
    pub(super) fn lock(&self, turn: Turn<'_>) -> MutexGuard<'_, Tables> {
        turn.wait();
        self.tables()
    }

    /// Notes the datasets that these rules want saved. Those of earlier rules are still saved too.
    pub(super) fn adopt(&self, index: &Index) {
        let saved = &mut self.tables().saved;
        saved.retain(|old| index.saved.iter().all(|new| new.save_to != old.save_to));
        saved.extend(index.saved.iter().cloned());
    }

    /// Writes all datasets that are to be saved, and returns the first failure.
    pub(crate) fn save_datasets(&self) -> Result<(), Box<dyn Error + Send + Sync>> {
        let Tables { changes, saved, .. } = &mut *self.tables();
        let mut result = Ok(());
        for dataset in saved.drain(..) {
            if let Some(path) = &dataset.save_to {
                let written = dataset.save(path, changes.entry(dataset.name).or_default());
                result = result.and(written.map_err(|error| format!("{}: {error}", path.display()).into()));
            }
        }
        result
    }
}

/// A dataset has no room for another key.
pub(super) struct Full;

impl Tables {
    /// The entries that were given up for want of room since the last call.
    pub(super) fn take_lost(&mut self) -> u64 {
        std::mem::take(&mut self.host_bits.lost)
            + std::mem::take(&mut self.tagged_hosts.lost)
            + self.thresholds.take_lost()
    }

    /// Carries out a lookup in a dataset that rules change, and returns whether it holds.
    pub(super) fn look_up(&mut self, lookup: &Lookup, key: &[u8]) -> Result<bool, Full> {
        let loaded = &lookup.dataset.loaded;
        let changes = self.changes.entry(lookup.dataset.name).or_default();
        let value_of = |key: &[u8]| match changes.get(key) {
            Some(is_set) => is_set.then_some(&[][..]),
            None => loaded.get(key),
        };
        let value = lookup.keys(key).find_map(value_of);
        let Operation::Set(is_added) = lookup.operation else { return Ok(lookup.holds(value)) };
        if value.is_some() == is_added {
            return Ok(false);
        }
        if changes.remove(key).is_some() {
            self.added_bytes -= KEY_OVERHEAD + key.len();
        }
        if loaded.get(key).is_some() != is_added {
            if self.added_bytes >= MOST_ADDED_BYTES {
                return Err(Full);
            }
            self.added_bytes += KEY_OVERHEAD + key.len();
            changes.insert(key.into(), is_added);
        }
        Ok(true)
    }
}
