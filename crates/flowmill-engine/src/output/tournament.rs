//! Finding the lowest of a few keys that change one at a time.

use std::hint::select_unpredictable;

/// A tree in which each node holds the lower of its two children. Changing a key costs one comparison for each
/// level, and no branch.
#[derive(Default)]
pub(super) struct Tournament {
    /// A key and its entrant. The root is at 1, and the second half are the leaves.
    nodes: Vec<(u128, usize)>,
}

impl Tournament {
    /// Starts anew with these keys.
    pub(super) fn fill(&mut self, keys: impl ExactSizeIterator<Item = u128>) {
        let leaves = keys.len().next_power_of_two();
        self.nodes.clear();
        self.nodes.resize(leaves, (0, 0));
        self.nodes.extend(keys.zip(0..));
        self.nodes.resize(2 * leaves, (u128::MAX, 0));
        for node in (1..leaves).rev() {
            self.nodes[node] = self.nodes[2 * node].min(self.nodes[2 * node + 1]);
        }
    }

    /// The lowest key, and its entrant.
    #[inline]
    pub(super) fn winner(&self) -> (u128, usize) {
        self.nodes[1]
    }

    /// The lowest key of all but `entrant`.
    #[inline]
    pub(super) fn lowest_besides(&self, entrant: usize) -> u128 {
        let mut node = self.nodes.len() / 2 + entrant;
        let mut lowest = u128::MAX;
        while node > 1 {
            lowest = lowest.min(self.nodes[node ^ 1].0);
            node /= 2;
        }
        lowest
    }

    #[inline]
    pub(super) fn set(&mut self, entrant: usize, key: u128) {
        let mut node = self.nodes.len() / 2 + entrant;
        let mut lowest = (key, entrant);
        while node > 1 {
            self.nodes[node] = lowest;
            let rival = self.nodes[node ^ 1];
            // Of equal keys, the earlier entrant's wins, which is the rival's for an odd node.
            let has_lost = rival.0 < lowest.0.saturating_add(node as u128 % 2);
            lowest = select_unpredictable(has_lost, rival, lowest);
            node /= 2;
        }
        self.nodes[1] = lowest;
    }
}

#[cfg(test)]
mod tests {
    use super::Tournament;

    #[test]
    fn the_lowest_key_wins_after_every_change() {
        for entrants in 1..=9 {
            let mut keys: Vec<u128> = (0..entrants as u128).map(|index| index * 7 % 11).collect();
            let mut tournament = Tournament::default();
            tournament.fill(keys.iter().copied());
            for round in 0..50 {
                let (key, winner) = tournament.winner();
                assert_eq!((Some(&key), key), (keys.iter().min(), keys[winner]));
                keys[winner] = u128::MAX;
                assert_eq!(Some(&tournament.lowest_besides(winner)), keys.iter().min());
                keys[winner] = key + round * 5 % 13;
                tournament.set(winner, keys[winner]);
            }
        }
    }
}
