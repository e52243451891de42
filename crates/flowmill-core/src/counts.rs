//! Counters that are known by their names.

/// Counts by name, sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts(Vec<(&'static str, u64)>);

impl Counts {
    /// Adds to the count under `name`.
    pub fn add(&mut self, name: &'static str, count: u64) {
        match self.0.binary_search_by_key(&name, |entry| entry.0) {
            Ok(place) => self.0[place].1 += count,
            Err(place) => self.0.insert(place, (name, count)),
        }
    }

    /// Adds a count unless it is zero.
    #[doc(hidden)]
    pub fn note(&mut self, name: &'static str, count: u64) {
        if count > 0 {
            self.add(name, count);
        }
    }

    #[doc(hidden)]
    pub fn absorb(&mut self, other: &Self) {
        other.iter().for_each(|(name, count)| self.add(name, count));
    }

    /// The count under `name`, or zero.
    pub fn get(&self, name: &str) -> u64 {
        self.iter().find(|entry| entry.0 == name).map_or(0, |entry| entry.1)
    }

    /// The sum of all counts.
    pub fn total(&self) -> u64 {
        self.iter().map(|entry| entry.1).sum()
    }

    /// Each name and its count.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + '_ {
        self.0.iter().copied()
    }
}
