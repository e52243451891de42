//! Sets of addresses or ports as sorted ranges, and an index over many of them.

use std::hash::Hash;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use foldhash::HashMap;

/// An address as a number, with IPv4 in its IPv6-mapped place.
#[inline]
pub(crate) fn number_of(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().into(),
        IpAddr::V6(address) => address.into(),
    }
}

/// Inclusive ranges in order, which neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Ranges(Vec<(u128, u128)>);

impl Ranges {
    pub(crate) fn new(mut ranges: Vec<(u128, u128)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1.saturating_add(1);
            kept.1 = if joins { kept.1.max(next.1) } else { kept.1 };
            joins
        });
        Self(ranges)
    }

    pub(crate) fn as_slice(&self) -> &[(u128, u128)] {
        &self.0
    }

    /// The other numbers up to `most`.
    pub(crate) fn complement(&self, most: u128) -> Self {
        let starts = [Some(0)].into_iter().chain(self.0.iter().map(|range| range.1.checked_add(1)));
        let ends = self.0.iter().map(|range| range.0.checked_sub(1)).chain([Some(most)]);
        Self(
            starts
                .zip(ends)
                .filter_map(|(start, end)| start.zip(end))
                .filter(|(start, end)| start <= end)
                .collect(),
        )
    }

    /// How many numbers it has, or nearly so for all.
    pub(crate) fn size(&self) -> u128 {
        self.0.iter().fold(0, |size, range| (size + (range.1 - range.0)).saturating_add(1))
    }

    #[inline]
    pub(crate) fn contains(&self, number: u128) -> bool {
        self.0.get(self.0.partition_point(|range| range.1 < number)).is_some_and(|range| range.0 <= number)
    }
}

/// Finds the sets that have a number. It is a segment tree, so nested ranges take no quadratic room.
#[derive(Default)]
pub(crate) struct RangeIndex {
    /// Where the stretches start within which no range starts or ends.
    starts: Vec<u128>,
    /// Whether any set has each stretch.
    is_covered: Vec<bool>,
    /// The leaves are the stretches. A node lists the sets that have all that is below it.
    nodes: Vec<Vec<u32>>,
    /// With many stretches, a bit for each IPv4 network of 16 bits in which any set has an address. That spares
    /// most addresses a search through memory that is not in the cache.
    networks: Vec<u64>,
}

/// So many stretches are searched as soon as a network's bit is found.
const FEW_STRETCHES: usize = 64;
const IPV4: RangeInclusive<u128> = 0xFFFF_0000_0000..=0xFFFF_FFFF_FFFF;

fn network_of(ipv4: u128) -> usize {
    (ipv4 >> 16) as u16 as usize
}

fn covered_networks(starts: &[u128], is_covered: &[bool]) -> Vec<u64> {
    let mut networks: Vec<u64> = vec![0; (1 << 16) / 64];
    for (stretch, &start) in starts.iter().enumerate().filter(|&(stretch, _)| is_covered[stretch]) {
        let first = start.max(*IPV4.start());
        let last = starts.get(stretch + 1).map_or(u128::MAX, |next| next - 1).min(*IPV4.end());
        if first <= last {
            (network_of(first)..=network_of(last))
                .for_each(|network| networks[network / 64] |= 1 << (network % 64));
        }
    }
    networks
}

impl RangeIndex {
    pub(crate) fn new(sets: &[(u32, &Ranges)]) -> Self {
        let ranges = || sets.iter().flat_map(|&(id, ranges)| ranges.0.iter().map(move |&range| (id, range)));
        let mut starts: Vec<u128> =
            ranges().flat_map(|(_, (low, high))| [Some(low), high.checked_add(1)]).flatten().collect();
        starts.sort_unstable();
        starts.dedup();
        let (leaves, mut nodes) = (starts.len(), vec![Vec::new(); 2 * starts.len()]);
        for (id, (low, high)) in ranges() {
            let mut left = leaves + starts.partition_point(|&start| start < low);
            let mut right = leaves + starts.partition_point(|&start| start <= high);
            while left < right {
                if left % 2 == 1 {
                    nodes[left].push(id);
                }
                if right % 2 == 1 {
                    nodes[right - 1].push(id);
                }
                (left, right) = (left.div_ceil(2), right / 2);
            }
        }
        let is_covered: Vec<bool> =
            (leaves..2 * leaves).map(|leaf| ancestors(leaf).any(|node| !nodes[node].is_empty())).collect();
        let networks =
            if leaves > FEW_STRETCHES { covered_networks(&starts, &is_covered) } else { Vec::new() };
        Self { starts, is_covered, nodes, networks }
    }

