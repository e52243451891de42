//! A set of keys, each with a value, in little more memory than their bytes take.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// The most bytes of a key, and of a value.
const LONGEST: usize = u16::MAX as usize;

#[derive(Default)]
pub(crate) struct Table {
    /// For each entry, the lengths of its key and its value in two bytes each, and then those.
    entries: Vec<u8>,
    /// Where each starts.
    places: HashTable<u32>,
    hasher: RandomState,
}

fn entry_at(entries: &[u8], place: u32) -> (&[u8], &[u8]) {
    let (lens, rest) = entries[place as usize..].split_at(4);
    let (key, rest) = rest.split_at(u16::from_le_bytes([lens[0], lens[1]]).into());
    (key, &rest[..u16::from_le_bytes([lens[2], lens[3]]).into()])
}

impl Table {
    /// Adds an entry, which can be found once the table is [sealed](Self::seal).
    pub(super) fn push(&mut self, key: &[u8], value: &[u8]) -> Result<(), String> {
        if key.len().max(value.len()) > LONGEST {
            return Err(format!("an entry is longer than {LONGEST} bytes"));
        } else if u32::try_from(self.entries.len()).is_err() {
            return Err("the entries take more than 4 GiB".into());
        }
        for part in [&(key.len() as u16).to_le_bytes(), &(value.len() as u16).to_le_bytes(), key, value] {
            self.entries.extend_from_slice(part);
        }
        Ok(())
    }

    /// Builds the index in one go, so that it never has to grow. Of entries with one key, the last counts.
    pub(super) fn seal(&mut self) {
        self.entries.shrink_to_fit();
        let Self { entries, places, hasher } = self;
        let starts = || {
            let next = |&place: &usize| {
                let (key, value) = entry_at(entries, place as u32);
                Some(place + 4 + key.len() + value.len()).filter(|&next| next < entries.len())
            };
            std::iter::successors((!entries.is_empty()).then_some(0), next).map(|place| place as u32)
        };
        *places = HashTable::with_capacity(starts().count());
        let key_at = |place: &u32| entry_at(entries, *place).0;
        for place in starts() {
            let key = key_at(&place);
            places
                .entry(
                    hasher.hash_one(key),
                    |other| key_at(other) == key,
                    |other| hasher.hash_one(key_at(other)),
                )
                .insert(place);
        }
    }

    /// The value under `key`.
    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let place =
            self.places.find(self.hasher.hash_one(key), |&place| entry_at(&self.entries, place).0 == key)?;
        Some(entry_at(&self.entries, *place).1)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.places.iter().map(|&place| entry_at(&self.entries, place).0)
    }
}
