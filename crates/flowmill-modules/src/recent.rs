//! A table of bounded size for what spans flows.

use std::hash::Hash;

use flowmill_packet::Timestamp;
use lru::LruCache;

/// Values that are each needed until some time. In a full table, the longest unused one makes room.
pub struct Recent<K, V> {
    entries: LruCache<K, (Timestamp, V)>,
    most: usize,
    /// The values that were given up while they were still needed.
    pub lost: u64,
}

impl<K: Hash + Eq, V: Default> Recent<K, V> {
    /// A table of up to `most` values.
    pub fn new(most: usize) -> Self {
        Self { entries: LruCache::unbounded(), most, lost: 0 }
    }

    /// The value under `key`, which is a new one if its time has passed, and that time for the caller to set.
    pub fn entry(&mut self, key: K, now: Timestamp) -> &mut (Timestamp, V) {
        if let Some((oldest, &(until, _))) = self.entries.peek_lru()
            && *oldest != key
            && (until < now || self.entries.len() >= self.most && !self.entries.contains(&key))
        {
            self.lost += u64::from(until >= now);
            self.entries.pop_lru();
        }
        let entry = self.entries.get_or_insert_mut(key, Default::default);
        if entry.0 < now {
            entry.1 = V::default();
        }
        entry
    }

    /// The value under `key`, unless its time has passed.
    pub fn get(&self, key: &K, now: Timestamp) -> Option<&V> {
        self.entries.peek(key).filter(|entry| entry.0 >= now).map(|entry| &entry.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_gives_up_the_longest_unused_value() {
        let (mut table, at) = (Recent::new(3), Timestamp::from_secs);
        for key in [1, 2, 3, 1, 4] {
            *table.entry(key, at(10)) = (at(20), key);
        }
        assert_eq!([1, 2, 3, 4].map(|key| table.get(&key, at(20)).is_some()), [true, false, true, true]);
        assert_eq!(table.entry(1, at(21)).1, 0);
        assert_eq!(table.lost, 1);
    }
}