    #[inline]
    pub(crate) fn find(&self, number: u128) -> impl Iterator<Item = u32> {
        let network = network_of(number);
        let is_absent = IPV4.contains(&number)
            && self.networks.get(network / 64).is_some_and(|word| word >> (network % 64) & 1 == 0);
        let stretch = if is_absent {
            None
        } else {
            self.starts.partition_point(|&start| start <= number).checked_sub(1)
        };
        let leaf = stretch
            .filter(|&stretch| self.is_covered[stretch])
            .map_or(0, |stretch| self.starts.len() + stretch);
        ancestors(leaf).flat_map(|node| self.nodes[node].iter().copied())
    }
}

/// The same for ports, in two loads.
#[derive(Default)]
pub(crate) struct PortTable {
    /// By a port's high byte a page, and there by its low byte a list.
    pages: Vec<u8>,
    places: Vec<[u16; 256]>,
    lists: Vec<Vec<u32>>,
}

/// The index of `item`, which is added if it is new.
fn intern<T: Hash + Eq + Clone>(item: T, known: &mut HashMap<T, usize>, items: &mut Vec<T>) -> usize {
    *known.entry(item).or_insert_with_key(|item| {
        items.push(item.clone());
        items.len() - 1
    })
}

impl PortTable {
    pub(crate) fn new(sets: &[(u32, &Ranges)]) -> Self {
        let (index, mut table, mut lists, mut pages) =
            (RangeIndex::new(sets), Self::default(), HashMap::default(), HashMap::default());
        intern(Vec::new(), &mut lists, &mut table.lists);
        for high in (0..256).filter(|_| !sets.is_empty()) {
            let page = std::array::from_fn(|low| {
                intern(index.find(high << 8 | low as u128).collect(), &mut lists, &mut table.lists) as u16
            });
            table.pages.push(intern(page, &mut pages, &mut table.places) as u8);
        }
        table
    }

    /// The number of the list of the sets that have a port.
    #[inline]
    pub(crate) fn find(&self, port: u16) -> u16 {
        let [high, low] = port.to_be_bytes().map(usize::from);
        self.pages.get(high).map_or(0, |&page| self.places[usize::from(page)][low])
    }

    /// The first list is the empty one, which most ports have.
    #[inline]
    pub(crate) fn list(&self, number: u16) -> &[u32] {
        if number == 0 { &[] } else { &self.lists[usize::from(number)] }
    }
}

#[inline]
fn ancestors(leaf: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(leaf), |node| Some(node / 2)).take_while(|&node| node > 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_long_list_finds_addresses_at_the_edges_of_networks() {
        let first = *IPV4.start();
        let mut listed =
            Vec::from_iter((0..100).map(|n| (first + n * 0x3_FFFF, first + n * 0x3_FFFF + n * 999)));
        listed.extend([(5, first - 9), (IPV4.end() - 70_000, u128::MAX)]);
        let set = Ranges::new(listed.clone());
        let index = RangeIndex::new(&[(7, &set)]);
        for number in
            listed.iter().flat_map(|&(low, high)| [low - 1, low, high, high.saturating_add(1), *IPV4.end()])
        {
            assert_eq!(index.find(number).next(), set.contains(number).then_some(7), "{number:x}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn sets_and_their_index_hold_what_was_listed(lists in prop::collection::vec(prop::collection::vec((0..30u128, 0..10u128), 0..4), 0..7)) {
            let sets: Vec<Ranges> = lists.iter().map(|list| Ranges::new(list.iter().map(|&(low, len)| (low, low + len)).collect())).collect();
            let index = RangeIndex::new(&(0..).zip(&sets).collect::<Vec<_>>());
            for number in 0..=40 {
                let has = |id: &u32| lists[*id as usize].iter().any(|&(low, len)| (low..=low + len).contains(&number));
                let mut found: Vec<u32> = index.find(number).collect();
                found.sort();
                prop_assert_eq!(found, (0..sets.len() as u32).filter(has).collect::<Vec<_>>());
                for (id, set) in (0..).zip(&sets) {
                    prop_assert_eq!((set.contains(number), set.complement(40).contains(number)), (has(&id), !has(&id)));
                }
            }
        }
    }
}
