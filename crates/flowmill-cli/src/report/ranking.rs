//! The largest of any number of counts, in bounded memory.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

/// At this many keys, the smaller half is forgotten.
const MOST_KEYS: usize = 1 << 18;

/// `N` counts for each key, of which the first decides its rank.
#[derive(Clone)]
pub struct Ranking<K, const N: usize> {
    counts: HashMap<K, [u64; N]>,
    /// Whether any key has been forgotten, so that counts may be too low.
    pub is_rough: bool,
}

impl<K, const N: usize> Default for Ranking<K, N> {
    fn default() -> Self {
        Self { counts: HashMap::new(), is_rough: false }
    }
}

impl<K: Hash + Ord, const N: usize> Ranking<K, N> {
    pub fn add<Q: Hash + Eq + ToOwned<Owned = K> + ?Sized>(&mut self, key: &Q, amounts: [u64; N])
    where
        K: Borrow<Q>,
    {
        if let Some(counts) = self.counts.get_mut(key) {
            return counts.iter_mut().zip(amounts).for_each(|(count, amount)| *count += amount);
        }
        if self.counts.len() == MOST_KEYS {
            let mut all: Vec<(K, [u64; N])> = self.counts.drain().collect();
            all.select_nth_unstable_by_key(MOST_KEYS / 2, |entry| Reverse(entry.1[0]));
            self.counts.extend(all.into_iter().take(MOST_KEYS / 2));
            self.is_rough = true;
        }
        self.counts.insert(key.to_owned(), amounts);
    }

    pub fn merge(&mut self, other: Self)
    where
        K: Clone,
    {
        self.is_rough |= other.is_rough;
        other.counts.into_iter().for_each(|(key, counts)| self.add(&key, counts));
    }

    pub fn get(&self, key: &K) -> Option<[u64; N]> {
        self.counts.get(key).copied()
    }

    /// All of them, the largest first.
    pub fn sorted(&self) -> Vec<(&K, [u64; N])> {
        let mut all: Vec<(&K, [u64; N])> = self.counts.iter().map(|(key, &counts)| (key, counts)).collect();
        all.sort_unstable_by_key(|&(key, counts)| (Reverse(counts[0]), key));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_keys_spares_the_large_ones() {
        let mut ranking = Ranking::<usize, 1>::default();
        ranking.add(&0, [2]);
        (1..3 * MOST_KEYS).for_each(|key| ranking.add(&key, [1]));
        assert!(ranking.is_rough && ranking.counts.len() <= MOST_KEYS);
        assert_eq!(ranking.sorted()[0], (&0, [2]));
    }
}
